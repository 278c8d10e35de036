/* Reading an SSD call whose buffers are host memory: what the reference and the CPU back end share. */
#ifndef TW_OPS_SSD_HOST_H
#define TW_OPS_SSD_HOST_H

#include "cpu/matrix.h"
#include "ops/ssd/ssd.h"

/* Tokens `begin` to `end` - 1 of batch row `row`. A slot is negative where there is no state to read or write. */
typedef struct tw_ssd_sequence {
    int64_t row, begin, end;
    int64_t read_slot, write_slot;
} tw_ssd_sequence;

/* Entry `index` of cu_seqlens, cut to the length. */
int64_t tw_ssd_boundary(const tw_ssd *ssd, const tw_call *call, int64_t index);
tw_ssd_sequence tw_ssd_find_sequence(const tw_ssd *ssd, const tw_call *call, int64_t sequence);

/* The element at `index`, or zero if the tensor is absent. */
double tw_ssd_element(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer buffer, const int64_t *index);

/* The matrix that starts at `index`, with its rows along `row_axis` and its columns along the last axis. */
tw_matrix tw_ssd_matrix(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer buffer, const int64_t *index,
                        int row_axis);

/* In a result that has tokens, if it is there: those of no packed sequence. */
void tw_ssd_zero_unused_tokens(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer result);

/* dt after its bias, softplus and limits. */
double tw_ssd_step(const tw_ssd *ssd, const tw_call *call, int64_t row, int64_t token, int64_t head);

/* Its derivative for dt. */
double tw_ssd_step_slope(const tw_ssd *ssd, const tw_call *call, int64_t row, int64_t token, int64_t head);

#endif
