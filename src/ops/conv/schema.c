/* What a convolution is, and how its command spells it. */
#include "core/integer.h"
#include "ops/conv/channel_sums.h"
#include "ops/images.h"
#include "schema/shape.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* clang-format off */
enum {
    KIND, TYPES, N = TYPES + TW_PRODUCT_TYPE_COUNT, GROUPS, C, K, SIZE, FILTER, STRIDE, PAD, PAD_HIGH, DILATION,
    OUTPUT_PADDING, PADDING_MODE, LAYOUTS, OUT_SIZE = LAYOUTS + TW_SIDE_COUNT, MIN_SIZE, RUN_SIZES,
    BIAS_GRADIENT = RUN_SIZES + TW_MAX_SPATIAL_RANK, MOMENTS, EXPRESSIONS
};
/* clang-format on */

/* Commands have a further kind: the transposed convolution that is the gradient of a forward one. */
enum { DATA_GRADIENT = TW_CONV_FILTER_GRADIENT + 1 };
static const char *const kinds[] = {"forward|fwd", "transposed|transpose", "filter_gradient|wgrad",
                                    "data_gradient|dgrad", NULL};
static const char *const padding_modes[] = {"zeros", "replicate", "reflect", "circular", NULL};

#define PER_AXIS(field) TW_MEMBER(conv, field), .along = "size", .most = INT32_MAX

static const tw_parameter parameters[] = {
    [KIND] = {.kind = TW_CHOICE,
              "kind",
              "forward, transposed, or a forward one's data_gradient or filter_gradient",
              "forward",
              TW_MEMBER(conv, kind),
              .choices = kinds,
              .most = TW_CONV_FILTER_GRADIENT},
    [TYPES] = TW_PRODUCT_TYPES(conv),
    [N] = {.kind = TW_AXIS, "n", "images", "1", TW_RANGE(conv, batch, TW_VARIABLE_BATCH)},
    [GROUPS] = {.kind = TW_INTEGER, "groups", "of channels", "1", TW_MEMBER(conv, groups), .least = 1},
    [C] = {.kind = TW_AXIS, "c", "input channels, over all groups", .is_required = true},
    [K] = {.kind = TW_AXIS, "k", "output channels, over all groups", .is_required = true},
    [SIZE] = {.kind = TW_AXES,
              "size",
              "of an image, in 1 to 3 dimensions: 8x28x28",
              .is_required = true,
              .least_rank = 1,
              .most_rank = TW_MAX_SPATIAL_RANK},
    [FILTER] = {.kind = TW_AXES,
                "filter",
                "taps; here and below, one number serves every axis",
                .is_required = true,
                .least = 1,
                .along = "size"},
    [STRIDE] = {.kind = TW_LIST, "stride", "between outputs", "1", PER_AXIS(stride), .least = 1},
    [PAD] = {.kind = TW_LIST, "pad", "at both ends of each axis", "0", PER_AXIS(pad_low)},
    [PAD_HIGH] = {.kind = TW_LIST, "pad_high", "at the far end, where that differs", .like = "pad", PER_AXIS(pad_high)},
    [DILATION] = {.kind = TW_LIST, "dilation", "between taps", "1", PER_AXIS(dilation), .least = 1},
    [OUTPUT_PADDING] = {.kind = TW_LIST,
                        "output_padding",
                        "of a transposed one: further outputs at the far end",
                        "0",
                        PER_AXIS(output_padding)},
    [PADDING_MODE] = {.kind = TW_CHOICE,
                      "padding_mode",
                      "zeros, replicate, reflect or circular",
                      "zeros",
                      TW_MEMBER(conv, padding_mode),
                      .choices = padding_modes},
    [LAYOUTS] =
        {.kind = TW_CHOICE, "layout", "of x: nhwc or nchw, in any dimension", "nhwc", .choices = tw_image_layouts},
    {.kind = TW_CHOICE, "w_layout", "of w; default: as x", .like = "layout", .choices = tw_image_layouts},
    {.kind = TW_CHOICE, "out_layout", "of the output; default: as x", .like = "layout", .choices = tw_image_layouts},
    [OUT_SIZE] = {.kind = TW_AXES, "out_size", .along = "size"},
    [MIN_SIZE] = {.kind = TW_LIST, "min_size", "makes the size a range, from here up", .along = "size"},
    [RUN_SIZES] = {.kind = TW_AXIS, "size_0", TW_RANGE(conv, size[0], TW_VARIABLE_SIZE)},
    {.kind = TW_AXIS, "size_1", TW_RANGE(conv, size[1], TW_VARIABLE_SIZE + 1)},
    {.kind = TW_AXIS, "size_2", TW_RANGE(conv, size[2], TW_VARIABLE_SIZE + 2)},
    [BIAS_GRADIENT] = {.kind = TW_SWITCH, "bias_gradient", "of a filter gradient: also sum w over its pixels"},
    [MOMENTS] = {.kind = TW_SWITCH, "moments", "also sum out, and its squares, over each channel's pixels"},
    [EXPRESSIONS] = TW_PRODUCT_EXPRESSIONS(conv, x, w),
};

