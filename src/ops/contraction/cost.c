/* The cost model. A step takes as long as its busiest unit, and a share of the others' time, as they overlap
 * imperfectly and draw on the same power. A tile takes its steps and its store, and a launch its rounds of tiles; and
 * the whole is no faster than memory.
 *
 * The constants are clocks, or bytes per clock, fitted to random problems on an H100 (docs/performance.md). */
#include "ops/contraction/arrangement.h"

#include "core/integer.h"

#include <math.h>

static const double launch_seconds = 1.67e-6, overlapped_seconds = 3.11e-7;
static const double memory_share = 0.962, room_share = 0.939; /* of that, with half the stages */
static const double ramp_bytes = 115;                         /* of the first stage, which nothing overlaps */

/* A step. The engine's lines cost nothing when they are whole and tiled. */
static const double multiply_share = 0.663, shared_bytes = 185, cache_bytes = 100, latency = 669;
static const double cluster_step = 6.71, cluster_latency = 1.46;
static const double shown_cache = 0.475, shown_on_chip = 0.655;
static const double box = 23.1, im2col_line = 0.759, short_line = 0.44, outside_line = 0.956, cut_line = 0.158;
static const double gather_step = 143, wide_access = 0.24, narrow_access = 0.5, promoted_sum = 2, late_patch = 165;

/* Times the traffic, where lines straddle those of the cache. */
static const double skewed_read = 2.11, skewed_write = 1.27;

/* Memory takes writes best in runs of this many bytes, and this much slower in the shortest. */
static const double long_write_bytes = 512, short_write = 0.0574;

/* A tile. */
static const double engine_store_bytes = 75.9, lane_store_bytes = 16, store_line = 1.71, filter_bytes = 58.4;
static const double gather_side = 600; /* to locate the rows along one side of an image */
static const double operand_bytes = 24;

/* The share of a store that shows: in ping-pong, and of the last one besides; if it is held; if one team leads. */
static const double turn = 32, shown_store = 0.387, last_store = 0.495;
static const double shown_held_store = 0.735, shown_lead_store = 0.8;

/* A kernel that can split, and one part of a tile. */
static const double split_entry = 335, split = 5000, partial_read_bytes = 43.4, streamed_step = 1.3;

/* A cluster's blocks wait for each other whenever the operand that they do not share misses the cache. */
static const double unshared_bytes = 36600;

enum { CACHE_LINE = 128, MOST_PARTS = 64 };

static double cube(double x) { return x * x * x; }

/* What one step asks of a block, but for the cache, whose speed depends on how many blocks share it. */
typedef struct demand {
    double engine, gather, cached_bytes;
    double busiest, extra;
} demand;

static void add_load(demand *step, const tw_window_spec *window, const tw_matrix *matrix, double bytes, double inside) {
    const tw_geometry *geometry = &matrix->geometry;
    int slab = window->box.slab_bytes, width = matrix->vector * geometry->planned.element_bytes;
    bool is_along_lines = window->box.is_transposed == (matrix->along == TW_ROW);
    step->cached_bytes += bytes / window->sharers * (matrix->pitch % slab ? skewed_read : 1);
    if (!window->by_engine) {
        if (!is_along_lines) width = geometry->planned.element_bytes;
        step->gather += bytes / width * (width < 16 ? narrow_access : wide_access);
        return;
    }
    int64_t run = geometry->planned.extents[geometry->inner_axis[matrix->along]] * geometry->planned.element_bytes;
    double line = slab < CACHE_LINE ? short_line : geometry->slide_count ? im2col_line * !window->box.patch : 0;
    line += (1 - inside) * outside_line + (run % slab ? cut_line / (double)tw_ceil_div(run, slab) : 0);
    step->engine += bytes / slab / window->sharers * line;
}

/* The bytes of a window's tile that exist. */
static double tile_bytes(const tw_window_spec *window, const int64_t *variables) {
    int64_t rows = tw_min(window->rows, tw_mode_size(window->geometry, TW_ROW, variables));
    return (double)rows * window->columns * window->geometry->planned.element_bytes;
}

/* The share of the patches' pixels that belong to an image. */
static double patch_fill(const tw_geometry *out) {
    double share = 1;
    for (int axis = out->first_axis[TW_COLUMN] - 2; axis < out->first_axis[TW_COLUMN]; axis++)
        share *= (double)out->planned.extents[axis] / (double)tw_round_up(out->planned.extents[axis], TW_PATCH_SIDE);
    return share;
}

