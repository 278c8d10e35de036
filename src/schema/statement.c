#include "schema/statement.h"

#include "core/text.h"
#include "schema/attribute.h"
#include "schema/shape.h"

#include <stdlib.h>

tw_status tw_statement_open(tw_arena *arena, const tw_schema *schema, tw_statement *statement) {
    *statement = (tw_statement){arena,
                                schema,
                                tw_arena_allocate(arena, schema->problem_size),
                                TW_NEW(arena, tw_value, schema->parameter_count),
                                TW_NEW(arena, const char *, schema->tensor_count),
                                TW_NEW(arena, tw_shape, schema->tensor_count)};
    if (statement->problem) *(size_t *)statement->problem = schema->problem_size;
    return arena->status;
}

tw_status tw_statement_import(tw_arena *arena, const tw_schema *schema, const void *problem, tw_statement *statement) {
    TW_TRY(tw_statement_open(arena, schema, statement));
    return tw_import_struct("problem", statement->problem, schema->problem_size, schema->least_problem_size, problem);
}

/* ---- Types ---- */

tw_dtype tw_usual_dtype(const tw_statement *statement, int tensor) {
    const tw_schema *schema = statement->schema;
    const char *name = schema->tensors[tensor].type;
    for (int type; (type = tw_find_parameter(schema, name)) >= 0;) {
        if (statement->values[type].is_set) return (tw_dtype)statement->values[type].integer;
        const tw_parameter *parameter = &schema->parameters[type];
        name = parameter->like ? parameter->like : parameter->fallback;
    }
    tw_dtype dtype = TW_DTYPE_NONE;
    if (name) tw_dtype_parse(name, &dtype);
    return dtype;
}

static tw_status refuse_dtype(const tw_statement *statement, const char *name, tw_dtype dtype, uint32_t allowed) {
    tw_text names = {.arena = statement->arena};
    for (; allowed; allowed &= allowed - 1)
        tw_print(&names, "%s%s",
                 !names.length             ? ""
                 : allowed & (allowed - 1) ? ", "
                                           : " or ",
                 tw_dtype_name((tw_dtype)__builtin_ctz(allowed)));
    return tw_fail(TW_INVALID_ARGUMENT, "%s has dtype %s, but must be %s", name, tw_dtype_name(dtype),
                   tw_text_string(&names));
}

static tw_status bind_dtype(tw_statement *statement, int tensor) {
    const tw_schema *schema = statement->schema;
    const tw_tensor_rule *rule = &schema->tensors[tensor];
    tw_dtype dtype = tw_tensor_in(statement, tensor)->dtype;
    int type = rule->types ? -1 : tw_find_parameter(schema, rule->type);
    uint32_t allowed = rule->types ? rule->types
                       : type >= 0 ? schema->parameters[type].types
                                   : 1U << tw_usual_dtype(statement, tensor);
    if (allowed && !(allowed >> dtype & 1)) return refuse_dtype(statement, rule->name, dtype, allowed);
    if (type < 0) return TW_OK;
    tw_value *value = &statement->values[type];
    if (!value->is_set) *value = (tw_value){true, {dtype}, .count = 1, .source = rule->name};
    if (value->integer == dtype) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "%s has dtype %s, but must have %s%s, which is %s", rule->name,
                   tw_dtype_name(dtype), value->source ? value->source : rule->type, value->source ? "'s" : "",
                   tw_dtype_name((tw_dtype)value->integer));
}

/* ---- Making tensors ---- */

/* Tensors that may each have their own type leave their parameter unset. A result then follows its model. */
static bool follows_type(const tw_statement *statement, int tensor, int model) {
    const tw_schema *schema = statement->schema;
    const int type = tw_find_parameter(schema, schema->tensors[tensor].type);
    return type >= 0 && !statement->values[type].is_set &&
           type == tw_find_parameter(schema, schema->tensors[model].type);
}

