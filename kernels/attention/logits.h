/* From one score to its logit: all that MODIFIES it, and what else belongs to its place. */
#ifndef TW_ATTENTION_LOGITS_H
#define TW_ATTENTION_LOGITS_H

#include "attention/dropout.h"
#include "attention/statistics.h"
#include "attention/work.h"

#define LN_2 0.69314718f

/* A weight's place in its sequence. */
typedef struct {
    int head, query, key;
} place;

/* Where an owned row meets a streamed token. `head` is the streamed one, and counts only OF_KEYS. */
TW_DEVICE place place_of(work w, tw_u32 row, int head, int streamed) {
    const place of_key = {head, streamed, (int)row},
                of_query = {w.head * PACK + (int)(row % PACK), (int)(row / PACK), streamed};
    return OF_KEYS ? of_key : of_query;
}

TW_DEVICE float read_at(const tw_args *args, tw_view view, tw_index i, tw_index j, tw_index k, tw_index l) {
    const tw_index at[4] = {i, j, k, l};
    return tw_read(args, view, at);
}

TW_DEVICE float score_scale(const tw_args *args, work w) {
    return args->scale * (HAS_K_SCALES ? read_at(args, K_SCALES, kv_head_of(args, w), 0, 0, 0) : 1);
}

TW_DEVICE float value_scale(const tw_args *args, work w) {
    return HAS_V_SCALES ? read_at(args, V_SCALES, kv_head_of(args, w), 0, 0, 0) : 1;
}

/* In which the gradients round dS. */
TW_DEVICE float ds_unit(const tw_args *args, work w) {
    return HAS_UNITS ? read_at(args, UNITS, w.sequence, kv_head_of(args, w), 0, 0) : 1;
}

/* A sink is one more logit of the first part. */
TW_DEVICE float sink_of(const tw_args *args, work w, int head) {
    return HAS_SINKS && w.part == 0 ? read_at(args, SINKS, head, 0, 0, 0) : -TW_INFINITY;
}

/* The logit of a scaled score, before the mask. `slope` gets its derivative. */
TW_DEVICE float logit_of(const tw_args *args, work w, place at, float score, float *slope) {
    *slope = 1;
    if (HAS_SOFTCAP) {
        const float share = tw_tanh(score * args->inverse_softcap);
        score = share * args->softcap, *slope = tw_fma(-share, share, 1);
    }
    if (HAS_ALIBI_SLOPES)
        score -=
            read_at(args, ALIBI_SLOPES, w.sequence, at.head, 0, 0) * tw_abs((float)(at.query + w.diagonal - at.key));
    return score;
}

TW_DEVICE float masked(const tw_args *args, work w, place at, float logit) {
    if (!HAS_MASK) return logit;
    const float entry = read_at(args, MASK, w.sequence, at.head, at.query, at.key);
    if (MASK.dtype == TW_I8 ? entry == 0 : entry == -TW_INFINITY) return -TW_INFINITY; /* even of a NaN */
    return MASK.dtype == TW_I8 ? logit : logit + entry;
}

TW_DEVICE tw_u32 dropout_hash(const tw_args *args, int sequence, int head, int query) {
    const tw_index first = 0;
    return hash_of_query((tw_u64)tw_read_integer(args, SEED, &first), (tw_u32)sequence * args->heads + head, query);
}

TW_DEVICE bool is_kept(const tw_args *args, tw_u32 of_query, int key) {
    return hash_of_weight(of_query, key) >= (tw_u32)args->dropout_threshold;
}

/* What dropout multiplies a weight by. */
TW_DEVICE float kept_share(const tw_args *args, tw_u32 of_query, int key) {
    return !HAS_DROPOUT ? 1 : is_kept(args, of_query, key) ? args->kept_scale : 0;
}

#endif
