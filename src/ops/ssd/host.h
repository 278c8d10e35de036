/* Reading an SSD call whose buffers are host memory: what the reference and the CPU back end share. */
#ifndef TW_OPS_SSD_HOST_H
#define TW_OPS_SSD_HOST_H

#include "ops/ssd/ssd.h"

static inline tw_sequence tw_ssd_find_sequence(const tw_ssd *ssd, const tw_call *call, int64_t sequence) {
    return tw_find_sequence(ssd->buffers, TW_SSD_CU_SEQLENS, call, sequence);
}

/* The element at `index`, or zero if the tensor is absent. */
double tw_ssd_element(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer buffer, const int64_t *index);

/* The matrix that starts at `index`, with its rows along `row_axis` and its columns along the last axis. */
tw_matrix tw_ssd_matrix(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer buffer, const int64_t *index,
                        int row_axis);

/* dt after its bias, softplus and limits. */
double tw_ssd_step(const tw_ssd *ssd, const tw_call *call, int64_t row, int64_t token, int64_t head);

/* Its derivative for dt. */
double tw_ssd_step_slope(const tw_ssd *ssd, const tw_call *call, int64_t row, int64_t token, int64_t head);

#endif
