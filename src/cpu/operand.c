#include "cpu/operand.h"

/* False if an axis moves two coordinates, or if more than the extents depends on a run's sizes. */
static bool describe_affine(const tw_view *view, const int *axes, bool keeps_broadcasts, tw_cpu_operand *operand) {
    tw_affine affine;
    if (!tw_view_affine_extended(view, &affine)) return false;
    operand->root_count = affine.rank;
    for (int r = 0; r < affine.rank; r++) {
        const struct tw_affine_axis *root = &affine.axes[r];
        if (tw_term_varies(root->origin) || tw_term_varies(root->stride)) return false;
        tw_term run_extent = tw_term_varies(root->extent) ? root->extent : NULL;
        operand->roots[r] = (struct tw_cpu_root){tw_term_planned(root->origin),
                                                 tw_term_planned(root->extent),
                                                 tw_term_planned(root->stride),
                                                 root->is_padded,
                                                 root->mode,
                                                 run_extent};
        if (!root->is_padded && !keeps_broadcasts && operand->roots[r].stride == 0) continue;

        int64_t last = operand->roots[r].origin, first = last;
        for (int i = 0; i < tw_rank(view); i++) {
            int64_t step = tw_term_planned(root->steps[i]), extent = tw_term_planned(tw_extent(view, i));
            if (tw_term_varies(root->steps[i])) return false;
            if (step == 0 || extent <= 1) continue;
            if (operand->axes[axes[i]].step != 0) return false;
            operand->axes[axes[i]] = (struct tw_cpu_axis){r, step};
            *(step < 0 ? &first : &last) += step * (extent - 1);
        }
        operand->roots[r].is_padded &= run_extent || first < 0 || last >= operand->roots[r].extent;
        operand->is_padded |= operand->roots[r].is_padded;
    }
    return true;
}

static void describe_irregular(tw_arena *arena, const tw_view *view, const int *axes, tw_cpu_operand *operand) {
    operand->irregular = view;
    operand->root_count = tw_rank(view);
    tw_term index[TW_MAX_VIEW_RANK] = {0};
    for (int i = 0; i < tw_rank(view); i++) index[i] = tw_term_index(arena, i, tw_extent(view, i));
    tw_term offset = tw_view_lower(view, index).offset;
    for (int i = 0; i < tw_rank(view); i++) {
        tw_term step = tw_term_step(offset, i);
        operand->axes[axes[i]] = (struct tw_cpu_axis){i, 1};
        operand->roots[i].stride = step && !tw_term_varies(step) ? tw_term_planned(step) : 0;
    }
}

void tw_operand_describe(tw_arena *arena, const tw_access *access, const int *axes, int axis_count,
                         bool keeps_broadcasts, tw_cpu_operand *operand) {
    const tw_cpu_operand blank = {.dtype = access->dtype, .address = access->address, .axis_count = axis_count};
    *operand = blank;
    if (describe_affine(access->view, axes, keeps_broadcasts, operand)) return;
    *operand = blank;
    describe_irregular(arena, access->view, axes, operand);
}
