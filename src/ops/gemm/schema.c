/* What a GEMM is, and how its command spells it. */
#include "ops/gemm/gemm.h"

#include <inttypes.h>
#include <string.h>

/* clang-format off */
enum {
    TYPES, LAYOUT = TYPES + TW_PRODUCT_TYPE_COUNT, BATCH, M, N, K, LEADING, GROUP_ROWS = LEADING + TW_SIDE_COUNT, GROUPS,
    N_MULTIPLE, K_MULTIPLE, EXPRESSIONS
};
/* clang-format on */

static const char *const layouts[] = {"nn", "nt", "tn", "tt", NULL};

static const tw_parameter parameters[] = {
    [TYPES] = TW_PRODUCT_TYPES(gemm),
    [LAYOUT] = {.kind = TW_CHOICE,
                "layout",
                "for row-major A and B, whether each is stored transposed",
                "nn",
                .choices = layouts},
    [BATCH] = {.kind = TW_AXES, "batch", "the batch axes", "1", TW_RANGE(gemm, batch, TW_VARIABLE_BATCH)},
    [M] = {.kind = TW_AXIS, "m", "rows of A and the output", .is_required = true, TW_RANGE(gemm, m, TW_VARIABLE_M)},
    [N] = {.kind = TW_AXIS, "n", "columns of B and the output", .is_required = true, TW_RANGE(gemm, n, TW_VARIABLE_N)},
    [K] = {.kind = TW_AXIS, "k", "columns of A, rows of B", .is_required = true, TW_RANGE(gemm, k, TW_VARIABLE_K)},
    [LEADING] = {.kind = TW_INTEGER, "lda", "elements between stored rows of A; default: packed"},
    {.kind = TW_INTEGER, "ldb", "the same for B"},
    {.kind = TW_INTEGER, "ldc", "the same for the output"},
    [GROUP_ROWS] = {.kind = TW_LENGTHS,
                    "group_rows",
                    "of a grouped GEMM, which add up to m: 512,64x6 is one group of 512 and six of 64",
                    .along = "m"},
    [GROUPS] = {.kind = TW_AXIS, "groups"},
    [N_MULTIPLE] =
        {.kind = TW_INTEGER, "n_multiple", "divides every n of a range", "1", TW_MEMBER(gemm, n_multiple), .least = 1},
    [K_MULTIPLE] = {.kind = TW_INTEGER, "k_multiple", "the same for k", "1", TW_MEMBER(gemm, k_multiple), .least = 1},
    [EXPRESSIONS] = TW_PRODUCT_EXPRESSIONS(gemm, a, b),
};

static const tw_tensor_rule tensors[] = {
    [TW_SIDE_A] = {TW_TENSOR(gemm, a), "dtype", "group_offsets: m, k | *batch?, m, k"},
    [TW_SIDE_B] = {TW_TENSOR(gemm, b), "dtype", "group_offsets: groups, k, n | *batch?, k, n",
                   TW_FLOAT_TYPES | 1 << TW_I8, .is_weights = true},
    [TW_SIDE_OUT] = {TW_TENSOR(gemm, out), "out_dtype", "group_offsets: m, n | *batch, m, n", .is_output = true},
    [TW_GROUP_OFFSETS] = {TW_TENSOR(gemm, group_offsets), "i32", "groups+1", TW_INDEX_TYPES, .is_optional = true,
                          .flag = "group_rows"},
};

static tw_status derive(tw_statement *statement) {
    tw_product_derive(&statement->values[TYPES]);
    return TW_OK;
}

