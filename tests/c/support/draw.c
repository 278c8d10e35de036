#include "support/draw.h"

#include "core/integer.h"
#include "core/tensor.h"
#include "support/check.h"
#include "support/layout.h"

#include <string.h>

static bool one_in(int count) { return random_between(1, count) == 1; }

typedef struct range {
    int64_t low, high;
} range;

/* The classes of shape that instances are written for, listed once for each share of the draws. */
static const struct gemm_class {
    range m, n, k;
} gemm_classes[] = {
    {{130, 300}, {130, 300}, {130, 330}}, {{130, 300}, {130, 300}, {130, 330}}, {{258, 560}, {258, 330}, {66, 140}},
    {{66, 150}, {66, 150}, {600, 1400}},  {{17, 70}, {130, 560}, {130, 700}},   {{1, 16}, {130, 700}, {260, 2200}},
    {{1, 4}, {130, 700}, {260, 2200}},    {{130, 600}, {1, 24}, {66, 600}},     {{3, 60}, {3, 60}, {3, 60}},
};

/* Channels are per group. With no range of outputs, there are as many as inputs. */
static const struct conv_class {
    range groups, inputs, outputs;
} conv_classes[] = {
    {{1, 1}, {66, 140}, {66, 280}}, {{1, 1}, {17, 100}, {17, 140}}, {{1, 1}, {64, 64}, {17, 200}},
    {{1, 1}, {96, 96}, {17, 200}},  {{1, 1}, {1, 4}, {17, 100}},    {{1, 1}, {17, 140}, {1, 8}},
    {{2, 4}, {9, 70}, {9, 70}},     {{3, 20}, {8, 8}, {0, 0}},      {{3, 20}, {2, 16}, {2, 16}},
    {{3, 150}, {1, 1}, {0, 0}},     {{3, 150}, {1, 1}, {0, 0}},     {{3, 40}, {1, 1}, {2, 3}},
};

/* An operand's name gives its shape: see operand_extents. */
static const struct epilogue_form {
    const char *text, *operands[TRIAL_OPERANDS];
} epilogues[] = {
    {"acc + column", {"column"}},
    {"relu(acc + column)", {"column"}},
    {"gelu(acc + column)", {"column"}},
    {"gelu_tanh(acc) * whole", {"whole"}},
    {"silu(acc * alpha + column) + whole", {"alpha", "column", "whole"}},
    {"alpha * acc + beta * c", {"alpha", "beta", "c"}},
    {"acc * row * column", {"row", "column"}},
    {"clamp(acc - image, -40, 60) + single", {"image", "single"}},
    {"tanh(acc / 4) - sigmoid(-row)", {"row"}},
    {"max(leaky_relu(acc, 0.25), min(c, column))", {"c", "column"}},
};

/* Of GEMM's a and b, then of a convolution's x and w. They use the operands that follow the epilogue's. */
static const char *const prologues[][2][2] = {
    {{"silu(a * gain + shift)", NULL}, {"silu(x * gain + shift)", NULL}},
    {{"a * gain + shift", NULL}, {"x * gain + shift", NULL}},
    {{"relu(a) - 1", "b * mask"}, {"relu(x) - 1", "w * mask"}},
    {{NULL, "b * mask - shift"}, {NULL, "w * mask - shift"}},
};

enum { TAP_COST = 8 }; /* to the reference, in products */
enum { A, B, OUT, FIRST_OPERAND, TENSORS = FIRST_OPERAND + TRIAL_OPERANDS };

typedef struct structure {
    bool is_conv, is_ragged;
    layout_kind kind;
    int rank, column_axis; /* of the output */
    tw_dtype dtypes[TENSORS];
    layout layouts[TENSORS];
    tw_precision precision;
    struct epilogue_form epilogue;
    const char *prologues[2];
    bool varies_batch, varies_m;
    tw_dtype offsets; /* of a grouped GEMM */
    struct gemm_class gemm;
    int broadcasts[TW_MAX_RANK]; /* which of A and B, if any, has extent one along each batch axis */
    struct conv_class conv;
    tw_conv_problem window; /* strides, dilations, padding, and the filter's extents */
} structure;

