/* A schedule's first decisions: which factor is which, what a vector's lanes are, and what is used where it lies. */
#include "cpu/schedule.h"

enum {
    FEW_COLUMNS = 12, /* too few to repay transposing the left operand */
    LARGE_SIDE = 512, /* from here on a copy of the left operand, aligned and free of cache conflicts, repays itself */
    WIDE_IMAGE = 48,
};

/* Of a thin product, the large operand should stream from where it lies: on the left if it is contiguous in depth,
 * else on the right. Otherwise the lanes should follow the output. */
static bool prefers_transposed(const tw_cpu_contraction *problem, const int64_t *extents) {
    const tw_axes *rows = &problem->modes[TW_MODE_ROW], *columns = &problem->modes[TW_MODE_COLUMN];
    const tw_axes *depth = &problem->modes[TW_MODE_DEPTH];
    if (problem->is_b_packed || problem->skips_padding || !tw_axes_are_flat(depth, extents)) return false;
    bool follows_output = !tw_is_contiguous_along(&problem->out, columns, extents) &&
                          tw_is_contiguous_along(&problem->out, rows, extents);
    if (!tw_axes_are_flat(rows, extents)) /* a pointwise convolution, channels first */
        return follows_output && !problem->a.is_padded && extents[tw_axes_inner(rows, extents)] >= 2 * TW_THIN_SIDE;
    int64_t m = tw_axes_size(rows, extents), n = tw_axes_size(columns, extents), k = tw_axes_size(depth, extents);
    if (m <= TW_THIN_SIDE && n > m && k >= 8 * m) return tw_is_contiguous_along(&problem->b, depth, extents);
    if (n <= FEW_COLUMNS && m > n) return !tw_is_contiguous_along(&problem->a, depth, extents);
    return follows_output;
}

/* Groups that would each fill a quarter of a vector or less share one, unless they are long dot products. That
 * transposes their channels, which a filter gradient would do to both its images. */
static bool prefers_lanes(const tw_schedule *schedule, const int64_t *extents) {
    const tw_axes *modes = schedule->problem->modes, *batch = &modes[TW_MODE_BATCH], *depth = &modes[TW_MODE_DEPTH];
    if (batch->count == 0) return false;
    if (tw_axes_are_flat(depth, extents) && tw_axes_size(depth, extents) > 4 * schedule->lanes) return false;
    int64_t columns = tw_axes_size(&modes[TW_MODE_COLUMN], extents);
    bool is_gradient = tw_axes_size(&modes[TW_MODE_ROW], extents) < tw_axes_size(depth, extents);
    int64_t most = tw_max(schedule->lanes / 4, 1);
    return columns <= (is_gradient ? tw_min(most, 2) : most) && extents[tw_axes_inner(batch, extents)] > 2 * columns;
}

/* Such groups lie too far apart for that in an image whose channels come first, but its pixels do not. */
static bool prefers_planes(const tw_cpu_contraction *problem, const int64_t *extents) {
    const tw_axes *rows = &problem->modes[TW_MODE_ROW];
    int across = rows->axes[rows->count - 1];
    return rows->count > 1 && extents[across] > TW_TILE_ROWS && !problem->is_b_packed &&
           tw_operand_stride(&problem->a, across) == 1 && tw_operand_stride(&problem->out, across) == 1;
}

