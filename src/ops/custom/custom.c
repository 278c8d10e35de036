/* Binding what a user describes to the user's kernel. */
#include "ops/custom/custom.h"

#include "core/dtype.h"
#include "core/integer.h"

#include <string.h>

enum { MOST_THREADS = 1024, MOST_VALUES = 256, COUNTER_BYTES = 8, ANY_BATCHES = 1 << 30 };

/* ---- Declaring ---- */

/* As (batch, row, column). A tile that loads from a tensor with no batch finds it in every batch. */
static const tw_geometry *geometry_of(const tw_task *task, const tw_kernel_tile *tile) {
    const tw_custom *custom = task->detail;
    int number = tw_custom_tensor(task, tile->tensor);
    tw_geometry *geometry = number < 0 ? NULL : TW_NEW(task->arena, tw_geometry, 1);
    if (!geometry) return NULL;
    tw_access access = custom->tensors[number];
    for (int rank = tw_rank(access.view); rank < 3; rank++) {
        int64_t extent = rank == 2 && !tile->sums && !tile->is_sent ? ANY_BATCHES : 1;
        access.view = tw_insert(access.view, 0, tw_term_constant(task->arena, extent));
    }
    if (task->arena->status != TW_OK) return NULL;
    tw_geometry_of(task->arena, &access, tw_rank(access.view) - 2, 1, geometry);
    return geometry;
}

static void declare(const tw_task *task, tw_builder *builder) {
    const tw_kernel_problem *problem = &((const tw_custom *)task->detail)->problem;
    builder->precision = problem->precision;
    builder->takes_tensor_memory = true;
    builder->own_shared_bytes = problem->shared_bytes;
    for (int i = 0; i < problem->crew_count; i++) tw_add_crew(builder, problem->crews[i]);
    for (int i = 0; i < problem->ring_count; i++) tw_add_ring(builder, problem->rings[i]);
    for (int i = 0; i < problem->sums_count; i++) tw_add_sums(builder, problem->sums[i]);
    for (int i = 0; i < problem->tile_count; i++)
        tw_add_tile(builder, problem->tiles[i], geometry_of(task, &problem->tiles[i]));
    for (int i = 0; i < problem->product_count; i++) tw_add_product(builder, problem->products[i]);
}

/* ---- The schedule ---- */

static bool is_named(const char *name, const char *wanted) { return wanted && strcmp(name, wanted) == 0; }

/* What a target lacks is left out, so that one description serves all. */
static tw_schedule_spec declare_schedule(const tw_kernel_schedule *given, tw_builder *builder) {
    const tw_target *target = builder->program->target;
    tw_tile_entry *out = NULL;
    tw_product_entry *product = NULL;
    TW_EACH_ENTRY(builder, tile, tiles, it) if (it->sums && is_named(it->is.name, given->out)) out = it;
    TW_EACH_ENTRY(builder, product, products, it) if (is_named(it->is.name, given->product)) product = it;
    if (!out) tw_refuse(builder, "the schedule's out is \"%s\", which is no tile that stores sums", given->out);
    if (!out) return (tw_schedule_spec){0};
    builder->pipeline_out = out;
    tw_schedule_spec schedule = {out->sums->is.rows, out->sums->is.columns, 1, 1, .clusters = target->sms};
    if (!given->product) return schedule;

    tw_tile_entry *a = product ? product->a.tile : NULL, *b = product ? product->b.tile : NULL;
    const tw_kernel_crew *crew = &out->sums->crew->is;
    if (!a || product->sums != out->sums || !a->ring || a->ring != b->ring || !b->spec.geometry) {
        tw_refuse(builder, "the schedule's product, \"%s\", must make the sums that %s stores, from tiles of one ring",
                  given->product, out->is.name);
        return schedule;
    }
    if (crew->copies > 1 && !(crew->alternates && crew->takes_turns && !given->parts && !given->stagger))
        tw_refuse(builder, "in a pipeline, the copies of %s must alternate and take turns, with no parts or stagger",
                  crew->name);
    if (given->stagger && given->stagger >= a->ring->is.stages)
        tw_refuse(builder, "a stagger of %d needs more stages than that in ring %s", given->stagger, a->ring->is.name);
    builder->pipeline_product = product;
    out->spec.deferred = given->deferred;
    schedule.parts = given->parts > 1 ? given->parts : 0;
    schedule.stagger = given->stagger;
    int row_blocks = (int)tw_max(given->row_blocks, 1), column_blocks = (int)tw_max(given->column_blocks, 1);
    if (!tw_has(target, TW_HAS_CLUSTERS) || row_blocks * column_blocks > target->sms) return schedule;
    b->spec.sharers = schedule.row_blocks = row_blocks;
    a->spec.sharers = schedule.column_blocks = column_blocks;
    schedule.clusters = tw_resident_clusters(target->sms, row_blocks * column_blocks);
    return schedule;
}

