#include "ops/contraction/arrangement.h"

#include "core/dtype.h"
#include "core/integer.h"

#include <string.h>

enum { MOST_SUMS = 200, MOST_SUMS_BESIDE_TENSORS = 128, HELD_REGISTERS = 8 }; /* of a thread */
static const int64_t most_tiles = INT32_MAX / 2, most_steps = INT32_MAX;

/* ---- Operands ---- */

static void measure_matrix(tw_matrix *matrix) {
    const tw_geometry *geometry = &matrix->geometry;
    int64_t bytes = geometry->planned.element_bytes, starts = 0;
    matrix->reuse = matrix->inside = 1;
    for (int axis = 0; axis < geometry->first_axis[3] && geometry->is_regular && !geometry->planned.is_empty; axis++) {
        int64_t stride = geometry->planned.strides[axis];
        if (!stride) matrix->reuse *= (double)geometry->planned.extents[axis]; /* broadcast, or in a slide */
        if (stride != 1 && !tw_axis_is_single(geometry, axis)) starts |= stride;
    }
    for (const tw_slide *slide = geometry->slides; slide < geometry->slides + geometry->slide_count; slide++) {
        double size = (double)tw_max(1, tw_term_planned(slide->extent)), pad = (double)tw_max(0, -slide->origin);
        matrix->reuse /= size;
        matrix->inside *= size / (size + 2 * pad / 3);
        starts |= tw_term_planned(slide->stride);
    }
    matrix->pitch = (int)(tw_power_of_two_factor(starts, 128 / bytes) * bytes);
    if (matrix->reuse < 1) matrix->reuse = 1;
}

static void read_matrix(tw_arena *arena, const tw_access *access, int batch_axes, int row_axes, tw_matrix *matrix) {
    const tw_geometry *geometry = &matrix->geometry;
    if (arena->status == TW_OK) tw_geometry_of(arena, access, batch_axes, row_axes, &matrix->geometry);
    if (arena->status != TW_OK) return;
    measure_matrix(matrix);
    matrix->along = tw_line_mode(geometry);
    matrix->vector = tw_access_vector(access, geometry->inner_axis[matrix->along]);
}

static tw_access transposed(const tw_contraction *contraction, tw_access access) {
    int order[TW_MAX_VIEW_RANK], batch = contraction->batch_axes,
                                 rest = contraction->row_axes + contraction->column_axes;
    for (int axis = 0; axis < batch + rest; axis++)
        order[axis] = axis < batch ? axis : batch + (axis - batch + contraction->row_axes) % rest;
    if (access.view) access.view = tw_reorder(access.view, order);
    return access;
}

static bool is_constant_along(const tw_geometry *tensor, tw_mode mode) {
    for (int axis = tensor->first_axis[mode]; axis < tensor->first_axis[mode + 1]; axis++)
        if (tensor->planned.strides[axis]) return false;
    return tensor->is_regular;
}

/* A tensor that a run's scalars may leave unused need have no address, and so gets no tensor map. */
static void measure_epilogue(tw_arena *arena, tw_operands *operands) {
    const tw_contraction *contraction = &operands->contraction;
    operands->epilogue_tensors = operands->held_tensors = operands->epilogue_bytes = operands->side_bytes = 0;
    operands->boxable = -1;
    for (int i = 0; i < contraction->operand_count && arena->status == TW_OK; i++) {
        if (tw_expression_assigns(contraction->epilogue, i))
            operands->side_bytes += (int)tw_dtype_size(contraction->operands[i].dtype);
        if (!contraction->operands[i].view || !tw_expression_uses(contraction->epilogue, i)) continue;
        tw_geometry tensor;
        tw_geometry_of(arena, &contraction->operands[i], contraction->batch_axes, contraction->row_axes, &tensor);
        int number = operands->epilogue_tensors++, bytes = tensor.planned.element_bytes;
        operands->held_tensors +=
            bytes <= 4 && (is_constant_along(&tensor, TW_ROW) || is_constant_along(&tensor, TW_COLUMN));
        if (!tensor.planned.strides[tensor.inner_axis[TW_ROW]] || !tensor.planned.strides[tensor.inner_axis[TW_COLUMN]])
            continue;
        operands->epilogue_bytes += bytes;
        if (operands->boxable < 0 && bytes == operands->out.geometry.planned.element_bytes &&
            tw_expression_gate(contraction->epilogue, i) < 0)
            operands->boxable = number, operands->residual = tensor;
    }
}

