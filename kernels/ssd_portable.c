/* Mamba-2 SSD on any target's matrix atoms, f32 multiply-adds included. For each chunk, with the tables of ssd/work.h:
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

TW_DEVICE tw_tile tile_of(tw_window window) { return tw_tile_in(window, tw_shared_base()); }

TW_DEVICE tw_tile scratch_tile(int rows, int columns, int offset) {
    const int bytes = X.layout.bytes;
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

/* Rounds the sums into a tile. */
TW_DEVICE void write_sums(tw_product product, const tw_accumulator *acc, tw_tile tile) {
    const int run = tw_least(product.run, 16 / tile.layout.bytes);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(product); i += run) {
        tw_cell cell = tw_sum_cell(product, acc, i);
        tw_write_shared(tw_element_at(tile, cell.row, cell.column), tw_pack(DTYPE, acc->sum + i, run),
                        run * tile.layout.bytes);
    }
}

TW_DEVICE void write_tables(const tw_args *args, work w, int token, int tokens) {
    float dt[LANE_TOKENS], entries[TABLES][LANE_TOKENS];
    read_dt(args, w, token, w.head, dt);
    tabulate_decays(args, dt, read_real(args, DT_BIAS, w.head, 0, 0, 0), read_real(args, A, w.head, 0, 0, 0), tokens,
                    entries);
    TW_UNROLL
    for (int table = 0; table < TABLES; table++)
        if (LANE_TOKENS * tw_lane() < CHUNK)
            tw_write_shared(entry_at(table, LANE_TOKENS * tw_lane()), tw_pack(TW_F32, entries[table], LANE_TOKENS),
                            4 * LANE_TOKENS);
}

TW_DEVICE void load_chunk(const tw_args *args, work w, int token, int tokens, const tw_accumulator *state) {
    tw_gather(args, X, head_corner(args, w, token), tile_of(X).at, TW_THREADS);
    tw_gather(args, B, group_corner(args, w, token), tile_of(B).at, TW_THREADS);
    if (!SUMMARIZES) tw_gather(args, C, group_corner(args, w, token), tile_of(C).at, TW_THREADS);
    if (tw_wave() == 0) write_tables(args, w, token, tokens);
    if (!SUMMARIZES) write_sums(UPDATE, state, state_tile());
#if TW_HAS_CP_ASYNC
    tw_copies_wait();
#endif
    tw_block_sync();
    if (!HAS_CU_SEQLENS || tokens == CHUNK) return;
    clear_tail(tile_of(X), tokens, tw_thread(), TW_THREADS);
    clear_tail(tile_of(B), tokens, tw_thread(), TW_THREADS);
    tw_block_sync();
}

TW_DEVICE void write_weighted(void) {
    const int run = 16 / X.layout.bytes, row_runs = CHANNELS / run;
    for (int i = tw_thread(); i < CHUNK * row_runs; i += TW_THREADS) {
        int row = i / row_runs, column = i % row_runs * run;
        tw_bytes x = tw_read_shared(tw_element_at(tile_of(X), row, column), 16);
        float weight = entry(BEQUEATHED, row), values[8];
        TW_UNROLL
        for (int j = 0; j < run; j++) values[j] = tw_unpack(DTYPE, x, j) * weight;
        tw_write_shared(tw_element_at(weighted_tile(), row, column), tw_pack(DTYPE, values, run), 16);
    }
}

TW_DEVICE void write_mixing(void) {
    tw_accumulator mixing;
    tw_accumulator_init(OVERLAP, &mixing);
    tw_multiply(OVERLAP, &mixing, tile_of(C), tile_of(B), false);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(OVERLAP); i++) {
        tw_cell cell = tw_sum_cell(OVERLAP, &mixing, i);
        float weight = entry(STEPS, cell.column) * tw_exp2(entry(EXPONENTS, cell.row) - entry(EXPONENTS, cell.column));
        mixing.sum[i] = cell.column <= cell.row ? mixing.sum[i] * weight : 0.0f;
    }
    write_sums(OVERLAP, &mixing, mixing_tile());
}

TW_DEVICE void store_output(const tw_args *args, work w, int token, int tokens, tw_accumulator *y) {
    const int run = tw_least(READ_OUT.run, OUT.vector);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(READ_OUT); i += run) {
        tw_cell cell = tw_sum_cell(READ_OUT, y, i);
        int channel = w.channel + cell.column;
        tw_bytes x = tw_read_shared(tw_element_at(tile_of(X), cell.row, cell.column), run * X.layout.bytes);
        TW_UNROLL
        for (int j = 0; j < run; j++) {
            if (HAS_D) y->sum[i + j] += read_real(args, D, w.head, channel + j, 0, 0) * tw_unpack(DTYPE, x, j);
            if (HAS_Z) y->sum[i + j] *= tw_silu(read_real(args, Z, w.row, token + cell.row, w.head, channel + j));
        }
        tw_place to = place_of(args, OUT, w.row, token + cell.row, w.head, channel);
        tw_write_global(to.at, tw_pack(DTYPE, y->sum + i, run), run * OUT.bytes, to.valid && cell.row < tokens);
    }
}

TW_DEVICE void write_output(const tw_args *args, work w, int token, int tokens) {
    tw_accumulator y;
    tw_accumulator_init(READ_OUT, &y);
    tw_multiply(READ_OUT, &y, tile_of(C), state_tile(), false);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(READ_OUT); i++) y.sum[i] *= entry(INHERITED, tw_sum_cell(READ_OUT, &y, i).row);
    tw_multiply(MIX, &y, mixing_tile(), tw_transposed(tile_of(X)), true);
    store_output(args, w, token, tokens, &y);
}

TW_KERNEL(ssd_portable) {
    tw_block_start();
    tw_accumulator state;
    tw_accumulator_init(UPDATE, &state);
    FOR_EACH_ITEM(item) {
        work w = work_of(args, item);
        float total_decay = 1;
        open_state(args, w, tw_thread(), &state);
        TW_NO_UNROLL
        for (int token = w.tokens.begin; token < w.tokens.end; token += CHUNK) {
            int tokens = tw_least(CHUNK, w.tokens.end - token);
            load_chunk(args, w, token, tokens, &state);
            write_weighted();
            if (!SUMMARIZES) write_mixing();
            tw_block_sync();

            if (!SUMMARIZES) write_output(args, w, token, tokens);
            float decay = entry(INHERITED, CHUNK - 1);
            total_decay *= decay;
            TW_UNROLL
            for (int i = 0; i < tw_sum_count(UPDATE); i++) state.sum[i] *= decay;
            tw_multiply(UPDATE, &state, tw_transposed(weighted_tile()), tw_transposed(tile_of(B)), true);
            tw_block_sync();
        }
        close_state(args, w, tw_thread(), &state, total_decay);
    }
}
