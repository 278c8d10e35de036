/* Working on a tile of sums where it lies in registers, and moving it between distributions.
 *
 * All but TW_SWEEP are collective: every wave of the product calls them, in the same order. */
#ifndef TW_TILE_SWEEP_H
#define TW_TILE_SWEEP_H

#include "tile/accumulator.h"
#include "tile/element.h"

/* Runs the statement after it for each of this thread's sums. tw_sum_cell tells where sum `i` lies. */
#define TW_SWEEP(product, i) \
    TW_UNROLL \
    for (int i = 0; i < tw_sum_count(product); i++)

enum { TW_PRODUCT_BARRIER = 15 };

TW_DEVICE void tw_product_sync(tw_product product) {
#if TW_HAS_NAMED_BARRIERS
    tw_group_sync(TW_PRODUCT_BARRIER, tw_product_waves(product) * TW_WAVE_SIZE);
#elif defined(TW_SYNC_COUNTER)
    tw_counted_sync(tw_shared_base() + TW_SYNC_COUNTER, tw_product_waves(product));
#endif
}

/* ---- Scratch tiles ---- */

TW_DEVICE tw_tile tw_scratch_tile(tw_window scratch) {
    return tw_tile_at(scratch.layout, tw_shared_base() + scratch.offset);
}

/* Rounds the values to `dtype` and lays them in a tile of the product's shape, which any thread or any multiply may
 * then read. Multiplies that read it before must have finished. */
TW_DEVICE void tw_write_tile(tw_product product, const tw_accumulator *acc, const tw_results *values, int dtype,
                             tw_tile tile) {
    const int run = tile.layout.is_transposed ? 1 : tw_least(product.run, 16 / tile.layout.bytes);
    tw_product_sync(product);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(product); i += run) {
        tw_cell cell = tw_sum_cell(product, acc, i);
        tw_write_shared(tw_element_at(tile, cell.row, cell.column), tw_pack(dtype, values->value + i, run),
                        run * tile.layout.bytes);
    }
#if TW_HAS_ASYNC_PROXY
    tw_fence_engines();
#endif
    tw_product_sync(product);
}

/* Reads a tile of the product's shape, in the product's distribution. */
TW_DEVICE void tw_read_tile(tw_product product, const tw_accumulator *acc, tw_results *values, int dtype,
                            tw_tile tile) {
    TW_SWEEP(product, i) {
        tw_cell cell = tw_sum_cell(product, acc, i);
        values->value[i] =
            tw_unpack(dtype, tw_read_shared(tw_element_at(tile, cell.row, cell.column), tile.layout.bytes), 0);
    }
}

/* ---- Reductions: within a thread, then across lanes, then across waves through shared memory, in a fixed order ----
 */

#ifdef TW_REDUCTION_SHARED
enum { TW_REDUCE_SUM, TW_REDUCE_MAX, TW_REDUCE_MIN };

/* No thread's sums lie further apart. Tables of this length are indexed by constants, so they cost only what is used.
 */
enum { TW_MOST_LINES = 1024 };

TW_DEVICE tw_real tw_fold(int how, tw_real a, tw_real b) {
    return how == TW_REDUCE_SUM ? a + b : how == TW_REDUCE_MAX ? tw_real_max(a, b) : tw_real_min(a, b);
}

TW_DEVICE int tw_line_of(tw_cell cell, bool rows) { return rows ? cell.row : cell.column; }

/* A *line* is a row, or a column. Its *holders* are the waves that have a part of it. */
TW_DEVICE void tw_reduce_lines(tw_product product, const tw_accumulator *acc, int how, bool rows, tw_results *lines) {
    const int holders = rows ? product.column_teams : product.row_teams * product.team_waves;
    const int extent = rows ? product.row_teams * product.row_atoms * product.m
                            : product.column_teams * product.column_atoms * product.n;
    const int team = acc->wave / product.team_waves;
    const int holder = rows ? team % product.column_teams
                            : team / product.column_teams * product.team_waves + acc->wave % product.team_waves;
    const tw_shared table =
        tw_shared_base() + TW_REDUCTION_SHARED + sizeof(tw_real) * tw_line_of(tw_sum_cell(product, acc, 0), rows);

    /* Each line gathers in the last of the thread's sums that lie on it. */
    short last[TW_MOST_LINES];
    tw_real totals[TW_MOST_SUMS];
    TW_SWEEP(product, i) last[tw_line_of(tw_sum_offset(product, i), rows)] = (short)i, totals[i] = acc->sum[i];
    TW_SWEEP(product, i) {
        const int at = last[tw_line_of(tw_sum_offset(product, i), rows)];
        if (at != i) totals[at] = tw_fold(how, totals[at], totals[i]);
    }
    if (holders > 1) tw_product_sync(product);
    TW_SWEEP(product, i) {
        const int line = tw_line_of(tw_sum_offset(product, i), rows);
        if (last[line] != i) continue;
        bool is_first_lane = true;
        TW_UNROLL
        for (int mask = 1; mask < TW_WAVE_SIZE; mask *= 2) {
            if (tw_line_of(tw_atom_cell(product.id, TW_ATOM_D, mask, 0), rows) != 0) continue;
            totals[i] = tw_fold(how, totals[i], tw_exchange(totals[i], mask));
            is_first_lane = is_first_lane && !(tw_lane() & mask);
        }
        if (holders > 1 && is_first_lane) tw_write_real(table + sizeof(tw_real) * (holder * extent + line), totals[i]);
    }
    if (holders > 1) tw_product_sync(product);
    TW_SWEEP(product, i) {
        const int line = tw_line_of(tw_sum_offset(product, i), rows);
        if (holders == 1 || last[line] != i) continue;
        totals[i] = tw_read_real(table + sizeof(tw_real) * line);
        TW_UNROLL
        for (int other = 1; other < holders; other++)
            totals[i] = tw_fold(how, totals[i], tw_read_real(table + sizeof(tw_real) * (other * extent + line)));
    }
    TW_SWEEP(product, i) lines->value[i] = totals[last[tw_line_of(tw_sum_offset(product, i), rows)]];
}

/* Value `i` becomes the sum, maximum or minimum of the tile's whole row, or column, that sum `i` lies in. */
TW_DEVICE void tw_reduce_rows(tw_product product, const tw_accumulator *acc, int how, tw_results *rows) {
    tw_reduce_lines(product, acc, how, true, rows);
}

TW_DEVICE void tw_reduce_columns(tw_product product, const tw_accumulator *acc, int how, tw_results *columns) {
    tw_reduce_lines(product, acc, how, false, columns);
}
#endif

#endif
