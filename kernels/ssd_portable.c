/* Mamba-2 SSD on any target's matrix atoms, f32 multiply-adds included. For each chunk, with the tables of ssd/decay.h:
 *
 *     mixing[i][j] = (C B^T)[i][j] * STEPS[j] * 2^(EXPONENTS[i] - EXPONENTS[j]), for j <= i
 *     Y            = diag(INHERITED) C S^T + mixing X + X d
 *     S            = INHERITED[last] S + (diag(BEQUEATHED) X)^T B
 *
 * S stays in registers, in f32. Every operand passes through shared memory, so nothing here depends on which lane holds
 * what, and all waves take the same steps. An SM's other blocks work while one waits for its loads. */
#include "ssd/work.h"

enum { WAVES = TW_THREADS / TW_WAVE_SIZE };
enum { WEIGHTED_UNIT, STATE_UNIT, MIXING_UNIT, OPERANDS = SUMMARIZES ? 1 : 3 };

TW_DEVICE tw_shared entry_at(int table, int token) { return tw_resident(DECAYS).at + table * TABLE_BYTES + 4 * token; }
TW_DEVICE float entry(int table, int token) { return tw_unpack(TW_F32, tw_read_shared(entry_at(table, token), 4), 0); }

TW_DEVICE void scale(tw_sums sums, tw_values *values, float factor) { TW_EACH(sums, i) values->at[i] *= factor; }

/* Rounds the sums into a tile, in that unit. */
TW_DEVICE void write_sums(tw_sums sums, const tw_values *values, float unit, tw_tile tile) {
    tw_values scaled = *values;
    if (HAS_UNITS) scale(sums, &scaled, tw_reciprocal(unit));
    tw_put(sums, &scaled, tw_resident(tile));
}

TW_DEVICE float largest_in(tw_sums sums, const tw_values *values) {
    float largest = 0;
    TW_EACH(sums, i) largest = finite_larger(largest, values->at[i]);
    return largest;
}

/* Replaces each value by the largest of any thread's. The block must sync before the next call. */
TW_DEVICE void find_largest(float *values, int count) {
    TW_UNROLL
    for (int i = 0; i < count; i++) {
        values[i] = tw_lanes_max(values[i], TW_WAVE_SIZE);
        if (tw_lane() == 0)
            tw_write_shared(entry_at(TABLES, i * WAVES + tw_thread() / TW_WAVE_SIZE), tw_pack(TW_F32, values + i, 1),
                            4);
    }
    tw_crew_sync(ALL);
    TW_UNROLL
    for (int i = 0; i < count * WAVES; i++) values[i / WAVES] = tw_maximum(values[i / WAVES], entry(TABLES, i));
}

TW_DEVICE void write_tables(const tw_args *args, work w, int token, int tokens) {
    float dt[LANE_TOKENS], entries[TABLES][LANE_TOKENS];
    read_dt(args, w.row, token, w.head, dt);
    tabulate_decays(args, dt, read_real(args, DT_BIAS, w.head, 0, 0, 0), read_real(args, A, w.head, 0, 0, 0), tokens,
                    entries);
    TW_UNROLL
    for (int table = 0; table < TABLES; table++)
        if (LANE_TOKENS * tw_lane() < CHUNK)
            tw_write_shared(entry_at(table, LANE_TOKENS * tw_lane()), tw_pack(TW_F32, entries[table], LANE_TOKENS),
                            4 * LANE_TOKENS);
}

TW_DEVICE void load_chunk(const tw_args *args, work w, int token, int tokens, const tw_values *state) {
    tw_fetch(args, ALL, X_TILE, head_corner(args, w, token));
    tw_fetch(args, ALL, B_TILE, group_corner(args, w, token));
    if (!SUMMARIZES) tw_fetch(args, ALL, C_TILE, group_corner(args, w, token));
    if (tw_wave() == 0) write_tables(args, w, token, tokens);
    if (!SUMMARIZES && !HAS_UNITS) write_sums(STATE, state, 1, STATE_TILE);
    tw_share_tiles(ALL);
    if (!HAS_CU_SEQLENS || tokens == CHUNK) return;
    tw_clear_rows(ALL, tw_resident(X_TILE), tokens); /* a packed sequence's last chunk runs on into the next one */
    tw_clear_rows(ALL, tw_resident(B_TILE), tokens);
    tw_crew_sync(ALL);
}

