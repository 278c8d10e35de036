#include "operators/product.h"

#include <inttypes.h>

enum {
    KIND = PRODUCT_FIELD_COUNT,
    N,
    GROUPS,
    C,
    K,
    SIZE,
    FILTER,
    STRIDE,
    PAD,
    PAD_HIGH,
    DILATION,
    OUTPUT_PADDING,
    PADDING_MODE,
    LAYOUT,
    W_LAYOUT,
    OUT_LAYOUT
};

enum { FORWARD, TRANSPOSED, DATA_GRADIENT, FILTER_GRADIENT };
static const char *const kinds[] = {"forward|fwd", "transposed|transpose", "data_gradient|dgrad",
                                    "filter_gradient|wgrad", NULL};
static const char *const padding_modes[] = {"zeros", "replicate", "reflect", "circular", NULL}; /* as tw_padding_mode */

enum { CHANNELS_LAST, CHANNELS_FIRST };
static const char *const layouts[] = {
    [CHANNELS_LAST] = "nhwc|nwc|ndhwc|channels_last", [CHANNELS_FIRST] = "nchw|ncw|ncdhw|channels_first", NULL};

static const cli_field fields[] = {
    PRODUCT_FIELDS("x", "w"),
    [KIND] = {"kind", CHOICE, "forward, transposed, or a forward one's data_gradient or filter_gradient", "forward",
              .choices = kinds},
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
    [OUTPUT_PADDING] = {"output_padding", LIST, "of a transposed one: further outputs at the far end", "0"},
    [PADDING_MODE] = {"padding_mode", CHOICE, "zeros, replicate, reflect or circular", "zeros",
                      .choices = padding_modes},
    [LAYOUT] = {"layout", CHOICE, "of x: nhwc or nchw, in any dimension", "nhwc", .choices = layouts},
    [W_LAYOUT] = {"w_layout", CHOICE, "of w; default: as x", .choices = layouts},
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

/* The extents of x, w and out, for a forward or transposed convolution. */
static tw_status describe_geometry(const cli_value *values, tw_conv_problem *problem, int64_t extents[][TW_MAX_RANK]) {
    int rank = values[SIZE].count;
    int64_t groups = problem->groups, c = values[C].integer, k = values[K].integer;
    if (rank > TW_MAX_SPATIAL_RANK)
        return fail("size %s has %d axes; the most is %d", values[SIZE].text, rank, TW_MAX_SPATIAL_RANK);
    for (int channels = C; channels <= K; channels++)
        if (values[channels].integer % groups != 0)
            return fail("%s is %s, which is not divisible by %" PRId64 " groups", fields[channels].name,
                        values[channels].text, groups);
    bool is_transposed = problem->kind == TW_CONV_TRANSPOSED;
    int64_t *x = extents[LEFT], *w = extents[RIGHT];
    x[0] = values[N].integer, x[1] = c;
    w[0] = is_transposed ? c : k, w[1] = (is_transposed ? k : c) / groups;
    TRY(per_axis(values, SIZE, x + 2));
    TRY(per_axis(values, FILTER, w + 2));
    TRY(per_axis(values, STRIDE, problem->stride));
    TRY(per_axis(values, DILATION, problem->dilation));
    TRY(per_axis(values, PAD, problem->pad_low));
    TRY(per_axis(values, values[PAD_HIGH].text ? PAD_HIGH : PAD, problem->pad_high));
    TRY(per_axis(values, OUTPUT_PADDING, problem->output_padding));
    problem->x = stored_as((tw_dtype)values[IN_DTYPE].integer, 2 + rank, x, NULL);
    problem->w = stored_as(problem->x.dtype, 2 + rank, w, NULL);
    return tw_conv_output_extents(problem, extents[PRODUCT]);
}

static tw_status describe(const cli_value *values, cli_workload *work) {
    /* Which of the forward convolution's tensors each kind has as x, w and out. */
    static const int roles[][3] = {[FORWARD] = {LEFT, RIGHT, PRODUCT},
                                   [TRANSPOSED] = {LEFT, RIGHT, PRODUCT},
                                   [DATA_GRADIENT] = {PRODUCT, RIGHT, LEFT},
                                   [FILTER_GRADIENT] = {LEFT, PRODUCT, RIGHT}};
    int kind = (int)values[KIND].integer, rank = values[SIZE].count;
    tw_conv_problem *problem = work->problem = keep(1, sizeof *problem);
    *problem = (tw_conv_problem){.struct_size = sizeof *problem,
                                 .kind = kind == TRANSPOSED ? TW_CONV_TRANSPOSED : TW_CONV_FORWARD,
                                 .groups = values[GROUPS].integer,
                                 .padding_mode = (tw_padding_mode)values[PADDING_MODE].integer,
                                 .prologue_x = values[LEFT_PROLOGUE].text,
                                 .prologue_w = values[RIGHT_PROLOGUE].text,
                                 .epilogue = values[EPILOGUE].text,
                                 .precision = product_precision(values),
                                 .min_batch = values[N].range_start};
    int64_t extents[3][TW_MAX_RANK] = {0};
    TRY(describe_geometry(values, problem, extents));
    if (kind == FILTER_GRADIENT) problem->kind = TW_CONV_FILTER_GRADIENT;
    if (kind == DATA_GRADIENT) problem->kind = TW_CONV_TRANSPOSED;
    for (int axis = 0; kind == DATA_GRADIENT && axis < rank; axis++) { /* the inputs past the last window */
        int64_t padded = problem->pad_low[axis] + extents[LEFT][2 + axis] + problem->pad_high[axis];
        problem->output_padding[axis] =
            (padded - 1 - (extents[RIGHT][2 + axis] - 1) * problem->dilation[axis]) % problem->stride[axis];
    }

    /* Each weight meets each position once, so the three kinds do the same work. */
    const int *role = roles[kind];
    const int64_t *positions = extents[kind == TRANSPOSED ? LEFT : PRODUCT];
    double products = 1, outputs = 1;
    for (int axis = 0; axis < 2 + rank; axis++) {
        products *= (double)extents[RIGHT][axis] * (axis == 1 ? 1 : (double)positions[axis]);
        outputs *= (double)extents[role[PRODUCT]][axis];
    }
    problem->x = image_tensor(values, LAYOUT, problem->x.dtype, extents[role[LEFT]]);
    problem->w = image_tensor(values, W_LAYOUT, problem->x.dtype, extents[role[RIGHT]]);
    problem->out = image_tensor(values, OUT_LAYOUT, product_dtype(values), extents[role[PRODUCT]]);
    const cli_side sides[] = {{"x", &problem->x, 1},
                              {"w", &problem->w, role[RIGHT] != RIGHT},
                              {"out", &problem->out, role[PRODUCT] != RIGHT}};
    TRY(add_product(work, sides, outputs > 0 ? products / outputs : 0));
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
