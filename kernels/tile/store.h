/* Storing a tile of sums. A thread holds a few columns of several rows, and memory wants whole lines, so each wave
 * shuffles its part through buffers of its own, one *subtile* at a time. No wave waits for another. */
#ifndef TW_TILE_STORE_H
#define TW_TILE_STORE_H

#include "tile/sums.h"

#ifdef TW_HAS_MOMENTS
#include "tile/moments.h"
#endif

TW_DEVICE tw_place tw_store_place(const tw_args *args, tw_tile tile, tw_point at) {
    tw_place place = tw_locate_point(args, tile.mover == TW_BY_LANES ? tile.view : tile.addresses, at);
    if (tile.has_end && (tile.ends_columns ? at.column : at.row) >= tile.end_row) place.valid = false;
    return place;
}

/* ---- From shared to global memory, by one wave ---- */

/* The masked path, for any view: lanes take neighbouring parts of a line. Beside TMA it is rare, and kept short. */
TW_DEVICE void tw_scatter(const tw_args *args, tw_tile tile, tw_point origin, tw_shared from) {
    const tw_layout layout = tile.layout;
    const int width = tile.vector * layout.bytes, line_parts = tw_line_bytes(layout) / width;
    const int parts = tw_lines(layout) * line_parts, passes = (parts + TW_WAVE_SIZE - 1) / TW_WAVE_SIZE;
    const int together = tile.mover == TW_BY_LANES ? tw_least(passes & -passes, 8) : 1;
    TW_NO_UNROLL
    for (int first = 0; first < passes; first += together) {
        TW_UNROLL
        for (int i = 0; i < together; i++) {
            const tw_u32 part = (first + i) * TW_WAVE_SIZE + tw_lane();
            if (parts % TW_WAVE_SIZE && part >= (tw_u32)parts) break;
            const int line = part / line_parts, byte = part % line_parts * width;
            const tw_place to = tw_store_place(args, tile, tw_along(layout, origin, line, byte));
            tw_write_global(to.at, tw_read_shared(from + tw_swizzled(layout, line, byte), width), width, to.valid);
        }
    }
}

/* Starts to store what lies at `from`, in the tile's layout. The wave wrote it, or has waited for those that did. */
TW_DEVICE void tw_send(const tw_args *args, tw_tile tile, tw_point origin, tw_shared from) {
    TW_DEMAND(tile.stores, tw_send_needs_a_tile_with_is_sent);
    const bool overruns = tile.has_end && !tile.ends_columns && origin.row + tile.layout.rows > tile.end_row;
    if (tile.mover == TW_BY_BOX) tw_fence_async();
    tw_wave_sync();
    if (TW_USES_SCATTER && (tile.mover == TW_BY_LANES || overruns)) tw_scatter(args, tile, origin, from);
#if TW_HAS_TMA
    if (tile.mover == TW_BY_LANES || tw_lane() > 0) return;
    TW_UNROLL
    for (int byte = 0; byte < tw_line_bytes(tile.layout); byte += tile.layout.swizzle) {
        const tw_point corner = tw_along(tile.layout, origin, 0, byte);
        const tw_box box = tw_locate_box(args, tile.view, corner);
        if (!overruns && tw_locate_point(args, tile.view, corner).valid)
            tw_box_store(from + tw_unswizzled(tile.layout, 0, byte), box.map, tile.map_rank, box.at, box.evicts_first);
    }
    tw_box_stores_commit();
#endif
}

/* Returns when all but this wave's newest `pending` sends, at most three, have read their shared memory. */
TW_DEVICE void tw_await_sends(tw_tile tile, int pending) {
#if TW_HAS_TMA
    if (tile.mover == TW_BY_BOX && tw_lane() == 0) tw_box_stores_wait(pending);
#endif
    tw_wave_sync();
}

