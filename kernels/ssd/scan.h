/* The crew of ssd.c that holds 64 rows of a state, and runs its three products. */
#ifndef TW_SSD_SCAN_H
#define TW_SSD_SCAN_H

#include "ssd/stage.h"

typedef struct {
    int team, head; /* in the block */
    int first_row;  /* of the wave, among the team's */
    float d[2];     /* for the thread's two rows */
    float decay;    /* of the piece so far */
    float z_unit;
    tw_u32 poison;     /* two f16: zeros, or NaN once an operand has overflowed */
    tw_shared results; /* the stage of RESULTS */
    tw_values state;
} scanner;

TW_DEVICE tw_operand channels_by_tokens(tw_tile tile, tw_shared stage, const scanner *s) {
    return tw_transposed(tw_in(tw_nth(tile, s->team), stage));
}

TW_DEVICE void read_fragments(tw_tile tile, tw_shared stage, const scanner *s, tw_bytes *fragments) {
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++)
        fragments[k] = tw_read_fragment(channels_by_tokens(tile, stage, s), s->first_row, k * TW_FRAGMENT);
}

/* Starts y = S C^T. A rounded copy of all of the largest state would not fit the registers, so that takes turns. */
enum { ROUNDED_FRAGMENTS = IS_CRAMPED ? 2 : STATE_FRAGMENTS < 8 ? STATE_FRAGMENTS : 8 };

TW_DEVICE void read_out_state(tw_shared stage, const scanner *s, tw_bytes *rounded, tw_values *y) {
    tw_open_undefined(Y, y, SCAN.first_wave + s->state.crew_wave);
    TW_UNROLL
    for (int first = 0; first < STATE_FRAGMENTS; first += ROUNDED_FRAGMENTS) {
        if (first > 0) tw_take(Y, y, 0);
        TW_UNROLL
        for (int k = 0; k < ROUNDED_FRAGMENTS; k++)
            rounded[k] = tw_pack(DTYPE, s->state.at + (first + k) * TW_FRAGMENT_VALUES, TW_FRAGMENT_VALUES);
        if (first > 0) tw_give(Y, y);
        tw_multiply_part(OUTPUT, y, rounded, first, ROUNDED_FRAGMENTS, tw_in(C_TILE, stage), first > 0);
    }
}

/* Turns the table FACTORS into X^T diag(BEQUEATHED). */
TW_DEVICE void weigh_tokens(const tw_bytes *x, tw_bytes *weighted) {
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++) weighted[k] = scale_columns(DTYPE, x[k], weighted[k]);
}

/* Starts S = decay S + weighted B. */
TW_DEVICE void update_state(tw_shared stage, scanner *s, float decay, tw_bytes *weighted) {
    s->decay *= decay;
    TW_EACH(STATE, i) s->state.at[i] *= decay;
    tw_give(STATE, &s->state);
    tw_multiply_part(UPDATE, &s->state, weighted, 0, CHUNK_FRAGMENTS, tw_transposed(tw_in(B_TILE, stage)), true);
}

/* Starts y = y diag(inherited) + d X^T + X^T mixing^T. */
TW_DEVICE void add_chunk(tw_shared stage, const scanner *s, tw_bytes *x, const tw_bytes *inherited, tw_values *y) {
    TW_EACH(Y, i) {
        int k = i / TW_FRAGMENT_VALUES;
        y->at[i] *= of_column(inherited[k], i);
        if (HAS_D) y->at[i] = tw_fma(s->d[fragment_row(i)], tw_unpack(DTYPE, x[k], i % TW_FRAGMENT_VALUES), y->at[i]);
    }
    tw_give(Y, y);
    tw_multiply_part(OUTPUT, y, x, 0, CHUNK_FRAGMENTS, mixing_in(s->results, s->head), true);
}

/* An operand that overflows spoils a whole row or column of Y, so one value of each shows it. */
TW_DEVICE void write_output(tw_shared stage, scanner *s, const tw_bytes *z, tw_values *y) {
    if (HEADS == TEAMS) tw_crew_sync(SCAN); /* Y takes the place of the team's mixing matrix */
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++) {
        float *values = y->at + k * TW_FRAGMENT_VALUES;
        TW_UNROLL
        for (int i = 0; i < TW_FRAGMENT_VALUES && HAS_Z; i++)
            values[i] *= gate_of(tw_unpack(DTYPE, z[k], i), s->z_unit);
        const tw_bytes rounded = tw_pack(DTYPE, values, TW_FRAGMENT_VALUES);
        tw_write_fragment(channels_by_tokens(OUT_TILE, s->results, s), s->first_row, k * TW_FRAGMENT, rounded);
        TW_UNROLL
        for (int i = 0; i < 3 && HAS_UNITS; i++)
            if (i != 1 || k == 0) s->poison = tw_fma_f16_pair(rounded.word[i], 0, s->poison);
    }
}

