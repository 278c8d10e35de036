/* The layout of packed weights, which docs/quantised.md states and kernels/linear/packed.h decodes.
 *
 * A *panel* of 64 channels is a row of *bricks*, each 128 deep: its codes, and then its scales. */
#ifndef TW_OPS_LINEAR_PACKED_H
#define TW_OPS_LINEAR_PACKED_H

#include "core/integer.h"

#include <tilewave/linear.h>

enum { TW_PANEL = 64, TW_BRICK_DEPTH = 128, TW_LEAST_GROUP = 16, TW_MX_GROUP = 32 };

typedef struct tw_packing {
    tw_weight_format format;
    int bits;
    int group;                   /* the depth that one of a brick's scales covers */
    int code_words, brick_words; /* of one brick */
} tw_packing;

static inline tw_packing tw_packing_of(tw_weight_format format, int64_t group_size) {
    const bool is_mx = format == TW_WEIGHTS_MXFP4;
    const int bits = format == TW_WEIGHTS_I8 ? 8 : 4, code_words = TW_PANEL * TW_BRICK_DEPTH * bits / 32;
    const int group = is_mx ? TW_MX_GROUP : (int)tw_power_of_two_factor(group_size, TW_BRICK_DEPTH);
    return (tw_packing){format, bits, group, code_words, code_words + TW_PANEL * (is_mx ? 1 : TW_BRICK_DEPTH / group)};
}

/* The last two extents of the tensor. */
static inline void tw_packed_extents(tw_packing packing, int64_t k, int64_t n, int64_t *extents) {
    extents[0] = tw_ceil_div(n, TW_PANEL);
    extents[1] = tw_ceil_div(k, TW_BRICK_DEPTH) * packing.brick_words;
}

/* Some bits of a brick's word. */
typedef struct tw_bit_field {
    int word, shift;
} tw_bit_field;

/* Each lane of a strip has 32 pairs of codes, a pair in both halves of a word, in vectors of four words. */
static inline tw_bit_field tw_code_field(tw_packing packing, int channel, int depth) {
    const int strip = channel / 16, lane = channel % 8 * 4 + depth % 8 / 2, pair = depth / 8 * 2 + channel % 16 / 8;
    const int word = pair * packing.bits / 16;
    return (tw_bit_field){((strip * packing.bits / 2 + word / 4) * 32 + lane) * 4 + word % 4,
                          pair * packing.bits % 16 + depth % 2 * 16};
}

/* A whole word, with the scale below the zero; or MXFP4's byte. */
static inline tw_bit_field tw_scale_field(tw_packing packing, int channel, int depth) {
    const int word = packing.code_words + channel / 16 * 16 + channel % 8 * 2 + channel % 16 / 8;
    const int group = depth / packing.group;
    return packing.format == TW_WEIGHTS_MXFP4 ? (tw_bit_field){word, 8 * group}
                                              : (tw_bit_field){word + group * TW_PANEL, 0};
}

#endif
