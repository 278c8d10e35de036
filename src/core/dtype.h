/* Element types: what each is, and conversions to and from double. */
#ifndef TW_CORE_DTYPE_H
#define TW_CORE_DTYPE_H

#include "core/status.h"

enum { TW_DTYPE_COUNT = TW_I64 + 1 };

typedef struct tw_dtype_info {
    const char *name;
    int bits;
    bool is_float;
    int fraction_bits, exponent_bias;
    double largest;    /* finite value */
    uint64_t infinity; /* its bits; 0 if the type has none */
    uint64_t nan;      /* the bits of the one that narrowing gives */
    bool saturates;    /* narrowing gives `largest` for anything larger, infinity too */
} tw_dtype_info;

static inline bool tw_dtype_is_valid(tw_dtype dtype) {
    return (int)dtype > TW_DTYPE_NONE && (int)dtype < TW_DTYPE_COUNT;
}

/* Never NULL: an invalid type has the name "none" and no bits. */
const tw_dtype_info *tw_dtype_get(tw_dtype dtype);

static inline int tw_dtype_bits(tw_dtype dtype) { return tw_dtype_get(dtype)->bits; }

/* The bytes that hold `count` elements, packed. It divides first, so that it overflows only if its result does. */
static inline int64_t tw_dtype_bytes(tw_dtype dtype, int64_t count) {
    return count / 8 * tw_dtype_bits(dtype) + (count % 8 * tw_dtype_bits(dtype) + 7) / 8;
}

static inline bool tw_dtype_is_float(tw_dtype dtype) { return tw_dtype_get(dtype)->is_float; }
static inline bool tw_dtype_is_fp8(tw_dtype dtype) { return tw_dtype_is_float(dtype) && tw_dtype_bits(dtype) == 8; }

/* The type in which products of `input` are summed: TW_F32, TW_F64 or TW_I32. */
tw_dtype tw_dtype_accumulator(tw_dtype input);

/* Between a value and its bits, which fill the low end. Encoding rounds once, to nearest even. Integers take NaN as 0.
 */
double tw_dtype_decode(tw_dtype dtype, uint64_t bits);
uint64_t tw_dtype_encode(tw_dtype dtype, double value);

/* The same for element `index` of a host array. The index may be negative. */
double tw_dtype_load(tw_dtype dtype, const void *array, int64_t index);
void tw_dtype_store(tw_dtype dtype, void *array, int64_t index, double value);

/* As tw_dtype_load, for a value on its way to the type `to`. An i64 that no double holds then still rounds only once.
 */
double tw_dtype_load_for(tw_dtype to, tw_dtype dtype, const void *array, int64_t index);

/* Loads the elements first, first + stride and so on. */
void tw_dtype_load_run(tw_dtype dtype, const void *array, int64_t first, int64_t stride, int64_t count, double *values);

/* How far encoding may move a value of at most this magnitude, short of overflow: half a unit in its last place. */
double tw_dtype_rounding(tw_dtype dtype, double magnitude);

#endif
