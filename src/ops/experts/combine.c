/* Adding up each token's rows. docs/experts.md has the rules. */
#include "ops/simple.h"

#include <tilewave/experts.h>

#include <float.h>
#include <math.h>

enum { TYPE, OUT_TYPE, TOKENS, TOP_K, ROWS, WIDTH };
enum { Y, PLACES, WEIGHTS, OUT };
enum { THREADS = 128, RUN = 512 };

static const tw_parameter parameters[] = {
    [TYPE] = {.kind = TW_TYPE, "dtype", "of the rows", "bf16", .types = TW_ACTIVATION_TYPES},
    [OUT_TYPE] = {.kind = TW_TYPE, "out_dtype", "default: the rows'", .like = "dtype", .types = TW_ACTIVATION_TYPES},
    [TOKENS] = {.kind = TW_AXIS, "tokens", "rows of the output", .is_required = true},
    [TOP_K] = {.kind = TW_AXIS, "top_k", "rows that each adds up", .is_required = true},
    [ROWS] = {.kind = TW_AXIS, "rows", "of the input", .is_required = true},
    [WIDTH] = {.kind = TW_AXIS, "width", "of a row", .is_required = true},
};

static const tw_tensor_rule tensors[] = {
    [Y] = {TW_TENSOR(combine, y), "dtype", "rows, width"},
    [PLACES] = {TW_TENSOR(combine, places), "i32", "tokens, top_k", TW_INDEX_TYPES},
    [WEIGHTS] = {TW_TENSOR(combine, weights), "f32", "tokens, top_k", TW_ACTIVATION_TYPES, .is_optional = true},
    [OUT] = {TW_TENSOR(combine, out), "out_dtype", "tokens, width", .is_output = true},
};

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    task->detail = statement->values;
    return TW_OK;
}

static int64_t axis_of(const tw_task *task, int parameter) {
    return ((const tw_value *)task->detail)[parameter].integer;
}

/* -1 if the choice has none. */
static int64_t row_of(const tw_task *task, const tw_call *call, int64_t token, int64_t rank, double *weight) {
    const tw_matrix weights = tw_matrix_of(task, call, WEIGHTS, NULL);
    const double row = tw_matrix_load(tw_matrix_of(task, call, PLACES, NULL), token, rank);
    *weight = weights.data ? tw_matrix_load(weights, token, rank) : 1;
    return row >= 0 && row < (double)axis_of(task, ROWS) ? (int64_t)row : -1;
}

static tw_status sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    const int64_t width = axis_of(task, WIDTH), top_k = axis_of(task, TOP_K);
    for (tw_sample *each = samples; each < samples + count; each++) {
        double total = 0, magnitudes = 0, weight;
        for (int64_t rank = 0; rank < top_k; rank++) {
            const int64_t row = row_of(task, call, each->index / width, rank, &weight);
            const double term =
                row < 0 ? 0 : weight * tw_matrix_load(tw_matrix_of(task, call, Y, NULL), row, each->index % width);
            total += term, magnitudes += fabs(term);
        }
        tw_store_sample(task->buffers[result].tensor.dtype, total, (double)top_k * FLT_EPSILON * magnitudes, each);
    }
    return TW_OK;
}

static int64_t count_tokens(const tw_task *task, const tw_call *call) {
    (void)call;
    return axis_of(task, TOKENS);
}

static void combine_token(const tw_task *task, const tw_call *call, int64_t token, void *scratch) {
    (void)scratch;
    for (int64_t first = 0; first < axis_of(task, WIDTH); first += RUN) {
        const int64_t count = tw_min(RUN, axis_of(task, WIDTH) - first);
        float sums[RUN] = {0}, values[RUN] = {0};
        for (int64_t rank = 0; rank < axis_of(task, TOP_K); rank++) {
            double weight;
            const int64_t row = row_of(task, call, token, rank, &weight);
            if (row < 0) continue;
            tw_matrix_copy(1, count, (tw_matrix){values, TW_F32, 0, 1},
                           tw_matrix_of(task, call, Y, (int64_t[]){row, first}));
            for (int i = 0; i < RUN; i++) sums[i] += (float)weight * values[i];
        }
        tw_matrix_copy(1, count, tw_matrix_of(task, call, OUT, (int64_t[]){token, first}),
                       (tw_matrix){sums, TW_F32, 0, 1});
    }
}

static tw_status prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    return tw_prepare_loop(task, max_threads, (tw_loop_job){count_tokens, .work = combine_token}, job);
}

static tw_status lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    (void)choice;
    const tw_access y = tw_task_access(task, Y), out = tw_task_access(task, OUT);
    TW_TRY(task->arena->status);
    const int64_t vector = tw_min(tw_access_vector(&y, 1), tw_access_vector(&out, 1));
    const int64_t token_blocks = tw_ceil_div(axis_of(task, WIDTH), vector * THREADS);
    if (token_blocks * axis_of(task, TOKENS) > INT32_MAX || axis_of(task, TOP_K) > INT32_MAX / 2)
        return tw_fail(TW_UNSUPPORTED, "out or places is too large for one launch");
    tw_prelude prelude;
    tw_open_simple(&prelude, program, "combine", "combine.c", THREADS);
    tw_bind_constant(&prelude, "VECTOR", vector);
    tw_bind_constant(&prelude, "TOP_K", axis_of(task, TOP_K));
    tw_bind_constant(&prelude, "HAS_WEIGHTS", task->buffers[WEIGHTS].tensor.dtype != TW_DTYPE_NONE);
    tw_bind_number(&prelude, "token_blocks", TW_SLOT_I32, token_blocks);
    tw_bind_number(&prelude, "y_rows", TW_SLOT_I64, axis_of(task, ROWS));
    static const char *const names[] = {"Y", "PLACES", "WEIGHTS", "OUT"};
    for (int i = 0; i < TW_COUNT(names); i++) tw_bind_tensor(&prelude, task, names[i], i, false);
    return tw_prelude_close(&prelude, tw_term_argument(task->arena, token_blocks * axis_of(task, TOKENS)));
}

/* Some of the places name no row. */
static tw_status workload(tw_statement *statement, tw_workload *work) {
    const int64_t count = tw_min(tw_tensor_count(tw_tensor_in(statement, PLACES)), TW_LONGEST_PERIOD),
                  rows = statement->values[ROWS].integer;
    double *contents = TW_NEW(statement->arena, double, count + 1);
    for (int64_t i = 0; contents && i < count; i++) contents[i] = (double)(tw_noise(i) % (rows + 2) - 1);
    work->fills[PLACES].contents = contents, work->fills[PLACES].period = count;
    return TW_OK;
}

const tw_schema tw_combine_schema = {
    TW_SCHEMA(combine, out, workspace_size),
    .help = "add up each token's rows, weighted, in a fixed order",
    .positional = "y, places, weights",
    .examples = (const char *const[]){"--tokens 9 --top-k 4 --rows 36 --width 264", NULL},
    .prepare = prepare,
    .op = &(const tw_operator){"combine", tw_assess_simple, lower, prepare_cpu, tw_task_explain},
    .reference = sample,
    .workload = workload,
};

TW_ENTRY_POINTS(combine)
TW_REFERENCE_ENTRY_POINT(combine, OUT)
