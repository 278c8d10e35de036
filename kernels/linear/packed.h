/* Packed weights, in the bricks of src/ops/linear/packed.h: 64 channels by 128 of depth, codes and then scales. A
 * *strip* is 16 of the channels, and its codes lie so that 32 lanes each find their own part of eight 16x16 fragments.
 *
 * W0, W1: (batch and panel, line, word). A stage has BRICKS bricks of each panel of a piece. NVIDIA's GPUs decode them
 * IN_REGISTERS, straight into the product's A; the others, through the tile DECODED. */
#ifndef TW_LINEAR_PACKED_H
#define TW_LINEAR_PACKED_H

#include "linear/pieces.h"

#if IS_PACKED
enum { PANEL = 64, BRICK_DEPTH = 128, STRIP_LANES = 32, LINE_WORDS = 32, FRAGMENTS = BRICK_DEPTH / TW_FRAGMENT };
enum { CODE_READS = CODE_BITS / 2, SCALE_READS = IS_MXFP4 ? 1 : BRICK_DEPTH / GROUP };

TW_DEVICE void load_bricks(const tw_args *args, tw_cursor *ring, tw_tile tile, tw_index batch, tw_index channel,
                           int step) {
    TW_UNROLL
    for (int i = 0; i < WIDTH / PANEL; i++) {
        const tw_index panel = channel / PANEL + i; /* past the last, its results are never stored */
        const tw_index source = batch * args->panels + (panel < args->panels ? panel : 0);
        tw_load(args, ring, tw_nth(tile, i), tw_point_at(source, step * BRICKS * BRICK_LINES, 0));
    }
}

/* A lane's share of a strip. Each read of scales has a word for the lane's upper channel, and one for its lower. */
typedef struct {
    tw_bytes codes[CODE_READS], scales[SCALE_READS];
} share;

TW_DEVICE tw_bytes read_words(tw_operand panel, int brick, tw_u32 word, int bytes) {
    return tw_read_shared(tw_element_at(panel, brick * BRICK_LINES + word / LINE_WORDS, word % LINE_WORDS), bytes);
}

TW_DEVICE share read_share(int piece, tw_shared stage, int brick, tw_u32 strip, tw_u32 lane) {
    const tw_operand panel = tw_in(tw_nth(weights_of(piece), strip / 4), stage);
    const int code_words = PANEL * BRICK_DEPTH * CODE_BITS / 32;
    share it;
    TW_UNROLL
    for (int i = 0; i < SCALE_READS; i++)
        it.scales[i] = read_words(panel, brick, code_words + i * PANEL + strip % 4 * 16 + lane / 4 * 2, 8);
    TW_UNROLL
    for (int i = 0; i < CODE_READS; i++)
        it.codes[i] = read_words(panel, brick, ((strip % 4 * CODE_READS + i) * STRIP_LANES + lane) * 4, 16);
    return it;
}

TW_DEVICE tw_u32 both_halves(tw_u32 half) { return half * 0x10001; }

/* Two e2m1 codes, in the low bits of each half, as the activations' type with the smallest exponents. */
TW_DEVICE tw_u32 tiny_pair(tw_u32 codes, int dtype) {
    return (codes << 12 & 0x80008000) | (dtype == TW_F16 ? codes << 9 & 0x0e000e00 : codes << 6 & 0x01c001c0);
}

TW_DEVICE float power_of(tw_u32 e8m0) { return tw_bits_f32(e8m0 << 23 | (e8m0 == 0 || e8m0 == 255) << 22); }

/* `codes` has one in each half, and `scale` is the group's word or byte. */
TW_DEVICE tw_u32 decode_as_reals(tw_u32 codes, tw_u32 scale) {
    const float whole = 8388608.0f; /* under which a code is a float's last bits */
    float pair[2];
    TW_UNROLL
    for (int i = 0; i < 2; i++) {
        const float code = tw_bits_f32(tw_f32_bits(whole) | (codes >> 16 * i & ((1 << CODE_BITS) - 1)));
        pair[i] = IS_MXFP4 ? tw_unpack(TW_F16, tw_word(tiny_pair(codes, TW_F16)), i) * 16384.0f * power_of(scale)
                           : (code - tw_bits_f32(tw_f32_bits(whole) | scale >> 16)) *
                                 tw_unpack(X.layout.dtype, tw_word(scale), 0);
    }
    return tw_pack(X.layout.dtype, pair, 2).word[0];
}

#if IN_REGISTERS
TW_DEVICE tw_u32 fma_pair(tw_u32 a, tw_u32 b, tw_u32 c) {
    return X.layout.dtype == TW_F16 ? tw_fma_f16_pair(a, b, c) : tw_fma_bf16_pair(a, b, c);
}

/* The same bits, in two multiply-adds, of which the first is exact. An integer is or-ed into args->offset, a pair of
 * 1024 or of 128, whose last place is 1. As an argument it lies in a register, so one instruction masks and ors. */
