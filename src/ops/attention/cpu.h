/* Attention on the CPU. The queries of the heads that share a key head are *rows*: row r is head r % group of token
 * r / group. A *panel* of rows lies along the vectors' lanes, so scores are (key, row), softmax needs no sum across
 * lanes, and k and v are never transposed. Keys pass a few panels in *steps*.
 *
 * Panels and steps lie on a fixed grid and meet in order, so how the work is shared out changes no bit. */
#ifndef TW_OPS_ATTENTION_CPU_H
#define TW_OPS_ATTENTION_CPU_H

#include "cpu/level.h"
#include "cpu/matrix.h"
#include "ops/attention/host.h"

enum { TW_PANEL = 64, TW_MOST_PANELS = 8, TW_FEW_ROWS = 8, TW_STEP = 96, TW_LINE_FLOATS = 16 };

typedef struct tw_panel {
    _Alignas(TW_LINE_FLOATS * sizeof(float)) int32_t diagonals[TW_PANEL]; /* the key that each row lines up with */
    uint32_t hashes[TW_PANEL];
    float slopes[TW_PANEL];
    float high[TW_PANEL];                  /* what weights are relative to: the greatest logit so far, or the LSE */
    float total[TW_PANEL], fade[TW_PANEL]; /* their sum, and by what the last step has shrunk the earlier ones */
    float delta[TW_PANEL];                 /* the dot product of the output and its gradient */

    int64_t first, rows, lanes;         /* the last is `rows` in whole cache lines */
    int64_t begin, end;                 /* the keys that any row sees */
    float *q, *dout;                    /* (row, channel); q is scaled */
    float *q_lanes, *dout_lanes, *sums; /* (channel, row) */
} tw_panel;

/* Where a panel meets a step. The matrices are (key, row). */
typedef struct tw_scores {
    const tw_attention *attention;
    int64_t first, keys;
    float *logits, *mask;
    float *pulls, *slopes; /* of the gradient: dout v^T, and softcap's derivative */
} tw_scores;

typedef struct tw_weight_kernels {
    /* Turns scores into weights, and updates the panel's running softmax. */
    void (*weigh)(const tw_scores *scores, tw_panel *panel);

    /* Turns scores into the weights that were kept, and pulls into the gradient of the logits. */
    void (*differentiate)(const tw_scores *scores, const tw_panel *panel);

    /* The two products for a panel of few rows, along the channels. Each fetches what the other reads next. */
    void (*score_few)(const tw_scores *scores, const tw_panel *panel, int64_t pitch, tw_matrix k, tw_matrix v);
    void (*mix_few)(const tw_scores *scores, tw_panel *panel, int64_t pitch, tw_matrix k, tw_matrix v);

    /* From the output, which is in `sums`, and `dout_lanes`. */
    void (*find_deltas)(tw_panel *panel, int64_t channels);

    /* Multiplies lines of a panel's lanes by lines of factors. */
    void (*scale)(float *matrix, int64_t lines, int64_t lanes, const float *factors, int64_t factor_pitch);

    /* Multiplies `count` values, rounded up to whole vectors. */
    void (*stretch)(float *values, int64_t count, float factor);

    /* Of f32, with a column stride of one. */
    bool (*is_finite)(tw_matrix matrix, int64_t rows, int64_t columns);
} tw_weight_kernels;

TW_DECLARE_LEVELS(tw_weight_kernels, tw_weight_kernels);

/* One thread's memory, and the sequence and key head that it works on. */
typedef struct tw_attender {
    tw_panel panels[TW_MOST_PANELS];
    int panel_count;
    const tw_attention_call *call;
    tw_sequence sequence;
    int64_t kv_head, group;
    int64_t pitch; /* of whatever has channels as its columns */
    tw_scores scores;
    float *k, *v;   /* a step's */
    float *spare;   /* a panel's rows of channels, or of a step's keys */
    float *dk, *dv; /* of the keys that it owns */
} tw_attender;

typedef struct tw_interval {
    int64_t begin, end;
} tw_interval;

/* As many as stay in the second-level cache. */
static inline int64_t tw_panels_at_once(const tw_attention *attention) {
    return TW_MOST_PANELS / (attention->is_backward ? 2 : 1);
}

static inline tw_matrix tw_by_rows(float *data, int64_t pitch) { return (tw_matrix){data, TW_F32, pitch, 1}; }
static inline tw_matrix tw_by_columns(float *data, int64_t pitch) { return (tw_matrix){data, TW_F32, 1, pitch}; }

/* ---- cpu_panel.c ---- */

/* Takes up to tw_panels_at_once panels from the front of `rows`, with their queries. Returns the keys that they see. */
tw_interval tw_open_panels(tw_attender *it, tw_interval rows);

/* Copies between a panel's rows in `own` and `columns` of a tensor of the queries' side, in the direction of its use.
 */
void tw_read_rows(const tw_attender *it, const tw_panel *panel, tw_attention_role role, tw_interval columns,
                  tw_matrix own);
void tw_write_rows(const tw_attender *it, const tw_panel *panel, tw_attention_role role, tw_interval columns,
                   tw_matrix own);

/* (row, channel) to (channel, row), with zeros in the spare lanes. */
void tw_lay_along_lanes(const tw_panel *panel, int64_t channels, float *lanes, tw_matrix rows);

/* Keys of k or of v as they lie in memory, unless they are in pages. */
tw_matrix tw_keys_in_place(const tw_attender *it, tw_attention_role role, int64_t first);

/* The same in f32, in the attender's memory. */
tw_matrix tw_stage_keys(const tw_attender *it, tw_attention_role role, tw_interval keys);

/* Sets `scores` to the part of a step that the panel sees, with its mask. False if that is none. */
bool tw_meet(tw_attender *it, const tw_panel *panel, tw_interval step);

/* One of the products that weigh vectors of channels: sums (own, channel) += weights * terms (other, channel). The own
 * side is the panel's rows, or the step's keys. */
typedef struct tw_mix {
    const float *weights; /* (key, row) */
    tw_matrix terms, sums;
    int64_t channels;
    bool is_of_keys;
} tw_mix;

/* A hidden pair's weight of zero would pass on a term that is not finite. Where that may happen, this makes the product
 * from the visible pairs, one at a time. Otherwise it returns false, and leaves it to a faster way. */
bool tw_mix_exactly(const tw_attender *it, const tw_panel *panel, tw_mix mix);

/* ---- The passes, for some of the attender's rows ---- */

void tw_attend(tw_attender *it, tw_interval rows);

/* Writes dq of the rows if asked, which needs all keys. Writes dk and dv of the keys if asked, which needs all rows. */
void tw_attend_backward(tw_attender *it, tw_interval rows, tw_interval keys, bool makes_dq, bool makes_dkv);

void tw_sum_sink_gradient(const tw_attention_call *call, int64_t head);

#endif
