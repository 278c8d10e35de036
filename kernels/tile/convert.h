/* Between values and the bytes that memory holds. Positions and types are constants once the caller is inlined. */
#ifndef TW_TILE_CONVERT_H
#define TW_TILE_CONVERT_H

#include "tile/types.h"

/* Places the low `count` bytes of `part` at byte `at`, where `whole` is still zero. */
TW_DEVICE void tw_insert(tw_bytes *whole, int at, tw_bytes part, int count) {
    if (count < 4) whole->word[at / 4] |= part.word[0] << at % 4 * 8;
    TW_UNROLL
    for (int i = 0; i < count / 4; i++) whole->word[at / 4 + i] = part.word[i];
}

/* The `count` bytes at byte `at`. */
TW_DEVICE tw_bytes tw_extract(tw_bytes whole, int at, int count) {
    tw_bytes part = {{0, 0, 0, 0}};
    if (count < 4) part.word[0] = whole.word[at / 4] >> at % 4 * 8 & ((1u << count % 4 * 8) - 1);
    TW_UNROLL
    for (int i = 0; i < count / 4; i++) part.word[i] = whole.word[at / 4 + i];
    return part;
}

TW_DEVICE tw_bytes tw_word(tw_u32 word) {
    tw_bytes data = {{word, 0, 0, 0}};
    return data;
}

TW_DEVICE tw_bytes tw_double_word(tw_u64 bits) {
    tw_bytes data = {{(tw_u32)bits, (tw_u32)(bits >> 32), 0, 0}};
    return data;
}

typedef struct {
    int fraction_bits, bias;
    tw_u32 largest, nan; /* codes, without the sign */
} tw_fp8_format;

TW_DEVICE tw_fp8_format tw_fp8(int dtype) {
    const tw_fp8_format e4m3 = {3, 7, 0x7e, 0x7f}, e5m2 = {2, 15, 0x7b, 0x7f}, fnuz = {3, 8, 0x7f, 0x80};
    return dtype == TW_F8E4M3 ? e4m3 : dtype == TW_F8E5M2 ? e5m2 : fnuz;
}

TW_DEVICE float tw_power_of_two(int exponent) { return tw_bits_f32((tw_u32)(127 + exponent) << 23); }

/* Every fp8 code is an f16 code, shifted and scaled. */
TW_DEVICE float tw_widen_fp8(int dtype, tw_u32 code) {
    const tw_fp8_format format = tw_fp8(dtype);
    if (dtype == TW_F8E5M2) return tw_widen_f16(code << 8);
    bool is_nan = (code & (format.nan | 0x7f)) == format.nan;
    float x = tw_widen_f16((code & 0x80) << 8 | (code & 0x7f) << 7) * tw_power_of_two(15 - format.bias);
    return is_nan ? tw_bits_f32(0x7fc00000) : x;
}

