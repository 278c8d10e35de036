/* Building a view by hand. */
#include "view/chain.h"

#include "core/memory.h"
#include "core/tensor.h"

_Static_assert(TW_MAX_CHAIN_RANK == TW_MAX_VIEW_RANK, "a chain is a view");

typedef enum transform {
    REORDER,
    EXTEND,
    REVERSE,
    OFFSET,
    SLICE,
    FREEZE,
    INSERT,
    REPLICATE,
    EMBED,
    MERGE,
    UNMERGE,
    MODULO,
    XOR,
    SEGMENTS,
    LOOKUP,
} transform;

/* The operands of a transform, in the order in which it takes them. */
typedef struct tw_chain_step {
    transform transform;
    int axis, count, other;
    tw_dtype dtype;
    int order[TW_MAX_VIEW_RANK];
    tw_number first[TW_MAX_VIEW_RANK], second[TW_MAX_VIEW_RANK];
} step;

static tw_term term_of(tw_arena *arena, tw_number number) {
    return number.is_constant ? tw_term_constant(arena, number.value) : tw_term_argument(arena, number.value);
}

static const tw_view *build_root(const tw_chain *chain, tw_arena *arena) {
    tw_term extents[TW_MAX_RANK], strides[TW_MAX_RANK];
    for (int axis = 0; axis < chain->tensor.rank; axis++) {
        int64_t stride = chain->tensor.strides[axis];
        bool is_constant = stride == 0 || stride == 1 || (chain->constant_strides >> axis & 1);
        extents[axis] = term_of(arena, (tw_number){chain->tensor.extents[axis], chain->constant_extents >> axis & 1});
        strides[axis] = term_of(arena, (tw_number){stride, is_constant});
    }
    return tw_strided(arena, chain->tensor.rank, extents, strides);
}

static const tw_view *build_step(const tw_view *view, const step *s, tw_arena *arena, int first_table) {
    tw_term first[TW_MAX_VIEW_RANK], second[TW_MAX_VIEW_RANK];
    for (int k = 0; k < TW_MAX_VIEW_RANK && (k == 0 || k < s->count); k++) {
        first[k] = term_of(arena, s->first[k]);
        second[k] = term_of(arena, s->second[k]);
    }
    switch (s->transform) {
    case REORDER: return tw_reorder(view, s->order);
    case EXTEND: return tw_extend(view, s->axis, *first, *second, (tw_padding_mode)s->other);
    case REVERSE: return tw_reverse(view, s->axis);
    case OFFSET: return tw_offset(view, s->axis, *first);
    case SLICE: return tw_slice(view, s->axis, *first, *second);
    case FREEZE: return tw_freeze(view, s->axis, *first);
    case INSERT: return tw_insert(view, s->axis, *first);
    case REPLICATE: return tw_replicate(view, s->axis, s->count, first);
    case EMBED: return tw_embed(view, s->axis, s->count, first, second);
    case MERGE: return tw_merge(view, s->axis, s->count);
    case UNMERGE: return tw_unmerge(view, s->axis, s->count, first);
    case MODULO: return tw_modulo(view, s->axis, *first);
    case XOR: return tw_xor(view, s->axis, s->other);
    case SEGMENTS: return tw_segments(view, s->axis, *first, first_table + s->other, s->dtype);
    default: return tw_lookup(view, s->axis, *first, first_table + s->other, s->dtype);
    }
}

const tw_view *tw_chain_view(const tw_chain *chain, tw_arena *arena, int first_table) {
    const tw_view *view = build_root(chain, arena);
    for (int i = 0; i < chain->step_count; i++) view = build_step(view, &chain->steps[i], arena, first_table);
    return view;
}

tw_status tw_chain_create(const tw_tensor *tensor, uint32_t constant_extents, uint32_t constant_strides,
                          tw_chain **chain) {
    if (!chain) return tw_fail(TW_INVALID_ARGUMENT, "chain is NULL");
    *chain = NULL;
    if (!tensor) return tw_fail(TW_INVALID_ARGUMENT, "tensor is NULL");
    tw_tensor checked = *tensor;
    TW_TRY(tw_tensor_check("tensor", &checked));
    tw_chain *made = tw_host_allocate(sizeof *made);
    if (!made) return tw_fail(TW_OUT_OF_MEMORY, "out of host memory: %zu bytes were needed", sizeof *made);
    made->tensor = checked;
    made->constant_extents = constant_extents;
    made->constant_strides = constant_strides;
    made->view = build_root(made, &made->arena);
    tw_status status = made->arena.status;
    if (status == TW_OK)
        *chain = made;
    else
        tw_chain_destroy(made);
    return status;
}

void tw_chain_destroy(tw_chain *chain) {
    if (chain) tw_arena_free(&chain->arena);
    tw_host_free(chain);
}

static tw_status append(tw_chain *chain, const step *s) {
    if (!chain) return tw_fail(TW_INVALID_ARGUMENT, "chain is NULL");
    tw_arena *arena = &chain->arena;
    step *steps = tw_arena_grow(arena, chain->steps, sizeof *steps, chain->step_count, &chain->step_capacity);
    if (steps) chain->steps = steps;
    const tw_view *view = build_step(chain->view, s, arena, 0);
    tw_status status = arena->status;
    arena->status = TW_OK;
    TW_TRY(status);
    chain->steps[chain->step_count++] = *s;
    chain->view = view;
    return TW_OK;
}

