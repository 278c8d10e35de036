/* Small integer helpers for sizes, which are never negative. */
#ifndef TW_CORE_INTEGER_H
#define TW_CORE_INTEGER_H

#include <stdint.h>

static inline int64_t tw_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tw_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tw_ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }
static inline int64_t tw_round_up(int64_t a, int64_t b) { return tw_ceil_div(a, b) * b; }
static inline int64_t tw_gcd(int64_t a, int64_t b) { return b ? tw_gcd(b, a % b) : a; }

/* The largest power of two that divides `value`, which may be negative, up to `limit`, itself a power of two. */
static inline int64_t tw_power_of_two_factor(int64_t value, int64_t limit) {
    uint64_t bits = (uint64_t)value | (uint64_t)limit;
    return (int64_t)(bits & (0 - bits));
}

#endif
