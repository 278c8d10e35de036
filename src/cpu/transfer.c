#include "cpu/transfer.h"

#include "core/integer.h"
#include "cpu/expression.h"
#include "cpu/strided.h"

#include <stdlib.h>
#include <string.h>

/* ---- Locating ---- */

static char *element_at(const tw_cpu_operand *operand, const tw_call *call, int64_t offset) {
    char *base = call->buffers[operand->address.buffer];
    return base + operand->address.bytes + offset * (int64_t)tw_dtype_size(operand->dtype);
}

static char *root_element(const tw_transfer *transfer) {
    const tw_cpu_operand *operand = transfer->operand;
    int64_t offset = 0;
    for (int r = 0; r < operand->root_count; r++) offset += transfer->coordinates[r] * operand->roots[r].stride;
    return element_at(operand, transfer->call, offset);
}

void tw_transfer_begin(tw_transfer *transfer, const tw_cpu_operand *operand, const tw_call *call, const int64_t *index,
                       void *buffer, tw_dtype dtype) {
    transfer->operand = operand;
    transfer->call = call;
    transfer->buffer = buffer;
    transfer->dtype = dtype;
    transfer->rank = 0;
    for (int r = 0; r < TW_MAX_VIEW_RANK; r++) transfer->coordinates[r] = operand->roots[r].origin;
    for (int i = 0; i < operand->axis_count; i++)
        transfer->coordinates[operand->axes[i].root] += index[i] * operand->axes[i].step;
}

typedef enum overlap { INSIDE, ACROSS, OUTSIDE } overlap;

/* Where the transfer lies against the bounds of the root. If not inside, `root` gets an axis on which it is so. */
static overlap find_overlap(const tw_transfer *transfer, int *root) {
    overlap found = INSIDE;
    if (!transfer->operand->is_padded) return found;
    for (int r = 0; r < transfer->operand->root_count; r++) {
        const struct tw_cpu_root *bounds = &transfer->operand->roots[r];
        if (!bounds->is_padded) continue;
        int64_t first = transfer->coordinates[r], last = first;
        for (int i = 0; i < transfer->rank; i++) {
            const struct tw_transfer_axis *axis = &transfer->axes[i];
            if (axis->source.root == r)
                *(axis->source.step < 0 ? &first : &last) += axis->source.step * (axis->extent - 1);
        }
        int64_t extent = tw_root_extent(bounds, transfer->call);
        if (first < 0 || last >= extent) found = ACROSS, *root = r;
        if (last < 0 || first >= extent) return OUTSIDE;
    }
    return found;
}

bool tw_operand_contains(const tw_cpu_operand *operand, const tw_call *call, const tw_box *box) {
    tw_transfer transfer;
    tw_transfer_begin(&transfer, operand, call, box->begin, NULL, operand->dtype);
    for (int i = 0; i < operand->axis_count; i++) tw_transfer_add(&transfer, box->extents[i], 0, operand->axes[i]);
    int root = 0;
    return find_overlap(&transfer, &root) == INSIDE;
}

void *tw_operand_locate(const tw_cpu_operand *operand, const tw_call *call, const tw_box *box) {
    tw_transfer transfer;
    tw_transfer_begin(&transfer, operand, call, box->begin, NULL, operand->dtype);
    return root_element(&transfer);
}

/* ---- Transfers ---- */

typedef enum direction { READ, WRITE } direction;

static void copy(tw_transfer *transfer, direction way);
static void copy_slice(tw_transfer *transfer, int sliced, int64_t begin, int64_t end, direction way);

/* Cuts the axis that lies farthest apart in memory until a piece fits the scratch. */
static void read_through_prologue(tw_transfer *transfer) {
    int64_t count = 1;
    int farthest = 0;
    for (int i = 0; i < transfer->rank; i++) {
        count *= transfer->axes[i].extent;
        if (llabs(tw_transfer_stride(transfer, i)) > llabs(tw_transfer_stride(transfer, farthest))) farthest = i;
    }
    if (count <= TW_PROLOGUE_PIECE) {
        tw_prologue_read(transfer);
        return;
    }
    int64_t extent = transfer->axes[farthest].extent, step = tw_max(TW_PROLOGUE_PIECE / (count / extent), 1);
    for (int64_t i = 0; i < extent; i += step) copy_slice(transfer, farthest, i, tw_min(i + step, extent), READ);
}

