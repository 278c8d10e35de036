/* Casts between any two types. convert.h carries values as reals, which do not hold every integer; these do. */
#ifndef TW_TILE_CAST_H
#define TW_TILE_CAST_H

#include "tile/convert.h"

#define TW_GREATEST_I64 0x7fffffffffffffffLL

TW_DEVICE bool tw_is_integer(int dtype) { return dtype == TW_I8 || dtype == TW_I32 || dtype == TW_I64; }

/* The `count` bytes at byte `at`. */
TW_DEVICE tw_bytes tw_extract(tw_bytes whole, int at, int count) {
    tw_bytes part = {{0, 0, 0, 0}};
    if (count < 4) part.word[0] = whole.word[at / 4] >> at % 4 * 8 & ((1u << count % 4 * 8) - 1);
    TW_UNROLL
    for (int i = 0; i < count / 4; i++) part.word[i] = whole.word[at / 4 + i];
    return part;
}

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

/* As tw_pack, to any type. */
TW_DEVICE tw_bytes tw_pack_reals(int dtype, const tw_real *values, int count) {
    if (!tw_is_integer(dtype) || (dtype != TW_I64 && !TW_REAL_IS_F64)) return tw_pack(dtype, values, count);
    tw_i64 integers[16];
    TW_UNROLL
    for (int i = 0; i < count; i++) integers[i] = tw_round_to_integer(values[i]);
    return tw_pack_integers(dtype, integers, count);
}

/* `count` elements, of 16 bytes at most in either type. tw_real must be double if `from` is f64, i32 or i64. */
TW_DEVICE tw_bytes tw_cast(int to, int from, tw_bytes data, int count) {
    if (to == from) return data;
    tw_i64 integers[16];
    tw_real reals[16];
    const bool is_exact = tw_is_integer(to) && tw_is_integer(from);
    TW_UNROLL
    for (int i = 0; i < count; i++) {
        if (is_exact) integers[i] = tw_unpack_integer(from, data, i);
        if (!is_exact) reals[i] = tw_unpack(from, data, i);
    }
    return is_exact ? tw_pack_integers(to, integers, count) : tw_pack_reals(to, reals, count);
}

#endif
