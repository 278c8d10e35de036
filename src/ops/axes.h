/* The axes of an input and an output that are walked together, as permute and reduce do, made as few as possible. */
#ifndef TW_OPS_AXES_H
#define TW_OPS_AXES_H

#include "plan/operator.h"
#include "view/access.h"

enum { TW_INPUT, TW_OUTPUT }; /* also the numbers of their buffers */

typedef struct tw_axis {
    int64_t extent, strides[2];
} tw_axis;

typedef struct tw_axes {
    int count;
    tw_axis items[TW_MAX_RANK];
} tw_axes;

/* Ignores an axis of extent one. */
void tw_axes_add(tw_axes *axes, int64_t extent, int64_t input_stride, int64_t output_stride);

/* So that one side's strides shrink, zero counting as the longest. */
void tw_axes_sort(tw_axes *axes, int side);

/* Joins neighbours that are contiguous on both sides, and leaves at least one axis. */
void tw_axes_join(tw_axes *axes);

int64_t tw_axes_volume(const tw_axes *axes);

/* Of the element at that position, in row-major order. */
int64_t tw_axes_offset(const tw_axes *axes, int side, int64_t position);

/* One of a task's two buffers along two lists of axes, the second of which may be NULL. */
tw_access tw_axes_access(tw_arena *arena, const tw_task *task, int side, const tw_axes *outer, const tw_axes *inner);
void tw_axes_explain(tw_text *text, const tw_task *task, int side, const tw_axes *outer, const tw_axes *inner);

/* How an axis sorts by that stride. */
static inline uint64_t tw_stride_rank(int64_t stride) {
    return (stride < 0 ? 0 - (uint64_t)stride : (uint64_t)stride) - 1;
}

#endif
