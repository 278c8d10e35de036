#include "ops/contraction/sliding.h"

#include "core/integer.h"

static bool read_side(const tw_geometry *x, int axis, int tap_axis, tw_sliding_side *it) {
    *it = (tw_sliding_side){.size = tw_extent(x->access.view, axis),
                            .stride = x->strides[axis],
                            .outputs = x->planned.extents[axis],
                            .taps = x->planned.extents[tap_axis],
                            .step = 1,
                            .dilation = 1};
    if (x->planned.varying >> axis & 1) it->run_outputs = tw_extent(x->access.view, axis);
    if (x->slide_of[axis] < 0 && it->outputs == 1 && it->taps > 1 && x->slide_of[tap_axis] < 0) {
        it->size = tw_extent(x->access.view, tap_axis), it->stride = x->strides[tap_axis]; /* one window covers it */
        return true;
    }
    if (x->slide_of[axis] < 0) return it->taps == 1;
    const tw_slide *slide = &x->slides[x->slide_of[axis]];
    if (it->taps > 1 && slide->axes[TW_COLUMN] != tap_axis) return false;
    it->size = slide->extent, it->stride = slide->stride;
    it->step = slide->steps[TW_ROW], it->dilation = it->taps > 1 ? slide->steps[TW_COLUMN] : 1;
    it->first = -tw_min(0, (it->taps - 1) * it->dilation);
    it->pad = it->first - slide->origin;
    return it->pad >= 0 && it->step > 0;
}

tw_access tw_with_group_axis(tw_arena *arena, const tw_contraction *contraction, tw_access access) {
    if (access.view && !contraction->batch_axes) access.view = tw_insert(access.view, 0, tw_term_constant(arena, 1));
    return access;
}

/* The diagonal is a padded axis of one element, indexed by the xor of the two groups. */
const tw_view *tw_blocks_of_groups(tw_arena *arena, const tw_view *view, int64_t together, int inputs,
                                   bool is_diagonal) {
    tw_term zero = tw_term_constant(arena, 0), groups = tw_extent(view, 0), count = tw_term_constant(arena, together);
    const tw_term digits[] = {tw_term_ceil_div(arena, groups, count), count};
    view = tw_pad(view, 0, zero, tw_term_sub(arena, tw_term_mul(arena, digits[0], count), groups));
    view = tw_unmerge(view, 0, 2, digits);
    int other = inputs + 1;
    if (!is_diagonal) return tw_merge(tw_insert(view, other, count), other, 2);
    int64_t power = 1;
    while (power < together) power *= 2;
    view = tw_pad(tw_insert(view, other, tw_term_constant(arena, 1)), other, zero, tw_term_constant(arena, power - 1));
    return tw_merge(tw_slice(tw_xor(view, other, 1), other, zero, count), other, 2);
}

const tw_view *tw_groups_by_channels(const tw_view *view) {
    int order[TW_MAX_VIEW_RANK] = {0}, last = tw_rank(view) - 1;
    for (int axis = 1; axis <= last; axis++) order[axis] = axis == last ? last : axis == last - 1 ? 1 : axis + 1;
    return tw_merge(tw_reorder(view, order), last - 1, 2);
}

/* A filter gradient sums over (image, *position), which come last in both its inputs. */
static tw_access pixels_first(tw_access access, int pixel_axes) {
    int order[TW_MAX_VIEW_RANK] = {0}, rest = tw_rank(access.view) - 1;
    for (int axis = 0; axis < rest; axis++) order[1 + axis] = 1 + (axis + rest - pixel_axes) % rest;
    access.view = tw_reorder(access.view, order);
    return access;
}

bool tw_read_sliding(tw_arena *arena, const tw_contraction *contraction, tw_sliding *it) {
    int rank = contraction->row_axes - 1, slides = 0;
    if (contraction->batch_axes > 1 || contraction->depth_axes != rank + 1 || rank < 1 || rank > TW_SIDES ||
        contraction->prologue || contraction->b_prologue || contraction->segments.view)
        return false;
    bool is_gradient = contraction->is_filter_gradient;
    tw_access input = tw_with_group_axis(arena, contraction, contraction->a);
    tw_access image = tw_with_group_axis(arena, contraction, is_gradient ? contraction->b : contraction->out);
    if (is_gradient) input = pixels_first(input, rank + 1), image = pixels_first(image, rank + 1);
    if (arena->status != TW_OK) return false;
    tw_geometry_of(arena, &input, 1, rank + 1, &it->x);
    tw_geometry_of(arena, &image, 1, rank + 1, &it->image);

    const tw_geometry *x = &it->x;
    int member = x->first_axis[3] - 1;
    if (arena->status != TW_OK || !x->is_regular || x->planned.is_empty || it->image.planned.is_empty ||
        !tw_term_equals(x->origin, 0) || x->slide_of[1] >= 0 || x->slide_of[member] >= 0)
        return false;
    it->contraction = contraction;
    it->missing = TW_SIDES - rank;
    it->groups = x->planned.extents[0], it->members = x->planned.extents[member];
    it->outputs = it->image.planned.extents[it->image.first_axis[3] - 1];
    it->phases = it->image.planned.sizes[TW_COLUMN] / it->outputs;
    for (int i = 0; i < TW_SIDES; i++) {
        int axis = 2 + i - it->missing;
        it->sides[i] = (tw_sliding_side){.outputs = 1, .taps = 1, .step = 1, .dilation = 1};
        if (i >= it->missing && !read_side(x, axis, axis + rank, &it->sides[i])) return false;
        slides += i >= it->missing && x->slide_of[axis] >= 0;
    }
    return slides == x->slide_count;
}
