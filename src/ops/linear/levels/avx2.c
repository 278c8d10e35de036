#define TW_CPU_AVX2
#define TW_CPU_SOURCE "ops/linear/body.h"
#include "cpu/simd/instantiate.h"
