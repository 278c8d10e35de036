/* The sizes of a schedule's blocks: depth first, then columns and batches, and rows take the room that is left. */
#include "cpu/schedule.h"

#include "core/system.h"

#include <math.h>
#include <string.h>

/* What may sit in the caches, in elements. */
typedef struct budget {
    int64_t depth;       /* six rows of it stay in the first level */
    int64_t panels;      /* half of the second level */
    int64_t patch, sums; /* a quarter of it */
    int64_t far_panels;  /* a few times that level: they wait in the last one */
    int64_t held_sums;   /* a worker's share of the last level */
} budget;

static int64_t clamp(int64_t value, int64_t low, int64_t high) { return tw_min(tw_max(value, low), high); }

static budget find_budget(const tw_schedule *schedule) {
    int64_t first = clamp(tw_host_cache_bytes(1), 32 << 10, 64 << 10) / schedule->element_bytes;
    int64_t second = clamp(tw_host_cache_bytes(2), 256 << 10, 2 << 20) / schedule->element_bytes;
    int64_t last = clamp(tw_host_cache_bytes(3) / 2 / schedule->workers, 2 << 20, 4 << 20) / schedule->element_bytes;
    return (budget){first / 16, second / 2, second / 4, second / 4, tw_min(4 * second, last), last};
}

/* The length of equal blocks of at most `limit` that cover `extent`: a multiple of `unit` where that fits. */
static int64_t even_block(int64_t extent, int64_t limit, int64_t unit) {
    if (extent <= limit) return extent;
    if (limit < unit) limit = tw_max(limit, 1), unit = 1;
    return tw_round_up(tw_ceil_div(extent, tw_ceil_div(extent, limit / unit * unit)), unit);
}

static void fit_inner_first(tw_schedule *schedule, tw_mode mode, const int64_t *extents, int64_t limit, int64_t unit) {
    for (int i = schedule->modes[mode].count - 1; i >= 0; i--) {
        int axis = schedule->modes[mode].axes[i];
        schedule->block[axis] = even_block(extents[axis], limit, unit);
        limit /= schedule->block[axis];
    }
}

static int64_t size_of(const tw_schedule *schedule, tw_mode mode, const int64_t *extents) {
    return tw_axes_size(&schedule->modes[mode], extents);
}

/* As a filter's gradient does, whose rows are taps and then contiguous channels. */
static bool sums_over_pixels(const tw_schedule *schedule, const int64_t *extents) {
    const tw_axes *rows = &schedule->modes[TW_MODE_ROW], *depth = &schedule->modes[TW_MODE_DEPTH];
    return schedule->form == TW_FORM_OUTER && !tw_axes_are_flat(depth, extents) && !schedule->reads_left_in_place &&
           tw_axes_size(rows, extents) < tw_axes_size(depth, extents) &&
           tw_is_contiguous_along(schedule->left, rows, extents);
}

/* ---- Depth ---- */

/* Memory delivers long runs fastest, so a block of a matrix is long in the direction that its large operand lies in. */
static int64_t limit_flat_depth(const tw_schedule *schedule, const int64_t *extents, budget room, int64_t usual) {
    enum { STREAMS = 8, SHALLOW = 64 };
    const tw_axes *depth = &schedule->modes[TW_MODE_DEPTH];
    int64_t rows = size_of(schedule, TW_MODE_ROW, extents),
            columns = tw_round_up(extents[schedule->column_axis], schedule->width);
    if (schedule->form == TW_FORM_ROW || schedule->problem->is_batch_invariant) return usual;
    if (schedule->streams_right)
        return size_of(schedule, TW_MODE_DEPTH, extents) > room.sums / columns ? STREAMS : usual;
    if (!tw_is_contiguous_along(schedule->left, depth, extents) && (rows > TW_THIN_SIDE || columns <= 4 * TW_THIN_SIDE))
        return room.depth / 2;
    if (columns <= TW_THIN_SIDE) return clamp(room.panels / columns, usual, room.patch / TW_TILE_ROWS);
    if (!tw_is_contiguous_along(schedule->right, depth, extents) && rows <= TW_THIN_SIDE &&
        !schedule->problem->is_b_packed)
        return clamp(room.panels / columns, SHALLOW, usual);
    return usual;
}