/* Returns the grid. A run takes the steps of its own depth, but one at least for each part of a tile. */
static tw_term bind_schedule(const tw_builder *builder, tw_schedule_spec schedule, tw_prelude *prelude) {
    tw_arena *arena = prelude->arena;
    const tw_product_entry *product = builder->pipeline_product;
    const tw_view *out = builder->pipeline_out->spec.view;
    const tw_term extents[] = {tw_extent(out, TW_BATCH), tw_extent(out, TW_ROW), tw_extent(out, TW_COLUMN)};
    tw_term steps = tw_term_argument(arena, tw_max(schedule.parts, 1));
    if (product) {
        const tw_sums_entry *sums = product->sums;
        tw_term depth = tw_extent(product->b.tile->spec.view, product->b.is_flipped ? TW_ROW : TW_COLUMN);
        tw_term step = tw_term_constant(arena, tw_operand_side(product->b, true));
        steps = tw_term_max(arena, steps, tw_term_ceil_div(arena, depth, step));
        if (sums->row_teams * sums->column_teams == 1 || !sums->atom->is_async) schedule.stagger = 0;
        int64_t parts = schedule.parts ? tw_schedule_most_parts(&schedule) * prelude->kernel.cluster : 0;
        int64_t bytes = (int64_t)schedule.rows * schedule.columns * (int64_t)tw_dtype_size(prelude->kernel.sum);
        tw_bind_pointer(prelude, "partials", tw_reserve_workspace(prelude->program, parts * bytes));
        tw_bind_pointer(prelude, "counters",
                        tw_reserve_workspace(prelude->program, parts * sums->crew->is.waves * COUNTER_BYTES));
    }
    double tiles = (double)tw_term_planned(extents[TW_BATCH]) *
                   (double)tw_ceil_div(tw_term_planned(extents[TW_ROW]), tw_max(schedule.rows, 1)) *
                   (double)tw_ceil_div(tw_term_planned(extents[TW_COLUMN]), tw_max(schedule.columns, 1));
    if (2 * tiles > INT32_MAX || tw_term_planned(steps) > INT32_MAX / tw_max(schedule.parts, 1))
        tw_arena_fail(arena, TW_UNSUPPORTED, "the schedule has too many tiles or steps");
    return tw_bind_schedule(prelude, &schedule, extents, steps);
}

/* ---- The rest of the prelude ---- */

static bool names_tile(const tw_kernel_problem *problem, const char *name) {
    for (int i = 0; i < problem->tile_count; i++)
        if (is_named(problem->tiles[i].name, name)) return true;
    return false;
}

