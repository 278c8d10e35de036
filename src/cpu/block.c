#include "cpu/block.h"

/* The offset of each of the box's positions in a mode, in row-major order. Returns how many there are. */
static int64_t tabulate(const tw_axes *mode, const tw_box *box, const int64_t *strides, int64_t *offsets) {
    int64_t count = 1;
    offsets[0] = 0;
    for (int i = mode->count - 1; i >= 0; i--) {
        int64_t extent = box->extents[mode->axes[i]], stride = strides[mode->axes[i]];
        if (count == 1)
            for (int64_t j = 1; j < extent; j++) offsets[j] = j * stride;
        else
            for (int64_t j = count; j < count * extent; j++) offsets[j] = offsets[j - count] + stride;
        count *= extent;
    }
    return count;
}

/* Only the first sweep's depth is tabulated: a block that takes several has one axis of depth. */
static void tabulate_depth(const tw_schedule *schedule, const tw_box *box, const int64_t *strides, tw_worker *worker) {
    if (schedule->form == TW_FORM_DOT || worker->tabulated_strides == strides) return;
    worker->tabulated_strides = strides;
    const tw_axes *depth = &schedule->modes[TW_MODE_DEPTH];
    tw_box sweep = *box;
    for (int i = 0; i < depth->count; i++)
        sweep.extents[depth->axes[i]] = tw_min(box->extents[depth->axes[i]], schedule->sweep_depth);
    tabulate(depth, &sweep, strides, worker->left_depths);
}

/* A deep block has one run, along one axis. Each strip goes through all of it before the next one starts. */
static void multiply_deep(const tw_schedule *schedule, tw_multiplier multiply, const tw_product *block) {
    const int64_t bytes = schedule->element_bytes, depth = block->runs->length;
    int64_t row_offsets[TW_TILE_ROWS], sum_offsets[TW_TILE_ROWS];
    tw_run piece = {0};
    tw_product sweep = *block;
    sweep.runs = &piece, sweep.row_offsets = row_offsets, sweep.sum_offsets = sum_offsets;
    for (tw_strip strip = tw_first_strip(block); strip.rows; strip = tw_next_strip(block, strip)) {
        sweep.rows = strip.rows;
        for (int i = 0; i < strip.rows; i++) {
            row_offsets[i] = block->row_offsets[strip.first + i * strip.spacing];
            sum_offsets[i] = block->sum_offsets[strip.first + i * strip.spacing];
        }
        for (int64_t k = 0; k < depth; k += schedule->sweep_depth) {
            piece.length = tw_min(schedule->sweep_depth, depth - k);
            sweep.left = (const char *)block->left + k * block->depth_offsets[1] * bytes;
            sweep.right = (const char *)block->right + k * block->right_stride * bytes;
            sweep.accumulates = block->accumulates || k > 0;
            multiply(&sweep);
        }
    }
}

static void multiply_in_sweeps(const tw_schedule *schedule, tw_multiplier multiply, const tw_product *block) {
    const int64_t bytes = schedule->element_bytes;
    tw_product sweep = *block;
    for (int64_t j = 0, panel = 0; j < block->columns; j += schedule->sweep_columns, panel = j / schedule->width) {
        sweep.columns = tw_min(schedule->sweep_columns, block->columns - j);
        sweep.sums = (char *)block->sums + j * bytes;
        sweep.left = (const char *)block->left + (tw_form_slides_left(schedule->form) ? j : 0) * bytes;
        sweep.right = (const char *)block->right + panel * block->panel_stride * bytes;
        if (block->run_count && block->runs->length > schedule->sweep_depth)
            multiply_deep(schedule, multiply, &sweep);
        else
            multiply(&sweep);
    }
}

/* Lines are fetched ahead between runs, so a tile with many cuts its one run. Each cut costs about 1%. */
static int64_t cut_for_lookahead(const tw_lookahead *ahead, tw_run *runs) {
    enum { SHORTEST = 64 };
    const tw_run whole = runs[0];
    int64_t count = tw_min(ahead->lines_per_tile / TW_LINES_PER_RUN, whole.length / SHORTEST);
    if (count <= 1) return 1;
    int64_t length = whole.length / count / 8 * 8;
    for (int64_t i = 0; i < count; i++) runs[i] = (tw_run){whole.first + i * length, length};
    runs[count - 1].length = whole.length - (count - 1) * length;
    return count;
}

