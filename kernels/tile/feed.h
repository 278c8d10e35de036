/* Loading a tile at step after step of the depth, by lanes that have no asynchronous copy. Reading and writing are two
 * calls, so that a step's *cargo* can be on its way from memory across a barrier or two.
 *
 * An address is what it owes to its row, which an *aim* holds for all of a tile's steps, plus what it owes to the
 * depth. Where a step stays within one tap of a filter, that part is the same in every lane, and costs them nothing. */
#ifndef TW_TILE_FEED_H
#define TW_TILE_FEED_H

#include "tile/gather.h"

enum { TW_MOST_PIECES = 8 }; /* of 16 bytes or fewer, that one lane reads of one tile */

/* A tile, and the lanes that load it. */
typedef struct {
    tw_tile tile;
    int threads;
    tw_u32 thread;
    bool is_direct; /* the lanes' chunks follow each other in shared memory, as a direct load leaves them */
} tw_feed;

typedef struct {
    tw_index batch, row;
    tw_u32 starts[TW_MOST_PIECES]; /* of each piece at depth zero, in the view's buffer */
} tw_aim;

typedef struct {
    tw_bytes pieces[TW_MOST_PIECES];
} tw_cargo;

/* The elements of one piece, and a lane's pieces. */
TW_DEVICE int tw_piece_length(tw_tile tile, int threads) {
    return tile.turns ? tw_turning_of(tile.layout, threads).lines : TW_CHUNK / tile.layout.bytes;
}

TW_DEVICE int tw_pieces(tw_tile tile, int threads) {
    return tile.layout.rows * tile.layout.columns / tw_piece_length(tile, threads) / threads;
}

/* Cargo is not touched on its way, and every lane has as much of it as the next. */
TW_DEVICE bool tw_can_feed(tw_tile tile, int threads) {
    const int run = tile.turns ? tw_turning_of(tile.layout, threads).run : 1, pieces = tw_pieces(tile, threads);
    return !tw_is_decoded(tile) && tile.vector * tile.layout.bytes >= 4 && pieces <= TW_MOST_PIECES &&
           pieces % run == 0 &&
           pieces * tw_piece_length(tile, threads) * threads == tile.layout.rows * tile.layout.columns;
}

/* A piece's first line, as `row`, and its first byte along that, as `column`. */
TW_DEVICE tw_cell tw_piece_corner(tw_feed feed, int piece) {
    const tw_layout layout = feed.tile.layout;
    if (feed.tile.turns) {
        const tw_turning turning = tw_turning_of(layout, feed.threads);
        tw_cell corner = tw_block_corner(layout, turning, piece / turning.run * feed.threads + feed.thread);
        corner.column += piece % turning.run * layout.bytes;
        return corner;
    }
    const tw_u32 at = (piece * feed.threads + feed.thread) * TW_CHUNK, line_bytes = tw_line_bytes(layout);
    const tw_cell in_order = {(int)(at / line_bytes), (int)(at % line_bytes)};
    return feed.is_direct ? tw_line_and_byte_at(layout, at) : in_order;
}

/* Its point in the step that starts at `depth`. */
TW_DEVICE tw_point tw_piece_point(tw_feed feed, const tw_aim *aim, int piece, tw_index depth) {
    const tw_cell corner = tw_piece_corner(feed, piece);
    return tw_along(feed.tile.layout, tw_point_at(aim->batch, aim->row, depth), corner.row, corner.column);
}

/* The low half of an address, which is all that a buffer needs. */
TW_DEVICE tw_u32 tw_low_address(const tw_args *args, tw_tile tile, tw_index batch, tw_index row, tw_index depth) {
    return (tw_u32)(tw_u64)tw_locate_point(args, tile.view, tw_point_at(batch, row, depth)).at;
}

TW_DEVICE tw_feed tw_feed_of(tw_tile tile, tw_crew crew) {
    TW_DEMAND(tw_can_feed(tile, tw_crew_threads(crew)), tw_feed_of_needs_a_tile_that_tw_can_feed);
    const tw_feed feed = {tile, tw_crew_threads(crew), (tw_u32)tw_crew_thread(crew)};
    return feed;
}

