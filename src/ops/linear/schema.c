/* What a linear layer is, and how its command spells it. */
#include "ops/linear/linear.h"
#include "ops/sample.h"

#include <math.h>

/* clang-format off */
enum {
    TYPE, OUT_TYPE, LAYOUT, BATCH, M, N, K, FORMAT, GROUP_SIZE, A_BLOCK, B_BLOCK, GATED, GROUP_ROWS, EXPERTS, GROUPS, GATHERED,
    TOKENS, ACT_ORDER, EPILOGUE, A_BATCH, B_SHAPE, A_SCALES_SHAPE, B_SCALES_SHAPE
};
/* clang-format on */

enum { NT, NN };
enum { F8_BLOCK = TW_WEIGHTS_MXFP4 + 1, MOST_DEALT = 1 << 24 };

static const tw_parameter parameters[] = {
    [TYPE] = {.kind = TW_TYPE, "dtype", "of a", "bf16", .types = TW_ACTIVATION_TYPES | TW_FP8_TYPES},
    [OUT_TYPE] = {.kind = TW_TYPE,
                  "out_dtype",
                  "default: bf16 for fp8, else a's",
                  .types = TW_ACTIVATION_TYPES | TW_FP8_TYPES},
    [LAYOUT] = {.kind = TW_CHOICE,
                "layout",
                "nt if plain weights are stored as N x K",
                "nt",
                .choices = (const char *const[]){"nt", "nn", NULL}},
    [BATCH] = {.kind = TW_AXES, "batch", "the batch axes", .most_rank = TW_LINEAR_MOST_BATCH_AXES},
    [M] = {.kind = TW_AXIS, "m", "rows of the output", .is_required = true, TW_RANGE(linear, m, TW_LINEAR_M)},
    [N] = {.kind = TW_AXIS, "n", "columns of the output", .is_required = true},
    [K] = {.kind = TW_AXIS, "k", "columns of a", .is_required = true},
    [FORMAT] = {.kind = TW_CHOICE,
                "format",
                "of the weights",
                "plain",
                TW_MEMBER(linear, format),
                .most = TW_WEIGHTS_MXFP4,
                .choices = (const char *const[]){"plain|bf16", "i4|i4_group", "i8", "mxfp4", "f8_block", NULL}},
    [GROUP_SIZE] = {.kind = TW_INTEGER,
                    "group_size",
                    "the depth that a scale of packed weights covers; 0 is 128",
                    "0",
                    TW_MEMBER(linear, group_size)},
    [A_BLOCK] = {.kind = TW_LIST, "a_block", "that each scale of an fp8 a covers: 1x128", TW_MEMBER(linear, a_block)},
    [B_BLOCK] = {.kind = TW_LIST, "b_block", "the same for b: 128x128", TW_MEMBER(linear, b_block)},
    [GATED] = {.kind = TW_SWITCH, "gated", "with a gate: second weights"},
    [GROUP_ROWS] = {.kind = TW_LENGTHS, "group_rows", "of each expert, which add up to m: 512,64x6", .along = "m"},
    [EXPERTS] = {.kind = TW_INTEGER, "experts", "in place of group_rows: so many, with the rows dealt at random"},
    [GROUPS] = {.kind = TW_AXIS, "groups"},
    [GATHERED] = {.kind = TW_SWITCH, "gathered", "an index picks each row of a"},
    [TOKENS] = {.kind = TW_AXIS,
                "tokens",
                "that it picks from; default: m",
                TW_RANGE(linear, tokens, TW_LINEAR_TOKENS)},
    [ACT_ORDER] = {.kind = TW_SWITCH, "act_order", "an index picks each column of a"},
    [EPILOGUE] = {.kind = TW_EXPRESSION,
                  "epilogue",
                  "an expression such as 'gelu(gate) * acc'",
                  TW_MEMBER(linear, epilogue),
                  .subject = "acc",
                  TW_LINEAR_OUT},
    [A_BATCH] = {.kind = TW_AXES, "a_batch"},
    [B_SHAPE] = {.kind = TW_AXES, "b_shape"},
    [A_SCALES_SHAPE] = {.kind = TW_AXES, "a_scales_shape"},
    [B_SCALES_SHAPE] = {.kind = TW_AXES, "b_scales_shape"},
};

