/* The causal convolution and its gradients on the CPU. A thread takes LANES channels through whole sequences, a tile of
 * tokens at a time and in f32. For the gradients it takes all the sequences, so that the filters' sums are its own. */
#include "core/integer.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"
#include "ops/causal_conv/causal_conv.h"

#include <string.h>

enum { LANES = 256, TOKENS_OF_TILE = 24, TILE_ROWS = TOKENS_OF_TILE + 2 * MOST_WIDTH };

typedef float row[LANES];

typedef struct job {
    const tw_causal_conv *conv;
    int max_workers;
    const tw_call *call; /* in a run's copy */
} job;

typedef struct strip {
    const tw_causal_conv *conv;
    const tw_call *call;
    tw_sequence sequence;
    int64_t length, channel, channels;
    row weights[MOST_WIDTH], bias;
    row x[TILE_ROWS], sums[TILE_ROWS], slopes[TILE_ROWS], dout[TILE_ROWS];
    double dweights[MOST_WIDTH + 1][LANES]; /* and the bias's */
} strip;

static tw_matrix of_rows(row *rows) { return (tw_matrix){rows, TW_F32, LANES, 1}; }

/* As (token, channel), for tensors that have the channels first. */
static tw_matrix turned(tw_matrix it) { return (tw_matrix){it.data, it.dtype, it.column_stride, it.row_stride}; }

static tw_matrix tokens_of(const strip *s, int buffer, int64_t token) {
    const int64_t corner[] = {s->sequence.row, s->sequence.begin + token, s->channel};
    return tw_buffer_matrix(s->conv->buffers, buffer, s->call, corner, 1);
}

static tw_matrix state_of(const strip *s, int buffer, int64_t slot, int64_t token) {
    return turned(tw_buffer_matrix(s->conv->buffers, buffer, s->call, (const int64_t[]){slot, s->channel, token}, 1));
}

static tw_matrix filters_of(const strip *s, int buffer) {
    return turned(tw_buffer_matrix(s->conv->buffers, buffer, s->call, (const int64_t[]){s->channel, 0}, 0));
}

static void multiply_add(float *restrict to, const float *restrict a, const float *restrict b) {
    for (int i = 0; i < LANES; i++) to[i] += a[i] * b[i];
}

/* sums[t] += the sum over k of weights[k] * from[t + k], by the depthwise convolution's kernel. */
static void add_taps(strip *s, int64_t count, row *from) {
    int64_t rows[TILE_ROWS], taps[MOST_WIDTH];
    for (int64_t t = 0; t < count; t++) rows[t] = t * LANES;
    for (int64_t k = 0; k < s->conv->width; k++) taps[k] = k * LANES;
    const tw_cpu_kernels *kernels = TW_FOR_LEVEL(tw_cpu_kernels);
    kernels->multiply_f32.by_form[TW_FORM_LANES](
        &(tw_product){count, LANES, &(tw_run){0, s->conv->width}, 1, from, rows, taps, s->weights, LANES,
                      kernels->panel_bytes / (int64_t)sizeof(float), s->sums, rows, .accumulates = true});
}

static void through_silu(float *restrict gradient, const float *restrict sum, const float *restrict sigmoid) {
    for (int i = 0; i < LANES; i++) gradient[i] *= sigmoid[i] * (1 + sum[i] * (1 - sigmoid[i]));
}

static void apply(tw_operation operation, int64_t rows, row *to, row *from) {
    TW_FOR_LEVEL(tw_cpu_kernels)->apply_f32(operation, rows * LANES, to, (const tw_argument[3]){{from, 1}});
}

/* Tokens count from the sequence's first, and the initial state's are negative. Others are zeros. */
static void read_inputs(const strip *s, int64_t first, int64_t count, row *to) {
    const int64_t kept = s->conv->kept, end = tw_min(first + count, s->length);
    const int64_t oldest = tw_max(first, -kept), own = tw_max(first, 0);
    memset(to, 0, (size_t)count * sizeof *to);
    if (s->sequence.read_slot >= 0 && oldest < tw_min(end, 0))
        tw_matrix_copy(tw_min(end, 0) - oldest, s->channels, of_rows(to + (oldest - first)),
                       state_of(s, INITIAL_STATES, s->sequence.read_slot, kept + oldest));
    if (own < end) tw_matrix_copy(end - own, s->channels, of_rows(to + (own - first)), tokens_of(s, X, own));
}

static void convolve(strip *s, int64_t first, int64_t count) {
    const int64_t width = s->conv->width;
    read_inputs(s, first - (width - 1), count + width - 1, s->x);
    for (int64_t t = 0; t < count; t++) memcpy(s->sums[t], s->bias, sizeof(row));
    add_taps(s, count, s->x);
}

static void run_forward(strip *s) {
    const int64_t kept = s->conv->kept;
    for (int64_t first = 0; first < s->length; first += TOKENS_OF_TILE) {
        const int64_t count = tw_min(TOKENS_OF_TILE, s->length - first);
        convolve(s, first, count);
        if (s->conv->silu) apply(TW_OP_SILU, count, s->sums, s->sums);
        tw_matrix_copy(count, s->channels, tokens_of(s, OUT, first), of_rows(s->sums));
    }
    for (int64_t first = 0; first < kept && s->sequence.write_slot >= 0; first += TOKENS_OF_TILE) {
        const int64_t count = tw_min(TOKENS_OF_TILE, kept - first);
        read_inputs(s, s->length - kept + first, count, s->x);
        tw_matrix_copy(count, s->channels, state_of(s, FINAL_STATES, s->sequence.write_slot, first), of_rows(s->x));
    }
}

