/* Attention's gradients. With P = exp(logits - LSE), and DELTA the dot product of a query's output and its gradient:
 *
 *     dS = P * (dO V^T - DELTA)        dQ = scale dS K        dK = scale dS^T Q        dV = P^T dO
 *
 * No sum crosses blocks, so every run gives the same bits: one launch owns queries and makes dQ, and another owns keys
 * (OF_KEYS) and makes dK and dV. They are one kernel, since the second works on the transposes:
 *
 *                OWNED   OWNED_2   STREAMED   STREAMED_2   GRADIENT   GRADIENT_2
 *     queries    Q       dO        K          V            dQ
 *     keys       K       V         Q          dO           dK         dV
 *
 *     S = OWNED STREAMED^T      DP = OWNED_2 STREAMED_2^T      GRADIENT += dS STREAMED      GRADIENT_2 += P STREAMED_2
 *
 * Wide heads leave registers for one gradient a launch. attention_delta.c has written each query's STATISTICS. */
#include "attention/logits.h"
#include "attention/stream.h"

/* A key's gradient sums over its group's heads. */
TW_DEVICE int streamed_heads(const tw_args *args) { return OF_KEYS ? args->group : 1; }

#define EACH_STEP(w, h, step) \
    TW_NO_UNROLL \
    for (int h = w.head * streamed_heads(args); h < (w.head + 1) * streamed_heads(args); h++) TW_NO_UNROLL \
    for (int step = w.begin; step < w.end; step += STEP)

TW_DEVICE tw_point owned_corner(const tw_args *args, work w, int row) {
    return OF_KEYS ? key_corner(args, w, w.head, row) : query_corner(args, w, w.head, row);
}

TW_DEVICE void load(const tw_args *args) {
    tw_cursor owned = tw_producer(TILES, LOAD), streamed = tw_producer(STEPS, LOAD);
    EACH_WORK(w) {
        if (w.begin >= w.end) continue;
        tw_enter(&owned);
        TW_NO_UNROLL
        for (int copy = 0; copy < MATH.copies; copy++) {
            const tw_point corner = owned_corner(args, w, w.first_row + copy * tw_rows_of(S));
            tw_load(args, &owned, tw_nth(OWNED, copy), corner);
            if (MAKES_GRADIENT) tw_load(args, &owned, tw_nth(OWNED_2, copy), corner);
        }
        tw_leave(&owned);
        EACH_STEP(w, head, step) {
            const token_range tokens = OF_KEYS ? w.queries : w.keys;
            const tw_point corner =
                OF_KEYS ? query_corner(args, w, head, step) : key_corner(args, w, kv_head_of(args, w), step);
            tw_enter(&streamed);
            tw_load(args, &streamed, within_sequence(STREAMED, tokens), corner);
            tw_load(args, &streamed, within_sequence(STREAMED_2, tokens), corner);
            if (OF_KEYS) tw_load(args, &streamed, STREAMED_STATISTICS, corner);
            tw_leave(&streamed);
        }
    }
}

#if CLEANS
TW_DEVICE void clean(const tw_args *args) {
    tw_cursor streamed = tw_consumer(STEPS, CLEAN);
    EACH_WORK(w) EACH_STEP(w, head, step) {
        const tw_shared stage = tw_enter(&streamed);
        clean_tile(STREAMED, stage, w, step);
        clean_tile(STREAMED_2, stage, w, step);
        tw_leave(&streamed);
    }
}
#endif

/* The words of a query's STATISTICS. Its LSE is in powers of two, unless the kernel MODIFIES scores. */
enum { LSE_WORD, DELTA_WORD, HASH_WORD };

typedef struct {
    tw_bytes of_line[TW_MOST_VALUES];
} statistics;

TW_DEVICE void read_own_statistics(const tw_args *args, work w, const tw_values *s, statistics *queries) {
    TW_EACH_ROW(S, r) {
        const tw_place from =
            tw_locate_point(args, STATISTICS, owned_corner(args, w, own_first_row(w) + tw_row_at(S, s, r)));
        queries->of_line[r] = tw_read_global(from.at, 16, from.valid);
    }
}

TW_DEVICE void read_streamed_statistics(tw_shared stage, const tw_values *s, statistics *queries) {
    TW_EACH_COLUMN(S, c) {
        const tw_shared from = tw_element_at(tw_in(STREAMED_STATISTICS, stage), tw_column_at(S, s, c), 0);
        queries->of_line[c] = tw_read_shared(from, HAS_DROPOUT ? 16 : 8);
    }
}

