/* Copying between two strided arrays of any rank. */
#ifndef TW_CPU_STRIDED_H
#define TW_CPU_STRIDED_H

#include "cpu/operand.h"

enum { TW_MAX_LOOPS = TW_CPU_MAX_AXES + 1 };

typedef struct tw_loop {
    int64_t extent, to_stride, from_stride;
} tw_loop;

/* Sorts the loops by the source's stride, with a broadcast first, and joins those that continue each other. Returns
 * how many are left. */
int tw_loops_simplify(tw_loop *loops, int count);

/* `loops` has room for TW_MAX_LOOPS, and is overwritten. Strides are in elements. */
void tw_copy_strided(tw_loop *loops, int count, char *to, tw_dtype to_dtype, char *from, tw_dtype from_dtype);

#endif
