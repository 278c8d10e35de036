#define TW_CPU_NEON
#define TW_CPU_SOURCE "ops/norm/body.h"
#include "cpu/simd/instantiate.h"