/* Packs the tensor with its axes in the order of the model's strides. Axes that have no say stay where they are. */
static void store_like(tw_tensor *tensor, const tw_tensor *model) {
    if (model->rank != tensor->rank) return;
    int order[TW_MAX_RANK] = {0}, places[TW_MAX_RANK], count = 0;
    for (int axis = 0; axis < model->rank; axis++) {
        order[axis] = axis;
        if (model->extents[axis] <= 1 || !model->strides[axis]) continue;
        int at = count;
        places[count++] = axis;
        for (; at > 0 && llabs(model->strides[order[places[at - 1]]]) < llabs(model->strides[axis]); at--)
            order[places[at]] = order[places[at - 1]];
        order[places[at]] = axis;
    }
    int64_t stride = 1;
    for (int place = model->rank - 1; place >= 0; place--) {
        tensor->strides[order[place]] = stride;
        if (tensor->extents[order[place]]) stride *= tensor->extents[order[place]];
    }
}

/* Makes those of the `*wanted` tensors whose axes have values, and takes them out of it. */
static tw_status make_tensors(tw_statement *statement, uint32_t *wanted) {
    const tw_schema *schema = statement->schema;
    for (int i = 0; i < schema->tensor_count; i++) {
        if (!(*wanted >> i & 1)) continue;
        TW_TRY(tw_shape_resolve(statement, i));
        const tw_shape *shape = &statement->shapes[i];
        if (shape->rank < 0) continue;
        tw_tensor *tensor = tw_tensor_in(statement, i);
        *tensor = tw_tensor_packed(tw_usual_dtype(statement, i), shape->rank, shape->extents);
        tw_tensor checked = *tensor;
        TW_TRY(tw_tensor_check(schema->tensors[i].name, &checked));
        int like = tw_find_tensor(schema, schema->tensors[i].like);
        if (like >= 0) store_like(tensor, tw_tensor_in(statement, like));
        if (like >= 0 && follows_type(statement, i, like)) tensor->dtype = tw_tensor_in(statement, like)->dtype;
        *wanted &= ~(1U << i);
    }
    return TW_OK;
}

static tw_status derive_and_make(tw_statement *statement, uint32_t wanted) {
    const tw_schema *schema = statement->schema;
    if (schema->derive) TW_TRY(schema->derive(statement));
    TW_TRY(make_tensors(statement, &wanted));
    if (!wanted) return TW_OK;
    const tw_tensor_rule *rule = &schema->tensors[__builtin_ctz(wanted)];
    return tw_fail(TW_INVALID_ARGUMENT, "nothing decides the shape of %s, which is (%s)", rule->name, rule->shape);
}

tw_status tw_statement_check(tw_statement *statement, uint32_t new_results) {
    const tw_schema *schema = statement->schema;
    TW_TRY(tw_attributes_load(statement, false));
    for (int i = 0; i < schema->tensor_count; i++) {
        const tw_tensor_rule *rule = &schema->tensors[i];
        tw_tensor *tensor = tw_tensor_in(statement, i);
        if (new_results >> i & 1 || (rule->is_optional && !tensor->dtype)) continue;
        TW_TRY((rule->is_output ? tw_tensor_check_output : tw_tensor_check)(rule->name, tensor));
        TW_TRY(bind_dtype(statement, i));
        TW_TRY(tw_shape_bind(statement, i));
    }
    TW_TRY(tw_attributes_load(statement, true));
    TW_TRY(derive_and_make(statement, new_results));
    for (int i = 0; i < schema->tensor_count; i++)
        if (statement->patterns[i]) TW_TRY(tw_shape_resolve(statement, i));
    return statement->arena->status;
}

/* ---- Flags ---- */

static void take_default(tw_statement *statement, int index) {
    const tw_parameter *parameter = &statement->schema->parameters[index];
    tw_value *value = &statement->values[index];
    if (!value->is_set) *value = tw_fallback(parameter);
    int like = tw_find_like(statement->schema, parameter);
    if (!value->is_set && like >= 0 && parameter->kind != TW_TYPE) *value = statement->values[like];
}

