/* The gradients. With P = exp(logits - lse), and delta the dot product of a row's output and its gradient:
 *
 *     dS = P * (dout v^T - delta)        dq = scale dS k        dk = scale dS^T q        dv = P^T dout */
#include "core/integer.h"
#include "ops/attention/cpu.h"

#include <math.h>
#include <string.h>

static void start(const tw_attender *it, tw_panel *panel) {
    const tw_interval channels = {0, it->call->attention->v_head_dim};
    memset(panel->high, 0, sizeof panel->high);
    memset(panel->delta, 0, sizeof panel->delta);
    tw_read_rows(it, panel, TW_ATTENTION_LSE, (tw_interval){0, 1}, tw_by_rows(panel->high, 1));
    tw_read_rows(it, panel, TW_ATTENTION_DOUT, channels, tw_by_rows(panel->dout, it->pitch));
    tw_lay_along_lanes(panel, channels.end, panel->dout_lanes, tw_by_rows(panel->dout, it->pitch));

    /* Summed in the order of dout v^T, so that the two cancel where a row has one key. */
    tw_read_rows(it, panel, TW_ATTENTION_OUT, channels, tw_by_rows(it->spare, it->pitch));
    tw_lay_along_lanes(panel, channels.end, panel->sums, tw_by_rows(it->spare, it->pitch));
    TW_FOR_LEVEL(tw_weight_kernels)->find_deltas(panel, channels.end);
    memset(panel->sums, 0, sizeof(float) * (size_t)(it->call->attention->head_dim * TW_PANEL));
}

static void mix_rows(const tw_attender *it, const tw_panel *panel, tw_matrix weights, float *terms, int64_t channels,
                     float *sums) {
    const tw_mix mix = {weights.data, tw_by_rows(terms, it->pitch), tw_by_rows(sums, it->pitch), channels, true};
    if (!tw_mix_exactly(it, panel, mix))
        tw_matrix_multiply(it->scores.keys, channels, panel->rows, weights, mix.terms, mix.sums, true);
}

/* `dk` and `dv` are NULL if they are not made. */
static void step(tw_attender *it, tw_panel *panel, int64_t skipped, bool makes_dq, float *dk, float *dv) {
    const tw_attention *attention = it->call->attention;
    const tw_weight_kernels *kernels = TW_FOR_LEVEL(tw_weight_kernels);
    const tw_scores *scores = &it->scores;
    const int64_t keys = scores->keys, pitch = it->pitch, head = attention->head_dim, v_head = attention->v_head_dim;
    const tw_matrix p = tw_by_rows(scores->logits, TW_PANEL), ds = tw_by_rows(scores->pulls, TW_PANEL);
    float *k = it->k + skipped * pitch, *v = it->v + skipped * pitch;

    tw_matrix_multiply(keys, panel->lanes, head, tw_by_rows(k, pitch), tw_by_rows(panel->q_lanes, TW_PANEL), p, false);
    tw_matrix_multiply(keys, panel->lanes, v_head, tw_by_rows(v, pitch), tw_by_rows(panel->dout_lanes, TW_PANEL), ds,
                       false);
    kernels->differentiate(scores, panel);
    if (makes_dq && it->call->data[TW_ATTENTION_DMASK])
        tw_write_rows(it, panel, TW_ATTENTION_DMASK, (tw_interval){scores->first, scores->first + keys},
                      tw_by_columns(scores->pulls, TW_PANEL));
    if (attention->softcap != 0) kernels->scale(scores->pulls, keys, panel->rows, scores->slopes, TW_PANEL);

    if (dv) mix_rows(it, panel, p, panel->dout, v_head, dv);
    if (dk) mix_rows(it, panel, ds, panel->q, head, dk);
    const tw_mix of_rows = {ds.data, tw_by_rows(k, pitch), tw_by_columns(panel->sums, TW_PANEL), .channels = head};
    if (makes_dq && !tw_mix_exactly(it, panel, of_rows))
        tw_matrix_multiply(head, panel->lanes, keys, tw_by_columns(k, pitch), ds, tw_by_rows(panel->sums, TW_PANEL),
                           true);
}

static void write_dq(const tw_attender *it, const tw_panel *panel) {
    const tw_attention *attention = it->call->attention;
    const tw_matrix dq = tw_by_rows(it->spare, it->pitch);
    tw_matrix_copy(panel->rows, attention->head_dim, dq, tw_by_columns(panel->sums, TW_PANEL));
    TW_FOR_LEVEL(tw_weight_kernels)->stretch(it->spare, panel->rows * it->pitch, (float)attention->scale);
    tw_write_rows(it, panel, TW_ATTENTION_DQ, (tw_interval){0, attention->head_dim}, dq);
}

