#include "operators/product.h"

#include <inttypes.h>

enum {
    N = PRODUCT_FIELD_COUNT,
    GROUPS,
    C,
    K,
    SIZE,
    FILTER,
    STRIDE,
    PAD,
    PAD_HIGH,
    DILATION,
    LAYOUT,
    W_LAYOUT,
    OUT_LAYOUT
};

enum { CHANNELS_LAST, CHANNELS_FIRST };
static const char *const layouts[] = {
    [CHANNELS_LAST] = "nhwc|nwc|ndhwc|channels_last", [CHANNELS_FIRST] = "nchw|ncw|ncdhw|channels_first", NULL};

static const cli_field fields[] = {
    PRODUCT_FIELDS,
    [N] = {"n", INTEGER, "images", "1", .may_be_range = true},
    [GROUPS] = {"groups", INTEGER, "of channels", "1", .least = 1},
    [C] = {"c", INTEGER, "input channels, over all groups", .is_required = true},
    [K] = {"k", INTEGER, "output channels, over all groups", .is_required = true},
    [SIZE] = {"size", LIST, "of an image, in 1 to 3 dimensions: 8x28x28", .is_required = true},
    [FILTER] = {"filter", LIST, "taps; here and below, one number serves every axis", .is_required = true, .least = 1},
    [STRIDE] = {"stride", LIST, "between outputs", "1", .least = 1},
    [PAD] = {"pad", LIST, "at both ends of each axis", "0"},
    [PAD_HIGH] = {"pad_high", LIST, "at the far end, where that differs"},
    [DILATION] = {"dilation", LIST, "between taps", "1", .least = 1},
    [LAYOUT] = {"layout", CHOICE, "of x: nhwc or nchw, in any dimension", "nhwc", .choices = layouts},
    [W_LAYOUT] = {"w_layout", CHOICE, "of the filters; default: as x", .choices = layouts},
    [OUT_LAYOUT] = {"out_layout", CHOICE, "of the output; default: as x", .choices = layouts},
    {0},
};

static tw_status per_axis(const cli_value *values, int index, int64_t *entries) {
    const cli_value *given = &values[index];
    int rank = values[SIZE].count;
    if (given->count != 1 && given->count != rank)
        return fail("%s %s has %d axes, but size %s has %d", fields[index].name, given->text, given->count,
                    values[SIZE].text, rank);
    for (int axis = 0; axis < rank; axis++) entries[axis] = given->list[given->count == 1 ? 0 : axis];
    return TW_OK;
}

/* (images, channels, *size), stored as the field `layout` says. */
static tw_tensor image_tensor(const cli_value *values, int layout, tw_dtype dtype, const int64_t *extents) {
    int rank = 2 + values[SIZE].count, channels_last[TW_MAX_RANK] = {0, 2, 3, 4};
    channels_last[rank - 1] = 1;
    bool is_last = values[values[layout].text ? layout : LAYOUT].integer == CHANNELS_LAST;
    return stored_as(dtype, rank, extents, is_last ? channels_last : NULL);
}

static tw_status describe(const cli_value *values, cli_workload *work) {
    int rank = values[SIZE].count;
    int64_t groups = values[GROUPS].integer;
    if (rank > TW_MAX_SPATIAL_RANK)
        return fail("size %s has %d axes; the most is %d", values[SIZE].text, rank, TW_MAX_SPATIAL_RANK);
    if (values[C].integer % groups != 0)
        return fail("c is %s, which is not divisible by %" PRId64 " groups", values[C].text, groups);

    tw_conv_problem *problem = work->problem = keep(1, sizeof *problem);
    *problem = (tw_conv_problem){.struct_size = sizeof *problem,
                                 .groups = groups,
                                 .precision = product_precision(values),
                                 .min_batch = values[N].range_start};
    int64_t x[TW_MAX_RANK] = {values[N].integer, values[C].integer};
    int64_t w[TW_MAX_RANK] = {values[K].integer, values[C].integer / groups}, out[TW_MAX_RANK];
    TRY(per_axis(values, SIZE, x + 2));
    TRY(per_axis(values, FILTER, w + 2));
    TRY(per_axis(values, STRIDE, problem->stride));
    TRY(per_axis(values, DILATION, problem->dilation));
    TRY(per_axis(values, PAD, problem->pad_low));
    TRY(per_axis(values, values[PAD_HIGH].text ? PAD_HIGH : PAD, problem->pad_high));
    problem->x = image_tensor(values, LAYOUT, (tw_dtype)values[IN_DTYPE].integer, x);
    problem->w = image_tensor(values, W_LAYOUT, problem->x.dtype, w);
    TRY(tw_conv_output_extents(problem, out));
    problem->out = image_tensor(values, OUT_LAYOUT, product_dtype(values), out);

    double depth = 1;
    for (int axis = 1; axis < 2 + rank; axis++) depth *= (double)w[axis];
    TRY(add_product(work, "x", &problem->x, "w", &problem->w, &problem->out, depth, 1));
    problem->epilogue = values[EPILOGUE].text;
    problem->operands = work->operands;
    problem->operand_count = work->operand_count;
    return TW_OK;
}

static tw_status plan(tw_device *device, const void *problem, const tw_plan_options *options, tw_plan **made) {
    return tw_conv_plan(device, problem, options, made);
}

static tw_conv_args arguments(const cli_workload *work, const cli_call *call, tw_operand_value *operands) {
    return (tw_conv_args){.struct_size = sizeof(tw_conv_args),
                          .x = call->pointers[LEFT],
                          .w = call->pointers[RIGHT],
                          .out = call->pointers[PRODUCT],
                          .operands = operand_values(work, call, operands),
                          .workspace = call->workspace,
                          .workspace_size = call->workspace_size};
}

static tw_status run(const cli_workload *work, const tw_plan *made, const cli_call *call, void *stream) {
    tw_operand_value operands[TW_MAX_OPERANDS];
    tw_conv_args args = arguments(work, call, operands);
    return tw_conv_run(made, &args, stream);
}

static tw_status reference(const cli_workload *work, const cli_call *host, int slot, tw_sample *samples, size_t count) {
    (void)slot;
    tw_operand_value operands[TW_MAX_OPERANDS];
    tw_conv_args args = arguments(work, host, operands);
    return tw_conv_reference(work->problem, &args, samples, count);
}

const cli_operation conv_operation = {"conv", "convolve in 1 to 3 dimensions", fields, describe, plan, run, reference};
