/* whole   = {name "=" sum ";"} sum
 * sum     = product {("+" | "-") product}
 * product = factor {("*" | "/") factor}
 * factor  = ("-" | "+") factor | number | name | name "(" sum {"," sum} ")" | "(" sum ")"
 *
 * Characters are classed by hand, since <ctype.h> follows the process's locale. */
#include "epilogue/operations.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char SPACES[] = " \t\r\n";
static const double DEFAULT_LEAKY_SLOPE = 0.01;

typedef struct expression_parser {
    tw_arena *arena;
    const char *source, *at, *subject;
    const tw_operand *operands;
    int operand_count;
    tw_step *steps;
    int step_count, step_capacity;
    int nesting, stack, stack_size;
} expression_parser;

#define FAIL_AT(parser, place, format, ...) \
    tw_fail(TW_INVALID_ARGUMENT, "column %d: " format, (int)((place) - (parser)->source) + 1, __VA_ARGS__)

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

static int name_length(const char *text) {
    int length = 0;
    while (length <= TW_MAX_NAME_LENGTH && (is_letter(text[length]) || (length && is_digit(text[length])))) length++;
    return length;
}

static bool is_named(const char *name, const char *text, int length) {
    return strncmp(name, text, (size_t)length) == 0 && !name[length];
}

static char peek(expression_parser *parser) {
    parser->at += strspn(parser->at, SPACES);
    return *parser->at;
}

static bool accept(expression_parser *parser, char symbol) {
    if (peek(parser) != symbol) return false;
    parser->at++;
    return true;
}

static tw_status unexpected(expression_parser *parser, const char *wanted) {
    unsigned char found = (unsigned char)peek(parser);
    if (!found) return FAIL_AT(parser, parser->at, "expected %s, but the text ends", wanted);
    if (found < ' ' || found > '~') return FAIL_AT(parser, parser->at, "expected %s, not byte 0x%02x", wanted, found);
    return FAIL_AT(parser, parser->at, "expected %s, not '%c'", wanted, found);
}

static tw_status push(expression_parser *parser, tw_step step) {
    if (parser->step_count == TW_MAX_EXPRESSION_STEPS)
        return FAIL_AT(parser, parser->at, "the limit is %d names, numbers and operations", TW_MAX_EXPRESSION_STEPS);
    parser->steps =
        tw_arena_grow(parser->arena, parser->steps, sizeof step, parser->step_count, &parser->step_capacity);
    if (!parser->steps) return TW_OUT_OF_MEMORY;
    parser->steps[parser->step_count++] = step;
    parser->stack += 1 - tw_operation_arity(step.operation);
    if (parser->stack > parser->stack_size) parser->stack_size = parser->stack;
    return TW_OK;
}

static tw_status parse_sum(expression_parser *parser);

/* strtod is given digits and an exponent but no decimal point, whose spelling the locale decides. */
static tw_status parse_number(expression_parser *parser) {
    enum { MOST_DIGITS = 64, LARGEST_EXPONENT = 9999 };
    const char *start = parser->at, *point = NULL;
    char digits[MOST_DIGITS + 16];
    int count = 0, exponent = 0;
    for (; is_digit(*parser->at) || (*parser->at == '.' && !point); parser->at++) {
        if (*parser->at == '.')
            point = parser->at;
        else if (count == MOST_DIGITS)
            return FAIL_AT(parser, start, "a number may have at most %d digits", MOST_DIGITS);
        else
            digits[count++] = *parser->at;
    }
    int decimals = point ? (int)(parser->at - point) - 1 : 0;
    if (*parser->at == 'e' || *parser->at == 'E') {
        char sign = *++parser->at;
        parser->at += sign == '-' || sign == '+';
        if (!is_digit(*parser->at)) return FAIL_AT(parser, parser->at, "expected %s", "the digits of an exponent");
        for (; is_digit(*parser->at); parser->at++)
            if (exponent < LARGEST_EXPONENT) exponent = 10 * exponent + (*parser->at - '0');
        if (sign == '-') exponent = -exponent;
    }
    snprintf(digits + count, sizeof digits - (size_t)count, "e%d", exponent - decimals);
    double number = strtod(digits, NULL);
    if (isinf(number)) return FAIL_AT(parser, start, "%.*s is too large", (int)(parser->at - start), start);
    return push(parser, (tw_step){.operation = TW_OP_NUMBER, .number = number});
}

static bool is_function(int operation) {
    return tw_operations[operation].precedence == TW_ATOM && tw_operations[operation].spelling;
}