static void block_depth(tw_schedule *schedule, const int64_t *extents, budget room) {
    const tw_axes *depth = &schedule->modes[TW_MODE_DEPTH];
    int64_t usual =
        clamp(room.panels / tw_round_up(extents[schedule->column_axis], schedule->width), room.depth, TW_SWEEP_DEPTH);
    int64_t limit = tw_axes_are_flat(depth, extents) ? limit_flat_depth(schedule, extents, room, usual) : usual;
    if (sums_over_pixels(schedule, extents) && size_of(schedule, TW_MODE_BATCH, extents) > 1)
        limit = room.depth / 4; /* which leaves room for neighbouring groups */

    /* A block of a filter has all its taps and some of its channels, so that the taps share one patch. */
    int channel_axis = tw_axes_inner(depth, extents);
    int64_t taps = tw_axes_size(depth, extents) / extents[channel_axis], line = TW_CACHE_LINE / schedule->element_bytes;
    if (taps * tw_min(extents[channel_axis], line) <= limit) {
        for (int i = 0; i < depth->count; i++) schedule->block[depth->axes[i]] = extents[depth->axes[i]];
        schedule->block[channel_axis] = even_block(extents[channel_axis], limit / taps, line);
    } else {
        fit_inner_first(schedule, TW_MODE_DEPTH, extents, limit, line);
    }

    /* Each strip goes through a deep block in several sweeps, as a long sum in one register loses accuracy. */
    int64_t block = tw_axes_size(depth, schedule->block);
    bool is_deep = block > usual && schedule->form != TW_FORM_DOT;
    schedule->sweep_depth = is_deep ? room.depth : block;
    if (is_deep) schedule->clipping.count = 0;
}

/* ---- Columns and batches ---- */

/* Workers form a grid. Each of its columns reads all the left operand, and each of its rows packs all the right. */
static int64_t count_worker_columns(const tw_schedule *schedule, const int64_t *extents) {
    int64_t workers = tw_ceil_div(schedule->workers, size_of(schedule, TW_MODE_BATCH, extents));
    int64_t columns = extents[schedule->column_axis], rows = size_of(schedule, TW_MODE_ROW, extents), best = 1;
    const tw_axes *depth = &schedule->modes[TW_MODE_DEPTH];
    double row_cost =
        tw_is_contiguous_along(schedule->left, depth, extents) ? 1 : 2; /* that of packing a column is 1 */
    if (schedule->reads_left_in_place || !tw_axes_are_flat(depth, extents)) row_cost /= 4;
    double best_cost = INFINITY;
    for (int64_t parts = 1; parts <= tw_min(workers, tw_ceil_div(columns, schedule->width)); parts++) {
        double cost = (double)rows * (double)parts * row_cost + (double)columns * (double)workers / (double)parts;
        if (workers % parts == 0 && cost <= best_cost) best = parts, best_cost = cost;
    }
    return best;
}

/* Panels in the second-level cache are the cheapest to pack. They outgrow it, and are swept a part at a time, when
 * narrow blocks would copy the left operand too often or read the right one in short runs. */
static int64_t limit_columns(const tw_schedule *schedule, const int64_t *extents, budget room) {
    enum { MOST_HELD = 1024, MOST = 4096 };
    /* Whole pixels are the longest runs, but an image's block also needs rows enough to share its windows. */
    const int64_t most_lanes = tw_axes_are_flat(&schedule->modes[TW_MODE_DEPTH], extents) ? 2048 : 512;
    if (schedule->form == TW_FORM_ROW) return MOST;
    bool stays_near = size_of(schedule, TW_MODE_ROW, extents) <= TW_THIN_SIDE || schedule->reads_left_in_place;
    int64_t most = schedule->sums_in_place || stays_near ? MOST : MOST_HELD;
    int64_t fitting = (stays_near ? room.panels : room.far_panels) / size_of(schedule, TW_MODE_DEPTH, schedule->block);
    return clamp(fitting, schedule->width, schedule->form == TW_FORM_LANES ? most_lanes : most) / schedule->width *
           schedule->width;
}

