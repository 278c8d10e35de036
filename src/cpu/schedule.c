#include "cpu/schedule.h"

#include "core/dtype.h"
#include "core/integer.h"
#include "core/system.h"

#include <stdlib.h>
#define KNOB(name, value) (getenv(name) ? atol(getenv(name)) : (value))

enum {
    FEW_ROWS = 2 * TW_TILE_ROWS, /* too few to repay packing the right operand */
    SKINNY_ROWS = 64,            /* few enough that packing the left one instead repays transposing the result */
    MAX_COLUMNS = 2048,
    WORK_PER_THREAD = 1 << 18, /* multiplications that repay waking a thread */
};

int64_t tw_axes_size(const tw_axes *mode, const int64_t *extents) {
    int64_t size = 1;
    for (int i = 0; i < mode->count; i++) size *= extents[mode->axes[i]];
    return size;
}

int64_t tw_axes_blocks(const tw_axes *mode, const int64_t *extents, const int64_t *block) {
    int64_t count = 1;
    for (int i = 0; i < mode->count; i++) count *= tw_ceil_div(extents[mode->axes[i]], block[mode->axes[i]]);
    return count;
}

/* ---- The form: which operand is which, and what a vector's lanes are ---- */

/* The innermost axis that has more than one position, if any has. */
static int inner_axis(const tw_axes *mode, const int64_t *extents) {
    int i = mode->count - 1;
    while (i > 0 && extents[mode->axes[i]] == 1) i--;
    return mode->axes[i];
}

static bool is_one_axis(const tw_axes *mode, const int64_t *extents) {
    return tw_axes_size(mode, extents) == extents[inner_axis(mode, extents)];
}

static bool is_contiguous(const tw_cpu_operand *operand, const tw_axes *mode, const int64_t *extents) {
    int axis = inner_axis(mode, extents);
    return extents[axis] == 1 || tw_operand_stride(operand, axis) == 1;
}

/* Of a thin product, the large operand should stream from where it lies: on the left if it is contiguous in depth,
 * else on the right. Otherwise the lanes should follow the output. */
static bool prefers_transposed(const tw_cpu_contraction *problem, const int64_t *extents) {
    const tw_axes *rows = &problem->modes[TW_MODE_ROW], *columns = &problem->modes[TW_MODE_COLUMN];
    const tw_axes *depth = &problem->modes[TW_MODE_DEPTH];
    if (problem->is_b_packed || !is_one_axis(rows, extents) || !is_one_axis(depth, extents)) return false;
    int64_t m = tw_axes_size(rows, extents), n = tw_axes_size(columns, extents), k = tw_axes_size(depth, extents);
    if (m <= KNOB("SKINNY", SKINNY_ROWS) && n > m && k >= 8 * m) return is_contiguous(&problem->b, depth, extents);
    if (n <= FEW_ROWS && m > n) return !is_contiguous(&problem->a, depth, extents);
    return !is_contiguous(&problem->out, columns, extents) && is_contiguous(&problem->out, rows, extents);
}

/* Groups with too few channels to fill a vector share one instead. */
static bool prefers_lanes(const tw_cpu_contraction *problem, const int64_t *extents, int64_t lanes) {
    const tw_axes *batch = &problem->modes[TW_MODE_BATCH];
    if (batch->count == 0) return false;
    int64_t groups = extents[inner_axis(batch, extents)],
            columns = tw_axes_size(&problem->modes[TW_MODE_COLUMN], extents);
    bool is_window = !is_one_axis(&problem->modes[TW_MODE_DEPTH], extents) ||
                     tw_axes_size(&problem->modes[TW_MODE_DEPTH], extents) <= 4 * lanes;
    return is_window && 4 * columns <= tw_max(lanes, 4) && groups > 2 * columns;
}

