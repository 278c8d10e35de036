/* A user's products. Each is arranged as an instance of GEMM would be, and then they share one ring. */
#include "core/dtype.h"
#include "core/integer.h"
#include "ops/contraction/arrangement.h"
#include "ops/custom/custom.h"

enum { MOST_STAGES = 8, MOST_BUFFERS = 2, TILE_ALIGNMENT = 1024 };

/* Those that have load waves. Only their atoms are used, not their instances. */
static const tw_instance_table *const tables[] = {&tw_wgmma_instances, &tw_wave_instances, &tw_cdna_instances,
                                                  &tw_rdna_instances};

typedef struct fitted_product {
    tw_instance instance;
    tw_operands operands;
    tw_arrangement arrangement;
} fitted_product;

/* ---- Arranging one product ---- */

/* An operand that is no tensor stands in as a packed one of one tile, which gives it a tile's plain layout. */
static tw_access operand(const tw_task *task, int tensor, tw_dtype dtype, int rows, int columns) {
    const tw_custom *custom = task->detail;
    tw_tensor tile = tw_tensor_packed(dtype, 2, (int64_t[]){rows, columns});
    tw_access access = tensor == TW_NO_TENSOR ? (tw_access){tw_tensor_view(task->arena, &tile, NULL), dtype, {0, 0}, 16}
                                              : custom->tensors[tensor];
    if (tw_rank(access.view) == 2) access.view = tw_insert(access.view, 0, tw_term_constant(task->arena, 1));
    return access;
}

static void read_operands(const tw_task *task, const tw_custom_product *product, tw_operands *operands) {
    const tw_custom *custom = task->detail;
    const tw_kernel_product *spec = &product->spec;
    tw_dtype input = custom->tensors[product->b].dtype;
    tw_contraction contraction = {
        .batch_axes = 1,
        .row_axes = 1,
        .column_axes = 1,
        .depth_axes = 1,
        .a = operand(task, product->a, input, spec->rows, spec->depth),
        .b = operand(task, product->b, input, spec->columns, spec->depth),
        .out = operand(task, product->out, TW_F32, spec->rows, spec->columns),
        .precision = custom->problem.precision,
    };
    tw_operands_of(task->arena, &contraction, false, operands);
}

/* What a team reads of shared memory for each step of depth. An asynchronous atom reads both operands every time. */
static int traffic(const tw_instance *instance, const tw_atom *atom) {
    int rows = instance->rows / instance->row_teams, columns = instance->columns / instance->column_teams;
    return atom->is_async ? rows / atom->m * (atom->m + columns) : rows + columns;
}

/* Finds the grid of teams that divides the tile into whole atoms with the least traffic. */
static bool choose_teams(const tw_instance_table *table, const tw_contraction *contraction, const tw_target *target,
                         int waves, int depth, tw_instance *best) {
    int least = INT32_MAX;
    for (tw_instance tried = *best; tried.column_teams <= waves; tried.column_teams++) {
        tw_atom atom;
        if (tried.columns % tried.column_teams || !table->find_atom(&tried, contraction, target, &atom)) continue;
        if (waves % (atom.waves * tried.column_teams) || depth % atom.k) continue;
        tried.row_teams = waves / atom.waves / tried.column_teams;
        if (tried.rows % (tried.row_teams * atom.m) || tried.columns % (tried.column_teams * atom.n)) continue;
        if (traffic(&tried, &atom) >= least) continue;
        least = traffic(&tried, &atom);
        *best = tried;
    }
    return least < INT32_MAX;
}

/* The copy engine loads if it can, and if the depth need not be reordered for it. */
static const char *arrange(tw_arena *arena, const tw_instance_table *table, const tw_target *target,
                           fitted_product *fit) {
    tw_arrangement *it = &fit->arrangement;
    fit->instance.stores_directly =
        tw_in_lockstep(target); /* which leaves its small shared memory to the user's tiles */
    fit->instance.loader = TW_ENGINE;
    if (tw_has(target, TW_HAS_TMA) && !tw_arrange(arena, table, &fit->instance, &fit->operands, target, it) &&
        !it->a.box.column_block)
        return NULL;
    fit->instance.loader = TW_GATHER;
    return tw_arrange(arena, table, &fit->instance, &fit->operands, target, it);
}

