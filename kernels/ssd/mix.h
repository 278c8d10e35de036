/* The crew of ssd.c that turns C B^T into each head's mixing matrix. */
#ifndef TW_SSD_MIX_H
#define TW_SSD_MIX_H

#include "ssd/stage.h"

/* Clears what lies above the diagonal in fragment `k`, by masks, as it may be infinite. The thread's first cell lies
 * `below` rows below the diagonal. */
TW_DEVICE tw_bytes lower_triangle(tw_bytes fragment, int below, int k) {
    TW_UNROLL
    for (int pair = 0; pair < 4; pair++) {
        tw_cell step = tw_atom_cell(OVERLAPS.atom, TW_ATOM_D, 0, k * TW_FRAGMENT_VALUES + 2 * pair);
        int rise = step.column - step.row;
        fragment.word[pair] &= below > rise ? 0xffffffffu : below == rise ? 0xffffu : 0;
    }
    return fragment;
}

/* Of the thread's cells of one head's mixing matrix. */
typedef struct {
    float rows[2];
    tw_bytes columns[CHUNK_FRAGMENTS];
} exponents;

TW_DEVICE void read_exponents(tw_shared stage, int head, tw_cell first, exponents *e) {
    TW_UNROLL
    for (int i = 0; i < 2; i++) e->rows[i] = table_entry(table_in(stage, head, EXPONENTS), first.row + 8 * i);
    if (!IS_CRAMPED) read_table(table_in(stage, head, STEPS), e->columns);
}

TW_DEVICE float weight_of(const exponents *e, int i) {
    return tw_exp2(e->rows[fragment_row(i)] - of_column(e->columns[i / TW_FRAGMENT_VALUES], i));
}

/* Writes one head's mixing matrix with a unit for each row, and publishes those. */
TW_DEVICE void mix_faint_head(tw_shared stage, tw_shared results, int head) {
    int thread = (tw_u32)tw_thread() % TEAM_THREADS;
    tw_pin(&thread); /* or what follows from it is kept in registers for every chunk */
    const tw_cell first = tw_atom_cell(OVERLAPS.atom, TW_ATOM_D, thread, 0);
    tw_values mixing;
    tw_open_undefined(OVERLAPS, &mixing, MIX.first_wave + thread / TW_WAVE_SIZE);
    exponents e;
    read_exponents(stage, head, first, &e);
    tw_multiply(OVERLAP, &mixing, tw_in(C_TILE, stage), tw_in(B_TILE, stage), false);
    tw_take(OVERLAPS, &mixing, 0);
    TW_EACH(OVERLAPS, i) {
        const int k = i / TW_FRAGMENT_VALUES;
        const tw_cell step = tw_value_offset(OVERLAPS, i);
        if (IS_CRAMPED && i % TW_FRAGMENT_VALUES == 0)
            e.columns[k] = read_fragment_columns(table_in(stage, head, STEPS), k);
        mixing.at[i] = first.row - first.column >= step.column - step.row ? mixing.at[i] * weight_of(&e, i) : 0;
    }
    float units[2];
    count_in_units(OVERLAPS, &mixing, units);
    TW_UNROLL
    for (int i = 0; i < 2 && first.column == 0; i++)
        tw_write_shared(column_entry(table_in(stage, head, UNITS), first.row + 8 * i), tw_word(tw_f32_bits(units[i])),
                        4);
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++)
        tw_write_fragment(mixing_in(results, head), thread / TW_WAVE_SIZE * TW_FRAGMENT, k * TW_FRAGMENT,
                          tw_pack(DTYPE, mixing.at + k * TW_FRAGMENT_VALUES, TW_FRAGMENT_VALUES));
}

/* How many of the first head's weights there are registers to find while C B^T is under way. */
enum { EARLY_WEIGHTS = IS_CRAMPED ? 0 : HAS_UNITS && TEAMS > 1 ? 16 : CHUNK / 2 };

