/* Checking a linear layer's tensors against each other, and seeing each as a stack of matrices. */
#include "ops/linear/linear.h"

#include <string.h>

static const tw_buffer *buffer_of(const tw_linear *linear, int buffer) { return &linear->task->buffers[buffer]; }

/* ---- Types ---- */

static tw_status check_presence(const tw_linear *linear) {
    if (tw_linear_has(linear, TW_LINEAR_GATE_SCALES) ==
        (tw_linear_has(linear, TW_LINEAR_GATE) && tw_linear_has(linear, TW_LINEAR_B_SCALES)))
        return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "gate_scales must be there if, and only if, gate and b_scales are");
}

static tw_status check_types(const tw_linear *linear) {
    const tw_dtype a = buffer_of(linear, TW_LINEAR_A)->tensor.dtype, b = buffer_of(linear, TW_LINEAR_B)->tensor.dtype;
    const tw_dtype gate = buffer_of(linear, TW_LINEAR_GATE)->tensor.dtype;
    const char *a_name = tw_dtype_name(a), *b_name = tw_dtype_name(b);
    if (gate && gate != b)
        return tw_fail(TW_INVALID_ARGUMENT, "gate is %s, but must have b's dtype, %s", tw_dtype_name(gate), b_name);
    if (tw_linear_is_scaled(linear) && !tw_dtype_is_fp8(a))
        return tw_fail(TW_INVALID_ARGUMENT, "a is %s, but block scales are for fp8; others are an epilogue's operands",
                       a_name);
    if (!linear->packing.format) {
        if (tw_linear_has(linear, TW_LINEAR_COLUMNS))
            return tw_fail(TW_INVALID_ARGUMENT, "a_columns is for packed weights, and b is not packed");
        if (a == b || (tw_dtype_is_fp8(a) && tw_dtype_is_fp8(b))) return TW_OK;
        return tw_fail(TW_INVALID_ARGUMENT, "a is %s and b is %s; unless b is packed, they have one dtype, or both fp8",
                       a_name, b_name);
    }
    if (a != TW_F16 && a != TW_BF16)
        return tw_fail(TW_INVALID_ARGUMENT, "a is %s, but packed weights are for f16 and bf16", a_name);
    if (b != TW_I32) return tw_fail(TW_INVALID_ARGUMENT, "b is %s, but packed weights are i32", b_name);
    for (int i = TW_LINEAR_B; i <= TW_LINEAR_GATE; i++) {
        const tw_tensor *packed = &buffer_of(linear, i)->tensor;
        if (packed->dtype && packed->rank && tw_tensor_count(packed) && packed->strides[packed->rank - 1] != 1)
            return tw_fail(TW_INVALID_ARGUMENT, "%s has strides %s, but the last of packed weights is 1",
                           buffer_of(linear, i)->name, TW_STRIDES(packed));
    }
    if (linear->packing.group >= TW_LEAST_GROUP) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "group_size must be a multiple of %d", TW_LEAST_GROUP);
}

/* ---- Stacks ---- */

/* `whole` has the batch axes, and then the extents that the tensor's last two must have, or -1 for any. */
static tw_status make_stack(tw_linear *linear, int buffer, const int64_t *whole, bool transposes) {
    const tw_buffer *given = buffer_of(linear, buffer);
    const tw_tensor *tensor = &given->tensor;
    const int rank = linear->batch_axes + 2;
    if (!tensor->dtype) return TW_OK;
    tw_stack stack = {.tensor = {tensor->dtype, rank, .alignment = tensor->alignment}};
    bool fits = tensor->rank >= 2 && tensor->rank <= rank;
    for (int axis = 0, own = tensor->rank - rank; fits && axis < rank; axis++, own++) {
        const int64_t extent = own < 0 ? 1 : tensor->extents[own];
        const bool is_batch = axis < rank - 2;
        const int to = transposes && !is_batch ? 2 * rank - 3 - axis : axis;
        fits = extent == whole[axis] || (is_batch ? extent == 1 : whole[axis] < 0);
        stack.tensor.extents[to] = is_batch ? whole[axis] : extent;
        stack.tensor.strides[to] = extent != 1 ? tensor->strides[own] : to == rank - 1;
    }
    if (fits) stack.rows = given->variables[tensor->rank - 2];
    linear->stacks[buffer] = stack;
    if (fits) return TW_OK;
    if (buffer == TW_LINEAR_A)
        return tw_fail(TW_INVALID_ARGUMENT, "a has shape %s, whose batch axes do not broadcast to out's",
                       TW_SHAPE(tensor));
    if (whole[rank - 1] < 0)
        return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s, but must have its operand's axes, and a value to a block",
                       given->name, TW_SHAPE(tensor));
    return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s, but %sweights of k = %lld and n = %lld have %s%s",
                   given->name, TW_SHAPE(tensor), linear->packing.format ? "in this format and group_size, " : "",
                   (long long)linear->k, (long long)linear->n, TW_TUPLE(2, whole + rank - 2),
                   tensor->rank > 2 ? ", after axes that broadcast to the batch or the groups" : "");
}

