/* What the crews of attention's kernels share. LOAD fills the rings, and MATH holds the scores S. What lies past a
 * sequence's end may be NaN, which a weight of zero would not remove: lanes leave it out as they load, and what TMA has
 * loaded, the crew CLEAN zeroes on its way to MATH. */
#ifndef TW_ATTENTION_CREWS_H
#define TW_ATTENTION_CREWS_H

#include "attention/exact.h"

TW_DEVICE tw_tile within_sequence(tw_tile tile, token_range tokens) {
    return tile.is_clipped ? tw_until_row(tile, tokens.begin + tokens.count) : tile;
}

#if CLEANS
TW_DEVICE void clean_tile(tw_tile tile, tw_shared stage, work w, int step) {
    if (w.streamed - step >= STEP) return;
    tw_clear_rows(CLEAN, tw_in(tile, stage), tw_most(w.streamed - step, 0));
    tw_fence_async();
}
#endif

/* ---- MATH ---- */

/* Copies that are in step leave first one unit idle, and then the other. So they may take TURNS at the busier. */
enum { TO_MULTIPLY = 1, TO_WEIGH };

TW_DEVICE void take_turn(int task, tw_turn *turn) {
    if (task == TURNS) tw_take_turn(MATH, turn);
}

TW_DEVICE void pass_turn(int task, const tw_turn *turn) {
    if (task == TURNS) tw_pass_turn(MATH, turn);
}

/* The first of the sequence's rows that this copy of the crew holds. */
TW_DEVICE int own_first_row(work w, const tw_values *values) {
    return w.first_row + tw_copy_of(S, values) * tw_rows_of(S);
}

TW_DEVICE place place_of_value(work w, const tw_values *s, int i, int head, int step) {
    return place_of(w, own_first_row(w, s) + tw_row_at(S, s, tw_row_of(S, i)), head,
                    step + tw_value_cell(S, s, i).column);
}

/* The corner of the survey's cell that a lane looks at. Some lanes span the step at the wave's first row, and as many
 * at its last. */
TW_DEVICE place cell_corner(work w, const tw_values *s, int step) {
    const int row = own_first_row(w, s) + s->wave * WAVE_ROWS + tw_lane() / CELL % 2 * (WAVE_ROWS - 1);
    place at = place_of(w, row, 0, step + tw_least(tw_lane() % CELL * CELL, STEP - CELL));
    at.query &= -CELL, at.key &= -CELL;
    return at;
}

/* A step reads it before it multiplies, so as not to wait for it afterwards. */
TW_DEVICE tw_u32 read_cell(const tw_args *args, work w, const tw_values *s, int step) {
    const place at = cell_corner(w, s, step);
    const tw_index index[3] = {w.sequence, (tw_index)((tw_u32)at.query / CELL), (tw_index)((tw_u32)at.key / CELL)};
    return IS_SURVEYED ? (tw_u32)tw_read_integer(args, CELLS, index) : 0;
}

/* Whether the wave's step may have a marked entry that the band and the length do not hide. */
TW_DEVICE bool needs_mask(work w, const tw_values *s, int step, tw_u32 cell) {
    if (!IS_SURVEYED) return HAS_MASK;
    const place at = cell_corner(w, s, step);
    const int above = (int)(cell & 255) - CELL + at.key - at.query,
              below = (int)(cell >> 8 & 255) - CELL + at.query - at.key;
    const bool meets_band = OF_KEYS ? below >= w.low && -above <= w.high : above >= w.low && -below <= w.high;
    return tw_wave_any(cell && meets_band && at.key + CELL - (int)(cell >> 16) < w.keys.count);
}

