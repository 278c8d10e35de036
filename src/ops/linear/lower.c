/* A linear layer's views, and binding them to kernels/linear.c. */
#include "ops/linear/gpu.h"
#include "ops/simple.h"

/* ---- Views: the batch axes, then two more ---- */

static tw_access access_of(const tw_linear *linear, int buffer) {
    const tw_stack *stack = &linear->stacks[buffer];
    tw_term variables[TW_MAX_RANK] = {0};
    variables[linear->batch_axes] = stack->rows;
    return (tw_access){tw_tensor_view(linear->task->arena, &stack->tensor, variables),
                       stack->tensor.dtype,
                       {stack->buffer, 0},
                       stack->tensor.alignment};
}

static const tw_view *swapped(const tw_view *view) {
    int order[TW_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7}, last = tw_rank(view) - 1;
    order[last - 1] = last, order[last] = last - 1;
    return tw_reorder(view, order);
}

/* A group starts at any token, so neither a vector nor TMA's lines may lie along those. */
static tw_access of_tokens(const tw_linear *linear, int buffer) {
    tw_access access = access_of(linear, buffer);
    if (tw_linear_has(linear, TW_LINEAR_OFFSETS) && linear->stacks[buffer].tensor.strides[linear->batch_axes] == 1)
        access.alignment = (int64_t)tw_dtype_size(access.dtype);
    return access;
}

static tw_term rows_of(const tw_linear *linear) {
    return tw_extent(access_of(linear, TW_LINEAR_OUT).view, linear->batch_axes);
}

static const tw_view *gathered(const tw_linear *linear, const tw_view *view) {
    const tw_dtype dtype = linear->task->buffers[TW_LINEAR_ROWS].tensor.dtype;
    return dtype ? tw_lookup(view, linear->batch_axes, rows_of(linear), TW_LINEAR_ROWS, dtype) : view;
}

static tw_access given_x(const tw_linear *linear) {
    tw_access x = of_tokens(linear, TW_LINEAR_A);
    x.view = gathered(linear, x.view);
    return x;
}

/* ---- Act-order: a is first copied to the workspace, gathered and in the weights' order ---- */

/* Groups share one matrix. */
static tw_tensor staged_tensor(const tw_linear *linear, int64_t *bytes) {
    tw_tensor tensor = linear->stacks[TW_LINEAR_A].tensor;
    int64_t stride = tw_round_up(linear->k, TW_DEFAULT_ALIGNMENT);
    tensor.alignment = TW_DEFAULT_ALIGNMENT, tensor.strides[tensor.rank - 1] = 1,
    tensor.extents[tensor.rank - 2] = linear->m;
    for (int axis = tensor.rank - 2; axis >= tw_linear_has(linear, TW_LINEAR_OFFSETS); axis--) {
        tensor.strides[axis] = stride;
        stride *= tensor.extents[axis];
    }
    *bytes = tw_round_up(tw_dtype_bytes(tensor.dtype, stride), 256);
    return tensor;
}

int64_t tw_linear_staged_bytes(const tw_linear *linear) {
    int64_t bytes = 0;
    if (tw_linear_has(linear, TW_LINEAR_COLUMNS)) staged_tensor(linear, &bytes);
    return bytes;
}

static tw_access staged_x(const tw_linear *linear, tw_address address) {
    const tw_tensor tensor = staged_tensor(linear, &(int64_t){0});
    tw_term variables[TW_MAX_RANK] = {0};
    variables[linear->batch_axes] = linear->stacks[TW_LINEAR_OUT].rows;
    return (tw_access){tw_tensor_view(linear->task->arena, &tensor, variables), tensor.dtype, address,
                       tensor.alignment};
}