static tw_status unknown_function(expression_parser *parser, const char *name, int length) {
    tw_text known = {.arena = parser->arena};
    for (int i = 0; i < TW_OPERATION_COUNT; i++)
        if (is_function(i)) tw_print(&known, "%s%s", known.length ? ", " : "", tw_operations[i].spelling);
    return FAIL_AT(parser, name, "unknown function \"%.*s\"; there are %s", length, name, tw_text_string(&known));
}

static tw_status parse_call(expression_parser *parser, const char *name, int length) {
    int function = 0, given = 0;
    while (!is_function(function) || !is_named(tw_operations[function].spelling, name, length))
        if (++function == TW_OPERATION_COUNT) return unknown_function(parser, name, length);
    int arity = tw_operations[function].arity;
    do {
        TW_TRY(parse_sum(parser));
        given++;
    } while (accept(parser, ','));
    if (!accept(parser, ')')) return unexpected(parser, "',' or ')'");
    if (function == TW_OP_LEAKY_RELU && given == 1)
        TW_TRY(push(parser, (tw_step){.operation = TW_OP_NUMBER, .number = DEFAULT_LEAKY_SLOPE}));
    else if (given != arity)
        return FAIL_AT(parser, name, "%.*s takes %s%d argument%s, not %d", length, name,
                       function == TW_OP_LEAKY_RELU ? "1 or " : "", arity, arity == 1 ? "" : "s", given);
    return push(parser, (tw_step){.operation = (tw_operation)function});
}

static tw_expression so_far(const expression_parser *parser) {
    return (tw_expression){parser->steps, parser->step_count, parser->stack_size};
}

static tw_status find_operand(expression_parser *parser, const char *name, int length, tw_step *step) {
    const tw_expression earlier = so_far(parser);
    for (int i = 0; i < parser->operand_count; i++) {
        if (!is_named(parser->operands[i].name, name, length)) continue;
        const char *copy = tw_arena_string(parser->arena, parser->operands[i].name);
        *step = (tw_step){tw_expression_assigns(&earlier, i) ? TW_OP_RECALL : TW_OP_OPERAND, i, .name = copy};
        return TW_OK;
    }
    tw_text known = {.arena = parser->arena};
    for (int i = 0; i < parser->operand_count; i++) tw_print(&known, ", %s", parser->operands[i].name);
    return FAIL_AT(parser, name, "unknown name \"%.*s\"; the names are %s%s", length, name, parser->subject,
                   tw_text_string(&known));
}

static tw_status parse_name(expression_parser *parser) {
    const char *name = parser->at;
    int length = name_length(name);
    parser->at += length;
    if (accept(parser, '(')) return parse_call(parser, name, length);
    tw_step step = {.operation = TW_OP_SUBJECT, .name = parser->subject};
    if (!is_named(parser->subject, name, length)) TW_TRY(find_operand(parser, name, length, &step));
    return push(parser, step);
}

static tw_status parse_factor(expression_parser *parser) {
    char first = peek(parser);
    if (parser->nesting++ > TW_MAX_EXPRESSION_NESTING)
        return FAIL_AT(parser, parser->at, "the limit is %d levels of nesting", TW_MAX_EXPRESSION_NESTING);
    if (is_digit(first) || (first == '.' && is_digit(parser->at[1]))) {
        TW_TRY(parse_number(parser));
    } else if (is_letter(first)) {
        TW_TRY(parse_name(parser));
    } else if (accept(parser, '-') || accept(parser, '+')) {
        TW_TRY(parse_factor(parser));
        if (first == '-') TW_TRY(push(parser, (tw_step){.operation = TW_OP_NEGATE}));
    } else if (accept(parser, '(')) {
        TW_TRY(parse_sum(parser));
        if (!accept(parser, ')')) return unexpected(parser, "an operator or ')'");
    } else {
        return unexpected(parser, "a name, a number or '('");
    }
    parser->nesting--;
    return TW_OK;
}

static bool is_tensor(const expression_parser *parser, tw_step step) {
    return step.operation == TW_OP_OPERAND && parser->operands[step.operand].tensor.dtype != TW_DTYPE_NONE;
}

static bool is_scalar(const expression_parser *parser, tw_step step) {
    return step.operation == TW_OP_NUMBER || (step.operation == TW_OP_OPERAND && !is_tensor(parser, step));
}

/* A bare scalar times a bare tensor becomes TW_OP_SCALED, with the scalar first. */
static tw_status push_product(expression_parser *parser) {
    tw_step *factors = parser->steps + parser->step_count - 2, left = factors[0], right = factors[1];
    if (is_tensor(parser, left) && is_scalar(parser, right)) {
        factors[0] = right;
        factors[1] = left;
    }
    bool is_scaled = is_scalar(parser, factors[0]) && is_tensor(parser, factors[1]);
    return push(parser, (tw_step){.operation = is_scaled ? TW_OP_SCALED : TW_OP_MULTIPLY});
}

