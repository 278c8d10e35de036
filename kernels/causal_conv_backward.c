/* The causal convolution's gradients, in one pass. With g the gradient of the sum, which is worked out again for silu:
 *
 *     dx[t - (WIDTH - 1)] = the sum over k of weight[k] g[t - k]
 *     dweight[k]         += g[t] x[t - (WIDTH - 1) + k]
 *
 * So a chunk goes on for WIDTH - 1 tokens past its own. A thread leaves its sums for the filters in PARTS. The final
 * states' gradient lies in FINAL_STATES. */
#include "causal_conv/window.h"

typedef struct {
    window weights;
    float bias[RUN];
} filter_sums;

/* Adds the final state's share, and stores the gradient of an input or of the initial state. */
TW_DEVICE void write_gradient(const tw_args *args, span s, int token, int channel, float *dx) {
    const bool is_own = token >= s.first && token < tw_least(s.first + CHUNK, s.length);
    if (HAS_FINAL_STATES && token >= s.length - args->kept) {
        const tw_index slot = write_slot_of(args, s.sequence), place = args->kept - (s.length - token);
        EACH_CHANNEL(i) dx[i] += read_real(args, FINAL_STATES, slot, channel + i, place, 0);
    }
    write_token(args, DX, s, token, channel, dx, is_own);
    if (HAS_D_INITIAL_STATES && token < 0 && s.first == 0)
        EACH_CHANNEL(i) write_real(args, D_INITIAL_STATES, s.sequence, channel + i, args->kept + token, 0, dx[i]);
}

TW_DEVICE void differentiate(const tw_args *args, const filters *f, span s, filter_sums *sums) {
    window x, g;
    open_window(args, s, f->channel, &x);
    EACH_TAP(k) EACH_CHANNEL(i) g.at[k][i] = 0;
    const int end = tw_least(s.first + CHUNK, s.length);
    TW_NO_UNROLL
    for (int first = s.first; first < end + WIDTH - 1; first += TOGETHER) {
        tw_bytes inputs[TOGETHER], douts[TOGETHER];
        TW_UNROLL
        for (int t = 0; t < TOGETHER; t++) {
            inputs[t] = read_token(args, X, s, first + t, f->channel);
            douts[t] = read_token(args, DOUT, s, first + t, f->channel);
        }
        TW_UNROLL
        for (int t = 0; t < TOGETHER; t++) {
            float sum[RUN], dx[RUN];
            convolve(f, &x, inputs[t], sum);
            slide(&g);
            EACH_CHANNEL(i) {
                const float open = tw_sigmoid(sum[i]), dout = tw_unpack(DOUT.dtype, douts[t], i);
                const float slope = SILU && first + t < s.length ? dout * open * tw_fma(sum[i], 1 - open, 1) : dout;
                g.at[WIDTH - 1][i] = slope;
                dx[i] = 0;
                EACH_TAP(k) dx[i] = tw_fma(f->weights.at[k][i], g.at[WIDTH - 1 - k][i], dx[i]);
                if (first + t >= end) continue;
                sums->bias[i] += slope;
                EACH_TAP(k) sums->weights.at[k][i] = tw_fma(slope, x.at[k][i], sums->weights.at[k][i]);
            }
            write_gradient(args, s, first + t - (WIDTH - 1), f->channel, dx);
        }
    }
    for (int token = -args->kept; HAS_D_INITIAL_STATES && s.first == 0 && token <= -WIDTH; token++) {
        float unread[RUN] = {0};
        write_gradient(args, s, token, f->channel, unread);
    }
}

TW_KERNEL(causal_conv_backward) {
    tw_follow_predecessor();
    filters f;
    if (!read_filters(args, &f)) return;
    zero_unused_tokens(args, DX, &f);
    filter_sums sums = {{{{0}}}, {0}};
    TW_NO_UNROLL
    for (int number = f.line; number < args->chunks; number += args->lines) {
        const span s = span_of(args, number);
        if (is_in_use(args, s)) differentiate(args, &f, s, &sums);
    }
    EACH_CHANNEL(i) {
        const tw_index channel = f.channel + i;
        EACH_TAP(k) write_real(args, PARTS, f.line, channel * WIDTH + k, 0, 0, sums.weights.at[k][i]);
        write_real(args, PARTS, f.line, (tw_index)args->runs * RUN * WIDTH + channel, 0, 0, sums.bias[i]);
    }
}
