/* The layouts in which a convolution's inputs are staged. Each form rewrites the convolution to one that reads them. */
#include "ops/conv/views.h"

#include "core/integer.h"

/* TMA moves channels in slabs, and is several times slower on one that they fill only in part. */
enum { VECTOR_BYTES = 16, NARROW_SLAB_BYTES = 32, SLAB_BYTES = 64, WIDEST_FOLDED_BYTES = 128 };

static int channel_axis(const tw_conv *conv) { return conv->spatial_rank + 1; }

static int64_t vector_length(const tw_conv *conv) {
    return VECTOR_BYTES / (int64_t)tw_dtype_size(conv->problem.sides[TW_SIDE_A].tensor.dtype);
}

/* Moves the padding of one window into the staged image. */
static void take_padding(tw_conv *conv, int spatial_axis, tw_staged_layout *layout) {
    tw_conv_window *window = &conv->windows[spatial_axis];
    layout->margins[1 + spatial_axis] = (tw_margin){window->pad_low, window->pad_high, conv->padding_mode};
    window->size += window->pad_low + window->pad_high;
    window->pad_low = window->pad_high = 0;
}

static int64_t whole_slabs(const tw_conv *conv, int64_t channels) {
    int64_t element = VECTOR_BYTES / vector_length(conv);
    return tw_round_up(channels, (channels * element <= NARROW_SLAB_BYTES ? NARROW_SLAB_BYTES : SLAB_BYTES) / element);
}

static void make_one_tap_wide(tw_conv_window *window) {
    window->size = window->positions;
    window->filter = window->stride = window->dilation = 1;
}

/* The filter follows x's form: an input by a copy, and a gradient by its view. */
static void stage_stem_filter(tw_conv *conv, const tw_staged_layout *layout, int64_t pitch, tw_recipe *recipe) {
    if (conv->kind == TW_CONV_FORWARD) {
        tw_recipe_stage(recipe, &conv->problem, TW_SIDE_B, layout);
        return;
    }
    conv->fold.taps = conv->windows[conv->spatial_rank - 1].filter;
    conv->fold.pitch = pitch;
    if (tw_side_is_awkward(&conv->problem.sides[TW_SIDE_B], layout->inner_axis, -1))
        tw_recipe_stage(recipe, &conv->problem, TW_SIDE_B, &(tw_staged_layout){.inner_axis = layout->inner_axis});
}

/* A network's first layer has so few channels that a whole row of taps may fit one slab. They are then copied side by
 * side for each position, and count as channels. */
static bool stage_folded_stem(tw_conv *conv, tw_staged_layout image, tw_recipe *recipe) {
    int axis = channel_axis(conv);
    tw_conv_window *window = &conv->windows[conv->spatial_rank - 1];
    int64_t channels = conv->problem.sides[TW_SIDE_A].tensor.extents[axis], slab = whole_slabs(conv, 1);
    if (conv->groups > 1 || window->filter == 1 || channels > slab / window->filter) return false;

    tw_staged_layout filter = {.inner_axis = axis, .joins_rows = true, .fold = {1, window->filter, 1, 1}};
    image.joins_rows = true;
    image.fold =
        (tw_row_fold){window->positions, window->filter, window->stride, window->dilation, window->run_positions};
    image.margins[axis].high = filter.margins[axis].high = slab - window->filter * channels;
    if (window->pad_low || window->pad_high) take_padding(conv, conv->spatial_rank - 1, &image);
    tw_recipe_stage(recipe, &conv->problem, TW_SIDE_A, &image);
    stage_stem_filter(conv, &filter, channels, recipe);
    make_one_tap_wide(window);
    return true;
}

/* Sees x, whose pixels lie `pitch` elements apart, with overlapping ones of `channels`, which cover a row of
 * taps. */
static void overlap_pixels(tw_conv *conv, int64_t pitch, int64_t channels) {
    tw_tensor *x = &conv->problem.sides[TW_SIDE_A].tensor, *w = &conv->problem.sides[TW_SIDE_B].tensor;
    int axis = channel_axis(conv), width = axis - 1;
    tw_conv_window *window = &conv->windows[width - 1];
    conv->problem.sides[TW_SIDE_A].variables[width] = window->run_positions;
    x->extents[width] = window->positions;
    x->strides[width] = window->stride * pitch;
    x->extents[axis] = channels;
    if (conv->kind == TW_CONV_FORWARD) w->extents[width] = 1, w->extents[axis] = x->extents[axis];
    make_one_tap_wide(window);
}

/* Without padding, as in a transformer's patches, the tensors may have that form as they lie. */
void tw_contract_merged_taps(tw_conv conv, tw_recipe *recipe) {
    int axis = channel_axis(&conv);
    const tw_conv_window *window = &conv.windows[conv.spatial_rank - 1];
    int64_t channels = conv.problem.sides[TW_SIDE_A].tensor.extents[axis];
    if (conv.groups > 1 || channels % vector_length(&conv) == 0 || window->filter == 1 || window->dilation > 1 ||
        window->pad_low || window->pad_high || tw_problem_has_prologue(&conv.problem))
        return;
    for (int side = TW_SIDE_A; side <= TW_SIDE_B; side++) {
        tw_tensor *tensor = &conv.problem.sides[side].tensor;
        if (channels == 1) tensor->strides[axis] = 1;
        if (tensor->strides[axis] != 1 || tensor->strides[axis - 1] != channels) return;
    }
    overlap_pixels(&conv, channels, window->filter * channels);
    tw_contract_windows(conv, recipe);
}

