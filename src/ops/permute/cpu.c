/* Permute on the CPU: the output's innermost axis and the input's span a matrix, and threads take blocks of it. */
#include "core/integer.h"
#include "cpu/matrix.h"
#include "cpu/threads.h"
#include "ops/permute/permute.h"

enum { BLOCK_ELEMENTS = 16384, TRANSPOSED_SIDE = 128 };

typedef struct schedule {
    const tw_permute *permute;
    tw_axes batches;
    tw_axis row, column;
    int64_t rows, columns; /* of a block */
    int64_t row_blocks, column_blocks, blocks, blocks_per_item;
    int max_threads;
} schedule;

typedef struct run {
    const schedule *schedule;
    const tw_call *call;
} run;

static void copy_blocks(void *context, int64_t item, int worker) {
    (void)worker;
    const run *r = context;
    const schedule *s = r->schedule;
    for (int64_t block = item * s->blocks_per_item; block < tw_min((item + 1) * s->blocks_per_item, s->blocks);
         block++) {
        int64_t column = block % s->column_blocks * s->columns,
                row = block / s->column_blocks % s->row_blocks * s->rows;
        tw_matrix sides[2];
        for (int side = 0; side < 2; side++) {
            tw_dtype dtype = side == TW_INPUT ? s->permute->x.dtype : s->permute->out.dtype;
            int64_t offset = tw_axes_offset(&s->batches, side, block / s->column_blocks / s->row_blocks) +
                             row * s->row.strides[side] + column * s->column.strides[side];
            char *corner = (char *)r->call->buffers[side] + offset * (int64_t)tw_dtype_size(dtype);
            sides[side] = (tw_matrix){corner, dtype, s->row.strides[side], s->column.strides[side]};
        }
        tw_matrix_copy(tw_min(s->rows, s->row.extent - row), tw_min(s->columns, s->column.extent - column),
                       sides[TW_OUTPUT], sides[TW_INPUT]);
    }
}

static void run_permute(const void *state, const tw_call *call) {
    const schedule *s = state;
    tw_cpu_parallel_for(tw_ceil_div(s->blocks, s->blocks_per_item), s->max_threads, copy_blocks, &(run){s, call});
}

tw_status tw_permute_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    const tw_permute *permute = task->detail;
    schedule *s = TW_NEW(task->arena, schedule, 1);
    if (!s) return TW_OUT_OF_MEMORY;
    *s = (schedule){.permute = permute, .batches = permute->axes, .row = {1, {0, 0}}, .max_threads = max_threads};
    s->column = s->batches.items[--s->batches.count];
    tw_axes_sort(&s->batches, TW_INPUT);
    if (s->batches.count) s->row = s->batches.items[--s->batches.count];
    tw_axes_sort(&s->batches, TW_OUTPUT);

    bool transposes = tw_stride_rank(s->row.strides[TW_INPUT]) < tw_stride_rank(s->column.strides[TW_INPUT]);
    int64_t least_rows = transposes ? tw_min(s->row.extent, TRANSPOSED_SIDE) : 1;
    s->columns = tw_max(1, tw_min(s->column.extent, BLOCK_ELEMENTS / least_rows));
    s->rows = tw_min(s->row.extent, BLOCK_ELEMENTS / s->columns);
    s->row_blocks = tw_ceil_div(s->row.extent, s->rows);
    s->column_blocks = tw_ceil_div(s->column.extent, s->columns);
    s->blocks = tw_axes_volume(&s->batches) * s->row_blocks * s->column_blocks;
    s->blocks_per_item = 4 * (BLOCK_ELEMENTS / (s->rows * s->columns));
    *job = (tw_cpu_job){.name = transposes ? "cpu_transpose" : "cpu_copy", .state = s, .run = run_permute};
    return TW_OK;
}
