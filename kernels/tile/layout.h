/* Finding elements in a tile of shared memory. */
#ifndef TW_TILE_LAYOUT_H
#define TW_TILE_LAYOUT_H

#include "tile/view.h"

enum { TW_CHUNK = 16 }; /* the bytes that a swizzle keeps together, and that one lane moves */

TW_DEVICE int tw_lines(tw_layout layout) { return layout.is_transposed ? layout.columns : layout.rows; }

TW_DEVICE int tw_line_bytes(tw_layout layout) {
    return (layout.is_transposed ? layout.rows : layout.columns) * layout.bytes;
}

/* Each slab starts the swizzle afresh. A *table* is one line in one slab. */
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

/* NVIDIA's swizzle, which TMA and wgmma know, repeats every eight lines. AMD's LDS serves lanes 0-3 together with
 * 20-23, and on gfx950 with 12-15 and 24-27 too, so its own takes five bits of the line. Their factors were found by
 * search: every atom then reads without a conflict, with 32 banks or 64, and a tile that turns is written without one.
 */
TW_DEVICE int tw_swizzle_lines(tw_layout layout) { return TW_IS_AMD && layout.swizzle >= 64 ? 32 : 8; }

/* What a line's offsets are xor-ed with. */
TW_DEVICE tw_u32 tw_twist(tw_layout layout, tw_u32 line) {
    if (tw_swizzle_lines(layout) == 8) return line * layout.swizzle >> 3 & (layout.swizzle - TW_CHUNK);
    const tw_u32 b0 = line & 1, b1 = line >> 1 & 1, b2 = line >> 2 & 1, b3 = line >> 3 & 1, b4 = line >> 4 & 1;
    return TW_CHUNK * (b1 ^ b4 * 4 ^ (layout.swizzle == 64 ? b2 * 2 ^ b3 * 7 : b0 * 4 ^ b2 * 6 ^ b3 * 2));
}

TW_DEVICE tw_u32 tw_swizzled(tw_layout layout, tw_u32 line, tw_u32 byte) {
    if (tw_lines(layout) == 1) return byte;
    if (tw_swizzle_lines(layout) == 8) return tw_unswizzled(layout, line, byte ^ tw_twist(layout, line));
    return tw_unswizzled(layout, line, byte) ^ tw_twist(layout, line); /* lines of 64 bytes may change places */
}

/* The swizzled offset of the sum of two positions that have no bits in common, from theirs. If `ahead` is a constant,
 * all but a few such offsets are another's plus a constant. */
TW_DEVICE tw_u32 tw_swizzled_on(tw_layout layout, tw_u32 first, tw_u32 ahead) {
    const tw_u32 twisted = tw_swizzle_lines(layout) == 8 ? layout.swizzle - 1 : 127;
    return (first ^ (ahead & twisted)) + (ahead & ~twisted);
}

/* The inverse of tw_swizzled: the line, as `row`, and the byte along it, as `column`. */
TW_DEVICE tw_cell tw_line_and_byte_at(tw_layout layout, tw_u32 offset) {
    const tw_u32 slab = offset / tw_slab_bytes(layout), within = offset % tw_slab_bytes(layout);
    const tw_u32 plain = within ^ tw_twist(layout, within / layout.swizzle);
    const tw_cell cell = {(int)(plain / layout.swizzle), (int)(slab * layout.swizzle + plain % layout.swizzle)};
    return cell;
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

/* The same for columns, and for a store by lanes whose vectors lie along the rows. */
TW_DEVICE tw_tile tw_until_column(tw_tile tile, tw_index end) {
    TW_DEMAND(tile.mover == TW_BY_LANES && (tile.layout.is_transposed || tile.vector == 1),
              tw_until_column_needs_a_store_by_lanes_with_no_vectors_of_columns);
    tile.end_row = end, tile.has_end = tile.ends_columns = true;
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
