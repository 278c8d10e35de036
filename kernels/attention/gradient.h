/* What the kernels of attention's gradients share. With P = exp(logits - LSE), and DELTA the dot product of a query's
 * output and its gradient:
 *
 *     dS = P * (dO V^T - DELTA)        dQ = scale dS K        dK = scale dS^T Q        dV = P^T dO
 *
 * A launch that owns keys (OF_KEYS) works on the transposes:
 *
 *                OWNED   OWNED_2   STREAMED   STREAMED_2   GRADIENT   GRADIENT_2
 *     queries    Q       dO        K          V            dQ
 *     keys       K       V         Q          dO           dK         dV
 *
 *     S = OWNED STREAMED^T      DP = OWNED_2 STREAMED_2^T      GRADIENT += dS STREAMED      GRADIENT_2 += P STREAMED_2
 *
 * attention_delta.c has written each query's STATISTICS. */
#ifndef TW_ATTENTION_GRADIENT_H
#define TW_ATTENTION_GRADIENT_H

#include "attention/crews.h"

/* From the last step to the first. Causal tiles of keys then start together, and find each other's steps in the cache.
 */
#define EACH_STEP(w, h, step) \
    TW_NO_UNROLL \
    for (int step = (w.end + STEP - 1) / STEP * STEP - STEP, h = w.head * streamed_heads(args); step >= w.begin; \
         next_step(args, w, &h, &step))

/* Heads run fastest. With a loop of their own, the compiler would keep a step's whole mask in registers. */
TW_DEVICE void next_step(const tw_args *args, work w, int *head, int *step) {
    const int is_last = *head + 1 == (w.head + 1) * streamed_heads(args);
    *head += 1 - is_last * streamed_heads(args), *step -= is_last * STEP;
}

TW_DEVICE tw_point owned_corner(const tw_args *args, work w, int row) {
    return OF_KEYS ? key_corner(args, w, kv_head_of(args, w), row) : query_corner(args, w, w.head, row);
}

/* Where the sequence's row 0 lies in GRADIENT, which has a head for each share. */
TW_DEVICE tw_point gradient_corner(const tw_args *args, work w) {
    const token_range tokens = OF_KEYS ? w.keys : w.queries;
    return tw_point_at((tw_index)tokens.row * args->owned_heads + w.head, tokens.begin, 0);
}

/* A kernel that IS_LEAN makes one gradient, and has room for one streamed tile. A step then takes two stages, and the
 * tile that the gradient's product reads comes last. */
enum { STEP_STAGES = 1 + IS_LEAN, STAGE = IS_LEAN && MAKES_GRADIENT, STAGE_2 = IS_LEAN && !MAKES_GRADIENT };

TW_DEVICE void load_item(const tw_args *args, work w, tw_cursor *owned, tw_cursor *streamed) {
    if (w.begin >= w.end) return;
    tw_enter(owned);
    TW_NO_UNROLL
    for (int copy = 0; copy < MATH.copies; copy++) {
        const tw_point corner = owned_corner(args, w, w.first_row + copy * tw_rows_of(S));
        tw_load(args, owned, tw_nth(OWNED, copy), corner);
        if (MAKES_GRADIENT) tw_load(args, owned, tw_nth(OWNED_2, copy), corner);
    }
    tw_leave(owned);
    EACH_STEP(w, head, step) {
        const token_range tokens = OF_KEYS ? w.queries : w.keys;
        const tw_point corner =
            OF_KEYS ? query_corner(args, w, head, step) : key_corner(args, w, kv_head_of(args, w), step);
        TW_UNROLL
        for (int stage = 0; stage < STEP_STAGES; stage++) {
            tw_enter(streamed);
            if (stage == STAGE) tw_load(args, streamed, within_sequence(STREAMED, tokens), corner);
            if (stage == STAGE_2) tw_load(args, streamed, within_sequence(STREAMED_2, tokens), corner);
            if (stage == STAGE && OF_KEYS) tw_load(args, streamed, STREAMED_STATISTICS, corner);
            tw_leave(streamed);
        }
    }
}