static demand demand_of(const tw_arrangement *it, const tw_target *target, const int64_t *variables) {
    const tw_instance *instance = it->instance;
    const tw_matrix *a = &it->operands->a, *b = &it->operands->b;
    bool has_patches = instance->loader == TW_PATCH;
    double taps = has_patches ? it->patching.tap_rows * it->patching.tap_columns : 1;
    double products = taps * instance->rows * instance->columns * it->b.columns * b->geometry.planned.element_bytes;
    double multiply = products / target->matrix_flops_per_clock * multiply_share;
    double shared = products * (1.0 / it->atom.m + 1.0 / it->atom.n) / shared_bytes;

    demand step = {.extra = it->ring.is_shared ? cluster_step : 0};
    if (has_patches) {
        add_load(&step, &it->a, a, it->ring.stage_bytes, a->inside * patch_fill(&it->operands->out.geometry));
        step.engine += box * instance->rows / it->atom.m;
        if (instance->filter_stays && it->ring.stages == 2) step.extra += late_patch;
    } else {
        add_load(&step, &it->a, a, tile_bytes(&it->a, variables), a->inside);
        step.engine += box * 2 * instance->depth_bytes / CACHE_LINE;
        step.busiest = latency * (it->ring.is_shared ? cluster_latency : 1) / (it->ring.stages - 1);
    }
    if (!instance->filter_stays) add_load(&step, &it->b, b, taps * tile_bytes(&it->b, variables), b->inside);
    if (it->product.promotes) step.extra += taps * it->sums * promoted_sum;
    if (step.gather > 0) step.gather += gather_step;
    if (instance->group_width && !has_patches) step.extra += gather_step;
    step.busiest = fmax(fmax(step.busiest, multiply), fmax(shared, fmax(step.engine, step.gather)));
    step.extra += shown_on_chip * (shared + step.engine);
    return step;
}

typedef struct launch {
    const tw_arrangement *it;
    const tw_target *target;
    demand step;
    double sum_bytes, store, shown_store; /* of a tile; what shows of its store before another */
} launch;

static double step_clocks(const launch *run, double clusters) {
    const tw_arrangement *it = run->it;
    if (!it->atom.is_async) return tw_wave_step_clocks(it, run->target);
    double busy = clusters * it->schedule.row_blocks * it->schedule.column_blocks / run->target->sms;
    double cache = run->step.cached_bytes * busy / cache_bytes;
    return fmax(run->step.busiest, cache) + shown_cache * cache + run->step.extra;
}

static double tile_clocks(const launch *run, double clusters) {
    double loop = (double)run->it->steps * step_clocks(run, clusters);
    if (run->it->atom.is_async && !run->it->a.by_engine) loop += gather_side * run->it->a.geometry->slide_count;
    if (run->it->ring.crews == 1) return loop + run->shown_store;
    return fmax(loop + run->shown_store, (loop + run->store) / 2);
}

/* Of the last round's tiles, cut in parts. */
static double split_clocks(const launch *run, int64_t tiles, int64_t parts) {
    double rounds = (double)tw_ceil_div(tiles * parts, run->it->schedule.clusters);
    double loop = (double)tw_ceil_div(run->it->steps, parts) * step_clocks(run, (double)(tiles * parts) / rounds);
    return rounds * (loop + split) + (double)parts * run->sum_bytes / partial_read_bytes + run->store;
}

/* Every cluster ends two parts. They are at different depths, so the cache serves fewer of their reads. */
static double stream_clocks(const launch *run, int64_t tiles) {
    int64_t clusters = run->it->schedule.clusters, last = tiles % clusters, whole_rounds = tiles / clusters;
    double clocks = (double)whole_rounds * tile_clocks(run, (double)clusters) + 1;
    if (!last) return clocks;
    double steps = (double)tw_ceil_div(last * run->it->steps, clusters), parts = (double)run->it->steps / steps + 1;
    return clocks + steps * step_clocks(run, (double)clusters) * streamed_step + 2 * split +
           parts * run->sum_bytes / partial_read_bytes + run->store;
}

