/* Facts that follow from a term's structure and constants, and so hold for every value of its arguments. */
#include "view/node.h"

static bool is_scaled_atom(tw_term term) { return term->part_count == 1 && term->a == &tw_zero; }

static tw_term quotient_by_both(tw_arena *arena, tw_term a, tw_term first, tw_term second) {
    tw_term quotient = tw_term_exact_quotient(arena, a, first);
    return quotient ? tw_term_exact_quotient(arena, quotient, second) : NULL;
}

static tw_term quotient_of_sum(tw_arena *arena, tw_term sum, tw_term b) {
    if (b->kind == TW_TERM_SUM && !is_scaled_atom(sum)) { /* 3 * h + 6 by h + 2 */
        tw_term ratio = tw_term_exact_quotient(arena, sum->parts[0].factor, b->parts[0].factor);
        return ratio && tw_term_same(tw_term_mul(arena, b, ratio), sum) ? ratio : NULL;
    }
    tw_term total = tw_term_exact_quotient(arena, sum->a, b);
    for (int i = 0; total && i < sum->part_count; i++) {
        tw_part part = sum->parts[i];
        tw_term *divided = tw_term_is_constant(b) ? &part.factor : &part.atom;
        *divided = tw_term_exact_quotient(arena, *divided, b);
        total = *divided ? tw_term_combine(arena, total, 1, &part.atom, &part.factor) : NULL;
    }
    return total;
}

tw_term tw_term_exact_quotient(tw_arena *arena, tw_term a, tw_term b) {
    if (b == &tw_one || a == &tw_zero) return a;
    if (b == &tw_minus_one) return tw_term_sub(arena, &tw_zero, a);
    if (b == &tw_zero || a->stage < b->stage) return NULL;
    if (tw_term_same(a, b)) return &tw_one;
    if (a->stage == TW_STAGE_CONSTANT)
        return a->planned % b->planned ? NULL : tw_term_constant(arena, a->planned / b->planned);
    if (b->kind == TW_TERM_PRODUCT) return quotient_by_both(arena, a, b->a, b->b);
    if (is_scaled_atom(b)) return quotient_by_both(arena, a, b->parts[0].factor, b->parts[0].atom);
    if (a->kind == TW_TERM_SUM) return quotient_of_sum(arena, a, b);
    if (a->kind != TW_TERM_PRODUCT) return NULL;
    tw_term quotient = tw_term_exact_quotient(arena, a->a, b);
    if (quotient) return tw_term_mul(arena, quotient, a->b);
    quotient = tw_term_exact_quotient(arena, a->b, b);
    return quotient ? tw_term_mul(arena, a->a, quotient) : NULL;
}

static bool is_never_negative(tw_term atom) {
    return atom->kind == TW_TERM_INDEX || atom->kind == TW_TERM_DIV || atom->kind == TW_TERM_MOD;
}

static bool is_natural_constant(tw_term term) { return tw_term_is_constant(term) && term->planned >= 0; }

bool tw_proves_not_negative(tw_term term) {
    for (int i = 0; i < tw_part_count(term, TW_STAGE_INDEXED); i++) {
        tw_part part = tw_part_of(term, i);
        if (!is_never_negative(part.atom) || !is_natural_constant(part.factor)) return false;
    }
    return is_natural_constant(tw_base_of(term, TW_STAGE_INDEXED));
}

/* A uniform term such that 0 <= atom < bound, or NULL. */
static tw_term bound_of(tw_arena *arena, tw_term atom, tw_trust trust) {
    if (atom->kind == TW_TERM_MOD || (atom->kind == TW_TERM_INDEX && trust == TW_INDEX_IN_RANGE)) return atom->b;
    tw_term dividend_bound = atom->kind == TW_TERM_DIV ? bound_of(arena, atom->a, trust) : NULL;
    return dividend_bound ? tw_term_exact_quotient(arena, dividend_bound, atom->b) : NULL;
}

/* The greatest value of a term that is not negative, or NULL. */
static tw_term greatest(tw_arena *arena, tw_term term, tw_trust trust) {
    tw_term total = tw_base_of(term, TW_STAGE_INDEXED);
    for (int i = 0; i < tw_part_count(term, TW_STAGE_INDEXED); i++) {
        tw_part part = tw_part_of(term, i);
        tw_term bound = bound_of(arena, part.atom, trust);
        if (!bound) return NULL;
        tw_term last = tw_term_add(arena, bound, &tw_minus_one);
        total = tw_term_combine(arena, total, 1, &last, &part.factor);
    }
    return total;
}

/* Whether the parts are the digits of a number below `bound`, such as (n * H + h) * W + w below N * H * W. */
static bool are_digits_below(tw_arena *arena, tw_term sum, tw_term bound, tw_trust trust) {
    if (sum->a != &tw_zero || sum->part_count > 32) return false;
    tw_term weight = &tw_one;
    uint32_t taken = 0;
    for (int digit = 0; digit < sum->part_count; digit++) {
        int i = 0;
        while (i < sum->part_count &&
               ((taken >> i & 1) || tw_term_exact_quotient(arena, sum->parts[i].factor, weight) != &tw_one))
            i++;
        tw_term radix = i < sum->part_count ? bound_of(arena, sum->parts[i].atom, trust) : NULL;
        if (!radix) return false;
        taken |= 1U << i;
        weight = tw_term_mul(arena, radix, weight);
    }
    return tw_term_exact_quotient(arena, bound, weight) == &tw_one;
}

bool tw_proves_below(tw_arena *arena, tw_term term, tw_term bound, tw_trust trust) {
    if (bound->stage == TW_STAGE_INDEXED) return false;
    if (!tw_proves_not_negative(term))
        return term->kind == TW_TERM_SUM && term->axes && are_digits_below(arena, term, bound, trust);
    if (term->kind != TW_TERM_SUM && term->axes) { /* the common case, which needs no arithmetic */
        tw_term own = bound_of(arena, term, trust);
        if (!own || tw_term_same(own, bound)) return own != NULL;
    }
    tw_term last = greatest(arena, term, trust);
    if (!last || last->stage != bound->stage) return false;
    tw_term room = tw_term_sub(arena, bound, last);
    return tw_term_is_constant(room) && room->planned > 0;
}