/* ---- Structures ---- */

static void draw_types(structure *form) {
    tw_dtype input = ONE_OF(tw_dtype, TW_F16, TW_F16, TW_F16, TW_F16, TW_BF16, TW_BF16, TW_BF16, TW_BF16, TW_F32,
                            TW_F32, TW_F64, TW_F8E4M3, TW_F8E5M2, TW_I8);
    tw_dtype usual = input == TW_I8 ? TW_I32 : tw_dtype_is_fp8(input) ? TW_BF16 : input;
    tw_dtype other = ONE_OF(tw_dtype, TW_F32, TW_F32, TW_F32, TW_F32, TW_F16, TW_BF16, TW_F8E4M3, input, input);
    form->dtypes[A] = input;
    form->dtypes[B] = tw_dtype_is_fp8(input) && one_in(3) ? TW_F8E4M3 : input;
    form->dtypes[OUT] = one_in(3) ? other : usual;
    form->precision = input == TW_F32 && one_in(2) ? TW_PRECISION_TF32 : TW_PRECISION_DEFAULT;
    for (int i = FIRST_OPERAND; i < TENSORS; i++) form->dtypes[i] = one_in(3) ? TW_F32 : usual;
}

static void draw_gemm_structure(structure *form) {
    form->gemm = PICK(gemm_classes);
    form->rank = ONE_OF(int, 2, 2, 2, 2, 2, 3, 3, 4);
    form->column_axis = form->rank - 1;
    for (int axis = 0; axis < form->rank - 2; axis++) form->broadcasts[axis] = ONE_OF(int, OUT, OUT, A, B);
    form->varies_m = one_in(8);
    form->varies_batch = form->rank > 2 && one_in(4);
    if (one_in(10)) {
        form->offsets = one_in(3) ? TW_I64 : TW_I32;
        form->rank = 3, form->column_axis = 2, form->broadcasts[0] = OUT, form->varies_batch = false;
    }
    bool transposes[] = {[A] = one_in(3), [B] = !one_in(3), [OUT] = one_in(8)};
    for (int i = A; i <= OUT; i++)
        form->layouts[i] = layout_draw(form->kind, form->rank, form->rank - 1 - transposes[i], i == OUT);
}

static void draw_conv_structure(structure *form) {
    form->conv = PICK(conv_classes);
    form->rank = 2 + ONE_OF(int, 1, 2, 2, 2, 3, 3);
    form->varies_batch = one_in(8);
    bool is_usual = !one_in(3), is_channels_first = one_in(6);
    int64_t filter = form->rank == 5 ? ONE_OF(int, 1, 3, 3, 3) : ONE_OF(int, 1, 3, 3, 3, 5, 7), stride = 1 + one_in(4);
    tw_conv_problem *window = &form->window;
    window->kind = one_in(3) ? ONE_OF(tw_conv_kind, TW_CONV_TRANSPOSED, TW_CONV_FILTER_GRADIENT) : TW_CONV_FORWARD;
    form->column_axis = window->kind != TW_CONV_FILTER_GRADIENT;
    if (window->kind != TW_CONV_TRANSPOSED && one_in(6)) window->padding_mode = (tw_padding_mode)random_between(1, 3);
    if (window->kind == TW_CONV_TRANSPOSED && one_in(2)) stride = 2, filter = random_between(1, 4);
    for (int axis = 0; axis < form->rank - 2; axis++) {
        window->w.extents[2 + axis] = is_usual ? filter : random_between(1, 4);
        window->stride[axis] = is_usual ? stride : ONE_OF(int, 1, 1, 2, 2, 3, 4);
        window->dilation[axis] = is_usual ? 1 : ONE_OF(int, 1, 1, 2, 3);
        window->pad_low[axis] = is_usual ? filter / 2 : ONE_OF(int, 0, 0, 1, 2, 5);
        window->pad_high[axis] = is_usual ? filter / 2 : ONE_OF(int, 0, 0, 1, 2, 5);
    }
    for (int i = A; i <= OUT; i++)
        form->layouts[i] = layout_draw(form->kind, form->rank, is_channels_first ? form->rank - 1 : 1, i == OUT);
}

