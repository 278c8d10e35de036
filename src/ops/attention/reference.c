/* Attention and its gradients in float64. Every vector of a result is a weighted sum of vectors of an input, so samples
 * of one token share a *line*: those weights, each with a bound on its error.
 *
 * The bounds allow for f32 logits and sums, and for weights that are rounded to the inputs' type before they multiply.
 */
#include "core/integer.h"
#include "ops/attention/host.h"
#include "ops/sample.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define TW_DEVICE static inline
#include "../../../kernels/attention/dropout.h"

static const double dot_error = 0x1p-20;  /* of a sum of at most 256 products, as a share of their magnitudes */
static const double step_error = 0x1p-22; /* of a few operations in f32 */

typedef struct estimate {
    double value, error;
} estimate;

typedef struct vector {
    double at[TW_ATTENTION_WIDEST];
} vector;

typedef struct line {
    vector sums, errors, magnitudes;
    double terms;
} line;

/* A weight's place. */
typedef struct place {
    const tw_attention_call *call;
    tw_sequence sequence;
    int64_t head, query, key;
} place;

static int64_t kv_head_of(const place *at) {
    return at->head / (at->call->attention->heads / at->call->attention->kv_heads);
}

static int64_t load(const place *at, tw_attention_role role, vector *loaded) {
    const tw_tensor *tensor = &at->call->attention->tensors[role];
    const bool of_key = role == TW_ATTENTION_K || role == TW_ATTENTION_V;
    const void *data = of_key ? tw_key_at(at->call, role, &at->sequence, at->key, kv_head_of(at))
                              : tw_query_at(at->call, role, &at->sequence, at->query, at->head);
    if (data) tw_dtype_load_run(tensor->dtype, data, 0, tensor->strides[3], tensor->extents[3], loaded->at);
    if (!data) *loaded = (vector){{0}};
    return tensor->extents[3];
}

static estimate dot(const place *at, tw_attention_role left, tw_attention_role right, double factor) {
    vector a, b;
    estimate sum = {0};
    load(at, left, &a);
    for (int64_t c = 0, count = load(at, right, &b); c < count; c++)
        sum.value += a.at[c] * b.at[c], sum.error += fabs(a.at[c] * b.at[c]);
    return (estimate){sum.value * factor, sum.error * dot_error * fabs(factor)};
}

static void add_term(line *sum, const place *at, tw_attention_role role, estimate weight, double least_error) {
    const tw_dtype dtype = at->call->attention->dtype;
    const double unit = 2 * tw_dtype_rounding(dtype, 0.75);
    const double error = weight.error + unit * (fabs(weight.value) + weight.error) +
                         least_error * fmax(tw_dtype_rounding(dtype, 0), FLT_MIN);
    vector x;
    for (int64_t c = 0, count = load(at, role, &x); c < count; c++) {
        sum->sums.at[c] += weight.value * x.at[c];
        sum->errors.at[c] += error * fabs(x.at[c]);
        sum->magnitudes.at[c] += fabs(weight.value * x.at[c]);
    }
    sum->terms++;
}

/* Matrix units truncate as they add, so the error of a long sum grows with its length. */
static double sum_error(double terms) { return FLT_EPSILON * (16 + terms / 16); }

/* ---- One weight ---- */

static int64_t first_key(const place *at) {
    return tw_max(at->query + at->sequence.diagonal - at->call->attention->left, 0);
}

static int64_t end_key(const place *at) {
    return tw_min(at->query + at->sequence.diagonal + at->call->attention->right + 1, at->sequence.used);
}

/* Minus infinity if the query does not see the key. `slope` gets the derivative for the scaled score. */
static estimate logit_at(const place *at, estimate *slope) {
    const tw_attention_call *call = at->call;
    const tw_attention *attention = call->attention;
    const tw_dtype mask_type = attention->tensors[TW_ATTENTION_MASK].dtype;
    if (at->key < first_key(at) || at->key >= end_key(at)) return (estimate){-INFINITY, 0};
    double added = 0;
    if (mask_type)
        added = tw_dtype_load(
            mask_type, tw_attention_at(call, TW_ATTENTION_MASK, at->sequence.number, at->head, at->query, at->key), 0);
    if (mask_type == TW_I8) added = added != 0 ? 0 : -INFINITY;
    if (added == -INFINITY) return (estimate){-INFINITY, 0};

    const double scale = attention->scale * tw_attention_read(call, TW_ATTENTION_K_SCALES, kv_head_of(at), 0, 1);
    estimate logit = dot(at, TW_ATTENTION_Q, TW_ATTENTION_K, scale);
    *slope = (estimate){1, 0};
    if (attention->softcap != 0) {
        const double share = tanh(logit.value / attention->softcap),
                     error = logit.error / attention->softcap + step_error;
        logit = (estimate){share * attention->softcap, error * attention->softcap};
        *slope = (estimate){1 - share * share, 2 * error};
    }
    const double alibi = tw_attention_read(call, TW_ATTENTION_ALIBI_SLOPES, at->sequence.number, at->head, 0) *
                         fabs((double)(at->query + at->sequence.diagonal - at->key));
    return (estimate){logit.value - alibi + added,
                      logit.error + step_error * (fabs(logit.value) + fabs(alibi) + fabs(added))};
}

