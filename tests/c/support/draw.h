/* Seeded random GEMMs and convolutions.
 *
 * A *structure* fixes what kernels are specialised on: types, layouts, filter, epilogue. Its *sizes* then mostly share
 * one compile. The first RAGGED_SIZES of them are no multiple of any tile, and span several where the shape's class
 * allows; the later ones also have zeros, ones and whole tiles. Even sizes use integer data. */
#ifndef TESTS_DRAW_H
#define TESTS_DRAW_H

#include "support/trial.h"

enum { RAGGED_SIZES = 2 };

typedef struct drawn_trial {
    trial test;
    int max_sms;     /* often few, so that a block takes several tiles of a small problem */
    uint64_t choice; /* the same for all sizes of the structure: for picking an instance */
} drawn_trial;

/* Extents shrink until the problem has at most `most_products`. Leaves the generator seeded for the data. */
drawn_trial draw_trial(uint64_t seed, int structure, int size, double most_products);

#endif