static structure draw_structure(void) {
    structure form = {.is_conv = one_in(2)};
    form.kind = ONE_OF(layout_kind, LAYOUT_ALIGNED, LAYOUT_ALIGNED, LAYOUT_ALIGNED, LAYOUT_ALIGNED, LAYOUT_PITCHED,
                       LAYOUT_UNEVEN, LAYOUT_UNEVEN, LAYOUT_WILD);
    draw_types(&form);
    (form.is_conv ? draw_conv_structure : draw_gemm_structure)(&form);
    if (!one_in(3)) form.epilogue = PICK(epilogues);
    if (one_in(8)) memcpy((void *)form.prologues, (const void *)PICK(prologues)[form.is_conv], sizeof form.prologues);
    for (int i = FIRST_OPERAND; i < TENSORS; i++)
        form.layouts[i] = one_in(2) ? form.layouts[OUT]
                                    : layout_draw(form.kind, form.rank, form.is_conv ? 1 : form.column_axis, false);
    return form;
}

/* ---- Sizes ---- */

/* Elements in 16 bytes, if that axis of that tensor must hold whole vectors, and otherwise one. */
static int64_t granule(const structure *form, int tensor, int axis) {
    bool is_inner = form->layouts[tensor].order[form->rank - 1] == axis;
    return form->kind == LAYOUT_ALIGNED && is_inner ? 16 / (int64_t)tw_dtype_size(form->dtypes[tensor]) : 1;
}

/* A ragged extent is an odd number of granules. Ranges that end below eight are too short for either rule. */
static int64_t draw_extent(const structure *form, range span, int64_t step) {
    if (span.low == span.high || span.high < 8) return random_between(span.low, span.high);
    int64_t extent = tw_ceil_div(random_between(span.low, span.high), step);
    if (form->is_ragged) return (extent | 1) * step;
    if (one_in(12)) return one_in(3) ? 0 : step;
    if (one_in(3)) return tw_ceil_div(random_between(1, span.high), step) * step;
    return span.high >= 64 && one_in(3) ? tw_round_up(extent * step, 64) + (step == 1) * random_between(-1, 1)
                                        : extent * step;
}

static void shrink(range *span) {
    if (span->high > 8 && span->low < span->high) *span = (range){span->low * 7 / 8 + 1, span->high * 7 / 8};
    span->low = tw_min(span->low, span->high - (span->high > 8 && span->low > span->high));
}

static double draw_gemm(const structure *form, tw_gemm_problem *gemm) {
    int row = form->rank - 2, column = form->rank - 1;
    int64_t m = draw_extent(form, form->gemm.m, tw_max(granule(form, A, row), granule(form, OUT, row)));
    int64_t n = draw_extent(form, form->gemm.n, tw_max(granule(form, B, column), granule(form, OUT, column)));
    int64_t k = draw_extent(form, form->gemm.k, tw_max(granule(form, A, column), granule(form, B, row)));
    const int64_t matrices[][2] = {[A] = {m, k}, [B] = {k, n}, [OUT] = {m, n}};
    int64_t batches[TW_MAX_RANK] = {random_between(2, form->offsets ? TRIAL_GROUPS : 3),
                                    !form->is_ragged && one_in(8) ? random_between(0, 1) : 2};
    *gemm = (tw_gemm_problem){.struct_size = sizeof *gemm,
                              .epilogue = form->epilogue.text,
                              .precision = form->precision,
                              .prologue_a = form->prologues[A],
                              .prologue_b = form->prologues[B]};
    tw_tensor *const tensors[] = {&gemm->a, &gemm->b, &gemm->out};
    for (int i = A; i <= OUT; i++) {
        int64_t extents[TW_MAX_RANK];
        for (int axis = 0; axis < row; axis++)
            extents[axis] = i != OUT && form->broadcasts[axis] == i ? 1 : batches[axis];
        memcpy(extents + row, matrices[i], sizeof matrices[i]);
        *tensors[i] = layout_apply(&form->layouts[i], form->dtypes[i], extents);
    }
    return (double)(form->offsets ? m * n : tw_tensor_count(&gemm->out)) * (double)k;
}

