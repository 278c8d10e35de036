/* The inside of a term, for src/view/ alone.
 *
 * A term has a stage, which is that of its latest leaf. Arithmetic keeps it in one normal form,
 *
 *     base + atom[0] * factor[0] + atom[1] * factor[1] + ...
 *
 * in which the atoms are of the term's own stage and are no sums, while the base and the factors are of an earlier
 * one. So an address is a plain sum over digits of the index, and all that is uniform gathers in its factors. */
#ifndef TW_VIEW_NODE_H
#define TW_VIEW_NODE_H

#include "view/term.h"

typedef enum tw_stage { TW_STAGE_CONSTANT, TW_STAGE_UNIFORM, TW_STAGE_INDEXED } tw_stage;

typedef enum tw_term_kind {
    TW_TERM_CONSTANT,
    TW_TERM_ARGUMENT,
    TW_TERM_VARIABLE, /* variables[number] */
    TW_TERM_INDEX,    /* at[number], below b */
    TW_TERM_SUM,      /* a + the parts */
    TW_TERM_PRODUCT,  /* of two terms of one stage */
    TW_TERM_DIV,
    TW_TERM_CEIL_DIV, /* uniform only */
    TW_TERM_MOD,
    TW_TERM_MIN,
    TW_TERM_MAX,
    TW_TERM_XOR,
    TW_TERM_BELOW,   /* 0 <= a < b */
    TW_TERM_AND,     /* of two conditions */
    TW_TERM_TABLE32, /* 0 <= a < b ? buffers[number][a] : -1 */
    TW_TERM_TABLE64,
} tw_term_kind;

typedef struct tw_part {
    tw_term atom, factor;
} tw_part;

struct tw_term_node {
    uint8_t kind, stage;
    bool varies, is_narrow;
    int16_t number, part_count;
    uint32_t axes; /* a bit for each index that it depends on */
    uint32_t hash; /* of its structure */

    /* These three come from the values of arguments, so they must not steer simplification. */
    int64_t planned;   /* of a uniform term */
    int64_t low, high; /* it lies within them over the plan's range, where every dividend is >= 0 */

    tw_term a, b;
    tw_part parts[];
};

extern const struct tw_term_node tw_zero, tw_one, tw_minus_one;

/* ---- Nodes as they are given (term.c) ---- */

/* Folds constants, and simplifies nothing else. */
tw_term tw_term_binary(tw_arena *arena, tw_term_kind kind, tw_term a, tw_term b);
tw_term tw_term_table(tw_arena *arena, tw_term at, tw_term extent, int buffer, tw_dtype dtype);

/* Fails the arena, and returns zero. */
tw_term tw_term_overflow(tw_arena *arena);

/* Derives the rest of a sum from its base and parts. */
tw_term tw_term_finish_sum(tw_arena *arena, struct tw_term_node *sum);

/* By structure: two arguments are the same only if they are one node. */
bool tw_term_same_structure(tw_term a, tw_term b);
static inline bool tw_term_same(tw_term a, tw_term b) {
    return a == b || (a->hash == b->hash && tw_term_same_structure(a, b));
}

static inline bool tw_term_fits32(tw_term term) { return term->low >= INT32_MIN && term->high <= INT32_MAX; }

/* ---- The normal form (sum.c) ---- */

/* base + terms[0] * factors[0] + ..., simplified. */
tw_term tw_term_combine(tw_arena *arena, tw_term base, int count, const tw_term *terms, const tw_term *factors);

/* Any term, read as a sum of the given stage, which is no earlier than its own. */
static inline int tw_part_count(tw_term term, tw_stage stage) {
    return term->stage < stage ? 0 : term->kind == TW_TERM_SUM ? term->part_count : 1;
}
static inline tw_part tw_part_of(tw_term term, int i) {
    return term->kind == TW_TERM_SUM ? term->parts[i] : (tw_part){term, &tw_one};
}
static inline tw_term tw_base_of(tw_term term, tw_stage stage) {
    return term->stage < stage ? term : term->kind == TW_TERM_SUM ? term->a : &tw_zero;
}

/* ---- What structure alone proves (proof.c) ---- */

/* a / b for uniform terms, or NULL unless b is seen to divide a. */
tw_term tw_term_exact_quotient(tw_arena *arena, tw_term a, tw_term b);

/* An index is trusted to lie below its extent only where a result need not hold beyond it. */
typedef enum tw_trust { TW_ANY_INDEX, TW_INDEX_IN_RANGE } tw_trust;

bool tw_proves_not_negative(tw_term term);
bool tw_proves_below(tw_arena *arena, tw_term term, tw_term bound, tw_trust trust); /* 0 <= term < bound */

#endif
