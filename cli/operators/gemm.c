#include "operators/product.h"

#include <inttypes.h>

enum { LAYOUT = PRODUCT_FIELD_COUNT, BATCH, M, N, K, LDA, LDB, LDC };

static const char *const layouts[] = {"nn", "nt", "tn", "tt", NULL};

static const cli_field fields[] = {
    PRODUCT_FIELDS("a", "b"),
    [LAYOUT] = {"layout", CHOICE, "for row-major A and B, whether each is stored transposed", "nn", .choices = layouts},
    [BATCH] = {"batch", LIST, "the batch axes", "1", .may_be_range = true},
    [M] = {"m", INTEGER, "rows of A and the output", .is_required = true, .may_be_range = true},
    [N] = {"n", INTEGER, "columns of B and the output", .is_required = true},
    [K] = {"k", INTEGER, "columns of A, rows of B", .is_required = true},
    [LDA] = {"lda", INTEGER, "elements between stored rows of A; default: packed"},
    [LDB] = {"ldb", INTEGER, "the same for B"},
    [LDC] = {"ldc", INTEGER, "the same for the output"},
    {0},
};

/* (*batch, rows, columns). A plain batch of 1 has no axis. */
static tw_status describe_matrix(const cli_value *values, tw_dtype dtype, int rows, int columns, bool is_transposed,
                                 int leading, tw_tensor *tensor) {
    const cli_value *batch = &values[BATCH];
    int first = batch->count == 1 && batch->integer == 1 && !batch->range_start.is_set ? 0 : batch->count;
    if (first > TW_MAX_RANK - 2) return fail("batch has %d axes; the most is %d", first, TW_MAX_RANK - 2);
    int64_t extents[TW_MAX_RANK];
    int order[TW_MAX_RANK], inner = first + !is_transposed;
    for (int axis = 0; axis < first; axis++) extents[axis] = batch->list[axis], order[axis] = axis;
    extents[first] = values[rows].integer, extents[first + 1] = values[columns].integer;
    order[first] = first + is_transposed, order[first + 1] = inner;

    int64_t row_length = extents[inner];
    if (values[leading].text) extents[inner] = values[leading].integer;
    if (extents[inner] < row_length)
        return fail("%s is %" PRId64 ", but a stored row has %" PRId64 " elements", fields[leading].name,
                    extents[inner], row_length);
    *tensor = stored_as(dtype, first + 2, extents, order);
    tensor->extents[inner] = row_length;
    return TW_OK;
}

static tw_status describe(const cli_value *values, cli_workload *work) {
    tw_gemm_problem *problem = work->problem = keep(1, sizeof *problem);
    *problem = (tw_gemm_problem){.struct_size = sizeof *problem,
                                 .prologue_a = values[LEFT_PROLOGUE].text,
                                 .prologue_b = values[RIGHT_PROLOGUE].text,
                                 .epilogue = values[EPILOGUE].text,
                                 .precision = product_precision(values),
                                 .min_m = values[M].range_start,
                                 .min_batch = values[BATCH].range_start};
    tw_dtype dtype = (tw_dtype)values[IN_DTYPE].integer;
    const char *layout = values[LAYOUT].text;
    TRY(describe_matrix(values, dtype, M, K, layout[0] == 't', LDA, &problem->a));
    TRY(describe_matrix(values, dtype, K, N, layout[1] == 't', LDB, &problem->b));
    TRY(describe_matrix(values, product_dtype(values), M, N, false, LDC, &problem->out));
    int last = problem->out.rank - 1;
    const cli_side sides[] = {{"a", &problem->a, last}, {"b", &problem->b, last}, {"out", &problem->out, last}};
    TRY(add_product(work, sides, (double)values[K].integer));
    problem->operands = work->operands;
    problem->operand_count = work->operand_count;
    return TW_OK;
}

static tw_status plan(tw_device *device, const void *problem, const tw_plan_options *options, tw_plan **made) {
    return tw_gemm_plan(device, problem, options, made);
}

static tw_gemm_args arguments(const cli_workload *work, const cli_call *call, tw_operand_value *operands) {
    return (tw_gemm_args){.struct_size = sizeof(tw_gemm_args),
                          .a = call->pointers[LEFT],
                          .b = call->pointers[RIGHT],
                          .out = call->pointers[PRODUCT],
                          .operands = operand_values(work, call, operands),
                          .workspace = call->workspace,
                          .workspace_size = call->workspace_size};
}

static tw_status run(const cli_workload *work, const tw_plan *made, const cli_call *call, void *stream) {
    tw_operand_value operands[TW_MAX_OPERANDS];
    tw_gemm_args args = arguments(work, call, operands);
    return tw_gemm_run(made, &args, stream);
}

static tw_status reference(const cli_workload *work, const cli_call *host, int slot, tw_sample *samples, size_t count) {
    (void)slot;
    tw_operand_value operands[TW_MAX_OPERANDS];
    tw_gemm_args args = arguments(work, host, operands);
    return tw_gemm_reference(work->problem, &args, samples, count);
}

const cli_operation gemm_operation = {"gemm", "multiply matrices", fields, describe, plan, run, reference};
