/* The passes of a normalization on the CPU. The rule's vector code works on a tile at a time: where it lies,
 * if it is in whole vectors of one type, and else on a copy in f32. Work is cut by the sizes alone, so the threads do
 * not change a result. */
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
    WIDEST_COLUMNS = 2048,
    COLUMN_TILE = 4096,
    LEAST_ROWS = 8,       /* of a tile in columns */
    CACHED = 1 << 17,     /* elements that a second reading finds in the cache */
    LEAST_WORK = 1 << 14, /* elements that are worth a worker */
    LEAST_PART = 384,     /* and of a line, that are worth a state in memory */
    ENOUGH_WORKERS = 64,
};

/* ---- Tiles ---- */

/* A list of axes, in pieces. None crosses the end of a *run*, along which every tensor has one stride. */
typedef struct side {
    const tw_axis_list *list;
    int64_t run, piece;
    uint32_t uneven; /* those that do not: statistics, which the channels of a group share */
} side;

typedef struct tiling {
    bool in_rows;
    side lines, depth;
    int64_t rows, pitch; /* of a plane */
    bool is_direct;      /* x, dy and out serve as planes */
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

/* `excused` arrays may be uneven. */
static side side_of(const tw_normalization *of, const tw_axis_list *list, uint32_t excused) {
    side s = {list, list->count ? of->extents[list->axes[list->count - 1]] : 1, 0, 0};
    for (int i = list->count - 1; i > 0; i--) {
        const int outer = list->axes[i - 1], inner = list->axes[i];
        uint32_t uneven = 0;
        for (int array = 0; array < TW_ARRAY_COUNT; array++)
            uneven |= (uint32_t)!continues(&of->arrays[array], of, outer, inner) << array;
        bool is_even = !(uneven & ~excused);
        for (int operand = 0; operand < of->operand_count; operand++) {
            is_even &= !of->prologue.program || continues(&of->prologue.operands[operand], of, outer, inner);
            is_even &= !of->epilogue.program || continues(&of->epilogue.operands[operand], of, outer, inner);
        }
        if (!is_even) break;
        s.run *= of->extents[outer], s.uneven |= uneven;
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

static int64_t stride_along(const tw_array *array, const side *s) {
    return s->list->count ? array->strides[s->list->axes[s->list->count - 1]] : 0;
}

static bool is_direct(const tw_pass *pass, const side *inner) {
    const tw_normalization *of = &pass->of;
    bool is = inner->run % LANES == 0 && !of->prologue.program && !tw_has_array(of, TW_KEPT) &&
              !(pass->applies && of->epilogue.program) && !(of->has_range && inner->list->axes[0] == 0);
    for (int i = TW_X; i <= (pass->applies ? TW_OUT : TW_DY); i++) {
        const tw_array *array = &of->arrays[i];
        is &= !array->dtype || (array->dtype == of->arrays[TW_X].dtype && stride_along(array, inner) == 1);
    }
    return is;
}

static tiling tiling_of(const tw_pass *pass) {
    const tw_normalization *of = &pass->of;
    const bool has_scales = tw_has_array(of, TW_SCALES); /* a tile has all of a scale's elements */
    uint32_t of_lines = 0;
    for (int i = TW_MEAN; i < TW_ARRAY_COUNT; i++)
        of_lines |= (uint32_t) !(of->arrays[i].axes & tw_axes_in(&pass->depth)) << i;
    tiling t = {tw_lies_in_rows(pass) || has_scales,
                side_of(of, &pass->lines, of_lines),
                side_of(of, &pass->depth, 0),
                0,
                0,
                false};
    if (t.in_rows) {
        const int64_t depth = tw_max(tw_list_volume(of, &pass->depth, NULL), 1);
        t.depth.piece = has_scales ? t.depth.run : tw_min(t.depth.run, LONGEST_ROW);
        t.lines.piece = tw_min(ROW_TILE / tw_round_up(t.depth.piece, LANES), CACHED / depth);
        t.lines.piece = tw_max(1, tw_min(t.lines.piece, t.lines.run));
    } else {
        t.lines.piece =
            tw_min(t.lines.run, tw_round_up(tw_ceil_div(t.lines.run, tw_ceil_div(t.lines.run, WIDEST_COLUMNS)), LANES));
        t.depth.piece = tw_min(t.depth.run, tw_max(LEAST_ROWS, COLUMN_TILE / tw_round_up(t.lines.piece, LANES)));
    }
    t.rows = t.in_rows ? t.lines.piece : t.depth.piece;
    t.pitch = tw_round_up(t.in_rows ? t.depth.piece : t.lines.piece, LANES);
    if (t.pitch % 128 == 0 && t.rows > 1) t.pitch += LANES; /* so that a column spreads over the cache's sets */
    t.is_direct = is_direct(pass, t.in_rows ? &t.depth : &t.lines);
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
    tw_spot corner, next;  /* of this step, and of the one after */
    int64_t number, lines; /* of the tile */
    tw_cpu_tile tile;
    struct {
        const void *data;
        int64_t rows, columns;
    } held[TW_ARRAY_COUNT]; /* what each plane was read from */
    const tw_array_expression *expression;
} worker;

/* To the next in the list's order. */
static void advance(tw_spot *at, const tw_axis_list *list) {
    for (int i = list->count - 1; i >= 0 && ++at->index[list->axes[i]] == at->normalization->extents[list->axes[i]];)
        at->index[list->axes[i--]] = 0;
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

static tw_plane plane_of(tw_matrix matrix) {
    return (tw_plane){matrix.data, matrix.row_stride * (int64_t)tw_dtype_size(matrix.dtype), false, 0};
}

static void take_directly(worker *w, int number) {
    const tw_array *array = &w->run->pass->of.arrays[number];
    tw_plane *plane = &w->tile.planes[number];
    *plane = plane_of(matrix_of(w, array));
    plane->ahead = address_of(&w->next, array) - plane->data;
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

/* What is broadcast is widened once, unless the plane must be whole. */
static void read_plane(worker *w, int array, const tw_array *source, bool is_whole) {
    const tw_matrix from = matrix_of(w, source);
    tw_matrix to = own_plane(w, array);
    const bool is_repeated = !from.column_stride && !is_whole;
    const int64_t rows = from.row_stride || is_whole ? w->tile.rows : 1, columns = is_repeated ? 1 : w->tile.columns;
    to.row_stride = rows == 1 && !is_whole ? 0 : is_repeated ? LANES : to.row_stride;
    w->tile.planes[array] = plane_of(to);
    w->tile.planes[array].is_repeated = is_repeated;
    if (!is_whole && w->held[array].data == from.data && w->held[array].rows == rows &&
        w->held[array].columns == columns)
        return;
    w->held[array].data = from.data, w->held[array].rows = rows, w->held[array].columns = columns;
    if (is_repeated && from.dtype == TW_F32) {
        tw_matrix_copy(rows, LANES, to, from);
        return;
    }
    tw_matrix_copy(rows, columns, to, from);
    for (float *row = to.data; is_repeated && row < (float *)to.data + rows * LANES; row += LANES)
        for (int lane = 1; lane < LANES; lane++) row[lane] = row[0];
}

/* For an array that has one element to a line, and no one stride. It serves all the tile's steps. */
static void gather_plane(worker *w, int array) {
    const tw_matrix to = own_plane(w, array);
    const int lanes = w->tile.in_rows ? LANES : 1;
    tw_spot line = w->corner;
    for (int64_t i = 0; i < w->lines; i++, advance(&line, &w->run->pass->lines)) {
        const float value = (float)tw_read_at(&line, array, 0);
        for (int lane = 0; lane < lanes; lane++) ((float *)to.data)[i * lanes + lane] = value;
    }
    w->tile.planes[array] = (tw_plane){to.data, w->tile.in_rows ? LANES * sizeof(float) : 0, w->tile.in_rows, 0};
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

static bool reads_statistics(const tw_normalization *of) {
    return tw_has_array(of, TW_DY) || tw_has_array(of, TW_VARIANCE);
}

static void read_step(worker *w, int64_t step, bool is_second, bool to_apply) {
    const run *r = w->run;
    const tw_normalization *of = &r->pass->of;
    const int64_t depth = find_piece(of, &r->tiling->depth, r->depth, step, w->corner.index);
    w->tile.rows = w->tile.in_rows ? w->lines : depth;
    w->tile.columns = w->tile.in_rows ? depth : w->lines;
    w->next = w->corner;
    find_piece(of, &r->tiling->depth, r->depth, (step + 1) % r->steps, w->next.index);
    if (step + 1 == r->steps) find_piece(of, &r->tiling->lines, r->lines, (w->number + 1) % r->tiles, w->next.index);
    if (r->tiling->is_direct) take_directly(w, TW_X);
    if (r->tiling->is_direct && tw_has_array(of, TW_DY)) take_directly(w, TW_DY);
    if (!r->tiling->is_direct) read_x(w, is_second);
    for (int array = TW_DY; array <= TW_VARIANCE; array++) {
        bool is_read = (array == TW_DY && !r->tiling->is_direct) || (array == TW_WEIGHT && w->tile.weighs) ||
                       (array >= TW_MEAN ? reads_statistics(of) : array >= TW_WEIGHT && to_apply);
        if (is_read && tw_has_array(of, array) && !(r->tiling->lines.uneven >> array & 1))
            read_plane(w, array, &of->arrays[array], false);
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
    const bool is_direct = w->run->tiling->is_direct;
    w->tile.planes[TW_OUT] = w->tile.spare;
    if (is_direct) take_directly(w, TW_OUT);
    w->run->rule->apply(&w->tile);
    if (of->epilogue.program) evaluate(w, &of->epilogue, &w->run->job->epilogue, TW_OUT);
    if (tw_has_array(of, TW_SCALES)) apply_scales(w);
    if (!is_direct) copy_tile(w, matrix_of(w, &of->arrays[TW_OUT]), own_plane(w, TW_OUT));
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

static void leave_sums(const worker *w, float *const *sums, int64_t chunk) {
    const run *r = w->run;
    tw_spot at = {&r->pass->of, r->call, .index[TW_PART_AXIS] = chunk};
    for (int64_t step = 0; step < r->steps; step++) {
        const int64_t first = step * tw_round_up(r->tiling->depth.piece, LANES);
        const int64_t end = first + find_piece(&r->pass->of, &r->tiling->depth, r->depth, step, at.index);
        for (int64_t i = first; i < end; i++, advance(&at, &r->pass->depth))
            leave_state(&at, &r->pass->parts, &(tw_state){{sums[0][i], sums[1][i]}});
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
        w.tile.planes[array] = (tw_plane){(char *)(array == TW_WEIGHT ? ones : zeros), 0, true, 0};
    w.tile.spare = plane_of(own_plane(&w, TW_OUT));
    w.tile.dtype = r->tiling->is_direct ? pass->of.arrays[TW_X].dtype : TW_F32;
    w.tile.is_whole = r->steps == 1 && pass->folds && pass->applies;
    float *sums[3];
    for (int word = 0; word < 3; word++) {
        w.tile.states[word] = w.scratch + j->plane_count * j->plane_floats + word * (j->line_floats + j->sum_floats);
        sums[word] = w.tile.states[word] + j->line_floats;
    }
    if (pass->accumulators) clear_states(r, sums, j->sum_floats);

    for (int64_t tile = r->tiles * chunk / r->chunks; tile < r->tiles * (chunk + 1) / r->chunks; tile++) {
        w.corner = (tw_spot){&pass->of, r->call, .index[TW_PART_AXIS] = split};
        w.number = tile;
        w.lines = find_piece(&pass->of, &r->tiling->lines, r->lines, tile, w.corner.index);
        const tw_spot first_line = w.corner;
        for (int array = TW_MEAN; array <= TW_VARIANCE && reads_statistics(&pass->of); array++)
            if (r->tiling->lines.uneven >> array & 1) gather_plane(&w, array);
        if (first_step == end_step || !pass->folds) clear_states(r, w.tile.states, w.lines);
        for (int64_t step = first_step; pass->folds && step < end_step; step++) {
            read_step(&w, step, false, false);
            w.tile.is_first = step == first_step;
            r->rule->fold(&w.tile);
        }
        settle_states(&w, first_line);
        for (int64_t step = first_step; pass->applies && step < end_step; step++) {
            for (int word = 0; word < 2 && pass->accumulators; word++)
                w.tile.sums[word] = sums[word] + step * tw_round_up(r->tiling->depth.piece, LANES);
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
    const side each_line = {&pass->lines, 1, 1, 0};
    for (int64_t line = r->lines * chunk / r->chunks; line < r->lines * (chunk + 1) / r->chunks; line++) {
        tw_spot at = {&pass->of, r->call, {0}};
        find_piece(&pass->of, &each_line, r->lines, line, at.index);
        tw_state total = r->rule->nothing;
        const int64_t words = tw_state_bytes(&pass->of) / 4, parts = pass->of.extents[TW_PART_AXIS];
        for (bool more = r->depth > 0; more;
             more = tw_next_spot(&at, tw_axes_in(&pass->depth) & ~(1U << TW_PART_AXIS))) {
            const float *first = (const float *)address_of(&at, &pass->parts);
            const float weight = pass->weighing == TW_WEIGHS_PARTS ? (float)tw_read_at(&at, TW_WEIGHT, 1) : 1;
            for (int64_t i = 0; i < parts; i++) {
                tw_state part = {{0}};
                for (int word = 0; word < words; word++)
                    part.words[word] = first[i * pass->parts.strides[TW_PART_AXIS] + word] * weight;
                r->rule->merge(&total, &part);
            }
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
    return tw_max(1, tw_min(tw_min(wanted, depth / LEAST_PART), piece_count(&t.depth, depth)));
}

static tw_way way_for(const tw_normalization *of) {
    const tw_pass whole = tw_main_pass(of, false), split = tw_main_pass(of, true), gradients = tw_gradient_pass(of);
    const int64_t lines = tw_list_volume(of, &whole.lines, NULL), depth = tw_list_volume(of, &whole.depth, NULL);
    const bool has_members = split.lines.count > whole.lines.count;
    const bool must_split = has_members && (!tw_lies_in_rows(&split) || tw_has_array(of, TW_DWEIGHT));
    tw_way way = {.gradient_splits = splits_for(&gradients)};
    if (must_split || (splits_for(&whole) > 1 && depth > LONGEST_ROW / 16))
        way.splits = splits_for(&split);
    else if (tw_may_accumulate(of) && tw_lies_in_rows(&whole) && lines >= 32)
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
