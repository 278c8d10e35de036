#include "ops/contraction/problem.h"

#include <inttypes.h>
#include <string.h>

static tw_status check_types(const tw_problem *problem) {
    const tw_side *a = &problem->sides[TW_SIDE_A], *b = &problem->sides[TW_SIDE_B];
    tw_dtype input = a->tensor.dtype, other = b->tensor.dtype, output = problem->sides[TW_SIDE_OUT].tensor.dtype;
    if (input != other && !(tw_dtype_is_fp8(input) && tw_dtype_is_fp8(other)))
        return tw_fail(TW_INVALID_ARGUMENT, "%s is %s and %s is %s; they must have one dtype, or both be fp8", a->name,
                       tw_dtype_name(input), b->name, tw_dtype_name(other));
    if (!tw_dtype_is_float(input) && input != TW_I8)
        return tw_fail(TW_INVALID_ARGUMENT, "%s is %s; inputs must be i8 or of a floating dtype", a->name,
                       tw_dtype_name(input));
    if (!tw_dtype_is_float(output) && (input != TW_I8 || output == TW_I64))
        return tw_fail(TW_INVALID_ARGUMENT, "out is %s; for %s inputs it must be %sof a floating dtype",
                       tw_dtype_name(output), tw_dtype_name(input), input == TW_I8 ? "i32, i8 or " : "");
    if (problem->precision != TW_PRECISION_DEFAULT && problem->precision != TW_PRECISION_TF32)
        return tw_fail(TW_INVALID_ARGUMENT, "precision is %d, which is no tw_precision", (int)problem->precision);
    if (problem->precision == TW_PRECISION_TF32 && input != TW_F32)
        return tw_fail(TW_INVALID_ARGUMENT, "precision is tf32, but %s is %s; tf32 needs f32 inputs", a->name,
                       tw_dtype_name(input));
    return TW_OK;
}

tw_status tw_problem_check(tw_problem *problem) {
    for (int i = 0; i < TW_SIDE_COUNT; i++) {
        tw_side *side = &problem->sides[i];
        side->address.buffer = i;
        TW_TRY((i == TW_SIDE_OUT ? tw_tensor_check_output : tw_tensor_check)(side->name, &side->tensor));
    }
    TW_TRY(check_types(problem));
    if (problem->operand_count < 0 || problem->operand_count > TW_MAX_OPERANDS)
        return tw_fail(TW_INVALID_ARGUMENT, "operand_count is %d; it must be from 0 to %d", problem->operand_count,
                       TW_MAX_OPERANDS);
    if (problem->operand_count && !problem->operands)
        return tw_fail(TW_INVALID_ARGUMENT, "operands is NULL, but operand_count is %d", problem->operand_count);
    return TW_OK;
}

static tw_status bind_operand(const tw_side *side, const tw_operand *operand, int vector_axis, tw_tensor *bound) {
    tw_tensor given = operand->tensor;
    TW_TRY(tw_tensor_check(operand->name, &given));
    const tw_tensor *whole = &side->tensor;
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
    if (given.rank == 1 && vector_axis < whole->rank - 1)
        return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s; a rank-1 operand is per channel, and %s has %" PRId64,
                       operand->name, TW_SHAPE(&given), side->name, whole->extents[vector_axis]);
    return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s, which does not broadcast to %s's %s", operand->name,
                   TW_SHAPE(&given), side->name, TW_SHAPE(whole));
}

tw_status tw_problem_bind(tw_problem *problem, int side, const char *source, int vector_axis) {
    tw_side *bound = &problem->sides[side];
    bool is_input = side != TW_SIDE_OUT;
    if (is_input && !source) return TW_OK;
    tw_status status = tw_expression_parse(problem->arena, source, is_input ? bound->name : "acc", problem->operands,
                                           problem->operand_count, &bound->expression);
    if (status != TW_OK)
        return tw_fail(status, "%s%s: %s", is_input ? "prologue_" : "epilogue", is_input ? bound->name : "",
                       tw_last_error());
    if (is_input && tw_expression_is_identity(bound->expression)) {
        bound->expression = NULL;
        return TW_OK;
    }
    bound->operands = TW_NEW(problem->arena, tw_tensor, problem->operand_count);
    if (!bound->operands) return TW_OUT_OF_MEMORY;
    for (int i = 0; i < problem->operand_count; i++)
        if (problem->operands[i].tensor.dtype != TW_DTYPE_NONE && tw_expression_uses(bound->expression, i))
            TW_TRY(bind_operand(bound, &problem->operands[i], vector_axis, &bound->operands[i]));
    return TW_OK;
}

