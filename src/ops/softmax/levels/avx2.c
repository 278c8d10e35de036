#define TW_CPU_AVX2
#define TW_CPU_SOURCE "ops/softmax/body.h"
#include "cpu/simd/instantiate.h"
