/* What the crews of ssd_tensor.c share: a stage's tables, and the units of f16 operands. */
#ifndef TW_SSD_TENSOR_TABLES_H
#define TW_SSD_TENSOR_TABLES_H

#include "ssd/work.h"

enum { SKIPS = TABLES }; /* one more table, with d for each channel */

#define FOR_EACH_CHUNK(w, token) \
    TW_NO_UNROLL \
    for (int token = w.tokens.begin; token < w.tokens.end; token += CHUNK)

TW_DEVICE tw_shared entry_at(tw_shared stage, int table, int token) {
    return tw_in(DECAYS, stage).at + table * TABLE_BYTES + 4 * token;
}

TW_DEVICE float entry(tw_shared stage, int table, int token) { return tw_read_real(entry_at(stage, table, token)); }

/* A thread's cells of a fragment lie in two rows, and in two pairs of columns. */
typedef struct {
    tw_bytes pairs[2];
} fragment_entries;

TW_DEVICE int row_in_fragment(int i) { return i / 2 % 2; }

TW_DEVICE fragment_entries entries_of_fragment(tw_shared stage, int table, int k) {
    const tw_shared first = entry_at(stage, table, k * TW_FRAGMENT + (tw_u32)tw_lane() % 4 * 2);
    const fragment_entries entries = {{tw_read_shared(first, 8), tw_read_shared(first + 4 * 8, 8)}};
    return entries;
}

TW_DEVICE float entry_for(fragment_entries entries, int i) { return tw_bits_f32(entries.pairs[i / 4 % 2].word[i % 2]); }

/* Over each aligned group of so many lanes. */
TW_DEVICE float largest_of_lanes(float largest, int lanes) {
    TW_UNROLL
    for (int mask = 1; mask < lanes; mask *= 2) largest = tw_maximum(largest, tw_exchange(largest, mask));
    return largest;
}

/* Of a row of an operand in tensor memory. The product's row then lies in the same threads. */
TW_DEVICE float row_unit(float largest) { return HAS_UNITS ? unit_for(largest_of_lanes(largest, 4)) : 1; }

/* LARGEST has a value for each wave of CARRY. */
TW_DEVICE void write_largest(tw_operand table, int wave, float largest) {
    largest = largest_of_lanes(largest, TW_WAVE_SIZE);
    if (tw_lane() == 0) tw_write_real(table.at + 4 * wave, largest);
}

TW_DEVICE float read_largest(tw_operand table) {
    return largest_of_lanes(tw_read_real(table.at + 4 * ((tw_u32)tw_lane() % CARRY.waves)), CARRY.waves);
}

#endif
