/* Attention's forward pass (FlashAttention), for prompts and for decoding. attention/work.h says what an item is.
 *
 *     LOAD    sends an item's queries, and then its keys and values, through a ring each
 *     CLEAN   if TMA loads an fp8 cache, WIDENS each tile of it, K_LOADED or V_LOADED, into K or V
 *     MATH    holds the scores S and the output O. Each step starts the last tile's P V and this one's Q K^T together,
 *             and then runs the softmax. Its copies own other rows, and one's softmax hides under another's multiplies
 *
 * Where the keys are split, OUT and LSE lie in the workspace, one for each part, and attention_merge.c follows. */
#include "attention/crews.h"

#if !WIDENS
#define K_LOADED K
#define V_LOADED V
#endif

/* ---- LOAD ---- */

/* Each lane loads a strip that lies in one page. */
TW_DEVICE tw_u32 strip_key(int step) { return step + tw_lane() * tw_most(K_LOADED.strip_rows, V_LOADED.strip_rows); }

TW_DEVICE tw_i64 page_of(const tw_args *args, work w, int step) {
    const tw_index at[2] = {w.sequence, (tw_index)(strip_key(step) / PAGE_SIZE)};
    return K_LOADED.strip_rows || V_LOADED.strip_rows ? tw_read_integer(args, PAGE_TABLE, at) : 0;
}

/* A page that is not in the pool starts past the view's end. */
TW_DEVICE void load_step(const tw_args *args, tw_cursor *ring, tw_tile tile, work w, int kv_head, int step,
                         tw_i64 page) {
    const tw_index row = (tw_index)((tw_u64)page < (tw_u64)args->pages ? page : args->pages) * PAGE_SIZE;
    tw_enter(ring);
    if (!tile.strip_rows) tw_load(args, ring, within_sequence(tile, w.keys), key_corner(args, w, kv_head, step));
    if (tile.strip_rows && tw_lane() * tile.strip_rows < STEP)
        tw_load_strip(args, ring, tile, tw_lane(), tw_point_at(kv_head, row + strip_key(step) % PAGE_SIZE, 0));
    tw_leave(ring);
}

/* Pages are looked up a step before their keys are loaded. */
TW_DEVICE void load(const tw_args *args) {
    tw_cursor queries = tw_producer(QUERIES, LOAD), keys = tw_producer(KEYS, LOAD), values = tw_producer(VALUES, LOAD);
    EACH_WORK(w) {
        if (w.begin >= w.end) continue;
        const int kv_head = kv_head_of(args, w);
        tw_i64 page = page_of(args, w, w.begin);
        load_step(args, &keys, K_LOADED, w, kv_head, w.begin, page);
        tw_i64 next_page = page_of(args, w, w.begin + STEP);
        tw_enter(&queries);
        TW_NO_UNROLL
        for (int copy = 0; copy < MATH.copies; copy++)
            tw_load(args, &queries, tw_nth(Q, copy), query_corner(args, w, w.head, w.first_row + copy * tw_rows_of(S)));
        tw_leave(&queries);
        TW_NO_UNROLL
        for (int step = w.begin; step < w.end; step += STEP) {
            const tw_i64 later_page = page_of(args, w, step + 2 * STEP);
            load_step(args, &values, V_LOADED, w, kv_head, step, page);
            if (step + STEP < w.end) load_step(args, &keys, K_LOADED, w, kv_head, step + STEP, next_page);
            page = next_page, next_page = later_page;
        }
    }
}

/* ---- CLEAN ---- */

#if WIDENS
/* A thread takes 16 channels of a key at a time. The rows from `keys` on become zeros. */
TW_DEVICE void widen_step(tw_cursor *ring, tw_tile from, tw_tile to, int keys) {
    enum { RUN = 16 };
    const int runs = to.layout.columns / RUN;
    const tw_shared stage = tw_enter(ring);
    TW_UNROLL
    for (int first = 0; first < STEP * runs; first += tw_crew_threads(CLEAN)) {
        const tw_u32 i = tw_least(first + tw_crew_thread(CLEAN), STEP * runs - 1);
        const int row = i / runs, column = i % runs * RUN;
        tw_bytes codes = tw_read_shared(tw_element_at(tw_in(from, stage), row, column), RUN);
        if (row >= keys) codes = tw_word(0);
        TW_UNROLL
        for (int half = 0; half < RUN && first + tw_crew_thread(CLEAN) < STEP * runs; half += RUN / 2)
            tw_write_shared(tw_element_at(tw_in(to, stage), row, column + half),
                            tw_cast(to.layout.dtype, from.layout.dtype, tw_extract(codes, half, RUN / 2), RUN / 2),
                            RUN);
    }
    tw_fence_async();
    tw_leave(ring);
}

