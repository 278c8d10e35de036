/* The SSD recurrence in float64, token by token. Each row of a state evolves by itself, so a sample needs only one. */
#include "ops/sample.h"
#include "ops/ssd/host.h"

#include <math.h>
#include <stdlib.h>

/* History that has decayed by this exponent is below a double's precision, so a walk need not start before it. */
static const double forgotten = -45;

/* A sample's place. Sorted by it, the samples of one row of a state share one walk. */
typedef struct place {
    int64_t sequence, head, channel;
    int64_t tokens_end; /* the state has seen the tokens before this one */
    int64_t column;     /* of a final state */
    tw_sample *sample;
} place;

typedef struct walk {
    const tw_ssd *ssd;
    const tw_call *call;
    tw_sequence sequence;
    int64_t head, channel, group;
    double a;
    int64_t next_token;
    double *state;
    double *squares; /* for each column, a bound on the sum of the squares of what was rounded on the way */
    double memory;   /* tokens, each weighted by its decay */
} walk;

static double element(const walk *w, tw_ssd_buffer buffer, int64_t i, int64_t j, int64_t k, int64_t l) {
    return tw_ssd_element(w->ssd, w->call, buffer, (const int64_t[TW_MAX_RANK]){i, j, k, l});
}

static void restart(walk *w, int64_t token) {
    bool inherits = token == w->sequence.begin && w->sequence.read_slot >= 0;
    for (int64_t n = 0; n < w->ssd->state; n++) {
        w->state[n] = inherits ? element(w, TW_SSD_INITIAL_STATES, w->sequence.read_slot, w->head, w->channel, n) : 0;
        w->squares[n] = w->state[n] * w->state[n];
    }
    w->next_token = token;
    w->memory = 0;
}

static void advance(walk *w, int64_t tokens_end) {
    int64_t row = w->sequence.row, first = tokens_end;
    for (double exponent = 0; first > w->next_token && !(exponent < forgotten);)
        exponent += w->a * tw_ssd_step(w->ssd, w->call, row, --first, w->head);
    if (first > w->next_token) restart(w, first);

    for (; w->next_token < tokens_end; w->next_token++) {
        double step = tw_ssd_step(w->ssd, w->call, row, w->next_token, w->head), decay = exp(step * w->a);
        double x = element(w, TW_SSD_X, row, w->next_token, w->head, w->channel);
        tw_matrix b = tw_ssd_matrix(w->ssd, w->call, TW_SSD_B, (const int64_t[]){row, w->next_token, w->group, 0}, 1);
        for (int64_t n = 0; n < w->ssd->state; n++) {
            double term = step * x * tw_dtype_load(b.dtype, b.data, n * b.column_stride);
            w->state[n] = decay * w->state[n] + term;
            w->squares[n] = fmax(decay * decay * w->squares[n] + term * term, w->state[n] * w->state[n]);
        }
        w->memory = decay * w->memory + 1;
    }
}

/* The error of a sum of rounded terms of that root-sum-square. A chunked kernel rounds each product's operands to the
 * type of x, whose subnormals set a floor. Exponentials in f32 add a little, and again for every token remembered. */
static double summation_error(const walk *w, double magnitude) {
    double unit = 2 * tw_dtype_rounding(w->ssd->dtype, 0.75) + 0x1p-18 + 0x1p-22 * w->memory;
    double least = fmax(tw_dtype_rounding(w->ssd->dtype, 0), 0x1p-50);
    return 3 * unit * magnitude + 32 * least * (double)w->ssd->state;
}

static void read_out(const walk *w, tw_sample *sample) {
    int64_t row = w->sequence.row, token = w->next_token - 1;
    double sum = 0, c_squares = 0, state_squares = 0;
    for (int64_t n = 0; n < w->ssd->state; n++) {
        double c = element(w, TW_SSD_C, row, token, w->group, n);
        sum += w->state[n] * c;
        c_squares += c * c;
        state_squares += w->squares[n];
    }
    double skip =
        element(w, TW_SSD_D, w->head, w->channel, 0, 0) * element(w, TW_SSD_X, row, token, w->head, w->channel);
    double z = element(w, TW_SSD_Z, row, token, w->head, w->channel);
    double gate = tw_ssd_has(w->ssd, TW_SSD_Z) ? z / (1 + exp(-z)) : 1;
    sample->value = (sum + skip) * gate;
    sample->tolerance = (summation_error(w, sqrt(c_squares * state_squares)) + 0x1p-18 * fabs(skip)) * fabs(gate);
}

