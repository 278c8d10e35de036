/* The slow path for a left operand whose padding is no part of the sum, where a patch holds zeros in its place. */
#include "cpu/block.h"

#include <math.h>

static double read_real(const tw_block *block, const char *data, int64_t at) {
    return block->schedule->element_bytes == sizeof(double) ? ((const double *)data)[at] : ((const float *)data)[at];
}

static void write_real(const tw_block *block, char *data, int64_t at, double value) {
    if (block->schedule->element_bytes == sizeof(double))
        ((double *)data)[at] = value;
    else
        ((float *)data)[at] = (float)value;
}

/* Sets the mode's part of `index` to the box's position of that number, in row-major order. */
static void select_position(const tw_block *block, tw_mode mode, int64_t number, int64_t *index) {
    const tw_axes *axes = &block->schedule->modes[mode];
    for (int i = axes->count - 1; i >= 0; number /= block->box->extents[axes->axes[i--]])
        index[axes->axes[i]] = number % block->box->extents[axes->axes[i]];
}

static int64_t count_positions(const tw_block *block, tw_mode mode) {
    return tw_axes_size(&block->schedule->modes[mode], block->box->extents);
}

static int64_t offset_of(const tw_block *block, tw_mode mode, const int64_t *index, const int64_t *strides) {
    const tw_axes *axes = &block->schedule->modes[mode];
    int64_t offset = 0;
    for (int i = 0; i < axes->count; i++) offset += index[axes->axes[i]] * strides[axes->axes[i]];
    return offset;
}

/* Of a column's first element, in the batch that `index` has. */
static int64_t right_offset(const tw_block *block, const int64_t *index, int64_t column) {
    const tw_schedule *schedule = block->schedule;
    if (schedule->form == TW_FORM_PLANE) column = 0;
    return offset_of(block, TW_MODE_BATCH, index, block->right.strides) +
           column / schedule->width * block->panel_stride + column % schedule->width;
}

bool tw_block_right_is_finite(const tw_block *block) {
    const tw_schedule *schedule = block->schedule;
    const int64_t columns = schedule->form == TW_FORM_PLANE ? 1 : count_positions(block, TW_MODE_COLUMN);
    const int64_t depth = count_positions(block, TW_MODE_DEPTH);
    int64_t index[TW_CPU_MAX_AXES];
    bool is_finite = true;
    for (int64_t batch = 0; batch < count_positions(block, TW_MODE_BATCH); batch++) {
        select_position(block, TW_MODE_BATCH, batch, index);
        for (int64_t first = 0; first < columns; first += schedule->width) {
            const int64_t panel = right_offset(block, index, first), width = tw_min(schedule->width, columns - first);
            for (int64_t k = 0; k < depth; k++)
                for (int64_t j = 0; j < width; j++)
                    is_finite &= isfinite(read_real(block, block->right.data, panel + k * block->right_stride + j));
        }
    }
    return is_finite;
}

static bool is_padding(const tw_block *block, const int64_t *index) {
    const tw_cpu_operand *left = block->schedule->left;
    for (int root = 0; root < left->root_count; root++) {
        if (!left->roots[root].is_padded) continue;
        int64_t at = left->roots[root].origin;
        for (int axis = 0; axis < left->axis_count; axis++)
            if (left->axes[axis].root == root) at += (block->box->begin[axis] + index[axis]) * left->axes[axis].step;
        if (at < 0 || at >= tw_root_extent(&left->roots[root], block->call)) return true;
    }
    return false;
}

/* Adds the terms of the sum that `index` names. */
static void add_terms(const tw_block *block, int64_t *index) {
    const int64_t right = right_offset(block, index, index[block->schedule->column_axis]);
    int64_t left = 0, at = 0;
    for (tw_mode mode = TW_MODE_BATCH; mode <= TW_MODE_COLUMN; mode++) {
        left += offset_of(block, mode, index, block->left.strides);
        at += offset_of(block, mode, index, block->sums.strides);
    }
    double sum = block->accumulates ? read_real(block, block->sums.data, at) : 0;
    for (int64_t k = 0, depth = count_positions(block, TW_MODE_DEPTH); k < depth && !isnan(sum); k++) {
        select_position(block, TW_MODE_DEPTH, k, index);
        const double factor = read_real(block, block->right.data, right + k * block->right_stride);
        if (!isfinite(factor) && is_padding(block, index)) continue;
        sum += factor *
               read_real(block, block->left.data, left + offset_of(block, TW_MODE_DEPTH, index, block->left.strides));
    }
    write_real(block, block->sums.data, at, sum);
}

static void multiply_from(const tw_block *block, tw_mode mode, int64_t *index) {
    for (int64_t number = 0, count = count_positions(block, mode); number < count; number++) {
        select_position(block, mode, number, index);
        if (mode == TW_MODE_COLUMN)
            add_terms(block, index);
        else
            multiply_from(block, mode + 1, index);
    }
}

void tw_block_multiply_exactly(const tw_block *block) {
    multiply_from(block, TW_MODE_BATCH, (int64_t[TW_CPU_MAX_AXES]){0});
}
