#include "ops/norm/norm.h"

#include "core/integer.h"
#include "ops/softmax/softmax.h"
#include "schema/shape.h"

#include <math.h>

enum { RUNNING = TW_NORM_PARAMETER_COUNT, MOMENTUM, SAVES, KEEPS, SCALED, SCALE_BLOCK, BLOCKS, PROLOGUE, EPILOGUE };
enum { X, WEIGHT, BIAS, MEAN, VARIANCE, RUNNING_MEAN, RUNNING_VARIANCE, OUT, KEPT, SAVED_MEAN, SAVED_RSTD, SCALES };
enum { WHOLE = 1 << X | 1 << OUT | 1 << KEPT };

static const tw_parameter parameters[] = {
    TW_NORM_PARAMETERS(norm, TW_NORM_SOFTMAX, TW_ACTIVATION_TYPES | TW_FP8_TYPES),
    [RUNNING] = {.kind = TW_SWITCH, "running", "batch norm updates running statistics"},
    [MOMENTUM] = {.kind = TW_NUMBER, "momentum", "of those", "1e-1", TW_MEMBER(norm, momentum)},
    [SAVES] = {.kind = TW_SWITCH, "saves", "the statistics, for a backward pass"},
    [KEEPS] = {.kind = TW_SWITCH, "keeps", "the prologue's result"},
    [SCALED] = {.kind = TW_SWITCH, "scaled", "an fp8 result has scales"},
    [SCALE_BLOCK] = {.kind = TW_INTEGER,
                     "scale_block",
                     "elements to a scale; 0 for a whole row",
                     "0",
                     TW_MEMBER(norm, scale_block)},
    [BLOCKS] = {.kind = TW_AXES, "blocks", .follows = "shape"},
    [PROLOGUE] = {.kind = TW_EXPRESSION,
                  "prologue",
                  "an expression such as 'x + residual'",
                  TW_MEMBER(norm, prologue),
                  .subject = "x",
                  X},
    [EPILOGUE] = {.kind = TW_EXPRESSION,
                  "epilogue",
                  "an expression such as 'silu(acc)'",
                  TW_MEMBER(norm, epilogue),
                  .subject = "acc",
                  OUT},
};

#define OPTIONAL(name, type, shape) TW_TENSOR(norm, name), type, shape, TW_ACTIVATION_TYPES, .is_optional = true
#define POSITIVE .fill = {1, 0.5, .is_uniform = true}
#define UPDATED .flag = "running", .is_output = true, .is_updated = true

static const tw_tensor_rule tensors[] = {
    [X] = {TW_TENSOR(norm, x), "dtype", "*shape", .may_be_output = true, .fill = {.center = 1, .has_specials = true}},
    [WEIGHT] = {OPTIONAL(weight, "dtype", "*features")},
    [BIAS] = {OPTIONAL(bias, "dtype", "*features")},
    [MEAN] = {OPTIONAL(mean, "f32", "*statistics"), .flag = "given"},
    [VARIANCE] = {OPTIONAL(variance, "f32", "*statistics"), .flag = "given", POSITIVE},
    [RUNNING_MEAN] = {OPTIONAL(running_mean, "f32", "*statistics"), UPDATED},
    [RUNNING_VARIANCE] = {OPTIONAL(running_variance, "f32", "*statistics"), UPDATED, POSITIVE},
    [OUT] = {TW_TENSOR(norm, out), "out_dtype", "*shape", .is_output = true, .like = "x"},
    [KEPT] = {OPTIONAL(kept, "dtype", "*shape"), .flag = "keeps", .is_output = true, .like = "x"},
    [SAVED_MEAN] = {TW_TENSOR(norm, saved_mean), "f32", "*statistics", .is_optional = true, "saves", .is_output = true},
    [SAVED_RSTD] = {TW_TENSOR(norm, saved_rstd), "f32", "*statistics", .is_optional = true, "saves", .is_output = true},
    [SCALES] = {TW_TENSOR(norm, scales), "f32", "*blocks", .is_optional = true, "scaled", .is_output = true},
};

