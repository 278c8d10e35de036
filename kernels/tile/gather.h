/* Loading a tile by lanes, which serves any view. Invalid elements arrive as zeros. For a prologue, the prelude defines
 * TW_EACH_PROLOGUE_TENSOR(X) as X(number, view) for each tensor that the expression reads. */
#ifndef TW_TILE_GATHER_H
#define TW_TILE_GATHER_H

#include "tile/convert.h"
#include "tile/crew.h"
#include "tile/layout.h"

#if TW_IS_AMD
#include "tile/turn.h"
#endif

enum { TW_MOST_HELD = TW_HAS_CP_ASYNC ? 4 : 8 }; /* chunks in one lane's registers */

TW_DEVICE tw_bytes tw_read_place(tw_place place, int bytes) {
#if TW_HAS_BUFFER_LOADS
    if (place.is_buffered) return tw_read_buffer(place.buffer, place.at, bytes, place.valid);
#endif
    return tw_read_global(place.at, bytes, place.valid);
}

TW_DEVICE tw_place tw_load_place(const tw_args *args, tw_tile tile, tw_point at) {
    tw_place place = tw_locate_point(args, tile.view, at);
    if (tile.has_end && at.row >= tile.end_row) place.valid = false;
    return place;
}

/* So many neighbours in the tensor from `first` on, 16 bytes at most, as the view has them. */
TW_DEVICE tw_bytes tw_read_piece(const tw_args *args, tw_tile tile, tw_point first, int length) {
    const int vector = tw_least(tile.vector, length), width = vector * tile.view.bytes;
    const bool is_down = tile.layout.is_transposed != tile.turns;
    tw_bytes piece = {{0, 0, 0, 0}};
    TW_UNROLL
    for (int i = 0; i < length; i += vector) {
        const tw_place from = tw_load_place(args, tile, is_down ? tw_moved(first, i, 0) : tw_moved(first, 0, i));
        tw_insert(&piece, i * tile.view.bytes, tw_read_place(from, width), width);
    }
    return piece;
}

TW_DEVICE tw_bytes tw_read_chunk(const tw_args *args, tw_tile tile, tw_point first) {
    return tw_read_piece(args, tile, first, TW_CHUNK / tile.layout.bytes);
}

#if TW_HAS_CP_ASYNC
TW_DEVICE void tw_copy_chunk(const tw_args *args, tw_tile tile, tw_point first, tw_shared to) {
    const int width = tile.vector * tile.layout.bytes;
    TW_UNROLL
    for (int i = 0; i < TW_CHUNK; i += width) {
        const tw_place from = tw_load_place(args, tile, tw_along(tile.layout, first, 0, i));
        tw_copy_async(to + i, from.at, width, from.valid);
    }
}
#endif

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

TW_DEVICE bool tw_is_decoded(tw_tile tile) { return tile.has_expression || tile.layout.dtype != tile.view.dtype; }

/* From the view's type to the tile's, through the prologue if it has one. Invalid elements stay zero. */
TW_DEVICE tw_bytes tw_decode_chunk(const tw_args *args, tw_tile tile, tw_point first, tw_bytes chunk) {
    const int count = TW_CHUNK / tile.layout.bytes;
    tw_real values[TW_CHUNK];
    TW_UNROLL
    for (int i = 0; i < count; i++) values[i] = tw_unpack(tile.view.dtype, chunk, i);
#ifdef TW_PROLOGUE_TENSORS
    tw_real operands[TW_PROLOGUE_TENSORS + 1][TW_CHUNK];
#define TW_READ_PROLOGUE_TENSOR(t, tensor) \
    if (tile.has_expression) tw_read_values(args, tensor, first, count, operands[t]);
    TW_EACH_PROLOGUE_TENSOR(TW_READ_PROLOGUE_TENSOR)
    TW_UNROLL
    for (int i = 0; i < count && tile.has_expression; i++) {
#define TW_PROLOGUE_VALUE(t, tensor) operands[t][i],
        const tw_real tensors[] = {TW_EACH_PROLOGUE_TENSOR(TW_PROLOGUE_VALUE) 0};
        const tw_real value = tw_prologue(args, values[i], tensors);
        values[i] = tw_locate_point(args, tile.view, tw_moved(first, 0, i - i % tile.vector)).valid ? value : 0;
    }
#endif
    return tw_pack(tile.layout.dtype, values, count);
}

/* The 16 bytes of a row from `first` on, through the prologue. */
TW_DEVICE tw_bytes tw_read_prologue(const tw_args *args, tw_view view, tw_point first) {
    tw_tile line = {view, {1, TW_CHUNK / view.bytes, view.dtype, view.bytes, TW_CHUNK, false}};
    line.vector = view.vector, line.has_expression = true;
    return tw_decode_chunk(args, line, first, tw_read_chunk(args, line, first));
}

/* Whether each pass of so many threads, a chunk each, starts the swizzle afresh, and so only adds tw_pass_bytes. */
TW_DEVICE bool tw_passes_repeat(tw_layout layout, int threads) {
    return threads * TW_CHUNK % (tw_swizzle_lines(layout) * tw_line_bytes(layout)) == 0;
}

