/* The passes of a normalization on the CPU. Work is cut by the sizes alone, so the threads do not change a result. */
#include "core/integer.h"
#include "cpu/threads.h"
#include "ops/normalize/worker.h"

#include <string.h>

enum {
    LEAST_WORK = 1 << 14, /* elements that are worth a worker */
    LEAST_PART = 768,     /* and of a line, that are worth a state in memory */
    ENOUGH_WORKERS = 64,
    MANY_LINES = 8, /* a split row is read twice, so that many rows are split only for a large gain */
    BATCH_PARTS = 256,
};

/* ---- States ---- */

static void leave_state(const tw_spot *at, const tw_array *array, const tw_state *state) {
    memcpy(tw_address_of(at, array), state, (size_t)tw_state_bytes(at->normalization));
}

static void clear_states(const tw_pass_run *r, float *const *states, int64_t count) {
    const tw_state none = r->rule->nothing;
    for (int word = 0; word < 3; word++)
        for (int64_t i = 0; i < tw_round_up(count, TW_WIDEST_LANES); i++) states[word][i] = none.words[word];
}

/* Between a worker's states and an array of them, a run of the innermost axis at a time. */
static void move_states(tw_worker *w, tw_spot line, const tw_array *array, bool leaves) {
    const tw_pass *pass = w->run->pass;
    const int inner = pass->lines.count ? pass->lines.axes[pass->lines.count - 1] : TW_PART_AXIS;
    float *const base = (float *)tw_address_of(&(tw_spot){&pass->of, line.call, {0}}, array);
    for (int64_t i = 0; i < w->lines; tw_advance(&line, &pass->lines)) {
        const int64_t run = tw_min(w->lines - i, tw_max(pass->of.extents[inner] - line.index[inner], 1));
        float *first = base + line.index[TW_PART_AXIS] * array->strides[TW_PART_AXIS];
        for (const int *axis = pass->lines.axes; axis < pass->lines.axes + pass->lines.count; axis++)
            first += line.index[*axis] * array->strides[*axis];
        for (int word = 0; word < pass->of.state_words; word++) {
            float *own = w->tile.states[word] + i, *kept = first + word;
            for (int64_t j = 0; j < run && leaves; j++) kept[j * array->strides[inner]] = own[j];
            for (int64_t j = 0; j < run && !leaves; j++) own[j] = kept[j * array->strides[inner]];
        }
        i += run, line.index[inner] += run - 1;
    }
}

/* Between the fold and the apply: each line's state goes to its part, is concluded, or comes from its total. */
static void settle_states(tw_worker *w, tw_spot line) {
    const tw_pass *pass = w->run->pass;
    float *const *states = w->tile.states;
    if (pass->folds && pass->splits) move_states(w, line, &pass->parts, true);
    if (!pass->folds && pass->totals.dtype) move_states(w, line, &pass->totals, false);
    for (int64_t i = 0; pass->folds && !pass->splits && i < w->lines; i++, tw_advance(&line, &pass->lines)) {
        tw_state state = {{states[0][i], states[1][i], states[2][i]}};
        pass->of.rule->conclude(pass, &line, &state);
        for (int word = 0; word < 3; word++) states[word][i] = state.words[word];
    }
}

static void leave_sums(const tw_worker *w, float *const *sums, int64_t chunk) {
    const tw_pass_run *r = w->run;
    tw_spot at = {&r->pass->of, r->call, .index[TW_PART_AXIS] = chunk};
    for (int64_t step = 0; step < r->steps; step++) {
        const int64_t first = step * tw_round_up(r->tiling->depth.piece, TW_WIDEST_LANES);
        const int64_t end = first + tw_find_piece(&r->pass->of, &r->tiling->depth, r->depth, step, at.index);
        for (int64_t i = first; i < end; i++, tw_advance(&at, &r->pass->depth))
            leave_state(&at, &r->pass->parts, &(tw_state){{sums[0][i], sums[1][i]}});
    }
}

/* ---- Passes ---- */