static void assign_axes(tw_schedule *schedule, const int64_t *extents) {
    const tw_cpu_contraction *problem = schedule->problem;
    bool is_free = !problem->is_batch_invariant, has_lanes = is_free && prefers_lanes(schedule, extents);
    bool is_transposed = is_free && !has_lanes && prefers_transposed(problem, extents);
    schedule->left = is_transposed ? &problem->b : &problem->a;
    schedule->right = is_transposed ? &problem->a : &problem->b;
    schedule->modes[TW_MODE_ROW] = problem->modes[is_transposed ? TW_MODE_COLUMN : TW_MODE_ROW];
    schedule->modes[TW_MODE_DEPTH] = problem->modes[TW_MODE_DEPTH];

    /* One axis lies along the vectors. Any other column is a batch in which the left operand repeats. */
    const tw_axes *others[] = {&problem->modes[TW_MODE_BATCH],
                               &problem->modes[is_transposed ? TW_MODE_ROW : TW_MODE_COLUMN]};
    tw_axes *rows = &schedule->modes[TW_MODE_ROW];
    bool has_planes = has_lanes && prefers_planes(problem, extents);
    schedule->column_axis = has_planes ? rows->axes[--rows->count] : tw_axes_inner(others[has_lanes ? 0 : 1], extents);
    schedule->modes[TW_MODE_COLUMN] = (tw_axes){1, {schedule->column_axis}};
    tw_axes *batch = &schedule->modes[TW_MODE_BATCH];
    for (int m = 0; m < 2; m++)
        for (int i = 0; i < others[m]->count; i++)
            if (others[m]->axes[i] != schedule->column_axis) batch->axes[batch->count++] = others[m]->axes[i];

    const tw_axes *depth = &schedule->modes[TW_MODE_DEPTH];
    bool is_dot = extents[schedule->column_axis] == 1 && tw_axes_are_flat(depth, extents) &&
                  tw_axes_size(depth, extents) >= 2 * schedule->lanes;
    schedule->form = is_dot ? TW_FORM_DOT : TW_FORM_OUTER;
    if (has_lanes) schedule->form = has_planes ? TW_FORM_PLANE : TW_FORM_LANES;
}

/* How the left operand's next rows arrive from memory. The processor follows long streams by itself, and better than
 * software can: a matrix has them, and so has a depthwise filter over wide images. Any other block is fetched ahead. */
static void choose_left(tw_schedule *schedule, const int64_t *extents) {
    const tw_cpu_operand *left = schedule->left;
    const tw_axes *rows = &schedule->modes[TW_MODE_ROW], *depth = &schedule->modes[TW_MODE_DEPTH];
    bool has_lanes = tw_form_slides_left(schedule->form), is_matrix = tw_axes_are_flat(depth, extents);
    bool is_large = schedule->form == TW_FORM_OUTER && tw_axes_size(rows, extents) >= LARGE_SIDE &&
                    extents[schedule->column_axis] >= LARGE_SIDE && is_matrix;
    bool widens =
        schedule->form == TW_FORM_DOT && (tw_operand_is_plain(left, TW_F16) || tw_operand_is_plain(left, TW_BF16));
    schedule->reads_left_in_place =
        (tw_operand_is_direct(left, schedule->problem->accumulator) || widens) && !is_large &&
        tw_is_contiguous_along(left, has_lanes ? &schedule->modes[TW_MODE_COLUMN] : depth, extents);
    if (schedule->form != TW_FORM_DOT) schedule->clipping = tw_clipping_find(left, rows, depth, extents);
    bool is_wide = schedule->form == TW_FORM_LANES && extents[tw_axes_inner(rows, extents)] >= WIDE_IMAGE;
    schedule->streams_left = !tw_schedule_has_patch(schedule) && (has_lanes ? !is_matrix && is_wide : is_matrix);
}

void tw_schedule_choose_form(tw_schedule *schedule, const int64_t *extents) {
    assign_axes(schedule, extents);
    choose_left(schedule, extents);
    const tw_cpu_contraction *problem = schedule->problem;
    const tw_cpu_operand *right = schedule->right;
    const tw_axes *columns = &schedule->modes[TW_MODE_COLUMN], *depth = &schedule->modes[TW_MODE_DEPTH];
    int64_t m = tw_axes_size(&schedule->modes[TW_MODE_ROW], extents), n = extents[schedule->column_axis];
    bool has_rows = schedule->form == TW_FORM_OUTER && n > 1 && !problem->is_batch_invariant && !problem->is_b_packed &&
                    tw_axes_are_flat(depth, extents) && tw_is_contiguous_along(right, columns, extents);
    int64_t pitch = tw_operand_stride(right, tw_axes_inner(depth, extents));
    bool is_one_panel = has_rows && n <= pitch && pitch <= schedule->width;
    schedule->streams_right = has_rows && m <= TW_TILE_ROWS;
    schedule->reads_right_in_place =
        (schedule->streams_right || is_one_panel) && tw_operand_is_plain(right, problem->accumulator);
    if (schedule->reads_right_in_place && m == 1 && !schedule->left->is_padded) schedule->form = TW_FORM_ROW;
    schedule->sums_in_place = tw_expression_is_identity(problem->epilogue.program) &&
                              tw_operand_is_plain(&problem->out, problem->accumulator) &&
                              tw_is_contiguous_along(&problem->out, columns, extents);
}
