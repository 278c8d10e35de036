#include "ops/custom/custom.h"
#include "plan/plan.h"

#include <string.h>

tw_status tw_kernel_plan(tw_device *device, const tw_kernel_problem *problem, const tw_plan_options *options,
                         tw_plan **plan) {
    return tw_plan_create(device, tw_custom_task, problem, options, plan);
}

/* Copies `count` items of eight bytes. */
static tw_status import_list(const char *name, void *to, const void *from, int count) {
    if (count && !from) return tw_fail(TW_INVALID_ARGUMENT, "args.%s is NULL, but the kernel has some", name);
    if (count) memcpy(to, from, 8 * (size_t)count);
    return TW_OK;
}

tw_status tw_kernel_run(const tw_plan *plan, const tw_kernel_args *args, void *stream) {
    const tw_task *task = NULL;
    tw_kernel_args given;
    TW_TRY(tw_plan_task(plan, &tw_custom_operator, &task));
    TW_TRY(tw_import_struct("args", &given, sizeof given, TW_SIZE_THROUGH(tw_kernel_args, blocks), args));
    const tw_kernel_problem *problem = &((const tw_custom *)task->detail)->problem;
    tw_call call = {
        .blocks = given.blocks, .workspace = given.workspace, .workspace_size = given.workspace_size, .stream = stream};
    if (given.blocks < 0) return tw_fail(TW_INVALID_ARGUMENT, "blocks is %d; it cannot be negative", given.blocks);
    int tensors = problem->tensor_count;
    TW_TRY(import_list("tensors", (void *)call.buffers, (const void *)given.tensors, tensors));
    TW_TRY(import_list("tables", (void *)(call.buffers + tensors), (const void *)given.tables,
                       task->buffer_count - tensors));
    TW_TRY(import_list("scalars", call.scalars, given.scalars, problem->scalar_count));
    TW_TRY(import_list("sizes", call.variables, given.sizes, problem->size_count));
    return tw_plan_run(plan, &call);
}
