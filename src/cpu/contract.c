/* The loops around the microkernel. A work item is a block of batches and columns, and a range of row blocks:
 *
 *     for each block of depth
 *         pack the right operand into panels
 *         for each block of rows
 *             find the left operand, or copy a patch
 *             multiply
 *             after the last depth, finish the sums while they are in the cache
 *
 * Items share nothing, so no worker waits for another, and every sum has the same order on any number of threads. */
#include "cpu/contract.h"

#include "core/integer.h"
#include "cpu/threads.h"

#include <string.h>

typedef struct run {
    const tw_schedule *schedule;
    const int64_t *extents;
    const tw_call *call;
    int64_t blocks[TW_MODE_COUNT];
    int64_t row_ranges;
    int64_t left_strides[TW_CPU_MAX_AXES], right_strides[TW_CPU_MAX_AXES], out_strides[TW_CPU_MAX_AXES];
    char *packed; /* all the panels, if they were packed ahead */
} run;

/* Moves the box to the mode's block of that number, in row-major order. */
static void select_block(const run *job, tw_mode mode, int64_t number, tw_box *box) {
    const tw_axes *axes = &job->schedule->modes[mode];
    for (int i = axes->count - 1; i >= 0; i--) {
        int axis = axes->axes[i];
        int64_t length = job->schedule->block[axis], extent = job->extents[axis];
        int64_t count = extent <= length ? 1 : tw_ceil_div(extent, length);
        box->begin[axis] = number % count * length;
        box->extents[axis] = tw_min(length, extent - box->begin[axis]);
        number /= count;
    }
}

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

/* ---- The right operand ---- */

static void pack_panels(const run *job, const tw_box *box, char *to, char *scratch) {
    const tw_schedule *schedule = job->schedule;
    const tw_panels *panels = &schedule->panels;
    const struct tw_cpu_axis column = schedule->right->axes[schedule->column_axis];
    tw_transfer transfer;
    tw_transfer_begin(&transfer, schedule->right, job->call, box->begin, to, schedule->problem->accumulator);
    transfer.scratch = scratch;
    for (int axis = 0; axis < schedule->problem->axis_count; axis++)
        if (panels->strides[axis])
            tw_transfer_add(&transfer, box->extents[axis], panels->strides[axis], schedule->right->axes[axis]);
    const tw_axes *depth = &schedule->modes[TW_MODE_DEPTH];
    int64_t stride = panels->depth_stride;
    for (int i = depth->count - 1; i >= 0; i--) {
        tw_transfer_add(&transfer, box->extents[depth->axes[i]], stride, schedule->right->axes[depth->axes[i]]);
        stride *= box->extents[depth->axes[i]];
    }

    int64_t columns = box->extents[schedule->column_axis], whole = columns / schedule->width;
    int rank = transfer.rank;
    tw_transfer_add(&transfer, whole, panels->panel_stride,
                    (struct tw_cpu_axis){column.root, column.step * schedule->width});
    tw_transfer_add(&transfer, schedule->width, 1, column);
    tw_transfer_read(&transfer);

    transfer.rank = rank;
    transfer.buffer += whole * panels->panel_stride * schedule->element_bytes;
    transfer.coordinates[column.root] += whole * schedule->width * column.step;
    tw_transfer_add(&transfer, columns % schedule->width, 1, column);
    tw_transfer_read(&transfer);
}

/* Where the box's panels lie among all of them. */
static char *packed_panels(const run *job, const tw_box *box, int64_t depth_block) {
    const tw_schedule *schedule = job->schedule;
    const tw_panels *panels = &schedule->panels;
    const tw_axes *batch = &schedule->modes[TW_MODE_BATCH];
    int64_t offset =
        depth_block * panels->block_stride + box->begin[schedule->column_axis] / schedule->width * panels->panel_stride;
    for (int i = 0; i < batch->count; i++) offset += box->begin[batch->axes[i]] * panels->strides[batch->axes[i]];
    return job->packed + offset * schedule->element_bytes;
}

/* `key` numbers the block of batches and columns. */
static void find_right(const run *job, tw_worker *worker, const tw_box *box, int64_t key, int64_t depth_block,
                       tw_product *product) {
    const tw_schedule *schedule = job->schedule;
    const int64_t *strides = schedule->panels.strides;
    product->right_stride = schedule->panels.depth_stride;
    product->panel_stride = schedule->panels.panel_stride;
    if (job->packed) {
        product->right = packed_panels(job, box, depth_block);
    } else if (schedule->reads_right_in_place) {
        strides = job->right_strides;
        product->right = tw_operand_locate(schedule->right, job->call, box);
        product->panel_stride = schedule->width;
        product->right_stride = strides[tw_axes_inner(&schedule->modes[TW_MODE_DEPTH], schedule->block)];
    } else {
        char *panels = (char *)worker + schedule->panels_at;
        int64_t block = key * job->blocks[TW_MODE_DEPTH] + depth_block;
        if (worker->packed_block != block) pack_panels(job, box, panels, (char *)worker + schedule->scratch_at);
        worker->packed_block = block;
        product->right = panels;
    }
    tabulate(&schedule->modes[TW_MODE_BATCH], box, strides, worker->right_batches);
}

