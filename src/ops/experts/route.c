/* Top-k routing. docs/experts.md has the rules. */
#include "ops/simple.h"

#include <tilewave/experts.h>

#include <float.h>
#include <math.h>

enum { TYPE, TOKENS, EXPERTS, TOP_K, SCORING, RENORMALIZE, BIASED };
enum { LOGITS, BIAS, CHOICES, WEIGHTS };
enum { MOST_EXPERTS = 2048, THREADS = 128 };

static const tw_parameter parameters[] = {
    [TYPE] = {.kind = TW_TYPE, "dtype", "of the logits", "bf16", .types = TW_ACTIVATION_TYPES},
    [TOKENS] = {.kind = TW_AXIS, "tokens", "rows of the logits", .is_required = true, TW_RANGE(route, tokens, 0)},
    [EXPERTS] = {.kind = TW_AXIS, "experts", "their columns", .is_required = true},
    [TOP_K] = {.kind = TW_AXIS, "top_k", "experts that each token chooses", .is_required = true},
    [SCORING] = {.kind = TW_CHOICE,
                 "scoring",
                 "from logits to scores",
                 "softmax",
                 TW_MEMBER(route, scoring),
                 .choices = (const char *const[]){"softmax", "sigmoid", NULL}},
    [RENORMALIZE] = {.kind = TW_SWITCH, "renormalize", "a token's weights sum to one", TW_MEMBER(route, renormalize)},
    [BIASED] = {.kind = TW_SWITCH, "biased", "a bias joins the scores, for choosing"},
};

static const tw_tensor_rule tensors[] = {
    [LOGITS] = {TW_TENSOR(route, logits), "dtype", "tokens, experts"},
    [BIAS] = {TW_TENSOR(route, bias), "f32", "experts", TW_ACTIVATION_TYPES, .is_optional = true, .flag = "biased"},
    [CHOICES] = {TW_TENSOR(route, choices), "i32", "tokens, top_k", TW_INDEX_TYPES, .is_output = true},
    [WEIGHTS] = {TW_TENSOR(route, weights), "f32", "tokens, top_k", TW_ACTIVATION_TYPES, .is_output = true},
};

typedef struct routing {
    int experts, top_k;
    bool is_sigmoid, renormalizes;
} routing;

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    const tw_value *values = statement->values;
    const long long experts = values[EXPERTS].integer, top_k = values[TOP_K].integer;
    if (experts > MOST_EXPERTS)
        return tw_fail(TW_UNSUPPORTED, "there are %lld experts, and the most is %d", experts, MOST_EXPERTS);
    if (top_k < 1 || top_k > experts)
        return tw_fail(TW_INVALID_ARGUMENT, "top_k is %lld, but must be from 1 to the %lld experts", top_k, experts);
    routing *it = TW_NEW(task->arena, routing, 1);
    if (it) *it = (routing){(int)experts, (int)top_k, values[SCORING].integer, values[RENORMALIZE].integer};
    task->detail = it;
    return task->arena->status;
}

/* ---- On the host: the CPU runs the reference's loop ---- */

typedef struct decision {
    int choices[MOST_EXPERTS];
    double weights[MOST_EXPERTS], scores[MOST_EXPERTS], keys[MOST_EXPERTS];
    bool is_taken[MOST_EXPERTS];
} decision;

static void decide(const tw_task *task, const tw_call *call, int64_t token, decision *made) {
    const routing *it = task->detail;
    const tw_matrix logits = tw_matrix_of(task, call, LOGITS, NULL), bias = tw_matrix_of(task, call, BIAS, NULL);
    double high = -INFINITY, total = 0, chosen_total = 1e-20;
    for (int i = 0; i < it->experts; i++) high = fmax(high, made->keys[i] = tw_matrix_load(logits, token, i));
    for (int i = 0; i < it->experts; i++)
        total += made->scores[i] = it->is_sigmoid ? 1 / (1 + exp(-made->keys[i])) : exp(made->keys[i] - high);
    for (int i = 0; i < it->experts; i++) {
        made->scores[i] /= it->is_sigmoid ? 1 : total, made->is_taken[i] = false;
        if (bias.data) made->keys[i] = (float)made->scores[i] + (float)tw_matrix_load(bias, 0, i);
    }
    for (int rank = 0; rank < it->top_k; rank++) {
        int best = 0;
        while (made->is_taken[best]) best++;
        for (int i = best; i < it->experts; i++)
            if (!made->is_taken[i] && !isnan(made->keys[i]) && !(made->keys[i] <= made->keys[best])) best = i;
        made->is_taken[best] = true, made->choices[rank] = best;
        chosen_total += made->weights[rank] = made->scores[best];
    }
    for (int rank = 0; rank < it->top_k && it->renormalizes; rank++) made->weights[rank] /= chosen_total;
}

