#include "ops/contraction/parts.h"

#include "core/integer.h"
#include "jit/prelude.h"

enum { THREADS = 256, VECTOR = 4, TOGETHER = 8, MOST_ROWS = 32, PITCH = 32 }; /* a part is a multiple of the last */

int64_t tw_planned_size(const tw_view *view, int axis, int count) {
    int64_t size = 1;
    for (int i = axis; i < axis + count; i++) size *= tw_term_planned(tw_extent(view, i));
    return size;
}

/* Of all the batches. */
static int64_t columns_of(const tw_contraction *whole) {
    return tw_planned_size(whole->b.view, 0, whole->batch_axes + whole->column_axes);
}

static int64_t rows_of(const tw_contraction *whole) {
    return tw_planned_size(whole->a.view, whole->batch_axes, whole->row_axes);
}

static int64_t pitch_of(const tw_contraction *whole) {
    return tw_round_up(columns_of(whole) * (rows_of(whole) + (whole->bias.view != NULL)), PITCH);
}

int64_t tw_parts_bytes(const tw_contraction *whole, int64_t count) {
    return tw_round_up(count * pitch_of(whole) * (int64_t)sizeof(float), 256);
}

double tw_parts_seconds(const tw_contraction *whole, int64_t count, const tw_target *target) {
    double rate = target->costs->parts_rate * target->sms * target->clock_hz;
    return target->costs->parts_seconds + (double)tw_parts_bytes(whole, count) / rate;
}

static tw_term size_term(tw_arena *arena, const tw_view *view, int axis, int count) {
    tw_term size = tw_term_constant(arena, 1);
    for (int i = axis; i < axis + count; i++) size = tw_term_mul(arena, size, tw_extent(view, i));
    return size;
}

tw_parts tw_parts_at(tw_arena *arena, const tw_contraction *whole, int64_t count, bool columns_are_inner,
                     tw_address address) {
    tw_term one = tw_term_constant(arena, 1), parts = tw_term_argument(arena, count);
    tw_term pitch = tw_term_argument(arena, pitch_of(whole)), rows = tw_term_argument(arena, rows_of(whole));
    tw_term columns = size_term(arena, whole->b.view, whole->batch_axes, whole->column_axes);
    const tw_term extents[] = {parts, size_term(arena, whole->b.view, 0, whole->batch_axes), columns, rows};
    const tw_term strides[] = {pitch, tw_term_mul(arena, columns, rows), columns_are_inner ? one : rows,
                               columns_are_inner ? columns : one};
    tw_parts it = {
        .sums = {tw_strided(arena, 4, extents, strides), TW_F32, address, 256},
        .all = {tw_strided(arena, 2, (const tw_term[]){parts, pitch}, (const tw_term[]){pitch, one}), TW_F32, address,
                256},
        .columns_are_inner = columns_are_inner,
    };
    address.bytes += columns_of(whole) * rows_of(whole) * (int64_t)sizeof(float);
    if (whole->bias.view)
        it.bias =
            (tw_access){tw_strided(arena, 3, extents, (const tw_term[]){pitch, columns, one}), TW_F32, address, 4};
    return it;
}

tw_parts tw_reserve_parts(tw_program *program, const tw_contraction *gradient, int64_t count) {
    tw_address address = tw_reserve_workspace(program, tw_parts_bytes(gradient, count));
    tw_parts it = tw_parts_at(program->arena, gradient, count, false, address);
    it.may_be_spoilt = true;
    return it;
}

/* (batch, row, column, ...) to (element, ...), with the elements in the order of a part. */
static tw_access by_element(const tw_contraction *whole, const tw_parts *parts, tw_access access) {
    int order[TW_MAX_VIEW_RANK], first = whole->batch_axes, rest = whole->row_axes + whole->column_axes;
    for (int axis = 0; axis < TW_MAX_VIEW_RANK; axis++) {
        bool moves = !parts->columns_are_inner && axis >= first && axis < first + rest;
        order[axis] = moves ? first + (axis - first + whole->row_axes) % rest : axis;
    }
    if (access.view) access.view = tw_merge(tw_reorder(access.view, order), 0, first + rest);
    return access;
}