/* ---- The left operand ---- */

static void begin_patch(tw_transfer *transfer, const run *job, const tw_box *box, char *to) {
    const tw_cpu_operand *left = job->schedule->left;
    const tw_patch *patch = &job->schedule->patch;
    tw_transfer_begin(transfer, left, job->call, box->begin, to, job->schedule->problem->accumulator);
    int64_t reach[TW_MAX_VIEW_RANK] = {0};
    for (int axis = 0; axis < left->axis_count; axis++) {
        struct tw_cpu_axis source = left->axes[axis];
        if (source.step && patch->window_strides[source.root])
            reach[source.root] += (box->extents[axis] - 1) * source.step;
        else if (patch->strides[axis])
            tw_transfer_add(transfer, box->extents[axis], patch->strides[axis], source);
    }
    for (int root = 0; root < left->root_count; root++)
        tw_transfer_add(transfer, reach[root] + 1, patch->window_strides[root], (struct tw_cpu_axis){root, 1});
}

/* Returns the strides of what it found. */
static const int64_t *find_left(const run *job, tw_worker *worker, const tw_box *box, tw_product *product) {
    const tw_schedule *schedule = job->schedule;
    product->left = schedule->reads_left_in_place ? tw_operand_locate(schedule->left, job->call, box) : NULL;
    if (product->left) return job->left_strides;
    char *patch = (char *)worker + schedule->patch_at;
    tw_transfer transfer;
    begin_patch(&transfer, job, box, patch);
    transfer.scratch = (char *)worker + schedule->scratch_at;
    tw_transfer_read(&transfer);
    product->left = patch;
    return schedule->patch.strides;
}

/* Only the first sweep's depth is tabulated: a block that takes several has one axis of depth. */
static void tabulate_depth(const tw_schedule *schedule, const tw_box *box, const int64_t *strides, tw_worker *worker) {
    if (schedule->form == TW_FORM_DOT) return;
    const tw_axes *depth = &schedule->modes[TW_MODE_DEPTH];
    tw_box sweep = *box;
    for (int i = 0; i < depth->count; i++)
        sweep.extents[depth->axes[i]] = tw_min(box->extents[depth->axes[i]], schedule->sweep_depth);
    tabulate(depth, &sweep, strides, worker->left_depths);
}

/* Copying a patch would wait for memory with nothing else to do, so the block before it fetches what it will read. */
static void foresee_patch(const run *job, const tw_box *box, int64_t next_row_block, tw_lookahead *ahead) {
    const tw_schedule *schedule = job->schedule;
    int64_t tiles = tw_axes_size(&schedule->modes[TW_MODE_BATCH], box->extents) *
                    tw_ceil_div(tw_axes_size(&schedule->modes[TW_MODE_ROW], box->extents), TW_TILE_ROWS) *
                    tw_ceil_div(box->extents[schedule->column_axis], schedule->width);
    tw_box next = *box;
    select_block(job, TW_MODE_ROW, next_row_block, &next);
    tw_transfer transfer;
    begin_patch(&transfer, job, &next, NULL);
    tw_transfer_foresee(&transfer, tiles, ahead);
}

/* ---- The sums ---- */

/* `slot` is the block's place in the worker's range of rows. */
static void find_sums(const run *job, tw_worker *worker, const tw_box *box, int64_t slot, tw_product *product) {
    const tw_schedule *schedule = job->schedule;
    if (schedule->sums_in_place) {
        product->sums = tw_operand_locate(&schedule->problem->out, job->call, box);
        tabulate(&schedule->modes[TW_MODE_ROW], box, job->out_strides, worker->sum_rows);
        tabulate(&schedule->modes[TW_MODE_BATCH], box, job->out_strides, worker->sum_batches);
        return;
    }
    if (!schedule->held_blocks) slot = 0;
    product->sums = (char *)worker + schedule->sums_at + slot * schedule->sum_elements * schedule->element_bytes;
    int64_t rows = tw_axes_size(&schedule->modes[TW_MODE_ROW], box->extents);
    int64_t batches = tw_axes_size(&schedule->modes[TW_MODE_BATCH], box->extents);
    for (int64_t i = 0; i < rows; i++) worker->sum_rows[i] = i * product->columns;
    for (int64_t i = 0; i < batches; i++) worker->sum_batches[i] = i * rows * product->columns;
}

