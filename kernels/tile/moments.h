/* The sums of the output's columns, and of their squares, for a batch norm. A wave reads them off each subtile in its
 * buffer, where a lane can walk down a pair of columns with no shuffle, and adds them to its own part of TW_MOMENTS.
 *
 *     TW_MOMENTS (wave of the grid, moment and column in a pair, pair)      TW_SUMMED: valid where the output is */
#ifndef TW_TILE_MOMENTS_H
#define TW_TILE_MOMENTS_H

#include "tile/sums.h"

/* Rows that are not stored must not count. */
TW_DEVICE void tw_clear_overhang(const tw_args *args, tw_operand subtile, tw_point corner) {
    const int row = tw_lane();
    if (row < subtile.layout.rows && !tw_locate_point(args, TW_SUMMED, tw_moved(corner, row, 0)).valid) {
        TW_NO_UNROLL
        for (int column = 0; column < subtile.layout.columns; column += 8)
            tw_write_shared(tw_element_at(subtile, row, column), tw_word(0), 16);
    }
    tw_wave_sync();
}

/* The wave has written the subtile. */
TW_DEVICE void tw_add_moments(const tw_args *args, tw_operand subtile, tw_point corner, int crew_wave) {
    const int pairs = subtile.layout.columns / 2, pair = tw_lane();
    float moments[4] = {0, 0, 0, 0};
    TW_UNROLL
    for (int row = 0; row < subtile.layout.rows; row++) {
        const tw_bytes data = tw_read_shared(tw_element_at(subtile, row, 2 * ((tw_u32)pair % pairs)), 4);
        TW_UNROLL
        for (int i = 0; i < 2; i++) {
            const float x = (float)tw_unpack(subtile.layout.dtype, data, i);
            moments[i] += x, moments[2 + i] = tw_fma(x, x, moments[2 + i]);
        }
    }
    TW_UNROLL
    for (int i = 0; i < 4; i++) {
        const tw_point at = tw_point_at(tw_block() * TW_MOMENT_WAVES + crew_wave, i, corner.column / 2 + pair);
        const tw_place to = tw_locate_point(args, TW_MOMENTS, at);
        if (to.valid && pair < pairs) tw_atomic_add_f32((float *)to.at, moments[i]);
    }
}

#endif
