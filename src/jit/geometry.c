#include "jit/geometry.h"

static tw_mode mode_of(const tw_geometry *geometry, int axis) {
    return axis < geometry->first_axis[TW_ROW] ? TW_BATCH : axis < geometry->first_axis[TW_COLUMN] ? TW_ROW : TW_COLUMN;
}

static bool slides(const tw_geometry *geometry, const struct tw_affine_axis *root) {
    bool moves[3] = {false, false, false};
    for (int axis = 0; axis < geometry->first_axis[3]; axis++)
        if (!tw_term_equals(root->steps[axis], 0) && !tw_term_equals(tw_extent(geometry->access.view, axis), 1))
            moves[mode_of(geometry, axis)] = true;
    return root->is_padded || (moves[TW_ROW] && moves[TW_COLUMN]);
}

static bool add_slide(tw_geometry *geometry, const struct tw_affine_axis *root) {
    if (geometry->slide_count == TW_MAX_SLIDES || !tw_term_is_constant(root->origin)) return false;
    tw_slide slide = {{-1, -1, -1}, {0, 0, 0}, tw_term_planned(root->origin), root->extent, root->stride};
    for (int axis = 0; axis < geometry->first_axis[3]; axis++) {
        if (tw_term_equals(root->steps[axis], 0)) continue;
        tw_mode mode = mode_of(geometry, axis);
        if (mode == TW_BATCH || slide.axes[mode] >= 0 || geometry->slide_of[axis] >= 0) return false;
        if (!tw_term_is_constant(root->steps[axis])) return false;
        slide.axes[mode] = axis;
        slide.steps[mode] = tw_term_planned(root->steps[axis]);
        geometry->slide_of[axis] = geometry->slide_count;
    }
    geometry->slides[geometry->slide_count++] = slide;
    return true;
}

static bool read_affine(tw_arena *arena, tw_geometry *geometry) {
    tw_affine affine;
    if (!tw_view_affine(geometry->access.view, &affine)) return false;
    for (const struct tw_affine_axis *root = affine.axes; root < affine.axes + affine.rank; root++) {
        if (slides(geometry, root)) {
            if (!add_slide(geometry, root)) return false;
            continue;
        }
        geometry->origin = tw_term_add(arena, geometry->origin, tw_term_mul(arena, root->origin, root->stride));
        for (int axis = 0; axis < geometry->first_axis[3]; axis++)
            if (!tw_term_equals(root->steps[axis], 0))
                geometry->strides[axis] =
                    tw_term_add(arena, geometry->strides[axis], tw_term_mul(arena, root->steps[axis], root->stride));
    }
    for (int axis = 0; axis < geometry->first_axis[3]; axis++)
        if (geometry->slide_of[axis] >= 0 && !tw_term_equals(geometry->strides[axis], 0)) return false;
    return true;
}

static void read_planned(tw_geometry *geometry) {
    for (int axis = 0; axis < geometry->first_axis[3]; axis++) {
        tw_term term = tw_extent(geometry->access.view, axis);
        int64_t extent = geometry->planned.extents[axis] = tw_term_planned(term);
        int64_t stride = geometry->planned.strides[axis] = tw_term_planned(geometry->strides[axis]);
        geometry->planned.varying |= (unsigned)tw_term_varies(term) << axis;
        geometry->planned.moving |= (unsigned)(extent != 1 && stride != 0) << axis;
        geometry->planned.is_empty |= extent == 0;
    }
    for (tw_mode mode = TW_BATCH; mode <= TW_COLUMN; mode++)
        geometry->planned.sizes[mode] = tw_mode_size_at(geometry, mode, NULL);
    int bytes = geometry->planned.element_bytes = (int)tw_dtype_size(geometry->access.dtype);
    geometry->planned.is_aligned =
        geometry->access.alignment >= 16 && tw_term_alignment(geometry->origin, 16) * bytes >= 16;
}

static bool is_flat(const tw_geometry *geometry, tw_mode mode) {
    int64_t expected = geometry->planned.strides[geometry->inner_axis[mode]];
    bool inside_varies = false;
    for (int axis = geometry->first_axis[mode + 1] - 1; axis >= geometry->first_axis[mode]; axis--) {
        if (geometry->slide_of[axis] >= 0) return false;
        if (tw_axis_is_single(geometry, axis)) continue;
        if (inside_varies || geometry->planned.strides[axis] != expected) return false;
        if (__builtin_mul_overflow(expected, geometry->planned.extents[axis], &expected)) return false;
        inside_varies = geometry->planned.varying >> axis & 1;
    }
    return true;
}

void tw_geometry_of(tw_arena *arena, const tw_access *access, int batch_axes, int row_axes, tw_geometry *geometry) {
    tw_term zero = tw_term_constant(arena, 0);
    *geometry = (tw_geometry){
        .access = *access,
        .first_axis = {0, batch_axes, batch_axes + row_axes, tw_rank(access->view)},
        .origin = zero,
        .verdicts = TW_NEW(arena, tw_verdict, TW_VERDICTS),
    };
    for (int axis = 0; axis < TW_MAX_VIEW_RANK; axis++) geometry->strides[axis] = zero, geometry->slide_of[axis] = -1;
    geometry->is_regular = read_affine(arena, geometry);
    read_planned(geometry);
    for (tw_mode mode = TW_ROW; mode <= TW_COLUMN; mode++) {
        int last = geometry->first_axis[mode + 1] - 1, inner = last;
        while (inner >= geometry->first_axis[mode] && tw_axis_is_single(geometry, inner)) inner--;
        geometry->inner_axis[mode] = inner < geometry->first_axis[mode] ? last : inner;
        geometry->is_flat[mode] = geometry->is_regular && is_flat(geometry, mode);
    }
}

bool tw_mode_is_contiguous(const tw_geometry *geometry, tw_mode mode) {
    int inner = geometry->inner_axis[mode], slide = geometry->slide_of[inner];
    if (!geometry->is_regular) return false;
    if (slide < 0) return geometry->planned.strides[inner] == 1;
    return geometry->slides[slide].steps[mode] * tw_term_planned(geometry->slides[slide].stride) == 1;
}

int64_t tw_mode_size_at(const tw_geometry *geometry, tw_mode mode, const int64_t *variables) {
    int64_t size = 1;
    for (int axis = geometry->first_axis[mode]; axis < geometry->first_axis[mode + 1]; axis++) {
        tw_term extent = tw_extent(geometry->access.view, axis);
        if (__builtin_mul_overflow(size, tw_term_evaluate(extent, variables), &size)) size = INT64_MAX;
    }
    return size;
}

tw_term tw_mode_extent(tw_arena *arena, const tw_geometry *geometry, tw_mode mode) {
    tw_term extent = tw_term_constant(arena, 1);
    for (int axis = geometry->first_axis[mode]; axis < geometry->first_axis[mode + 1]; axis++)
        extent = tw_term_mul(arena, extent, tw_extent(geometry->access.view, axis));
    return extent;
}

const tw_view *tw_merge_modes(const tw_geometry *geometry) {
    const tw_view *view = geometry->access.view;
    for (int mode = TW_COLUMN; mode >= TW_BATCH; mode--) {
        int count = geometry->first_axis[mode + 1] - geometry->first_axis[mode];
        if (count != 1) view = tw_merge(view, geometry->first_axis[mode], count);
    }
    return view;
}
