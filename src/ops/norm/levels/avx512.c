#define TW_CPU_AVX512
#define TW_CPU_SOURCE "ops/norm/body.h"
#include "cpu/simd/instantiate.h"
