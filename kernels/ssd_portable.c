/* Mamba-2 SSD on any target's matrix atoms, f32 multiply-adds included. For each chunk, with the tables of ssd/decay.h:
 *
 *     mixing[i][j] = (C B^T)[i][j] * STEPS[j] * 2^(EXPONENTS[i] - EXPONENTS[j]), for j <= i
 *     Y            = diag(INHERITED) C S^T + mixing X + X d
 *     S            = INHERITED[last] S + (diag(BEQUEATHED) X)^T B
 *
 * S stays in registers, in f32. Every operand passes through shared memory, so nothing here depends on which lane holds
 * what, and all waves take the same steps. An SM's other blocks work while one waits for its loads. */
#include "ssd/work.h"
#include "tile/load.h"
#include "tile/multiply.h"

enum { WAVES = TW_THREADS / TW_WAVE_SIZE };
enum { WEIGHTED_UNIT, STATE_UNIT, MIXING_UNIT, OPERANDS = SUMMARIZES ? 1 : 3 };

TW_DEVICE tw_tile tile_of(tw_window window) { return tw_tile_in(window, tw_shared_base()); }

TW_DEVICE tw_tile scratch_tile(int rows, int columns, int offset) {
    const int bytes = X_TILE.layout.bytes;
    const tw_layout layout = {rows, columns, bytes, tw_least(columns * bytes, 128), false};
    return tw_tile_at(layout, tw_shared_base() + offset);
}

TW_DEVICE tw_tile state_tile(void) { return scratch_tile(CHANNELS, STATE_SIZE, STATE_OFFSET); }
TW_DEVICE tw_tile mixing_tile(void) { return scratch_tile(CHUNK, CHUNK, MIXING_OFFSET); }
TW_DEVICE tw_tile weighted_tile(void) { return scratch_tile(CHUNK, CHANNELS, WEIGHTED_OFFSET); }

TW_DEVICE tw_shared entry_at(int table, int token) {
    return tw_shared_base() + TABLES_OFFSET + table * TABLE_BYTES + 4 * token;
}
TW_DEVICE float entry(int table, int token) { return tw_unpack(TW_F32, tw_read_shared(entry_at(table, token), 4), 0); }

/* Rounds the sums into a tile, in that unit. */
TW_DEVICE void write_sums(tw_product product, const tw_accumulator *acc, float unit, tw_tile tile) {
    const int run = tw_least(product.run, 16 / tile.layout.bytes);
    const float factor = HAS_UNITS ? tw_reciprocal(unit) : 1;
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(product); i += run) {
        tw_cell cell = tw_sum_cell(product, acc, i);
        float values[8];
        TW_UNROLL
        for (int j = 0; j < run; j++) values[j] = acc->sum[i + j] * factor;
        tw_write_shared(tw_element_at(tile, cell.row, cell.column), tw_pack(DTYPE, values, run),
                        run * tile.layout.bytes);
    }
}

/* Of those that are finite: a NaN in c must not reach other tokens through their unit. */
TW_DEVICE float largest_in(tw_product product, const tw_accumulator *acc) {
    float largest = 0;
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(product); i++)
        if (tw_abs(acc->sum[i]) < tw_bits_f32(0x7f800000)) largest = tw_maximum(largest, tw_abs(acc->sum[i]));
    return largest;
}

/* Replaces each value by the largest of any thread's. The block must sync before the next call. */
TW_DEVICE void find_largest(float *values, int count) {
    TW_UNROLL
    for (int i = 0; i < count; i++) {
        TW_UNROLL
        for (int mask = 1; mask < TW_WAVE_SIZE; mask *= 2)
            values[i] = tw_maximum(values[i], tw_bits_f32(tw_shuffle_xor(tw_f32_bits(values[i]), mask)));
        if (tw_lane() == 0)
            tw_write_shared(entry_at(TABLES, i * WAVES + tw_thread() / TW_WAVE_SIZE), tw_pack(TW_F32, values + i, 1),
                            4);
    }
    tw_block_sync();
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

TW_DEVICE void load_chunk(const tw_args *args, work w, int token, int tokens, const tw_accumulator *state) {
    tw_gather(args, X_TILE, head_corner(args, w, token), tile_of(X_TILE).at, TW_THREADS);
    tw_gather(args, B_TILE, group_corner(args, w, token), tile_of(B_TILE).at, TW_THREADS);
    if (!SUMMARIZES) tw_gather(args, C_TILE, group_corner(args, w, token), tile_of(C_TILE).at, TW_THREADS);
    if (tw_wave() == 0) write_tables(args, w, token, tokens);
    if (!SUMMARIZES && !HAS_UNITS) write_sums(UPDATE, state, 1, state_tile());
#if TW_HAS_CP_ASYNC
    tw_copies_wait();
#endif
    tw_block_sync();
    if (!HAS_CU_SEQLENS || tokens == CHUNK) return;
    clear_tail(tile_of(X_TILE), tokens, tw_thread(), TW_THREADS);
    clear_tail(tile_of(B_TILE), tokens, tw_thread(), TW_THREADS);
    tw_block_sync();
}

/* Returns the largest of the thread's part of diag(BEQUEATHED) X, times the factor. */
TW_DEVICE float weigh_tokens(float factor, bool writes) {
    const int run = 16 / X_TILE.layout.bytes, row_runs = CHANNELS / run;
    float largest = 0;
    for (int i = tw_thread(); i < CHUNK * row_runs; i += TW_THREADS) {
        int row = i / row_runs, column = i % row_runs * run;
        tw_bytes x = tw_read_shared(tw_element_at(tile_of(X_TILE), row, column), 16);
        float weight = entry(BEQUEATHED, row) * factor, values[8];
        TW_UNROLL
        for (int j = 0; j < run; j++) {
            values[j] = tw_unpack(DTYPE, x, j) * weight;
            largest = tw_maximum(largest, tw_abs(values[j]));
        }
        if (writes) tw_write_shared(tw_element_at(weighted_tile(), row, column), tw_pack(DTYPE, values, run), 16);
    }
    return largest;
}

TW_DEVICE void find_mixing(tw_accumulator *mixing) {
    tw_accumulator_init(OVERLAP, mixing);
    tw_multiply(OVERLAP, mixing, tile_of(C_TILE), tile_of(B_TILE), false);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(OVERLAP); i++) {
        tw_cell cell = tw_sum_cell(OVERLAP, mixing, i);
        float exponent = entry(EXPONENTS, cell.row) - entry(EXPONENTS, cell.column);
        if (HAS_REMAINDERS) exponent += entry(REMAINDERS, cell.row) - entry(REMAINDERS, cell.column);
        float weight = entry(STEPS, cell.column) * tw_exp2(exponent);
        mixing->sum[i] = cell.column <= cell.row ? mixing->sum[i] * weight : 0.0f;
    }
}

