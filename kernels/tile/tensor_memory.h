/* Sums in tensor memory. A team is eight waves to an atom of 128 rows, or four to one of 64, so a wave has 16 rows, and
 * holds them as it would wgmma's. All above take and give is therefore the same on both.
 *
 * The prelude defines TW_TENSOR_COLUMNS, which the block allocates, and TW_TENSOR_BASE, where their address lies. Sums
 * have a *buffer* of columns for each copy of their crew, or for each stage of the ring that hands them over. */
#ifndef TW_TILE_TENSOR_MEMORY_H
#define TW_TILE_TENSOR_MEMORY_H

#include "tile/crew.h"

enum { TW_TENSOR_LANES = 128, TW_TENSOR_RUN = 16 /* words of a thread, in the widest access */ };

TW_DEVICE tw_u32 tw_tensor_base(void) { return tw_read_shared(tw_shared_base() + TW_TENSOR_BASE, 4).word[0]; }

TW_DEVICE bool tw_leads_pair(void) { return !TW_PAIRED || (tw_u32)tw_block() % 2 == 0; }

/* The block's first barrier follows. A pair allocates once both blocks run. */
TW_DEVICE void tw_open_tensor_memory(void) {
    tw_wave_sync();
    if (TW_PAIRED) tw_cluster_sync();
    if (tw_wave() == 0) tw_tensor_allocate(tw_shared_base() + TW_TENSOR_BASE, TW_TENSOR_COLUMNS);
    tw_tensor_fence_before();
}

TW_DEVICE void tw_close_tensor_memory(void) {
    tw_tensor_fence_before();
    tw_wave_sync();
    if (TW_PAIRED) tw_cluster_sync();
    if (!TW_PAIRED) tw_block_sync();
    tw_tensor_fence_after();
    if (tw_wave() == 0) tw_tensor_free(tw_tensor_base(), TW_TENSOR_COLUMNS);
}

/* ---- Where sums lie ---- */

/* A wave's lanes follow from its number in the block, so its rows do: this is its number in the order of rows. */
TW_DEVICE int tw_wave_by_rows(tw_sums sums, tw_u32 in_crew, tw_u32 in_block) {
    const tw_u32 in_team = in_crew % sums.team_waves;
    return in_crew - in_team + in_block % 4 * (sums.team_waves / 4) + in_team / 4;
}

TW_DEVICE int tw_teams(tw_sums sums) { return sums.row_teams * sums.column_teams; }

/* The address of a team's part, among parts of `columns` each. */
TW_DEVICE tw_u32 tw_team_part(tw_sums sums, int first_column, int columns, int buffer, int wave) {
    return tw_tensor_base() + first_column + (buffer * tw_teams(sums) + (tw_u32)wave / sums.team_waves) * columns;
}

TW_DEVICE tw_u32 tw_team_sums(tw_sums sums, int buffer, int wave) {
    return tw_team_part(sums, sums.column, sums.row_atoms * sums.column_atoms * sums.n, buffer, wave);
}

/* An operand takes eight columns for each atom's depth, and each row atom its own. */
TW_DEVICE int tw_operand_columns(tw_product product) { return product.depth / product.k * 8; }

TW_DEVICE tw_u32 tw_team_operand(tw_product product, int buffer, int wave) {
    return tw_team_part(product.sums, product.a_column, product.sums.row_atoms * tw_operand_columns(product), buffer,
                        wave);
}

/* What to add to a team's address for the wave's own rows. */
TW_DEVICE tw_u32 tw_wave_lanes(tw_sums sums, int wave) {
    return (tw_u32)wave % sums.team_waves * (TW_TENSOR_LANES / sums.team_waves) << 16;
}

/* ---- Moving `count` words of each thread, a multiple of four. Both return when they are done. ---- */

TW_DEVICE int tw_tensor_run(int i, int count) { return i < count - count % TW_TENSOR_RUN ? TW_TENSOR_RUN : 4; }

TW_DEVICE void tw_read_tensor_sums(tw_u32 at, tw_sum *sums, int count) {
    tw_u32 words[TW_MOST_VALUES + TW_TENSOR_RUN];
    TW_UNROLL
    for (int i = 0; i < count; i += 4)
        if (i % tw_tensor_run(i, count) == 0) tw_tensor_read(at + 2 * i, words + i, tw_tensor_run(i, count));
    tw_tensor_reads_wait();
    TW_UNROLL
    for (int i = 0; i < count; i++) {
        tw_pin(&words[i]);
        sums[i] = TW_SUM_IS_INTEGER ? (tw_sum)(int)words[i] : (tw_sum)tw_bits_f32(words[i]);
    }
}

TW_DEVICE void tw_write_tensor_words(tw_u32 at, const tw_u32 *words, int count, bool is_operand) {
    TW_UNROLL
    for (int i = 0; i < count; i += 4)
        if (i % tw_tensor_run(i, count) == 0)
            tw_tensor_write(at + 2 * i, words + i, tw_tensor_run(i, count), is_operand);
    tw_tensor_writes_wait();
}

TW_DEVICE void tw_write_tensor_sums(tw_u32 at, const tw_sum *sums, int count) {
    tw_u32 words[TW_MOST_VALUES + TW_TENSOR_RUN];
    TW_UNROLL
    for (int i = 0; i < count; i++) words[i] = TW_SUM_IS_INTEGER ? (tw_u32)(int)sums[i] : tw_f32_bits((float)sums[i]);
    tw_write_tensor_words(at, words, count, false);
}

/* ---- The ledger of a crew that issues its own multiplies. They are numbered from one, and each is committed to the
 * next of a few barriers, so a wave can wait for all but the newest, as with wgmma. Each wave also has words there: the
 * count so far, and for each tw_sums the number that the values in its columns carry. ---- */

enum { TW_LEDGER_BARRIERS = 4 };

TW_DEVICE tw_shared tw_ledger(tw_crew crew, int copy) {
    return tw_shared_base() + crew.ledger + copy * crew.ledger_bytes;
}

TW_DEVICE tw_shared tw_ledger_barrier(tw_crew crew, int copy, tw_u32 number) {
    return tw_ledger(crew, copy) + TW_BARRIER_BYTES * (number % TW_LEDGER_BARRIERS);
}

TW_DEVICE tw_shared tw_ledger_word(tw_crew crew, int copy, int wave, int word) {
    return tw_ledger(crew, copy) + TW_BARRIER_BYTES * TW_LEDGER_BARRIERS + 4 * (word * crew.waves + wave);
}

TW_DEVICE void tw_open_ledger(tw_crew crew, int copy) {
    const tw_bytes zero = {{0, 0, 0, 0}};
    TW_UNROLL
    for (int i = 0; i < TW_LEDGER_BARRIERS; i++) tw_barrier_init(tw_ledger_barrier(crew, copy, i), crew.teams);
    TW_UNROLL
    for (int wave = 0; wave < crew.waves; wave++) tw_write_shared(tw_ledger_word(crew, copy, wave, 0), zero, 4);
}

/* Waits for one of the newest TW_LEDGER_BARRIERS multiplies, if there has been one of that number. */
TW_DEVICE void tw_await_multiply(tw_crew crew, int copy, int number) {
    if (number > 0)
        tw_barrier_wait(tw_ledger_barrier(crew, copy, number - 1), (tw_u32)(number - 1) / TW_LEDGER_BARRIERS & 1);
    tw_tensor_fence_after();
}

#endif
