/* A linear layer's vector code. */
#include "ops/linear/cpu.h"

enum { RUN = 16 }; /* words that hold codes of the same two channels */

TW_INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

TW_INLINE float scale_of(uint32_t word, int group, bool is_mx, tw_dtype dtype) {
    const uint32_t power = word >> 8 * (group % 4) & 0xff, exponent = word >> 10 & 0x1f;
    if (is_mx) return float_of(power << 23 | (uint32_t)(power == 0 || power == 0xff) << 22);
    if (dtype == TW_BF16) return float_of(word << 16);
    const float size = exponent ? float_of(((word & 0x7fff) << 13) + ((exponent == 0x1f ? 224U : 112U) << 23))
                                : (float)(word & 0x3ff) * 0x1p-24F;
    return word & 0x8000 ? -size : size;
}

/* e2m1 is 0, 0.5, and then a float with one bit of fraction. */
TW_INLINE tw_f32s e2m1(tw_u32s codes) {
    const tw_i32s size = (tw_i32s)(codes & 7);
    const tw_i32s bits = (((size << 22) + (126 << 23)) & (size > 1)) | ((126 << 23) & (size == 1));
    return (tw_f32s)((tw_u32s)bits | (codes & 8) << 28);
}

/* One channel of one brick. Each four neighbouring words follow each other in depth, so they may differ in scale. */
TW_INLINE void decode_channel(int bits, bool is_mx, int group, tw_dtype dtype, const uint32_t *codes,
                              const uint32_t *scales, int shift, float *to) {
    const int word_depth = 64 / bits, groups = (int)tw_max(4 * word_depth / group, 1);
    tw_i32s lanes = {0};
    TW_UNROLL
    for (int lane = 0; lane < TW_LANES; lane++) lanes[lane] = lane % 4 * word_depth / group;
    TW_UNROLL
    for (int run = 0; run < bits / 2; run++) {
        tw_f32s scale = {0}, zero = {0};
        TW_UNROLL
        for (int i = 0; i < groups; i++) {
            const int number = run * 4 * word_depth / group + i;
            const uint32_t word = scales[is_mx ? 0 : number * TW_PANEL];
            const float own = scale_of(word, number, is_mx, dtype);
            scale = i ? tw_select(lanes == i, tw_splat(own), scale) : tw_splat(own);
            zero = i ? tw_select(lanes == i, tw_splat(-own * (float)(word >> 16)), zero)
                     : tw_splat(-own * (float)(word >> 16));
        }
        TW_UNROLL
        for (int first = 0; first < RUN; first += TW_LANES) {
            const tw_u32s words = (tw_u32s)tw_load(codes + run * 128 + first) >> shift;
            TW_UNROLL
            for (int i = 0; i < 16 / bits; i++) {
                const tw_u32s code = words >> 2 * bits * i & ((1U << bits) - 1);
                tw_store(to + (run * 16 / bits + i) * RUN + first,
                         is_mx ? e2m1(code) * scale
                               : tw_fma(__builtin_convertvector((tw_i32s)code, tw_f32s), scale, zero));
            }
        }
    }
}

TW_INLINE void decode_as(int bits, bool is_mx, int group, tw_packing packing, tw_dtype dtype, const uint32_t *brick,
                         int bricks, int strip, tw_strip_weights to) {
    const int strip_words = packing.code_words / (TW_PANEL / TW_STRIP);
    for (int i = 0; i < bricks; i++, brick += packing.brick_words) {
        for (int channel = 0; channel < TW_STRIP; channel++) {
            const uint32_t *codes = brick + strip * strip_words + channel % 8 * RUN;
            __builtin_prefetch(brick + TW_STRIP_DEPTH / TW_BRICK_DEPTH * packing.brick_words + strip * strip_words +
                               channel * RUN);
            decode_channel(bits, is_mx, group, dtype, codes,
                           brick + packing.code_words + strip * TW_STRIP + channel % 8 * 2 + channel / 8,
                           channel / 8 * bits, to[channel] + i * TW_BRICK_DEPTH);
        }
    }
}

static void decode(tw_packing packing, tw_dtype dtype, const uint32_t *brick, int bricks, int strip,
                   tw_strip_weights to) {
    if (packing.format == TW_WEIGHTS_MXFP4) {
        decode_as(4, true, TW_MX_GROUP, packing, dtype, brick, bricks, strip, to);
        return;
    }
    TW_UNROLL
    for (int form = 0; form < 8; form++) {
        const int bits = 4 << form / 4, group = TW_LEAST_GROUP << form % 4;
        if (bits == packing.bits && group == packing.group)
            decode_as(bits, false, group, packing, dtype, brick, bricks, strip, to);
    }
}

/* Four channels of `rows` rows. Each sum is added up in one order, however many rows there are. */
TW_INLINE void multiply_tile(int rows, int depth, const float *x, int64_t pitch, const float *weights, float *sums) {
    tw_f32s tile[3][4] = {0};
    for (int at = 0; at < depth; at += TW_LANES) {
        TW_UNROLL
        for (int i = 0; i < 4 * rows; i++)
            tile[i % rows][i / rows] =
                tw_fma(tw_load(x + i % rows * pitch + at), tw_load(weights + i / rows * TW_STRIP_DEPTH + at),
                       tile[i % rows][i / rows]);
    }
    typedef float quad __attribute__((vector_size(16)));
    TW_UNROLL
    for (int i = 0; i < 4 * rows; i++) {
        quad parts[TW_LANES / 4];
        memcpy(parts, &tile[i / 4][i % 4], sizeof parts);
        TW_UNROLL
        for (int part = 1; part < TW_LANES / 4; part++) parts[0] += parts[part];
        sums[i / 4 * TW_PANEL + i % 4] += (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
    }
}

static void multiply(int64_t rows, int depth, const float *x, int64_t pitch, tw_strip_weights weights, float *sums) {
    for (int64_t row = 0; row < rows; row += 3, x += 3 * pitch, sums += 3 * TW_PANEL) {
        for (int channel = 0; channel < TW_STRIP; channel += 4) {
            TW_UNROLL
            for (int count = 1; count <= 3; count++)
                if (tw_min(rows - row, 3) == count)
                    multiply_tile(count, depth, x, pitch, weights[channel], sums + channel);
        }
    }
}

const tw_linear_kernels TW_AT_LEVEL(tw_linear_kernels) = {decode, multiply};