static void block_columns(tw_schedule *schedule, const int64_t *extents, budget room) {
    int64_t columns = extents[schedule->column_axis], depth = size_of(schedule, TW_MODE_DEPTH, schedule->block);
    int64_t limit = limit_columns(schedule, extents, room);
    int64_t blocks = tw_round_up(tw_ceil_div(columns, limit), count_worker_columns(schedule, extents));
    int64_t block = tw_min(tw_round_up(tw_ceil_div(columns, blocks), schedule->width), columns);
    schedule->block[schedule->column_axis] = block;
    schedule->sweep_columns = block * depth <= room.panels || schedule->streams_right
                                  ? block
                                  : tw_round_up(tw_ceil_div(room.panels / 2, depth), schedule->width);

    /* Narrow products go several at a time, as neighbouring groups share cache lines. */
    const int64_t columns_together = schedule->form == TW_FORM_PLANE ? 256 : 128;
    int64_t together = tw_min(columns_together / columns, limit / tw_round_up(columns, schedule->width));
    together = tw_min(tw_min(together, TW_BLOCK_BATCHES), room.patch / (TW_TILE_ROWS * depth));
    if (sums_over_pixels(schedule, extents)) { /* the patch should hold all of the taps and the channels */
        fit_inner_first(schedule, TW_MODE_BATCH, extents, 1, 1);
        fit_inner_first(schedule, TW_MODE_ROW, extents, TW_BLOCK_ROWS, 1);
        tw_schedule_lay_out_patch(schedule);
        together = tw_min(together, room.patch / schedule->patch.elements);
    }
    if (size_of(schedule, TW_MODE_ROW, extents) <= TW_BLOCK_ROWS)
        together = tw_min(together, tw_ceil_div(size_of(schedule, TW_MODE_BATCH, extents), schedule->workers));
    fit_inner_first(schedule, TW_MODE_BATCH, extents, together, 1);
}

/* ---- Rows ---- */

/* Shortens one axis by about a third: the one that leaves the least patch for each row. */
static void shrink_rows(tw_schedule *schedule, const int64_t *extents) {
    const tw_axes *rows = &schedule->modes[TW_MODE_ROW];
    int64_t *block = schedule->block, size = tw_axes_size(rows, block), best_length = 1;
    int best = rows->axes[0];
    double best_cost = INFINITY;
    for (int i = 0; i < rows->count; i++) {
        int axis = rows->axes[i];
        int64_t length = block[axis];
        if (length == 1) continue;
        block[axis] = even_block(extents[axis], length - 1 - (length - 1) / 3, length == size ? TW_TILE_ROWS : 1);
        tw_schedule_lay_out_patch(schedule);
        double cost = (double)schedule->patch.elements / (double)tw_axes_size(rows, block);
        cost *= 1 + 0.03 * i; /* an inner axis makes the runs shorter too */
        if (cost < best_cost) best = axis, best_length = block[axis], best_cost = cost;
        block[axis] = length;
    }
    block[best] = best_length;
}

/* The left operand's block has to stay in the cache unless it streams past once. */
static bool left_fits(tw_schedule *schedule, budget room) {
    if (schedule->streams_left && schedule->sweep_columns >= schedule->block[schedule->column_axis]) return true;
    tw_schedule_lay_out_patch(schedule);
    return schedule->patch.elements <= room.patch;
}

static void block_rows(tw_schedule *schedule, const int64_t *extents, budget room) {
    const tw_axes *modes = schedule->modes, *rows = &modes[TW_MODE_ROW];
    int64_t *block = schedule->block,
            sums_per_row = block[schedule->column_axis] * tw_axes_size(&modes[TW_MODE_BATCH], block);
    int64_t others =
        tw_axes_blocks(&modes[TW_MODE_BATCH], extents, block) * tw_axes_blocks(&modes[TW_MODE_COLUMN], extents, block);
    int64_t sharers = tw_ceil_div(schedule->workers, others), limit = tw_ceil_div(tw_axes_size(rows, extents), sharers);
    if (!schedule->sums_in_place) limit = tw_min(limit, room.sums / sums_per_row);
    limit = tw_round_up(clamp(limit, 1, TW_BLOCK_ROWS), TW_TILE_ROWS);

    for (int i = 0; i < rows->count; i++)
        block[rows->axes[i]] = even_block(extents[rows->axes[i]], limit, TW_TILE_ROWS);
    if (schedule->streams_left &&
        schedule->form == TW_FORM_LANES) { /* a strip is a column of pixels, and moves sideways */
        int across = tw_axes_inner(rows, extents);
        int64_t width = even_block(extents[across], limit / TW_TILE_ROWS, 1), narrowed[TW_CPU_MAX_AXES];
        memcpy(narrowed, extents, sizeof narrowed);
        narrowed[across] = 1;
        fit_inner_first(schedule, TW_MODE_ROW, narrowed, limit / width, TW_TILE_ROWS);
        block[across] = width;
    }
    while (tw_axes_size(rows, block) > limit) shrink_rows(schedule, extents);
    while (tw_axes_size(rows, block) > TW_TILE_ROWS && !left_fits(schedule, room)) shrink_rows(schedule, extents);
    if (tw_axes_are_flat(rows, extents)) { /* as many blocks for each of the workers that share them */
        int axis = tw_axes_inner(rows, extents);
        int64_t length = tw_ceil_div(extents[axis], tw_round_up(tw_ceil_div(extents[axis], block[axis]), sharers));
        block[axis] = tw_min(block[axis], tw_round_up(length, TW_TILE_ROWS));
    }
    int64_t size = tw_axes_size(rows, block);
    schedule->sum_elements = tw_round_up(size * sums_per_row, TW_MAX_VECTOR_BYTES / 4);

    /* Sums that wait for another block of depth need room; the more rows have it, the less often panels are packed. */
    enum { HELD_ROWS = 1024 };
    if (schedule->sums_in_place || tw_axes_blocks(&modes[TW_MODE_DEPTH], extents, block) == 1) return;
    int64_t held = tw_min(tw_ceil_div(HELD_ROWS, size), tw_ceil_div(room.held_sums, schedule->sum_elements));
    schedule->held_blocks = tw_min(held, tw_axes_blocks(rows, extents, block));
}

