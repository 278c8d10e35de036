/* The crew of ssd_tensor.c whose rows are those of the state: it scales B, and carries S from chunk to chunk. */
#ifndef TW_SSD_TENSOR_CARRY_H
#define TW_SSD_TENSOR_CARRY_H

#include "ssd_tensor/tables.h"

enum { PART = 4, MOST_STATE_ROWS = 4 }; /* fragments along the tokens that are in registers at once; of a thread */

/* The wave's fragment `k` of (diag(BEQUEATHED) B)^T, in that row atom. Tokens from `tokens` on may belong to another
 * sequence, and hold anything. */
TW_DEVICE void scale_fragment(tw_shared head, tw_shared group, int row, int k, int tokens, float *values) {
    const tw_bytes b = tw_read_fragment(tw_transposed(tw_in(B_TILE, group)), row, k * TW_FRAGMENT);
    const fragment_entries shares = entries_of_fragment(head, BEQUEATHED, k);
    const int room = tokens - k * TW_FRAGMENT - tw_atom_cell(STATE.atom, TW_ATOM_D, tw_lane(), 0).column;
    TW_UNROLL
    for (int i = 0; i < TW_FRAGMENT_VALUES; i++) {
        const bool is_past = HAS_CU_SEQLENS && tw_value_offset(STATE, i).column >= room;
        values[i] = is_past ? 0 : tw_unpack(DTYPE, b, i) * entry_for(shares, i);
    }
}

TW_DEVICE int first_row(const tw_values *state, int atom) { return atom * STATE.m + state->wave * TW_FRAGMENT; }

/* Of each of the thread's rows. */
TW_DEVICE void find_units(tw_shared head, tw_shared group, const tw_values *state, int tokens, float *units) {
    float values[TW_FRAGMENT_VALUES], largest[MOST_STATE_ROWS] = {0, 0, 0, 0};
    TW_NO_UNROLL
    for (int first = 0; first < CHUNK / TW_FRAGMENT && HAS_UNITS; first += PART) {
        TW_UNROLL
        for (int f = 0; f < STATE.row_atoms * PART; f++) {
            scale_fragment(head, group, first_row(state, f / PART), first + f % PART, tokens, values);
            TW_UNROLL
            for (int i = 0; i < TW_FRAGMENT_VALUES; i++) {
                const int r = f / PART * 2 + row_in_fragment(i);
                largest[r] = tw_maximum(largest[r], tw_abs(values[i]));
            }
        }
    }
    TW_EACH_ROW(STATE, r) units[r] = row_unit(largest[r]);
}

/* Writes UPDATE's operand to tensor memory, in those units. */
TW_DEVICE void scale_b(tw_shared head, tw_shared group, const tw_values *state, int tokens, const float *units) {
    float values[TW_FRAGMENT_VALUES], factors[MOST_STATE_ROWS];
    TW_EACH_ROW(STATE, r) factors[r] = HAS_UNITS ? tw_reciprocal(units[r]) : 1;
    TW_NO_UNROLL
    for (int first = 0; first < CHUNK / TW_FRAGMENT; first += PART) {
        tw_fragments part;
        TW_UNROLL
        for (int f = 0; f < STATE.row_atoms * PART; f++) {
            scale_fragment(head, group, first_row(state, f / PART), first + f % PART, tokens, values);
            TW_UNROLL
            for (int i = 0; i < TW_FRAGMENT_VALUES; i++) values[i] *= factors[f / PART * 2 + row_in_fragment(i)];
            part.at[f] = tw_pack(DTYPE, values, TW_FRAGMENT_VALUES);
        }
        tw_give_part(UPDATE, state, part.at, first, PART, 0);
    }
}

/* Rounds the state for READ_OUT, in one unit for all of it. */
TW_DEVICE void show_state(tw_shared stage, const tw_values *state) {
    tw_values scaled = *state;
    if (HAS_UNITS) {
        float largest = 0;
        TW_EACH(STATE, i) largest = tw_maximum(largest, tw_abs(state->at[i]));
        write_largest(tw_in(LARGEST, stage), state->wave, largest);
        tw_crew_sync(CARRY);
        const float factor = tw_reciprocal(unit_for(read_largest(tw_in(LARGEST, stage))));
        TW_EACH(STATE, i) scaled.at[i] *= factor;
    }
    tw_put(STATE, &scaled, tw_in(STATE_TILE, stage));
    tw_fence_async();
}

/* A value of b that is not finite spoils only its own row, so the waves vote. */
TW_DEVICE bool is_spoilt(const tw_values *state) {
    tw_crew_sync(CARRY);
    write_largest(tw_resident(VOTES), state->wave, poison_in(state));
    tw_crew_sync(CARRY);
    return read_largest(tw_resident(VOTES)) != 0;
}

TW_DEVICE void carry_states(const tw_args *args) {
    tw_cursor heads = tw_consumer(HEADS_IN, CARRY), groups = tw_consumer(GROUPS_IN, CARRY);
    tw_cursor scaled = tw_producer(SCALED, CARRY), states = tw_producer(STATES, CARRY);
    tw_cursor updates = tw_consumer(UPDATES, CARRY);
    FOR_EACH_ITEM(item) {
        work w = work_of(args, item);
        tw_values state, update;
        float total_decay = 1;
        tw_open_undefined(STATE, &state, tw_wave());
        tw_open_undefined(STATE, &update, tw_wave());
        open_state(args, w, tw_crew_thread(CARRY), &state);
        TW_NO_UNROLL
        for (int tokens = w.tokens.end - w.tokens.begin; tokens > 0; tokens -= CHUNK) {
            const tw_shared head = tw_enter(&heads), group = tw_enter(&groups);
            const float kept = entry(head, INHERITED, CHUNK - 1);
            float units[MOST_STATE_ROWS];
            tw_place_values(STATE, &state,
                            tw_wave()); /* again, or every address that follows from it keeps a register */
            find_units(head, group, &state, tokens, units);
            tw_enter(&scaled);
            scale_b(head, group, &state, tokens, units);
            tw_leave(&groups);
            if (HAS_CU_SEQLENS && tokens < CHUNK) tw_clear_rows(CARRY, tw_in(X_TILE, head), tokens), tw_fence_async();
            tw_leave(&scaled);
            tw_leave(&heads);
            if (!SUMMARIZES) show_state(tw_enter(&states), &state), tw_leave(&states);

            tw_enter(&updates);
            tw_take_buffer(STATE, &update, 0);
            tw_leave(&updates);
            TW_EACH(STATE, i) state.at[i] = tw_fma(state.at[i], kept, update.at[i] * units[tw_row_of(STATE, i)]);
            total_decay *= kept;
        }
        int again = item;
        tw_pin(&again); /* there are no registers to keep the work in */
        w = work_of(args, again);
        if (SUMMARIZES || !is_spoilt(&state)) {
            close_state(args, w, tw_crew_thread(CARRY), &state, total_decay);
            continue;
        }
        if (w.tokens.begin < w.tokens.end) tw_await_crew(&heads, MIX);
        TW_NO_UNROLL
        for (int row = state.wave * WAVE_ROWS; row < CHANNELS; row += CARRY.waves * WAVE_ROWS) redo_rows(args, w, row);
    }
}

#endif