static void read_state(const walk *w, int64_t column, tw_sample *sample) {
    sample->value = w->state[column];
    sample->tolerance = summation_error(w, sqrt(w->squares[column]));
}

static int compare_places(const void *left, const void *right) {
    const place *a = left, *b = right;
    const int64_t differences[] = {a->sequence - b->sequence, a->head - b->head, a->channel - b->channel,
                                   a->tokens_end - b->tokens_end};
    for (int i = 0; i < TW_COUNT(differences); i++)
        if (differences[i] != 0) return differences[i] < 0 ? -1 : 1;
    return 0;
}

/* The sequence that gives the output's element at `index`, or -1. */
static int64_t find_source(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer output, const int64_t *index) {
    if (output == TW_SSD_OUT ? !ssd->is_packed : !tw_ssd_has(ssd, TW_SSD_WRITE_SLOTS)) return index[0];
    for (int64_t i = 0; i < call->variables[TW_SEQUENCES]; i++) {
        tw_sequence sequence = tw_ssd_find_sequence(ssd, call, i);
        if (output == TW_SSD_OUT ? sequence.begin <= index[1] && index[1] < sequence.end
                                 : sequence.write_slot == index[0])
            return i;
    }
    return -1;
}

/* A sample that no sequence gives is settled here, and has sequence -1. */
static tw_status find_place(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer output, tw_sample *sample,
                            place *found) {
    tw_tensor written = tw_buffer_tensor(&ssd->buffers[output], call->variables);
    int64_t index[TW_MAX_RANK] = {0};
    tw_index_at(&written, sample->index, index);
    int64_t sequence = find_source(ssd, call, output, index);
    if (sequence < 0 && output != TW_SSD_OUT && !call->buffers[output])
        return tw_fail(TW_INVALID_ARGUMENT,
                       "final_states is NULL, but a sample lies in a slot that no sequence writes");
    if (sequence < 0) {
        *found = (place){.sequence = -1};
        *sample = (tw_sample){sample->index, output == TW_SSD_OUT ? 0 : tw_ssd_element(ssd, call, output, index), 0};
    } else if (output == TW_SSD_OUT) {
        *found = (place){sequence, index[2], index[3], index[1] + 1, 0, sample};
    } else {
        *found = (place){sequence, index[1], index[2], tw_ssd_find_sequence(ssd, call, sequence).end, index[3], sample};
    }
    return TW_OK;
}

tw_status tw_ssd_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    tw_ssd_buffer output = (tw_ssd_buffer)result;
    const tw_ssd *ssd = task->detail;
    place *places = TW_NEW(task->arena, place, count);
    double *columns = TW_NEW(task->arena, double, 2 * ssd->state);
    if (!places || !columns) return task->arena->status;
    for (size_t i = 0; i < count; i++) TW_TRY(find_place(ssd, call, output, &samples[i], &places[i]));
    qsort(places, count, sizeof *places, compare_places);

    walk w = {.ssd = ssd, .call = call, .state = columns, .squares = columns + ssd->state};
    for (size_t i = 0; i < count; i++) {
        const place *at = &places[i];
        if (at->sequence < 0) continue;
        if (i == 0 || at[-1].sequence != at->sequence || at->head != w.head || at->channel != w.channel) {
            w.sequence = tw_ssd_find_sequence(ssd, call, at->sequence);
            w.head = at->head;
            w.channel = at->channel;
            w.group = at->head / (ssd->heads / ssd->groups);
            w.a = element(&w, TW_SSD_A, at->head, 0, 0, 0);
            restart(&w, w.sequence.begin);
        }
        advance(&w, at->tokens_end);
        tw_sample *sample = at->sample;
        if (output == TW_SSD_OUT) read_out(&w, sample);
        if (output != TW_SSD_OUT) read_state(&w, at->column, sample);
        sample->tolerance +=
            tw_dtype_rounding(tw_ssd_tensor(ssd, output)->dtype, fabs(sample->value) + sample->tolerance);
    }
    return TW_OK;
}
