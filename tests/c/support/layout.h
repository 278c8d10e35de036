/* Random memory layouts, drawn apart from the extents that they are applied to. */
#ifndef TESTS_LAYOUT_H
#define TESTS_LAYOUT_H

#include <tilewave.h>

typedef enum layout_kind {
    LAYOUT_ALIGNED, /* rows are whole 16-byte vectors, at aligned addresses */
    LAYOUT_PITCHED, /* rows start at aligned addresses, but have any length */
    LAYOUT_UNEVEN,  /* rows of any length, and pointers that are aligned to one or a few elements */
    LAYOUT_WILD,    /* also axes in any order, reversed, skipping elements or broadcast */
} layout_kind;

typedef struct layout {
    int rank;
    int order[TW_MAX_RANK]; /* the axes, from the outermost in memory */
    int steps[TW_MAX_RANK]; /* multiply each axis's stride */
    int gaps[TW_MAX_RANK];  /* units that are left empty after each axis */
    int unit;               /* bytes that the pointer and the rows are aligned to, if that is more than an element */
} layout;

/* Row-major, but with `inner_axis` innermost. */
layout layout_draw(layout_kind kind, int rank, int inner_axis, bool is_output);

tw_tensor layout_apply(const layout *form, tw_dtype dtype, const int64_t *extents);

#endif
