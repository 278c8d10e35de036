/* Tables with a float for each token, laid out for fragments whose columns are tokens. */
#ifndef TW_SSD_COLUMNS_H
#define TW_SSD_COLUMNS_H

#include "tile/api.h"

/* A thread's cells lie in two rows and four columns. These say which of them value `i` is in. */
TW_DEVICE int fragment_row(int i) { return i / 2 % 2; }
TW_DEVICE int fragment_column(int i) { return i % 2 + i / 4 % 2 * 2; }

/* A table with a float for each column is ordered so that a thread's four columns of a fragment are neighbours. */
TW_DEVICE tw_shared column_entry(tw_shared table, tw_u32 column) {
    return table + 4 * (column / 16 * 16 + column % 8 / 2 * 4 + column / 8 % 2 * 2 + column % 2);
}

TW_DEVICE tw_bytes read_fragment_columns(tw_shared table, int fragment) {
    return tw_read_shared(table + 4 * TW_FRAGMENT * fragment + (tw_u32)tw_lane() % 4 * 16, 16);
}

/* The entry, among those that read_fragment_columns gave, for value `i`. */
TW_DEVICE float of_column(tw_bytes entries, int i) { return tw_bits_f32(entries.word[fragment_column(i)]); }

/* Two neighbouring columns' entries in a table of factors: both rounded, then both remainders. */
TW_DEVICE tw_bytes pack_factors(int dtype, const float *factors) {
    tw_bytes entries = tw_pack(dtype, factors, 2);
    const float rest[2] = {factors[0] - tw_unpack(dtype, entries, 0), factors[1] - tw_unpack(dtype, entries, 1)};
    entries.word[1] = tw_pack(dtype, rest, 2).word[0];
    return entries;
}

/* Multiplies each column by its factor, from read_fragment_columns: as accurate as going through f32, in half the
 * steps. */
TW_DEVICE tw_bytes scale_columns(int dtype, tw_bytes fragment, tw_bytes factors) {
    TW_UNROLL
    for (int i = 0; i < 4; i++) {
        tw_u32 x = fragment.word[i], rounded = factors.word[i / 2 * 2], rest = factors.word[i / 2 * 2 + 1];
        fragment.word[i] = dtype == TW_F16 ? tw_fma_f16_pair(x, rounded, tw_fma_f16_pair(x, rest, 0))
                                           : tw_fma_bf16_pair(x, rounded, tw_fma_bf16_pair(x, rest, 0));
    }
    return fragment;
}

#endif
