#include "ops/softmax/softmax.h"

#include <float.h>
#include <math.h>

enum { DY, Y, OUT };

static const tw_parameter parameters[] = {TW_SOFTMAX_PARAMETERS(softmax_backward)};

static const tw_tensor_rule tensors[] = {
    [DY] = {TW_TENSOR(softmax_backward, dy), "dtype", "*shape", TW_ACTIVATION_TYPES, .may_be_output = true},
    [Y] = {TW_TENSOR(softmax_backward, y), "dtype", "*shape", .may_be_output = true},
    [OUT] = {TW_TENSOR(softmax_backward, out), "out_dtype", "*shape", .is_output = true, .like = "y"},
};

/* The sum of dy * y, or for the logarithm of dy. */
static tw_summary summarize(tw_spot at, uint32_t axes, int array) {
    (void)array;
    double sum = 0, magnitudes = 0;
    do {
        const double term = tw_read_at(&at, TW_DY, 0) * (at.normalization->variant ? 1 : tw_read_at(&at, TW_X, 0));
        sum += term, magnitudes += fabs(term);
    } while (tw_next_spot(&at, axes));
    return (tw_summary){{{sum, magnitudes * tw_sum_error((double)tw_volume_of(at.normalization, axes, NULL))}}};
}

static tw_estimate estimate(const tw_spot *at, const tw_summary *summary, int array) {
    (void)array;
    const double y = tw_read_at(at, TW_X, 0), dy = tw_read_at(at, TW_DY, 0);
    const tw_estimate sum = summary->items[0];
    if (!at->normalization->variant) {
        const double dx = y * (dy - sum.value);
        return (tw_estimate){dx, fabs(y) * sum.error + 2 * FLT_EPSILON * fabs(dx) + FLT_MIN};
    }
    const double dx = dy - exp(y) * sum.value, rounding = FLT_EPSILON * (4 + 2 * fmin(fabs(y), 100));
    return (tw_estimate){dx, exp(y) * sum.error + (exp(y) * rounding + 4 * FLT_MIN) * fabs(sum.value) +
                                 FLT_EPSILON * fabs(dx)};
}

TW_DECLARE_LEVELS(tw_cpu_rule, tw_softmax_backward_cpu);
static const tw_cpu_rule *cpu(void) { return TW_FOR_LEVEL(tw_softmax_backward_cpu); }

static void conclude(const tw_pass *pass, const tw_spot *line, tw_state *total) { (void)pass, (void)line, (void)total; }

static const tw_rule rule = {"softmax_backward", "softmax_backward.c", 6, cpu, conclude, summarize, estimate};

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    (void)statement;
    tw_normalization *normalization;
    TW_TRY(tw_softmax_open(task, &rule, Y, &normalization));
    normalization->state_words = 1;
    tw_normalization_place(normalization, task, TW_DY, DY, ~0U);
    return TW_OK;
}

const tw_schema tw_softmax_backward_schema = {
    TW_SCHEMA(softmax_backward, min_batch, batch),
    .help = "the gradient of softmax for x, from its result y and that one's gradient",
    .positional = "dy, y, axis",
    .examples = (const char *const[]){"--shape 64x1000", "--shape 4x96x56 --axis 1 --log --dtype bf16", NULL},
    .prepare = prepare,
    .op = &(const tw_operator)TW_NORMALIZE_OPERATOR("softmax_backward"),
    .reference = tw_normalize_sample,
};

TW_ENTRY_POINTS(softmax_backward)
TW_REFERENCE_ENTRY_POINT(softmax_backward, OUT)
