/* Sorting tokens' choices by expert. docs/experts.md has the rules. */
#include "ops/simple.h"
#include "schema/shape.h"

#include <tilewave/experts.h>

#include <string.h>

enum { TOKENS, TOP_K, EXPERTS, ROW_COUNT };
enum { CHOICES, OFFSETS, ROWS, PLACES };
enum { MOST_CHOICES = 1 << 30, MOST_EXPERTS = 1 << 16 };

static const tw_parameter parameters[] = {
    [TOKENS] = {.kind = TW_AXIS, "tokens", "rows of the choices", .is_required = true},
    [TOP_K] = {.kind = TW_AXIS, "top_k", "their columns", .is_required = true},
    [EXPERTS] = {.kind = TW_AXIS, "experts", "that they choose from", .is_required = true},
    [ROW_COUNT] = {.kind = TW_AXIS, "row_count"},
};

static const tw_tensor_rule tensors[] = {
    [CHOICES] = {TW_TENSOR(sort_choices, choices), "i32", "tokens, top_k", TW_INDEX_TYPES},
    [OFFSETS] = {TW_TENSOR(sort_choices, group_offsets), "i32", "experts+1", TW_INDEX_TYPES, .is_output = true},
    [ROWS] = {TW_TENSOR(sort_choices, rows), "i32", "row_count", TW_INDEX_TYPES, .is_output = true},
    [PLACES] = {TW_TENSOR(sort_choices, places), "i32", "tokens, top_k", TW_INDEX_TYPES, .is_output = true},
};

static tw_status derive(tw_statement *statement) {
    const tw_value *values = statement->values;
    const int64_t count = values[TOKENS].integer * values[TOP_K].integer;
    if (values[EXPERTS].integer < 1) return tw_fail(TW_INVALID_ARGUMENT, "there must be one expert or more");
    if (count > MOST_CHOICES || values[EXPERTS].integer > MOST_EXPERTS)
        return tw_fail(TW_UNSUPPORTED, "there are %lld choices of %lld experts, and the most are 2^30 of 2^16",
                       (long long)count, (long long)values[EXPERTS].integer);
    return tw_derive_axes(statement, ROW_COUNT, tw_integer_value(count));
}

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    task->detail = statement->values;
    return TW_OK;
}

static int64_t axis_of(const tw_task *task, int parameter) {
    return ((const tw_value *)task->detail)[parameter].integer;
}

/* ---- On the host: the CPU runs the reference's loop ---- */

/* Writes those of the `results` that have data. `next` has room for a count for each expert, and two more. */
static void sort(const tw_task *task, const tw_call *call, const tw_matrix *results, int64_t *next) {
    const int64_t experts = axis_of(task, EXPERTS), top_k = axis_of(task, TOP_K);
    const tw_matrix choices = tw_matrix_of(task, call, CHOICES, NULL);
    memset(next, 0, sizeof *next * (size_t)(experts + 2));
    for (int is_counted = 0; is_counted < 2; is_counted++) {
        for (int64_t i = 0; i < axis_of(task, ROW_COUNT); i++) {
            const double given = tw_matrix_load(choices, i / top_k, i % top_k);
            const int64_t expert = given >= 0 && given < (double)experts ? (int64_t)given : experts;
            const int64_t row = next[expert + !is_counted]++, token = i / top_k;
            if (is_counted && results[ROWS].data)
                tw_matrix_store(results[ROWS], 0, row, expert < experts ? (double)token : -1);
            if (is_counted && results[PLACES].data)
                tw_matrix_store(results[PLACES], token, i % top_k, expert < experts ? (double)row : -1);
        }
        for (int64_t expert = 0; expert <= experts && !is_counted; expert++) {
            if (results[OFFSETS].data) tw_matrix_store(results[OFFSETS], 0, expert, (double)next[expert]);
            next[expert + 1] += next[expert];
        }
    }
}

static tw_status sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    double *values = TW_NEW(task->arena, double, tw_tensor_count(&task->buffers[result].tensor) + 1);
    int64_t *next = TW_NEW(task->arena, int64_t, axis_of(task, EXPERTS) + 2);
    TW_TRY(task->arena->status);
    tw_matrix results[TW_COUNT(tensors)] = {0};
    results[result] = (tw_matrix){values, TW_F64, axis_of(task, TOP_K), 1};
    sort(task, call, results, next);
    for (size_t i = 0; i < count; i++) samples[i].value = values[samples[i].index], samples[i].tolerance = 0;
    return TW_OK;
}

static int64_t once(const tw_task *task, const tw_call *call) {
    (void)task, (void)call;
    return 1;
}

static void sort_all(const tw_task *task, const tw_call *call, int64_t item, void *scratch) {
    (void)item;
    tw_matrix results[TW_COUNT(tensors)];
    for (int i = 0; i < TW_COUNT(tensors); i++) results[i] = tw_matrix_of(task, call, i, NULL);
    sort(task, call, results, scratch);
}

static tw_status prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    (void)max_threads;
    return tw_prepare_loop(task, 1,
                           (tw_loop_job){once, sort_all, (int64_t)sizeof(int64_t) * (axis_of(task, EXPERTS) + 2)}, job);
}

static tw_status lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    (void)choice;
    const int64_t count = axis_of(task, ROW_COUNT);
    const int threads = count > 2048 ? 1024 : 128, wave = program->target->wave_size;
    tw_prelude prelude;
    tw_open_simple(&prelude, program, "sort_choices", "sort_choices.c", threads);
    tw_reserve_shared(&prelude, 8 * threads / wave, 8);
    tw_bind_constant(&prelude, "TOP_K", tw_max(axis_of(task, TOP_K), 1));
    tw_bind_number(&prelude, "choices", TW_SLOT_I32, count);
    tw_bind_number(&prelude, "stretch", TW_SLOT_I32, tw_ceil_div(count, threads) * wave);
    static const char *const names[] = {"CHOICES", "OFFSETS", "ROWS", "PLACES"};
    for (int i = 0; i < TW_COUNT(names); i++) tw_bind_tensor(&prelude, task, names[i], i, true);
    return tw_prelude_close(&prelude, tw_term_argument(task->arena, axis_of(task, EXPERTS) + 1));
}

/* Some of the choices name no expert. */
static tw_status workload(tw_statement *statement, tw_workload *work) {
    const int64_t count = tw_min(statement->values[ROW_COUNT].integer, TW_LONGEST_PERIOD),
                  experts = statement->values[EXPERTS].integer;
    double *contents = TW_NEW(statement->arena, double, count + 1);
    for (int64_t i = 0; contents && i < count; i++) contents[i] = (double)(tw_noise(i) % (experts + 2) - 1);
    work->fills[CHOICES].contents = contents, work->fills[CHOICES].period = count;
    return TW_OK;
}

const tw_schema tw_sort_choices_schema = {
    TW_SCHEMA(sort_choices, places, workspace_size),
    .help = "give each token's choices rows, in the order of the experts",
    .positional = "choices, experts",
    .examples = (const char *const[]){"--tokens 70 --top-k 4 --experts 6", "--tokens 700 --top-k 3 --experts 2", NULL},
    .derive = derive,
    .prepare = prepare,
    .op = &(const tw_operator){"sort_choices", tw_assess_simple, lower, prepare_cpu, tw_task_explain},
    .reference = sample,
    .workload = workload,
};

TW_ENTRY_POINTS(sort_choices)
TW_NAMED_REFERENCE_ENTRY_POINT(sort_choices)
