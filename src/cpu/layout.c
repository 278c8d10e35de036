/* Where a block's copies lie: the patch, the panels, and a worker's part of the workspace. */
#include "cpu/schedule.h"

#include "cpu/expression.h"

/* An odd number of cache lines, if it is long, so that what lies that far apart spreads over the cache's sets. */
static int64_t skewed(const tw_schedule *schedule, int64_t elements) {
    int64_t line = TW_CACHE_LINE / schedule->element_bytes;
    return elements < 8 * line ? elements : (tw_ceil_div(elements, line) | 1) * line;
}

/* The length of the root's range that the block touches, if its axes overlap there; else 0. */
static int64_t window_span(const tw_schedule *schedule, int root) {
    const tw_cpu_operand *left = schedule->left;
    int64_t span = 1, positions = 1;
    for (int axis = 0; axis < left->axis_count; axis++) {
        if (left->axes[axis].root != root || left->axes[axis].step == 0 || schedule->block[axis] == 1) continue;
        if (left->axes[axis].step < 0 || (axis == schedule->column_axis && schedule->form != TW_FORM_PLANE)) return 0;
        span += (schedule->block[axis] - 1) * left->axes[axis].step;
        positions *= schedule->block[axis];
    }
    return span < positions && schedule->form != TW_FORM_DOT ? span : 0;
}

/* Of the mode's innermost axis. A filter's gradient sums over pixels, and has its channels among the rows. */
static bool is_window(const tw_schedule *schedule, tw_mode mode) {
    struct tw_cpu_axis inner = schedule->left->axes[tw_axes_inner(&schedule->modes[mode], schedule->block)];
    return inner.step != 0 && window_span(schedule, inner.root) > 0;
}

static void lay_out_window(tw_schedule *schedule, int root) {
    const tw_cpu_operand *left = schedule->left;
    tw_patch *patch = &schedule->patch;
    int64_t span = window_span(schedule, root);
    if (span == 0 || patch->window_strides[root]) return;
    patch->window_strides[root] = patch->elements;
    for (int axis = 0; axis < left->axis_count; axis++)
        if (left->axes[axis].root == root && left->axes[axis].step)
            patch->strides[axis] = patch->elements * left->axes[axis].step;
    patch->elements *= span;
}

/* Channels last, whatever the source is: what the kernel reads together lies together, and windows go outermost,
 * but for one that vectors slide along. */
void tw_schedule_lay_out_patch(tw_schedule *schedule) {
    static const tw_mode usual[] = {TW_MODE_COLUMN, TW_MODE_DEPTH, TW_MODE_BATCH, TW_MODE_ROW};
    static const tw_mode for_gradient[] = {TW_MODE_COLUMN, TW_MODE_ROW, TW_MODE_BATCH, TW_MODE_DEPTH};
    const tw_mode *inner_first =
        is_window(schedule, TW_MODE_DEPTH) && !is_window(schedule, TW_MODE_ROW) ? for_gradient : usual;
    const tw_mode loaded_as_vectors = tw_form_slides_left(schedule->form) ? TW_MODE_COLUMN
                                      : schedule->form == TW_FORM_DOT     ? TW_MODE_DEPTH
                                                                          : TW_MODE_COUNT;
    const tw_cpu_operand *left = schedule->left;
    tw_patch *patch = &schedule->patch;
    *patch = (tw_patch){.elements = 1};
    if (schedule->form == TW_FORM_PLANE) lay_out_window(schedule, left->axes[schedule->column_axis].root);
    for (const tw_mode *mode = inner_first; mode < inner_first + TW_MODE_COUNT; mode++) {
        if (mode == inner_first + TW_MODE_COUNT - 1) patch->elements = skewed(schedule, patch->elements);
        for (int i = schedule->modes[*mode].count - 1; i >= 0; i--) {
            int axis = schedule->modes[*mode].axes[i];
            bool is_broadcast = left->axes[axis].step == 0;
            if (is_broadcast ? *mode != loaded_as_vectors : window_span(schedule, left->axes[axis].root) > 0) continue;
            patch->strides[axis] = patch->elements;
            patch->elements *= schedule->block[axis];
        }
    }
    for (int root = left->root_count - 1; root >= 0; root--) lay_out_window(schedule, root);
}

