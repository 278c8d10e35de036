/* Finding elements in a tile of shared memory. */
#ifndef TW_TILE_LAYOUT_H
#define TW_TILE_LAYOUT_H

#include "tile/view.h"

enum { TW_CHUNK = 16 }; /* the bytes that a swizzle keeps together, and that one lane moves */

TW_DEVICE int tw_lines(tw_layout layout) { return layout.is_transposed ? layout.columns : layout.rows; }

TW_DEVICE int tw_line_bytes(tw_layout layout) {
    return (layout.is_transposed ? layout.rows : layout.columns) * layout.bytes;
}

/* The swizzle repeats every eight lines, and each slab starts it afresh. A *table* is one line in one slab. */
TW_DEVICE int tw_slab_bytes(tw_layout layout) {
    return (tw_lines(layout) == 1 ? 1 : (tw_lines(layout) + 7) / 8 * 8) * layout.swizzle;
}

TW_DEVICE int tw_layout_bytes(tw_layout layout) {
    return tw_line_bytes(layout) / layout.swizzle * tw_slab_bytes(layout);
}

/* The point that lies `byte` bytes along line `line` of a tile whose corner is `origin`. */
TW_DEVICE tw_point tw_along(tw_layout layout, tw_point origin, int line, int byte) {
    int element = (int)((tw_u32)byte / layout.bytes);
    return layout.is_transposed ? tw_moved(origin, element, line) : tw_moved(origin, line, element);
}

/* TMA and wgmma take this offset, and swizzle it themselves. */
TW_DEVICE tw_u32 tw_unswizzled(tw_layout layout, tw_u32 line, tw_u32 byte) {
    return byte / layout.swizzle * tw_slab_bytes(layout) + line * layout.swizzle + byte % layout.swizzle;
}

TW_DEVICE tw_u32 tw_swizzled(tw_layout layout, tw_u32 line, tw_u32 byte) {
    if (tw_lines(layout) == 1) return byte;
    return tw_unswizzled(layout, line, byte ^ (line * layout.swizzle >> 3 & (layout.swizzle - TW_CHUNK)));
}

/* ---- Operands ---- */

/* `at` is a multiple of eight times the swizzle. */
TW_DEVICE tw_operand tw_operand_at(tw_layout layout, tw_shared at) {
    tw_operand operand = {layout, at, {0, 0, 0}, 0};
    return operand;
}

TW_DEVICE tw_operand tw_in(tw_tile tile, tw_shared stage) {
    tw_operand operand = {tile.layout, stage + tile.offset, tile.patches, 0};
    return operand;
}

/* Of a tile that is in no ring. */
TW_DEVICE tw_operand tw_resident(tw_tile tile) {
    TW_DEMAND(!tile.ring, tw_resident_and_tw_fetch_need_a_tile_in_no_ring);
    return tw_in(tile, tw_shared_base());
}

/* Of a tile that was declared with a count. */
TW_DEVICE tw_tile tw_nth(tw_tile tile, int n) {
    tile.offset += n * tw_layout_bytes(tile.layout);
    return tile;
}

/* The same tile, but its stores, and its loads by lanes, leave out the rows from `end` on. */
TW_DEVICE tw_tile tw_until_row(tw_tile tile, tw_index end) {
    TW_DEMAND(tile.is_clipped, tw_until_row_needs_a_tile_with_is_clipped);
    tile.end_row = end, tile.has_end = true;
    return tile;
}

/* The same bytes, with rows and columns exchanged. */
TW_DEVICE tw_operand tw_transposed(tw_operand operand) {
    const tw_layout old = operand.layout;
    const tw_layout layout = {old.columns, old.rows, old.dtype, old.bytes, old.swizzle, !old.is_transposed};
    return tw_operand_at(layout, operand.at);
}

TW_DEVICE tw_shared tw_element_at(tw_operand operand, int row, int column) {
    tw_layout layout = operand.layout;
    return operand.at + (layout.is_transposed ? tw_swizzled(layout, column, row * layout.bytes)
                                              : tw_swizzled(layout, row, column * layout.bytes));
}

#endif
