#define TW_CPU_PORTABLE
#define TW_CPU_SOURCE "ops/linear/body.h"
#include "cpu/simd/instantiate.h"