static double draw_conv(const structure *form, range positions, tw_conv_problem *conv) {
    *conv = form->window;
    conv->struct_size = sizeof *conv;
    conv->epilogue = form->epilogue.text;
    conv->precision = form->precision;
    conv->prologue_x = form->prologues[A];
    conv->prologue_w = form->prologues[B];
    bool is_depthwise = form->conv.inputs.high == 1 && form->conv.groups.high > 1;
    conv->groups = tw_max(draw_extent(form, form->conv.groups, is_depthwise ? granule(form, A, 1) : 1), 1);
    int64_t inputs = draw_extent(form, form->conv.inputs, granule(form, A, 1));
    int64_t outputs = form->conv.outputs.high ? draw_extent(form, form->conv.outputs, granule(form, OUT, 1)) : inputs;
    int64_t x[TW_MAX_RANK] = {!form->is_ragged && one_in(20) ? 0 : random_between(1, 3), conv->groups * inputs};
    int64_t w[TW_MAX_RANK] = {conv->groups * outputs, inputs}, out[TW_MAX_RANK] = {x[0], w[0]};

    double depth = (double)inputs;
    for (int axis = 2; axis < form->rank; axis++) {
        int i = axis - 2;
        w[axis] = form->window.w.extents[axis];
        depth *= (double)w[axis];
        int64_t least = (w[axis] - 1) * conv->dilation[i] + 1 - conv->pad_low[i] - conv->pad_high[i];
        int64_t wanted = tw_max(draw_extent(form, positions, 1), 1);
        x[axis] = tw_max(least + (wanted - 1) * conv->stride[i] + random_between(0, conv->stride[i] - 1), 1);
        if (conv->padding_mode) x[axis] = tw_max(x[axis], tw_max(conv->pad_low[i], conv->pad_high[i]) + 1);
        x[axis] = tw_round_up(x[axis], granule(form, A, axis));
        out[axis] = (x[axis] - least) / conv->stride[i] + 1;
        if (conv->kind == TW_CONV_TRANSPOSED) conv->output_padding[i] = (x[axis] - least) % conv->stride[i];
    }
    const int64_t *const shapes[] = {x, w, out};
    static const int roles[][3] = {{A, B, OUT}, {OUT, B, A}, {A, OUT, B}}; /* in the forward convolution, by kind */
    tw_tensor *const tensors[] = {&conv->x, &conv->w, &conv->out};
    for (int i = A; i <= OUT; i++) {
        int role = roles[conv->kind][i];
        bool is_dense = role != OUT && form->conv.inputs.high <= 4 && form->kind == LAYOUT_ALIGNED;
        layout own = form->layouts[i];
        if (is_dense) own.unit = 1; /* as three colours or a depthwise filter are stored */
        *tensors[i] = layout_apply(&own, form->dtypes[i], shapes[role]);
        if (is_dense) tensors[i]->alignment = 16;
    }
    double outputs_count = (double)out[0] * (double)out[1];
    for (int axis = 2; axis < form->rank; axis++) outputs_count *= (double)out[axis];
    return outputs_count * depth * (1 + TAP_COST / (double)tw_max(inputs, 1));
}