static tw_status stage_columns(const tw_linear *linear, tw_address staged, tw_program *program) {
    enum { THREADS = 512 };
    tw_arena *arena = program->arena;
    const bool is_grouped = tw_linear_has(linear, TW_LINEAR_OFFSETS);
    const int64_t stretches = tw_ceil_div(linear->k, THREADS), batches = is_grouped ? 1 : linear->batches;
    if ((double)stretches * (double)batches * (double)linear->m > INT32_MAX)
        return tw_fail(TW_UNSUPPORTED, "a has too many elements to be put in order by one launch");
    tw_access from = given_x(linear), to = staged_x(linear, staged),
              order = tw_task_access(linear->task, TW_LINEAR_COLUMNS);
    from.view = tw_merge(from.view, 0, linear->batch_axes), to.view = tw_merge(to.view, 0, linear->batch_axes);
    if (!is_grouped) order.view = tw_insert(order.view, 0, tw_term_constant(arena, 1));
    TW_TRY(arena->status);
    tw_prelude prelude;
    tw_open_simple(&prelude, program, "reorder_columns", "reorder_columns.c", THREADS);
    tw_bind_view(&prelude, "FROM", &from);
    tw_bind_view(&prelude, "TO", &to);
    tw_bind_view(&prelude, "ORDER", &order);
    tw_bind_tensor(&prelude, linear->task, "OFFSETS", is_grouped ? TW_LINEAR_OFFSETS : TW_LINEAR_COLUMNS, false);
    tw_bind_number(&prelude, "orders", TW_SLOT_I32, linear->order_step ? linear->batches : 1);
    tw_bind_number(&prelude, "stretches", TW_SLOT_I32, stretches);
    tw_bind_number(&prelude, "k", TW_SLOT_I64, linear->k);
    tw_bind_slot(&prelude, "m", TW_SLOT_I64, rows_of(linear));
    return tw_prelude_close(&prelude,
                            tw_term_mul(arena, rows_of(linear), tw_term_argument(arena, batches * stretches)));
}

/* ---- The product's views ---- */

/* Packed weights as (*batch, panel, line, word). TMA takes no view that splits an axis between rows and columns. */
static const tw_view *in_lines(tw_arena *arena, tw_tensor tensor) {
    const int line = tensor.rank - 1, word = tensor.rank++;
    tensor.extents[word] = TW_LINE_WORDS, tensor.strides[word] = tensor.strides[line];
    tensor.extents[line] /= TW_LINE_WORDS, tensor.strides[line] *= TW_LINE_WORDS;
    return tw_tensor_view(arena, &tensor, NULL);
}

void tw_linear_view(const tw_linear *linear, tw_address staged, tw_linear_views *views) {
    tw_arena *arena = linear->task->arena;
    const int axes = linear->batch_axes;
    tw_access x = tw_linear_has(linear, TW_LINEAR_COLUMNS) ? staged_x(linear, staged) : given_x(linear),
              out = of_tokens(linear, TW_LINEAR_OUT);
    *views = (tw_linear_views){linear, .weights = linear->packing.format     ? TW_PACKED
                                                  : tw_dtype_is_fp8(x.dtype) ? TW_SCALED
                                                                             : TW_PLAIN};
    for (int i = 0; i < 2 && arena->status == TW_OK; i++) {
        tw_access w = access_of(linear, TW_LINEAR_B + (i && tw_linear_has(linear, TW_LINEAR_GATE)));
        if (linear->packing.format) w.view = in_lines(arena, linear->stacks[w.address.buffer].tensor);
        tw_geometry_of(arena, &w, axes + !!linear->packing.format, 1, &views->w[i]);
        tw_geometry_of(arena, &out, axes, 1, &views->out[i]);
        out.view = swapped(out.view);
    }
    if (arena->status == TW_OK) tw_geometry_of(arena, &x, axes, 1, &views->x);
}

/* Gives each of `extent` places along an axis the entry of its block. */
static const tw_view *spread(tw_arena *arena, const tw_view *view, int axis, int64_t block, tw_term extent) {
    tw_term zero = tw_term_constant(arena, 0);
    if (block == 1) return view;
    if (tw_term_planned(tw_extent(view, axis)) == 1) return tw_insert(tw_freeze(view, axis, zero), axis, extent);
    view = tw_merge(tw_insert(view, axis + 1, tw_term_constant(arena, block)), axis, 2);
    return tw_slice(view, axis, zero, extent);
}

