#include "ops/axes.h"

void tw_axes_add(tw_axes *axes, int64_t extent, int64_t input_stride, int64_t output_stride) {
    if (extent != 1) axes->items[axes->count++] = (tw_axis){extent, {input_stride, output_stride}};
}

void tw_axes_sort(tw_axes *axes, int side) {
    for (int i = 1; i < axes->count; i++) {
        tw_axis axis = axes->items[i];
        int j = i;
        for (; j > 0 && tw_stride_rank(axes->items[j - 1].strides[side]) < tw_stride_rank(axis.strides[side]); j--)
            axes->items[j] = axes->items[j - 1];
        axes->items[j] = axis;
    }
}

static bool continues(const tw_axis *outer, const tw_axis *inner, int side) {
    return outer->strides[side] == inner->strides[side] * inner->extent;
}

void tw_axes_join(tw_axes *axes) {
    int64_t size = tw_axes_volume(axes);
    if (size <= 1) {
        *axes = (tw_axes){1, {{size, {0, 0}}}};
        return;
    }
    int count = 1;
    for (int i = 1; i < axes->count; i++) {
        tw_axis *last = &axes->items[count - 1], next = axes->items[i];
        if (continues(last, &next, TW_INPUT) && continues(last, &next, TW_OUTPUT))
            next.extent *= axes->items[--count].extent;
        axes->items[count++] = next;
    }
    axes->count = count;
}

int64_t tw_axes_volume(const tw_axes *axes) {
    uint64_t size = 1; /* may wrap on its way to an extent of zero */
    for (int i = 0; i < axes->count; i++) size *= (uint64_t)axes->items[i].extent;
    return (int64_t)size;
}

int64_t tw_axes_offset(const tw_axes *axes, int side, int64_t position) {
    int64_t offset = 0;
    for (int i = axes->count - 1; i >= 0 && position; i--) {
        offset += position % axes->items[i].extent * axes->items[i].strides[side];
        position /= axes->items[i].extent;
    }
    return offset;
}

tw_access tw_axes_access(tw_arena *arena, const tw_task *task, int side, const tw_axes *outer, const tw_axes *inner) {
    const tw_tensor *tensor = &task->buffers[side].tensor;
    tw_term extents[2 * TW_MAX_RANK], strides[2 * TW_MAX_RANK];
    int rank = outer->count + (inner ? inner->count : 0);
    for (int i = 0; i < rank; i++) {
        const tw_axis *axis = i < outer->count ? &outer->items[i] : &inner->items[i - outer->count];
        int64_t stride = axis->strides[side];
        extents[i] = tw_term_argument(arena, axis->extent);
        strides[i] = stride == 0 || stride == 1 ? tw_term_constant(arena, stride) : tw_term_argument(arena, stride);
    }
    return (tw_access){tw_strided(arena, rank, extents, strides), tensor->dtype, {side, 0}, tensor->alignment};
}

void tw_axes_explain(tw_text *text, const tw_task *task, int side, const tw_axes *outer, const tw_axes *inner) {
    tw_access access = tw_axes_access(text->arena, task, side, outer, inner);
    tw_print(text, "%s: %s, aligned to %lld bytes\n", task->buffers[side].name, tw_dtype_name(access.dtype),
             (long long)access.alignment);
    tw_view_print(text, access.view);
}
