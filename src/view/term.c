/* Making nodes, bounding their values, and evaluating them on the host. */
#include "core/integer.h"
#include "view/node.h"

#define CONSTANT(n) \
    { .is_narrow = true, .hash = (uint32_t)(n), .planned = (n), .low = (n), .high = (n) }
const struct tw_term_node tw_zero = CONSTANT(0), tw_one = CONSTANT(1), tw_minus_one = CONSTANT(-1);

static uint32_t mix(uint64_t a, uint64_t b) {
    return (uint32_t)(((a * 0x9e3779b97f4a7c15U + b) * 0xd6e8feb86659fd93U) >> 32);
}

tw_term tw_term_overflow(tw_arena *arena) {
    tw_arena_fail(arena, TW_INVALID_ARGUMENT, "a size or an offset overflows 64 bits");
    return &tw_zero;
}

static struct tw_term_node *new_leaf(tw_arena *arena, tw_term_kind kind, tw_stage stage, int64_t low, int64_t high) {
    struct tw_term_node *node = TW_NEW(arena, struct tw_term_node, 1);
    if (!node) return NULL;
    node->kind = (uint8_t)kind;
    node->stage = (uint8_t)stage;
    node->low = low;
    node->high = node->planned = high;
    node->is_narrow = tw_term_fits32(node);
    return node;
}

tw_term tw_term_constant(tw_arena *arena, int64_t value) {
    if (value >= -1 && value <= 1) return value == 0 ? &tw_zero : value == 1 ? &tw_one : &tw_minus_one;
    struct tw_term_node *node = new_leaf(arena, TW_TERM_CONSTANT, TW_STAGE_CONSTANT, value, value);
    if (!node) return &tw_zero;
    node->hash = (uint32_t)value;
    return node;
}

tw_term tw_term_argument(tw_arena *arena, int64_t value) {
    struct tw_term_node *node = new_leaf(arena, TW_TERM_ARGUMENT, TW_STAGE_UNIFORM, value, value);
    if (!node) return &tw_zero;
    node->hash = mix(TW_TERM_ARGUMENT, (uintptr_t)node);
    return node;
}

tw_term tw_term_variable(tw_arena *arena, int variable, int64_t min, int64_t max) {
    struct tw_term_node *node = new_leaf(arena, TW_TERM_VARIABLE, TW_STAGE_UNIFORM, min, max);
    if (!node) return &tw_zero;
    node->varies = true;
    node->number = (int16_t)variable;
    node->hash = mix(TW_TERM_VARIABLE, (uint64_t)variable);
    return node;
}

tw_term tw_term_index(tw_arena *arena, int axis, tw_term extent) {
    struct tw_term_node *node = new_leaf(arena, TW_TERM_INDEX, TW_STAGE_INDEXED, 0, tw_max(extent->high, 1) - 1);
    if (!node) return &tw_zero;
    node->number = (int16_t)axis;
    node->axes = 1U << (axis & 31);
    node->hash = mix(TW_TERM_INDEX, (uint64_t)axis);
    node->a = &tw_zero;
    node->b = extent;
    return node;
}

static int64_t apply(tw_term_kind kind, int64_t a, int64_t b) {
    switch (kind) {
    case TW_TERM_PRODUCT: return (int64_t)((uint64_t)a * (uint64_t)b);
    case TW_TERM_DIV: return tw_max(a, 0) / tw_max(b, 1);
    case TW_TERM_CEIL_DIV: return tw_ceil_div(tw_max(a, 0), tw_max(b, 1));
    case TW_TERM_MOD: return tw_max(a, 0) % tw_max(b, 1);
    case TW_TERM_MIN: return tw_min(a, b);
    case TW_TERM_MAX: return tw_max(a, b);
    case TW_TERM_XOR: return a ^ b;
    case TW_TERM_BELOW: return a >= 0 && a < b;
    default: return a & b;
    }
}