/* Leaves the gradients of `count` tokens' sums in `slopes`. The first `own` add to the filters'. */
static void find_slopes(strip *s, int64_t first, int64_t count, int64_t own) {
    const int64_t width = s->conv->width;
    row *dout = s->dout, dweights[MOST_WIDTH + 1] = {0};
    convolve(s, first, count);
    tw_matrix_copy(count, s->channels, of_rows(dout), tokens_of(s, DOUT, first));
    if (s->conv->silu) apply(TW_OP_SIGMOID, count, s->slopes, s->sums);
    for (int64_t t = 0; t < count; t++) {
        if (s->conv->silu) through_silu(dout[t], s->sums[t], s->slopes[t]);
        memcpy(s->slopes[t], dout[t], sizeof(row));
        if (t >= own) continue;
        for (int64_t k = 0; k < width; k++) multiply_add(dweights[k], dout[t], s->x[t + k]);
        for (int i = 0; i < LANES; i++) dweights[width][i] += dout[t][i];
    }
    for (int64_t k = 0; k <= width; k++)
        for (int i = 0; i < LANES; i++) s->dweights[k][i] += dweights[k][i];
}

/* Of tokens that are all the state's, or all the sequence's. */
static void differentiate(strip *s, int64_t first, int64_t count, tw_matrix to) {
    const int64_t width = s->conv->width, kept = s->conv->kept;
    const int64_t begin = tw_max(first, 0), end = tw_min(first + count + width - 1, s->length);
    const int64_t in_final = tw_max(first, s->length - kept);
    if (begin < end) find_slopes(s, begin, end - begin, first < 0 ? 0 : count);
    memset(s->sums, 0, (size_t)count * sizeof(row));
    if (s->sequence.write_slot >= 0 && in_final < first + count)
        tw_matrix_copy(first + count - in_final, s->channels, of_rows(s->sums + (in_final - first)),
                       state_of(s, D_FINAL_STATES, s->sequence.write_slot, in_final - (s->length - kept)));
    for (int64_t t = 0; t < count; t++)
        for (int64_t k = 0, reader = first + t + width - 1; k < width; k++, reader--)
            if (reader >= begin && reader < end) multiply_add(s->sums[t], s->weights[k], s->slopes[reader - begin]);
    tw_matrix_copy(count, s->channels, to, of_rows(s->sums));
}

static void run_backward(strip *s, int64_t sequence) {
    const int64_t kept = s->conv->buffers[D_INITIAL_STATES].tensor.dtype ? s->conv->kept : 0;
    for (int64_t first = -kept; first < 0; first += TOKENS_OF_TILE)
        differentiate(s, first, tw_min(TOKENS_OF_TILE, -first), state_of(s, D_INITIAL_STATES, sequence, kept + first));
    for (int64_t first = 0; first < s->length; first += TOKENS_OF_TILE)
        differentiate(s, first, tw_min(TOKENS_OF_TILE, s->length - first), tokens_of(s, DX, first));
}

static tw_matrix biases_of(const strip *s, int buffer) {
    return tw_buffer_matrix(s->conv->buffers, buffer, s->call, &s->channel, 0);
}

static void run_strip(void *context, int64_t item, int worker) {
    const job *j = context;
    const tw_causal_conv *conv = j->conv;
    const int64_t strips = tw_ceil_div(conv->channels, LANES);
    const int64_t end = conv->is_backward ? j->call->variables[TW_SEQUENCES] : item / strips + 1;
    strip *s = (strip *)j->call->workspace + worker;
    s->conv = conv, s->call = j->call, s->channel = item % strips * LANES;
    s->channels = tw_min(LANES, conv->channels - s->channel);
    memset(s->weights, 0, sizeof s->weights), memset(s->bias, 0, sizeof s->bias);
    if (conv->is_backward) memset(s->dweights, 0, sizeof s->dweights), memset(s->dout, 0, sizeof s->dout);
    tw_matrix_copy(conv->width, s->channels, of_rows(s->weights), filters_of(s, WEIGHT));
    if (conv->buffers[BIAS].tensor.dtype) tw_matrix_copy(1, s->channels, of_rows(&s->bias), biases_of(s, BIAS));
    for (int64_t sequence = item / strips; sequence < end; sequence++) {
        s->sequence = tw_find_sequence(conv->buffers, CU_SEQLENS, j->call, sequence);
        s->length = s->sequence.end - s->sequence.begin;
        if (conv->is_backward) run_backward(s, sequence);
        if (!conv->is_backward) run_forward(s);
    }
    if (!conv->is_backward) return;
    tw_matrix_copy(conv->width, s->channels, filters_of(s, DWEIGHT), (tw_matrix){s->dweights, TW_F64, LANES, 1});
    if (conv->buffers[DBIAS].tensor.dtype)
        tw_matrix_copy(1, s->channels, biases_of(s, DBIAS), (tw_matrix){s->dweights[conv->width], TW_F64, LANES, 1});
}

static void run_job(const void *state, const tw_call *call) {
    job j = *(const job *)state;
    const int64_t rounds = j.conv->is_backward ? 1 : call->variables[TW_SEQUENCES];
    j.call = call;
    tw_cpu_parallel_for(rounds * tw_ceil_div(j.conv->channels, LANES), j.max_workers, run_strip, &j);
    tw_zero_unused_tokens(j.conv->buffers, CU_SEQLENS, call, j.conv->is_backward ? DX : OUT);
}

tw_status tw_causal_conv_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *cpu_job) {
    job *j = TW_NEW(task->arena, job, 1);
    if (!j) return task->arena->status;
    *j = (job){task->detail, .max_workers = max_threads};
    *cpu_job = (tw_cpu_job){"strips", (size_t)max_threads * sizeof(strip), j, .run = run_job};
    return TW_OK;
}
