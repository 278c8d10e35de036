/* The C entry points of every operator. A run allocates nothing. */
#include "schema/task.h"

#include "device/device.h"
#include "schema/first_use.h"

#include <string.h>

typedef struct request {
    const tw_schema *schema;
    const void *problem;
} request;

static tw_status build_task(const void *context, tw_task *task) {
    const request *asked = context;
    return tw_schema_task(asked->schema, asked->problem, task);
}

tw_status tw_schema_plan(const tw_schema *schema, tw_device *device, const void *problem,
                         const tw_plan_options *options, tw_plan **plan) {
    TW_TRY(tw_plan_create(device, build_task, &(request){schema, problem}, options, plan));
    tw_status status = device->backend->run_aside ? tw_verify_first_use(device, *plan) : TW_OK;
    if (status != TW_OK) tw_plan_destroy(*plan), *plan = NULL;
    return status;
}

tw_status tw_schema_plan_for(const tw_schema *schema, tw_device *device, tw_target target, const void *problem,
                             const tw_plan_options *options, tw_plan **plan) {
    return tw_plan_create_for(device, target, build_task, &(request){schema, problem}, options, plan);
}

static tw_status read_size(const tw_task *task, int parameter, const char *args, tw_call *call) {
    const tw_range *range = &task->statement->schema->parameters[parameter].range;
    const tw_value *planned = &task->statement->values[parameter];
    tw_size size;
    memcpy(&size, args + range->size_offset, sizeof size);
    if (!size.is_set && size.value)
        return tw_fail(TW_INVALID_ARGUMENT, "args.%s has the value %lld, but is_set is false", range->name,
                       (long long)size.value);
    if (task->variables[range->variable].name == range->name) {
        call->variables[range->variable] = size.is_set ? size.value : task->variables[range->variable].max;
        return TW_OK;
    }
    if (!size.is_set || (planned->is_set && size.value == planned->integer)) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "%s is %lld, but a run of this problem cannot choose it", range->name,
                   (long long)size.value);
}

static tw_status read_args(const tw_task *task, const void *theirs, tw_call *call) {
    const tw_schema *schema = task->statement->schema;
    _Alignas(max_align_t) char args[TW_MAX_ARGS_BYTES];
    TW_TRY(tw_import_struct("args", args, schema->args_size, schema->least_args_size, theirs));
    memcpy((void *)&call->workspace, args + schema->workspace_offset, sizeof call->workspace);
    memcpy(&call->workspace_size, args + schema->workspace_size_offset, sizeof call->workspace_size);
    for (int i = 0; i < schema->tensor_count; i++)
        memcpy((void *)&call->buffers[i], args + schema->tensors[i].pointer_offset, sizeof(void *));
    for (int i = 0; i < schema->parameter_count; i++)
        if (schema->parameters[i].range.name) TW_TRY(read_size(task, i, args, call));

    int count = task->buffer_count - schema->tensor_count;
    const tw_operand_value *operands = NULL;
    if (count) memcpy((void *)&operands, args + schema->operands_values, sizeof(void *));
    if (count && !operands) return tw_fail(TW_INVALID_ARGUMENT, "args.operands is NULL, but the problem has %d", count);
    for (int i = 0; i < count; i++) {
        if (task->buffers[schema->tensor_count + i].tensor.dtype)
            call->buffers[schema->tensor_count + i] = (void *)operands[i].data;
        else
            call->scalars[i] = operands[i].scalar;
    }
    return TW_OK;
}

tw_status tw_schema_run(const tw_schema *schema, const tw_plan *plan, const void *args, void *stream) {
    const tw_task *task = NULL;
    tw_call call = {.stream = stream};
    TW_TRY(tw_plan_task(plan, schema->op, &task));
    TW_TRY(read_args(task, args, &call));
    return tw_plan_run(plan, &call);
}

static tw_status reference(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    TW_TRY(tw_check_sizes(task, call));
    if (count == 0) return TW_OK;
    TW_REQUIRE(samples);
    const tw_buffer *output = &task->buffers[result];
    if (!output->tensor.dtype)
        return tw_fail(TW_INVALID_ARGUMENT, "there are samples of %s, which is absent", output->name);
    tw_tensor written = tw_buffer_tensor(output, call->variables);
    for (size_t i = 0; i < count; i++)
        if (samples[i].index < 0 || samples[i].index >= tw_tensor_count(&written))
            return tw_fail(TW_INVALID_ARGUMENT, "samples[%zu].index is %lld, which lies outside %s, of shape %s", i,
                           (long long)samples[i].index, output->name, TW_SHAPE(&written));
    const tw_schema *schema = task->statement->schema;
    for (int i = 0; i < task->buffer_count; i++) { /* the schema's tensors, and then the expressions' operands */
        const tw_buffer *buffer = &task->buffers[i];
        tw_tensor read = tw_buffer_tensor(buffer, call->variables);
        bool is_read = !buffer->is_output || i >= schema->tensor_count || schema->tensors[i].is_updated;
        if (is_read && read.dtype && tw_tensor_count(&read) && !call->buffers[i])
            return tw_fail(TW_INVALID_ARGUMENT, "%s is NULL", buffer->name);
    }
    return schema->reference(task, call, result, samples, count);
}

tw_status tw_schema_reference(const tw_schema *schema, const void *problem, const void *args, int result,
                              tw_sample *samples, size_t count) {
    tw_arena arena = {0};
    tw_task task = {.arena = &arena};
    tw_call call = {0};
    tw_status status = tw_schema_task(schema, problem, &task);
    if (status == TW_OK) status = read_args(&task, args, &call);
    if (status == TW_OK) status = reference(&task, &call, result, samples, count);
    tw_arena_free(&arena);
    return status;
}

void tw_statement_args(const tw_statement *statement, const tw_call *call, tw_any_args *args) {
    const tw_schema *schema = statement->schema;
    memset(args->bytes, 0, schema->args_size);
    memcpy(args->bytes, &schema->args_size, sizeof(size_t));
    memcpy(args->bytes + schema->workspace_offset, (const void *)&call->workspace, sizeof call->workspace);
    memcpy(args->bytes + schema->workspace_size_offset, &call->workspace_size, sizeof call->workspace_size);
    for (int i = 0; i < schema->tensor_count; i++)
        memcpy(args->bytes + schema->tensors[i].pointer_offset, (const void *)&call->buffers[i], sizeof(void *));
    if (!tw_operand_count(statement)) return;
    const tw_operand_value *operands = args->operands;
    memcpy(args->bytes + schema->operands_values, (const void *)&operands, sizeof(void *));
    for (int i = 0; i < tw_operand_count(statement); i++) {
        const void *data = call->buffers[schema->tensor_count + i];
        args->operands[i] = data ? (tw_operand_value){.data = data} : (tw_operand_value){.scalar = call->scalars[i]};
    }
}

void tw_args_set_size(tw_any_args *args, const tw_range *range, int64_t size) {
    memcpy(args->bytes + range->size_offset, &(tw_size){size, true}, sizeof(tw_size));
}
