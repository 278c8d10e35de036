#include "ops/conv/conv.h"

#include "core/integer.h"

#include <inttypes.h>
#include <string.h>

static tw_status check_settings(const tw_conv_problem *given) {
    if ((unsigned)given->kind > TW_CONV_FILTER_GRADIENT)
        return tw_fail(TW_INVALID_ARGUMENT, "kind is %d, which is no tw_conv_kind", (int)given->kind);
    if ((unsigned)given->padding_mode > TW_PADDING_CIRCULAR)
        return tw_fail(TW_INVALID_ARGUMENT, "padding_mode is %d, which is no tw_padding_mode",
                       (int)given->padding_mode);
    if (given->kind == TW_CONV_TRANSPOSED && given->padding_mode != TW_PADDING_ZEROS)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "padding_mode is not zeros, which is the only one for a transposed convolution");
    if (given->groups < 0)
        return tw_fail(TW_INVALID_ARGUMENT, "groups is %" PRId64 "; it must be positive", given->groups);
    return TW_OK;
}

static tw_status check_ranks(const tw_tensor *x, const char *name, const tw_tensor *other) {
    if (x->rank <= TW_AXIS_SPATIAL || x->rank > TW_AXIS_SPATIAL + TW_MAX_SPATIAL_RANK)
        return tw_fail(TW_INVALID_ARGUMENT, "x has shape %s; it must be (N, C) and one to three spatial axes",
                       TW_SHAPE(x));
    if (other->rank != x->rank)
        return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s and x has shape %s; they must have one rank", name,
                       TW_SHAPE(other), TW_SHAPE(x));
    return TW_OK;
}

/* Checks the filter's channels against x's, and gives those of the other image. */
static tw_status check_channels(const tw_conv *conv, const tw_tensor *x, const char *name, const tw_tensor *filter,
                                int64_t *others) {
    int64_t groups = conv->groups, channels = x->extents[TW_AXIS_CHANNEL];
    if (channels % groups)
        return tw_fail(TW_INVALID_ARGUMENT, "x has %" PRId64 " channels, which is not divisible by groups = %" PRId64,
                       channels, groups);
    bool is_transposed = conv->kind == TW_CONV_TRANSPOSED;
    int64_t expected = is_transposed ? channels : channels / groups;
    if (filter->extents[!is_transposed] != expected)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "%s has shape %s; with x's %" PRId64 " channels and groups = %" PRId64
                       ", its %s extent must be %" PRId64,
                       name, TW_SHAPE(filter), channels, groups, is_transposed ? "first" : "second", expected);
    if (filter->extents[0] % groups)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "%s has %" PRId64 " output channels, which is not divisible by groups = %" PRId64, name,
                       filter->extents[0], groups);
    *others = filter->extents[0];
    if (is_transposed && __builtin_mul_overflow(filter->extents[1], groups, others))
        return tw_fail(TW_INVALID_ARGUMENT, "groups is %" PRId64 ", so the output's channels overflow", groups);
    return TW_OK;
}

/* A zero stands for `least`. */
static tw_status read_setting(const char *name, const int64_t *values, int axis, int64_t least, int64_t *value) {
    if (values[axis] < 0 || values[axis] > INT32_MAX)
        return tw_fail(TW_INVALID_ARGUMENT, "%s[%d] is %" PRId64 "; it must be from %" PRId64 " to 2^31 - 1", name,
                       axis, values[axis], least);
    *value = values[axis] ? values[axis] : least;
    return TW_OK;
}

static int64_t filter_reach(const tw_conv_window *window) { return (window->filter - 1) * window->dilation + 1; }

static tw_status count_positions(tw_conv_window *window, int axis, tw_padding_mode mode) {
    int64_t padded = window->pad_low + window->size + window->pad_high,
            widest = tw_max(window->pad_low, window->pad_high);
    if (padded < filter_reach(window))
        return tw_fail(TW_INVALID_ARGUMENT,
                       "x has size %" PRId64 " along spatial axis %d, %" PRId64
                       " when padded, but the dilated filter spans %" PRId64,
                       window->size, axis, padded, filter_reach(window));
    window->positions = (padded - filter_reach(window)) / window->stride + 1;

    static const char *const modes[] = {"zero", "replicate", "reflect", "circular"};
    const int64_t least_sizes[] = {0, 1, widest + 1, widest};
    if (widest && window->size < least_sizes[mode])
        return tw_fail(TW_INVALID_ARGUMENT,
                       "x has size %" PRId64 " along spatial axis %d; %s padding of %" PRId64
                       " needs at least %" PRId64,
                       window->size, axis, modes[mode], widest, least_sizes[mode]);
    return TW_OK;
}

static tw_status find_size(tw_conv_window *window, int axis, int64_t output_padding) {
    int64_t travel = 0, limit = tw_max(window->stride, window->dilation);
    if (output_padding >= limit)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "output_padding[%d] is %" PRId64 "; it must be less than the stride or the dilation (%" PRId64
                       ")",
                       axis, output_padding, limit);
    if (window->positions < 1)
        return tw_fail(TW_INVALID_ARGUMENT, "x is empty along spatial axis %d, which a transposed convolution forbids",
                       axis);
    if (__builtin_mul_overflow(window->positions - 1, window->stride, &travel) || travel > TW_MAX_SIZE)
        return tw_fail(TW_INVALID_ARGUMENT, "stride[%d] is %" PRId64 ", so the output's size overflows", axis,
                       window->stride);
    window->size = travel + filter_reach(window) + output_padding - window->pad_low - window->pad_high;
    if (window->size < 1)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "the padding of spatial axis %d leaves an output of size %" PRId64 "; it must be positive", axis,
                       window->size);
    return TW_OK;
}

