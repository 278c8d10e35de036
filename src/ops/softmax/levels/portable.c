#define TW_CPU_PORTABLE
#define TW_CPU_SOURCE "ops/softmax/body.h"
#include "cpu/simd/instantiate.h"
