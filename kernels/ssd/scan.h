/* The role of ssd.c that holds 64 rows of a state, and runs its three products. */
#ifndef TW_SSD_SCAN_H
#define TW_SSD_SCAN_H

#include "ssd/stage.h"

typedef struct {
    int team, head; /* in the block */
    int first_row;  /* of the wave, among the team's */
    float d[2];     /* for the thread's two rows */
    float decay;    /* of the piece so far */
    tw_u32 poison;  /* two f16: zeros, or NaN once an operand has overflowed */
    tw_accumulator state;
} scanner;

TW_DEVICE tw_tile channels_by_tokens(tw_window window, tw_shared stage, const scanner *s) {
    return tw_transposed(tw_tile_in(team_window(window, s->team), stage));
}

TW_DEVICE void read_fragments(tw_window window, tw_shared stage, const scanner *s, tw_bytes *fragments) {
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++)
        fragments[k] = tw_read_fragment(channels_by_tokens(window, stage, s), s->first_row, k * TW_FRAGMENT);
}

/* Starts y = S C^T. A rounded copy of all of the largest state would not fit the registers, so that takes turns. */
enum { ROUNDED_FRAGMENTS = IS_CRAMPED ? 2 : STATE_FRAGMENTS < 8 ? STATE_FRAGMENTS : 8 };

TW_DEVICE void read_out_state(tw_shared stage, const scanner *s, tw_bytes *rounded, tw_accumulator *y) {
    TW_UNROLL
    for (int first = 0; first < STATE_FRAGMENTS; first += ROUNDED_FRAGMENTS) {
        if (first > 0) tw_multiply_finish(OUTPUT, y);
        TW_UNROLL
        for (int k = 0; k < ROUNDED_FRAGMENTS; k++)
            rounded[k] = tw_pack(DTYPE, s->state.sum + (first + k) * TW_FRAGMENT_VALUES, TW_FRAGMENT_VALUES);
        tw_multiply_fragments(OUTPUT, y, rounded, first, ROUNDED_FRAGMENTS, tw_tile_in(C_TILE, stage), first > 0);
    }
}

/* Turns the table FACTORS into X^T diag(BEQUEATHED). */
TW_DEVICE void weigh_tokens(const tw_bytes *x, tw_bytes *weighted) {
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++) weighted[k] = tw_scale_columns(DTYPE, x[k], weighted[k]);
}

/* Starts S = decay S + weighted B. */
TW_DEVICE void update_state(tw_shared stage, scanner *s, float decay, tw_bytes *weighted) {
    s->decay *= decay;
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(UPDATE); i++) s->state.sum[i] *= decay;
    tw_multiply_fragments(UPDATE, &s->state, weighted, 0, CHUNK_FRAGMENTS, tw_transposed(tw_tile_in(B_TILE, stage)),
                          true);
}

/* Starts y = y diag(inherited) + d X^T + X^T mixing^T. */
TW_DEVICE void add_chunk(tw_shared stage, const scanner *s, tw_bytes *x, const tw_bytes *inherited, tw_accumulator *y) {
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(OUTPUT); i++) {
        int k = i / TW_FRAGMENT_VALUES;
        y->sum[i] *= tw_of_column(inherited[k], i);
        if (HAS_D)
            y->sum[i] = tw_fma(s->d[tw_fragment_row(i)], tw_unpack(DTYPE, x[k], i % TW_FRAGMENT_VALUES), y->sum[i]);
    }
    tw_multiply_fragments(OUTPUT, y, x, 0, CHUNK_FRAGMENTS, mixing_in(stage, s->head), true);
}

/* An operand that overflows spoils a whole row or column of Y, so one value of each shows it. */
TW_DEVICE void write_output(tw_shared stage, scanner *s, const tw_bytes *z, tw_accumulator *y) {
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++) {
        float *values = y->sum + k * TW_FRAGMENT_VALUES;
        TW_UNROLL
        for (int i = 0; i < TW_FRAGMENT_VALUES && HAS_Z; i++) values[i] *= tw_silu(tw_unpack(DTYPE, z[k], i));
        const tw_bytes rounded = tw_pack(DTYPE, values, TW_FRAGMENT_VALUES);
        tw_write_fragment(channels_by_tokens(X_TILE, stage, s), s->first_row, k * TW_FRAGMENT, rounded);
        TW_UNROLL
        for (int i = 0; i < 3 && HAS_UNITS; i++)
            if (i != 1 || k == 0) s->poison = tw_fma_f16_pair(rounded.word[i], 0, s->poison);
    }
}

TW_DEVICE float chunk_decay(tw_shared stage, const scanner *s) {
    return table_entry(table_in(stage, s->head, INHERITED), CHUNK - 1);
}