/* (batch, step, token or channel). NULL if there are no such scales. */
static const tw_geometry *scales_of(const tw_linear_fit *it, int buffer) {
    const tw_linear *linear = it->views->linear;
    tw_arena *arena = linear->task->arena;
    if (!tw_linear_has(linear, buffer)) return NULL;
    const int64_t *block = linear->stacks[buffer].block;
    const int axes = linear->batch_axes;
    const bool is_a = buffer == TW_LINEAR_A_SCALES;
    tw_access access = (is_a ? of_tokens : access_of)(linear, buffer);
    tw_term rows = is_a ? tw_extent(access_of(linear, TW_LINEAR_A).view, axes) : tw_term_argument(arena, linear->n);
    access.view = spread(arena, access.view, axes, block[0], rows);
    access.view =
        spread(arena, access.view, axes + 1, tw_ceil_div(block[1], it->depth), tw_term_argument(arena, it->steps));
    access.view = swapped(is_a ? gathered(linear, access.view) : access.view);
    tw_geometry *geometry = TW_NEW(arena, tw_geometry, 1);
    if (arena->status != TW_OK) return NULL;
    tw_geometry_of(arena, &access, axes, 1, geometry);
    return geometry;
}

/* ---- Declaring ---- */

/* Lanes load a table, whatever its strides. One with no scales behind it is absent. */
static void add_table(tw_builder *builder, const char *name, const tw_geometry *scales, int entries, bool is_used) {
    const tw_tile_spec spec = {scales,  scales ? tw_merge_modes(scales) : NULL, TW_F32, 1,
                               entries, .box.slab_bytes = 4 * entries};
    tw_add_shaped_tile(builder, (tw_kernel_tile){name, .ring = "RING", .dtype = TW_F32}, &spec)->is_absent =
        !scales || !is_used;
}

static void add_inputs(const tw_linear_fit *it, tw_builder *builder) {
    const tw_linear_views *views = it->views;
    const tw_linear *linear = views->linear;
    const tw_linear_instance *instance = it->instance;
    const bool is_packed = views->weights == TW_PACKED, is_grouped = tw_linear_has(linear, TW_LINEAR_OFFSETS);
    tw_tile_entry *x =
        tw_add_tile(builder, (tw_kernel_tile){"X", .ring = "RING", instance->tokens, .columns = it->depth}, &views->x);
    x->spec.sharers = it->schedule.column_blocks, x->spec.trims = !is_grouped;
    const int64_t bytes = tw_tensor_count(&linear->stacks[TW_LINEAR_B].tensor) * views->w[0].planned.element_bytes;
    for (int i = 0; i < 2; i++) {
        tw_kernel_tile tile = {i ? "W1" : "W0", .ring = "RING", instance->width, .columns = it->depth};
        if (is_packed) {
            tile.rows = it->depth / TW_BRICK_DEPTH * linear->packing.brick_words / TW_LINE_WORDS;
            tile.columns = TW_LINE_WORDS, tile.count = instance->width / TW_PANEL;
        }
        tw_tile_entry *w = tw_add_tile(builder, tile, &views->w[i]);
        w->is_absent = i >= it->pieces, w->spec.sharers = it->schedule.row_blocks;
        w->spec.evicts_first = bytes > builder->program->target->cache_bytes / 2 &&
                               linear->m <= instance->tokens * (is_grouped ? linear->batches / 2 : 1);
    }
    if (is_packed) {
        const tw_kernel_tile decoded = {"DECODED", .rows = instance->width, it->depth, .dtype = views->x.access.dtype};
        tw_add_tile(builder, decoded, NULL)->is_absent = instance->units != TW_FOR_AMD;
    }
    if (views->weights != TW_SCALED) return;
    const int entries = it->channels_share_scale ? TW_SHORTEST_TABLE : instance->width;
    add_table(builder, "X_SCALES", scales_of(it, TW_LINEAR_A_SCALES), instance->tokens, true);
    for (int i = 0; i < 2; i++)
        add_table(builder, i ? "W1_SCALES" : "W0_SCALES",
                  scales_of(it, TW_LINEAR_B_SCALES + (i && tw_linear_has(linear, TW_LINEAR_GATE))), entries,
                  i < it->pieces);
}