/* Zero if no block suggests itself. */
static int64_t usual_block(int64_t extent, int64_t count) {
    if (count <= 1) return tw_max(extent, 1);
    for (int64_t block = 1; block < extent; block *= 2)
        if (tw_ceil_div(extent, block) == count) return block;
    return extent % count ? 0 : extent / count;
}

/* `extents` and `block` are in the order of the operand's own axes. */
static tw_status fit_blocks(tw_linear *linear, int buffer, const int64_t *extents, int64_t *block) {
    const tw_buffer *given = buffer_of(linear, buffer);
    const bool is_a = buffer == TW_LINEAR_A_SCALES;
    if (!given->tensor.dtype) return TW_OK;
    for (int i = 0; i < 2; i++) {
        const int64_t count = given->tensor.extents[given->tensor.rank - 2 + i];
        const bool is_given = block[i];
        if (!is_given) block[i] = usual_block(extents[i], count);
        linear->stacks[buffer].block[is_a ? i : 1 - i] = block[i];
        if (block[i] && (count == tw_ceil_div(extents[i], block[i]) || (count == 1 && !extents[i]))) continue;
        return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s, but %s %s cut %s's last axes %s into so many",
                       given->name, TW_SHAPE(&given->tensor),
                       is_given ? "blocks of" : "no power of two, and no exact quotient, can",
                       is_given ? TW_TUPLE(2, block) : "evenly", is_a ? "a" : "b", TW_TUPLE(2, extents));
    }
    return TW_OK;
}

/* With a range of rows, a run has only their scales. A block's rows then cannot be told from the largest shapes. */
static tw_status follow_rows(tw_linear *linear, tw_task *task, bool is_given) {
    tw_stack *scales = &linear->stacks[TW_LINEAR_A_SCALES];
    tw_buffer *buffer = &task->buffers[TW_LINEAR_A_SCALES];
    tw_term rows = linear->stacks[TW_LINEAR_A].rows;
    if (!scales->tensor.dtype || !rows || tw_stack_rows(scales, NULL) == 1) return TW_OK;
    if (!is_given && scales->block[0] > 1)
        return tw_fail(TW_INVALID_ARGUMENT, "a's rows are a range and share their scales, so a_block must be set");
    scales->rows = buffer->variables[buffer->tensor.rank - 2] =
        tw_term_ceil_div(task->arena, rows, tw_term_constant(task->arena, scales->block[0]));
    return TW_OK;
}

