#define TW_CPU_PORTABLE
#define TW_CPU_SOURCE "cpu/simd/kernels.h"
#include "cpu/simd/instantiate.h"
