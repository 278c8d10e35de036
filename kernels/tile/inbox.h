/* The epilogue's tensors on their way in. While memory is busy a read takes microseconds, so a wave asks for them
 * before a tile's multiplies, in one of three ways:
 *
 *     held     a tensor that is broadcast one way, as a bias is, takes a few registers. Lanes share out its columns
 *     boxed    TMA brings one whole tensor, such as a residual, into the buffers from which the results will leave
 *     cached   any other comes as far as the last-level cache
 *
 * If one is boxed, the prelude defines its number, TW_BOXED_TENSOR, its tile, TW_BOXED, and TW_BOXED_BARRIERS. */
#ifndef TW_TILE_INBOX_H
#define TW_TILE_INBOX_H

#include "tile/load.h"
#include "tile/store.h"
#include "tile/wave.h"

enum { TW_HELD_VECTORS = 8 }; /* vectors of a tensor, in a lane */
enum { TW_SECTOR = 32 };      /* bytes that one prefetch brings */

typedef struct {
    tw_bytes held[TW_EPILOGUE_TENSORS + 1][TW_HELD_VECTORS];
    tw_u32 phase; /* of the wave's barrier */
} tw_inbox;

TW_DEVICE int tw_tensor_vector(tw_sums sums, tw_view view) { return tw_least(view.vector, sums.run); }

/* Four lanes share eight columns, two each, and a thread's next sums lie eight rows down, then eight columns on. */
TW_DEVICE bool tw_lies_in_quads(tw_sums sums) {
    return tw_atom_cell(sums.atom, TW_ATOM_D, 3, 0).column == 6 && tw_value_offset(sums, 2).row == 8;
}

/* ---- Held ---- */

TW_DEVICE int tw_held_vectors(tw_sums sums, tw_view view) {
    const int columns = TW_WAVE_SIZE * tw_tensor_vector(sums, view);
    return view.step ? (sums.column_atoms * sums.n + columns - 1) / columns : tw_row_count(sums);
}

TW_DEVICE bool tw_is_held(tw_sums sums, tw_view view) {
    return sums.is_async && tw_lies_in_quads(sums) && (view.ignores_rows || !view.step) && view.bytes <= 4 &&
           tw_held_vectors(sums, view) <= TW_HELD_VECTORS;
}

TW_DEVICE void tw_hold_tensor(const tw_args *args, tw_sums sums, tw_view view, bool is_needed, const tw_values *values,
                              tw_point origin, tw_bytes *vectors) {
    const int vector = view.step ? tw_tensor_vector(sums, view) : 1;
    TW_UNROLL
    for (int i = 0; i < tw_held_vectors(sums, view); i++) {
        const int row = view.step ? 0 : tw_row_at(sums, values, i);
        const int column = values->corner.column + (view.step ? (i * TW_WAVE_SIZE + tw_lane()) * vector : 0);
        const tw_place from = tw_locate_point(args, view, tw_moved(origin, row, column));
        vectors[i] = tw_read_global(from.at, vector * view.bytes, is_needed && from.valid);
    }
}

/* The vector that starts at the thread's value i. The whole wave calls it. */
TW_DEVICE tw_bytes tw_held_vector(tw_sums sums, tw_view view, const tw_bytes *vectors, int i) {
    if (!view.step) return vectors[tw_row_of(sums, i)];
    const int vector = tw_tensor_vector(sums, view), ahead = tw_value_offset(sums, i).column / vector;
    const int lane = ahead % TW_WAVE_SIZE + tw_lane() % 4 * 2 / vector;
    tw_bytes data = vectors[ahead / TW_WAVE_SIZE];
    TW_UNROLL
    for (int w = 0; 4 * w < vector * view.bytes; w++) data.word[w] = tw_shuffle(data.word[w], lane);
    return data;
}

/* ---- Boxed. The output has a buffer for every subtile. ---- */

#ifdef TW_BOXED_TENSOR
TW_DEVICE tw_shared tw_boxed_barrier(const tw_values *values) {
    return tw_shared_base() + TW_BOXED_BARRIERS + TW_BARRIER_BYTES * values->crew_wave;
}
#else
#define TW_BOXED_TENSOR -1
#endif

/* Comes first, once the values are open. */
TW_DEVICE void tw_open_inbox(const tw_values *values, tw_inbox *inbox) {
    inbox->phase = 0;
#if TW_BOXED_TENSOR >= 0
    if (tw_lane() == 0) tw_barrier_init(tw_boxed_barrier(values), 1);
    tw_fence_async();
#endif
}

/* Once for each tile. It first waits until the tile before has left the buffers. */
TW_DEVICE void tw_fetch_boxed(const tw_args *args, tw_sums sums, const tw_values *values, tw_point origin) {
#if TW_BOXED_TENSOR >= 0
    const tw_tile tile = TW_BOXED;
    tw_await_sends(tile, 0);
    if (tw_lane() > 0) return;
    tw_barrier_expect(tw_boxed_barrier(values), tile.buffers * tw_layout_bytes(tile.layout));
    TW_UNROLL
    for (int subtile = 0; subtile < tile.buffers; subtile++)
        tw_load_box(tile, tw_locate_box(args, tile.view, tw_subtile_corner(tile, sums, values, origin, subtile)),
                    tw_subtile_buffer(tile, values, subtile), tw_boxed_barrier(values));
    tw_barrier_arrive(tw_boxed_barrier(values));
#endif
}

TW_DEVICE void tw_await_boxed(const tw_values *values, tw_inbox *inbox) {
#if TW_BOXED_TENSOR >= 0
    tw_barrier_wait(tw_boxed_barrier(values), inbox->phase);
    inbox->phase ^= 1;
#endif
}

/* ---- Cached ---- */

TW_DEVICE void tw_prefetch_tensor(const tw_args *args, tw_sums sums, tw_view view, const tw_values *values,
                                  tw_point origin) {
    const int rows = sums.m / sums.team_waves, width = TW_SECTOR / view.bytes;
    const int across = (sums.column_atoms * sums.n + width - 1) / width;
    const int sectors = view.ignores_rows ? across : sums.row_atoms * rows * across;
    if (view.step != 1) return;
    origin =
        tw_moved(origin, values->corner.row + (tw_u32)values->wave % sums.team_waves * rows, values->corner.column);
    TW_NO_UNROLL
    for (tw_u32 sector = tw_lane(); sector < (tw_u32)sectors; sector += TW_WAVE_SIZE) {
        int row = sector / across / rows * sums.m + sector / across % rows;
        tw_place place = tw_locate_point(args, view, tw_moved(origin, row, sector % across * width));
        tw_prefetch_global(place.at, place.valid);
    }
}

/* Before a tile's multiplies: asks for all but the boxed tensor. Without an inbox, all are cached. */
TW_DEVICE void tw_prefetch_epilogue(const tw_args *args, tw_sums sums, const tw_values *values, tw_point origin,
                                    tw_inbox *inbox) {
#define TW_PREFETCH_TENSOR(t, view) \
    if (inbox && tw_is_held(sums, view)) \
        tw_hold_tensor(args, sums, view, tw_epilogue_needs(args, t), values, origin, inbox->held[t]); \
    else if (t != TW_BOXED_TENSOR && tw_epilogue_needs(args, t)) \
        tw_prefetch_tensor(args, sums, view, values, origin);
    TW_EACH_TENSOR(TW_PREFETCH_TENSOR)
}

#endif
