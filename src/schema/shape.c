#include "schema/shape.h"

#include "core/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct term {
    const char *text;
    int length;
    int parameter, divisor; /* -1 for none */
    int plus, constant;
    bool is_group, broadcasts;
} term;

typedef struct pattern {
    int count;
    term terms[TW_MAX_RANK];
} pattern;

static pattern parse(const tw_schema *schema, const char *text) {
    pattern parsed = {0};
    while (*(text += strspn(text, ", ")) && *text != '|') {
        int length = (int)strcspn(text, ", |");
        const char *plus = memchr(text, '+', (size_t)length), *slash = memchr(text, '/', (size_t)length);
        parsed.terms[parsed.count++] = (term){.text = text,
                                              .length = length,
                                              .parameter = tw_find_axis(schema, text + (*text == '*')),
                                              .divisor = slash ? tw_find_parameter(schema, slash + 1) : -1,
                                              .plus = plus ? (int)strtol(plus, NULL, 10) : 0,
                                              .constant = (int)strtol(text, NULL, 10),
                                              .is_group = *text == '*',
                                              .broadcasts = text[length - 1] == '?'};
        text += length;
    }
    return parsed;
}

static bool holds(const tw_statement *statement, const char *guard) {
    const tw_schema *schema = statement->schema;
    const char *end = guard + strcspn(guard, "=:");
    if (*end == ':') return tw_tensor_in(statement, tw_find_tensor(schema, guard))->dtype != TW_DTYPE_NONE;
    int attribute = tw_find_parameter(schema, guard);
    return statement->values[attribute].integer == tw_find_choice(&schema->parameters[attribute], end + 1);
}

/* Takes the next pattern that counts off the front of `*rest`. NULL if there is none. */
static const char *next_pattern(const tw_statement *statement, const char **rest) {
    while (*rest) {
        const char *text = *rest + strspn(*rest, " "), *end = text + strcspn(text, ":|"), *bar = strchr(end, '|');
        *rest = bar ? bar + 1 : NULL;
        if (*end != ':') return text;
        if (!holds(statement, text)) continue;
        *rest = NULL;
        return end + 1;
    }
    return NULL;
}

/* ---- From a tensor to values ---- */

static bool unify(tw_value *known, tw_value found, bool broadcasts) {
    if (!known->is_set) {
        *known = found;
        known->is_open = broadcasts;
        return true;
    }
    if (!broadcasts) {
        known->is_open = false;
        return known->count == found.count && !memcmp(known->list, found.list, sizeof(int64_t) * (size_t)found.count);
    }
    for (; known->count < found.count && known->is_open; known->count++) {
        memmove(known->list + 1, known->list, sizeof(int64_t) * (size_t)known->count);
        known->list[0] = 1;
    }
    if (known->count < found.count) return false;
    for (int i = 0; i < found.count; i++) {
        int64_t *extent = &known->list[known->count - found.count + i];
        if (known->is_open && *extent == 1) *extent = found.list[i];
        if (found.list[i] != 1 && found.list[i] != *extent) return false;
    }
    return true;
}

/* How many axes a TW_AXES parameter may have, by what is known so far. */
static void ranks_of(const tw_schema *schema, const tw_value *values, int parameter, int *least, int *most) {
    const tw_parameter *group = &schema->parameters[parameter];
    int along = tw_find_axis(schema, group->along);
    *least = group->least_rank, *most = group->most_rank ? group->most_rank : TW_MAX_RANK;
    if (along >= 0 && values[along].is_set) *least = *most = values[along].count;
}

static bool fits(const tw_statement *statement, const pattern *wanted, int tensor, tw_value *values) {
    const tw_tensor *given = tw_tensor_in(statement, tensor);
    int axis = given->rank;
    for (int i = wanted->count - 1; i >= 0; i--) { /* from the right, where broadcasting lines axes up */
        const term *part = &wanted->terms[i];
        int count = part->is_group ? axis - i : 1;
        if (axis == 0 && part->broadcasts && !part->is_group) continue;
        if (count < 0 || count > axis) return false;
        tw_value found = tw_list_value(count, &given->extents[axis -= count]);
        found.source = statement->schema->tensors[tensor].name;
        if ((found.integer -= part->plus) < 0) return false;
        if (part->divisor >= 0 && __builtin_mul_overflow(found.integer, values[part->divisor].integer, &found.integer))
            return false;
        if (part->constant && found.integer != part->constant) return false;
        if (part->parameter < 0) continue;
        int least = 0, most = 0;
        ranks_of(statement->schema, values, part->parameter, &least, &most);
        if (count < least || count > most) return false;
        if (!unify(&values[part->parameter], found, part->broadcasts)) return false;
    }
    return axis == 0;
}

static void print_pattern(tw_text *text, const tw_statement *statement, const char *source) {
    pattern wanted = parse(statement->schema, source);
    tw_print(text, "%s(", text->length ? " or " : "");
    for (const term *part = wanted.terms; part < wanted.terms + wanted.count; part++) {
        tw_print(text, "%s%.*s", part == wanted.terms ? "" : ", ", part->length - part->broadcasts, part->text);
        if (part->parameter < 0) continue;
        const tw_value *value = &statement->values[part->parameter];
        int64_t divisor = part->divisor < 0 ? 1 : statement->values[part->divisor].integer;
        int least = 0, most = 0;
        ranks_of(statement->schema, statement->values, part->parameter, &least, &most);
        if (!value->is_set && least == most) tw_print(text, " of rank %d", most);
        if (!value->is_set && least && least < most) tw_print(text, " of rank %d to %d", least, most);
        if (!value->is_set) continue;
        if (part->is_group) tw_print(text, " = %s", TW_TUPLE(value->count, value->list));
        if (!part->is_group) tw_print(text, " = %lld", (long long)value->integer / divisor + part->plus);
        if (part->broadcasts) tw_print(text, part->is_group ? " or what broadcasts" : " or 1");
    }
    tw_print(text, ")");
}

