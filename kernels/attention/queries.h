/* For the kernels in which a block folds the STATISTICS of many queries into one number. */
#ifndef TW_ATTENTION_QUERIES_H
#define TW_ATTENTION_QUERIES_H

#include "attention/statistics.h"

/* Where a packed sequence starts. */
TW_DEVICE tw_index boundary(const tw_args *args, tw_index sequence, tw_index unless_packed) {
    const tw_i64 token = HAS_CU_SEQLENS_Q ? tw_read_integer(args, CU_SEQLENS_Q, &sequence) : unless_packed;
    return (tw_index)(token < 0 ? 0 : token > args->q_length ? args->q_length : token);
}

/* Each wave has folded its own. Lane i gets that of wave i, and the lanes beyond them zero. */
TW_DEVICE float gather_waves(float value) {
    if (tw_lane() == 0) tw_write_real(tw_own_shared() + tw_thread() / TW_WAVE_SIZE * 4, value);
    tw_block_sync();
    return tw_lane() < TW_THREADS / TW_WAVE_SIZE ? tw_read_real(tw_own_shared() + 4 * tw_lane()) : 0;
}

#endif
