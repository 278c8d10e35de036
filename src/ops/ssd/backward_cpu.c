/* SSD's gradients on the CPU, by the products of kernels/ssd_backward.c in f32. A thread takes one sequence of a slab
 * of heads, head by head: forward to keep each chunk's state, and then back. Slabs do not depend on the threads, so the
 * bits do not. */
#include "core/dtype.h"
#include "core/integer.h"
#include "cpu/threads.h"
#include "ops/sample.h"
#include "ops/ssd/chunk.h"
#include "ops/ssd/host.h"

#include <math.h>
#include <string.h>

enum { L = TW_SSD_CHUNK, SLAB_HEADS = 4 };
enum { OF_A, OF_DT_BIAS, OF_D };

/* Smaller decays become zero, before their products turn subnormal and slow. */
static const double negligible = 0x1p-70;

typedef struct job {
    const tw_ssd *ssd;
    int max_workers;
    int64_t group_slabs;
    int64_t total_count;                /* doubles: (sequence, head, total) */
    int64_t slab_floats, worker_floats; /* the first: (row and slab, b or c, token, column) */
} job;

typedef struct run {
    const job *job;
    const tw_ssd *ssd;
    const tw_call *call;
    double *totals;
    float *slabs, *workers;
} run;

/* One chunk of one head. Its matrices are dense, and a state's are (channel, column) unless they are `_t`. */
typedef struct chunk {
    int64_t row, token, tokens, head, group;
    double a, decay;
    float steps[L], decays[L], inherited[L], fades[L], bequeathed[L];
    float *x, *dy, *u, *y, *scaled, *dy_t; /* tokens x head_dim */
    float *b, *c, *c_t;                    /* tokens x state */
    float *w, *g;                          /* sources x sinks */
    float *d, *ds, *ds_t, *state_t, *states;
} chunk;

static int64_t lay_out(const tw_ssd *ssd, float *memory, chunk *c) {
    const int64_t of_head = L * ssd->head_dim, of_group = L * ssd->state, of_state = ssd->head_dim * ssd->state;
    const struct {
        float **pointer;
        int64_t floats;
    } parts[] = {
        {&c->x, of_head},        {&c->dy, of_head},
        {&c->u, of_head},        {&c->y, of_head},
        {&c->scaled, of_head},   {&c->dy_t, of_head},
        {&c->b, of_group},       {&c->c, of_group},
        {&c->c_t, of_group},     {&c->w, (int64_t)L * L},
        {&c->g, (int64_t)L * L}, {&c->d, ssd->head_dim},
        {&c->ds, of_state},      {&c->ds_t, of_state},
        {&c->state_t, of_state}, {&c->states, (tw_ceil_div(tw_term_planned(ssd->length), L) + 1) * of_state},
    };
    int64_t used = 0;
    for (int i = 0; i < TW_COUNT(parts); i++) {
        *parts[i].pointer = memory ? memory + used : NULL;
        used += tw_round_up(parts[i].floats, 16);
    }
    return used;
}

static tw_matrix by_rows(float *data, int64_t pitch) { return (tw_matrix){data, TW_F32, pitch, 1}; }
static tw_matrix by_columns(float *data, int64_t pitch) { return (tw_matrix){data, TW_F32, 1, pitch}; }

static tw_matrix tokens_of(const run *r, tw_ssd_buffer buffer, const chunk *c) {
    const bool of_group = buffer == TW_SSD_B || buffer == TW_SSD_C || buffer == TW_SSD_DB || buffer == TW_SSD_DC;
    return tw_ssd_matrix(r->ssd, r->call, buffer, (const int64_t[]){c->row, c->token, of_group ? c->group : c->head, 0},
                         1);
}

static void store(const run *r, tw_ssd_buffer buffer, int64_t i, int64_t j, int64_t k, double value) {
    const tw_tensor *tensor = tw_ssd_tensor(r->ssd, buffer);
    if (!tensor->dtype) return;
    tw_dtype_store(tensor->dtype, r->call->buffers[buffer], tw_offset_at(tensor, (int64_t[TW_MAX_RANK]){i, j, k}),
                   value);
}

static void scale_rows(float *to, const float *from, const float *factors, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) to[i * columns + j] = from[i * columns + j] * factors[i];
}

static void scale(float *to, const float *from, double factor, int64_t count) {
    scale_rows(to, from, &(float){(float)factor}, 1, count);
}

