/* Mamba-2 SSD on Hopper, in one pass over the tokens. For each chunk, with the tables of ssd/decay.h:
 *
 *     mixing[i][j] = (C B^T)[i][j] * STEPS[j] * 2^(EXPONENTS[i] - EXPONENTS[j]), for j <= i
 *     Y^T          = S C^T diag(INHERITED) + X^T mixing^T + d X^T
 *     S            = INHERITED[last] S + X^T diag(BEQUEATHED) B
 *
 * Y is computed transposed so that S, the sums of one product, is operand A of another and never leaves its registers.
 * A stage holds one chunk, and passes through four roles:
 *
 *     load    one wave starts the copies of b, c, x and z, and two take turns to make the tables
 *     mix     one team multiplies C B^T, once for all the block's heads, and writes each head's mixing matrix
 *     scan    TEAMS teams each hold 64 rows of a state, and write their Y over their X
 *     store   one wave sends Y out
 *
 * A launch that SUMMARIZES only updates S, so its stages go from load to scan and back. */
#include "ssd/mix.h"
#include "ssd/scan.h"
#include "tile/load.h"

/* ---- Load ---- */

TW_DEVICE void copy_chunks(const tw_args *args, tw_ring *ring, work w) {
    for (int token = w.tokens.begin; token < w.tokens.end; token += CHUNK) {
        tw_relay_take(ring, RELAY, LOAD);
        if (tw_elect()) {
            TW_UNROLL
            for (int team = 0; team < TEAMS; team++) {
                tw_point corner = head_corner(args, team_work(w, team), token);
                tw_load(args, ring, team_window(X_TILE, team), corner);
                if (HAS_Z && !SUMMARIZES) tw_load(args, ring, team_window(Z_TILE, team), corner);
            }
            tw_load(args, ring, B_TILE, group_corner(args, w, token));
            if (!SUMMARIZES) tw_load(args, ring, C_TILE, group_corner(args, w, token));
        }
        tw_relay_pass(ring, LOAD);
    }
}

TW_DEVICE void write_table(tw_shared stage, int head, int table, tw_bytes entries) {
    tw_write_shared(tw_column_entry(table_in(stage, head, table), LANE_TOKENS * tw_lane()), entries, 4 * LANE_TOKENS);
}

/* Here STEPS holds EXPONENTS[j] - log2(step), so that one exponential gives an element's whole weight. */
TW_DEVICE void write_tables(tw_shared stage, int head, float entries[TABLES][LANE_TOKENS]) {
    TW_UNROLL
    for (int i = 0; i < LANE_TOKENS; i++) {
        if (HAS_REMAINDERS) entries[EXPONENTS][i] += entries[REMAINDERS][i];
        entries[STEPS][i] = entries[EXPONENTS][i] - tw_log2(entries[STEPS][i]);
    }
    TW_UNROLL
    for (int table = 0; table < BEQUEATHED + HAS_UNITS; table++)
        write_table(stage, head, table, tw_pack(TW_F32, entries[table], LANE_TOKENS));
    write_table(stage, head, FACTORS, tw_pack_factors(DTYPE, entries[BEQUEATHED]));
    if (HAS_UNITS) write_table(stage, head, UNITS, tw_word(0));
}

/* dt comes through registers. Taking turns gives each wave two chunks' time to wait for it. */
TW_DEVICE void tabulate_chunks(const tw_args *args, tw_ring *ring, work w, int *turn) {
    float a[HEADS], bias[HEADS], dt[HEADS][LANE_TOKENS];
    TW_UNROLL
    for (int head = 0; head < HEADS; head++) {
        a[head] = read_real(args, A, w.head + head, 0, 0, 0);
        bias[head] = read_real(args, DT_BIAS, w.head + head, 0, 0, 0);
    }
    for (int token = w.tokens.begin; token < w.tokens.end; token += CHUNK) {
        if (++*turn % TABLE_WAVES) {
            tw_ring_advance(ring);
            continue;
        }
        TW_UNROLL
        for (int head = 0; head < HEADS; head++) read_dt(args, w.row, token, w.head + head, dt[head]);
        float entries[HEADS][TABLES][LANE_TOKENS];
        TW_UNROLL
        for (int head = 0; head < HEADS; head++)
            tabulate_decays(args, dt[head], bias[head], a[head], w.tokens.end - token, entries[head]);
        tw_shared stage = tw_relay_take(ring, RELAY, LOAD);
        TW_UNROLL
        for (int head = 0; head < HEADS; head++) write_tables(stage, head, entries[head]);
        tw_relay_pass(ring, LOAD);
    }
}

