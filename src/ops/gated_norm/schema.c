/* The schema and the reference of the gated RMS norm's gradients. */
#include "ops/gated_norm/gated_norm.h"

#include "ops/sample.h"

#include <math.h>
#include <tilewave/gated_norm.h>

enum { TYPE, ROWS, GROUPS, SIZE, EPS, NORM_BEFORE_GATE, HAS_OUT };

static const tw_parameter parameters[] = {
    [TYPE] = {.kind = TW_TYPE, "dtype", "of all the tensors", "bf16", .types = TW_ACTIVATION_TYPES},
    [ROWS] = {.kind = TW_AXIS, "rows", "tokens", .is_required = true, TW_RANGE(gated_norm_backward, rows, 0)},
    [GROUPS] = {.kind = TW_AXIS, "groups", "of a row, each normalized by itself", "1"},
    [SIZE] = {.kind = TW_AXIS, "size", "channels of a group", .is_required = true},
    [EPS] = {.kind = TW_NUMBER, "eps", "is added to the mean square", "1e-6", TW_MEMBER(gated_norm_backward, eps)},
    [NORM_BEFORE_GATE] = {.kind = TW_SWITCH,
                          "norm_before_gate",
                          "gate the norm's result, and not its input",
                          TW_MEMBER(gated_norm_backward, norm_before_gate)},
    [HAS_OUT] = {.kind = TW_SWITCH, "out", "also write the forward result"},
};

#define LINES(field) TW_TENSOR(gated_norm_backward, field), "dtype", "rows, groups, size", TW_ACTIVATION_TYPES
#define WEIGHTS(field) TW_TENSOR(gated_norm_backward, field), "dtype", "groups, size", TW_ACTIVATION_TYPES

static const tw_tensor_rule tensors[] = {
    [DOUT] = {LINES(dout)},
    [X] = {LINES(x)},
    [Z] = {LINES(z)},
    [WEIGHT] = {WEIGHTS(weight)},
    [DX] = {LINES(dx), .is_output = true, .like = "x"},
    [DZ] = {LINES(dz), .is_output = true, .like = "z"},
    [DWEIGHT] = {WEIGHTS(dweight), .is_output = true, .like = "weight"},
    [OUT] = {LINES(out), .is_optional = true, .flag = "out", .is_output = true, .like = "x"},
};

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    const tw_value *values = statement->values;
    tw_gated_norm *norm = TW_NEW(task->arena, tw_gated_norm, 1);
    if (!norm) return TW_OUT_OF_MEMORY;
    *norm = (tw_gated_norm){task->buffers,        tw_task_extent(task, ROWS), values[GROUPS].integer,
                            values[SIZE].integer, values[EPS].number,         !values[NORM_BEFORE_GATE].integer};
    task->detail = norm;
    return norm->eps >= 0 ? TW_OK : tw_fail(TW_INVALID_ARGUMENT, "eps is %g, but must not be negative", norm->eps);
}

/* ---- The reference ---- */

typedef struct element {
    double x, z, dout, weight, silu, slope;
    double u, g; /* the norm's input, and the gradient of its weighted result */
} element;

typedef struct line {
    bool is_known;
    double rstd, pull, pull_size; /* the mean of weight * g * u, and of the magnitudes */
} line;

static element element_at(const tw_gated_norm *norm, const tw_call *call, const int64_t *index) {
    element it = {tw_buffer_element(norm->buffers, X, call, index), tw_buffer_element(norm->buffers, Z, call, index),
                  tw_buffer_element(norm->buffers, DOUT, call, index),
                  .weight = tw_buffer_element(norm->buffers, WEIGHT, call, index + 1)};
    const double open = 1 / (1 + exp(-it.z));
    it.silu = it.z * open, it.slope = open * (1 + it.z * (1 - open));
    it.u = norm->gates_first ? it.x * it.silu : it.x;
    it.g = norm->gates_first ? it.dout : it.dout * it.silu;
    return it;
}

