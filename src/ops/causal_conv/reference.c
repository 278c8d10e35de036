/* The causal convolution and its gradients in float64. Tokens count from a sequence's first, and its state's are
 * negative. */
#include "ops/causal_conv/causal_conv.h"
#include "ops/sample.h"

#include <math.h>

/* One channel of one sequence. */
typedef struct line {
    const tw_causal_conv *conv;
    const tw_call *call;
    tw_sequence sequence;
    int64_t channel;
} line;

/* A sum, and the size of what its rounding errors scale with. */
typedef struct sum {
    double value, size;
} sum;

static double element(const line *at, int buffer, int64_t i, int64_t j, int64_t k) {
    return i < 0 ? 0 : tw_buffer_element(at->conv->buffers, buffer, at->call, (const int64_t[TW_MAX_RANK]){i, j, k});
}

static int64_t length_of(const line *at) { return at->sequence.end - at->sequence.begin; }

static double input(const line *at, int64_t t) {
    return t < 0 ? element(at, INITIAL_STATES, at->sequence.read_slot, at->channel, at->conv->kept + t)
                 : element(at, X, at->sequence.row, at->sequence.begin + t, at->channel);
}

static void add(sum *to, double factor, sum term) {
    to->value += factor * term.value;
    to->size += fabs(factor) * term.size;
}

static sum exactly(double value) { return (sum){value, fabs(value)}; }

static sum before_silu(const line *at, int64_t t) {
    sum total = exactly(element(at, BIAS, at->channel, 0, 0));
    for (int64_t k = 0; k < at->conv->width; k++)
        add(&total, element(at, WEIGHT, at->channel, k, 0), exactly(input(at, t - (at->conv->width - 1) + k)));
    return total;
}

static sum output(const line *at, int64_t t) {
    const sum it = before_silu(at, t);
    return at->conv->silu ? (sum){it.value / (1 + exp(-it.value)), it.size} : it;
}

/* The gradient of the sum at token t. */
static sum slope(const line *at, int64_t t) {
    const double dout = element(at, DOUT, at->sequence.row, at->sequence.begin + t, at->channel);
    if (!at->conv->silu) return exactly(dout);
    const sum it = before_silu(at, t);
    const double open = 1 / (1 + exp(-it.value));
    return (sum){dout * open * (1 + it.value * (1 - open)), fabs(dout) * (1 + it.size)};
}

static sum input_gradient(const line *at, int64_t t) {
    const int64_t in_final = at->conv->kept - (length_of(at) - t);
    sum total = exactly(in_final < 0 ? 0 : element(at, D_FINAL_STATES, at->sequence.write_slot, at->channel, in_final));
    for (int64_t k = 0, reader = t + at->conv->width - 1; k < at->conv->width; k++, reader--)
        if (reader >= 0 && reader < length_of(at))
            add(&total, element(at, WEIGHT, at->channel, k, 0), slope(at, reader));
    return total;
}

static sum sample_at(line *at, int result, const int64_t *index) {
    const tw_causal_conv *conv = at->conv;
    const bool of_token = result == OUT || result == DX, of_filter = result == DWEIGHT || result == DBIAS;
    const bool is_own = of_token ? !conv->is_packed : result == D_INITIAL_STATES;
    sum total = {0, 0};
    at->channel = index[of_token ? 2 : !of_filter];
    for (int64_t i = is_own ? index[0] : 0; i < at->call->variables[TW_SEQUENCES]; i++) {
        at->sequence = tw_find_sequence(conv->buffers, CU_SEQLENS, at->call, i);
        const int64_t token = index[1] - at->sequence.begin;
        if (of_token && token >= 0 && token < length_of(at))
            return result == OUT ? output(at, token) : input_gradient(at, token);
        if (result == D_INITIAL_STATES) return input_gradient(at, index[2] - conv->kept);
        if (result == FINAL_STATES && at->sequence.write_slot == index[0])
            return (sum){input(at, length_of(at) - conv->kept + index[2]), 0};
        for (int64_t t = 0; of_filter && t < length_of(at); t++)
            add(&total, result == DBIAS ? 1 : input(at, t - (conv->width - 1) + index[1]), slope(at, t));
    }
    if (result == FINAL_STATES && at->call->buffers[result])
        total.value = element(at, result, index[0], index[1], index[2]);
    return total;
}

tw_status tw_causal_conv_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples,
                                size_t count) {
    const tw_tensor tensor = tw_buffer_tensor(&task->buffers[result], call->variables);
    line at = {task->detail, .call = call};
    for (tw_sample *sample = samples; sample < samples + count; sample++) {
        int64_t index[TW_MAX_RANK] = {0};
        tw_index_at(&tensor, sample->index, index);
        const sum it = sample_at(&at, result, index);
        tw_store_sample(tensor.dtype, it.value, 0x1p-19 * it.size, sample);
    }
    return TW_OK;
}
