/* Filling a stage with a window's tile. Invalid elements arrive as zeros. */
#ifndef TW_TILE_LOAD_H
#define TW_TILE_LOAD_H

#include "tile/convert.h"
#include "tile/ring.h"
#ifdef TW_PROLOGUE_TENSORS
#include "tile/prologue.h"
#endif

enum { TW_CHUNK = 16 }; /* bytes of a line that one lane moves */

enum { TW_MOST_HELD = TW_IN_LOCKSTEP ? 8 : 2 }; /* chunks in one lane's registers */

TW_DEVICE tw_bytes tw_read_place(tw_place place, int bytes) {
#if TW_HAS_BUFFER_LOADS
    if (place.is_buffered) return tw_read_buffer(place.buffer, place.at, bytes, place.valid);
#endif
    return tw_read_global(place.at, bytes, place.valid);
}

/* One chunk through registers, for accesses that no asynchronous copy can make. */
TW_DEVICE tw_bytes tw_read_chunk(const tw_args *args, tw_window window, tw_point origin, int line, int byte) {
    const int width = window.vector * window.layout.bytes;
    tw_bytes chunk = {{0, 0, 0, 0}};
    TW_UNROLL
    for (int i = 0; i < TW_CHUNK; i += width) {
        tw_place from = tw_locate_point(args, window.view, tw_along(window.layout, origin, line, byte + i));
        tw_insert(&chunk, i, tw_read_place(from, width), width);
    }
    return chunk;
}

#if TW_HAS_CP_ASYNC
TW_DEVICE void tw_copy_chunk(const tw_args *args, tw_window window, tw_point origin, int line, int byte, tw_shared to) {
    const int width = window.vector * window.layout.bytes;
    TW_UNROLL
    for (int i = 0; i < TW_CHUNK; i += width) {
        tw_place from = tw_locate_point(args, window.view, tw_along(window.layout, origin, line, byte + i));
        tw_copy_async(to + i, from.at, width, from.valid);
    }
}
#endif

/* Serves any view. Neighbouring lanes take neighbouring chunks, and a lane keeps its place in the line from pass to
 * pass. With whole-chunk accesses every pass is unrolled, so that what an address owes to its row is computed once for
 * a tile and not at each step; narrower ones would need too many registers for that. */
TW_DEVICE void tw_gather(const tw_args *args, tw_window window, tw_point origin, tw_shared to, int threads) {
    const tw_layout layout = window.layout;
    const int width = window.vector * layout.bytes, line_chunks = tw_line_bytes(layout) / TW_CHUNK;
    const int chunks = tw_lines(layout) * line_chunks, passes = (chunks + threads - 1) / threads;
    const bool is_held = TW_IN_LOCKSTEP || width < 4;
    const int together = width < TW_CHUNK ? tw_least(passes, 2) : is_held ? tw_least(passes, TW_MOST_HELD) : passes;
    const tw_u32 thread = (tw_u32)tw_thread() % threads;
    TW_NO_UNROLL
    for (int first = 0; first < passes; first += together) {
        tw_bytes held[TW_MOST_HELD];
        tw_shared held_at[TW_MOST_HELD] = {0};
        TW_UNROLL
        for (int i = 0; i < together; i++) {
            tw_u32 chunk = (first + i) * threads + thread;
            if (chunks % (together * threads) && chunk >= (tw_u32)chunks) break;
            int line = chunk / line_chunks, byte = chunk % line_chunks * TW_CHUNK;
            tw_shared at = to + tw_swizzled(layout, line, byte);
            if (threads % (8 * line_chunks) == 0) /* the swizzle repeats, so a pass adds only a constant */
                at = to + tw_swizzled(layout, thread / line_chunks, thread % line_chunks * TW_CHUNK) +
                     (first + i) * (threads / line_chunks) * layout.swizzle;
#if TW_HAS_CP_ASYNC
            if (!is_held) tw_copy_chunk(args, window, origin, line, byte, at);
#endif
            if (is_held) held[i] = tw_read_chunk(args, window, origin, line, byte), held_at[i] = at;
        }
        TW_UNROLL
        for (int i = 0; i < together && is_held; i++)
            if (chunks % (together * threads) == 0 || (first + i) * threads + thread < (tw_u32)chunks)
                tw_write_shared(held_at[i], held[i], TW_CHUNK);
    }
}

#ifdef TW_PROLOGUE_TENSORS
/* The gather for a window with a prologue, whose lines are rows. Chunks pass through registers, several in flight. */
TW_DEVICE void tw_gather_through_prologue(const tw_args *args, tw_window window, tw_point origin, tw_shared to,
                                          int threads) {
    const tw_layout layout = window.layout;
    const int line_chunks = tw_line_bytes(layout) / TW_CHUNK, chunks = layout.rows * line_chunks;
    const int together = window.vector * layout.bytes == TW_CHUNK && chunks % (4 * threads) == 0 ? 4 : 1;
    TW_NO_UNROLL
    for (tw_u32 first = (tw_u32)tw_thread() % threads; first < (tw_u32)chunks; first += together * threads) {
        tw_bytes held[4];
        TW_UNROLL
        for (int i = 0; i < 2 * together; i++) { /* all the reads, then all the writes */
            const tw_u32 chunk = first + i % together * threads;
            const int line = chunk / line_chunks, byte = chunk % line_chunks * TW_CHUNK;
            const tw_point at = tw_along(layout, origin, line, byte);
            if (i < together) held[i] = tw_read_row_chunk(args, window.view, at);
            if (i < together) continue;
            tw_write_shared(to + tw_swizzled(layout, line, byte),
                            tw_apply_prologue(args, window.view, at, held[i - together]), TW_CHUNK);
        }
    }
}
#endif

