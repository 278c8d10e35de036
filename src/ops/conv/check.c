#include "ops/conv/conv.h"

#include <inttypes.h>
#include <string.h>

static tw_status check_channels(const tw_conv_problem *problem) {
    const tw_tensor *x = &problem->x, *w = &problem->w;
    int64_t groups = problem->groups, inputs = x->extents[TW_AXIS_CHANNEL], outputs = w->extents[0];
    if (groups < 0) return tw_fail(TW_INVALID_ARGUMENT, "groups is %" PRId64 "; it must be positive", groups);
    if (inputs % groups)
        return tw_fail(TW_INVALID_ARGUMENT, "x has %" PRId64 " channels, which is not divisible by groups = %" PRId64,
                       inputs, groups);
    if (outputs % groups)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "w has %" PRId64 " output channels, which is not divisible by groups = %" PRId64, outputs,
                       groups);
    if (w->extents[1] != inputs / groups)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "w has shape %s; with x's %" PRId64 " channels and groups = %" PRId64
                       ", its second extent must be %" PRId64,
                       TW_SHAPE(w), inputs, groups, inputs / groups);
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

static tw_status read_window(const tw_conv_problem *problem, int axis, tw_window *window) {
    TW_TRY(read_setting("stride", problem->stride, axis, 1, &window->stride));
    TW_TRY(read_setting("dilation", problem->dilation, axis, 1, &window->dilation));
    TW_TRY(read_setting("pad_low", problem->pad_low, axis, 0, &window->pad_low));
    TW_TRY(read_setting("pad_high", problem->pad_high, axis, 0, &window->pad_high));
    window->size = problem->x.extents[TW_AXIS_SPATIAL + axis];
    window->filter = problem->w.extents[TW_AXIS_SPATIAL + axis];
    if (window->filter < 1 || window->filter > INT32_MAX)
        return tw_fail(TW_INVALID_ARGUMENT, "w has shape %s; a filter's extents must be from 1 to 2^31 - 1",
                       TW_SHAPE(&problem->w));
    int64_t padded = window->pad_low + window->size + window->pad_high;
    int64_t reach = (window->filter - 1) * window->dilation + 1;
    if (padded < reach)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "x has size %" PRId64 " along spatial axis %d, %" PRId64
                       " when padded, but the dilated filter spans %" PRId64,
                       window->size, axis, padded, reach);
    window->positions = (padded - reach) / window->stride + 1;
    return TW_OK;
}

/* Imports the problem, checks all that decides the output's shape, and writes that shape. */
static tw_status read_geometry(const tw_conv_problem *problem, tw_conv_problem *given, tw_conv *conv,
                               int64_t *extents) {
    TW_TRY(tw_import_struct("problem", given, sizeof *given, TW_SIZE_THROUGH(tw_conv_problem, min_batch), problem));
    TW_TRY(tw_tensor_check("x", &given->x));
    TW_TRY(tw_tensor_check("w", &given->w));
    conv->spatial_rank = given->x.rank - TW_AXIS_SPATIAL;
    if (conv->spatial_rank < 1 || conv->spatial_rank > TW_MAX_SPATIAL_RANK)
        return tw_fail(TW_INVALID_ARGUMENT, "x has shape %s; it must be (N, C) and one to three spatial axes",
                       TW_SHAPE(&given->x));
    if (given->w.rank != given->x.rank)
        return tw_fail(TW_INVALID_ARGUMENT, "w has shape %s and x has shape %s; they must have one rank",
                       TW_SHAPE(&given->w), TW_SHAPE(&given->x));
    conv->groups = given->groups = given->groups ? given->groups : 1;
    TW_TRY(check_channels(given));
    extents[TW_AXIS_IMAGE] = given->x.extents[TW_AXIS_IMAGE];
    extents[TW_AXIS_CHANNEL] = given->w.extents[0];
    for (int axis = 0; axis < conv->spatial_rank; axis++) {
        TW_TRY(read_window(given, axis, &conv->windows[axis]));
        extents[TW_AXIS_SPATIAL + axis] = conv->windows[axis].positions;
    }
    return TW_OK;
}

tw_status tw_conv_output_extents(const tw_conv_problem *problem, int64_t *extents) {
    if (!extents) return tw_fail(TW_INVALID_ARGUMENT, "extents is NULL");
    tw_conv_problem given;
    tw_conv conv;
    int64_t shape[TW_MAX_RANK];
    TW_TRY(read_geometry(problem, &given, &conv, shape));
    memcpy(extents, shape, sizeof *shape * (size_t)given.x.rank);
    return TW_OK;
}

tw_status tw_conv_check(tw_arena *arena, const tw_conv_problem *problem, tw_conv *conv) {
    tw_conv_problem given;
    int64_t shape[TW_MAX_RANK];
    TW_TRY(read_geometry(problem, &given, conv, shape));
    tw_product *product = &conv->product;
    *product = (tw_product){
        .arena = arena,
        .sides = {{.name = "x", .tensor = given.x},
                  {.name = "w", .tensor = given.w},
                  {.name = "out", .tensor = given.out}},
        .operands = given.operands,
        .operand_count = given.operand_count,
        .precision = given.precision,
    };
    TW_TRY(tw_product_check(product));
    if (!tw_tensor_has_shape(&given.out, given.x.rank, shape))
        return tw_fail(TW_INVALID_ARGUMENT, "out has shape %s, but the convolution gives %s", TW_SHAPE(&given.out),
                       TW_TUPLE(given.x.rank, shape));
    TW_TRY(tw_product_bind(product, TW_SIDE_OUT, given.epilogue, TW_AXIS_CHANNEL));

    tw_term images = NULL;
    TW_TRY(tw_product_range(product, TW_VARIABLE_BATCH, "batch", given.min_batch, shape[TW_AXIS_IMAGE], &images));
    product->sides[TW_SIDE_A].variables[TW_AXIS_IMAGE] = images;
    product->sides[TW_SIDE_OUT].variables[TW_AXIS_IMAGE] = images;
    return TW_OK;
}
