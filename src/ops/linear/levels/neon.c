#define TW_CPU_NEON
#define TW_CPU_SOURCE "ops/linear/body.h"
#include "cpu/simd/instantiate.h"
