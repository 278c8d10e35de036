/* What GEMM means. It uses no views, so that it can judge them. */
#include "ops/contraction/reference.h"
#include "ops/gemm/gemm.h"

/* The run of a or b that starts at (row, column) of the matrix that serves out's batch. */
static tw_run run_from(const tw_tensor *tensor, int out_rank, const int64_t *out_index, int64_t row, int64_t column) {
    tw_run run = {0};
    for (int axis = 0; axis < tensor->rank - 2; axis++)
        run.index[axis] = tensor->extents[axis] == 1 ? 0 : out_index[axis + out_rank - tensor->rank];
    run.index[tensor->rank - 2] = row;
    run.index[tensor->rank - 1] = column;
    return run;
}

/* Sets the first index, the group, from the second, the row. */
static bool find_group(const tw_sum *sum, int64_t *index) {
    const tw_tensor *offsets = &sum->problem->group_offsets;
    const void *data = sum->call->buffers[TW_GROUP_OFFSETS];
    for (int64_t group = 0; group + 1 < offsets->extents[0]; group++) {
        double row = (double)index[1];
        if (row < tw_dtype_load(offsets->dtype, data, group) || row >= tw_dtype_load(offsets->dtype, data, group + 1))
            continue;
        index[0] = group;
        return true;
    }
    return false;
}

static bool sum_element(const void *context, int64_t *index, tw_sum *sum) {
    (void)context;
    if (sum->problem->group_offsets.dtype && !find_group(sum, index)) return false;
    const tw_tensor *a = &sum->problem->sides[TW_SIDE_A].tensor, *b = &sum->problem->sides[TW_SIDE_B].tensor;
    int rank = sum->problem->sides[TW_SIDE_OUT].tensor.rank;
    tw_run row = run_from(a, rank, index, index[rank - 2], 0), column = run_from(b, rank, index, 0, index[rank - 1]);
    row.axis = a->rank - 1;
    column.axis = b->rank - 2;
    tw_sum_runs(sum, &row, &column, sum->call->variables[TW_VARIABLE_K]);
    return true;
}

tw_status tw_gemm_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    (void)result;
    const tw_gemm *gemm = task->detail;
    return tw_problem_reference(task, &gemm->problem, call, sum_element, NULL, samples, count);
}
