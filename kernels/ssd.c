/* Mamba-2 SSD on Hopper, in one pass over the tokens. For each chunk, with the tables of ssd/decay.h:
 *
 *     mixing[i][j] = (C B^T)[i][j] * STEPS[j] * 2^(EXPONENTS[i] - EXPONENTS[j]), for j <= i
 *     Y^T          = S C^T diag(INHERITED) + X^T mixing^T + d X^T
 *     S            = INHERITED[last] S + X^T diag(BEQUEATHED) B
 *
 * Y is computed transposed so that S, the sums of one product, is operand A of another and never leaves its registers.
 * A stage of CHUNKS holds a chunk's inputs, and one of RESULTS its mixing matrices and Y. They pass through these
 * crews:
 *
 *     COPY    one wave starts the copies of b, c, x and z, while in TABULATE two take turns to make the tables
 *     MIX     one team multiplies C B^T, once for all the block's heads, and writes each head's mixing matrix
 *     SCAN    TEAMS teams each hold 64 rows of a state, and write their Y
 *     STORE   one wave sends Y out
 *
 * A launch that SUMMARIZES only updates S, so its stages go from COPY to SCAN and back. */
#include "ssd/mix.h"
#include "ssd/scan.h"

/* ---- Load ---- */

/* The largest states leave room for only two stages, which do not hide the memory's latency. */
enum { AHEAD = 2 * CHUNK };

TW_DEVICE void prefetch_chunk(const tw_args *args, work w, int token) {
    TW_UNROLL
    for (int team = 0; team < TEAMS; team++) {
        const tw_point corner = head_corner(args, team_work(w, team), token);
        tw_prefetch(args, X_TILE, corner);
        if (HAS_Z && !SUMMARIZES) tw_prefetch(args, Z_TILE, corner);
    }
    if ((tw_u32)w.head % args->group_heads || w.channel) return; /* one block does the rest for its group */
    tw_prefetch(args, B_TILE, group_corner(args, w, token));
    if (!SUMMARIZES) tw_prefetch(args, C_TILE, group_corner(args, w, token));
}

TW_DEVICE void copy_chunks(const tw_args *args, tw_cursor *ring, work w) {
    for (int token = w.tokens.begin; token < w.tokens.end; token += CHUNK) {
        tw_enter(ring);
        TW_UNROLL
        for (int team = 0; team < TEAMS; team++) {
            const tw_point corner = head_corner(args, team_work(w, team), token);
            tw_load(args, ring, tw_nth(X_TILE, team), corner);
            if (HAS_Z && !SUMMARIZES) tw_load(args, ring, tw_nth(Z_TILE, team), corner);
        }
        tw_load(args, ring, B_TILE, group_corner(args, w, token));
        if (!SUMMARIZES) tw_load(args, ring, C_TILE, group_corner(args, w, token));
        tw_leave(ring);
        if (token + AHEAD < w.tokens.end) prefetch_chunk(args, w, token + AHEAD);
    }
}

TW_DEVICE void write_table(tw_shared stage, int head, int table, tw_bytes entries) {
    tw_write_shared(column_entry(table_in(stage, head, table), LANE_TOKENS * tw_lane()), entries, 4 * LANE_TOKENS);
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
    write_table(stage, head, FACTORS, pack_factors(DTYPE, entries[BEQUEATHED]));
    if (HAS_UNITS) write_table(stage, head, UNITS, tw_word(0));
}

/* dt comes through registers. Taking turns gives each wave two chunks' time to wait for it. */
TW_DEVICE void tabulate_chunks(const tw_args *args, tw_cursor *ring, work w, int *turn) {
    float a[HEADS], bias[HEADS], dt[HEADS][LANE_TOKENS];
    TW_UNROLL
    for (int head = 0; head < HEADS; head++) {
        a[head] = read_real(args, A, w.head + head, 0, 0, 0);
        bias[head] = read_real(args, DT_BIAS, w.head + head, 0, 0, 0);
    }
    for (int token = w.tokens.begin; token < w.tokens.end; token += CHUNK) {
        if (++*turn % TABULATE.copies) {
            tw_skip(ring, 1);
            continue;
        }
        TW_UNROLL
        for (int head = 0; head < HEADS; head++) read_dt(args, w.row, token, w.head + head, dt[head]);
        float entries[HEADS][TABLES][LANE_TOKENS];
        TW_UNROLL
        for (int head = 0; head < HEADS; head++)
            tabulate_decays(args, dt[head], bias[head], a[head], w.tokens.end - token, entries[head]);
        tw_shared stage = tw_enter(ring);
        TW_UNROLL
        for (int head = 0; head < HEADS; head++) write_tables(stage, head, entries[head]);
        tw_leave(ring);
    }
}

/* ---- Store ---- */

TW_DEVICE void store_chunks(const tw_args *args, tw_cursor *ring, work w) {
    const tw_tile out = HAS_CU_SEQLENS ? tw_until_row(OUT_TILE, w.tokens.end) : OUT_TILE;
    for (int token = w.tokens.begin; token < w.tokens.end; token += CHUNK) {
        const tw_shared stage = tw_enter(ring);
        TW_UNROLL
        for (int team = 0; team < TEAMS; team++)
            tw_send(args, out, head_corner(args, team_work(w, team), token), tw_in(tw_nth(OUT_TILE, team), stage).at);
        tw_await_sends(out, 0);
        if (token + CHUNK >= w.tokens.end) tw_finish_sends(out); /* before the piece may be done again */
        tw_leave(ring);
    }
}

TW_KERNEL(ssd) {
    tw_follow_predecessor();
    if (tw_become(SCAN)) {
        tw_cursor ring = tw_consumer(CHUNKS, SCAN);
        tw_cursor results = tw_consumer(RESULTS, SCAN);
        FOR_EACH_ITEM(item) scan_chunks(args, &ring, &results, item);
    } else if (tw_become(MIX)) {
        if (SUMMARIZES) return;
        tw_cursor ring = tw_consumer(CHUNKS, MIX);
        tw_cursor results = tw_producer(RESULTS, MIX);
        FOR_EACH_ITEM(item) mix_chunks(&ring, &results, work_of(args, item));
    } else if (!tw_become(MOVE)) {
        return;
    } else if (tw_become(COPY)) {
        tw_cursor ring = tw_producer(CHUNKS, COPY);
        FOR_EACH_ITEM(item) copy_chunks(args, &ring, work_of(args, item));
    } else if (tw_become(TABULATE)) {
        tw_cursor ring = tw_producer(CHUNKS, TABULATE);
        int turn = tw_copy(TABULATE);
        FOR_EACH_ITEM(item) tabulate_chunks(args, &ring, work_of(args, item), &turn);
    } else if (!SUMMARIZES) {
        tw_cursor ring = tw_consumer(RESULTS, STORE);
        FOR_EACH_ITEM(item) store_chunks(args, &ring, work_of(args, item));
    }
}
