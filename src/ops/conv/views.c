/* Convolution and its filter gradient as contractions of the same three views:
 *
 *     windows of x   (group, image, *position, *tap, input channel)
 *     filter         (group, output channel, *tap, input channel)
 *     other image    (group, image, *position, output channel)
 *
 * The convolution sums over (*tap, input channel), and the gradient over (image, *position). */
#include "ops/conv/views.h"

#include "core/integer.h"
#include "ops/contraction/sliding.h"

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
        const tw_term extents[] = {tw_extent_term(arena, window->run_positions, window->positions),
                                   tw_term_constant(arena, window->filter)};
        const tw_term steps[] = {tw_term_constant(arena, window->stride), tw_term_constant(arena, window->dilation)};
        view = tw_embed(tw_extend(view, 1 + 2 * i, low, high, conv->padding_mode), 1 + 2 * i, 2, extents, steps);
    }
    return tw_unzip_axes(view, 1, conv->spatial_rank);
}

/* (output channel, *tap, channel), with the last taps among the channels as they are in the staged x. */
static const tw_view *fold_taps(const tw_conv *conv, const tw_view *view) {
    tw_arena *arena = conv->problem.arena;
    int axis = conv->spatial_rank;
    tw_term zero = tw_term_constant(arena, 0), pitch = tw_term_constant(arena, conv->fold.pitch);
    int64_t unused = conv->problem.sides[TW_SIDE_A].tensor.extents[axis + 1] - conv->fold.taps * conv->fold.pitch;
    view = tw_merge(tw_pad(view, axis + 1, zero, tw_term_sub(arena, pitch, tw_extent(view, axis + 1))), axis, 2);
    return tw_insert(tw_pad(view, axis, zero, tw_term_constant(arena, unused)), axis, tw_term_constant(arena, 1));
}

static const tw_view *view_side(const void *context, int side, const tw_view *view) {
    const tw_conv *conv = context;
    if (side == TW_SIDE_A) view = slide_windows(conv, view);
    if (side == TW_SIDE_OUT && conv->fold.taps) view = fold_taps(conv, view);
    view = tw_split_groups(conv, view, side == tw_filter_side(conv->kind) ? 0 : tw_rank(view) - 1);
    if (conv->kind == TW_CONV_FORWARD) return view;
    return tw_bring_forward(view, conv->groups > 1, side == TW_SIDE_B ? 1 : conv->spatial_rank + 1);
}

static bool is_single_tap(const tw_conv_window *window) {
    return window->filter == 1 && window->stride == 1 && !window->pad_low && !window->pad_high;
}

static bool is_pointwise(const tw_conv *conv) {
    for (int i = 0; i < conv->spatial_rank; i++)
        if (!is_single_tap(&conv->windows[i])) return false;
    return true;
}

