/* Tensor maps: whether TMA can move boxes of an operand, and the map that lets it. */
#ifndef TW_JIT_MAP_H
#define TW_JIT_MAP_H

#include "jit/geometry.h"
#include "jit/launch.h"

/* A box is `lines` lines of `slab_bytes`. Lines run along the columns, or, if transposed, along the rows. */
typedef struct tw_box_shape {
    bool is_transposed;
    int slab_bytes, lines;
    bool is_store;
    bool rounds_to_tf32;

    /* If not zero, the kernel's view does not merge the columns' axes as they stand: it pads the last to blocks of this
     * many, which it may reorder. */
    int column_block;

    /* For a box that is a patch of an image: its extent along every axis of the view, and `lines` is unused. */
    const int *patch;
} tw_box_shape;

typedef struct tw_map_plan {
    tw_map_layout layout; /* but for the base, extents and strides */
    tw_address address;
    tw_term origin, extents[TW_MAP_RANK], strides[TW_MAP_RANK]; /* in elements */
    tw_term upper_corner[TW_MAP_RANK - 2];         /* of im2col, where it depends on a run's sizes; else NULL */
    tw_term at[TW_MAP_RANK], tap[TW_MAP_RANK - 2]; /* of a box, from the index of its corner */

    /* Set if the boxes' lines or slabs count off the kernel's rows, so that those past the last can be left out. */
    tw_term rows;
    bool is_unused_if_empty; /* as its geometry says */
} tw_map_plan;

/* Why TMA cannot move such boxes, or NULL. It allocates nothing. */
const char *tw_map_refusal(const tw_geometry *geometry, const tw_box_shape *shape, bool *is_im2col);

/* For a shape that was not refused. `view` is the kernel's: of rank three, and derived from the geometry's. */
const tw_map_plan *tw_map_plan_of(tw_arena *arena, const tw_geometry *geometry, const tw_box_shape *shape,
                                  const tw_view *view);

#endif
