/* Applying the bound prologue expression to a chunk of an input, on its way through registers. The prelude defines
 * TW_EACH_PROLOGUE_TENSOR(X) as X(number, view) for each tensor that the expression reads. */
#ifndef TW_TILE_PROLOGUE_H
#define TW_TILE_PROLOGUE_H

#include "tile/convert.h"
#include "tile/window.h"

/* `count` neighbours of a row, which may be more than one access holds. */
TW_DEVICE void tw_read_values(const tw_args *args, tw_view view, tw_point first, int count, tw_real *values) {
    const int vector = tw_least(view.vector, count);
    TW_UNROLL
    for (int i = 0; i < count; i += vector) {
        const tw_place from = tw_locate_point(args, view, tw_moved(first, 0, i));
        const tw_bytes data = tw_read_global(from.at, vector * view.bytes, from.valid);
        TW_UNROLL
        for (int j = 0; j < vector; j++) values[i + j] = tw_unpack(view.dtype, data, j);
    }
}

/* The 16 bytes of a row from `first` on. */
TW_DEVICE tw_bytes tw_read_row_chunk(const tw_args *args, tw_view view, tw_point first) {
    tw_bytes chunk = {{0, 0, 0, 0}};
    TW_UNROLL
    for (int i = 0; i < 16 / view.bytes; i += view.vector) {
        const tw_place from = tw_locate_point(args, view, tw_moved(first, 0, i));
        const int width = view.vector * view.bytes;
        tw_insert(&chunk, i * view.bytes, tw_read_global(from.at, width, from.valid), width);
    }
    return chunk;
}

/* For a chunk that was read from there. Invalid elements stay zero, so padding is untouched. */
TW_DEVICE tw_bytes tw_apply_prologue(const tw_args *args, tw_view view, tw_point first, tw_bytes chunk) {
    const int count = 16 / view.bytes;
    tw_real operands[TW_PROLOGUE_TENSORS + 1][16];
#define TW_READ_PROLOGUE_TENSOR(t, tensor) tw_read_values(args, tensor, first, count, operands[t]);
    TW_EACH_PROLOGUE_TENSOR(TW_READ_PROLOGUE_TENSOR)

    tw_result results[16];
    TW_UNROLL
    for (int i = 0; i < count; i++) {
#define TW_PROLOGUE_VALUE(t, tensor) operands[t][i],
        const tw_real tensors[] = {TW_EACH_PROLOGUE_TENSOR(TW_PROLOGUE_VALUE) 0};
        const tw_real value = tw_prologue(args, tw_unpack(view.dtype, chunk, i), tensors);
        const bool is_valid = tw_locate_point(args, view, tw_moved(first, 0, i - i % view.vector)).valid;
        results[i] = !is_valid ? 0 : TW_RESULT_IS_INTEGER ? tw_narrow_integer((float)value, 127) : (tw_result)value;
    }
    return tw_pack(view.dtype, results, count);
}

#endif
