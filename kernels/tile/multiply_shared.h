/* Multiplying with asynchronous atoms, which read their operands from shared memory through descriptors (wgmma). */
#ifndef TW_TILE_MULTIPLY_SHARED_H
#define TW_TILE_MULTIPLY_SHARED_H

#include "tile/descriptor.h"
#include "tile/sums.h"

/* One group of atoms, over the depths `begin` to `end` - 1. */
TW_DEVICE void tw_issue_atoms(tw_product product, tw_sum *to, tw_cell corner, tw_operand a, tw_operand b, int begin,
                              int end, bool accumulate) {
    const tw_sums sums = product.sums;
    tw_mma_begin();
    TW_UNROLL
    for (int depth = begin; depth < end; depth += product.k) {
        TW_UNROLL
        for (int atom = 0; atom < sums.row_atoms * sums.column_atoms; atom++) {
            const int i = atom / sums.column_atoms, j = atom % sums.column_atoms;
            tw_u32 a_words[2], b_words[2];
            tw_describe(a, corner.row + i * sums.m, depth + (product.is_grouped ? j * b.layout.columns : 0), a_words);
            tw_describe(b, corner.column + j * sums.n, depth, b_words);
            tw_mma(product.atom, to + atom * sums.values, a_words, b_words, accumulate || depth > begin);
        }
    }
    tw_mma_commit();
}

TW_DEVICE void tw_multiply_shared(tw_product product, tw_values *values, tw_operand a, tw_operand b, bool accumulate) {
    const tw_sums sums = product.sums;
    const int depth = b.layout.columns;
    if (!TW_USES_PROMOTION || !product.promoted_depth) {
        tw_issue_atoms(product, tw_unit_sums(sums, values, accumulate), values->corner, a, b, 0, depth, accumulate);
        return;
    }
    if (!accumulate) tw_clear(sums, values);
    /* Where registers allow, one group of terms is added while the next is multiplied. */
    const int groups = (depth + product.promoted_depth - 1) / product.promoted_depth;
    const int ahead = groups > 1 && 3 * tw_value_count(sums) + 40 <= TW_MOST_REGISTERS;
    tw_sum coarse[2][TW_MOST_VALUES], *fine = tw_unit_sums(sums, values, true);
    TW_UNROLL
    for (int group = 0; group < groups + ahead; group++) {
        const int first = group * product.promoted_depth, end = tw_least(first + product.promoted_depth, depth);
        if (group < groups) tw_issue_atoms(product, coarse[group & ahead], values->corner, a, b, first, end, false);
        if (group < ahead) continue;
        tw_sum *done = coarse[(group - ahead) & ahead];
        tw_mma_wait(ahead && group < groups);
        tw_pin_values(sums, done);
        TW_EACH(sums, i) fine[i] += done[i];
    }
}

#endif