/* Gives a and out a first axis of groups, along which they do not move. */
static tw_status add_groups(tw_problem *problem, const tw_tensor *offsets) {
    if (offsets->extents[0] < 2 || offsets->strides[0] != 1)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "group_offsets has shape %s and strides %s; it must be contiguous, for one group or more",
                       TW_SHAPE(offsets), TW_STRIDES(offsets));
    problem->group_offsets = *offsets;
    for (int i = 0; i < TW_SIDE_COUNT; i++) {
        tw_side_broadcast(problem, &problem->sides[i], &problem->sides[TW_SIDE_B], 1);
        TW_TRY(tw_tensor_check(problem->sides[i].name, &problem->sides[i].tensor));
    }
    return TW_OK;
}

/* Spells an extent as its multiple times a count, so that views see how it is aligned. */
static tw_status take_multiple(tw_task *task, int axis, int64_t multiple) {
    int number = parameters[axis].range.variable;
    const tw_variable *variable = &task->variables[number];
    if (variable->min % multiple || variable->max % multiple)
        return tw_fail(TW_INVALID_ARGUMENT, "%s_multiple is %" PRId64 ", but %s goes from %" PRId64 " to %" PRId64,
                       variable->name, multiple, variable->name, variable->min, variable->max);
    task->multiples[number] = multiple;
    tw_term unit = tw_term_constant(task->arena, multiple);
    tw_term extent = tw_term_mul(task->arena, tw_term_div(task->arena, tw_task_extent(task, axis), unit), unit);
    tw_buffer *b = &task->buffers[TW_SIDE_B], *other = &task->buffers[axis == N ? TW_SIDE_OUT : TW_SIDE_A];
    b->variables[b->tensor.rank - (axis == N ? 1 : 2)] = other->variables[other->tensor.rank - 1] = extent;
    return TW_OK;
}

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    const tw_gemm_problem *given = statement->problem;
    tw_gemm *gemm = TW_NEW(task->arena, tw_gemm, 1);
    if (!gemm) return TW_OUT_OF_MEMORY;
    if (task->variables[TW_VARIABLE_K].min == 0 && statement->values[K].integer > 0)
        return tw_fail(TW_INVALID_ARGUMENT, "min_k is 0, but must be at least 1");
    TW_TRY(take_multiple(task, N, statement->values[N_MULTIPLE].integer));
    TW_TRY(take_multiple(task, K, statement->values[K_MULTIPLE].integer));
    TW_TRY(tw_problem_open(task, given->precision, &gemm->problem));
    if (given->group_offsets.dtype) TW_TRY(add_groups(&gemm->problem, &given->group_offsets));
    int last_axes[TW_SIDE_COUNT];
    for (int side = 0; side < TW_SIDE_COUNT; side++) last_axes[side] = gemm->problem.sides[side].tensor.rank - 1;
    TW_TRY(tw_problem_bind(&gemm->problem, task, EXPRESSIONS, last_axes));
    tw_gemm_recipes(gemm->problem, &gemm->recipes);
    task->detail = gemm;
    return tw_gemm_as_layer(task, gemm);
}

/* ---- The command ---- */

/* A plain batch of 1 has no axis. */
static bool is_single(const tw_value *batch) {
    return batch->count <= 1 && batch->integer == batch->count && !(batch->min.is_set && batch->min.value < 1);
}

/* Packs a side's matrices as the flags say. */
static tw_status lay_out(const tw_value *values, int side, bool drops_batch, tw_tensor *tensor) {
    if (drops_batch) memmove(tensor->extents, tensor->extents + 1, sizeof(int64_t) * (size_t)--tensor->rank);
    int last = tensor->rank - 1;
    int inner = last - (side != TW_SIDE_OUT && layouts[values[LAYOUT].integer][side] == 't'),
        outer = 2 * last - 1 - inner;
    const tw_value *leading = &values[LEADING + side];
    if (leading->is_set && leading->integer < tensor->extents[inner])
        return tw_fail(TW_INVALID_ARGUMENT, "%s is %" PRId64 ", but a stored row has %" PRId64 " elements",
                       parameters[LEADING + side].name, leading->integer, tensor->extents[inner]);
    tw_tensor stored = *tensor;
    stored.extents[last - 1] = tensor->extents[outer];
    stored.extents[last] = leading->is_set ? leading->integer : tensor->extents[inner];
    stored = tw_tensor_packed(tensor->dtype, tensor->rank, stored.extents);
    memcpy(tensor->strides, stored.strides, sizeof stored.strides);
    tensor->strides[outer] = stored.strides[last - 1];
    tensor->strides[inner] = 1;
    return TW_OK;
}

