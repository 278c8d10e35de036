/* The pieces of a linear layer's tile. */
#ifndef TW_LINEAR_PIECES_H
#define TW_LINEAR_PIECES_H

#include "tile/api.h"

typedef struct {
    tw_values *of[2];
} pieces;

#define EACH_PIECE(piece) \
    TW_UNROLL \
    for (int piece = 0; piece < PIECES; piece++)

TW_DEVICE tw_tile weights_of(int piece) { return piece ? W1 : W0; }

#if !IS_PACKED
/* It leaves the promotion of fp8 sums to scaled.h. */
TW_DEVICE void multiply_piece(tw_values *values, int piece, tw_shared stage, int tokens, bool accumulate) {
    tw_product product = piece ? SECOND_PRODUCT : PRODUCT;
    product.promoted_depth = 0;
    tw_operand x = tw_in(X, stage), w = tw_in(weights_of(piece), stage);
    if (tokens < TILING.rows) { /* the first so many, whose sums come first too */
        product.atom = product.sums.atom = NARROW_ATOMS + 2 * (tokens / GRAIN - 1) + piece;
        product.sums.n = x.layout.rows = tokens, product.sums.values = tokens / 2;
    }
    tw_multiply(product, values, IS_SWAPPED ? w : x, IS_SWAPPED ? x : w, accumulate);
}
#endif

#endif
