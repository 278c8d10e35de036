/* The passes of a normalization on the CPU. A worker widens a tile of each tensor to f32, and the rule's vector code
 * works on those. Work is cut by the sizes alone, so the threads do not change a result. */
#include "ops/normalize/cpu.h"

#include "core/integer.h"
#include "cpu/expression.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"

#include <math.h>
#include <string.h>

enum {
    LANES = TW_MAX_VECTOR_BYTES / sizeof(float),
    ROW_TILE = 4096,     /* elements, where rows are shorter */
    LONGEST_ROW = 16384, /* of a tile */
    WIDEST_COLUMNS = 256,
    COLUMN_TILE = 8192,
    CACHED = 1 << 17,     /* elements that a second reading finds in the cache */
    LEAST_WORK = 1 << 14, /* elements that are worth a worker */
    ENOUGH_WORKERS = 64,
};

/* ---- Tiles ---- */

/* A list of axes, in pieces. None crosses the end of a *run*, along which every tensor has one stride. */
typedef struct side {
    const tw_axis_list *list;
    int64_t run, piece;
} side;

typedef struct tiling {
    bool in_rows;
    side lines, depth;
    int64_t rows, pitch; /* of a plane */
} tiling;

typedef struct job {
    tw_passes passes;
    tiling tilings[TW_MOST_PASSES];
    int workers;
    int64_t plane_floats, line_floats, sum_floats, scratch_bytes;
    int planes[TW_ARRAY_COUNT], plane_count;   /* where in a worker's scratch each is */
    tw_cpu_operand stand_ins[TW_MAX_OPERANDS]; /* by which tw_cpu_evaluate asks for an operand */
    tw_cpu_expression prologue, epilogue;
} job;

static bool continues(const tw_array *array, const tw_normalization *of, int outer, int inner) {
    return !array->dtype || array->strides[outer] == array->strides[inner] * of->extents[inner];
}

static side side_of(const tw_normalization *of, const tw_axis_list *list) {
    side s = {list, list->count ? of->extents[list->axes[list->count - 1]] : 1, 0};
    for (int i = list->count - 1; i > 0; i--) {
        const int outer = list->axes[i - 1], inner = list->axes[i];
        bool is_even = true;
        for (int array = 0; array < TW_ARRAY_COUNT; array++) is_even &= continues(&of->arrays[array], of, outer, inner);
        for (int operand = 0; operand < of->operand_count; operand++) {
            is_even &= !of->prologue.program || continues(&of->prologue.operands[operand], of, outer, inner);
            is_even &= !of->epilogue.program || continues(&of->epilogue.operands[operand], of, outer, inner);
        }
        if (!is_even) break;
        s.run *= of->extents[outer];
    }
    s.run = tw_max(s.run, 1);
    return s;
}

static int64_t piece_count(const side *s, int64_t volume) {
    return volume / s->run * tw_ceil_div(s->run, s->piece) + tw_ceil_div(volume % s->run, s->piece);
}

/* Sets the piece's axes of the index, and returns its length. */
static int64_t find_piece(const tw_normalization *of, const side *s, int64_t volume, int64_t number, int64_t *index) {
    const int64_t in_run = tw_ceil_div(s->run, s->piece), along = number % in_run * s->piece;
    const int64_t first = number / in_run * s->run + along;
    int64_t rest = first;
    for (int i = s->list->count - 1; i >= 0; rest /= of->extents[s->list->axes[i--]])
        index[s->list->axes[i]] = rest % of->extents[s->list->axes[i]];
    return tw_min(s->piece, tw_min(s->run - along, volume - first));
}

static tiling tiling_of(const tw_pass *pass) {
    const tw_normalization *of = &pass->of;
    const bool has_scales = tw_has_array(of, TW_SCALES); /* a tile has all of a scale's elements */
    tiling t = {tw_lies_in_rows(pass) || has_scales, side_of(of, &pass->lines), side_of(of, &pass->depth), 0, 0};
    if (t.in_rows) {
        const int64_t depth = tw_max(tw_list_volume(of, &pass->depth, NULL), 1);
        t.depth.piece = has_scales ? t.depth.run : tw_min(t.depth.run, LONGEST_ROW);
        t.lines.piece = tw_min(ROW_TILE / tw_round_up(t.depth.piece, LANES), CACHED / depth);
        t.lines.piece = tw_max(1, tw_min(t.lines.piece, t.lines.run));
    } else {
        t.lines.piece = tw_min(t.lines.run, WIDEST_COLUMNS);
        t.depth.piece = tw_min(t.depth.run, COLUMN_TILE / tw_round_up(t.lines.piece, LANES));
    }
    t.rows = t.in_rows ? t.lines.piece : t.depth.piece;
    t.pitch = tw_round_up(t.in_rows ? t.depth.piece : t.lines.piece, LANES);
    if (t.pitch % 128 == 0 && t.rows > 1) t.pitch += LANES; /* so that a column spreads over the cache's sets */
    return t;
}