void tw_operands_of(tw_arena *arena, const tw_contraction *contraction, bool swap, tw_operands *operands) {
    tw_contraction *ours = &operands->contraction;
    *ours = *contraction;
    if (swap) {
        tw_access *extras = TW_NEW(arena, tw_access, contraction->operand_count);
        ours->operand_count = extras ? contraction->operand_count : 0;
        for (int i = 0; i < ours->operand_count; i++) extras[i] = transposed(contraction, contraction->operands[i]);
        ours->operands = extras;
        ours->a = contraction->b, ours->row_axes = contraction->column_axes;
        ours->b = contraction->a, ours->column_axes = contraction->row_axes;
        ours->out = transposed(contraction, contraction->out);
    }
    read_matrix(arena, &ours->a, ours->batch_axes, ours->row_axes, &operands->a);
    if (operands->a.along == TW_ROW && (ours->prologue || ours->segments.view)) /* neither allows vectors of rows */
        operands->a.along = TW_COLUMN, operands->a.vector = 1;
    read_matrix(arena, &ours->b, ours->batch_axes, ours->column_axes, &operands->b);
    read_matrix(arena, &ours->out, ours->batch_axes, ours->row_axes, &operands->out);
    measure_epilogue(arena, operands);
}

void tw_operands_into_parts(tw_arena *arena, const tw_parts *parts, tw_operands *operands) {
    tw_contraction *ours = &operands->contraction;
    ours->out = parts->sums;
    ours->out.view = tw_reorder(parts->sums.view, (const int[]){0, 1, 3, 2});
    ours->epilogue = NULL, ours->operand_count = 0, ours->bias.view = NULL;
    read_matrix(arena, &ours->out, 2, 1, &operands->out);
    measure_epilogue(arena, operands);
}

double tw_distinct_bytes(const tw_matrix *matrix, const int64_t *variables) {
    double bytes = matrix->geometry.planned.element_bytes / matrix->reuse;
    for (tw_mode mode = TW_BATCH; mode <= TW_COLUMN; mode++)
        bytes *= (double)tw_mode_size(&matrix->geometry, mode, variables);
    return bytes;
}

/* ---- Fitting ---- */

static int or_one(int value) { return value ? value : 1; }
static int element_bytes(const tw_matrix *matrix) { return matrix->geometry.planned.element_bytes; }

static void arrange_product(tw_arrangement *it) {
    const tw_instance *instance = it->instance;
    it->product.row_atoms = instance->rows / instance->row_teams / it->atom.m;
    it->product.column_atoms = instance->columns / instance->column_teams / it->atom.n;
    it->product.promotes = tw_atom_promotes(&it->atom);
    it->product.is_grouped = instance->group_width > 0;
    it->product.reads_ahead = instance->reads_ahead && !it->atom.is_plain_c;
    it->ring.crews = or_one(instance->crews);
    it->ring.math_waves = instance->row_teams * instance->column_teams * it->atom.waves;
    it->math_waves = it->ring.crews * it->ring.math_waves;
    const tw_distribution *sums = &it->atom.operands[TW_ATOM_D];
    it->sums = it->product.row_atoms * it->product.column_atoms * tw_digits_extent(sums->element) *
               (int)tw_dtype_size(sums->dtype) / 4;
}

