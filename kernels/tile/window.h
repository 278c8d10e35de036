/* Finding elements: in a view of global memory, and in a tile of shared memory. */
#ifndef TW_TILE_WINDOW_H
#define TW_TILE_WINDOW_H

#include "tile/types.h"

TW_DEVICE int tw_least(int a, int b) { return a < b ? a : b; }
TW_DEVICE int tw_most(int a, int b) { return a > b ? a : b; }

TW_DEVICE tw_point tw_point_at(tw_index batch, tw_index row, tw_index column) {
    tw_point point = {batch, row, column};
    return point;
}

TW_DEVICE tw_point tw_moved(tw_point point, int rows, int columns) {
    return tw_point_at(point.batch, point.row + rows, point.column + columns);
}

/* `at` has one index for each of the view's axes. */
TW_DEVICE tw_place tw_locate(const tw_args *args, tw_view view, const tw_index *at) {
    return tw_view_place(args, view.id, at);
}

TW_DEVICE tw_place tw_locate_point(const tw_args *args, tw_view view, tw_point point) {
    const tw_index at[3] = {point.batch, point.row, point.column};
    return tw_locate(args, view, at);
}

TW_DEVICE tw_box tw_locate_box(const tw_args *args, tw_view view, tw_point point) {
    const tw_index at[3] = {point.batch, point.row, point.column};
    return tw_view_box(args, view.id, at);
}

/* ---- Layouts ---- */

TW_DEVICE int tw_lines(tw_layout layout) { return layout.is_transposed ? layout.columns : layout.rows; }

TW_DEVICE int tw_line_bytes(tw_layout layout) {
    return (layout.is_transposed ? layout.rows : layout.columns) * layout.bytes;
}

/* The swizzle repeats every eight lines, and each slab starts it afresh. */
TW_DEVICE int tw_slab_bytes(tw_layout layout) { return (tw_lines(layout) + 7) / 8 * 8 * layout.swizzle; }

TW_DEVICE int tw_layout_bytes(tw_layout layout) {
    return tw_line_bytes(layout) / layout.swizzle * tw_slab_bytes(layout);
}

/* The point that lies `byte` bytes along line `line` of a tile whose corner is `origin`. */
TW_DEVICE tw_point tw_along(tw_layout layout, tw_point origin, int line, int byte) {
    int element = (int)((tw_u32)byte / layout.bytes);
    return layout.is_transposed ? tw_moved(origin, element, line) : tw_moved(origin, line, element);
}

/* The engines take this offset, and swizzle it themselves. */
TW_DEVICE tw_u32 tw_unswizzled(tw_layout layout, tw_u32 line, tw_u32 byte) {
    return byte / layout.swizzle * tw_slab_bytes(layout) + line * layout.swizzle + byte % layout.swizzle;
}

TW_DEVICE tw_u32 tw_swizzled(tw_layout layout, tw_u32 line, tw_u32 byte) {
    return tw_unswizzled(layout, line, byte ^ (line * layout.swizzle >> 3 & (layout.swizzle - 16)));
}

/* ---- Tiles ---- */

/* `at` is a multiple of eight times the swizzle. */
TW_DEVICE tw_tile tw_tile_at(tw_layout layout, tw_shared at) {
    tw_tile tile = {layout, at, {8, 64, 0}, 0};
    return tile;
}

TW_DEVICE tw_tile tw_tile_in(tw_window window, tw_shared stage) {
    tw_tile tile = {window.layout, stage + window.offset, window.patches, 0};
    return tile;
}

TW_DEVICE tw_shared tw_element_at(tw_tile tile, int row, int column) {
    tw_layout layout = tile.layout;
    return tile.at + (layout.is_transposed ? tw_swizzled(layout, column, row * layout.bytes)
                                           : tw_swizzled(layout, row, column * layout.bytes));
}

#endif
