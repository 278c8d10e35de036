/* What the gradients need of each query, in a 16-byte word of STATISTICS; and the units that keep f16's operands, which
 * span only 2^-14 to 2^16, in range. */
#ifndef TW_ATTENTION_STATISTICS_H
#define TW_ATTENTION_STATISTICS_H

#include "tile/api.h"

#define LOG2_E 1.44269504f

enum {
    LSE_WORD,   /* from lse_word */
    DELTA_WORD, /* the dot product of its output and that one's gradient */
    HASH_WORD,  /* for dropout */
    SIZE_WORD,  /* the product of their squared norms, for attention_units.c */
};

/* A long row's weights would be subnormal, so the gradients count them in units of 2^-WEIGHT_SHIFT. */
enum { WEIGHT_SHIFT = HAS_UNITS ? 8 : 0 };
#define WEIGHT_UNIT (1.0f / (1 << WEIGHT_SHIFT))

/* A query with no key gets weights of zero. A mask may make an LSE too large to multiply. */
TW_DEVICE float lse_word(float lse) {
    return lse == -TW_INFINITY ? TW_INFINITY : MODIFIES ? lse : tw_fma(lse, LOG2_E, -WEIGHT_SHIFT);
}

/* In WEIGHT_UNIT, of a logit that still lacks its `scale` unless the kernel MODIFIES scores. */
TW_DEVICE float weight_of(float logit, float scale, tw_bytes query) {
    const float lse = tw_bits_f32(query.word[LSE_WORD]);
    return tw_exp2(MODIFIES ? tw_fma(logit - lse, LOG2_E, WEIGHT_SHIFT) : tw_fma(logit, scale * LOG2_E, -lse));
}

TW_DEVICE tw_bytes read_statistics(const tw_args *args, tw_point query) {
    const tw_place from = tw_locate_point(args, STATISTICS, query);
    return tw_read_global(from.at, 16, from.valid);
}

#endif
