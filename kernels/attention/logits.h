/* From the scores S of one step to logits: hiding what lies outside the band, and all that MODIFIES the rest. */
#ifndef TW_ATTENTION_LOGITS_H
#define TW_ATTENTION_LOGITS_H

#include "attention/dropout.h"
#include "attention/work.h"

#define LOG2_E 1.44269504f
#define LN_2 0.69314718f

/* A weight's place in its sequence. */
typedef struct {
    int head, query, key;
} place;

/* Of the thread's row `r`. `head` is the streamed one, and counts only OF_KEYS. */
TW_DEVICE place place_of(work w, const tw_values *s, int r, int head, int streamed) {
    const tw_u32 row = own_first_row(w) + tw_row_at(S, s, r);
    const place of_key = {head, streamed, (int)row},
                of_query = {w.head * PACK + (int)(row % PACK), (int)(row / PACK), streamed};
    return OF_KEYS ? of_key : of_query;
}

TW_DEVICE place place_of_value(work w, const tw_values *s, int i, int head, int step) {
    return place_of(w, s, tw_row_of(S, i), head, step + tw_value_cell(S, s, i).column);
}

TW_DEVICE float read_at(const tw_args *args, tw_view view, tw_index i, tw_index j, tw_index k, tw_index l) {
    const tw_index at[4] = {i, j, k, l};
    return tw_read(args, view, at);
}

/* Fills the values that their rows do not see. Most steps have none, and cost one test. */
TW_DEVICE void hide(work w, int step, tw_values *s, float fill) {
    const int first = (tw_u32)own_first_row(w) / PACK, last = (tw_u32)(own_first_row(w) + tw_rows_of(S) - 1) / PACK;
    if (step + STEP <= w.streamed && !(HAS_HIGH && step + STEP - 1 > first + w.high) &&
        !(HAS_LOW && step < last + w.low))
        return;
    const int corner = step + tw_value_cell(S, s, 0).column;
    int least[TW_MOST_VALUES], most[TW_MOST_VALUES];
    TW_EACH_ROW(S, r) {
        const int token = (tw_u32)(own_first_row(w) + tw_row_at(S, s, r)) / PACK;
        least[r] = token + w.low - corner;
        most[r] = (HAS_HIGH ? tw_least(token + w.high, w.streamed - 1) : w.streamed - 1) - corner;
    }
    TW_EACH(S, i) {
        const int column = tw_value_offset(S, i).column, r = tw_row_of(S, i);
        if (column > most[r] || (HAS_LOW && column < least[r])) s->at[i] = fill;
    }
}

/* The logit of a scaled score. `slope` gets its derivative. */
TW_DEVICE float logit_of(const tw_args *args, work w, place at, float score, float *slope) {
    *slope = 1;
    if (HAS_SOFTCAP) {
        const float share = tw_tanh(score * args->inverse_softcap);
        score = share * args->softcap, *slope = tw_fma(-share, share, 1);
    }
    if (HAS_ALIBI_SLOPES)
        score -=
            read_at(args, ALIBI_SLOPES, w.sequence, at.head, 0, 0) * tw_abs((float)(at.query + w.diagonal - at.key));
    if (!HAS_MASK) return score;
    const float entry = read_at(args, MASK, w.sequence, at.head, at.query, at.key);
    if (MASK.dtype == TW_I8 ? entry == 0 : entry == -TW_INFINITY) return *slope = 0, -TW_INFINITY; /* even of a NaN */
    return MASK.dtype == TW_I8 ? score : score + entry;
}

TW_DEVICE tw_u32 dropout_hash(const tw_args *args, int sequence, int head, int query) {
    const tw_index first = 0;
    return hash_of_query((tw_u64)tw_read_integer(args, SEED, &first), (tw_u32)sequence * args->heads + head, query);
}

TW_DEVICE bool is_kept(const tw_args *args, tw_u32 of_query, int key) {
    return hash_of_weight(of_query, key) >= (tw_u32)args->dropout_threshold;
}

#endif
