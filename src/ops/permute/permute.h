/* Permute: a copy between two strided tensors. docs/permute.md has the rules. */
#ifndef TW_OPS_PERMUTE_H
#define TW_OPS_PERMUTE_H

#include "ops/axes.h"
#include "schema/task.h"

#include <tilewave/permute.h>

extern const tw_schema tw_permute_schema;

typedef struct tw_permute {
    tw_tensor x, out; /* checked */
    tw_axes axes;     /* in the output's order */
} tw_permute;

tw_status tw_permute_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);

#endif
