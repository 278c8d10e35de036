/* The inside of a view, for src/view/ alone. The many transforms of view.h are a few kinds of link. */
#ifndef TW_VIEW_TRANSFORM_H
#define TW_VIEW_TRANSFORM_H

#include "view/node.h"
#include "view/view.h"

typedef enum tw_link {
    TW_LINK_ROOT,    /* offset = the sum of i[k] * steps[k] */
    TW_LINK_REORDER, /* coordinate order[k] = i[k] */
    TW_LINK_LINEAR,  /* origin + the sum of i[k] * steps[k]: pad, slice, offset, freeze, reverse, embed, unmerge */
    TW_LINK_IGNORE,  /* insert, replicate */
    TW_LINK_MERGE,
    TW_LINK_MODULO,
    TW_LINK_XOR,
    TW_LINK_LOOKUP,
    TW_LINK_SEGMENTS,
    TW_LINK_EXTEND, /* origin + i, brought within the parent's axis by `mode` */
} tw_link;

/* From `axis` on, `count` axes of this view stand for `parent_count` of its parent. */
struct tw_view {
    tw_arena *arena;
    const tw_view *parent;
    const char *name; /* of the transform */
    tw_link link;
    int rank, axis, count, parent_count;
    bool is_checked; /* the parent's coordinate may leave its axis, which makes the element invalid */
    bool is_pad;     /* and the parent's whole axis lies within this one */
    int with_axis, buffer;
    tw_dtype table_dtype;
    tw_padding_mode mode;
    uint8_t order[TW_MAX_VIEW_RANK];
    tw_term origin;
    const tw_term *steps, *extents;
};

extern const char *const tw_padding_names[]; /* by tw_padding_mode */

static inline tw_term tw_parent_extent(const tw_view *view, int k) { return view->parent->extents[view->axis + k]; }

/* The parent's axis that `axis` passes through to, or -1 if the link replaces it. */
static inline int tw_parent_axis(const tw_view *view, int axis) {
    if (view->link == TW_LINK_REORDER) return view->order[axis];
    return axis < view->axis ? axis : axis < view->axis + view->count ? -1 : axis - view->count + view->parent_count;
}

#endif