static void bind_values(const tw_task *task, tw_prelude *prelude) {
    const tw_custom *custom = task->detail;
    const tw_kernel_problem *problem = &custom->problem;
    for (int i = 0; i < problem->tensor_count; i++)
        if (!names_tile(problem, task->buffers[i].name))
            tw_bind_view(prelude, task->buffers[i].name, &custom->tensors[i]);
    for (int i = 0; i < problem->number_count; i++) {
        const tw_kernel_number *named = &problem->numbers[i];
        if (named->number.is_constant)
            tw_bind_constant(prelude, named->name, named->number.value);
        else
            tw_bind_slot(prelude, named->name, TW_SLOT_I64, tw_term_argument(prelude->arena, named->number.value));
    }
    for (int i = 0; i < problem->size_count; i++) {
        const tw_kernel_size *size = &problem->sizes[i];
        tw_bind_slot(prelude, size->name, TW_SLOT_I64, tw_term_variable(prelude->arena, i, size->min, size->max));
    }
    for (int i = 0; i < problem->scalar_count; i++) tw_bind_scalar(prelude, problem->scalars[i], i);
    tw_bind_pointer(prelude, "workspace", tw_reserve_workspace(prelude->program, problem->workspace_bytes));
}

/* Without products, tw_real holds every value of every tensor, as far as a double can. */
static bool needs_doubles(const tw_custom *custom) {
    for (int i = 0; i < custom->problem.tensor_count; i++) {
        tw_dtype dtype = custom->tensors[i].dtype;
        if (dtype == TW_F64 || dtype == TW_I32 || dtype == TW_I64) return true;
    }
    return false;
}

static tw_status lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    (void)choice;
    const tw_custom *custom = task->detail;
    const tw_kernel_problem *problem = &custom->problem;
    tw_builder *builder = tw_new_builder(program, TW_MAX_KERNEL_PARTS);
    if (!builder) return program->arena->status;
    declare(task, builder);
    TW_TRY(program->arena->status);
    tw_schedule_spec schedule = {0};
    if (problem->schedule.out) schedule = declare_schedule(&problem->schedule, builder);
    const tw_kernel_spec kernel = {.name = custom->name,
                                   .file = problem->file,
                                   .text = problem->source,
                                   .threads = problem->waves * program->target->wave_size,
                                   .cluster = schedule.row_blocks * schedule.column_blocks,
                                   .sum = needs_doubles(custom) ? TW_F64 : TW_F32};
    if (kernel.threads > MOST_THREADS)
        return tw_fail(TW_UNSUPPORTED, "kernel %s has %d threads, and a block holds %d", kernel.name, kernel.threads,
                       MOST_THREADS);
    tw_prelude prelude;
    TW_TRY(tw_build(builder, kernel, &prelude));
    if (prelude.most_values > MOST_VALUES)
        return tw_fail(TW_UNSUPPORTED,
                       "a thread of kernel %s would hold %d values of one tile of sums, and the most is %d",
                       kernel.name, prelude.most_values, MOST_VALUES);
    tw_term blocks = problem->schedule.out ? bind_schedule(builder, schedule, &prelude)
                                           : tw_term_argument(program->arena, program->target->sms);
    if (problem->blocks)
        blocks = tw_term_argument(program->arena, tw_round_up(problem->blocks, prelude.kernel.cluster));
    bind_values(task, &prelude);
    return tw_prelude_close(&prelude, blocks);
}

/* Split tiles need workspace, and only lowering knows how much. A failure shows again when the planner lowers. */
static int assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    (void)variables;
    const tw_custom *custom = task->detail;
    tw_program trial = {task->arena, target, .workspace_bytes = 0};
    if (custom->problem.schedule.parts) (void)lower(task, NULL, &trial);
    size_t bytes = (size_t)tw_max((int64_t)trial.workspace_bytes, custom->problem.workspace_bytes);
    *choices = (tw_choice){custom->name, .workspace_bytes = bytes, .instance = custom};
    return 1;
}

static void explain(const tw_task *task, tw_text *text) {
    const tw_custom *custom = task->detail;
    for (int i = 0; i < custom->problem.tensor_count; i++) {
        tw_print(text, "%s, %s:\n", task->buffers[i].name, tw_dtype_name(custom->tensors[i].dtype));
        tw_view_print(text, custom->tensors[i].view);
    }
}

const tw_operator tw_custom_operator = {.name = "custom kernel", .assess = assess, .lower = lower, .explain = explain};
