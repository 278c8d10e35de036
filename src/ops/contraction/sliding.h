/* A contraction read back as a filter that slides over images, for kernels that walk the images themselves. A filter
 * gradient is read as the convolution whose gradient it is. */
#ifndef TW_OPS_CONTRACTION_SLIDING_H
#define TW_OPS_CONTRACTION_SLIDING_H

#include "jit/geometry.h"
#include "ops/contraction/contraction.h"

#include <stdlib.h>

enum { TW_DEPTH, TW_HEIGHT, TW_WIDTH, TW_SIDES };

/* One spatial axis. Every convolution is given three, the missing ones of extent one. */
typedef struct tw_sliding_side {
    tw_term size, stride; /* of the input */
    int64_t outputs, taps, step, dilation;
    int64_t first;       /* tap 0's distance from the lowest tap */
    int64_t pad;         /* the lowest tap's distance before the input */
    tw_term run_outputs; /* NULL unless a run chooses them */
} tw_sliding_side;

typedef struct tw_sliding {
    const tw_contraction *contraction;
    tw_geometry x;     /* (group, image, *position, *tap, member) */
    tw_geometry image; /* the output, or its gradient: (group, image, *position, *phase, output of the group) */
    int missing;       /* leading sides */
    tw_sliding_side sides[TW_SIDES];
    int64_t groups, members, outputs; /* the last two are a group's input and output channels */
    int64_t phases;                   /* of a transposed convolution, which read the same windows */
} tw_sliding;

/* False for any other contraction, an empty one, and one with a prologue. */
bool tw_read_sliding(tw_arena *arena, const tw_contraction *contraction, tw_sliding *it);

/* Gives the view a first axis for the group, if the contraction has none. */
tw_access tw_with_group_axis(tw_arena *arena, const tw_contraction *contraction, tw_access access);

/* Cuts a view's first axis, the group, into (block, group of the block), and makes its axis of `inputs` those of all
 * the block's groups. If `is_diagonal`, only a group's own are valid; otherwise they repeat. */
const tw_view *tw_blocks_of_groups(tw_arena *arena, const tw_view *view, int64_t together, int inputs,
                                   bool is_diagonal);

/* (block, group of the block, ..., channel) to (block, ..., channel of the block). */
const tw_view *tw_groups_by_channels(const tw_view *view);

/* How far the inputs of so many neighbouring outputs reach. */
static inline int64_t tw_inputs_of(tw_sliding_side side, int64_t outputs) {
    return (outputs - 1) * side.step + (side.taps - 1) * llabs(side.dilation) + 1;
}

static inline int64_t tw_sliding_taps(const tw_sliding *it) {
    return it->sides[TW_DEPTH].taps * it->sides[TW_HEIGHT].taps * it->sides[TW_WIDTH].taps;
}

#endif
