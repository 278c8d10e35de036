/* Operand A in registers, for asynchronous 16-bit atoms. A *fragment* is a wave's 16x16 block of it, as a tw_bytes.
 *
 * A thread holds the same eight cells of a fragment as of 16 columns of an accumulator, and in the same order. So
 * tw_pack turns one product's sums into the next one's operand, and tw_unpack lines an operand up with sums. */
#ifndef TW_TILE_FRAGMENT_H
#define TW_TILE_FRAGMENT_H

#include "tile/convert.h"
#include "tile/multiply.h"

enum { TW_FRAGMENT = 16, TW_FRAGMENT_VALUES = 8 };

/* A thread's cells lie in two rows and four columns. These say which of them value `i` is in. */
TW_DEVICE int tw_fragment_row(int i) { return i / 2 % 2; }
TW_DEVICE int tw_fragment_column(int i) { return i % 2 + i / 4 % 2 * 2; }

/* A table with a float for each column is ordered so that a thread's four columns of a fragment are neighbours. */
TW_DEVICE tw_shared tw_column_entry(tw_shared table, tw_u32 column) {
    return table + 4 * (column / 16 * 16 + column % 8 / 2 * 4 + column / 8 % 2 * 2 + column % 2);
}

TW_DEVICE tw_bytes tw_read_columns(tw_shared table, int fragment) {
    return tw_read_shared(table + 4 * TW_FRAGMENT * fragment + (tw_u32)tw_lane() % 4 * 16, 16);
}

/* The entry, among those that tw_read_columns gave, for value `i`. */
TW_DEVICE float tw_of_column(tw_bytes entries, int i) { return tw_bits_f32(entries.word[tw_fragment_column(i)]); }

/* Two neighbouring columns' entries in a table of factors: both rounded, then both remainders. */
TW_DEVICE tw_bytes tw_pack_factors(int dtype, const float *factors) {
    tw_bytes entries = tw_pack(dtype, factors, 2);
    const float rest[2] = {factors[0] - tw_unpack(dtype, entries, 0), factors[1] - tw_unpack(dtype, entries, 1)};
    entries.word[1] = tw_pack(dtype, rest, 2).word[0];
    return entries;
}

/* Multiplies each column by its factor, from tw_read_columns: as accurate as going through f32, in half the steps. */
TW_DEVICE tw_bytes tw_scale_columns(int dtype, tw_bytes fragment, tw_bytes factors) {
    TW_UNROLL
    for (int i = 0; i < 4; i++) {
        tw_u32 x = fragment.word[i], rounded = factors.word[i / 2 * 2], rest = factors.word[i / 2 * 2 + 1];
        fragment.word[i] = dtype == TW_F16 ? tw_fma_f16_pair(x, rounded, tw_fma_f16_pair(x, rest, 0))
                                           : tw_fma_bf16_pair(x, rounded, tw_fma_bf16_pair(x, rest, 0));
    }
    return fragment;
}

/* The 16 bytes that this lane names of the fragment whose corner is (row, column). */
TW_DEVICE tw_shared tw_fragment_line(tw_tile tile, int row, int column) {
    int lane = tw_lane();
    *(tile.layout.is_transposed ? &column : &row) += lane & 7;
    return tw_element_at(tile, row + (lane & 8), column + (lane >> 4 << 3));
}

TW_DEVICE tw_bytes tw_read_fragment(tw_tile tile, int row, int column) {
    return tw_read_matrices(tw_fragment_line(tile, row, column), tile.layout.is_transposed);
}

TW_DEVICE void tw_write_fragment(tw_tile tile, int row, int column, tw_bytes fragment) {
    tw_write_matrices(tw_fragment_line(tile, row, column), fragment, tile.layout.is_transposed);
}

/* Starts acc += a * b^T over `count` fragments, which meet b's depth from fragment `first` on. The product is one atom
 * high. The fragments must not change until it has finished. */
TW_DEVICE void tw_multiply_fragments(tw_product product, tw_accumulator *acc, tw_bytes *a, int first, int count,
                                     tw_tile b, bool accumulate) {
    TW_UNROLL
    for (int i = 0; i < 4 * count; i++) tw_pin(&a[i / 4].word[i % 4]);
    if (accumulate) tw_pin_sums(product, acc->sum);
    tw_mma_begin();
    TW_UNROLL
    for (int step = 0; step < count * product.column_atoms; step++) {
        int i = step / product.column_atoms, atom = step % product.column_atoms;
        tw_u32 b_words[2];
        tw_describe(b, atom * product.n, (first + i) * TW_FRAGMENT, b_words);
        tw_mma(product.id, acc->sum + atom * product.sums, a[i].word, b_words, accumulate || i > 0);
    }
    tw_mma_commit();
}

/* Returns when the sums can be read, though the newest multiply, which is another accumulator's, may still run. */
TW_DEVICE void tw_multiply_finish_older(tw_product product, tw_accumulator *acc) {
    tw_mma_wait(1);
    tw_pin_sums(product, acc->sum);
}

#endif