static float dot(const float *a, const float *b, int64_t count) {
    enum { WAYS = 16 };
    float sums[WAYS] = {0}, sum = 0;
    int64_t i = 0;
    for (; i + WAYS <= count; i += WAYS)
        for (int j = 0; j < WAYS; j++) sums[j] += a[i + j] * b[i + j];
    for (; i < count; i++) sum += a[i] * b[i];
    for (int j = 0; j < WAYS; j++) sum += sums[j];
    return sum;
}

static double unless_negligible(double decay) { return decay < negligible ? 0 : decay; }

/* Reads x and b, and makes the tables. Decays are multiplied up token by token, so nothing cancels. */
static void open_chunk(const run *r, const tw_sequence *sequence, int64_t number, chunk *c) {
    double decays[L], fade = 1;
    c->token = sequence->begin + number * L;
    c->tokens = tw_min(L, sequence->end - c->token);
    c->decay = 1;
    for (int64_t i = 0; i < c->tokens; i++) {
        const double step = tw_ssd_step(r->ssd, r->call, c->row, c->token + i, c->head);
        decays[i] = unless_negligible(exp(step * c->a));
        c->decay = unless_negligible(c->decay * decays[i]);
        c->steps[i] = (float)step, c->decays[i] = (float)decays[i], c->inherited[i] = (float)c->decay;
    }
    for (int64_t i = c->tokens - 1; i >= 0; fade = unless_negligible(fade * decays[i--]))
        c->fades[i] = (float)fade, c->bequeathed[i] = (float)fade * c->steps[i];
    tw_matrix_copy(c->tokens, r->ssd->head_dim, by_rows(c->x, r->ssd->head_dim), tokens_of(r, TW_SSD_X, c));
    tw_matrix_copy(c->tokens, r->ssd->state, by_rows(c->b, r->ssd->state), tokens_of(r, TW_SSD_B, c));
}

/* to = decay * from + (diag(weights) of_head)^T of_group, leaving the weighted matrix in `scaled`. */
static void update_state(const tw_ssd *ssd, const chunk *c, float *to, const float *from, const float *weights,
                         const float *of_head, float *of_group) {
    scale(to, from, c->decay, ssd->head_dim * ssd->state);
    scale_rows(c->scaled, of_head, weights, c->tokens, ssd->head_dim);
    tw_matrix_multiply(ssd->head_dim, ssd->state, c->tokens, by_columns(c->scaled, ssd->head_dim),
                       by_rows(of_group, ssd->state), by_rows(to, ssd->state), true);
}

/* The terms of kernels/ssd/backward.h, for each token. */
typedef struct slopes {
    double own[L], leaving[L], arriving[L], inheriting[L];
} slopes;

/* Turns W into W * E and G into Z. */
static void weigh_pairs(const chunk *c, slopes *terms) {
    for (int64_t j = 0; j < c->tokens; j++) {
        float *w = c->w + j * L, *g = c->g + j * L;
        double fade = 1, later = 0;
        memset(w, 0, (size_t)j * sizeof *w), memset(g, 0, (size_t)j * sizeof *g);
        terms->own[j] = (double)w[j] * g[j];
        g[j] *= c->steps[j];
        for (int64_t i = j + 1; i < c->tokens; i++) {
            fade = unless_negligible(fade * c->decays[i]);
            const double term = fade * w[i] * g[i];
            later += term;
            terms->arriving[i] += term * c->steps[j];
            w[i] *= (float)fade, g[i] *= (float)fade * c->steps[j];
        }
        terms->own[j] += later, terms->leaving[j] = later * c->steps[j];
    }
}

/* Makes dy the gradient before the gate. `u` keeps what y is multiplied by for dz. */
static void undo_gate(const run *r, const chunk *c) {
    const int64_t width = r->ssd->head_dim;
    tw_matrix_copy(c->tokens, width, by_rows(c->u, width), tokens_of(r, TW_SSD_Z, c));
    for (int64_t i = 0; i < c->tokens * width; i++) {
        const float z = c->u[i], open = 1 / (1 + expf(-z)), through = c->dy[i] * open;
        c->dy[i] = through * z;
        c->u[i] = through * (1 + z * (1 - open));
    }
}

