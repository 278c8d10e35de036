/* How a contraction is cut into blocks that fit the caches, and how each block is laid out. */
#ifndef TW_CPU_SCHEDULE_H
#define TW_CPU_SCHEDULE_H

#include "cpu/clip.h"
#include "cpu/kernels.h"

/* Both factors move along a batch axis, the left one along a row, the right one along a column; depth is summed. */
typedef enum tw_mode { TW_MODE_BATCH, TW_MODE_ROW, TW_MODE_COLUMN, TW_MODE_DEPTH, TW_MODE_COUNT } tw_mode;

/* out = epilogue(the sum over depth of a * b) */
typedef struct tw_cpu_contraction {
    int axis_count;
    tw_axes modes[TW_MODE_COUNT];
    tw_cpu_operand a, b, out;
    tw_dtype accumulator;
    tw_cpu_expression epilogue;
    bool skips_padding;      /* a's is no part of the sum, rather than zeros */
    bool is_b_packed;        /* b's buffer holds what tw_cpu_pack_weights wrote */
    bool is_batch_invariant; /* the form and the blocks of depth ignore the rows and the batch */
} tw_cpu_contraction;

enum {
    TW_BLOCK_BATCHES = 64, /* the lengths of the offset tables */
    TW_BLOCK_ROWS = 384,
    TW_SWEEP_DEPTH = 1024,
    TW_THIN_SIDE = 64, /* with no more rows or columns, a product spends much of its time reading the other operand */
};

/* A dense copy of the left operand's block. Where a filter's windows overlap, it holds their union, once. */
typedef struct tw_patch {
    int64_t strides[TW_CPU_MAX_AXES];
    int64_t window_strides[TW_MAX_VIEW_RANK]; /* of each root axis that is copied as one range; else 0 */
    int64_t elements;
} tw_patch;

/* The right operand in panels: (batch, depth block, panel, depth, column). Strides are in elements. */
typedef struct tw_panels {
    int64_t strides[TW_CPU_MAX_AXES]; /* of the batch axes along which the operand moves; else 0 */
    int64_t depth_stride, panel_stride, block_stride;
    int64_t elements;
} tw_panels;

typedef struct tw_schedule {
    const tw_cpu_contraction *problem;
    tw_form form;
    const tw_multipliers *multiply;
    int64_t element_bytes; /* of the accumulator, which is also the type of all that is packed */
    int64_t left_bytes;    /* the same, but where the dot form reads a narrower type in place */

    int64_t lanes, width; /* the elements in a vector, and across a panel */

    /* The problem's modes, recast: its factors may have changed places, and there is one column axis. */
    const tw_cpu_operand *left, *right;
    tw_axes modes[TW_MODE_COUNT];
    int column_axis;

    int64_t block[TW_CPU_MAX_AXES];
    int64_t sweep_columns, sweep_depth; /* the part of a block that goes to the microkernel at once */
    int workers;

    bool reads_left_in_place; /* but for blocks that reach into padding that is not clipped */
    tw_clipping clipping;
    bool streams_left;  /* the processor fetches it unaided, as its strips are spread; else a lookahead does */
    bool streams_right; /* one strip uses it, so it keeps its rows: its panels lie side by side */
    bool reads_right_in_place;
    bool sums_in_place; /* in the output */
    tw_patch patch;
    tw_panels panels;
    int64_t sum_elements; /* of one block */
    int64_t held_blocks;  /* of rows, whose sums wait in the workspace for more depth; 0 if none has to */

    /* A worker's part of the workspace, in bytes from its start, which holds a tw_worker. */
    size_t panels_at, patch_at, sums_at, scratch_at, worker_bytes;
} tw_schedule;

/* The offset of each position of a block's mode, in row-major order. */
typedef struct tw_worker {
    int64_t left_rows[TW_BLOCK_ROWS], sum_rows[TW_BLOCK_ROWS], left_depths[TW_SWEEP_DEPTH];
    int64_t left_batches[TW_BLOCK_BATCHES], right_batches[TW_BLOCK_BATCHES], sum_batches[TW_BLOCK_BATCHES];
    const int64_t *tabulated_strides; /* those of `left_depths` */
    int64_t packed_block;             /* which of the right operand's blocks the panels hold, or -1 */
} tw_worker;

/* Serves any extents up to `extents`. Only the blocks of depth affect the result, and they ignore `max_workers`. */
void tw_schedule_make(const tw_cpu_contraction *problem, const int64_t *extents, int max_workers,
                      tw_schedule *schedule);

static inline bool tw_schedule_has_patch(const tw_schedule *schedule) {
    return !schedule->reads_left_in_place || (schedule->left->is_padded && schedule->clipping.count == 0);
}

/* Whether the microkernel reads zeros that are no part of the sum. */
static inline bool tw_schedule_has_gaps(const tw_schedule *schedule) {
    return schedule->problem->skips_padding && schedule->clipping.count == 0;
}

/* Of a block's sums in the workspace, which lie as (batch, row, column). */
void tw_schedule_dense_strides(const tw_schedule *schedule, const tw_box *box, int64_t *strides);

/* Steps of tw_schedule_make. No extent is zero. */
void tw_schedule_choose_form(tw_schedule *schedule, const int64_t *extents);
void tw_schedule_lay_out_patch(tw_schedule *schedule);
void tw_schedule_lay_out(tw_schedule *schedule, const int64_t *extents);

#endif