TW_DEVICE void clean(const tw_args *args) {
    tw_cursor keys = tw_consumer(KEYS, CLEAN), values = tw_consumer(VALUES, CLEAN);
    EACH_WORK(w) {
        TW_NO_UNROLL
        for (int step = w.begin; step < w.end; step += STEP) {
            widen_step(&keys, K_LOADED, K, STEP); /* MATH hides the scores of keys past the end */
            widen_step(&values, V_LOADED, V, w.streamed - step);
        }
    }
}
#elif CLEANS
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
    tw_u32 hashes[TW_MOST_VALUES]; /* for dropout */
} online_softmax;

typedef struct {
    tw_cursor queries, keys, values;
    tw_turn turn;
    tw_values s, o;
    tw_fragments p;
} attender;

TW_DEVICE float rate_of(const online_softmax *rows) { return MODIFIES ? LOG2_E : rows->scale * LOG2_E; }

/* Raises `high` to the greatest of the step's scores, and shrinks what was summed before. */
TW_DEVICE void raise_high(attender *it, online_softmax *rows, bool has_sums) {
    tw_line high = rows->high, fade;
    tw_fold_rows(S, &it->s, TW_MAX, &high);
    tw_join_rows(S, &it->s, TW_MAX, &high);
    TW_EACH_ROW(S, r) {
        fade.at[r] = high.at[r] == rows->high.at[r] ? 1 : tw_exp2((rows->high.at[r] - high.at[r]) * rate_of(rows));
        rows->total.at[r] *= fade.at[r];
        rows->high.at[r] = high.at[r];
    }
    if (has_sums) tw_scale_rows(O, &it->o, &fade, true);
}

/* f16 would lose the many small weights that lie beside a large one. So P counts in units of 2^-P_SHIFT. */
enum { P_SHIFT = HAS_UNITS ? 4 : 0 };
#define P_UNIT (1.0f / (1 << P_SHIFT))

/* Rounds the weights exp(S - base) into P, and leaves S as it is. `sums` gets the thread's share of each row's. */
TW_DEVICE void exponentiate(const tw_args *args, work w, int step, attender *it, const online_softmax *rows,
                            const tw_line *base, tw_line *sums) {
    const float rate = rate_of(rows);
    tw_values weights = it->s;
    TW_EACH_ROW(S, r) sums->at[r] = 0;
    TW_EACH(S, i) {
        const int r = tw_row_of(S, i); /* a mask may make its base too large to multiply */
        const float x = MODIFIES ? tw_fma(it->s.at[i] - base->at[r], rate, P_SHIFT)
                                 : tw_fma(it->s.at[i], rate, tw_fma(-base->at[r], rate, P_SHIFT));
        const float weight = tw_exp2(x);
        sums->at[r] += weight;
        weights.at[i] =
            !HAS_DROPOUT || is_kept(args, rows->hashes[r], place_of_value(w, &it->s, i, 0, step).key) ? weight : 0;
    }
    tw_round(MIX, S, &weights, &it->p);
}

/* `high` may lag the true maximum, as long as no thread's weights of one row and step add up to more than this. After
 * the first step that seldom happens. So a step first hopes so, and then needs no maximum and no rescaling of O. */
#define MOST_WEIGHT (2048 / P_UNIT)

/* Past this, rounding base * rate would move every weight by a large factor. */
#define MOST_BASE 0x1p22f

TW_DEVICE float excess_of(const online_softmax *rows, float base) {
    return MODIFIES ? 0 : tw_abs(base) * (rate_of(rows) * (MOST_WEIGHT / MOST_BASE));
}

TW_DEVICE void subtract_huge_base(tw_values *s, const online_softmax *rows, tw_line *base) {
    bool is_huge = false;
    TW_EACH_ROW(S, r) is_huge |= excess_of(rows, base->at[r]) > MOST_WEIGHT;
    if (MODIFIES || !tw_wave_any(is_huge)) return;
    TW_EACH(S, i) s->at[i] -= base->at[tw_row_of(S, i)];
    TW_EACH_ROW(S, r) base->at[r] = 0;
}

