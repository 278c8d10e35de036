#include "cpu/operand.h"

#include "core/integer.h"
#include "cpu/kernels.h"

#include <stdlib.h>
#include <string.h>

/* ---- From a view ---- */

/* False if an axis moves two coordinates, or if more than the extents depends on a run's sizes. */
static bool describe_affine(const tw_view *view, const int *axes, tw_cpu_operand *operand) {
    tw_affine affine;
    if (!tw_view_affine(view, &affine)) return false;
    operand->root_count = affine.rank;
    for (int r = 0; r < affine.rank; r++) {
        const struct tw_affine_axis *root = &affine.axes[r];
        if (tw_term_varies(root->origin) || tw_term_varies(root->stride)) return false;
        if (root->is_padded && tw_term_varies(root->extent)) return false;
        operand->roots[r] = (struct tw_cpu_root){tw_term_planned(root->origin), tw_term_planned(root->extent),
                                                 tw_term_planned(root->stride), root->is_padded};
        if (!root->is_padded && operand->roots[r].stride == 0) continue;

        int64_t last = operand->roots[r].origin, first = last;
        for (int i = 0; i < tw_rank(view); i++) {
            int64_t step = tw_term_planned(root->steps[i]), extent = tw_term_planned(tw_extent(view, i));
            if (tw_term_varies(root->steps[i])) return false;
            if (step == 0 || extent <= 1) continue;
            if (operand->axes[axes[i]].step != 0) return false;
            operand->axes[axes[i]] = (struct tw_cpu_axis){r, step};
            *(step < 0 ? &first : &last) += step * (extent - 1);
        }
        operand->roots[r].is_padded &= first < 0 || last >= operand->roots[r].extent;
        operand->is_padded |= operand->roots[r].is_padded;
    }
    return true;
}

static void describe_irregular(tw_arena *arena, const tw_view *view, const int *axes, tw_cpu_operand *operand) {
    operand->irregular = view;
    operand->root_count = tw_rank(view);
    tw_term index[TW_MAX_VIEW_RANK] = {0};
    for (int i = 0; i < tw_rank(view); i++) index[i] = tw_term_index(arena, i, tw_extent(view, i));
    tw_term offset = tw_view_lower(view, index).offset;
    for (int i = 0; i < tw_rank(view); i++) {
        tw_term step = tw_term_step(offset, i);
        operand->axes[axes[i]] = (struct tw_cpu_axis){i, 1};
        operand->roots[i].stride = step && !tw_term_varies(step) ? tw_term_planned(step) : 0;
    }
}

void tw_operand_describe(tw_arena *arena, const tw_access *access, const int *axes, int axis_count,
                         tw_cpu_operand *operand) {
    const tw_cpu_operand blank = {.dtype = access->dtype, .address = access->address, .axis_count = axis_count};
    *operand = blank;
    if (describe_affine(access->view, axes, operand)) return;
    *operand = blank;
    describe_irregular(arena, access->view, axes, operand);
}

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

/* Where the transfer lies against the bounds of the root. If across them, `root` gets an axis on which it is. */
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
        if (last < 0 || first >= bounds->extent) return OUTSIDE;
        if (first < 0 || last >= bounds->extent) found = ACROSS, *root = r;
    }
    return found;
}

void *tw_operand_locate(const tw_cpu_operand *operand, const tw_call *call, const tw_box *box) {
    tw_transfer transfer;
    tw_transfer_begin(&transfer, operand, call, box->begin, NULL, operand->dtype);
    for (int i = 0; i < operand->axis_count; i++) tw_transfer_add(&transfer, box->extents[i], 0, operand->axes[i]);
    int root = 0;
    return find_overlap(&transfer, &root) == INSIDE ? root_element(&transfer) : NULL;
}

/* ---- Copying between two strided arrays ---- */

typedef struct loop {
    int64_t extent, to_stride, from_stride;
} loop;

/* Sorts the loops by the source's stride, with a broadcast first, and joins those that continue each other. */
static int simplify(loop *loops, int count) {
    for (int i = 1; i < count; i++) {
        loop moved = loops[i];
        int j = i;
        for (; j > 0; j--) {
            int64_t order = llabs(loops[j - 1].from_stride) - llabs(moved.from_stride);
            if (order < 0 || (order == 0 && loops[j - 1].to_stride <= moved.to_stride)) break;
            loops[j] = loops[j - 1];
        }
        loops[j] = moved;
    }
    int kept = 0;
    for (int i = 0; i < count; i++) {
        loop *inner = &loops[kept ? kept - 1 : 0];
        if (kept && loops[i].to_stride == inner->extent * inner->to_stride &&
            loops[i].from_stride == inner->extent * inner->from_stride)
            inner->extent *= loops[i].extent;
        else
            loops[kept++] = loops[i];
    }
    return kept;
}

