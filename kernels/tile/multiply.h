/* acc += a * b^T, for tiles a (rows x depth) and b (columns x depth) in shared memory. */
#ifndef TW_TILE_MULTIPLY_H
#define TW_TILE_MULTIPLY_H

#include "tile/multiply_registers.h"

#if TW_HAS_WGMMA
#include "tile/multiply_shared.h"
#endif

/* Multiplies that may still be reading their tiles when the next one starts. */
TW_DEVICE int tw_multiplies_in_flight(tw_product product) { return product.is_async && !product.promotes; }

/* Narrow groups lie along A's channels, and a tile's columns read the block of the same number. Returns the steps of
 * A's depth that come before it. */
TW_DEVICE int tw_steps_before_group(tw_product product, tw_point origin, int steps) {
    return product.is_grouped ? (int)(origin.column / (product.column_atoms * product.n)) * steps : 0;
}

/* Without `accumulate`, the old sums are dropped. */
TW_DEVICE void tw_multiply(tw_product product, tw_accumulator *acc, tw_tile a, tw_tile b, bool accumulate) {
    if (!product.is_async) tw_multiply_registers(product, acc, a, b, accumulate);
#if TW_HAS_WGMMA
    if (product.is_async) tw_multiply_shared(product, acc, a, b, accumulate);
#endif
}

/* Returns when all but the newest multiply have read their tiles. */
TW_DEVICE void tw_multiply_settle(tw_product product) {
#if TW_HAS_WGMMA
    if (tw_multiplies_in_flight(product)) tw_mma_wait(1);
#endif
}

/* Returns when the sums can be read. */
TW_DEVICE void tw_multiply_finish(tw_product product, tw_accumulator *acc) {
#if TW_HAS_WGMMA
    if (tw_multiplies_in_flight(product)) tw_await_sums(product, acc->sum);
#endif
}

#endif
