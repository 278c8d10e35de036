/* Leaving out the taps of a filter that fall on its padding. A block's rows are cut into *parts*, within which all
 * rows have the same valid taps. So nothing is multiplied by zero, and an image can be read where it lies. */
#ifndef TW_CPU_CLIP_H
#define TW_CPU_CLIP_H

#include "cpu/axes.h"
#include "cpu/kernels.h"

enum { TW_MAX_CLIPPED_AXES = 3, TW_MAX_RUNS = 128 };

/* Position p and tap t are valid where 0 <= origin + p * stride + t * dilation < extent. */
typedef struct tw_clipping {
    int count;
    struct tw_clipped_axis {
        int position_axis, tap_axis;
        const struct tw_cpu_root *root;
        int64_t origin, stride, dilation, extent; /* the last is the root's at a run's size, which each block sets */
    } axes[TW_MAX_CLIPPED_AXES];
} tw_clipping;

/* The count is zero unless all of the operand's padding is of zeros, and of this form. */
tw_clipping tw_clipping_find(const tw_cpu_operand *operand, const tw_axes *rows, const tw_axes *depth,
                             const int64_t *extents);

/* Calls `visit` on each part of `box`, or on all of it if nothing is clipped. A part may have no taps. */
void tw_clipping_visit(const tw_clipping *clipping, const tw_box *box,
                       void (*visit)(const void *context, const tw_box *part), const void *context);

/* A part's depth, as runs of positions among the box's in row-major order. With `strides`, the runs are those that are
 * contiguous in an operand of these strides. Returns how many there are, or -1 if they are over TW_MAX_RUNS. */
int64_t tw_find_runs(const tw_axes *depth, const tw_box *box, const tw_box *part, const int64_t *strides, tw_run *runs);

#endif