/* For a transform that makes `count` axes. */
static tw_status append_axes(tw_chain *chain, step s, const tw_number *extents, const tw_number *steps) {
    if (s.count < 0 || s.count > TW_MAX_VIEW_RANK)
        return tw_fail(TW_INVALID_ARGUMENT, "count is %d, but a view has from 0 to %d axes", s.count, TW_MAX_VIEW_RANK);
    if (s.count && (!extents || !steps))
        return tw_fail(TW_INVALID_ARGUMENT, "%s is NULL", extents ? "steps" : "extents");
    for (int k = 0; k < s.count; k++) {
        s.first[k] = extents[k];
        s.second[k] = steps[k];
    }
    return append(chain, &s);
}

tw_status tw_chain_reorder(tw_chain *chain, const int32_t *order) {
    if (!order) return tw_fail(TW_INVALID_ARGUMENT, "order is NULL");
    step s = {.transform = REORDER};
    for (int i = 0; i < tw_chain_rank(chain); i++) s.order[i] = order[i];
    return append(chain, &s);
}

tw_status tw_chain_pad(tw_chain *chain, int32_t axis, tw_number low, tw_number high) {
    return tw_chain_extend(chain, axis, low, high, TW_PADDING_ZEROS);
}

tw_status tw_chain_extend(tw_chain *chain, int32_t axis, tw_number low, tw_number high, tw_padding_mode mode) {
    return append(chain,
                  &(step){.transform = EXTEND, .axis = axis, .other = (int)mode, .first = {low}, .second = {high}});
}

tw_status tw_chain_reverse(tw_chain *chain, int32_t axis) {
    return append(chain, &(step){.transform = REVERSE, .axis = axis});
}

tw_status tw_chain_offset(tw_chain *chain, int32_t axis, tw_number shift) {
    return append(chain, &(step){.transform = OFFSET, .axis = axis, .first = {shift}});
}

tw_status tw_chain_slice(tw_chain *chain, int32_t axis, tw_number begin, tw_number extent) {
    return append(chain, &(step){.transform = SLICE, .axis = axis, .first = {begin}, .second = {extent}});
}

tw_status tw_chain_freeze(tw_chain *chain, int32_t axis, tw_number at) {
    return append(chain, &(step){.transform = FREEZE, .axis = axis, .first = {at}});
}

tw_status tw_chain_insert(tw_chain *chain, int32_t axis, tw_number extent) {
    return append(chain, &(step){.transform = INSERT, .axis = axis, .first = {extent}});
}

tw_status tw_chain_replicate(tw_chain *chain, int32_t axis, int32_t count, const tw_number *extents) {
    return append_axes(chain, (step){.transform = REPLICATE, .axis = axis, .count = count}, extents, extents);
}

tw_status tw_chain_embed(tw_chain *chain, int32_t axis, int32_t count, const tw_number *extents,
                         const tw_number *steps) {
    return append_axes(chain, (step){.transform = EMBED, .axis = axis, .count = count}, extents, steps);
}

tw_status tw_chain_merge(tw_chain *chain, int32_t axis, int32_t count) {
    return append(chain, &(step){.transform = MERGE, .axis = axis, .count = count});
}

tw_status tw_chain_unmerge(tw_chain *chain, int32_t axis, int32_t count, const tw_number *extents) {
    return append_axes(chain, (step){.transform = UNMERGE, .axis = axis, .count = count}, extents, extents);
}

tw_status tw_chain_modulo(tw_chain *chain, int32_t axis, tw_number extent) {
    return append(chain, &(step){.transform = MODULO, .axis = axis, .first = {extent}});
}

tw_status tw_chain_xor(tw_chain *chain, int32_t axis, int32_t with_axis) {
    return append(chain, &(step){.transform = XOR, .axis = axis, .other = with_axis});
}

/* For a transform that reads table number `other`. */
static tw_status append_tabled(tw_chain *chain, const step *s, int64_t entries) {
    if (!chain) return tw_fail(TW_INVALID_ARGUMENT, "chain is NULL");
    if (s->other < 0 || s->other >= TW_MAX_OPERANDS)
        return tw_fail(TW_INVALID_ARGUMENT, "table is %d, but must be from 0 to %d", s->other, TW_MAX_OPERANDS - 1);
    tw_tensor *table = &chain->tables[s->other];
    if (table->dtype && (table->dtype != s->dtype || table->extents[0] != entries))
        return tw_fail(TW_INVALID_ARGUMENT, "table %d already has %lld entries of %s", s->other,
                       (long long)table->extents[0], tw_dtype_name(table->dtype));
    if (entries > TW_MAX_SIZE) return tw_fail(TW_INVALID_ARGUMENT, "table %d would have over 2^56 entries", s->other);
    TW_TRY(append(chain, s));
    *table = tw_tensor_packed(s->dtype, 1, &entries);
    table->alignment = (int64_t)tw_dtype_size(s->dtype);
    return TW_OK;
}

tw_status tw_chain_lookup(tw_chain *chain, int32_t axis, tw_number extent, int32_t table, tw_dtype dtype) {
    step s = {.transform = LOOKUP, .axis = axis, .other = table, .dtype = dtype, .first = {extent}};
    return append_tabled(chain, &s, extent.value);
}

tw_status tw_chain_segments(tw_chain *chain, int32_t axis, tw_number count, int32_t table, tw_dtype dtype) {
    step s = {.transform = SEGMENTS, .axis = axis, .other = table, .dtype = dtype, .first = {count}};
    return append_tabled(chain, &s, count.value + (count.value < INT64_MAX));
}
