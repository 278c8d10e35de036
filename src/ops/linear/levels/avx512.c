#define TW_CPU_AVX512
#define TW_CPU_SOURCE "ops/linear/body.h"
#include "cpu/simd/instantiate.h"