/* ---- The loops ---- */

static void multiply_in_sweeps(const tw_schedule *schedule, const tw_product *block) {
    const int64_t bytes = schedule->element_bytes;
    tw_product sweep = *block;
    for (int64_t j = 0; j < block->columns; j += schedule->sweep_columns) {
        int64_t panel = j / schedule->width;
        sweep.columns = tw_min(schedule->sweep_columns, block->columns - j);
        sweep.sums = (char *)block->sums + j * bytes;
        for (int64_t i = 0; i < block->rows; i += schedule->sweep_rows) {
            sweep.rows = tw_min(schedule->sweep_rows, block->rows - i);
            sweep.row_offsets = block->row_offsets + i;
            sweep.sum_offsets = block->sum_offsets + i;
            for (int64_t k = 0; k < block->depth; k += schedule->sweep_depth) {
                int64_t left = (k ? k * block->depth_offsets[1] : 0) + (schedule->form == TW_FORM_LANES ? j : 0);
                sweep.depth = tw_min(schedule->sweep_depth, block->depth - k);
                sweep.left = (const char *)block->left + left * bytes;
                sweep.right =
                    (const char *)block->right + (panel * block->panel_stride + k * block->right_stride) * bytes;
                sweep.accumulates = block->accumulates || k > 0;
                schedule->multiply(&sweep);
            }
        }
    }
}

static void multiply_batches(const tw_schedule *schedule, const tw_worker *worker, int64_t batches,
                             const tw_product *first) {
    tw_product product = *first;
    for (int64_t i = 0; i < batches; i++) {
        product.left = (const char *)first->left + worker->left_batches[i] * schedule->element_bytes;
        product.right = (const char *)first->right + worker->right_batches[i] * schedule->element_bytes;
        product.sums = (char *)first->sums + worker->sum_batches[i] * schedule->element_bytes;
        multiply_in_sweeps(schedule, &product);
    }
}

static tw_worker *worker_at(const run *job, int number) {
    return (tw_worker *)((char *)job->call->workspace + (size_t)number * job->schedule->worker_bytes);
}

static void select_columns(const run *job, int64_t key, tw_box *box) {
    select_block(job, TW_MODE_BATCH, key / job->blocks[TW_MODE_COLUMN], box);
    select_block(job, TW_MODE_COLUMN, key % job->blocks[TW_MODE_COLUMN], box);
}

static void select_rows(const run *job, int64_t item, int64_t *first, int64_t *count) {
    int64_t range = item % job->row_ranges;
    int64_t share = job->blocks[TW_MODE_ROW] / job->row_ranges, extra = job->blocks[TW_MODE_ROW] % job->row_ranges;
    *first = range * share + tw_min(range, extra);
    *count = share + (range < extra);
}

/* With no depth the sums are zero, and the factors may have no memory at all. */
static void finish_empty_item(void *context, int64_t item, int worker_number) {
    const run *job = context;
    const tw_schedule *schedule = job->schedule;
    char *worker = (char *)worker_at(job, worker_number);
    int64_t first_row_block = 0, row_blocks = 0;
    select_rows(job, item, &first_row_block, &row_blocks);
    tw_box box = {0};
    select_columns(job, item / job->row_ranges, &box);
    for (int64_t slot = 0; slot < row_blocks; slot++) {
        select_block(job, TW_MODE_ROW, first_row_block + slot, &box);
        memset(worker + schedule->sums_at, 0, (size_t)(schedule->sum_elements * schedule->element_bytes));
        tw_cpu_finish(schedule, job->call, &box, worker + schedule->sums_at, worker + schedule->scratch_at);
    }
}