static const tw_tensor_rule tensors[] = {
    [TW_SIDE_A] = {TW_TENSOR(conv, x), "dtype", "n, c, *size"},
    [TW_SIDE_B] =
        {TW_TENSOR(conv, w), "dtype",
         "kind=filter_gradient: n, k, *out_size | kind=transposed: c, k/groups, *filter | k, c/groups, *filter",
         TW_FLOAT_TYPES | 1 << TW_I8, .is_weights = true},
    [TW_SIDE_OUT] = {TW_TENSOR(conv, out), "out_dtype", "kind=filter_gradient: k, c/groups, *filter | n, k, *out_size",
                     .is_output = true},
    [TW_CONV_BIAS_GRADIENT] = {TW_TENSOR(conv, bias_gradient), "out_dtype", "k", TW_FLOAT_TYPES, .is_optional = true,
                               .flag = "bias_gradient", .is_output = true},
    [TW_CONV_MOMENTS] = {TW_TENSOR(conv, moments), "f32", "2, k", 1 << TW_F32, .is_optional = true, .flag = "moments",
                         .is_output = true},
};

/* ---- Geometry ---- */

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

/* `size` is x's extent. */
static tw_status read_window(const tw_value *values, int axis, int64_t size, tw_conv_window *window) {
    int64_t output_padding = values[OUTPUT_PADDING].list[axis];
    *window = (tw_conv_window){size,
                               values[FILTER].list[axis],
                               size,
                               values[STRIDE].list[axis],
                               values[DILATION].list[axis],
                               values[PAD].list[axis],
                               .pad_high = values[PAD_HIGH].list[axis]};
    if (window->filter < 1 || window->filter > INT32_MAX)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "the filter has size %" PRId64 " along spatial axis %d; it must be from 1 to 2^31 - 1",
                       window->filter, axis);
    if (values[KIND].integer == TW_CONV_TRANSPOSED) return find_size(window, axis, output_padding);
    if (output_padding)
        return tw_fail(TW_INVALID_ARGUMENT, "output_padding[%d] is %" PRId64 ", but the convolution is not transposed",
                       axis, output_padding);
    return count_positions(window, axis, (tw_padding_mode)values[PADDING_MODE].integer);
}

static tw_status derive(tw_statement *statement) {
    tw_value *values = statement->values, out_size = values[SIZE];
    bool is_transposed = values[KIND].integer == TW_CONV_TRANSPOSED;
    if (is_transposed && values[PADDING_MODE].integer != TW_PADDING_ZEROS)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "padding_mode is not zeros, which is the only one for a transposed convolution");
    for (int channels = C; channels <= K; channels++)
        if (values[channels].integer % values[GROUPS].integer)
            return tw_fail(TW_INVALID_ARGUMENT, "%s is %" PRId64 ", which is not divisible by groups = %" PRId64,
                           parameters[channels].name, values[channels].integer, values[GROUPS].integer);
    for (int axis = 0; axis < out_size.count; axis++) {
        tw_conv_window window;
        TW_TRY(read_window(values, axis, values[SIZE].list[axis], &window));
        values[RUN_SIZES + axis] = tw_integer_value(values[SIZE].list[axis]);
        out_size.list[axis] = is_transposed ? window.size : window.positions;
    }
    tw_product_derive(&values[TYPES]);
    return tw_derive_axes(statement, OUT_SIZE, out_size);
}

/* Operands of rank 1 are per channel, which for a filter is its first axis. */
static int vector_axis(tw_conv_kind kind, int side) { return side == tw_filter_side(kind) ? 0 : TW_AXIS_CHANNEL; }