/* ---- All of it ---- */

static int count_workers(const tw_schedule *schedule, const int64_t *extents, int max_workers) {
    double shares = 0x1p-18; /* this many multiplications repay waking a thread */
    for (int axis = 0; axis < schedule->problem->axis_count; axis++) shares *= (double)extents[axis];
    if (schedule->form != TW_FORM_OUTER || schedule->streams_right) shares *= 4; /* each has a load of its own */
    return (int)fmax(fmin(shares, max_workers), 1);
}

static const tw_multipliers *multipliers(const tw_cpu_kernels *kernels, tw_dtype left) {
    switch (left) {
    case TW_F16: return &kernels->multiply_f16;
    case TW_BF16: return &kernels->multiply_bf16;
    case TW_F64: return &kernels->multiply_f64;
    case TW_I32: return &kernels->multiply_i32;
    default: return &kernels->multiply_f32;
    }
}

/* Columns that fill half of AVX-512's vector or less run up to twice as fast in AVX2's, which rounds alike. */
static const tw_cpu_kernels *narrow_vectors(tw_schedule *schedule, const int64_t *extents,
                                            const tw_cpu_kernels *kernels) {
    if (kernels->vector_bytes < TW_MAX_VECTOR_BYTES || schedule->form != TW_FORM_OUTER ||
        2 * extents[schedule->column_axis] > schedule->lanes || schedule->problem->is_b_packed)
        return kernels;
    kernels = TW_OF_LEVEL(tw_cpu_kernels, tw_cpu_level() - 1);
    schedule->lanes = kernels->vector_bytes / schedule->element_bytes;
    schedule->width = kernels->panel_bytes / schedule->element_bytes;
    return kernels;
}

void tw_schedule_make(const tw_cpu_contraction *problem, const int64_t *extents, int max_workers,
                      tw_schedule *schedule) {
    const tw_cpu_kernels *kernels = TW_FOR_LEVEL(tw_cpu_kernels);
    int64_t bytes = (int64_t)tw_dtype_size(problem->accumulator);
    *schedule = (tw_schedule){.problem = problem,
                              .element_bytes = bytes,
                              .lanes = kernels->vector_bytes / bytes,
                              .width = kernels->panel_bytes / bytes};
    int64_t sizes[TW_CPU_MAX_AXES]; /* an empty problem takes the blocks of a small one */
    for (int axis = 0; axis < TW_CPU_MAX_AXES; axis++)
        sizes[axis] = axis < problem->axis_count ? tw_max(extents[axis], 1) : 1;

    tw_schedule_choose_form(schedule, sizes);
    kernels = narrow_vectors(schedule, sizes, kernels);
    if (size_of(schedule, TW_MODE_DEPTH, extents) == 0) schedule->sums_in_place = false;
    tw_dtype left = tw_schedule_has_patch(schedule) ? problem->accumulator : schedule->left->dtype;
    schedule->multiply = multipliers(kernels, left);
    schedule->left_bytes = (int64_t)tw_dtype_size(left);
    schedule->workers = count_workers(schedule, sizes, max_workers);

    budget room = find_budget(schedule);
    block_depth(schedule, sizes, room);
    block_columns(schedule, sizes, room);
    block_rows(schedule, sizes, room);
    tw_schedule_lay_out(schedule, sizes);
}
