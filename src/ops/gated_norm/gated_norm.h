/* The gradients of the gated RMS norm. kernels/gated_norm_backward.c has the formulas. */
#ifndef TW_OPS_GATED_NORM_H
#define TW_OPS_GATED_NORM_H

#include "ops/sequences.h"

enum { DOUT, X, Z, WEIGHT, DX, DZ, DWEIGHT, OUT };

typedef struct tw_gated_norm {
    const tw_buffer *buffers;
    tw_term rows;
    int64_t groups, size;
    double eps;
    bool gates_first;
} tw_gated_norm;

int tw_gated_norm_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_gated_norm_lower(const tw_task *task, const tw_choice *choice, tw_program *program);
tw_status tw_gated_norm_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);

#endif
