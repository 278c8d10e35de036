/* The loops around the microkernel. A work item is a block of batches and columns, and a range of row blocks:
 *
 *     for each block of depth
 *         pack the right operand into panels
 *         for each block of rows
 *             find the left operand, or copy a patch
 *             multiply (block.c)
 *             after the last depth, finish the sums while they are in the cache
 *
 * Items share nothing, so no worker waits for another, and every sum has the same order on any number of threads. */
#include "cpu/contract.h"

#include "core/integer.h"
#include "cpu/block.h"
#include "cpu/threads.h"

#include <string.h>

typedef struct run {
    const tw_schedule *schedule;
    const int64_t *extents;
    const tw_call *call;
    int64_t blocks[TW_MODE_COUNT];
    int64_t row_ranges, items;
    int workers;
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

    int64_t columns = schedule->form == TW_FORM_PLANE ? 1 : box->extents[schedule->column_axis];
    int64_t whole = columns / schedule->width;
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
static void find_right(const run *job, int64_t key, int64_t depth_block, tw_block *block) {
    const tw_schedule *schedule = job->schedule;
    tw_worker *worker = block->worker;
    block->right.strides = schedule->panels.strides;
    block->right_stride = schedule->panels.depth_stride;
    block->panel_stride = schedule->panels.panel_stride;
    if (job->packed) {
        block->right.data = packed_panels(job, block->box, depth_block);
    } else if (schedule->reads_right_in_place) {
        block->right =
            (tw_block_operand){tw_operand_locate(schedule->right, job->call, block->box), job->right_strides};
        block->panel_stride = schedule->width;
        block->right_stride = job->right_strides[tw_axes_inner(&schedule->modes[TW_MODE_DEPTH], schedule->block)];
    } else {
        block->right.data = (char *)worker + schedule->panels_at;
        int64_t number = key * job->blocks[TW_MODE_DEPTH] + depth_block;
        if (worker->packed_block != number)
            pack_panels(job, block->box, block->right.data, (char *)worker + schedule->scratch_at);
        worker->packed_block = number;
    }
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

static tw_block_operand find_left(const run *job, tw_worker *worker, const tw_box *box) {
    const tw_schedule *schedule = job->schedule;
    if (schedule->reads_left_in_place &&
        (!tw_schedule_has_patch(schedule) || tw_operand_contains(schedule->left, job->call, box)))
        return (tw_block_operand){tw_operand_locate(schedule->left, job->call, box), job->left_strides};
    char *patch = (char *)worker + schedule->patch_at;
    tw_transfer transfer;
    begin_patch(&transfer, job, box, patch);
    transfer.scratch = (char *)worker + schedule->scratch_at;
    tw_transfer_read(&transfer);
    return (tw_block_operand){patch, schedule->patch.strides};
}

/* Sets `ahead` to fetch the left operand's `next` block in the time that multiplying `box` takes. */
static void foresee_left(const run *job, const tw_box *box, const tw_box *next, tw_lookahead *ahead) {
    const tw_schedule *schedule = job->schedule;
    const tw_axes *modes = schedule->modes;
    int64_t tiles = tw_axes_size(&modes[TW_MODE_BATCH], box->extents) *
                    tw_ceil_div(tw_axes_size(&modes[TW_MODE_ROW], box->extents), TW_TILE_ROWS) *
                    tw_ceil_div(box->extents[schedule->column_axis], schedule->width) *
                    tw_ceil_div(tw_axes_size(&modes[TW_MODE_DEPTH], box->extents), schedule->sweep_depth);
    tw_transfer transfer;
    begin_patch(&transfer, job, next, NULL);
    tw_transfer_foresee(&transfer, tiles, ahead);
}

/* ---- The sums ---- */

/* `slot` is the block's place in the worker's range of rows. `dense` is room for strides. */
static tw_block_operand find_sums(const run *job, tw_worker *worker, const tw_box *box, int64_t slot, int64_t *dense) {
    const tw_schedule *schedule = job->schedule;
    if (schedule->sums_in_place)
        return (tw_block_operand){tw_operand_locate(&schedule->problem->out, job->call, box), job->out_strides};
    if (!schedule->held_blocks) slot = 0;
    tw_schedule_dense_strides(schedule, box, dense);
    return (tw_block_operand){
        (char *)worker + schedule->sums_at + slot * schedule->sum_elements * schedule->element_bytes, dense};
}

/* ---- The loops ---- */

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

/* Moves the box to the first rows of what the worker will probably take after this block of depth. False if nothing. */
static bool select_successor(const run *job, int64_t item, int64_t depth_block, tw_box *box) {
    if (++depth_block == job->blocks[TW_MODE_DEPTH]) depth_block = 0, item += job->workers;
    if (item >= job->items) return false;
    int64_t first_row_block = 0, row_blocks = 0;
    select_rows(job, item, &first_row_block, &row_blocks);
    select_columns(job, item / job->row_ranges, box);
    select_block(job, TW_MODE_ROW, first_row_block, box);
    select_block(job, TW_MODE_DEPTH, depth_block, box);
    return true;
}

static void contract_item(void *context, int64_t item, int worker_number) {
    const run *job = context;
    const tw_schedule *schedule = job->schedule;
    tw_worker *worker = worker_at(job, worker_number);
    int64_t key = item / job->row_ranges, first_row_block = 0, row_blocks = 0, dense[TW_CPU_MAX_AXES];
    select_rows(job, item, &first_row_block, &row_blocks);

    tw_box box, next;
    tw_lookahead ahead;
    select_columns(job, key, &box);
    select_block(job, TW_MODE_ROW, first_row_block, &box);
    tw_block block = {.schedule = schedule, .call = job->call, .worker = worker, .box = &box};

    for (int64_t depth_block = 0; depth_block < job->blocks[TW_MODE_DEPTH]; depth_block++) {
        select_block(job, TW_MODE_DEPTH, depth_block, &box);
        find_right(job, key, depth_block, &block);
        const bool is_exact = tw_schedule_has_gaps(schedule) && !tw_block_right_is_finite(&block);
        block.accumulates = depth_block > 0;
        worker->tabulated_strides = NULL;

        for (int64_t slot = 0; slot < row_blocks; slot++) {
            select_block(job, TW_MODE_ROW, first_row_block + slot, &box);
            block.left = find_left(job, worker, &box);
            block.sums = find_sums(job, worker, &box, slot, dense);
            block.lookahead = NULL;
            if (!schedule->streams_left) {
                next = box;
                bool has_next = slot + 1 < row_blocks;
                if (has_next) select_block(job, TW_MODE_ROW, first_row_block + slot + 1, &next);
                if (has_next || select_successor(job, item, depth_block, &next))
                    foresee_left(job, &box, &next, block.lookahead = &ahead);
            }
            (is_exact ? tw_block_multiply_exactly : tw_block_multiply)(&block);
            if (!schedule->sums_in_place && depth_block == job->blocks[TW_MODE_DEPTH] - 1)
                tw_cpu_finish(schedule, job->call, &box, block.sums.data, (char *)worker + schedule->scratch_at);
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
    job.items = keys * job.row_ranges;
    job.workers = workers;

    for (int i = 0; i < workers; i++) worker_at(&job, i)->packed_block = -1;
    tw_cpu_parallel_for(job.items, workers, job.blocks[TW_MODE_DEPTH] ? contract_item : finish_empty_item, &job);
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
