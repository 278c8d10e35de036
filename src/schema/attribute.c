#include "schema/attribute.h"

#include <string.h>

static bool is_list(const tw_parameter *parameter) { return parameter->kind == TW_LIST || parameter->kind == TW_ORDER; }

static int capacity_of(const tw_parameter *list) {
    return list->kind == TW_LIST && list->member.size ? (int)(list->member.size / sizeof(int64_t)) : TW_MAX_RANK;
}

static tw_status check_bounds(const tw_parameter *parameter, const tw_value *value) {
    int64_t least = parameter->least, most = parameter->most;
    if (!most && parameter->kind == TW_CHOICE)
        while (parameter->choices[most + 1]) most++;
    else if (!most)
        most = parameter->member.size == sizeof(int32_t) || parameter->kind == TW_ORDER ? INT32_MAX : INT64_MAX;
    for (int i = 0; i < value->count; i++) {
        if (value->list[i] >= least && value->list[i] <= most) continue;
        const char place[] = {is_list(parameter) ? '[' : 0, (char)('0' + i), ']', 0};
        if (most == INT64_MAX)
            return tw_fail(TW_INVALID_ARGUMENT, "%s%s is %lld, but must be at least %lld", parameter->member.name,
                           place, (long long)value->list[i], (long long)least);
        return tw_fail(TW_INVALID_ARGUMENT, "%s%s is %lld, but must be from %lld to %lld", parameter->member.name,
                       place, (long long)value->list[i], (long long)least, (long long)most);
    }
    return TW_OK;
}

static int length_of(const tw_statement *statement, const tw_parameter *list) {
    int along = tw_find_axis(statement->schema, list->along);
    return along < 0 ? capacity_of(list) : statement->values[along].count;
}

tw_status tw_spread(tw_statement *statement, int parameter) {
    const tw_parameter *list = &statement->schema->parameters[parameter];
    tw_value *value = &statement->values[parameter];
    int length = length_of(statement, list);
    if (length > capacity_of(list))
        return tw_fail(TW_INVALID_ARGUMENT, "%s has %d axes, but the most is %d", list->along, length,
                       capacity_of(list));
    if (!value->is_set || value->count == length) return TW_OK;
    if (value->count != 1 || list->kind == TW_ORDER)
        return tw_fail(TW_INVALID_ARGUMENT, "%s has %d entries, but %s has %d axes", list->name, value->count,
                       list->along ? list->along : "the problem", length);
    while (value->count < length) value->list[value->count++] = value->integer;
    value->count = length;
    return TW_OK;
}

static tw_value read_member(const tw_statement *statement, const tw_parameter *parameter) {
    const void *member = (const char *)statement->problem + parameter->member.offset;
    switch (parameter->kind) {
    case TW_LIST: return tw_list_value(length_of(statement, parameter), member);
    case TW_NUMBER: return (tw_value){true, .number = *(const double *)member};
    case TW_SWITCH: return tw_integer_value(*(const bool *)member);
    case TW_EXPRESSION: return (tw_value){*(const char *const *)member != NULL, .text = *(const char *const *)member};
    case TW_AXIS_SET: {
        tw_value set = {true, .count = 0};
        uint32_t bits = *(const uint32_t *)member;
        for (bits = bits ? bits : 1U << 31; bits && set.count < TW_MAX_RANK; bits &= bits - 1)
            set.list[set.count++] = (__builtin_ctz(bits) + 16) % 32 - 16;
        if (bits) set.list[0] = TW_MAX_RANK; /* too many: out of bounds */
        return set;
    }
    case TW_ORDER: {
        const int32_t *axes = *(const int32_t *const *)member;
        tw_value order = {true, .count = length_of(statement, parameter)};
        for (int i = 0; i < order.count; i++) order.list[i] = axes ? axes[i] : i;
        return order;
    }
    default:
        if (parameter->member.size == sizeof(int32_t)) return tw_integer_value(*(const int32_t *)member);
        if (parameter->member.size == sizeof(tw_size) && !((const tw_size *)member)->is_set) return (tw_value){0};
        return tw_integer_value(*(const int64_t *)member);
    }
}

