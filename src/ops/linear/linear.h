/* A linear layer: GEMM on weights that are quantised, gated or an expert's. docs/quantised.md has the rules. */
#ifndef TW_OPS_LINEAR_H
#define TW_OPS_LINEAR_H

#include "ops/linear/packed.h"
#include "schema/task.h"

extern const tw_schema tw_linear_schema;

/* A run's buffers. The gate's follow b's. */
enum {
    TW_LINEAR_A,
    TW_LINEAR_B,
    TW_LINEAR_GATE,
    TW_LINEAR_A_SCALES,
    TW_LINEAR_B_SCALES,
    TW_LINEAR_GATE_SCALES,
    TW_LINEAR_OUT,
    TW_LINEAR_OFFSETS,
    TW_LINEAR_ROWS,
    TW_LINEAR_COLUMNS,
    TW_LINEAR_TENSORS
};

enum { TW_LINEAR_MOST_BATCH_AXES = TW_MAX_RANK - 3 };

/* A run's variables. M has the number that it has in GEMM. */
enum { TW_LINEAR_TOKENS, TW_LINEAR_M };

/* A tensor as a matrix for each batch, or group. Its rows are tokens, or for weights and their scales channels. */
typedef struct tw_stack {
    tw_tensor tensor; /* with stride zero where it broadcasts; no dtype if it is absent */
    tw_term rows;     /* NULL unless a run chooses them */
    int64_t block[2]; /* of scales: the rows and the depth that each covers */
    int buffer;       /* of a GPU's run, which may be a GEMM's */
} tw_stack;

/* A task's detail. */
typedef struct tw_linear {
    const tw_task *task;
    int batch_axes; /* at least one */
    int64_t batches, m, n, k;
    int64_t order_step; /* from one group's a_columns to the next's */
    tw_packing packing;
    tw_stack *stacks; /* numbered as the buffers */
    int operand_count;

    /* The gate's product is the operand after the last. */
    const tw_expression *epilogue;
} tw_linear;

static inline bool tw_linear_has(const tw_linear *linear, int buffer) {
    return linear->task->buffers[buffer].tensor.dtype != TW_DTYPE_NONE;
}

static inline bool tw_linear_is_scaled(const tw_linear *linear) {
    return tw_linear_has(linear, TW_LINEAR_A_SCALES) || tw_linear_has(linear, TW_LINEAR_B_SCALES);
}

static inline int64_t tw_stack_rows(const tw_stack *stack, const int64_t *variables) {
    return stack->rows ? tw_term_evaluate(stack->rows, variables) : stack->tensor.extents[stack->tensor.rank - 2];
}

/* In elements. */
static inline int64_t tw_stack_offset(const tw_stack *stack, int64_t batch, int64_t row, int64_t column) {
    const tw_tensor *tensor = &stack->tensor;
    int64_t offset = row * tensor->strides[tensor->rank - 2] + column * tensor->strides[tensor->rank - 1];
    for (int axis = tensor->rank - 3; axis >= 0; batch /= tensor->extents[axis--])
        offset += batch % tensor->extents[axis] * tensor->strides[axis];
    return offset;
}

/* Checks the shapes that the schema's patterns cannot, and makes the detail. `blocks` are a's and b's, and it fills in
 * those that are zero. */
tw_status tw_linear_open(tw_task *task, int64_t blocks[2][2], int epilogue_parameter);

/* ---- On the host: for the reference and the CPU ---- */

/* Entry `i` of a tensor of indices; `i` itself if there is none. -1 unless it is below `limit`. */
int64_t tw_linear_index(const tw_linear *linear, const tw_call *call, int buffer, int64_t i, int64_t limit);

/* The first row of a batch, and the one past its last. */
void tw_linear_rows(const tw_linear *linear, const tw_call *call, int64_t batch, int64_t *first, int64_t *end);

/* The first batch, from `batch` on, that has the row; or -1. */
int64_t tw_linear_batch_of(const tw_linear *linear, const tw_call *call, int64_t batch, int64_t row);

/* 1 if there are no such scales. */
double tw_linear_scale(const tw_linear *linear, const tw_call *call, int buffer, int64_t batch, int64_t row,
                       int64_t depth);

tw_status tw_linear_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count);
tw_status tw_linear_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);

int tw_linear_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_linear_lower(const tw_task *task, const tw_choice *choice, tw_program *program);

#endif
