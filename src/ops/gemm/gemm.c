/* GEMM as a contraction, with as few batch axes as the strides allow. */
#include "ops/gemm/gemm.h"

#include "ops/contraction/recipe.h"

const tw_operator tw_gemm_operator = {
    .name = "gemm",
    .assess = tw_recipes_assess,
    .lower = tw_recipes_lower,
    .prepare_cpu = tw_recipes_prepare_cpu,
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
    while (fold_batch_into_rows(&problem)) continue;

    int batches = batch_axes(&problem);
    const tw_viewer viewer = {.view = view_side, .inner_axes = {batches + 1, batches, batches + 1}};
    tw_recipe_add(recipe, &problem, &viewer,
                  (tw_contraction){.batch_axes = batches, .row_axes = 1, .column_axes = 1, .depth_axes = 1});
}

tw_status tw_gemm_task(const void *theirs, tw_task *task) {
    tw_problem problem;
    TW_TRY(tw_gemm_check(task->arena, theirs, &problem));
    TW_TRY(tw_problem_declare(&problem, task));
    tw_recipes *recipes = TW_NEW(task->arena, tw_recipes, 1);
    if (!recipes) return TW_OUT_OF_MEMORY;
    task->op = &tw_gemm_operator;
    task->detail = recipes;

    if (!tw_problem_has_prologue(&problem)) contract(problem, &recipes->direct);
    for (int side = TW_SIDE_A; side <= TW_SIDE_B; side++) {
        int last = problem.sides[side].tensor.rank - 1, depth = last - side, other = last - 1 + side;
        if (tw_side_is_awkward(&problem.sides[side], depth, other))
            tw_recipe_stage(&recipes->staged, &problem, side, &(tw_staged_layout){.inner_axis = depth});
    }
    if (recipes->staged.copy_count) contract(problem, &recipes->staged);
    recipes->is_staged_on_cpu = !recipes->direct.part_count;
    return task->arena->status;
}
