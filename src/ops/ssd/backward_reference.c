/* SSD's gradients in float64, token by token. Each element of a state evolves by itself, and so does its gradient:
 *
 *     S[t]  = decay[t] S[t - 1] + step[t] x[t] b[t]            dS[t] = decay[t + 1] dS[t + 1] + dy[t] c[t]
 *
 * A *line* is a result's elements along the tokens, and is a sum over some elements of some heads' states. */
#include "core/dtype.h"
#include "core/integer.h"
#include "ops/sample.h"
#include "ops/ssd/host.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK = 64 }; /* the most tokens that any back end takes together */

/* A sum, and a bound on the sum of the squares of what was rounded on its way. */
typedef struct sum {
    double value, squares;
} sum;

typedef struct token {
    double step, slope, decay; /* of the head */
    double x, dy;              /* of the channel */
    sum dz_factor;             /* the slope of silu cancels near its least value */
    sum before;                /* S[t - 1] */
    double passing;            /* the squares of the terms that pass the token's decay */
} token;

typedef struct walk {
    const tw_ssd *ssd;
    const tw_call *call;
    tw_ssd_buffer result;
    int64_t rows, length, sequence_count;
    tw_sequence *sequences;
    token *tokens; /* of all rows */
    sum *line;     /* for each token, or for each sequence */
    double a, memory;
} walk;

typedef struct place {
    int64_t head, column; /* of the line: a head and a channel, or a group and a column */
    int64_t at;
    tw_sample *sample;
} place;

static double element(const walk *w, tw_ssd_buffer buffer, int64_t i, int64_t j, int64_t k, int64_t l) {
    return i < 0 ? 0 : tw_ssd_element(w->ssd, w->call, buffer, (const int64_t[TW_MAX_RANK]){i, j, k, l});
}

static sum exactly(double value) { return (sum){value, value * value}; }

static sum product(sum a, sum b) { return (sum){a.value * b.value, a.squares * b.squares}; }

static void add(sum *to, double factor, sum term) {
    to->value += factor * term.value;
    to->squares += factor * factor * term.squares;
}

static sum decay_and_add(sum old, double decay, double term) {
    const double value = decay * old.value + term, squares = decay * decay * old.squares + term * term;
    return (sum){value, squares > value * value ? squares : value * value};
}

// NOLINTBEGIN(bugprone-macro-parentheses): the names are declared
#define EACH_TOKEN(w, sequence, t, it) \
    for (const tw_sequence *sequence = (w)->sequences; sequence < (w)->sequences + (w)->sequence_count; sequence++) \
        for (int64_t t = sequence->begin, it = sequence->row * (w)->length + t; t < sequence->end; t++, it++)
// NOLINTEND(bugprone-macro-parentheses)

static void read_head(walk *w, int64_t head) {
    double memory = 0; /* tokens, each weighted by its decay */
    w->a = element(w, TW_SSD_A, head, 0, 0, 0);
    EACH_TOKEN(w, sequence, t, i) {
        token *it = &w->tokens[i];
        it->step = tw_ssd_step(w->ssd, w->call, sequence->row, t, head);
        it->slope = tw_ssd_step_slope(w->ssd, w->call, sequence->row, t, head);
        it->decay = exp(it->step * w->a);
        it->passing = 0;
        memory = it->decay * memory + 1;
        w->memory = fmax(w->memory, memory);
    }
}

static void read_channel(walk *w, int64_t head, int64_t channel) {
    const double d = element(w, TW_SSD_D, head, channel, 0, 0);
    EACH_TOKEN(w, sequence, t, i) {
        token *it = &w->tokens[i];
        const double dout = element(w, TW_SSD_DOUT, sequence->row, t, head, channel);
        const double z = element(w, TW_SSD_Z, sequence->row, t, head, channel), open = 1 / (1 + exp(-z));
        it->x = element(w, TW_SSD_X, sequence->row, t, head, channel);
        it->dy = tw_ssd_has(w->ssd, TW_SSD_Z) ? dout * z * open : dout;
        it->dz_factor = exactly(dout * open * (1 + z * (1 - open)));
        it->dz_factor.squares += pow(dout * open / 8, 2);
        if (w->result == TW_SSD_DX) add(&w->line[i], d, exactly(it->dy));
        if (w->result == TW_SSD_DD) add(&w->line[0], it->x, exactly(it->dy));
        if (w->result == TW_SSD_DZ) add(&w->line[i], d * it->x, it->dz_factor);
    }
}