/* Turns S into the weights that were kept, and DP into dS. */
TW_DEVICE void differentiate(const tw_args *args, work w, int head, int step, const statistics *queries, tw_values *s,
                             tw_values *dp) {
    tw_values slopes = *dp;
    TW_EACH(S, i) {
        const place at = place_of_value(w, s, i, head, step);
        const tw_bytes query = queries->of_line[OF_KEYS ? tw_column_of(S, i) : tw_row_of(S, i)];
        const float lse = tw_bits_f32(query.word[LSE_WORD]);
        const float p = tw_exp2(MODIFIES ? (logit_of(args, w, at, s->at[i] * args->scale, &slopes.at[i]) - lse) * LOG2_E
                                         : tw_fma(s->at[i], args->scale * LOG2_E, -lse));
        const float kept = !HAS_DROPOUT ? 1 : is_kept(args, query.word[HASH_WORD], at.key) ? args->kept_scale : 0;
        s->at[i] = p * kept;
        dp->at[i] = MODIFIES && p == 0 ? 0 : p * (dp->at[i] * kept - tw_bits_f32(query.word[DELTA_WORD]));
    }
    if (MAKES_GRADIENT_2) hide(w, step, s, 0);
    if (MAKES_GRADIENT) hide(w, step, dp, 0);
    TW_EACH(S, i) {
        const place at = place_of_value(w, s, i, head, step);
        const tw_index index[4] = {w.sequence, at.head, at.query, at.key};
        if (WRITES_DMASK) tw_write(args, DMASK, index, dp->at[i]);
        if (HAS_SOFTCAP && dp->at[i] != 0) dp->at[i] *= slopes.at[i];
    }
}

/* Keys past their sequence's length may hold anything, and get zeros. */
TW_DEVICE void store_gradient(const tw_args *args, work w, tw_tile tile, tw_sums sums, tw_values *values, float scale) {
    const tw_point corner = owned_corner(args, w, own_first_row(w));
    tw_take(sums, values, 0);
    TW_EACH(sums, i) {
        const bool is_unused =
            OF_KEYS && HAS_KV_LENGTHS && own_first_row(w) + tw_value_cell(sums, values, i).row >= w.keys.count;
        values->at[i] = is_unused ? 0 : values->at[i] * scale;
    }
    tw_store(args, tile.is_clipped ? tw_until_row(tile, owned_corner(args, w, w.rows).row) : tile, sums, values,
             corner);
}

TW_DEVICE void compute(const tw_args *args) {
    tw_cursor owned = tw_consumer(TILES, MATH), streamed = tw_consumer(STEPS, MATH);
    tw_values s, dp, gradient, gradient_2;
    tw_open_values(S, &s);
    tw_open_values(DP, &dp);
    EACH_WORK(w) {
        statistics queries;
        tw_open_values(G, &gradient);
        tw_open_values(G_2, &gradient_2);
        if (!OF_KEYS) read_own_statistics(args, w, &s, &queries);
        const tw_shared tiles = w.begin < w.end ? tw_enter(&owned) : 0;
        EACH_STEP(w, head, step) {
            const tw_shared stage = tw_enter(&streamed);
            tw_fragments p, ds;
            tw_multiply(SCORE, &s, tw_in(tw_nth(OWNED, tw_copy(MATH)), tiles), tw_in(STREAMED, stage), false);
            if (MAKES_GRADIENT)
                tw_multiply(PULL, &dp, tw_in(tw_nth(OWNED_2, tw_copy(MATH)), tiles), tw_in(STREAMED_2, stage), false);
            tw_take(S, &s, 0);
            tw_take(DP, &dp, 0);
            if (OF_KEYS) read_streamed_statistics(stage, &s, &queries);
            differentiate(args, w, head, step, &queries, &s, &dp);
            if (MAKES_GRADIENT_2) tw_round(MIX_2, S, &s, &p);
            if (MAKES_GRADIENT) tw_round(MIX, DP, &dp, &ds);
            if (MAKES_GRADIENT_2)
                tw_multiply_rounded(MIX_2, &gradient_2, &p, tw_transposed(tw_in(STREAMED_2, stage)), true);
            if (MAKES_GRADIENT) tw_multiply_rounded(MIX, &gradient, &ds, tw_transposed(tw_in(STREAMED, stage)), true);
            if (MAKES_GRADIENT_2) tw_take(G_2, &gradient_2, 0), tw_give(G_2, &gradient_2);
            if (MAKES_GRADIENT) tw_take(G, &gradient, 0), tw_give(G, &gradient);
            tw_leave(&streamed);
        }
        if (w.begin < w.end) tw_leave(&owned);
        if (MAKES_GRADIENT) store_gradient(args, w, GRADIENT, G, &gradient, args->scale);
        if (MAKES_GRADIENT_2) store_gradient(args, w, GRADIENT_2, G_2, &gradient_2, 1);
    }
}

TW_KERNEL(attention_backward) {
    tw_follow_predecessor();
    if (tw_become(MATH)) {
        compute(args);
    } else if (tw_become(MOVE)) {
        if (tw_become(LOAD)) load(args);
#if CLEANS
        if (tw_become(CLEAN)) clean(args);
#endif
    }
}
