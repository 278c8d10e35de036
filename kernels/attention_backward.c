/* Attention's gradients in seven products, with no sum that crosses blocks: one launch owns queries and makes dQ, and
 * another owns keys and makes dK and dV. Wide heads leave registers for one gradient a launch. attention/gradient.h has
 * the formulas. */
#include "attention/gradient.h"

TW_DEVICE void load(const tw_args *args) {
    tw_cursor owned = tw_producer(TILES, LOAD), streamed = tw_producer(STEPS, LOAD);
    EACH_WORK(w) load_item(args, w, &owned, &streamed);
}

#if CLEANS
TW_DEVICE void clean(const tw_args *args) {
    tw_cursor streamed = tw_consumer(STEPS, CLEAN);
    EACH_WORK(w) clean_item(args, w, &streamed);
}
#endif

TW_DEVICE void read_own_statistics(const tw_args *args, work w, const tw_values *s, statistics *queries) {
    TW_EACH_ROW(S, r) {
        queries->of_row[r] = read_statistics(args, owned_corner(args, w, own_first_row(w, s) + tw_row_at(S, s, r)));
    }
}

TW_DEVICE void compute(const tw_args *args) {
    tw_cursor owned = tw_consumer(TILES, MATH), streamed = tw_consumer(STEPS, MATH);
    tw_turn turn = tw_first_turn(MATH);
    tw_values s, dp, gradient, gradient_2;
    tw_open_values(S, &s);
    tw_open_values(DP, &dp);
    EACH_WORK(w) {
        statistics queries;
        const float gain = ds_gain(args, w);
        tw_open_values(G, &gradient);
        tw_open_values(G_2, &gradient_2);
        if (!OF_KEYS) read_own_statistics(args, w, &s, &queries);
        const tw_shared tiles = w.begin < w.end ? tw_enter(&owned) : 0;
        EACH_STEP(w, head, step) {
            const tw_u32 cell = read_cell(args, w, &s, step);
            tw_shared stage = tw_enter(&streamed);
            tw_fragments p, ds;
            take_turn(TO_MULTIPLY, &turn);
            if (MAKES_GRADIENT)
                tw_multiply(PULL, &dp, tw_in(tw_nth(OWNED_2, tw_copy_of(S, &s)), tiles), tw_in(STREAMED_2, stage),
                            false);
            if (STAGE) tw_leave(&streamed), stage = tw_enter(&streamed);
            tw_multiply(SCORE, &s, tw_in(tw_nth(OWNED, tw_copy_of(S, &s)), tiles), tw_in(STREAMED, stage), false);
            pass_turn(TO_MULTIPLY, &turn);
            tw_take(S, &s, 0);
            tw_take(DP, &dp, 0);
            differentiate(args, w, head, step, cell, stage, &queries, gain, &s, &dp);
            if (STAGE_2) tw_leave(&streamed), stage = tw_enter(&streamed);
            if (MAKES_GRADIENT_2) tw_round(MIX_2, S, &s, &p);
            if (MAKES_GRADIENT) tw_round(MIX, DP, &dp, &ds);
            if (MAKES_GRADIENT_2)
                tw_multiply_rounded(MIX_2, &gradient_2, &p, tw_transposed(tw_in(STREAMED_2, stage)), true);
            if (MAKES_GRADIENT) tw_multiply_rounded(MIX, &gradient, &ds, tw_transposed(tw_in(STREAMED, stage)), true);
            if (MAKES_GRADIENT_2) await_sums(G_2, &gradient_2, 0);
            if (MAKES_GRADIENT) await_sums(G, &gradient, 0);
            tw_leave(&streamed);
        }
        if (w.begin < w.end) tw_leave(&owned);
        const tw_point to = gradient_corner(args, w);
        if (MAKES_GRADIENT) store_gradient(args, w, OF_KEYS ? K_GRADIENT : Q_GRADIENT, GRADIENT, G, &gradient, to);
        if (MAKES_GRADIENT_2) store_gradient(args, w, V_GRADIENT, GRADIENT_2, G_2, &gradient_2, to);
    }
}

TW_KERNEL(attention_backward) { run_crews(args); }
