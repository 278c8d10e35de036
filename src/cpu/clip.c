#include "cpu/clip.h"

/* The mode's one axis that moves the root's coordinate, and forwards; else -1. */
static int find_mover(const tw_cpu_operand *operand, const tw_axes *mode, int root) {
    for (int i = 0; i < mode->count; i++)
        if (operand->axes[mode->axes[i]].root == root && operand->axes[mode->axes[i]].step > 0) return mode->axes[i];
    return -1;
}

tw_clipping tw_clipping_find(const tw_cpu_operand *operand, const tw_axes *rows, const tw_axes *depth,
                             const int64_t *extents) {
    tw_clipping found = {0};
    for (int root = 0; root < operand->root_count; root++) {
        const struct tw_cpu_root *bounds = &operand->roots[root];
        if (!bounds->is_padded) continue;
        int position = find_mover(operand, rows, root), tap = find_mover(operand, depth, root), movers = 0;
        for (int axis = 0; axis < operand->axis_count; axis++)
            movers += operand->axes[axis].root == root && operand->axes[axis].step != 0;
        if (bounds->mode != TW_PADDING_ZEROS || position < 0 || tap < 0 || movers != 2 ||
            found.count == TW_MAX_CLIPPED_AXES)
            return (tw_clipping){0};
        found.axes[found.count++] = (struct tw_clipped_axis){
            position,      tap, bounds, bounds->origin, operand->axes[position].step, operand->axes[tap].step,
            bounds->extent};
    }
    int64_t outer = 1; /* each position of the axes outside a clipped one starts a run */
    for (int i = 0; i < depth->count; outer *= extents[depth->axes[i++]])
        for (int j = 0; j < found.count; j++)
            if (found.axes[j].tap_axis == depth->axes[i] && outer > TW_MAX_RUNS) return (tw_clipping){0};
    return found;
}

typedef struct range {
    int64_t begin, end;
} range;

static range range_of(const tw_box *box, int axis) {
    return (range){box->begin[axis], box->begin[axis] + box->extents[axis]};
}

static range valid_taps(const struct tw_clipped_axis *axis, int64_t position, range taps) {
    int64_t start = axis->origin + position * axis->stride;
    if (start + taps.begin * axis->dilation < 0) taps.begin = tw_min(tw_ceil_div(-start, axis->dilation), taps.end);
    if (start + (taps.end - 1) * axis->dilation >= axis->extent)
        taps.end = tw_max(tw_ceil_div(tw_max(axis->extent - start, 0), axis->dilation), taps.begin);
    return taps;
}

typedef struct visitor {
    const tw_clipping *clipping;
    const tw_box *box;
    tw_box part;
    void (*visit)(const void *context, const tw_box *part);
    const void *context;
} visitor;

static void visit_from(visitor *it, int level) {
    if (level == it->clipping->count) {
        it->visit(it->context, &it->part);
        return;
    }
    const struct tw_clipped_axis *axis = &it->clipping->axes[level];
    const range positions = range_of(it->box, axis->position_axis), taps = range_of(it->box, axis->tap_axis);
    for (int64_t first = positions.begin, end = 0; first < positions.end; first = end) {
        const range valid = valid_taps(axis, first, taps);
        end = first + 1;
        if (valid.begin == taps.begin && valid.end == taps.end) /* up to where the last tap leaves the image */
            end = tw_min(tw_ceil_div(axis->extent - axis->origin - (taps.end - 1) * axis->dilation, axis->stride),
                         positions.end);
        for (; end < positions.end; end++) {
            range next = valid_taps(axis, end, taps);
            if (next.begin != valid.begin || next.end != valid.end) break;
        }
        it->part.begin[axis->position_axis] = first, it->part.extents[axis->position_axis] = end - first;
        it->part.begin[axis->tap_axis] = valid.begin, it->part.extents[axis->tap_axis] = valid.end - valid.begin;
        visit_from(it, level + 1);
    }
}

void tw_clipping_visit(const tw_clipping *clipping, const tw_box *box,
                       void (*visit)(const void *context, const tw_box *part), const void *context) {
    if (clipping->count)
        visit_from(&(visitor){clipping, box, *box, visit, context}, 0);
    else
        visit(context, box);
}

int64_t tw_find_runs(const tw_axes *depth, const tw_box *box, const tw_box *part, const int64_t *strides,
                     tw_run *runs) {
    int64_t count = tw_axes_size(depth, part->extents) > 0, pitch = 1;
    runs[0] = (tw_run){0, 1};
    for (int i = depth->count - 1; i >= 0 && count; pitch *= box->extents[depth->axes[i--]]) {
        const int axis = depth->axes[i];
        const int64_t extent = part->extents[axis], skipped = (part->begin[axis] - box->begin[axis]) * pitch;
        for (int64_t j = 0; j < count; j++) runs[j].first += skipped;
        if (runs[0].length == pitch && (!strides || strides[axis] == pitch)) {
            runs[0].length *= extent;
            continue;
        }
        if (count * extent > TW_MAX_RUNS) return -1;
        for (int64_t j = count; j < count * extent; j++)
            runs[j] = (tw_run){runs[j - count].first + pitch, runs[0].length};
        count *= extent;
    }
    return count;
}
