/* The axes of one mode of a contraction. `extents` and `block` are indexed by axis. */
#ifndef TW_CPU_AXES_H
#define TW_CPU_AXES_H

#include "core/integer.h"
#include "cpu/operand.h"

/* Outermost first. */
typedef struct tw_axes {
    int count;
    int axes[TW_CPU_MAX_AXES];
} tw_axes;

static inline int64_t tw_axes_size(const tw_axes *mode, const int64_t *extents) {
    int64_t size = 1;
    for (int i = 0; i < mode->count; i++) size *= extents[mode->axes[i]];
    return size;
}

static inline int64_t tw_axes_blocks(const tw_axes *mode, const int64_t *extents, const int64_t *block) {
    int64_t count = 1;
    for (int i = 0; i < mode->count; i++) count *= tw_ceil_div(extents[mode->axes[i]], block[mode->axes[i]]);
    return count;
}

/* The innermost axis that has more than one position, if any has. */
static inline int tw_axes_inner(const tw_axes *mode, const int64_t *extents) {
    int i = mode->count - 1;
    while (i > 0 && extents[mode->axes[i]] == 1) i--;
    return mode->axes[i];
}

/* Does only one of them move? Such a depth is a matrix's, and any other a filter's. */
static inline bool tw_axes_are_flat(const tw_axes *mode, const int64_t *extents) {
    return tw_axes_size(mode, extents) == extents[tw_axes_inner(mode, extents)];
}

static inline bool tw_is_contiguous_along(const tw_cpu_operand *operand, const tw_axes *mode, const int64_t *extents) {
    int axis = tw_axes_inner(mode, extents);
    return extents[axis] == 1 || tw_operand_stride(operand, axis) == 1;
}

#endif