/* A box cannot cross a seam between the axes of its rows, such as that between two taps of a filter gradient. */
static int slab_between_seams(const tw_geometry *geometry, int slab_bytes, int bytes) {
    if (geometry->is_flat[TW_ROW]) return slab_bytes;
    tw_term run = tw_extent(geometry->access.view, geometry->inner_axis[TW_ROW]);
    int narrower = (int)tw_term_alignment(run, slab_bytes / bytes) * bytes;
    return narrower >= 32 ? narrower : slab_bytes;
}

/* wgmma reads only 16-bit tiles transposed, in slabs of 32 bytes or more that an atom never starts within. */
tw_tile_spec tw_input_tile(const tw_arrangement *it, const tw_matrix *matrix, int rows, int atom_rows, int depth_bytes,
                           int sharers) {
    const tw_instance *instance = it->instance;
    int bytes = element_bytes(matrix), row_slab = tw_swizzle_for((it->atom.is_async ? atom_rows : rows) * bytes);
    bool transpose = matrix->along == TW_ROW && (!it->atom.is_async || (bytes == 2 && row_slab >= 32));
    if (transpose && instance->loader == TW_TMA) row_slab = slab_between_seams(&matrix->geometry, row_slab, bytes);
    int depth_slab = instance->slab_bytes ? instance->slab_bytes : tw_swizzle_for(depth_bytes);
    int depth = depth_bytes / bytes;
    tw_tile_spec tile = {
        .geometry = &matrix->geometry,
        .rows = rows,
        .columns = depth,
        .box = {.is_transposed = transpose,
                .slab_bytes = transpose ? row_slab : depth_slab,
                .rounds_to_tf32 = it->atom.is_async && bytes == 4},
        .trims = !it->operands->contraction.segments.view, /* whose tiles start at any row */
        .sharers = sharers,
    };
    tile.box.lines = tw_box_lines(&tile);
    return tile;
}

/* TMA needs a convolution's channels in whole slabs. The slabs go outside the taps, so that the taps of one
 * slab find its pixels in the cache. Returns the slab's elements, or 0 if the depth can stay as it is. */
static int depth_block(const tw_tile_spec *tile) {
    if (tile->box.is_transposed || tile->geometry->is_flat[TW_COLUMN]) return 0;
    return tile->box.slab_bytes / tile->geometry->planned.element_bytes;
}

const char *tw_refuse_tma(tw_arena *arena, const char *operand, const char *reason) {
    tw_text text = {.arena = arena};
    tw_print(&text, "TMA cannot load %s: %s", operand, reason);
    return tw_text_string(&text);
}

/* The depth that the kernel walks, with the channels in whole blocks. Of narrow groups, it walks one block. */
static int64_t walked_depth(const tw_arrangement *it) {
    const tw_geometry *geometry = it->b.geometry;
    int64_t depth = tw_mode_size(geometry, TW_COLUMN, NULL), block = it->b.box.column_block;
    if (!block || !depth) return depth;
    int64_t channels = geometry->planned.extents[geometry->first_axis[3] - 1];
    return depth / channels * tw_round_up(channels, block);
}

/* Sets `by_tma`, or returns why not. */
static const char *try_tma(const tw_arrangement *it, const tw_target *target, tw_tile_spec *tile) {
    bool is_im2col = false;
    if (!tw_has(target, TW_HAS_TMA)) return "the target has none";
    const char *reason = tw_map_refusal(tile->geometry, &tile->box, &is_im2col);
    if (!reason && is_im2col && tile->geometry->first_axis[TW_ROW] && walked_depth(it) % it->b.columns)
        reason = "its last step would reach into the next group";
    tile->by_tma = !reason;
    return reason;
}

