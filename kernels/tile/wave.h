/* Values across the lanes of a wave, all of which calls each function. The order of the additions is fixed. */
#ifndef TW_TILE_WAVE_H
#define TW_TILE_WAVE_H

#include "tile/element.h"

TW_DEVICE tw_real tw_from_lane(tw_real value, int lane) {
    tw_bytes data = tw_pack(TW_REAL, &value, 1);
    data.word[0] = tw_shuffle(data.word[0], lane);
    if (TW_REAL_IS_F64) data.word[1] = tw_shuffle(data.word[1], lane);
    return tw_unpack(TW_REAL, data, 0);
}

/* From the lane whose number differs by `mask`. */
TW_DEVICE tw_real tw_exchange(tw_real value, int mask) {
    tw_bytes data = tw_pack(TW_REAL, &value, 1);
    data.word[0] = tw_shuffle_xor(data.word[0], mask);
    if (TW_REAL_IS_F64) data.word[1] = tw_shuffle_xor(data.word[1], mask);
    return tw_unpack(TW_REAL, data, 0);
}

/* The sum over each aligned group of `lanes` lanes, a power of two, in every lane of the group. */
TW_DEVICE tw_real tw_lanes_sum(tw_real value, int lanes) {
    TW_UNROLL
    for (int mask = 1; mask < lanes; mask *= 2) value += tw_exchange(value, mask);
    return value;
}

/* The greatest, likewise. */
TW_DEVICE float tw_lanes_max(float value, int lanes) {
    TW_UNROLL
    for (int mask = 1; mask < lanes; mask *= 2)
        value = tw_maximum(value, tw_bits_f32(tw_shuffle_xor(tw_f32_bits(value), mask)));
    return value;
}

/* The sum over this lane and those below it. */
TW_DEVICE tw_real tw_running_sum(tw_real value) {
    TW_UNROLL
    for (int distance = 1; distance < TW_WAVE_SIZE; distance *= 2) {
        tw_real below = tw_from_lane(value, (tw_lane() - distance) & (TW_WAVE_SIZE - 1));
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

/* Tells the compiler that a value is the same in every lane, so that it can sit in a scalar register. */
TW_DEVICE int tw_uniform(int value) { return (int)tw_shuffle((tw_u32)value, 0); }

#endif