static void copy_inside(tw_transfer *transfer, char *first, direction way) {
    if (transfer->operand->prologue) {
        read_through_prologue(transfer);
        return;
    }
    tw_loop loops[TW_MAX_LOOPS];
    for (int i = 0; i < transfer->rank; i++) {
        const struct tw_transfer_axis *axis = &transfer->axes[i];
        int64_t stride = tw_transfer_stride(transfer, i);
        loops[i] = way == READ ? (tw_loop){axis->extent, axis->buffer_stride, stride}
                               : (tw_loop){axis->extent, stride, axis->buffer_stride};
    }
    if (way == READ)
        tw_copy_strided(loops, transfer->rank, transfer->buffer, transfer->dtype, first, transfer->operand->dtype);
    else
        tw_copy_strided(loops, transfer->rank, first, transfer->operand->dtype, transfer->buffer, transfer->dtype);
}

static void copy_outside(const tw_transfer *transfer, direction way) {
    if (way == WRITE) return;
    int64_t zero = 0;
    tw_loop loops[TW_MAX_LOOPS];
    for (int i = 0; i < transfer->rank; i++)
        loops[i] = (tw_loop){transfer->axes[i].extent, transfer->axes[i].buffer_stride, 0};
    tw_copy_strided(loops, transfer->rank, transfer->buffer, transfer->dtype, (char *)&zero, transfer->dtype);
}

/* All of the transfer lies past one end of `root`, where a padding mode repeats what is inside. */
static void copy_repeated(const tw_transfer *transfer, int root, direction way) {
    const struct tw_cpu_root *bounds = &transfer->operand->roots[root];
    int64_t extent = tw_root_extent(bounds, transfer->call), at = transfer->coordinates[root],
            edge = at < 0 ? 0 : extent - 1;
    int64_t slope = bounds->mode == TW_PADDING_CIRCULAR ? 1 : bounds->mode == TW_PADDING_REFLECT ? -1 : 0;
    tw_transfer inside = *transfer;
    inside.coordinates[root] = slope < 1 ? edge + slope * (at - edge) : at + (at < 0 ? 1 : -1) * extent;
    for (int i = 0; i < inside.rank; i++)
        if (inside.axes[i].source.root == root) inside.axes[i].source.step *= slope;
    copy(&inside, way);
}

/* Copies positions `begin` to `end` - 1 of one axis, and leaves the transfer as it was. */
static void copy_slice(tw_transfer *transfer, int sliced, int64_t begin, int64_t end, direction way) {
    if (begin >= end) return;
    const struct tw_transfer_axis axis = transfer->axes[sliced];
    const int rank = transfer->rank;
    int64_t bytes = begin * axis.buffer_stride * (int64_t)tw_dtype_size(transfer->dtype);
    transfer->buffer += bytes;
    transfer->coordinates[axis.source.root] += begin * axis.source.step;
    transfer->axes[sliced].extent = end - begin;
    if (end - begin == 1) transfer->axes[sliced] = transfer->axes[--transfer->rank];
    const struct tw_transfer_axis last = transfer->axes[rank - 1];

    copy(transfer, way);

    transfer->rank = rank;
    transfer->axes[rank - 1] = last;
    transfer->axes[sliced] = axis;
    transfer->coordinates[axis.source.root] -= begin * axis.source.step;
    transfer->buffer -= bytes;
}

/* Cuts the transfer where it crosses the bounds of `root`. That takes three slices if one axis moves the coordinate;
 * if more do, the shortest is taken a position at a time. */
static void copy_across(tw_transfer *transfer, int root, direction way) {
    int shortest = 0, movers = 0;
    for (int i = 0; i < transfer->rank; i++) {
        if (transfer->axes[i].source.root != root || transfer->axes[i].source.step == 0) continue;
        if (movers++ == 0 || transfer->axes[i].extent < transfer->axes[shortest].extent) shortest = i;
    }
    int64_t extent = transfer->axes[shortest].extent, step = transfer->axes[shortest].source.step;
    if (movers > 1) {
        for (int64_t i = 0; i < extent; i++) copy_slice(transfer, shortest, i, i + 1, way);
        return;
    }
    int64_t size = tw_root_extent(&transfer->operand->roots[root], transfer->call);
    int64_t start = step > 0 ? transfer->coordinates[root] : size - 1 - transfer->coordinates[root];
    int64_t enters = tw_ceil_div(tw_max(-start, 0), llabs(step));
    int64_t leaves = tw_min(tw_ceil_div(size - start, llabs(step)), extent);
    copy_slice(transfer, shortest, 0, enters, way);
    copy_slice(transfer, shortest, enters, leaves, way);
    copy_slice(transfer, shortest, leaves, extent, way);
}

