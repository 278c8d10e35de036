#define TW_CPU_AVX512
#define TW_CPU_SOURCE "cpu/simd/kernels.h"
#include "cpu/simd/instantiate.h"
