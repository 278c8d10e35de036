/* A model's mask is mostly a band and some padding, spelled out. Where all heads share it, a *survey* finds that again,
 * so that steps are skipped as under `causal` and lengths, and the mask is read only where it has more to say.
 *
 *     HULL   (sequence, bound)          holds every entry that is visible
 *     CELLS  (sequence, query, key)     one word for each CELL x CELL entries. Its bytes bound those that are *marked*,
 *                                       by being hidden or by adding something. It is zero if there are none
 *
 * An entry's *diagonal* is its key less its query. All bounds are maxima, so that they join alike. */
#ifndef TW_ATTENTION_SURVEY_H
#define TW_ATTENTION_SURVEY_H

#include "tile/api.h"

enum { CELL = 16, NO_BOUND = 1 << 29 };

/* The greatest diagonal, the least one's negative, and: in a hull, the last key plus one; in a cell, the first key's
 * negative. A cell's are from its own corner, plus CELL. */
enum { ABOVE, BELOW, OF_KEY, BOUNDS };

TW_DEVICE int wave_greatest(int value) {
    TW_UNROLL
    for (int mask = 1; mask < TW_WAVE_SIZE; mask *= 2) value = tw_most(value, (int)tw_shuffle_xor((tw_u32)value, mask));
    return value;
}

#endif
