/* From an operator's tensors to arrays along a normalization's axes. */
#include "ops/normalize/normalize.h"

tw_normalization *tw_normalization_open(tw_task *task, int x, int cut_axis, int64_t outer, int64_t inner) {
    tw_normalization *normalization = TW_NEW(task->arena, tw_normalization, 1);
    if (!normalization) return NULL;
    const tw_tensor *tensor = &task->buffers[x].tensor;
    normalization->cut_axis = cut_axis;
    normalization->is_batch_invariant = task->is_batch_invariant;
    normalization->has_range = task->variables[0].min < task->variables[0].max;
    for (int axis = 0; axis < TW_NORMAL_AXES; axis++) {
        int own = axis - (cut_axis >= 0 && axis > cut_axis);
        normalization->extents[axis] = own < tensor->rank ? tensor->extents[own] : 1;
    }
    if (cut_axis >= 0) normalization->extents[cut_axis] = outer, normalization->extents[cut_axis + 1] = inner;
    tw_normalization_place(normalization, task, TW_X, x, ~0U);
    task->detail = normalization;
    return normalization;
}

/* The tensor has one axis for each of `axes`. */
static tw_array array_of(const tw_normalization *normalization, const tw_tensor *tensor, int buffer, uint32_t axes) {
    tw_array array = {.dtype = tensor->dtype, {buffer, 0}, tensor->alignment};
    const int cut = normalization->cut_axis;
    for (int own = 0; own < tensor->rank; own++, axes &= axes - 1) {
        int axis = __builtin_ctz(axes) + (cut >= 0 && __builtin_ctz(axes) > cut);
        if (tensor->extents[own] == 1 && !(axis == 0 && normalization->extents[0] == 1)) continue;
        bool has_both = axis == cut && tensor->extents[own] != normalization->extents[cut];
        array.axes |= (has_both ? 3U : 1U) << axis;
        array.strides[axis] = tensor->strides[own] * (has_both ? normalization->extents[cut + 1] : 1);
        if (has_both) array.strides[axis + 1] = tensor->strides[own];
    }
    return array;
}

void tw_normalization_place(tw_normalization *normalization, const tw_task *task, int array, int buffer,
                            uint32_t axes) {
    const tw_tensor *tensor = &task->buffers[buffer].tensor;
    if (tensor->dtype) normalization->arrays[array] = array_of(normalization, tensor, buffer, axes);
}

tw_status tw_normalization_bind(tw_normalization *normalization, tw_task *task, int parameter, int vector_axis,
                                tw_array_expression *expression) {
    const tw_schema *schema = task->statement->schema;
    const tw_buffer *subject = &task->buffers[schema->parameters[parameter].tensor];
    tw_bound_expression bound;
    TW_TRY(tw_task_bind_expression(task, parameter, subject, vector_axis, &bound));
    normalization->operand_count = tw_operand_count(task->statement);
    if (tw_expression_is_identity(bound.expression)) return TW_OK;
    *expression = (tw_array_expression){bound.expression, TW_NEW(task->arena, tw_array, normalization->operand_count)};
    for (int i = 0; expression->operands && i < normalization->operand_count; i++)
        expression->operands[i] = array_of(normalization, &bound.operands[i], schema->tensor_count + i, ~0U);
    return task->arena->status;
}

tw_status tw_normalization_check(const tw_normalization *normalization) {
    if (!normalization->has_range || !((normalization->reduced | normalization->features) & 1)) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT,
                   "min_batch is set, but axis 0 is normalized, so a run cannot choose its extent");
}

static int64_t extent_of(const tw_normalization *normalization, int axis, const int64_t *variables) {
    return axis == 0 && normalization->has_range && variables ? variables[0] : normalization->extents[axis];
}

int64_t tw_volume_of(const tw_normalization *normalization, uint32_t axes, const int64_t *variables) {
    uint64_t volume = 1; /* may wrap on its way to an extent of zero */
    for (int axis = 0; axis < TW_NORMAL_AXES; axis++)
        if (axes >> axis & 1) volume *= (uint64_t)extent_of(normalization, axis, variables);
    return (int64_t)volume;
}

bool tw_next_spot(tw_spot *at, uint32_t axes) {
    for (axes &= (1U << TW_NORMAL_AXES) - 1; axes;) {
        int axis = 31 - __builtin_clz(axes);
        if (++at->index[axis] < extent_of(at->normalization, axis, at->call->variables)) return true;
        at->index[axis] = 0;
        axes ^= 1U << axis;
    }
    return false;
}

int64_t tw_offset_in(const tw_array *array, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < TW_NORMAL_AXES; axis++) offset += index[axis] * array->strides[axis];
    return offset;
}

double tw_read_at(const tw_spot *at, int array, double if_absent) {
    const tw_array *from = &at->normalization->arrays[array];
    if (!from->dtype) return if_absent;
    return tw_dtype_load(from->dtype, at->call->buffers[from->address.buffer], tw_offset_in(from, at->index));
}

void tw_write_at(const tw_spot *at, int array, double value) {
    const tw_array *to = &at->normalization->arrays[array];
    if (to->dtype) tw_dtype_store(to->dtype, at->call->buffers[to->address.buffer], tw_offset_in(to, at->index), value);
}
