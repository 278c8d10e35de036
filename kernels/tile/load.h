/* Filling a stage with a tile. Invalid elements arrive as zeros. */
#ifndef TW_TILE_LOAD_H
#define TW_TILE_LOAD_H

#include "tile/gather.h"
#include "tile/ring.h"

#if TW_HAS_TMA
/* Of the tile's rows, those to load. TMA takes five times as long to fill a line with zeros as to fetch one. */
TW_DEVICE int tw_rows_to_load(const tw_args *args, tw_tile tile, tw_point origin) {
    if (!tile.trims) return tile.layout.rows;
    tw_index left = tw_locate_box(args, tile.view, origin).rows - origin.row;
    return left < 0 ? 0 : left < tile.layout.rows ? (int)left : tile.layout.rows;
}

TW_DEVICE void tw_load_box(tw_tile tile, tw_box box, tw_shared to, tw_shared barrier) {
    const int multicast = tile.sharers > 1 ? (1 << tile.sharers) - 1 : 0;
    if (tile.mover == TW_BY_BOX) tw_box_load(to, box.map, barrier, tile.map_rank, box.at, multicast, box.evicts_first);
    if (tile.mover == TW_BY_IM2COL) tw_box_load_im2col(to, box.map, barrier, tile.map_rank, box.at, box.tap, multicast);
}

/* What this block fetches for all the tile's sharers: some of the slabs, if those divide evenly, since that takes
 * fewer boxes; or else some lines of every slab. */
typedef struct {
    int first_line, lines;
    int first_byte, byte_step; /* along a line, from box to box */
} tw_share;

TW_DEVICE tw_share tw_share_of(tw_tile tile) {
    const int sharer = (tw_u32)tw_block() % tile.sharers, lines = tw_lines(tile.layout), slab = tile.layout.swizzle;
    const tw_share of_slabs = {0, lines, sharer * slab, tile.sharers * slab};
    const tw_share of_lines = {sharer * (lines / tile.sharers), lines / tile.sharers, 0, slab};
    return tw_line_bytes(tile.layout) % of_slabs.byte_step == 0 ? of_slabs : of_lines;
}

/* One box for each slab. */
TW_DEVICE void tw_load_slabs(const tw_args *args, tw_tile tile, tw_point origin, tw_shared to, tw_shared barrier) {
    const tw_layout layout = tile.layout;
    const tw_share share = tw_share_of(tile);
    const int rows = tw_rows_to_load(args, tile, origin), lines = layout.is_transposed ? layout.columns : rows;
    const int slabs =
        ((layout.is_transposed ? rows : layout.columns) * layout.bytes + layout.swizzle - 1) / layout.swizzle;
    if (!TW_PAIRED || (tw_u32)tw_block() % 2 == 0) /* a pair's leader counts both blocks' bytes */
        tw_barrier_expect(barrier, (1 + TW_PAIRED) * lines * slabs * layout.swizzle);
    TW_UNROLL
    for (int ahead = 0; ahead < tw_line_bytes(layout); ahead += share.byte_step) {
        const int first = share.first_line, byte = share.first_byte + ahead;
        tw_box box = tw_locate_box(args, tile.view, tw_along(layout, origin, first, byte));
        box.map += lines - first < share.lines;
        if (first < lines && byte < slabs * layout.swizzle)
            tw_load_box(tile, box, to + tw_unswizzled(layout, first, byte), barrier);
    }
}

/* One box for each block of 64 rows. */
TW_DEVICE void tw_load_patches(const tw_args *args, tw_tile tile, tw_point origin, tw_shared to, tw_shared barrier) {
    const int blocks = tile.layout.rows / tile.patches.block_lines;
    tw_barrier_expect(barrier, blocks * tile.patches.box_lines * tile.layout.swizzle);
    TW_UNROLL
    for (int block = 0; block < blocks; block++)
        tw_load_box(tile, tw_locate_box(args, tile.view, tw_moved(origin, 64 * block, 0)),
                    to + tw_unswizzled(tile.layout, block * tile.patches.block_lines, 0), barrier);
}
#endif