#define WEIGHTS "dtype", "*b_shape", TW_ACTIVATION_TYPES | TW_FP8_TYPES | 1 << TW_I32
#define SCALES(shape) "f32", shape, TW_ACTIVATION_TYPES, .is_optional = true, .fill = {0.1, 0.08, .is_uniform = true}
#define INDICES(shape) "i32", shape, TW_INDEX_TYPES, .is_optional = true

static const tw_tensor_rule tensors[] = {
    [TW_LINEAR_A] = {TW_TENSOR(linear, a), "dtype", "a_rows: tokens, k | group_offsets: m, k | *a_batch, m, k"},
    [TW_LINEAR_B] = {TW_TENSOR(linear, b), WEIGHTS},
    [TW_LINEAR_GATE] = {TW_TENSOR(linear, gate), WEIGHTS, .is_optional = true, .flag = "gated", .names_product = true},
    [TW_LINEAR_A_SCALES] = {TW_TENSOR(linear, a_scales), SCALES("*a_scales_shape"), .flag = "a_block"},
    [TW_LINEAR_B_SCALES] = {TW_TENSOR(linear, b_scales), SCALES("*b_scales_shape"), .flag = "b_block"},
    [TW_LINEAR_GATE_SCALES] = {TW_TENSOR(linear, gate_scales), SCALES("*b_scales_shape"), .flag = "b_block"},
    [TW_LINEAR_OUT] = {TW_TENSOR(linear, out), "out_dtype", "a_rows: m, n | group_offsets: m, n | *batch, m, n",
                       .is_output = true},
    [TW_LINEAR_OFFSETS] = {TW_TENSOR(linear, group_offsets), INDICES("groups+1"), .flag = "group_rows"},
    [TW_LINEAR_ROWS] = {TW_TENSOR(linear, a_rows), INDICES("m"), .flag = "gathered"},
    [TW_LINEAR_COLUMNS] = {TW_TENSOR(linear, a_columns), INDICES("group_offsets: groups?, k | k"), .flag = "act_order"},
};

static tw_packing packing_of(const tw_value *values) {
    return tw_packing_of((tw_weight_format)values[FORMAT].integer, values[GROUP_SIZE].integer);
}

/* The shape that flags give a tensor: these two extents, cut in blocks if there are any, after the leading ones. */
static void give_shape(tw_value *shape, tw_value leading, const int64_t *extents, const tw_value *block) {
    if (shape->is_set || leading.count > TW_MAX_RANK - 2) return;
    *shape = leading, shape->is_set = true;
    for (int i = 0; i < 2; i++)
        shape->list[shape->count++] = !block           ? extents[i]
                                      : block->list[i] ? tw_ceil_div(extents[i], block->list[i])
                                                       : 1;
}

static tw_status derive(tw_statement *statement) {
    tw_value *values = statement->values;
    const tw_dtype input = (tw_dtype)values[TYPE].integer;
    if (!values[OUT_TYPE].is_set) values[OUT_TYPE] = tw_integer_value(tw_dtype_is_fp8(input) ? TW_BF16 : input);
    const bool is_gathered = tw_tensor_in(statement, TW_LINEAR_ROWS)->dtype, is_grouped = values[GROUPS].is_set;
    if (!is_gathered || !values[TOKENS].is_set)
        values[TOKENS] = is_gathered ? tw_integer_value(values[M].integer) : (tw_value){0};
    if ((is_gathered || is_grouped) && values[BATCH].count)
        return tw_fail(TW_INVALID_ARGUMENT, "a layer with groups or gathered rows has no batch axes");
    values[BATCH].is_set = true;
    if (!values[A_BATCH].is_set) values[A_BATCH] = values[BATCH];
    const tw_value of_b = is_grouped ? tw_integer_value(values[GROUPS].integer) : (tw_value){0};
    const int64_t a[] = {values[is_gathered ? TOKENS : M].integer, values[K].integer}, b[] = {a[1], values[N].integer};
    int64_t packed[2];
    tw_packed_extents(packing_of(values), tw_min(b[0], TW_MAX_SIZE / TW_BRICK_DEPTH), b[1], packed);
    give_shape(&values[B_SHAPE], of_b, values[FORMAT].integer ? packed : b, NULL);
    give_shape(&values[A_SCALES_SHAPE], values[BATCH], a, &values[A_BLOCK]);
    give_shape(&values[B_SCALES_SHAPE], of_b, b, &values[B_BLOCK]);
    return TW_OK;
}

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    tw_value *values = statement->values;
    int64_t blocks[2][2];
    for (int i = 0; i < 4; i++) blocks[i / 2][i % 2] = values[A_BLOCK + i / 2].list[i % 2];
    TW_TRY(tw_linear_open(task, blocks, EPILOGUE));
    for (int i = 0; i < 2; i++) values[A_BLOCK + i] = tw_list_value(2, blocks[i]);
    return TW_OK;
}