/* Turns a step's scores into weights. */
TW_DEVICE void weigh(const tw_args *args, work w, int step, tw_u32 cell, attender *it, online_softmax *rows,
                     bool is_first) {
    tw_values *s = &it->s, slopes;
    if (MODIFIES) make_logits(args, w, 0, step, cell, rows->scale, s, &slopes);
    hide(w, step, s, s, -TW_INFINITY);

    tw_line sums, base;
    const bool hopes = !is_first && MIX.holds_a;
    bool outgrows = false;
    if (hopes) exponentiate(args, w, step, it, rows, &rows->high, &sums);
    TW_EACH_ROW(S, r) if (hopes) outgrows |= !(sums.at[r] + excess_of(rows, rows->high.at[r]) <= MOST_WEIGHT);
    if (!hopes || tw_wave_any(outgrows)) {
        raise_high(it, rows, !is_first);
        TW_EACH_ROW(S, r) base.at[r] = rows->high.at[r] == -TW_INFINITY ? 0 : rows->high.at[r];
        subtract_huge_base(s, rows, &base);
        exponentiate(args, w, step, it, rows, &base, &sums);
    } else {
        tw_scale_rows(O, &it->o, &sums, false);
    }
    TW_EACH_ROW(S, r) rows->total.at[r] += sums.at[r] * P_UNIT;
}

TW_DEVICE void attend(const tw_args *args, work w, attender *it, online_softmax *rows) {
    const tw_u32 first_cell = read_cell(args, w, &it->s, w.begin);
    const tw_operand q = tw_in(tw_nth(Q, tw_copy(MATH)), tw_enter(&it->queries));
    tw_multiply(SCORE, &it->s, q, tw_in(K, tw_enter(&it->keys)), false);
    tw_take(S, &it->s, 0);
    tw_leave(&it->keys);
    weigh(args, w, w.begin, first_cell, it, rows, true);

    TW_NO_UNROLL
    for (int step = w.begin + STEP; step < w.end; step += STEP) {
        const tw_u32 cell = read_cell(args, w, &it->s, step);
        const tw_operand k = tw_in(K, tw_enter(&it->keys)), v = tw_in(V, tw_enter(&it->values));
        take_turn(TO_MULTIPLY, &it->turn);
        tw_multiply_rounded(MIX, &it->o, &it->p, tw_transposed(v), true);
        tw_multiply(SCORE, &it->s, q, k, false);
        pass_turn(TO_MULTIPLY, &it->turn);
        tw_await(O, &it->o, 1);
        tw_leave(&it->values);
        take_turn(TO_WEIGH, &it->turn);
        tw_take(S, &it->s, 0);
        tw_leave(&it->keys);
        weigh(args, w, step, cell, it, rows, false);
        pass_turn(TO_WEIGH, &it->turn);
        tw_wave_sync();
    }
    tw_leave(&it->queries);
    tw_multiply_rounded(MIX, &it->o, &it->p, tw_transposed(tw_in(V, tw_enter(&it->values))), true);
    tw_take(O, &it->o, 0);
    tw_leave(&it->values);
}

/* Writes a row's LSE, and returns the factor that normalises its output. */
TW_DEVICE float conclude_row(const tw_args *args, work w, const tw_values *s, const online_softmax *rows, int r) {
    const place at = place_of(w, own_first_row(w, s) + tw_row_at(S, s, r), 0, 0);
    float high = MODIFIES ? rows->high.at[r] : rows->high.at[r] * rows->scale, total = rows->total.at[r], share = 1;
    const float sink = sink_of(args, w, at.head);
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
    const float scale = value_scale(args, w) * args->kept_scale * P_UNIT;
    tw_line factors;
    tw_join_rows(S, &it->s, TW_SUM, &rows->total);
    TW_EACH_ROW(S, r) factors.at[r] = scale * conclude_row(args, w, &it->s, rows, r);
    TW_EACH(O, i) it->o.at[i] *= factors.at[tw_row_of(O, i)];
    tw_point to = query_corner(args, w, w.head, 0);
    if (SPLITS) to.batch += (tw_index)w.part * args->batch * (args->heads / PACK);
    store_result(args, w, OUTPUT, OUT, O, &it->o, may_be_spoilt(OUTPUT, O, &it->o), to);
}

TW_DEVICE void compute(const tw_args *args) {
    attender it;
    it.queries = tw_consumer(QUERIES, MATH), it.keys = tw_consumer(KEYS, MATH), it.values = tw_consumer(VALUES, MATH);
    it.turn = tw_first_turn(MATH);
    tw_open_values(S, &it.s);
    EACH_WORK(w) {
        online_softmax rows;
        rows.scale = score_scale(args, w);
        TW_EACH_ROW(S, r) {
            const place at = place_of(w, own_first_row(w, &it.s) + tw_row_at(S, &it.s, r), 0, 0);
            rows.high.at[r] = -TW_INFINITY, rows.total.at[r] = 0;
            if (HAS_DROPOUT) rows.hashes[r] = dropout_hash(args, w.sequence, at.head, at.query);
        }
        tw_open_values(O, &it.o);
        if (w.begin < w.end) attend(args, w, &it, &rows);
        tw_take(O, &it.o, 0);
        store_output(args, w, &it, &rows);
    }
}

TW_KERNEL(attention) { run_crews(args); }