TW_DEVICE void summarize_chunk(tw_shared stage, scanner *s) {
    tw_bytes x[CHUNK_FRAGMENTS], weighted[CHUNK_FRAGMENTS];
    float decay = chunk_decay(stage, s);
    read_fragments(X_TILE, stage, s, x);
    read_table(table_in(stage, s->head, FACTORS), weighted);
    weigh_tokens(x, weighted);
    update_state(stage, s, decay, weighted);
    tw_multiply_finish(UPDATE, &s->state);
}

/* Each product runs while the threads prepare the next one's operands. */
TW_DEVICE void scan_chunk(tw_shared stage, scanner *s) {
    tw_bytes x[CHUNK_FRAGMENTS], weighted[CHUNK_FRAGMENTS], inherited[CHUNK_FRAGMENTS], z[CHUNK_FRAGMENTS];
    tw_bytes rounded[ROUNDED_FRAGMENTS];
    tw_accumulator y;
    const bool has_room = TEAMS * STATE_SIZE <= 128; /* for `inherited` beside `rounded` */
    tw_multiply_finish(UPDATE, &s->state);           /* it has; but unless told, ptxas waits before S is scaled */
    float decay = chunk_decay(stage, s);
    read_fragments(X_TILE, stage, s, x);
    read_table(table_in(stage, s->head, FACTORS), weighted);
    if (has_room) read_table(table_in(stage, s->head, INHERITED), inherited);
    read_out_state(stage, s, rounded, &y);

    weigh_tokens(x, weighted);
    update_state(stage, s, decay, weighted);
    tw_multiply_finish_older(OUTPUT, &y);

    if (!has_room) read_table(table_in(stage, s->head, INHERITED), inherited);
    add_chunk(stage, s, x, inherited, &y);
    if (HAS_Z) read_fragments(Z_TILE, stage, s, z);
    tw_multiply_finish(OUTPUT, &y);
    tw_multiply_finish(UPDATE, &s->state);
    write_output(stage, s, z, &y);
}

/* Two of the largest states leave registers for one operand at a time. The other team fills the gaps. */
TW_DEVICE void scan_chunk_in_turns(tw_shared stage, scanner *s) {
    tw_bytes operand[CHUNK_FRAGMENTS], table[CHUNK_FRAGMENTS];
    tw_accumulator y;
    tw_multiply_finish(UPDATE, &s->state);
    read_out_state(stage, s, operand, &y);
    tw_multiply_finish(OUTPUT, &y);

    read_fragments(X_TILE, stage, s, operand);
    read_table(table_in(stage, s->head, INHERITED), table);
    add_chunk(stage, s, operand, table, &y);
    tw_multiply_finish(OUTPUT, &y);

    read_table(table_in(stage, s->head, FACTORS), table);
    weigh_tokens(operand, table);
    update_state(stage, s, chunk_decay(stage, s), table);
    if (HAS_Z) read_fragments(Z_TILE, stage, s, operand);
    write_output(stage, s, operand, &y);
    tw_multiply_finish(UPDATE, &s->state);
}

/* ---- Faint chunks. The state comes and goes in units of one. ---- */

TW_DEVICE bool is_faint(tw_shared stage, const scanner *s) {
    if (!SUMMARIZES) return tw_wave_any(table_entry(table_in(stage, s->head, UNITS), 0) != 0);
    bool faint[HEADS];
    find_faint_heads(stage, faint);
    return s->head ? faint[HEADS - 1] : faint[0];
}

TW_DEVICE void output_faint_chunk(tw_shared stage, scanner *s, tw_bytes *x, float *state_units) {
    tw_bytes rounded[ROUNDED_FRAGMENTS], inherited, units, z[CHUNK_FRAGMENTS];
    tw_accumulator y;
    count_in_units(UPDATE, &s->state, state_units);
    read_out_state(stage, s, rounded, &y);
    tw_multiply_finish(OUTPUT, &y);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(OUTPUT); i++) {
        if (i % TW_FRAGMENT_VALUES == 0) {
            inherited = tw_read_columns(table_in(stage, s->head, INHERITED), i / TW_FRAGMENT_VALUES);
            units = tw_read_columns(table_in(stage, s->head, UNITS), i / TW_FRAGMENT_VALUES);
        }
        y.sum[i] *= state_units[tw_fragment_row(i)];
        y.sum[i] *= tw_of_column(inherited, i) * tw_reciprocal(tw_of_column(units, i));
    }
    read_fragments(X_TILE, stage, s, x);
    tw_multiply_fragments(OUTPUT, &y, x, 0, CHUNK_FRAGMENTS, mixing_in(stage, s->head), true);
    tw_multiply_finish(OUTPUT, &y);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(OUTPUT); i++) {
        const int k = i / TW_FRAGMENT_VALUES, j = i % TW_FRAGMENT_VALUES;
        if (j == 0) units = tw_read_columns(table_in(stage, s->head, UNITS), k);
        y.sum[i] *= tw_of_column(units, i);
        if (HAS_D) y.sum[i] = tw_fma(s->d[tw_fragment_row(i)], tw_unpack(DTYPE, x[k], j), y.sum[i]);
    }
    if (HAS_Z) read_fragments(Z_TILE, stage, s, z);
    write_output(stage, s, z, &y);
}

