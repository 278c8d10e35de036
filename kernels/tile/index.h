/* Division by a number that is fixed for a launch, as a multiplication and a shift. The host finds the multiplier
 * (src/view/slot.c). The includer defines TW_DEVICE, the qualifiers of a function. */
#ifndef TW_TILE_INDEX_H
#define TW_TILE_INDEX_H

/* With b the least number such that value <= 2^b: multiplier = ceil(2^(31 + b) / value), shift = 31 + b. */
typedef struct tw_divisor32 {
    unsigned value, multiplier, shift;
} tw_divisor32;

/* Likewise: multiplier = ceil(2^(63 + b) / value), shift = b. */
typedef struct tw_divisor64 {
    unsigned long long value, multiplier;
    unsigned shift;
} tw_divisor64;

/* Exact for a dividend below 2^31. */
TW_DEVICE unsigned tw_divide32(unsigned dividend, tw_divisor32 divisor) {
    return (unsigned)((unsigned long long)dividend * divisor.multiplier >> divisor.shift);
}

TW_DEVICE unsigned long long tw_multiply_high64(unsigned long long a, unsigned long long b) {
    unsigned long long a_low = (unsigned)a, a_high = a >> 32, b_low = (unsigned)b, b_high = b >> 32;
    unsigned long long first = a_high * b_low + (a_low * b_low >> 32);
    unsigned long long second = a_low * b_high + (unsigned)first;
    return a_high * b_high + (first >> 32) + (second >> 32);
}

/* Exact for a dividend below 2^63. */
TW_DEVICE unsigned long long tw_divide64(unsigned long long dividend, tw_divisor64 divisor) {
    return tw_multiply_high64(2 * dividend, divisor.multiplier) >> divisor.shift;
}

#endif