TW_DEVICE int tw_pass_bytes(tw_layout layout, int threads) {
    return threads * TW_CHUNK / tw_line_bytes(layout) * layout.swizzle;
}

#if TW_IS_AMD
TW_DEVICE void tw_gather_turning(const tw_args *args, tw_tile tile, tw_point origin, tw_shared to, tw_u32 thread,
                                 int threads) {
    const tw_layout layout = tile.layout;
    const tw_turning turning = tw_turning_of(layout, threads);
    const tw_u32 blocks = turning.down * turning.along;
    TW_NO_UNROLL
    for (tw_u32 first = 0; first < blocks; first += threads) {
        if (blocks % threads && first + thread >= blocks) continue;
        const tw_cell corner = tw_block_corner(layout, turning, first + thread);
        tw_bytes pieces[4];
        TW_UNROLL
        for (int i = 0; i < turning.run; i++)
            pieces[i] = tw_read_piece(
                args, tile, tw_along(layout, origin, corner.row, corner.column + i * layout.bytes), turning.lines);
        tw_write_turned(layout, turning, corner, pieces, to);
    }
}
#endif

/* Neighbouring lanes take neighbouring chunks, and a lane keeps its place in the line from pass to pass. With
 * whole-chunk accesses every pass is unrolled, so that what an address owes to its row is computed once for a tile and
 * not at each step; narrower ones would need too many registers for that. Chunks that no asynchronous copy can move
 * pass through registers, several in flight. */
TW_DEVICE void tw_gather(const tw_args *args, tw_tile tile, tw_point origin, tw_shared to, tw_u32 thread, int threads) {
#if TW_IS_AMD
    if (tile.turns) {
        tw_gather_turning(args, tile, origin, to, thread, threads);
        return;
    }
#endif
    const tw_layout layout = tile.layout;
    const int width = tile.vector * layout.bytes, line_chunks = tw_line_bytes(layout) / TW_CHUNK;
    const int chunks = tw_lines(layout) * line_chunks, passes = (chunks + threads - 1) / threads;
    const bool is_held = !TW_HAS_CP_ASYNC || width < 4 || tw_is_decoded(tile);
    const int most = tile.has_expression ? (width < TW_CHUNK ? 1 : 4) : width < TW_CHUNK ? 2 : TW_MOST_HELD;
    const int together = is_held || width < TW_CHUNK ? tw_least(passes, most) : passes;
    TW_NO_UNROLL
    for (int first = 0; first < passes; first += together) {
        tw_bytes held[TW_MOST_HELD];
        TW_UNROLL
        for (int step = 0; step < (1 + is_held) * together; step++) { /* all the reads, then all the writes */
            const int i = step % together;
            const tw_u32 chunk = (first + i) * threads + thread;
            if (chunks % (together * threads) && chunk >= (tw_u32)chunks) continue;
            const int line = chunk / line_chunks, byte = chunk % line_chunks * TW_CHUNK;
            const tw_point from = tw_along(layout, origin, line, byte);
            tw_shared at = to + tw_swizzled(layout, line, byte);
            if (tw_passes_repeat(layout, threads))
                at = to + tw_swizzled(layout, thread / line_chunks, thread % line_chunks * TW_CHUNK) +
                     (first + i) * tw_pass_bytes(layout, threads);
#if TW_HAS_CP_ASYNC
            if (!is_held) tw_copy_chunk(args, tile, from, at);
#endif
            if (is_held && step < together) held[i] = tw_read_chunk(args, tile, from);
            if (step >= together)
                tw_write_shared(at, tw_is_decoded(tile) ? tw_decode_chunk(args, tile, from, held[i]) : held[i],
                                TW_CHUNK);
        }
    }
}

/* ---- Tiles in no ring, which a crew loads for itself ---- */

TW_DEVICE void tw_fetch(const tw_args *args, tw_crew crew, tw_tile tile, tw_point origin) {
    tw_gather(args, tile, origin, tw_resident(tile).at, tw_crew_thread(crew), tw_crew_threads(crew));
}

/* Returns when the crew, and its multiplies, can read all that it has fetched or written. */
TW_DEVICE void tw_share_tiles(tw_crew crew) {
#if TW_HAS_CP_ASYNC
    tw_copies_wait();
#endif
    tw_fence_async();
    tw_crew_sync(crew);
}

/* Zeroes the rows from `first` on. A NaN there would outlast a weight of zero. */
TW_DEVICE void tw_clear_rows(tw_crew crew, tw_operand operand, int first) {
    const tw_layout layout = operand.layout;
    const int line_chunks = tw_line_bytes(layout) / TW_CHUNK, step = layout.is_transposed ? 1 : TW_CHUNK / layout.bytes;
    const int across = layout.is_transposed ? layout.columns : line_chunks;
    TW_NO_UNROLL
    for (int i = first * across + tw_crew_thread(crew); i < layout.rows * across; i += tw_crew_threads(crew))
        tw_write_shared(tw_element_at(operand, i / across, i % across * step), tw_word(0), step * layout.bytes);
}

#endif