/* A matrix at a time: its columns are the loop that writes the closest, and its rows the one that reads the closest. */
static void copy_strided(loop *loops, int count, char *to, tw_dtype to_dtype, char *from, tw_dtype from_dtype) {
    count = simplify(loops, count);
    while (count < 2) loops[count++] = (loop){1, INT32_MAX, 0};
    int closest = 0;
    for (int i = 1; i < count; i++)
        if (loops[i].extent > 1 && llabs(loops[i].to_stride) < llabs(loops[closest].to_stride)) closest = i;
    const loop columns = loops[closest];
    memmove(loops + 1, loops, (size_t)closest * sizeof *loops);
    const loop rows = loops[1];

    const int64_t to_bytes = (int64_t)tw_dtype_size(to_dtype), from_bytes = (int64_t)tw_dtype_size(from_dtype);
    const tw_cpu_kernels *kernels = TW_FOR_LEVEL(tw_cpu_kernels);

    /* Cutting the rows of a matrix into panels is a transposition of short runs, and takes a third loop. */
    const bool cuts_panels = count > 2 && to_dtype == from_dtype && columns.to_stride == 1 &&
                             columns.from_stride == 1 && columns.extent * to_bytes == kernels->panel_bytes &&
                             rows.from_stride == columns.extent && loops[2].to_stride == columns.extent;
    int64_t index[TW_CPU_MAX_AXES + 1];
    for (int i = 2; i < count; i++) index[i] = 0;
    for (;;) {
        if (cuts_panels)
            kernels->transpose_runs(rows.extent, loops[2].extent, to, rows.to_stride * to_bytes, from,
                                    loops[2].from_stride * to_bytes);
        else
            tw_matrix_copy(rows.extent, columns.extent, (tw_matrix){to, to_dtype, rows.to_stride, columns.to_stride},
                           (tw_matrix){from, from_dtype, rows.from_stride, columns.from_stride});
        int i = cuts_panels ? 3 : 2;
        for (; i < count && ++index[i] == loops[i].extent; i++) {
            index[i] = 0;
            to -= (loops[i].extent - 1) * loops[i].to_stride * to_bytes;
            from -= (loops[i].extent - 1) * loops[i].from_stride * from_bytes;
        }
        if (i == count) return;
        to += loops[i].to_stride * to_bytes;
        from += loops[i].from_stride * from_bytes;
    }
}

/* ---- Transfers ---- */

typedef enum direction { READ, WRITE } direction;

static int64_t source_stride(const tw_transfer *transfer, int axis) {
    struct tw_cpu_axis source = transfer->axes[axis].source;
    return source.step * transfer->operand->roots[source.root].stride;
}

static void copy_inside(const tw_transfer *transfer, char *first, direction way) {
    loop loops[TW_CPU_MAX_AXES + 1];
    for (int i = 0; i < transfer->rank; i++) {
        const struct tw_transfer_axis *axis = &transfer->axes[i];
        int64_t stride = source_stride(transfer, i);
        loops[i] = way == READ ? (loop){axis->extent, axis->buffer_stride, stride}
                               : (loop){axis->extent, stride, axis->buffer_stride};
    }
    if (way == READ)
        copy_strided(loops, transfer->rank, transfer->buffer, transfer->dtype, first, transfer->operand->dtype);
    else
        copy_strided(loops, transfer->rank, first, transfer->operand->dtype, transfer->buffer, transfer->dtype);
}

static void copy_outside(const tw_transfer *transfer, direction way) {
    if (way == WRITE) return;
    int64_t zero = 0;
    loop loops[TW_CPU_MAX_AXES + 1];
    for (int i = 0; i < transfer->rank; i++)
        loops[i] = (loop){transfer->axes[i].extent, transfer->axes[i].buffer_stride, 0};
    copy_strided(loops, transfer->rank, transfer->buffer, transfer->dtype, (char *)&zero, transfer->dtype);
}

static void copy(tw_transfer *transfer, direction way);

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
    int64_t size = transfer->operand->roots[root].extent;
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
        int64_t stride = llabs(source_stride(transfer, i));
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
    case OUTSIDE: copy_outside(transfer, way); break;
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
    enum { MAX_BURST = 32 }; /* more lines at once would stall as the loads themselves do */
    const tw_cpu_operand *operand = transfer->operand;
    const int64_t bytes = (int64_t)tw_dtype_size(operand->dtype);
    *ahead = (tw_lookahead){0};
    if (operand->irregular || is_empty(transfer)) return;

    loop loops[TW_CPU_MAX_AXES + 1];
    for (int i = 0; i < transfer->rank; i++)
        loops[i] = (loop){transfer->axes[i].extent, 0, source_stride(transfer, i) * bytes};
    int count = simplify(loops, transfer->rank), inner = 0;
    int64_t run_bytes = bytes;
    for (; inner < count && loops[inner].from_stride >= 0 && loops[inner].from_stride <= run_bytes + TW_CACHE_LINE;
         inner++)
        run_bytes += (loops[inner].extent - 1) * loops[inner].from_stride;

    ahead->run = (uintptr_t)operand->address.bytes + (uintptr_t)transfer->call->buffers[operand->address.buffer];
    for (int r = 0; r < operand->root_count; r++)
        ahead->run += (uintptr_t)(transfer->coordinates[r] * operand->roots[r].stride * bytes);
    int64_t lines = ahead->run_lines = tw_ceil_div((int64_t)(ahead->run % TW_CACHE_LINE) + run_bytes, TW_CACHE_LINE);
    for (int i = 0; i < TW_LOOKAHEAD_LOOPS && inner + i < count; i++) {
        ahead->loops[i].extent = loops[inner + i].extent;
        ahead->loops[i].step = loops[inner + i].from_stride;
        lines *= loops[inner + i].extent;
    }
    ahead->lines_per_tile = tw_ceil_div(lines, tiles);
    ahead->lines_left = ahead->lines_per_tile <= MAX_BURST ? lines : 0;
}
