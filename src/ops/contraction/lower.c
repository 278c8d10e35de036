/* Binding an arrangement to its kernel: kernels/wavelet.c, patch.c, uniform.c or alternate.c. */
#include "ops/contraction/arrangement.h"

#include "core/integer.h"

/* Pads an axis of a mode to whole blocks, and splits it into (block, within). */
static void cut_in_blocks(tw_arena *arena, tw_geometry *modes, tw_mode mode, int axis, int size) {
    const tw_view *view = modes->access.view;
    tw_term block = tw_term_constant(arena, size), extent = tw_extent(view, axis);
    const tw_term digits[] = {tw_term_ceil_div(arena, extent, block), block};
    tw_term padding = tw_term_sub(arena, tw_term_mul(arena, digits[0], block), extent);
    modes->access.view = tw_unmerge(tw_pad(view, axis, tw_term_constant(arena, 0), padding), axis, 2, digits);
    for (int later = (int)mode + 1; later <= 3; later++) modes->first_axis[later]++;
}

static void move_axis_back(tw_geometry *modes, int from, int to) {
    int order[TW_MAX_VIEW_RANK];
    for (int axis = 0; axis < TW_MAX_VIEW_RANK; axis++)
        order[axis] = axis == to ? from : axis - (axis > to && axis <= from);
    modes->access.view = tw_reorder(modes->access.view, order);
}

/* (image, *planes, y, x) to (image, block of y, block of x, *planes, y, x). The planes of one block follow each other,
 * so that the cache holds what they share. In one dimension, a block is a run of pixels. */
static void cut_rows_in_patches(tw_arena *arena, tw_geometry *modes) {
    int image = modes->first_axis[TW_ROW], y = modes->first_axis[TW_COLUMN] - 2;
    cut_in_blocks(arena, modes, TW_ROW, y + 1, y == image ? TW_PATCH_ROWS : TW_PATCH_SIDE);
    if (y == image) return;
    cut_in_blocks(arena, modes, TW_ROW, y, TW_PATCH_SIDE);
    move_axis_back(modes, y, image + 1);
    move_axis_back(modes, y + 2, image + 2);
}

/* The kernel's view of `view`, which has the tile's axes: (batch, row, column). */
static const tw_view *kernel_view(tw_arena *arena, const tw_tile_spec *tile, const tw_view *view) {
    tw_geometry modes = *tile->geometry;
    modes.access.view = view;
    if (tile->box.column_block) { /* (*tap, channel) to (block of channels, *tap, channel) */
        int channel = modes.first_axis[3] - 1;
        cut_in_blocks(arena, &modes, TW_COLUMN, channel, tile->box.column_block);
        move_axis_back(&modes, channel, modes.first_axis[TW_COLUMN]);
    }
    if (tile->box.patch) cut_rows_in_patches(arena, &modes);
    return tw_merge_modes(&modes);
}

static void view_operands(tw_arena *arena, const tw_tile_spec *tile, const tw_access *from, int count, tw_access *to) {
    for (int i = 0; i < count; i++) {
        to[i] = from[i];
        if (to[i].view) to[i].view = kernel_view(arena, tile, to[i].view);
    }
}

static void bind_expressions(tw_prelude *prelude, const tw_arrangement *it) {
    const tw_contraction *contraction = &it->operands->contraction;
    tw_access operands[TW_MAX_OPERANDS];
    view_operands(prelude->arena, &it->out, contraction->operands, contraction->operand_count, operands);
    tw_bind_epilogue(prelude, contraction->epilogue, operands, contraction->operand_count);
    if (!contraction->prologue) return;
    view_operands(prelude->arena, &it->a, contraction->prologue_operands, contraction->operand_count, operands);
    tw_bind_prologue(prelude, contraction->prologue, operands, contraction->operand_count);
}

/* For kernels/tile/inbox.h: the output's tile, with another tensor. */
static void bind_residual(tw_prelude *prelude, const tw_arrangement *it, tw_tile_spec tile) {
    tile.geometry = &it->operands->residual;
    tile.view = kernel_view(prelude->arena, &it->out, tile.geometry->access.view);
    tw_bind_tile(prelude, "TW_BOXED", &tile);
    tw_bind_constant(prelude, "TW_BOXED_TENSOR", it->operands->boxable);
    tw_bind_constant(prelude, "TW_BOXED_BARRIERS", tw_reserve_shared(prelude, 8 * it->math_waves, 8));
}

