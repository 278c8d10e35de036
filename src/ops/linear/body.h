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

/* What is constant in each variant of the decoder. */
typedef struct form {
    int bits, group;
    bool is_mx;
    bool multiplies; /* by one row at once, and stores no weights */
} form;

/* One channel of one brick: to `to`, or times `x` to `sum`. Each four neighbouring words follow each other in depth, so
 * they may differ in scale. */
TW_INLINE tw_f32s decode_channel(form it, tw_dtype dtype, const uint32_t *codes, const uint32_t *scales, int shift,
                                 float *to, const float *x, tw_f32s sum) {
    const int word_depth = 64 / it.bits, groups = (int)tw_max(4 * word_depth / it.group, 1);
    tw_i32s lanes = {0};
    tw_f32s scale = {0}, zero = {0};
    TW_UNROLL
    for (int lane = 0; lane < TW_LANES; lane++) lanes[lane] = lane % 4 * word_depth / it.group;
    TW_UNROLL
    for (int run = 0; run < it.bits / 2; run++) {
        const int count = run * 4 * word_depth % it.group ? 0 : groups;
        TW_UNROLL
        for (int i = 0; i < count; i++) {
            const int number = run * 4 * word_depth / it.group + i;
            const uint32_t word = scales[it.is_mx ? 0 : number * TW_PANEL];
            const tw_f32s own = tw_splat(scale_of(word, number, it.is_mx, dtype)),
                          own_zero = -own * (float)(word >> 16);
            scale = i ? tw_select(lanes == i, own, scale) : own;
            zero = i ? tw_select(lanes == i, own_zero, zero) : own_zero;
        }
        TW_UNROLL
        for (int place = 0; place < RUN * 16 / it.bits; place += TW_LANES) {
            const tw_u32s words = (tw_u32s)tw_load(codes + run * 128 + place % RUN);
            const tw_u32s code = words >> (shift + place / RUN * 2 * it.bits) & ((1U << it.bits) - 1);
            const tw_f32s weight =
                it.is_mx ? e2m1(code) * scale : tw_fma(__builtin_convertvector((tw_i32s)code, tw_f32s), scale, zero);
            const int at = run * RUN * 16 / it.bits + place;
            if (it.multiplies) sum = tw_fma(tw_load(x + at), weight, sum);
            if (!it.multiplies) tw_store(to + at, weight);
        }
    }
    return sum;
}

TW_INLINE float sum_of_lanes(tw_f32s lanes) {
    typedef float quad __attribute__((vector_size(16)));
    quad parts[TW_LANES / 4];
    memcpy(parts, &lanes, sizeof parts);
    TW_UNROLL
    for (int part = 1; part < TW_LANES / 4; part++) parts[0] += parts[part];
    return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

TW_INLINE void decode_as(form it, const tw_packed_strip *strip, tw_strip_weights to, const float *x, float *sums) {
    const int brick_words = strip->packing.brick_words, code_words = strip->packing.code_words;
    const uint32_t *codes = strip->brick + strip->number * code_words / (TW_PANEL / TW_STRIP);
    const uint32_t *scales = strip->brick + code_words + strip->number * TW_STRIP;
    tw_f32s lanes[TW_STRIP] = {0};
    for (int first = 0; first < strip->depth; first += TW_BRICK_DEPTH, codes += brick_words, scales += brick_words) {
        for (int upper = 0; upper < TW_STRIP / 2; upper++) {
            TW_UNROLL
            for (int lower = 0; lower < 2; lower++) {
                const int channel = upper + 8 * lower;
                __builtin_prefetch(codes + TW_STRIP_DEPTH / TW_BRICK_DEPTH * brick_words + channel * RUN);
                lanes[channel] = decode_channel(it, strip->dtype, codes + upper * RUN, scales + 2 * upper + lower,
                                                lower * it.bits, to[channel] + first, x + first, lanes[channel]);
            }
        }
    }
    for (int channel = 0; channel < TW_STRIP && it.multiplies; channel++) sums[channel] += sum_of_lanes(lanes[channel]);
}

TW_INLINE void decode(bool multiplies, const tw_packed_strip *strip, tw_strip_weights to, const float *x, float *sums) {
    if (strip->packing.format == TW_WEIGHTS_MXFP4) {
        decode_as((form){4, TW_MX_GROUP, true, multiplies}, strip, to, x, sums);
        return;
    }
    TW_UNROLL
    for (int i = 0; i < 8; i++) {
        const form it = {4 << i / 4, TW_LEAST_GROUP << i % 4, false, multiplies};
        if (it.bits == strip->packing.bits && it.group == strip->packing.group) decode_as(it, strip, to, x, sums);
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
    TW_UNROLL
    for (int i = 0; i < 4 * rows; i++) sums[i / 4 * TW_PANEL + i % 4] += sum_of_lanes(tile[i / 4][i % 4]);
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

static void multiply_packed(int64_t rows, const tw_packed_strip *strip, const float *x, int64_t pitch,
                            tw_strip_weights weights, float *sums) {
    if (rows == 1) {
        decode(true, strip, weights, x, sums);
    } else {
        decode(false, strip, weights, x, sums);
        multiply(rows, strip->depth, x, pitch, weights, sums);
    }
}

const tw_linear_kernels TW_AT_LEVEL(tw_linear_kernels) = {multiply, multiply_packed};