/* `y` has the state's share already. */
static void write_dz(const run *r, const chunk *c) {
    const int64_t width = r->ssd->head_dim;
    scale_rows(c->scaled, c->x, c->steps, c->tokens, width);
    tw_matrix_multiply(c->tokens, width, c->tokens, by_columns(c->w, L), by_rows(c->scaled, width),
                       by_rows(c->y, width), true);
    for (int64_t i = 0; i < c->tokens * width; i++) c->y[i] = (c->y[i] + c->d[i % width] * c->x[i]) * c->u[i];
    tw_matrix_copy(c->tokens, width, tokens_of(r, TW_SSD_DZ, c), by_rows(c->y, width));
}

static void write_dx(const run *r, const chunk *c, slopes *terms, double *totals) {
    const int64_t width = r->ssd->head_dim, state = r->ssd->state;
    tw_matrix_copy(width, state, by_columns(c->ds_t, width), by_rows(c->ds, state));
    tw_matrix_multiply(c->tokens, width, state, by_rows(c->b, state), by_rows(c->ds_t, width), by_rows(c->u, width),
                       false);
    scale_rows(c->u, c->u, c->fades, c->tokens, width);
    for (int64_t i = 0; i < c->tokens; i++) {
        const double to_state = dot(c->u + i * width, c->x + i * width, width);
        terms->own[i] += to_state, terms->leaving[i] += to_state * c->steps[i];
    }
    tw_matrix_multiply(c->tokens, width, c->tokens, by_rows(c->w, L), by_rows(c->dy, width), by_rows(c->u, width),
                       true);
    for (int64_t i = 0; i < c->tokens; i++) {
        for (int64_t p = 0, at = i * width; p < width; p++, at++) {
            c->u[at] = c->steps[i] * c->u[at] + c->d[p] * c->dy[at];
            totals[OF_D + p] += c->x[at] * c->dy[at];
        }
    }
    tw_matrix_copy(c->tokens, width, tokens_of(r, TW_SSD_DX, c), by_rows(c->u, width));
}

static void write_ddt(const run *r, const chunk *c, slopes *terms, double through, double *totals) {
    for (int64_t i = c->tokens - 2; i >= 0; i--) terms->inheriting[i] += terms->inheriting[i + 1];
    for (int64_t i = 0; i < c->tokens; i++) {
        const double passing = c->decays[i] == 0 ? 0 : through + terms->inheriting[i];
        const double slope = tw_ssd_step_slope(r->ssd, r->call, c->row, c->token + i, c->head);
        const double ddt = slope == 0 ? 0 : slope * (terms->own[i] + c->a * passing);
        store(r, TW_SSD_DDT, c->row, c->token + i, c->head, ddt);
        totals[OF_A] += c->steps[i] * passing, totals[OF_DT_BIAS] += ddt;
        through += terms->leaving[i] - terms->arriving[i];
    }
}

/* Takes `ds` from the chunk's end to its start, and adds to the rows of db and dc. */
static void differentiate(const run *r, const chunk *c, float *entering, float *db, float *dc, double *totals) {
    const tw_ssd *ssd = r->ssd;
    const int64_t tokens = c->tokens, width = ssd->head_dim, state = ssd->state;
    slopes terms = {0};
    tw_matrix_copy(tokens, state, by_rows(c->c, state), tokens_of(r, TW_SSD_C, c));
    tw_matrix_copy(tokens, width, by_rows(c->dy, width), tokens_of(r, TW_SSD_DOUT, c));
    if (tw_ssd_has(ssd, TW_SSD_Z)) undo_gate(r, c);
    tw_matrix_copy(tokens, state, by_columns(c->c_t, L), by_rows(c->c, state));
    tw_matrix_copy(tokens, width, by_columns(c->dy_t, L), by_rows(c->dy, width));
    tw_matrix_multiply(tokens, tokens, state, by_rows(c->b, state), by_rows(c->c_t, L), by_rows(c->w, L), false);
    tw_matrix_multiply(tokens, tokens, width, by_rows(c->x, width), by_rows(c->dy_t, L), by_rows(c->g, L), false);
    weigh_pairs(c, &terms);

    tw_matrix_copy(width, state, by_columns(c->state_t, width), by_rows(entering, state));
    tw_matrix_multiply(tokens, width, state, by_rows(c->c, state), by_rows(c->state_t, width), by_rows(c->y, width),
                       false);
    scale_rows(c->y, c->y, c->inherited, tokens, width);
    for (int64_t i = 0; i < tokens; i++) terms.inheriting[i] = dot(c->y + i * width, c->dy + i * width, width);
    if (tw_ssd_has(ssd, TW_SSD_DZ)) write_dz(r, c);
    write_dx(r, c, &terms, totals);
    write_ddt(r, c, &terms, c->decay * dot(entering, c->ds, width * state), totals);

    scale_rows(c->scaled, c->x, c->bequeathed, tokens, width);
    tw_matrix_multiply(tokens, state, width, by_rows(c->scaled, width), by_rows(c->ds, state), by_rows(db, state),
                       true);
    tw_matrix_multiply(tokens, state, tokens, by_rows(c->g, L), by_rows(c->c, state), by_rows(db, state), true);
    update_state(ssd, c, c->ds, c->ds, c->inherited, c->dy, c->c);
    tw_matrix_multiply(tokens, state, width, by_rows(c->scaled, width), by_rows(entering, state), by_rows(dc, state),
                       true);
    tw_matrix_multiply(tokens, state, tokens, by_columns(c->g, L), by_rows(c->b, state), by_rows(dc, state), true);
}

