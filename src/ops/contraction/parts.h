/* A contraction that is summed in *parts*: each block of a first launch sums some of the depth and leaves f32 sums in
 * the workspace, and kernels/sum_parts.c adds those up on all the multiprocessors. */
#ifndef TW_OPS_CONTRACTION_PARTS_H
#define TW_OPS_CONTRACTION_PARTS_H

#include "ops/contraction/contraction.h"

typedef struct tw_parts {
    tw_access sums; /* (part, batch, column, row) */
    tw_access bias; /* (part, batch, column); it has a view if the contraction's does */
    tw_access all;  /* (part, element) */
    bool columns_are_inner;
    bool may_be_spoilt; /* by zeros that are no terms, and that met an infinity or a NaN */
} tw_parts;

/* The product of `count` extents from `axis` on, at the largest size. */
int64_t tw_planned_size(const tw_view *view, int axis, int count);

int64_t tw_parts_bytes(const tw_contraction *whole, int64_t count);

/* Of writing them, and of the launch that adds them. */
double tw_parts_seconds(const tw_contraction *whole, int64_t count, const tw_target *target);

tw_parts tw_parts_at(tw_arena *arena, const tw_contraction *whole, int64_t count, bool columns_are_inner,
                     tw_address address);

/* For a filter gradient's own kernels. */
tw_parts tw_reserve_parts(tw_program *program, const tw_contraction *gradient, int64_t count);

tw_status tw_add_sum_of_parts(tw_program *program, const tw_contraction *whole, const tw_parts *parts);

/* The same for the weights of other operators. A part has the elements of `out`, and then those of `bias`, if that has
 * a view. */
int64_t tw_plain_parts_bytes(int64_t count, int64_t elements);
tw_access tw_reserve_plain_parts(tw_program *program, int64_t count, int64_t elements);
tw_status tw_add_sum_of_plain_parts(tw_program *program, const tw_access *all, tw_access out, const tw_access *bias);

#endif
