#include "ops/ssd/ssd.h"
#include "plan/plan.h"

tw_status tw_ssd_plan(tw_device *device, const tw_ssd_problem *problem, const tw_plan_options *options,
                      tw_plan **plan) {
    return tw_plan_create(device, tw_ssd_build_task, problem, options, plan);
}

tw_status tw_ssd_run(const tw_plan *plan, const tw_ssd_args *args, void *stream) {
    const tw_task *task = NULL;
    tw_call call;
    TW_TRY(tw_plan_task(plan, &tw_ssd_operator, &task));
    TW_TRY(tw_ssd_build_call(task, args, &call));
    call.stream = stream;
    return tw_plan_run(plan, &call);
}

tw_status tw_ssd_reference(const tw_ssd_problem *problem, const tw_ssd_args *args, tw_sample *out_samples,
                           size_t out_count, tw_sample *state_samples, size_t state_count) {
    tw_arena arena = {0};
    tw_task task = {.arena = &arena};
    tw_call call;
    tw_status status = tw_ssd_build_task(problem, &task);
    if (status == TW_OK) status = tw_ssd_build_call(&task, args, &call);
    if (status == TW_OK) status = tw_ssd_sample(&task, &call, TW_SSD_OUT, out_samples, out_count);
    if (status == TW_OK) status = tw_ssd_sample(&task, &call, TW_SSD_FINAL_STATES, state_samples, state_count);
    tw_arena_free(&arena);
    return status;
}