static const char *arrange_inputs(tw_arena *arena, tw_arrangement *it, const tw_target *target) {
    const tw_instance *instance = it->instance;
    bool by_tma = instance->loader == TW_TMA;
    int b_depth_bytes =
        instance->group_width ? instance->group_width * element_bytes(&it->operands->b) : instance->depth_bytes;
    it->a = tw_input_tile(it, &it->operands->a, instance->rows, it->atom.m, instance->depth_bytes,
                          it->schedule.column_blocks);
    int halves = 1 + instance->is_paired;
    it->b = tw_input_tile(it, &it->operands->b, instance->columns / halves, it->atom.n / halves, b_depth_bytes,
                          it->schedule.row_blocks / halves);
    it->b.is_halved = instance->is_paired;
    if (instance->is_paired) it->a.trims = it->b.trims = false; /* the leader counts the other block's bytes too */
    if (it->a.box.is_transposed && !tw_has(target, TW_HAS_LDMATRIX)) tw_turn_tile(&it->a);
    if (it->b.box.is_transposed && !tw_has(target, TW_HAS_LDMATRIX)) tw_turn_tile(&it->b);
    int block = by_tma ? (int)tw_max(depth_block(&it->a), depth_block(&it->b)) : 0;
    it->a.box.column_block = instance->group_width ? it->a.columns : block;
    it->b.box.column_block = instance->group_width ? it->b.columns : block;
    it->steps = tw_max(1, tw_ceil_div(walked_depth(it), it->b.columns));

    const char *reason = by_tma ? try_tma(it, target, &it->a) : NULL;
    if (reason) return tw_refuse_tma(arena, instance->is_swapped ? "b" : "a", reason);
    reason = try_tma(it, target, &it->b);
    if (reason && by_tma && !instance->group_width)
        return tw_refuse_tma(arena, instance->is_swapped ? "a" : "b", reason);
    if (it->atom.kind && it->a.by_tma && it->b.by_tma) it->load_waves = 1; /* no registers move, so none are spare */
    it->ring.stage_bytes = tw_tile_bytes(&it->a) + tw_tile_bytes(&it->b);
    it->ring.is_multicast = it->a.sharers > 1 || it->b.sharers > 1;
    return NULL;
}

static const char *arrange_output(tw_arrangement *it, const tw_target *target) {
    const tw_matrix *out = &it->operands->out;
    const int *patch = it->instance->loader == TW_PATCH ? it->patching.subtile_box : NULL;
    return tw_shape_subtile(target, &out->geometry, out->along == TW_ROW, &it->atom, it->product.column_atoms, patch,
                            &it->out);
}

static const char *refuse_features(const tw_instance *instance, const tw_operands *operands) {
    const tw_contraction *contraction = &operands->contraction;
    if (contraction->prologue && (instance->loader != TW_GATHER || instance->is_swapped))
        return "only load waves that gather a can apply its prologue";
    if (instance->alternates &&
        (contraction->prologue || !tw_reads_chunks(&operands->a) || !tw_reads_chunks(&operands->b)))
        return "its waves have the registers only for plain reads of 16 bytes";
    if (contraction->segments.view && (instance->splits || instance->is_swapped))
        return "its schedule cannot follow groups of rows";
    return NULL;
}

const char *tw_arrange(tw_arena *arena, const tw_instance_table *table, const tw_instance *instance,
                       const tw_operands *operands, const tw_target *target, tw_arrangement *it) {
    if (!table->find_atom(instance, &operands->contraction, target, &it->atom)) return "it has no atom for these types";
    return tw_arrange_atom(arena, table, instance, operands, target, it);
}

