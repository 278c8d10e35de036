/* Each distinct indexed term becomes one unsigned temporary. Sums and products wrap, so a term is computed in 32 bits
 * whenever its own value fits, however large its parts are. */
#include "view/emit.h"

#include "view/node.h"

typedef enum width { NARROW, WIDE } width;

static const struct spelling {
    const char *type, *cast, *signed_cast, *suffix, *divide;
    tw_slot_kind divisor;
} spellings[] = {
    [NARROW] = {"unsigned", "(unsigned)", "(int)", "u", "tw_divide32", TW_SLOT_DIVISOR32},
    [WIDE] = {"unsigned long long", "(unsigned long long)", "(long long)", "ull", "tw_divide64", TW_SLOT_DIVISOR64},
};

typedef struct emitter {
    tw_text *text;
    tw_slots *slots;
    tw_term *temporaries; /* t0, t1 and so on */
    int count, capacity;
} emitter;

#define PUT(e, literal) tw_text_append((e)->text, literal, sizeof(literal) - 1)

bool tw_term_is_narrow(tw_term term) { return term->is_narrow; }

static width width_of(tw_term term) { return tw_term_fits32(term) ? NARROW : WIDE; }
static width width_of_operands(tw_term term) { return width_of(term->a) == WIDE ? WIDE : width_of(term->b); }

static int slot_number(tw_slots *slots, tw_slot_kind kind, tw_term term, int buffer) {
    for (int i = 0; i < slots->count; i++) {
        const tw_slot *slot = &slots->items[i];
        if (slot->kind == kind && slot->buffer == buffer && tw_term_same(slot->term, term)) return i;
    }
    tw_slot *items = tw_arena_grow(slots->arena, slots->items, sizeof *items, slots->count, &slots->capacity);
    if (!items) return 0;
    slots->items = items;
    items[slots->count] = (tw_slot){kind, term, buffer};
    return slots->count++;
}

static int integer_slot(emitter *e, tw_term term, width w) {
    return slot_number(e->slots, w == WIDE && !tw_term_fits32(term) ? TW_SLOT_I64 : TW_SLOT_I32, term, 0);
}

static int find_temporary(const emitter *e, tw_term term) {
    int i = e->count - 1;
    while (i >= 0 && !tw_term_same(e->temporaries[i], term)) i--;
    return i;
}

/* Writes a declared term as an unsigned operand of the given width. */
static void put_value(emitter *e, tw_term term, width w) {
    const struct spelling *as = &spellings[w];
    if (term->stage == TW_STAGE_CONSTANT)
        tw_print(e->text, "%lld%s", w == NARROW ? (long long)(int32_t)term->planned : (long long)term->planned,
                 as->suffix);
    else if (term->stage == TW_STAGE_UNIFORM)
        tw_print(e->text, "%sargs->s%d", as->cast, integer_slot(e, term, w));
    else if (term->kind == TW_TERM_INDEX)
        tw_print(e->text, "%sat[%d]", as->cast, term->number);
    else if (width_of(term) == w)
        tw_print(e->text, "t%d", find_temporary(e, term));
    else
        tw_print(e->text, "%s%st%d", as->cast, w == WIDE ? "(int)" : "", find_temporary(e, term));
}

/* Writes a declared term as a signed operand of its own width. */
static void put_signed(emitter *e, tw_term term) {
    if (term->stage == TW_STAGE_CONSTANT)
        tw_print(e->text, "%lld", (long long)term->planned);
    else if (term->stage == TW_STAGE_UNIFORM)
        tw_print(e->text, "args->s%d", integer_slot(e, term, WIDE));
    else if (term->kind == TW_TERM_INDEX)
        tw_print(e->text, "at[%d]", term->number);
    else
        tw_print(e->text, "%st%d", spellings[width_of(term)].signed_cast, find_temporary(e, term));
}

static void put_infix(emitter *e, tw_term a, const char *symbol, tw_term b, width w) {
    put_value(e, a, w);
    tw_print(e->text, " %s ", symbol);
    put_value(e, b, w);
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
        tw_print(e->text, first ? " + (" : "(");
        for (int i = first; i < sum->part_count; i++) {
            tw_part part = sum->parts[i];
            if (part.atom->axes != sum->parts[first].atom->axes) continue;
            if (i > first) PUT(e, " + ");
            if (part.factor == &tw_one)
                put_value(e, part.atom, w);
            else
                put_infix(e, part.atom, "*", part.factor, w);
        }
        if (first == 0 && sum->a != &tw_zero) {
            PUT(e, " + ");
            put_value(e, sum->a, w);
        }
        PUT(e, ")");
    }
}

