/* Finding elements in global memory. */
#ifndef TW_TILE_VIEW_H
#define TW_TILE_VIEW_H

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

#endif
