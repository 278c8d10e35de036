#include "ops/reduce/reduce.h"
#include "plan/plan.h"

static tw_status import_args(const tw_reduce_args *args, tw_reduce_args *given) {
    return tw_import_struct("args", given, sizeof *given, TW_SIZE_THROUGH(tw_reduce_args, workspace_size), args);
}

tw_status tw_reduce_plan(tw_device *device, const tw_reduce_problem *problem, const tw_plan_options *options,
                         tw_plan **plan) {
    return tw_plan_create(device, tw_reduce_task, problem, options, plan);
}

tw_status tw_reduce_run(const tw_plan *plan, const tw_reduce_args *args, void *stream) {
    const tw_task *task = NULL;
    tw_reduce_args given;
    TW_TRY(tw_plan_task(plan, &tw_reduce_operator, &task));
    TW_TRY(import_args(args, &given));
    return tw_plan_run(plan, &(tw_call){.buffers = {(void *)given.x, given.out},
                                        .workspace = given.workspace,
                                        .workspace_size = given.workspace_size,
                                        .stream = stream});
}

tw_status tw_reduce_reference(const tw_reduce_problem *problem, const tw_reduce_args *args, tw_sample *samples,
                              size_t count) {
    tw_reduce reduce;
    tw_reduce_args given;
    TW_TRY(tw_reduce_check(problem, &reduce));
    TW_TRY(import_args(args, &given));
    return tw_reduce_sample(&reduce, given.x, samples, count);
}
