/* Permute: a copy between two strided tensors. docs/permute.md has the rules. */
#ifndef TW_OPS_PERMUTE_H
#define TW_OPS_PERMUTE_H

#include "ops/axes.h"
#include "ops/operator.h"

#include <tilewave/permute.h>

extern const tw_operator tw_permute_operator;

typedef struct tw_permute {
    tw_tensor x, out;       /* checked */
    int order[TW_MAX_RANK]; /* the axis of x that each of out is */
    tw_axes axes;           /* in the output's order */
} tw_permute;

tw_status tw_permute_check(const tw_permute_problem *problem, tw_permute *permute);

/* A tw_task_builder, for a tw_permute_problem. */
tw_status tw_permute_task(const void *problem, tw_task *task);

tw_status tw_permute_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);

tw_status tw_permute_sample(const tw_permute *permute, const void *x, tw_sample *samples, size_t count);

#endif
