/* Each distinct indexed number becomes one unsigned temporary. Sums and products wrap, so a term is computed in 32 bits
 * whenever its own value fits, however large its parts are. */
#include "view/emit.h"

#include "view/node.h"

#include <string.h>

typedef enum width { NARROW, WIDE } width;

typedef struct emitter {
    tw_text *text;
    tw_slots *slots;
    tw_term *temporaries; /* t0, t1 and so on */
    int count, capacity;
    size_t length; /* Every plan emits, in hundreds of tiny pieces, so they gather here on their way to `text`. */
    char pending[1024];
} emitter;

static void flush(emitter *e) {
    tw_text_append(e->text, e->pending, e->length);
    e->length = 0;
}

/* For short literals. */
static inline void put(emitter *e, const char *piece) {
    size_t length = strlen(piece);
    if (e->length + length > sizeof e->pending) flush(e);
    memcpy(e->pending + e->length, piece, length);
    e->length += length;
}

static void put_number(emitter *e, int64_t number) {
    if (number < 0) put(e, "-");
    if (e->length + 20 > sizeof e->pending) flush(e);
    uint64_t rest = number < 0 ? 0 - (uint64_t)number : (uint64_t)number;
    char *digit = e->pending + e->length;
    for (uint64_t higher = rest; higher >= 10; higher /= 10) digit++;
    e->length = (size_t)(digit + 1 - e->pending);
    do *digit-- = (char)('0' + rest % 10);
    while (rest /= 10);
}

#define PUT_FOR(e, w, narrow, wide) ((w) == NARROW ? put(e, narrow) : put(e, wide))

bool tw_term_is_narrow(tw_term term) { return term->is_narrow; }

void tw_term_bounds(tw_term term, int64_t *low, int64_t *high) { *low = term->low, *high = term->high; }

static width width_of(tw_term term) { return tw_term_fits32(term) ? NARROW : WIDE; }
static width width_of_operands(tw_term term) { return width_of(term->a) == WIDE ? WIDE : width_of(term->b); }
static bool is_condition(tw_term term) { return term->kind == TW_TERM_BELOW || term->kind == TW_TERM_AND; }

static void put_slot(emitter *e, tw_slot_kind kind, tw_term term, int buffer) {
    tw_slots *slots = e->slots;
    int i = 0;
    while (i < slots->count && !(slots->items[i].kind == kind && slots->items[i].buffer == buffer &&
                                 tw_term_same(slots->items[i].term, term)))
        i++;
    if (i == slots->count) {
        tw_slot *items = tw_arena_grow(slots->arena, slots->items, sizeof *items, slots->count, &slots->capacity);
        if (!items) return;
        slots->items = items;
        items[slots->count++] = (tw_slot){kind, term, buffer};
    }
    put(e, "args->s");
    put_number(e, i);
}

static int find_temporary(const emitter *e, tw_term term) {
    int i = e->count - 1;
    while (i >= 0 && !tw_term_same(e->temporaries[i], term)) i--;
    return i;
}

static void put_definition(emitter *e, tw_term term);

/* Writes what holds a declared term: a literal, a slot, an index or a temporary. A NARROW use needs its low bits only.
 */
static void put_holder(emitter *e, tw_term term, width w) {
    if (term->stage == TW_STAGE_CONSTANT) {
        put_number(e, w == NARROW ? (int32_t)term->planned : term->planned);
    } else if (term->stage == TW_STAGE_UNIFORM) {
        put_slot(e, w == WIDE && width_of(term) == WIDE ? TW_SLOT_I64 : TW_SLOT_I32, term, 0);
    } else if (term->kind == TW_TERM_INDEX) {
        put(e, "at[");
        put_number(e, term->number);
        put(e, "]");
    } else if (is_condition(term)) {
        put(e, "(");
        put_definition(e, term);
        put(e, ")");
    } else {
        put(e, "t");
        put_number(e, find_temporary(e, term));
    }
}

static bool is_temporary(tw_term term) {
    return term->stage == TW_STAGE_INDEXED && term->kind != TW_TERM_INDEX && !is_condition(term);
}

static void put_signed(emitter *e, tw_term term) {
    if (is_temporary(term)) PUT_FOR(e, width_of(term), "(int)", "(long long)");
    put_holder(e, term, WIDE);
}

static void put_unsigned(emitter *e, tw_term term, width w) {
    if (term->stage == TW_STAGE_CONSTANT) {
        put_holder(e, term, w);
        PUT_FOR(e, w, "u", "ull");
        return;
    }
    if (!is_temporary(term) || width_of(term) != w) PUT_FOR(e, w, "(unsigned)", "(unsigned long long)");
    if (is_temporary(term) && width_of(term) < w) put(e, "(int)");
    put_holder(e, term, w);
}

static inline void put_infix(emitter *e, tw_term a, const char *symbol, tw_term b, width w) {
    put_unsigned(e, a, w);
    put(e, symbol);
    put_unsigned(e, b, w);
}

static bool starts_group(tw_term sum, int part) {
    for (int i = 0; i < part; i++)
        if (sum->parts[i].atom->axes == sum->parts[part].atom->axes) return false;
    return true;
}

