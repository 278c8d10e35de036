/* Building chains, and refusing transforms that break their law. Sizes are checked at their planned values. */
#include "core/integer.h"
#include "view/transform.h"

/* The root that stands in when there is no memory for one. Its arena has failed, and so stops every transform. */
static tw_arena no_memory = {.status = TW_OUT_OF_MEMORY};
static const tw_view no_view = {.arena = &no_memory, .name = "strided", .origin = &tw_zero};

const char *const tw_padding_names[] = {"zeros", "replicate", "reflect", "circular"};

#define REFUSE(view, ...) (tw_arena_fail((view)->arena, TW_INVALID_ARGUMENT, __VA_ARGS__), (view))

static bool has_axes(const tw_view *view, const char *name, int axis, int count) {
    if (axis < 0 || count < 0 || axis > view->rank - count)
        (void)REFUSE(view, "%s: %d axes from axis %d do not lie within a view of rank %d", name, count, axis,
                     view->rank);
    return view->arena->status == TW_OK;
}

static bool has_room(const tw_view *view, const char *name, int parent_count, int count) {
    if (count < 0 || count > TW_MAX_VIEW_RANK - view->rank + parent_count)
        (void)REFUSE(view, "%s: cannot make %d axes, as a view has from 0 to %d", name, count, TW_MAX_VIEW_RANK);
    return view->arena->status == TW_OK;
}

/* A view in which `count` axes replace `parent_count`. NULL once the arena has failed. */
static tw_view *derive(const tw_view *parent, const char *name, tw_link link, int axis, int parent_count, int count,
                       const tw_term *extents, const tw_term *steps) {
    if (!has_axes(parent, name, axis, parent_count) || !has_room(parent, name, parent_count, count)) return NULL;
    int rank = parent->rank - parent_count + count;
    tw_view *view = tw_arena_allocate(parent->arena, sizeof *view + (size_t)(rank + count) * sizeof(tw_term));
    if (!view) return NULL;
    tw_term *own_extents = (tw_term *)(view + 1), *own_steps = own_extents + rank;
    view->arena = parent->arena;
    view->parent = parent;
    view->name = name;
    view->link = link;
    view->rank = rank;
    view->axis = axis;
    view->count = count;
    view->parent_count = parent_count;
    view->origin = &tw_zero;
    view->extents = own_extents;
    view->steps = own_steps;
    for (int i = 0; i < axis; i++) own_extents[i] = parent->extents[i];
    for (int i = axis + count; i < rank; i++) own_extents[i] = parent->extents[i - count + parent_count];
    for (int k = 0; k < count; k++) {
        if (extents[k]->planned < 0) {
            (void)REFUSE(parent, "%s: extent %lld is negative", name, (long long)extents[k]->planned);
            return NULL;
        }
        own_extents[axis + k] = extents[k];
        own_steps[k] = steps ? steps[k] : &tw_zero;
    }
    return view;
}

const tw_view *tw_strided(tw_arena *arena, int rank, const tw_term *extents, const tw_term *strides) {
    tw_view *view = derive(&(tw_view){.arena = arena}, "strided", TW_LINK_ROOT, 0, 0, rank, extents, strides);
    if (!view) return &no_view;
    view->parent = NULL;
    return view;
}

const tw_view *tw_tensor_view(tw_arena *arena, const tw_tensor *tensor, const tw_term *variables) {
    tw_term extents[TW_MAX_RANK], strides[TW_MAX_RANK];
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t stride = tensor->strides[axis];
        extents[axis] = variables && variables[axis] ? variables[axis] : tw_term_argument(arena, tensor->extents[axis]);
        strides[axis] = stride == 0 || stride == 1 ? tw_term_constant(arena, stride) : tw_term_argument(arena, stride);
    }
    return tw_strided(arena, tensor->rank, extents, strides);
}

int tw_rank(const tw_view *view) { return view->rank; }
tw_term tw_extent(const tw_view *view, int axis) {
    return axis >= 0 && axis < view->rank ? view->extents[axis] : &tw_zero;
}