static tw_status arrange(tw_statement *statement) {
    const tw_value *values = statement->values, *rows = &values[GROUP_ROWS];
    bool has_batch = !is_single(&values[BATCH]) || values[BATCH].min.is_set;
    if (rows->is_set && has_batch) return tw_fail(TW_INVALID_ARGUMENT, "group_rows and batch cannot be used together");
    if (rows->is_set && rows->offsets[rows->integer] != (double)values[M].integer)
        return tw_fail(TW_INVALID_ARGUMENT, "group_rows add up to %.0f, but m is %" PRId64,
                       rows->offsets[rows->integer], values[M].integer);
    ((tw_gemm_problem *)statement->problem)->precision = tw_product_arrange(&values[TYPES]);
    for (int side = 0; side < TW_SIDE_COUNT; side++)
        TW_TRY(lay_out(values, side, !has_batch && !rows->is_set, tw_tensor_in(statement, side)));
    return TW_OK;
}

static bool is_transposed(const tw_tensor *matrix) {
    int rows = matrix->rank - 2, columns = rows + 1;
    return matrix->extents[rows] > 1 && matrix->extents[columns] > 1 && matrix->strides[rows] == 1;
}

static void spell(tw_statement *statement, tw_tensor *usual) {
    const tw_gemm_problem *problem = statement->problem;
    tw_value *values = statement->values;
    tw_product_spell(&values[TYPES]);
    values[LAYOUT] = tw_integer_value(2 * is_transposed(&problem->a) + is_transposed(&problem->b));
    if (is_single(&values[BATCH])) values[BATCH].is_set = false;
    for (int side = 0; side < TW_SIDE_COUNT; side++)
        lay_out(values, side, !values[BATCH].is_set && values[BATCH].count, &usual[side]);
    if (!problem->group_offsets.dtype) return;
    long long groups = values[GROUPS].integer, each = values[M].integer / groups;
    tw_text rows = {.arena = statement->arena};
    tw_print(&rows, "%lld,%lldx%lld", values[M].integer - each * (groups - 1), each, groups - 1);
    values[GROUP_ROWS].text = tw_text_string(&rows);
}

static tw_status workload(tw_statement *statement, tw_workload *work) {
    const tw_value *rows = &statement->values[GROUP_ROWS];
    tw_product_workload(statement, (double)statement->values[K].integer, work);
    for (int64_t group = 0; rows->is_set && group < rows->integer; group++)
        if (rows->offsets[group] == rows->offsets[group + 1])
            work->fills[TW_SIDE_B].untouched_share += 1 / (double)rows->integer;
    return TW_OK;
}

const tw_schema tw_gemm_schema = {
    TW_SCHEMA(gemm, group_offsets, group_offsets),
    TW_OPERANDS(gemm),
    .key_order = (const int[]){TW_SIDE_A, TW_SIDE_B, TW_GROUP_OFFSETS, TW_SIDE_OUT},
    .help = "multiply matrices",
    .examples =
        (const char *const[]){"--m 96 --n 128 --k 64 --dtype bf16 --layout nt --epilogue 'gelu(acc + bias)'", NULL},
    .derive = derive,
    .prepare = prepare,
    .op = &tw_gemm_operator,
    .reference = tw_gemm_sample,
    .arrange = arrange,
    .spell = spell,
    .workload = workload,
};

TW_ENTRY_POINTS(gemm)
TW_REFERENCE_ENTRY_POINT(gemm, TW_SIDE_OUT)
