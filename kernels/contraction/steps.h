/* Where in A and B each step of a tile lies. */
#ifndef TW_CONTRACTION_STEPS_H
#define TW_CONTRACTION_STEPS_H

#include "tile/api.h"

/* Narrow groups lie along A's channels, and a tile's columns read the block of the same number. */
TW_DEVICE int steps_before_group(const tw_args *args, tw_work work) {
    return PRODUCT.is_grouped ? (int)(work.origin.column / tw_columns_of(SUMS)) * args->schedule.steps : 0;
}

TW_DEVICE tw_point corner_of_a(const tw_args *args, tw_work work, tw_index step) {
    return tw_point_at(work.origin.batch, work.origin.row, (steps_before_group(args, work) + step) * A.layout.columns);
}

TW_DEVICE tw_point corner_of_b(tw_work work, tw_index step) {
    return tw_point_at(work.origin.batch, work.origin.column, step * B.layout.columns);
}

TW_DEVICE void load_step(const tw_args *args, tw_cursor *ring, tw_work work, int step) {
    if (tw_sits_out(ring)) return;
    tw_enter(ring);
    tw_load(args, ring, A, corner_of_a(args, work, step));
    tw_load(args, ring, B, corner_of_b(work, step));
    tw_leave(ring);
}

#endif