/* To nearest even, saturating. */
TW_DEVICE tw_u32 tw_narrow_fp8(int dtype, float x) {
    const tw_fp8_format format = tw_fp8(dtype);
    const int dropped = 23 - format.fraction_bits;
    const float grid = tw_power_of_two(1 - format.bias + dropped); /* adding it rounds to the subnormals' spacing */
    tw_u32 bits = tw_f32_bits(tw_abs(x));
    tw_u32 code = ((bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped) -
                  ((tw_u32)(127 - format.bias) << format.fraction_bits);
    if (tw_abs(x) < tw_power_of_two(1 - format.bias)) code = tw_f32_bits(tw_abs(x) + grid) - tw_f32_bits(grid);
    if (code > format.largest) code = format.largest;
    if (code || dtype != TW_F8E4M3_FNUZ) code |= tw_f32_bits(x) >> 24 & 0x80;
    return x != x ? format.nan : code;
}

/* To the low two bytes. */
TW_DEVICE tw_u32 tw_pack_fp8(int dtype, float low, float high) {
#ifdef TW_CONVERTS_FP8
    if (dtype != TW_F8E4M3_FNUZ) return tw_convert_to_fp8(dtype == TW_F8E5M2, low, high);
#endif
    return tw_narrow_fp8(dtype, low) | tw_narrow_fp8(dtype, high) << 8;
}

/* To nearest even, saturating at -limit - 1 and limit; NaN gives zero. */
TW_DEVICE int tw_narrow_integer(float x, int limit) {
    const float whole = 8388608.0f; /* from here up every float is an integer */
    float size = tw_abs(x) < whole ? tw_abs(x) + whole - whole : tw_abs(x), rounded = x < 0 ? -size : size;
    return x != x ? 0 : rounded >= (float)limit ? limit : rounded <= -(float)limit - 1 ? -limit - 1 : (int)rounded;
}

/* ---- Integers, of which reals do not hold every one ---- */

#define TW_GREATEST_I64 0x7fffffffffffffffLL

TW_DEVICE bool tw_is_integer(int dtype) { return dtype == TW_I8 || dtype == TW_I32 || dtype == TW_I64; }

/* Element `i` of `data`, which holds integers. */
TW_DEVICE tw_i64 tw_unpack_integer(int dtype, tw_bytes data, int i) {
    if (dtype == TW_I8) return (signed char)(data.word[i / 4] >> i % 4 * 8);
    if (dtype == TW_I32) return (int)data.word[i];
    return (tw_i64)((tw_u64)data.word[2 * i + 1] << 32 | data.word[2 * i]);
}

/* Saturating. */
TW_DEVICE tw_bytes tw_pack_integers(int dtype, const tw_i64 *values, int count) {
    const int bytes = dtype == TW_I8 ? 1 : dtype == TW_I32 ? 4 : 8;
    const tw_i64 limit = TW_GREATEST_I64 >> (64 - 8 * bytes);
    tw_bytes data = {{0, 0, 0, 0}};
    TW_UNROLL
    for (int i = 0; i < count; i++) {
        tw_i64 x = values[i] > limit ? limit : values[i] < -limit - 1 ? -limit - 1 : values[i];
        tw_insert(&data, i * bytes, tw_extract(tw_double_word((tw_u64)x), 0, bytes), bytes);
    }
    return data;
}

/* To nearest even, saturating; NaN gives zero. */
TW_DEVICE tw_i64 tw_round_to_integer(double x) {
    const double whole = 4503599627370496.0, limit = 9223372036854775808.0; /* 2^52 and 2^63 */
    double size = x < 0 ? -x : x, rounded = size < whole ? size + whole - whole : size;
    if (!(size < limit)) return x != x ? 0 : x > 0 ? TW_GREATEST_I64 : -TW_GREATEST_I64 - 1;
    return x < 0 ? -(tw_i64)rounded : (tw_i64)rounded;
}

/* ---- Reals ---- */

/* Element `i` of `data`. */
TW_DEVICE tw_real tw_unpack(int dtype, tw_bytes data, int i) {
    if (dtype == TW_F16) return tw_widen_f16(data.word[i / 2] >> i % 2 * 16);
    if (dtype == TW_BF16) return tw_bits_f32(i % 2 ? data.word[i / 2] & 0xffff0000 : data.word[i / 2] << 16);
    if (dtype == TW_F32 || dtype == TW_TF32) return tw_bits_f32(data.word[i]);
    if (dtype == TW_I32) return (tw_real)(int)data.word[i];
    if (dtype == TW_F64) return (tw_real)tw_bits_f64((tw_u64)data.word[2 * i + 1] << 32 | data.word[2 * i]);
    if (dtype == TW_I64) return (tw_real)tw_unpack_integer(dtype, data, i);
#ifdef TW_CONVERTS_FP8
    if (dtype == TW_F8E4M3) return tw_widen_f16(tw_convert_from_e4m3(data.word[i / 4] >> i / 2 % 2 * 16) >> i % 2 * 16);
#endif
    tw_u32 code = data.word[i / 4] >> i % 4 * 8 & 0xff;
    return dtype == TW_I8 ? (tw_real)(signed char)code : (tw_real)tw_widen_fp8(dtype, code);
}

/* A double goes to a narrow type through f32. Rounding to odd on the way makes the two roundings one. */
TW_DEVICE float tw_to_narrow(tw_real x) {
    float near = (float)x;
    if (sizeof x < 8 || (tw_real)near == x || x != x) return near;
    bool overshoots = x > 0 ? (tw_real)near > x : (tw_real)near < x;
    return tw_bits_f32((tw_f32_bits(near) - overshoots) | 1);
}

/* `count` values, 16 bytes at most. Each is rounded to nearest, and saturates in an integer or fp8 type. */
TW_DEVICE tw_bytes tw_pack(int dtype, const tw_real *values, int count) {
    tw_bytes data = {{0, 0, 0, 0}};
    TW_UNROLL
    for (int i = 0; i < count; i++) {
        const tw_real x = values[i];
        const float low = tw_to_narrow(x), high = i + 1 < count ? tw_to_narrow(values[i + 1]) : 0; /* of a pair */
        if (dtype == TW_F16 || dtype == TW_BF16) {
            if (i % 2 == 0) data.word[i / 2] = dtype == TW_F16 ? tw_pack_f16(low, high) : tw_pack_bf16(low, high);
        } else if (dtype == TW_F32 || dtype == TW_TF32) {
            data.word[i] = dtype == TW_TF32 ? tw_round_to_tf32(tw_f32_bits((float)x)) : tw_f32_bits((float)x);
        } else if (dtype == TW_F64) {
            tw_insert(&data, 8 * i, tw_double_word(tw_f64_bits((double)x)), 8);
        } else if (dtype == TW_I64 || (dtype == TW_I32 && TW_REAL_IS_F64)) {
            const tw_i64 whole = tw_round_to_integer(x);
            const int bytes = dtype == TW_I64 ? 8 : 4;
            tw_insert(&data, bytes * i, tw_pack_integers(dtype, &whole, 1), bytes);
        } else if (dtype == TW_I32) {
            data.word[i] = tw_narrow_integer((float)x, 0x7fffffff);
        } else if (dtype == TW_I8) {
            tw_insert(&data, i, tw_word(tw_narrow_integer(low, 127) & 0xff), 1);
        } else if (i % 2 == 0) {
            tw_insert(&data, i, tw_word(tw_pack_fp8(dtype, low, high)), 2);
        }
    }
    return data;
}

/* The same for integers, to any type. One that no double holds is rounded to odd on the way, and so only once. */
TW_DEVICE tw_bytes tw_pack_whole(int dtype, const tw_i64 *values, int count) {
    if (tw_is_integer(dtype)) return tw_pack_integers(dtype, values, count);
    tw_real reals[16];
    TW_UNROLL
    for (int i = 0; i < count; i++) {
        const tw_i64 x = values[i], exact = 1LL << 53;
        const bool is_odd = dtype != TW_F64 && (x > exact || x < -exact) && x & 0x7ff;
        reals[i] = (tw_real)(is_odd ? (x & ~0x7ffLL) | 0x800 : x);
    }
    return tw_pack(dtype, reals, count);
}

/* The same for sums, which may be integers. */
TW_DEVICE tw_bytes tw_pack_sums(int dtype, const tw_sum *sums, int count) {
#if TW_SUM_IS_INTEGER
    tw_i64 integers[16];
    tw_real reals[16];
    TW_UNROLL
    for (int i = 0; i < count; i++) integers[i] = sums[i], reals[i] = (tw_real)sums[i];
    return tw_is_integer(dtype) ? tw_pack_integers(dtype, integers, count) : tw_pack(dtype, reals, count);
#else
    return tw_pack(dtype, sums, count);
#endif
}

/* `count` elements, of 16 bytes at most in either type. tw_real must be double if `from` is f64, i32 or i64. */
TW_DEVICE tw_bytes tw_cast(int to, int from, tw_bytes data, int count) {
    if (to == from) return data;
#ifdef TW_CONVERTS_FP8
    if (to == TW_F16 && from == TW_F8E4M3) {
        tw_bytes pairs = {{0, 0, 0, 0}};
        TW_UNROLL
        for (int i = 0; i < count; i += 2) pairs.word[i / 2] = tw_convert_from_e4m3(data.word[i / 4] >> i % 4 * 8);
        return pairs;
    }
#endif
    tw_i64 integers[16];
    tw_real reals[16];
    const bool is_exact = from == TW_I64 || (tw_is_integer(to) && tw_is_integer(from));
    TW_UNROLL
    for (int i = 0; i < count; i++) {
        if (is_exact) integers[i] = tw_unpack_integer(from, data, i);
        if (!is_exact) reals[i] = tw_unpack(from, data, i);
    }
    return is_exact ? tw_pack_whole(to, integers, count) : tw_pack(to, reals, count);
}

#endif
