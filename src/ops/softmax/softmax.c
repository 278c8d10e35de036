#include "ops/softmax/softmax.h"

#include "core/integer.h"

#include <float.h>
#include <math.h>

enum { X, OUT };

static const tw_parameter parameters[] = {TW_SOFTMAX_PARAMETERS(softmax)};

static const tw_tensor_rule tensors[] = {
    [X] = {TW_TENSOR(softmax, x), "dtype", "*shape", .may_be_output = true,
           .fill = {.spread = 3, .has_specials = true}},
    [OUT] = {TW_TENSOR(softmax, out), "out_dtype", "*shape", .is_output = true, .like = "x"},
};

/* The greatest element, and the sum of exp(x - greatest). */
static tw_summary summarize(tw_spot at, uint32_t axes, int array) {
    (void)array;
    tw_estimate greatest = {-INFINITY, 0}, sum = {0, 0};
    do greatest.value = fmax(greatest.value, tw_input_at(&at).value);
    while (tw_next_spot(&at, axes));
    do {
        const tw_estimate x = tw_input_at(&at);
        const double term = exp(x.value - greatest.value);
        sum.value += term;
        if (term > 0) sum.error += term * (expm1(x.error) + 2 * FLT_EPSILON * (greatest.value - x.value));
    } while (tw_next_spot(&at, axes));
    sum.error += sum.value * 2 * tw_sum_error((double)tw_volume_of(at.normalization, axes, NULL));
    return (tw_summary){{greatest, sum}};
}

static tw_estimate estimate(const tw_spot *at, const tw_summary *summary, int array) {
    (void)array;
    const tw_estimate x = tw_input_at(at), sum = summary->items[1];
    const double logarithm = x.value - summary->items[0].value - log(sum.value);
    const double error = x.error + sum.error / sum.value + 2 * FLT_EPSILON * (2 + fabs(logarithm));
    if (at->normalization->variant) return (tw_estimate){logarithm, error};
    return (tw_estimate){exp(logarithm), exp(logarithm) > 0 ? exp(logarithm) * expm1(error) + 4 * FLT_MIN : 0};
}

TW_DECLARE_LEVELS(tw_cpu_rule, tw_softmax_cpu);
static const tw_cpu_rule *cpu(void) { return TW_FOR_LEVEL(tw_softmax_cpu); }

static void conclude(const tw_pass *pass, const tw_spot *line, tw_state *total) {
    (void)line;
    total->words[1] = pass->of.variant ? logf(total->words[1]) : 1 / total->words[1];
}

const tw_rule tw_softmax_rule = {"softmax", "softmax.c", 10, cpu, conclude, summarize, estimate};

tw_status tw_softmax_open(tw_task *task, const tw_rule *rule, int x, tw_normalization **normalization) {
    const tw_value *values = task->statement->values;
    const int rank = (int)tw_max(values[TW_SOFTMAX_SHAPE].count, 1), axis = (int)values[TW_SOFTMAX_AXIS].integer;
    if (axis < -rank || axis >= rank)
        return tw_fail(TW_INVALID_ARGUMENT, "axis is %d, but %s has %d axes", axis, task->buffers[x].name,
                       values[TW_SOFTMAX_SHAPE].count);
    tw_normalization *made = *normalization = tw_normalization_open(task, x, -1, 0, 0);
    if (!made) return task->arena->status;
    made->rule = rule;
    made->state_words = 2;
    made->variant = (int)values[TW_SOFTMAX_LOG].integer;
    made->reduced = 1U << (axis + rank) % rank;
    tw_normalization_place(made, task, TW_OUT, x + 1, ~0U);
    return tw_normalization_check(made);
}

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    (void)statement;
    tw_normalization *normalization;
    return tw_softmax_open(task, &tw_softmax_rule, X, &normalization);
}

const tw_schema tw_softmax_schema = {
    TW_SCHEMA(softmax, min_batch, batch),
    .help = "exponentials that sum to one along an axis",
    .positional = "x, axis",
    .examples = (const char *const[]){"--shape 64x1000", "--shape 4x96x56 --axis 1 --log --dtype bf16", NULL},
    .prepare = prepare,
    .op = &(const tw_operator)TW_NORMALIZE_OPERATOR("softmax"),
    .reference = tw_normalize_sample,
};

TW_ENTRY_POINTS(softmax)
TW_REFERENCE_ENTRY_POINT(softmax, OUT)