/* A video's filter along time alone sees each frame as one row, so that a patch can span the frames. */
static void flatten_frames(tw_conv *conv) {
    tw_problem *problem = &conv->problem;
    tw_conv_window *height = &conv->windows[1], *width = &conv->windows[2];
    if (conv->spatial_rank < 3 || !is_single_tap(height) || !is_single_tap(width) || height->run_positions) return;
    for (int side = 0; side < TW_SIDE_COUNT; side++)
        if (!tw_side_can_merge(problem, &problem->sides[side], 2) || problem->sides[side].variables[3]) return;
    for (int side = 0; side < TW_SIDE_COUNT; side++) tw_side_merge(problem, &problem->sides[side], 2);
    height->size = height->positions = height->size * width->size;
    conv->spatial_rank = 2;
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

static tw_access bias_access(const tw_conv *conv) {
    const tw_tensor *bias = &conv->bias_gradient;
    if (!bias->dtype) return (tw_access){0};
    const tw_view *view = tw_split_groups(conv, tw_tensor_view(conv->problem.arena, bias, NULL), 0);
    return (tw_access){view, bias->dtype, {TW_CONV_BIAS_GRADIENT, 0}, bias->alignment};
}

static tw_access moments_access(const tw_conv *conv) {
    const tw_tensor *moments = &conv->moments;
    if (!moments->dtype || conv->groups > 1) return (tw_access){0};
    return (tw_access){
        tw_tensor_view(conv->problem.arena, moments, NULL), moments->dtype, {TW_CONV_MOMENTS, 0}, moments->alignment};
}

/* As if it had so many groups. */
static void contract_windows(tw_conv conv, int64_t groups, tw_recipe *recipe) {
    tw_problem *problem = &conv.problem;
    bool is_forward = conv.kind == TW_CONV_FORWARD;
    tw_side *filter = &problem->sides[tw_filter_side(conv.kind)];
    tw_side *image = &problem->sides[is_forward ? TW_SIDE_OUT : TW_SIDE_B];
    bool is_depthwise =
        conv.groups > 1 && problem->sides[TW_SIDE_A].tensor.extents[conv.spatial_rank + 1] == conv.groups;
    if (is_pointwise(&conv) && !is_depthwise && !conv.fold.taps) flatten_pointwise(&conv, filter, image);
    if (is_forward && !is_depthwise) flatten_frames(&conv);
    for (int i = 0; i < conv.spatial_rank; i++)
        filter->variables[1 + i] = tw_term_constant(problem->arena, conv.windows[i].filter);
    if (conv.fold.taps) filter->variables[conv.spatial_rank] = tw_term_constant(problem->arena, conv.fold.taps);

    conv.groups = groups;
    tw_viewer viewer = {.view = view_side, .context = &conv};
    for (int side = 0; side < TW_SIDE_COUNT; side++) viewer.inner_axes[side] = problem->sides[side].tensor.rank - 1;
    int pixel_axes = image->tensor.rank - 1, window_axes = conv.spatial_rank + 1;
    tw_recipe_add(recipe, problem, &viewer,
                  (tw_contraction){
                      .batch_axes = conv.groups > 1,
                      .row_axes = is_forward ? pixel_axes : window_axes,
                      .column_axes = 1,
                      .depth_axes = is_forward ? window_axes : pixel_axes,
                      .is_filter_gradient = !is_forward,
                      .bias = bias_access(&conv),
                      .moments = moments_access(&conv),
                  });
}

void tw_contract_windows(tw_conv conv, tw_recipe *recipe) { contract_windows(conv, conv.groups, recipe); }

/* ---- Narrow groups. A few together fill a matrix tile, whose products of different groups are not stored. ---- */

enum { MERGED_CHANNELS = 64 };

/* (group, *tap, input, output) to (block of groups, *tap, the block's inputs, the block's outputs). */
static tw_access merge_groups(tw_arena *arena, tw_access access, int64_t together, bool is_diagonal) {
    if (!access.view) return access;
    const tw_view *view = tw_blocks_of_groups(arena, access.view, together, tw_rank(access.view) - 2, is_diagonal);
    access.view = tw_groups_by_channels(view);
    return access;
}

void tw_contract_merged_groups(tw_conv conv, tw_recipe *recipe) {
    tw_arena *arena = conv.problem.arena;
    const tw_tensor *filter = &conv.problem.sides[TW_SIDE_OUT].tensor;
    int64_t width = tw_max(tw_max(filter->extents[0] / conv.groups, filter->extents[filter->rank - 1]), 1);
    int64_t together = tw_min(MERGED_CHANNELS / width, conv.groups);
    while (together > 1 && conv.groups % together) together--;
    tw_access *operands = together > 1 ? TW_NEW(arena, tw_access, conv.problem.operand_count + 1) : NULL;
    if (!operands) return;

    tw_contract_windows(conv, recipe);
    tw_contraction apart = recipe->parts[--recipe->part_count], *merged = recipe->parts;
    contract_windows(conv, conv.groups / together, recipe);
    merged->out = merge_groups(arena, apart.out, together, true);
    for (int i = 0; i < apart.operand_count && apart.operands; i++)
        operands[i] = merge_groups(arena, apart.operands[i], together, false);
    merged->operands = operands;
    if (merged->batch_axes || arena->status != TW_OK) return;
    merged->out.view = tw_freeze(merged->out.view, 0, tw_term_constant(arena, 0));
    for (tw_access *operand = operands; operand < operands + apart.operand_count; operand++)
        if (operand->view) operand->view = tw_freeze(operand->view, 0, tw_term_constant(arena, 0));
}
