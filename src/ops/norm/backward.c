#include "ops/norm/norm.h"

enum { DY, X, WEIGHT, MEAN, RSTD, VARIANCE, OUT, DWEIGHT, DBIAS };
enum { WHOLE = 1 << DY | 1 << X | 1 << OUT };
enum { WEIGHT_TYPE = TW_NORM_PARAMETER_COUNT };

static const tw_parameter parameters[] = {
    TW_NORM_PARAMETERS(norm_backward, TW_NORM_BATCH, TW_ACTIVATION_TYPES),
    [WEIGHT_TYPE] = {.kind = TW_TYPE, "weight_dtype", "default: x's", .like = "dtype", .types = TW_ACTIVATION_TYPES},
};

#define OPTIONAL(name, type, shape) \
    TW_TENSOR(norm_backward, name), type, shape, TW_ACTIVATION_TYPES, .is_optional = true
#define POSITIVE .fill = {1, 0.5, .is_uniform = true}

static const tw_tensor_rule tensors[] = {
    [DY] = {TW_TENSOR(norm_backward, dy), "dtype", "*shape", TW_ACTIVATION_TYPES, .may_be_output = true},
    [X] = {TW_TENSOR(norm_backward, x), "dtype", "*shape", .may_be_output = true},
    [WEIGHT] = {TW_TENSOR(norm_backward, weight), "weight_dtype", "*features", .is_optional = true},
    [MEAN] = {OPTIONAL(mean, "f32", "*statistics")},
    [RSTD] = {OPTIONAL(rstd, "f32", "*statistics"), POSITIVE},
    [VARIANCE] = {OPTIONAL(variance, "f32", "*statistics"), .flag = "given", POSITIVE},
    [OUT] = {TW_TENSOR(norm_backward, out), "out_dtype", "*shape", .is_output = true, .like = "x"},
    [DWEIGHT] = {OPTIONAL(dweight, "weight_dtype", "*features"), .is_output = true},
    [DBIAS] = {OPTIONAL(dbias, "weight_dtype", "*features"), .is_output = true},
};

static tw_status check_statistics(const tw_norm_backward_problem *problem) {
    if (!problem->rstd.dtype == !problem->variance.dtype)
        return tw_fail(TW_INVALID_ARGUMENT, "there must be either an rstd or a variance");
    if (problem->variance.dtype && problem->op != TW_NORM_BATCH)
        return tw_fail(TW_INVALID_ARGUMENT, "there is a variance, but only batch norm has one");
    if (!problem->mean.dtype != (problem->op == TW_NORM_RMS))
        return tw_fail(TW_INVALID_ARGUMENT, "%s norm takes %s mean", tw_norm_ops[problem->op],
                       problem->mean.dtype ? "no" : "a");
    return TW_OK;
}

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    const tw_norm_backward_problem *problem = statement->problem;
    tw_normalization *normalization;
    tw_norm_axes axes;
    TW_TRY(check_statistics(problem));
    TW_TRY(tw_norm_open(task, X, 0, &normalization, &axes));
    normalization->rule = &tw_norm_backward_rule;
    normalization->state_words = normalization->variant || problem->dbias.dtype ? 2 : 1;
    tw_normalization_place(normalization, task, TW_DY, DY, ~0U);
    tw_normalization_place(normalization, task, TW_OUT, OUT, ~0U);
    tw_normalization_place(normalization, task, TW_WEIGHT, WEIGHT, axes.features);
    tw_normalization_place(normalization, task, TW_DWEIGHT, DWEIGHT, axes.features);
    tw_normalization_place(normalization, task, TW_DBIAS, DBIAS, axes.features);
    tw_normalization_place(normalization, task, TW_MEAN, MEAN, axes.statistics);
    tw_normalization_place(normalization, task, TW_RSTD, RSTD, axes.statistics);
    tw_normalization_place(normalization, task, TW_VARIANCE, VARIANCE, axes.statistics);
    return TW_OK;
}

/* What a command lacks, unless it is told otherwise. */
static uint32_t left_out(const tw_statement *statement) {
    return (statement->values[TW_NORM_OP].integer == TW_NORM_RMS ? 1 << MEAN | 1 << DBIAS : 0) |
           (tw_tensor_in(statement, VARIANCE)->dtype ? 1 << RSTD : 0);
}

static tw_status arrange(tw_statement *statement) {
    for (int i = 0; i < TW_COUNT(tensors); i++)
        if (left_out(statement) >> i & 1) tw_tensor_in(statement, i)->dtype = TW_DTYPE_NONE;
    tw_norm_arrange(statement, WHOLE);
    return TW_OK;
}

static void spell(tw_statement *statement, tw_tensor *usual) {
    for (int i = 0; i < TW_COUNT(tensors); i++)
        if (left_out(statement) >> i & 1) usual[i].dtype = TW_DTYPE_NONE;
    tw_norm_spell(statement, WHOLE, usual);
}

static tw_status workload(tw_statement *statement, tw_workload *work) {
    (void)statement;
    work->fills[OUT].cost = work->fills[DWEIGHT].cost = work->fills[DBIAS].cost = 1024;
    return TW_OK;
}

static const char *const examples[] = {
    "--op rms --shape 64x1024 --dtype bf16",
    "--op layer --shape 4x50x96",
    "--op layer --shape 3x48x7x8 --axes 1 --dtype f16 --weight-dtype f32",
    "--op group --shape 2x40x12x12 --groups 4 --dtype f16",
    "--op batch --shape 8x32x7x7",
    "--op batch --shape 8x32x6x8 --given --layout nchw",
    NULL,
};

const tw_schema tw_norm_backward_schema = {
    TW_SCHEMA(norm_backward, min_batch, batch),
    .help = "the gradients of a norm",
    .examples = examples,
    .derive = tw_norm_derive,
    .prepare = prepare,
    .op = &(const tw_operator)TW_NORMALIZE_OPERATOR("norm_backward"),
    .reference = tw_normalize_sample,
    .arrange = arrange,
    .spell = spell,
    .workload = workload,
};

TW_ENTRY_POINTS(norm_backward)
TW_NAMED_REFERENCE_ENTRY_POINT(norm_backward)
