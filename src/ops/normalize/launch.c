/* The prelude of one pass. */
#include "core/integer.h"
#include "jit/prelude.h"
#include "ops/axes.h"
#include "ops/normalize/gpu.h"

static tw_term volume_term(const tw_task *task, const tw_normalization *of, const tw_axis_list *list) {
    if (!of->has_range || !list->count || list->axes[0] != 0)
        return tw_term_argument(task->arena, tw_list_volume(of, list, NULL));
    return tw_term_mul(task->arena, tw_term_variable(task->arena, 0, task->variables[0].min, task->variables[0].max),
                       tw_term_argument(task->arena, tw_list_volume(of, list, &(int64_t){1})));
}

tw_access tw_array_access(const tw_task *task, const tw_normalization *of, const tw_array *array,
                          const tw_axis_list *outer, const tw_axis_list *inner) {
    const tw_axis_list *const lists[] = {outer, inner};
    tw_term extents[2 * TW_MAX_RANK], strides[2 * TW_MAX_RANK];
    int rank = 0, counts[2];
    for (int side = 0; side < 2; side++) {
        tw_axes axes = {0};
        for (const int *axis = lists[side]->axes; axis < lists[side]->axes + lists[side]->count; axis++)
            tw_axes_add(&axes, of->extents[*axis], array->strides[*axis], 0);
        tw_axes_join(&axes);
        counts[side] = axes.count;
        for (int i = 0; i < axes.count; i++, rank++) {
            int64_t stride = axes.items[i].strides[0];
            extents[rank] = tw_term_argument(task->arena, axes.items[i].extent);
            strides[rank] = (stride == 0 || stride == 1 ? tw_term_constant : tw_term_argument)(task->arena, stride);
        }
    }
    const tw_view *view = tw_merge(tw_strided(task->arena, rank, extents, strides), 0, counts[0]);
    view = tw_merge(view, 1, counts[1]);
    for (int side = 0; side < 2; side++) {
        tw_term volume = volume_term(task, of, lists[side]);
        if (tw_term_varies(volume)) view = tw_slice(view, side, tw_term_constant(task->arena, 0), volume);
    }
    return (tw_access){tw_merge(view, 0, 0), array->dtype, array->address, array->alignment};
}

typedef struct binding {
    tw_prelude prelude;
    const tw_task *task;
    const tw_pass *pass;
    bool in_rows;
} binding;

static tw_access access_of(const binding *b, const tw_normalization *of, const tw_array *array,
                           const tw_axis_list *lines, const tw_axis_list *depth) {
    if (!array->dtype) return (tw_access){0};
    return tw_array_access(b->task, of, array, b->in_rows ? lines : depth, b->in_rows ? depth : lines);
}

/* A line has its statistics even if it has no elements. */
static tw_access side_access(const binding *b, const tw_array *array) {
    tw_pass pass = *b->pass;
    const bool is_of_lines = !(array->axes & tw_axes_in(&pass.depth));
    for (int i = 0; is_of_lines && i < pass.depth.count; i++) {
        pass.of.extents[pass.depth.axes[i]] = tw_max(pass.of.extents[pass.depth.axes[i]], 1);
        pass.of.has_range &= pass.depth.axes[i] != 0;
    }
    return access_of(b, &pass.of, array, &pass.lines, &pass.depth);
}

static void bind_access(binding *b, const char *name, tw_access access) {
    if (access.view) tw_bind_view(&b->prelude, name, &access);
    if (!access.view) tw_print(&b->prelude.constants, "#define %s ABSENT\n", name);
}

static void bind_expression(binding *b, const tw_array_expression *expression,
                            void (*bind)(tw_prelude *, const tw_expression *, const tw_access *, int)) {
    if (!expression->program) return;
    tw_access operands[TW_MAX_OPERANDS];
    for (int i = 0; i < b->pass->of.operand_count; i++)
        operands[i] = access_of(b, &b->pass->of, &expression->operands[i], &b->pass->lines, &b->pass->depth);
    bind(&b->prelude, expression->program, operands, b->pass->of.operand_count);
}

