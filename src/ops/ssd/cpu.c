/* SSD on the CPU. A thread walks one sequence for a few heads of a group, which share b, c and their product. */
#include "core/integer.h"
#include "cpu/threads.h"
#include "ops/ssd/chunk.h"
#include "ops/ssd/host.h"

#include <string.h>

enum {
    LINE_FLOATS = 16,         /* a cache line, and whole vectors at every level */
    STATES_BYTES = 768 << 10, /* what one thread's states may take, to stay in its second-level cache */
};

typedef struct job {
    const tw_ssd *ssd;
    int max_workers;
    int64_t width, max_heads, worker_floats;
} job;

typedef struct run {
    const job *job;
    const tw_call *call;
    int64_t parts; /* that each group's heads are cut into */
} run;

typedef struct scratch {
    tw_ssd_chunk chunk;
    float *states; /* for each head, the state, its rest, and a row for has_rest */
} scratch;

/* Lays out a worker's memory, and returns how many floats it takes. */
static int64_t lay_out(const job *j, float *memory, scratch *s) {
    int64_t state_size = j->ssd->state, used = 0;
    tw_ssd_chunk *chunk = &s->chunk;
    *chunk = (tw_ssd_chunk){.state_size = state_size, .width = j->width};
    const struct {
        float **pointer;
        int64_t rows, columns;
    } parts[] = {
        {&chunk->b, TW_SSD_CHUNK, state_size},
        {&chunk->c, TW_SSD_CHUNK, state_size},
        {&chunk->b_transposed, state_size, TW_SSD_CHUNK},
        {&chunk->overlaps, TW_SSD_CHUNK, TW_SSD_CHUNK},
        {&chunk->mixing, TW_SSD_CHUNK, TW_SSD_CHUNK},
        {&chunk->x, TW_SSD_CHUNK, j->width},
        {&chunk->y, TW_SSD_CHUNK, j->width},
        {&chunk->z, tw_ssd_has(j->ssd, TW_SSD_Z) ? TW_SSD_CHUNK : 0, j->width},
        {&chunk->d, 1, j->width},
        {&s->states, j->max_heads * (2 * state_size + 1), j->width},
    };
    for (int i = 0; i < TW_COUNT(parts); i++) {
        *parts[i].pointer = memory && parts[i].rows ? memory + used : NULL;
        used += parts[i].rows * parts[i].columns;
    }
    return used;
}

static tw_matrix by_rows(float *data, int64_t pitch) { return (tw_matrix){data, TW_F32, pitch, 1}; }
static tw_matrix by_columns(float *data, int64_t pitch) { return (tw_matrix){data, TW_F32, 1, pitch}; }

/* The tokens from `token` on, of one head or group. */
static tw_matrix tokens_of(const run *r, tw_ssd_buffer buffer, int64_t row, int64_t token, int64_t head) {
    return tw_ssd_matrix(r->job->ssd, r->call, buffer, (const int64_t[]){row, token, head, 0}, 1);
}

static tw_matrix state_of(const run *r, tw_ssd_buffer buffer, int64_t slot, int64_t head) {
    return tw_ssd_matrix(r->job->ssd, r->call, buffer, (const int64_t[]){slot, head, 0, 0}, 2);
}

static void load_group(const run *r, scratch *s, int64_t row, int64_t token, int64_t group) {
    const tw_ssd_chunk *chunk = &s->chunk;
    int64_t tokens = chunk->tokens, size = chunk->state_size;
    tw_matrix_copy(tokens, size, by_rows(chunk->b, size), tokens_of(r, TW_SSD_B, row, token, group));
    tw_matrix_copy(tokens, size, by_rows(chunk->c, size), tokens_of(r, TW_SSD_C, row, token, group));
    tw_matrix_copy(tokens, size, by_columns(chunk->b_transposed, TW_SSD_CHUNK), by_rows(chunk->b, size));
    tw_matrix_multiply(tokens, tokens, size, by_rows(chunk->c, size), by_rows(chunk->b_transposed, TW_SSD_CHUNK),
                       by_rows(chunk->overlaps, TW_SSD_CHUNK), false);
}

