/* An operand's shape in memory, read off its view: what decides how tiles of it can travel. */
#ifndef TW_JIT_GEOMETRY_H
#define TW_JIT_GEOMETRY_H

#include "view/access.h"

/* A view's axes come in three runs, which a kernel sees merged as (batch, row, column). */
typedef enum tw_mode { TW_BATCH, TW_ROW, TW_COLUMN } tw_mode;

enum { TW_MAX_SLIDES = TW_MAX_SPATIAL_RANK };

/* An axis of the tensor that a row axis and a column axis both slide along, or that is padded: a convolution's
 * height. Its coordinate is origin + the sum of steps[mode] * index[axes[mode]]. */
typedef struct tw_slide {
    int axes[3]; /* by mode; -1 for none */
    int64_t steps[3], origin;
    tw_term extent, stride;
} tw_slide;

/* What tw_map_refusal said of a shape of box. Most instances of a plan ask about the same few. */
typedef struct tw_verdict {
    uint64_t shape; /* zero for none */
    const char *refusal;
    bool is_im2col;
} tw_verdict;

enum { TW_VERDICTS = 16 };

typedef struct tw_geometry {
    tw_access access;
    int first_axis[4]; /* of each mode, then the rank */

    /* Whether the view is: origin + the sum of index * stride, plus the slides. If not, the rest means nothing. */
    bool is_regular;
    tw_term origin, strides[TW_MAX_VIEW_RANK];
    int slide_of[TW_MAX_VIEW_RANK]; /* -1 for an axis in none; the others' strides are zero */
    tw_slide slides[TW_MAX_SLIDES];
    int slide_count;

    int inner_axis[3]; /* each mode's last axis that is longer than one; else just its last */
    bool is_flat[3];   /* the mode's axes act as one, with the inner one's stride */

    /* The same as plain numbers, at the largest size: every instance of a plan asks for them. */
    struct {
        int64_t extents[TW_MAX_VIEW_RANK], strides[TW_MAX_VIEW_RANK], sizes[3];
        int element_bytes;
        unsigned varying, moving;  /* a bit for each axis that a run chooses; that is long, and has a stride */
        bool is_empty, is_aligned; /* the second: the origin, to 16 bytes */
    } planned;
    bool is_unused_if_empty; /* the caller's word that no box is moved in a run where it has no elements */
    tw_verdict *verdicts;    /* NULL if memory ran out */
} tw_geometry;

void tw_geometry_of(tw_arena *arena, const tw_access *access, int batch_axes, int row_axes, tw_geometry *geometry);

/* Is the axis one element long at every size in the plan's range? Then its stride does not matter. */
static inline bool tw_axis_is_single(const tw_geometry *geometry, int axis) {
    return geometry->planned.extents[axis] == 1;
}

/* Are neighbours along the mode's inner axis neighbours in memory? */
bool tw_mode_is_contiguous(const tw_geometry *geometry, tw_mode mode);

int64_t tw_mode_size_at(const tw_geometry *geometry, tw_mode mode, const int64_t *variables);

/* With no `variables`, the largest. */
static inline int64_t tw_mode_size(const tw_geometry *geometry, tw_mode mode, const int64_t *variables) {
    return variables && geometry->planned.varying ? tw_mode_size_at(geometry, mode, variables)
                                                  : geometry->planned.sizes[mode];
}

tw_term tw_mode_extent(tw_arena *arena, const tw_geometry *geometry, tw_mode mode);

/* The view with each mode merged into one axis. */
const tw_view *tw_merge_modes(const tw_geometry *geometry);

#endif
