/* Terms as C. */
#ifndef TW_VIEW_EMIT_H
#define TW_VIEW_EMIT_H

#include "view/term.h"

/* What emitted code reads from `args`, as `args->s0`, `args->s1` and so on. kernels/tile/index.h has the types. */
typedef enum tw_slot_kind {
    TW_SLOT_I32,       /* int */
    TW_SLOT_I64,       /* long long */
    TW_SLOT_DIVISOR32, /* tw_divisor32: divides by multiplying */
    TW_SLOT_DIVISOR64, /* tw_divisor64 */
    TW_SLOT_BUFFER,    /* char *: a lookup table */
} tw_slot_kind;

typedef struct tw_slot {
    tw_slot_kind kind;
    tw_term term;
    int buffer;
} tw_slot;

/* Start with {.arena = arena}. One kernel's functions share one set. */
typedef struct tw_slots {
    tw_arena *arena;
    tw_slot *items;
    int count, capacity;
} tw_slots;

const char *tw_slot_type(tw_slot_kind kind);
size_t tw_slot_size(tw_slot_kind kind);
size_t tw_slot_alignment(tw_slot_kind kind);
void tw_slot_fill(const tw_slot *slot, const int64_t *variables, void *const *buffers, void *to);

/* Whether the term and all its parts fit 32 bits, for every index and every size in the plan's range. */
bool tw_term_is_narrow(tw_term term);

/* The term lies within them, likewise. */
void tw_term_bounds(tw_term term, int64_t *low, int64_t *high);

typedef struct tw_result {
    const char *target; /* a C lvalue */
    tw_term term;
} tw_result;

/* Writes statements that assign each result, reading `args` and `at[]`. They use 32-bit arithmetic where that is
 * proven to fit, and are free of undefined behaviour for any index >= 0. Sums are grouped by the indices that their
 * parts depend on, so that a compiler hoists a row's share of an address out of the loop over depth. */
void tw_emit(tw_text *text, tw_slots *slots, const tw_result *results, int count);

#endif