static void declare(const tw_linear_fit *it, tw_builder *builder) {
    const tw_linear_instance *instance = it->instance;
    const bool is_packed = it->views->weights == TW_PACKED, is_swapped = instance->is_swapped;
    tw_crew_entry *load =
        tw_add_crew(builder, (tw_kernel_crew){"LOAD", it->load_waves, .registers = it->load_registers});
    load->keeps_registers = true;
    tw_add_crew(builder, (tw_kernel_crew){"MATH", instance->waves, .alternates = true,
                                          .registers = it->load_registers ? it->math_registers : 0});
    tw_add_ring(builder, (tw_kernel_ring){"RING", "LOAD MATH", it->stages, .in_lockstep = !is_packed})->is_untouched =
        it->atom.is_async || (is_packed && instance->units == TW_FOR_MMA);
    tw_sums_entry *sums =
        tw_add_sums(builder, (tw_kernel_sums){"SUMS", "MATH", is_swapped ? instance->width : instance->tokens,
                                              .columns = is_swapped ? instance->tokens : instance->width});
    add_inputs(it, builder);
    const tw_kernel_tile stored = {"OUT", .sums = "SUMS",
                                   .is_clipped = !is_swapped && tw_linear_has(it->views->linear, TW_LINEAR_OFFSETS)};
    tw_tile_entry *out = tw_add_tile(builder, stored, &it->views->out[is_swapped]);
    const char *w = is_packed ? "DECODED" : "W0";
    tw_product_entry *product =
        tw_add_product(builder, (tw_kernel_product){"PRODUCT", "SUMS", is_swapped ? w : "X", is_swapped ? "X" : w});
    if (!is_packed) /* so that the second piece's tile is laid out as the first's */
        tw_add_product(builder,
                       (tw_kernel_product){"SECOND_PRODUCT", "SUMS", is_swapped ? "W1" : "X", is_swapped ? "X" : "W1"})
            ->atom = it->atom;
    builder->pipeline_product = product, builder->pipeline_out = out;
    builder->has_cluster_split = it->schedule.splits_in_cluster;
    if (instance->units == TW_FOR_AMD) return;
    sums->atom = &it->atom, sums->row_teams = it->row_teams, sums->column_teams = it->column_teams;
    product->atom = it->atom, product->holds_a = is_packed;
    out->spec = it->out, out->spec.view = tw_merge_modes(it->out.geometry), out->is_shaped = true;
}

/* ---- Binding ---- */

static void bind_form(const tw_linear_fit *it, tw_prelude *prelude) {
    const tw_linear *linear = it->views->linear;
    const tw_packing packing = linear->packing;
    const tw_named_value constants[] = {
        {"PIECES", it->pieces},
        {"WIDTH", it->instance->width},
        {"IS_GATED", tw_linear_has(linear, TW_LINEAR_GATE)},
        {"IS_GROUPED", tw_linear_has(linear, TW_LINEAR_OFFSETS)},
        {"GRAIN", it->schedule.grain ? it->schedule.grain : it->instance->tokens},
        {"NARROW_ATOMS", prelude->atom_count},
        {"IS_SWAPPED", it->instance->is_swapped},
        {"IS_SCALED", it->views->weights == TW_SCALED},
        {"TOKENS_HAVE_SCALES", tw_linear_has(linear, TW_LINEAR_A_SCALES)},
        {"CHANNELS_HAVE_SCALES", tw_linear_has(linear, TW_LINEAR_B_SCALES)},
        {"CHANNELS_SHARE_SCALE", it->channels_share_scale},
        {"IS_PACKED", it->views->weights == TW_PACKED},
        {"IS_MXFP4", packing.format == TW_WEIGHTS_MXFP4},
        {"CODE_BITS", packing.bits},
        {"GROUP", packing.group},
        {"BRICKS", it->depth / TW_BRICK_DEPTH},
        {"BRICK_LINES", packing.brick_words / TW_LINE_WORDS},
        {"IN_REGISTERS", it->instance->units != TW_FOR_AMD},
    };
    for (int i = 0; i < TW_COUNT(constants); i++) tw_bind_constant(prelude, constants[i].name, constants[i].value);
    const int64_t offset = it->views->x.access.dtype == TW_F16 ? 0x64006400 : 0x43004300;
    tw_bind_slot(prelude, "offset", TW_SLOT_I32, tw_term_argument(prelude->arena, offset));
    tw_bind_slot(prelude, "panels", TW_SLOT_I32, tw_term_argument(prelude->arena, tw_ceil_div(linear->n, TW_PANEL)));
}