/* False for a scalar. */
static bool operand_extents(const structure *form, const char *name, const tw_tensor *out, int64_t *extents) {
    for (int axis = 0; axis < out->rank; axis++) {
        bool is_column = axis == form->column_axis;
        bool spans = strcmp(name, "whole") == 0 || (strcmp(name, "row") == 0 && !is_column) ||
                     (strcmp(name, "image") == 0 && (is_column || axis == 0));
        extents[axis] = spans ? out->extents[axis] : 1;
    }
    return strcmp(name, "alpha") != 0 && strcmp(name, "beta") != 0;
}

static void draw_operands(const structure *form, const tw_tensor *out, trial *test) {
    for (int i = 0; i < TRIAL_OPERANDS && form->epilogue.operands[i]; i++) {
        tw_operand *operand = &test->operands[i];
        tw_dtype dtype = form->dtypes[FIRST_OPERAND + i];
        int64_t extents[TW_MAX_RANK];
        operand->name = form->epilogue.operands[i];
        test->scalars[i] = test->integers ? (double)random_between(-1, 2) : (double)random_between(-9, 9) / 7;
        if (strcmp(operand->name, "c") == 0) {
            operand->tensor = *out;
        } else if (strcmp(operand->name, "column") == 0) {
            operand->tensor = tw_tensor_packed(dtype, 1, &out->extents[form->column_axis]);
            operand->tensor.alignment = tw_max(form->layouts[OUT].unit, (int64_t)tw_dtype_size(dtype));
        } else if (operand_extents(form, operand->name, out, extents)) {
            operand->tensor = layout_apply(&form->layouts[FIRST_OPERAND + i], dtype, extents);
        }
    }
}

static void draw_prologue_operands(const structure *form, const tw_tensor *a, const tw_tensor *b, trial *test) {
    int first = 0;
    while (test->operands[first].name) first++;
    const int64_t *channels = &a->extents[form->is_conv ? 1 : a->rank - 1];
    test->operands[first] = (tw_operand){"gain", tw_tensor_packed(TW_F32, 1, channels)};
    test->operands[first + 1] = (tw_operand){"mask", layout_apply(&form->layouts[B], b->dtype, b->extents)};
    test->operands[first + 2].name = "shift";
    test->scalars[first + 2] = test->integers ? 1 : 0.3;
}

static void drop_first_axis(tw_tensor *tensor) {
    for (int axis = 1; axis < tensor->rank; axis++)
        tensor->extents[axis - 1] = tensor->extents[axis], tensor->strides[axis - 1] = tensor->strides[axis];
    tensor->rank--;
}

/* Turns a batched GEMM into a grouped one. Groups may be empty, leave rows out, or reach past either end. */
static void draw_groups(tw_dtype dtype, trial *test) {
    int64_t groups = test->gemm.b.extents[0], rows = test->gemm.a.extents[1];
    test->gemm.group_offsets = PACKED(dtype, groups + 1);
    drop_first_axis(&test->gemm.a);
    drop_first_axis(&test->gemm.out);
    for (int i = 0; test->operands[i].name; i++)
        if (strcmp(test->operands[i].name, "c") == 0) test->operands[i].tensor = test->gemm.out;
    test->group_offsets[0] = ONE_OF(int, 0, 0, 0, 3, -1000);
    for (int64_t i = 1; i <= groups; i++)
        test->group_offsets[i] =
            tw_max(test->group_offsets[i - 1], 0) + (one_in(4) ? 0 : random_between(0, 2 * rows / groups));
    if (one_in(2)) test->group_offsets[groups] = tw_max(test->group_offsets[groups], one_in(4) ? INT32_MAX : rows);
}

/* Leaves the first size whole, so that it stays ragged. */
static void draw_range(int64_t max, bool is_whole, tw_size *min, tw_size *actual) {
    *min = (tw_size){tw_min(max, 1), true};
    *actual = (tw_size){is_whole ? max : random_between(min->value, max), true};
}