/* For kernels/contraction/gaps.h. Integers are all finite. */
static void bind_gaps(tw_prelude *prelude, const tw_arrangement *it, const tw_view *output) {
    bool skips = it->operands->contraction.skips_padding, is_swapped = it->instance->is_swapped;
    if (prelude->kernel.sum == TW_I32 || !(skips || it->product.is_grouped)) return;
    tw_access a = it->a.geometry->access, b = it->b.geometry->access;
    a.view = kernel_view(prelude->arena, &it->a, a.view);
    b.view = kernel_view(prelude->arena, &it->b, b.view);
    tw_bind_view(prelude, "WHOLE_A", &a);
    tw_bind_view(prelude, "WHOLE_B", &b);
    tw_bind_constant(prelude, "GAPS_IN_A", skips && !is_swapped);
    tw_bind_constant(prelude, "GAPS_IN_B", it->product.is_grouped || is_swapped);
    tw_bind_slot(prelude, "output_rows", TW_SLOT_I64, tw_extent(output, TW_ROW));
    tw_bind_slot(prelude, "output_columns", TW_SLOT_I64, tw_extent(output, TW_COLUMN));
    tw_bind_slot(prelude, "b_depth", TW_SLOT_I64, tw_extent(b.view, TW_COLUMN));
}

static void bind_patching(tw_prelude *prelude, const tw_arrangement *it) {
    const tw_patching *patching = &it->patching;
    tw_bind_constant(prelude, "FILTER_STAYS", it->instance->filter_stays);
    tw_bind_constant(prelude, "TAP_ROWS", patching->tap_rows);
    tw_bind_constant(prelude, "TAP_COLUMNS", patching->tap_columns);
    tw_bind_constant(prelude, "FIRST_TAP", patching->first_tap);
    tw_bind_constant(prelude, "TAP_DOWN", patching->tap_down);
    tw_bind_constant(prelude, "TAP_RIGHT", patching->tap_right);
}

/* A run takes the steps of its own depth, but one at least for each part of a tile. */
static tw_term steps_term(tw_arena *arena, const tw_arrangement *it, const tw_view *b) {
    tw_term depth = tw_extent(b, TW_COLUMN);
    if (!tw_term_varies(depth)) return tw_term_argument(arena, it->steps);
    return tw_term_max(arena, tw_term_ceil_div(arena, depth, tw_term_constant(arena, it->b.columns)),
                       tw_term_argument(arena, tw_max(it->schedule.parts, 1)));
}

static tw_tile_entry *add_tile(tw_builder *builder, tw_kernel_tile tile, tw_tile_spec spec, bool has_expression) {
    spec.view = kernel_view(builder->program->arena, &spec, spec.geometry->access.view);
    spec.has_expression = has_expression;
    return tw_add_shaped_tile(builder, tile, &spec);
}

static void add_ring(tw_builder *builder, const tw_arrangement *it, const char *name, int stages) {
    const char *route = it->atom.kind ? "LOAD TW_ISSUER" : it->load_waves ? "LOAD MATH" : "MATH MATH";
    const tw_kernel_ring ring = {name, route, stages, .in_lockstep = true};
    tw_ring_entry *entry = tw_add_ring(builder, ring);
    entry->is_untouched = it->atom.is_async, entry->keeps_stages = true;
    entry->load_turns = tw_load_turns(it);
}

/* The tiles are A, B and OUT, in that order. */
static void declare(tw_builder *builder, const tw_arrangement *it) {
    const tw_instance *instance = it->instance;
    const tw_contraction *contraction = &it->operands->contraction;
    const tw_patching *patching = &it->patching;
    bool has_patches = instance->loader == TW_PATCH;
    if (it->load_waves) tw_add_crew(builder, (tw_kernel_crew){"LOAD", it->load_waves, .registers = it->load_registers});
    const tw_kernel_crew math = {"MATH",
                                 it->ring.math_waves,
                                 it->ring.crews,
                                 .alternates = true,
                                 .takes_turns = true,
                                 .registers = it->load_registers ? it->math_registers : 0};
    tw_crew_entry *crew = tw_add_crew(builder, math);
    crew->keeps_registers = true;
    if (it->atom.kind) tw_add_issuer(builder, crew);

    const char *a_ring = has_patches ? "PATCHES" : "RING", *b_ring = has_patches ? "FILTERS" : "RING";
    add_ring(builder, it, a_ring, it->ring.stages);
    if (has_patches) add_ring(builder, it, b_ring, patching->filters.stages);
    tw_sums_entry *sums =
        tw_add_sums(builder, (tw_kernel_sums){"SUMS", "MATH", .rows = instance->rows, instance->columns});
    sums->atom = &it->atom, sums->row_teams = instance->row_teams, sums->column_teams = instance->column_teams;

    int slices = instance->filter_stays ? (int)it->steps * patching->tap_rows * patching->tap_columns : 1;
    add_tile(builder, (tw_kernel_tile){"A", .ring = a_ring}, it->a, contraction->prologue != NULL);
    add_tile(builder, (tw_kernel_tile){"B", .ring = b_ring, .count = slices}, it->b, false);
    const tw_tile_entry *out = add_tile(builder, (tw_kernel_tile){"OUT", .sums = "SUMS"}, it->out,
                                        !tw_expression_is_identity(contraction->epilogue));
    tw_product_entry *product = tw_add_product(builder, (tw_kernel_product){"PRODUCT", "SUMS", "A", "B"});
    product->atom = it->atom, product->is_grouped = it->product.is_grouped;
    product->reads_ahead = it->product.reads_ahead;
    if (has_patches || !it->load_waves) return;
    builder->pipeline_product = product, builder->pipeline_out = out;
    builder->has_cluster_split = it->schedule.splits_in_cluster;
}

