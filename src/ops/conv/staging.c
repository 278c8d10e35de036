/* The layouts in which a convolution's inputs are staged. Each form rewrites the convolution to one that reads them. */
#include "ops/conv/views.h"

#include "core/integer.h"

enum { VECTOR_BYTES = 16, WIDEST_FOLDED_BYTES = 128 };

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

/* An image of few channels, as a network's first layer reads. A row of the filter covers one run of pixels, so its
 * taps can count as channels: the image is then seen with overlapping pixels, and the filter is one tap wide. */
static bool stage_stem(tw_conv *conv, tw_staged_layout image, tw_recipe *recipe) {
    tw_tensor *x = &conv->problem.sides[TW_SIDE_A].tensor, *w = &conv->problem.sides[TW_SIDE_B].tensor;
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
    tw_recipe_stage(recipe, &conv->problem, TW_SIDE_A, &image);
    tw_recipe_stage(recipe, &conv->problem, TW_SIDE_B, &filter);

    x->extents[width] = window->positions;
    x->strides[width] = window->stride * pitch;
    w->extents[width] = 1;
    x->extents[axis] = w->extents[axis] = window->filter * pitch;
    *window = (tw_conv_window){
        .size = window->positions, .filter = 1, .positions = window->positions, .stride = 1, .dilation = 1};
    return true;
}

/* Groups whose channels are no whole vectors are filled up with zeros. */
static bool stage_groups(tw_conv *conv, tw_staged_layout image, tw_recipe *recipe) {
    tw_side *x = &conv->problem.sides[TW_SIDE_A];
    int axis = channel_axis(conv);
    int64_t channels = x->tensor.extents[axis] / conv->groups,
            added = tw_round_up(channels, vector_length(conv)) - channels;
    if (conv->groups == 1 || channels <= 2 || !added) return false;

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
    bool may_add_zeros = conv->kind == TW_CONV_FORWARD && !tw_problem_has_prologue(problem) &&
                         tw_tensor_count(&x->tensor) && tw_tensor_count(&w->tensor);
    if (may_add_zeros && (stage_stem(conv, image, recipe) || stage_groups(conv, image, recipe))) return;

    int summed = conv->kind == TW_CONV_TRANSPOSED ? 0 : channels;
    if (has_mode || tw_side_is_awkward(x, channels, -1)) tw_recipe_stage(recipe, problem, TW_SIDE_A, &image);
    if (tw_side_is_awkward(w, summed, channels))
        tw_recipe_stage(recipe, problem, TW_SIDE_B, &(tw_staged_layout){.inner_axis = summed});
}
