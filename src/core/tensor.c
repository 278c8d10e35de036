#include "core/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Packs the axes in the order of `storage`, outermost first. A bad description is left for tw_tensor_check. */
static tw_tensor pack(tw_dtype dtype, int32_t rank, const int64_t *extents, const int *storage) {
    tw_tensor tensor = {.dtype = dtype, .rank = rank > 0 && !extents ? -1 : rank};
    if (tensor.rank > TW_MAX_RANK) return tensor;
    int64_t stride = 1;
    for (int i = tensor.rank - 1; i >= 0; i--) {
        int axis = storage[i];
        tensor.extents[axis] = extents[axis];
        tensor.strides[axis] = stride;
        if (extents[axis] > 1 && __builtin_mul_overflow(stride, extents[axis], &stride)) stride = INT64_MAX;
    }
    return tensor;
}

tw_tensor tw_tensor_packed(tw_dtype dtype, int32_t rank, const int64_t *extents) {
    return pack(dtype, rank, extents, (const int[TW_MAX_RANK]){0, 1, 2, 3, 4, 5, 6, 7});
}

tw_tensor tw_tensor_channels_last(tw_dtype dtype, int32_t rank, const int64_t *extents) {
    int storage[TW_MAX_RANK] = {0, 2, 3, 4, 5, 6, 7};
    if (rank >= 2 && rank <= TW_MAX_RANK) storage[rank - 1] = 1;
    return pack(dtype, rank, extents, storage);
}

const char *tw_tuple_format(tw_tuple *tuple, int count, const int64_t *values) {
    int length = snprintf(tuple->text, sizeof tuple->text, "(");
    for (int i = 0; i < count && i < TW_MAX_RANK; i++)
        length +=
            snprintf(tuple->text + length, sizeof tuple->text - (size_t)length, "%s%" PRId64, i ? ", " : "", values[i]);
    snprintf(tuple->text + length, sizeof tuple->text - (size_t)length, ")");
    return tuple->text;
}

/* Extents of zero count as one, so that every partial product and every stride of an empty tensor is safe too. */
static tw_status check_size(const char *name, const tw_tensor *tensor) {
    int64_t count = 1, room = TW_MAX_SIZE / (int64_t)tw_dtype_size(tensor->dtype) - 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t extent = tensor->extents[axis];
        if (extent < 0)
            return tw_fail(TW_INVALID_ARGUMENT, "%s has extents %s; none may be negative", name, TW_SHAPE(tensor));
        if (extent > 1 && (__builtin_mul_overflow(count, extent, &count) || count > TW_MAX_SIZE))
            return tw_fail(TW_INVALID_ARGUMENT, "%s has extents %s, which overflow the limit of 2^56 elements", name,
                           TW_SHAPE(tensor));
    }
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t stride = tensor->strides[axis], last = tensor->extents[axis] ? tensor->extents[axis] - 1 : 0, reach = 0;
        if (stride < -TW_MAX_SIZE || stride > TW_MAX_SIZE || __builtin_mul_overflow(llabs(stride), last, &reach) ||
            reach > room)
            return tw_fail(TW_INVALID_ARGUMENT,
                           "%s has extents %s and strides %s, which overflow the limit of 2^56 bytes", name,
                           TW_SHAPE(tensor), TW_STRIDES(tensor));
        room -= reach;
    }
    return TW_OK;
}

tw_status tw_tensor_check(const char *name, tw_tensor *tensor) {
    if (tensor->dtype == TW_DTYPE_NONE) return tw_fail(TW_INVALID_ARGUMENT, "%s has no dtype", name);
    if (!tw_dtype_is_valid(tensor->dtype))
        return tw_fail(TW_INVALID_ARGUMENT, "%s has dtype %d, which is no tw_dtype", name, (int)tensor->dtype);
    if (tensor->rank < 0 || tensor->rank > TW_MAX_RANK)
        return tw_fail(TW_INVALID_ARGUMENT, "%s has rank %d; it must be from 0 to %d", name, tensor->rank, TW_MAX_RANK);
    if (tensor->reserved[0] || tensor->reserved[1])
        return tw_fail(TW_INVALID_ARGUMENT, "%s sets a reserved field; they must be zero", name);
    if (!tensor->alignment) tensor->alignment = TW_DEFAULT_ALIGNMENT;
    int64_t alignment = tensor->alignment, element = (int64_t)tw_dtype_size(tensor->dtype);
    if (alignment < element || (alignment & (alignment - 1)))
        return tw_fail(TW_INVALID_ARGUMENT,
                       "%s has alignment %" PRId64 "; it must be a power of two, and at least the %" PRId64
                       " bytes of one %s",
                       name, alignment, element, tw_dtype_name(tensor->dtype));
    return check_size(name, tensor);
}

tw_status tw_tensor_check_output(const char *name, tw_tensor *tensor) {
    TW_TRY(tw_tensor_check(name, tensor));
    tw_overlap overlap = tw_tensor_self_overlap(tensor);
    if (overlap == TW_DISJOINT) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT,
                   "%s has extents %s and strides %s, so it %s itself; each element of an output needs its own address",
                   name, TW_SHAPE(tensor), TW_STRIDES(tensor), overlap == TW_OVERLAPPING ? "overlaps" : "may overlap");
}

int64_t tw_tensor_count(const tw_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->extents[axis];
    return count;
}

bool tw_tensor_has_shape(const tw_tensor *tensor, int rank, const int64_t *extents) {
    return tensor->rank == rank && memcmp(tensor->extents, extents, sizeof *extents * (size_t)rank) == 0;
}

tw_span tw_tensor_span(const tw_tensor *tensor) {
    int64_t element = (int64_t)tw_dtype_size(tensor->dtype);
    tw_span span = {0, element};
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (!tensor->extents[axis]) return (tw_span){0, 0};
        int64_t reach = (tensor->extents[axis] - 1) * tensor->strides[axis] * element;
        *(reach < 0 ? &span.begin : &span.end) += reach;
    }
    return span;
}

bool tw_tensor_same_layout(const tw_tensor *a, const tw_tensor *b) {
    if (tw_dtype_size(a->dtype) != tw_dtype_size(b->dtype)) return false;
    for (int i = a->rank - 1, j = b->rank - 1; i >= 0 || j >= 0; i--, j--) { /* from the right, as broadcasting does */
        int64_t extent = i >= 0 ? a->extents[i] : 1;
        if (extent != (j >= 0 ? b->extents[j] : 1)) return false;
        if (extent > 1 && a->strides[i] != b->strides[j]) return false;
    }
    return true;
}
