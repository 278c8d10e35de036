#include "schema/task.h"

#include <string.h>

_Static_assert((int)TW_MAX_BUFFERS >= TW_MAX_TENSORS + TW_MAX_OPERANDS, "a call holds every tensor and operand");

/* ---- Ranges ---- */

static bool has_axis(const tw_statement *statement, int parameter) {
    return statement->values[parameter].is_set && statement->values[parameter].count > 0;
}

/* Whether the parameter's axis is there, and no later one takes its variable. */
static bool is_variable(const tw_statement *statement, int parameter) {
    const tw_parameter *all = statement->schema->parameters;
    if (!all[parameter].range.name || !has_axis(statement, parameter)) return false;
    for (int later = parameter + 1; later < statement->schema->parameter_count; later++)
        if (all[later].range.name && all[later].range.variable == all[parameter].range.variable &&
            has_axis(statement, later))
            return false;
    return true;
}

static tw_status declare_range(tw_task *task, int parameter) {
    const tw_statement *statement = task->statement;
    const tw_range *range = &statement->schema->parameters[parameter].range;
    tw_size min = *(const tw_size *)((const char *)statement->problem + range->min_offset);
    long long max = statement->values[parameter].integer, least = min.is_set ? min.value : max;
    if (!min.is_set && min.value)
        return tw_fail(TW_INVALID_ARGUMENT, "min_%s has the value %lld, but is_set is false", range->name,
                       (long long)min.value);
    if (min.is_set && !has_axis(statement, parameter))
        return tw_fail(TW_INVALID_ARGUMENT, "min_%s is set, but the tensors have no %s axis", range->name, range->name);
    if (least < 0 || least > max)
        return tw_fail(TW_INVALID_ARGUMENT, "min_%s is %lld, but must be from 0 to the tensors' %lld", range->name,
                       least, max);
    if (is_variable(statement, parameter))
        task->variables[range->variable] = (tw_variable){range->name, least, max};
    else if (statement->schema->parameters[parameter].kind == TW_AXES && !has_axis(statement, parameter))
        task->variables[range->variable] = (tw_variable){range->name, 1, 1}; /* no axes are as one of extent 1 */
    else if (least < max)
        return tw_fail(TW_INVALID_ARGUMENT, "min_%s is %lld, but in this problem the %s is fixed", range->name, least,
                       range->name);
    return TW_OK;
}

/* NULL unless a run chooses the extent. */
static tw_term variable_term(const tw_task *task, struct tw_named_axis axis) {
    if (axis.parameter < 0 || axis.index > 0 || !is_variable(task->statement, axis.parameter)) return NULL;
    int number = task->statement->schema->parameters[axis.parameter].range.variable;
    tw_term term = tw_term_variable(task->arena, number, task->variables[number].min, task->variables[number].max);
    return axis.plus ? tw_term_add(task->arena, term, tw_term_constant(task->arena, axis.plus)) : term;
}

tw_term tw_task_extent(const tw_task *task, int parameter) {
    tw_term variable = variable_term(task, (struct tw_named_axis){.parameter = parameter});
    return variable ? variable : tw_term_argument(task->arena, task->statement->values[parameter].integer);
}

/* ---- Buffers ---- */

static void declare_tensor(tw_task *task, int tensor) {
    const tw_tensor_rule *rule = &task->statement->schema->tensors[tensor];
    const tw_tensor *given = tw_tensor_in(task->statement, tensor);
    const tw_shape *shape = &task->statement->shapes[tensor];
    tw_buffer *buffer = &task->buffers[tensor];
    *buffer = (tw_buffer){rule->name, .is_output = rule->is_output, .may_be_output = rule->may_be_output};
    if (rule->is_weights) task->weights = buffer;
    if (!given->dtype) return;
    buffer->tensor = *given;
    for (int own = 0, axis = shape->rank - given->rank; own < given->rank; own++, axis++)
        if (given->extents[own] == shape->extents[axis])
            buffer->variables[own] = variable_term(task, shape->axes[axis]);
}

