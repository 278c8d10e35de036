#define TW_CPU_NEON
#define TW_CPU_SOURCE "ops/ssd/chunk_body.h"
#include "cpu/simd/instantiate.h"
