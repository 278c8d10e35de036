/* Copying boxes of an operand to and from dense buffers. All packing is such a copy. */
#ifndef TW_CPU_TRANSFER_H
#define TW_CPU_TRANSFER_H

#include "cpu/lookahead.h"
#include "cpu/operand.h"

/* Whether the box keeps out of the padding, and where its first element lies. Not for an irregular operand. */
bool tw_operand_contains(const tw_cpu_operand *operand, const tw_call *call, const tw_box *box);
void *tw_operand_locate(const tw_cpu_operand *operand, const tw_call *call, const tw_box *box);

/* A part of an operand, laid out in a buffer. */
typedef struct tw_transfer {
    const tw_cpu_operand *operand;
    const tw_call *call;
    char *buffer;
    char *scratch;                         /* tw_prologue_scratch_bytes, for an operand that has one */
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

static inline int64_t tw_transfer_stride(const tw_transfer *transfer, int axis) {
    struct tw_cpu_axis source = transfer->axes[axis].source;
    return source.step * transfer->operand->roots[source.root].stride;
}

/* Padding with zeros comes after the prologue, and is not written. */
void tw_transfer_read(tw_transfer *transfer);
void tw_transfer_write(tw_transfer *transfer);

/* Sets `ahead` to fetch what the transfer would read, in the time of so many register tiles. */
void tw_transfer_foresee(const tw_transfer *transfer, int64_t tiles, tw_lookahead *ahead);

#endif
