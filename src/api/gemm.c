#include "ops/gemm/gemm.h"
#include "plan/plan.h"

static tw_status import_args(const tw_gemm_args *args, tw_problem_args *imported) {
    tw_gemm_args given;
    TW_TRY(tw_import_struct("args", &given, sizeof given, TW_SIZE_THROUGH(tw_gemm_args, group_offsets), args));
    *imported = (tw_problem_args){
        .tensors = {given.a, given.b, given.out},
        .group_offsets = given.group_offsets,
        .operands = given.operands,
        .workspace = given.workspace,
        .workspace_size = given.workspace_size,
        .sizes = {[TW_VARIABLE_BATCH] = given.batch, [TW_VARIABLE_M] = given.m},
    };
    return TW_OK;
}

tw_status tw_gemm_plan(tw_device *device, const tw_gemm_problem *problem, const tw_plan_options *options,
                       tw_plan **plan) {
    return tw_plan_create(device, tw_gemm_task, problem, options, plan);
}

tw_status tw_gemm_run(const tw_plan *plan, const tw_gemm_args *args, void *stream) {
    const tw_task *task = NULL;
    tw_problem_args imported;
    tw_call call;
    TW_TRY(tw_plan_task(plan, &tw_gemm_operator, &task));
    TW_TRY(import_args(args, &imported));
    TW_TRY(tw_problem_call(task, &imported, &call));
    call.stream = stream;
    return tw_plan_run(plan, &call);
}

tw_status tw_gemm_reference(const tw_gemm_problem *problem, const tw_gemm_args *args, tw_sample *samples,
                            size_t count) {
    tw_problem_args imported;
    TW_TRY(import_args(args, &imported));
    tw_arena arena = {0};
    tw_problem checked;
    tw_status status = tw_gemm_check(&arena, problem, &checked);
    if (status == TW_OK) status = tw_gemm_sample(&checked, &imported, samples, count);
    tw_arena_free(&arena);
    return status;
}