/* Adds what one element of one sequence's state gives the line. */
static void walk_element(walk *w, int64_t number, int64_t head, int64_t channel, int64_t column) {
    const tw_sequence *sequence = &w->sequences[number];
    const int64_t corner[] = {sequence->row, 0, head / (w->ssd->heads / w->ssd->groups), column};
    const tw_matrix b = tw_ssd_matrix(w->ssd, w->call, TW_SSD_B, corner, 1);
    const tw_matrix c = tw_ssd_matrix(w->ssd, w->call, TW_SSD_C, corner, 1);
    const tw_ssd_buffer result = w->result;
    const bool of_steps = result == TW_SSD_DDT || result == TW_SSD_DDT_BIAS || result == TW_SSD_DA;
    token *tokens = w->tokens + sequence->row * w->length;
    sum *line = w->line + sequence->row * w->length;

    sum s = exactly(element(w, TW_SSD_INITIAL_STATES, sequence->read_slot, head, channel, column));
    for (int64_t t = sequence->begin; t < sequence->end && (of_steps || result == TW_SSD_DC || result == TW_SSD_DZ);
         t++) {
        token *it = &tokens[t];
        it->before = s;
        s = decay_and_add(s, it->decay, it->step * it->x * tw_dtype_load(b.dtype, b.data, t * b.row_stride));
        if (result == TW_SSD_DC) add(&line[t], it->dy, s);
        if (result == TW_SSD_DZ)
            add(&line[t], tw_dtype_load(c.dtype, c.data, t * c.row_stride), product(it->dz_factor, s));
    }
    if (result == TW_SSD_DC || result == TW_SSD_DZ) return;

    sum ds = exactly(element(w, TW_SSD_D_FINAL_STATES, sequence->write_slot, head, channel, column));
    double decay = 1;
    for (int64_t t = sequence->end - 1; t >= sequence->begin; decay = tokens[t--].decay) {
        token *it = &tokens[t];
        ds = decay_and_add(ds, decay, it->dy * tw_dtype_load(c.dtype, c.data, t * c.row_stride));
        if (result == TW_SSD_DB) add(&line[t], it->step * it->x, ds);
        if (result != TW_SSD_DX && !of_steps) continue;
        const double b_now = tw_dtype_load(b.dtype, b.data, t * b.row_stride);
        const sum passing = product(ds, it->before);
        it->passing += it->decay * it->decay * passing.squares;
        if (result == TW_SSD_DX) add(&line[t], it->step * b_now, ds);
        if (result == TW_SSD_DA) add(&line[t], it->step * it->decay, passing);
        if (result == TW_SSD_DDT || result == TW_SSD_DDT_BIAS)
            add(&line[t], it->slope * it->x * b_now, ds), add(&line[t], it->slope * w->a * it->decay, passing);
    }
    if (result == TW_SSD_D_INITIAL_STATES) add(&w->line[number], decay, ds);
}

/* A parameter's gradient sums over the tokens. Neighbours share their rounded terms, so their errors add up. */
static void sum_tokens(walk *w) {
    sum total = {0, 0};
    EACH_TOKEN(w, sequence, t, i) add(&total, 1, w->line[i]);
    w->line[0] = (sum){total.value, total.squares * (1 + fmin(w->memory, (double)w->length))};
}

static void walk_line(walk *w, const place *at) {
    const tw_ssd *ssd = w->ssd;
    const tw_ssd_buffer result = w->result;
    const bool of_group = result == TW_SSD_DB || result == TW_SSD_DC, of_state = result == TW_SSD_D_INITIAL_STATES;
    const bool of_channel = of_state || (!of_group && at->column >= 0);
    const int64_t heads = of_group ? ssd->heads / ssd->groups : 1;
    const int64_t first_channel = of_state ? at->column / ssd->state : of_channel ? at->column : 0;
    const int64_t first_column = of_state ? at->column % ssd->state : of_group ? at->column : 0;
    const int64_t columns = result == TW_SSD_DD ? 0 : of_state || of_group ? 1 : ssd->state;
    memset(w->line, 0, (size_t)(w->rows * w->length + w->sequence_count + 1) * sizeof(sum));
    w->memory = 0;
    for (int64_t head = at->head * heads; head < (at->head + 1) * heads; head++) {
        read_head(w, head);
        for (int64_t p = first_channel; p < first_channel + (of_channel ? 1 : ssd->head_dim); p++) {
            read_channel(w, head, p);
            for (int64_t i = 0; i < columns * w->sequence_count; i++)
                walk_element(w, i / columns, head, p, first_column + i % columns);
        }
    }
    if (result == TW_SSD_DA || result == TW_SSD_DDT_BIAS) sum_tokens(w);
}