static void put_division(emitter *e, tw_term term, tw_term quotient) {
    width w = width_of_operands(term);
    if (tw_term_is_constant(term->b)) {
        put_infix(e, term->a, term->kind == TW_TERM_DIV ? "/" : "%", term->b, w);
        return;
    }
    int divisor = slot_number(e->slots, spellings[w].divisor, term->b, 0);
    if (term->kind == TW_TERM_DIV) {
        tw_print(e->text, "%s(", spellings[w].divide);
        put_value(e, term->a, w);
        tw_print(e->text, ", args->s%d)", divisor);
    } else {
        put_infix(e, term->a, "-", quotient, width_of(term));
        tw_print(e->text, " * args->s%d.value", divisor);
    }
}

/* An index is compared in its own type, as it may be far beyond its extent. */
static void put_below(emitter *e, tw_term term) {
    if (term->a->kind == TW_TERM_INDEX) {
        tw_print(e->text, "at[%d] < ", term->a->number);
        put_signed(e, term->b);
    } else if (term->b == &tw_zero) {
        PUT(e, "0");
    } else {
        put_infix(e, term->a, "<", term->b, width_of_operands(term));
    }
}

static void put_definition(emitter *e, tw_term term, tw_term quotient) {
    width w = width_of(term);
    switch (term->kind) {
    case TW_TERM_SUM: put_sum(e, term, w); break;
    case TW_TERM_PRODUCT: put_infix(e, term->a, "*", term->b, w); break;
    case TW_TERM_XOR: put_infix(e, term->a, "^", term->b, w); break;
    case TW_TERM_AND: put_infix(e, term->a, "&", term->b, w); break;
    case TW_TERM_BELOW: put_below(e, term); break;
    case TW_TERM_DIV:
    case TW_TERM_MOD: put_division(e, term, quotient); break;
    case TW_TERM_MIN:
    case TW_TERM_MAX:
        put_signed(e, term->a);
        tw_print(e->text, term->kind == TW_TERM_MIN ? " < " : " > ");
        put_signed(e, term->b);
        PUT(e, " ? ");
        put_infix(e, term->a, ":", term->b, w);
        break;
    default:
        put_below(e, term);
        tw_print(e->text, " ? %s((const %s *)args->s%d)[", spellings[w].cast, w == WIDE ? "long long" : "int",
                 slot_number(e->slots, TW_SLOT_BUFFER, &tw_zero, term->number));
        put_value(e, term->a, width_of_operands(term));
        tw_print(e->text, "] : -1%s", spellings[w].suffix);
    }
}

static void declare(emitter *e, tw_term term) {
    if (term->stage != TW_STAGE_INDEXED || term->kind == TW_TERM_INDEX || find_temporary(e, term) >= 0) return;
    tw_arena *arena = e->slots->arena;
    tw_term quotient = NULL;
    if (term->kind == TW_TERM_SUM) {
        for (int i = 0; i < term->part_count; i++) declare(e, term->parts[i].atom);
    } else if (term->kind == TW_TERM_MOD && !tw_term_is_constant(term->b)) {
        quotient = tw_term_binary(arena, TW_TERM_DIV, term->a, term->b);
        declare(e, quotient);
    } else {
        declare(e, term->a);
        declare(e, term->b);
    }
    tw_term *temporaries =
        (tw_term *)tw_arena_grow(arena, (void *)e->temporaries, sizeof(tw_term), e->count, &e->capacity);
    if (!temporaries) return;
    e->temporaries = temporaries;
    tw_print(e->text, "        const %s t%d = ", spellings[width_of(term)].type, e->count);
    put_definition(e, term, quotient);
    PUT(e, ";\n");
    temporaries[e->count++] = term;
}

void tw_emit(tw_text *text, tw_slots *slots, const tw_result *results, int count) {
    emitter e = {.text = text, .slots = slots};
    PUT(&e, "    {\n");
    for (int i = 0; i < count; i++) {
        declare(&e, results[i].term);
        tw_print(text, "        %s = ", results[i].target);
        put_signed(&e, results[i].term);
        PUT(&e, ";\n");
    }
    PUT(&e, "    }\n");
}