/* ---- One worker ---- */

typedef struct run {
    const job *job;
    const tw_pass *pass;
    const tiling *tiling;
    const tw_call *call;
    const tw_cpu_rule *rule;
    int64_t lines, depth, tiles, steps, chunks;
} run;

typedef struct worker {
    const run *run;
    float *scratch;
    tw_spot corner;
    int64_t lines; /* of the tile */
    tw_cpu_tile tile;
    struct {
        const void *data;
        int64_t rows, columns;
    } held[TW_ARRAY_COUNT]; /* what each plane was read from */
    const tw_array_expression *expression;
} worker;

static int64_t stride_along(const tw_array *array, const side *s) {
    return s->list->count ? array->strides[s->list->axes[s->list->count - 1]] : 0;
}

static char *address_of(const tw_spot *at, const tw_array *array) {
    char *base = array->address.buffer == TW_WORKSPACE ? at->call->workspace : at->call->buffers[array->address.buffer];
    return base + array->address.bytes + tw_offset_in(array, at->index) * (int64_t)tw_dtype_size(array->dtype);
}

static tw_matrix matrix_of(const worker *w, const tw_array *array) {
    const tiling *t = w->run->tiling;
    const int64_t across = stride_along(array, &t->lines), down = stride_along(array, &t->depth);
    return (tw_matrix){address_of(&w->corner, array), array->dtype, t->in_rows ? across : down,
                       t->in_rows ? down : across};
}

static tw_matrix own_plane(const worker *w, int array) {
    const job *j = w->run->job;
    return (tw_matrix){w->scratch + j->planes[array] * j->plane_floats, TW_F32, w->run->tiling->pitch, 1};
}

static void copy_tile(const worker *w, tw_matrix to, tw_matrix from) {
    tw_matrix_copy(w->tile.rows, w->tile.columns, to, from);
}

static bool serves_as_plane(const worker *w, tw_matrix matrix) {
    return matrix.dtype == TW_F32 && matrix.column_stride == 1 && w->tile.columns % LANES == 0 && w->tile.in_rows;
}

static void read_operand(const void *context, const tw_cpu_operand *stand_in, void *buffer, tw_dtype real) {
    const worker *w = context;
    const tw_array *array = &w->expression->operands[stand_in - w->run->job->stand_ins];
    copy_tile(w, (tw_matrix){buffer, real, w->run->tiling->pitch, 1}, matrix_of(w, array));
}

static void evaluate(worker *w, const tw_array_expression *arrays, const tw_cpu_expression *expression, int array) {
    const job *j = w->run->job;
    char *scratch = (char *)(w->scratch + j->plane_count * j->plane_floats + 3 * (j->line_floats + j->sum_floats));
    w->expression = arrays;
    tw_cpu_evaluate(expression, w->corner.call, TW_F32, own_plane(w, array).data, w->tile.rows * w->run->tiling->pitch,
                    scratch, read_operand, w);
}

/* True if the plane was filled anew. What is broadcast is widened once. */
static bool read_plane(worker *w, int array, const tw_array *source, bool must_copy) {
    const tw_matrix from = matrix_of(w, source), to = own_plane(w, array);
    tw_plane *plane = &w->tile.planes[array];
    const int64_t rows = from.row_stride || must_copy ? w->tile.rows : 1;
    const bool is_repeated = !from.column_stride && !must_copy;
    const int64_t columns = is_repeated ? 1 : w->tile.columns;
    if (!must_copy && serves_as_plane(w, from)) {
        *plane = (tw_plane){from.data, from.row_stride, false};
        return false;
    }
    *plane = (tw_plane){to.data, rows == 1 ? 0 : is_repeated ? LANES : to.row_stride, is_repeated};
    if (!must_copy && w->held[array].data == from.data && w->held[array].rows == rows &&
        w->held[array].columns == columns)
        return false;
    w->held[array].data = from.data, w->held[array].rows = rows, w->held[array].columns = columns;
    tw_matrix_copy(rows, columns, (tw_matrix){to.data, TW_F32, is_repeated ? LANES : to.row_stride, 1}, from);
    for (int64_t row = 0; is_repeated && row < rows; row++) {
        const float value = plane->data[row * LANES];
        for (int lane = 0; lane < LANES; lane++) plane->data[row * LANES + lane] = value;
    }
    return true;
}

