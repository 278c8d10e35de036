/* Reading operands ahead of their multiplies. A *slice* is one atom's depth of both, as a lane holds it. With two of
 * them, a wave that is alone on its matrix unit reads the next while it multiplies this one:
 *
 *     stage      |        s        |      s + 1      |
 *     reads      | s.0      s.1    | (s+1).0  ...
 *     multiplies | (s-1).1  s.0    | s.1      ...
 *
 * A stage's last slice waits for the next stage's first reads, so the unit has work while those are under way. */
#ifndef TW_TILE_SLICE_H
#define TW_TILE_SLICE_H

#include "tile/multiply_registers.h"

enum { TW_SLICE_WORDS = 32 }; /* of one operand */

typedef struct {
    tw_u32 a[TW_SLICE_WORDS], b[TW_SLICE_WORDS];
} tw_slice;

TW_DEVICE void tw_read_atoms(tw_reader reader, int depth, tw_u32 *words) {
    TW_DEMAND(reader.atoms * tw_input_words(reader) <= TW_SLICE_WORDS, a_slice_holds_32_words_of_each_operand);
    TW_UNROLL
    for (int atom = 0; atom < reader.atoms; atom += tw_atoms_per_read(reader))
        tw_read_input(reader, atom, depth, words + atom * tw_input_words(reader));
}

/* The one that starts at `depth`, a constant. */
TW_DEVICE void tw_read_slice(tw_product product, const tw_values *values, tw_operand a, tw_operand b, int depth,
                             tw_slice *slice) {
    tw_read_atoms(tw_open_reader(product, values, TW_ATOM_A, a), depth, slice->a);
    tw_read_atoms(tw_open_reader(product, values, TW_ATOM_B, b), depth, slice->b);
}

/* Adds its product to the values. */
TW_DEVICE void tw_multiply_slice(tw_product product, tw_values *values, const tw_slice *slice) {
    const tw_sums sums = product.sums;
    tw_sum *to = tw_unit_sums(sums, values, true);
    TW_UNROLL
    for (int atom = 0; atom < sums.row_atoms * sums.column_atoms; atom++)
        tw_mma(product.atom, to + atom * sums.values, slice->a + atom / sums.column_atoms * tw_atom_words(product.a),
               slice->b + atom % sums.column_atoms * tw_atom_words(product.b), true);
}

/* ptxas turns a skipped multiply into predicated ones, and then schedules no reads among them. So on NVIDIA's GPUs a
 * tile starts from a slice of zeros. */
TW_DEVICE void tw_start_ahead(tw_product product, tw_values *values, tw_slice *late) {
    tw_clear(product.sums, values);
    TW_UNROLL
    for (int i = 0; TW_HAS_LDMATRIX && i < TW_SLICE_WORDS; i++) late->a[i] = late->b[i] = 0;
}

/* As tw_multiply, but it leaves the last slice in `late`. With `accumulate`, it takes over the one that is there. */
TW_DEVICE void tw_multiply_ahead(tw_product product, tw_values *values, tw_operand a, tw_operand b, bool accumulate,
                                 tw_slice *late) {
    TW_UNROLL
    for (int depth = 0; depth < product.depth; depth += product.k) {
        tw_slice next;
        tw_read_slice(product, values, a, b, depth, &next);
        tw_keep_order();
        if (depth || accumulate || TW_HAS_LDMATRIX) tw_multiply_slice(product, values, late);
        tw_keep_order();
        *late = next;
    }
}

#endif