/* With a wide filter a folded copy would be too large. But a row of taps covers one run of pixels, so the image can be
 * seen with overlapping pixels of that many channels. */
static bool stage_overlapping_stem(tw_conv *conv, tw_staged_layout image, tw_recipe *recipe) {
    const tw_tensor *x = &conv->problem.sides[TW_SIDE_A].tensor;
    int axis = channel_axis(conv), width = axis - 1;
    tw_conv_window *window = &conv->windows[width - 1];
    int64_t channels = x->extents[axis], vector = vector_length(conv);
    int64_t pitch = tw_round_up(channels, vector / tw_power_of_two_factor(window->stride, vector));
    if (conv->groups > 1 || channels >= vector || window->filter == 1 || window->dilation > 1 ||
        window->filter * pitch > vector * WIDEST_FOLDED_BYTES / VECTOR_BYTES)
        return false;

    tw_staged_layout filter = {.inner_axis = axis, .joins_rows = true};
    image.joins_rows = true;
    image.margins[axis].high = filter.margins[axis].high = pitch - channels;
    if (window->pad_low || window->pad_high) take_padding(conv, width - 1, &image);
    /* A gradient drops the sums of any further taps, so its pixels can fill the whole slabs that TMA needs. */
    int64_t covered = window->filter * pitch;
    if (conv->kind == TW_CONV_FILTER_GRADIENT && image.margins[width].mode == TW_PADDING_ZEROS) {
        covered = whole_slabs(conv, covered);
        image.margins[width].high += tw_ceil_div(covered, pitch) - window->filter;
    }
    tw_recipe_stage(recipe, &conv->problem, TW_SIDE_A, &image);
    stage_stem_filter(conv, &filter, pitch, recipe);
    overlap_pixels(conv, pitch, covered);
    return true;
}

/* Groups whose channels are no whole vectors are filled up with zeros. */
static bool stage_groups(tw_conv *conv, tw_staged_layout image, tw_recipe *recipe) {
    tw_side *x = &conv->problem.sides[TW_SIDE_A];
    int axis = channel_axis(conv);
    int64_t channels = x->tensor.extents[axis] / conv->groups,
            added = tw_round_up(channels, vector_length(conv)) - channels;
    if (conv->kind != TW_CONV_FORWARD || conv->groups == 1 || channels <= 2 || !added) return false;

    x->tensor.extents[axis + 1] = channels;
    x->tensor.strides[axis + 1] = x->tensor.strides[axis];
    x->tensor.extents[axis] = conv->groups;
    x->tensor.strides[axis] *= channels;
    image.inner_axis = x->tensor.rank++;
    image.joins_rows = true;
    tw_staged_layout filter = {.inner_axis = axis};
    image.margins[axis + 1].high = filter.margins[axis].high = added;
    tw_recipe_stage(recipe, &conv->problem, TW_SIDE_A, &image);
    tw_recipe_stage(recipe, &conv->problem, TW_SIDE_B, &filter);
    tw_side_merge(&conv->problem, x, axis);
    return true;
}

void tw_conv_stage(tw_conv *conv, tw_recipe *recipe) {
    tw_problem *problem = &conv->problem;
    const tw_side *x = &problem->sides[TW_SIDE_A], *w = &problem->sides[TW_SIDE_B];
    int channels = channel_axis(conv);
    tw_staged_layout image = {.inner_axis = channels};
    bool has_mode = conv->padding_mode != TW_PADDING_ZEROS;
    for (int i = 0; i < conv->spatial_rank && has_mode; i++) take_padding(conv, i, &image);
    conv->padding_mode = TW_PADDING_ZEROS;

    /* A prologue would change the zeros that these forms add. */
    bool may_add_zeros =
        !tw_problem_has_prologue(problem) && tw_tensor_count(&x->tensor) && tw_tensor_count(&w->tensor);
    if (may_add_zeros && conv->kind != TW_CONV_TRANSPOSED &&
        (stage_folded_stem(conv, image, recipe) || stage_overlapping_stem(conv, image, recipe) ||
         stage_groups(conv, image, recipe)))
        return;

    tw_staged_layout second = {.inner_axis = conv->kind == TW_CONV_TRANSPOSED ? 0 : channels};
    bool stages_image = has_mode || tw_side_is_awkward(x, channels, -1);
    if (stages_image && may_add_zeros && conv->groups == 1 && conv->kind != TW_CONV_FILTER_GRADIENT)
        image.margins[channels].high = second.margins[second.inner_axis].high =
            whole_slabs(conv, x->tensor.extents[channels]) - x->tensor.extents[channels];
    if (stages_image) tw_recipe_stage(recipe, problem, TW_SIDE_A, &image);
    if (image.margins[channels].high || tw_side_is_awkward(w, second.inner_axis, channels))
        tw_recipe_stage(recipe, problem, TW_SIDE_B, &second);
}
