/* Walking a chain with numbers, on the host. It allocates nothing, so any thread may do it. */
#include "view/transform.h"

static int64_t table_entry(const tw_view *view, void *const *buffers, int64_t at) {
    const void *table = buffers[view->buffer];
    return view->table_dtype == TW_I32 ? ((const int32_t *)table)[at] : ((const int64_t *)table)[at];
}

static int64_t linear_sum(const tw_view *view, const int64_t *from, const int64_t *variables) {
    uint64_t sum = (uint64_t)tw_term_evaluate(view->origin, variables);
    for (int k = 0; k < view->count; k++)
        sum += (uint64_t)from[k] * (uint64_t)tw_term_evaluate(view->steps[k], variables);
    return (int64_t)sum;
}

static int64_t bring_inside(tw_padding_mode mode, int64_t at, int64_t extent) {
    if (at >= 0 && at < extent) return at;
    if (mode == TW_PADDING_CIRCULAR) return at < 0 ? at + extent : at - extent;
    int64_t edge = at < 0 ? 0 : extent - 1;
    return mode == TW_PADDING_REPLICATE ? edge : edge - (at - edge);
}

/* False if the element is invalid. */
static bool step_down(const tw_view *view, const int64_t *at, const int64_t *variables, void *const *buffers,
                      int64_t *parent) {
    for (int axis = 0; axis < view->rank; axis++) {
        int parent_axis = tw_parent_axis(view, axis);
        if (parent_axis >= 0) parent[parent_axis] = at[axis];
    }
    if (view->link == TW_LINK_REORDER || view->link == TW_LINK_IGNORE) return true;
    const int64_t *from = at + view->axis;
    int64_t *to = parent + view->axis, extent = tw_term_evaluate(tw_parent_extent(view, 0), variables);
    if (extent == 0) return false;
    switch (view->link) {
    case TW_LINK_LINEAR: *to = linear_sum(view, from, variables); break;
    case TW_LINK_MODULO: *to = *from % extent; break;
    case TW_LINK_XOR: *to = *from ^ at[view->with_axis] % extent; break;
    case TW_LINK_LOOKUP: *to = table_entry(view, buffers, *from); break;
    case TW_LINK_EXTEND: *to = bring_inside(view->mode, linear_sum(view, from, variables), extent); break;
    case TW_LINK_SEGMENTS:
        *to = from[1];
        return table_entry(view, buffers, from[0]) <= *to && *to < table_entry(view, buffers, from[0] + 1);
    default:
        *to = *from;
        for (int k = view->parent_count - 1; k > 0; k--) {
            int64_t radix = tw_term_evaluate(tw_parent_extent(view, k), variables);
            to[k] = *to % radix;
            *to /= radix;
        }
    }
    return *to >= 0 && *to < extent;
}

bool tw_view_locate(const tw_view *view, const int64_t *index, const int64_t *variables, void *const *buffers,
                    int64_t *offset) {
    *offset = 0;
    for (int axis = 0; axis < view->rank; axis++)
        if (index[axis] < 0 || index[axis] >= tw_term_evaluate(view->extents[axis], variables)) return false;
    int64_t coordinates[2][TW_MAX_VIEW_RANK] = {0};
    for (int side = 0; view->parent; view = view->parent, side ^= 1) {
        if (!step_down(view, index, variables, buffers, coordinates[side])) return false;
        index = coordinates[side];
    }
    *offset = linear_sum(view, index, variables);
    return true;
}
