/* What operators share that have one kernel, and plain loops on the host. */
#ifndef TW_OPS_SIMPLE_H
#define TW_OPS_SIMPLE_H

#include "core/integer.h"
#include "cpu/matrix.h"
#include "jit/prelude.h"
#include "ops/sample.h"
#include "schema/task.h"

/* An `assess` hook: one instance, named as the operator, that takes as long as memory does. */
int tw_assess_simple(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);

/* Opens the prelude of kernels/FILE, which may start early. */
void tw_open_simple(tw_prelude *prelude, tw_program *program, const char *name, const char *file, int threads);

/* Binds a tensor's view, with all its axes as one if `is_flat`. An absent tensor has no elements. */
void tw_bind_tensor(tw_prelude *prelude, const tw_task *task, const char *name, int tensor, bool is_flat);

static inline void tw_bind_number(tw_prelude *prelude, const char *name, tw_slot_kind kind, int64_t value) {
    tw_bind_slot(prelude, name, kind, tw_term_argument(prelude->arena, value));
}

/* The last two axes of a run's tensor, from that element on. One of rank 1 is a row. */
tw_matrix tw_matrix_of(const tw_task *task, const tw_call *call, int tensor, const int64_t *index);

static inline double tw_matrix_load(tw_matrix matrix, int64_t row, int64_t column) {
    return tw_dtype_load(matrix.dtype, matrix.data, row * matrix.row_stride + column * matrix.column_stride);
}

static inline void tw_matrix_store(tw_matrix matrix, int64_t row, int64_t column, double value) {
    tw_dtype_store(matrix.dtype, matrix.data, row * matrix.row_stride + column * matrix.column_stride, value);
}

/* A CPU job whose items are independent. `count` gives how many a run has. Each worker has `scratch_bytes`. */
typedef struct tw_loop_job {
    int64_t (*count)(const tw_task *task, const tw_call *call);
    void (*work)(const tw_task *task, const tw_call *call, int64_t item, void *scratch);
    int64_t scratch_bytes;
} tw_loop_job;

tw_status tw_prepare_loop(const tw_task *task, int max_threads, tw_loop_job loop, tw_cpu_job *job);

#endif
