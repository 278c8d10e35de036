/* Reshaping the sides of a problem, and turning them into views. */
#include "core/integer.h"
#include "ops/contraction/problem.h"

#include <string.h>

/* The tensors of a side are its operands, and last its own. NULL for those that it does not have. */
static tw_tensor *member(const tw_problem *problem, const tw_side *side, int index) {
    if (index == problem->operand_count) return (tw_tensor *)&side->tensor;
    return side->operands && side->operands[index].dtype != TW_DTYPE_NONE ? &side->operands[index] : NULL;
}

/* An axis numbered below zero is a new one, of extent one. */
void tw_side_reorder(const tw_problem *problem, tw_side *side, int rank, const int *order) {
    tw_term variables[TW_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) variables[axis] = order[axis] < 0 ? NULL : side->variables[order[axis]];
    memcpy(side->variables, variables, sizeof variables);
    const tw_tensor *shared = side->operands;
    side->operands =
        shared && problem->operand_count ? TW_NEW(problem->arena, tw_tensor, problem->operand_count) : NULL;
    if (side->operands) memcpy(side->operands, shared, sizeof *shared * (size_t)problem->operand_count);
    for (int i = 0; i <= problem->operand_count; i++) {
        tw_tensor *tensor = member(problem, side, i);
        if (!tensor) continue;
        tw_tensor old = *tensor;
        tensor->rank = rank;
        for (int axis = 0; axis < rank; axis++) {
            tensor->extents[axis] = order[axis] < 0 ? 1 : old.extents[order[axis]];
            tensor->strides[axis] = order[axis] < 0 ? 0 : old.strides[order[axis]];
        }
    }
}

void tw_side_broadcast(const tw_problem *problem, tw_side *side, const tw_side *like, int count) {
    int order[TW_MAX_RANK], rank = like->tensor.rank;
    for (int axis = 0; axis < rank; axis++) order[axis] = axis - (rank - side->tensor.rank);
    tw_side_reorder(problem, side, rank, order);
    for (int axis = 0; axis < count; axis++) {
        side->variables[axis] = like->variables[axis];
        if (side->tensor.extents[axis] == like->tensor.extents[axis]) continue;
        side->tensor.extents[axis] = like->tensor.extents[axis];
        for (int i = 0; i <= problem->operand_count; i++)
            if (member(problem, side, i)) member(problem, side, i)->strides[axis] = 0;
    }
}

static bool is_single(const tw_side *side, int axis) {
    return side->tensor.extents[axis] == 1 && !side->variables[axis];
}

bool tw_side_is_constant_along(const tw_problem *problem, const tw_side *side, int axis) {
    for (int i = 0; i <= problem->operand_count && !is_single(side, axis); i++)
        if (member(problem, side, i) && member(problem, side, i)->strides[axis] != 0) return false;
    return true;
}

bool tw_side_can_merge(const tw_problem *problem, const tw_side *side, int axis) {
    if (is_single(side, axis) || is_single(side, axis + 1)) return true;
    if (side->variables[axis + 1]) return false;
    for (int i = 0; i <= problem->operand_count; i++) {
        const tw_tensor *tensor = member(problem, side, i);
        if (tensor && tensor->strides[axis] != tensor->strides[axis + 1] * side->tensor.extents[axis + 1]) return false;
    }
    return true;
}

void tw_side_merge(const tw_problem *problem, tw_side *side, int axis) {
    int64_t outer = side->tensor.extents[axis], inner = side->tensor.extents[axis + 1];
    tw_term variable = side->variables[axis] ? side->variables[axis] : side->variables[axis + 1];
    if (side->variables[axis] && inner != 1)
        variable = tw_term_mul(problem->arena, variable, tw_term_argument(problem->arena, inner));

    int order[TW_MAX_RANK], rank = side->tensor.rank - 1;
    for (int i = 0; i < rank; i++) order[i] = i + (i >= axis);
    if (is_single(side, axis + 1) && !is_single(side, axis)) order[axis] = axis; /* the stride that counts */
    tw_side_reorder(problem, side, rank, order);
    side->tensor.extents[axis] = outer * inner;
    side->variables[axis] = variable;
}

/* The stride of an axis of extent one means nothing, and frameworks leave any number there. This gives each the
 * stride that it would have in a longer tensor, so that it costs neither a fast loader nor a compile. */
static void tidy_strides(tw_tensor *tensor, int inner_axis, bool keeps_broadcasts) {
    int64_t element = (int64_t)tw_dtype_size(tensor->dtype), vector = TW_DEFAULT_ALIGNMENT / element;
    bool has_unit_stride = false;
    for (int axis = 0; axis < tensor->rank; axis++)
        has_unit_stride |= tensor->extents[axis] > 1 && tensor->strides[axis] == 1;
    tw_span span = tw_tensor_span(tensor);
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t *stride = &tensor->strides[axis];
        if (tensor->extents[axis] > 1 || (keeps_broadcasts && *stride == 0)) continue;
        bool is_inner = axis == inner_axis ? *stride == 1 || !has_unit_stride
                                           : *stride == 1 && !has_unit_stride && tensor->extents[inner_axis] > 1;
        if (is_inner)
            *stride = 1;
        else if (*stride <= 0 || *stride % vector)
            *stride = tw_round_up(tw_max((span.end - span.begin) / element, 1), vector);
    }
}

static tw_access access_of(const tw_problem *problem, int side, const tw_tensor *given, tw_address address,
                           const tw_viewer *viewer) {
    const tw_side *whole = &problem->sides[side];
    tw_tensor tensor = *given;
    memcpy(tensor.extents, whole->tensor.extents, sizeof tensor.extents);
    tidy_strides(&tensor, viewer->inner_axes[side], given != &whole->tensor);
    const tw_view *view = tw_tensor_view(problem->arena, &tensor, whole->variables);
    if (problem->arena->status == TW_OK) view = viewer->view(viewer->context, side, view);
    return (tw_access){view, tensor.dtype, address, tensor.alignment};
}

const tw_access *tw_side_view(const tw_problem *problem, int side, const tw_viewer *viewer, tw_access *own) {
    const tw_side *viewed = &problem->sides[side];
    *own = access_of(problem, side, &viewed->tensor, viewed->address, viewer);
    tw_access *operands = viewed->expression ? TW_NEW(problem->arena, tw_access, problem->operand_count) : NULL;
    for (int i = 0; operands && i < problem->operand_count; i++)
        if (member(problem, viewed, i))
            operands[i] =
                access_of(problem, side, &viewed->operands[i], (tw_address){problem->first_operand + i, 0}, viewer);
    return operands;
}

void tw_problem_view(const tw_problem *problem, const tw_viewer *viewer, tw_contraction *contraction) {
    contraction->prologue = problem->sides[TW_SIDE_A].expression;
    contraction->prologue_operands = tw_side_view(problem, TW_SIDE_A, viewer, &contraction->a);
    contraction->b_prologue = problem->sides[TW_SIDE_B].expression;
    contraction->b_prologue_operands = tw_side_view(problem, TW_SIDE_B, viewer, &contraction->b);
    contraction->operands = tw_side_view(problem, TW_SIDE_OUT, viewer, &contraction->out);
    contraction->operand_count = problem->operand_count;
    contraction->epilogue = problem->sides[TW_SIDE_OUT].expression;
    contraction->precision = problem->precision;
}