/* Returns the largest of the thread's part of diag(BEQUEATHED) X, times the factor. */
TW_DEVICE float weigh_tokens(float factor, bool writes) {
    const int run = 16 / X_TILE.layout.bytes, row_runs = CHANNELS / run;
    float largest = 0;
    for (int i = tw_thread(); i < CHUNK * row_runs; i += TW_THREADS) {
        int row = i / row_runs, column = i % row_runs * run;
        tw_bytes x = tw_read_shared(tw_element_at(tw_resident(X_TILE), row, column), 16);
        float weight = entry(BEQUEATHED, row) * factor, values[8];
        TW_UNROLL
        for (int j = 0; j < run; j++) {
            values[j] = tw_unpack(DTYPE, x, j) * weight;
            largest = tw_maximum(largest, tw_abs(values[j]));
        }
        if (writes) tw_write_shared(tw_element_at(tw_resident(WEIGHTED), row, column), tw_pack(DTYPE, values, run), 16);
    }
    return largest;
}

TW_DEVICE void find_mixing(tw_values *mixing) {
    tw_open_values(OVERLAPS, mixing);
    tw_multiply(OVERLAP, mixing, tw_resident(C_TILE), tw_resident(B_TILE), false);
    tw_take(OVERLAPS, mixing, 0);
    TW_EACH(OVERLAPS, i) {
        tw_cell cell = tw_value_cell(OVERLAPS, mixing, i);
        float exponent = entry(EXPONENTS, cell.row) - entry(EXPONENTS, cell.column);
        if (HAS_REMAINDERS) exponent += entry(REMAINDERS, cell.row) - entry(REMAINDERS, cell.column);
        float weight = entry(STEPS, cell.column) * tw_exp2(exponent);
        mixing->at[i] = cell.column <= cell.row ? mixing->at[i] * weight : 0.0f;
    }
}

/* Writes the operands that are not inputs, and gives their units. */
TW_DEVICE void write_operands(const tw_values *state, float *units) {
    tw_values mixing;
    if (!SUMMARIZES) find_mixing(&mixing);
    if (HAS_UNITS) {
        units[WEIGHTED_UNIT] = weigh_tokens(1, false);
        if (!SUMMARIZES)
            units[STATE_UNIT] = largest_in(STATE, state), units[MIXING_UNIT] = largest_in(OVERLAPS, &mixing);
        find_largest(units, OPERANDS);
        TW_UNROLL
        for (int i = 0; i < OPERANDS; i++) units[i] = unit_for(units[i]);
        units[MIXING_UNIT] = tw_maximum(units[MIXING_UNIT], 0x1p-80f * units[STATE_UNIT]); /* Y adds both in f32 */
        if (!SUMMARIZES) write_sums(STATE, state, units[STATE_UNIT], STATE_TILE);
    }
    if (!SUMMARIZES) write_sums(OVERLAPS, &mixing, units[MIXING_UNIT], MIXING);
    weigh_tokens(HAS_UNITS ? tw_reciprocal(units[WEIGHTED_UNIT]) : 1, true);
    tw_crew_sync(ALL);
}

TW_DEVICE void store_output(const tw_args *args, work w, int token, int tokens, tw_values *y) {
    const int run = tw_least(Y.run, OUT.vector);
    const float z_unit = gate_unit(args, w.tokens.sequence, w.head);
    TW_UNROLL
    for (int i = 0; i < tw_value_count(Y); i += run) {
        tw_cell cell = tw_value_cell(Y, y, i);
        int channel = w.channel + cell.column;
        tw_bytes x =
            tw_read_shared(tw_element_at(tw_resident(X_TILE), cell.row, cell.column), run * X_TILE.layout.bytes);
        TW_UNROLL
        for (int j = 0; j < run; j++) {
            if (HAS_D) y->at[i + j] += read_real(args, D, w.head, channel + j, 0, 0) * tw_unpack(DTYPE, x, j);
            if (HAS_Z)
                y->at[i + j] *= gate_of(read_real(args, Z, w.row, token + cell.row, w.head, channel + j), z_unit);
        }
        tw_place to = place_of(args, OUT, w.row, token + cell.row, w.head, channel);
        tw_write_global(to.at, tw_pack(DTYPE, y->at + i, run), run * OUT.bytes, to.valid && cell.row < tokens);
    }
}