/* Binds X and DY, each repeated along the axes that only the other has. */
static void bind_terms(tw_prelude *prelude, const tw_contraction *gradient, const tw_parts *parts) {
    tw_access x = gradient->a, dy = gradient->b;
    int first = gradient->batch_axes, column = first + gradient->row_axes;
    x.view = tw_insert(x.view, column, tw_extent(dy.view, first));
    for (int axis = first; axis < column; axis++) dy.view = tw_insert(dy.view, axis, tw_extent(x.view, axis));
    x = by_element(gradient, parts, x), dy = by_element(gradient, parts, dy);
    x.view = tw_merge(x.view, 1, gradient->depth_axes);
    dy.view = tw_merge(dy.view, 1, gradient->depth_axes);
    tw_bind_view(prelude, "X", &x);
    tw_bind_view(prelude, "DY", &dy);
    tw_bind_slot(prelude, "pixels", TW_SLOT_I64, tw_extent(x.view, 1));
}

static void open_sum(tw_program *program, const tw_access *all, const tw_access *out, const tw_access *bias,
                     tw_prelude *prelude) {
    tw_prelude_open(prelude, program,
                    &(tw_kernel_spec){.name = "sum_parts",
                                      .file = "sum_parts.c",
                                      .threads = THREADS,
                                      .blocks_per_sm = 4,
                                      .overlaps_predecessor = true});
    tw_bind_constant(prelude, "TW_OWN_SHARED", tw_reserve_shared(prelude, THREADS * VECTOR * sizeof(float), 1024));
    tw_bind_view(prelude, "PARTS", all);
    tw_bind_view(prelude, "OUT", out);
    tw_bind_constant(prelude, "HAS_BIAS", bias->view != NULL);
    if (bias->view) tw_bind_view(prelude, "BIAS", bias);
    tw_bind_slot(prelude, "elements", TW_SLOT_I64, tw_extent(out->view, 0));
}

static tw_status close_sum(tw_prelude *prelude, const tw_access *all) {
    tw_arena *arena = prelude->arena;
    int64_t count = tw_term_planned(tw_extent(all->view, 0)), pitch = tw_term_planned(tw_extent(all->view, 1)),
            rows = 1;
    while (rows < MOST_ROWS && rows * TOGETHER < count) rows *= 2;
    tw_bind_slot(prelude, "parts", TW_SLOT_I32, tw_term_argument(arena, count));
    tw_bind_slot(prelude, "rows", TW_SLOT_I32, tw_term_argument(arena, rows));
    tw_bind_slot(prelude, "lanes", TW_SLOT_DIVISOR32, tw_term_argument(arena, THREADS / rows));
    return tw_prelude_close(prelude, tw_term_argument(arena, tw_ceil_div(pitch, THREADS / rows * VECTOR)));
}

tw_status tw_add_sum_of_parts(tw_program *program, const tw_contraction *whole, const tw_parts *parts) {
    tw_access out = by_element(whole, parts, whole->out), bias = whole->bias, operands[TW_MAX_OPERANDS];
    for (int i = 0; i < whole->operand_count; i++) operands[i] = by_element(whole, parts, whole->operands[i]);
    if (bias.view) bias.view = tw_merge(bias.view, 0, whole->batch_axes + 1);
    TW_TRY(program->arena->status);
    tw_prelude prelude;
    open_sum(program, &parts->all, &out, &bias, &prelude);
    tw_bind_constant(&prelude, "HAS_TERMS", parts->may_be_spoilt);
    if (parts->may_be_spoilt) bind_terms(&prelude, whole, parts);
    tw_bind_epilogue(&prelude, whole->epilogue, operands, whole->operand_count);
    return close_sum(&prelude, &parts->all);
}

int64_t tw_plain_parts_bytes(int64_t count, int64_t elements) {
    return tw_round_up(count * tw_round_up(elements, PITCH) * (int64_t)sizeof(float), 256);
}

tw_access tw_reserve_plain_parts(tw_program *program, int64_t count, int64_t elements) {
    const tw_tensor all = tw_tensor_packed(TW_F32, 2, (int64_t[]){count, tw_round_up(elements, PITCH)});
    const tw_address address = tw_reserve_workspace(program, tw_plain_parts_bytes(count, elements));
    return (tw_access){tw_tensor_view(program->arena, &all, NULL), TW_F32, address, 256};
}

tw_status tw_add_sum_of_plain_parts(tw_program *program, const tw_access *all, tw_access out, const tw_access *bias) {
    out.view = tw_merge(out.view, 0, tw_rank(out.view));
    TW_TRY(program->arena->status);
    tw_prelude prelude;
    open_sum(program, all, &out, bias, &prelude);
    tw_bind_constant(&prelude, "HAS_TERMS", false);
    tw_bind_epilogue(&prelude, NULL, NULL, 0);
    return close_sum(&prelude, all);
}
