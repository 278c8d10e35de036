/* Between the caller's tensors and an attender's panels and steps. */
#include "core/integer.h"
#include "ops/attention/cpu.h"

#include <math.h>
#include <string.h>

#define TW_DEVICE static inline
#include "../../../kernels/attention/dropout.h"

/* Each head's rows are one matrix. */
static void copy_rows(const tw_attender *it, const tw_panel *panel, tw_attention_role role, tw_interval columns,
                      tw_matrix own, bool writes) {
    const tw_tensor *tensor = &it->call->attention->tensors[role];
    const tw_tokens *queries = &it->sequence.queries;
    const bool is_head_major = role == TW_ATTENTION_LSE || role == TW_ATTENTION_MASK || role == TW_ATTENTION_DMASK;
    for (int64_t r = 0; r < tw_min(it->group, panel->rows); r++) {
        const int64_t token = queries->begin + (panel->first + r) / it->group,
                      head = it->kv_head * it->group + (panel->first + r) % it->group;
        void *data = tw_attention_at(it->call, role, queries->row, is_head_major ? head : token,
                                     is_head_major ? token : head, columns.begin);
        const tw_matrix theirs = {data, tensor->dtype, tensor->strides[is_head_major ? 2 : 1], tensor->strides[3]};
        const tw_matrix ours = {(float *)own.data + r * own.row_stride, TW_F32, own.row_stride * it->group,
                                own.column_stride};
        tw_matrix_copy(tw_ceil_div(panel->rows - r, it->group), columns.end - columns.begin, writes ? theirs : ours,
                       writes ? ours : theirs);
    }
}

void tw_read_rows(const tw_attender *it, const tw_panel *panel, tw_attention_role role, tw_interval columns,
                  tw_matrix own) {
    copy_rows(it, panel, role, columns, own, false);
}

void tw_write_rows(const tw_attender *it, const tw_panel *panel, tw_attention_role role, tw_interval columns,
                   tw_matrix own) {
    copy_rows(it, panel, role, columns, own, true);
}

void tw_lay_along_lanes(const tw_panel *panel, int64_t channels, float *lanes, tw_matrix rows) {
    for (int64_t c = 0; c < channels && panel->rows < panel->lanes; c++)
        memset(lanes + c * TW_PANEL + panel->lanes - TW_LINE_FLOATS, 0, TW_LINE_FLOATS * sizeof *lanes);
    tw_matrix_copy(panel->rows, channels, tw_by_columns(lanes, TW_PANEL), rows);
}

/* Spare lanes repeat the last row's place. */
static void place_rows(const tw_attender *it, tw_panel *panel) {
    const tw_attention_call *call = it->call;
    const tw_attention *attention = call->attention;
    const tw_sequence *sequence = &it->sequence;
    int64_t token = panel->first / it->group, member = panel->first % it->group;
    for (int64_t r = 0; r < panel->lanes; r++) {
        const int64_t head = it->kv_head * it->group + member;
        panel->diagonals[r] = (int32_t)(token + sequence->diagonal);
        if (attention->dropout > 0)
            panel->hashes[r] =
                hash_of_query(call->seed, (unsigned)(sequence->number * attention->heads + head), (unsigned)token);
        if (call->data[TW_ATTENTION_ALIBI_SLOPES] && sequence->used)
            panel->slopes[r] = (float)tw_attention_read(call, TW_ATTENTION_ALIBI_SLOPES, sequence->number, head, 0);
        if (r + 1 < panel->rows && ++member == it->group) member = 0, token++;
    }
    panel->begin = tw_max(panel->diagonals[0] - attention->left, 0);
    panel->end = tw_min(panel->diagonals[panel->rows - 1] + attention->right + 1, sequence->used);
}

