/* Convolution as a contraction:
 *
 *     x    (group, image, *position, *tap, input channel)
 *     w    (group, output channel, *tap, input channel)
 *     out  (group, image, *position, output channel)
 *
 * With one group there is no such axis. */
#include "ops/conv/conv.h"

const tw_operator tw_conv_operator = {
    .name = "conv",
    .assess = tw_contraction_assess,
    .lower = tw_contraction_lower,
    .prepare_cpu = tw_contraction_prepare_cpu,
    .explain = tw_contraction_explain,
};

static bool is_pointwise(const tw_conv *conv) {
    for (const tw_window *window = conv->windows; window < conv->windows + conv->spatial_rank; window++)
        if (window->filter != 1 || window->stride != 1 || window->pad_low || window->pad_high) return false;
    return true;
}

/* A pointwise convolution is a GEMM: it has no taps, and its rows merge as far as the strides allow. */
static void flatten_pointwise(tw_conv *conv) {
    tw_product *product = &conv->product;
    tw_side *x = &product->sides[TW_SIDE_A], *w = &product->sides[TW_SIDE_B], *out = &product->sides[TW_SIDE_OUT];
    tw_side_reorder(product, w, 2, (const int[]){0, w->tensor.rank - 1});
    for (int axis = conv->spatial_rank - 1; axis >= 0; axis--) {
        if (!tw_side_can_merge(product, x, axis) || !tw_side_can_merge(product, out, axis)) continue;
        tw_side_merge(product, x, axis);
        tw_side_merge(product, out, axis);
    }
    conv->spatial_rank = 0;
}

/* (image, *size, channel) to (image, *position, *tap, channel). */
static const tw_view *slide_windows(const tw_conv *conv, const tw_view *view) {
    tw_arena *arena = conv->product.arena;
    int order[TW_MAX_VIEW_RANK] = {0}, count = conv->spatial_rank;
    for (int i = 0; i < count; i++) {
        const tw_window *window = &conv->windows[i];
        int axis = 1 + 2 * i;
        if (window->pad_low || window->pad_high)
            view =
                tw_pad(view, axis, tw_term_constant(arena, window->pad_low), tw_term_constant(arena, window->pad_high));
        const tw_term extents[] = {tw_term_argument(arena, window->positions), tw_term_constant(arena, window->filter)};
        const tw_term steps[] = {tw_term_constant(arena, window->stride), tw_term_constant(arena, window->dilation)};
        view = tw_embed(view, axis, 2, extents, steps);
        order[1 + i] = axis;
        order[1 + count + i] = axis + 1;
    }
    order[1 + 2 * count] = 1 + 2 * count;
    return count > 1 && arena->status == TW_OK ? tw_reorder(view, order) : view;
}

/* Splits a channel axis into (group, channel), and moves the group to the front. */
static const tw_view *split_groups(const tw_conv *conv, const tw_view *view, int axis) {
    tw_arena *arena = conv->product.arena;
    if (conv->groups == 1 || arena->status != TW_OK) return view;
    int64_t channels = tw_term_planned(tw_extent(view, axis)) / conv->groups;
    view = tw_unmerge(view, axis, 2,
                      (tw_term[]){tw_term_argument(arena, conv->groups), tw_term_argument(arena, channels)});
    int order[TW_MAX_VIEW_RANK] = {axis};
    for (int i = 1; i < TW_MAX_VIEW_RANK; i++) order[i] = i - (i <= axis);
    return axis ? tw_reorder(view, order) : view;
}

static const tw_view *view_side(const void *context, int side, const tw_view *view) {
    const tw_conv *conv = context;
    if (side == TW_SIDE_A) view = slide_windows(conv, view);
    return split_groups(conv, view, side == TW_SIDE_B ? 0 : tw_rank(view) - 1);
}

tw_status tw_conv_task(const void *problem, tw_task *task) {
    tw_conv conv;
    tw_product *product = &conv.product;
    TW_TRY(tw_conv_check(task->arena, problem, &conv));
    TW_TRY(tw_product_declare(product, task));

    int channel_last[TW_MAX_RANK] = {0, 2, 3, 4}, rank = TW_AXIS_SPATIAL + conv.spatial_rank;
    channel_last[rank - 1] = TW_AXIS_CHANNEL;
    for (int i = 0; i < TW_SIDE_COUNT; i++) tw_side_reorder(product, &product->sides[i], rank, channel_last);
    if (is_pointwise(&conv)) flatten_pointwise(&conv);
    for (int i = 0; i < conv.spatial_rank; i++)
        product->sides[TW_SIDE_B].variables[1 + i] = tw_term_constant(task->arena, conv.windows[i].filter);

    int channel_axes[TW_SIDE_COUNT];
    for (int i = 0; i < TW_SIDE_COUNT; i++) channel_axes[i] = product->sides[i].tensor.rank - 1;
    tw_contraction *contraction = TW_NEW(task->arena, tw_contraction, 1);
    if (!contraction) return TW_OUT_OF_MEMORY;
    *contraction = (tw_contraction){
        .batch_axes = conv.groups > 1,
        .row_axes = channel_axes[TW_SIDE_OUT],
        .column_axes = 1,
        .depth_axes = conv.spatial_rank + 1,
    };
    task->op = &tw_conv_operator;
    task->detail = contraction;
    return tw_product_view(product, channel_axes, view_side, &conv, contraction);
}