tw_status tw_attributes_load(tw_statement *statement, bool lists) {
    for (int i = 0; i < statement->schema->parameter_count; i++) {
        const tw_parameter *parameter = &statement->schema->parameters[i];
        if (!parameter->member.size || is_list(parameter) != lists) continue;
        if (lists) TW_TRY(tw_spread(statement, i));
        tw_value *value = &statement->values[i];
        *value = read_member(statement, parameter);
        for (int entry = 0; entry < value->count && parameter->least > 0; entry++)
            if (!value->list[entry]) value->list[entry] = parameter->least;
        TW_TRY(check_bounds(parameter, value));
    }
    return TW_OK;
}

static void write_member(tw_statement *statement, const tw_parameter *parameter, const tw_value *value) {
    void *member = (char *)statement->problem + parameter->member.offset;
    switch (parameter->kind) {
    case TW_LIST:
        for (int i = 0; i < capacity_of(parameter); i++)
            ((int64_t *)member)[i] = value->list[value->count == 1 ? 0 : i];
        break;
    case TW_NUMBER: *(double *)member = value->number; break;
    case TW_SWITCH: *(bool *)member = value->integer; break;
    case TW_EXPRESSION: *(const char **)member = value->text; break;
    case TW_AXIS_SET:
        *(uint32_t *)member = 0;
        for (int i = 0; i < value->count; i++) *(uint32_t *)member |= 1U << (value->list[i] + 32) % 32;
        break;
    case TW_ORDER: {
        int32_t *axes = *(int32_t **)member = TW_NEW(statement->arena, int32_t, TW_MAX_RANK);
        for (int i = 0; axes && i < value->count; i++) axes[i] = (int32_t)value->list[i];
        break;
    }
    default:
        if (parameter->member.size == sizeof(int32_t))
            *(int32_t *)member = (int32_t)value->integer;
        else
            memcpy(member, &(tw_size){value->integer, true}, parameter->member.size);
    }
}

tw_status tw_attributes_store(tw_statement *statement) {
    for (int i = 0; i < statement->schema->parameter_count; i++) {
        const tw_parameter *parameter = &statement->schema->parameters[i];
        const tw_value *value = &statement->values[i];
        if (parameter->range.name && value->min.is_set)
            *(tw_size *)((char *)statement->problem + parameter->range.min_offset) = value->min;
        if (!parameter->member.size || !value->is_set) continue;
        if (parameter->kind != TW_CHOICE) TW_TRY(check_bounds(parameter, value)); /* flags may have further choices */
        write_member(statement, parameter, value);
        if (parameter->kind == TW_AXIS_SET && (!value->count || read_member(statement, parameter).count < value->count))
            return tw_fail(TW_INVALID_ARGUMENT, "%s is %s, but must name some axes, each once", parameter->name,
                           TW_TUPLE(value->count, value->list));
    }
    return statement->arena->status;
}

tw_status tw_resolve_axis_set(tw_statement *statement, int parameter, int rank, uint32_t *axes) {
    tw_value *set = &statement->values[parameter];
    *axes = 0;
    for (const int64_t *axis = set->list; axis < set->list + set->count; axis++) {
        bool is_inside = *axis >= -rank && *axis < rank;
        if (!is_inside || *axes >> (*axis + rank) % rank & 1)
            return tw_fail(TW_INVALID_ARGUMENT, "%s is %s, but must name some of the %d axes, each once",
                           statement->schema->parameters[parameter].name, TW_TUPLE(set->count, set->list), rank);
        *axes |= 1U << (*axis + rank) % rank;
    }
    *set = (tw_value){.is_set = true};
    for (int axis = 0; axis < rank; axis++)
        if (*axes >> axis & 1) set->list[set->count++] = axis - rank;
    return TW_OK;
}