TW_DEVICE float chunk_decay(tw_shared stage, const scanner *s) {
    return table_entry(table_in(stage, s->head, INHERITED), CHUNK - 1);
}

/* Each of these three is false, with nothing done, for a faint chunk. */
TW_DEVICE bool summarize_chunk(tw_shared stage, scanner *s) {
    tw_bytes x[CHUNK_FRAGMENTS], weighted[CHUNK_FRAGMENTS];
    float decay = chunk_decay(stage, s);
    read_fragments(X_TILE, stage, s, x);
    read_table(table_in(stage, s->head, FACTORS), weighted);
    bool faint[HEADS] = {false};
    if (HAS_UNITS) find_faint_heads(stage, faint);
    if (s->head ? faint[HEADS - 1] : faint[0]) return false;
    weigh_tokens(x, weighted);
    update_state(stage, s, decay, weighted);
    tw_take(STATE, &s->state, 0);
    return true;
}

/* Each product runs while the threads prepare the next one's operands. */
TW_DEVICE bool scan_chunk(tw_shared stage, scanner *s) {
    tw_bytes x[CHUNK_FRAGMENTS], weighted[CHUNK_FRAGMENTS], inherited[CHUNK_FRAGMENTS], z[CHUNK_FRAGMENTS];
    tw_bytes rounded[ROUNDED_FRAGMENTS];
    tw_values y;
    const bool has_room = TEAMS * STATE_SIZE <= 128; /* for `inherited` beside `rounded` */
    tw_take(STATE, &s->state, 0);                    /* it has; but unless told, ptxas waits before S is scaled */
    const float decay = chunk_decay(stage, s), unit = first_unit(stage, s->head);
    read_fragments(X_TILE, stage, s, x);
    read_table(table_in(stage, s->head, FACTORS), weighted);
    if (has_room) read_table(table_in(stage, s->head, INHERITED), inherited);
    read_out_state(stage, s, rounded, &y);
    if (HAS_UNITS && tw_wave_any(unit != 0)) { /* asked any sooner, the read would cost 3% */
        tw_take(Y, &y, 0);
        return false;
    }

    weigh_tokens(x, weighted);
    update_state(stage, s, decay, weighted);
    tw_take(Y, &y, 1);

    if (!has_room) read_table(table_in(stage, s->head, INHERITED), inherited);
    add_chunk(stage, s, x, inherited, &y);
    if (HAS_Z) read_fragments(Z_TILE, stage, s, z);
    tw_take(Y, &y, 0);
    tw_take(STATE, &s->state, 0);
    write_output(stage, s, z, &y);
    return true;
}

/* Two of the largest states leave registers for one operand at a time. The other team fills the gaps. */
TW_DEVICE bool scan_chunk_in_turns(tw_shared stage, scanner *s) {
    tw_bytes operand[CHUNK_FRAGMENTS], table[CHUNK_FRAGMENTS];
    tw_values y;
    tw_take(STATE, &s->state, 0);
    read_out_state(stage, s, operand, &y);
    tw_take(Y, &y, 0);

    const float unit = first_unit(stage, s->head);
    read_fragments(X_TILE, stage, s, operand);
    read_table(table_in(stage, s->head, INHERITED), table);
    if (HAS_UNITS && tw_wave_any(unit != 0)) return false;
    add_chunk(stage, s, operand, table, &y);
    tw_take(Y, &y, 0);

    read_table(table_in(stage, s->head, FACTORS), table);
    weigh_tokens(operand, table);
    update_state(stage, s, chunk_decay(stage, s), table);
    if (HAS_Z) read_fragments(Z_TILE, stage, s, operand);
    write_output(stage, s, operand, &y);
    tw_take(STATE, &s->state, 0);
    return true;
}

/* ---- Faint chunks. The state comes and goes in units of one. ---- */

TW_DEVICE void output_faint_chunk(tw_shared stage, scanner *s, tw_bytes *x, float *state_units) {
    tw_bytes rounded[ROUNDED_FRAGMENTS], inherited, units, z[CHUNK_FRAGMENTS];
    tw_values y;
    count_in_units(STATE, &s->state, state_units);
    read_out_state(stage, s, rounded, &y);
    tw_take(Y, &y, 0);
    TW_EACH(Y, i) {
        if (i % TW_FRAGMENT_VALUES == 0) {
            inherited = read_fragment_columns(table_in(stage, s->head, INHERITED), i / TW_FRAGMENT_VALUES);
            units = read_fragment_columns(table_in(stage, s->head, UNITS), i / TW_FRAGMENT_VALUES);
        }
        y.at[i] *= state_units[fragment_row(i)];
        y.at[i] *= of_column(inherited, i) * tw_reciprocal(of_column(units, i));
    }
    read_fragments(X_TILE, stage, s, x);
    tw_give(Y, &y);
    tw_multiply_part(OUTPUT, &y, x, 0, CHUNK_FRAGMENTS, mixing_in(s->results, s->head), true);
    tw_take(Y, &y, 0);
    TW_EACH(Y, i) {
        const int k = i / TW_FRAGMENT_VALUES, j = i % TW_FRAGMENT_VALUES;
        if (j == 0) units = read_fragment_columns(table_in(stage, s->head, UNITS), k);
        y.at[i] *= of_column(units, i);
        if (HAS_D) y.at[i] = tw_fma(s->d[fragment_row(i)], tw_unpack(DTYPE, x[k], j), y.at[i]);
    }
    if (HAS_Z) read_fragments(Z_TILE, stage, s, z);
    write_output(stage, s, z, &y);
}