TW_DEVICE void scan_faint_chunk(tw_shared stage, scanner *s) {
    tw_bytes x[CHUNK_FRAGMENTS], shares;
    tw_accumulator weighted;
    float state_units[2] = {1, 1}, units[2];
    tw_multiply_finish(UPDATE, &s->state);
    if (SUMMARIZES) read_fragments(X_TILE, stage, s, x);
    if (!SUMMARIZES) output_faint_chunk(stage, s, x, state_units);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(OUTPUT); i++) {
        const int k = i / TW_FRAGMENT_VALUES, j = i % TW_FRAGMENT_VALUES;
        if (j == 0) shares = tw_read_columns(table_in(stage, s->head, BEQUEATHED), k);
        weighted.sum[i] = tw_unpack(DTYPE, x[k], j) * tw_of_column(shares, i);
    }
    count_in_units(OUTPUT, &weighted, units);
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++)
        x[k] = tw_pack(DTYPE, weighted.sum + k * TW_FRAGMENT_VALUES, TW_FRAGMENT_VALUES);
    const float decay = chunk_decay(stage, s);
    s->decay *= decay;
    scale_rows(UPDATE, &s->state, decay * tw_reciprocal(units[0]) * state_units[0],
               decay * tw_reciprocal(units[1]) * state_units[1]);
    tw_multiply_fragments(UPDATE, &s->state, x, 0, CHUNK_FRAGMENTS, tw_transposed(tw_tile_in(B_TILE, stage)), true);
    tw_multiply_finish(UPDATE, &s->state);
    scale_rows(UPDATE, &s->state, units[0], units[1]);
}

/* ---- Pieces ---- */

/* Says again where the sums lie, and leaves them as they are. */
TW_DEVICE void place_state(tw_accumulator *state) {
    state->wave = (tw_u32)tw_wave() % TEAM_WAVES;
    state->corner.row = state->corner.column = 0;
}

TW_DEVICE void scan_chunks(const tw_args *args, tw_ring *ring, int item) {
    const int thread = tw_thread() - UPDATE.first_wave * TW_WAVE_SIZE;
    scanner s;
    s.team = TEAMS > 1 ? (tw_u32)(tw_wave() - UPDATE.first_wave) / TEAM_WAVES : 0;
    s.head = HEADS > 1 ? s.team : 0;
    s.decay = 1;
    s.poison = 0;
    place_state(&s.state);
    s.first_row = s.state.wave * TW_FRAGMENT;
    work w = team_work(work_of(args, item), s.team);
    TW_UNROLL
    for (int i = 0; i < 2; i++)
        s.d[i] = read_real(args, D, w.head, w.channel + tw_sum_cell(UPDATE, &s.state, 2 * i).row, 0, 0);

    open_state(args, w, thread, &s.state);
    tw_pin_sums(UPDATE, s.state.sum); /* or the loop carries a second copy, as integers */
    TW_NO_UNROLL
    for (int left = w.tokens.end - w.tokens.begin; left > 0; left -= CHUNK) {
        tw_shared stage = tw_relay_take(ring, RELAY, SCAN);
        if (HAS_UNITS && is_faint(stage, &s))
            scan_faint_chunk(stage, &s);
        else if (SUMMARIZES)
            summarize_chunk(stage, &s);
        else if (IS_CRAMPED)
            scan_chunk_in_turns(stage, &s);
        else
            scan_chunk(stage, &s);
        tw_relay_pass(ring, SCAN);
    }
    place_state(&s.state); /* again, as is the work: there are no registers to keep them in */
    tw_pin(&item);
    w = team_work(work_of(args, item), s.team);
    if (SUMMARIZES || !tw_wave_any(poison_in(&s.state) != 0 || (s.poison & 0x7fff7fff))) {
        close_state(args, w, thread, &s.state, s.decay);
        return;
    }
    tw_relay_await(ring, STORE);
    TW_NO_UNROLL
    for (int row = 0; row < TW_FRAGMENT; row += WAVE_ROWS) redo_rows(args, w, s.state.wave * TW_FRAGMENT + row);
}

#endif
