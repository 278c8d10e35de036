/* What the crews of ssd.c share: who does what, and what a stage holds. */
#ifndef TW_SSD_STAGE_H
#define TW_SSD_STAGE_H

#include "ssd/columns.h"
#include "ssd/work.h"

enum { TEAM_WAVES = 4, TEAM_THREADS = TEAM_WAVES * TW_WAVE_SIZE, TEAM_ROWS = 64 };
enum { TEAMS = HEADS * CHANNELS / TEAM_ROWS }; /* the copies of SCAN */
enum { CHUNK_FRAGMENTS = CHUNK / TW_FRAGMENT, STATE_FRAGMENTS = STATE_SIZE / TW_FRAGMENT };

/* Two of the largest states take half the block's registers, and every crew must do with few. */
enum { IS_CRAMPED = TEAMS * STATE_SIZE > 256 };

/* Teams have a head each, or else share one and have 64 of its channels each. */
TW_DEVICE work team_work(work w, int team) {
    if (HEADS > 1) w.head += team;
    if (HEADS == 1) w.channel += team * TEAM_ROWS;
    return w;
}

TW_DEVICE tw_operand mixing_in(tw_shared stage, int head) { return tw_in(tw_nth(MIXING, head), stage); }

/* In place of the remainders, a stage has two more tables: BEQUEATHED for scale_columns, and the unit of each row of
 * the mixing matrix, which is zero unless the chunk is faint. */
enum { FACTORS = REMAINDERS, UNITS, STAGE_TABLES };

TW_DEVICE tw_shared table_in(tw_shared stage, int head, int table) {
    return tw_in(DECAYS, stage).at + (head * STAGE_TABLES + table) * TABLE_BYTES;
}

/* The matrix unit goes first at the shared memory, so a read that is issued during a product takes several times as
 * long. Crews therefore read all that they can before they start one. */
TW_DEVICE void read_table(tw_shared table, tw_bytes *entries) {
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++) entries[k] = read_fragment_columns(table, k);
}

TW_DEVICE float table_entry(tw_shared table, int token) {
    return tw_unpack(TW_F32, tw_read_shared(column_entry(table, token), 4), 0);
}

/* ---- Faint chunks. In f16, small steps or inputs would make the operands subnormal. Such a chunk takes a slower way,
 * which finds a unit for each row of each operand. One token that is loud enough makes the others' errors negligible,
 * so a few samples decide: two elements of x, b and c, for every other token. ---- */

TW_DEVICE float first_unit(tw_shared stage, int head) {
    return HAS_UNITS ? table_entry(table_in(stage, head, UNITS), 0) : 0;
}

TW_DEVICE float sample_of(tw_tile tile, tw_shared stage, int lane) {
    tw_bytes pair = tw_read_shared(tw_element_at(tw_in(tile, stage), 2 * lane + 1, (tw_u32)lane * 10 % 64), 4);
    return tw_maximum(tw_abs(tw_unpack(DTYPE, pair, 0)), tw_abs(tw_unpack(DTYPE, pair, 1)));
}

/* A token's share, times these, estimates a factor, a weighted x, an element of the state, and one of the mixing. */
TW_DEVICE void find_faint_heads(tw_shared stage, bool *faint) {
    int lane = tw_lane();
    tw_pin(&lane); /* there are no registers to keep the addresses in */
    const float b = sample_of(B_TILE, stage, lane), overlap = SUMMARIZES ? 1 : 4 * b * sample_of(C_TILE, stage, lane);
    TW_UNROLL
    for (int head = 0; head < HEADS; head++) {
        const float x = sample_of(tw_nth(X_TILE, head), stage, lane);
        const float share = table_entry(table_in(stage, head, BEQUEATHED), 2 * lane + 1);
        faint[head] = !tw_wave_any(share * tw_minimum(tw_minimum(1, x), tw_minimum(x * b, overlap)) >= 0x1p-10f);
    }
}

/* Of a row, from the largest value that each of its four lanes holds. */
TW_DEVICE float row_unit(float largest) { return unit_for(tw_lanes_max(largest, 4)); }

TW_DEVICE void scale_rows(tw_sums sums, tw_values *values, float first, float second) {
    TW_EACH(sums, i) values->at[i] *= fragment_row(i) ? second : first;
}

TW_DEVICE void count_in_units(tw_sums sums, tw_values *values, float *units) {
    float largest[2] = {0, 0};
    TW_EACH(sums, i)
    largest[fragment_row(i)] = tw_maximum(largest[fragment_row(i)], tw_abs(values->at[i]));
    units[0] = row_unit(largest[0]), units[1] = row_unit(largest[1]);
    scale_rows(sums, values, tw_reciprocal(units[0]), tw_reciprocal(units[1]));
}

#endif
