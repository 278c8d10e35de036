/* A tile's planes. The rule's vector code works on x where it lies, if it is in whole vectors of one type, and else on
 * a copy in f32. */
#include "ops/normalize/worker.h"

#include <math.h>

void tw_advance(tw_spot *at, const tw_axis_list *list) {
    for (int i = list->count - 1; i >= 0 && ++at->index[list->axes[i]] == at->normalization->extents[list->axes[i]];)
        at->index[list->axes[i--]] = 0;
}

char *tw_address_of(const tw_spot *at, const tw_array *array) {
    char *base = array->address.buffer == TW_WORKSPACE ? at->call->workspace : at->call->buffers[array->address.buffer];
    return base + array->address.bytes + tw_offset_in(array, at->index) * (int64_t)tw_dtype_size(array->dtype);
}

static tw_matrix matrix_of(const tw_worker *w, const tw_array *array) {
    const tw_tiling *t = w->run->tiling;
    const int64_t across = tw_stride_along(array, &t->lines), down = tw_stride_along(array, &t->depth);
    return (tw_matrix){tw_address_of(&w->corner, array), array->dtype, t->in_rows ? across : down,
                       t->in_rows ? down : across};
}

static tw_matrix own_plane(const tw_worker *w, int array) {
    const tw_normal_job *j = w->run->job;
    return (tw_matrix){w->scratch + j->planes[array] * j->plane_floats, TW_F32, w->run->tiling->pitch, 1};
}

static void copy_tile(const tw_worker *w, tw_matrix to, tw_matrix from) {
    tw_matrix_copy(w->tile.rows, w->tile.columns, to, from);
}

static tw_plane plane_of(tw_matrix matrix) {
    return (tw_plane){matrix.data, matrix.row_stride * (int64_t)tw_dtype_size(matrix.dtype), false, 0};
}

static void take_directly(tw_worker *w, int number) {
    const tw_array *array = &w->run->pass->of.arrays[number];
    tw_plane *plane = &w->tile.planes[number];
    *plane = plane_of(matrix_of(w, array));
    plane->ahead = tw_address_of(&w->next, array) - plane->data;
}

static void read_operand(const void *context, const tw_cpu_operand *stand_in, void *buffer, tw_dtype real) {
    const tw_worker *w = context;
    const tw_array *array = &w->expression->operands[stand_in - w->run->job->stand_ins];
    copy_tile(w, (tw_matrix){buffer, real, w->run->tiling->pitch, 1}, matrix_of(w, array));
}

static void evaluate(tw_worker *w, const tw_array_expression *arrays, const tw_cpu_expression *expression, int array) {
    const tw_normal_job *j = w->run->job;
    char *scratch = (char *)(w->scratch + j->plane_count * j->plane_floats + 3 * (j->line_floats + j->sum_floats));
    w->expression = arrays;
    tw_cpu_evaluate(expression, w->corner.call, TW_F32, own_plane(w, array).data, w->tile.rows * w->run->tiling->pitch,
                    scratch, read_operand, NULL, w);
}

/* What is broadcast is widened once, unless the plane must be whole. */
static void read_plane(tw_worker *w, int array, const tw_array *source, bool is_whole) {
    const tw_matrix from = matrix_of(w, source);
    tw_matrix to = own_plane(w, array);
    const bool is_repeated = !from.column_stride && !is_whole;
    const int64_t rows = from.row_stride || is_whole ? w->tile.rows : 1, columns = is_repeated ? 1 : w->tile.columns;
    to.row_stride = rows == 1 && !is_whole ? 0 : is_repeated ? TW_WIDEST_LANES : to.row_stride;
    w->tile.planes[array] = plane_of(to);
    w->tile.planes[array].is_repeated = is_repeated;
    if (!is_whole && w->held[array].data == from.data && w->held[array].rows == rows &&
        w->held[array].columns == columns)
        return;
    w->held[array].data = from.data, w->held[array].rows = rows, w->held[array].columns = columns;
    if (is_repeated && from.dtype == TW_F32) {
        tw_matrix_copy(rows, TW_WIDEST_LANES, to, from);
        return;
    }
    tw_matrix_copy(rows, columns, to, from);
    for (float *row = to.data; is_repeated && row < (float *)to.data + rows * TW_WIDEST_LANES; row += TW_WIDEST_LANES)
        for (int lane = 1; lane < TW_WIDEST_LANES; lane++) row[lane] = row[0];
}