static void sweep(tw_attender *it, tw_interval rows, tw_interval keys, bool makes_dq, bool makes_dkv) {
    const tw_interval seen = tw_open_panels(it, rows);
    const int64_t last = tw_min(seen.end, keys.end);
    tw_panel *const end = it->panels + it->panel_count;
    for (tw_panel *panel = it->panels; panel < end; panel++) {
        start(it, panel);
        if (makes_dq && it->call->data[TW_ATTENTION_DMASK])
            tw_write_rows(it, panel, TW_ATTENTION_DMASK, (tw_interval){0, it->call->kv_length},
                          (tw_matrix){&(float){0}, TW_F32, 0, 0});
    }
    for (int64_t first = tw_max(seen.begin, keys.begin); first < last; first += TW_STEP) {
        const tw_interval staged = {first, tw_min(first + TW_STEP, last)};
        tw_stage_keys(it, TW_ATTENTION_K, staged);
        tw_stage_keys(it, TW_ATTENTION_V, staged);
        for (tw_panel *panel = it->panels; panel < end; panel++) {
            if (!tw_meet(it, panel, staged)) continue;
            const int64_t owned = (it->scores.first - keys.begin) * it->pitch;
            step(it, panel, it->scores.first - first, makes_dq, makes_dkv ? it->dk + owned : NULL,
                 makes_dkv ? it->dv + owned : NULL);
        }
    }
    for (tw_panel *panel = it->panels; panel < end && makes_dq; panel++) write_dq(it, panel);
}

/* The rows that may see any of the keys, from the start of a panel. */
static tw_interval rows_seeing(const tw_attender *it, tw_interval keys) {
    const tw_attention *attention = it->call->attention;
    const int64_t first = tw_max(keys.begin - it->sequence.diagonal - attention->right, 0) * it->group;
    const int64_t end = tw_max(keys.end - it->sequence.diagonal + attention->left, 0) * it->group;
    return (tw_interval){first / TW_PANEL * TW_PANEL,
                         tw_min(tw_round_up(end, TW_PANEL), it->sequence.queries.count * it->group)};
}

void tw_attend_backward(tw_attender *it, tw_interval rows, tw_interval keys, bool makes_dq, bool makes_dkv) {
    const tw_attention *attention = it->call->attention;
    const int64_t count = keys.end - keys.begin;
    if (makes_dkv) {
        memset(it->dk, 0, sizeof(float) * (size_t)(count * it->pitch));
        memset(it->dv, 0, sizeof(float) * (size_t)(count * it->pitch));
    }
    if (!makes_dq) rows = rows_seeing(it, keys);
    for (; rows.begin < rows.end; rows.begin += tw_panels_at_once(attention) * TW_PANEL)
        sweep(it, rows, keys, makes_dq, makes_dkv);
    if (!makes_dkv || !count) return;
    tw_matrix_copy(count, attention->head_dim, tw_keys_in_place(it, TW_ATTENTION_DK, keys.begin),
                   tw_by_rows(it->dk, it->pitch));
    tw_matrix_copy(count, attention->v_head_dim, tw_keys_in_place(it, TW_ATTENTION_DV, keys.begin),
                   tw_by_rows(it->dv, it->pitch));
}

static void load_query(const tw_attention_call *call, tw_attention_role role, const tw_sequence *sequence,
                       int64_t query, int64_t head, double *values) {
    const tw_tensor *tensor = &call->attention->tensors[role];
    tw_dtype_load_run(tensor->dtype, tw_query_at(call, role, sequence, query, head), 0, tensor->strides[3],
                      role == TW_ATTENTION_LSE ? 1 : tensor->extents[3], values);
}

void tw_sum_sink_gradient(const tw_attention_call *call, int64_t head) {
    const double sink = tw_attention_read(call, TW_ATTENTION_SINKS, head, 0, 0);
    double sum = 0, lse, out[TW_ATTENTION_WIDEST], dout[TW_ATTENTION_WIDEST];
    for (int64_t number = 0; number < call->sequences; number++) {
        const tw_sequence sequence = tw_sequence_at(call, number);
        for (int64_t query = 0; query < sequence.queries.count; query++) {
            load_query(call, TW_ATTENTION_LSE, &sequence, query, head, &lse);
            load_query(call, TW_ATTENTION_OUT, &sequence, query, head, out);
            load_query(call, TW_ATTENTION_DOUT, &sequence, query, head, dout);
            const double weight = lse == -INFINITY ? 0 : exp(sink - lse);
            for (int64_t c = 0; c < call->attention->v_head_dim; c++) sum -= weight * out[c] * dout[c];
        }
    }
    tw_dtype_store(call->attention->tensors[TW_ATTENTION_DSINKS].dtype,
                   tw_attention_at(call, TW_ATTENTION_DSINKS, head, 0, 0, 0), 0, sum);
}