/* exp(logit - base) */
static estimate weight_of(estimate logit, double base) {
    if (logit.value == -INFINITY || base == -INFINITY) return (estimate){0, 0};
    const double exponent = logit.value - base, error = logit.error + step_error * (2 + fabs(base) + fabs(exponent));
    return (estimate){exp(exponent), exp(fmin(exponent + error, 100)) - exp(fmin(exponent, 100))};
}

/* What dropout multiplies the weight by. */
static double kept_at(const place *at) {
    const tw_attention *attention = at->call->attention;
    const unsigned of_query = hash_of_query(
        at->call->seed, (unsigned)(at->sequence.number * attention->heads + at->head), (unsigned)at->query);
    return hash_of_weight(of_query, (unsigned)at->key) >= tw_dropout_threshold(attention) ? 1 / (1 - attention->dropout)
                                                                                          : 0;
}

static estimate scaled(estimate x, double factor) { return (estimate){x.value * factor, x.error * fabs(factor)}; }

static estimate product(estimate a, estimate b) {
    return (estimate){a.value * b.value, a.error * (fabs(b.value) + b.error) + fabs(a.value) * b.error +
                                             step_error * fabs(a.value * b.value)};
}

static estimate sink_of(const place *at) {
    return (estimate){tw_attention_read(at->call, TW_ATTENTION_SINKS, at->head, 0, -INFINITY), 0};
}

/* ---- Forward ---- */

/* Returns the LSE. */
static estimate attend(place at, line *out) {
    estimate slope;
    double high = sink_of(&at).value;
    for (at.key = first_key(&at); at.key < end_key(&at); at.key++) {
        const double logit = logit_at(&at, &slope).value;
        if (isnan(logit) || logit > high) high = logit;
    }
    if (high == -INFINITY) return (estimate){-INFINITY, 0};

    estimate total = weight_of(sink_of(&at), high);
    for (at.key = first_key(&at); at.key < end_key(&at); at.key++) {
        const estimate logit = logit_at(&at, &slope), weight = weight_of(logit, high);
        if (logit.value == -INFINITY) continue;
        total.value += weight.value, total.error += weight.error;
        add_term(out, &at, TW_ATTENTION_V, scaled(weight, kept_at(&at)), kept_at(&at));
    }
    const double factor = tw_attention_read(at.call, TW_ATTENTION_V_SCALES, kv_head_of(&at), 0, 1) / total.value;
    const double drift = total.error / total.value + sum_error(out->terms);
    for (int64_t c = 0; c < at.call->attention->v_head_dim; c++) {
        out->errors.at[c] = (out->errors.at[c] + drift * fabs(out->sums.at[c])) * fabs(factor);
        out->sums.at[c] *= factor, out->magnitudes.at[c] *= fabs(factor);
    }
    const double lse = high + log(total.value);
    return (estimate){lse, log1p(drift) + step_error * (8 + fabs(high) + fabs(lse))};
}

/* ---- Backward ---- */

static double lse_of(const place *at) {
    return tw_dtype_load(TW_F32, tw_query_at(at->call, TW_ATTENTION_LSE, &at->sequence, at->query, at->head), 0);
}

static estimate logit_gradient(const place *at, estimate logit) {
    if (logit.value == -INFINITY) return (estimate){0, 0};
    const estimate pull = dot(at, TW_ATTENTION_DOUT, TW_ATTENTION_V, kept_at(at));
    const estimate delta = dot(at, TW_ATTENTION_DOUT, TW_ATTENTION_OUT, 1);
    return product(weight_of(logit, lse_of(at)), (estimate){pull.value - delta.value, pull.error + delta.error});
}