typedef struct kernel_file {
    const char *name, *path;
} kernel_file;

static kernel_file file_of(const tw_arrangement *it) {
    if (it->instance->loader == TW_PATCH) return (kernel_file){"patch", "patch.c"};
    if (it->instance->alternates) return (kernel_file){"alternate", "alternate.c"};
    return it->load_waves ? (kernel_file){"wavelet", "wavelet.c"} : (kernel_file){"uniform", "uniform.c"};
}

tw_status tw_lower_arrangement(const tw_arrangement *it, tw_program *program) {
    const tw_contraction *contraction = &it->operands->contraction;
    tw_arena *arena = program->arena;
    bool has_patches = it->instance->loader == TW_PATCH;
    tw_access moments = {0};
    if (tw_moments_bytes(it)) TW_TRY(tw_open_moments(it, program, &moments));
    tw_builder *builder = tw_new_builder(program, 3);
    if (!builder) return arena->status;
    declare(builder, it);
    const kernel_file file = file_of(it);
    const tw_kernel_spec kernel = {
        .name = file.name,
        .file = file.path,
        .cluster = it->schedule.row_blocks * it->schedule.column_blocks,
        .joined_blocks = it->schedule.splits_in_cluster ? it->schedule.parts : 1,
        .blocks_per_sm = it->instance->blocks_per_sm,
        .overlaps_predecessor = true,
        .has_wide_reals = !tw_expression_is_identity(contraction->epilogue) &&
                          tw_epilogue_real(it->atom.operands[TW_ATOM_D].dtype, contraction->out.dtype) == TW_F64,
    };
    tw_prelude prelude;
    TW_TRY(tw_build(builder, kernel, &prelude));
    const tw_view *b = builder->tiles[1].spec.view, *output = builder->tiles[2].spec.view;
    bind_expressions(&prelude, it);
    if (it->boxes_residual) bind_residual(&prelude, it, builder->tiles[2].spec);
    bind_gaps(&prelude, it, output);
    if (moments.view) tw_bind_moments(&prelude, it, moments, output);
    if (has_patches) {
        bind_patching(&prelude, it);
    } else {
        tw_bind_constant(&prelude, "PREFETCHED_STEPS",
                         it->a.by_tma && it->b.by_tma && !contraction->segments.view ? 4 : 0);
        tw_bind_slot(&prelude, "streams_a", TW_SLOT_I32, tw_term_argument(arena, it->a.evicts_first));
        tw_bind_slot(&prelude, "streams_b", TW_SLOT_I32, tw_term_argument(arena, it->b.evicts_first));
        tw_bind_pointer(&prelude, "partials", tw_reserve_workspace(program, tw_partials_bytes(it)));
        tw_bind_pointer(&prelude, "counters", tw_reserve_workspace(program, tw_counters_bytes(it)));
    }
    tw_term extents[] = {tw_extent(b, TW_BATCH), tw_extent(output, TW_ROW), tw_extent(output, TW_COLUMN)};
    if (contraction->segments.view) tw_bind_segments(&prelude, &it->schedule, &contraction->segments, extents);
    tw_schedule_spec schedule = it->schedule;
    schedule.barriers = builder->cluster_split_barriers;
    TW_TRY(tw_prelude_close(&prelude, tw_bind_schedule(&prelude, &schedule, extents, steps_term(arena, it, b))));
    return moments.view ? tw_close_moments(it, &moments, program) : TW_OK;
}
