/* The kernels that take their operands straight from the views, where tiles in a ring would waste work or time. */
#ifndef TW_OPS_CONTRACTION_DIRECT_H
#define TW_OPS_CONTRACTION_DIRECT_H

#include "jit/prelude.h"
#include "ops/contraction/contraction.h"

typedef struct tw_direct_kernel {
    /* Returns how many choices it wrote: none for a contraction of another kind. */
    int (*assess)(tw_arena *arena, const tw_contraction *contraction, const tw_target *target, const int64_t *variables,
                  tw_choice *choices);
    tw_status (*lower)(const tw_contraction *contraction, const void *instance, tw_program *program);
} tw_direct_kernel;

extern const tw_direct_kernel tw_plain_kernel, tw_depthwise_kernel;
extern const tw_direct_kernel tw_depthwise_gradient_kernel, tw_patch_gradient_kernel;

/* As tw_contraction_assess and tw_contraction_lower, for these kernels' instances. */
int tw_direct_assess(tw_arena *arena, const tw_contraction *contraction, const tw_target *target,
                     const int64_t *variables, tw_choice *choices);
tw_status tw_direct_lower(const tw_contraction *contraction, const tw_choice *choice, tw_program *program);

/* What `lower` returns if it cannot read the contraction that it assessed: the arena's failure, as a rule. */
tw_status tw_direct_mismatch(const tw_program *program, const char *instance);

#endif