/* Where a run chooses x's extent, the other image's follows from it. */
static tw_status follow_size(tw_task *task, tw_conv_kind kind, int axis, tw_conv_window *window) {
    tw_arena *arena = task->arena;
    tw_term given = tw_if_varying(tw_task_extent(task, RUN_SIZES + axis));
    if (!given) return TW_OK;
    int64_t least = task->variables[TW_VARIABLE_SIZE + axis].min;
    if (least == 0) return tw_fail(TW_INVALID_ARGUMENT, "min_size[%d] is 0, but must be at least 1", axis);
    if (read_window(task->statement->values, axis, least, &(tw_conv_window){0}) != TW_OK)
        return tw_fail(TW_INVALID_ARGUMENT, "min_size[%d] is too small: %s", axis, tw_last_error());

    tw_term stride = tw_term_constant(arena, window->stride), other = NULL;
    if (kind == TW_CONV_TRANSPOSED) {
        tw_term rest = tw_term_constant(arena, window->size - window->positions * window->stride);
        other = tw_term_add(arena, tw_term_mul(arena, given, stride), rest);
    } else {
        int64_t rest = window->pad_low + window->pad_high - filter_reach(window) + window->stride;
        other = tw_if_varying(tw_term_div(arena, tw_term_add(arena, given, tw_term_constant(arena, rest)), stride));
    }
    window->run_size = kind == TW_CONV_TRANSPOSED ? other : given;
    window->run_positions = kind == TW_CONV_TRANSPOSED ? given : other;
    task->buffers[TW_SIDE_A].variables[TW_AXIS_SPATIAL + axis] = given;
    task->buffers[kind == TW_CONV_FILTER_GRADIENT ? TW_SIDE_B : TW_SIDE_OUT].variables[TW_AXIS_SPATIAL + axis] = other;
    return TW_OK;
}

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    const tw_conv_problem *given = statement->problem;
    tw_conv_detail *detail = TW_NEW(task->arena, tw_conv_detail, 1);
    if (!detail) return TW_OUT_OF_MEMORY;
    tw_conv *conv = &detail->conv;
    const tw_value *values = statement->values;
    *conv = (tw_conv){.kind = given->kind, .groups = values[GROUPS].integer, .spatial_rank = values[SIZE].count};
    for (int axis = 0; axis < conv->spatial_rank; axis++) {
        TW_TRY(read_window(values, axis, values[SIZE].list[axis], &conv->windows[axis]));
        TW_TRY(follow_size(task, conv->kind, axis, &conv->windows[axis]));
        if (given->pad_low[axis] || given->pad_high[axis]) conv->padding_mode = given->padding_mode;
    }
    int vector_axes[TW_SIDE_COUNT];
    for (int side = 0; side < TW_SIDE_COUNT; side++) vector_axes[side] = vector_axis(conv->kind, side);
    TW_TRY(tw_problem_open(task, given->precision, &conv->problem));
    TW_TRY(tw_problem_bind(&conv->problem, task, EXPRESSIONS, vector_axes));
    TW_TRY(tw_conv_prepare_channel_sums(given, task, detail));
    tw_conv_recipes(*conv, &detail->recipes);
    task->detail = detail;
    return TW_OK;
}

/* ---- The command ---- */

static tw_tensor stored_as(int64_t layout, tw_dtype dtype, const tw_tensor *shape) {
    return (layout == TW_CHANNELS_LAST ? tw_tensor_channels_last : tw_tensor_packed)(dtype, shape->rank,
                                                                                     shape->extents);
}

static tw_status arrange(tw_statement *statement) {
    tw_conv_problem *problem = statement->problem;
    const tw_value *values = statement->values;
    tw_tensor shapes[] = {problem->x, problem->w, problem->out};
    problem->precision = tw_product_arrange(&values[TYPES]);
    for (int axis = 0; axis < values[MIN_SIZE].count; axis++)
        problem->min_size[axis] = (tw_size){values[MIN_SIZE].list[axis], true};
    if (values[KIND].integer == DATA_GRADIENT) {
        if (values[MIN_SIZE].is_set)
            return tw_fail(TW_INVALID_ARGUMENT, "min_size is for x; write this data_gradient as kind transposed");
        problem->kind = TW_CONV_TRANSPOSED;
        shapes[TW_SIDE_A] = problem->out, shapes[TW_SIDE_OUT] = problem->x;
        for (int axis = 0; axis < values[SIZE].count; axis++) { /* the inputs past the last window */
            tw_conv_window window;
            TW_TRY(read_window(values, axis, values[SIZE].list[axis], &window));
            problem->output_padding[axis] =
                (window.pad_low + window.size + window.pad_high - filter_reach(&window)) % window.stride;
        }
    }
    for (int side = 0; side < TW_SIDE_COUNT; side++) {
        tw_tensor *tensor = tw_tensor_in(statement, side);
        *tensor = stored_as(values[LAYOUTS + side].integer, tensor->dtype, &shapes[side]);
    }
    return TW_OK;
}

