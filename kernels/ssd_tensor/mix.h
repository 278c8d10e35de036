/* The crew of ssd_tensor.c whose rows are tokens: it makes the mixing matrix, and adds up Y. */
#ifndef TW_SSD_TENSOR_MIX_H
#define TW_SSD_TENSOR_MIX_H

#include "ssd_tensor/tables.h"

/* Turns C B^T into the mixing matrix, in a unit for each row. A wave's fragments past the diagonal are zeros. */
TW_DEVICE void weigh_overlaps(tw_shared stage, tw_values *mixing, float *units) {
    const tw_cell first = tw_value_cell(OVERLAPS, mixing, 0);
    float exponents[2], remainders[2] = {0, 0}, largest[2] = {0, 0};
    TW_EACH_ROW(OVERLAPS, r) {
        exponents[r] = entry(stage, EXPONENTS, tw_row_at(OVERLAPS, mixing, r));
        if (HAS_REMAINDERS) remainders[r] = entry(stage, REMAINDERS, tw_row_at(OVERLAPS, mixing, r));
    }
    TW_UNROLL
    for (int k = 0; k < CHUNK / TW_FRAGMENT; k++) {
        float *values = mixing->at + k * TW_FRAGMENT_VALUES;
        if (k > mixing->wave) {
            TW_UNROLL
            for (int i = 0; i < TW_FRAGMENT_VALUES; i++) values[i] = 0;
            continue;
        }
        const fragment_entries steps = entries_of_fragment(stage, STEPS, k),
                               own = entries_of_fragment(stage, EXPONENTS, k);
        const fragment_entries rest = HAS_REMAINDERS ? entries_of_fragment(stage, REMAINDERS, k) : own;
        TW_UNROLL
        for (int i = 0; i < TW_FRAGMENT_VALUES; i++) {
            const int r = row_in_fragment(i);
            const tw_cell ahead = tw_value_offset(OVERLAPS, k * TW_FRAGMENT_VALUES + i);
            float exponent = exponents[r] - entry_for(own, i);
            if (HAS_REMAINDERS) exponent += remainders[r] - entry_for(rest, i);
            const float weighed = values[i] * (entry_for(steps, i) * tw_exp2(exponent));
            values[i] = first.row - first.column >= ahead.column - ahead.row ? weighed : 0; /* it may be infinite */
            if (HAS_UNITS) largest[r] = tw_maximum(largest[r], tw_abs(values[i]));
        }
    }
    TW_EACH_ROW(OVERLAPS, r) units[r] = row_unit(largest[r]), largest[r] = tw_reciprocal(units[r]);
    TW_EACH(OVERLAPS, i) if (HAS_UNITS) mixing->at[i] *= largest[row_in_fragment(i)];
}

/* Adds X d, applies the gate, and leaves the wave's rows of Y where z was. */
TW_DEVICE void finish_output(tw_shared stage, float z_unit, tw_values *y) {
    TW_UNROLL
    for (int k = 0; k < CHANNELS / TW_FRAGMENT; k++) {
        const int row = y->wave * TW_FRAGMENT, column = k * TW_FRAGMENT;
        float *values = y->at + k * TW_FRAGMENT_VALUES;
        if (HAS_D) {
            const tw_bytes x = tw_read_fragment(tw_in(X_TILE, stage), row, column);
            const fragment_entries d = entries_of_fragment(stage, SKIPS, k);
            TW_UNROLL
            for (int i = 0; i < TW_FRAGMENT_VALUES; i++)
                values[i] = tw_fma(entry_for(d, i), tw_unpack(DTYPE, x, i), values[i]);
        }
        if (HAS_Z) {
            const tw_bytes z = tw_read_fragment(tw_in(Z_TILE, stage), row, column);
            TW_UNROLL
            for (int i = 0; i < TW_FRAGMENT_VALUES; i++) values[i] *= gate_of(tw_unpack(DTYPE, z, i), z_unit);
        }
        tw_write_fragment(tw_in(Z_TILE, stage), row, column, tw_pack(DTYPE, values, TW_FRAGMENT_VALUES));
    }
}

TW_DEVICE void send_output(const tw_args *args, work w, int token, tw_shared stage, int row) {
    const tw_tile out = HAS_CU_SEQLENS ? tw_until_row(OUT_TILE, w.tokens.end) : OUT_TILE;
    tw_send(args, out, head_corner(args, w, token + row), tw_element_at(tw_in(Z_TILE, stage), row, 0));
    tw_await_sends(out, 0);
    if (token + CHUNK >= w.tokens.end) tw_finish_sends(out); /* before the piece may be done again */
}

TW_DEVICE void mix_chunks(const tw_args *args) {
    tw_cursor heads = tw_consumer(HEADS_IN, MIX), overlapped = tw_consumer(OVERLAPPED, MIX);
    tw_cursor mixed = tw_producer(MIXED, MIX), parts = tw_consumer(PARTS, MIX);
    tw_cursor states = tw_consumer(STATES, HAS_UNITS ? MIX : BETWEEN);
    tw_values mixing, y, inherited;
    tw_open_undefined(OVERLAPS, &mixing, tw_wave());
    tw_open_undefined(Y_WITHIN, &y, tw_wave());
    tw_open_undefined(Y_BETWEEN, &inherited, tw_wave());
    FOR_EACH_ITEM(item) {
        const work w = work_of(args, item);
        FOR_EACH_CHUNK(w, token) {
            const tw_shared stage = tw_enter(&heads);
            float units[2], shares[2], state_unit = 1;
            tw_fragments rounded;
            tw_enter(&overlapped);
            tw_take_buffer(OVERLAPS, &mixing, 0);
            tw_leave(&overlapped);
            weigh_overlaps(stage, &mixing, units);
            tw_round(MIX_IN, OVERLAPS, &mixing, &rounded);
            tw_enter(&mixed);
            tw_give_part(MIX_IN, &y, rounded.at, 0, CHUNK / TW_FRAGMENT, 0);
            tw_leave(&mixed);

            if (HAS_UNITS) {
                state_unit = unit_for(read_largest(tw_in(LARGEST, tw_enter(&states))));
                tw_leave(&states);
            }
            TW_EACH_ROW(Y_WITHIN, r) shares[r] = entry(stage, INHERITED, tw_row_at(Y_WITHIN, &y, r));
            tw_enter(&parts);
            tw_take_buffer(Y_WITHIN, &y, 0);
            tw_take_buffer(Y_BETWEEN, &inherited, 0);
            tw_leave(&parts);
            TW_EACH(Y_WITHIN, i)
            y.at[i] =
                tw_fma(inherited.at[i] * state_unit, shares[row_in_fragment(i)], y.at[i] * units[row_in_fragment(i)]);
            finish_output(stage, gate_unit(args, w.tokens.sequence, w.head), &y);
            send_output(args, w, token, stage, y.wave * TW_FRAGMENT);
            tw_leave(&heads);
        }
    }
}

#endif
