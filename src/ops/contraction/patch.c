/* Fitting kernels/patch.c to a convolution, and merging narrow groups for it. */
#include "ops/contraction/arrangement.h"

#include "core/integer.h"

#include <stdlib.h>

enum { FEWEST_FILTER_STAGES = 3, MOST_TAPS = 49, MOST_PATCH_SIDE = 64, MOST_PATCH_RUN = 256 };

/* One side of a patch, in input pixels. */
typedef struct side {
    int tap_axis; /* -1 if nothing slides */
    int64_t taps, stride, dilation, length;
} side;

static side side_of(const tw_geometry *image, int axis, int pixels) {
    if (image->slide_of[axis] < 0) return (side){-1, 1, 1, 1, pixels};
    const tw_slide *slide = &image->slides[image->slide_of[axis]];
    side it = {slide->axes[TW_COLUMN], 1, slide->steps[TW_ROW], slide->steps[TW_COLUMN], 0};
    if (it.tap_axis >= 0) it.taps = tw_term_planned(tw_extent(image->access.view, it.tap_axis));
    it.length = (pixels - 1) * it.stride + (it.taps - 1) * llabs(it.dilation) + 1;
    return it;
}

/* The kernel counts the depth as (planes, y tap, x tap, channel). Returns the planes, or 0 for another order. */
static int64_t count_planes(const tw_geometry *image, side y, side x) {
    int64_t planes = 1;
    int seen = 0;
    for (int axis = image->first_axis[TW_COLUMN]; axis < image->first_axis[3] - 1; axis++) {
        if (tw_axis_is_single(image, axis)) continue;
        int place = axis == y.tap_axis ? 1 : axis == x.tap_axis ? 2 : 0;
        if (place < seen) return 0;
        seen = place;
        if (!place) planes *= tw_term_planned(tw_extent(image->access.view, axis));
    }
    return planes;
}

static const char *arrange_patch(tw_arena *arena, tw_arrangement *it) {
    const tw_geometry *image = &it->operands->a.geometry;
    tw_patching *patching = &it->patching;
    int x_axis = image->first_axis[TW_COLUMN] - 1, y_axis = x_axis - 1, channel = image->first_axis[3] - 1;
    if (y_axis < image->first_axis[TW_ROW] || !image->is_regular) return "a is not made of images";
    bool is_run = y_axis == image->first_axis[TW_ROW]; /* then that axis counts the images */
    int width = is_run ? TW_PATCH_ROWS : TW_PATCH_SIDE, height = TW_PATCH_ROWS / width,
        subtile = it->atom.m / it->atom.waves;
    side y = side_of(image, y_axis, height), x = side_of(image, x_axis, width);
    int64_t planes = count_planes(image, y, x);
    if (x.stride != 1 || y.stride < 1) return "a patch needs a stride of one along the width";
    if (!planes || y.taps * x.taps == 1) return "the filter has no plane of taps to share a patch";
    if (y.taps * x.taps > MOST_TAPS || tw_max(y.length, x.length) > (is_run ? MOST_PATCH_RUN : MOST_PATCH_SIDE))
        return "the filter is too wide for a patch";

    patching->sides = is_run ? 1 : 2;
    patching->tap_rows = (int)y.taps, patching->tap_down = (int)(y.dilation * x.length);
    patching->tap_columns = (int)x.taps, patching->tap_right = (int)x.dilation;
    patching->first_tap = -(int)(tw_min(0, (y.taps - 1) * patching->tap_down) + tw_min(0, (x.taps - 1) * x.dilation));
    for (int axis = 0; axis < TW_MAX_VIEW_RANK; axis++) {
        patching->patch_box[axis] = axis == x_axis       ? width
                                    : axis == y_axis     ? height
                                    : axis == y.tap_axis ? (int)y.taps
                                    : axis == x.tap_axis ? (int)x.taps
                                                         : 1;
        patching->subtile_box[axis] = axis == x_axis   ? (int)tw_min(width, subtile)
                                      : axis == y_axis ? (int)tw_ceil_div(subtile, width)
                                                       : 1;
    }

    int lines = (int)(y.length * x.length), block_lines = (int)tw_round_up(lines, 8);
    int block = it->instance->depth_bytes / (int)tw_dtype_size(image->access.dtype);
    it->a = (tw_tile_spec){
        .geometry = image,
        .rows = it->instance->rows / TW_PATCH_ROWS * block_lines,
        .columns = block,
        .box = {.slab_bytes = it->instance->depth_bytes, .column_block = block, .patch = patching->patch_box},
        .by_tma = true,
        .sharers = 1,
        .patches = {is_run ? TW_PATCH_SIDE : (int)(y.stride * x.length), block_lines, lines},
    };
    it->ring.stage_bytes = tw_tile_bytes(&it->a);
    it->steps =
        planes *
        (it->product.is_grouped ? 1 : tw_ceil_div(tw_term_planned(tw_extent(image->access.view, channel)), block));
    bool is_im2col = false;
    const char *reason = tw_map_refusal(image, &it->a.box, &is_im2col);
    return reason ? tw_refuse_tma(arena, "a", reason) : NULL;
}