/* An item is a chunk of the tiles, and one of the splits of their steps. */
static void pass_over_tiles(void *context, int64_t item, int number) {
    const tw_pass_run *r = context;
    const tw_normal_job *j = r->job;
    const tw_pass *pass = r->pass;
    const int64_t splits = tw_max(pass->splits, 1), chunk = item / splits, split = item % splits;
    const int64_t first_step = r->steps * split / splits, end_step = r->steps * (split + 1) / splits;
    tw_worker w;
    tw_open_worker(&w, r, number);
    float *sums[3];
    for (int word = 0; word < 3; word++) {
        w.tile.states[word] = w.scratch + j->plane_count * j->plane_floats + word * (j->line_floats + j->sum_floats);
        sums[word] = w.tile.states[word] + j->line_floats;
    }
    if (pass->accumulators) clear_states(r, sums, j->sum_floats);

    for (int64_t tile = r->tiles * chunk / r->chunks; tile < r->tiles * (chunk + 1) / r->chunks; tile++) {
        tw_enter_tile(&w, tile, split);
        const tw_spot first_line = w.corner;
        if (first_step == end_step || !pass->folds) clear_states(r, w.tile.states, w.lines);
        for (int64_t step = first_step; pass->folds && step < end_step; step++) {
            tw_read_step(&w, step, false, false);
            w.tile.is_first = step == first_step;
            r->rule->fold(&w.tile);
        }
        settle_states(&w, first_line);
        for (int64_t step = first_step; pass->applies && step < end_step; step++) {
            for (int word = 0; word < 2 && pass->accumulators; word++)
                w.tile.sums[word] = sums[word] + step * tw_round_up(r->tiling->depth.piece, TW_WIDEST_LANES);
            tw_read_step(&w, step, pass->folds, true);
            w.tile.is_first = step == first_step;
            tw_apply_step(&w);
        }
    }
    if (pass->accumulators) leave_sums(&w, sums, chunk);
}

/* Parts on their way to being merged, a word of each to a row. */
typedef struct batch {
    float words[3][BATCH_PARTS + TW_WIDEST_LANES];
    int64_t count;
} batch;

/* Leaves the total as the only part. */
static tw_state merge_batch(const tw_pass_run *r, batch *b) {
    clear_states(r, (float *[]){b->words[0] + b->count, b->words[1] + b->count, b->words[2] + b->count}, 1);
    const tw_state total = r->rule->merge((float *[]){b->words[0], b->words[1], b->words[2]}, b->count);
    for (int word = 0; word < 3; word++) b->words[word][0] = total.words[word];
    b->count = 1;
    return total;
}

static void add_parts(const tw_pass_run *r, batch *b, const float *first, int64_t count, int64_t stride, float weight) {
    const int words = r->pass->of.state_words;
    for (int64_t i = 0; i < count; i++, b->count++) {
        if (b->count == BATCH_PARTS) merge_batch(r, b);
        for (int word = 0; word < 3; word++)
            b->words[word][b->count] = word < words ? first[i * stride + word] * weight : 0;
    }
}

static void merge_parts(void *context, int64_t chunk, int number) {
    (void)number;
    const tw_pass_run *r = context;
    const tw_pass *pass = r->pass;
    const tw_pieces each_line = {&pass->lines, 1, 1, 0};
    const bool weighs = pass->weighing == TW_WEIGHS_PARTS;
    const int64_t stride = pass->parts.strides[TW_PART_AXIS];

    /* The parts of a group's channels follow each other. */
    uint32_t outer = tw_axes_in(&pass->depth) & ~(1U << TW_PART_AXIS);
    int64_t run = pass->of.extents[TW_PART_AXIS];
    for (int i = pass->depth.count - 1; i >= 0 && !weighs; i--) {
        const int axis = pass->depth.axes[i];
        if (!(outer >> axis & 1) || pass->parts.strides[axis] != run * stride || (axis == 0 && pass->of.has_range))
            continue;
        outer &= ~(1U << axis), run *= pass->of.extents[axis];
    }
    for (int64_t line = r->lines * chunk / r->chunks; line < r->lines * (chunk + 1) / r->chunks; line++) {
        tw_spot at = {&pass->of, r->call, {0}};
        tw_find_piece(&pass->of, &each_line, r->lines, line, at.index);
        batch b;
        b.count = 0;
        for (bool more = r->depth > 0; more; more = tw_next_spot(&at, outer))
            add_parts(r, &b, (const float *)tw_address_of(&at, &pass->parts), run, stride,
                      weighs ? (float)tw_read_at(&at, TW_WEIGHT, 1) : 1);
        tw_state total = merge_batch(r, &b);
        pass->of.rule->conclude(pass, &at, &total);
        if (pass->totals.dtype) leave_state(&at, &pass->totals, &total);
    }
}

static int64_t workers_for(int64_t elements) { return tw_max(1, tw_min(elements / LEAST_WORK, ENOUGH_WORKERS)); }