static void read_x(worker *w, bool is_second) {
    const tw_normalization *of = &w->run->pass->of;
    const tw_array *kept = &of->arrays[TW_KEPT];
    if (is_second && w->run->steps == 1) return;
    if (!is_second || !kept->dtype) read_plane(w, TW_X, &of->arrays[TW_X], of->prologue.program || kept->dtype);
    if (of->prologue.program && !(is_second && kept->dtype)) evaluate(w, &of->prologue, &w->run->job->prologue, TW_X);
    if (kept->dtype && !is_second) copy_tile(w, matrix_of(w, kept), own_plane(w, TW_X));
    if (kept->dtype) read_plane(w, TW_X, kept, true);
}

static void read_step(worker *w, int64_t step, bool is_second, bool to_apply) {
    const run *r = w->run;
    const tw_normalization *of = &r->pass->of;
    const int64_t depth = find_piece(of, &r->tiling->depth, r->depth, step, w->corner.index);
    w->tile.rows = w->tile.in_rows ? w->lines : depth;
    w->tile.columns = w->tile.in_rows ? depth : w->lines;
    read_x(w, is_second);
    const bool reads_statistics = tw_has_array(of, TW_DY) || tw_has_array(of, TW_VARIANCE);
    for (int array = TW_DY; array <= TW_VARIANCE; array++) {
        bool is_read = array == TW_DY || (array == TW_WEIGHT && w->tile.weighs) ||
                       (array >= TW_MEAN ? reads_statistics : array >= TW_WEIGHT && to_apply);
        if (is_read && tw_has_array(of, array)) read_plane(w, array, &of->arrays[array], false);
    }
}

static void apply_scales(worker *w) {
    const tw_normalization *of = &w->run->pass->of;
    const tw_matrix scales = matrix_of(w, &of->arrays[TW_SCALES]), results = own_plane(w, TW_OUT);
    const float per_size = (float)(1 / tw_dtype_get(of->arrays[TW_OUT].dtype)->largest);
    const int64_t block = scales.column_stride ? 1 : w->tile.columns;
    for (int64_t row = 0; row < w->tile.rows; row++) {
        for (int64_t first = 0; first < w->tile.columns; first += block) {
            float *values = (float *)results.data + row * results.row_stride + first, size = TW_LEAST_SCALED_SIZE;
            for (int64_t i = 0; i < block; i++)
                if (fabsf(values[i]) > size || isnan(values[i])) size = fabsf(values[i]);
            const float scale = size * per_size, factor = 1 / scale;
            ((float *)scales.data)[row * scales.row_stride + first * scales.column_stride] = scale;
            for (int64_t i = 0; i < block; i++) values[i] *= factor;
        }
    }
}

static void apply_step(worker *w) {
    const tw_normalization *of = &w->run->pass->of;
    const tw_matrix out = matrix_of(w, &of->arrays[TW_OUT]), own = own_plane(w, TW_OUT);
    const bool is_direct = serves_as_plane(w, out) && !of->epilogue.program;
    w->tile.planes[TW_OUT] =
        (tw_plane){is_direct ? out.data : own.data, is_direct ? out.row_stride : own.row_stride, false};
    w->run->rule->apply(&w->tile);
    if (of->epilogue.program) evaluate(w, &of->epilogue, &w->run->job->epilogue, TW_OUT);
    if (tw_has_array(of, TW_SCALES)) apply_scales(w);
    if (!is_direct) copy_tile(w, out, own);
}

/* ---- States ---- */

static tw_state state_at(const tw_spot *at, const tw_array *array) {
    tw_state state = {{0}};
    memcpy(&state, address_of(at, array), (size_t)tw_state_bytes(at->normalization));
    return state;
}

static void leave_state(const tw_spot *at, const tw_array *array, const tw_state *state) {
    memcpy(address_of(at, array), state, (size_t)tw_state_bytes(at->normalization));
}

static void clear_states(const run *r, float *const *states, int64_t count) {
    const tw_state none = r->rule->nothing;
    for (int word = 0; word < 3; word++)
        for (int64_t i = 0; i < tw_round_up(count, LANES); i++) states[word][i] = none.words[word];
}

