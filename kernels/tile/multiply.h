/* sums += a * b^T, for tiles a (rows x depth) and b (columns x depth) in shared memory. */
#ifndef TW_TILE_MULTIPLY_H
#define TW_TILE_MULTIPLY_H

#include "tile/slice.h"

#if TW_HAS_WGMMA
#include "tile/multiply_shared.h"
#elif TW_TENSOR_COLUMNS
#include "tile/multiply_tensor.h"
#endif

TW_DEVICE bool tw_suits(tw_atom_input input, tw_operand operand) {
    return operand.layout.bytes == input.bytes && operand.layout.is_transposed == input.is_transposed;
}

/* Patches hold more lines than they give, and a grouped product's A has a slice for each group. */
TW_DEVICE bool tw_is_a_of(tw_product product, tw_operand a) {
    return !product.holds_a && tw_suits(product.a, a) &&
           (a.patches.box_lines || a.layout.rows == tw_rows_of(product.sums)) &&
           (product.is_grouped || a.layout.columns == product.depth);
}

TW_DEVICE bool tw_is_b_of(tw_product product, tw_operand b) {
    return tw_suits(product.b, b) && b.layout.rows == tw_columns_of(product.sums) && b.layout.columns == product.depth;
}

/* Starts the multiply; tw_take ends it. Without `accumulate`, the old sums are dropped. */
TW_DEVICE void tw_multiply(tw_product product, tw_values *values, tw_operand a, tw_operand b, bool accumulate) {
    TW_DEMAND(tw_is_a_of(product, a), tw_multiply_needs_the_a_that_the_product_names);
    TW_DEMAND(tw_is_b_of(product, b), tw_multiply_needs_the_b_that_the_product_names);
    if (TW_USES_REGISTER_ATOMS && !product.sums.is_async) tw_multiply_registers(product, values, a, b, accumulate);
#if TW_HAS_WGMMA
    if (product.sums.is_async) tw_multiply_shared(product, values, a, b, accumulate);
#elif TW_TENSOR_COLUMNS
    if (product.sums.is_async) tw_multiply_tensor(product, values, 0, a, b, 0, product.depth / product.k, accumulate);
#endif
}

/* Multiplies that may still be reading their tiles when the next one starts: one or none. */
TW_DEVICE int tw_multiplies_in_flight(tw_product product) { return product.sums.is_async && !product.promoted_depth; }

/* Returns when all but the newest multiply have read their tiles. */
TW_DEVICE void tw_settle(tw_product product) {
#if TW_HAS_WGMMA
    if (tw_multiplies_in_flight(product)) tw_mma_wait(1);
#elif TW_TENSOR_COLUMNS
    tw_values place;
    tw_place_values(product.sums, &place, tw_wave());
    if (product.sums.is_async) tw_await_tensor_sums(product.sums, &place, 1);
#endif
}

#endif