/* Writes the operands that are not inputs, and gives their units. */
TW_DEVICE void write_operands(const tw_accumulator *state, float *units) {
    tw_accumulator mixing;
    if (!SUMMARIZES) find_mixing(&mixing);
    if (HAS_UNITS) {
        units[WEIGHTED_UNIT] = weigh_tokens(1, false);
        if (!SUMMARIZES)
            units[STATE_UNIT] = largest_in(UPDATE, state), units[MIXING_UNIT] = largest_in(OVERLAP, &mixing);
        find_largest(units, OPERANDS);
        TW_UNROLL
        for (int i = 0; i < OPERANDS; i++) units[i] = unit_for(units[i]);
        units[MIXING_UNIT] = tw_maximum(units[MIXING_UNIT], 0x1p-80f * units[STATE_UNIT]); /* Y adds both in f32 */
        if (!SUMMARIZES) write_sums(UPDATE, state, units[STATE_UNIT], state_tile());
    }
    if (!SUMMARIZES) write_sums(OVERLAP, &mixing, units[MIXING_UNIT], mixing_tile());
    weigh_tokens(HAS_UNITS ? tw_reciprocal(units[WEIGHTED_UNIT]) : 1, true);
    tw_block_sync();
}

TW_DEVICE void store_output(const tw_args *args, work w, int token, int tokens, tw_accumulator *y) {
    const int run = tw_least(READ_OUT.run, OUT.vector);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(READ_OUT); i += run) {
        tw_cell cell = tw_sum_cell(READ_OUT, y, i);
        int channel = w.channel + cell.column;
        tw_bytes x = tw_read_shared(tw_element_at(tile_of(X_TILE), cell.row, cell.column), run * X_TILE.layout.bytes);
        TW_UNROLL
        for (int j = 0; j < run; j++) {
            if (HAS_D) y->sum[i + j] += read_real(args, D, w.head, channel + j, 0, 0) * tw_unpack(DTYPE, x, j);
            if (HAS_Z) y->sum[i + j] *= tw_silu(read_real(args, Z, w.row, token + cell.row, w.head, channel + j));
        }
        tw_place to = place_of(args, OUT, w.row, token + cell.row, w.head, channel);
        tw_write_global(to.at, tw_pack(DTYPE, y->sum + i, run), run * OUT.bytes, to.valid && cell.row < tokens);
    }
}

TW_DEVICE void scale(tw_product product, tw_accumulator *acc, float factor) {
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(product); i++) acc->sum[i] *= factor;
}

TW_DEVICE void write_output(const tw_args *args, work w, int token, int tokens, const float *units) {
    tw_accumulator y;
    tw_accumulator_init(READ_OUT, &y);
    tw_multiply(READ_OUT, &y, tile_of(C_TILE), state_tile(), false);
    const float rescale = HAS_UNITS ? units[STATE_UNIT] * tw_reciprocal(units[MIXING_UNIT]) : 1;
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(READ_OUT); i++)
        y.sum[i] *= entry(INHERITED, tw_sum_cell(READ_OUT, &y, i).row) * rescale;
    tw_multiply(MIX, &y, mixing_tile(), tw_transposed(tile_of(X_TILE)), true);
    scale(READ_OUT, &y, units[MIXING_UNIT]);
    store_output(args, w, token, tokens, &y);
}

/* In f32 a chunk's terms are summed apart, on top of what rounding lost the last time. */
TW_DEVICE void update_state(tw_accumulator *state, tw_accumulator *rest, decay by, float unit) {
    tw_accumulator *sums = DTYPE == TW_F32 ? rest : state;
    scale(UPDATE, sums, (by.kept + by.change) * (HAS_UNITS ? tw_reciprocal(unit) : 1));
    tw_multiply(UPDATE, sums, tw_transposed(weighted_tile()), tw_transposed(tile_of(B_TILE)), true);
    scale(UPDATE, sums, unit);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(UPDATE) && DTYPE == TW_F32; i++)
        rest->sum[i] = decay_and_add(&state->sum[i], by, rest->sum[i]);
}

TW_KERNEL(ssd_portable) {
    tw_block_start();
    tw_accumulator state, rest;
    tw_accumulator_init(UPDATE, &state);
    tw_accumulator_init(UPDATE, &rest);
    FOR_EACH_ITEM(item) {
        work w = work_of(args, item);
        float total_decay = 1, decay_rest = 0;
        open_state(args, w, tw_thread(), &state);
        tw_fill(UPDATE, &rest, 0);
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
            tw_block_sync();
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
