/* Applying the bound epilogue expression to sums, where they lie in registers. */
#ifndef TW_TILE_EPILOGUE_H
#define TW_TILE_EPILOGUE_H

#include "tile/accumulator.h"
#include "tile/convert.h"

enum { TW_LONGEST_RUN = 8 };

/* `count` neighbours in a row, from a column that is a multiple of it. */
TW_DEVICE void tw_read_run(const tw_args *args, tw_view view, tw_point first, int count, tw_real *values, int pitch) {
    const int vector = tw_least(view.vector, count);
    TW_UNROLL
    for (int i = 0; i < count; i += vector) {
        tw_place from = tw_locate_point(args, view, tw_moved(first, 0, i));
        tw_bytes data = tw_read_global(from.at, vector * view.bytes, from.valid);
        TW_UNROLL
        for (int j = 0; j < vector; j++) values[(i + j) * pitch] = tw_unpack(view.dtype, data, j);
    }
}

/* One sweep with no store in it, so that the compiler keeps as many loads in flight as it has registers. */
TW_DEVICE void tw_apply_epilogue(const tw_args *args, tw_product product, const tw_accumulator *acc, tw_point origin,
                                 tw_results *results) {
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(product); i += product.run) {
        tw_real tensors[TW_LONGEST_RUN][TW_EPILOGUE_TENSORS + 1];
        TW_UNROLL
        for (int t = 0; t < TW_EPILOGUE_TENSORS; t++) {
            tw_cell cell = tw_sum_cell(product, acc, i);
            tw_read_run(args, tw_epilogue_view(t), tw_moved(origin, cell.row, cell.column), product.run,
                        (tw_real *)tensors + t, TW_EPILOGUE_TENSORS + 1);
        }
        TW_UNROLL
        for (int j = 0; j < product.run; j++) results->value[i + j] = tw_epilogue(args, acc->sum[i + j], tensors[j]);
    }
}

#endif
