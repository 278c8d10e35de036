/* The kernels that walk a convolution's images themselves, where a product of matrix tiles would waste its work. */
#ifndef TW_OPS_CONTRACTION_DIRECT_H
#define TW_OPS_CONTRACTION_DIRECT_H

#include "ops/contraction/sliding.h"

typedef struct tw_direct_kernel {
    bool is_for_filter_gradient;

    /* Returns how many choices it wrote: none for a problem of another kind. */
    int (*assess)(tw_arena *arena, const tw_sliding *problem, const tw_target *target, const int64_t *variables,
                  tw_choice *choices);
    tw_status (*lower)(const tw_sliding *problem, const void *instance, tw_program *program);
} tw_direct_kernel;

extern const tw_direct_kernel tw_depthwise_kernel, tw_depthwise_gradient_kernel;

/* As tw_contraction_assess and tw_contraction_lower, for these kernels' instances. */
int tw_direct_assess(tw_arena *arena, const tw_contraction *contraction, const tw_target *target,
                     const int64_t *variables, tw_choice *choices);
tw_status tw_direct_lower(const tw_contraction *contraction, const tw_choice *choice, tw_program *program);

#endif