tw_interval tw_open_panels(tw_attender *it, tw_interval rows) {
    const tw_attention *attention = it->call->attention;
    const int64_t channels = attention->head_dim;
    const float scale =
        (float)(attention->scale * tw_attention_read(it->call, TW_ATTENTION_K_SCALES, it->kv_head, 0, 1));
    it->panel_count = (int)tw_min(tw_ceil_div(rows.end - rows.begin, TW_PANEL), tw_panels_at_once(attention));
    for (int i = 0; i < it->panel_count; i++) {
        tw_panel *panel = &it->panels[i];
        panel->first = rows.begin + (int64_t)i * TW_PANEL;
        panel->rows = tw_min(rows.end - panel->first, TW_PANEL);
        panel->lanes = tw_round_up(panel->rows, TW_LINE_FLOATS);
        place_rows(it, panel);
        tw_read_rows(it, panel, TW_ATTENTION_Q, (tw_interval){0, channels}, tw_by_rows(panel->q, it->pitch));
        for (int64_t r = 0; r < panel->rows; r++)
            TW_FOR_LEVEL(tw_weight_kernels)->stretch(panel->q + r * it->pitch, channels, scale);
        tw_lay_along_lanes(panel, channels, panel->q_lanes, tw_by_rows(panel->q, it->pitch));
    }
    return (tw_interval){it->panels[0].begin / TW_STEP * TW_STEP, it->panels[it->panel_count - 1].end};
}

tw_matrix tw_keys_in_place(const tw_attender *it, tw_attention_role role, int64_t first) {
    const tw_tensor *tensor = &it->call->attention->tensors[role];
    return (tw_matrix){tw_key_at(it->call, role, &it->sequence, first, it->kv_head), tensor->dtype, tensor->strides[1],
                       tensor->strides[3]};
}

tw_matrix tw_stage_keys(const tw_attender *it, tw_attention_role role, tw_interval keys) {
    const int64_t page = it->call->attention->page_size, channels = it->call->attention->tensors[role].extents[3];
    float *stage = role == TW_ATTENTION_K ? it->k : it->v, zero = 0;
    for (int64_t first = keys.begin, end; first < keys.end; first = end) {
        end = page ? tw_min(tw_round_up(first + 1, page), keys.end) : keys.end;
        const tw_matrix piece = tw_keys_in_place(it, role, first);
        tw_matrix_copy(end - first, channels, tw_by_rows(stage + (first - keys.begin) * it->pitch, it->pitch),
                       piece.data ? piece : (tw_matrix){&zero, TW_F32, 0, 0});
    }
    return tw_by_rows(stage, it->pitch);
}

bool tw_meet(tw_attender *it, const tw_panel *panel, tw_interval step) {
    const tw_interval seen = {tw_max(step.begin, panel->begin), tw_min(step.end, panel->end)};
    it->scores.first = seen.begin, it->scores.keys = seen.end - seen.begin;
    if (seen.begin >= seen.end) return false;
    if (!it->call->data[TW_ATTENTION_MASK]) return true;
    tw_read_rows(it, panel, TW_ATTENTION_MASK, seen, tw_by_rows(it->spare, TW_STEP));
    tw_lay_along_lanes(panel, it->scores.keys, it->scores.mask, tw_by_rows(it->spare, TW_STEP));
    return true;
}

static bool is_in_band(const tw_attender *it, const tw_panel *panel, int64_t row, int64_t key) {
    const int64_t past_diagonal = it->scores.first + key - panel->diagonals[row];
    return past_diagonal >= -it->call->attention->left && past_diagonal <= it->call->attention->right;
}

bool tw_mix_exactly(const tw_attender *it, const tw_panel *panel, tw_mix mix) {
    const tw_dtype mask_type = it->call->attention->tensors[TW_ATTENTION_MASK].dtype;
    const float hides = mask_type == TW_I8 ? 0 : -INFINITY;
    const int64_t keys = it->scores.keys;
    if (!mask_type && is_in_band(it, panel, 0, keys - 1) && is_in_band(it, panel, panel->rows - 1, 0)) return false;
    if (TW_FOR_LEVEL(tw_weight_kernels)->is_finite(mix.terms, mix.is_of_keys ? panel->rows : keys, mix.channels))
        return false;
    for (int64_t key = 0; key < keys; key++) {
        for (int64_t row = 0, at = key * TW_PANEL; row < panel->rows; row++, at++) {
            if (!is_in_band(it, panel, row, key) || (mask_type && it->scores.mask[at] == hides)) continue;
            const float *term = (const float *)mix.terms.data + (mix.is_of_keys ? row : key) * mix.terms.row_stride;
            float *sum = (float *)mix.sums.data + (mix.is_of_keys ? key : row) * mix.sums.row_stride;
            for (int64_t c = 0; c < mix.channels; c++) sum[c * mix.sums.column_stride] += mix.weights[at] * term[c];
        }
    }
    return true;
}
