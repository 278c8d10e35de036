#include "input/field.h"

#include "input/number.h"

#include <ctype.h>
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

tw_status parse_notated(const cli_field *field, const char *text, cli_notation notation, cli_value *value) {
    static const char *const off_and_on[] = {"false|no|n|off|0", "true|yes|y|on|1", NULL};
    *value = (cli_value){.text = text};
    switch (field->kind) {
    case INTEGER:
    case LIST: return parse_integers(field, text, notation, value);
    case NUMBER: return parse_real(field, text, value);
    case DTYPE: return parse_dtype(text, value);
    case CHOICE: return parse_choice(field->choices, text, value);
    case SWITCH: return parse_choice(off_and_on, text, value);
    case TEXT: break;
    }
    return TW_OK;
}

tw_status parse_value(const cli_field *field, const char *text, cli_value *value) {
    return parse_notated(field, text, TYPED, value);
}

const cli_field *complete_values(const cli_field *fields, cli_value *values) {
    for (int i = 0; fields[i].name; i++) {
        if (values[i].text) continue;
        if (fields[i].is_required) return &fields[i];
        if (fields[i].fallback) parse_value(&fields[i], fields[i].fallback, &values[i]);
    }
    return NULL;
}
