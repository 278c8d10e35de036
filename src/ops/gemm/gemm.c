/* GEMM as a contraction, with as few batch axes as the strides allow. */
#include "ops/gemm/gemm.h"

static tw_status prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    const tw_problem *problem = &((const tw_gemm *)task->detail)->problem;
    const tw_variable *n = &task->variables[TW_VARIABLE_N], *k = &task->variables[TW_VARIABLE_K];
    if (task->packs_weights && (n->min < n->max || k->min < k->max))
        return tw_fail(TW_UNSUPPORTED, "options.packed_weights is set, but n or k is a range, so b has no one shape");
    if (problem->group_offsets.dtype) return tw_grouped_prepare_cpu(task, problem, max_threads, job);
    return tw_recipes_prepare_cpu(task, max_threads, job);
}

const tw_operator tw_gemm_operator = {
    .name = "gemm",
    .assess = tw_gemm_assess,
    .lower = tw_gemm_lower,
    .prepare_cpu = prepare_cpu,
    .explain = tw_recipes_explain,
};

static int batch_axes(const tw_problem *problem) { return problem->sides[TW_SIDE_OUT].tensor.rank - 2; }

static void merge_batches(tw_problem *problem) {
    for (int axis = batch_axes(problem) - 2; axis >= 0; axis--) {
        bool can_merge = true;
        for (int i = 0; i < TW_SIDE_COUNT; i++) can_merge &= tw_side_can_merge(problem, &problem->sides[i], axis);
        for (int i = 0; i < TW_SIDE_COUNT && can_merge; i++) tw_side_merge(problem, &problem->sides[i], axis);
    }
}

/* Batches that share one b are more rows of one product. */
static bool fold_batch_into_rows(tw_problem *problem) {
    tw_side *a = &problem->sides[TW_SIDE_A], *b = &problem->sides[TW_SIDE_B], *out = &problem->sides[TW_SIDE_OUT];
    int axis = batch_axes(problem) - 1;
    if (axis < 0 || !tw_side_is_constant_along(problem, b, axis)) return false;
    if (!tw_side_can_merge(problem, a, axis) || !tw_side_can_merge(problem, out, axis)) return false;
    tw_side_merge(problem, a, axis);
    tw_side_merge(problem, out, axis);
    int order[TW_MAX_RANK];
    for (int i = 0; i < TW_MAX_RANK; i++) order[i] = i + (i >= axis);
    tw_side_reorder(problem, b, out->tensor.rank, order);
    return true;
}

static const tw_view *view_side(const void *context, int side, const tw_view *root) {
    (void)context;
    if (side != TW_SIDE_B) return root;
    int order[TW_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7}, last = tw_rank(root) - 1;
    order[last - 1] = last;
    order[last] = last - 1;
    return tw_reorder(root, order); /* (*batch, N, K) */
}

static void contract(tw_problem problem, tw_recipe *recipe) {
    for (int i = TW_SIDE_A; i <= TW_SIDE_B; i++)
        tw_side_broadcast(&problem, &problem.sides[i], &problem.sides[TW_SIDE_OUT], batch_axes(&problem));
    merge_batches(&problem);
    while (!problem.group_offsets.dtype && fold_batch_into_rows(&problem)) continue;

    int batches = batch_axes(&problem);
    const tw_viewer viewer = {.view = view_side, .inner_axes = {batches + 1, batches, batches + 1}};
    tw_recipe_add(recipe, &problem, &viewer,
                  (tw_contraction){.batch_axes = batches, .row_axes = 1, .column_axes = 1, .depth_axes = 1});
    if (problem.group_offsets.dtype) tw_limit_to_groups(&problem, recipe->parts);
}

/* f32 multiply-adds are fastest on inputs that are contiguous along m and n, and slow enough to repay a copy. */
static bool wants_outer_products(const tw_problem *problem) {
    enum { LEAST_SIDE = 512 };
    const tw_tensor *out = &problem->sides[TW_SIDE_OUT].tensor;
    return problem->sides[TW_SIDE_A].tensor.dtype == TW_F32 && problem->precision != TW_PRECISION_TF32 &&
           !tw_problem_has_prologue(problem) && !problem->group_offsets.dtype &&
           out->extents[out->rank - 2] >= LEAST_SIDE && out->extents[out->rank - 1] >= LEAST_SIDE;
}

void tw_gemm_recipes(tw_problem problem, tw_recipes *recipes) {
    bool is_outer = wants_outer_products(&problem);
    contract(problem, &recipes->direct);
    for (int side = TW_SIDE_A; side <= TW_SIDE_B; side++) {
        int last = problem.sides[side].tensor.rank - 1;
        int depth = side == TW_SIDE_A ? last : last - 1, other = side == TW_SIDE_A ? last - 1 : last;
        if (side == TW_SIDE_A && problem.group_offsets.dtype) other = -1; /* a group starts at any row */
        int inner = is_outer ? other : depth;
        if (tw_side_is_awkward(&problem.sides[side], inner, other))
            tw_recipe_stage(&recipes->staged, &problem, side, &(tw_staged_layout){.inner_axis = inner});
    }
    if (recipes->staged.copy_count) contract(problem, &recipes->staged);
}
