/* The instances of kernels/reduce.c, their costs, and the one or two launches that each makes. */
#include "core/integer.h"
#include "jit/prelude.h"
#include "ops/reduce/reduce.h"

#include <math.h>

enum { THREADS = 256, MOST_STATE_BYTES = 64 /* of a thread */ };

typedef struct instance {
    const char *name, *split_name; /* the second is NULL if a block always takes the whole depth */
    bool lanes_go_down;
    int down, unroll, repeats;
} instance;

static const instance instances[] = {
    {"rows_2", NULL, true, 2, 1, 8},
    {"rows_4", NULL, true, 4, 1, 8},
    {"rows_8", NULL, true, 8, 1, 8},
    {"rows_8x4", NULL, true, 8, 4, 2},
    {"rows_32x4", NULL, true, 32, 4, 2},
    {"rows_256x2", NULL, true, 256, 2, 2},
    {"rows_256x8", "rows_256x8_split", true, 256, 8, 1},
    {"columns_1x8", NULL, false, 1, 8, 1},
    {"columns_8x8", "columns_8x8_split", false, 8, 8, 1},
    {"columns_32x8", "columns_32x8_split", false, 32, 8, 1},
    {"columns_128x8", "columns_128x8_split", false, 128, 8, 1},
};

/* ---- One launch ---- */

typedef struct level {
    const tw_reduce *reduce;
    bool is_first, is_last;
    tw_access values, positions;         /* (output, depth) */
    tw_access out_values, out_positions; /* (split, output) */
    int64_t outputs, depth;
    int vectors[2];  /* of `values`, by axis */
    int64_t runs[2]; /* the elements that are neighbours in memory, by axis; 1 unless it is the innermost */
} level;

/* How an instance covers a level. */
typedef struct cover {
    int vector, unroll, repeats, blocks_per_sm;
    int64_t tiles, steps;
} cover;

static int bytes_of(tw_dtype dtype) { return (int)tw_dtype_size(dtype); }

static int position_bytes(const tw_reduce *reduce) {
    return !reduce->rule->finds_position ? 0 : reduce->depth < INT32_MAX / 2 ? 4 : 8;
}

static int state_bytes(const tw_reduce *reduce) {
    return position_bytes(reduce) ? 2 * (int)tw_max(bytes_of(reduce->number), position_bytes(reduce))
                                  : bytes_of(reduce->number);
}

static cover cover_of(const instance *row, const level *l) {
    int state = state_bytes(l->reduce), most_states = MOST_STATE_BYTES / state;
    cover c = {.vector = l->vectors[row->lanes_go_down], .unroll = row->unroll, .repeats = row->repeats};
    if (!row->lanes_go_down) c.vector = (int)tw_min(c.vector, most_states);
    int across = row->lanes_go_down ? 1 : c.vector;
    c.repeats = (int)tw_min(c.repeats, most_states / across);
    if (c.vector * bytes_of(l->values.dtype) <= 4 && c.unroll > 2 && state == 4)
        c.unroll *= 2; /* more bytes in flight */
    if (!l->is_first && position_bytes(l->reduce)) c.unroll = (int)tw_min(c.unroll, 4);
    c.blocks_per_sm = state * c.repeats * across <= (state == 4 ? 32 : 8) ? 4 : 2;
    c.tiles = tw_ceil_div(l->outputs, (int64_t)THREADS / row->down * c.repeats * across);
    c.steps = tw_ceil_div(l->depth, (int64_t)row->down * c.unroll * c.vector / across);
    return c;
}

static level first_level(const tw_task *task) {
    const tw_reduce *reduce = task->detail;
    const tw_axes *lists[] = {&reduce->kept, &reduce->reduced};
    level l = {.reduce = reduce, .is_first = true, .is_last = true, .outputs = reduce->outputs, .depth = reduce->depth};
    l.values = tw_axes_access(task->arena, task, TW_INPUT, &reduce->kept, &reduce->reduced);
    l.values.view = tw_merge(tw_merge(l.values.view, 0, reduce->kept.count), 1, reduce->reduced.count);
    l.out_values = tw_axes_access(task->arena, task, TW_OUTPUT, &reduce->kept, NULL);
    l.out_values.view = tw_merge(tw_merge(l.out_values.view, 0, reduce->kept.count), 0, 0);
    l.out_positions = l.out_values;
    for (int axis = 0; axis < 2; axis++) {
        const tw_axis *inner = &lists[axis]->items[lists[axis]->count - 1],
                      *other = &lists[!axis]->items[lists[!axis]->count - 1];
        l.vectors[axis] = tw_access_vector(&l.values, axis);
        l.runs[axis] =
            tw_stride_rank(inner->strides[TW_INPUT]) <= tw_stride_rank(other->strides[TW_INPUT]) ? inner->extent : 1;
    }
    return l;
}