/* Returns when all have reached global memory, so that a later store to the same place wins. */
TW_DEVICE void tw_finish_sends(tw_tile tile) {
#if TW_HAS_TMA
    if (tile.mover == TW_BY_BOX && tw_lane() == 0) tw_box_stores_finish();
#endif
    tw_wave_sync();
}

/* ---- From registers ---- */

/* A thread's, in one subtile. */
TW_DEVICE int tw_subtile_values(tw_layout layout) { return layout.rows * layout.columns / TW_WAVE_SIZE; }

TW_DEVICE int tw_subtiles(tw_tile tile, tw_sums sums) { return tw_value_count(sums) / tw_subtile_values(tile.layout); }

/* Its buffers are one crew's, and each holds a whole share of a wave's values. */
TW_DEVICE bool tw_takes_sums(tw_tile tile, tw_sums sums) {
    return !tile.buffers || (tile.crew == sums.crew.id && tile.layout.rows * sums.team_waves == sums.m &&
                             sums.column_atoms * sums.n % tile.layout.columns == 0);
}

TW_DEVICE bool tw_writes_matrices(tw_sums sums, tw_layout layout) {
    return sums.is_async && layout.bytes == 2 && tw_subtile_values(layout) % 8 == 0;
}

/* The values that one write takes. */
TW_DEVICE int tw_store_run(tw_tile tile, tw_sums sums) {
    if (!tile.buffers) return tile.adds ? 1 : tw_least(sums.run, tile.view.vector);
    return tw_writes_matrices(sums, tile.layout) ? 8 : tw_run_in(sums, tile.layout);
}

/* Where the thread's run that starts at value i of a subtile lies; or, for matrices, the line that it names. */
TW_DEVICE tw_shared tw_run_in_subtile(tw_tile tile, tw_sums sums, tw_shared buffer, int i) {
    const tw_operand subtile = tw_operand_at(tile.layout, buffer);
    if (tw_writes_matrices(sums, tile.layout)) return tw_matrix_line(subtile, 0, 2 * i);
    const tw_cell cell = tw_atom_cell(sums.atom, TW_ATOM_D, tw_lane(), i % sums.values);
    return tw_element_at(subtile, cell.row, cell.column + i / sums.values * sums.n);
}

TW_DEVICE void tw_write_run(tw_tile tile, tw_sums sums, tw_shared buffer, int i, tw_bytes run) {
    const tw_shared at = tw_run_in_subtile(tile, sums, buffer, i);
#if TW_HAS_STMATRIX
    if (tw_writes_matrices(sums, tile.layout)) {
        tw_write_matrices(at, run, tile.layout.is_transposed);
        return;
    }
#endif
    tw_write_shared(at, run, tw_store_run(tile, sums) * tile.layout.bytes);
}

TW_DEVICE tw_bytes tw_read_run(tw_tile tile, tw_sums sums, tw_shared buffer, int i) {
    const tw_shared at = tw_run_in_subtile(tile, sums, buffer, i);
#if TW_HAS_STMATRIX
    if (tw_writes_matrices(sums, tile.layout)) return tw_read_matrices(at, tile.layout.is_transposed);
#endif
    return tw_read_shared(at, tw_store_run(tile, sums) * tile.layout.bytes);
}

TW_DEVICE tw_shared tw_subtile_buffer(tw_tile tile, const tw_values *values, int subtile) {
    return tw_shared_base() + tile.offset +
           (values->crew_wave * tile.buffers + subtile % tile.buffers) * tw_layout_bytes(tile.layout);
}

TW_DEVICE tw_point tw_subtile_corner(tw_tile tile, tw_sums sums, const tw_values *values, tw_point origin,
                                     int subtile) {
    const tw_layout layout = tile.layout;
    const int across = sums.column_atoms * sums.n / layout.columns;
    const tw_point corner = tw_moved(origin, values->corner.row + (tw_u32)values->wave % sums.team_waves * layout.rows,
                                     values->corner.column);
    return tw_moved(corner, subtile / across * sums.m, subtile % across * layout.columns);
}

