/* Expressions as text: for people, in the grammar that parses them, and for compilers, as C. */
#include "epilogue/operations.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* With enough digits to read back exactly, and a '.' for whatever the locale uses. */
static void write_number(tw_text *text, double number) {
    char digits[48];
    snprintf(digits, sizeof digits, "%.15g", number);
    if (strtod(digits, NULL) != number) snprintf(digits, sizeof digits, "%.17g", number);
    size_t whole = strspn(digits, "0123456789"), point = strcspn(digits + whole, "0123456789e");
    tw_text_append(text, digits, whole);
    tw_print(text, "%s%s", point ? "." : "", digits + whole + point);
}

static void write_leaf(tw_text *text, const tw_step *step, bool as_c) {
    if (step->operation == TW_OP_NUMBER) {
        if (as_c) tw_print(text, "(tw_real)");
        write_number(text, step->number);
    } else if (as_c && step->operation != TW_OP_SUBJECT) {
        tw_print(text, "operand[%d]", step->operand);
    } else {
        tw_print(text, "%s", as_c ? "value" : step->name);
    }
}

/* The last step of one of the arguments of `step`. */
static const tw_step *argument(const tw_step *step, int index) {
    int skipped = tw_operation_arity(step->operation) - 1 - index;
    for (step--; skipped > 0; step--) skipped += tw_operation_arity(step->operation) - 1;
    return step;
}

/* Writes the subtree that ends at `step`, in parentheses if it binds less tightly than `least`. */
static void write_tree(tw_text *text, const tw_step *step, int least, bool as_c) {
    const tw_operation_info *info = &tw_operations[step->operation];
    if (info->arity == 0) {
        write_leaf(text, step, as_c);
    } else if (as_c ? info->device_function != NULL : info->precedence == TW_ATOM) {
        tw_print(text, "%s(", as_c ? info->device_function : info->spelling);
        for (int i = 0; i < info->arity; i++) {
            write_tree(text, argument(step, i), TW_SUM, as_c);
            tw_print(text, "%s", i + 1 < info->arity ? ", " : ")");
        }
    } else {
        int precedence = (int)info->precedence;
        if (precedence < least) tw_print(text, "(");
        if (info->arity == 2) write_tree(text, argument(step, 0), precedence, as_c);
        tw_print(text, info->arity == 2 ? " %s " : "%s", info->spelling);
        write_tree(text, step - 1, precedence + 1, as_c);
        if (precedence < least) tw_print(text, ")");
    }
}

static void write_whole(tw_text *text, const tw_expression *expression, bool as_c) {
    const tw_step *last = &expression->steps[expression->step_count - 1];
    for (const tw_step *step = expression->steps; step < last; step++) {
        if (step->operation != TW_OP_ASSIGN) continue;
        write_leaf(text, step, as_c);
        tw_print(text, " = ");
        write_tree(text, step - 1, TW_SUM, as_c);
        tw_print(text, as_c ? ", " : "; ");
    }
    write_tree(text, last, TW_SUM, as_c);
}

void tw_expression_print(tw_text *text, const tw_expression *expression) { write_whole(text, expression, false); }

void tw_expression_emit(tw_text *text, const tw_expression *expression) { write_whole(text, expression, true); }
