/* The longest axis that can be halved is halved, again and again. Building each try tells which can. */
#include "schema/miniature.h"

#include "core/integer.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_LENGTHS = 3 };

/* Of all its tensors: a few tiles each way, and a few steps of depth. Some problems cannot be made that small. */
static const double enough_elements = 1 << 18, most_elements = 1 << 24;

typedef struct flags {
    tw_value values[TW_MAX_PARAMETERS];
} flags;

typedef struct attempt {
    flags given;
    double elements; /* negative if the flags give no problem */
    bool is_served;
} attempt;

typedef struct search {
    const tw_schema *schema;
    const tw_target *target;
    const char *instance;
} search;

/* Cuts the axis that the flag's lengths lie along into equal parts. They were spelt "LENGTHxCOUNT". */
static void cut_evenly(tw_statement *statement, int tensor, int flag) {
    const tw_schema *schema = statement->schema;
    tw_value *lengths = &statement->values[flag];
    const tw_value *along = &statement->values[tw_find_axis(schema, schema->parameters[flag].along)];
    char *rest = NULL;
    int64_t length = strtoll(lengths->text, &rest, 10), count = tw_min(strtoll(rest + 1, NULL, 10), MOST_LENGTHS);
    double *offsets = TW_NEW(statement->arena, double, count + 1);
    if (along->is_set && count) length = along->integer / count;
    for (int64_t i = 0; offsets && i <= count; i++) offsets[i] = (double)(i * length);
    *lengths = (tw_value){offsets != NULL, {count}, .offsets = offsets};
    statement->values[tw_find_axis(schema, schema->tensors[tensor].shape)] = (tw_value){0};
}

static tw_status build(tw_arena *arena, const tw_schema *schema, const flags *given, tw_miniature *small) {
    tw_statement *statement = &small->statement;
    TW_TRY(tw_statement_open(arena, schema, statement));
    memcpy(statement->values, given->values, sizeof(tw_value) * (size_t)schema->parameter_count);
    for (int i = 0; i < schema->tensor_count; i++) {
        int flag = tw_find_parameter(schema, schema->tensors[i].flag);
        if (flag >= 0 && schema->parameters[flag].kind == TW_LENGTHS && statement->values[flag].text)
            cut_evenly(statement, i, flag);
    }
    TW_TRY(tw_statement_build(statement));
    return tw_statement_workload(statement, &small->work);
}

static attempt try_flags(const search *it, const flags *given) {
    attempt result = {*given, .elements = -1};
    tw_arena arena = {0};
    tw_miniature small;
    tw_task task = {.arena = &arena};
    tw_choice *choices = TW_NEW(&arena, tw_choice, TW_MAX_CHOICES);
    if (choices && build(&arena, it->schema, given, &small) == TW_OK &&
        tw_schema_task(it->schema, small.statement.problem, &task) == TW_OK) {
        int64_t sizes[TW_MAX_VARIABLES];
        for (int i = 0; i < TW_MAX_VARIABLES; i++) sizes[i] = task.variables[i].max;
        for (int i = task.op->assess(&task, it->target, sizes, choices) - 1; i >= 0; i--)
            result.is_served |= !choices[i].refusal && strcmp(choices[i].name, it->instance) == 0;
        result.elements = 0;
        for (int i = 0; i < it->schema->tensor_count; i++)
            if (task.buffers[i].tensor.dtype) result.elements += (double)tw_tensor_count(&task.buffers[i].tensor);
    }
    tw_arena_free(&arena);
    return result;
}

/* The longest extent that is not yet zero, or NULL. Ones cannot be halved. */
static int64_t *longest_of(const tw_schema *schema, flags *untried) {
    int64_t *longest = NULL;
    for (int i = 0; i < schema->parameter_count; i++) {
        tw_value *value = &untried->values[i];
        bool is_axis = schema->parameters[i].kind == TW_AXIS || schema->parameters[i].kind == TW_AXES;
        for (int j = 0; is_axis && value->is_set && j < tw_max(value->count, 1); j++)
            if (value->list[j] > (longest ? *longest : 1)) longest = &value->list[j];
    }
    return longest;
}

/* A plan for a range may take an instance only at smaller sizes, so the first tries need not be served. */
static bool halve_one(const search *it, attempt *best) {
    flags untried = best->given;
    for (int64_t *extent; (extent = longest_of(it->schema, &untried)); *extent = 0) {
        flags halved = best->given;
        *(int64_t *)((char *)&halved + ((char *)extent - (char *)&untried)) = (*extent + 1) / 2;
        const attempt next = try_flags(it, &halved);
        if (next.elements <= 0 || next.is_served < best->is_served) continue;
        *best = next;
        return true;
    }
    return false;
}

bool tw_miniature_of(tw_arena *arena, const tw_statement *statement, const tw_target *target, const char *instance,
                     tw_miniature *small) {
    const search it = {statement->schema, target, instance};
    flags given = {0};
    tw_statement_flags(statement, given.values);
    for (int i = 0; i < it.schema->parameter_count; i++) {
        given.values[i].min = (tw_size){0};
        if (it.schema->parameters[i].kind == TW_EXPRESSION) given.values[i] = (tw_value){0};
    }
    attempt best = try_flags(&it, &given);
    while ((!best.is_served || best.elements > enough_elements) && halve_one(&it, &best)) continue;
    return best.is_served && best.elements <= most_elements && build(arena, it.schema, &best.given, small) == TW_OK;
}
