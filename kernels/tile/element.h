/* Single elements, for the parts of a kernel that are not tiles. */
#ifndef TW_TILE_ELEMENT_H
#define TW_TILE_ELEMENT_H

#include "tile/convert.h"
#include "tile/view.h"

/* `at` has one index for each of the view's axes. An invalid element reads as zero, and is not written. */
TW_DEVICE tw_real tw_read(const tw_args *args, tw_view view, const tw_index *at) {
    tw_place place = tw_locate(args, view, at);
    return tw_unpack(view.dtype, tw_read_global(place.at, view.bytes, place.valid), 0);
}

TW_DEVICE void tw_write_real_element(const tw_args *args, tw_view view, const tw_index *at, tw_real value) {
    tw_place place = tw_locate(args, view, at);
    tw_write_global(place.at, tw_pack(view.dtype, &value, 1), view.bytes, place.valid);
}

/* Exact. The view holds integers. */
TW_DEVICE tw_i64 tw_read_integer(const tw_args *args, tw_view view, const tw_index *at) {
    TW_DEMAND(tw_is_integer(view.dtype), tw_read_integer_needs_a_view_of_integers);
    tw_place place = tw_locate(args, view, at);
    return tw_unpack_integer(view.dtype, tw_read_global(place.at, view.bytes, place.valid), 0);
}

TW_DEVICE void tw_write_integer(const tw_args *args, tw_view view, const tw_index *at, tw_i64 value) {
    tw_place place = tw_locate(args, view, at);
    if (tw_is_integer(view.dtype))
        tw_write_global(place.at, tw_pack_integers(view.dtype, &value, 1), view.bytes, place.valid);
    else
        tw_write_real_element(args, view, at, (tw_real)value);
}

/* A value of an integer type does not pass through a real. */
#define tw_write(args, view, at, value) \
    ((true ? 1 : (value)) / 2 == 0 ? tw_write_integer(args, view, at, (tw_i64)(value)) \
                                   : tw_write_real_element(args, view, at, (tw_real)(value)))

/* ---- A tw_real, between threads ---- */

enum { TW_REAL = TW_REAL_IS_F64 ? TW_F64 : TW_F32 };

TW_DEVICE tw_real tw_read_real(tw_shared at) { return tw_unpack(TW_REAL, tw_read_shared(at, sizeof(tw_real)), 0); }

TW_DEVICE void tw_write_real(tw_shared at, tw_real value) {
    tw_write_shared(at, tw_pack(TW_REAL, &value, 1), sizeof value);
}

#define TW_INFINITY tw_bits_f32(0x7f800000)

#if TW_REAL_IS_F64
TW_DEVICE double tw_exp(double x) { return tw_real_exp(x); }
#else
TW_DEVICE float tw_exp(float x) { return tw_exp2(1.44269504f * x); }
#endif

#endif