static void contract_item(void *context, int64_t item, int worker_number) {
    const run *job = context;
    const tw_schedule *schedule = job->schedule;
    const tw_axes *modes = schedule->modes;
    tw_worker *worker = worker_at(job, worker_number);
    int64_t key = item / job->row_ranges, first_row_block = 0, row_blocks = 0;
    select_rows(job, item, &first_row_block, &row_blocks);

    tw_box box;
    select_columns(job, key, &box);
    select_block(job, TW_MODE_ROW, first_row_block, &box);
    tw_product product = {.columns = box.extents[schedule->column_axis],
                          .row_offsets = worker->left_rows,
                          .depth_offsets = worker->left_depths,
                          .sum_offsets = worker->sum_rows};

    for (int64_t depth_block = 0; depth_block < job->blocks[TW_MODE_DEPTH]; depth_block++) {
        select_block(job, TW_MODE_DEPTH, depth_block, &box);
        find_right(job, worker, &box, key, depth_block, &product);
        product.depth = tw_axes_size(&modes[TW_MODE_DEPTH], box.extents);
        product.accumulates = depth_block > 0;
        const int64_t *tabulated = NULL;

        for (int64_t slot = 0; slot < row_blocks; slot++) {
            select_block(job, TW_MODE_ROW, first_row_block + slot, &box);
            const int64_t *strides = find_left(job, worker, &box, &product);
            if (strides != tabulated) tabulate_depth(schedule, &box, strides, worker);
            tabulated = strides;
            product.rows = tabulate(&modes[TW_MODE_ROW], &box, strides, worker->left_rows);
            int64_t batches = tabulate(&modes[TW_MODE_BATCH], &box, strides, worker->left_batches);
            find_sums(job, worker, &box, slot, &product);

            tw_lookahead ahead;
            product.lookahead = tw_schedule_has_patch(schedule) && slot + 1 < row_blocks ? &ahead : NULL;
            if (product.lookahead) foresee_patch(job, &box, first_row_block + slot + 1, &ahead);
            multiply_batches(schedule, worker, batches, &product);
            if (!schedule->sums_in_place && depth_block == job->blocks[TW_MODE_DEPTH] - 1)
                tw_cpu_finish(schedule, job->call, &box, product.sums, (char *)worker + schedule->scratch_at);
        }
    }
}

/* Each range of rows packs the panels again, so there are only as many as keep the workers evenly busy. */
static int64_t count_row_ranges(const run *job, int64_t keys, int workers) {
    int64_t ranges = job->schedule->held_blocks ? tw_ceil_div(job->blocks[TW_MODE_ROW], job->schedule->held_blocks) : 1;
    bool packs_once = job->packed || (keys == 1 && job->blocks[TW_MODE_DEPTH] == 1);
    if (packs_once && workers > 1) ranges = tw_max(ranges, tw_ceil_div(16 * (int64_t)workers, keys));
    while (keys * ranges % workers != 0 && keys * ranges < 16 * (int64_t)workers) ranges++;
    return tw_min(ranges, job->blocks[TW_MODE_ROW]);
}

static void begin_run(run *job, const tw_schedule *schedule, const int64_t *extents, const tw_call *call,
                      void *packed) {
    job->schedule = schedule;
    job->extents = extents;
    job->call = call;
    job->packed = packed;
    for (int mode = 0; mode < TW_MODE_COUNT; mode++)
        job->blocks[mode] = tw_axes_blocks(&schedule->modes[mode], extents, schedule->block);
    for (int axis = 0; axis < schedule->problem->axis_count; axis++) {
        job->left_strides[axis] = tw_operand_stride(schedule->left, axis);
        job->right_strides[axis] = tw_operand_stride(schedule->right, axis);
        job->out_strides[axis] = tw_operand_stride(&schedule->problem->out, axis);
    }
}

void tw_cpu_contract(const tw_schedule *schedule, const int64_t *extents, const tw_call *call) {
    const tw_cpu_contraction *problem = schedule->problem;
    run job;
    begin_run(&job, schedule, extents, call, problem->is_b_packed ? call->buffers[problem->b.address.buffer] : NULL);
    int64_t keys = job.blocks[TW_MODE_BATCH] * job.blocks[TW_MODE_COLUMN];
    if (keys == 0 || job.blocks[TW_MODE_ROW] == 0) return;
    int workers = tw_cpu_workers(schedule->workers);
    job.row_ranges = count_row_ranges(&job, keys, workers);

    for (int i = 0; i < workers; i++) worker_at(&job, i)->packed_block = -1;
    tw_cpu_parallel_for(keys * job.row_ranges, workers, job.blocks[TW_MODE_DEPTH] ? contract_item : finish_empty_item,
                        &job);
}

static void pack_item(void *context, int64_t item, int worker_number) {
    (void)worker_number;
    const run *job = context;
    int64_t depth_block = item % job->blocks[TW_MODE_DEPTH];
    tw_box box = {0};
    select_columns(job, item / job->blocks[TW_MODE_DEPTH], &box);
    select_block(job, TW_MODE_DEPTH, depth_block, &box);
    const tw_axes *batch = &job->schedule->modes[TW_MODE_BATCH];
    for (int i = 0; i < batch->count; i++)
        if (box.begin[batch->axes[i]] > 0 && job->schedule->panels.strides[batch->axes[i]] == 0) return; /* a repeat */
    pack_panels(job, &box, packed_panels(job, &box, depth_block), NULL);
}

void tw_cpu_pack_weights(const tw_schedule *schedule, const int64_t *extents, const tw_call *call, void *packed) {
    run job;
    begin_run(&job, schedule, extents, call, packed);
    int64_t items = job.blocks[TW_MODE_BATCH] * job.blocks[TW_MODE_COLUMN] * job.blocks[TW_MODE_DEPTH];
    tw_cpu_parallel_for(items, schedule->workers, pack_item, &job);
}
