/* The cost model, as a library whose constants model.py can change. */
#include "input/input.h"
#include "ops/conv/conv.h"
#include "ops/gemm/gemm.h"

#include <math.h>
#include <string.h>

/* model.py sets these before each estimate. */
TW_API tw_costs fitted_costs;
TW_API double card[2]; /* that was timed: its memory's bytes a second, and its cache's bytes */

static tw_status assess(const char *command, tw_task *task, tw_choice *choices, int *count) {
    cli_rows rows = {0};
    cli_workload work;
    tw_target target;
    TRY(parse_command_lines(command, &rows));
    if (rows.count != 1) return fail("this is not one command: %s", command);
    const cli_operation *operation = rows.items->operation;
    if (operation != find_operation("gemm") && operation != find_operation("conv"))
        return fail("this cost model does not price a %s", operation->name);
    TRY(describe_workload(rows.items, &work));
    TRY(tw_schema_task(operation->schema, work.statement.problem, task));
    TRY(tw_target_find("sm90", &target));
    target.costs = &fitted_costs;
    target.memory_bytes_per_second = card[0], target.cache_bytes = (int64_t)card[1];
    *count = task->op->assess(task, &target, (int64_t[]){task->variables[0].max, task->variables[1].max}, choices);
    return TW_OK;
}

/* Writes the least estimate of any instance that is not listed, then that of each one. Returns NULL, or what failed. */
TW_API const char *estimate(const char *command, int instance_count, const char *const *instances, double *seconds) {
    release_kept();
    tw_arena arena = {0};
    tw_choice choices[TW_MAX_CHOICES];
    int count = 0;
    tw_status status = assess(command, &(tw_task){.arena = &arena}, choices, &count);
    for (int i = 0; i <= instance_count; i++) seconds[i] = INFINITY;
    for (const tw_choice *choice = choices; choice < choices + count; choice++) {
        int at = instance_count;
        while (at > 0 && strcmp(choice->name, instances[at - 1]) != 0) at--;
        if (!choice->refusal) seconds[at] = fmin(seconds[at], choice->seconds);
    }
    tw_arena_free(&arena);
    return status == TW_OK ? NULL : failure_message(status);
}