static tw_status fit_product(const tw_task *task, const tw_custom_product *product, const tw_target *target,
                             fitted_product *fit) {
    const tw_custom *custom = task->detail;
    const tw_kernel_product *spec = &product->spec;
    const tw_contraction *contraction = &fit->operands.contraction;
    read_operands(task, product, &fit->operands);
    TW_TRY(task->arena->status);
    int waves = custom->problem.waves, depth_bytes = spec->depth * (int)tw_dtype_size(contraction->b.dtype);
    if (depth_bytes % 32)
        return tw_fail(TW_UNSUPPORTED, "the depth of product %s is %d bytes; it must be a multiple of 32", spec->name,
                       depth_bytes);
    const char *refusal = "no matrix atom for these types divides it evenly";
    for (int i = 0; i < TW_COUNT(tables) && refusal; i++) {
        fit->instance =
            (tw_instance){spec->name,     .rows = spec->rows, .columns = spec->columns, .depth_bytes = depth_bytes,
                          .row_teams = 1, .column_teams = 1,  .loader = TW_GATHER};
        if (choose_teams(tables[i], contraction, target, waves, spec->depth, &fit->instance))
            refusal = arrange(task->arena, tables[i], target, fit);
    }
    if (!refusal) return TW_OK;
    return tw_fail(TW_UNSUPPORTED, "product %s, of %s by %s, cannot be %dx%dx%d with %d waves on %s: %s", spec->name,
                   tw_dtype_name(contraction->a.dtype), tw_dtype_name(contraction->b.dtype), spec->rows, spec->columns,
                   spec->depth, waves, target->name, refusal);
}

/* ---- Binding them all ---- */

typedef struct binder {
    const tw_task *task;
    tw_prelude *prelude;
    tw_ring_spec ring;
    const tw_window_spec *windows[TW_MAX_KERNEL_TENSORS]; /* of the tensors that are bound */
    int reduction_bytes;
} binder;

static bool is_same_tile(const tw_window_spec *a, const tw_window_spec *b) {
    return a->rows == b->rows && a->columns == b->columns && a->box.is_transposed == b->box.is_transposed &&
           a->box.slab_bytes == b->box.slab_bytes && a->box.is_store == b->box.is_store;
}

static void bind_window(binder *bind, const tw_arrangement *it, int tensor, tw_window_spec *window) {
    tw_prelude *prelude = bind->prelude;
    const char *name = bind->task->buffers[tensor].name;
    if (bind->windows[tensor]) {
        if (window->box.is_store || !is_same_tile(window, bind->windows[tensor]))
            tw_arena_fail(prelude->arena, TW_INVALID_ARGUMENT,
                          "products may share %s only as an input, in tiles of one shape", name);
        return;
    }
    if (window->box.is_store) {
        window->buffers = (int)tw_min(window->buffers, MOST_BUFFERS);
        window->offset =
            tw_reserve_shared(prelude, it->math_waves * window->buffers * tw_window_bytes(window), TILE_ALIGNMENT);
    } else {
        window->offset = bind->ring.stage_bytes;
        bind->ring.stage_bytes += tw_window_bytes(window);
        if (window->by_engine) bind->ring.fences_reads = true; /* a user's threads may read any tile */
        if (!window->by_engine) bind->ring.load_threads = it->product.first_wave * prelude->program->target->wave_size;
    }
    window->view = window->geometry->access.view;
    tw_bind_window(prelude, name, window);
    bind->windows[tensor] = window;
}

/* A window with a layout and a place in the block's shared memory, but with no tensor behind its view. */
static void bind_scratch(tw_prelude *prelude, const char *name, const tw_window_spec *window) {
    tw_dtype dtype = window->geometry->access.dtype;
    int bytes = (int)tw_dtype_size(dtype), offset = tw_reserve_shared(prelude, tw_window_bytes(window), TILE_ALIGNMENT);
    tw_print(&prelude->descriptors, "TW_CONSTANT tw_window %s = {.view = {.id = -1, .dtype = %d, .bytes = %d}, ", name,
             (int)dtype, bytes);
    tw_print(&prelude->descriptors, ".layout = {%d, %d, %d, %d, false}, .offset = %d};\n", window->rows,
             window->columns, bytes, window->box.slab_bytes, offset);
}

static void bind_product(binder *bind, const tw_custom_product *product, tw_arrangement *it) {
    const tw_kernel_product *spec = &product->spec;
    if (product->a == TW_NO_TENSOR)
        bind_scratch(bind->prelude, spec->a, &it->a);
    else
        bind_window(bind, it, product->a, &it->a);
    bind_window(bind, it, product->b, &it->b);
    if (product->out != TW_NO_TENSOR) bind_window(bind, it, product->out, &it->out);
    tw_bind_product(bind->prelude, spec->name, &it->product);

    /* Each wave leaves a value for every row, or column, that it has a part of. */
    int across = it->product.column_teams, down = it->math_waves / across;
    int values = (int)tw_max((int64_t)across * spec->rows, (int64_t)down * spec->columns);
    int bytes = values * (int)tw_dtype_size(it->atom.operands[TW_ATOM_D].dtype);
    if (spec->reduces) bind->reduction_bytes = (int)tw_max(bind->reduction_bytes, bytes);
}

