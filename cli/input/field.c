#include "input/field.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

int find_field(const cli_field *fields, const char *name) {
    for (int i = 0; fields[i].name; i++)
        if (is_spelling_of(name, fields[i].name)) return i;
    return -1;
}

int count_fields(const cli_field *fields) {
    int count = 0;
    while (fields[count].name) count++;
    return count;
}

/* Whether at most `edits` insertions, deletions and replacements turn `typed` into `name`. */
static bool is_within_edits(const char *typed, const char *name, int edits) {
    while (*name && tolower((unsigned char)*typed) == *name) typed++, name++;
    if (!*typed && !*name) return true;
    if (edits == 0) return false;
    return (*typed && is_within_edits(typed + 1, name, edits - 1)) ||
           (*name && is_within_edits(typed, name + 1, edits - 1)) ||
           (*typed && *name && is_within_edits(typed + 1, name + 1, edits - 1));
}

const char *nearest_field(const cli_field *fields, const char *name) {
    for (int edits = 1; edits <= 2; edits++) {
        for (const cli_field *field = fields; field->name; field++) {
            size_t length = strlen(field->name);
            if (length < 1 + 2 * (size_t)edits) continue; /* short names are near too much */
            bool has_suffix = strncasecmp(name, field->name, length) == 0 && strlen(name) <= length + 4; /* padding */
            if (has_suffix || is_within_edits(name, field->name, edits)) return field->name;
        }
    }
    return NULL;
}

const char *flag_of(const char *name) {
    char *flag = keep_text("--%s", name);
    for (char *underscore; (underscore = strchr(flag, '_'));) *underscore = '-';
    return flag;
}

/* Spreadsheets write 4096 as "4096.0", "4,096", "4.096" or "4 096". As the value is whole, only "4.000" is unclear. */
static tw_status parse_integer(const char *text, int64_t least, int64_t *integer) {
    static const char digits[] = "0123456789";
    const char *first = text + (*text == '-' || *text == '+');
    size_t leading = strspn(first, digits);
    const char *end = first + leading;
    char mark = *end;
    if (mark && strchr(",. '_", mark) && leading <= 3 && *first != '0')
        while (*end == mark && strspn(end + 1, digits) == 3) end += 4;
    if ((mark == ',' || mark == '.') && strcmp(first + leading + 1, "000") == 0 && !*end)
        return fail("'%s' could mean %.*s or %.*s000; write plain digits", text, (int)leading, first, (int)leading,
                    first);
    bool has_zero_fraction = (*end == '.' || *end == ',') && end[1] && !end[1 + strspn(end + 1, "0")];
    if (!leading || (*end && !has_zero_fraction)) return fail("'%s' is not a whole number in plain digits", text);

    int64_t magnitude = 0;
    for (const char *at = first; at < end; at++)
        if (*at != mark && __builtin_add_overflow(saturating_product(magnitude, 10), *at - '0', &magnitude))
            magnitude = INT64_MAX;
    if (magnitude == INT64_MAX) return fail("%s does not fit in 64 bits", text);
    *integer = *text == '-' ? -magnitude : magnitude;
    return *integer < least ? fail("%s is too small; the least is %" PRId64, text, least) : TW_OK;
}

