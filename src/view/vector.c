/* How wide a load or store of a view may be. A run of `width` elements is walked down the chain, keeping of each
 * coordinate only how it moves along the run and the low bits of where it starts. */
#include "core/integer.h"
#include "view/transform.h"

/* At element t of any run, the coordinate is residue + t * slope, plus some multiple of `modulus` that is the same for
 * the whole run. The modulus is a power of two, at most the width. */
typedef struct motion {
    uint64_t residue, slope;
    int64_t modulus;
} motion;

static const motion unknown = {.modulus = 1};

static bool is_fixed(tw_term term) { return term->low == term->high; }
static bool is_single(tw_term extent) { return extent->high <= 1; }
static int64_t alignment_of(motion m) { return tw_power_of_two_factor((int64_t)m.residue, m.modulus); }

/* Whether the coordinate stays within one block of `width` that starts at a multiple of that. */
static bool fills_a_block(motion m, int64_t width) { return m.slope == 1 && alignment_of(m) == width; }

static motion uniform_motion(tw_term term, int64_t width) {
    if (is_fixed(term)) return (motion){.residue = (uint64_t)term->low, .modulus = width};
    return (motion){.modulus = tw_term_alignment(term, width)};
}

static void add_multiple(motion *sum, motion m, int64_t factor, int64_t width) {
    sum->residue += m.residue * (uint64_t)factor;
    sum->slope += m.slope * (uint64_t)factor;
    sum->modulus = tw_min(sum->modulus, m.modulus * tw_power_of_two_factor(factor, width));
}

static bool linear_motion(const tw_view *view, const motion *from, int64_t width, motion *sum) {
    *sum = uniform_motion(view->origin, width);
    for (int k = 0; k < view->count; k++) {
        tw_term step = view->steps[k];
        if (is_single(view->extents[view->axis + k])) continue;
        if (is_fixed(step))
            add_multiple(sum, from[k], step->low, width);
        else if (from[k].slope)
            return false;
        else
            sum->modulus = tw_min(sum->modulus, alignment_of(from[k]) * tw_term_alignment(step, width));
    }
    return true;
}

/* Whether a linear link can leave its parent's axis. A pad of nothing cannot. */
static bool can_leave(const tw_view *view) {
    if (!view->is_checked) return false;
    tw_term extent = view->extents[view->axis], parent = tw_parent_extent(view, 0);
    if (!is_fixed(view->origin) || view->origin->low != 0) return true;
    return extent != parent && extent->high > parent->low;
}

/* The innermost digits of a merge that lie in memory as one evenly strided axis. */
typedef struct digit_run {
    int first; /* digits before it are not part of the run */
    int64_t extent, stride;
    bool is_whole; /* it has every digit that is ever not zero */
} digit_run;

static digit_run find_digit_run(const tw_view *view);

/* Whether a step along the axis always moves the offset by one stride, and never changes validity. */
static bool is_evenly_strided(const tw_view *view, int axis, int64_t *stride) {
    if (view->link == TW_LINK_XOR && axis == view->with_axis) return false;
    if (!view->parent) {
        *stride = view->steps[axis]->low;
        return is_fixed(view->steps[axis]);
    }
    int parent_axis = tw_parent_axis(view, axis);
    if (parent_axis >= 0) return is_evenly_strided(view->parent, parent_axis, stride);
    tw_term step = view->steps[axis - view->axis];
    *stride = step->low;
    switch (view->link) {
    case TW_LINK_IGNORE: return true;
    case TW_LINK_LINEAR:
        return is_fixed(step) && !can_leave(view) && is_evenly_strided(view->parent, view->axis, stride) &&
               !__builtin_mul_overflow(*stride, step->low, stride);
    case TW_LINK_MERGE: {
        digit_run run = find_digit_run(view);
        *stride = run.stride;
        return run.is_whole;
    }
    default: return false;
    }
}

static digit_run find_digit_run(const tw_view *view) {
    digit_run run = {.first = view->parent_count, .extent = 1};
    for (int k = view->parent_count - 1; k >= 0; k--) {
        tw_term extent = tw_parent_extent(view, k);
        int64_t stride;
        if (is_single(extent)) continue;
        if (!is_evenly_strided(view->parent, view->axis + k, &stride)) return run;
        if (run.extent == 1) run.stride = stride;
        if ((uint64_t)stride != (uint64_t)run.stride * (uint64_t)run.extent) return run;
        for (int outer = 0; outer < k && !is_fixed(extent); outer++)
            if (!is_single(tw_parent_extent(view, outer))) return run;
        run.first = k;
        run.extent *= extent->high;
    }
    run.is_whole = true;
    return run;
}

