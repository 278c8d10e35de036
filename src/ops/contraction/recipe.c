/* Building recipes. */
#include "ops/contraction/recipe.h"

#include "core/integer.h"

enum { VECTOR_BYTES = 16, LINE_BYTES = 128, LONG_ROW_BYTES = 1024, WORKSPACE_ALIGNMENT = 256 };

static bool has_aligned_rows(const tw_tensor *tensor, int inner_axis) {
    int64_t vector = VECTOR_BYTES / (int64_t)tw_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t stride = tensor->strides[axis];
        if (tensor->extents[axis] > 1 && (axis == inner_axis ? stride != 1 : stride < 0 || stride % vector))
            return false;
    }
    return tensor->alignment >= VECTOR_BYTES;
}

bool tw_side_is_awkward(const tw_side *side, int depth_axis, int other_axis) {
    const tw_tensor *tensor = &side->tensor;
    if (side->expression) return true;
    if (tensor->extents[depth_axis] == 1 || tw_tensor_count(tensor) == 0)
        return false; /* staging would only add gaps */
    if (other_axis >= 0 && tw_dtype_size(tensor->dtype) == 2 && has_aligned_rows(tensor, other_axis)) return false;
    return !has_aligned_rows(tensor, depth_axis);
}

typedef struct staged_axes {
    tw_arena *arena;
    const tw_staged_layout *layout; /* NULL for the copy's target */
    int order[TW_MAX_RANK];         /* from the outermost in the workspace */
} staged_axes;

static const tw_view *fold_rows(tw_arena *arena, const tw_view *view, int axis, tw_row_fold fold) {
    const tw_term extents[] = {tw_extent_term(arena, fold.run_positions, fold.positions),
                               tw_term_constant(arena, fold.taps)};
    const tw_term steps[] = {tw_term_constant(arena, fold.stride), tw_term_constant(arena, fold.dilation)};
    return tw_merge(tw_embed(view, axis, 2, extents, steps), axis + 1, 2);
}

static const tw_view *view_in_order(const void *context, int side, const tw_view *view) {
    (void)side;
    const staged_axes *axes = context;
    const tw_staged_layout *layout = axes->layout;
    for (int axis = 0; layout && axis < tw_rank(view); axis++) {
        tw_margin margin = layout->margins[axis];
        if (layout->fold.taps && axis == layout->inner_axis)
            view = fold_rows(axes->arena, view, axis - 1, layout->fold);
        view = tw_extend(view, axis, tw_term_constant(axes->arena, margin.low),
                         tw_term_constant(axes->arena, margin.high), margin.mode);
    }
    return tw_reorder(view, axes->order);
}

static int64_t staged_extent(const tw_staged_layout *layout, int axis, int64_t extent) {
    if (layout->fold.taps && axis == layout->inner_axis - 1) return layout->fold.positions;
    if (layout->fold.taps && axis == layout->inner_axis) extent *= layout->fold.taps;
    return layout->margins[axis].low + extent + layout->margins[axis].high;
}

/* The same for an extent that a run chooses. */
static tw_term staged_variable(tw_arena *arena, const tw_staged_layout *layout, int axis, tw_term extent) {
    if (layout->fold.taps && axis == layout->inner_axis - 1) return layout->fold.run_positions;
    return tw_term_add(arena, extent, tw_term_constant(arena, layout->margins[axis].low + layout->margins[axis].high));
}

/* Rows start at whole vectors, and long ones at whole cache lines. Returns the bytes, or -1 if they are too many. */
static int64_t lay_out(tw_tensor *tensor, const int *order, int row_axes) {
    int64_t element = (int64_t)tw_dtype_size(tensor->dtype), bytes = element;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        tensor->strides[order[i]] = bytes / element;
        if (__builtin_mul_overflow(bytes, tensor->extents[order[i]], &bytes) || bytes > TW_MAX_SIZE) return -1;
        if (i == tensor->rank - row_axes && bytes % VECTOR_BYTES)
            bytes = tw_round_up(bytes, bytes > LONG_ROW_BYTES ? LINE_BYTES : VECTOR_BYTES);
    }
    return bytes;
}

void tw_recipe_stage(tw_recipe *recipe, tw_problem *problem, int side, const tw_staged_layout *layout) {
    tw_problem source = *problem;
    tw_side *from = &source.sides[side], *staged = &problem->sides[side];
    int rank = from->tensor.rank, inner_axis = layout->inner_axis, row_axes = 1 + layout->joins_rows;
    staged_axes axes = {problem->arena, layout, {0}};
    for (int i = 0; i < rank; i++) axes.order[i] = i == rank - 1 ? inner_axis : i + (i >= inner_axis);

    if (layout->fold.taps) /* dividing by a constant lets the copy take whole pixels */
        from->variables[inner_axis] = tw_term_constant(problem->arena, from->tensor.extents[inner_axis]);

    /* An axis that is broadcast stays so, and only one of its elements is copied. */
    tw_side to = {.tensor = from->tensor, .address = {TW_WORKSPACE, recipe->staged_bytes}};
    bool is_broadcast[TW_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        int axis = axes.order[i];
        int64_t extent = from->tensor.extents[axis];
        staged->tensor.extents[axis] = to.tensor.extents[axis] = staged_extent(layout, axis, extent);
        is_broadcast[axis] = i < rank - row_axes && extent > 1 && to.tensor.extents[axis] == extent &&
                             tw_side_is_constant_along(problem, from, axis);
        if (is_broadcast[axis]) from->tensor.extents[axis] = to.tensor.extents[axis] = 1, from->variables[axis] = NULL;
        to.variables[axis] = from->variables[axis];
        if (!staged->variables[axis]) continue;
        staged->variables[axis] = staged_variable(problem->arena, layout, axis, staged->variables[axis]);
        if (!is_broadcast[axis]) to.variables[axis] = staged->variables[axis];
    }
    int64_t bytes = lay_out(&to.tensor, axes.order, row_axes);
    if (bytes < 0) {
        tw_arena_fail(problem->arena, TW_INVALID_ARGUMENT,
                      "%s has shape %s, and a copy of it would overflow 2^56 bytes", from->name,
                      TW_SHAPE(&from->tensor));
        return;
    }
    recipe->staged_bytes += tw_round_up(bytes, WORKSPACE_ALIGNMENT);
    for (int axis = 0; axis < rank; axis++)
        staged->tensor.strides[axis] = is_broadcast[axis] ? 0 : to.tensor.strides[axis];
    staged->tensor.alignment = to.tensor.alignment = WORKSPACE_ALIGNMENT;
    staged->address = to.address;
    staged->expression = NULL;
    staged->operands = NULL;

    tw_staging *copy = &recipe->copies[recipe->copy_count++];
    const tw_viewer viewer = {view_in_order, &axes, {inner_axis, inner_axis}};
    copy->operands = tw_side_view(&source, side, &viewer, &copy->from);
    copy->operand_count = problem->operand_count;
    copy->prologue = from->expression;
    if (layout->fold.taps) to.variables[inner_axis] = NULL;
    *from = to;
    axes.layout = NULL;
    tw_side_view(&source, side, &viewer, &copy->to);
}

void tw_recipe_add(tw_recipe *recipe, const tw_problem *problem, const tw_viewer *viewer, tw_contraction modes) {
    tw_contraction *part = &recipe->parts[recipe->part_count++];
    *part = modes;
    tw_problem_view(problem, viewer, part);
}