const tw_view *tw_reorder(const tw_view *view, const int *order) {
    if (view->arena->status) return view;
    tw_term extents[TW_MAX_VIEW_RANK];
    uint32_t seen = 0;
    bool is_identity = true;
    for (int i = 0; i < view->rank; i++) {
        if (order[i] < 0 || order[i] >= view->rank || (seen >> order[i] & 1))
            return REFUSE(view, "reorder: order[%d] is %d, but the order must name each of %d axes once", i, order[i],
                          view->rank);
        seen |= 1U << order[i];
        is_identity &= order[i] == i;
        extents[i] = view->extents[order[i]];
    }
    if (is_identity) return view;
    tw_view *child = derive(view, "reorder", TW_LINK_REORDER, 0, view->rank, view->rank, extents, NULL);
    if (!child) return view;
    for (int i = 0; i < view->rank; i++) child->order[i] = (uint8_t)order[i];
    return child;
}

/* An unchecked link, all of whose coordinates must lie within the parent's axis. */
static const tw_view *inside(const tw_view *view, const char *name, int axis, tw_term origin, int count,
                             const tw_term *extents, const tw_term *steps) {
    tw_view *child = derive(view, name, TW_LINK_LINEAR, axis, 1, count, extents, steps);
    if (!child) return view;
    child->origin = origin;
    int64_t ends[2] = {origin->planned, origin->planned}, extent = view->extents[axis]->planned;
    bool overflows = false;
    for (int k = 0; k < count; k++) {
        int64_t reach;
        if (extents[k]->planned == 0) return child;
        overflows |= __builtin_mul_overflow(extents[k]->planned - 1, steps[k]->planned, &reach);
        overflows |= __builtin_add_overflow(ends[reach > 0], reach, &ends[reach > 0]);
    }
    if (overflows) return REFUSE(view, "%s: the coordinates on axis %d overflow 64 bits", name, axis);
    if (ends[0] >= 0 && ends[1] < extent) return child;
    return REFUSE(view, "%s: coordinates %lld to %lld leave axis %d, whose extent is %lld", name, (long long)ends[0],
                  (long long)ends[1], axis, (long long)extent);
}

static const tw_view *checked(const tw_view *view, const char *name, int axis, tw_term origin, tw_term extent,
                              bool is_pad) {
    tw_view *child = derive(view, name, TW_LINK_LINEAR, axis, 1, 1, &extent, (tw_term[]){&tw_one});
    if (!child) return view;
    child->origin = origin;
    child->is_checked = true;
    child->is_pad = is_pad;
    return child;
}

const tw_view *tw_pad(const tw_view *view, int axis, tw_term low, tw_term high) {
    if (!has_axes(view, "pad", axis, 1) || (low == &tw_zero && high == &tw_zero)) return view;
    if (low->planned < 0 || high->planned < 0)
        return REFUSE(view, "pad: %lld and %lld elements on axis %d, but neither may be negative",
                      (long long)low->planned, (long long)high->planned, axis);
    tw_arena *arena = view->arena;
    tw_term extent = tw_term_add(arena, view->extents[axis], tw_term_add(arena, low, high));
    return checked(view, "pad", axis, tw_term_sub(arena, &tw_zero, low), extent, true);
}

const tw_view *tw_extend(const tw_view *view, int axis, tw_term low, tw_term high, tw_padding_mode mode) {
    if ((unsigned)mode > TW_PADDING_CIRCULAR)
        return REFUSE(view, "extend: mode is %d, which is no tw_padding_mode", (int)mode);
    const tw_view *padded = tw_pad(view, axis, low, high);
    if (padded == view || mode == TW_PADDING_ZEROS) return padded;
    int64_t extent = view->extents[axis]->low, reach = tw_max(low->high, high->high);
    int64_t most = mode == TW_PADDING_REPLICATE && extent > 0 ? INT64_MAX : extent - (mode == TW_PADDING_REFLECT);
    if (reach > tw_max(most, 0))
        return REFUSE(view, "extend: axis %d has extent %lld, too short for %lld elements of %s padding", axis,
                      (long long)extent, (long long)reach, tw_padding_names[mode]);
    tw_view *child = derive(view, "extend", TW_LINK_EXTEND, axis, 1, 1, &padded->extents[axis], padded->steps);
    if (!child) return view;
    child->origin = padded->origin;
    child->mode = mode;
    return child;
}

const tw_view *tw_reverse(const tw_view *view, int axis) {
    tw_term extent = tw_extent(view, axis);
    return inside(view, "reverse", axis, tw_term_add(view->arena, extent, &tw_minus_one), 1, &extent,
                  (tw_term[]){&tw_minus_one});
}

const tw_view *tw_offset(const tw_view *view, int axis, tw_term shift) {
    if (!has_axes(view, "offset", axis, 1) || shift == &tw_zero) return view;
    return checked(view, "offset", axis, shift, view->extents[axis], false);
}

