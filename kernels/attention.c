/* Attention's forward pass (FlashAttention), for prompts and for decoding. attention/work.h says what an item is.
 *
 *     LOAD    sends an item's queries, and then its keys and values, through a ring each
 *     MATH    holds the scores S and the output O. Each step starts this tile's Q K^T and the last one's P V, and runs
 *             the softmax under the second. Its copies own other rows, and take turns at the matrix unit
 *
 * Where the keys are split, OUT and LSE lie in the workspace, one for each part, and attention_merge.c follows. */
#include "attention/logits.h"
#include "attention/stream.h"

/* ---- LOAD ---- */

/* Each lane loads a strip that lies in one page. A page that is not in the pool starts past the view's end. */
TW_DEVICE void load_pages(const tw_args *args, tw_cursor *ring, tw_tile tile, work w, int step) {
    const tw_u32 key = step + tw_lane() * tile.strip_rows;
    const tw_index at[2] = {w.sequence, (tw_index)(key / PAGE_SIZE)};
    const tw_i64 page = tw_read_integer(args, PAGE_TABLE, at);
    const tw_index row =
        (tw_index)((tw_u64)page < (tw_u64)args->pages ? page : args->pages) * PAGE_SIZE + key % PAGE_SIZE;
    tw_enter(ring);
    if (tw_lane() * tile.strip_rows < STEP)
        tw_load_strip(args, ring, tile, tw_lane(), tw_point_at(kv_head_of(args, w), row, 0));
    tw_leave(ring);
}

TW_DEVICE void load_step(const tw_args *args, tw_cursor *ring, tw_tile tile, work w, int step) {
    if (tile.strip_rows) {
        load_pages(args, ring, tile, w, step);
        return;
    }
    tw_enter(ring);
    tw_load(args, ring, within_sequence(tile, w.keys), key_corner(args, w, kv_head_of(args, w), step));
    tw_leave(ring);
}

/* Keys are used a step before their values. */
TW_DEVICE void load(const tw_args *args) {
    tw_cursor queries = tw_producer(QUERIES, LOAD), keys = tw_producer(KEYS, LOAD), values = tw_producer(VALUES, LOAD);
    EACH_WORK(w) {
        if (w.begin >= w.end) continue;
        TW_NO_UNROLL
        for (int step = w.begin; step < w.end + STEP; step += STEP) {
            if (step < w.end) load_step(args, &keys, K, w, step);
            if (step > w.begin) {
                load_step(args, &values, V, w, step - STEP);
                continue;
            }
            tw_enter(&queries);
            TW_NO_UNROLL
            for (int copy = 0; copy < MATH.copies; copy++)
                tw_load(args, &queries, tw_nth(Q, copy),
                        query_corner(args, w, w.head, w.first_row + copy * tw_rows_of(S)));
            tw_leave(&queries);
        }
    }
}

#if CLEANS
TW_DEVICE void clean(const tw_args *args) {
    tw_cursor values = tw_consumer(VALUES, CLEAN);
    EACH_WORK(w) {
        for (int step = w.begin; step < w.end; step += STEP) {
            clean_tile(V, tw_enter(&values), w, step);
            tw_leave(&values);
        }
    }
}
#endif

/* ---- MATH ---- */

typedef struct {
    float scale;   /* of a score */
    tw_line high;  /* what the weights so far are relative to: of scores, or of logits if the kernel MODIFIES them */
    tw_line total; /* this thread's share of their sum */
    tw_line fade;  /* by which the last step has raised `high` */
    bool fades;
    tw_u32 hashes[TW_MOST_VALUES]; /* for dropout */
} online_softmax;

/* `high` may lag the true maximum by so many powers of two. After the first steps it then seldom moves, and O need not
 * be rescaled. */
#define SLACK 8.0f

/* Turns a step's scores into weights. */
TW_DEVICE void weigh(const tw_args *args, work w, int step, tw_values *s, online_softmax *rows) {
    const float rate = MODIFIES ? LOG2_E : rows->scale * LOG2_E;
    float slope;
    TW_EACH(S, i)
    if (MODIFIES) s->at[i] = logit_of(args, w, place_of_value(w, s, i, 0, step), s->at[i] * rows->scale, &slope);
    hide(w, step, s, -TW_INFINITY);

    tw_line high = rows->high;
    tw_fold_rows(S, s, TW_MAX, &high);
    tw_join_rows(S, s, TW_MAX, &high);
    bool outgrows = false;
    TW_EACH_ROW(S, r) outgrows |= (high.at[r] - rows->high.at[r]) * rate > SLACK;
    rows->fades = tw_wave_any(outgrows);
    if (rows->fades) TW_EACH_ROW(S, r) {
            rows->fade.at[r] = high.at[r] == rows->high.at[r] ? 1 : tw_exp2((rows->high.at[r] - high.at[r]) * rate);
            rows->total.at[r] *= rows->fade.at[r];
            rows->high.at[r] = high.at[r];
        }

    TW_EACH_ROW(S, r) high.at[r] = rows->high.at[r] == -TW_INFINITY ? 0 : rows->high.at[r];
    TW_EACH(S, i) {
        const float base = high.at[tw_row_of(S, i)]; /* a mask may make it too large to multiply */
        s->at[i] = tw_exp2(MODIFIES ? (s->at[i] - base) * rate : tw_fma(s->at[i], rate, -base * rate));
    }
    tw_fold_rows(S, s, TW_SUM, &rows->total);
    TW_EACH(S, i) {
        const place at = place_of_value(w, s, i, 0, step);
        if (HAS_DROPOUT && !is_kept(args, rows->hashes[tw_row_of(S, i)], at.key)) s->at[i] = 0;
    }
}

