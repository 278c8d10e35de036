/* GEMM as a contraction, with as few batch axes as the strides allow. */
#include "ops/gemm/gemm.h"

const tw_operator tw_gemm_operator = {
    .name = "gemm",
    .assess = tw_contraction_assess,
    .lower = tw_contraction_lower,
    .prepare_cpu = tw_contraction_prepare_cpu,
    .explain = tw_contraction_explain,
};

static int batch_axes(const tw_product *product) { return product->sides[TW_SIDE_OUT].tensor.rank - 2; }

static void merge_batches(tw_product *product) {
    for (int axis = batch_axes(product) - 2; axis >= 0; axis--) {
        bool can_merge = true;
        for (int i = 0; i < TW_SIDE_COUNT; i++) can_merge &= tw_side_can_merge(product, &product->sides[i], axis);
        for (int i = 0; i < TW_SIDE_COUNT && can_merge; i++) tw_side_merge(product, &product->sides[i], axis);
    }
}

/* Batches that share one b are more rows of one product. */
static bool fold_batch_into_rows(tw_product *product) {
    tw_side *a = &product->sides[TW_SIDE_A], *b = &product->sides[TW_SIDE_B], *out = &product->sides[TW_SIDE_OUT];
    int axis = batch_axes(product) - 1;
    if (axis < 0 || !tw_side_is_constant_along(product, b, axis)) return false;
    if (!tw_side_can_merge(product, a, axis) || !tw_side_can_merge(product, out, axis)) return false;
    tw_side_merge(product, a, axis);
    tw_side_merge(product, out, axis);
    int order[TW_MAX_RANK];
    for (int i = 0; i < TW_MAX_RANK; i++) order[i] = i + (i >= axis);
    tw_side_reorder(product, b, out->tensor.rank, order);
    return true;
}

static const tw_view *view_side(const void *context, int side, const tw_view *root) {
    (void)context;
    if (side != TW_SIDE_B) return root;
    int order[TW_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7}, last = tw_rank(root) - 1;
    if (last < 1) return root; /* the arena has failed */
    order[last - 1] = last;
    order[last] = last - 1;
    return tw_reorder(root, order); /* (*batch, N, K) */
}

tw_status tw_gemm_task(const void *problem, tw_task *task) {
    tw_product product;
    TW_TRY(tw_gemm_check(task->arena, problem, &product));
    TW_TRY(tw_product_declare(&product, task));

    for (int i = TW_SIDE_A; i <= TW_SIDE_B; i++)
        tw_side_broadcast(&product, &product.sides[i], &product.sides[TW_SIDE_OUT], batch_axes(&product));
    merge_batches(&product);
    while (fold_batch_into_rows(&product)) continue;

    tw_contraction *contraction = TW_NEW(task->arena, tw_contraction, 1);
    if (!contraction) return TW_OUT_OF_MEMORY;
    int batches = batch_axes(&product);
    *contraction = (tw_contraction){.batch_axes = batches, .row_axes = 1, .column_axes = 1, .depth_axes = 1};
    task->op = &tw_gemm_operator;
    task->detail = contraction;
    return tw_product_view(&product, (const int[]){batches + 1, batches, batches + 1}, view_side, NULL, contraction);
}