/* At the tile that starts at this row. */
TW_DEVICE void tw_aim_feed(const tw_args *args, tw_feed feed, tw_index batch, tw_index row, tw_aim *aim) {
    const tw_tile tile = feed.tile;
    aim->batch = batch, aim->row = row;
    const tw_u32 buffer = (tw_u32)(tw_u64)tw_locate_point(args, tile.view, tw_point_at(batch, row, 0)).buffer;
    TW_UNROLL
    for (int i = 0; i < tw_pieces(tile, feed.threads) && tile.is_separable; i++) {
        const tw_point at = tw_piece_point(feed, aim, i, 0);
        aim->starts[i] = tw_opaque(tw_low_address(args, tile, batch, at.row, 0) - buffer +
                                   (tile.steps_are_runs ? (tw_u32)at.column * tile.layout.bytes : 0));
    }
}

/* `at` is the piece's point. */
TW_DEVICE tw_place tw_piece_place(const tw_args *args, tw_feed feed, const tw_aim *aim, int piece, tw_point at,
                                  tw_index depth) {
    const tw_tile tile = feed.tile;
    if (!tile.is_separable) return tw_load_place(args, tile, at);
    if (tile.steps_are_runs) at.column = depth;
    tw_place place = tw_load_place(args, tile, at);
    const tw_u32 ahead =
        tw_low_address(args, tile, at.batch, 0, at.column) - tw_low_address(args, tile, at.batch, 0, 0);
    place.at = (char *)((tw_u64)place.buffer + (tw_u32)(aim->starts[piece] + ahead));
    return place;
}

/* Starts to read the step at `depth`, a multiple of the tile's. One that is not wanted touches no memory. */
TW_DEVICE void tw_read_cargo(const tw_args *args, tw_feed feed, const tw_aim *aim, tw_index depth, bool is_wanted,
                             tw_cargo *cargo) {
    const tw_tile tile = feed.tile;
    const int length = tw_piece_length(tile, feed.threads);
    TW_UNROLL
    for (int i = 0; i < tw_pieces(tile, feed.threads); i++) {
        const tw_point at = tw_piece_point(feed, aim, i, depth);
        if (tile.vector < length) {
            cargo->pieces[i] = tw_read_piece(args, tile, at, length);
            continue;
        }
        tw_place from = tw_piece_place(args, feed, aim, i, at, depth);
        from.valid &= is_wanted;
        cargo->pieces[i] = tw_read_place(from, length * tile.layout.bytes);
    }
}

/* Waits for it, and writes it to its tile in a stage. */
TW_DEVICE void tw_write_cargo(tw_feed feed, const tw_cargo *cargo, tw_shared stage) {
    const tw_tile tile = feed.tile;
    const tw_turning turning = tw_turning_of(tile.layout, feed.threads);
    const tw_u32 first = tw_swizzled(tile.layout, tw_piece_corner(feed, 0).row, tw_piece_corner(feed, 0).column);
    TW_UNROLL
    for (int i = 0; i < tw_pieces(tile, feed.threads); i += tile.turns ? turning.run : 1) {
        const tw_cell corner = tw_piece_corner(feed, i);
        if (tile.turns)
            tw_write_turned(tile.layout, turning, corner, cargo->pieces + i, stage + tile.offset);
        else if (tw_passes_repeat(tile.layout, feed.threads))
            tw_write_shared(stage + tile.offset + first + i * tw_pass_bytes(tile.layout, feed.threads),
                            cargo->pieces[i], TW_CHUNK);
        else
            tw_write_shared(stage + tile.offset + tw_swizzled(tile.layout, corner.row, corner.column), cargo->pieces[i],
                            TW_CHUNK);
    }
}

#if TW_HAS_DIRECT_LOADS
TW_DEVICE bool tw_can_load_directly(tw_tile tile) {
    return tile.is_separable && !tile.turns && tile.vector * tile.layout.bytes == TW_CHUNK;
}

/* Starts the step's way from memory to the stage, through no register. The feed must be direct. */
TW_DEVICE void tw_load_directly(const tw_args *args, tw_feed feed, const tw_aim *aim, tw_index depth, tw_shared stage) {
    const tw_shared waves_first = tw_shuffle(feed.thread, 0) * TW_CHUNK;
    TW_UNROLL
    for (int i = 0; i < tw_pieces(feed.tile, feed.threads); i++) {
        const tw_place from = tw_piece_place(args, feed, aim, i, tw_piece_point(feed, aim, i, depth), depth);
        tw_copy_buffer(stage + feed.tile.offset + i * feed.threads * TW_CHUNK + waves_first, from.buffer, from.at,
                       from.valid);
    }
}
#endif

#endif