/* A tensor has its default layout unless its strides are those of the other. */
static void spell(tw_statement *statement, tw_tensor *usual) {
    tw_value *chosen = &statement->values[LAYOUTS];
    tw_product_spell(&statement->values[TYPES]);
    tw_value least = statement->values[SIZE];
    for (int axis = 0; axis < least.count; axis++) {
        tw_size min = statement->values[RUN_SIZES + axis].min;
        if (!min.is_set || min.value == least.list[axis]) continue;
        least.list[axis] = min.value;
        statement->values[MIN_SIZE] = least;
    }
    for (int side = 0; side < TW_SIDE_COUNT; side++) {
        const tw_tensor *tensor = tw_tensor_in(statement, side);
        int64_t layout = chosen[TW_SIDE_A].integer;
        tw_tensor other = stored_as(!layout, usual[side].dtype, tensor);
        usual[side] = stored_as(layout, usual[side].dtype, tensor);
        if (tw_is_stored_as(tensor, &usual[side]) || !tw_is_stored_as(tensor, &other)) continue;
        usual[side] = other;
        chosen[side] = tw_integer_value(!layout);
    }
}

/* Each weight meets each position once, so the three kinds do the same work. */
static tw_status workload(tw_statement *statement, tw_workload *work) {
    const tw_conv_problem *problem = statement->problem;
    const tw_tensor *sides[] = {&problem->x, &problem->w, &problem->out};
    const tw_tensor *positions = problem->kind == TW_CONV_TRANSPOSED ? &problem->x
                                 : problem->kind == TW_CONV_FORWARD  ? &problem->out
                                                                     : &problem->w;
    double products = (double)tw_tensor_count(sides[tw_filter_side(problem->kind)]) *
                      (double)tw_tensor_count(positions) / fmax((double)positions->extents[TW_AXIS_CHANNEL], 1);
    tw_product_workload(statement, products / fmax((double)tw_tensor_count(&problem->out), 1), work);
    work->fills[TW_CONV_BIAS_GRADIENT].cost = work->fills[TW_SIDE_OUT].cost;
    work->fills[TW_CONV_MOMENTS].cost = products / fmax((double)problem->out.extents[TW_AXIS_CHANNEL], 1);
    for (int side = 0; side < TW_SIDE_COUNT; side++) work->fills[side].vector_axis = vector_axis(problem->kind, side);
    return TW_OK;
}

const tw_schema tw_conv_schema = {
    TW_SCHEMA(conv, prologue_w, batch),
    TW_OPERANDS(conv),
    .help = "convolve in 1 to 3 dimensions",
    .examples = (const char *const[]){"--n 2 --c 16 --k 32 --size 14x14 --filter 3x3 --pad 1",
                                      "--n 2 --c 16 --k 24 --size 9x7 --filter 3x3 --moments", NULL},
    .derive = derive,
    .prepare = prepare,
    .op = &tw_conv_operator,
    .reference = tw_conv_sample,
    .arrange = arrange,
    .spell = spell,
    .workload = workload,
};

TW_ENTRY_POINTS(conv)
TW_REFERENCE_ENTRY_POINT(conv, TW_SIDE_OUT)

static tw_status find_extents(tw_arena *arena, const tw_conv_problem *theirs, int64_t *extents) {
    tw_statement statement;
    TW_TRY(tw_statement_import(arena, &tw_conv_schema, theirs, &statement));
    TW_REQUIRE(extents);
    const tw_conv_problem *problem = statement.problem;
    if (problem->kind == TW_CONV_FILTER_GRADIENT)
        return tw_fail(TW_INVALID_ARGUMENT, "kind is the filter gradient, whose extents its inputs do not decide");
    TW_TRY(tw_statement_check(&statement, 1U << TW_SIDE_OUT));
    memcpy(extents, problem->out.extents, sizeof *extents * (size_t)problem->out.rank);
    return TW_OK;
}

tw_status tw_conv_output_extents(const tw_conv_problem *problem, int64_t *extents) {
    tw_arena arena = {0};
    tw_status status = find_extents(&arena, problem, extents);
    tw_arena_free(&arena);
    return status;
}
