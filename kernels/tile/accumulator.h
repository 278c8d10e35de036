/* The sums of a product, and which of them each thread holds. */
#ifndef TW_TILE_ACCUMULATOR_H
#define TW_TILE_ACCUMULATOR_H

#include "tile/window.h"

/* Sums are ordered by row atom, then column atom, then the atom's own order. Those that a product does not use take
 * no registers. */
typedef struct {
    tw_sum sum[TW_MOST_SUMS];
    int math_wave;  /* among all of them */
    int wave;       /* among those of the product */
    tw_cell corner; /* of the team's part of the tile */
} tw_accumulator;

/* What the epilogue makes of the sums, in the same order. */
typedef struct {
    tw_result value[TW_MOST_SUMS];
} tw_results;

TW_DEVICE int tw_product_waves(tw_product product) {
    return product.row_teams * product.column_teams * product.team_waves;
}

TW_DEVICE int tw_sum_count(tw_product product) { return product.row_atoms * product.column_atoms * product.sums; }

/* Which of the ring's crews this math wave is in. */
TW_DEVICE int tw_crew(tw_product product, tw_ring_shape ring) {
    return ring.crews == 1 ? 0 : (int)((tw_u32)(tw_wave() - product.first_wave) / tw_product_waves(product));
}

/* The whole wave calls it, once. The sums start undefined. */
TW_DEVICE void tw_accumulator_init(tw_product product, tw_accumulator *acc) {
    acc->math_wave = tw_wave() - product.first_wave;
    tw_u32 wave = (tw_u32)acc->math_wave % tw_product_waves(product), team = wave / product.team_waves;
    acc->wave = wave;
    acc->corner.row = team / product.column_teams * product.row_atoms * product.m;
    acc->corner.column = team % product.column_teams * product.column_atoms * product.n;
}

TW_DEVICE void tw_fill(tw_product product, tw_accumulator *acc, tw_sum value) {
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(product); i++) acc->sum[i] = value;
}

TW_DEVICE int tw_team_thread(tw_product product, const tw_accumulator *acc) {
    return (tw_u32)acc->wave % product.team_waves * TW_WAVE_SIZE + tw_lane();
}

/* How far a thread's sum `i` lies from its first: the same in every thread. */
TW_DEVICE tw_cell tw_sum_offset(tw_product product, int i) {
    int atom = i / product.sums;
    tw_cell cell = tw_atom_cell(product.id, TW_ATOM_D, 0, i % product.sums);
    cell.row += atom / product.column_atoms * product.m;
    cell.column += atom % product.column_atoms * product.n;
    return cell;
}

/* Where in the tile this thread's sum `i` lies. */
TW_DEVICE tw_cell tw_sum_cell(tw_product product, const tw_accumulator *acc, int i) {
    tw_cell cell = tw_atom_cell(product.id, TW_ATOM_D, tw_team_thread(product, acc), 0),
            ahead = tw_sum_offset(product, i);
    cell.row += acc->corner.row + ahead.row;
    cell.column += acc->corner.column + ahead.column;
    return cell;
}

#endif