/* For each width below the tile's, an atom for each piece, whose weights may lie either way round. */
static void bind_narrow_atoms(const tw_linear_fit *it, const tw_builder *builder, tw_prelude *prelude) {
    const tw_dtype dtype = it->views->x.access.dtype;
    for (int tokens = it->schedule.grain; tokens && tokens < it->instance->tokens; tokens += it->schedule.grain) {
        tw_atom atom;
        tw_wgmma_atom(dtype, dtype, tokens, TW_IN_SHARED, &atom);
        TW_EACH_ENTRY(builder, product, products, each)
        tw_bind_atom(prelude, &atom,
                     (tw_atom_use){tw_operand_is_transposed(each->a), tw_operand_is_transposed(each->b)});
    }
}

static void bind_epilogue(const tw_linear_fit *it, tw_prelude *prelude) {
    const tw_linear *linear = it->views->linear;
    const bool is_gated = tw_linear_has(linear, TW_LINEAR_GATE);
    tw_access operands[TW_MAX_OPERANDS] = {0};
    for (int i = 0; i < linear->operand_count; i++) {
        if (!linear->stacks[TW_LINEAR_TENSORS + i].tensor.dtype) continue;
        operands[i] = of_tokens(linear, TW_LINEAR_TENSORS + i);
        operands[i].view =
            tw_merge(it->instance->is_swapped ? swapped(operands[i].view) : operands[i].view, 0, linear->batch_axes);
    }
    if (is_gated) operands[linear->operand_count].dtype = TW_F32, prelude->most_values *= 2;
    tw_bind_epilogue(prelude, linear->epilogue, operands, linear->operand_count + is_gated);
}

tw_status tw_linear_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    const tw_linear *linear = task->detail;
    tw_arena *arena = program->arena;
    const tw_address staged = tw_reserve_workspace(program, tw_linear_staged_bytes(linear));
    if (tw_linear_has(linear, TW_LINEAR_COLUMNS)) TW_TRY(stage_columns(linear, staged, program));
    tw_linear_views views;
    tw_linear_fit it;
    tw_linear_view(linear, staged, &views);
    tw_builder *builder = tw_new_builder(program, 8);
    TW_TRY(arena->status);
    tw_linear_fit_instance(&views, choice->instance, program->target, &it);
    it.schedule.parts = (int)choice->variant;
    if (it.schedule.splits_in_cluster && it.schedule.parts == 1)
        it.schedule.splits_in_cluster = false, it.schedule.parts = 0;
    declare(&it, builder);
    builder->tiles[builder->tile_count - 1].spec.has_expression = !tw_expression_is_identity(linear->epilogue);
    const tw_kernel_spec kernel = {"linear",
                                   "linear.c",
                                   .cluster = it.schedule.row_blocks * it.schedule.column_blocks,
                                   .joined_blocks = it.schedule.splits_in_cluster ? it.schedule.parts : 1,
                                   .blocks_per_sm = it.instance->blocks_per_sm,
                                   .overlaps_predecessor = true};
    tw_prelude prelude;
    TW_TRY(tw_build(builder, kernel, &prelude));
    bind_form(&it, &prelude);
    bind_narrow_atoms(&it, builder, &prelude);
    bind_epilogue(&it, &prelude);
    tw_bind_pointer(&prelude, "partials", tw_reserve_workspace(program, tw_linear_partials_bytes(&it)));
    tw_bind_pointer(&prelude, "counters", tw_reserve_workspace(program, tw_linear_counters_bytes(&it)));
    tw_term extents[] = {tw_term_argument(arena, linear->batches), rows_of(linear), tw_term_argument(arena, linear->n)};
    if (tw_linear_has(linear, TW_LINEAR_OFFSETS)) {
        const tw_tensor *offsets = &task->buffers[TW_LINEAR_OFFSETS].tensor;
        const tw_access segments = {tw_tensor_view(arena, offsets, NULL),
                                    offsets->dtype,
                                    {linear->stacks[TW_LINEAR_OFFSETS].buffer, 0},
                                    offsets->alignment};
        tw_bind_segments(&prelude, &it.schedule, &segments, extents);
    }
    it.schedule.barriers = builder->cluster_split_barriers;
    return tw_prelude_close(&prelude,
                            tw_bind_schedule(&prelude, &it.schedule, extents, tw_term_argument(arena, it.steps)));
}