/* For `extents` of the right operand: one block of it, or all. */
static void lay_out_panels(tw_schedule *schedule, const int64_t *extents) {
    const tw_axes *batch = &schedule->modes[TW_MODE_BATCH], *depth = &schedule->modes[TW_MODE_DEPTH];
    int64_t columns = tw_round_up(extents[schedule->column_axis], schedule->lanes),
            steps = tw_axes_size(depth, schedule->block);
    tw_panels *panels = &schedule->panels;
    if (schedule->form == TW_FORM_PLANE) {
        *panels = (tw_panels){.depth_stride = 1, .block_stride = steps};
    } else if (schedule->streams_right) {
        panels->depth_stride = skewed(schedule, columns);
        panels->panel_stride = schedule->width;
        panels->block_stride = panels->depth_stride * steps;
    } else {
        panels->depth_stride = schedule->form == TW_FORM_DOT ? 1 : tw_min(schedule->width, columns);
        panels->panel_stride = skewed(schedule, panels->depth_stride * steps);
        panels->block_stride = panels->panel_stride * tw_ceil_div(columns, schedule->width);
    }
    panels->elements = panels->block_stride * tw_axes_blocks(depth, extents, schedule->block);
    for (int i = batch->count - 1; i >= 0; i--) {
        if (schedule->right->axes[batch->axes[i]].step == 0) continue;
        panels->strides[batch->axes[i]] = panels->elements;
        panels->elements *= extents[batch->axes[i]];
    }
}

void tw_schedule_dense_strides(const tw_schedule *schedule, const tw_box *box, int64_t *strides) {
    int64_t stride = 1;
    for (int mode = TW_MODE_COLUMN; mode >= TW_MODE_BATCH; mode--) {
        for (int i = schedule->modes[mode].count - 1; i >= 0; i--) {
            strides[schedule->modes[mode].axes[i]] = stride;
            stride *= box->extents[schedule->modes[mode].axes[i]];
        }
    }
}

static size_t reserve(tw_schedule *schedule, bool is_needed, int64_t elements) {
    size_t at = schedule->worker_bytes;
    if (is_needed) schedule->worker_bytes += (size_t)tw_round_up(elements * schedule->element_bytes, TW_CACHE_LINE);
    return at;
}

void tw_schedule_lay_out(tw_schedule *schedule, const int64_t *extents) {
    const tw_cpu_contraction *problem = schedule->problem;
    tw_schedule_lay_out_patch(schedule);
    lay_out_panels(schedule, problem->is_b_packed ? extents : schedule->block);
    int64_t scratch_bytes = tw_max(tw_prologue_scratch_bytes(&problem->a), tw_prologue_scratch_bytes(&problem->b));
    tw_dtype real = tw_epilogue_real(problem->accumulator, problem->out.dtype);
    int64_t widened_bytes = real == TW_F64 && problem->accumulator == TW_I32 ? schedule->sum_elements * 8 : 0;
    if (!tw_expression_is_identity(problem->epilogue.program))
        scratch_bytes = tw_max(scratch_bytes, widened_bytes + tw_expression_scratch_bytes(&problem->epilogue, real,
                                                                                          schedule->sum_elements));

    schedule->worker_bytes = (size_t)tw_round_up(sizeof(tw_worker), TW_CACHE_LINE);
    schedule->panels_at =
        reserve(schedule, !problem->is_b_packed && !schedule->reads_right_in_place, schedule->panels.elements);
    schedule->patch_at = reserve(schedule, tw_schedule_has_patch(schedule), schedule->patch.elements);
    schedule->sums_at =
        reserve(schedule, !schedule->sums_in_place, tw_max(schedule->held_blocks, 1) * schedule->sum_elements);
    schedule->scratch_at = reserve(schedule, true, scratch_bytes / schedule->element_bytes);
    schedule->worker_bytes = (size_t)tw_round_up((int64_t)schedule->worker_bytes, 256);
}
