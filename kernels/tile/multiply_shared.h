/* Multiplying with asynchronous atoms, which read their operands from shared memory through descriptors (wgmma). */
#ifndef TW_TILE_MULTIPLY_SHARED_H
#define TW_TILE_MULTIPLY_SHARED_H

#include "tile/accumulator.h"

/* The descriptor, as two words, of the atom-sized part of `tile` whose corner is (row, depth). */
TW_DEVICE void tw_describe(tw_tile tile, tw_u32 row, tw_u32 depth, tw_u32 *words) {
    const tw_layout layout = tile.layout;
    const tw_u32 mode = layout.swizzle == 128 ? 1 : layout.swizzle == 64 ? 2 : layout.swizzle == 32 ? 3 : 0;
    tw_u32 line = tile.first_line + (tile.patches.box_lines ? row / 64 * tile.patches.block_lines : row);
    tw_u32 offset = layout.is_transposed ? tw_unswizzled(layout, depth, row * layout.bytes)
                                         : tw_unswizzled(layout, line, depth * layout.bytes);
    tw_u32 between_slabs = tw_slab_bytes(layout), between_groups = tile.patches.group_lines * layout.swizzle;
    words[0] = ((tile.at & 0x3ffff) >> 4) + (offset >> 4) + (between_slabs >> 4 << 16);
    words[1] = between_groups >> 4 | mode << 30;
}

TW_DEVICE void tw_pin_sums(tw_product product, tw_sum *sums) {
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(product); i++) tw_pin(&sums[i]);
}

TW_DEVICE void tw_await_sums(tw_product product, tw_sum *sums) {
    tw_mma_wait(0);
    tw_pin_sums(product, sums);
}

TW_DEVICE void tw_issue_atoms(tw_product product, tw_sum *sums, tw_cell corner, tw_tile a, tw_tile b, bool accumulate) {
    tw_mma_begin();
    TW_UNROLL
    for (int depth = 0; depth < b.layout.columns; depth += product.k) {
        TW_UNROLL
        for (int atom = 0; atom < product.row_atoms * product.column_atoms; atom++) {
            int i = atom / product.column_atoms, j = atom % product.column_atoms;
            tw_u32 a_words[2], b_words[2];
            tw_describe(a, corner.row + i * product.m, depth + (product.is_grouped ? j * b.layout.columns : 0),
                        a_words);
            tw_describe(b, corner.column + j * product.n, depth, b_words);
            tw_mma(product.id, sums + atom * product.sums, a_words, b_words, accumulate || depth > 0);
        }
    }
    tw_mma_commit();
}

TW_DEVICE void tw_multiply_shared(tw_product product, tw_accumulator *acc, tw_tile a, tw_tile b, bool accumulate) {
    if (!product.promotes) {
        tw_issue_atoms(product, acc->sum, acc->corner, a, b, accumulate);
        return;
    }
    tw_sum coarse[TW_MOST_SUMS];
    if (!accumulate) tw_fill(product, acc, 0);
    tw_issue_atoms(product, coarse, acc->corner, a, b, false);
    tw_await_sums(product, coarse);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(product); i++) acc->sum[i] += coarse[i];
}

#endif
