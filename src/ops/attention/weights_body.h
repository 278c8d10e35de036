/* The body of cpu.h's tw_weight_kernels, compiled for each level. Each works down one vector of rows at a time. */
#include "cpu/lookahead.h"
#include "cpu/simd/functions.h"
#include "ops/attention/cpu.h"

#define TW_DEVICE TW_INLINE
#include "../../../kernels/attention/dropout.h"

/* Runs the statement after it for each key `j`, whose vector of rows from `lane` is `at` in the matrices. */
#define EACH_KEY(scores, lane) for (int64_t j = 0, at = (lane); j < (scores)->keys; j++, at += TW_PANEL)

static void cap(const tw_scores *scores, int64_t lane) {
    const float bound = (float)scores->attention->softcap, inverse = 1 / bound;
    EACH_KEY(scores, lane) {
        const tw_f32s share = hyperbolic_tangent_f32(tw_load(scores->logits + at) * inverse);
        tw_store(scores->logits + at, share * bound);
        if (scores->slopes) tw_store(scores->slopes + at, tw_select(tw_is_nan(share), tw_splat(0), 1 - share * share));
    }
}

/* What is hidden becomes minus infinity, even if it was NaN. */
static void make_logits(const tw_scores *scores, const tw_panel *panel, int64_t lane) {
    const tw_attention *attention = scores->attention;
    const tw_f32s hidden = tw_splat(-INFINITY);
    const tw_i32s past_diagonal = (int32_t)scores->first - (tw_i32s)tw_load(panel->diagonals + lane);
    const tw_dtype mask_type = attention->tensors[TW_ATTENTION_MASK].dtype;
    float *logits = scores->logits;
    if (attention->softcap != 0) cap(scores, lane);
    if (tw_attention_has(attention, TW_ATTENTION_ALIBI_SLOPES)) EACH_KEY(scores, lane) {
            const tw_f32s distance = tw_abs(__builtin_convertvector(past_diagonal + (int32_t)j, tw_f32s));
            tw_store(logits + at, tw_fma(-distance, tw_load(panel->slopes + lane), tw_load(logits + at)));
        }
    if (mask_type) EACH_KEY(scores, lane) {
            const tw_f32s entry = tw_load(scores->mask + at), logit = tw_load(logits + at);
            tw_store(logits + at, mask_type == TW_I8 ? tw_select(entry == 0, hidden, logit)
                                                     : tw_select(entry == hidden, hidden, logit + entry));
        }

    const int32_t left = (int32_t)attention->left, right = (int32_t)attention->right;
    if (past_diagonal[0] + scores->keys - 1 <= right && past_diagonal[TW_LANES - 1] >= -left) return;
    EACH_KEY(scores, lane) {
        const tw_i32s offset = past_diagonal + (int32_t)j;
        tw_store(logits + at, tw_select((offset > right) | (offset < -left), hidden, tw_load(logits + at)));
    }
}

/* What dropout multiplies a key's weights by. */
TW_INLINE tw_f32s kept(const tw_attention *attention, const uint32_t *hashes, int64_t key) {
    uint32_t bits[TW_LANES];
    for (int i = 0; i < TW_LANES; i++) bits[i] = hash_of_weight(hashes[i], (unsigned)key);
    return tw_select((tw_u32s)tw_load(bits) >= tw_dropout_threshold(attention),
                     tw_splat((float)(1 / (1 - attention->dropout))), tw_splat(0));
}

static void weigh(const tw_scores *given, tw_panel *panel) {
    const tw_scores own = *given, *scores = &own; /* which no store can alias */
    float *logits = scores->logits;
    for (int64_t lane = 0; lane < panel->rows; lane += TW_LANES) {
        make_logits(given, panel, lane);
        const tw_f32s before = tw_load(panel->high + lane);
        tw_f32s highs[4] = {before, before, before, before}, total = {0};
        for (int64_t j = 0; j < scores->keys; j += 4) {
            TW_UNROLL
            for (int i = 0; i < 4; i++)
                highs[i] = tw_greater(tw_load(logits + tw_min(j + i, scores->keys - 1) * TW_PANEL + lane), highs[i]);
        }
        const tw_f32s high = tw_greater(tw_greater(highs[0], highs[1]), tw_greater(highs[2], highs[3]));
        const tw_f32s base = tw_select(high == -INFINITY, tw_splat(0), high), fade = tw_exp(before - base);
        EACH_KEY(scores, lane) {
            const tw_f32s weight = tw_finite_exp(tw_load(logits + at) - base);
            tw_store(logits + at, weight);
            total += weight;
        }
        tw_store(panel->high + lane, high);
        tw_store(panel->fade + lane, fade);
        tw_store(panel->total + lane, tw_fma(tw_load(panel->total + lane), fade, total));
        if (scores->attention->dropout > 0) EACH_KEY(scores, lane)
        tw_store(logits + at, tw_load(logits + at) * kept(scores->attention, panel->hashes + lane, scores->first + j));
    }
}

