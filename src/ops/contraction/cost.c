/* The cost model. A step takes as long as the units that work on it together, a tile its steps and its store, a launch
 * its rounds of tiles; and the whole is no faster than memory. Units overlap imperfectly, so times combine as the cube
 * root of their cubes' sum, which is a little more than the longest.
 *
 * The constants are clocks, or bytes per clock, fitted to random problems on an H100 (docs/performance.md). */
#include "ops/contraction/arrangement.h"

#include "core/integer.h"

#include <math.h>

static const struct {
    double launch_seconds, memory_share;
    double multiply, shared_bytes;             /* times the matrix unit's best; read from shared memory */
    double cache_bytes, latency;               /* from the last-level cache, for each SM with all at work */
    double box, im2col_line, short_line;       /* for the copy engine. Whole tiled lines are never its limit */
    double outside_line, cut_line;             /* further, for one that it fills with zeros: wholly, or at its end */
    double skewed_read, skewed_write;          /* times the traffic, where lines straddle those of the cache */
    double gather_step, access, narrow_access; /* for the load waves */
    double cluster_step, filter_bytes;
    double engine_store_bytes, lane_store_bytes, store_line;
    double turn, exposed_store, last_store; /* ping-pong: a hand-over, and the shares of a store that show */
    double split, partial_write_bytes, partial_read_bytes;
} fitted = {
    .launch_seconds = 2.36e-6,
    .memory_share = 0.87,
    .multiply = 0.89,
    .shared_bytes = 142,
    .cache_bytes = 61.5,
    .latency = 850,
    .box = 59,
    .im2col_line = 1.24,
    .short_line = 1.46,
    .outside_line = 1.9,
    .cut_line = 0.65,
    .skewed_read = 1.8,
    .skewed_write = 1.25,
    .gather_step = 184,
    .access = 0.256,
    .narrow_access = 0.5,
    .cluster_step = 20,
    .filter_bytes = 49,
    .engine_store_bytes = 39.5,
    .lane_store_bytes = 16,
    .store_line = 0.72,
    .turn = 93,
    .exposed_store = 0.42,
    .last_store = 0.71,
    .split = 3300,
    .partial_write_bytes = 13,
    .partial_read_bytes = 135,
};

enum { CACHE_LINE = 128, MOST_PARTS = 64 };

static double cube(double x) { return x * x * x; }

/* What one step asks of a block, but for the cache, whose speed depends on how many blocks share it. */
typedef struct demand {
    double engine, gather, cache_bytes;
    double cubes, extra;
} demand;

static void add_load(demand *step, const tw_window_spec *window, const tw_matrix *matrix, double bytes, double inside) {
    const tw_geometry *geometry = &matrix->geometry;
    int slab = window->box.slab_bytes, width = matrix->vector * geometry->planned.element_bytes;
    bool is_along_lines = window->box.is_transposed == (matrix->along == TW_ROW);
    step->cache_bytes += bytes / window->sharers * (matrix->pitch % slab ? fitted.skewed_read : 1);
    if (!window->by_engine) {
        if (!is_along_lines) width = geometry->planned.element_bytes;
        step->gather += bytes / width * (width < 4 ? fitted.narrow_access : fitted.access);
        return;
    }
    int64_t run = geometry->planned.extents[geometry->inner_axis[matrix->along]] * geometry->planned.element_bytes;
    double line = slab < CACHE_LINE       ? fitted.short_line
                  : geometry->slide_count ? fitted.im2col_line * !window->box.patch
                                          : 0;
    line += (1 - inside) * fitted.outside_line + (run % slab ? fitted.cut_line / (double)tw_ceil_div(run, slab) : 0);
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
    double multiply = products / target->matrix_flops_per_clock * fitted.multiply;
    double shared = products * (1.0 / it->atom.m + 1.0 / it->atom.n) / fitted.shared_bytes;

    demand step = {.extra = it->ring.is_shared ? fitted.cluster_step : 0};
    if (has_patches) {
        add_load(&step, &it->a, a, it->ring.stage_bytes, a->inside * patch_fill(&it->operands->out.geometry));
        step.engine += fitted.box * instance->rows / it->atom.m;
    } else {
        add_load(&step, &it->a, a, tile_bytes(&it->a, variables), a->inside);
        step.engine += fitted.box * 2 * instance->depth_bytes / CACHE_LINE;
        step.cubes = cube(fitted.latency / (it->ring.stages - 1));
    }
    if (!instance->filter_stays) add_load(&step, &it->b, b, taps * tile_bytes(&it->b, variables), b->inside);
    if (it->product.promotes) step.extra += taps * it->sums * 2;
    step.cubes += cube(multiply) + cube(shared) + cube(step.engine) +
                  (step.gather > 0 ? cube(step.gather + fitted.gather_step) : 0);
    return step;
}

