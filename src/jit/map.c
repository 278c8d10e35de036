/* A map has at most five axes, and a view may have many more. Only the axes that a box extends along, and the padded
 * ones, need an axis of the map. The others merely place the box, so they are *folded* into one axis whose coordinate
 * is their whole offset. That serves any batch, group and filter shape, broadcast and reversed axes included. */
#include "jit/map.h"

#include "core/integer.h"

#include <stdlib.h>

enum { GRAIN = 16, LARGEST_BOX = 256, LARGEST_STEP = 8 }; /* TMA addresses in grains of 16 bytes */
static const int64_t largest_extent = INT32_MAX - 4096, largest_stride_bytes = INT64_C(1) << 39;

/* One axis of the map. */
typedef struct map_axis {
    enum { OF_MODE, OF_AXIS, OF_SLIDE } source;
    int which;
    int box, step;
    int64_t extent, stride; /* at the largest size */
} map_axis;

typedef struct sketch {
    const tw_geometry *geometry;
    tw_mode along, across;
    int bytes;
    bool is_im2col;
    map_axis axes[TW_MAX_VIEW_RANK + TW_MAX_SLIDES];
    int rank;
    unsigned placed;              /* a bit for each axis of the view that is not to be folded */
    int64_t fold_unit, fold_span; /* in elements; no unit if nothing is folded */
} sketch;

static tw_term stride_of(const sketch *map, map_axis axis) {
    if (axis.source == OF_SLIDE) return map->geometry->slides[axis.which].stride;
    return map->geometry->strides[axis.source == OF_MODE ? map->geometry->inner_axis[axis.which] : axis.which];
}

static void add_mode(sketch *map, tw_mode mode, int box) {
    const tw_geometry *geometry = map->geometry;
    int64_t stride = geometry->planned.strides[geometry->inner_axis[mode]];
    map->axes[map->rank++] = (map_axis){OF_MODE, mode, box, 1, geometry->planned.sizes[mode], stride};
    map->placed |= (1u << geometry->first_axis[mode + 1]) - (1u << geometry->first_axis[mode]);
}

/* Adds an axis of the view, or the slide that it is in. */
static void add_axis(sketch *map, int axis, int box, int step) {
    const tw_geometry *geometry = map->geometry;
    int number = geometry->slide_of[axis];
    map->placed |= 1u << axis;
    if (number < 0) {
        map->axes[map->rank++] =
            (map_axis){OF_AXIS, axis, box, step, geometry->planned.extents[axis], geometry->planned.strides[axis]};
        return;
    }
    const tw_slide *slide = &geometry->slides[number];
    map->axes[map->rank++] =
        (map_axis){OF_SLIDE, number, box, step, tw_term_planned(slide->extent), tw_term_planned(slide->stride)};
    for (tw_mode mode = TW_ROW; mode <= TW_COLUMN; mode++)
        if (slide->axes[mode] >= 0) map->placed |= 1u << slide->axes[mode];
}

/* Gives the map an axis for `box` neighbours in a mode, unless some such box would span a seam between its axes. */
static bool add_run(sketch *map, const tw_box_shape *shape, tw_mode mode, int box) {
    const tw_geometry *geometry = map->geometry;
    bool is_blocked = mode == TW_COLUMN && shape->column_block;
    int inner = is_blocked ? geometry->first_axis[3] - 1 : geometry->inner_axis[mode];
    if (!is_blocked && geometry->is_flat[mode]) {
        add_mode(map, mode, box);
        return true;
    }
    if (geometry->slide_of[inner] >= 0) return false;
    if (is_blocked ? shape->column_block % box
                   : (geometry->planned.varying >> inner & 1) || geometry->planned.extents[inner] % box)
        return false;
    add_axis(map, inner, box, 1);
    return true;
}

static const char *sketch_line(sketch *map, const tw_box_shape *shape) {
    int grain = GRAIN / map->bytes;
    if (!add_run(map, shape, map->along, shape->slab_bytes / map->bytes)) return "its lines are broken";
    map_axis line = map->axes[0];
    if (line.stride != 1 && line.extent != 1) return "its lines are not contiguous";
    int inner = line.source == OF_MODE ? map->geometry->inner_axis[map->along] : line.which;
    if (shape->is_store && tw_term_alignment(tw_extent(map->geometry->access.view, inner), grain) < grain)
        return "its lines do not end at a multiple of 16 bytes";
    return NULL;
}

