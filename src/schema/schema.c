#include "schema/schema.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool starts_with_name(const char *text, const char *name) {
    while (*name && *text == *name) text++, name++;
    return !*name && *text != '_' && !isalnum((unsigned char)*text);
}

static int find(const tw_schema *schema, const char *name, bool is_axis) {
    for (int i = 0; name && i < schema->parameter_count; i++) {
        const tw_parameter *parameter = &schema->parameters[i];
        if ((parameter->kind == TW_AXIS || parameter->kind == TW_AXES) != is_axis) continue;
        if (starts_with_name(name, parameter->name)) return i;
    }
    return -1;
}

int tw_find_axis(const tw_schema *schema, const char *name) { return find(schema, name, true); }
int tw_find_parameter(const tw_schema *schema, const char *name) { return find(schema, name, false); }

int tw_find_like(const tw_schema *schema, const tw_parameter *parameter) {
    int like = tw_find_parameter(schema, parameter->like);
    return like < 0 ? tw_find_axis(schema, parameter->like) : like;
}

int tw_find_tensor(const tw_schema *schema, const char *name) {
    for (int i = 0; name && i < schema->tensor_count; i++)
        if (starts_with_name(name, schema->tensors[i].name)) return i;
    return -1;
}

int tw_find_choice(const tw_parameter *parameter, const char *name) {
    size_t length = strcspn(name, ":");
    for (int i = 0; parameter->choices[i]; i++)
        if (strcspn(parameter->choices[i], "|") == length && strncmp(parameter->choices[i], name, length) == 0)
            return i;
    return -1;
}

tw_value tw_list_value(int count, const int64_t *list) {
    tw_value value = {true, .count = count};
    memcpy(value.list, list, sizeof *list * (size_t)count);
    return value;
}

tw_value tw_fallback(const tw_parameter *parameter) {
    const char *text = parameter->fallback;
    tw_dtype dtype = TW_DTYPE_NONE;
    if (!text) return (tw_value){0};
    switch (parameter->kind) {
    case TW_TYPE: tw_dtype_parse(text, &dtype); return tw_integer_value(dtype);
    case TW_NUMBER: return (tw_value){true, .number = strtod(text, NULL)};
    case TW_SWITCH: return tw_integer_value(strcmp(text, "true") == 0);
    case TW_CHOICE: return tw_integer_value(tw_find_choice(parameter, text));
    case TW_EXPRESSION: return (tw_value){true, .text = text};
    default: return tw_integer_value(strtoll(text, NULL, 10));
    }
}