static tw_status parse_product(expression_parser *parser) {
    TW_TRY(parse_factor(parser));
    for (char symbol = peek(parser); accept(parser, '*') || accept(parser, '/'); symbol = peek(parser)) {
        TW_TRY(parse_factor(parser));
        TW_TRY(symbol == '*' ? push_product(parser) : push(parser, (tw_step){.operation = TW_OP_DIVIDE}));
    }
    return TW_OK;
}

static tw_status parse_sum(expression_parser *parser) {
    TW_TRY(parse_product(parser));
    for (char symbol = peek(parser); accept(parser, '+') || accept(parser, '-'); symbol = peek(parser)) {
        TW_TRY(parse_product(parser));
        TW_TRY(push(parser, (tw_step){.operation = symbol == '+' ? TW_OP_ADD : TW_OP_SUBTRACT}));
    }
    return TW_OK;
}

static bool is_at_statement(expression_parser *parser) {
    const char *end = is_letter(peek(parser)) ? parser->at + name_length(parser->at) : NULL;
    return end && end[strspn(end, SPACES)] == '=';
}

static tw_status parse_statement(expression_parser *parser) {
    const char *name = parser->at;
    const int length = name_length(name);
    tw_step step = {0};
    if (!is_named(parser->subject, name, length)) TW_TRY(find_operand(parser, name, length, &step));
    if (step.operation == TW_OP_RECALL) return FAIL_AT(parser, name, "%s is assigned twice", step.name);
    if (!is_tensor(parser, step))
        return FAIL_AT(parser, name, "%.*s is assigned, but is no tensor operand", length, name);
    parser->at = strchr(name, '=') + 1;
    TW_TRY(parse_sum(parser));
    const tw_expression earlier = so_far(parser);
    if (tw_expression_uses(&earlier, step.operand))
        return FAIL_AT(parser, name, "%s is read before it is assigned", step.name);
    if (tw_side_result_count(&earlier) == TW_MAX_SIDE_RESULTS)
        return FAIL_AT(parser, name, "the limit is %d assignments", TW_MAX_SIDE_RESULTS);
    step.operation = TW_OP_ASSIGN;
    return accept(parser, ';') ? push(parser, step) : unexpected(parser, "an operator or ';'");
}

static tw_status check_names(const tw_operand *operands, int operand_count) {
    for (int i = 0; i < operand_count; i++) {
        const char *name = operands[i].name;
        if (!name) return tw_fail(TW_INVALID_ARGUMENT, "operands[%d].name is NULL", i);
        int length = name_length(name);
        if (!length || length > TW_MAX_NAME_LENGTH || name[length])
            return tw_fail(TW_INVALID_ARGUMENT,
                           "operands[%d] is named \"%.80s\"; a name has 1 to %d letters, digits and underscores, "
                           "and starts with no digit",
                           i, name, TW_MAX_NAME_LENGTH);
        for (int earlier = 0; earlier < i; earlier++)
            if (strcmp(name, operands[earlier].name) == 0)
                return tw_fail(TW_INVALID_ARGUMENT, "operands %d and %d are both named \"%s\"", earlier, i, name);
    }
    return TW_OK;
}

static tw_status parse_whole(expression_parser *parser) {
    for (int i = 0; i < parser->operand_count; i++)
        if (strcmp(parser->operands[i].name, parser->subject) == 0)
            return tw_fail(TW_INVALID_ARGUMENT, "operands[%d] is named \"%s\", which is reserved", i, parser->subject);
    if (!memchr(parser->source, 0, TW_MAX_EXPRESSION_LENGTH + 1))
        return tw_fail(TW_INVALID_ARGUMENT, "the text is longer than the limit of %d bytes", TW_MAX_EXPRESSION_LENGTH);
    if (!peek(parser)) return push(parser, (tw_step){.operation = TW_OP_SUBJECT, .name = parser->subject});
    while (is_at_statement(parser)) TW_TRY(parse_statement(parser));
    TW_TRY(parse_sum(parser));
    return peek(parser) ? unexpected(parser, "an operator") : TW_OK;
}

tw_status tw_expression_parse(tw_arena *arena, const char *source, const char *subject, const tw_operand *operands,
                              int operand_count, const tw_expression **expression) {
    TW_TRY(check_names(operands, operand_count));
    expression_parser parser = {
        .arena = arena,
        .source = source ? source : "",
        .subject = subject,
        .operands = operands,
        .operand_count = operand_count,
    };
    parser.at = parser.source;
    TW_TRY(parse_whole(&parser));
    tw_expression *parsed = TW_NEW(arena, tw_expression, 1);
    if (!parsed) return TW_OUT_OF_MEMORY;
    *parsed = so_far(&parser);
    *expression = parsed;
    return arena->status;
}