static tw_status stack_inputs(tw_linear *linear, tw_task *task, int64_t *whole, int64_t blocks[2][2]) {
    const tw_tensor *a = &buffer_of(linear, TW_LINEAR_A)->tensor;
    const bool has_row_block = blocks[0][0];
    int64_t *last = whole + linear->batch_axes;
    last[0] = last[1] = -1;
    TW_TRY(make_stack(linear, TW_LINEAR_A, whole, false));
    TW_TRY(make_stack(linear, TW_LINEAR_OUT, whole, false));
    for (int i = TW_LINEAR_A_SCALES; i <= TW_LINEAR_GATE_SCALES; i++) {
        const bool is_a = i == TW_LINEAR_A_SCALES;
        TW_TRY(make_stack(linear, i, whole, !is_a));
        TW_TRY(
            fit_blocks(linear, i, is_a ? a->extents + a->rank - 2 : (int64_t[]){linear->k, linear->n}, blocks[!is_a]));
    }
    last[0] = linear->k, last[1] = linear->n;
    if (linear->packing.format) tw_packed_extents(linear->packing, tw_min(linear->k, INT32_MAX), linear->n, last);
    for (int i = TW_LINEAR_B; i <= TW_LINEAR_GATE; i++) TW_TRY(make_stack(linear, i, whole, !linear->packing.format));
    for (int i = TW_LINEAR_A; i <= TW_LINEAR_OUT; i++) {
        const tw_variable *range =
            &task->variables[i == TW_LINEAR_A && tw_linear_has(linear, TW_LINEAR_ROWS) ? TW_LINEAR_TOKENS
                                                                                       : TW_LINEAR_M];
        if (range->min == range->max) linear->stacks[i].rows = NULL;
    }
    return follow_rows(linear, task, has_row_block);
}

/* ---- The epilogue ---- */

static tw_status bind_epilogue(tw_linear *linear, tw_task *task, int parameter) {
    tw_statement statement = *task->statement;
    tw_linear_problem problem = *(const tw_linear_problem *)statement.problem;
    tw_value values[TW_MAX_PARAMETERS];
    tw_operand operands[TW_MAX_OPERANDS];
    const int count = linear->operand_count;
    const bool is_gated = tw_linear_has(linear, TW_LINEAR_GATE);
    statement.values = memcpy(values, statement.values, sizeof *values * (size_t)statement.schema->parameter_count);
    statement.problem = &problem;
    if (is_gated) {
        if (count == TW_MAX_OPERANDS) return tw_fail(TW_INVALID_ARGUMENT, "a gate takes the place of one operand");
        for (int i = 0; i < count; i++) {
            operands[i] = problem.operands[i];
            if (!strcmp(operands[i].name, "gate"))
                return tw_fail(TW_INVALID_ARGUMENT, "operands[%d] is named \"gate\", which is the gate's product", i);
        }
        operands[problem.operand_count++] = (tw_operand){.name = "gate"};
        problem.operands = operands;
        if (!problem.epilogue || !*problem.epilogue) values[parameter].text = "silu(gate) * acc";
    }
    const tw_stack *out = &linear->stacks[TW_LINEAR_OUT];
    tw_buffer subject = *buffer_of(linear, TW_LINEAR_OUT);
    if (tw_linear_has(linear, TW_LINEAR_OFFSETS))
        subject = (tw_buffer){"out", out->tensor, {NULL, out->rows}, .is_output = true};
    tw_task with_gate = *task;
    with_gate.statement = &statement;
    tw_bound_expression bound;
    TW_TRY(tw_task_bind_expression(&with_gate, parameter, &subject, subject.tensor.rank - 1, &bound));
    if (is_gated && !tw_expression_uses(bound.expression, count))
        return tw_fail(TW_INVALID_ARGUMENT, "there is a gate, but the epilogue does not use the name gate");
    linear->epilogue = bound.expression;
    for (int i = 0; i < count; i++) {
        const tw_tensor *tensor = &bound.operands[i];
        tw_stack *stack = &linear->stacks[TW_LINEAR_TENSORS + i];
        if (!tensor->dtype) continue;
        *stack = *out, stack->tensor.dtype = tensor->dtype, stack->tensor.alignment = tensor->alignment;
        for (int axis = 0, own = tensor->rank - out->tensor.rank; axis < out->tensor.rank; axis++, own++)
            stack->tensor.strides[axis] = own < 0 || tensor->extents[own] == 1 ? 0 : tensor->strides[own];
    }
    return TW_OK;
}

/* ---- Batches that share their weights are more rows of one product ---- */

static bool is_of_weights(int buffer) { return buffer < TW_LINEAR_OUT && buffer % TW_LINEAR_A_SCALES; }