TW_DEVICE void scan_faint_chunk(tw_shared stage, scanner *s) {
    tw_bytes x[CHUNK_FRAGMENTS], shares;
    tw_values weighted;
    float state_units[2] = {1, 1}, units[2];
    tw_take(STATE, &s->state, 0);
    if (SUMMARIZES) read_fragments(X_TILE, stage, s, x);
    if (!SUMMARIZES) output_faint_chunk(stage, s, x, state_units);
    TW_EACH(Y, i) {
        const int k = i / TW_FRAGMENT_VALUES, j = i % TW_FRAGMENT_VALUES;
        if (j == 0) shares = read_fragment_columns(table_in(stage, s->head, BEQUEATHED), k);
        weighted.at[i] = tw_unpack(DTYPE, x[k], j) * of_column(shares, i);
    }
    count_in_units(Y, &weighted, units);
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++)
        x[k] = tw_pack(DTYPE, weighted.at + k * TW_FRAGMENT_VALUES, TW_FRAGMENT_VALUES);
    const float decay = chunk_decay(stage, s);
    s->decay *= decay;
    scale_rows(STATE, &s->state, decay * tw_reciprocal(units[0]) * state_units[0],
               decay * tw_reciprocal(units[1]) * state_units[1]);
    tw_give(STATE, &s->state);
    tw_multiply_part(UPDATE, &s->state, x, 0, CHUNK_FRAGMENTS, tw_transposed(tw_in(B_TILE, stage)), true);
    tw_take(STATE, &s->state, 0);
    scale_rows(STATE, &s->state, units[0], units[1]);
}

/* ---- Pieces ---- */

TW_DEVICE bool scan_loud_chunk(tw_shared stage, scanner *s) {
    if (SUMMARIZES) return summarize_chunk(stage, s);
    return IS_CRAMPED ? scan_chunk_in_turns(stage, s) : scan_chunk(stage, s);
}

TW_DEVICE void scan_chunks(const tw_args *args, tw_cursor *ring, tw_cursor *outgoing, int item) {
    const int thread = tw_thread() - SCAN.first_wave * TW_WAVE_SIZE;
    scanner s;
    s.team = tw_copy(SCAN);
    s.head = HEADS > 1 ? s.team : 0;
    s.decay = 1;
    s.poison = 0;
    tw_open_values(STATE, &s.state);
    tw_take(STATE, &s.state, 0);
    s.first_row = s.state.wave * TW_FRAGMENT;
    work w = team_work(work_of(args, item), s.team);
    s.z_unit = gate_unit(args, w.tokens.sequence, w.head);
    TW_UNROLL
    for (int i = 0; i < 2; i++)
        s.d[i] = read_real(args, D, w.head, w.channel + tw_value_cell(STATE, &s.state, 2 * i).row, 0, 0);

    open_state(args, w, thread, &s.state);
    tw_pin_values(STATE, s.state.at); /* or the loop carries a second copy, as integers */
    TW_NO_UNROLL
    for (int left = w.tokens.end - w.tokens.begin; left > 0; left -= CHUNK) {
        tw_shared stage = tw_enter(ring);
        if (!SUMMARIZES) s.results = tw_enter(outgoing);
        if (!scan_loud_chunk(stage, &s)) scan_faint_chunk(stage, &s);
        tw_leave(ring);
        if (!SUMMARIZES) tw_leave(outgoing);
    }
    tw_place_values(STATE, &s.state, tw_wave()); /* again, as is the work: there are no registers to keep them in */
    tw_pin(&item);
    w = team_work(work_of(args, item), s.team);
    if (SUMMARIZES || !tw_wave_any(poison_in(&s.state) != 0 || (s.poison & 0x7fff7fff))) {
        close_state(args, w, thread, &s.state, s.decay);
        return;
    }
    tw_await_crew(outgoing, STORE);
    TW_NO_UNROLL
    for (int row = 0; row < TW_FRAGMENT; row += WAVE_ROWS) redo_rows(args, w, s.state.wave * TW_FRAGMENT + row);
}

#endif
