/* Where the windows lie, by PyTorch's rules. */
#include "core/integer.h"
#include "ops/pool/pool.h"
#include "schema/shape.h"

enum { MOST_TAPS = 1 << 24, MOST_REACH = 1 << 28 };

const char *const tw_pool_ops[] = {"max", "average|avg", NULL};

static tw_pool_axis axis_of(const tw_value *values, int axis) {
    const int64_t filter = values[TW_POOL_FILTER].list[axis], stride = values[TW_POOL_STRIDE].list[axis];
    return (tw_pool_axis){
        values[TW_POOL_SIZE].list[axis], values[TW_POOL_OUT_SIZE].list[axis], filter,
        stride ? stride : filter,        values[TW_POOL_PAD].list[axis],      values[TW_POOL_DILATION].list[axis]};
}

static tw_status count_positions(tw_pool_axis *window, int axis, bool rounds_up) {
    const long long size = window->size, pad = window->pad, span = tw_pool_reach(window) + 1;
    if (window->filter < 1) return tw_fail(TW_INVALID_ARGUMENT, "filter[%d] is 0, but must be at least 1", axis);
    if (size < 1) return tw_fail(TW_INVALID_ARGUMENT, "x is empty along spatial axis %d", axis);
    if (tw_max(size, tw_max(span, window->stride)) > MOST_REACH)
        return tw_fail(TW_INVALID_ARGUMENT, "along spatial axis %d, the size, the stride or the window is over 2^28",
                       axis);
    if (pad > span / 2)
        return tw_fail(TW_INVALID_ARGUMENT, "pad[%d] is %lld, but must be at most half of the window's %lld", axis, pad,
                       span);
    const int64_t travel = size + 2 * pad - span + (rounds_up ? window->stride - 1 : 0);
    if (travel < 0)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "x has size %lld along spatial axis %d, %lld when padded, but the window spans %lld", size, axis,
                       size + 2 * pad, span);
    window->positions = travel / window->stride + 1;
    if (rounds_up && (window->positions - 1) * window->stride >= size + pad) window->positions--; /* all padding */
    return TW_OK;
}

tw_status tw_pool_derive(tw_statement *statement) {
    tw_value *values = statement->values, positions = {true, .count = values[TW_POOL_SIZE].count};
    if (!values[TW_POOL_SIZE].is_set) return tw_fail(TW_INVALID_ARGUMENT, "nothing gives x's size");
    double taps = 1, elements = 1;
    for (int axis = 0; axis < positions.count; axis++) {
        tw_pool_axis window = axis_of(values, axis);
        if (window.dilation != 1 && values[TW_POOL_OP].integer != TW_POOL_MAX)
            return tw_fail(TW_INVALID_ARGUMENT, "dilation[%d] is %lld, but only max pooling has any", axis,
                           (long long)window.dilation);
        TW_TRY(count_positions(&window, axis, values[TW_POOL_CEIL_MODE].integer));
        positions.list[axis] = window.positions;
        values[TW_POOL_STRIDE].list[axis] = window.stride;
        taps *= (double)(tw_pool_reach(&window) + 1), elements *= (double)window.size;
    }
    if (taps > MOST_TAPS)
        return tw_fail(TW_INVALID_ARGUMENT, "a window spans %.0f elements, and the most is 2^24", taps);
    if (elements > INT32_MAX)
        return tw_fail(TW_INVALID_ARGUMENT, "a channel of an image has %.0f elements, and the most is 2^31 - 1",
                       elements);
    return tw_derive_axes(statement, TW_POOL_OUT_SIZE, positions);
}

static tw_tensor with_channels_last(const tw_tensor *given) {
    tw_tensor tensor = {given->dtype, 5, {1, 1, 1, 1, 1}, .alignment = given->alignment};
    for (int axis = 0; axis < given->rank && given->dtype; axis++) {
        int place = axis == 0 ? 0 : axis == 1 ? 4 : axis + 4 - given->rank;
        tensor.extents[place] = given->extents[axis];
        tensor.strides[place] = given->extents[axis] > 1 ? given->strides[axis] : 0;
    }
    return tensor;
}

tw_status tw_pool_prepare(tw_task *task, bool is_backward) {
    const tw_value *values = task->statement->values;
    tw_pool *pool = TW_NEW(task->arena, tw_pool, 1);
    if (!pool) return task->arena->status;
    *pool = (tw_pool){values[TW_POOL_OP].integer == TW_POOL_MAX, is_backward, values[TW_POOL_EXCLUDES_PAD].integer,
                      .first_axis = 3 - values[TW_POOL_SIZE].count};
    for (int i = 0; i < 3; i++) {
        pool->axes[i] = i < pool->first_axis ? (tw_pool_axis){1, 1, 1, 1, 0, 1} : axis_of(values, i - pool->first_axis);
        pool->tensors[i] = with_channels_last(&task->buffers[i].tensor);
    }
    task->detail = pool;
    const bool has_indices = pool->tensors[TW_POOL_INDICES].dtype != TW_DTYPE_NONE;
    if (has_indices && !pool->is_max)
        return tw_fail(TW_INVALID_ARGUMENT, "there are indices, but only max pooling has any");
    if (!has_indices && pool->is_max && is_backward)
        return tw_fail(TW_INVALID_ARGUMENT, "the gradient of max pooling needs the indices");
    return TW_OK;
}
