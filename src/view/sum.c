/* Arithmetic on terms, which keeps them in the normal form of node.h. */
#include "view/node.h"

/* Of two terms of one stage. Factors move outwards, so that (2 * a) * b meets a * b. */
static tw_term product(tw_arena *arena, tw_term a, tw_term b) {
    for (int side = 0; side < 2; side++) {
        tw_term scaled = side ? b : a, other = side ? a : b;
        if (scaled->part_count == 1 && scaled->a == &tw_zero)
            return tw_term_mul(arena, product(arena, scaled->parts[0].atom, other), scaled->parts[0].factor);
    }
    return tw_term_binary(arena, TW_TERM_PRODUCT, a, b);
}

static void add_part(tw_arena *arena, struct tw_term_node *sum, tw_term atom, tw_term factor) {
    int i = 0;
    while (i < sum->part_count && !tw_term_same(sum->parts[i].atom, atom)) i++;
    if (i == sum->part_count) {
        if (factor != &tw_zero) sum->parts[sum->part_count++] = (tw_part){atom, factor};
        return;
    }
    sum->parts[i].factor = tw_term_add(arena, sum->parts[i].factor, factor);
    if (sum->parts[i].factor != &tw_zero) return;
    for (sum->part_count--; i < sum->part_count; i++) sum->parts[i] = sum->parts[i + 1];
}

/* Most factors are one, and most bases zero. */
static inline tw_term times(tw_arena *arena, tw_term a, tw_term b) {
    return a == &tw_one ? b : b == &tw_one ? a : tw_term_mul(arena, a, b);
}

static void add_scaled(tw_arena *arena, struct tw_term_node *sum, tw_stage stage, tw_term term, tw_term factor) {
    for (int i = 0, count = tw_part_count(term, stage); i < count; i++) {
        tw_part part = tw_part_of(term, i);
        add_part(arena, sum, part.atom, times(arena, part.factor, factor));
    }
    tw_term base = tw_base_of(term, stage);
    if (base != &tw_zero) sum->a = tw_term_add(arena, sum->a, times(arena, base, factor));
}

static bool are_digits_of_one_number(tw_arena *arena, tw_part quotient, tw_part remainder) {
    tw_term div = quotient.atom, mod = remainder.atom;
    if (div->kind != TW_TERM_DIV || !tw_term_same(div->a, mod->a) || !tw_term_same(div->b, mod->b)) return false;
    tw_term ratio = tw_term_exact_quotient(arena, quotient.factor, remainder.factor);
    return ratio && tw_term_exact_quotient(arena, ratio, mod->b) == &tw_one;
}

/* x / d * (d * f) + x % d * f is x * f: a merge undoes an unmerge. */
static tw_term join_digits(tw_arena *arena, tw_term sum) {
    for (int i = 0; i < sum->part_count; i++) {
        tw_part remainder = sum->parts[i];
        if (remainder.atom->kind != TW_TERM_MOD) continue;
        for (int j = 0; j < sum->part_count; j++) {
            tw_part quotient = sum->parts[j];
            if (!are_digits_of_one_number(arena, quotient, remainder)) continue;
            tw_term terms[] = {quotient.atom, remainder.atom, remainder.atom->a};
            tw_term factors[] = {tw_term_sub(arena, &tw_zero, quotient.factor),
                                 tw_term_sub(arena, &tw_zero, remainder.factor), remainder.factor};
            return arena->status ? &tw_zero : tw_term_combine(arena, sum, 3, terms, factors);
        }
    }
    return sum;
}

tw_term tw_term_combine(tw_arena *arena, tw_term base, int count, const tw_term *terms, const tw_term *factors) {
    tw_stage stage = base->stage;
    for (int i = 0; i < count; i++) stage = terms[i]->stage > stage ? terms[i]->stage : stage;
    bool is_linear = true;
    int capacity = tw_part_count(base, stage);
    for (int i = 0; i < count; i++) {
        is_linear &= factors[i]->stage < stage;
        capacity += tw_part_count(terms[i], stage);
    }
    if (!is_linear) {
        for (int i = 0; i < count; i++) base = tw_term_add(arena, base, tw_term_mul(arena, terms[i], factors[i]));
        return base;
    }
    if (count == 0 || (count == 1 && base == &tw_zero && *factors == &tw_one)) return count ? *terms : base;

    struct tw_term_node *sum = tw_arena_allocate(arena, sizeof *sum + (size_t)capacity * sizeof(tw_part));
    if (!sum) return &tw_zero;
    sum->a = tw_base_of(base, stage);
    for (; sum->part_count < tw_part_count(base, stage); sum->part_count++)
        sum->parts[sum->part_count] = tw_part_of(base, sum->part_count);
    for (int i = 0; i < count; i++) add_scaled(arena, sum, stage, terms[i], factors[i]);
    if (sum->part_count == 0) return sum->a;
    if (sum->part_count == 1 && sum->a == &tw_zero && sum->parts[0].factor == &tw_one) return sum->parts[0].atom;
    tw_term finished = tw_term_finish_sum(arena, sum);
    return stage == TW_STAGE_INDEXED ? join_digits(arena, finished) : finished;
}