/* One bracket for each set of indices. The base joins the first. */
static void put_sum(emitter *e, tw_term sum, width w) {
    for (int first = 0; first < sum->part_count; first++) {
        if (!starts_group(sum, first)) continue;
        if (first > 0) put(e, " + ");
        put(e, "(");
        for (int i = first; i < sum->part_count; i++) {
            tw_part part = sum->parts[i];
            if (part.atom->axes != sum->parts[first].atom->axes) continue;
            if (i > first) put(e, " + ");
            if (part.factor == &tw_one)
                put_unsigned(e, part.atom, w);
            else
                put_infix(e, part.atom, " * ", part.factor, w);
        }
        if (first == 0 && sum->a != &tw_zero) {
            put(e, " + ");
            put_unsigned(e, sum->a, w);
        }
        put(e, ")");
    }
}

/* A remainder by an argument is taken from its quotient. */
static tw_term quotient_for(const emitter *e, tw_term remainder) {
    return tw_term_binary(e->slots->arena, TW_TERM_DIV, remainder->a, remainder->b);
}

static void put_division(emitter *e, tw_term term) {
    width w = width_of_operands(term);
    tw_slot_kind divisor = w == NARROW ? TW_SLOT_DIVISOR32 : TW_SLOT_DIVISOR64;
    if (tw_term_is_constant(term->b)) {
        put_infix(e, term->a, term->kind == TW_TERM_DIV ? " / " : " % ", term->b, w);
    } else if (term->kind == TW_TERM_DIV) {
        PUT_FOR(e, w, "tw_divide32(", "tw_divide64(");
        put_unsigned(e, term->a, w);
        put(e, ", ");
        put_slot(e, divisor, term->b, 0);
        put(e, ")");
    } else {
        put_infix(e, term->a, " - ", quotient_for(e, term), width_of(term));
        put(e, " * ");
        put_slot(e, divisor, term->b, 0);
        put(e, ".value");
    }
}

static inline void put_signed_infix(emitter *e, tw_term a, const char *symbol, tw_term b) {
    put_signed(e, a);
    put(e, symbol);
    put_signed(e, b);
}

/* An index is compared in its own type, as it may be far beyond its extent. */
static void put_below(emitter *e, tw_term term) {
    if (term->b == &tw_zero)
        put(e, "0");
    else if (term->a->kind == TW_TERM_INDEX)
        put_signed_infix(e, term->a, " < ", term->b);
    else
        put_infix(e, term->a, " < ", term->b, width_of_operands(term));
}

static void put_table(emitter *e, tw_term term, width w) {
    put_below(e, term);
    PUT_FOR(e, w, " ? ((const int *)", " ? ((const long long *)");
    put_slot(e, TW_SLOT_BUFFER, &tw_zero, term->number);
    put(e, ")[");
    put_unsigned(e, term->a, width_of_operands(term));
    put(e, "] : -1");
}

static void put_definition(emitter *e, tw_term term) {
    width w = width_of(term);
    switch (term->kind) {
    case TW_TERM_SUM: put_sum(e, term, w); break;
    case TW_TERM_PRODUCT: put_infix(e, term->a, " * ", term->b, w); break;
    case TW_TERM_XOR: put_infix(e, term->a, " ^ ", term->b, w); break;
    case TW_TERM_AND: put_signed_infix(e, term->a, " & ", term->b); break;
    case TW_TERM_BELOW: put_below(e, term); break;
    case TW_TERM_DIV:
    case TW_TERM_MOD: put_division(e, term); break;
    case TW_TERM_MIN:
    case TW_TERM_MAX:
        put_signed_infix(e, term->a, term->kind == TW_TERM_MIN ? " < " : " > ", term->b);
        put(e, " ? ");
        put_infix(e, term->a, " : ", term->b, w);
        break;
    default: put_table(e, term, w);
    }
}

/* Gives a temporary to every part of the term that needs one. */
static void declare(emitter *e, tw_term term) {
    if (term->stage != TW_STAGE_INDEXED || term->kind == TW_TERM_INDEX || find_temporary(e, term) >= 0) return;
    if (term->kind == TW_TERM_SUM) {
        for (int i = 0; i < term->part_count; i++) declare(e, term->parts[i].atom);
    } else if (term->kind == TW_TERM_MOD && !tw_term_is_constant(term->b)) {
        declare(e, quotient_for(e, term));
    } else {
        declare(e, term->a);
        declare(e, term->b);
    }
    if (is_condition(term)) return;
    tw_term *grown =
        (tw_term *)tw_arena_grow(e->slots->arena, (void *)e->temporaries, sizeof(tw_term), e->count, &e->capacity);
    if (!grown) return;
    e->temporaries = grown;
    PUT_FOR(e, width_of(term), "        const unsigned t", "        const unsigned long long t");
    put_number(e, e->count);
    put(e, " = ");
    put_definition(e, term);
    put(e, ";\n");
    e->temporaries[e->count++] = term;
}

void tw_emit(tw_text *text, tw_slots *slots, const tw_result *results, int count) {
    emitter e = {.text = text, .slots = slots};
    put(&e, "    {\n");
    for (int i = 0; i < count; i++) declare(&e, results[i].term);
    for (int i = 0; i < count; i++) {
        put(&e, "        ");
        flush(&e);
        tw_text_append(text, results[i].target, strlen(results[i].target));
        put(&e, " = ");
        put_signed(&e, results[i].term);
        put(&e, ";\n");
    }
    put(&e, "    }\n");
    flush(&e);
}
