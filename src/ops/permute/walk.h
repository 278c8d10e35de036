/* The order in which a copy walks its axes, found from where each side's neighbours lie in memory. */
#ifndef TW_OPS_PERMUTE_WALK_H
#define TW_OPS_PERMUTE_WALK_H

#include "ops/axes.h"

/* Both sides, whose views are transformed alike. */
typedef struct tw_pair {
    tw_arena *arena;
    tw_access sides[2]; /* TW_INPUT, TW_OUTPUT */
} tw_pair;

typedef struct tw_walk {
    tw_pair pair;
    int count;                       /* of the axes that are longer than one */
    int orders[2][TW_MAX_VIEW_RANK]; /* those axes, by each side's strides, from the shortest */
} tw_walk;

tw_walk tw_walk_of(tw_arena *arena, const tw_access *to, const tw_access *from);

/* How many axes, from the innermost, the two sides have in the same order. */
int tw_walk_shared_axes(const tw_walk *walk);

/* The elements of those axes. */
int64_t tw_walk_shared_run(const tw_walk *walk);

/* As (piece, element), in the output's order. A piece is what one store can take. */
tw_pair tw_walk_pieces(const tw_walk *walk);

/* As (batch, row, column): the input is contiguous along the row, and the output along the column. For a walk that has
 * no shared axes. */
tw_pair tw_walk_matrices(const tw_walk *walk);

/* Such matrices as (tile, row, column) in the output, and as (tile, column, row) in the input. */
tw_pair tw_pair_tiles(tw_pair matrices, int rows, int columns);

#endif
