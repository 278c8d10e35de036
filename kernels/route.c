/* Top-k routing. A wave takes a token, and each of its lanes HELD experts. It finds the best that is left, TOP_K times.
 *
 * LOGITS: (token, expert).  BIAS: (expert).  CHOICES, WEIGHTS: (token, rank). */
#include "tile/api.h"

enum { KEPT = (TOP_K + TW_WAVE_SIZE - 1) / TW_WAVE_SIZE }; /* of the chosen, in a lane */

/* Rises with the value. NaN comes below every number, and only an expert that cannot be chosen has zero. */
TW_DEVICE tw_u32 key_of(float value) {
    const tw_u32 bits = tw_f32_bits(value + 0.0f);
    return value != value ? 1 : bits >> 31 ? ~bits : bits | 0x80000000;
}

TW_KERNEL(route) {
    const tw_index token = (tw_index)tw_block() * (TW_THREADS / TW_WAVE_SIZE) + tw_wave();
    float logits[HELD], scores[HELD], high = -TW_INFINITY, total = 0;
    tw_follow_predecessor();
    TW_UNROLL
    for (int i = 0; i < HELD; i++) {
        const tw_index at[2] = {token, i * TW_WAVE_SIZE + tw_lane()};
        logits[i] = tw_read(args, LOGITS, at);
        if (at[1] >= args->experts) logits[i] = -TW_INFINITY;
    }
    TW_UNROLL
    for (int i = 0; i < HELD; i++) high = tw_maximum(high, logits[i]);
    TW_UNROLL
    for (int mask = 1; mask < TW_WAVE_SIZE; mask *= 2) high = tw_maximum(high, tw_exchange(high, mask));
    TW_UNROLL
    for (int i = 0; i < HELD; i++) total += scores[i] = IS_SIGMOID ? tw_sigmoid(logits[i]) : tw_exp(logits[i] - high);
    total = tw_lanes_sum(total, TW_WAVE_SIZE);

    tw_u32 keys[HELD];
    TW_UNROLL
    for (int i = 0; i < HELD; i++) {
        const tw_index expert = i * TW_WAVE_SIZE + tw_lane();
        if (!IS_SIGMOID) scores[i] /= total;
        keys[i] = expert < args->experts ? key_of(HAS_BIAS ? scores[i] + tw_read(args, BIAS, &expert) : logits[i]) : 0;
    }

    float weights[KEPT] = {0}, chosen_total = 0;
    TW_NO_UNROLL
    for (int rank = 0; rank < TOP_K; rank++) {
        tw_u32 key = 0, expert = 0;
        float score = 0;
        TW_UNROLL
        for (int i = 0; i < HELD; i++)
            if (keys[i] > key) key = keys[i], expert = i * TW_WAVE_SIZE + tw_lane(), score = scores[i];
        TW_UNROLL
        for (int mask = 1; mask < TW_WAVE_SIZE; mask *= 2) {
            const tw_u32 their_key = tw_shuffle_xor(key, mask), theirs = tw_shuffle_xor(expert, mask);
            if (their_key > key || (their_key == key && theirs < expert)) key = their_key, expert = theirs;
        }
        chosen_total += score = tw_from_lane(score, expert % TW_WAVE_SIZE);
        TW_UNROLL
        for (int i = 0; i < HELD; i++)
            if (expert == (tw_u32)(i * TW_WAVE_SIZE + tw_lane())) keys[i] = 0;
        TW_UNROLL
        for (int i = 0; i < KEPT; i++)
            if (rank == i * TW_WAVE_SIZE + tw_lane()) weights[i] = score;
        const tw_index at[2] = {token, rank};
        if (tw_lane() == 0) tw_write(args, CHOICES, at, (int)expert);
    }
    TW_UNROLL
    for (int i = 0; i < KEPT; i++) {
        const tw_index at[2] = {token, i * TW_WAVE_SIZE + tw_lane()};
        tw_write(args, WEIGHTS, at, RENORMALIZES ? weights[i] / (chosen_total + 1e-20f) : weights[i]);
    }
}
