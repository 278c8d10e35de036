/* The forward pass of a few panels. One of few rows, as in decoding, would waste its lanes: its two products run along
 * the channels instead, on k and v where they lie, and its sums are (row, channel). */
#include "core/integer.h"
#include "ops/attention/cpu.h"

#include <math.h>
#include <string.h>

static bool is_narrow(const tw_panel *panel) { return panel->rows <= TW_FEW_ROWS; }

static tw_matrix from_row(tw_matrix matrix, int64_t row) {
    matrix.data = (float *)matrix.data + row * matrix.row_stride;
    return matrix;
}

static void step_wide(tw_attender *it, tw_panel *panel, tw_matrix k, tw_matrix v) {
    const tw_attention *attention = it->call->attention;
    const tw_weight_kernels *kernels = TW_FOR_LEVEL(tw_weight_kernels);
    const tw_matrix scores = tw_by_rows(it->scores.logits, TW_PANEL);
    const int64_t channels = attention->v_head_dim;
    const bool has_sums = it->scores.first > panel->begin;
    tw_matrix_multiply(it->scores.keys, panel->lanes, attention->head_dim, k, tw_by_rows(panel->q_lanes, TW_PANEL),
                       scores, false);
    kernels->weigh(&it->scores, panel);
    if (has_sums) kernels->scale(panel->sums, channels, panel->rows, panel->fade, 0);
    if (!has_sums) memset(panel->sums, 0, sizeof(float) * (size_t)(channels * TW_PANEL));
    if (!tw_mix_exactly(it, panel,
                        (tw_mix){scores.data, v, tw_by_columns(panel->sums, TW_PANEL), .channels = channels}))
        tw_matrix_multiply(channels, panel->lanes, it->scores.keys, tw_by_columns(v.data, v.row_stride), scores,
                           tw_by_rows(panel->sums, TW_PANEL), has_sums);
}

static void step_narrow(tw_attender *it, tw_panel *panel, tw_matrix k, tw_matrix v) {
    const tw_attention *attention = it->call->attention;
    const tw_weight_kernels *kernels = TW_FOR_LEVEL(tw_weight_kernels);
    if (it->scores.first == panel->begin) memset(panel->sums, 0, sizeof(float) * (size_t)(panel->rows * it->pitch));
    kernels->score_few(&it->scores, panel, it->pitch, k, v);
    kernels->weigh(&it->scores, panel);
    for (int64_t r = 0; r < panel->rows; r++)
        kernels->stretch(panel->sums + r * it->pitch, attention->v_head_dim, panel->fade[r]);
    const tw_mix mix = {it->scores.logits, v, tw_by_rows(panel->sums, it->pitch), .channels = attention->v_head_dim};
    if (!tw_mix_exactly(it, panel, mix)) kernels->mix_few(&it->scores, panel, it->pitch, k, v);
}

static tw_matrix keys_for(const tw_attender *it, tw_attention_role role, tw_interval step) {
    const tw_attention *attention = it->call->attention;
    const tw_tensor *tensor = &attention->tensors[role];
    const bool suits =
        is_narrow(it->panels) && tensor->dtype == TW_F32 && tensor->strides[3] == 1 && !attention->page_size;
    return suits ? tw_keys_in_place(it, role, step.begin) : tw_stage_keys(it, role, step);
}

/* A sink is a first logit, of weight one. */
static void start(const tw_attender *it, tw_panel *panel) {
    for (int64_t r = 0; r < panel->lanes; r++) panel->high[r] = -INFINITY, panel->total[r] = 0;
    for (int64_t r = 0; r < panel->rows && it->call->data[TW_ATTENTION_SINKS]; r++) {
        const int64_t head = it->kv_head * it->group + (panel->first + r) % it->group;
        panel->high[r] = (float)tw_attention_read(it->call, TW_ATTENTION_SINKS, head, 0, 0);
        panel->total[r] = panel->high[r] == -INFINITY ? 0 : 1;
    }
}

static void finish(const tw_attender *it, tw_panel *panel) {
    const int64_t channels = it->call->attention->v_head_dim;
    const float scale = (float)tw_attention_read(it->call, TW_ATTENTION_V_SCALES, it->kv_head, 0, 1);
    float *out = is_narrow(panel) ? panel->sums : it->spare;
    if (panel->begin >= panel->end)
        memset(out, 0, sizeof *out * (size_t)(panel->rows * it->pitch));
    else if (!is_narrow(panel))
        tw_matrix_copy(panel->rows, channels, tw_by_rows(out, it->pitch), tw_by_columns(panel->sums, TW_PANEL));
    for (int64_t r = 0; r < panel->rows; r++) {
        if (panel->total[r] == 0)
            memset(out + r * it->pitch, 0, sizeof *out * (size_t)channels);
        else
            TW_FOR_LEVEL(tw_weight_kernels)->stretch(out + r * it->pitch, channels, scale / panel->total[r]);
    }
    tw_write_rows(it, panel, TW_ATTENTION_OUT, (tw_interval){0, channels}, tw_by_rows(out, it->pitch));
    if (!it->call->data[TW_ATTENTION_LSE]) return;
    for (int64_t r = 0; r < panel->rows; r++) panel->high[r] += logf(panel->total[r]);
    tw_write_rows(it, panel, TW_ATTENTION_LSE, (tw_interval){0, 1}, tw_by_rows(panel->high, 1));
}

void tw_attend(tw_attender *it, tw_interval rows) {
    const tw_interval seen = tw_open_panels(it, rows);
    tw_panel *const end = it->panels + it->panel_count;
    for (tw_panel *panel = it->panels; panel < end; panel++) start(it, panel);
    for (int64_t first = seen.begin; first < seen.end; first += TW_STEP) {
        const tw_interval step = {first, tw_min(first + TW_STEP, seen.end)};
        const tw_matrix k = keys_for(it, TW_ATTENTION_K, step), v = keys_for(it, TW_ATTENTION_V, step);
        for (tw_panel *panel = it->panels; panel < end; panel++) {
            if (!tw_meet(it, panel, step)) continue;
            const int64_t skipped = it->scores.first - first;
            (is_narrow(panel) ? step_narrow : step_wide)(it, panel, from_row(k, skipped), from_row(v, skipped));
        }
    }
    for (tw_panel *panel = it->panels; panel < end; panel++) finish(it, panel);
}