static void differentiate(const tw_scores *given, const tw_panel *panel) {
    const tw_scores own = *given, *scores = &own;
    const bool drops = scores->attention->dropout > 0;
    for (int64_t lane = 0; lane < panel->rows; lane += TW_LANES) {
        make_logits(given, panel, lane);
        const tw_f32s lse = tw_load(panel->high + lane), delta = tw_load(panel->delta + lane);
        const tw_f32s base = tw_select(lse == -INFINITY, tw_splat(INFINITY), lse);
        EACH_KEY(scores, lane) {
            const tw_f32s logit = tw_load(scores->logits + at), weight = tw_exp(logit - base);
            const tw_f32s factor =
                drops ? kept(scores->attention, panel->hashes + lane, scores->first + j) : tw_splat(1);
            const tw_f32s gradient = weight * tw_fma(tw_load(scores->pulls + at), factor, -delta);
            tw_store(scores->logits + at, tw_select(logit == -INFINITY, tw_splat(0), weight * factor));
            tw_store(scores->pulls + at, tw_select(logit == -INFINITY, tw_splat(0), gradient));
        }
    }
}

static void scale(float *matrix, int64_t lines, int64_t lanes, const float *factors, int64_t factor_pitch) {
    for (int64_t i = 0; i < lines; i++, matrix += TW_PANEL, factors += factor_pitch)
        for (int64_t lane = 0; lane < lanes; lane += TW_LANES)
            tw_store(matrix + lane, tw_load(matrix + lane) * tw_load(factors + lane));
}

static void stretch(float *values, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i += TW_LANES) tw_store(values + i, tw_load(values + i) * factor);
}

static void find_deltas(tw_panel *panel, int64_t channels) {
    for (int64_t lane = 0; lane < panel->rows; lane += TW_LANES) {
        tw_f32s delta = {0};
        for (int64_t at = lane; at < channels * TW_PANEL; at += TW_PANEL)
            delta = tw_fma(tw_load(panel->sums + at), tw_load(panel->dout_lanes + at), delta);
        tw_store(panel->delta + lane, delta);
    }
}

/* ---- Few rows ---- */

typedef float quarter __attribute__((vector_size(16)));

