/* Any numbers in the fields of a problem: planning gives a plan or a message, on the CPU and for GPUs. */
#include "devices.h"
#include "ops/registry.h"
#include "schema/task.h"

#include <math.h>

typedef struct source {
    const uint8_t *next, *end;
} source;

static int take_byte(source *bytes) { return bytes->next < bytes->end ? *bytes->next++ : 0; }

/* Mostly small, so that shapes often agree; else next to a power of two, of either sign. */
static int64_t take_number(source *bytes) {
    int first = take_byte(bytes);
    if (first < 128) return first % 8;
    uint64_t magnitude = ((uint64_t)1 << first % 64) + (uint64_t)(take_byte(bytes) % 3) - 1;
    return (int64_t)(first & 64 ? 0 - magnitude : magnitude);
}

static tw_size take_size(source *bytes) {
    return take_byte(bytes) & 1 ? (tw_size){take_number(bytes), true} : (tw_size){0};
}

static tw_tensor take_tensor(source *bytes) {
    int form = take_byte(bytes);
    tw_tensor tensor = {.dtype = (tw_dtype)(take_byte(bytes) % 12), .rank = take_byte(bytes) % 11 - 1};
    uint64_t packed = 1;
    for (int axis = tensor.rank - 1; axis >= 0 && axis < TW_MAX_RANK; axis--) {
        tensor.extents[axis] = take_number(bytes);
        tensor.strides[axis] = form & 1 ? take_number(bytes) : (int64_t)packed;
        packed *= (uint64_t)tensor.extents[axis];
    }
    if (form & 2) tensor.alignment = take_number(bytes);
    return tensor;
}

static void take_attribute(source *bytes, const tw_parameter *parameter, tw_statement *statement) {
    char *member = (char *)statement->problem + parameter->member.offset;
    const size_t size = parameter->member.size;
    switch (parameter->kind) {
    case TW_SWITCH: *(bool *)member = take_byte(bytes) & 1; break;
    case TW_NUMBER: *(double *)member = take_byte(bytes) == 255 ? NAN : (double)take_number(bytes) / 4; break;
    case TW_EXPRESSION: {
        tw_text text = {.arena = statement->arena};
        if (take_byte(bytes) & 1) tw_print(&text, "%s + t", parameter->subject);
        *(const char **)member = text.bytes;
        break;
    }
    case TW_ORDER: {
        int32_t *axes = *(int32_t **)member = TW_NEW(statement->arena, int32_t, TW_MAX_RANK);
        for (int i = 0; i < TW_MAX_RANK; i++) axes[i] = (int32_t)take_number(bytes);
        break;
    }
    default:
        if (size == sizeof(int32_t))
            *(int32_t *)member = (int32_t)take_number(bytes);
        else if (size == sizeof(tw_size) && parameter->kind == TW_INTEGER)
            *(tw_size *)member = take_size(bytes);
        else
            for (size_t i = 0; i < size / sizeof(int64_t); i++) ((int64_t *)member)[i] = take_number(bytes);
    }
}

/* A tensor is drawn, is as an earlier one, or if it is a result is what the schema makes it, so that some problems are
 * sound. Returns those last. */
static uint32_t take_problem(source *bytes, tw_statement *statement, tw_operand *operand) {
    const tw_schema *schema = statement->schema;
    uint32_t new_results = 0;
    for (int i = 0; i < schema->tensor_count; i++) {
        const int form = take_byte(bytes);
        if (schema->tensors[i].is_optional && form % 2 == 0) continue;
        if (schema->tensors[i].is_output && form < 128)
            new_results |= 1U << i;
        else
            *tw_tensor_in(statement, i) = i && form & 2 ? *tw_tensor_in(statement, form / 4 % i) : take_tensor(bytes);
    }
    for (const tw_parameter *each = schema->parameters; each < schema->parameters + schema->parameter_count; each++) {
        if (each->member.size) take_attribute(bytes, each, statement);
        if (each->range.name) *(tw_size *)((char *)statement->problem + each->range.min_offset) = take_size(bytes);
    }
    *operand = (tw_operand){"t", take_tensor(bytes)};
    if (schema->operands_offset) *tw_operands_in(statement) = operand, *tw_operand_count_in(statement) = 1;
    return new_results;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    source bytes = {data, data + size};
    const tw_schema *schema = tw_schemas[take_byte(&bytes) % TW_SCHEMA_COUNT];
    tw_device *device = pick_device((size_t)take_byte(&bytes));
    tw_arena arena = {0};
    tw_statement statement;
    tw_operand operand;
    REQUIRE(tw_statement_open(&arena, schema, &statement) == TW_OK);
    const uint32_t new_results = take_problem(&bytes, &statement, &operand);
    tw_plan *plan = NULL;
    tw_status status = new_results ? tw_statement_check(&statement, new_results) : TW_OK;
    if (status == TW_OK) status = tw_schema_plan(schema, device, statement.problem, &uncompiled, &plan);
    REQUIRE(status == TW_OK ? plan != NULL : !plan && *tw_last_error());
    tw_plan_destroy(plan);
    tw_arena_free(&arena);
    return 0;
}
