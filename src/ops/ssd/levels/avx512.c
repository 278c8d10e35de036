#define TW_CPU_AVX512
#define TW_CPU_SOURCE "ops/ssd/chunk_body.h"
#include "cpu/simd/instantiate.h"
