/* Mamba-2 SSD on Blackwell, with its sums and two of its operands in tensor memory. For each chunk, with the tables of
 * ssd/decay.h and a state S of (state x channel):
 *
 *     OVERLAP     C B^T                                                          from shared memory
 *     MIX_IN      mixing X, where mixing[i][j] = (C B^T)[i][j] * STEPS[j] * 2^(EXPONENTS[i] - EXPONENTS[j]), j <= i
 *     READ_OUT    C S                                                            from shared memory
 *     UPDATE      (diag(BEQUEATHED) B)^T X
 *
 *     Y = mixing X + diag(INHERITED) C S + X d            S = INHERITED[last] S + (diag(BEQUEATHED) B)^T X
 *
 * Four single waves move and issue, and two crews do the arithmetic between the products:
 *
 *     LOAD_X      x and z, and the tables from dt         LOAD_BC     b and c
 *     WITHIN      issues OVERLAP and MIX_IN               BETWEEN     issues UPDATE and READ_OUT
 *     MIX         makes the mixing matrix, and Y          CARRY       scales B, and keeps S in registers
 *
 * The rings HEADS_IN and GROUPS_IN hold the inputs. Each of the others hands over one buffer:
 *
 *     WITHIN  - OVERLAPPED -> MIX   - MIXED  -> WITHIN  - PARTS   -> MIX
 *     CARRY   - STATES     -> BETWEEN                   - PARTS   -> MIX
 *     CARRY   - SCALED     -> BETWEEN                   - UPDATES -> CARRY
 *
 * A launch that SUMMARIZES has only the last line. */
#include "ssd_tensor/carry.h"
#include "ssd_tensor/mix.h"

/* ---- Loading ---- */

TW_DEVICE void write_entries(tw_shared stage, int table, const float *entries) {
    tw_write_shared(entry_at(stage, table, LANE_TOKENS * tw_lane()), tw_pack(TW_F32, entries, LANE_TOKENS),
                    4 * LANE_TOKENS);
}

TW_DEVICE void load_heads(const tw_args *args) {
    tw_cursor ring = tw_producer(HEADS_IN, LOAD_X);
    FOR_EACH_ITEM(item) {
        const work w = work_of(args, item);
        const float a = read_real(args, A, w.head, 0, 0, 0), bias = read_real(args, DT_BIAS, w.head, 0, 0, 0);
        float d[LANE_TOKENS];
        TW_UNROLL
        for (int i = 0; i < LANE_TOKENS; i++)
            d[i] = read_real(args, D, w.head, w.channel + LANE_TOKENS * tw_lane() + i, 0, 0);
        FOR_EACH_CHUNK(w, token) {
            float dt[LANE_TOKENS], entries[TABLES][LANE_TOKENS];
            read_dt(args, w.row, token, w.head, dt);
            const tw_shared stage = tw_enter(&ring);
            tw_load(args, &ring, X_TILE, head_corner(args, w, token));
            if (HAS_Z && !SUMMARIZES) tw_load(args, &ring, Z_TILE, head_corner(args, w, token));
            tabulate_decays(args, dt, bias, a, w.tokens.end - token, entries);
            TW_UNROLL
            for (int table = 0; table < REMAINDERS + HAS_REMAINDERS; table++)
                write_entries(stage, table, entries[table]);
            if (HAS_D) write_entries(stage, SKIPS, d);
            tw_leave(&ring);
        }
    }
}

TW_DEVICE void load_groups(const tw_args *args) {
    tw_cursor ring = tw_producer(GROUPS_IN, LOAD_BC);
    FOR_EACH_ITEM(item) {
        const work w = work_of(args, item);
        FOR_EACH_CHUNK(w, token) {
            tw_enter(&ring);
            tw_load(args, &ring, B_TILE, group_corner(args, w, token));
            if (!SUMMARIZES) tw_load(args, &ring, C_TILE, group_corner(args, w, token));
            tw_leave(&ring);
        }
    }
}

/* ---- Issuing. The last commit of each wave is one that a crew waits for. ---- */

TW_DEVICE void issue_within(const tw_args *args) {
    tw_cursor heads = tw_consumer(HEADS_IN, WITHIN), groups = tw_consumer(GROUPS_IN, WITHIN);
    tw_cursor overlapped = tw_producer(OVERLAPPED, WITHIN), mixed = tw_consumer(MIXED, WITHIN);
    tw_cursor parts = tw_producer(PARTS, WITHIN), scaled = tw_consumer(SCALED, HAS_CU_SEQLENS ? WITHIN : BETWEEN);
    FOR_EACH_ITEM(item) {
        const work w = work_of(args, item);
        FOR_EACH_CHUNK(w, token) {
            const tw_shared group = tw_enter(&groups);
            tw_enter(&overlapped);
            tw_issue(OVERLAP, 0, tw_in(C_TILE, group), tw_in(B_TILE, group), false);
            tw_leave(&overlapped);
            tw_leave(&groups);

            const tw_shared head = tw_enter(&heads);
            if (HAS_CU_SEQLENS) tw_enter(&scaled); /* by then CARRY has cleared the tail of x */
            tw_enter(&mixed);
            tw_enter(&parts);
            tw_issue_rounded(MIX_IN, 0, tw_transposed(tw_in(X_TILE, head)), false);
            if (HAS_CU_SEQLENS) tw_leave(&scaled);
            tw_leave(&heads);
            tw_leave(&mixed);
            tw_leave(&parts);
        }
    }
}

/* UPDATE does not need the state, so it goes first. */
TW_DEVICE void issue_between(const tw_args *args) {
    tw_cursor heads = tw_consumer(HEADS_IN, BETWEEN), groups = tw_consumer(GROUPS_IN, SUMMARIZES ? CARRY : BETWEEN);
    tw_cursor scaled = tw_consumer(SCALED, BETWEEN), updates = tw_producer(UPDATES, BETWEEN);
    tw_cursor states = tw_consumer(STATES, BETWEEN), parts = tw_producer(PARTS, BETWEEN);
    FOR_EACH_ITEM(item) {
        const work w = work_of(args, item);
        FOR_EACH_CHUNK(w, token) {
            const tw_shared head = tw_enter(&heads);
            tw_enter(&scaled);
            tw_enter(&updates);
            tw_issue_rounded(UPDATE, 0, tw_transposed(tw_in(X_TILE, head)), false);
            tw_leave(&heads);
            tw_leave(&scaled);
            tw_leave(&updates);
            if (SUMMARIZES) continue;

            const tw_shared group = tw_enter(&groups), state = tw_enter(&states);
            tw_enter(&parts);
            tw_issue(READ_OUT, 0, tw_in(C_TILE, group), tw_transposed(tw_in(STATE_TILE, state)), false);
            tw_leave(&groups);
            tw_leave(&states);
            tw_leave(&parts);
        }
    }
}

TW_KERNEL(ssd_tensor) {
    tw_follow_predecessor();
    if (tw_become(CARRY)) {
        carry_states(args);
    } else if (tw_become(MIX)) {
        if (!SUMMARIZES) mix_chunks(args);
    } else if (!tw_become(MOVE)) {
        return;
    } else if (tw_become(LOAD_X)) {
        load_heads(args);
    } else if (tw_become(LOAD_BC)) {
        load_groups(args);
    } else if (tw_become(BETWEEN)) {
        issue_between(args);
    } else if (!SUMMARIZES) {
        issue_within(args);
    }
}