static line line_at(const tw_gated_norm *norm, const tw_call *call, int64_t row, int64_t group) {
    double squares = 0, pull = 0, size = 0, count = (double)norm->size;
    for (int64_t i = 0; i < norm->size; i++) {
        const element it = element_at(norm, call, (const int64_t[TW_MAX_RANK]){row, group, i});
        squares += it.u * it.u, pull += it.weight * it.g * it.u, size += fabs(it.weight * it.g * it.u);
    }
    return (line){true, 1 / sqrt(squares / count + norm->eps), pull / count, size / count};
}

/* Adds one row's share to the value, and to the size that its errors scale with. */
static void add_row(const tw_gated_norm *norm, int result, element it, line all, double *value, double *size) {
    const double n = it.u * all.rstd, du = all.rstd * (it.weight * it.g - n * all.rstd * all.pull);
    const double du_size = all.rstd * (fabs(it.weight * it.g) + fabs(n) * all.rstd * all.pull_size);
    double term = result == DWEIGHT ? it.g * n : n * it.weight * (norm->gates_first ? 1 : it.silu), bound = fabs(term);
    if (result == DX)
        term = du * (norm->gates_first ? it.silu : 1), bound = du_size * fabs(norm->gates_first ? it.silu : 1);
    if (result == DZ && norm->gates_first) term = du * it.x * it.slope, bound = du_size * fabs(it.x);
    if (result == DZ && !norm->gates_first)
        term = it.dout * it.weight * n * it.slope, bound = fabs(it.dout * it.weight * n);
    *value += term, *size += bound;
}

static tw_status reference(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    const tw_gated_norm *norm = task->detail;
    const tw_tensor tensor = tw_buffer_tensor(&task->buffers[result], call->variables);
    line *lines = TW_NEW(task->arena, line, call->variables[0] * norm->groups + 1);
    if (!lines) return task->arena->status;
    for (tw_sample *sample = samples; sample < samples + count; sample++) {
        int64_t index[TW_MAX_RANK + 1] = {0};
        tw_index_at(&tensor, sample->index, index + (result == DWEIGHT));
        double value = 0, size = 0;
        for (const int64_t end = result == DWEIGHT ? call->variables[0] : index[0] + 1; index[0] < end; index[0]++) {
            line *all = &lines[index[0] * norm->groups + index[1]];
            if (!all->is_known) *all = line_at(norm, call, index[0], index[1]);
            add_row(norm, result, element_at(norm, call, index), *all, &value, &size);
        }
        tw_store_sample(tensor.dtype, value, 0x1p-18 * size, sample);
    }
    return TW_OK;
}

static tw_status workload(tw_statement *statement, tw_workload *work) {
    work->fills[OUT].cost = work->fills[DX].cost = work->fills[DZ].cost = 16 * (double)statement->values[SIZE].integer;
    work->fills[DWEIGHT].cost = work->fills[DX].cost * (double)statement->values[ROWS].integer;
    return TW_OK;
}

const tw_schema tw_gated_norm_backward_schema = {
    TW_SCHEMA(gated_norm_backward, min_rows, rows),
    .help = "the gradients of Mamba-2's gated RMS norm for x, z and the weight",
    .positional = "dout, x, z, weight",
    .examples =
        (const char *const[]){"--rows 20 --size 640 --out", "--rows 30 --groups 3 --size 40 --norm-before-gate", NULL},
    .prepare = prepare,
    .op = &(const tw_operator){"gated_norm_backward", tw_gated_norm_assess, tw_gated_norm_lower,
                               tw_gated_norm_prepare_cpu, tw_task_explain},
    .reference = reference,
    .workload = workload,
};

TW_ENTRY_POINTS(gated_norm_backward)
TW_NAMED_REFERENCE_ENTRY_POINT(gated_norm_backward)
