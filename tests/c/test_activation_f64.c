typedef double tw_real;
#define TW_REAL_IS_F64 1

#include "support/activation_check.h"
