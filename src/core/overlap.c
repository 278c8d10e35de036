/* Whether tensors share memory. Both tests come down to one question: can whole numbers x[i], each from 0 to its
 * bound, make the sum of x[i] * step[i] equal a target? That is NP-complete in general, so the search has a budget. */
#include "core/integer.h"
#include "core/tensor.h"

#include <stdlib.h>

enum { MOST_TERMS = 2 * TW_MAX_RANK + 1, SEARCH_BUDGET = 1 << 16 };

typedef struct term {
    int64_t step, bound;
} term;

typedef struct term_list {
    term terms[MOST_TERMS]; /* by rising step */
    int count;
} term_list;

static void add_term(term_list *sum, int64_t step, int64_t bound) {
    if (!step || !bound) return;
    int at = sum->count++;
    for (; at > 0 && sum->terms[at - 1].step > step; at--) sum->terms[at] = sum->terms[at - 1];
    sum->terms[at] = (term){step, bound};
}

static void add_axes(term_list *sum, const tw_tensor *tensor, int64_t scale) {
    for (int axis = 0; axis < tensor->rank; axis++)
        add_term(sum, llabs(tensor->strides[axis]) * scale, tensor->extents[axis] - 1);
}

/* A term whose range fills the gaps of a larger one absorbs it. This leaves few terms of a regular layout. */
static void absorb_terms(term_list *sum) {
    int kept = 0;
    for (int i = 0; i < sum->count; i++) {
        term next = sum->terms[i], *host = sum->terms;
        while (host < sum->terms + kept && (next.step % host->step || next.step / host->step > host->bound + 1)) host++;
        if (host < sum->terms + kept)
            host->bound += next.step / host->step * next.bound;
        else
            sum->terms[kept++] = next;
    }
    sum->count = kept;
}

/* The x in [0, modulus) for which x * factor - value is a multiple of the modulus, which is coprime to the factor. */
static int64_t divide_modulo(int64_t value, int64_t factor, int64_t modulus) {
    int64_t remainder[2] = {modulus, factor % modulus}, inverse[2] = {0, 1};
    for (int i = 0; remainder[!i]; i = !i) { /* Euclid's algorithm; each remainder is inverse * factor */
        int64_t quotient = remainder[i] / remainder[!i];
        remainder[i] -= quotient * remainder[!i];
        inverse[i] -= quotient * inverse[!i];
    }
    int64_t x = (int64_t)((__int128)value * inverse[remainder[0] == 0] % modulus);
    return x < 0 ? x + modulus : x;
}

/* Tries each multiple of the largest step that leaves a rest which the smaller terms can reach and divide. */
static tw_overlap search(const term *terms, int count, int64_t target, int *budget) {
    if (count == 0 || target < 0) return target == 0 ? TW_OVERLAPPING : TW_DISJOINT;
    term last = terms[count - 1];
    if (count == 1) return target % last.step == 0 && target / last.step <= last.bound ? TW_OVERLAPPING : TW_DISJOINT;

    int64_t reach = 0, divisor = 0;
    for (int i = 0; i < count - 1; i++) {
        reach += terms[i].step * terms[i].bound;
        divisor = tw_gcd(terms[i].step, divisor);
    }
    int64_t common = tw_gcd(last.step, divisor), period = divisor / common;
    if (target % common) return TW_DISJOINT;
    int64_t low = tw_ceil_div(tw_max(target - reach, 0), last.step), high = tw_min(target / last.step, last.bound);
    if (low > high) return TW_DISJOINT;
    low += divide_modulo((target - low * last.step) / common, last.step / common, period);
    for (int64_t x = low; x <= high; x += period) {
        if (--*budget < 0) return TW_UNDECIDED;
        tw_overlap found = search(terms, count - 1, target - x * last.step, budget);
        if (found != TW_DISJOINT) return found;
    }
    return TW_DISJOINT;
}

static tw_overlap reaches(term_list *sum, int64_t target) {
    int budget = SEARCH_BUDGET;
    absorb_terms(sum);
    return search(sum->terms, sum->count, target, &budget);
}

/* Two indices collide if, along the axis of largest stride in which they differ, the difference of 1 or more is made
 * up by differences of either sign along the axes of smaller stride. */
tw_overlap tw_tensor_self_overlap(const tw_tensor *tensor) {
    if (tw_tensor_count(tensor) == 0) return TW_DISJOINT;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->extents[axis] > 1 && tensor->strides[axis] == 0) return TW_OVERLAPPING;
    term_list axes = {0}, smaller = {0};
    add_axes(&axes, tensor, 1);
    int64_t reach = 0;
    for (const term *axis = axes.terms; axis < axes.terms + axes.count; axis++) {
        if (reach >= axis->step) {
            term_list differences = smaller;
            add_term(&differences, axis->step, axis->bound - 1);
            tw_overlap found = reaches(&differences, reach - axis->step);
            if (found != TW_DISJOINT) return found;
        }
        add_term(&smaller, axis->step, 2 * axis->bound);
        reach += axis->step * axis->bound;
    }
    return TW_DISJOINT;
}

/* A walk up from a's first byte meets a walk down from b's last if together they cover the distance between those. */
tw_overlap tw_tensors_overlap(const tw_tensor *a, const void *a_data, const tw_tensor *b, const void *b_data) {
    tw_span a_span = tw_tensor_span(a), b_span = tw_tensor_span(b);
    int64_t a_length = a_span.end - a_span.begin, b_length = b_span.end - b_span.begin;
    uint64_t distance = ((uintptr_t)b_data + (uint64_t)b_span.end - 1) - ((uintptr_t)a_data + (uint64_t)a_span.begin);
    if (!a_length || !b_length || distance > (uint64_t)(a_length + b_length - 2)) return TW_DISJOINT;

    /* Bytes are counted in the largest unit that both are made of, so that an element is mostly a single one. */
    int64_t a_bytes = (int64_t)tw_dtype_size(a->dtype), b_bytes = (int64_t)tw_dtype_size(b->dtype);
    int64_t unit = tw_power_of_two_factor((int64_t)distance + 1, tw_min(a_bytes, b_bytes));
    term_list walks = {0};
    add_term(&walks, 1, (a_bytes + b_bytes) / unit - 2);
    add_axes(&walks, a, a_bytes / unit);
    add_axes(&walks, b, b_bytes / unit);
    return reaches(&walks, (int64_t)distance / unit);
}