TW_DEVICE void write_output(const tw_args *args, work w, int token, int tokens, const float *units) {
    tw_values y;
    tw_open_values(Y, &y);
    tw_multiply(READ_OUT, &y, tw_resident(C_TILE), tw_resident(STATE_TILE), false);
    tw_take(Y, &y, 0);
    const float rescale = HAS_UNITS ? units[STATE_UNIT] * tw_reciprocal(units[MIXING_UNIT]) : 1;
    TW_EACH(Y, i)
    y.at[i] *= entry(INHERITED, tw_value_cell(Y, &y, i).row) * rescale;
    tw_give(Y, &y);
    tw_multiply(MIX, &y, tw_resident(MIXING), tw_transposed(tw_resident(X_TILE)), true);
    tw_take(Y, &y, 0);
    scale(Y, &y, units[MIXING_UNIT]);
    store_output(args, w, token, tokens, &y);
}

/* In f32 a chunk's terms are summed apart, on top of what rounding lost the last time. */
TW_DEVICE void update_state(tw_values *state, tw_values *rest, decay by, float unit) {
    tw_values *sums = DTYPE == TW_F32 ? rest : state;
    scale(STATE, sums, (by.kept + by.change) * (HAS_UNITS ? tw_reciprocal(unit) : 1));
    tw_give(STATE, sums);
    tw_multiply(UPDATE, sums, tw_transposed(tw_resident(WEIGHTED)), tw_transposed(tw_resident(B_TILE)), true);
    tw_take(STATE, sums, 0);
    scale(STATE, sums, unit);
    TW_UNROLL
    for (int i = 0; i < tw_value_count(STATE) && DTYPE == TW_F32; i++)
        rest->at[i] = decay_and_add(&state->at[i], by, rest->at[i]);
}

TW_KERNEL(ssd_portable) {
    tw_follow_predecessor();
    tw_values state, rest;
    tw_open_values(STATE, &state);
    tw_take(STATE, &state, 0);
    tw_open_values(STATE, &rest);
    tw_take(STATE, &rest, 0);
    FOR_EACH_ITEM(item) {
        work w = work_of(args, item);
        float total_decay = 1, decay_rest = 0;
        open_state(args, w, tw_thread(), &state);
        TW_EACH(STATE, i) rest.at[i] = 0;
        TW_NO_UNROLL
        for (int token = w.tokens.begin; token < w.tokens.end; token += CHUNK) {
            int tokens = tw_least(CHUNK, w.tokens.end - token);
            float units[3] = {1, 1, 1};
            load_chunk(args, w, token, tokens, &state);
            write_operands(&state, units);
            if (!SUMMARIZES) write_output(args, w, token, tokens, units);
            const decay by = decay_of((entry(EXPONENTS, CHUNK - 1) + entry(REMAINDERS, CHUNK - 1)) * (1 / LOG2_E));
            decay_rest = decay_and_add(&total_decay, by, by.kept * decay_rest);
            update_state(&state, &rest, by, units[WEIGHTED_UNIT]);
            tw_crew_sync(ALL);
        }
        float poison = SUMMARIZES ? 0 : poison_in(&state);
        if (!SUMMARIZES) find_largest(&poison, 1);
        if (poison == 0) {
            close_state(args, w, tw_thread(), &state, total_decay);
            continue;
        }
        TW_NO_UNROLL
        for (int row = tw_wave() * WAVE_ROWS; row < CHANNELS; row += WAVES * WAVE_ROWS) redo_rows(args, w, row);
    }
}
