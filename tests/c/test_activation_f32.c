typedef float tw_real;
#define TW_REAL_IS_F64 0

#include "support/activation_check.h"
