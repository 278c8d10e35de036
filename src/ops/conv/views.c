/* Convolution and its filter gradient as contractions of the same three views:
 *
 *     windows of x   (group, image, *position, *tap, input channel)
 *     filter         (group, output channel, *tap, input channel)
 *     other image    (group, image, *position, output channel)
 *
 * The convolution sums over (*tap, input channel), and the gradient over (image, *position). */
#include "ops/conv/views.h"

const tw_view *tw_split_groups(const tw_conv *conv, const tw_view *view, int axis) {
    tw_arena *arena = conv->problem.arena;
    if (conv->groups == 1) return view;
    int64_t channels = tw_term_planned(tw_extent(view, axis)) / conv->groups;
    const tw_term digits[] = {tw_term_argument(arena, conv->groups), tw_term_argument(arena, channels)};
    int order[TW_MAX_VIEW_RANK] = {axis};
    for (int i = 1; i < TW_MAX_VIEW_RANK; i++) order[i] = i - (i <= axis);
    return tw_reorder(tw_unmerge(view, axis, 2, digits), order);
}

const tw_view *tw_unzip_axes(const tw_view *view, int axis, int count) {
    int order[TW_MAX_VIEW_RANK];
    for (int i = 0; i < TW_MAX_VIEW_RANK; i++) order[i] = i;
    for (int i = 0; i < 2 * count; i++) order[axis + i / 2 + i % 2 * count] = axis + i;
    return tw_reorder(view, order);
}

const tw_view *tw_bring_forward(const tw_view *view, int axis, int count) {
    int order[TW_MAX_VIEW_RANK], rank = tw_rank(view);
    for (int i = 0; i < rank; i++) order[i] = i < axis ? i : i < axis + count ? rank - count + i - axis : i - count;
    return tw_reorder(view, order);
}

/* (image, *size, channel) to (image, *position, *tap, channel). */
static const tw_view *slide_windows(const tw_conv *conv, const tw_view *view) {
    tw_arena *arena = conv->problem.arena;
    for (int i = 0; i < conv->spatial_rank; i++) {
        const tw_conv_window *window = &conv->windows[i];
        tw_term low = tw_term_constant(arena, window->pad_low), high = tw_term_constant(arena, window->pad_high);
        const tw_term extents[] = {tw_term_argument(arena, window->positions), tw_term_constant(arena, window->filter)};
        const tw_term steps[] = {tw_term_constant(arena, window->stride), tw_term_constant(arena, window->dilation)};
        view = tw_embed(tw_extend(view, 1 + 2 * i, low, high, conv->padding_mode), 1 + 2 * i, 2, extents, steps);
    }
    return tw_unzip_axes(view, 1, conv->spatial_rank);
}

static const tw_view *view_side(const void *context, int side, const tw_view *view) {
    const tw_conv *conv = context;
    if (side == TW_SIDE_A) view = slide_windows(conv, view);
    view = tw_split_groups(conv, view, side == tw_filter_side(conv->kind) ? 0 : tw_rank(view) - 1);
    if (conv->kind == TW_CONV_FORWARD) return view;
    return tw_bring_forward(view, conv->groups > 1, side == TW_SIDE_B ? 1 : conv->spatial_rank + 1);
}

static bool is_pointwise(const tw_conv *conv) {
    for (const tw_conv_window *window = conv->windows; window < conv->windows + conv->spatial_rank; window++)
        if (window->filter != 1 || window->stride != 1 || window->pad_low || window->pad_high) return false;
    return true;
}

/* A pointwise convolution is a GEMM: it has no taps, and its pixels merge as far as the strides allow. */
static void flatten_pointwise(tw_conv *conv, tw_side *filter, tw_side *image) {
    tw_problem *problem = &conv->problem;
    tw_side *x = &problem->sides[TW_SIDE_A];
    tw_side_reorder(problem, filter, 2, (const int[]){0, filter->tensor.rank - 1});
    for (int axis = conv->spatial_rank - 1; axis >= 0; axis--) {
        if (!tw_side_can_merge(problem, x, axis) || !tw_side_can_merge(problem, image, axis)) continue;
        tw_side_merge(problem, x, axis);
        tw_side_merge(problem, image, axis);
    }
    conv->spatial_rank = 0;
}

void tw_contract_windows(tw_conv conv, tw_recipe *recipe) {
    tw_problem *problem = &conv.problem;
    bool is_forward = conv.kind == TW_CONV_FORWARD;
    tw_side *filter = &problem->sides[tw_filter_side(conv.kind)];
    tw_side *image = &problem->sides[is_forward ? TW_SIDE_OUT : TW_SIDE_B];
    if (is_pointwise(&conv)) flatten_pointwise(&conv, filter, image);
    for (int i = 0; i < conv.spatial_rank; i++)
        filter->variables[1 + i] = tw_term_constant(problem->arena, conv.windows[i].filter);

    tw_viewer viewer = {.view = view_side, .context = &conv};
    for (int side = 0; side < TW_SIDE_COUNT; side++) viewer.inner_axes[side] = problem->sides[side].tensor.rank - 1;
    int pixel_axes = image->tensor.rank - 1, window_axes = conv.spatial_rank + 1;
    tw_recipe_add(recipe, problem, &viewer,
                  (tw_contraction){
                      .batch_axes = conv.groups > 1,
                      .row_axes = is_forward ? pixel_axes : window_axes,
                      .column_axes = 1,
                      .depth_axes = is_forward ? window_axes : pixel_axes,
                  });
}
