#include "ops/permute/permute.h"
#include "plan/plan.h"

static tw_status import_args(const tw_permute_args *args, tw_permute_args *given) {
    return tw_import_struct("args", given, sizeof *given, TW_SIZE_THROUGH(tw_permute_args, workspace_size), args);
}

tw_status tw_permute_plan(tw_device *device, const tw_permute_problem *problem, const tw_plan_options *options,
                          tw_plan **plan) {
    return tw_plan_create(device, tw_permute_task, problem, options, plan);
}

tw_status tw_permute_run(const tw_plan *plan, const tw_permute_args *args, void *stream) {
    const tw_task *task = NULL;
    tw_permute_args given;
    TW_TRY(tw_plan_task(plan, &tw_permute_operator, &task));
    TW_TRY(import_args(args, &given));
    return tw_plan_run(plan, &(tw_call){.buffers = {(void *)given.x, given.out},
                                        .workspace = given.workspace,
                                        .workspace_size = given.workspace_size,
                                        .stream = stream});
}

tw_status tw_permute_reference(const tw_permute_problem *problem, const tw_permute_args *args, tw_sample *samples,
                               size_t count) {
    tw_permute permute;
    tw_permute_args given;
    TW_TRY(tw_permute_check(problem, &permute));
    TW_TRY(import_args(args, &given));
    return tw_permute_sample(&permute, given.x, samples, count);
}