/* The element that lies `steps` along the transfer's first axis, or NULL if it is invalid. */
static char *locate_irregular(const tw_transfer *transfer, int64_t steps) {
    int64_t index[TW_MAX_VIEW_RANK], offset = 0;
    memcpy(index, transfer->coordinates, sizeof index);
    if (steps) index[transfer->axes[0].source.root] += steps * transfer->axes[0].source.step;
    const tw_call *call = transfer->call;
    bool is_valid = tw_view_locate(transfer->operand->irregular, index, call->variables, call->buffers, &offset);
    return is_valid ? element_at(transfer->operand, call, offset) : NULL;
}

/* Takes every axis a position at a time, but for the closest one that has a stride. Along that the valid positions are
 * a range, so a run with two valid ends is copied whole. */
static void copy_irregular(tw_transfer *transfer, direction way) {
    int farthest = 0;
    int64_t distance = 0;
    for (int i = 0; i < transfer->rank; i++) {
        int64_t stride = llabs(tw_transfer_stride(transfer, i));
        if (stride == 0) stride = INT64_MAX;
        if (stride >= distance) farthest = i, distance = stride;
    }
    char *first = transfer->rank <= 1 ? locate_irregular(transfer, 0) : NULL;
    if (first &&
        (transfer->rank == 0 || (distance < INT64_MAX && locate_irregular(transfer, transfer->axes[0].extent - 1))))
        copy_inside(transfer, first, way);
    else if (transfer->rank == 0)
        copy_outside(transfer, way);
    else
        for (int64_t i = 0; i < transfer->axes[farthest].extent; i++) copy_slice(transfer, farthest, i, i + 1, way);
}

static void copy(tw_transfer *transfer, direction way) {
    if (transfer->operand->irregular) {
        copy_irregular(transfer, way);
        return;
    }
    int root = 0;
    switch (find_overlap(transfer, &root)) {
    case INSIDE: copy_inside(transfer, root_element(transfer), way); break;
    case ACROSS: copy_across(transfer, root, way); break;
    case OUTSIDE:
        if (transfer->operand->roots[root].mode == TW_PADDING_ZEROS)
            copy_outside(transfer, way);
        else
            copy_repeated(transfer, root, way);
    }
}

static bool is_empty(const tw_transfer *transfer) {
    for (int i = 0; i < transfer->rank; i++)
        if (transfer->axes[i].extent == 0) return true;
    return false;
}

void tw_transfer_read(tw_transfer *transfer) {
    if (!is_empty(transfer)) copy(transfer, READ);
}

void tw_transfer_write(tw_transfer *transfer) {
    if (!is_empty(transfer)) copy(transfer, WRITE);
}

void tw_transfer_foresee(const tw_transfer *transfer, int64_t tiles, tw_lookahead *ahead) {
    const tw_cpu_operand *operand = transfer->operand;
    const int64_t bytes = (int64_t)tw_dtype_size(operand->dtype);
    ahead->lines_left = 0;
    if (operand->irregular || is_empty(transfer)) return;

    tw_loop loops[TW_MAX_LOOPS];
    for (int i = 0; i < transfer->rank; i++)
        loops[i] = (tw_loop){transfer->axes[i].extent, 0, tw_transfer_stride(transfer, i) * bytes};
    int count = tw_loops_simplify(loops, transfer->rank), inner = 0;
    int64_t run_bytes = bytes;
    for (; inner < count && loops[inner].from_stride >= 0 && loops[inner].from_stride <= run_bytes + TW_CACHE_LINE;
         inner++)
        run_bytes += (loops[inner].extent - 1) * loops[inner].from_stride;

    ahead->run = (uintptr_t)operand->address.bytes + (uintptr_t)transfer->call->buffers[operand->address.buffer];
    for (int r = 0; r < operand->root_count; r++)
        ahead->run += (uintptr_t)(transfer->coordinates[r] * operand->roots[r].stride * bytes);
    int64_t lines = ahead->run_lines = tw_ceil_div((int64_t)(ahead->run % TW_CACHE_LINE) + run_bytes, TW_CACHE_LINE);
    ahead->line = 0;
    for (int i = 0; i < TW_LOOKAHEAD_LOOPS; i++) {
        const tw_loop outer = inner + i < count ? loops[inner + i] : (tw_loop){1, 0, 0};
        ahead->loops[i] = (struct tw_lookahead_loop){0, outer.extent, outer.from_stride};
        lines *= outer.extent;
    }
    ahead->lines_per_tile = tw_ceil_div(lines, tiles);
    ahead->lines_left = ahead->lines_per_tile <= TW_LOOKAHEAD_LINES ? lines : 0;
}
