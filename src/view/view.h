/* Views: a tensor seen through a chain of coordinate transforms.
 *
 * A view maps an index to an element offset and a validity; an invalid element reads as zero and is never written.
 * Views are immutable and share their parents. Each transform replaces some axes in place and passes the rest
 * through. Misuse fails the arena and returns the parent, so a chain needs one check, at its end. */
#ifndef TW_VIEW_VIEW_H
#define TW_VIEW_VIEW_H

#include "view/term.h"

enum { TW_MAX_VIEW_RANK = 16 };

typedef struct tw_view tw_view;

/* The root of a chain. Never NULL. */
const tw_view *tw_strided(tw_arena *arena, int rank, const tw_term *extents, const tw_term *strides);

/* A root whose extents and strides are arguments, except for strides of 0 and 1. `variables[axis]`, where both are
 * not NULL, stands in for that extent. */
const tw_view *tw_tensor_view(tw_arena *arena, const tw_tensor *tensor, const tw_term *variables);

int tw_rank(const tw_view *view);
tw_term tw_extent(const tw_view *view, int axis);

/* Each comment gives the parent's coordinate in terms of the new ones. */
const tw_view *tw_reorder(const tw_view *view, const int *order); /* pass-through: new axis i is axis order[i] */
const tw_view *tw_pad(const tw_view *view, int axis, tw_term low, tw_term high);       /* i - low, valid inside */
const tw_view *tw_slice(const tw_view *view, int axis, tw_term begin, tw_term extent); /* i + begin */
const tw_view *tw_offset(const tw_view *view, int axis, tw_term shift);                /* i + shift, valid inside */
const tw_view *tw_freeze(const tw_view *view, int axis, tw_term at);                   /* at; the axis goes */
const tw_view *tw_insert(const tw_view *view, int axis, tw_term extent);               /* a new axis, ignored */
const tw_view *tw_replicate(const tw_view *view, int axis, int count, const tw_term *extents); /* several such */
const tw_view *tw_modulo(const tw_view *view, int axis, tw_term extent); /* i % the parent's extent */
const tw_view *tw_xor(const tw_view *view, int axis, int with_axis);     /* i ^ j % extent, a power of two */

const tw_view *tw_reverse(const tw_view *view, int axis); /* extent - 1 - i */

/* As tw_pad, but in any mode other than zeros the new elements are valid, and repeat the parent's. */
const tw_view *tw_extend(const tw_view *view, int axis, tw_term low, tw_term high, tw_padding_mode mode);

/* The sum of i[k] * steps[k], which must lie within the parent's axis. */
const tw_view *tw_embed(const tw_view *view, int axis, int count, const tw_term *extents, const tw_term *steps);

/* Row-major digits: `count` neighbours become one axis, or one axis becomes `count`. Merging none inserts an axis of
 * extent one. */
const tw_view *tw_merge(const tw_view *view, int axis, int count);
const tw_view *tw_unmerge(const tw_view *view, int axis, int count, const tw_term *extents);

/* table[i], valid where that lies within the parent's axis. The table is the run's buffer number `buffer`, of
 * TW_I32 or TW_I64. */
const tw_view *tw_lookup(const tw_view *view, int axis, tw_term extent, int buffer, tw_dtype dtype);

/* The axis becomes (g below `count`, i): i, valid where table[g] <= i < table[g + 1]. */
const tw_view *tw_segments(const tw_view *view, int axis, tw_term count, int buffer, tw_dtype dtype);

/* ---- Reading a view ---- */

typedef struct tw_location {
    tw_term offset; /* in elements */
    tw_term valid;  /* 0 or 1; includes the view's own bounds */
} tw_location;

tw_location tw_view_lower(const tw_view *view, const tw_term *index);

/* The coordinates that `index` has in `ancestor`, a view lower in the same chain. Ignores validity. */
void tw_view_descend(const tw_view *view, const tw_view *ancestor, const tw_term *index, tw_term *coordinates);

/* On the host. `buffers` holds the tables, and may be NULL if the view has none. */
bool tw_view_locate(const tw_view *view, const int64_t *index, const int64_t *variables, void *const *buffers,
                    int64_t *offset);

/* A view whose root coordinates are affine in its index, and which is invalid exactly where a padded one leaves the
 * root's bounds. TMA can address such a view, and CPUs can walk it by runs. */
typedef struct tw_affine {
    int rank; /* of the root */
    struct tw_affine_axis {
        tw_term extent, stride;
        tw_term origin, steps[TW_MAX_VIEW_RANK]; /* coordinate = origin + the sum of index[i] * steps[i] */
        bool is_padded;                          /* the coordinate may lie outside 0 ... extent - 1 */
        tw_padding_mode mode;                    /* what it finds there */
    } axes[TW_MAX_VIEW_RANK];
} tw_affine;

bool tw_view_affine(const tw_view *view, tw_affine *affine);

/* The same, but an axis of the root may also be extended in a mode other than zeros. */
bool tw_view_affine_extended(const tw_view *view, tw_affine *affine);

/* The most elements, a power of two up to `limit`, such that along `axis` every run that starts at a multiple of that
 * many is contiguous, starts at an offset that is a multiple of it too, and is valid or invalid as a whole. It holds
 * over the plan's range, and looks at the values of arguments: a kernel that uses it is specialised on the answer. */
int tw_view_vector(const tw_view *view, int axis, int limit);

/* One indented line for each link, from the root. */
void tw_view_print(tw_text *text, const tw_view *view);

#endif