static void bind_arrays(binding *b, const tw_normal_cover *cover) {
#define NAME_OF(name) #name,
    static const char *const names[] = {TW_EACH_ARRAY(NAME_OF)};
    const tw_pass *pass = b->pass;
    const tw_access absent = {0};
    for (int i = 0; i < TW_WEIGHT; i++)
        bind_access(b, names[i],
                    pass->merges ? absent : access_of(b, &pass->of, &pass->of.arrays[i], &pass->lines, &pass->depth));
    int flat_views = 0;
    for (int i = TW_WEIGHT; i < TW_ARRAY_COUNT; i++) {
        const tw_array *array = &pass->of.arrays[i];
        flat_views |= (array->dtype && i <= TW_VARIANCE && tw_is_flat(array, pass, cover)) << b->prelude.view_count;
        bind_access(b, names[i], i < TW_DWEIGHT || pass->gives_gradients ? side_access(b, array) : absent);
    }
    tw_bind_constant(&b->prelude, "FLAT_VIEWS", flat_views);
    bind_access(b, "TOTALS", side_access(b, &pass->totals));

    /* A pass that leaves parts has them in place of its depth, or if it accumulates, of its lines. */
    const tw_axis_list parts = {1, {TW_PART_AXIS}};
    tw_normalization with_parts = pass->of;
    if (!pass->merges) with_parts.extents[TW_PART_AXIS] = tw_max(pass->splits, pass->accumulators);
    bind_access(b, "PARTS",
                access_of(b, &with_parts, &pass->parts, pass->accumulators ? &parts : &pass->lines,
                          pass->splits ? &parts : &pass->depth));

    if (!pass->merges) bind_expression(b, &pass->of.prologue, tw_bind_prologue);
    if (pass->applies) bind_expression(b, &pass->of.epilogue, tw_bind_epilogue);
}

/* Inputs make way for a result that the cache can keep for the next kernel. For a larger one that costs some speed, and
 * a small one has room anyway. */
static bool yields_cache(const tw_pass *pass, const tw_target *target) {
    const int64_t bytes = tw_volume_of(&pass->of, ~0U, NULL) * tw_array_bytes(&pass->of.arrays[TW_OUT]);
    return pass->applies && bytes > target->cache_bytes / 8 && bytes <= target->cache_bytes / 2;
}

static void bind_constants(tw_prelude *prelude, const tw_pass *pass, const tw_normal_cover *cover) {
    const tw_normal_instance *instance = cover->instance;
    const struct {
        const char *name;
        int value;
    } constants[] = {
        {"VARIANT", pass->of.variant},
        {"STATE_WORDS", pass->of.state_words},
        {"FOLDS", pass->folds},
        {"MERGES", pass->merges},
        {"MERGES_OWN", pass->merges_own},
        {"IS_SPLIT", pass->splits > 0},
        {"READS_EARLY", pass->reads_early},
        {"YIELDS_CACHE", yields_cache(pass, prelude->program->target)},
        {"APPLIES", pass->applies},
        {"GIVES_GRADIENTS", pass->gives_gradients},
        {"ACCUMULATES", pass->accumulators > 0},
        {"WEIGHS_ELEMENTS", pass->weighing == TW_WEIGHS_ELEMENTS},
        {"WEIGHS_PARTS", pass->weighing == TW_WEIGHS_PARTS && pass->merges},
        {"WEIGHS_TOTALS", pass->weighing == TW_WEIGHS_TOTALS},
        {"IN_ROWS", instance->in_rows},
        {"DOWN", instance->down},
        {"VECTOR", cover->vector},
        {"UNROLL", cover->unroll},
        {"HOLD", instance->hold},
        {"LOADS_EARLY", cover->loads_early},
        {"HELD_DTYPE", cover->held_dtype},
        {"SCALE_THREADS", cover->scale_threads},
        {"SCALE_VECTORS", cover->scale_vectors},
    };
    for (int i = 0; i < TW_COUNT(constants); i++) tw_bind_constant(prelude, constants[i].name, constants[i].value);
}

