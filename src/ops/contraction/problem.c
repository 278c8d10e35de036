#include "ops/contraction/problem.h"

#include "view/emit.h"

#include <math.h>
#include <string.h>

const char *const tw_precisions[] = {"default", "tf32", NULL};

void tw_product_derive(tw_value *types) {
    tw_dtype input = (tw_dtype)types[TW_IN_TYPE].integer;
    if (!types[TW_OUT_TYPE].is_set)
        types[TW_OUT_TYPE] = tw_integer_value(input == TW_I8 ? TW_I32 : tw_dtype_is_fp8(input) ? TW_BF16 : input);
}

tw_precision tw_product_arrange(const tw_value *types) {
    const char *name = types[TW_IN_TYPE].text;
    return name && strcmp(name, "tf32") == 0 ? TW_PRECISION_TF32 : TW_PRECISION_DEFAULT;
}

void tw_product_spell(tw_value *types) {
    tw_dtype input = (tw_dtype)types[TW_IN_TYPE].integer;
    if (types[TW_PRECISION].integer == TW_PRECISION_TF32) types[TW_IN_TYPE].text = "tf32";
    types[TW_OUT_TYPE].is_set = types[TW_OUT_TYPE].integer != input || tw_dtype_size(input) == 1;
}

/* Sums come out near 1, where activations bend. One-byte types lack the range for that. */
void tw_product_workload(const tw_statement *statement, double depth, tw_workload *work) {
    if (tw_dtype_size(tw_tensor_in(statement, TW_SIDE_B)->dtype) > 1)
        work->fills[TW_SIDE_B].spread = 1 / sqrt(fmax(depth, 1));
    work->fills[TW_SIDE_OUT].cost = depth;
    work->flops = 2 * depth * (double)tw_tensor_count(tw_tensor_in(statement, TW_SIDE_OUT));
}

static tw_status check_types(const tw_problem *problem) {
    const tw_side *a = &problem->sides[TW_SIDE_A], *b = &problem->sides[TW_SIDE_B];
    tw_dtype input = a->tensor.dtype, other = b->tensor.dtype, output = problem->sides[TW_SIDE_OUT].tensor.dtype;
    if (input != other && !(tw_dtype_is_fp8(input) && tw_dtype_is_fp8(other)))
        return tw_fail(TW_INVALID_ARGUMENT, "%s is %s and %s is %s; they must have one dtype, or both be fp8", a->name,
                       tw_dtype_name(input), b->name, tw_dtype_name(other));
    if (!tw_dtype_is_float(output) && (input != TW_I8 || output == TW_I64))
        return tw_fail(TW_INVALID_ARGUMENT, "out is %s; for %s inputs it must be %sof a floating dtype",
                       tw_dtype_name(output), tw_dtype_name(input), input == TW_I8 ? "i32, i8 or " : "");
    if (problem->precision == TW_PRECISION_TF32 && input != TW_F32)
        return tw_fail(TW_INVALID_ARGUMENT, "precision is tf32, but %s is %s; tf32 needs f32 inputs", a->name,
                       tw_dtype_name(input));
    return TW_OK;
}

tw_term tw_if_varying(tw_term extent) {
    int64_t least = 0, most = 0;
    if (extent) tw_term_bounds(extent, &least, &most);
    return least < most ? extent : NULL;
}

tw_status tw_problem_open(const tw_task *task, tw_precision precision, tw_problem *problem) {
    int tensors = task->statement->schema->tensor_count;
    *problem = (tw_problem){task->arena, .first_operand = tensors, task->buffer_count - tensors, precision};
    for (int i = 0; i < TW_SIDE_COUNT; i++) {
        const tw_buffer *buffer = &task->buffers[i];
        tw_side *side = &problem->sides[i];
        *side = (tw_side){buffer->name, buffer->tensor, .address.buffer = i};
        for (int axis = 0; axis < buffer->tensor.rank; axis++)
            side->variables[axis] = tw_if_varying(buffer->variables[axis]);
    }
    return check_types(problem);
}

tw_status tw_problem_bind(tw_problem *problem, tw_task *task, int first, const int *vector_axes) {
    for (int i = 0; i < TW_SIDE_COUNT; i++) {
        tw_side *side = &problem->sides[i];
        tw_buffer subject = {side->name, side->tensor, .is_output = i == TW_SIDE_OUT};
        if (!subject.is_output && !task->statement->values[first + i].is_set) continue;
        for (int axis = side->tensor.rank - 1, own = task->buffers[i].tensor.rank - 1; own >= 0; axis--, own--)
            subject.variables[axis] = task->buffers[i].variables[own]; /* a grouped GEMM's side has one axis more */
        tw_bound_expression bound;
        TW_TRY(tw_task_bind_expression(task, first + i, &subject, vector_axes[i], &bound));
        if (!subject.is_output && tw_expression_is_identity(bound.expression)) continue;
        side->expression = bound.expression;
        side->operands = bound.operands;
    }
    return TW_OK;
}
