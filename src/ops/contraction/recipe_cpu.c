/* Recipes on the CPU, which packs any layout by itself: one job for each part of the direct recipe, run in turn. */
#include "ops/contraction/recipe.h"

#include "core/integer.h"

typedef struct job_list {
    tw_cpu_job jobs[TW_MAX_PARTS];
    int count;
} job_list;

static void run_jobs(const void *state, const tw_call *call) {
    const job_list *list = state;
    for (int i = 0; i < list->count; i++) list->jobs[i].run(list->jobs[i].state, call);
}

static tw_status prepare_part(const tw_task *task, const tw_contraction *part, int max_threads, tw_cpu_job *job) {
    if (task->packs_weights && part->b_prologue)
        return tw_fail(TW_UNSUPPORTED, "options.packed_weights is set, but weights with a prologue cannot be packed");
    tw_task own = tw_task_of_part(task, part);
    return tw_contraction_prepare_cpu(&own, max_threads, job);
}

tw_status tw_recipes_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    const tw_recipe *recipe = &((const tw_recipes *)task->detail)->direct;
    if (recipe->part_count == 1) return prepare_part(task, recipe->parts, max_threads, job);
    if (task->packs_weights)
        return tw_fail(TW_UNSUPPORTED, "options.packed_weights is set, but weights cannot be packed for a transposed "
                                       "convolution with output phases of several kinds");
    job_list *list = TW_NEW(task->arena, job_list, 1);
    if (!list) return TW_OUT_OF_MEMORY;
    int64_t most_bytes = 0;
    for (; list->count < recipe->part_count; list->count++) {
        TW_TRY(prepare_part(task, &recipe->parts[list->count], max_threads, &list->jobs[list->count]));
        most_bytes = tw_max(most_bytes, (int64_t)list->jobs[list->count].workspace_bytes);
    }
    *job = (tw_cpu_job){list->jobs[0].name, (size_t)most_bytes, list, .run = run_jobs};
    return TW_OK;
}
