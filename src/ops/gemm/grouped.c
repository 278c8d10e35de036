/* Grouped GEMM: each run of rows of a has its own b. The sides are (G, M, K), (G, K, N) and (G, M, N), where the
 * first and the last do not move with G, and group g has only the rows offsets[g] to offsets[g + 1] - 1. */
#include "ops/gemm/gemm.h"

static const tw_view *in_groups(tw_arena *arena, const tw_view *result, tw_dtype offsets) {
    return tw_segments(tw_freeze(result, 0, tw_term_constant(arena, 0)), 0, tw_extent(result, 0), TW_GROUP_OFFSETS,
                       offsets);
}

void tw_limit_to_groups(const tw_problem *problem, tw_contraction *contraction) {
    tw_arena *arena = problem->arena;
    const tw_tensor *offsets = &problem->group_offsets;
    tw_access *operands = (tw_access *)contraction->operands; /* made for this contraction */
    contraction->out.view = in_groups(arena, contraction->out.view, offsets->dtype);
    for (int i = 0; operands && i < contraction->operand_count; i++)
        if (tw_expression_assigns(contraction->epilogue, i))
            operands[i].view = in_groups(arena, operands[i].view, offsets->dtype);
    contraction->segments =
        (tw_access){tw_tensor_view(arena, offsets, NULL), offsets->dtype, {TW_GROUP_OFFSETS, 0}, offsets->alignment};
}

/* ---- The CPU reads the offsets itself, and runs a GEMM for each group on moved pointers. ---- */

typedef struct buffer_steps {
    bool is_set;
    int64_t group, row; /* in bytes */
} buffer_steps;

typedef struct grouped_job {
    tw_cpu_job one_group;
    tw_tensor offsets;
    buffer_steps steps[TW_MAX_BUFFERS];
} grouped_job;

static int64_t row_at(const grouped_job *job, const tw_call *call, int64_t group) {
    double offset = tw_dtype_load(job->offsets.dtype, call->buffers[TW_GROUP_OFFSETS], group);
    int64_t rows = call->variables[TW_VARIABLE_M];
    return offset < 0 ? 0 : offset > (double)rows ? rows : (int64_t)offset;
}

static void run_groups(const void *state, const tw_call *call) {
    const grouped_job *job = state;
    tw_call own = *call;
    for (int64_t group = 0; group + 1 < job->offsets.extents[0]; group++) {
        int64_t first = row_at(job, call, group);
        own.variables[TW_VARIABLE_M] = row_at(job, call, group + 1) - first;
        if (own.variables[TW_VARIABLE_M] <= 0) continue;
        for (int i = 0; i < TW_MAX_BUFFERS; i++)
            if (job->steps[i].is_set && call->buffers[i])
                own.buffers[i] = (char *)call->buffers[i] + group * job->steps[i].group + first * job->steps[i].row;
        job->one_group.run(job->one_group.state, &own);
    }
}

/* False if the buffer has other steps already. */
static bool set_steps(const tw_tensor *tensor, int side, buffer_steps *steps) {
    int64_t element = (int64_t)tw_dtype_size(tensor->dtype);
    const buffer_steps own = {true, tensor->strides[0] * element, side == TW_SIDE_B ? 0 : tensor->strides[1] * element};
    bool agrees = !steps->is_set || (steps->group == own.group && steps->row == own.row);
    *steps = own;
    return agrees;
}

tw_status tw_grouped_prepare_cpu(const tw_task *task, const tw_problem *grouped, int max_threads, tw_cpu_job *job) {
    if (task->packs_weights)
        return tw_fail(TW_UNSUPPORTED, "options.packed_weights is set, but a grouped GEMM's weights cannot be packed");
    grouped_job *state = TW_NEW(task->arena, grouped_job, 1);
    tw_recipes *recipes = TW_NEW(task->arena, tw_recipes, 1);
    if (!state || !recipes) return TW_OUT_OF_MEMORY;
    state->offsets = grouped->group_offsets;

    tw_problem problem = *grouped;
    tw_task own = *task;
    own.detail = recipes;
    own.variables[TW_VARIABLE_M].min = 0;
    problem.group_offsets = (tw_tensor){0};
    for (int i = 0; i < TW_SIDE_COUNT; i++) {
        tw_side *side = &problem.sides[i];
        set_steps(&side->tensor, i, &state->steps[i]);
        for (int j = 0; side->operands && j < problem.operand_count; j++)
            if (side->operands[j].dtype && !set_steps(&side->operands[j], i, &state->steps[problem.first_operand + j]))
                return tw_fail(TW_UNSUPPORTED,
                               "%s lies differently in two expressions of a grouped GEMM; pass it under two names",
                               task->buffers[problem.first_operand + j].name);
        tw_side_reorder(&problem, side, 2, (const int[]){1, 2});
        if (i != TW_SIDE_B)
            side->variables[0] = tw_term_variable(task->arena, TW_VARIABLE_M, 0, side->tensor.extents[0]);
    }
    tw_gemm_recipes(problem, recipes);
    TW_TRY(task->arena->status);
    TW_TRY(tw_recipes_prepare_cpu(&own, max_threads, &state->one_group));
    *job = (tw_cpu_job){.name = state->one_group.name,
                        .workspace_bytes = state->one_group.workspace_bytes,
                        .state = state,
                        .run = run_groups};
    return TW_OK;
}