const tw_view *tw_slice(const tw_view *view, int axis, tw_term begin, tw_term extent) {
    if (begin == &tw_zero && extent == tw_extent(view, axis) && has_axes(view, "slice", axis, 1)) return view;
    return inside(view, "slice", axis, begin, 1, &extent, (tw_term[]){&tw_one});
}

const tw_view *tw_freeze(const tw_view *view, int axis, tw_term at) {
    return inside(view, "freeze", axis, at, 0, NULL, NULL);
}

const tw_view *tw_embed(const tw_view *view, int axis, int count, const tw_term *extents, const tw_term *steps) {
    return inside(view, "embed", axis, &tw_zero, count, extents, steps);
}

const tw_view *tw_unmerge(const tw_view *view, int axis, int count, const tw_term *extents) {
    if (!has_axes(view, "unmerge", axis, 1) || !has_room(view, "unmerge", 1, count)) return view;
    tw_term steps[TW_MAX_VIEW_RANK];
    for (int k = count - 1; k >= 0; k--)
        steps[k] = k == count - 1 ? &tw_one : tw_term_mul(view->arena, extents[k + 1], steps[k + 1]);
    return inside(view, "unmerge", axis, &tw_zero, count, extents, steps);
}

const tw_view *tw_merge(const tw_view *view, int axis, int count) {
    if (!has_axes(view, "merge", axis, count) || count == 1) return view;
    tw_term extent = &tw_one;
    for (int k = count - 1; k >= 0; k--) extent = tw_term_mul(view->arena, view->extents[axis + k], extent);
    const tw_view *child = derive(view, "merge", count ? TW_LINK_MERGE : TW_LINK_IGNORE, axis, count, 1, &extent, NULL);
    return child ? child : view;
}

const tw_view *tw_insert(const tw_view *view, int axis, tw_term extent) {
    const tw_view *child = derive(view, "insert", TW_LINK_IGNORE, axis, 0, 1, &extent, NULL);
    return child ? child : view;
}

const tw_view *tw_replicate(const tw_view *view, int axis, int count, const tw_term *extents) {
    const tw_view *child = derive(view, "replicate", TW_LINK_IGNORE, axis, 0, count, extents, NULL);
    return child ? child : view;
}

const tw_view *tw_modulo(const tw_view *view, int axis, tw_term extent) {
    const tw_view *child = derive(view, "modulo", TW_LINK_MODULO, axis, 1, 1, &extent, NULL);
    if (!child) return view;
    if (view->extents[axis]->planned == 0 && extent->planned > 0)
        return REFUSE(view, "modulo: axis %d is empty, so it has nothing to repeat", axis);
    return child;
}

const tw_view *tw_xor(const tw_view *view, int axis, int with_axis) {
    if (!has_axes(view, "xor", axis, 1) || !has_axes(view, "xor", with_axis, 1)) return view;
    tw_term extent = view->extents[axis];
    if (axis == with_axis) return REFUSE(view, "xor: axis %d cannot be mixed with itself", axis);
    if (extent->varies || extent->planned < 1 || (extent->planned & (extent->planned - 1)))
        return REFUSE(view, "xor: axis %d has extent %lld, but needs a fixed power of two", axis,
                      (long long)extent->planned);
    tw_view *child = derive(view, "xor", TW_LINK_XOR, axis, 1, 1, &extent, NULL);
    if (!child) return view;
    child->with_axis = with_axis;
    return child;
}

static const tw_view *tabled(const tw_view *view, const char *name, tw_link link, int axis, int count,
                             const tw_term *extents, int buffer, tw_dtype dtype) {
    if (dtype != TW_I32 && dtype != TW_I64) return REFUSE(view, "%s: the table must hold i32 or i64", name);
    tw_view *child = derive(view, name, link, axis, 1, count, extents, NULL);
    if (!child) return view;
    child->buffer = buffer;
    child->table_dtype = dtype;
    return child;
}

const tw_view *tw_lookup(const tw_view *view, int axis, tw_term extent, int buffer, tw_dtype dtype) {
    return tabled(view, "lookup", TW_LINK_LOOKUP, axis, 1, &extent, buffer, dtype);
}

const tw_view *tw_segments(const tw_view *view, int axis, tw_term count, int buffer, tw_dtype dtype) {
    return tabled(view, "segments", TW_LINK_SEGMENTS, axis, 2, (tw_term[]){count, tw_extent(view, axis)}, buffer,
                  dtype);
}
