/* Terms and views for people. An argument shows as its value, a variable as v0 or v1, an index as i0, i1 and so on. */
#include "view/transform.h"

static const struct {
    const char *before, *between, *after;
} notations[] = {
    [TW_TERM_PRODUCT] = {"", " * ", ""},
    [TW_TERM_DIV] = {"(", " / ", ")"},
    [TW_TERM_CEIL_DIV] = {"ceil(", " / ", ")"},
    [TW_TERM_MOD] = {"(", " % ", ")"},
    [TW_TERM_MIN] = {"min(", ", ", ")"},
    [TW_TERM_MAX] = {"max(", ", ", ")"},
    [TW_TERM_XOR] = {"(", " ^ ", ")"},
    [TW_TERM_BELOW] = {"(0 <= ", " < ", ")"},
    [TW_TERM_AND] = {"", " & ", ""},
    [TW_TERM_TABLE32] = {"table(", " of ", ")"},
    [TW_TERM_TABLE64] = {"table(", " of ", ")"},
};

static bool is_number(tw_term term) { return term->stage != TW_STAGE_INDEXED && !term->varies; }

static void print_operand(tw_text *text, tw_term term) {
    bool is_compound = !is_number(term) && (term->kind == TW_TERM_SUM || term->kind == TW_TERM_PRODUCT);
    if (is_compound) tw_print(text, "(");
    tw_term_print(text, term);
    if (is_compound) tw_print(text, ")");
}

static void print_sum(tw_text *text, tw_term sum) {
    for (int i = 0; i < sum->part_count; i++) {
        if (i) tw_print(text, " + ");
        tw_term_print(text, sum->parts[i].atom);
        if (sum->parts[i].factor == &tw_one) continue;
        tw_print(text, " * ");
        print_operand(text, sum->parts[i].factor);
    }
    if (is_number(sum->a) && sum->a->planned < 0) {
        tw_print(text, " - %llu", 0 - (unsigned long long)sum->a->planned);
    } else if (sum->a != &tw_zero) {
        tw_print(text, " + ");
        tw_term_print(text, sum->a);
    }
}

void tw_term_print(tw_text *text, tw_term term) {
    if (is_number(term)) {
        tw_print(text, "%lld", (long long)term->planned);
    } else if (term->kind == TW_TERM_VARIABLE || term->kind == TW_TERM_INDEX) {
        tw_print(text, "%s%d", term->kind == TW_TERM_INDEX ? "i" : "v", term->number);
    } else if (term->kind == TW_TERM_SUM) {
        print_sum(text, term);
    } else {
        tw_print(text, "%s", notations[term->kind].before);
        print_operand(text, term->a);
        tw_print(text, "%s", notations[term->kind].between);
        print_operand(text, term->b);
        tw_print(text, "%s", notations[term->kind].after);
    }
}

static void print_terms(tw_text *text, const char *label, int count, const tw_term *terms) {
    tw_print(text, "%s (", label);
    for (int i = 0; i < count; i++) {
        if (i) tw_print(text, ", ");
        tw_term_print(text, terms[i]);
    }
    tw_print(text, ")");
}

static void print_link(tw_text *text, const tw_view *view) {
    if (view->link == TW_LINK_REORDER) {
        for (int i = 0; i < view->rank; i++) tw_print(text, " %d", view->order[i]);
    } else if (view->link == TW_LINK_ROOT) {
        print_terms(text, " by", view->rank, view->steps);
    } else if (view->link == TW_LINK_MERGE) {
        tw_print(text, " axes %d to %d", view->axis, view->axis + view->parent_count - 1);
    } else {
        tw_print(text, " axis %d", view->axis);
    }
    if (view->link == TW_LINK_XOR) tw_print(text, " with axis %d", view->with_axis);
    if (view->table_dtype) tw_print(text, " in buffer %d", view->buffer);
    if (view->mode) tw_print(text, " as %s", tw_padding_names[view->mode]);
    if (view->link != TW_LINK_LINEAR && view->link != TW_LINK_EXTEND) return;
    if (view->count > 1 || (view->count == 1 && view->steps[0] != &tw_one))
        print_terms(text, " by", view->count, view->steps);
    if (view->origin == &tw_zero && view->count) return;
    tw_print(text, " from ");
    tw_term_print(text, view->origin);
}

void tw_view_print(tw_text *text, const tw_view *view) {
    if (view->parent) tw_view_print(text, view->parent);
    tw_print(text, "  %s", view->name);
    print_link(text, view);
    print_terms(text, " ->", view->rank, view->extents);
    tw_print(text, "\n");
}
