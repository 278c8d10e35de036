/* What the causal convolution's kernels share. A thread takes RUN channels through a chunk of tokens, with the filters
 * and the last WIDTH inputs in its registers. It reads TOGETHER tokens before it uses any.
 *
 * Tokens count from their sequence's first, and the initial state's are negative. */
#ifndef TW_CAUSAL_CONV_WINDOW_H
#define TW_CAUSAL_CONV_WINDOW_H

#include "ssd/chunks.h"

#define EACH_CHANNEL(i) \
    TW_UNROLL \
    for (int i = 0; i < RUN; i++)
#define EACH_TAP(k) \
    TW_UNROLL \
    for (int k = 0; k < WIDTH; k++)

/* Oldest first. */
typedef struct {
    float at[WIDTH][RUN];
} window;

typedef struct {
    int channel, line; /* the second is a chunk, or a part that takes every args->lines-th one */
    window weights;
    float bias[RUN];
} filters;

typedef struct {
    token_range tokens;
    int sequence, length;
    int first; /* of the chunk, which is not in use unless it is 0 or below `length` */
} span;

/* False in the threads that are left over. */
TW_DEVICE bool read_filters(const tw_args *args, filters *f) {
    const tw_u32 item = (tw_u32)tw_block() * TW_THREADS + tw_thread();
    f->channel = RUN * (HAS_TOKENS_FIRST ? item / args->lines : item % args->runs);
    f->line = HAS_TOKENS_FIRST ? item % args->lines : item / args->runs;
    const int run = tw_least(WEIGHT.vector, WIDTH & -WIDTH);
    EACH_CHANNEL(i) {
        TW_UNROLL
        for (int k = 0; k < WIDTH; k += run) {
            const tw_bytes taps = read_run(WEIGHT, place_of(args, WEIGHT, f->channel + i, k, 0, 0), run);
            TW_UNROLL
            for (int j = 0; j < run; j++) f->weights.at[k + j][i] = tw_unpack(WEIGHT.dtype, taps, j);
        }
        f->bias[i] = read_real(args, BIAS, f->channel + i, 0, 0, 0);
    }
    return item < (tw_u32)args->lines * args->runs;
}

TW_DEVICE span span_of(const tw_args *args, int number) {
    span s;
    s.sequence = sequence_of_chunk(args, number);
    s.tokens = tokens_of(args, s.sequence);
    s.length = (int)(s.tokens.end - s.tokens.begin);
    s.first = (number - first_chunk(args, s.sequence)) * CHUNK;
    return s;
}

TW_DEVICE bool is_in_use(const tw_args *args, span s) {
    return s.sequence < args->sequences && (s.first == 0 || (s.first > 0 && s.first < s.length));
}

/* Zeros outside the sequence. */
TW_DEVICE tw_bytes read_token(const tw_args *args, tw_view view, span s, int token, int channel) {
    const tw_place from = place_of(args, view, s.tokens.row, s.tokens.begin + tw_most(token, 0), channel, 0);
    return tw_read_global(from.at, RUN * view.bytes, token >= 0 && token < s.length);
}

TW_DEVICE void write_token(const tw_args *args, tw_view view, span s, int token, int channel, const float *values,
                           bool valid) {
    const tw_place to = place_of(args, view, s.tokens.row, s.tokens.begin + tw_most(token, 0), channel, 0);
    tw_write_global(to.at, tw_pack(view.dtype, values, RUN), RUN * view.bytes, valid);
}

TW_DEVICE void read_input(const tw_args *args, span s, int token, int channel, float *values) {
    const tw_bytes data = read_token(args, X, s, token, channel);
    EACH_CHANNEL(i) values[i] = tw_unpack(X.dtype, data, i);
    if (!HAS_INITIAL_STATES || token >= 0) return;
    const tw_index slot = read_slot_of(args, s.sequence);
    EACH_CHANNEL(i) values[i] = read_real(args, INITIAL_STATES, slot, channel + i, args->kept + token, 0);
}

/* The inputs before the chunk. */
TW_DEVICE void open_window(const tw_args *args, span s, int channel, window *x) {
    EACH_TAP(k) if (k > 0) read_input(args, s, s.first - WIDTH + k, channel, x->at[k]);
}

/* Makes room for the newest. */
TW_DEVICE void slide(window *w) { EACH_TAP(k) EACH_CHANNEL(i) if (k > 0) w->at[k - 1][i] = w->at[k][i]; }

TW_DEVICE void convolve(const filters *f, window *x, tw_bytes newest, float *sums) {
    slide(x);
    EACH_CHANNEL(i) {
        x->at[WIDTH - 1][i] = tw_unpack(X.dtype, newest, i);
        sums[i] = f->bias[i];
        EACH_TAP(k) sums[i] = tw_fma(f->weights.at[k][i], x->at[k][i], sums[i]);
    }
}

/* The lines share out the tokens of no sequence. */
TW_DEVICE void zero_unused_tokens(const tw_args *args, tw_view view, const filters *f) {
    if (!HAS_CU_SEQLENS) return;
    const token_range used = used_tokens(args);
    const tw_i64 unused = used.begin + (args->length - used.end);
    for (tw_i64 i = f->line; i < unused; i += args->lines) {
        const tw_index token = (tw_index)(i < used.begin ? i : i - used.begin + used.end);
        tw_write_global(place_of(args, view, 0, token, f->channel, 0).at, tw_word(0), RUN * view.bytes, true);
    }
}

#endif