tw_term tw_term_add(tw_arena *arena, tw_term a, tw_term b) {
    if (a == &tw_zero || b == &tw_zero) return a == &tw_zero ? b : a;
    if (a->stage != TW_STAGE_CONSTANT || b->stage != TW_STAGE_CONSTANT)
        return tw_term_combine(arena, a, 1, &b, (tw_term[]){&tw_one});
    int64_t value;
    if (__builtin_add_overflow(a->planned, b->planned, &value)) return tw_term_overflow(arena);
    return tw_term_constant(arena, value);
}

tw_term tw_term_sub(tw_arena *arena, tw_term a, tw_term b) {
    return b == &tw_zero ? a : tw_term_combine(arena, a, 1, &b, (tw_term[]){&tw_minus_one});
}

tw_term tw_term_mul(tw_arena *arena, tw_term a, tw_term b) {
    if (a == &tw_one || b == &tw_zero) return b;
    if (b == &tw_one || a == &tw_zero) return a;
    if (a->stage == b->stage) return product(arena, a, b);
    return a->stage > b->stage ? tw_term_combine(arena, &tw_zero, 1, &a, &b)
                               : tw_term_combine(arena, &tw_zero, 1, &b, &a);
}

tw_term tw_term_min(tw_arena *arena, tw_term a, tw_term b) {
    return tw_term_same(a, b) ? a : tw_term_binary(arena, TW_TERM_MIN, a, b);
}

tw_term tw_term_max(tw_arena *arena, tw_term a, tw_term b) {
    return tw_term_same(a, b) ? a : tw_term_binary(arena, TW_TERM_MAX, a, b);
}

/* Writes an indexed term as whole * divisor + rest, with rest >= 0. False if no part of it is whole. */
static bool split(tw_arena *arena, tw_term term, tw_term divisor, tw_term *whole, tw_term *rest) {
    *whole = *rest = &tw_zero;
    uint64_t taken = 0;
    int count = tw_part_count(term, TW_STAGE_INDEXED);
    for (int i = 0; i < count && count <= 64; i++) {
        tw_part part = tw_part_of(term, i);
        tw_term quotient = tw_term_exact_quotient(arena, part.factor, divisor);
        if (quotient) *whole = tw_term_combine(arena, *whole, 1, &part.atom, &quotient);
        taken |= (uint64_t)(quotient != NULL) << i;
    }
    if (!taken) return false;
    tw_term base = tw_base_of(term, TW_STAGE_INDEXED), carry = tw_term_exact_quotient(arena, base, divisor);
    if (carry)
        *whole = tw_term_add(arena, *whole, carry);
    else
        *rest = base;
    for (int i = 0; i < count; i++) {
        tw_part part = tw_part_of(term, i);
        if (!(taken >> i & 1)) *rest = tw_term_combine(arena, *rest, 1, &part.atom, &part.factor);
    }
    return tw_proves_not_negative(*rest) || tw_proves_below(arena, *rest, divisor, TW_INDEX_IN_RANGE);
}

static bool acts_as_one(tw_term divisor) { return tw_term_is_constant(divisor) && divisor->planned <= 1; }

tw_term tw_term_div(tw_arena *arena, tw_term a, tw_term b) {
    if (acts_as_one(b) || a == &tw_zero) return a;
    if (a->stage != TW_STAGE_INDEXED) {
        tw_term quotient = tw_term_is_constant(b) ? tw_term_exact_quotient(arena, a, b) : NULL;
        return quotient ? quotient : tw_term_binary(arena, TW_TERM_DIV, a, b);
    }
    tw_term whole, rest;
    if (!split(arena, a, b, &whole, &rest))
        return tw_proves_below(arena, a, b, TW_ANY_INDEX) ? &tw_zero : tw_term_binary(arena, TW_TERM_DIV, a, b);
    if (tw_proves_below(arena, rest, b, TW_INDEX_IN_RANGE)) return whole;
    return tw_term_add(arena, whole, tw_term_binary(arena, TW_TERM_DIV, rest, b));
}

tw_term tw_term_mod(tw_arena *arena, tw_term a, tw_term b) {
    if (acts_as_one(b) || a == &tw_zero) return &tw_zero;
    if (a->stage != TW_STAGE_INDEXED)
        return tw_term_exact_quotient(arena, a, b) ? &tw_zero : tw_term_binary(arena, TW_TERM_MOD, a, b);
    tw_term whole, rest;
    if (!split(arena, a, b, &whole, &rest))
        return tw_proves_below(arena, a, b, TW_ANY_INDEX) ? a : tw_term_binary(arena, TW_TERM_MOD, a, b);
    return tw_proves_below(arena, rest, b, TW_INDEX_IN_RANGE) ? rest : tw_term_binary(arena, TW_TERM_MOD, rest, b);
}

tw_term tw_term_ceil_div(tw_arena *arena, tw_term a, tw_term b) {
    if (acts_as_one(b)) return a;
    if (a->stage == TW_STAGE_INDEXED) {
        b = tw_term_max(arena, b, &tw_one);
        return tw_term_div(arena, tw_term_add(arena, a, tw_term_add(arena, b, &tw_minus_one)), b);
    }
    tw_term quotient = tw_term_is_constant(b) ? tw_term_exact_quotient(arena, a, b) : NULL;
    return quotient ? quotient : tw_term_binary(arena, TW_TERM_CEIL_DIV, a, b);
}
