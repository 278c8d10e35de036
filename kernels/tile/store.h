/* Storing a tile of results. A thread holds a few columns of several rows, and memory wants whole lines, so each wave
 * shuffles its part through buffers of its own, one *piece* at a time. No wave waits for another. */
#ifndef TW_TILE_STORE_H
#define TW_TILE_STORE_H

#include "tile/accumulator.h"
#include "tile/convert.h"

/* A thread's, in one piece. */
TW_DEVICE int tw_piece_values(tw_layout layout) { return layout.rows * layout.columns / TW_WAVE_SIZE; }

/* Eight values are then a 16x16 block of the wave. */
TW_DEVICE bool tw_writes_matrices(tw_product product, tw_layout layout) {
    return product.is_async && layout.bytes == 2 && tw_piece_values(layout) % 8 == 0;
}

/* The values that one write to shared memory takes. */
TW_DEVICE int tw_piece_run(tw_product product, tw_layout layout) {
    if (tw_writes_matrices(product, layout)) return 8;
    return layout.is_transposed ? 1 : tw_least(product.run, 16 / layout.bytes);
}

TW_DEVICE void tw_write_piece(tw_product product, tw_tile piece, const tw_bytes *runs) {
    const tw_layout layout = piece.layout;
    const int run = tw_piece_run(product, layout);
#if TW_HAS_STMATRIX
    if (tw_writes_matrices(product, layout)) {
        int lane = tw_lane(), row = lane & 8, column = lane >> 4 << 3;
        *(layout.is_transposed ? &column : &row) += lane & 7;
        TW_UNROLL
        for (int i = 0; i < tw_piece_values(layout); i += run)
            tw_write_matrices(tw_element_at(piece, row, column + 2 * i), runs[i], layout.is_transposed);
        return;
    }
#endif
    TW_UNROLL
    for (int i = 0; i < tw_piece_values(layout); i += run) {
        tw_cell cell = tw_atom_cell(product.id, TW_ATOM_D, tw_lane(), i % product.sums);
        tw_write_shared(tw_element_at(piece, cell.row, cell.column + i / product.sums * product.n), runs[i],
                        run * layout.bytes);
    }
}

/* The masked path, for any view: lanes take neighbouring parts of a line. */
TW_DEVICE void tw_scatter(const tw_args *args, tw_window window, tw_point origin, tw_shared from) {
    const tw_layout layout = window.layout;
    const int width = window.vector * layout.bytes, line_parts = tw_line_bytes(layout) / width;
    const int parts = tw_lines(layout) * line_parts, passes = (parts + TW_WAVE_SIZE - 1) / TW_WAVE_SIZE;
    const int together = passes % 8 == 0 ? 8 : passes % 4 == 0 ? 4 : passes % 2 == 0 ? 2 : 1;
    TW_NO_UNROLL
    for (int first = 0; first < passes; first += together) {
        TW_UNROLL
        for (int i = 0; i < together; i++) {
            tw_u32 part = (first + i) * TW_WAVE_SIZE + tw_lane();
            if (parts % TW_WAVE_SIZE && part >= (tw_u32)parts) break;
            int line = part / line_parts, byte = part % line_parts * width;
            tw_place to = tw_locate_point(args, window.view, tw_along(layout, origin, line, byte));
            tw_write_global(to.at, tw_read_shared(from + tw_swizzled(layout, line, byte), width), width, to.valid);
        }
    }
}

/* Returns when the buffer of the tile's piece number `piece` is free. */
TW_DEVICE void tw_claim_buffer(tw_window window, int piece) {
#if TW_HAS_TMA
    if (window.mover == TW_BY_BOX && (piece == 0 || piece >= window.buffers) && tw_lane() == 0)
        tw_box_stores_wait(piece == 0 ? 0 : window.buffers - 1);
#endif
    tw_wave_sync();
}

