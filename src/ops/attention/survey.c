/* The launches that survey a mask: kernels/attention/survey.h. */
#include "core/integer.h"
#include "ops/attention/gpu.h"

enum { CELL = 16, BOUNDS = 3, THREADS = 256 };
enum { FEWEST_ENTRIES = 1 << 15, FEWEST_KEYS = 2048 }; /* below both, its launches take longer than they save */
static const double most_cells = 1 << 26;

static bool varies_along(const tw_attention *attention, int axis) {
    const tw_tensor *mask = &attention->tensors[TW_ATTENTION_MASK];
    return mask->strides[axis] != 0 && mask->extents[axis] > 1;
}

enum { SEQUENCE, HEAD, QUERY };

/* The extents of CELLS. Where the mask repeats, one stands for all. */
static void count_cells(const tw_attention *attention, tw_term extents[3]) {
    tw_arena *arena = attention->task->arena;
    tw_term one = tw_term_constant(arena, 1), cell = tw_term_constant(arena, CELL);
    extents[0] = varies_along(attention, SEQUENCE) ? attention->sequences : one;
    extents[1] = varies_along(attention, QUERY) ? tw_term_ceil_div(arena, attention->q_length, cell) : one;
    extents[1] = tw_term_max(arena, extents[1], one);
    extents[2] = tw_term_ceil_div(arena, attention->kv_length, cell);
}

bool tw_attention_surveys(const tw_attention *attention) {
    if (!tw_attention_has(attention, TW_ATTENTION_MASK) || tw_attention_has(attention, TW_ATTENTION_DMASK))
        return false;
    const double queries = (double)tw_term_planned(attention->q_length),
                 keys = (double)tw_term_planned(attention->kv_length);
    const double rows = (varies_along(attention, SEQUENCE) ? (double)tw_term_planned(attention->sequences) : 1) *
                        (varies_along(attention, QUERY) ? queries / CELL + 1 : 1);
    return !varies_along(attention, HEAD) && (queries * keys >= FEWEST_ENTRIES || keys >= FEWEST_KEYS) &&
           rows * (keys / CELL + 1) <= most_cells;
}

tw_attention_survey tw_attention_reserve_survey(const tw_attention *attention, tw_program *program) {
    tw_attention_survey it = {0};
    if (!tw_attention_surveys(attention)) return it;
    tw_term extents[3], bounds = tw_term_constant(program->arena, BOUNDS);
    count_cells(attention, extents);
    it.cells = tw_attention_workspace(program, TW_I32, 3, extents);
    it.hull = it.hulls = tw_attention_workspace(program, TW_I32, 3, (tw_term[]){extents[0], extents[1], bounds});
    it.hull.view = tw_freeze(it.hull.view, 1, tw_term_constant(program->arena, 0));
    if (tw_term_planned(extents[1]) > 1)
        it.hull = tw_attention_workspace(program, TW_I32, 2, (tw_term[]){extents[0], bounds});
    return it;
}

tw_status tw_attention_lower_survey(const tw_attention *attention, const tw_attention_survey *it, tw_program *program) {
    if (!it->cells.view) return TW_OK;
    tw_arena *arena = program->arena;
    tw_term sequences = tw_extent(it->cells.view, 0), bands = tw_extent(it->cells.view, 1);
    tw_access mask = tw_attention_access(attention, TW_ATTENTION_MASK);
    mask.view = tw_freeze(mask.view, HEAD, tw_term_constant(arena, 0));
    tw_prelude prelude;
    tw_prelude_open(
        &prelude, program,
        &(tw_kernel_spec){"attention_survey", "attention_survey.c", .threads = THREADS, .overlaps_predecessor = true});
    tw_bind_constant(&prelude, "TW_OWN_SHARED", tw_reserve_shared(&prelude, THREADS, 16));
    tw_bind_constant(&prelude, "QUERIES_ARE_ALIKE", !varies_along(attention, QUERY));
    tw_bind_slot(&prelude, "bands", TW_SLOT_I32, bands);
    tw_bind_slot(&prelude, "q_length", TW_SLOT_I32, attention->q_length);
    tw_bind_slot(&prelude, "kv_length", TW_SLOT_I32, attention->kv_length);
    tw_bind_view(&prelude, "MASK", &mask);
    tw_bind_view(&prelude, "CELLS", &it->cells);
    tw_bind_view(&prelude, "HULLS", &it->hulls);
    TW_TRY(tw_prelude_close(&prelude, tw_term_mul(arena, sequences, bands)));
    if (tw_term_planned(bands) == 1) return TW_OK;

    tw_prelude_open(&prelude, program,
                    &(tw_kernel_spec){"attention_hull", "attention_hull.c",
                                      .threads = BOUNDS * program->target->wave_size, .overlaps_predecessor = true});
    tw_bind_slot(&prelude, "bands", TW_SLOT_I32, bands);
    tw_bind_view(&prelude, "HULLS", &it->hulls);
    tw_bind_view(&prelude, "HULL", &it->hull);
    return tw_prelude_close(&prelude, sequences);
}

static const tw_view *repeated(tw_arena *arena, const tw_view *view, int axis, tw_term extent) {
    return tw_insert(tw_freeze(view, axis, tw_term_constant(arena, 0)), axis, extent);
}

void tw_attention_bind_survey(tw_prelude *prelude, const tw_attention *attention, const tw_attention_survey *it) {
    tw_access cells = it->cells, hull = it->hull;
    tw_bind_constant(prelude, "IS_SURVEYED", cells.view != NULL);
    if (!cells.view) {
        cells = hull = tw_attention_nothing(prelude->arena);
    } else {
        if (!varies_along(attention, QUERY)) cells.view = repeated(prelude->arena, cells.view, 1, attention->q_length);
        if (!varies_along(attention, SEQUENCE)) {
            cells.view = repeated(prelude->arena, cells.view, 0, attention->sequences);
            hull.view = repeated(prelude->arena, hull.view, 0, attention->sequences);
        }
        hull.view = tw_merge(hull.view, 0, 2);
    }
    tw_bind_view(prelude, "CELLS", &cells);
    tw_bind_view(prelude, "HULL", &hull);
}