typedef struct {
    tw_cursor queries, keys, values;
    tw_turn turn;
    tw_values s, o;
} attender;

TW_DEVICE void attend(const tw_args *args, work w, attender *it, online_softmax *rows) {
    tw_fragments p;
    const tw_operand q = tw_in(tw_nth(Q, tw_copy(MATH)), tw_enter(&it->queries));
    tw_multiply(SCORE, &it->s, q, tw_in(K, tw_enter(&it->keys)), false);
    tw_take(S, &it->s, 0);
    tw_leave(&it->keys);
    weigh(args, w, w.begin, &it->s, rows);
    tw_round(MIX, S, &it->s, &p);

    TW_NO_UNROLL
    for (int step = w.begin + STEP; step < w.end; step += STEP) {
        const tw_operand k = tw_in(K, tw_enter(&it->keys));
        tw_take_turn(MATH, &it->turn);
        tw_multiply(SCORE, &it->s, q, k, false);
        tw_multiply_rounded(MIX, &it->o, &p, tw_transposed(tw_in(V, tw_enter(&it->values))), true);
        tw_pass_turn(MATH, &it->turn);
        tw_take(S, &it->s, 1);
        tw_leave(&it->keys);
        weigh(args, w, step, &it->s, rows);
        tw_take(O, &it->o, 0);
        tw_leave(&it->values);
        if (rows->fades) TW_EACH(O, i) it->o.at[i] *= rows->fade.at[tw_row_of(O, i)];
        tw_give(O, &it->o);
        tw_round(MIX, S, &it->s, &p);
    }
    tw_leave(&it->queries);
    tw_multiply_rounded(MIX, &it->o, &p, tw_transposed(tw_in(V, tw_enter(&it->values))), true);
    tw_take(O, &it->o, 0);
    tw_leave(&it->values);
}

/* Writes a row's LSE, and returns the factor that normalises its output. A sink is one more term of the first part. */
TW_DEVICE float conclude_row(const tw_args *args, work w, const tw_values *s, const online_softmax *rows, int r) {
    const place at = place_of(w, s, r, 0, 0);
    float high = MODIFIES ? rows->high.at[r] : rows->high.at[r] * rows->scale, total = rows->total.at[r], share = 1;
    const float sink = HAS_SINKS && w.part == 0 ? read_at(args, SINKS, at.head, 0, 0, 0) : -TW_INFINITY;
    if (HAS_SINKS && sink != -TW_INFINITY) {
        const float higher = tw_maximum(high, sink);
        share = tw_exp(high - higher), total = tw_fma(total, share, tw_exp(sink - higher)), high = higher;
    }
    const tw_index index[4] = {w.part, w.queries.row, at.head, w.queries.begin + at.query};
    if (HAS_LSE && tw_leads_rows(S, s) && at.query < w.queries.count)
        tw_write(args, LSE, index, high + LN_2 * tw_log2(total));
    return total == 0 ? 0 : share * tw_reciprocal(total);
}

TW_DEVICE void store_output(const tw_args *args, work w, attender *it, online_softmax *rows) {
    const float scale = (HAS_V_SCALES ? read_at(args, V_SCALES, kv_head_of(args, w), 0, 0, 0) : 1) * args->kept_scale;
    tw_line factors;
    tw_join_rows(S, &it->s, TW_SUM, &rows->total);
    TW_EACH_ROW(S, r) factors.at[r] = scale * conclude_row(args, w, &it->s, rows, r);
    TW_EACH(O, i) it->o.at[i] *= factors.at[tw_row_of(O, i)];
    tw_point corner = query_corner(args, w, w.head, own_first_row(w));
    if (SPLITS) corner.batch += (tw_index)w.part * args->batch * (args->heads / PACK);
    tw_store(args, OUT.is_clipped ? tw_until_row(OUT, w.queries.begin * PACK + w.rows) : OUT, O, &it->o, corner);
}

TW_DEVICE void compute(const tw_args *args) {
    attender it;
    it.queries = tw_consumer(QUERIES, MATH), it.keys = tw_consumer(KEYS, MATH), it.values = tw_consumer(VALUES, MATH);
    it.turn = tw_first_turn(MATH);
    tw_open_values(S, &it.s);
    EACH_WORK(w) {
        online_softmax rows;
        rows.scale = args->scale * (HAS_K_SCALES ? read_at(args, K_SCALES, kv_head_of(args, w), 0, 0, 0) : 1);
        TW_EACH_ROW(S, r) {
            const place at = place_of(w, &it.s, r, 0, 0);
            rows.high.at[r] = -TW_INFINITY, rows.total.at[r] = 0, rows.fade.at[r] = 1;
            if (HAS_DROPOUT) rows.hashes[r] = dropout_hash(args, w.sequence, at.head, at.query);
        }
        tw_open_values(O, &it.o);
        if (w.begin < w.end) attend(args, w, &it, &rows);
        tw_take(O, &it.o, 0);
        store_output(args, w, &it, &rows);
    }
}

TW_KERNEL(attention) {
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