static tw_status declare_buffers(tw_task *task) {
    const tw_schema *schema = task->statement->schema;
    int count = tw_operand_count(task->statement);
    const tw_operand *operands = count ? *tw_operands_in(task->statement) : NULL;
    if (count < 0 || count > TW_MAX_OPERANDS)
        return tw_fail(TW_INVALID_ARGUMENT, "operand_count is %d; it must be from 0 to %d", count, TW_MAX_OPERANDS);
    if (count && !operands) return tw_fail(TW_INVALID_ARGUMENT, "operands is NULL, but operand_count is %d", count);
    task->buffers = TW_NEW(task->arena, tw_buffer, task->buffer_count = schema->tensor_count + count);
    if (!task->buffers) return task->arena->status;
    for (int i = 0; i < schema->tensor_count; i++) declare_tensor(task, i);
    for (int i = 0; i < count; i++) {
        if (!operands[i].name) return tw_fail(TW_INVALID_ARGUMENT, "operands[%d].name is NULL", i);
        task->buffers[schema->tensor_count + i].name = tw_arena_string(task->arena, operands[i].name);
    }
    return task->arena->status;
}

tw_status tw_schema_task(const tw_schema *schema, const void *problem, tw_task *task) {
    tw_statement *statement = TW_NEW(task->arena, tw_statement, 1);
    if (!statement) return task->arena->status;
    TW_TRY(tw_statement_import(task->arena, schema, problem, statement));
    TW_TRY(tw_statement_check(statement, 0));
    task->op = schema->op;
    task->statement = statement;
    task->family = schema->name;
    for (int i = 0; i < schema->parameter_count; i++)
        if (schema->parameters[i].range.name) TW_TRY(declare_range(task, i));
    TW_TRY(declare_buffers(task));
    TW_TRY(schema->prepare(statement, task));
    TW_TRY(task->arena->status);
    task->command = tw_statement_command(statement);
    return task->arena->status;
}

tw_access tw_task_access(const tw_task *task, int tensor) {
    const tw_tensor *given = &task->buffers[tensor].tensor;
    const tw_shape *shape = &task->statement->shapes[tensor];
    tw_tensor whole = {.dtype = given->dtype, .rank = shape->rank};
    tw_term variables[TW_MAX_RANK];
    for (int axis = 0, own = given->rank - shape->rank; axis < shape->rank; axis++, own++) {
        whole.extents[axis] = shape->extents[axis];
        whole.strides[axis] = own >= 0 && given->extents[own] == shape->extents[axis] ? given->strides[own] : 0;
        variables[axis] = variable_term(task, shape->axes[axis]);
    }
    return (tw_access){tw_tensor_view(task->arena, &whole, variables), given->dtype, {tensor, 0}, given->alignment};
}

void tw_task_explain(const tw_task *task, tw_text *text) {
    for (const tw_buffer *buffer = task->buffers; buffer < task->buffers + task->buffer_count; buffer++)
        if (buffer->tensor.dtype)
            tw_print(text, "%s: %s %s, strides %s\n", buffer->name, tw_dtype_name(buffer->tensor.dtype),
                     TW_SHAPE(&buffer->tensor), TW_STRIDES(&buffer->tensor));
}

/* ---- Expressions ---- */

static tw_status broadcast(const tw_operand *operand, const tw_buffer *subject, int vector_axis, tw_tensor *bound) {
    tw_tensor given = operand->tensor;
    TW_TRY(tw_tensor_check(operand->name, &given));
    const tw_tensor *whole = &subject->tensor;
    int first = given.rank == 1 ? vector_axis : whole->rank - given.rank;
    *bound = (tw_tensor){.dtype = given.dtype, .rank = whole->rank, .alignment = given.alignment};
    for (int axis = 0; axis < whole->rank; axis++) bound->extents[axis] = 1;

    bool fits = first >= 0;
    for (int i = 0; fits && i < given.rank; i++) {
        bool is_whole = given.extents[i] == whole->extents[first + i];
        fits = is_whole || given.extents[i] == 1;
        bound->extents[first + i] = given.extents[i];
        bound->strides[first + i] = is_whole ? given.strides[i] : 0;
    }
    if (fits) return TW_OK;
    if (given.rank == 1 && vector_axis >= 0 && vector_axis < whole->rank - 1)
        return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s; a rank-1 operand is per channel, and %s has %lld",
                       operand->name, TW_SHAPE(&given), subject->name, (long long)whole->extents[vector_axis]);
    return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s, which does not broadcast to %s's %s", operand->name,
                   TW_SHAPE(&given), subject->name, TW_SHAPE(whole));
}