/* It leaves the faint heads to mix_faint_head. */
TW_DEVICE void mix_chunk(tw_shared stage, tw_shared results, bool *faint) {
    if (HAS_UNITS && IS_CRAMPED) find_faint_heads(stage, faint); /* while there are registers for it */
    if (faint[0] && faint[HEADS - 1]) return;
    tw_values overlaps;
    tw_open_undefined(OVERLAPS, &overlaps, (tw_u32)tw_thread() / TW_WAVE_SIZE); /* tw_wave would queue with the reads */
    const tw_cell first = tw_value_cell(OVERLAPS, &overlaps, 0);
    exponents e[HEADS];
    read_exponents(stage, 0, first, &e[0]);
    tw_multiply(OVERLAP, &overlaps, tw_in(C_TILE, stage), tw_in(B_TILE, stage), false);
    if (HAS_UNITS && !IS_CRAMPED) find_faint_heads(stage, faint);
    float early[CHUNK / 2];
    TW_UNROLL
    for (int i = 0; i < EARLY_WEIGHTS; i++) early[i] = weight_of(&e[0], i), tw_pin(&early[i]);
    tw_take(OVERLAPS, &overlaps, 0);
    if (faint[0] && faint[HEADS - 1]) return;

    TW_UNROLL
    for (int part = 0; part < HEADS * CHUNK_FRAGMENTS; part++) {
        int head = part / CHUNK_FRAGMENTS, k = part % CHUNK_FRAGMENTS;
        if (HEADS > 1 && part == CHUNK_FRAGMENTS / 2) read_exponents(stage, 1, first, &e[HEADS - 1]);
        if (IS_CRAMPED) e[head].columns[k] = read_fragment_columns(table_in(stage, head, STEPS), k);
        float values[TW_FRAGMENT_VALUES];
        TW_UNROLL
        for (int j = 0; j < TW_FRAGMENT_VALUES; j++) {
            int i = k * TW_FRAGMENT_VALUES + j;
            values[j] = overlaps.at[i] * (head == 0 && i < EARLY_WEIGHTS ? early[i] : weight_of(&e[head], i));
        }
        tw_write_fragment(mixing_in(results, head), overlaps.wave * TW_FRAGMENT, k * TW_FRAGMENT,
                          lower_triangle(tw_pack(DTYPE, values, TW_FRAGMENT_VALUES), first.row - first.column, k));
    }
}

/* A packed sequence's last chunk runs on into the next sequence. In f16, Y is watched for NaN too. */
TW_DEVICE void clear_tails(tw_shared stage, int tokens) {
    tw_clear_rows(MIX, tw_in(B_TILE, stage), tokens);
    if (HAS_UNITS) tw_clear_rows(MIX, tw_in(C_TILE, stage), tokens);
    for (int team = 0; team < TEAMS; team++) {
        tw_clear_rows(MIX, tw_in(tw_nth(X_TILE, team), stage), tokens);
        if (HAS_UNITS && HAS_Z) tw_clear_rows(MIX, tw_in(tw_nth(Z_TILE, team), stage), tokens);
    }
    tw_share_tiles(MIX);
}

TW_DEVICE void mix_chunks(tw_cursor *ring, tw_cursor *outgoing, work w) {
    for (int left = w.tokens.end - w.tokens.begin; left > 0; left -= CHUNK) {
        const tw_shared stage = tw_enter(ring), results = tw_enter(outgoing);
        if (HAS_CU_SEQLENS && left < CHUNK) clear_tails(stage, left);
        bool faint[HEADS] = {false};
        mix_chunk(stage, results, faint);
        TW_NO_UNROLL
        for (int head = !faint[0]; head < 1 + (HEADS > 1 && faint[HEADS - 1]); head++)
            mix_faint_head(stage, results, head);
        tw_fence_async();
        tw_leave(ring);
        tw_leave(outgoing);
    }
}

#endif