static void bind_reals(tw_prelude *prelude, const tw_pass *pass) {
    const tw_normalization *of = &pass->of;
    tw_bind_real(prelude, "per_element", 1 / (double)tw_max(pass->count, 1));
    tw_bind_real(prelude, "epsilon", of->epsilon);
    tw_bind_real(prelude, "momentum", of->momentum);
    tw_bind_real(prelude, "least_size", TW_LEAST_SCALED_SIZE);
    tw_bind_real(prelude, "scale_per_size", 1 / tw_dtype_get(of->arrays[TW_OUT].dtype)->largest);
}

/* The held steps come last, so that their number does not show in the source. */
static void reserve_shared(tw_prelude *prelude, const tw_pass *pass, const tw_normal_cover *cover) {
    const tw_normal_instance *instance = cover->instance;
    const int threads = instance->threads, down = instance->down, across = threads / down;
    const int lines = instance->in_rows ? 1 : cover->vector, wave = prelude->program->target->wave_size;
    const int table = tw_join_table_bytes(&pass->of, threads, lines, down, instance->in_rows ? 1 : across, wave);
    const int gradient_table = tw_join_table_bytes(&pass->of, threads, cover->vector, across, down, wave);
    const int inbox = instance->cluster > 1 ? 16 + 16 * instance->cluster * lines * across : 0;
    tw_bind_constant(prelude, "TABLE", tw_reserve_shared(prelude, pass->folds || pass->merges_own ? table : 0, 16));
    tw_bind_constant(prelude, "GRADIENT_TABLE",
                     tw_reserve_shared(prelude, pass->accumulators ? gradient_table : 0, 16));
    tw_bind_constant(prelude, "INBOX", tw_reserve_shared(prelude, inbox, 16));
    tw_bind_constant(prelude, "SIZES", tw_reserve_shared(prelude, 4 * threads / wave, 16));
    tw_bind_constant(prelude, "HELD", tw_reserve_shared(prelude, (int)cover->held_bytes, 16));
}

tw_status tw_normal_launch(const tw_task *task, const tw_pass *pass, const tw_normal_cover *cover,
                           tw_program *program) {
    const tw_normal_instance *instance = cover->instance;
    const tw_normalization *of = &pass->of;
    tw_arena *arena = program->arena;
    tw_kernel_spec kernel = {.name = of->rule->name,
                             .file = of->rule->file,
                             .threads = instance->threads,
                             .cluster = instance->cluster,
                             .blocks_per_sm = cover->blocks_per_sm,
                             .overlaps_predecessor = true,
                             .reads_early = pass->reads_early};
    binding b = {.task = task, .pass = pass, .in_rows = instance->in_rows};
    tw_prelude *prelude = &b.prelude;
    tw_prelude_open(prelude, program, &kernel);
    bind_constants(prelude, pass, cover);
    bind_reals(prelude, pass);
    bind_arrays(&b, cover);
    reserve_shared(prelude, pass, cover);

    /* The last step and the last tile overhang further than the prelude allows for. */
    prelude->has_wide_index |=
        tw_max(tw_list_volume(of, &pass->lines, NULL), tw_list_volume(of, &pass->depth, NULL)) >= INT32_MAX / 4;
    const int lines_of_tile = instance->threads / instance->down * (instance->in_rows ? 1 : cover->vector);
    tw_term tiles =
        tw_term_ceil_div(arena, volume_term(task, of, &pass->lines), tw_term_argument(arena, lines_of_tile));
    tw_bind_slot(prelude, "tiles", TW_SLOT_DIVISOR32, tiles);
    tw_bind_slot(prelude, "steps", prelude->has_wide_index ? TW_SLOT_I64 : TW_SLOT_I32,
                 tw_term_argument(arena, cover->steps));
    tw_bind_slot(prelude, "shares", TW_SLOT_I32, tw_term_argument(arena, cover->shares));
    tw_bind_slot(prelude, "rounds", TW_SLOT_I32, tw_term_argument(arena, cover->rounds));
    return tw_prelude_close(prelude, pass->accumulators
                                         ? tw_term_argument(arena, pass->accumulators)
                                         : tw_term_mul(arena, tiles, tw_term_argument(arena, cover->shares)));
}