/* Tries the parts that fill two rounds, one, and fractions of one. Returns the best clocks, or `clocks`. */
static double choose_parts(const launch *run, int64_t tiles, double clocks, tw_schedule_spec *schedule) {
    static const int eighths[] = {16, 8, 6, 4, 3, 2, 1};
    int64_t last = tiles % schedule->clusters, whole_rounds = tiles / schedule->clusters, tried = 0;
    if (!last || run->it->steps > INT32_MAX / MOST_PARTS) return clocks;
    double before = whole_rounds ? (double)whole_rounds * tile_clocks(run, schedule->clusters) : 0;
    for (int i = 0; i < TW_COUNT(eighths); i++) {
        int64_t parts = tw_min((int64_t)schedule->clusters * eighths[i] / 8 / last, tw_min(run->it->steps, MOST_PARTS));
        if (parts < 2 || parts == tried) continue;
        double with_parts = before + split_clocks(run, last, tried = parts);
        if (with_parts < clocks) clocks = with_parts, schedule->parts = (int)parts;
    }
    return clocks;
}

/* The output's bytes, weighted by how well memory takes a cluster's part of a line. */
static double written_bytes(const tw_arrangement *it, const tw_target *target, const int64_t *variables) {
    const tw_matrix *out = &it->operands->out;
    const tw_schedule_spec *schedule = &it->schedule;
    double bytes = tw_distinct_bytes(out, variables), weight = out->pitch % CACHE_LINE ? skewed_write : 1;
    if (bytes < (double)target->cache_bytes) return bytes * weight;
    int64_t line = tw_mode_size(&out->geometry, out->along, variables);
    int span =
        out->along == TW_ROW ? schedule->rows * schedule->row_blocks : schedule->columns * schedule->column_blocks;
    int64_t cuts = tw_ceil_div(line, span);
    double run = (double)(line * out->geometry.planned.element_bytes) / (double)cuts;
    return bytes * (weight + (cuts > 1 && run < long_write_bytes ? short_write * (1 - run / long_write_bytes) : 0));
}

double tw_arrangement_seconds(tw_arrangement *it, const tw_target *target, const int64_t *variables) {
    const tw_operands *operands = it->operands;
    const tw_window_spec *out = &it->out;
    int64_t tiles = tw_arrangement_tiles(it, variables);
    if (!tiles) return launch_seconds;
    double area = (double)it->instance->rows * it->instance->columns,
           bytes = area * out->geometry->planned.element_bytes;
    launch run = {it, target, .sum_bytes = area * (double)tw_dtype_size(it->atom.operands[TW_ATOM_D].dtype)};
    if (it->atom.is_async) run.step = demand_of(it, target, variables);
    double moving =
        bytes / (out->by_engine ? engine_store_bytes : lane_store_bytes) + bytes / out->box.slab_bytes * store_line;
    double held = (double)out->held * out->rows * out->columns * it->math_waves / area;
    double reading = area * operands->epilogue_bytes / operand_bytes;
    run.store = moving + reading + area * tw_expression_cost(operands->contraction.epilogue) / 128.0;
    run.shown_store = it->ring.crews > 1 ? turn + shown_store * (moving + reading)
                                         : run.store - moving * held * (1 - shown_held_store);

    double rounds = (double)tw_ceil_div(tiles, it->schedule.clusters);
    double clocks = rounds * tile_clocks(&run, (double)tiles / rounds) + it->instance->splits * split_entry;
    if (it->ring.crews > 1) clocks += last_store * run.store;
    if (it->ring.crews == 1) clocks += run.store * (it->ring.lead ? shown_lead_store : 1) - run.shown_store;
    if (it->instance->streams) clocks = stream_clocks(&run, tiles);
    if (it->instance->splits && !it->instance->streams) clocks = choose_parts(&run, tiles, clocks, &it->schedule);
    if (it->atom.is_async) clocks += it->ring.stage_bytes / ramp_bytes;
    if (it->instance->filter_stays) clocks += it->patching.filters.stage_bytes / filter_bytes;

    double a_bytes = tw_distinct_bytes(&operands->a, variables), b_bytes = tw_distinct_bytes(&operands->b, variables);
    double written = written_bytes(it, target, variables);
    double read =
        a_bytes + b_bytes +
        tw_distinct_bytes(&operands->out, variables) / out->geometry->planned.element_bytes * operands->epilogue_bytes;
    if (it->ring.is_shared) clocks += (it->a.sharers > 1 ? b_bytes : a_bytes) / unshared_bytes;
    double memory = (read + written) /
                    ((it->instance->leaves_room ? room_share : 1) * memory_share * target->memory_bytes_per_second);
    return launch_seconds - it->instance->leaves_room * overlapped_seconds +
           cbrt(cube(clocks / target->clock_hz) + cube(memory));
}