/* False on overflow. */
static bool bound_product(tw_term a, tw_term b, int64_t *low, int64_t *high) {
    if (b->low == b->high && b->low >= 0) /* the common case */
        return !__builtin_mul_overflow(a->low, b->low, low) && !__builtin_mul_overflow(a->high, b->low, high);
    int64_t corners[4];
    if (__builtin_mul_overflow(a->low, b->low, &corners[0]) || __builtin_mul_overflow(a->low, b->high, &corners[1]) ||
        __builtin_mul_overflow(a->high, b->low, &corners[2]) || __builtin_mul_overflow(a->high, b->high, &corners[3]))
        return false;
    *low = tw_min(tw_min(corners[0], corners[1]), tw_min(corners[2], corners[3]));
    *high = tw_max(tw_max(corners[0], corners[1]), tw_max(corners[2], corners[3]));
    return true;
}

static bool bound_binary(tw_term_kind kind, tw_term a, tw_term b, int64_t *low, int64_t *high) {
    *low = 0;
    *high = 1;
    switch (kind) {
    case TW_TERM_PRODUCT: return bound_product(a, b, low, high);
    case TW_TERM_DIV:
    case TW_TERM_CEIL_DIV:
        *low = apply(kind, a->low, b->high);
        *high = apply(kind, a->high, b->low);
        break;
    case TW_TERM_MOD: *high = tw_min(tw_max(a->high, 0), tw_max(b->high, 1) - 1); break;
    case TW_TERM_MIN:
    case TW_TERM_MAX:
        *low = apply(kind, a->low, b->low);
        *high = apply(kind, a->high, b->high);
        break;
    case TW_TERM_XOR:
        while (*high < a->high || *high < b->high) *high = 2 * *high + 1;
        break;
    case TW_TERM_TABLE32: *low = INT32_MIN, *high = INT32_MAX; break;
    case TW_TERM_TABLE64: *low = INT64_MIN, *high = INT64_MAX; break;
    default: break;
    }
    return true;
}

static tw_term new_binary(tw_arena *arena, tw_term_kind kind, tw_stage stage, int number, tw_term a, tw_term b) {
    int64_t planned = stage == TW_STAGE_INDEXED ? 0 : apply(kind, a->planned, b->planned), low = planned,
            high = planned;
    bool varies = a->varies || b->varies, needs_bounds = varies || stage == TW_STAGE_INDEXED || kind == TW_TERM_PRODUCT;
    if (needs_bounds && !bound_binary(kind, a, b, &low, &high)) return tw_term_overflow(arena);
    if (stage == TW_STAGE_CONSTANT) return tw_term_constant(arena, planned);
    struct tw_term_node *node = new_leaf(arena, kind, stage, low, high);
    if (!node) return &tw_zero;
    node->varies = varies;
    node->is_narrow &= a->is_narrow && b->is_narrow;
    node->number = (int16_t)number;
    node->axes = a->axes | b->axes;
    node->hash = mix(kind, (uint64_t)a->hash + b->hash);
    node->planned = planned;
    node->a = a;
    node->b = b;
    return node;
}

tw_term tw_term_binary(tw_arena *arena, tw_term_kind kind, tw_term a, tw_term b) {
    return new_binary(arena, kind, a->stage > b->stage ? a->stage : b->stage, 0, a, b);
}

tw_term tw_term_table(tw_arena *arena, tw_term at, tw_term extent, int buffer, tw_dtype dtype) {
    return new_binary(arena, dtype == TW_I32 ? TW_TERM_TABLE32 : TW_TERM_TABLE64, TW_STAGE_INDEXED, buffer, at, extent);
}