/* Turns scores into logits, and leaves their derivatives in `slopes`. */
TW_DEVICE void make_logits(const tw_args *args, work w, int head, int step, tw_u32 cell, float scale, tw_values *s,
                           tw_values *slopes) {
    TW_EACH(S, i) s->at[i] = logit_of(args, w, place_of_value(w, s, i, head, step), s->at[i] * scale, &slopes->at[i]);
    if (needs_mask(w, s, step, cell))
        TW_EACH(S, i) s->at[i] = masked(args, w, place_of_value(w, s, i, head, step), s->at[i]);
}

/* Fills the values, and as many more, that their rows do not see. Most steps have none, and cost one test. */
TW_DEVICE void hide(work w, int step, tw_values *s, tw_values *more, float fill) {
    const int first = (tw_u32)own_first_row(w, s) / PACK,
              last = (tw_u32)(own_first_row(w, s) + tw_rows_of(S) - 1) / PACK;
    if (step + STEP <= w.streamed && !(HAS_HIGH && step + STEP - 1 > first + w.high) &&
        !(HAS_LOW && step < last + w.low))
        return;
    const int corner = step + tw_value_cell(S, s, 0).column;
    int least[TW_MOST_VALUES], most[TW_MOST_VALUES];
    TW_EACH_ROW(S, r) {
        const int token = (tw_u32)(own_first_row(w, s) + tw_row_at(S, s, r)) / PACK;
        least[r] = token + w.low - corner;
        most[r] = (HAS_HIGH ? tw_least(token + w.high, w.streamed - 1) : w.streamed - 1) - corner;
    }
    TW_EACH(S, i) {
        const int column = tw_value_offset(S, i).column, r = tw_row_of(S, i);
        if (column > most[r] || (HAS_LOW && column < least[r])) s->at[i] = more->at[i] = fill;
    }
}

/* Of this wave's values. Something hidden would have reached all rows of its column, and an overflow all of its row. */
TW_DEVICE bool may_be_spoilt(int result, tw_sums sums, const tw_values *values) {
    TW_DEMAND(sums.column_teams == 1 && tw_rows_of(sums) == MATH.waves * WAVE_ROWS, a_wave_must_own_whole_rows);
    float probes[4] = {0, 0, 0, 0};
    TW_EACH(sums, i) {
        const int column = tw_column_of(sums, i);
        if ((HIDES && tw_row_of(sums, i) == 0) || (may_overflow(result) && column == 0))
            probes[column % 4] += values->at[i];
    }
    return (HIDES || may_overflow(result)) && tw_wave_any(!is_finite(probes[0] + probes[1] + (probes[2] + probes[3])));
}

/* Stores the values of the copy's rows, as far as the sequence has them. `to` is where its row 0 lies. */
TW_DEVICE void store_result(const tw_args *args, work w, int result, tw_tile tile, tw_sums sums, tw_values *values,
                            bool is_doubtful, tw_point to) {
    const tw_tile clipped = tile.is_clipped ? tw_until_row(tile, to.row + w.rows) : tile;
    tw_store(args, clipped, sums, values, tw_moved(to, own_first_row(w, values), 0));
    if (is_doubtful) {
        tw_finish_sends(tile);
        redo_rows(args, w, result, own_first_row(w, values) + values->wave * WAVE_ROWS, to);
    }
    tw_wave_sync(); /* or ptxas takes the loop of items for divergent, and keeps descriptors in vector registers */
}

/* ---- Each kernel defines these ---- */

TW_DEVICE void load(const tw_args *args);
TW_DEVICE void compute(const tw_args *args);
#if CLEANS
TW_DEVICE void clean(const tw_args *args);
#endif
#if RELAYS
TW_DEVICE void relay(const tw_args *args);
#endif

TW_DEVICE void run_crews(const tw_args *args) {
    tw_follow_predecessor();
    if (tw_become(MATH)) {
        compute(args);
    } else if (tw_become(MOVE)) {
        if (tw_become(LOAD)) load(args);
#if CLEANS
        if (tw_become(CLEAN)) clean(args);
#endif
#if RELAYS
        if (tw_become(RELAY)) relay(args);
#endif
    }
}

#endif