/* The motion of coordinate % radix, given the radix's alignment. False if a run may wrap around. */
static bool take_remainder(motion *m, int64_t radix_alignment, int64_t width) {
    m->modulus = tw_min(m->modulus, radix_alignment);
    return !m->slope || fills_a_block(*m, width);
}

/* Digits that are contiguous with each other go straight into the offset, as a run may carry from one to the next. */
static bool merge_motion(const tw_view *view, motion m, int64_t width, motion *digits, motion *offset) {
    digit_run run = find_digit_run(view);
    for (int k = 0; k < view->parent_count; k++)
        digits[k] = k < run.first && !is_single(tw_parent_extent(view, k)) ? unknown : (motion){.modulus = width};
    if (run.extent > 1 || run.is_whole) {
        if (!run.is_whole && !take_remainder(&m, tw_power_of_two_factor(run.extent, width), width)) return false;
        add_multiple(offset, m, run.stride, width);
        return true;
    }
    int innermost = view->parent_count - 1, outermost = 0;
    while (is_single(tw_parent_extent(view, innermost))) innermost--;
    while (is_single(tw_parent_extent(view, outermost))) outermost++;
    digits[innermost] = m;
    return innermost == outermost ||
           take_remainder(&digits[innermost], tw_term_alignment(tw_parent_extent(view, innermost), width), width);
}

static bool step_down(const tw_view *view, const motion *at, int64_t width, motion *parent, motion *offset) {
    for (int axis = 0; axis < view->rank; axis++) {
        int parent_axis = tw_parent_axis(view, axis);
        if (parent_axis >= 0) parent[parent_axis] = at[axis];
    }
    const motion *from = at + view->axis;
    motion *to = parent + view->axis;
    switch (view->link) {
    case TW_LINK_LINEAR:
        if (!linear_motion(view, from, width, to)) return false;
        return !to->slope || !can_leave(view) ||
               (fills_a_block(*to, width) && tw_term_alignment(tw_parent_extent(view, 0), width) == width);
    case TW_LINK_MERGE: return merge_motion(view, *from, width, to, offset);
    case TW_LINK_MODULO:
        *to = *from;
        return take_remainder(to, tw_term_alignment(tw_parent_extent(view, 0), width), width);
    case TW_LINK_XOR: {
        motion mask = at[view->with_axis];
        *to = (motion){.slope = from->slope, .modulus = tw_min(alignment_of(*from), alignment_of(mask))};
        return !mask.slope && (!to->slope || fills_a_block(*to, width));
    }
    case TW_LINK_EXTEND:
    case TW_LINK_LOOKUP: *to = unknown; return !from->slope;
    case TW_LINK_SEGMENTS: *to = from[1]; return !from[0].slope && !from[1].slope;
    default: return true;
    }
}

static bool has_runs_of(const tw_view *view, int axis, int64_t width) {
    motion coordinates[2][TW_MAX_VIEW_RANK], *at = coordinates[0], offset = {.modulus = width}, rest;
    for (int i = 0; i < view->rank; i++) at[i] = is_single(view->extents[i]) ? (motion){.modulus = width} : unknown;
    at[axis] = (motion){.slope = 1, .modulus = width};
    for (int side = 1; view->parent; view = view->parent, side ^= 1) {
        if (!step_down(view, at, width, coordinates[side], &offset)) return false;
        at = coordinates[side];
    }
    if (!linear_motion(view, at, width, &rest)) return false;
    add_multiple(&offset, rest, 1, width);
    return fills_a_block(offset, width);
}

int tw_view_vector(const tw_view *view, int axis, int limit) {
    if (axis < 0 || axis >= view->rank || limit < 2) return 1;
    int64_t width = tw_term_alignment(view->extents[axis], (int64_t)1 << (31 - __builtin_clz((unsigned)limit)));
    while (width > 1 && !has_runs_of(view, axis, width)) width /= 2;
    return (int)width;
}
