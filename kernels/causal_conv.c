/* The causal convolution, for prompts and for decoding. A sequence's first chunk is alone in reading its initial state,
 * so it also writes the final one, which may be the same memory. */
#include "causal_conv/window.h"

/* Oldest first, so that a state can move up in place. */
TW_DEVICE void write_final_state(const tw_args *args, span s, int channel) {
    const tw_index slot = write_slot_of(args, s.sequence);
    for (int first = 0; first < args->kept; first += WIDTH) {
        window kept;
        EACH_TAP(k) read_input(args, s, s.length - args->kept + first + k, channel, kept.at[k]);
        EACH_TAP(k) EACH_CHANNEL(i) write_real(args, FINAL_STATES, slot, channel + i, first + k, 0, kept.at[k][i]);
    }
}

TW_KERNEL(causal_conv) {
    tw_follow_predecessor();
    filters f;
    if (!read_filters(args, &f)) return;
    zero_unused_tokens(args, OUT, &f);
    const span s = span_of(args, f.line);
    if (!is_in_use(args, s)) return;
    window x;
    open_window(args, s, f.channel, &x);
    TW_NO_UNROLL
    for (int first = s.first; first < tw_least(s.first + CHUNK, s.length); first += TOGETHER) {
        tw_bytes inputs[TOGETHER];
        TW_UNROLL
        for (int t = 0; t < TOGETHER; t++) inputs[t] = read_token(args, X, s, first + t, f.channel);
        TW_UNROLL
        for (int t = 0; t < TOGETHER; t++) {
            float out[RUN];
            convolve(&f, &x, inputs[t], out);
            EACH_CHANNEL(i) if (SILU) out[i] = tw_silu(out[i]);
            write_token(args, OUT, s, first + t, f.channel, out, first + t < s.length);
        }
    }
    if (HAS_FINAL_STATES && s.first == 0) write_final_state(args, s, f.channel);
}