static place place_of(const walk *w, tw_sample *sample) {
    const tw_tensor tensor = tw_buffer_tensor(&w->ssd->buffers[w->result], w->call->variables);
    int64_t index[TW_MAX_RANK] = {0};
    tw_index_at(&tensor, sample->index, index);
    if (w->result == TW_SSD_D_INITIAL_STATES)
        return (place){index[1], index[2] * w->ssd->state + index[3], index[0], sample};
    if (tensor.rank <= 2) return (place){index[0], tensor.rank == 2 ? index[1] : -1, 0, sample};
    return (place){index[2], tensor.rank == 4 ? index[3] : -1, index[0] * w->length + index[1], sample};
}

static int compare_lines(const void *left, const void *right) {
    const place *a = left, *b = right;
    const int64_t difference = a->head != b->head ? a->head - b->head : a->column - b->column;
    return (difference > 0) - (difference < 0);
}

/* A kernel rounds each product's operands to the type of x, the states among them, and that type's subnormals set a
 * floor. Exponentials in f32 add a little, and again for every token remembered. */
static double error_of(const walk *w, sum it) {
    const tw_ssd *ssd = w->ssd;
    const double unit = 2 * tw_dtype_rounding(ssd->dtype, 0.75) + 0x1p-18 + 0x1p-22 * w->memory;
    const double least = fmax(tw_dtype_rounding(ssd->dtype, 0), 0x1p-50);
    return 4 * unit * fmax(sqrt(it.squares), fabs(it.value)) + 32 * least * (double)(ssd->state + ssd->head_dim);
}

/* The terms that pass a token come from a running sum over its chunk, in f32. Those that have entered it and left again
 * leave their rounding behind, however small the token's own are. */
static double residue_of(const walk *w, int64_t at) {
    double squares = 0;
    for (int64_t i = at - tw_min(at % w->length, CHUNK - 1); i <= at; i++) squares += w->tokens[i].passing;
    return 0x1p-22 * fabs(w->tokens[at].slope * w->a) * sqrt(squares);
}

tw_status tw_ssd_backward_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples,
                                 size_t count) {
    const tw_ssd *ssd = task->detail;
    walk w = {ssd, call, (tw_ssd_buffer)result, .length = call->variables[TW_LENGTH],
              .sequence_count = call->variables[TW_SEQUENCES]};
    w.rows = ssd->is_packed ? 1 : w.sequence_count;
    w.sequences = TW_NEW(task->arena, tw_sequence, w.sequence_count + 1);
    w.tokens = TW_NEW(task->arena, token, w.rows * w.length + 1);
    w.line = TW_NEW(task->arena, sum, w.rows * w.length + w.sequence_count + 1);
    place *places = TW_NEW(task->arena, place, count);
    if (task->arena->status != TW_OK) return task->arena->status;
    for (int64_t i = 0; i < w.sequence_count; i++) w.sequences[i] = tw_ssd_find_sequence(ssd, call, i);
    for (size_t i = 0; i < count; i++) places[i] = place_of(&w, &samples[i]);
    qsort(places, count, sizeof *places, compare_lines);
    for (const place *at = places; at < places + count; at++) {
        if (at == places || compare_lines(at - 1, at)) walk_line(&w, at);
        const double error = error_of(&w, w.line[at->at]) + (result == TW_SSD_DDT ? residue_of(&w, at->at) : 0);
        tw_store_sample(tw_ssd_tensor(ssd, w.result)->dtype, w.line[at->at].value, error, at->sample);
    }
    return TW_OK;
}