/* To the next in the list's order. */
static void advance(tw_spot *at, const tw_axis_list *list) {
    for (int i = list->count - 1; i >= 0 && ++at->index[list->axes[i]] == at->normalization->extents[list->axes[i]];)
        at->index[list->axes[i--]] = 0;
}

/* Between the fold and the apply: each line's state goes to its part, is concluded, or comes from its total. */
static void settle_states(worker *w, tw_spot line) {
    const tw_pass *pass = w->run->pass;
    float *const *states = w->tile.states;
    for (int64_t i = 0; i < w->lines; i++, advance(&line, &pass->lines)) {
        tw_state state = {{states[0][i], states[1][i], states[2][i]}};
        if (pass->folds && pass->splits)
            leave_state(&line, &pass->parts, &state);
        else if (pass->folds)
            pass->of.rule->conclude(pass, &line, &state);
        else if (pass->totals.dtype)
            state = state_at(&line, &pass->totals);
        for (int word = 0; word < 3; word++) states[word][i] = state.words[word];
    }
}

/* Folds the step along its lines instead, into sums for its part of the depth. */
static void accumulate(const worker *w, float *const *sums, int64_t step) {
    const side *depth = &w->run->tiling->depth;
    tw_cpu_tile crosswise = w->tile;
    crosswise.in_rows = !w->tile.in_rows, crosswise.weighs = false;
    for (int word = 0; word < 3; word++) crosswise.states[word] = sums[word] + step * tw_round_up(depth->piece, LANES);
    w->run->rule->fold(&crosswise);
}

static void leave_sums(const worker *w, float *const *sums, int64_t chunk) {
    const run *r = w->run;
    tw_spot at = {&r->pass->of, r->call, .index[TW_PART_AXIS] = chunk};
    for (int64_t step = 0; step < r->steps; step++) {
        const int64_t first = step * tw_round_up(r->tiling->depth.piece, LANES);
        const int64_t end = first + find_piece(&r->pass->of, &r->tiling->depth, r->depth, step, at.index);
        for (int64_t i = first; i < end; i++, advance(&at, &r->pass->depth))
            leave_state(&at, &r->pass->parts, &(tw_state){{sums[0][i], sums[1][i], sums[2][i]}});
    }
}

/* ---- Passes ---- */

/* An item is a chunk of the tiles, and one of the splits of their steps. */
static void pass_over_tiles(void *context, int64_t item, int number) {
    const run *r = context;
    const job *j = r->job;
    const tw_pass *pass = r->pass;
    const int64_t splits = tw_max(pass->splits, 1), chunk = item / splits, split = item % splits;
    const int64_t first_step = r->steps * split / splits, end_step = r->steps * (split + 1) / splits;
    worker w = {r, (float *)((char *)r->call->workspace + j->passes.workspace_bytes + number * j->scratch_bytes),
                .tile = {&pass->of, .in_rows = r->tiling->in_rows, pass->weighing == TW_WEIGHS_ELEMENTS}};
    static const float ones[LANES] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}, zeros[LANES] = {0};
    for (int array = 0; array < TW_ARRAY_COUNT; array++)
        w.tile.planes[array] = (tw_plane){(float *)(array == TW_WEIGHT ? ones : zeros), 0, true};
    float *sums[3];
    for (int word = 0; word < 3; word++) {
        w.tile.states[word] = w.scratch + j->plane_count * j->plane_floats + word * (j->line_floats + j->sum_floats);
        sums[word] = w.tile.states[word] + j->line_floats;
    }
    if (pass->accumulators) clear_states(r, sums, j->sum_floats);

    for (int64_t tile = r->tiles * chunk / r->chunks; tile < r->tiles * (chunk + 1) / r->chunks; tile++) {
        w.corner = (tw_spot){&pass->of, r->call, .index[TW_PART_AXIS] = split};
        w.lines = find_piece(&pass->of, &r->tiling->lines, r->lines, tile, w.corner.index);
        const tw_spot first_line = w.corner;
        clear_states(r, w.tile.states, w.lines);
        for (int64_t step = first_step; pass->folds && step < end_step; step++) {
            read_step(&w, step, false, false);
            r->rule->fold(&w.tile);
            if (pass->accumulators) accumulate(&w, sums, step);
        }
        settle_states(&w, first_line);
        for (int64_t step = end_step - 1; pass->applies && step >= first_step; step--) {
            read_step(&w, step, pass->folds, true);
            apply_step(&w);
        }
    }
    if (pass->accumulators) leave_sums(&w, sums, chunk);
}