static void choose_form(tw_schedule *schedule, const int64_t *extents, int64_t lanes) {
    const tw_cpu_contraction *problem = schedule->problem;
    bool has_lanes = prefers_lanes(problem, extents, lanes);
    bool is_transposed = !has_lanes && prefers_transposed(problem, extents);
    schedule->left = is_transposed ? &problem->b : &problem->a;
    schedule->right = is_transposed ? &problem->a : &problem->b;
    schedule->modes[TW_MODE_ROW] = problem->modes[is_transposed ? TW_MODE_COLUMN : TW_MODE_ROW];
    schedule->modes[TW_MODE_DEPTH] = problem->modes[TW_MODE_DEPTH];

    /* One axis lies along the vectors. Any other column is a batch in which the left operand repeats. */
    const tw_axes *others[] = {&problem->modes[TW_MODE_BATCH],
                               &problem->modes[is_transposed ? TW_MODE_ROW : TW_MODE_COLUMN]};
    schedule->column_axis = inner_axis(others[has_lanes ? 0 : 1], extents);
    schedule->modes[TW_MODE_COLUMN] = (tw_axes){1, {schedule->column_axis}};
    tw_axes *batch = &schedule->modes[TW_MODE_BATCH];
    for (int m = 0; m < 2; m++)
        for (int i = 0; i < others[m]->count; i++)
            if (others[m]->axes[i] != schedule->column_axis) batch->axes[batch->count++] = others[m]->axes[i];

    const tw_axes *depth = &schedule->modes[TW_MODE_DEPTH];
    bool is_dot =
        extents[schedule->column_axis] == 1 && is_one_axis(depth, extents) && tw_axes_size(depth, extents) >= 2 * lanes;
    schedule->form = has_lanes ? TW_FORM_LANES : is_dot ? TW_FORM_DOT : TW_FORM_OUTER;
}

/* What the kernels use where it lies. */
static void choose_copies(tw_schedule *schedule, const int64_t *extents) {
    const tw_cpu_contraction *problem = schedule->problem;
    const tw_axes *columns = &schedule->modes[TW_MODE_COLUMN], *depth = &schedule->modes[TW_MODE_DEPTH];
    const tw_cpu_operand *left = schedule->left, *right = schedule->right;
    schedule->reads_left_in_place = KNOB("INPLACE", 1) && left->dtype == problem->accumulator && !left->irregular &&
                                    is_contiguous(left, schedule->form == TW_FORM_LANES ? columns : depth, extents);
    schedule->reads_right_in_place = schedule->form == TW_FORM_OUTER && !problem->is_b_packed &&
                                     tw_operand_is_plain(right, problem->accumulator) && is_one_axis(depth, extents) &&
                                     extents[schedule->column_axis] > 1 && is_contiguous(right, columns, extents) &&
                                     tw_axes_size(&schedule->modes[TW_MODE_ROW], extents) <= KNOB("FEW", FEW_ROWS);
    schedule->sums_in_place = tw_expression_is_identity(problem->epilogue) &&
                              tw_operand_is_plain(&problem->out, problem->accumulator) &&
                              is_contiguous(&problem->out, columns, extents);
}

/* ---- Layouts ---- */

/* An odd number of cache lines, if it is long, so that what lies that far apart spreads over the cache's sets. */
static int64_t skewed(int64_t elements, int64_t element_bytes) {
    int64_t line = TW_CACHE_LINE / element_bytes;
    return elements < 8 * line ? elements : (tw_ceil_div(elements, line) | 1) * line;
}

/* The length of the root's range that the block touches, if its axes overlap there; else 0. */
static int64_t window_span(const tw_schedule *schedule, int root) {
    const tw_cpu_operand *left = schedule->left;
    int64_t span = 1;
    double positions = 1;
    for (int axis = 0; axis < left->axis_count; axis++) {
        if (left->axes[axis].root != root || left->axes[axis].step == 0 || schedule->block[axis] == 1) continue;
        if (left->axes[axis].step < 0) return 0;
        if (axis == schedule->column_axis) return 0;
        span += (schedule->block[axis] - 1) * left->axes[axis].step;
        positions *= (double)schedule->block[axis];
    }
    return (double)span < positions && schedule->form != TW_FORM_DOT ? span : 0;
}

/* Channels last: whatever the kernel reads together lies together. */
static void lay_out_patch(tw_schedule *schedule) {
    static const tw_mode inner_first[] = {TW_MODE_COLUMN, TW_MODE_DEPTH, TW_MODE_BATCH, TW_MODE_ROW};
    tw_patch *patch = &schedule->patch;
    *patch = (tw_patch){.elements = 1};
    for (int m = 0; m < TW_MODE_COUNT; m++) {
        const tw_axes *mode = &schedule->modes[inner_first[m]];
        if (inner_first[m] == TW_MODE_ROW) patch->elements = skewed(patch->elements, schedule->element_bytes);
        for (int i = mode->count - 1; i >= 0; i--) {
            int axis = mode->axes[i];
            struct tw_cpu_axis source = schedule->left->axes[axis];
            bool is_along_lanes = schedule->form == TW_FORM_DOT ? inner_first[m] == TW_MODE_DEPTH
                                                                : schedule->form == TW_FORM_LANES && m == 0;
            if ((source.step == 0 && !is_along_lanes) || (source.step != 0 && window_span(schedule, source.root)))
                continue;
            patch->strides[axis] = patch->elements;
            patch->elements *= schedule->block[axis];
        }
    }
    for (int root = schedule->left->root_count - 1; root >= 0; root--) {
        int64_t span = window_span(schedule, root);
        if (span == 0) continue;
        patch->window_strides[root] = patch->elements;
        for (int axis = 0; axis < schedule->left->axis_count; axis++)
            if (schedule->left->axes[axis].root == root && patch->strides[axis] == 0)
                patch->strides[axis] = patch->elements * schedule->left->axes[axis].step;
        patch->elements *= span;
    }
}