/* The level that folds the first one's partial results, which lie as (split, output). Without their accesses. */
static level second_level(const level *first, int64_t splits) {
    level l = {.reduce = first->reduce,
               .is_last = true,
               .values.dtype = first->reduce->number,
               .outputs = first->outputs,
               .depth = splits};
    int axis = l.outputs == 1, widest = (int)tw_max(bytes_of(l.values.dtype), position_bytes(l.reduce));
    l.runs[axis] = axis ? splits : l.outputs;
    l.vectors[axis] = (int)tw_power_of_two_factor(l.runs[axis], 16 / widest);
    l.runs[!axis] = l.vectors[!axis] = 1;
    return l;
}

static void bind_rule(tw_prelude *prelude, const level *l) {
    const tw_reduce *reduce = l->reduce;
    tw_bind_constant(prelude, "IS_FIRST", l->is_first);
    tw_bind_constant(prelude, "IS_LAST", l->is_last);
    tw_bind_constant(prelude, "MAP", l->is_first ? reduce->rule->map : TW_AS_IS);
    tw_bind_constant(prelude, "FOLD", reduce->rule->fold);
    tw_bind_constant(prelude, "FINISH", l->is_last ? reduce->rule->finish : TW_NO_FINISH);
    tw_bind_constant(prelude, "FOLDS_INTEGERS", reduce->number == TW_I64);
    tw_bind_constant(prelude, "POSITION_BYTES", position_bytes(reduce));
    tw_bind_constant(prelude, "STATE_BYTES", state_bytes(reduce));
    tw_bind_real(prelude, "count", (double)reduce->depth);
}

/* Returns the elements that one store to each of the outputs may take, up to `vector`. */
static int bind_views(tw_prelude *prelude, const level *l, int vector) {
    bool has_positions = position_bytes(l->reduce) > 0;
    tw_bind_view(prelude, "X", &l->values);
    if (has_positions && !l->is_first) tw_bind_view(prelude, "X_POSITIONS", &l->positions);
    if (has_positions) {
        tw_bind_view(prelude, "OUT_POSITIONS", &l->out_positions);
        vector = (int)tw_min(vector, tw_access_vector(&l->out_positions, 1));
    }
    if (has_positions && l->is_last) return vector;
    tw_bind_view(prelude, "OUT", &l->out_values);
    return (int)tw_min(vector, tw_access_vector(&l->out_values, 1));
}

static tw_status add_launch(tw_program *program, const instance *row, const level *l, int64_t splits) {
    cover c = cover_of(row, l);
    int across = row->lanes_go_down ? 1 : c.vector;
    tw_kernel_spec kernel = {.name = "reduce",
                             .file = "reduce.c",
                             .threads = THREADS,
                             .blocks_per_sm = c.blocks_per_sm,
                             .overlaps_predecessor = true,
                             .sum = l->reduce->number == TW_F32 ? TW_F32 : TW_F64};
    tw_prelude prelude;
    tw_prelude_open(&prelude, program, &kernel);
    bind_rule(&prelude, l);
    tw_bind_constant(&prelude, "OUT_VECTOR", bind_views(&prelude, l, across));
    tw_bind_constant(&prelude, "LANES_GO_DOWN", row->lanes_go_down);
    tw_bind_constant(&prelude, "DOWN", row->down);
    tw_bind_constant(&prelude, "UNROLL", c.unroll);
    tw_bind_constant(&prelude, "REPEATS", c.repeats);
    tw_bind_constant(&prelude, "VECTOR", c.vector);

    /* The last step and the last tile overhang further than the prelude allows for. */
    prelude.has_wide_index |= tw_max(l->outputs, l->depth) >= INT32_MAX / 2;
    tw_bind_slot(&prelude, "tiles", TW_SLOT_DIVISOR32, tw_term_argument(program->arena, c.tiles));
    tw_bind_slot(&prelude, "splits", TW_SLOT_I32, tw_term_argument(program->arena, splits));
    tw_bind_slot(&prelude, "steps", prelude.has_wide_index ? TW_SLOT_I64 : TW_SLOT_I32,
                 tw_term_argument(program->arena, c.steps));

    int leaders = row->lanes_go_down ? THREADS / (int)tw_min(row->down, program->target->wave_size) : THREADS;
    if (row->down > 1) tw_reserve_shared(&prelude, leaders * c.repeats * across * state_bytes(l->reduce), 16);
    return tw_prelude_close(&prelude, tw_term_argument(program->arena, c.tiles * splits));
}

/* ---- Costs: memory's time for the bytes, or that of the round trips that each block waits for ---- */

static const double share_of_peak = 0.96;
static const double load_seconds = 0.02e-6, comparison_seconds = 0.02e-6;

