#include "ops/contraction/direct.h"

static const tw_direct_kernel *const kernels[] = {&tw_depthwise_kernel, &tw_depthwise_gradient_kernel};

int tw_direct_assess(tw_arena *arena, const tw_contraction *contraction, const tw_target *target,
                     const int64_t *variables, tw_choice *choices) {
    tw_sliding problem;
    if (!tw_read_sliding(arena, contraction, &problem)) return 0;
    int count = 0;
    for (int i = 0; i < TW_COUNT(kernels); i++) {
        if (kernels[i]->is_for_filter_gradient != contraction->is_filter_gradient) continue;
        int end = count + kernels[i]->assess(arena, &problem, target, variables, choices + count);
        for (; count < end; count++) choices[count].variant = i;
    }
    return count;
}

tw_status tw_direct_lower(const tw_contraction *contraction, const tw_choice *choice, tw_program *program) {
    tw_sliding problem;
    bool is_sliding = tw_read_sliding(program->arena, contraction, &problem);
    TW_TRY(program->arena->status);
    if (!is_sliding) return tw_fail(TW_UNSUPPORTED, "instance %s is for convolutions", choice->name);
    return kernels[choice->variant]->lower(&problem, choice->instance, program);
}