/* For `extents` of the right operand: one block of it, or all. */
static void lay_out_panels(tw_schedule *schedule, const int64_t *extents, int64_t width, int64_t lanes) {
    const tw_axes *batch = &schedule->modes[TW_MODE_BATCH], *depth = &schedule->modes[TW_MODE_DEPTH];
    int64_t columns = extents[schedule->column_axis];
    tw_panels *panels = &schedule->panels;
    *panels = (tw_panels){.width = width};
    panels->depth_stride = schedule->form == TW_FORM_DOT ? 1 : tw_min(width, tw_round_up(columns, lanes));
    panels->panel_stride = skewed(panels->depth_stride * tw_axes_size(depth, schedule->block), schedule->element_bytes);
    panels->block_stride = panels->panel_stride * tw_ceil_div(columns, width);
    panels->elements = panels->block_stride * tw_axes_blocks(depth, extents, schedule->block);
    for (int i = batch->count - 1; i >= 0; i--) {
        if (schedule->right->axes[batch->axes[i]].step == 0) continue;
        panels->strides[batch->axes[i]] = panels->elements;
        panels->elements *= extents[batch->axes[i]];
    }
}

/* ---- Blocks ---- */

/* Cache budgets, in elements. */
typedef struct budget {
    int64_t depth;  /* six rows of it stay in the first level */
    int64_t panels; /* stay in the second, beside the patch and the sums */
    int64_t patch, sums;
} budget;

static budget find_budget(int64_t element_bytes) {
    int64_t first = tw_host_cache_bytes(1), second = tw_host_cache_bytes(2);
    first = first ? tw_min(tw_max(first, 16 << 10), 64 << 10) : 32 << 10;
    second = second ? tw_min(tw_max(second, 256 << 10), 2 << 20) : 512 << 10;
    return (budget){KNOB("KC", first / 96), KNOB("P", second / 2048) * 1024 / element_bytes,
                    KNOB("A", second / 4096) * 1024 / element_bytes, second / 4 / element_bytes};
}

/* The length of equal blocks of at most `limit` that cover `extent`: a multiple of `unit` where that fits. */
static int64_t even_block(int64_t extent, int64_t limit, int64_t unit) {
    if (extent <= limit) return tw_max(extent, 1);
    if (limit < unit) return even_block(extent, tw_max(limit, 1), 1);
    return tw_round_up(tw_ceil_div(extent, tw_ceil_div(extent, limit / unit * unit)), unit);
}

static void fit_inner_first(tw_schedule *schedule, tw_mode mode, const int64_t *extents, int64_t limit, int64_t unit) {
    for (int i = schedule->modes[mode].count - 1; i >= 0; i--) {
        int axis = schedule->modes[mode].axes[i];
        schedule->block[axis] = even_block(extents[axis], limit, limit < extents[axis] ? unit : 1);
        limit /= schedule->block[axis];
    }
}

/* A block of a filter has all its taps and some of its channels, so that the taps share one patch. */
static void block_depth(tw_schedule *schedule, const int64_t *extents, budget room, int64_t width) {
    enum { STREAMS = 8 }; /* rows of an unpacked operand that the prefetcher follows at once */
    const tw_axes *depth = &schedule->modes[TW_MODE_DEPTH];
    int64_t columns = tw_round_up(extents[schedule->column_axis], width),
            line = TW_CACHE_LINE / schedule->element_bytes;
    int64_t limit = tw_min(tw_max(room.depth, room.panels / columns), KNOB("MAXKC", TW_BLOCK_DEPTH));
    if (schedule->reads_right_in_place && tw_axes_size(depth, extents) > room.sums / columns)
        limit = KNOB("STREAMS", STREAMS);

    int channel_axis = inner_axis(depth, extents);
    int64_t taps = tw_axes_size(depth, extents) / extents[channel_axis];
    if (taps * tw_min(extents[channel_axis], line) > limit) {
        fit_inner_first(schedule, TW_MODE_DEPTH, extents, limit, line);
        return;
    }
    for (int i = 0; i < depth->count; i++) schedule->block[depth->axes[i]] = extents[depth->axes[i]];
    schedule->block[channel_axis] = even_block(extents[channel_axis], limit / taps, line);
}