static tw_status check_divisors(const tw_statement *statement, const pattern *wanted) {
    for (const term *part = wanted->terms; part < wanted->terms + wanted->count; part++) {
        if (part->divisor < 0 || !statement->values[part->parameter].is_set) continue;
        const tw_value *axis = &statement->values[part->parameter];
        const tw_parameter *parameters = statement->schema->parameters;
        int64_t divisor = statement->values[part->divisor].integer;
        if (axis->integer % divisor == 0) continue;
        return tw_fail(TW_INVALID_ARGUMENT, "%s%s%s is %lld, which is not divisible by %s = %lld",
                       axis->source ? axis->source : "", axis->source ? "'s " : "", parameters[part->parameter].name,
                       (long long)axis->integer, parameters[part->divisor].name, (long long)divisor);
    }
    return TW_OK;
}

static tw_status refuse(const tw_statement *statement, int tensor) {
    const tw_tensor_rule *rule = &statement->schema->tensors[tensor];
    tw_text wanted = {.arena = statement->arena};
    for (const char *rest = rule->shape, *text; (text = next_pattern(statement, &rest));)
        print_pattern(&wanted, statement, text);
    return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s, but must be %s", rule->name,
                   TW_SHAPE(tw_tensor_in(statement, tensor)), tw_text_string(&wanted));
}

tw_status tw_shape_bind(tw_statement *statement, int tensor) {
    const tw_schema *schema = statement->schema;
    size_t bytes = sizeof(tw_value) * (size_t)schema->parameter_count;
    for (const char *rest = schema->tensors[tensor].shape, *text; (text = next_pattern(statement, &rest));) {
        pattern wanted = parse(schema, text);
        TW_TRY(check_divisors(statement, &wanted));
        tw_value tried[TW_MAX_PARAMETERS];
        memcpy(tried, statement->values, bytes);
        if (!fits(statement, &wanted, tensor, tried)) continue;
        memcpy(statement->values, tried, bytes);
        statement->patterns[tensor] = text;
        return TW_OK;
    }
    return refuse(statement, tensor);
}

tw_status tw_derive_axes(tw_statement *statement, int parameter, tw_value value) {
    tw_value *known = &statement->values[parameter];
    if (unify(known, value, false)) return TW_OK;
    int tensor = tw_find_tensor(statement->schema, known->source);
    if (tensor < 0)
        return tw_fail(TW_INVALID_ARGUMENT, "%s is %s, but must be %s", statement->schema->parameters[parameter].name,
                       TW_TUPLE(known->count, known->list), TW_TUPLE(value.count, value.list));
    *known = value;
    return refuse(statement, tensor);
}

/* ---- From values to a shape ---- */

tw_status tw_shape_resolve(tw_statement *statement, int tensor) {
    const tw_tensor_rule *rule = &statement->schema->tensors[tensor];
    const tw_schema *schema = statement->schema;
    const char *rest = rule->shape, *bound = statement->patterns[tensor];
    pattern wanted = parse(statement->schema, bound ? bound : next_pattern(statement, &rest));
    TW_TRY(check_divisors(statement, &wanted));
    tw_shape shape = {0};
    statement->shapes[tensor].rank = -1;
    for (const term *part = wanted.terms; part < wanted.terms + wanted.count; part++) {
        const tw_value unnamed = tw_integer_value(part->constant ? part->constant : 1);
        const tw_value *value = part->parameter < 0 ? &unnamed : &statement->values[part->parameter];
        if (!value->is_set && !(bound && part->broadcasts)) return TW_OK;
        int64_t divisor = part->divisor < 0 ? 1 : statement->values[part->divisor].integer;
        for (int i = 0; i < (part->is_group ? value->count : 1); i++, shape.rank++) {
            if (shape.rank == TW_MAX_RANK)
                return tw_fail(TW_INVALID_ARGUMENT, "%s would have more than %d axes", rule->name, TW_MAX_RANK);
            if (__builtin_add_overflow(value->is_set ? value->list[i] / divisor : 1, part->plus,
                                       &shape.extents[shape.rank]))
                return tw_fail(TW_INVALID_ARGUMENT, "the extents of %s overflow", rule->name);
            shape.axes[shape.rank] = (struct tw_named_axis){part->divisor < 0 ? part->parameter : -1, i, part->plus};
            int leader =
                i || part->parameter < 0 ? -1 : tw_find_axis(schema, schema->parameters[part->parameter].follows);
            if (leader >= 0 && statement->values[leader].integer == value->integer)
                shape.axes[shape.rank].parameter = (int8_t)leader;
        }
    }
    const tw_tensor *given = tw_tensor_in(statement, tensor);
    for (int axis = shape.rank - 1, own = given->rank - 1; bound && own >= 0; axis--, own--)
        if (shape.axes[axis].parameter < 0) shape.extents[axis] = given->extents[own];
    statement->shapes[tensor] = shape;
    return TW_OK;
}
