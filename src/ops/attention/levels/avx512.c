#define TW_CPU_AVX512
#define TW_CPU_SOURCE "ops/attention/weights_body.h"
#include "cpu/simd/instantiate.h"
