/* Recipes on the CPU: one job for each copy and each part, run in turn. */
#include "ops/contraction/recipe.h"

#include "core/integer.h"

#include <string.h>

/* CPU jobs address only buffers, so the staged part of the workspace becomes one. */
enum { STAGED_BUFFER = TW_MAX_BUFFERS - 1 };

typedef struct job_list {
    tw_cpu_job jobs[2 + TW_MAX_PARTS];
    int count;
    size_t staged_bytes;
} job_list;

static void run_jobs(const void *state, const tw_call *call) {
    const job_list *list = state;
    tw_call own = *call;
    own.buffers[STAGED_BUFFER] = call->workspace;
    if (list->staged_bytes) own.workspace = (char *)call->workspace + list->staged_bytes;
    own.workspace_size -= list->staged_bytes;
    for (int i = 0; i < list->count; i++) list->jobs[i].run(list->jobs[i].state, &own);
}

/* The prologue, with its subject read as the operand of that number. */
static const tw_expression *with_subject_as(tw_arena *arena, const tw_expression *prologue, int operand) {
    const tw_expression alone = {&(tw_step){.operation = TW_OP_SUBJECT}, 1, 1}, *source = prologue ? prologue : &alone;
    tw_expression *expression = TW_NEW(arena, tw_expression, 1);
    tw_step *steps = TW_NEW(arena, tw_step, source->step_count);
    if (!expression || !steps) return NULL;
    for (int i = 0; i < source->step_count; i++) {
        steps[i] = source->steps[i];
        if (steps[i].operation == TW_OP_SUBJECT) steps[i].operation = TW_OP_OPERAND, steps[i].operand = operand;
    }
    *expression = (tw_expression){steps, source->step_count, source->stack_size};
    return expression;
}

/* A copy is the epilogue of a contraction with no depth, and so gets its threads and its vector code. */
static tw_status as_contraction(tw_arena *arena, const tw_staging *copy, tw_contraction *contraction) {
    int spare = 0, rank = tw_rank(copy->to.view);
    while (copy->prologue && tw_expression_uses(copy->prologue, spare)) spare++;
    if (spare == TW_MAX_OPERANDS)
        return tw_fail(TW_UNSUPPORTED, "on the CPU, a prologue may use at most %d operands", TW_MAX_OPERANDS - 1);
    int count = (int)tw_max(copy->operand_count, spare + 1);
    tw_access *operands = TW_NEW(arena, tw_access, count);
    if (!operands) return TW_OUT_OF_MEMORY;
    if (copy->operands) memcpy(operands, copy->operands, sizeof *operands * (size_t)copy->operand_count);
    operands[spare] = copy->from;

    const tw_term zero = tw_term_constant(arena, 0);
    tw_term rows_by_depth[TW_MAX_RANK], zeros[TW_MAX_RANK];
    for (int axis = 0; axis < TW_MAX_RANK; axis++) {
        rows_by_depth[axis] = axis < rank - 1 ? tw_extent(copy->to.view, axis) : zero;
        zeros[axis] = zero;
    }
    tw_access a = copy->from, b = copy->from;
    a.view = tw_strided(arena, rank, rows_by_depth, zeros);
    b.view = tw_strided(arena, 2, (const tw_term[]){tw_extent(copy->to.view, rank - 1), zero}, zeros);
    *contraction = (tw_contraction){
        .row_axes = rank - 1,
        .column_axes = 1,
        .depth_axes = 1,
        .a = a,
        .b = b,
        .out = copy->to,
        .epilogue = with_subject_as(arena, copy->prologue, spare),
        .operands = operands,
        .operand_count = count,
    };
    return arena->status;
}

static tw_status add_job(const tw_task *task, tw_contraction part, int max_threads, job_list *list) {
    tw_access *const accesses[] = {&part.a, &part.b, &part.out};
    for (int i = 0; i < TW_COUNT(accesses); i++)
        if (accesses[i]->address.buffer == TW_WORKSPACE) accesses[i]->address.buffer = STAGED_BUFFER;
    tw_task own = tw_task_of_part(task, &part);
    return tw_contraction_prepare_cpu(&own, max_threads, &list->jobs[list->count++]);
}

tw_status tw_recipes_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    const tw_recipes *recipes = task->detail;
    const tw_recipe *recipe = recipes->is_staged_on_cpu ? &recipes->staged : &recipes->direct;
    if (recipe->copy_count == 0 && recipe->part_count == 1) {
        tw_task own = tw_task_of_part(task, recipe->parts);
        return tw_contraction_prepare_cpu(&own, max_threads, job);
    }
    if (task->packs_weights)
        return tw_fail(TW_UNSUPPORTED,
                       "options.packed_weights is set, but weights cannot be packed for a problem with a "
                       "prologue, a padding mode or output phases of several kinds");
    job_list *list = TW_NEW(task->arena, job_list, 1);
    if (!list) return TW_OUT_OF_MEMORY;
    for (int i = 0; i < recipe->copy_count; i++) {
        tw_contraction copy;
        TW_TRY(as_contraction(task->arena, &recipe->copies[i], &copy));
        TW_TRY(add_job(task, copy, max_threads, list));
    }
    for (int i = 0; i < recipe->part_count; i++) TW_TRY(add_job(task, recipe->parts[i], max_threads, list));

    list->staged_bytes = (size_t)recipe->staged_bytes;
    int64_t most_bytes = 0;
    for (int i = 0; i < list->count; i++) most_bytes = tw_max(most_bytes, (int64_t)list->jobs[i].workspace_bytes);
    *job = (tw_cpu_job){
        .name = list->jobs[recipe->copy_count].name,
        .workspace_bytes = list->staged_bytes + (size_t)most_bytes,
        .state = list,
        .run = run_jobs,
    };
    return TW_OK;
}
