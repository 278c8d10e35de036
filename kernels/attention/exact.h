/* A hidden pair of a query and a key has a weight of zero, and in a matrix product that still passes on a NaN or an
 * infinity. And f16's dS may overflow its unit. So a wave that has stored a result that is not finite makes the row
 * again here, from global memory, one visible pair at a time. Lanes take the channels. This is slow. */
#ifndef TW_ATTENTION_EXACT_H
#define TW_ATTENTION_EXACT_H

#include "attention/logits.h"

enum { OUTPUT, Q_GRADIENT, K_GRADIENT, V_GRADIENT };
enum { HIDES = HAS_LEFT || HAS_RIGHT || HAS_MASK, WAVE_ROWS = 16 };
enum { LANE_CHANNELS = (MOST_CHANNELS + TW_WAVE_SIZE - 1) / TW_WAVE_SIZE };

#define EACH_CHANNEL(c) \
    TW_UNROLL \
    for (int c = 0; c < LANE_CHANNELS; c++)

typedef struct {
    float at[LANE_CHANNELS];
} channels;

TW_DEVICE bool may_overflow(int result) { return HAS_UNITS && result != OUTPUT; }
TW_DEVICE bool is_finite(float x) { return tw_abs(x) < TW_INFINITY; }

/* The shuffle keeps the compiler from working out addresses ahead, in registers that the fast way needs. */
TW_DEVICE tw_place locate_channel(const tw_args *args, tw_view view, tw_point token, int c) {
    return tw_locate_point(args, view, tw_moved(token, 0, c * TW_WAVE_SIZE + tw_shuffle_xor(tw_lane(), 0)));
}

TW_DEVICE channels read_channels(const tw_args *args, tw_view view, tw_point token) {
    channels x;
    EACH_CHANNEL(c) {
        const tw_place from = locate_channel(args, view, token, c);
        x.at[c] = tw_unpack(view.dtype, tw_read_global(from.at, view.bytes, from.valid), 0);
    }
    return x;
}

TW_DEVICE bool are_finite(channels x) {
    bool all = true;
    EACH_CHANNEL(c) all &= is_finite(x.at[c]);
    return !tw_wave_any(!all);
}

TW_DEVICE float dot(channels a, channels b) {
    float sum = 0;
    EACH_CHANNEL(c) sum = tw_fma(a.at[c], b.at[c], sum);
    return tw_lanes_sum(sum, TW_WAVE_SIZE);
}

TW_DEVICE tw_point query_at(const tw_args *args, work w, place at) {
    return tw_point_at((tw_index)w.queries.row * args->heads + at.head, w.queries.begin + at.query, 0);
}

TW_DEVICE tw_point key_at(const tw_args *args, work w, place at) {
    return key_corner(args, w, kv_head_of(args, w), at.key);
}

/* A result is a weighted sum of these. */
TW_DEVICE channels read_term(const tw_args *args, work w, int result, place at) {
    if (result == OUTPUT) return read_channels(args, EXACT_V, key_at(args, w, at));
    if (result == Q_GRADIENT) return read_channels(args, EXACT_K, key_at(args, w, at));
    return read_channels(args, result == K_GRADIENT ? EXACT_Q : EXACT_DOUT, query_at(args, w, at));
}

/* Each runs the statement after it: for every head that meets the item, and for its streamed tokens in a range. */
#define EACH_HEAD(w, h) \
    TW_NO_UNROLL \
    for (int h = w.head * streamed_heads(args); h < (w.head + 1) * streamed_heads(args); h++)
#define EACH_TOKEN(token, begin, end) \
    TW_NO_UNROLL \
    for (int token = begin; token < end; token++)

/* Whether the band hides a term that is not finite from some of the wave's rows. If not, the result stands. A tile that
 * another launch has multiplied may reach REACH tokens further. */
TW_DEVICE bool hides_trouble(const tw_args *args, work w, int result, int first_row) {
    const int first = (tw_u32)first_row / PACK, last = (tw_u32)(first_row + WAVE_ROWS - 1) / PACK;
    const int begin = tw_most(w.begin - REACH, 0), end = tw_least(w.end + STEP + REACH, w.streamed);
    EACH_HEAD(w, head) EACH_TOKEN(token, begin, end) {
        const bool is_seen_by_all = token >= last + w.low && token <= first + w.high;
        if (is_seen_by_all) token = first + w.high;
        if (!is_seen_by_all && !are_finite(read_term(args, w, result, place_of(w, first_row, head, token))))
            return true;
    }
    return false;
}