static tw_matrix state_of(const run *r, tw_ssd_buffer buffer, int64_t slot, int64_t head) {
    static float zero;
    if (slot < 0) return (tw_matrix){&zero, TW_F32, 0, 0};
    return tw_ssd_matrix(r->ssd, r->call, buffer, (const int64_t[]){slot, head, 0, 0}, 2);
}

static float *slab_of(const run *r, int64_t row, int64_t slab, int b_or_c) {
    const int64_t place = (row * r->ssd->groups * r->job->group_slabs + slab) * 2 + b_or_c;
    return r->slabs + place * r->call->variables[TW_LENGTH] * r->ssd->state;
}

static void run_head(const run *r, int64_t number, int64_t slab, chunk *c) {
    const tw_ssd *ssd = r->ssd;
    const tw_sequence sequence = tw_ssd_find_sequence(ssd, r->call, number);
    const int64_t width = ssd->head_dim, state = ssd->state, chunks = tw_ceil_div(sequence.end - sequence.begin, L);
    c->row = sequence.row;
    c->a = tw_ssd_element(ssd, r->call, TW_SSD_A, (int64_t[TW_MAX_RANK]){c->head});
    for (int64_t p = 0; p < width; p++)
        c->d[p] = (float)tw_ssd_element(ssd, r->call, TW_SSD_D, (int64_t[TW_MAX_RANK]){c->head, p});
    tw_matrix_copy(width, state, by_rows(c->states, state),
                   state_of(r, TW_SSD_INITIAL_STATES, sequence.read_slot, c->head));
    for (int64_t i = 0; i + 1 < chunks; i++) {
        open_chunk(r, &sequence, i, c);
        update_state(ssd, c, c->states + (i + 1) * width * state, c->states + i * width * state, c->bequeathed, c->x,
                     c->b);
    }
    tw_matrix_copy(width, state, by_rows(c->ds, state),
                   state_of(r, TW_SSD_D_FINAL_STATES, sequence.write_slot, c->head));
    for (int64_t i = chunks - 1; i >= 0; i--) {
        open_chunk(r, &sequence, i, c);
        differentiate(r, c, c->states + i * width * state, slab_of(r, c->row, slab, 0) + c->token * state,
                      slab_of(r, c->row, slab, 1) + c->token * state,
                      r->totals + (number * ssd->heads + c->head) * (OF_D + width));
    }
    if (tw_ssd_has(ssd, TW_SSD_D_INITIAL_STATES))
        tw_matrix_copy(width, state, state_of(r, TW_SSD_D_INITIAL_STATES, number, c->head), by_rows(c->ds, state));
}

static void run_slab(void *context, int64_t item, int worker) {
    const run *r = context;
    const int64_t slabs = r->ssd->groups * r->job->group_slabs, slab = item % slabs;
    const int64_t group_heads = r->ssd->heads / r->ssd->groups, first = slab % r->job->group_slabs * SLAB_HEADS;
    chunk c = {.group = slab / r->job->group_slabs};
    lay_out(r->ssd, r->workers + worker * r->job->worker_floats, &c);
    for (int64_t i = first; i < tw_min(first + SLAB_HEADS, group_heads); i++) {
        c.head = c.group * group_heads + i;
        run_head(r, item / slabs, slab, &c);
    }
}

