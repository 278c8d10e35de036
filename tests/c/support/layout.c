#include "support/layout.h"

#include "core/integer.h"
#include "support/check.h"

static void make_wild(layout *form, bool is_output) {
    static const int steps[] = {1, 1, 1, 1, -1, -1, 2, -2, 0};
    for (int i = 0; i < form->rank; i++) {
        int other = (int)random_between(0, i), axis = form->order[i];
        form->order[i] = form->order[other];
        form->order[other] = axis;
        form->steps[i] = steps[random_between(0, is_output ? 7 : 8)];
    }
}

layout layout_draw(layout_kind kind, int rank, int inner_axis, bool is_output) {
    layout form = {.rank = rank, .unit = kind <= LAYOUT_PITCHED ? 16 : 1 << random_between(0, 3)};
    bool has_gaps = random_between(0, 2) == 0;
    for (int i = 0; i < rank; i++) {
        form.order[i] = i == rank - 1 ? inner_axis : i + (i >= inner_axis);
        form.steps[i] = 1;
        form.gaps[i] = has_gaps ? (int)random_between(0, 2) : 0;
    }
    if (kind == LAYOUT_WILD && random_between(0, 3)) make_wild(&form, is_output);
    return form;
}

tw_tensor layout_apply(const layout *form, tw_dtype dtype, const int64_t *extents) {
    int64_t element = (int64_t)tw_dtype_size(dtype), unit = tw_max(form->unit / element, 1), covered = 1;
    tw_tensor tensor = {.dtype = dtype, .rank = form->rank, .alignment = unit * element};
    for (int i = form->rank - 1; i >= 0; i--) {
        int axis = form->order[i], step = form->steps[axis];
        tensor.extents[axis] = extents[axis];
        tensor.strides[axis] = covered * step;
        if (step) covered = tw_round_up(covered * (step < 0 ? -step : step) * tw_max(extents[axis], 1), unit);
        covered += form->gaps[axis] * unit;
    }
    return tensor;
}