int64_t tw_patched_rows(const tw_arrangement *it, const int64_t *variables) {
    const tw_geometry *out = &it->operands->out.geometry;
    int64_t rows = tw_mode_size(out, TW_ROW, variables);
    for (int i = 1; i <= it->patching.sides && rows; i++) {
        int axis = out->first_axis[TW_COLUMN] - i;
        int64_t extent = tw_term_evaluate(tw_extent(out->access.view, axis), variables);
        rows = rows / extent * tw_round_up(extent, it->patching.patch_box[axis]);
    }
    return rows;
}

/* A filter stays only if each block keeps to one group and one tile of columns. */
static const char *keep_filter(tw_arrangement *it, int64_t slice_bytes, const tw_target *target) {
    const tw_geometry *out = &it->operands->out.geometry;
    int64_t bytes = slice_bytes * it->patching.tap_rows * it->patching.tap_columns;
    int64_t filters =
        tw_mode_size(out, TW_BATCH, NULL) * tw_ceil_div(tw_mode_size(out, TW_COLUMN, NULL), it->instance->columns);
    if (it->steps > target->shared_bytes / bytes) return "the filter does not fit in shared memory";
    if (filters < 1 || filters > it->schedule.clusters) return "there are more tiles of filters than multiprocessors";
    it->schedule.clusters -= it->schedule.clusters % (int)filters;
    it->schedule.keeps_columns = it->schedule.batch_is_inner = true;
    it->patching.filters.stages = 1;
    it->patching.filters.stage_bytes = (int)tw_round_up(it->steps * bytes, 1024);
    return NULL;
}

const char *tw_arrange_patches(tw_arena *arena, tw_arrangement *it, const tw_target *target) {
    const tw_instance *instance = it->instance;
    const char *refusal = arrange_patch(arena, it);
    if (refusal) return refusal;

    int bytes = (int)tw_dtype_size(it->operands->contraction.b.dtype);
    int depth_bytes = instance->group_width ? instance->group_width * bytes : instance->depth_bytes;
    bool is_im2col = false;
    it->b = tw_input_tile(it, &it->operands->b, instance->columns, it->atom.n, depth_bytes, 1);
    it->b.box.column_block = it->b.columns;
    const char *reason = tw_map_refusal(it->b.geometry, &it->b.box, &is_im2col);
    it->b.by_tma = !reason;
    it->patching.filters = (tw_ring_budget){
        .stages = FEWEST_FILTER_STAGES,
        .stage_bytes = tw_tile_bytes(&it->b),
    };
    if (instance->filter_stays) return keep_filter(it, (int64_t)instance->columns * depth_bytes, target);
    return reason ? tw_refuse_tma(arena, "b", reason) : NULL;
}

/* ---- Narrow groups ---- */

/* (group, ..., channel) to (..., all channels). */
static tw_access ungrouped(tw_access access) {
    if (!access.view) return access;
    int order[TW_MAX_VIEW_RANK], last = tw_rank(access.view) - 1;
    for (int axis = 0; axis <= last; axis++) order[axis] = axis == last ? last : axis == last - 1 ? 0 : axis + 1;
    access.view = tw_merge(tw_reorder(access.view, order), last - 1, 2);
    return access;
}

/* (group, output, *tap, input) to (all outputs, *tap, the inputs of `count` groups), of which only the output's own
 * group is valid: a padded axis of one element, indexed by the xor of the two groups. */
static const tw_view *block_diagonal(tw_arena *arena, const tw_view *filter, int count) {
    tw_term zero = tw_term_constant(arena, 0), groups = tw_extent(filter, 0), together = tw_term_constant(arena, count);
    const tw_term digits[] = {tw_term_ceil_div(arena, groups, together), together};
    filter = tw_pad(filter, 0, zero, tw_term_sub(arena, tw_term_mul(arena, digits[0], together), groups));
    filter = tw_unmerge(filter, 0, 2, digits);
    int other = tw_rank(filter) - 1;
    filter =
        tw_pad(tw_insert(filter, other, tw_term_constant(arena, 1)), other, zero, tw_term_constant(arena, count - 1));
    return tw_merge(tw_merge(tw_xor(filter, other, 1), other, 2), 0, 3);
}

const char *tw_merge_groups(tw_arena *arena, const tw_operands *operands, int width, tw_operands *merged) {
    tw_contraction contraction = operands->contraction;
    if (contraction.batch_axes != 1 || contraction.column_axes != 1 || !operands->a.geometry.slide_count)
        return "it is for grouped convolutions";
    int64_t inputs = tw_term_planned(tw_extent(contraction.b.view, tw_rank(contraction.b.view) - 1));
    int64_t outputs = tw_term_planned(tw_extent(contraction.b.view, 1));
    if (inputs != outputs || inputs < 1 || width % inputs)
        return "its atom does not hold a whole number of square groups";
    tw_access *extras = TW_NEW(arena, tw_access, contraction.operand_count);
    if (!extras) return "out of memory";
    for (int i = 0; i < contraction.operand_count; i++) extras[i] = ungrouped(contraction.operands[i]);
    contraction.operands = extras;
    contraction.batch_axes = 0;
    contraction.a = ungrouped(contraction.a);
    contraction.out = ungrouped(contraction.out);
    contraction.b.view = block_diagonal(arena, contraction.b.view, width / (int)inputs);
    tw_operands_of(arena, &contraction, false, merged);
    return NULL;
}
