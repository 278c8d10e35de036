/* FlashAttention's forward pass: OUT = softmax(scale * Q K^T) V, over tensors of (batch, head, token, channel).
 *
 * A block keeps one tile of queries, and the keys and values stream past it. The scores S never leave the registers.
 * Each step starts two multiplies, this tile's Q K^T and the last one's P V, and the softmax runs under the second. */
#include "tile/api.h"

typedef struct {
    tw_point origin; /* of the queries */
    int keys;        /* that any of them sees */
} block_work;

/* Causal tiles grow with their row, so the longest go first. */
TW_DEVICE block_work work_of(const tw_args *args) {
    const int rows = tw_rows_of(S), tiles = ((int)args->tokens + rows - 1) / rows;
    const int row = (tiles - 1 - tw_block() % tiles) * rows;
    const block_work work = {tw_point_at(tw_block() / tiles, row, 0),
                             CAUSAL ? tw_least(row + rows, (int)args->tokens) : (int)args->tokens};
    return work;
}

TW_DEVICE void load_tile(const tw_args *args, tw_cursor *ring, tw_tile tile, tw_point corner) {
    tw_enter(ring);
    tw_load(args, ring, tile, corner);
    tw_leave(ring);
}

TW_DEVICE void load(const tw_args *args, block_work work) {
    tw_cursor queries = tw_producer(QUERIES, LOAD), keys = tw_producer(KEYS, LOAD), values = tw_producer(VALUES, LOAD);
    load_tile(args, &queries, Q, work.origin);
    for (int key = 0; key < work.keys; key += tw_columns_of(S)) {
        load_tile(args, &keys, K, tw_point_at(work.origin.batch, key, 0));
        load_tile(args, &values, V, tw_point_at(work.origin.batch, key, 0));
    }
}

/* For each query: its highest score so far, this thread's share of the sum of exponentials, and the factor by which
 * the newest scores have made the older ones fade. */
typedef struct {
    tw_line high, total, fade;
} online_softmax;

/* Turns the scores of the keys from `key` on into weights. */
TW_DEVICE void weigh(const tw_args *args, block_work work, int key, tw_values *s, online_softmax *rows) {
    const float scale = args->scale * 1.44269504f; /* positive; exp2 is the cheap exponential */
    if (CAUSAL) tw_mask(S, s, -TW_FAR, (int)work.origin.row - key, -TW_INFINITY);
    if (!CAUSAL) tw_mask_columns(S, s, work.keys - key, -TW_INFINITY);
    TW_EACH_ROW(S, r) rows->fade.at[r] = rows->high.at[r];
    tw_fold_rows(S, s, TW_MAX, &rows->high);
    tw_join_rows(S, s, TW_MAX, &rows->high);
    TW_EACH_ROW(S, r) rows->total.at[r] *= rows->fade.at[r] = tw_exp2(scale * (rows->fade.at[r] - rows->high.at[r]));
    TW_EACH(S, i) s->at[i] = tw_exp2(tw_fma(s->at[i], scale, -scale * rows->high.at[tw_row_of(S, i)]));
    tw_fold_rows(S, s, TW_SUM, &rows->total);
}

TW_DEVICE void attend(const tw_args *args, block_work work) {
    tw_cursor queries = tw_consumer(QUERIES, MATH), keys = tw_consumer(KEYS, MATH), values = tw_consumer(VALUES, MATH);
    tw_values s, o;
    tw_fragments p;
    online_softmax rows;
    tw_open_values(S, &s);
    tw_open_values(O, &o);
    TW_EACH_ROW(S, r) rows.high.at[r] = -TW_INFINITY, rows.total.at[r] = 0;

    const tw_operand q = tw_in(Q, tw_enter(&queries));
    tw_multiply(SCORE, &s, q, tw_in(K, tw_enter(&keys)), false);
    tw_take(S, &s, 0);
    tw_leave(&keys);
    weigh(args, work, 0, &s, &rows);
    tw_round(MIX, S, &s, &p);

    TW_NO_UNROLL
    for (int key = tw_columns_of(S); key < work.keys; key += tw_columns_of(S)) {
        tw_multiply(SCORE, &s, q, tw_in(K, tw_enter(&keys)), false);
        tw_multiply_rounded(MIX, &o, &p, tw_transposed(tw_in(V, tw_enter(&values))), true);
        tw_take(S, &s, 1);
        tw_leave(&keys);
        weigh(args, work, key, &s, &rows);
        tw_take(O, &o, 0);
        tw_leave(&values);
        TW_EACH(O, i) o.at[i] *= rows.fade.at[tw_row_of(O, i)];
        tw_give(O, &o);
        tw_round(MIX, S, &s, &p);
    }

    tw_multiply_rounded(MIX, &o, &p, tw_transposed(tw_in(V, tw_enter(&values))), true);
    tw_join_rows(S, &s, TW_SUM, &rows.total);
    tw_take(O, &o, 0);
    TW_EACH(O, i) o.at[i] *= tw_reciprocal(rows.total.at[tw_row_of(O, i)]);
    tw_store(args, OUT, O, &o, work.origin);
}

TW_KERNEL(attention) {
    if (tw_become(MATH))
        attend(args, work_of(args));
    else if (tw_become(LOAD))
        load(args, work_of(args));
}