static void draw_ranges_of_n_and_k(bool is_whole, trial *test) {
    tw_gemm_problem *gemm = &test->gemm;
    for (int is_k = 0; is_k < 2; is_k++) {
        int64_t max = gemm->b.extents[gemm->b.rank - 1 - is_k];
        if (!max || one_in(3)) continue;
        int64_t multiple = one_in(2) ? 1 : tw_power_of_two_factor(max, 16);
        *(is_k ? &gemm->min_k : &gemm->min_n) = (tw_size){multiple, true};
        *(is_k ? &gemm->k_multiple : &gemm->n_multiple) = (int32_t)multiple;
        *(is_k ? &test->k : &test->n) = (tw_size){is_whole ? max : random_between(1, max / multiple) * multiple, true};
    }
}

static void draw_ranges_of_size(bool is_whole, trial *test) {
    tw_conv_problem *conv = &test->conv;
    const tw_tensor *filter = conv->kind == TW_CONV_FILTER_GRADIENT ? &conv->out : &conv->w;
    for (int axis = 0; axis < conv->x.rank - 2; axis++) {
        if (one_in(5)) continue;
        int64_t max = conv->x.extents[2 + axis], low = conv->pad_low[axis], high = conv->pad_high[axis];
        int64_t least = (filter->extents[2 + axis] - 1) * conv->dilation[axis] + 1 - low - high;
        if (conv->kind == TW_CONV_TRANSPOSED) least = max - (conv->out.extents[2 + axis] - 1) / conv->stride[axis];
        least = tw_max(least, conv->padding_mode ? tw_max(low, high) + 1 : 1);
        conv->min_size[axis] = (tw_size){least, true};
        test->size[axis] = (tw_size){is_whole ? max : random_between(least, max), true};
    }
}

drawn_trial draw_trial(uint64_t seed, int structure_number, int size, double most_products) {
    random_seed(seed << 32 | (uint64_t)structure_number);
    random_seed(random_bits());
    structure form = draw_structure();
    drawn_trial drawn = {.max_sms = ONE_OF(int, 0, 0, 2, 3, 4, 6), .test.integers = size % 2 == 0};
    drawn.choice = random_bits();

    random_seed(drawn.choice + (uint64_t)size + 1);
    form.is_ragged = size < RAGGED_SIZES;
    trial *test = &drawn.test;
    range positions = form.rank == 3 ? (range){60, 300} : form.rank == 4 ? (range){9, 30} : (range){3, 11};
    for (int tries = 0; tries < 64; tries++) {
        if ((form.is_conv ? draw_conv(&form, positions, &test->conv) : draw_gemm(&form, &test->gemm)) <= most_products)
            break;
        range *const ranges[] = {&form.gemm.m, &form.gemm.n,      &form.gemm.k,
                                 &positions,   &form.conv.inputs, &form.conv.outputs};
        for (int i = 0; i < TW_COUNT(ranges) && tries % 2; i++) shrink(ranges[i]);
    }
    const tw_tensor *out = form.is_conv ? &test->conv.out : &test->gemm.out;
    draw_operands(&form, out, test);
    const tw_tensor *a = form.is_conv ? &test->conv.x : &test->gemm.a,
                    *b = form.is_conv ? &test->conv.w : &test->gemm.b;
    if (form.prologues[A] || form.prologues[B]) draw_prologue_operands(&form, a, b, test);
    if (form.offsets) draw_groups(form.offsets, test);
    if (form.varies_m) draw_range(out->extents[out->rank - 2], size == 0, &test->gemm.min_m, &test->m);
    if (form.varies_batch)
        draw_range((form.is_conv ? a : out)->extents[0], size == 0,
                   form.is_conv ? &test->conv.min_batch : &test->gemm.min_batch, &test->batch);
    if (drawn.choice >> 61 == 0)
        (form.is_conv ? draw_ranges_of_size : draw_ranges_of_n_and_k)(size == 0 && drawn.choice & 1 << 20, test);
    return drawn;
}