static void add_gradient(const place *at, tw_attention_role result, line *sum) {
    const double scale = at->call->attention->scale;
    estimate slope;
    const estimate logit = logit_at(at, &slope);
    if (logit.value == -INFINITY) return;
    if (result == TW_ATTENTION_DV)
        add_term(sum, at, TW_ATTENTION_DOUT, scaled(weight_of(logit, lse_of(at)), kept_at(at)), 1);
    else
        add_term(sum, at, result == TW_ATTENTION_DQ ? TW_ATTENTION_K : TW_ATTENTION_Q,
                 scaled(product(logit_gradient(at, logit), slope), scale), fabs(scale));
}

static estimate sink_gradient(const tw_attention_call *call, int64_t head) {
    estimate sum = {0};
    double magnitude = 0, terms = 0;
    for (int64_t number = 0; number < call->sequences; number++) {
        for (place at = {call, tw_sequence_at(call, number), .head = head}; at.query < at.sequence.queries.count;
             at.query++) {
            const estimate term =
                product(weight_of(sink_of(&at), lse_of(&at)), dot(&at, TW_ATTENTION_DOUT, TW_ATTENTION_OUT, -1));
            sum.value += term.value, sum.error += term.error + FLT_MIN, magnitude += fabs(term.value), terms++;
        }
    }
    return (estimate){sum.value, sum.error + magnitude * sum_error(terms)};
}

/* ---- Samples ---- */

static tw_sequence sequence_with(const tw_attention_call *call, bool of_keys, int64_t row, int64_t token) {
    if (!call->data[of_keys ? TW_ATTENTION_CU_SEQLENS_K : TW_ATTENTION_CU_SEQLENS_Q]) return tw_sequence_at(call, row);
    for (int64_t number = 0; number <= call->sequences; number++) {
        const tw_sequence sequence = tw_sequence_at(call, number);
        const tw_tokens own = of_keys ? sequence.keys : sequence.queries;
        if (token >= own.begin && token < own.begin + own.count) return sequence;
    }
    return tw_sequence_at(call, -1);
}

static place query_place(const tw_attention_call *call, int64_t row, int64_t token, int64_t head) {
    const tw_sequence sequence = sequence_with(call, false, row, token);
    return (place){call, sequence, head, .query = token - sequence.queries.begin};
}

/* `index` is (row, token, head). */
static void sum_line(const tw_attention_call *call, tw_attention_role result, const int64_t *index, line *sum) {
    memset(sum, 0, sizeof *sum);
    if (result == TW_ATTENTION_OUT) {
        attend(query_place(call, index[0], index[1], index[2]), sum);
    } else if (result == TW_ATTENTION_DQ) {
        place at = query_place(call, index[0], index[1], index[2]);
        for (at.key = first_key(&at); at.key < end_key(&at); at.key++) add_gradient(&at, result, sum);
    } else {
        const int64_t group = call->attention->heads / call->attention->kv_heads;
        place at = {call, .sequence = sequence_with(call, true, index[0], index[1])};
        at.key = index[1] - at.sequence.keys.begin;
        for (at.head = index[2] * group; at.head < (index[2] + 1) * group; at.head++)
            for (at.query = 0; at.query < at.sequence.queries.count; at.query++) add_gradient(&at, result, sum);
    }
}

static estimate scalar_at(const tw_attention_call *call, tw_attention_role result, const int64_t *index) {
    if (result == TW_ATTENTION_DSINKS) return sink_gradient(call, index[0]);
    place at = query_place(call, index[0], index[2], index[1]);
    if (result == TW_ATTENTION_LSE) return attend(at, &(line){.terms = 0});
    at.key = index[3];
    const estimate gradient = logit_gradient(&at, logit_at(&at, &(estimate){0}));
    return (estimate){gradient.value, gradient.error + 0x1p10 * FLT_MIN};
}

tw_status tw_attention_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    const tw_attention_call opened = tw_attention_open(task->detail, call);
    const tw_tensor written = tw_buffer_tensor(&task->buffers[result], call->variables);
    tw_attention_role role = 0;
    while (opened.attention->buffers[role] != result) role++;
    const bool has_lines = written.rank == 4 && role != TW_ATTENTION_DMASK;
    line sum;
    int64_t summed = -1;
    for (tw_sample *sample = samples; sample < samples + count; sample++) {
        int64_t index[TW_MAX_RANK] = {0};
        tw_index_at(&written, sample->index, index);
        const int64_t c = index[3];
        if (has_lines && summed != sample->index - c) sum_line(&opened, role, index, &sum);
        summed = sample->index - c;
        const estimate found =
            has_lines ? (estimate){sum.sums.at[c], sum.errors.at[c] + sum.magnitudes.at[c] * sum_error(sum.terms)}
                      : scalar_at(&opened, role, index);
        tw_store_sample(written.dtype, found.value, found.error, sample);
    }
    return TW_OK;
}