static tw_status sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    const routing *it = task->detail;
    decision *made = TW_NEW(task->arena, decision, 1);
    for (size_t i = 0; made && i < count; i++) {
        const int64_t token = samples[i].index / it->top_k, rank = samples[i].index % it->top_k;
        if (!i || token != samples[i - 1].index / it->top_k) decide(task, call, token, made);
        const double value = result == CHOICES ? made->choices[rank] : made->weights[rank];
        const double error = result == CHOICES ? 0 : FLT_EPSILON * value * (32 - 2 * log(value + FLT_MIN)) + FLT_MIN;
        tw_store_sample(task->buffers[result].tensor.dtype, value, error, &samples[i]);
    }
    return task->arena->status;
}

static int64_t count_tokens(const tw_task *task, const tw_call *call) {
    (void)task;
    return call->variables[0];
}

static void route_token(const tw_task *task, const tw_call *call, int64_t token, void *scratch) {
    decision *made = scratch;
    decide(task, call, token, made);
    for (int rank = 0; rank < ((const routing *)task->detail)->top_k; rank++) {
        tw_matrix_store(tw_matrix_of(task, call, CHOICES, NULL), token, rank, made->choices[rank]);
        tw_matrix_store(tw_matrix_of(task, call, WEIGHTS, NULL), token, rank, made->weights[rank]);
    }
}

static tw_status prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    return tw_prepare_loop(task, max_threads, (tw_loop_job){count_tokens, route_token, sizeof(decision)}, job);
}

static tw_status lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    (void)choice;
    const routing *it = task->detail;
    const int wave = program->target->wave_size;
    tw_prelude prelude;
    tw_open_simple(&prelude, program, "route", "route.c", THREADS);
    tw_bind_constant(&prelude, "HELD", tw_ceil_div(it->experts, wave));
    tw_bind_constant(&prelude, "TOP_K", it->top_k);
    tw_bind_constant(&prelude, "IS_SIGMOID", it->is_sigmoid);
    tw_bind_constant(&prelude, "RENORMALIZES", it->renormalizes);
    tw_bind_constant(&prelude, "HAS_BIAS", task->buffers[BIAS].tensor.dtype != TW_DTYPE_NONE);
    tw_bind_number(&prelude, "experts", TW_SLOT_I32, it->experts);
    static const char *const names[] = {"LOGITS", "BIAS", "CHOICES", "WEIGHTS"};
    for (int i = 0; i < TW_COUNT(names); i++) tw_bind_tensor(&prelude, task, names[i], i, false);
    return tw_prelude_close(&prelude, tw_term_ceil_div(task->arena, tw_task_extent(task, TOKENS),
                                                       tw_term_constant(task->arena, THREADS / wave)));
}

const tw_schema tw_route_schema = {
    TW_SCHEMA(route, min_tokens, tokens),
    .help = "choose each token's best experts, and weigh them",
    .positional = "logits, top_k",
    .examples = (const char *const[]){"--tokens 33 --experts 128 --top-k 8 --renormalize",
                                      "--tokens 5 --experts 40 --top-k 3 --scoring sigmoid --biased", NULL},
    .prepare = prepare,
    .op = &(const tw_operator){"route", tw_assess_simple, lower, prepare_cpu, tw_task_explain},
    .reference = sample,
};

TW_ENTRY_POINTS(route)
TW_NAMED_REFERENCE_ENTRY_POINT(route)