/* ---- The command ---- */

/* `all` are the tensors as the other flags give them. */
static void lay_out(const tw_value *values, tw_tensor *const *all) {
    if (!all[TW_LINEAR_GATE]->dtype) all[TW_LINEAR_GATE_SCALES]->dtype = TW_DTYPE_NONE;
    for (int i = TW_LINEAR_B; i <= TW_LINEAR_GATE; i++) {
        tw_tensor *weights = all[i];
        const int last = weights->rank - 1;
        if (weights->dtype && values[FORMAT].integer) weights->dtype = TW_I32;
        if (!weights->dtype || values[FORMAT].integer || values[LAYOUT].integer == NN) continue;
        weights->strides[last] = weights->extents[last - 1];
        weights->strides[last - 1] = 1;
    }
}

static tw_status deal_rows(tw_statement *statement) {
    tw_value *values = statement->values;
    const int64_t experts = values[EXPERTS].integer;
    if (values[GROUP_ROWS].is_set || experts > MOST_DEALT || values[M].integer > MOST_DEALT)
        return tw_fail(TW_INVALID_ARGUMENT, "experts stands in for group_rows, and for up to 2^24 experts and rows");
    double *offsets = TW_NEW(statement->arena, double, experts + 1);
    if (!offsets) return TW_OUT_OF_MEMORY;
    for (int64_t row = 0; row < values[M].integer; row++) offsets[1 + tw_noise(row) % experts]++;
    for (int64_t expert = 0; expert < experts; expert++) offsets[expert + 1] += offsets[expert];
    values[GROUP_ROWS] = (tw_value){true, {experts}, .count = 1, .offsets = offsets};
    return TW_OK;
}

/* Two flags are short for others, which decide what tensors there are. So those are made again. */
static tw_status spell_out(tw_statement *statement) {
    tw_value *values = statement->values;
    if (values[EXPERTS].integer > 1) TW_TRY(deal_rows(statement));
    if (values[FORMAT].integer == F8_BLOCK) {
        values[FORMAT] = tw_integer_value(TW_WEIGHTS_PLAIN);
        if (!tw_dtype_is_fp8((tw_dtype)values[TYPE].integer)) values[TYPE] = tw_integer_value(TW_F8E4M3);
        if (!values[A_BLOCK].is_set) values[A_BLOCK] = tw_list_value(2, (int64_t[]){1, 128});
        if (!values[B_BLOCK].is_set) values[B_BLOCK] = tw_list_value(2, (int64_t[]){128, 128});
    }
    values[EXPERTS] = values[B_SHAPE] = values[A_SCALES_SHAPE] = values[B_SCALES_SHAPE] = (tw_value){0};
    return tw_statement_build(statement);
}

static tw_status arrange(tw_statement *statement) {
    if (statement->values[EXPERTS].is_set || statement->values[FORMAT].integer == F8_BLOCK) return spell_out(statement);
    tw_tensor *all[TW_LINEAR_TENSORS];
    for (int i = 0; i < TW_LINEAR_TENSORS; i++) all[i] = tw_tensor_in(statement, i);
    lay_out(statement->values, all);
    return TW_OK;
}

static void spell(tw_statement *statement, tw_tensor *usual) {
    const tw_tensor *b = tw_tensor_in(statement, TW_LINEAR_B);
    tw_value *values = statement->values;
    const bool is_nn = !values[FORMAT].integer && b->extents[b->rank - 1] > 1 && b->strides[b->rank - 1] == 1;
    values[LAYOUT] = is_nn ? tw_integer_value(NN) : (tw_value){0};
    values[BATCH].is_set = values[BATCH].count;
    tw_tensor *all[TW_LINEAR_TENSORS];
    for (int i = 0; i < TW_LINEAR_TENSORS; i++) all[i] = &usual[i];
    lay_out(values, all);
}