static bool can_fold(const tw_linear *linear, int axis) {
    if (tw_linear_has(linear, TW_LINEAR_OFFSETS) || linear->stacks[TW_LINEAR_OUT].rows) return false;
    for (int i = 0; i < TW_LINEAR_TENSORS + linear->operand_count; i++) {
        const tw_stack *stack = &linear->stacks[i];
        const int64_t *strides = stack->tensor.strides, row = strides[linear->batch_axes];
        if (!stack->tensor.dtype || (!is_of_weights(i) && linear->m == 1)) continue;
        if (strides[axis] != (is_of_weights(i) ? 0 : row * linear->m)) return false;
        if (i == TW_LINEAR_A_SCALES && row && stack->block[0] > 1) return false;
    }
    return true;
}

static void fold_batches(tw_linear *linear) {
    const int row = linear->batch_axes;
    for (int axis = row - 1; axis >= 0 && linear->batches; axis--) {
        const int64_t count = linear->stacks[TW_LINEAR_OUT].tensor.extents[axis];
        if (count == 1) continue;
        if (!can_fold(linear, axis)) return;
        for (int i = 0; i < TW_LINEAR_TENSORS + linear->operand_count; i++) {
            tw_stack *stack = &linear->stacks[i];
            if (!is_of_weights(i) && linear->m == 1) stack->tensor.strides[row] = stack->tensor.strides[axis];
            if (!is_of_weights(i)) stack->tensor.extents[row] = count * linear->m, stack->block[0] = 1;
            stack->tensor.extents[axis] = 1, stack->tensor.strides[axis] = 0;
        }
        linear->m *= count, linear->batches /= count;
    }
}

tw_status tw_linear_open(tw_task *task, int64_t blocks[2][2], int epilogue_parameter) {
    const tw_linear_problem *problem = task->statement->problem;
    const tw_tensor *out = &problem->out;
    tw_linear *linear = TW_NEW(task->arena, tw_linear, 1);
    tw_stack *stacks = TW_NEW(task->arena, tw_stack, task->buffer_count);
    TW_TRY(task->arena->status);
    *linear = (tw_linear){.task = task,
                          .batch_axes = (int)tw_max(out->rank - 2, 1),
                          .batches = 1,
                          .m = out->extents[out->rank - 2],
                          .n = out->extents[out->rank - 1],
                          .k = problem->a.extents[problem->a.rank - 1],
                          .packing = tw_packing_of(problem->format, problem->group_size),
                          .stacks = stacks,
                          .operand_count = problem->operand_count};
    task->detail = linear;
    TW_TRY(check_presence(linear));
    TW_TRY(check_types(linear));
    for (int i = TW_LINEAR_OFFSETS; i < TW_LINEAR_TENSORS; i++) {
        const tw_buffer *indices = buffer_of(linear, i);
        const int last = indices->tensor.rank - 1;
        if (indices->tensor.dtype && indices->tensor.extents[last] > 1 && indices->tensor.strides[last] != 1)
            return tw_fail(TW_INVALID_ARGUMENT, "%s has strides %s, but must be contiguous", indices->name,
                           TW_STRIDES(&indices->tensor));
    }
    const tw_tensor *order = &problem->a_columns;
    if (order->dtype && order->rank == 2 && order->extents[0] > 1) linear->order_step = order->strides[0];
    int64_t whole[TW_MAX_RANK] = {problem->group_offsets.dtype ? problem->group_offsets.extents[0] - 1 : 1};
    if (whole[0] < 1) return tw_fail(TW_INVALID_ARGUMENT, "group_offsets must have two entries or more");
    memcpy(whole, out->extents, sizeof *whole * (size_t)(out->rank - 2));
    for (int axis = 0; axis < linear->batch_axes; axis++) linear->batches *= whole[axis];
    if (problem->group_offsets.dtype && problem->a_scales.dtype && problem->a_scales.rank != 2)
        return tw_fail(TW_INVALID_ARGUMENT, "a_scales has shape %s, but must have a's two axes",
                       TW_SHAPE(&problem->a_scales));
    TW_TRY(stack_inputs(linear, task, whole, blocks));
    TW_TRY(bind_epilogue(linear, task, epilogue_parameter));
    fold_batches(linear);
    for (int i = 0; i < task->buffer_count; i++) stacks[i].buffer = i;
    return TW_OK;
}
