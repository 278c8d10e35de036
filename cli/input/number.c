#include "input/number.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char digits[] = "0123456789";

/* The end of a number's whole part, whose digits may be in threes: "4,096", "4.096" or "4 096". */
static const char *whole_part_end(const char *first) {
    size_t leading = strspn(first, digits);
    const char *end = first + leading;
    char mark = *end;
    if (mark && strchr(",. '_", mark) && leading && leading <= 3 && *first != '0')
        while (*end == mark && strspn(end + 1, digits) == 3) end += 4;
    return end;
}

/* The plain digits of "4.096E+03". Other text stays as it is, and so does "4.10E+03", which has lost a digit. */
static const char *without_exponent(const char *text) {
    if (strspn(text, digits) != 1) return text;
    const char *fraction = text + 1 + (text[1] == '.' || text[1] == ',');
    long decimals = (long)strspn(fraction, digits);
    char *end;
    if (fraction[decimals] != 'e' && fraction[decimals] != 'E') return text;
    long exponent = strtol(fraction + decimals + 1, &end, 10);
    if (*end || end == fraction + decimals + 1 || exponent < 0 || exponent > decimals) return text;
    if (exponent + (long)strspn(fraction + exponent, "0") < decimals) return text;
    return keep_text("%c%.*s", *text, (int)exponent, fraction);
}

/* As the value is whole, "4096.0" and "4.096" are clear, and only "4.000" is not. */
static tw_status parse_integer(const char *text, int64_t least, int64_t *integer) {
    text = without_exponent(text);
    const char *first = text + (*text == '-' || *text == '+'), *end = whole_part_end(first);
    int leading = (int)strspn(first, digits);
    char mark = first[leading];
    if ((mark == ',' || mark == '.') && strcmp(first + leading + 1, "000") == 0 && !*end)
        return fail("'%s' could mean %.*s or %.*s000; write plain digits", text, leading, first, leading, first);
    bool has_zero_fraction = (*end == '.' || *end == ',') && end[1] && !end[1 + strspn(end + 1, "0")];
    if (!leading || (*end && !has_zero_fraction)) return fail("'%s' is not a whole number in plain digits", text);
    if (leading == 3 && *first == '0')
        return fail("'%s' looks like the end of a number that a comma has cut in two; write plain digits", text);

    int64_t magnitude = 0;
    for (const char *at = first; at < end; at++)
        if (*at != mark && __builtin_add_overflow(saturating_product(magnitude, 10), *at - '0', &magnitude))
            magnitude = INT64_MAX;
    if (magnitude == INT64_MAX) return fail("%s does not fit in 64 bits", text);
    *integer = *text == '-' ? -magnitude : magnitude;
    return *integer < least ? fail("%s is too small; the least is %" PRId64, text, least) : TW_OK;
}

/* Whether commas or spaces may part entries here. No entry starts as those of "4,096" or "8,00" would. */
static bool reads_as_list(const char *text) {
    const char *mark = strpbrk(text, ", ");
    for (const char *at = mark; at; at = strpbrk(at + 1, ", "))
        if (at[1] == '0' && strspn(at + 1, digits) > 1) return false;
    return mark;
}

static const char *replacing_marks(const char *text, const char *replacement) {
    char *copy = keep(strlen(text) + 1, 1), *end = copy;
    for (; *text; text++)
        if (!strchr(", ", *text) || *replacement) *end++ = *(strchr(", ", *text) ? replacement : text);
    return copy;
}

/* Takes off the brackets of "(3, 3)", "[3,3]", "(3,)" or "torch.Size([3, 3])", and says whether there were any. */
static bool unwrap(char **text) {
    char *start = *text + (strncmp(*text, "torch.Size(", 11) == 0 ? 10 : 0), *end = start + strlen(start);
    while (end - start >= 2 && strchr("([{", *start) && end[-1] == (*start == '(' ? ')' : *start + 2)) start++, end--;
    if (!*end) return false;
    end[end > start && end[-1] == ',' ? -1 : 0] = 0;
    *text = trim(start);
    return true;
}

/* Finds what parts a list's entries, or "" if the text is one number. */
static tw_status find_separators(char **list, cli_notation notation, const char **separators) {
    for (char *times; (times = strstr(*list, "×"));) times[0] = 'x', times[1] = ' ';
    bool is_wrapped = unwrap(list);
    const char *text = *list, *after_digits = text + strspn(text, digits);
    *separators = strpbrk(text, "xX*")                  ? "xX*"
                  : strchr(text, ';')                   ? ";"
                  : !is_wrapped && !reads_as_list(text) ? ""
                  : strchr(text, ',')                   ? ","
                                                        : " ";
    if (is_wrapped || !**separators || !strchr(", ", **separators)) return TW_OK;
    if (!*whole_part_end(text))
        return fail("'%s' could mean %s or %s; write one of those", text, replacing_marks(text, "x"),
                    replacing_marks(text, ""));
    if (notation == DECIMAL_COMMA_CELL && *text != '0' && strcmp(after_digits, ",0") == 0)
        return fail("'%s' could mean %s or %.*s; write one of those", text, replacing_marks(text, "x"),
                    (int)(after_digits - text), text);
    return TW_OK;
}

static tw_status parse_entries(const cli_field *field, char *rest, cli_notation notation, cli_value *value) {
    const char *text = keep_text("%s", rest), *separators = "";
    if (field->kind == LIST)
        TRY(find_separators(&rest, notation, &separators));
    else if (notation == TYPED && reads_as_list(rest))
        return fail("'%s' is not one whole number in plain digits", text);
    while (rest) {
        if (value->count == TW_MAX_RANK) return fail("'%s' has more than %d entries", text, TW_MAX_RANK);
        int64_t *entry = &value->list[value->count];
        rest += strspn(rest, " ");
        tw_status status = parse_integer(trim(strsep(&rest, separators)), field->least, entry);
        if (status != TW_OK && field->kind == LIST)
            return fail("%s (in '%s'; a list reads like 3x3)", failure_message(status), text);
        TRY(status);
        value->text = keep_text("%s%s%" PRId64, value->text, value->count++ ? "x" : "", *entry);
    }
    return TW_OK;
}

tw_status parse_integers(const cli_field *field, const char *text, cli_notation notation, cli_value *value) {
    char *rest = keep_text("%s", text), *dots = field->may_be_range ? strstr(rest, "..") : NULL;
    value->text = "";
    if (dots) {
        *dots = 0;
        TRY(parse_integer(trim(rest), field->least, &value->range_start.value));
        value->range_start.is_set = true;
        value->text = keep_text("%" PRId64 "..", value->range_start.value);
        rest = dots + 2;
    }
    TRY(parse_entries(field, trim(rest), notation, value));
    value->integer = value->list[0];
    if (value->range_start.is_set && value->range_start.value > value->integer)
        return fail("the range '%s' ends before it starts", text);
    return TW_OK;
}

tw_status parse_real(const cli_field *field, const char *text, cli_value *value) {
    char *plain = keep_text("%s", text), *comma = strchr(plain, ','), *end;
    const char *first = text + (*text == '-' || *text == '+');
    if (comma && !*whole_part_end(first))
        return fail("the comma in '%s' could part thousands or decimals; write plain digits, and a point", text);
    if (comma) *comma = '.';
    value->text = plain;
    value->number = strtod(plain, &end);
    if (end == plain || *end || strpbrk(plain, "xX") || !isfinite(value->number))
        return fail("'%s' is not a number", text);
    if (value->number < (double)field->least) return fail("%s is too small; the least is %" PRId64, text, field->least);
    return TW_OK;
}
