#include "operators/product.h"

#include <inttypes.h>

enum { LAYOUT = PRODUCT_FIELD_COUNT, BATCH, M, N, K, LDA, LDB, LDC, GROUP_ROWS };
enum { GROUP_OFFSETS = MAX_BUFFERS - 1 };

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
    [GROUP_ROWS] = {"group_rows", TEXT,
                    "of a grouped GEMM, which add up to m: 512,64x6 is one group of 512 and six of 64"},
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

/* Gives b a matrix for each group. */
static tw_status describe_groups(const cli_value *values, cli_workload *work) {
    tw_gemm_problem *problem = work->problem;
    if (problem->b.rank > 2) return fail("group_rows and batch cannot be used together");
    double *offsets;
    int count;
    TRY(parse_lengths("group_rows", values[GROUP_ROWS].text, &offsets, &count));
    if (offsets[count] != (double)values[M].integer)
        return fail("group_rows add up to %.0f, but m is %" PRId64, offsets[count], values[M].integer);
    const tw_tensor one = problem->b;
    int64_t matrix = span_of(&one).bytes / (int64_t)tw_dtype_size(one.dtype);
    problem->b = (tw_tensor){
        one.dtype, 3, {count, one.extents[0], one.extents[1]}, {matrix, one.strides[0], one.strides[1]}, 0, {0}};
    return add_indices(work, GROUP_OFFSETS, "group_offsets", &problem->group_offsets, offsets, count + 1);
}

static double share_of_empty_groups(const cli_buffer *offsets) {
    double empty = 0, groups = (double)offsets->tensor.extents[0] - 1;
    for (int group = 0; group < groups; group++) empty += offsets->contents[group] == offsets->contents[group + 1];
    return empty / groups;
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
    if (values[GROUP_ROWS].text) TRY(describe_groups(values, work));
    int last = problem->out.rank - 1;
    const cli_side sides[] = {
        {"a", &problem->a, last}, {"b", &problem->b, problem->b.rank - 1}, {"out", &problem->out, last}};
    TRY(add_product(work, sides, (double)values[K].integer));
    if (problem->group_offsets.dtype)
        work->buffers[RIGHT].untouched_share = share_of_empty_groups(&work->buffers[GROUP_OFFSETS]);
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
                          .workspace_size = call->workspace_size,
                          .group_offsets = call->pointers[GROUP_OFFSETS]};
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