static void run_head(const run *r, tw_ssd_chunk *chunk, int64_t row, int64_t token, int64_t head) {
    const tw_ssd *ssd = r->job->ssd;
    const int64_t at_head[TW_MAX_RANK] = {head};
    int64_t tokens = chunk->tokens, width = chunk->width;
    double a = tw_ssd_element(ssd, r->call, TW_SSD_A, at_head);
    for (int64_t i = 0; i < tokens; i++) {
        double step = tw_ssd_step(ssd, r->call, row, token + i, head);
        chunk->steps[i] = (float)step;
        chunk->exponents[i] = (float)(step * a);
    }
    tw_matrix_copy(tokens, ssd->head_dim, by_rows(chunk->x, width), tokens_of(r, TW_SSD_X, row, token, head));
    if (chunk->z)
        tw_matrix_copy(tokens, ssd->head_dim, by_rows(chunk->z, width), tokens_of(r, TW_SSD_Z, row, token, head));
    if (tw_ssd_has(ssd, TW_SSD_D))
        tw_matrix_copy(1, ssd->head_dim, by_rows(chunk->d, width), tw_ssd_matrix(ssd, r->call, TW_SSD_D, at_head, 0));
    TW_FOR_LEVEL(tw_ssd_kernels)->run_chunk(chunk);
    tw_matrix_copy(tokens, ssd->head_dim, tokens_of(r, TW_SSD_OUT, row, token, head), by_rows(chunk->y, width));
}

static void run_item(void *context, int64_t item, int worker) {
    const run *r = context;
    const job *j = r->job;
    const tw_ssd *ssd = j->ssd;
    int64_t part = item % r->parts, group = item / r->parts % ssd->groups, group_heads = ssd->heads / ssd->groups;
    int64_t first_head = group * group_heads + part * group_heads / r->parts;
    int64_t heads = group * group_heads + (part + 1) * group_heads / r->parts - first_head;
    int64_t state_floats = (2 * ssd->state + 1) * j->width;
    tw_sequence sequence = tw_ssd_find_sequence(ssd, r->call, item / r->parts / ssd->groups);

    scratch s;
    float *memory = (float *)r->call->workspace + worker * j->worker_floats;
    lay_out(j, memory, &s);
    memset(memory, 0, (size_t)(s.states - memory + heads * state_floats) * sizeof(float));
    for (int64_t i = 0; i < heads && sequence.read_slot >= 0; i++)
        tw_matrix_copy(ssd->head_dim, ssd->state, by_columns(s.states + i * state_floats, j->width),
                       state_of(r, TW_SSD_INITIAL_STATES, sequence.read_slot, first_head + i));

    for (int64_t token = sequence.begin; token < sequence.end; token += TW_SSD_CHUNK) {
        s.chunk.tokens = tw_min(TW_SSD_CHUNK, sequence.end - token);
        load_group(r, &s, sequence.row, token, group);
        for (int64_t i = 0; i < heads; i++) {
            s.chunk.state = s.states + i * state_floats;
            s.chunk.rest = s.chunk.state + ssd->state * j->width;
            s.chunk.has_rest = s.chunk.rest + ssd->state * j->width;
            run_head(r, &s.chunk, sequence.row, token, first_head + i);
        }
    }

    for (int64_t i = 0; i < heads && sequence.write_slot >= 0; i++)
        tw_matrix_copy(ssd->head_dim, ssd->state, state_of(r, TW_SSD_FINAL_STATES, sequence.write_slot, first_head + i),
                       by_columns(s.states + i * state_floats, j->width));
}

static void run_job(const void *state, const tw_call *call) {
    const job *j = state;
    const tw_ssd *ssd = j->ssd;
    if (ssd->heads == 0 || ssd->head_dim == 0) return;
    int64_t sequences = call->variables[TW_SEQUENCES], group_heads = ssd->heads / ssd->groups;

    /* No sum crosses heads, so how they are cut changes no result: cut them to give the workers equal shares. */
    run r = {j, call, tw_ceil_div(group_heads, j->max_heads)};
    int workers = tw_cpu_workers(j->max_workers);
    for (int64_t items = sequences * ssd->groups * r.parts;
         r.parts < group_heads && items % workers != 0 && items < 8 * (int64_t)workers;
         items += sequences * ssd->groups)
        r.parts++;
    tw_cpu_parallel_for(sequences * ssd->groups * r.parts, j->max_workers, run_item, &r);
    tw_zero_unused_tokens(ssd->buffers, TW_SSD_CU_SEQLENS, call, TW_SSD_OUT);
}

tw_status tw_ssd_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *cpu_job) {
    const tw_ssd *ssd = task->detail;
    job *j = TW_NEW(task->arena, job, 1);
    if (!j) return task->arena->status;
    *j = (job){ssd, max_threads, .width = tw_round_up(tw_max(ssd->head_dim, 1), LINE_FLOATS)};
    int64_t heads_that_fit = STATES_BYTES / (int64_t)sizeof(float) / j->width / ssd->state / 2;
    j->max_heads = tw_max(1, tw_min(heads_that_fit, ssd->heads / ssd->groups));
    j->worker_floats = lay_out(j, NULL, &(scratch){0});
    *cpu_job = (tw_cpu_job){"chunked", (size_t)(max_threads * j->worker_floats) * sizeof(float), j, .run = run_job};
    return TW_OK;
}
