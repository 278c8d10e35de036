/* Single elements as real numbers, for the parts of a kernel that are not tiles. */
#ifndef TW_TILE_ELEMENT_H
#define TW_TILE_ELEMENT_H

#include "tile/convert.h"
#include "tile/window.h"

/* `at` has one index for each of the view's axes. An invalid element reads as zero, and is not written. */
TW_DEVICE tw_real tw_read(const tw_args *args, tw_view view, const tw_index *at) {
    tw_place place = tw_locate(args, view, at);
    return tw_unpack(view.dtype, tw_read_global(place.at, view.bytes, place.valid), 0);
}

TW_DEVICE void tw_write(const tw_args *args, tw_view view, const tw_index *at, tw_result value) {
    tw_place place = tw_locate(args, view, at);
    tw_write_global(place.at, tw_pack(view.dtype, &value, 1), view.bytes, place.valid);
}

/* A tw_real, between threads. */
enum { TW_REAL = TW_REAL_IS_F64 ? TW_F64 : TW_F32 };

TW_DEVICE tw_real tw_read_real(tw_shared at) { return tw_unpack(TW_REAL, tw_read_shared(at, sizeof(tw_real)), 0); }

TW_DEVICE tw_bytes tw_real_bytes(tw_real value) {
    return TW_REAL_IS_F64 ? tw_double_word(tw_f64_bits(value)) : tw_word(tw_f32_bits((float)value));
}

TW_DEVICE void tw_write_real(tw_shared at, tw_real value) { tw_write_shared(at, tw_real_bytes(value), sizeof value); }

/* From the lane whose number differs by `mask`. The whole wave calls it. */
TW_DEVICE tw_real tw_exchange(tw_real value, int mask) {
    tw_bytes data = tw_real_bytes(value);
    data.word[0] = tw_shuffle_xor(data.word[0], mask);
    if (TW_REAL_IS_F64) data.word[1] = tw_shuffle_xor(data.word[1], mask);
    return tw_unpack(TW_REAL, data, 0);
}

#define TW_INFINITY tw_bits_f32(0x7f800000)

#if TW_REAL_IS_F64
TW_DEVICE double tw_exp(double x) { return tw_real_exp(x); }
#else
TW_DEVICE float tw_exp(float x) { return tw_exp2(1.44269504f * x); }
#endif

#endif