/* Random codes, with scales that bring sums near 1. */
static int32_t packed_word(tw_packing packing, tw_dtype dtype, double depth, int64_t word, uint32_t random) {
    if (word % packing.brick_words < packing.code_words) return (int32_t)random;
    if (packing.format == TW_WEIGHTS_MXFP4)
        return (int32_t)((random & 0x03030303) + 0x01010101U * (uint32_t)(124 - log2(depth) / 2));
    const double scale = (1 + random % 256 / 128.0) / (1 << packing.bits) / sqrt(depth);
    return (int32_t)(tw_dtype_encode(dtype, scale) | (random >> 8) % (1U << packing.bits) << 16);
}

static tw_status workload(tw_statement *statement, tw_workload *work) {
    const tw_value *values = statement->values, *rows = &values[GROUP_ROWS];
    const double depth = fmax((double)values[K].integer, 1);
    const tw_dtype dtype = (tw_dtype)values[TYPE].integer;
    const int pieces = tw_tensor_in(statement, TW_LINEAR_GATE)->dtype ? 2 : 1;
    for (int i = TW_LINEAR_B; i < TW_LINEAR_B + pieces; i++) {
        const int64_t words = work->fills[i].period = values[FORMAT].integer ? 61 * packing_of(values).brick_words : 0;
        double *contents = words ? TW_NEW(statement->arena, double, words) : NULL;
        for (int64_t j = 0; contents && j < words; j++)
            contents[j] = packed_word(packing_of(values), dtype, depth, j, tw_noise(2 * j + i));
        work->fills[i].contents = contents;
        if (!tw_dtype_is_fp8(dtype)) work->fills[i].spread = 1 / sqrt(depth);
        for (int64_t group = 0; rows->is_set && group < rows->integer; group++)
            if (rows->offsets[group] == rows->offsets[group + 1])
                work->fills[i].untouched_share += 1 / (double)rows->integer;
    }
    for (int i = TW_LINEAR_ROWS; i <= TW_LINEAR_COLUMNS; i++) {
        const int64_t count = work->fills[i].period =
            tw_tensor_in(statement, i)->dtype ? tw_min(tw_tensor_count(tw_tensor_in(statement, i)), TW_LONGEST_PERIOD)
                                              : 0;
        const int64_t limit = tw_max(values[i == TW_LINEAR_ROWS ? TOKENS : K].integer, 1);
        double *contents = count ? TW_NEW(statement->arena, double, count) : NULL;
        for (int64_t j = 0; contents && j < count; j++) contents[j] = (double)(tw_noise(j) % limit);
        work->fills[i].contents = contents;
    }
    work->fills[TW_LINEAR_OUT].cost = pieces * depth;
    work->fills[TW_LINEAR_OUT].is_read = rows->is_set;
    work->flops =
        2 * pieces * (double)values[K].integer * (double)tw_tensor_count(tw_tensor_in(statement, TW_LINEAR_OUT));
    return TW_OK;
}

const tw_schema tw_linear_schema = {
    TW_SCHEMA(linear, min_tokens, tokens),
    TW_OPERANDS(linear),
    .help = "multiply by weights that are quantised, gated or an expert's",
    .examples =
        (const char *const[]){
            "--m 48 --n 160 --k 256 --format f8_block",
            "--m 5 --n 200 --k 384 --format i4 --group-size 64 --act-order --epilogue 'acc + bias'",
            "--batch 2 --m 20 --n 72 --k 256 --dtype f16 --format i8 --gated",
            "--m 70 --n 96 --k 160 --format mxfp4 --group-rows 30,0,40 --gathered --tokens 35 --gated",
            "--m 40 --n 64 --k 256 --format i4 --experts 3 --gathered --act-order",
            "--m 70 --n 96 --k 128 --dtype f8e4m3 --a-block 1x64 --b-block 128x1 --group-rows 3,50,17 --gated",
            "--m 200 --n 136 --k 64 --experts 3", "--m 150 --n 136 --k 96 --gated --epilogue 'gelu(gate + bias) * acc'",
            NULL},
    .derive = derive,
    .prepare = prepare,
    .op = &(const tw_operator){"linear", tw_linear_assess, tw_linear_lower, tw_linear_prepare_cpu, tw_task_explain},
    .reference = tw_linear_sample,
    .arrange = arrange,
    .spell = spell,
    .workload = workload,
};

TW_ENTRY_POINTS(linear)
TW_REFERENCE_ENTRY_POINT(linear, TW_LINEAR_OUT)
