#define TW_CPU_PORTABLE
#define TW_CPU_SOURCE "ops/norm/body.h"
#include "cpu/simd/instantiate.h"