TW_INLINE float sum_of_lanes(tw_f32s vector) {
    quarter parts[TW_LANES / 4];
    memcpy(parts, &vector, sizeof vector);
    TW_UNROLL
    for (int i = 1; i < TW_LANES / 4; i++) parts[0] += parts[i];
    return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

static bool is_finite(tw_matrix matrix, int64_t rows, int64_t columns) {
    tw_f32s zeros = {0};
    for (const float *row = matrix.data; rows-- > 0; row += matrix.row_stride) {
        tw_f32s own = {0};
        int64_t c = 0;
        for (; c + TW_LANES <= columns; c += TW_LANES) own = tw_fma(tw_load(row + c), tw_splat(0), own);
        zeros += c < columns ? tw_fma(tw_load_part(row + c, (int)(columns - c)), tw_splat(0), own) : own;
    }
    return sum_of_lanes(zeros) == 0;
}

TW_INLINE void dot_rows(const int rows, const float *q, int64_t pitch, const float *key, int64_t channels,
                        float *scores) {
    tw_f32s sums[4] = {0};
    int64_t c = 0;
    for (; c + TW_LANES <= channels; c += TW_LANES) {
        TW_UNROLL
        for (int r = 0; r < rows; r++) sums[r] = tw_fma(tw_load(q + r * pitch + c), tw_load(key + c), sums[r]);
    }
    const int rest = (int)(channels - c);
    TW_UNROLL
    for (int r = 0; r < rows; r++) {
        if (rest) sums[r] = tw_fma(tw_load_part(q + r * pitch + c, rest), tw_load_part(key + c, rest), sums[r]);
        scores[r] = sum_of_lanes(sums[r]);
    }
}

TW_INLINE void fetch_row(tw_matrix matrix, int64_t row, int64_t columns) {
    const uintptr_t start = (uintptr_t)matrix.data + (uintptr_t)(row * matrix.row_stride) * sizeof(float);
    for (int64_t c = 0; c < columns; c += TW_LINE_FLOATS) tw_prefetch_line(start + (uintptr_t)c * sizeof(float));
}

static void score_few(const tw_scores *scores, const tw_panel *panel, int64_t pitch, tw_matrix k, tw_matrix v) {
    const int64_t channels = scores->attention->head_dim;
    EACH_KEY(scores, 0) {
        const float *key = (const float *)k.data + j * k.row_stride;
        fetch_row(v, j, scores->attention->v_head_dim);
        memset(scores->logits + at, 0, TW_LINE_FLOATS * sizeof(float));
        int64_t r = 0;
        for (; r + 4 <= panel->rows; r += 4)
            dot_rows(4, panel->q + r * pitch, pitch, key, channels, scores->logits + at + r);
        for (; r < panel->rows; r++) dot_rows(1, panel->q + r * pitch, pitch, key, channels, scores->logits + at + r);
    }
}

enum { MIX_VECTORS = TW_VECTOR_REGISTERS / 8, MIX_WIDTH = MIX_VECTORS * TW_LANES };

/* Adds to `width` channels from `c` of rows from `r`, and fetches the same channels of `ahead`. */
TW_INLINE void mix_rows(const int rows, const int64_t width, const tw_scores *scores, int64_t r, int64_t c, tw_matrix v,
                        tw_matrix ahead, float *out, int64_t pitch) {
    tw_f32s sums[4][MIX_VECTORS] = {0};
    ahead.data = (float *)ahead.data + c;
    EACH_KEY(scores, r) {
        if (r == 0) fetch_row(ahead, j, width);
        TW_UNROLL
        for (int64_t n = 0; n < MIX_VECTORS; n++) {
            if (n * TW_LANES >= width) break;
            const float *from = (const float *)v.data + j * v.row_stride + c + n * TW_LANES;
            const tw_f32s value =
                (n + 1) * TW_LANES <= width ? tw_load(from) : tw_load_part(from, (int)(width - n * TW_LANES));
            TW_UNROLL
            for (int i = 0; i < rows; i++) sums[i][n] = tw_fma(tw_splat(scores->logits[at + i]), value, sums[i][n]);
        }
    }
    TW_UNROLL
    for (int i = 0; i < rows; i++) {
        float *to = out + (r + i) * pitch + c;
        TW_UNROLL
        for (int64_t n = 0; n < MIX_VECTORS; n++)
            if (n * TW_LANES < width) tw_store(to + n * TW_LANES, tw_load(to + n * TW_LANES) + sums[i][n]);
    }
}

static void mix_few(const tw_scores *scores, tw_panel *panel, int64_t pitch, tw_matrix k, tw_matrix v) {
    const int64_t channels = scores->attention->v_head_dim;
    k.data = (float *)k.data + (scores->first + scores->keys < panel->end ? scores->keys * k.row_stride : 0);
    for (int64_t r = 0, rows; r < panel->rows; r += rows) {
        rows = r + 4 <= panel->rows ? 4 : 1;
        for (int64_t c = 0; c < channels; c += MIX_WIDTH) {
            const bool is_whole = c + MIX_WIDTH <= channels;
            if (rows == 4 && is_whole) mix_rows(4, MIX_WIDTH, scores, r, c, v, k, panel->sums, pitch);
            if (rows == 4 && !is_whole) mix_rows(4, channels - c, scores, r, c, v, k, panel->sums, pitch);
            if (rows == 1 && is_whole) mix_rows(1, MIX_WIDTH, scores, r, c, v, k, panel->sums, pitch);
            if (rows == 1 && !is_whole) mix_rows(1, channels - c, scores, r, c, v, k, panel->sums, pitch);
        }
    }
}

const tw_weight_kernels TW_AT_LEVEL(tw_weight_kernels) = {weigh,       differentiate, score_few, mix_few,
                                                          find_deltas, scale,         stretch,   is_finite};
