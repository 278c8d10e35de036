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

static void sum_element(const void *context, const int64_t *index, tw_sum *sum) {
    (void)context;
    const tw_tensor *a = &sum->problem->sides[TW_SIDE_A].tensor, *b = &sum->problem->sides[TW_SIDE_B].tensor;
    int rank = sum->problem->sides[TW_SIDE_OUT].tensor.rank;
    tw_run row = run_from(a, rank, index, index[rank - 2], 0), column = run_from(b, rank, index, 0, index[rank - 1]);
    row.axis = a->rank - 1;
    column.axis = b->rank - 2;
    tw_sum_runs(sum, &row, &column, a->extents[row.axis]);
}

tw_status tw_gemm_sample(const tw_problem *problem, const tw_problem_args *args, tw_sample *samples, size_t count) {
    return tw_problem_reference(problem, args, sum_element, NULL, samples, count);
}
