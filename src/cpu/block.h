/* Multiplying one block, once its operands are where the microkernel can read them. */
#ifndef TW_CPU_BLOCK_H
#define TW_CPU_BLOCK_H

#include "cpu/schedule.h"

/* The block's first element, and a stride for each axis. */
typedef struct tw_block_operand {
    char *data;
    const int64_t *strides;
} tw_block_operand;

typedef struct tw_block {
    const tw_schedule *schedule;
    const tw_call *call;
    tw_worker *worker;
    const tw_box *box;
    tw_block_operand left, right, sums; /* of the right one's strides, only the batches' count */
    int64_t right_stride, panel_stride;
    bool accumulates;
    tw_lookahead *lookahead; /* may be NULL */
} tw_block;

/* The worker's table of depth is kept from the block before, unless its `tabulated_strides` are NULL or others. */
void tw_block_multiply(const tw_block *block);

/* For a schedule that `has_gaps`: zero times an infinity or a NaN would spoil a sum, so a right operand that is not
 * finite goes term by term. */
bool tw_block_right_is_finite(const tw_block *block);
void tw_block_multiply_exactly(const tw_block *block);

#endif