/* Each block of a pair holds half the rows of a halved tile. */
TW_DEVICE tw_point tw_own_corner(tw_tile tile, tw_point origin) {
    if (tile.is_halved) origin.row += (int)((tw_u32)tw_block() % 2) * tile.layout.rows;
    return origin;
}

/* Starts to load the tile whose corner is `origin` into the stage that the ring's loader has entered. */
TW_DEVICE void tw_load(const tw_args *args, const tw_cursor *cursor, tw_tile tile, tw_point origin) {
    TW_DEMAND(cursor->loads, tw_load_needs_the_cursor_of_the_first_crew_on_the_route);
    TW_DEMAND(tile.ring == cursor->ring.id, tw_load_needs_a_tile_of_the_cursors_ring);
    TW_DEMAND(tile.view.id >= 0 && !tile.stores, tw_load_needs_a_tile_that_comes_from_a_tensor);
    const tw_ring ring = cursor->ring;
    const tw_shared to = tw_stage_at(cursor) + tile.offset;
    const int threads = ring.load_waves * TW_WAVE_SIZE;
    origin = tw_own_corner(tile, origin);
    const tw_u32 thread = (tw_u32)tw_thread() % threads;
    if (TW_USES_GATHER && tile.mover == TW_BY_LANES) tw_gather(args, tile, origin, to, thread, threads);
#if TW_HAS_TMA
    if (tile.mover == TW_BY_LANES || cursor->is_idle || !(ring.gathers ? thread == 0 : tw_elect())) return;
    const tw_shared barrier = tw_leg_barrier(ring, cursor->base, 0, cursor->slot);
    if (tile.patches.box_lines) tw_load_patches(args, tile, origin, to, barrier);
    if (!tile.patches.box_lines) tw_load_slabs(args, tile, origin, to, barrier);
#endif
}

/* Brings this block's share of a tile that TMA will load into the last-level cache. One whole wave calls it, and may
 * before tw_follow_predecessor. */
TW_DEVICE void tw_prefetch(const tw_args *args, tw_tile tile, tw_point origin) {
#if TW_HAS_TMA
    if (tile.mover != TW_BY_BOX || !tw_elect()) return;
    const tw_share share = tw_share_of(tile);
    origin = tw_own_corner(tile, origin);
    TW_UNROLL
    for (int ahead = 0; ahead < tw_line_bytes(tile.layout); ahead += share.byte_step) {
        const tw_point corner = tw_along(tile.layout, origin, share.first_line, share.first_byte + ahead);
        const tw_box box = tw_locate_box(args, tile.view, corner);
        tw_box_prefetch(box.map, tile.map_rank, box.at, box.evicts_first);
    }
#endif
}

/* The same for strip number `strip` of a tile that has them, from its own corner. Any one lane of the loader's first
 * wave calls it, so each may look up and load another: a page of a cache, say. */
TW_DEVICE void tw_load_strip(const tw_args *args, const tw_cursor *cursor, tw_tile tile, int strip, tw_point origin) {
    TW_DEMAND(cursor->loads && tile.strip_rows, tw_load_strip_needs_a_tile_with_strip_rows);
#if TW_HAS_TMA
    const tw_layout layout = tile.layout;
    const tw_shared to = tw_stage_at(cursor) + tile.offset,
                    barrier = tw_leg_barrier(cursor->ring, cursor->base, 0, cursor->slot);
    if (cursor->is_idle) return;
    tw_barrier_expect(barrier, tile.strip_rows * tw_line_bytes(layout));
    TW_UNROLL
    for (int byte = 0; byte < tw_line_bytes(layout); byte += layout.swizzle)
        tw_load_box(tile, tw_locate_box(args, tile.view, tw_along(layout, origin, 0, byte)),
                    to + tw_unswizzled(layout, strip * tile.strip_rows, byte), barrier);
#endif
}

#endif