static tw_status parse_integers(const cli_field *field, const char *text, cli_value *value) {
    char *rest = keep_text("%s", text), *dots = field->may_be_range ? strstr(rest, "..") : NULL;
    value->text = "";
    if (dots) {
        *dots = 0;
        TRY(parse_integer(trim(rest), field->least, &value->range_start.value));
        value->range_start.is_set = true;
        value->text = keep_text("%" PRId64 "..", value->range_start.value);
        rest = dots + 2;
    }
    for (char *times; field->kind == LIST && (times = strstr(rest, "×"));) times[0] = 'x', times[1] = ' ';
    while (rest) {
        if (value->count == TW_MAX_RANK) return fail("'%s' has more than %d entries", text, TW_MAX_RANK);
        int64_t *entry = &value->list[value->count];
        tw_status status = parse_integer(trim(strsep(&rest, field->kind == LIST ? "xX*" : "")), field->least, entry);
        if (status != TW_OK && field->kind == LIST)
            return fail("%s (in '%s'; a list reads like 3x3)", failure_message(status), text);
        TRY(status);
        value->text = keep_text("%s%s%" PRId64, value->text, value->count++ ? "x" : "", *entry);
    }
    value->integer = value->list[0];
    if (value->range_start.is_set && value->range_start.value > value->integer)
        return fail("the range '%s' ends before it starts", text);
    return TW_OK;
}

static tw_status parse_number(const cli_field *field, const char *text, cli_value *value) {
    char *end;
    value->number = strtod(text, &end);
    if (end == text || *end || !isfinite(value->number)) return fail("'%s' is not a number", text);
    if (value->number < (double)field->least) return fail("%s is too small; the least is %" PRId64, text, field->least);
    return TW_OK;
}

static tw_status parse_dtype(const char *text, cli_value *value) {
    static const struct {
        const char *spellings;
        tw_dtype dtype;
    } dtypes[] = {
        {"f16|fp16|half|float16", TW_F16},
        {"bf16|bfp16|bfloat16", TW_BF16},
        {"f32|fp32|float|single|float32", TW_F32},
        {"tf32", TW_F32},
        {"f64|fp64|double|float64", TW_F64},
        {"f8e4m3|f8|fp8|e4m3|float8_e4m3fn", TW_F8E4M3},
        {"f8e5m2|bf8|e5m2|float8_e5m2", TW_F8E5M2},
        {"f8e4m3fnuz|f8e4m3_fnuz|float8_e4m3fnuz", TW_F8E4M3_FNUZ},
        {"i8|int8|s8", TW_I8},
        {"i32|int32", TW_I32},
        {"i64|int64", TW_I64},
    };
    const char *known = "";
    for (int i = 0; i < COUNT(dtypes); i++) {
        value->text = keep_text("%.*s", (int)strcspn(dtypes[i].spellings, "|"), dtypes[i].spellings);
        value->integer = dtypes[i].dtype;
        if (is_spelling_of(text, dtypes[i].spellings)) return TW_OK;
        known = keep_text("%s %s", known, value->text);
    }
    return fail("'%s' is not one of%s", text, known);
}

static tw_status parse_choice(const char *const *choices, const char *text, cli_value *value) {
    const char *known = "";
    for (int i = 0; choices[i]; i++) {
        value->text = keep_text("%.*s", (int)strcspn(choices[i], "|"), choices[i]);
        value->integer = i;
        if (is_spelling_of(text, choices[i])) return TW_OK;
        known = keep_text("%s %s", known, value->text);
    }
    return fail("'%s' is not one of%s", text, known);
}

tw_status parse_value(const cli_field *field, const char *text, cli_value *value) {
    static const char *const off_and_on[] = {"false|no|n|off|0", "true|yes|y|on|1", NULL};
    *value = (cli_value){.text = text};
    switch (field->kind) {
    case INTEGER:
    case LIST: return parse_integers(field, text, value);
    case NUMBER: return parse_number(field, text, value);
    case DTYPE: return parse_dtype(text, value);
    case CHOICE: return parse_choice(field->choices, text, value);
    case SWITCH: return parse_choice(off_and_on, text, value);
    case TEXT: break;
    }
    return TW_OK;
}

const cli_field *complete_values(const cli_field *fields, cli_value *values) {
    for (int i = 0; fields[i].name; i++) {
        if (values[i].text) continue;
        if (fields[i].is_required) return &fields[i];
        if (fields[i].fallback) parse_value(&fields[i], fields[i].fallback, &values[i]);
    }
    return NULL;
}