typedef struct launch {
    const tw_arrangement *it;
    const tw_target *target;
    demand step;
    double sum_bytes, store; /* of a tile */
} launch;

static double step_clocks(const launch *run, double clusters) {
    const tw_arrangement *it = run->it;
    if (!it->atom.is_async) return tw_wave_step_clocks(it, run->target);
    double busy = clusters * it->schedule.row_blocks * it->schedule.column_blocks / run->target->sms;
    return cbrt(run->step.cubes + cube(run->step.cache_bytes * busy / fitted.cache_bytes)) + run->step.extra;
}

static double tile_clocks(const launch *run, double clusters) {
    double loop = (double)run->it->steps * step_clocks(run, clusters);
    if (run->it->ring.crews == 1) return loop + run->store;
    return fmax(loop + fitted.turn + fitted.exposed_store * run->store, (loop + run->store) / 2);
}

/* Of the last round's tiles, cut in parts. */
static double split_clocks(const launch *run, int64_t tiles, int64_t parts) {
    double rounds = (double)tw_ceil_div(tiles * parts, run->it->schedule.clusters);
    double loop = (double)tw_ceil_div(run->it->steps, parts) * step_clocks(run, (double)(tiles * parts) / rounds);
    return rounds * (loop + fitted.split + run->sum_bytes / fitted.partial_write_bytes) +
           (double)parts * run->sum_bytes / fitted.partial_read_bytes + run->store;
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
        double split = before + split_clocks(run, last, tried = parts);
        if (split < clocks) clocks = split, schedule->parts = (int)parts;
    }
    return clocks;
}

static double distinct_bytes(const tw_matrix *matrix, const int64_t *variables) {
    double bytes = matrix->geometry.planned.element_bytes / matrix->reuse;
    for (tw_mode mode = TW_BATCH; mode <= TW_COLUMN; mode++)
        bytes *= (double)tw_mode_size(&matrix->geometry, mode, variables);
    return bytes;
}

double tw_arrangement_seconds(tw_arrangement *it, const tw_target *target, const int64_t *variables) {
    const tw_operands *operands = it->operands;
    const tw_window_spec *out = &it->out;
    int64_t tiles = tw_arrangement_tiles(it, variables);
    if (!tiles) return fitted.launch_seconds;
    double area = (double)it->instance->rows * it->instance->columns,
           bytes = area * out->geometry->planned.element_bytes;
    launch run = {it, target, .sum_bytes = area * (double)tw_dtype_size(it->atom.operands[TW_ATOM_D].dtype)};
    if (it->atom.is_async) run.step = demand_of(it, target, variables);
    run.store = bytes / (out->by_engine ? fitted.engine_store_bytes : fitted.lane_store_bytes) +
                bytes / out->box.slab_bytes * fitted.store_line +
                area * tw_expression_cost(operands->contraction.epilogue) / 128;

    double rounds = (double)tw_ceil_div(tiles, it->schedule.clusters);
    double clocks = rounds * tile_clocks(&run, (double)tiles / rounds) + it->instance->splits;
    if (it->ring.crews > 1) clocks += fitted.last_store * run.store;
    if (it->instance->splits) clocks = choose_parts(&run, tiles, clocks, &it->schedule);
    if (it->instance->filter_stays) clocks += it->patching.filters.stage_bytes / fitted.filter_bytes;

    double traffic =
        distinct_bytes(&operands->a, variables) + distinct_bytes(&operands->b, variables) +
        distinct_bytes(&operands->out, variables) * (operands->out.pitch % CACHE_LINE ? fitted.skewed_write : 1);
    return fitted.launch_seconds + cbrt(cube(clocks / target->clock_hz) +
                                        cube(traffic / (fitted.memory_share * target->memory_bytes_per_second)));
}