static void sketch_patch(sketch *map, const int *patch) {
    const tw_geometry *geometry = map->geometry;
    for (int axis = geometry->first_axis[map->across + 1] - 1; axis >= geometry->first_axis[map->across]; axis--) {
        if (geometry->slide_of[axis] < 0) {
            if (patch[axis] > 1) add_axis(map, axis, patch[axis], 1);
            continue;
        }
        const tw_slide *slide = &geometry->slides[geometry->slide_of[axis]];
        int64_t box = 1;
        for (tw_mode mode = TW_ROW; mode <= TW_COLUMN; mode++)
            if (slide->axes[mode] >= 0) box += (patch[slide->axes[mode]] - 1) * llabs(slide->steps[mode]);
        add_axis(map, axis, (int)tw_min(box, LARGEST_BOX + 1), 1);
    }
}

/* Where the pixels of a slide start and end, against the tensor's edges, and how far its taps reach from there. */
typedef struct corners {
    int64_t lower, upper, reach;
} corners;

static corners corners_of(const sketch *map, map_axis axis) {
    if (axis.source != OF_SLIDE) return (corners){0, 0, 0};
    const tw_slide *slide = &map->geometry->slides[axis.which];
    int tap = slide->axes[map->along];
    int64_t travel = tap < 0 ? 0 : (map->geometry->planned.extents[tap] - 1) * slide->steps[map->along];
    int64_t lower = slide->origin + tw_min(travel, 0),
            pixels = map->geometry->planned.extents[slide->axes[map->across]];
    return (corners){lower, lower + (pixels - 1) * axis.step + 1 - axis.extent, llabs(travel)};
}

/* TMA walks the lines' axes as (width, height, depth, image), wrapping from each into the next. */
static const char *sketch_im2col(sketch *map) {
    static const int64_t corner_limits[TW_MAP_RANK + 1] = {[3] = 32768, [4] = 128, [5] = 16};
    const tw_geometry *geometry = map->geometry;
    int image = geometry->first_axis[map->across], rank = geometry->first_axis[map->across + 1] - image + 1;
    if (rank < 3 || rank > TW_MAP_RANK || geometry->slide_of[image] >= 0) return "its lines are not those of images";
    map->is_im2col = true;
    for (int axis = image + rank - 2; axis >= image; axis--) {
        int slide = geometry->slide_of[axis];
        int64_t step = slide < 0 ? 1 : geometry->slides[slide].steps[map->across], limit = corner_limits[rank];
        if (step < 1 || step > LARGEST_STEP) return "its stride is past TMA's 8";
        if (slide >= 0 && tw_term_varies(geometry->slides[slide].extent)) limit -= step - 1; /* so does a corner */
        add_axis(map, axis, 1, (int)step);
        corners range = corners_of(map, map->axes[map->rank - 1]);
        if (tw_min(range.lower, range.upper) < -limit || tw_max(range.lower, range.upper) >= limit ||
            range.reach >= 2 * limit)
            return "its padding or dilation is past TMA's limit";
    }
    return NULL;
}

static const char *sketch_lines(sketch *map, const tw_box_shape *shape) {
    for (int i = 0; shape->is_store && i < map->geometry->slide_count; i++)
        if (map->geometry->slides[i].axes[map->across] >= 0) return "its lines are padded or interleaved";
    if (shape->patch) {
        sketch_patch(map, shape->patch);
        return NULL;
    }
    if (!map->geometry->slide_count && add_run(map, shape, map->across, shape->lines)) return NULL;
    if (shape->is_store || (map->across == TW_COLUMN && shape->column_block)) return "its lines are not evenly spaced";
    return sketch_im2col(map);
}

static unsigned folded_axes(const sketch *map) { return map->geometry->planned.moving & ~map->placed; }

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a; }

static const char *sketch_fold(sketch *map) {
    const tw_geometry *geometry = map->geometry;
    int slides = 0;
    for (int i = 0; i < map->rank; i++) slides += map->axes[i].source == OF_SLIDE;
    if (slides < geometry->slide_count) return "its padding is not along its lines' axes";
    for (unsigned rest = folded_axes(map); rest; rest &= rest - 1) {
        int axis = __builtin_ctz(rest);
        int64_t stride = llabs(geometry->planned.strides[axis]);
        map->fold_unit = gcd(stride, map->fold_unit);
        map->fold_span += (geometry->planned.extents[axis] - 1) * stride;
    }
    if (!map->fold_unit) return NULL;
    if (map->fold_unit * map->bytes % GRAIN) return "its strides are not multiples of 16 bytes";
    if (map->is_im2col) { /* no axis is free, so groups go along the channels, where nothing stops a box at their end */
        if (map->axes[0].extent % map->axes[0].box) return "a box would reach into the next group";
        map->fold_unit = 1;
    }
    if (map->fold_span / map->fold_unit + map->axes[0].extent > largest_extent) return "it is too large";
    return map->rank + !map->is_im2col > TW_MAP_RANK ? "it has too many axes" : NULL;
}

