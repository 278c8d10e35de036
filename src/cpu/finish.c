/* A block's way from its sums to the output. */
#include "cpu/contract.h"

#include "core/integer.h"
#include "cpu/expression.h"

#include <string.h>

typedef struct block {
    const tw_schedule *schedule;
    const tw_call *call;
    const tw_box *box;
} block;

/* The block of an operand that is shaped as the output is, dense in a buffer. */
static void begin_dense(tw_transfer *transfer, const block *it, const tw_cpu_operand *operand, void *buffer,
                        tw_dtype dtype) {
    tw_transfer_begin(transfer, operand, it->call, it->box->begin, buffer, dtype);
    int64_t strides[TW_CPU_MAX_AXES] = {0};
    tw_schedule_dense_strides(it->schedule, it->box, strides);
    for (int axis = 0; axis < operand->axis_count; axis++)
        if (strides[axis]) tw_transfer_add(transfer, it->box->extents[axis], strides[axis], operand->axes[axis]);
}

static void read_dense(const void *it, const tw_cpu_operand *tensor, void *buffer, tw_dtype real) {
    tw_transfer transfer;
    begin_dense(&transfer, it, tensor, buffer, real);
    tw_transfer_read(&transfer);
}

static void write_dense(const void *it, const tw_cpu_operand *tensor, void *buffer, tw_dtype dtype) {
    tw_transfer transfer;
    begin_dense(&transfer, it, tensor, buffer, dtype);
    tw_transfer_write(&transfer);
}

/* Integer sums become floats where they lie. */
static void convert_to_f32(void *sums, int64_t count) {
    float run[TW_EXPRESSION_RUN];
    for (int64_t first = 0; first < count; first += TW_EXPRESSION_RUN) {
        int64_t length = tw_min(TW_EXPRESSION_RUN, count - first);
        tw_matrix_copy(1, length, (tw_matrix){run, TW_F32, 0, 1}, (tw_matrix){(int32_t *)sums + first, TW_I32, 0, 1});
        memcpy((float *)sums + first, run, (size_t)length * sizeof *run);
    }
}

void tw_cpu_finish(const tw_schedule *schedule, const tw_call *call, const tw_box *box, void *sums, void *scratch) {
    const tw_cpu_contraction *problem = schedule->problem;
    const block it = {schedule, call, box};
    int64_t count = 1;
    for (int mode = TW_MODE_BATCH; mode <= TW_MODE_COLUMN; mode++)
        count *= tw_axes_size(&schedule->modes[mode], box->extents);

    tw_dtype dtype = problem->accumulator;
    const tw_dtype real = tw_epilogue_real(dtype, problem->out.dtype);
    bool is_identity = tw_expression_is_identity(problem->epilogue.program);
    if (dtype == TW_I32 && real == TW_F32) {
        convert_to_f32(sums, count);
        dtype = real;
    } else if (dtype == TW_I32 && !is_identity) { /* doubles need more room, at the scratch's start */
        tw_matrix_copy(1, count, (tw_matrix){scratch, real, 0, 1}, (tw_matrix){sums, dtype, 0, 1});
        sums = scratch, dtype = real;
        scratch = (double *)scratch + schedule->sum_elements;
    }
    if (!is_identity)
        tw_cpu_evaluate(&problem->epilogue, call, dtype, sums, count, scratch, read_dense, write_dense, &it);
    write_dense(&it, &problem->out, sums, dtype);
}