TW_DEVICE tw_u32 decode_as_pair(const tw_args *args, tw_u32 codes, tw_u32 scale) {
    const bool is_f16 = X.layout.dtype == TW_F16;
    const tw_u32 signs = 0x80008000, one = both_halves(is_f16 ? 0x3c00 : 0x3f80), offset = (tw_u32)args->offset;
    if (IS_MXFP4) {
        const tw_u32 power = both_halves(tw_f32_bits(power_of(scale)) >> 16), two_to_126 = both_halves(0x7e80);
        return fma_pair(fma_pair(tiny_pair(codes, TW_BF16), two_to_126, signs), power, signs);
    }
    const tw_u32 raised = (codes & both_halves((1 << CODE_BITS) - 1)) | offset;
    const tw_u32 centred = fma_pair(raised, one, both_halves(scale >> 16) + (offset | signs));
    return fma_pair(centred, both_halves(scale & 0xffff), signs);
}
#endif

/* Word j has two neighbours in depth: of the lower channel if j is odd, and 8 deeper from j = 2. bf16 has no room for a
 * code of 8 bits above its offset, nor f16 for MXFP4's scales. */
TW_DEVICE tw_bytes decode_fragment(const tw_args *args, const share *it, int fragment) {
    const int group = fragment * TW_FRAGMENT / GROUP;
    tw_bytes decoded;
    TW_UNROLL
    for (int j = 0; j < 4; j++) {
        const int bit = (4 * fragment + j) * CODE_BITS, word = bit / 16; /* of the lower halves */
        const tw_u32 codes = it->codes[word / 4].word[word % 4] >> bit % 16;
        const tw_u32 scale = IS_MXFP4 ? it->scales[0].word[j % 2] >> 8 * group & 0xff : it->scales[group].word[j % 2];
        decoded.word[j] = decode_as_reals(codes, scale);
#if IN_REGISTERS
        if (X.layout.dtype == TW_F16 ? !IS_MXFP4 : CODE_BITS == 4) decoded.word[j] = decode_as_pair(args, codes, scale);
#endif
    }
    return decoded;
}

#if IN_REGISTERS
TW_DEVICE void read_piece(int piece, share *shares, tw_shared stage, int brick, int strip) {
    shares[piece] = read_share(piece, stage, brick, strip, tw_lane());
}

TW_DEVICE void multiply_half(int piece, const tw_args *args, pieces sums, const share *shares, tw_shared stage,
                             int half, bool accumulate) {
    enum { HALF = FRAGMENTS / 2 };
    tw_bytes a[HALF];
    TW_UNROLL
    for (int i = 0; i < HALF; i++) a[i] = decode_fragment(args, &shares[piece], half % 2 * HALF + i);
    tw_multiply_part(PRODUCT, sums.of[piece], a, half * HALF, HALF, tw_in(X, stage), accumulate || half > 0);
    tw_settle(PRODUCT);
}

/* A wave has one strip of each piece. It decodes half a brick of it while the half before is multiplied. */
TW_DEVICE void multiply_packed(const tw_args *args, pieces sums, tw_shared stage, bool accumulate) {
    share shares[2];
    TW_UNROLL
    for (int half = 0; half < 2 * BRICKS; half++) {
        if (half % 2 == 0) FOR_PIECES(read_piece, shares, stage, half / 2, sums.of[0]->wave);
        FOR_PIECES(multiply_half, args, sums, shares, stage, half, accumulate);
    }
}
#else
TW_DEVICE void multiply_decoded(int piece, const tw_args *args, pieces sums, tw_shared stage, bool accumulate) {
    const tw_operand decoded = tw_resident(DECODED);
    tw_crew_sync(MATH);
    TW_NO_UNROLL
    for (tw_u32 item = tw_crew_thread(MATH); item < 2 * WIDTH; item += tw_crew_threads(MATH)) {
        const tw_u32 strip = item / STRIP_LANES, lane = item % STRIP_LANES;
        const share it = read_share(piece, stage, 0, strip, lane);
        TW_UNROLL
        for (int i = 0; i < 4 * FRAGMENTS; i++)
            tw_write_shared(tw_element_at(decoded, 16 * strip + lane / 4 + i % 2 * 8, i / 2 * 8 + lane % 4 * 2),
                            tw_word(decode_fragment(args, &it, i / 4).word[i % 4]), 4);
    }
    tw_share_tiles(MATH);
    tw_multiply(PRODUCT, sums.of[piece], decoded, tw_in(X, stage), accumulate);
}

TW_DEVICE void multiply_packed(const tw_args *args, pieces sums, tw_shared stage, bool accumulate) {
    FOR_PIECES(multiply_decoded, args, sums, stage, accumulate);
}
#endif
#endif

#endif