static tw_status take_defaults(tw_statement *statement) {
    const tw_schema *schema = statement->schema;
    for (int i = 0; i < schema->parameter_count; i++) take_default(statement, i);
    for (int i = 0; i < schema->parameter_count; i++) {
        const tw_parameter *parameter = &schema->parameters[i];
        bool has_length = parameter->along || (parameter->kind == TW_LIST && parameter->member.size);
        if (has_length && parameter->kind != TW_LENGTHS) TW_TRY(tw_spread(statement, i));
    }
    return TW_OK;
}

tw_status tw_statement_complete(tw_statement *statement, uint32_t new_results) {
    const tw_schema *schema = statement->schema;
    for (int i = 0; i < schema->parameter_count; i++)
        if (schema->parameters[i].member.size) take_default(statement, i);
    TW_TRY(tw_attributes_store(statement));
    return tw_statement_check(statement, new_results);
}

/* The count of the lengths is the axis of their tensor, and their sum the default of the axis that they cut up. */
static tw_status take_lengths(tw_statement *statement, int tensor, int flag) {
    const tw_schema *schema = statement->schema;
    const tw_parameter *parameter = &schema->parameters[flag];
    const tw_value *lengths = &statement->values[flag];
    tw_value *count = &statement->values[tw_find_axis(schema, schema->tensors[tensor].shape)];
    tw_value *whole = &statement->values[tw_find_axis(schema, parameter->along)];
    int64_t sum = (int64_t)lengths->offsets[lengths->integer];
    if (!count->is_set) *count = tw_integer_value(lengths->integer);
    if (!whole->is_set) *whole = tw_integer_value(sum);
    if (count->integer != lengths->integer)
        return tw_fail(TW_INVALID_ARGUMENT, "%s has %lld lengths, but must have %lld", parameter->name,
                       (long long)lengths->integer, (long long)count->integer);
    if (sum <= whole->integer) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "%s add up to %lld, but %s is %lld", parameter->name, (long long)sum,
                   parameter->along, (long long)whole->integer);
}

tw_status tw_statement_build(tw_statement *statement) {
    const tw_schema *schema = statement->schema;
    uint32_t inputs = 0, results = 0;
    for (int i = 0; i < schema->tensor_count; i++) {
        int flag = tw_find_parameter(schema, schema->tensors[i].flag);
        if (flag >= 0) {
            tw_parameter_kind kind = schema->parameters[flag].kind;
            const tw_value *value = &statement->values[flag];
            if (!value->is_set || ((kind == TW_SWITCH || kind == TW_CHOICE) && !value->integer)) continue;
            if (kind == TW_LENGTHS) TW_TRY(take_lengths(statement, i, flag));
        }
        *(schema->tensors[i].is_output ? &results : &inputs) |= 1U << i;
        tw_tensor_in(statement, i)->dtype = TW_F32; /* so that patterns see that it is there */
    }
    TW_TRY(take_defaults(statement));
    TW_TRY(tw_attributes_store(statement));
    TW_TRY(make_tensors(statement, &inputs)); /* first, so that `derive` sees no axis that is too large */
    TW_TRY(derive_and_make(statement, inputs | results));
    if (schema->arrange) TW_TRY(schema->arrange(statement));
    return statement->arena->status;
}

tw_status tw_statement_workload(tw_statement *statement, tw_workload *work) {
    const tw_schema *schema = statement->schema;
    *work = (tw_workload){0};
    for (int i = 0; i < schema->tensor_count; i++) {
        const tw_tensor_rule *rule = &schema->tensors[i];
        tw_fill *fill = &work->fills[i];
        int flag = tw_find_parameter(schema, rule->flag);
        *fill = rule->fill;
        if (fill->spread == 0) fill->spread = 1;
        fill->contents = flag < 0 ? NULL : statement->values[flag].offsets;
        fill->vector_axis = tw_tensor_in(statement, i)->rank - 1;
        fill->holder = i;
        fill->is_read = !rule->is_output || rule->is_updated || rule->has_holes;
    }
    if (schema->workload) TW_TRY(schema->workload(statement, work));
    return statement->arena->status;
}