#if CLEANS
TW_DEVICE void clean_item(const tw_args *args, work w, tw_cursor *streamed) {
    EACH_STEP(w, head, step) for (int i = 0; i < STEP_STAGES; i++) {
        const tw_shared stage = tw_enter(streamed);
        clean_tile(STREAMED, stage, w, step);
        clean_tile(STREAMED_2, stage, w, step);
        tw_leave(streamed);
    }
}
#endif

/* The STATISTICS of the thread's rows, if they are queries. */
typedef struct {
    tw_bytes of_row[TW_MOST_VALUES];
} statistics;

/* What turns a weight, times DP - DELTA, into dS in its unit. */
TW_DEVICE float ds_gain(const tw_args *args, work w) {
    return HAS_UNITS ? tw_bits_f32(tw_uniform(tw_f32_bits(WEIGHT_UNIT * tw_reciprocal(ds_unit(args, w))))) : 1;
}

/* Turns S into the weights that were kept, and DP into dS, each in its unit. */
TW_DEVICE void differentiate(const tw_args *args, work w, int head, int step, tw_u32 cell, tw_shared stage,
                             const statistics *own, float gain, tw_values *s, tw_values *dp) {
    tw_values slopes = *dp;
    tw_bytes of_column[TW_MOST_VALUES];
    if (MODIFIES) make_logits(args, w, head, step, cell, args->scale, s, &slopes);
    TW_EACH(S, i) {
        const place at = place_of_value(w, s, i, head, step);
        const int column = tw_column_of(S, i);
        if (OF_KEYS && tw_row_of(S, i) == 0)
            of_column[column] = tw_read_shared(
                tw_element_at(tw_in(STREAMED_STATISTICS, stage), tw_column_at(S, s, column), 0), HAS_DROPOUT ? 16 : 8);
        const tw_bytes query = OF_KEYS ? of_column[column] : own->of_row[tw_row_of(S, i)];
        const float delta = tw_bits_f32(query.word[DELTA_WORD]) * gain,
                    kept = kept_share(args, query.word[HASH_WORD], at.key);
        const bool is_masked = MODIFIES && s->at[i] == -TW_INFINITY;
        const float p = weight_of(s->at[i], args->scale, query);
        s->at[i] = is_masked ? 0 : p * kept;
        dp->at[i] = is_masked ? 0 : p * (dp->at[i] * (kept * gain) - delta);
    }
    hide(w, step, s, dp, 0);
    TW_EACH(S, i) {
        const place at = place_of_value(w, s, i, head, step);
        const tw_index index[4] = {w.sequence, at.head, at.query, at.key};
        if (WRITES_DMASK) tw_write(args, DMASK, index, dp->at[i] * (WEIGHT_UNIT / gain));
        if (HAS_SOFTCAP && dp->at[i] != 0) dp->at[i] *= slopes.at[i];
    }
}

/* Waits until a multiply has read its operands, and leaves its sums for the next to add to. */
TW_DEVICE void await_sums(tw_sums sums, tw_values *values, int newer) {
    tw_await(sums, values, newer);
    tw_scale_rows(sums, values, 0, false);
}

/* Keys past their sequence's length may hold anything, and get zeros. `to` is where the sequence's row 0 lies. */
TW_DEVICE void store_gradient(const tw_args *args, work w, int result, tw_tile tile, tw_sums sums, tw_values *values,
                              tw_point to) {
    const float scale = result == V_GRADIENT ? WEIGHT_UNIT : args->scale * ds_unit(args, w);
    tw_take(sums, values, 0);
    const bool is_doubtful = may_be_spoilt(result, sums, values);
    TW_EACH(sums, i) {
        const bool is_unused =
            OF_KEYS && CUTS_KEYS && own_first_row(w, values) + tw_value_cell(sums, values, i).row >= w.keys.count;
        values->at[i] = is_unused ? 0 : values->at[i] * scale;
    }
    store_result(args, w, result, tile, sums, values, is_doubtful, to);
}

#endif