static double level_seconds(const instance *row, const level *l, int64_t splits, const tw_target *target) {
    cover c = cover_of(row, l);
    double element = bytes_of(l->values.dtype), blocks = (double)(c.tiles * splits);
    double bytes = (double)l->outputs * ((double)l->depth * element + (double)splits * state_bytes(l->reduce));

    /* Memory serves whole sectors, and likes long bursts. Short lines that follow each other still fill them. */
    int axis = row->lanes_go_down;
    double lanes = axis ? row->down : THREADS / row->down,
           line = fmin(lanes * c.vector, (double)l->runs[axis]) * element;
    bool takes_whole_runs =
        l->runs[axis] > 1 && fmax(lanes * c.vector, axis ? 64 / element : 0) >= (double)l->runs[axis];
    double waste = takes_whole_runs ? 1 : fmax(1, 32 / line) * (1 + 8 / fmax(line, 32));
    double memory = bytes * waste / (share_of_peak * target->memory_bytes_per_second);

    double trip_seconds =
        target->costs->latency_seconds +
        c.unroll * c.repeats * (load_seconds + (position_bytes(l->reduce) ? c.vector * comparison_seconds : 0));
    double trips = ceil(blocks / (c.blocks_per_sm * target->sms)) *
                   (ceil((double)c.steps / (double)splits) + 0.1 * log2(2.0 * row->down));
    return target->costs->launch_seconds + fmax(memory, trips * trip_seconds) +
           0.1 * fmin(memory, trips * trip_seconds);
}

static const instance *cheapest_whole(const level *l, const tw_target *target, double *seconds) {
    const instance *best = instances;
    *seconds = INFINITY;
    for (const instance *row = instances; row < instances + TW_COUNT(instances); row++) {
        double cost = level_seconds(row, l, 1, target);
        if (cost < *seconds) best = row, *seconds = cost;
    }
    return best;
}

static int64_t partial_bytes(const level *l, int64_t splits, int bytes) {
    return tw_round_up(splits * l->outputs * bytes, 256);
}

/* Enough splits to fill the device once. */
static tw_choice split_choice(const instance *row, const level *first, const tw_target *target) {
    cover c = cover_of(row, first);
    int64_t splits = tw_min(c.steps, (int64_t)c.blocks_per_sm * target->sms / tw_max(c.tiles, 1));
    tw_choice choice = {.name = row->split_name, .instance = row, .variant = splits};
    if (splits < 2) {
        choice.refusal = c.steps < 2 ? "the depth is too short to split" : "the outputs alone fill the device";
        return choice;
    }
    level second = second_level(first, splits);
    cheapest_whole(&second, target, &choice.seconds);
    choice.seconds += level_seconds(row, first, splits, target);
    choice.workspace_bytes = (size_t)(partial_bytes(first, splits, bytes_of(first->reduce->number)) +
                                      partial_bytes(first, splits, position_bytes(first->reduce)));
    return choice;
}

int tw_reduce_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    (void)variables;
    level first = first_level(task);
    int count = 0;
    for (const instance *row = instances; row < instances + TW_COUNT(instances); row++) {
        choices[count++] = (tw_choice){
            .name = row->name, .seconds = level_seconds(row, &first, 1, target), .instance = row, .variant = 1};
        if (row->split_name) choices[count++] = split_choice(row, &first, target);
    }
    return count;
}

/* Has the first level write to the workspace what the second reads. */
static void connect(tw_program *program, int64_t outputs, int64_t splits, tw_dtype dtype, tw_access *written,
                    tw_access *read) {
    tw_tensor partials = tw_tensor_packed(dtype, 2, (int64_t[]){splits, outputs});
    *read = *written = (tw_access){tw_tensor_view(program->arena, &partials, NULL), dtype,
                                   tw_reserve_workspace(program, splits * outputs * bytes_of(dtype)), 256};
    read->view = tw_reorder(written->view, (int[]){1, 0});
}

tw_status tw_reduce_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    level first = first_level(task);
    int64_t splits = choice->variant;
    if (first.outputs == 0) return TW_OK;
    if (splits == 1) return add_launch(program, choice->instance, &first, 1);

    level second = second_level(&first, splits);
    second.out_values = second.out_positions = first.out_values;
    first.is_last = false;
    connect(program, first.outputs, splits, first.reduce->number, &first.out_values, &second.values);
    if (position_bytes(first.reduce))
        connect(program, first.outputs, splits, position_bytes(first.reduce) == 4 ? TW_I32 : TW_I64,
                &first.out_positions, &second.positions);
    double seconds;
    TW_TRY(add_launch(program, choice->instance, &first, splits));
    return add_launch(program, cheapest_whole(&second, program->target, &seconds), &second, 1);
}