#if TW_HAS_TMA
/* Of the tile's rows, those to load. The engine takes five times as long to fill a line with zeros as to fetch one. */
TW_DEVICE int tw_rows_to_load(const tw_args *args, tw_window window, tw_point origin) {
    if (!window.trims) return window.layout.rows;
    tw_index left = tw_locate_box(args, window.view, origin).rows - origin.row;
    return left < 0 ? 0 : left < window.layout.rows ? (int)left : window.layout.rows;
}

TW_DEVICE void tw_load_box(tw_window window, tw_box box, tw_shared to, tw_shared barrier) {
    const int multicast = window.sharers > 1 ? (1 << window.sharers) - 1 : 0;
    if (window.mover == TW_BY_BOX) tw_box_load(to, box.map, barrier, window.map_rank, box.at, multicast, box.streams);
    if (window.mover == TW_BY_IM2COL)
        tw_box_load_im2col(to, box.map, barrier, window.map_rank, box.at, box.tap, multicast);
}

/* What this block fetches for all the window's sharers: some of the slabs, if those divide evenly, since that takes
 * fewer boxes; or else some lines of every slab. */
typedef struct {
    int first_line, lines;
    int first_byte, byte_step; /* along a line, from box to box */
} tw_share;

TW_DEVICE tw_share tw_share_of(tw_window window) {
    const int sharer = (tw_u32)tw_block() % window.sharers, lines = tw_lines(window.layout),
              slab = window.layout.swizzle;
    const tw_share of_slabs = {0, lines, sharer * slab, window.sharers * slab};
    const tw_share of_lines = {sharer * (lines / window.sharers), lines / window.sharers, 0, slab};
    return tw_line_bytes(window.layout) % of_slabs.byte_step == 0 ? of_slabs : of_lines;
}

/* One box for each slab. */
TW_DEVICE void tw_load_slabs(const tw_args *args, tw_window window, tw_point origin, tw_shared to, tw_shared barrier) {
    const tw_layout layout = window.layout;
    const tw_share share = tw_share_of(window);
    const int rows = tw_rows_to_load(args, window, origin), lines = layout.is_transposed ? layout.columns : rows;
    const int slabs =
        ((layout.is_transposed ? rows : layout.columns) * layout.bytes + layout.swizzle - 1) / layout.swizzle;
    tw_barrier_expect(barrier, lines * slabs * layout.swizzle);
    TW_UNROLL
    for (int ahead = 0; ahead < tw_line_bytes(layout); ahead += share.byte_step) {
        const int first = share.first_line, byte = share.first_byte + ahead;
        tw_box box = tw_locate_box(args, window.view, tw_along(layout, origin, first, byte));
        box.map += lines - first < share.lines;
        if (first < lines && byte < slabs * layout.swizzle)
            tw_load_box(window, box, to + tw_unswizzled(layout, first, byte), barrier);
    }
}

/* One box for each block of 64 rows. */
TW_DEVICE void tw_load_patches(const tw_args *args, tw_window window, tw_point origin, tw_shared to,
                               tw_shared barrier) {
    const int blocks = window.layout.rows / window.patches.block_lines;
    tw_barrier_expect(barrier, blocks * window.patches.box_lines * window.layout.swizzle);
    TW_UNROLL
    for (int block = 0; block < blocks; block++)
        tw_load_box(window, tw_locate_box(args, window.view, tw_moved(origin, 64 * block, 0)),
                    to + tw_unswizzled(window.layout, block * window.patches.block_lines, 0), barrier);
}
#endif

/* Starts to load the tile whose corner is `origin` into the stage that was acquired. */
TW_DEVICE void tw_load(const tw_args *args, const tw_ring *ring, tw_window window, tw_point origin) {
    tw_shared to = tw_ring_stage(ring) + window.offset;
#ifdef TW_PROLOGUE_TENSORS
    if (window.view.id == A.view.id) {
        tw_gather_through_prologue(args, window, origin, to, ring->shape.load_threads);
        return;
    }
#endif
    if (window.mover == TW_BY_LANES) tw_gather(args, window, origin, to, ring->shape.load_threads);
#if TW_HAS_TMA
    if (window.mover == TW_BY_LANES || (ring->shape.load_threads > 1 && tw_thread() > 0)) return;
    if (window.patches.box_lines) tw_load_patches(args, window, origin, to, tw_ring_full(ring, ring->slot));
    if (!window.patches.box_lines) tw_load_slabs(args, window, origin, to, tw_ring_full(ring, ring->slot));
#endif
}

/* Starts to bring this block's share of a tile into the cache, if the engine loads it in plain boxes. It may precede
 * tw_follow_predecessor. */
TW_DEVICE void tw_prefetch(const tw_args *args, tw_window window, tw_point origin) {
#if TW_HAS_TMA
    const tw_share share = tw_share_of(window);
    if (window.mover != TW_BY_BOX) return;
    TW_UNROLL
    for (int ahead = 0; ahead < tw_line_bytes(window.layout); ahead += share.byte_step) {
        const tw_point corner = tw_along(window.layout, origin, share.first_line, share.first_byte + ahead);
        const tw_box box = tw_locate_box(args, window.view, corner);
        tw_box_prefetch(box.map, window.map_rank, box.at, box.streams);
    }
#endif
}

/* Warms what the window's first use will need. It may precede tw_block_start. */
TW_DEVICE void tw_prepare(const tw_args *args, tw_window window) {
#if TW_HAS_TMA
    if (window.mover == TW_BY_LANES || tw_thread() != TW_WAVE_SIZE) return;
    const tw_map *map = tw_locate_box(args, window.view, tw_point_at(0, 0, 0)).map;
    tw_map_prefetch(map);
    if (window.trims && !window.layout.is_transposed) tw_map_prefetch(map + 1);
#endif
}

#endif
