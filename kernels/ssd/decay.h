/* How a state fades: over one token, and over the tokens of a chunk. */
#ifndef TW_SSD_DECAY_H
#define TW_SSD_DECAY_H

#include "ssd/inputs.h"

/* exp(x) = kept + change. Near one, a single float would hold few of the decay's digits, and its error would add up
 * over the thousands of tokens that such a state remembers. */
typedef struct {
    float kept, change;
} decay;

TW_DEVICE decay decay_of(float x) {
    float series = 1;
    TW_UNROLL
    for (int n = 5; n > 1; n--) series = tw_fma(series, x * (1.0f / (float)n), 1.0f);
    const decay slow = {1, series * x}, fast = {tw_exp2(x * LOG2_E), 0};
    return tw_abs(x) < 0.125f ? slow : fast;
}

/* state = state * by + added. Returns what rounding lost, which a long sum adds next time, times by.kept (Kahan). */
TW_DEVICE float decay_and_add(float *state, decay by, float added) {
    const float old = *state, gain = tw_fma(by.change, old, added);
    *state = tw_fma(by.kept, old, gain);
    return gain - tw_fma(-by.kept, old, *state);
}

#ifdef CHUNK

/* With s the steps and e the running sum of s * a * log2(e), a chunk has tables with a float for each token. */
enum {
    EXPONENTS,  /* e[j], but for its remainder */
    STEPS,      /* s[j] */
    INHERITED,  /* 2^e[j]: what is left of the incoming state at token j */
    BEQUEATHED, /* s[j] * 2^(e[last] - e[j]): token j's share of the outgoing state */
    REMAINDERS, /* of e[j] */
    TABLES,
    TABLE_BYTES = 4 * CHUNK,
    LANE_TOKENS = (CHUNK + TW_WAVE_SIZE - 1) / TW_WAVE_SIZE,
};

/* Large steps take e into the thousands, where a float is too coarse for the differences that small steps make, but in
 * bf16. So e comes in two parts: multiples of 2^-10, whose sums are exact, and small remainders. */
enum { HAS_REMAINDERS = DTYPE != TW_BF16 };

/* A wave reads one head's dt for the chunk at `token`, each lane for LANE_TOKENS neighbours. */
TW_DEVICE void read_dt(const tw_args *args, int row, int token, int head, float *dt) {
    TW_UNROLL
    for (int i = 0; i < LANE_TOKENS; i++)
        dt[i] = read_real(args, DT, row, token + LANE_TOKENS * tw_lane() + i, head, 0);
}

/* Replaces each token's value by the sum up to it, and returns the chunk's. */
TW_DEVICE float sum_over_tokens(float *values) {
    TW_UNROLL
    for (int i = 1; i < LANE_TOKENS; i++) values[i] += values[i - 1];
    const float own = values[LANE_TOKENS - 1], through = tw_running_sum(own);
    TW_UNROLL
    for (int i = 0; i < LANE_TOKENS - 1; i++) values[i] = through - (own - values[i]);
    values[LANE_TOKENS - 1] = through;
    return tw_from_lane(through, TW_WAVE_SIZE - 1);
}

/* Gives the lane's entries of each table. Tokens from `tokens` on take no step. One token's exponent is cut where its
 * decay is zero anyway, so that it cannot swamp the later ones in the running sum. */
TW_DEVICE void tabulate_decays(const tw_args *args, const float *dt, float bias, float a, int tokens,
                               float entries[TABLES][LANE_TOKENS]) {
    float *exponents = entries[EXPONENTS], *remainders = entries[REMAINDERS], *steps = entries[STEPS];
    TW_UNROLL
    for (int i = 0; i < LANE_TOKENS; i++) {
        tw_u32 mask = LANE_TOKENS * tw_lane() + i < tokens ? ~0u : 0; /* a branch would run the tokens one by one */
        float step = step_of(args, dt[i] + bias);
        float exponent = tw_bits_f32(tw_f32_bits(tw_maximum(step * a * LOG2_E, -128.0f)) & mask);
        steps[i] = tw_bits_f32(tw_f32_bits(step) & mask);
        exponents[i] = HAS_REMAINDERS ? exponent + 0x1.8p13f - 0x1.8p13f : exponent;
        remainders[i] = HAS_REMAINDERS ? exponent - exponents[i] : 0;
    }
    const float last = sum_over_tokens(exponents), last_remainder = HAS_REMAINDERS ? sum_over_tokens(remainders) : 0;
    TW_UNROLL
    for (int i = 0; i < LANE_TOKENS; i++) {
        float before = exponents[i], after = last - exponents[i];
        if (HAS_REMAINDERS) before += remainders[i], after += last_remainder - remainders[i];
        entries[INHERITED][i] = tw_exp2(before);
        entries[BEQUEATHED][i] = steps[i] * tw_exp2(after);
    }
}

/* f16 spans only 2^-14 to 2^16. An operand that may not fit is rounded in a *unit*: the power of two that brings its
 * largest value to 2^13. */
enum { HAS_UNITS = DTYPE == TW_F16 };

/* A NaN or an infinity must not reach other values through their unit. */
TW_DEVICE float finite_larger(float largest, float value) {
    return tw_abs(value) < tw_bits_f32(0x7f800000) ? tw_maximum(largest, tw_abs(value)) : largest;
}

TW_DEVICE float unit_for(float largest) {
    return tw_maximum(tw_bits_f32(tw_f32_bits(largest) & 0x7f800000) * 0x1p-13f, 0x1p-80f);
}

#endif
#endif