static tw_status derive(tw_statement *statement) {
    TW_TRY(tw_norm_derive(statement));
    const tw_value *shape = &statement->values[TW_NORM_SHAPE];
    const long long block = statement->values[SCALE_BLOCK].integer, row = shape->list[shape->count - 1];
    if (block && (block & (block - 1) || row % block))
        return tw_fail(TW_INVALID_ARGUMENT,
                       "scale_block is %lld, but must be a power of two that divides x's last extent, %lld", block,
                       row);
    tw_value blocks = tw_list_value(shape->count, shape->list);
    blocks.list[blocks.count - 1] = block ? row / block : 1;
    return tw_derive_axes(statement, BLOCKS, blocks);
}

static tw_status refuse_any(const tw_task *task, uint32_t which, const char *reason) {
    for (int i = 0; i < TW_COUNT(tensors); i++)
        if (which >> i & 1 && task->buffers[i].tensor.dtype)
            return tw_fail(TW_INVALID_ARGUMENT, "there is a %s, but %s", tensors[i].name, reason);
    return TW_OK;
}

static tw_status check_tensors(const tw_task *task, const tw_norm_problem *problem) {
    const uint32_t given = 1 << MEAN | 1 << VARIANCE, running = 1 << RUNNING_MEAN | 1 << RUNNING_VARIANCE;
    const uint32_t saved = 1 << SAVED_MEAN | 1 << SAVED_RSTD;
    const tw_value *axes = &task->statement->values[TW_NORM_AXES];
    if (problem->op != TW_NORM_BATCH) TW_TRY(refuse_any(task, given | running, "only batch norm has one"));
    if (problem->op == TW_NORM_SOFTMAX) TW_TRY(refuse_any(task, 1 << WEIGHT | 1 << BIAS | saved, "softmax has none"));
    if (!problem->mean.dtype || !problem->variance.dtype)
        TW_TRY(refuse_any(task, given, "mean and variance go together"));
    if (problem->mean.dtype) TW_TRY(refuse_any(task, running | saved, "the statistics are given"));
    if (problem->op > TW_NORM_RMS || axes->count != 1 || axes->integer != -1)
        TW_TRY(refuse_any(task, 1 << SCALES, "only layer and RMS norm along the last axis have that"));
    if (!tw_dtype_is_fp8(problem->out.dtype)) TW_TRY(refuse_any(task, 1 << SCALES, "out is not fp8"));
    if (!isfinite(problem->momentum))
        return tw_fail(TW_INVALID_ARGUMENT, "momentum is %g, but must be finite", problem->momentum);
    return TW_OK;
}

static tw_status bind_expressions(tw_task *task, tw_normalization *normalization, const tw_norm_problem *problem) {
    const int vector_axis = problem->op == TW_NORM_GROUP || problem->op == TW_NORM_BATCH ? 1 : problem->x.rank - 1;
    TW_TRY(tw_normalization_bind(normalization, task, PROLOGUE, vector_axis, &normalization->prologue));
    TW_TRY(tw_normalization_bind(normalization, task, EPILOGUE, vector_axis, &normalization->epilogue));

    /* An element is read before it is written, except that what is kept is written before the epilogue reads. */
    for (int i = 0; i < normalization->operand_count; i++) {
        tw_buffer *buffer = &task->buffers[TW_COUNT(tensors) + i];
        bool is_late = normalization->epilogue.program && normalization->epilogue.operands[i].dtype;
        buffer->may_be_output = !(is_late && problem->kept.dtype);
        if (buffer->tensor.extents[0] == problem->x.extents[0]) buffer->variables[0] = task->buffers[X].variables[0];
    }
    return TW_OK;
}

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    const tw_norm_problem *problem = statement->problem;
    tw_normalization *normalization;
    tw_norm_axes axes;
    TW_TRY(check_tensors(task, problem));
    TW_TRY(tw_norm_open(task, X, problem->scales.dtype ? problem->scale_block : 0, &normalization, &axes));
    normalization->rule = &tw_norm_rule;
    normalization->state_words = normalization->variant ? 3 : 1;
    normalization->momentum = problem->momentum;
    if (problem->op == TW_NORM_SOFTMAX)
        normalization->rule = &tw_softmax_rule, normalization->state_words = 2, normalization->variant = 0;
    if (problem->running_variance.dtype && tw_volume_of(normalization, normalization->reduced, NULL) == 1)
        return tw_fail(TW_INVALID_ARGUMENT, "x has shape %s, but a running_variance needs several values of a channel",
                       TW_SHAPE(&problem->x));

    tw_normalization_place(normalization, task, TW_OUT, OUT, ~0U);
    tw_normalization_place(normalization, task, TW_KEPT, KEPT, ~0U);
    tw_normalization_place(normalization, task, TW_WEIGHT, WEIGHT, axes.features);
    tw_normalization_place(normalization, task, TW_BIAS, BIAS, axes.features);
    static const int statistics[][2] = {
        {TW_MEAN, MEAN},       {TW_VARIANCE, VARIANCE},         {TW_MEAN, SAVED_MEAN},
        {TW_RSTD, SAVED_RSTD}, {TW_RUNNING_MEAN, RUNNING_MEAN}, {TW_RUNNING_VARIANCE, RUNNING_VARIANCE},
        {TW_SCALES, SCALES},
    };
    for (int i = 0; i < TW_COUNT(statistics); i++)
        tw_normalization_place(normalization, task, statistics[i][0], statistics[i][1], axes.statistics);
    return bind_expressions(task, normalization, problem);
}

