/* The pieces of a linear layer's tile. */
#ifndef TW_LINEAR_PIECES_H
#define TW_LINEAR_PIECES_H

#include "tile/api.h"

typedef struct {
    tw_values *of[2];
} pieces;

/* Calls the function with each piece's number first. In a loop that would be a constant too late for the loops inside
 * to unroll. */
#define FOR_PIECES(function, ...) (function(0, __VA_ARGS__), PIECES > 1 ? function(1, __VA_ARGS__) : (void)0)

TW_DEVICE tw_tile weights_of(int piece) { return piece ? W1 : W0; }

#if !IS_PACKED
/* It leaves the promotion of fp8 sums to scaled.h. */
TW_DEVICE void multiply_piece(int piece, pieces sums, tw_shared stage, int tokens, bool accumulate) {
    tw_product product = piece ? SECOND_PRODUCT : PRODUCT;
    tw_operand x = tw_in(X, stage), w = tw_in(weights_of(piece), stage);
    product.promoted_depth = 0;
    if (TILING.grain && tokens < TILING.rows) { /* the first so many, whose sums come first too */
        product.atom = product.sums.atom = NARROW_ATOMS + 2 * (tokens / GRAIN - 1) + piece;
        product.sums.n = x.layout.rows = tokens, product.sums.values = tokens / 2;
    }
    tw_multiply(product, sums.of[piece], IS_SWAPPED ? w : x, IS_SWAPPED ? x : w, accumulate);
}
#endif

#endif