static const char *check_limits(const sketch *map) {
    if (map->rank > TW_MAP_RANK) return "it has too many axes";
    if (!map->geometry->planned.is_aligned) return "it is not aligned to 16 bytes";
    for (int i = 0; i < map->rank; i++) {
        int64_t extent = map->axes[i].extent, stride = map->axes[i].stride;
        if (extent > largest_extent || map->axes[i].box > LARGEST_BOX) return "it is too large";
        if (extent == 0) return "it is empty";
        if (i == 0 || extent == 1) continue;
        if (stride <= 0) return "it is broadcast or reversed";
        if (stride > largest_stride_bytes || stride * map->bytes > largest_stride_bytes || stride * map->bytes % GRAIN)
            return "its strides are not multiples of 16 bytes";
    }
    return NULL;
}

static const char *sketch_map(const tw_geometry *geometry, const tw_box_shape *shape, sketch *map) {
    /* Field by field, since clearing `axes` would cost as much as the rest. */
    map->geometry = geometry;
    map->along = shape->is_transposed ? TW_ROW : TW_COLUMN;
    map->across = shape->is_transposed ? TW_COLUMN : TW_ROW;
    map->bytes = geometry->planned.element_bytes;
    map->is_im2col = false;
    map->fold_unit = map->fold_span = map->placed = map->rank = 0;
    if (!geometry->is_regular) return "its view is not affine";
    if (geometry->planned.is_empty) return "it is empty";
    const char *refusal = sketch_line(map, shape);
    if (!refusal) refusal = sketch_lines(map, shape);
    if (!refusal) refusal = sketch_fold(map);
    return refusal ? refusal : check_limits(map);
}

const char *tw_map_refusal(const tw_geometry *geometry, const tw_box_shape *shape, bool *is_im2col) {
    uint64_t key = (uint64_t)shape->lines << 40 | (uint64_t)shape->column_block << 16 |
                   (uint64_t)shape->slab_bytes << 3 | shape->rounds_to_tf32 << 2 | shape->is_store << 1 |
                   shape->is_transposed;
    tw_verdict fresh = {0}, *verdict = &fresh;
    if (geometry->verdicts && !shape->patch)
        verdict = &geometry->verdicts[(key * 0x9e3779b97f4a7c15u >> 60) % TW_VERDICTS];
    if (verdict->shape != key) {
        sketch map;
        const char *refusal = sketch_map(geometry, shape, &map);
        *verdict = (tw_verdict){key, refusal, map.is_im2col};
    }
    *is_im2col = verdict->is_im2col;
    return verdict->refusal;
}

/* ---- From a sketch to terms. `digits` is the box's corner in the geometry's view. ---- */

static tw_term scaled(tw_arena *arena, tw_term term, int64_t factor) {
    return tw_term_mul(arena, term, tw_term_constant(arena, factor));
}

/* TMA adds the tap itself, from a corner that no tap precedes. A patch starts at its lowest tap too. */
static void plan_slide(tw_arena *arena, const sketch *map, const tw_box_shape *shape, const tw_term *digits, int i,
                       tw_map_plan *plan) {
    const tw_slide *slide = &map->geometry->slides[map->axes[i].which];
    int tap_axis = slide->axes[map->along];
    corners range = corners_of(map, map->axes[i]);
    tw_term pixel = scaled(arena, digits[slide->axes[map->across]], slide->steps[map->across]);
    tw_term tap = tw_term_constant(arena, slide->origin - range.lower);
    if (tap_axis >= 0) tap = tw_term_add(arena, tap, scaled(arena, digits[tap_axis], slide->steps[map->along]));
    plan->at[i] = tw_term_add(arena, pixel, tw_term_constant(arena, range.lower));
    if (map->is_im2col) {
        plan->tap[i - 1] = tap;
        plan->layout.lower_corner[i - 1] = (int)range.lower;
        plan->layout.upper_corner[i - 1] = (int)range.upper;
        if (!tw_term_varies(slide->extent)) return;
        tw_term pixels =
            scaled(arena, tw_extent(map->geometry->access.view, slide->axes[map->across]), map->axes[i].step);
        plan->upper_corner[i - 1] = tw_term_add(arena, tw_term_sub(arena, pixels, slide->extent),
                                                tw_term_constant(arena, range.lower + 1 - map->axes[i].step));
    } else if (tap_axis >= 0 && shape->patch[tap_axis] == 1) {
        plan->at[i] = tw_term_add(arena, plan->at[i], tap);
    }
}