static void run_job(const void *state, const tw_call *call) {
    const tw_normal_job *j = state;
    for (int i = 0; i < j->passes.count; i++) {
        const tw_pass *pass = &j->passes.items[i];
        tw_pass_run r = {j,
                         pass,
                         &j->tilings[i],
                         call,
                         pass->of.rule->cpu(),
                         .lines = tw_list_volume(&pass->of, &pass->lines, call->variables),
                         .depth = tw_list_volume(&pass->of, &pass->depth, call->variables)};
        if (pass->merges) {
            r.chunks = tw_min(r.lines, workers_for(16 * r.lines * r.depth));
            tw_cpu_parallel_for(r.chunks, j->workers, merge_parts, &r);
            continue;
        }
        r.tiles = tw_piece_count(&r.tiling->lines, r.lines), r.steps = tw_piece_count(&r.tiling->depth, r.depth);
        r.chunks = pass->accumulators ? pass->accumulators : tw_min(r.tiles, workers_for(r.lines * r.depth));
        tw_cpu_parallel_for(r.chunks * tw_max(pass->splits, 1), j->workers, pass_over_tiles, &r);
    }
}

/* ---- Planning ---- */

static int64_t splits_for(const tw_pass *pass) {
    const tw_tiling t = tw_tiling_of(pass);
    const int64_t lines = tw_list_volume(&pass->of, &pass->lines, NULL);
    const int64_t depth = tw_list_volume(&pass->of, &pass->depth, NULL);
    if (pass->of.is_batch_invariant) return 1;
    const int64_t wanted = workers_for(lines * depth) / tw_max(tw_piece_count(&t.lines, lines), 1);
    return tw_max(1, tw_min(tw_min(wanted, depth / LEAST_PART), tw_piece_count(&t.depth, depth)));
}

static tw_way way_for(const tw_normalization *of) {
    const tw_pass whole = tw_main_pass(of, false), split = tw_main_pass(of, true), gradients = tw_gradient_pass(of);
    const int64_t lines = tw_list_volume(of, &whole.lines, NULL), depth = tw_list_volume(of, &whole.depth, NULL);
    const bool has_members = split.lines.count > whole.lines.count;
    const bool must_split = has_members && (!tw_lies_in_rows(&split) || tw_has_array(of, TW_DWEIGHT));
    tw_way way = {.gradient_splits = splits_for(&gradients)};
    if (must_split || splits_for(&whole) > (tw_lies_in_rows(&whole) && lines >= MANY_LINES ? MANY_LINES : 1))
        way.splits = splits_for(&split);
    else if (tw_may_accumulate(of) && tw_lies_in_rows(&whole) && lines >= 32)
        way.accumulators = tw_max(1, tw_min(workers_for(lines * depth), tw_max(lines / 256, 4)));
    return way;
}

static void describe_expression(tw_normal_job *j, const tw_normalization *of, const tw_array_expression *arrays,
                                tw_cpu_expression *expression) {
    expression->program = arrays->program;
    for (int i = 0; arrays->program && i < of->operand_count; i++)
        if (arrays->operands[i].dtype) expression->tensors[i] = &j->stand_ins[i], expression->tensor_count++;
}

tw_status tw_normalize_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *cpu_job) {
    const tw_normalization *of = task->detail;
    tw_normal_job *j = TW_NEW(task->arena, tw_normal_job, 1);
    if (!j) return task->arena->status;
    const tw_way way = way_for(of);
    tw_find_passes(of, way, &j->passes);
    for (int i = 0; i < j->passes.count; i++) {
        const tw_pass *pass = &j->passes.items[i];
        if (pass->merges) continue;
        const tw_tiling *t = &j->tilings[i];
        j->tilings[i] = tw_tiling_of(pass);
        j->plane_floats = tw_max(j->plane_floats, t->rows * t->pitch + TW_WIDEST_LANES);
        j->line_floats = tw_max(j->line_floats, tw_round_up(t->lines.piece, TW_WIDEST_LANES));
        if (pass->accumulators)
            j->sum_floats = tw_piece_count(&t->depth, tw_list_volume(of, &pass->depth, NULL)) *
                            tw_round_up(t->depth.piece, TW_WIDEST_LANES);
    }
    for (int array = 0; array <= TW_VARIANCE; array++)
        if (tw_has_array(of, array)) j->planes[array] = j->plane_count++;
    describe_expression(j, of, &of->prologue, &j->prologue);
    describe_expression(j, of, &of->epilogue, &j->epilogue);
    int64_t expressions = 0;
    for (const tw_cpu_expression *each = &j->prologue; each; each = each == &j->prologue ? &j->epilogue : NULL)
        if (each->program)
            expressions = tw_max(expressions, tw_expression_scratch_bytes(each, TW_F32, j->plane_floats));
    j->scratch_bytes = 4 * (j->plane_count * j->plane_floats + 3 * (j->line_floats + j->sum_floats)) + expressions;
    j->workers = (int)tw_min(max_threads, workers_for(tw_volume_of(of, ~0U, NULL)));
    *cpu_job = (tw_cpu_job){.name = way.splits ? "split" : "whole",
                            .workspace_bytes = (size_t)(j->passes.workspace_bytes + j->workers * j->scratch_bytes),
                            .state = j,
                            .run = run_job};
    return TW_OK;
}
