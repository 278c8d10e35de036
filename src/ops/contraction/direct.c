#include "ops/contraction/direct.h"

static const tw_direct_kernel *const kernels[] = {&tw_plain_kernel, &tw_depthwise_kernel, &tw_depthwise_gradient_kernel,
                                                  &tw_patch_gradient_kernel};

int tw_direct_assess(tw_arena *arena, const tw_contraction *contraction, const tw_target *target,
                     const int64_t *variables, tw_choice *choices) {
    int count = 0;
    for (int i = 0; i < TW_COUNT(kernels); i++) {
        int end = count + kernels[i]->assess(arena, contraction, target, variables, choices + count);
        for (; count < end; count++) choices[count].variant = i;
    }
    return count;
}

tw_status tw_direct_lower(const tw_contraction *contraction, const tw_choice *choice, tw_program *program) {
    return kernels[choice->variant]->lower(contraction, choice->instance, program);
}

tw_status tw_direct_mismatch(const tw_program *program, const char *instance) {
    TW_TRY(program->arena->status);
    return tw_fail(TW_UNSUPPORTED, "instance %s is for another kind of problem", instance);
}