/* The weights that a command has, unless it is told otherwise. */
static void leave_out_weights(const tw_statement *statement, tw_tensor *weight, tw_tensor *bias) {
    const int64_t op = statement->values[TW_NORM_OP].integer;
    if (op == TW_NORM_SOFTMAX) weight->dtype = TW_DTYPE_NONE;
    if (op == TW_NORM_SOFTMAX || op == TW_NORM_RMS) bias->dtype = TW_DTYPE_NONE;
}

static tw_status arrange(tw_statement *statement) {
    leave_out_weights(statement, tw_tensor_in(statement, WEIGHT), tw_tensor_in(statement, BIAS));
    tw_norm_arrange(statement, WHOLE);
    return TW_OK;
}

static void spell(tw_statement *statement, tw_tensor *usual) {
    leave_out_weights(statement, &usual[WEIGHT], &usual[BIAS]);
    for (int i = RUNNING_MEAN; i < TW_COUNT(tensors); i++) /* where a flag gives two, and one is absent */
        if (!usual[i].dtype && statement->values[tw_find_parameter(statement->schema, tensors[i].flag)].integer)
            usual[i].dtype = TW_F32;
    tw_norm_spell(statement, WHOLE, usual);
    statement->values[MOMENTUM].is_set = false;
}

static tw_status workload(tw_statement *statement, tw_workload *work) {
    const tw_norm_problem *problem = statement->problem;
    if (problem->op == TW_NORM_GROUP || problem->op == TW_NORM_BATCH)
        work->fills[X].vector_axis = work->fills[OUT].vector_axis = 1;
    work->fills[OUT].cost = 1024;
    return TW_OK;
}

static const char *const examples[] = {
    "--op rms --shape 64x1024 --dtype bf16 --prologue x+residual --keeps",
    "--op layer --shape 4x50x96 --saves",
    "--op layer --shape 3x48x7x8 --axes 1 --dtype f16",
    "--op rms --shape 20x512 --dtype bf16 --out-dtype f8e4m3 --scaled --scale-block 128",
    "--op group --shape 2x40x12x12 --groups 4 --dtype f16 --epilogue silu(acc) --saves",
    "--op batch --shape 8x32x7x7 --running --saves --epilogue relu(acc+residual)",
    "--op batch --shape 8x32x6x8 --given --layout nchw",
    NULL,
};

const tw_schema tw_norm_schema = {
    TW_SCHEMA(norm, min_batch, batch),
    TW_OPERANDS(norm),
    .help = "layer, RMS, group or batch norm",
    .examples = examples,
    .derive = derive,
    .prepare = prepare,
    .op = &(const tw_operator)TW_NORMALIZE_OPERATOR("norm"),
    .reference = tw_normalize_sample,
    .arrange = arrange,
    .spell = spell,
    .workload = workload,
};

TW_ENTRY_POINTS(norm)
TW_NAMED_REFERENCE_ENTRY_POINT(norm)