/* The processor cannot foresee a stream of windows, as one instruction reads all their taps. The last tap is the first
 * to reach each line. */
static int64_t find_lead(const tw_schedule *schedule, const tw_product *product) {
    const tw_run last = product->runs[product->run_count - 1];
    return product->depth_offsets[last.first + last.length - 1] * schedule->element_bytes + 4 * TW_CACHE_LINE;
}

/* Fills in the runs, and returns the kernel for them. */
static tw_multiplier choose_runs(const tw_block *block, const tw_box *part, tw_run *runs, tw_product *product) {
    enum { SHORTEST_UNROLLED = 12 };
    const tw_schedule *schedule = block->schedule;
    const tw_axes *depth = &schedule->modes[TW_MODE_DEPTH];
    int64_t count =
        schedule->form == TW_FORM_OUTER ? tw_find_runs(depth, block->box, part, block->left.strides, runs) : 0;
    bool is_contiguous = count > 0 && runs->length >= SHORTEST_UNROLLED;
    if (!is_contiguous)
        count = tw_find_runs(depth, block->box, part, NULL, runs);
    else if (count == 1 && runs->length <= schedule->sweep_depth && block->lookahead && block->lookahead->lines_left)
        count = cut_for_lookahead(block->lookahead, runs);
    product->runs = runs, product->run_count = count;
    return is_contiguous ? schedule->multiply->contiguous : schedule->multiply->by_form[schedule->form];
}

static void multiply_part(const void *context, const tw_box *part) {
    const tw_block *block = context;
    const tw_schedule *schedule = block->schedule;
    const tw_axes *rows = &schedule->modes[TW_MODE_ROW];
    tw_worker *worker = block->worker;
    tw_product product = {.rows = tabulate(rows, part, block->left.strides, worker->left_rows),
                          .columns = part->extents[schedule->column_axis],
                          .row_offsets = worker->left_rows,
                          .depth_offsets = worker->left_depths,
                          .right_stride = block->right_stride,
                          .panel_stride = block->panel_stride,
                          .sum_offsets = worker->sum_rows,
                          .accumulates = block->accumulates,
                          .spreads_strips = schedule->streams_left,
                          .lookahead = block->lookahead};
    tabulate(rows, part, block->sums.strides, worker->sum_rows);
    tw_run runs[TW_MAX_RUNS];
    tw_multiplier multiply = choose_runs(block, part, runs, &product);
    if (product.run_count == 0 && product.accumulates) return;
    if (product.run_count && schedule->streams_left && schedule->form == TW_FORM_LANES)
        product.lead = find_lead(schedule, &product);

    int64_t left = 0, sums = 0, bytes = schedule->element_bytes;
    for (int i = 0; i < rows->count; i++) {
        int64_t skipped = part->begin[rows->axes[i]] - block->box->begin[rows->axes[i]];
        left += skipped * block->left.strides[rows->axes[i]], sums += skipped * block->sums.strides[rows->axes[i]];
    }
    for (int64_t i = 0, batches = tw_axes_size(&schedule->modes[TW_MODE_BATCH], part->extents); i < batches; i++) {
        product.left = block->left.data + (left + worker->left_batches[i]) * schedule->left_bytes;
        product.right = block->right.data + worker->right_batches[i] * bytes;
        product.sums = block->sums.data + (sums + worker->sum_batches[i]) * bytes;
        multiply_in_sweeps(schedule, multiply, &product);
    }
}

void tw_block_multiply(const tw_block *block) {
    const tw_axes *batch = &block->schedule->modes[TW_MODE_BATCH];
    tabulate(batch, block->box, block->left.strides, block->worker->left_batches);
    tabulate(batch, block->box, block->right.strides, block->worker->right_batches);
    tabulate(batch, block->box, block->sums.strides, block->worker->sum_batches);
    tabulate_depth(block->schedule, block->box, block->left.strides, block->worker);
    tw_clipping clipping = block->schedule->clipping;
    for (struct tw_clipped_axis *axis = clipping.axes; axis < clipping.axes + clipping.count; axis++)
        axis->extent = tw_root_extent(axis->root, block->call);
    tw_clipping_visit(&clipping, block->box, multiply_part, block);
}
