/* Running a scheduled contraction. `extents` are the run's own. */
#ifndef TW_CPU_CONTRACT_H
#define TW_CPU_CONTRACT_H

#include "cpu/schedule.h"
#include "cpu/transfer.h"

/* The workspace has `worker_bytes` for each of the schedule's workers. */
void tw_cpu_contract(const tw_schedule *schedule, const int64_t *extents, const tw_call *call);

/* Writes all the panels of b, for a problem with `is_b_packed`. */
void tw_cpu_pack_weights(const tw_schedule *schedule, const int64_t *extents, const tw_call *call, void *packed);

/* Sends a block's finished sums, dense as (batch, row, column), through the epilogue and into the output. */
void tw_cpu_finish(const tw_schedule *schedule, const tw_call *call, const tw_box *box, void *sums, void *scratch);

#endif
