/* A view as plain numbers, and copying boxes of it to and from dense buffers. All packing is such a copy. */
#ifndef TW_CPU_OPERAND_H
#define TW_CPU_OPERAND_H

#include "cpu/lookahead.h"
#include "jit/access.h"
#include "jit/launch.h"

/* The operands of one problem number their axes alike, and each ignores those that it lacks. */
enum { TW_CPU_MAX_AXES = TW_MAX_VIEW_RANK + 4 };

typedef struct tw_box {
    int64_t begin[TW_CPU_MAX_AXES], extents[TW_CPU_MAX_AXES];
} tw_box;

/* Each axis moves one coordinate of the root tensor, by `step`. A view that is not of this form stands in for its own
 * root, with a stride of zero along the axes that have none. */
typedef struct tw_cpu_operand {
    tw_dtype dtype;
    tw_address address;
    const tw_view *irregular; /* NULL, or that view */
    bool is_padded;
    int axis_count, root_count;
    struct tw_cpu_axis {
        int root;
        int64_t step;
    } axes[TW_CPU_MAX_AXES];
    struct tw_cpu_root {
        int64_t origin, extent, stride;
        bool is_padded;
    } roots[TW_MAX_VIEW_RANK];
} tw_cpu_operand;

/* The view's axis i is axis axes[i] of the problem. */
void tw_operand_describe(tw_arena *arena, const tw_access *access, const int *axes, int axis_count,
                         tw_cpu_operand *operand);

static inline int64_t tw_operand_stride(const tw_cpu_operand *operand, int axis) {
    return operand->axes[axis].step * operand->roots[operand->axes[axis].root].stride;
}

/* Can a kernel that works in `dtype` use all of the operand where it lies? */
static inline bool tw_operand_is_plain(const tw_cpu_operand *operand, tw_dtype dtype) {
    return operand->dtype == dtype && !operand->irregular && !operand->is_padded;
}

/* The box's first element, or NULL if the box reaches into padding. Not for an irregular operand. */
void *tw_operand_locate(const tw_cpu_operand *operand, const tw_call *call, const tw_box *box);

/* A part of an operand, laid out in a buffer. */
typedef struct tw_transfer {
    const tw_cpu_operand *operand;
    const tw_call *call;
    char *buffer;
    tw_dtype dtype;                        /* of the buffer */
    int64_t coordinates[TW_MAX_VIEW_RANK]; /* in the root, of the buffer's first element */
    int rank;
    struct tw_transfer_axis {
        int64_t extent, buffer_stride;
        struct tw_cpu_axis source;
    } axes[TW_CPU_MAX_AXES + 1];
} tw_transfer;

/* Starts with the one element at `index`. Each added axis extends that. */
void tw_transfer_begin(tw_transfer *transfer, const tw_cpu_operand *operand, const tw_call *call, const int64_t *index,
                       void *buffer, tw_dtype dtype);

static inline void tw_transfer_add(tw_transfer *transfer, int64_t extent, int64_t buffer_stride,
                                   struct tw_cpu_axis source) {
    if (extent != 1) transfer->axes[transfer->rank++] = (struct tw_transfer_axis){extent, buffer_stride, source};
}

/* Padding reads as zero, and is not written. */
void tw_transfer_read(tw_transfer *transfer);
void tw_transfer_write(tw_transfer *transfer);

/* Sets `ahead` to fetch what the transfer would read, in the time of so many register tiles. */
void tw_transfer_foresee(const tw_transfer *transfer, int64_t tiles, tw_lookahead *ahead);

#endif
