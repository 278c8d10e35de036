#define TW_CPU_PORTABLE
#define TW_CPU_SOURCE "ops/attention/weights_body.h"
#include "cpu/simd/instantiate.h"
