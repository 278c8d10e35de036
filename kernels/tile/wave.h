/* Sums across the lanes of a wave, all of which calls each function. The order of the additions is fixed. */
#ifndef TW_TILE_WAVE_H
#define TW_TILE_WAVE_H

#include "tile/types.h"

TW_DEVICE float tw_from_lane(float value, int lane) { return tw_bits_f32(tw_shuffle(tw_f32_bits(value), lane)); }

/* The sum over each aligned group of `lanes` lanes, a power of two, in every lane of the group. */
TW_DEVICE float tw_lanes_sum(float value, int lanes) {
    TW_UNROLL
    for (int mask = 1; mask < lanes; mask *= 2) value += tw_bits_f32(tw_shuffle_xor(tw_f32_bits(value), mask));
    return value;
}

/* The sum over this lane and those below it. */
TW_DEVICE float tw_running_sum(float value) {
    TW_UNROLL
    for (int distance = 1; distance < TW_WAVE_SIZE; distance *= 2) {
        float below = tw_from_lane(value, (tw_lane() - distance) & (TW_WAVE_SIZE - 1));
        if (tw_lane() >= distance) value += below;
    }
    return value;
}

TW_DEVICE int tw_running_count(int value) {
    TW_UNROLL
    for (int distance = 1; distance < TW_WAVE_SIZE; distance *= 2) {
        int below = (int)tw_shuffle((tw_u32)value, (tw_lane() - distance) & (TW_WAVE_SIZE - 1));
        if (tw_lane() >= distance) value += below;
    }
    return value;
}

#endif