static void plan_fold(tw_arena *arena, const sketch *map, const tw_term *digits, tw_map_plan *plan) {
    const tw_geometry *geometry = map->geometry;
    tw_term one = tw_term_constant(arena, 1), at = tw_term_constant(arena, 0), span = at;
    for (unsigned rest = folded_axes(map); rest; rest &= rest - 1) {
        int axis = __builtin_ctz(rest);
        int64_t stride = geometry->planned.strides[axis];
        tw_term last = tw_term_sub(arena, tw_extent(geometry->access.view, axis), one), digit = digits[axis];
        tw_term units = tw_term_argument(arena, llabs(stride) / map->fold_unit);
        if (stride < 0) {
            plan->origin = tw_term_add(arena, plan->origin, tw_term_mul(arena, last, geometry->strides[axis]));
            digit = tw_term_sub(arena, last, digit);
        }
        at = tw_term_add(arena, at, tw_term_mul(arena, digit, units));
        span = tw_term_add(arena, span, tw_term_mul(arena, last, units));
    }
    int i = map->is_im2col ? 0 : plan->layout.rank++;
    plan->at[i] = i ? at : tw_term_add(arena, plan->at[0], at);
    plan->extents[i] = tw_term_add(arena, span, i ? one : plan->extents[0]);
    plan->strides[i] = tw_term_argument(arena, map->fold_unit);
    if (i) plan->layout.box[i] = plan->layout.steps[i] = 1;
}

const tw_map_plan *tw_map_plan_of(tw_arena *arena, const tw_geometry *geometry, const tw_box_shape *shape,
                                  const tw_view *view) {
    sketch map;
    const char *refusal = sketch_map(geometry, shape, &map);
    if (refusal) tw_arena_fail(arena, TW_UNSUPPORTED, "TMA cannot move an operand: %s", refusal);
    tw_map_plan *plan = TW_NEW(arena, tw_map_plan, 1);
    if (arena->status != TW_OK) return NULL;

    tw_term index[3], digits[TW_MAX_VIEW_RANK];
    for (int axis = 0; axis < 3; axis++) index[axis] = tw_term_index(arena, axis, tw_extent(view, axis));
    tw_view_descend(view, geometry->access.view, index, digits);
    plan->address = geometry->access.address;
    plan->origin = geometry->origin;
    plan->is_unused_if_empty = geometry->is_unused_if_empty;
    plan->layout = (tw_map_layout){
        .element_bytes = map.bytes,
        .rank = map.rank,
        .swizzle_bytes = shape->slab_bytes > GRAIN && shape->lines != 1 ? shape->slab_bytes : 0,
        .rounds_to_tf32 = shape->rounds_to_tf32,
        .is_im2col = map.is_im2col,
    };
    for (int i = 0; i < map.rank; i++) {
        map_axis axis = map.axes[i];
        plan->layout.box[i] = axis.box;
        plan->layout.steps[i] = axis.step;
        plan->strides[i] = i == 0             ? tw_term_constant(arena, 1)
                           : axis.extent == 1 ? tw_term_constant(arena, GRAIN / map.bytes)
                                              : stride_of(&map, axis);
        plan->extents[i] = axis.source == OF_MODE   ? tw_mode_extent(arena, geometry, axis.which)
                           : axis.source == OF_AXIS ? tw_extent(geometry->access.view, axis.which)
                                                    : geometry->slides[axis.which].extent;
        if (axis.source == OF_SLIDE) plan_slide(arena, &map, shape, digits, i, plan);
        if (axis.source != OF_SLIDE) plan->at[i] = (axis.source == OF_MODE ? index : digits)[axis.which];
    }
    if (map.is_im2col) plan->layout.box[1] = shape->lines;
    bool counts_rows = shape->is_transposed || map.is_im2col || (map.rank > 1 && map.axes[1].source == OF_MODE);
    if (counts_rows && !shape->patch) plan->rows = tw_extent(view, TW_ROW);
    if (map.fold_unit) plan_fold(arena, &map, digits, plan);
    return plan;
}