static tw_status bind_ring(binder *bind, int stages) {
    tw_prelude *prelude = bind->prelude;
    if (tw_in_lockstep(prelude->program->target)) {
        if (stages != 1) stages = TW_LOCKSTEP_STAGES;
        tw_bind_constant(prelude, "TW_SYNC_COUNTER", tw_reserve_shared(prelude, 4, 4));
    }
    int room = prelude->program->target->shared_bytes - (int)tw_round_up(prelude->shared_bytes, TILE_ALIGNMENT) -
               TW_BARRIER_BYTES;
    bind->ring.stages = stages ? stages : (int)tw_max(2, tw_min(room / tw_max(bind->ring.stage_bytes, 1), MOST_STAGES));
    tw_bind_ring(prelude, "RING", &bind->ring);
    return prelude->arena->status;
}

static tw_term bind_schedule(tw_prelude *prelude, const tw_arrangement *it) {
    const tw_view *out = it->operands->contraction.out.view;
    const tw_term extents[] = {tw_extent(out, TW_BATCH), tw_extent(out, TW_ROW), tw_extent(out, TW_COLUMN)};
    int64_t steps = tw_ceil_div(tw_mode_size(it->b.geometry, TW_COLUMN, NULL), it->b.columns);
    if (steps > INT32_MAX)
        tw_arena_fail(prelude->arena, TW_UNSUPPORTED, "product %s has too many steps", it->instance->name);
    tw_bind_constant(prelude, "TW_HAS_SCHEDULE", 1);
    return tw_bind_schedule(prelude, &it->schedule, extents, tw_term_argument(prelude->arena, tw_max(steps, 1)));
}

/* When a single thread does all the loading, the load waves' registers go to the math waves. */
static void bind_registers(tw_prelude *prelude, const tw_target *target, const tw_ring_spec *ring, int load_waves) {
    enum { LOAD = 40, WAVES_TOGETHER = 4 };
    if (ring->load_threads > 1 || ring->math_waves % WAVES_TOGETHER) return;
    if (tw_math_registers(target, ring->math_waves, load_waves, 0) == TW_MOST_REGISTERS) return;
    tw_bind_constant(prelude, "TW_LOAD_REGISTERS", LOAD);
    tw_bind_constant(prelude, "TW_MATH_REGISTERS", tw_math_registers(target, ring->math_waves, load_waves, LOAD));
}

tw_status tw_custom_bind_products(const tw_task *task, tw_program *program, tw_kernel_spec kernel, tw_prelude *prelude,
                                  tw_term *blocks) {
    const tw_custom *custom = task->detail;
    int count = custom->problem.product_count, scheduled = 0;
    fitted_product *fits = TW_NEW(task->arena, fitted_product, count);
    if (!fits) return task->arena->status;
    const tw_arrangement *first = &fits[0].arrangement;
    for (int i = 0; i < count; i++) {
        tw_arrangement *it = &fits[i].arrangement;
        TW_TRY(fit_product(task, &custom->products[i], program->target, &fits[i]));
        if (it->atom.operands[TW_ATOM_D].dtype != first->atom.operands[TW_ATOM_D].dtype ||
            it->load_waves != first->load_waves)
            return tw_fail(TW_UNSUPPORTED, "products %s and %s need different kinds of atom", first->instance->name,
                           it->instance->name);
    }
    kernel.threads += first->load_waves * program->target->wave_size;
    kernel.sum = first->atom.operands[TW_ATOM_D].dtype;
    kernel.has_exact_result = kernel.sum == TW_I32;
    for (int i = 0; i < custom->problem.tensor_count; i++)
        if (task->buffers[i].is_output && custom->tensors[i].dtype != TW_I32) kernel.has_exact_result = false;
    tw_custom_open(custom, program, &kernel, prelude);

    binder bind = {task, prelude, .ring = {.load_threads = 1, .math_waves = custom->problem.waves}};
    for (int i = 0; i < count; i++) bind_product(&bind, &custom->products[i], &fits[i].arrangement);
    if (bind.reduction_bytes)
        tw_bind_constant(prelude, "TW_REDUCTION_SHARED", tw_reserve_shared(prelude, bind.reduction_bytes, 16));
    bind_registers(prelude, program->target, &bind.ring, first->load_waves);
    while (scheduled < count && custom->products[scheduled].out == TW_NO_TENSOR) scheduled++;
    if (scheduled < count) *blocks = bind_schedule(prelude, &fits[scheduled].arrangement);
    return bind_ring(&bind, custom->problem.stages);
}
