/* One product's sums as operand A of the next. Where a thread holds the same cells of both, and in the same order, they
 * are rounded in place. A *fragment* is eight such 16-bit values: on NVIDIA's GPUs, a wave's 16x16 block. */
#ifndef TW_TILE_FRAGMENT_H
#define TW_TILE_FRAGMENT_H

#include "tile/gather.h"
#include "tile/multiply.h"

enum { TW_FRAGMENT = 16, TW_FRAGMENT_VALUES = 8 };

typedef struct {
    tw_bytes at[(TW_MOST_VALUES + TW_FRAGMENT_VALUES - 1) / TW_FRAGMENT_VALUES];
} tw_fragments;

/* Where the cells differ, the way leads through a tile of the crew's own. */
TW_DEVICE tw_operand tw_scratch_of(tw_product product) {
    const int copy = tw_copy(product.sums.crew) * tw_layout_bytes(product.a_layout);
    return tw_operand_at(product.a_layout, tw_shared_base() + product.a_offset + copy);
}

/* Rounds taken values to the type of the product's A. The crew calls it, once the product's last multiply is over. */
TW_DEVICE void tw_round(tw_product product, tw_sums sums, const tw_values *values, tw_fragments *a) {
    TW_DEMAND(product.a_layout.rows == tw_rows_of(sums) && product.a_layout.columns == tw_columns_of(sums),
              tw_round_needs_the_sums_that_the_product_names_as_its_a);
    tw_check_taken(values);
    if (!product.holds_a) {
        tw_crew_sync(sums.crew);
        tw_put(sums, values, tw_scratch_of(product));
        tw_share_tiles(sums.crew);
        return;
    }
    TW_UNROLL
    for (int i = 0; i < tw_value_count(sums); i += TW_FRAGMENT_VALUES)
        a->at[i / TW_FRAGMENT_VALUES] = tw_pack_sums(product.a_layout.dtype, values->at + i,
                                                     tw_least(TW_FRAGMENT_VALUES, tw_value_count(sums) - i));
}

/* Starts sums += a * b^T over `count` atoms' depth, which meets b's from atom `first` on. `a` has that many atoms'
 * words for each row atom, and must not change until the multiply is over. */
TW_DEVICE void tw_multiply_part(tw_product product, tw_values *values, tw_bytes *a, int first, int count, tw_operand b,
                                bool accumulate) {
    TW_DEMAND(product.holds_a, tw_multiply_part_needs_a_product_that_holds_its_a);
    TW_DEMAND(tw_suits(product.b, b), tw_multiply_needs_the_b_that_the_product_names);
    const tw_sums sums = product.sums;
#if TW_HAS_WGMMA
    if (sums.is_async) {
        TW_UNROLL
        for (int i = 0; i < 4 * count * sums.row_atoms; i++) tw_pin(&a[i / 4].word[i % 4]);
        tw_sum *to = tw_unit_sums(sums, values, accumulate);
        tw_mma_begin();
        TW_UNROLL
        for (int step = 0; step < count * sums.row_atoms * sums.column_atoms; step++) {
            const int k = step / (sums.row_atoms * sums.column_atoms),
                      atom = step % (sums.row_atoms * sums.column_atoms);
            tw_u32 b_words[2];
            tw_describe(b, values->corner.column + atom % sums.column_atoms * sums.n, (first + k) * product.k, b_words);
            tw_mma(product.atom, to + atom * sums.values, a[atom / sums.column_atoms * count + k].word, b_words,
                   accumulate || k > 0);
        }
        tw_mma_commit();
        return;
    }
#elif TW_TENSOR_COLUMNS
    if (sums.is_async) {
        tw_multiply_tensor(product, values, a, b, b, first, count, accumulate);
        return;
    }
#endif
    const int a_words = product.a.elements * product.a.bytes / 4;
    const tw_reader reader = tw_open_reader(product, values, TW_ATOM_B, b);
    tw_sum *to = tw_start_sums(sums, values, accumulate);
    TW_UNROLL
    for (int k = 0; k < count; k++) {
        tw_u32 words[2 * TW_MOST_VALUES];
        TW_UNROLL
        for (int i = 0; i < sums.row_atoms * a_words; i++) {
            const int word = (i / a_words * count + k) * a_words + i % a_words;
            words[i] = a[word / 4].word[word % 4];
        }
        tw_multiply_rows(product, to, words, a_words, reader, (first + k) * product.k);
    }
}

/* As tw_multiply, for an A from tw_round. */
TW_DEVICE void tw_multiply_rounded(tw_product product, tw_values *values, tw_fragments *a, tw_operand b,
                                   bool accumulate) {
    TW_DEMAND(tw_is_b_of(product, b), tw_multiply_needs_the_b_that_the_product_names);
    if (product.holds_a) tw_multiply_part(product, values, a->at, 0, product.depth / product.k, b, accumulate);
    if (!product.holds_a) tw_multiply(product, values, tw_scratch_of(product), b, accumulate);
}

#if TW_HAS_STMATRIX
/* ---- Single fragments, for a kernel that counts its registers ---- */

/* The one whose corner is (row, column). tw_unpack lines it up with eight sums. */
TW_DEVICE tw_bytes tw_read_fragment(tw_operand tile, int row, int column) {
    return tw_read_matrices(tw_matrix_line(tile, row, column), tile.layout.is_transposed);
}

TW_DEVICE void tw_write_fragment(tw_operand tile, int row, int column, tw_bytes fragment) {
    tw_write_matrices(tw_matrix_line(tile, row, column), fragment, tile.layout.is_transposed);
}
#endif

#endif