static tw_status read_window(const tw_conv_problem *given, int axis, int64_t filter, tw_conv_window *window) {
    int64_t output_padding = 0;
    TW_TRY(read_setting("stride", given->stride, axis, 1, &window->stride));
    TW_TRY(read_setting("dilation", given->dilation, axis, 1, &window->dilation));
    TW_TRY(read_setting("pad_low", given->pad_low, axis, 0, &window->pad_low));
    TW_TRY(read_setting("pad_high", given->pad_high, axis, 0, &window->pad_high));
    TW_TRY(read_setting("output_padding", given->output_padding, axis, 0, &output_padding));
    if (filter < 1 || filter > INT32_MAX)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "the filter has size %" PRId64 " along spatial axis %d; it must be from 1 to 2^31 - 1", filter,
                       axis);
    window->filter = filter;
    window->size = window->positions = given->x.extents[TW_AXIS_SPATIAL + axis];
    if (given->kind == TW_CONV_TRANSPOSED) return find_size(window, axis, output_padding);
    if (output_padding)
        return tw_fail(TW_INVALID_ARGUMENT, "output_padding[%d] is %" PRId64 ", but the convolution is not transposed",
                       axis, output_padding);
    return count_positions(window, axis, given->padding_mode);
}

/* Checks x and the filter, and writes the shape of the other image. */
static tw_status read_geometry(tw_conv_problem *given, tw_conv *conv, int64_t *shape) {
    TW_TRY(check_settings(given));
    const char *name = tw_filter_side(given->kind) == TW_SIDE_B ? "w" : "out";
    tw_tensor *filter = tw_filter_side(given->kind) == TW_SIDE_B ? &given->w : &given->out;
    TW_TRY(tw_tensor_check("x", &given->x));
    TW_TRY(tw_tensor_check(name, filter));
    TW_TRY(check_ranks(&given->x, name, filter));
    *conv = (tw_conv){
        .kind = given->kind,
        .groups = given->groups ? given->groups : 1,
        .spatial_rank = given->x.rank - TW_AXIS_SPATIAL,
    };
    shape[TW_AXIS_IMAGE] = given->x.extents[TW_AXIS_IMAGE];
    TW_TRY(check_channels(conv, &given->x, name, filter, &shape[TW_AXIS_CHANNEL]));
    for (int axis = 0; axis < conv->spatial_rank; axis++) {
        tw_conv_window *window = &conv->windows[axis];
        TW_TRY(read_window(given, axis, filter->extents[TW_AXIS_SPATIAL + axis], window));
        shape[TW_AXIS_SPATIAL + axis] = conv->kind == TW_CONV_TRANSPOSED ? window->size : window->positions;
        if (window->pad_low || window->pad_high) conv->padding_mode = given->padding_mode;
    }
    return TW_OK;
}

static tw_status import(const tw_conv_problem *theirs, tw_conv_problem *given) {
    return tw_import_struct("problem", given, sizeof *given, TW_SIZE_THROUGH(tw_conv_problem, prologue_w), theirs);
}

tw_status tw_conv_output_extents(const tw_conv_problem *problem, int64_t *extents) {
    tw_conv_problem given;
    TW_TRY(import(problem, &given));
    if (!extents) return tw_fail(TW_INVALID_ARGUMENT, "extents is NULL");
    if (given.kind == TW_CONV_FILTER_GRADIENT)
        return tw_fail(TW_INVALID_ARGUMENT, "kind is the filter gradient, whose extents its inputs do not decide");
    tw_conv conv;
    int64_t shape[TW_MAX_RANK];
    TW_TRY(read_geometry(&given, &conv, shape));
    memcpy(extents, shape, sizeof *shape * (size_t)given.x.rank);
    return TW_OK;
}

tw_status tw_conv_check(tw_arena *arena, const tw_conv_problem *theirs, tw_conv *conv) {
    tw_conv_problem given;
    int64_t shape[TW_MAX_RANK];
    TW_TRY(import(theirs, &given));
    TW_TRY(read_geometry(&given, conv, shape));
    tw_problem *problem = &conv->problem;
    *problem = (tw_problem){
        .arena = arena,
        .sides = {{.name = "x", .tensor = given.x},
                  {.name = "w", .tensor = given.w},
                  {.name = "out", .tensor = given.out}},
        .operands = given.operands,
        .operand_count = given.operand_count,
        .precision = given.precision,
    };
    TW_TRY(tw_problem_check(problem));
    int filter_side = tw_filter_side(conv->kind);
    tw_side *image = &problem->sides[filter_side == TW_SIDE_B ? TW_SIDE_OUT : TW_SIDE_B];
    if (!tw_tensor_has_shape(&image->tensor, given.x.rank, shape))
        return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s, but the convolution gives %s", image->name,
                       TW_SHAPE(&image->tensor), TW_TUPLE(given.x.rank, shape));

    const char *const expressions[] = {given.prologue_x, given.prologue_w, given.epilogue};
    for (int side = 0; side < TW_SIDE_COUNT; side++)
        TW_TRY(tw_problem_bind(problem, side, expressions[side], side == filter_side ? 0 : TW_AXIS_CHANNEL));

    tw_term images = NULL;
    TW_TRY(tw_problem_range(problem, TW_VARIABLE_BATCH, "batch", given.min_batch, shape[TW_AXIS_IMAGE], &images));
    problem->sides[TW_SIDE_A].variables[TW_AXIS_IMAGE] = image->variables[TW_AXIS_IMAGE] = images;
    return TW_OK;
}