static void declare_operand(tw_buffer *buffer, const tw_tensor *tensor, const tw_buffer *subject) {
    bool is_shared = buffer->tensor.dtype != TW_DTYPE_NONE; /* with another expression, whose axes may differ */
    *buffer = (tw_buffer){buffer->name, *tensor, .may_be_output = subject->is_output && !is_shared};
    for (int axis = 0; axis < tensor->rank && !is_shared; axis++)
        if (tensor->extents[axis] == subject->tensor.extents[axis]) buffer->variables[axis] = subject->variables[axis];
}

static tw_status declare_side_result(tw_buffer *buffer, const tw_operand *operand, const tw_buffer *subject,
                                     const tw_tensor *result, tw_tensor *bound) {
    tw_tensor given = operand->tensor;
    TW_TRY(tw_tensor_check_output(operand->name, &given));
    if (buffer->tensor.dtype)
        return tw_fail(TW_INVALID_ARGUMENT, "%s is assigned, but a prologue reads it", operand->name);
    if (!tw_dtype_is_float(given.dtype))
        return tw_fail(TW_INVALID_ARGUMENT, "%s is assigned, but is %s and not floating", operand->name,
                       tw_dtype_name(given.dtype));
    if (tw_tensor_count(&given) != tw_tensor_count(result))
        return tw_fail(TW_INVALID_ARGUMENT, "%s is assigned, so its shape %s must be that of %s, %s", operand->name,
                       TW_SHAPE(&given), subject->name, TW_SHAPE(result));
    declare_operand(buffer, bound, subject);
    buffer->is_output = true, buffer->may_be_output = false;
    return TW_OK;
}

tw_status tw_task_bind_expression(tw_task *task, int parameter, const tw_buffer *subject, int vector_axis,
                                  tw_bound_expression *bound) {
    const tw_statement *statement = task->statement;
    const tw_parameter *attribute = &statement->schema->parameters[parameter];
    const tw_operand *operands = *tw_operands_in(statement);
    int count = *tw_operand_count_in(statement);
    tw_status status = tw_expression_parse(task->arena, statement->values[parameter].text, attribute->subject, operands,
                                           count, &bound->expression);
    if (status != TW_OK) return tw_fail(status, "%s: %s", attribute->name, tw_last_error());
    if (tw_side_result_count(bound->expression) && !attribute->may_assign)
        return tw_fail(TW_INVALID_ARGUMENT, "%s: only the epilogue of a plain GEMM or a convolution may assign",
                       attribute->name);
    bound->operands = TW_NEW(task->arena, tw_tensor, count);
    for (int i = 0; bound->operands && i < count; i++) {
        tw_buffer *buffer = &task->buffers[statement->schema->tensor_count + i];
        const bool is_assigned = tw_expression_assigns(bound->expression, i);
        if (!operands[i].tensor.dtype || !(is_assigned || tw_expression_uses(bound->expression, i))) continue;
        TW_TRY(broadcast(&operands[i], subject, vector_axis, &bound->operands[i]));
        if (is_assigned)
            TW_TRY(declare_side_result(buffer, &operands[i], subject, &task->buffers[attribute->tensor].tensor,
                                       &bound->operands[i]));
        else
            declare_operand(buffer, &bound->operands[i], subject);
    }
    return task->arena->status;
}