tw_status tw_problem_range(tw_problem *problem, int variable, const char *name, tw_size min, int64_t max,
                           tw_term *term) {
    if (min.is_set && (min.value < 0 || min.value > max))
        return tw_fail(TW_INVALID_ARGUMENT, "min_%s is %" PRId64 "; it must be from 0 to the tensors' %" PRId64, name,
                       min.value, max);
    if (!min.is_set && min.value)
        return tw_fail(TW_INVALID_ARGUMENT, "min_%s has the value %" PRId64 ", but is_set is false", name, min.value);
    problem->variables[variable] = (tw_variable){name, min.is_set ? min.value : max, max};
    *term = min.is_set && min.value < max ? tw_term_variable(problem->arena, variable, min.value, max) : NULL;
    return problem->arena->status;
}

static void declare_operands(const tw_problem *problem, const tw_side *side, bool is_output, tw_buffer *buffers) {
    for (int i = 0; side->operands && i < problem->operand_count; i++) {
        const tw_tensor *tensor = &side->operands[i];
        if (tensor->dtype == TW_DTYPE_NONE) continue;
        bool is_shared = buffers[i].tensor.dtype != TW_DTYPE_NONE; /* with another side, whose axes differ */
        buffers[i] = (tw_buffer){.name = buffers[i].name, .tensor = *tensor, .may_be_output = is_output && !is_shared};
        for (int axis = 0; axis < tensor->rank && !is_shared; axis++)
            if (tensor->extents[axis] == side->tensor.extents[axis]) buffers[i].variables[axis] = side->variables[axis];
    }
}

tw_status tw_problem_declare(const tw_problem *problem, tw_task *task) {
    task->buffer_count = TW_FIRST_OPERAND + problem->operand_count;
    task->buffers = TW_NEW(task->arena, tw_buffer, task->buffer_count);
    if (!task->buffers) return TW_OUT_OF_MEMORY;
    for (int i = 0; i < problem->operand_count; i++)
        task->buffers[TW_FIRST_OPERAND + i].name = tw_arena_string(task->arena, problem->operands[i].name);
    for (int i = 0; i < TW_SIDE_COUNT; i++) {
        const tw_side *side = &problem->sides[i];
        task->buffers[i] = (tw_buffer){.name = side->name, .tensor = side->tensor, .is_output = i == TW_SIDE_OUT};
        memcpy(task->buffers[i].variables, side->variables, sizeof side->variables);
        declare_operands(problem, side, i == TW_SIDE_OUT, task->buffers + TW_FIRST_OPERAND);
    }
    task->buffers[TW_GROUP_OFFSETS] = (tw_buffer){.name = "group_offsets", .tensor = problem->group_offsets};
    if (problem->group_offsets.dtype) task->buffers[TW_SIDE_OUT].tensor.extents[0] = 1; /* the groups share it */
    task->weights = &task->buffers[TW_SIDE_B];
    memcpy(task->variables, problem->variables, sizeof task->variables);
    return task->arena->status;
}

tw_status tw_problem_call(const tw_task *task, const tw_problem_args *args, tw_call *call) {
    *call = (tw_call){.workspace = args->workspace, .workspace_size = args->workspace_size};
    for (int i = 0; i < TW_SIDE_COUNT; i++) call->buffers[i] = (void *)args->tensors[i];
    call->buffers[TW_GROUP_OFFSETS] = (void *)args->group_offsets;
    int operand_count = task->buffer_count - TW_FIRST_OPERAND;
    if (operand_count && !args->operands)
        return tw_fail(TW_INVALID_ARGUMENT, "args.operands is NULL, but the problem has %d", operand_count);
    for (int i = 0; i < operand_count; i++) {
        if (task->buffers[TW_FIRST_OPERAND + i].tensor.dtype == TW_DTYPE_NONE)
            call->scalars[i] = args->operands[i].scalar;
        else
            call->buffers[TW_FIRST_OPERAND + i] = (void *)args->operands[i].data;
    }
    for (int i = 0; i < TW_MAX_VARIABLES; i++) {
        tw_size size = args->sizes[i];
        if (!size.is_set && size.value)
            return tw_fail(TW_INVALID_ARGUMENT, "args.%s has the value %" PRId64 ", but is_set is false",
                           task->variables[i].name, size.value);
        call->variables[i] = size.is_set ? size.value : task->variables[i].max;
    }
    return TW_OK;
}