TW_DEVICE void tw_send_piece(const tw_args *args, tw_window window, tw_point origin, tw_shared from) {
#if TW_HAS_TMA
    if (window.mover == TW_BY_BOX) {
        tw_fence_engines();
        tw_wave_sync();
        if (tw_lane() == 0) {
            tw_box box = tw_locate_box(args, window.view, origin);
            if (tw_locate_point(args, window.view, origin).valid)
                tw_box_store(from, box.map, window.map_rank, box.at, box.streams);
            tw_box_stores_commit();
        }
        return;
    }
#endif
    tw_wave_sync();
    tw_scatter(args, window, origin, from);
}

/* Without buffers: each lane stores its own runs of values `first` to `end` - 1, which are `span` at most. */
TW_DEVICE void tw_store_runs(const tw_args *args, tw_view view, tw_product product, const tw_accumulator *acc,
                             const tw_results *results, tw_point origin, int first, int end, int span) {
    const int run = tw_least(product.run, view.vector);
    TW_UNROLL
    for (int i = 0; i < span; i += run) {
        if (first + i >= end) break;
        const tw_cell cell = tw_sum_cell(product, acc, first + i);
        const tw_place to = tw_locate_point(args, view, tw_moved(origin, cell.row, cell.column));
        tw_write_global(to.at, tw_pack(view.dtype, results->value + first + i, run), run * view.bytes, to.valid);
    }
}

TW_DEVICE int tw_pieces(tw_window window, tw_product product) {
    return tw_sum_count(product) / tw_piece_values(window.layout);
}

/* Entry i of `runs` is the run that starts at the thread's value i of the tile. */
TW_DEVICE void tw_store_piece(const tw_args *args, tw_window window, tw_product product, const tw_accumulator *acc,
                              tw_point origin, const tw_bytes *runs, int piece) {
    const tw_layout layout = window.layout;
    const int across = product.column_atoms * product.n / layout.columns;
    const tw_point corner =
        tw_moved(origin, acc->corner.row + (tw_u32)acc->wave % product.team_waves * layout.rows, acc->corner.column);
    tw_shared buffer = tw_shared_base() + window.offset +
                       (acc->math_wave * window.buffers + piece % window.buffers) * tw_layout_bytes(layout);
    tw_claim_buffer(window, piece);
    tw_write_piece(product, tw_tile_at(layout, buffer), runs + piece * tw_piece_values(layout));
    tw_send_piece(args, window, tw_moved(corner, piece / across * product.m, piece % across * layout.columns), buffer);
}

/* Stores the pieces whose last value is among `first` to `end` - 1, which are `span` at most. Given `held`, it only
 * packs those that the window holds, and leaves their runs there. */
TW_DEVICE void tw_store_some(const tw_args *args, tw_window window, tw_product product, const tw_accumulator *acc,
                             const tw_results *results, tw_point origin, int first, int end, int span, tw_bytes *held) {
    if (!window.buffers) {
        tw_store_runs(args, window.view, product, acc, results, origin, first, end, span);
        return;
    }
    const int count = tw_piece_values(window.layout), run = tw_piece_run(product, window.layout);
    tw_bytes own[TW_MOST_SUMS], *runs = held ? held : own;
    TW_UNROLL
    for (int i = 0; i < (span + count - 1) / count; i++) {
        const int piece = first / count + i;
        if (piece >= end / count) break;
        TW_UNROLL
        for (int at = 0; at < count; at += run)
            runs[piece * count + at] = tw_pack(window.view.dtype, results->value + piece * count + at, run);
        if (!held || piece < tw_pieces(window, product) - window.held)
            tw_store_piece(args, window, product, acc, origin, runs, piece);
    }
}

/* `origin` is the corner of the product's whole tile. The window's layout is one piece: a wave's rows of one atom. */
TW_DEVICE void tw_store(const tw_args *args, tw_window window, tw_product product, const tw_accumulator *acc,
                        const tw_results *results, tw_point origin) {
    tw_store_some(args, window, product, acc, results, origin, 0, tw_sum_count(product), tw_sum_count(product), 0);
}

/* Every wave that stored calls it before it exits. */
TW_DEVICE void tw_store_finish(tw_window window) { tw_claim_buffer(window, 0); }

#endif