tw_term tw_term_finish_sum(tw_arena *arena, struct tw_term_node *sum) {
    tw_term base = sum->a;
    uint64_t planned = (uint64_t)base->planned;
    sum->kind = TW_TERM_SUM;
    sum->stage = sum->parts[0].atom->stage;
    sum->varies = base->varies;
    sum->is_narrow = base->is_narrow;
    sum->hash = mix(TW_TERM_SUM, base->hash);
    sum->low = base->low;
    sum->high = base->high;
    for (int i = 0; i < sum->part_count; i++) {
        tw_term atom = sum->parts[i].atom, factor = sum->parts[i].factor;
        int64_t low, high;
        if (!bound_product(atom, factor, &low, &high) || __builtin_add_overflow(sum->low, low, &sum->low) ||
            __builtin_add_overflow(sum->high, high, &sum->high))
            return tw_term_overflow(arena);
        planned += (uint64_t)atom->planned * (uint64_t)factor->planned;
        sum->varies |= atom->varies || factor->varies;
        sum->is_narrow &= atom->is_narrow && factor->is_narrow && low >= INT32_MIN && high <= INT32_MAX;
        sum->axes |= atom->axes;
        sum->hash += mix(atom->hash, factor->hash); /* in any order */
    }
    sum->planned = (int64_t)planned;
    sum->is_narrow &= tw_term_fits32(sum);
    return sum;
}

static bool has_part(tw_term sum, tw_part part) {
    for (int i = 0; i < sum->part_count; i++)
        if (tw_term_same(sum->parts[i].atom, part.atom)) return tw_term_same(sum->parts[i].factor, part.factor);
    return false;
}

bool tw_term_same_structure(tw_term a, tw_term b) {
    if (a->kind != b->kind || a->number != b->number || a->part_count != b->part_count) return false;
    switch (a->kind) {
    case TW_TERM_CONSTANT: return a->planned == b->planned;
    case TW_TERM_ARGUMENT: return a == b;
    case TW_TERM_VARIABLE: return true;
    case TW_TERM_SUM:
        for (int i = 0; i < a->part_count; i++)
            if (!has_part(b, a->parts[i])) return false;
        return tw_term_same(a->a, b->a);
    default:
        if (a->kind == TW_TERM_PRODUCT && tw_term_same(a->a, b->b) && tw_term_same(a->b, b->a)) return true;
        return tw_term_same(a->a, b->a) && tw_term_same(a->b, b->b);
    }
}

bool tw_term_is_constant(tw_term term) { return term->stage == TW_STAGE_CONSTANT; }
bool tw_term_equals(tw_term term, int64_t constant) { return tw_term_is_constant(term) && term->planned == constant; }
bool tw_term_varies(tw_term term) { return term->varies; }
int64_t tw_term_planned(tw_term term) { return term->planned; }

int64_t tw_term_evaluate(tw_term term, const int64_t *variables) {
    if (!term->varies || !variables) return term->planned;
    if (term->kind == TW_TERM_VARIABLE) return variables[term->number];
    int64_t value = tw_term_evaluate(term->a, variables);
    if (term->kind != TW_TERM_SUM) return apply(term->kind, value, tw_term_evaluate(term->b, variables));
    for (int i = 0; i < term->part_count; i++)
        value += tw_term_evaluate(term->parts[i].atom, variables) * term->parts[i].factor->planned;
    return value;
}

static int64_t product_alignment(tw_term a, tw_term b, int64_t limit) {
    int64_t first = tw_term_alignment(a, limit);
    return first * tw_term_alignment(b, limit / first);
}

int64_t tw_term_alignment(tw_term term, int64_t limit) {
    if (term->low == term->high) return tw_power_of_two_factor(term->low, limit);
    switch (term->kind) {
    case TW_TERM_SUM:
        for (int i = 0; i < term->part_count; i++)
            limit = product_alignment(term->parts[i].atom, term->parts[i].factor, limit);
        return tw_term_alignment(term->a, limit);
    case TW_TERM_PRODUCT: return product_alignment(term->a, term->b, limit);
    case TW_TERM_MOD:
    case TW_TERM_MIN:
    case TW_TERM_MAX: return tw_term_alignment(term->a, tw_term_alignment(term->b, limit));
    default: return 1;
    }
}