/* ---- Store ---- */

/* The copy engine stops only at the tensor's end, so lanes store the last chunk of a packed sequence. */
TW_DEVICE void store_tail(const tw_args *args, tw_tile y, work w, int token) {
    const int line_parts = tw_line_bytes(y.layout) / 16;
    TW_NO_UNROLL
    for (int part = tw_lane(); part < (w.tokens.end - token) * line_parts; part += TW_WAVE_SIZE) {
        int line = part / line_parts, byte = part % line_parts * 16;
        tw_place to = place_of(args, OUT, w.row, token + line, w.head, w.channel + byte / OUT.bytes);
        tw_write_global(to.at, tw_read_shared(y.at + tw_swizzled(y.layout, line, byte), 16), 16, to.valid);
    }
}

TW_DEVICE void store_chunks(const tw_args *args, tw_ring *ring, work w) {
    for (int token = w.tokens.begin; token < w.tokens.end; token += CHUNK) {
        tw_shared stage = tw_relay_take(ring, RELAY, STORE);
        tw_fence_engines();
        TW_UNROLL
        for (int team = 0; team < TEAMS; team++) {
            tw_tile y = tw_tile_in(team_window(X_TILE, team), stage);
            if (HAS_CU_SEQLENS && w.tokens.end - token < CHUNK) {
                store_tail(args, y, team_work(w, team), token);
            } else if (tw_lane() == 0) {
                tw_box box = tw_locate_box(args, OUT_TILE.view, head_corner(args, team_work(w, team), token));
                tw_box_store(y.at, box.map, OUT_TILE.map_rank, box.at, box.streams);
            }
        }
        if (tw_lane() == 0) {
            tw_box_stores_commit();
            tw_box_stores_wait(0);
            if (token + CHUNK >= w.tokens.end) tw_box_stores_finish(); /* before the piece may be done again */
        }
        tw_relay_pass(ring, STORE);
    }
}

TW_KERNEL(ssd) {
    tw_prepare(args, X_TILE);
    tw_prepare(args, B_TILE);
    tw_prepare(args, C_TILE);
    tw_prepare(args, OUT_TILE);
    tw_ring ring = tw_relay_open(RING, RELAY);
    tw_block_start();
    const int wave = tw_wave();
    if (wave >= UPDATE.first_wave) {
        TW_GROW_REGISTERS(SCAN_REGISTERS);
        FOR_EACH_ITEM(item) scan_chunks(args, &ring, item);
    } else if (wave >= OVERLAP.first_wave) {
        TW_SHRINK_REGISTERS(MIX_REGISTERS);
        if (SUMMARIZES) return;
        FOR_EACH_ITEM(item) mix_chunks(&ring, work_of(args, item));
    } else {
        TW_SHRINK_REGISTERS(LOAD_REGISTERS);
        int turn = wave;
        if (wave == COPY_WAVE) {
            FOR_EACH_ITEM(item) copy_chunks(args, &ring, work_of(args, item));
        } else if (wave >= FIRST_TABLE_WAVE) {
            FOR_EACH_ITEM(item) tabulate_chunks(args, &ring, work_of(args, item), &turn);
        } else if (!SUMMARIZES) {
            FOR_EACH_ITEM(item) store_chunks(args, &ring, work_of(args, item));
        }
    }
}