/* For an array that has one element to a line, and no one stride. It serves all the tile's steps. */
static void gather_plane(tw_worker *w, int array) {
    const tw_matrix to = own_plane(w, array);
    const int lanes = w->tile.in_rows ? TW_WIDEST_LANES : 1;
    tw_spot line = w->corner;
    for (int64_t i = 0; i < w->lines; i++, tw_advance(&line, &w->run->pass->lines)) {
        const float value = (float)tw_read_at(&line, array, 0);
        for (int lane = 0; lane < lanes; lane++) ((float *)to.data)[i * lanes + lane] = value;
    }
    w->tile.planes[array] =
        (tw_plane){to.data, w->tile.in_rows ? TW_WIDEST_LANES * sizeof(float) : 0, w->tile.in_rows, 0};
}

static void read_x(tw_worker *w, bool is_second) {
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

void tw_read_step(tw_worker *w, int64_t step, bool is_second, bool to_apply) {
    const tw_pass_run *r = w->run;
    const tw_normalization *of = &r->pass->of;
    const int64_t depth = tw_find_piece(of, &r->tiling->depth, r->depth, step, w->corner.index);
    w->tile.rows = w->tile.in_rows ? w->lines : depth;
    w->tile.columns = w->tile.in_rows ? depth : w->lines;
    w->is_direct = r->tiling->is_direct && w->tile.columns % r->rule->lanes == 0;
    w->tile.dtype = w->is_direct ? of->arrays[TW_X].dtype : TW_F32;
    w->next = w->corner;
    tw_find_piece(of, &r->tiling->depth, r->depth, (step + 1) % r->steps, w->next.index);
    if (step + 1 == r->steps) tw_find_piece(of, &r->tiling->lines, r->lines, (w->number + 1) % r->tiles, w->next.index);
    if (w->is_direct) take_directly(w, TW_X);
    if (w->is_direct && tw_has_array(of, TW_DY)) take_directly(w, TW_DY);
    if (!w->is_direct) read_x(w, is_second);
    for (int array = TW_DY; array <= TW_VARIANCE; array++) {
        bool is_read = (array == TW_DY && !w->is_direct) || (array == TW_WEIGHT && w->tile.weighs) ||
                       (array >= TW_MEAN ? reads_statistics(of) : array >= TW_WEIGHT && to_apply);
        if (is_read && tw_has_array(of, array) && !(r->tiling->lines.uneven >> array & 1))
            read_plane(w, array, &of->arrays[array], false);
    }
}

static void apply_scales(tw_worker *w) {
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

void tw_apply_step(tw_worker *w) {
    const tw_normalization *of = &w->run->pass->of;
    w->tile.planes[TW_OUT] = w->tile.spare;
    if (w->is_direct) take_directly(w, TW_OUT);
    w->run->rule->apply(&w->tile);
    if (of->epilogue.program) evaluate(w, &of->epilogue, &w->run->job->epilogue, TW_OUT);
    if (tw_has_array(of, TW_SCALES)) apply_scales(w);
    if (!w->is_direct) copy_tile(w, matrix_of(w, &of->arrays[TW_OUT]), own_plane(w, TW_OUT));
}

void tw_open_worker(tw_worker *w, const tw_pass_run *r, int number) {
    const tw_normal_job *j = r->job;
    const tw_pass *pass = r->pass;
    *w = (tw_worker){r, (float *)((char *)r->call->workspace + j->passes.workspace_bytes + number * j->scratch_bytes),
                     .tile = {&pass->of, .in_rows = r->tiling->in_rows, pass->weighing == TW_WEIGHS_ELEMENTS}};
    static const float ones[TW_WIDEST_LANES] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1},
                       zeros[TW_WIDEST_LANES] = {0};
    for (int array = 0; array < TW_ARRAY_COUNT; array++)
        w->tile.planes[array] = (tw_plane){(char *)(array == TW_WEIGHT ? ones : zeros), 0, true, 0};
    w->tile.spare = plane_of(own_plane(w, TW_OUT));
    w->tile.is_whole = r->steps == 1 && pass->folds && pass->applies;
}

void tw_enter_tile(tw_worker *w, int64_t number, int64_t split) {
    const tw_pass_run *r = w->run;
    w->corner = (tw_spot){&r->pass->of, r->call, .index[TW_PART_AXIS] = split};
    w->number = number;
    w->lines = tw_find_piece(&r->pass->of, &r->tiling->lines, r->lines, number, w->corner.index);
    for (int array = TW_MEAN; array <= TW_VARIANCE && reads_statistics(&r->pass->of); array++)
        if (r->tiling->lines.uneven >> array & 1) gather_plane(w, array);
}