static void block_columns(tw_schedule *schedule, const int64_t *extents, budget room, int64_t width) {
    int64_t columns = extents[schedule->column_axis],
            depth = tw_axes_size(&schedule->modes[TW_MODE_DEPTH], schedule->block);
    int64_t rows = tw_axes_size(&schedule->modes[TW_MODE_ROW], extents);
    int64_t batches = tw_axes_size(&schedule->modes[TW_MODE_BATCH], extents);
    int64_t limit = tw_max(
        tw_min(room.panels / depth, schedule->form == TW_FORM_LANES ? KNOB("LANECOLS", 256) : MAX_COLUMNS), width);
    int64_t blocks = tw_ceil_div(columns, limit / width * width);

    /* Workers that share out columns each read all the left operand; if rows, each packs all the right. */
    if (batches < schedule->workers && rows <= 8 * columns) blocks = tw_round_up(blocks, schedule->workers);
    schedule->block[schedule->column_axis] = tw_min(tw_round_up(tw_ceil_div(columns, blocks), width), columns);

    /* Narrow products go several at a time, as neighbouring groups share cache lines. */
    int64_t together =
        tw_min(tw_min(KNOB("GROUPCOLS", 128) / columns, limit / tw_round_up(columns, width)), TW_BLOCK_BATCHES);
    together = tw_min(together, room.patch / (TW_TILE_ROWS * depth));
    if (rows <= TW_BLOCK_ROWS) together = tw_min(together, tw_ceil_div(batches, schedule->workers));
    fit_inner_first(schedule, TW_MODE_BATCH, extents, together, 1);
}

/* Elements of the patch for each useful row of the register tile. */
static double patch_cost(tw_schedule *schedule) {
    lay_out_patch(schedule);
    return (double)schedule->patch.elements / (double)tw_axes_size(&schedule->modes[TW_MODE_ROW], schedule->block);
}

/* Halves one axis of the rows at a time until the block fits: the one that adds least to the patch's border. */
static void block_rows(tw_schedule *schedule, const int64_t *extents, budget room) {
    const tw_axes *rows = &schedule->modes[TW_MODE_ROW], *batch = &schedule->modes[TW_MODE_BATCH];
    int64_t *block = schedule->block, row_elements = block[schedule->column_axis] * tw_axes_size(batch, block);
    int64_t others =
        tw_axes_blocks(batch, extents, block) * tw_axes_blocks(&schedule->modes[TW_MODE_COLUMN], extents, block);
    int64_t limit = tw_min(KNOB("ROWS", TW_BLOCK_ROWS),
                           tw_ceil_div(tw_axes_size(rows, extents), tw_ceil_div(schedule->workers, others)));
    if (!schedule->sums_in_place) limit = tw_min(limit, room.sums / row_elements);
    limit = tw_max(tw_round_up(limit, TW_TILE_ROWS), TW_TILE_ROWS);
    bool has_patch = !schedule->reads_left_in_place || schedule->left->is_padded;

    for (int i = 0; i < rows->count; i++)
        block[rows->axes[i]] = even_block(extents[rows->axes[i]], limit, TW_TILE_ROWS);
    for (;;) {
        int64_t size = tw_axes_size(rows, block);
        if (size <= limit) lay_out_patch(schedule);
        if (size <= TW_TILE_ROWS || (size <= limit && ((!has_patch && extents[schedule->column_axis] <= 32) ||
                                                       schedule->patch.elements <= room.patch)))
            break;
        int best = -1;
        int64_t best_length = 0;
        double best_cost = 0;
        for (int i = 0; i < rows->count; i++) {
            int axis = rows->axes[i];
            int64_t length = block[axis];
            if (length == 1) continue;
            block[axis] = even_block(extents[axis], length - 1 - (length - 1) / 3, length == size ? TW_TILE_ROWS : 1);
            double cost = patch_cost(schedule) * (1 + 0.03 * i); /* long runs copy faster */
            if (best < 0 || cost < best_cost) best = axis, best_length = block[axis], best_cost = cost;
            block[axis] = length;
        }
        block[best] = best_length;
    }
    if (!has_patch) schedule->patch.elements = 0;
    schedule->sum_elements = tw_round_up(tw_axes_size(rows, block) * row_elements, TW_MAX_VECTOR_BYTES / 4);
}