static void merge_parts(void *context, int64_t chunk, int number) {
    (void)number;
    const run *r = context;
    const tw_pass *pass = r->pass;
    const side each_line = {&pass->lines, 1, 1};
    for (int64_t line = r->lines * chunk / r->chunks; line < r->lines * (chunk + 1) / r->chunks; line++) {
        tw_spot at = {&pass->of, r->call, {0}};
        find_piece(&pass->of, &each_line, r->lines, line, at.index);
        tw_state total = r->rule->nothing;
        for (bool more = r->depth > 0; more; more = tw_next_spot(&at, tw_axes_in(&pass->depth))) {
            tw_state part = state_at(&at, &pass->parts);
            const float weight = pass->weighing == TW_WEIGHS_PARTS ? (float)tw_read_at(&at, TW_WEIGHT, 1) : 1;
            for (int word = 0; word < 3; word++) part.words[word] *= weight;
            r->rule->merge(&total, &part);
        }
        pass->of.rule->conclude(pass, &at, &total);
        if (pass->totals.dtype) leave_state(&at, &pass->totals, &total);
    }
}

static int64_t workers_for(int64_t elements) { return tw_max(1, tw_min(elements / LEAST_WORK, ENOUGH_WORKERS)); }

static void run_job(const void *state, const tw_call *call) {
    const job *j = state;
    for (int i = 0; i < j->passes.count; i++) {
        const tw_pass *pass = &j->passes.items[i];
        run r = {j,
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
        r.tiles = piece_count(&r.tiling->lines, r.lines), r.steps = piece_count(&r.tiling->depth, r.depth);
        r.chunks = pass->accumulators ? pass->accumulators : tw_min(r.tiles, workers_for(r.lines * r.depth));
        tw_cpu_parallel_for(r.chunks * tw_max(pass->splits, 1), j->workers, pass_over_tiles, &r);
    }
}

/* ---- Planning ---- */

static int64_t splits_for(const tw_pass *pass) {
    const tiling t = tiling_of(pass);
    const int64_t lines = tw_list_volume(&pass->of, &pass->lines, NULL);
    const int64_t depth = tw_list_volume(&pass->of, &pass->depth, NULL);
    const int64_t wanted = workers_for(lines * depth) / tw_max(piece_count(&t.lines, lines), 1);
    return tw_max(1, tw_min(wanted, piece_count(&t.depth, depth)));
}

static tw_way way_for(const tw_normalization *of) {
    const tw_pass whole = tw_main_pass(of, false), split = tw_main_pass(of, true), gradients = tw_gradient_pass(of);
    const int64_t lines = tw_list_volume(of, &whole.lines, NULL), depth = tw_list_volume(of, &whole.depth, NULL);
    const bool has_members = split.lines.count > whole.lines.count;
    const bool must_split = has_members && (!tw_lies_in_rows(&split) || tw_has_array(of, TW_DWEIGHT));
    tw_way way = {.gradient_splits = splits_for(&gradients)};
    if (must_split || (splits_for(&whole) > 1 && depth > LONGEST_ROW / 16))
        way.splits = splits_for(&split);
    else if (tw_may_accumulate(of) && lines >= 32)
        way.accumulators = tw_max(1, tw_min(workers_for(lines * depth), tw_max(lines / 256, 4)));
    return way;
}

static void describe_expression(job *j, const tw_normalization *of, const tw_array_expression *arrays,
                                tw_cpu_expression *expression) {
    expression->program = arrays->program;
    for (int i = 0; arrays->program && i < of->operand_count; i++)
        if (arrays->operands[i].dtype) expression->tensors[i] = &j->stand_ins[i], expression->tensor_count++;
}

tw_status tw_normalize_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *cpu_job) {
    const tw_normalization *of = task->detail;
    job *j = TW_NEW(task->arena, job, 1);
    if (!j) return task->arena->status;
    const tw_way way = way_for(of);
    tw_find_passes(of, way, &j->passes);
    for (int i = 0; i < j->passes.count; i++) {
        const tw_pass *pass = &j->passes.items[i];
        if (pass->merges) continue;
        const tiling *t = &j->tilings[i];
        j->tilings[i] = tiling_of(pass);
        j->plane_floats = tw_max(j->plane_floats, t->rows * t->pitch + LANES);
        j->line_floats = tw_max(j->line_floats, tw_round_up(t->lines.piece, LANES));
        if (pass->accumulators)
            j->sum_floats =
                piece_count(&t->depth, tw_list_volume(of, &pass->depth, NULL)) * tw_round_up(t->depth.piece, LANES);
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
