/* The instances of kernels/depthwise.c, for contractions in which each batch is one channel of a convolution. */
#ifndef TW_OPS_CONTRACTION_DEPTHWISE_H
#define TW_OPS_CONTRACTION_DEPTHWISE_H

#include "ops/contraction/arrangement.h"

/* Returns how many choices it wrote: none for any other contraction. */
int tw_depthwise_assess(const tw_operands *operands, const tw_target *target, const int64_t *variables,
                        tw_choice *choices);

tw_status tw_depthwise_lower(const tw_operands *operands, const tw_choice *choice, tw_program *program);

#endif
