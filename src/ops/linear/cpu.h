/* A linear layer on the CPU. Weights are decoded a strip at a time, and stay in the first-level cache while rows of a
 * pass them. Vectors lie along the depth, in the order in which packed codes come out of their words, and a is staged
 * in that order too. */
#ifndef TW_OPS_LINEAR_CPU_H
#define TW_OPS_LINEAR_CPU_H

#include "cpu/level.h"
#include "ops/linear/linear.h"

enum { TW_STRIP = 16, TW_STRIP_DEPTH = 384 };

typedef float tw_strip_weights[TW_STRIP][TW_STRIP_DEPTH];

/* Where in its brick's depth a code is decoded to. */
static inline int tw_decoded_place(tw_packing packing, int depth) {
    const tw_bit_field field = tw_code_field(packing, 0, depth);
    return (field.word / 128 * (16 / packing.bits) + field.shift / (2 * packing.bits)) * 16 + field.word % 16;
}

/* One strip of neighbouring bricks. */
typedef struct tw_packed_strip {
    tw_packing packing;
    tw_dtype dtype; /* of the scales */
    const uint32_t *brick;
    int number, depth;
} tw_packed_strip;

typedef struct tw_linear_kernels {
    /* sums[row * TW_PANEL + channel] += x[row * pitch + depth] * weights[channel][depth], over whole bricks' depth. */
    void (*multiply)(int64_t rows, int depth, const float *x, int64_t pitch, tw_strip_weights weights, float *sums);

    /* The same, with the same bits, for packed weights, which it may decode to `weights` first. */
    void (*multiply_packed)(int64_t rows, const tw_packed_strip *strip, const float *x, int64_t pitch,
                            tw_strip_weights weights, float *sums);
} tw_linear_kernels;

TW_DECLARE_LEVELS(tw_linear_kernels, tw_linear_kernels);

#endif