/* ---- The workspace ---- */

static size_t reserve(tw_schedule *schedule, int64_t bytes) {
    size_t at = schedule->worker_bytes;
    schedule->worker_bytes += (size_t)tw_round_up(bytes, 256);
    return at;
}

static void lay_out_workspace(tw_schedule *schedule, const int64_t *extents, budget room) {
    const tw_cpu_contraction *problem = schedule->problem;
    int64_t bytes = schedule->element_bytes, sum_blocks = schedule->sums_in_place ? 0 : 1;

    /* Sums that wait for another block of depth need room; the more rows have it, the less often panels are packed. */
    schedule->max_row_blocks = INT64_MAX;
    if (sum_blocks && tw_axes_blocks(&schedule->modes[TW_MODE_DEPTH], extents, schedule->block) > 1) {
        int64_t row_blocks = tw_axes_blocks(&schedule->modes[TW_MODE_ROW], extents, schedule->block);
        sum_blocks = schedule->max_row_blocks = tw_max(tw_min(4 * room.panels / schedule->sum_elements, row_blocks), 1);
    }
    int64_t epilogue_elements = (int64_t)problem->epilogue->stack_size * TW_EPILOGUE_RUN;
    for (int i = 0; i < TW_MAX_OPERANDS; i++) epilogue_elements += problem->operands[i] ? schedule->sum_elements : 0;

    reserve(schedule, sizeof(tw_worker));
    bool has_panels = !problem->is_b_packed && !schedule->reads_right_in_place;
    schedule->panels_at = reserve(schedule, has_panels ? schedule->panels.elements * bytes : 0);
    schedule->patch_at = reserve(schedule, schedule->patch.elements * bytes);
    schedule->sums_at = reserve(schedule, sum_blocks * schedule->sum_elements * bytes);
    schedule->epilogue_at =
        reserve(schedule, tw_expression_is_identity(problem->epilogue) ? 0 : epilogue_elements * bytes);
}

void tw_schedule_make(const tw_cpu_contraction *problem, const int64_t *extents, int max_workers,
                      tw_schedule *schedule) {
    const tw_cpu_kernels *kernels = TW_FOR_LEVEL(tw_cpu_kernels);
    *schedule = (tw_schedule){.problem = problem, .element_bytes = (int64_t)tw_dtype_size(problem->accumulator)};
    int64_t lanes = kernels->vector_bytes / schedule->element_bytes,
            width = kernels->panel_bytes / schedule->element_bytes;

    int64_t sizes[TW_CPU_MAX_AXES] = {0}; /* an empty problem takes the blocks of a small one */
    double work = 1;
    for (int axis = 0; axis < problem->axis_count; axis++)
        sizes[axis] = tw_max(extents[axis], 1), work *= (double)sizes[axis];
    choose_form(schedule, sizes, lanes);
    schedule->x = KNOB("X", 1);
    schedule->sweep_columns = KNOB("SW", 4096);
    choose_copies(schedule, sizes);
    if (tw_axes_size(&problem->modes[TW_MODE_DEPTH], extents) == 0) schedule->sums_in_place = false;
    schedule->multiply = (problem->accumulator == TW_F32   ? kernels->multiply_f32
                          : problem->accumulator == TW_F64 ? kernels->multiply_f64
                                                           : kernels->multiply_i32)[schedule->form];

    /* A product with no reuse waits for memory. */
    if (schedule->form != TW_FORM_OUTER || schedule->reads_right_in_place) work *= 4;
    schedule->workers =
        work >= (double)max_workers * WORK_PER_THREAD ? max_workers : (int)tw_max((int64_t)work / WORK_PER_THREAD, 1);

    budget room = find_budget(schedule->element_bytes);
    block_depth(schedule, sizes, room, width);
    block_columns(schedule, sizes, room, width);
    block_rows(schedule, sizes, room);
    lay_out_panels(schedule, problem->is_b_packed ? sizes : schedule->block, width, lanes);
    lay_out_workspace(schedule, sizes, room);
}