/* An item is L tokens of db or dc, for one group. */
static void sum_slabs(void *context, int64_t item, int worker) {
    (void)worker;
    const run *r = context;
    const int64_t length = r->call->variables[TW_LENGTH], chunks = tw_ceil_div(length, L), state = r->ssd->state;
    const int b_or_c = (int)(item % 2);
    const chunk c = {.token = item / 2 % chunks * L,
                     .group = item / 2 / chunks % r->ssd->groups,
                     .row = item / 2 / chunks / r->ssd->groups};
    const int64_t tokens = tw_min(L, length - c.token), first = c.group * r->job->group_slabs;
    float *sums = slab_of(r, c.row, first, b_or_c) + c.token * state;
    for (int64_t slab = first + 1; slab < first + r->job->group_slabs; slab++) {
        const float *more = slab_of(r, c.row, slab, b_or_c) + c.token * state;
        for (int64_t i = 0; i < tokens * state; i++) sums[i] += more[i];
    }
    tw_matrix_copy(tokens, state, tokens_of(r, b_or_c ? TW_SSD_DC : TW_SSD_DB, &c), by_rows(sums, state));
}

static void write_totals(const run *r, int64_t head) {
    const int64_t count = OF_D + r->ssd->head_dim;
    const bool is_per_channel = tw_ssd_tensor(r->ssd, TW_SSD_DD)->rank == 2;
    double of_d = 0;
    for (int64_t total = 0; total < count; total++) {
        double sum = 0;
        for (int64_t i = 0; i < r->call->variables[TW_SEQUENCES]; i++)
            sum += r->totals[(i * r->ssd->heads + head) * count + total];
        if (total < OF_D) store(r, total == OF_A ? TW_SSD_DA : TW_SSD_DDT_BIAS, head, 0, 0, sum);
        if (total >= OF_D && is_per_channel) store(r, TW_SSD_DD, head, total - OF_D, 0, sum);
        if (total >= OF_D) of_d += sum;
    }
    if (!is_per_channel) store(r, TW_SSD_DD, head, 0, 0, of_d);
}

static void run_job(const void *state, const tw_call *call) {
    const job *j = state;
    const tw_ssd *ssd = j->ssd;
    const int64_t sequences = call->variables[TW_SEQUENCES], rows = ssd->is_packed ? 1 : sequences;
    const int64_t length = call->variables[TW_LENGTH], slabs = ssd->groups * j->group_slabs;
    run r = {j, ssd, call, .totals = call->workspace};
    r.slabs = (float *)(r.totals + j->total_count), r.workers = r.slabs + j->slab_floats;
    memset(r.totals, 0, (size_t)j->total_count * sizeof(double));
    memset(r.slabs, 0, (size_t)(rows * slabs * 2 * length * ssd->state) * sizeof(float));
    tw_cpu_parallel_for(sequences * slabs, j->max_workers, run_slab, &r);
    tw_cpu_parallel_for(rows * ssd->groups * tw_ceil_div(length, L) * 2, j->max_workers, sum_slabs, &r);
    for (int64_t head = 0; head < ssd->heads; head++) write_totals(&r, head);
    tw_zero_unused_tokens(ssd->buffers, TW_SSD_CU_SEQLENS, call, TW_SSD_DX);
    tw_zero_unused_tokens(ssd->buffers, TW_SSD_CU_SEQLENS, call, TW_SSD_DDT);
    tw_zero_unused_tokens(ssd->buffers, TW_SSD_CU_SEQLENS, call, TW_SSD_DZ);
}

tw_status tw_ssd_backward_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *cpu_job) {
    const tw_ssd *ssd = task->detail;
    job *j = TW_NEW(task->arena, job, 1);
    if (!j) return task->arena->status;
    const int64_t sequences = tw_term_planned(ssd->sequences), rows = ssd->is_packed ? 1 : sequences;
    *j = (job){ssd, .group_slabs = tw_max(1, tw_ceil_div(ssd->heads / ssd->groups, SLAB_HEADS))};
    j->max_workers = (int)tw_max(1, tw_min(max_threads, sequences * ssd->groups * j->group_slabs));
    j->total_count = tw_round_up(sequences * ssd->heads * (OF_D + ssd->head_dim), 8);
    j->slab_floats =
        tw_round_up(rows * ssd->groups * j->group_slabs * 2 * tw_term_planned(ssd->length) * ssd->state, 16);
    j->worker_floats = lay_out(ssd, NULL, &(chunk){0});
    const int64_t floats = 2 * j->total_count + j->slab_floats + j->max_workers * j->worker_floats;
    *cpu_job = (tw_cpu_job){"chunked", (size_t)floats * sizeof(float), j, .run = run_job};
    return TW_OK;
}