/* Of a visible pair, in the sum for a gradient. */
TW_DEVICE float gradient_weight(const tw_args *args, work w, int result, place at, float logit, float slope) {
    const tw_bytes query = read_statistics(args, query_at(args, w, at));
    const float p = weight_of(logit, 1, query) * WEIGHT_UNIT, kept = kept_share(args, query.word[HASH_WORD], at.key);
    if (result == V_GRADIENT) return p * kept;
    const float pull =
        dot(read_channels(args, EXACT_DOUT, query_at(args, w, at)), read_channels(args, EXACT_V, key_at(args, w, at)));
    return p * (pull * kept - tw_bits_f32(query.word[DELTA_WORD])) * slope * args->scale;
}

/* Only the channels that are not finite in `stored` come out right: it stops once all of those are NaN. */
TW_DEVICE channels sum_row(const tw_args *args, work w, int result, int row, channels stored) {
    const int own = (tw_u32)row / PACK, own_head = place_of(w, row, 0, 0).head;
    const int begin = tw_most(own + w.low, w.begin), end = tw_least(tw_least(own + w.high + 1, w.end), w.streamed);
    float high = result == OUTPUT ? sink_of(args, w, own_head) : 0, total = high != -TW_INFINITY, slope;
    channels sums = {{0}};
    EACH_HEAD(w, head) EACH_TOKEN(token, begin, end) {
        const place at = place_of(w, row, head, token);
        const float score =
            dot(read_channels(args, EXACT_Q, query_at(args, w, at)), read_channels(args, EXACT_K, key_at(args, w, at)));
        const float logit = masked(args, w, at, logit_of(args, w, at, score * score_scale(args, w), &slope));
        if (tw_wave_any(logit == -TW_INFINITY)) continue; /* the vote shows the compiler that lanes agree */
        float weight, fade = 1;
        if (result == OUTPUT) {
            const float higher = tw_maximum(high, logit);
            fade = tw_exp(high - higher), weight = tw_exp(logit - higher);
            total = tw_fma(total, fade, weight), high = higher;
            if (HAS_DROPOUT) weight *= kept_share(args, dropout_hash(args, w.sequence, at.head, at.query), at.key);
        } else {
            weight = gradient_weight(args, w, result, at, logit, slope);
        }
        const channels term = read_term(args, w, result, at);
        bool is_open = false;
        EACH_CHANNEL(c) {
            sums.at[c] = tw_fma(weight, term.at[c], sums.at[c] * fade);
            is_open |= !is_finite(stored.at[c]) && sums.at[c] == sums.at[c];
        }
        if (!tw_wave_any(is_open)) return sums;
    }
    EACH_CHANNEL(c) if (result == OUTPUT && total != 0) sums.at[c] *= value_scale(args, w) * tw_reciprocal(total);
    return sums;
}

/* For the wave's rows, which it has stored. `to` is where the sequence's row 0 lies. */
TW_DEVICE void redo_rows(const tw_args *args, work w, int result, int first_row, tw_point to) {
    const tw_view view = result == V_GRADIENT ? EXACT_RESULT_2 : EXACT_RESULT;
    if (!HAS_MASK && !may_overflow(result) && !hides_trouble(args, w, result, first_row)) return;
    const int end = tw_least(first_row + WAVE_ROWS, OF_KEYS ? w.keys.count : w.rows);
    EACH_TOKEN(row, first_row, end) {
        const channels stored = read_channels(args, view, tw_moved(to, row, 0));
        if (are_finite(stored)) continue;
        const channels sums = sum_row(args, w, result, row, stored);
        EACH_CHANNEL(c) {
            const tw_place at = locate_channel(args, view, tw_moved(to, row, 0), c);
            tw_write_global(at.at, tw_pack(view.dtype, &sums.at[c], 1), view.bytes,
                            at.valid && !is_finite(stored.at[c]));
        }
    }
}

#endif