/* Entry i of `runs` is the packed run that starts at the thread's value i. */
TW_DEVICE void tw_store_subtile(const tw_args *args, tw_tile tile, tw_sums sums, const tw_values *values,
                                tw_point origin, const tw_bytes *runs, int subtile) {
    const int count = tw_subtile_values(tile.layout);
    const tw_shared buffer = tw_subtile_buffer(tile, values, subtile);
    if (subtile == 0 || subtile >= tile.buffers) tw_await_sends(tile, subtile ? tile.buffers - 1 : 0);
    TW_UNROLL
    for (int i = 0; i < count; i += tw_store_run(tile, sums))
        tw_write_run(tile, sums, buffer, i, runs[subtile * count + i]);
    const tw_point corner = tw_subtile_corner(tile, sums, values, origin, subtile);
#ifdef TW_HAS_MOMENTS
    tw_wave_sync();
    tw_clear_overhang(args, tw_operand_at(tile.layout, buffer), corner);
    tw_add_moments(args, tw_operand_at(tile.layout, buffer), corner, values->crew_wave);
#endif
    tw_send(args, tile, corner, buffer);
}

/* What a store packs: the epilogue's results if the tile has one, and else the sums themselves. */
typedef struct {
    const tw_sum *sums;
    tw_real results[TW_MOST_VALUES];
} tw_outgoing;

TW_DEVICE tw_bytes tw_pack_outgoing(tw_tile tile, const tw_outgoing *from, int first, int count) {
    return tile.has_expression ? tw_pack(tile.view.dtype, from->results + first, count)
                               : tw_pack_sums(tile.view.dtype, from->sums + first, count);
}

/* Without buffers: each lane stores its own runs of values `first` to `end` - 1, which are `span` at most. */
TW_DEVICE void tw_store_runs(const tw_args *args, tw_tile tile, tw_sums sums, const tw_values *values,
                             const tw_outgoing *from, tw_point origin, int first, int end, int span) {
    const int run = tw_store_run(tile, sums);
    TW_UNROLL
    for (int i = 0; i < span; i += run) {
        if (first + i >= end) break;
        const tw_cell cell = tw_value_cell(sums, values, first + i);
        const tw_place to = tw_store_place(args, tile, tw_moved(origin, cell.row, cell.column));
        const tw_bytes data = tw_pack_outgoing(tile, from, first + i, run);
        if (tile.adds && to.valid) tw_atomic_add_f32((float *)to.at, tw_bits_f32(data.word[0]));
        if (!tile.adds) tw_write_global(to.at, data, run * tile.view.bytes, to.valid);
    }
}

/* Stores the subtiles whose last value is among `first` to `end` - 1, which are `span` at most. Given `deferred`, it
 * only packs those that the tile defers, and leaves their runs there. */
TW_DEVICE void tw_store_some(const tw_args *args, tw_tile tile, tw_sums sums, const tw_values *values,
                             const tw_outgoing *from, tw_point origin, int first, int end, int span,
                             tw_bytes *deferred) {
    if (TW_USES_SCATTER && !tile.buffers) {
        tw_store_runs(args, tile, sums, values, from, origin, first, end, span);
        return;
    }
    const int count = tw_subtile_values(tile.layout), run = tw_store_run(tile, sums);
    tw_bytes own[TW_MOST_VALUES], *runs = deferred ? deferred : own;
    TW_UNROLL
    for (int i = 0; i < (span + count - 1) / count; i++) {
        const int subtile = first / count + i;
        if (subtile >= end / count) break;
        TW_UNROLL
        for (int at = 0; at < count; at += run)
            runs[subtile * count + at] = tw_pack_outgoing(tile, from, subtile * count + at, run);
        if (!deferred || subtile < tw_subtiles(tile, sums) - tile.deferred)
            tw_store_subtile(args, tile, sums, values, origin, runs, subtile);
    }
}

#endif