const char *tw_arrange_atom(tw_arena *arena, const tw_instance_table *table, const tw_instance *instance,
                            const tw_operands *operands, const tw_target *target, tw_arrangement *it) {
    memset((char *)it + sizeof it->atom, 0, sizeof *it - sizeof it->atom);
    it->instance = instance, it->operands = operands, it->load_waves = table->load_waves;
    const char *refusal = refuse_features(instance, operands);
    if (refusal) return refusal;
    int cluster = or_one(instance->row_blocks) * or_one(instance->column_blocks);
    if (cluster > target->sms) return "its cluster needs more multiprocessors";
    it->schedule = (tw_schedule_spec){
        .rows = instance->rows,
        .columns = instance->columns,
        .row_blocks = or_one(instance->row_blocks),
        .column_blocks = or_one(instance->column_blocks),
        .clusters = tw_resident_clusters(target->sms, cluster) * or_one(instance->blocks_per_sm),
        .parts = instance->splits,
        .is_stream_k = instance->is_stream_k,
        .splits_in_cluster = instance->splits_in_cluster,
        .leaves_parts = instance->leaves_parts,
        .batch_is_inner = operands->a.geometry.slide_count > 0 || operands->b.geometry.slide_count > 0,
    };
    arrange_product(it);
    if (tw_sum_registers(it) > MOST_SUMS) return "its sums do not fit the registers";
    refusal = (instance->loader == TW_PATCH ? tw_arrange_patches : arrange_inputs)(arena, it, target);
    if (!refusal && instance->is_outer_product && !(it->a.box.is_transposed && it->b.box.is_transposed))
        refusal = "its inputs must be contiguous along m and n";
    if (!refusal) refusal = arrange_output(it, target);
    if (!refusal) refusal = tw_spend(it, target);
    if (refusal) return refusal;
    if (it->sums > MOST_SUMS_BESIDE_TENSORS && (tw_cached_tensors(it) || operands->side_bytes ||
                                                it->sums + HELD_REGISTERS * operands->held_tensors > MOST_SUMS))
        return "its sums leave no registers for the epilogue's tensors";
    bool is_too_large =
        tw_arrangement_tiles(it, NULL) > most_tiles / (instance->splits_in_cluster ? TW_MOST_CLUSTER_BLOCKS : 1) ||
        it->steps > most_steps / (instance->is_stream_k ? 2 * it->schedule.clusters : 1);
    return is_too_large ? "the problem has too many tiles" : NULL;
}

int64_t tw_arrangement_tiles(const tw_arrangement *it, const int64_t *variables) {
    const tw_geometry *out = &it->operands->out.geometry;
    const tw_schedule_spec *schedule = &it->schedule;
    int64_t rows = tw_patched_rows(it, variables);
    int64_t batches = tw_mode_size(out, TW_BATCH, variables), height = (int64_t)schedule->rows * schedule->row_blocks;
    if (it->operands->contraction.segments.view) rows += tw_min(batches, rows) * (height - 1), batches = 1;
    return batches * tw_ceil_div(rows, height) *
           tw_ceil_div(tw_mode_size(out, TW_COLUMN, variables), (int64_t)schedule->columns * schedule->column_blocks);
}

/* Blocks' parts of split tiles, at the worst size in the plan's range. */
static int64_t most_partial_tiles(const tw_arrangement *it) {
    const tw_schedule_spec *schedule = &it->schedule;
    if (schedule->splits_in_cluster || schedule->leaves_parts || (schedule->parts <= 1 && !schedule->is_stream_k))
        return 0;
    int64_t tiles = tw_arrangement_tiles(it, NULL);
    bool varies = it->operands->out.geometry.planned.varying;
    int64_t split = varies ? tw_min(tiles, schedule->clusters - 1) : tiles % schedule->clusters;
    int64_t parts = schedule->is_stream_k ? split + schedule->clusters
                                          : tw_min(split * schedule->parts, tw_schedule_most_parts(schedule));
    return parts * schedule->row_blocks * schedule->column_blocks;
}

int64_t tw_partials_bytes(const tw_arrangement *it) {
    int64_t sum_bytes = (int64_t)tw_dtype_size(it->atom.operands[TW_ATOM_D].dtype);
    return most_partial_tiles(it) * it->instance->rows * it->instance->columns * sum_bytes;
}

int64_t tw_counters_bytes(const tw_arrangement *it) {
    return tw_round_up(most_partial_tiles(it) * it->math_waves * 8, 256);
}
