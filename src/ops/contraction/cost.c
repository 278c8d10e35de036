/* The cost model. A step takes as long as its busiest unit, and a share of the others' time, as they overlap
 * imperfectly and draw on the same power. A tile takes its steps and its store, and a launch its rounds of tiles. Those
 * are no faster than memory; the *tail*, in which the last tiles are added up and stored, comes after both.
 *
 * The constants are the target's: jit/costs.h. */
#include "ops/contraction/arrangement.h"

#include "core/integer.h"

#include <math.h>

enum { CACHE_LINE = 128, MOST_PARTS = 64 };

/* Memory takes writes best in runs of this many bytes. */
static const double long_write_bytes = 512;

/* What one step asks of a block, but for the cache, whose speed depends on how many blocks share it. */
typedef struct demand {
    double tma, gather, cached_bytes, received_bytes;
    double busiest, extra;
} demand;

/* The share of a tile's lines that run past the end of the channels, or of the depth. */
static double cut_share(const tw_tile_spec *tile) {
    const tw_geometry *geometry = tile->geometry;
    int64_t length = geometry->planned.extents[geometry->inner_axis[tile->box.is_transposed ? TW_ROW : TW_COLUMN]];
    int64_t slab = tile->box.slab_bytes / geometry->planned.element_bytes;
    int64_t whole = length / slab, step = tile->box.is_transposed || tile->box.column_block ? slab : tile->columns;
    return length ? 1 - (double)(whole * slab) / (double)tw_round_up(length, step) : 0;
}

static void add_load(const tw_costs *costs, demand *step, const tw_tile_spec *tile, const tw_matrix *matrix,
                     double bytes, double inside, double cached_share) {
    const tw_geometry *geometry = &matrix->geometry;
    int slab = tile->box.slab_bytes, width = matrix->vector * geometry->planned.element_bytes;
    bool is_along_lines = tile->box.is_transposed == (matrix->along == TW_ROW);
    double skew = matrix->pitch % slab ? 16.0 / fmax(matrix->pitch, 16) : 0;
    step->received_bytes += bytes;
    step->cached_bytes += cached_share * bytes / tile->sharers * (1 + skew * costs->skewed_read_share);
    if (!tile->by_tma) {
        if (!is_along_lines) width = geometry->planned.element_bytes;
        step->gather += bytes / width * (width < 16 ? costs->narrow_access_clocks : costs->wide_access_clocks);
        return;
    }
    double line = slab < CACHE_LINE       ? costs->short_line_clocks
                  : geometry->slide_count ? costs->im2col_line_clocks * !tile->box.patch
                                          : 0;
    line += (1 - inside) * costs->outside_line_clocks + cut_share(tile) * costs->cut_line_clocks;
    step->tma += bytes / slab / tile->sharers * (line + costs->line_clocks + skew * costs->skewed_line_clocks);
}

/* The bytes of a tile's tile that exist. */
static double tile_bytes(const tw_tile_spec *tile, const int64_t *variables) {
    int64_t rows = tw_min(tile->rows, tw_mode_size(tile->geometry, TW_ROW, variables));
    return (double)rows * tile->columns * tile->geometry->planned.element_bytes;
}

/* The share of the patches' pixels that belong to an image. */
static double patch_fill(const tw_arrangement *it) {
    return (double)it->operands->out.geometry.planned.sizes[TW_ROW] / (double)tw_patched_rows(it, NULL);
}

static demand demand_of(const tw_arrangement *it, const tw_target *target, const int64_t *variables) {
    const tw_costs *costs = target->costs;
    const tw_instance *instance = it->instance;
    const tw_matrix *a = &it->operands->a, *b = &it->operands->b;
    bool has_patches = instance->loader == TW_PATCH;
    double taps = has_patches ? it->patching.tap_rows * it->patching.tap_columns : 1;
    double products = taps * instance->rows * instance->columns * it->b.columns * b->geometry.planned.element_bytes;
    double peak = it->atom.kind ? target->tensor_flops_per_clock : target->matrix_flops_per_clock;
    double multiply = products / peak * costs->multiply_share;
    double shared = products * (1.0 / (it->atom.m << it->atom.is_paired) + 1.0 / it->atom.n) / costs->shared_rate;
    if (instance->filter_stays && !instance->group_width) shared *= costs->stay_share;

    demand step = {0};
    if (has_patches) {
        add_load(costs, &step, &it->a, a, it->ring.stage_bytes, a->inside * patch_fill(it), 1);
        step.tma += costs->box_clocks * instance->rows / it->atom.m;
        if (instance->filter_stays && it->ring.stages == 2) step.extra += costs->late_patch_clocks;
    } else {
        add_load(costs, &step, &it->a, a, tile_bytes(&it->a, variables), a->inside, 1);
        step.tma += costs->box_clocks * 2 * instance->depth_bytes / CACHE_LINE;
        if (it->b.sharers > 1 && a->geometry.slide_count) step.extra += costs->unshared_im2col_clocks;
        step.busiest = costs->stage_latency_clocks * (it->ring.is_multicast ? costs->cluster_latency_factor : 1) /
                       (it->ring.stages - 1);
    }
    double b_share = instance->splits_in_cluster || it->ring.is_multicast ? 1 : costs->neighbour_share;
    if (!instance->filter_stays)
        add_load(costs, &step, &it->b, b, taps * tile_bytes(&it->b, variables), b->inside, b_share);
    if (instance->splits_in_cluster) step.cached_bytes *= costs->joined_cache_factor;
    step.busiest = fmax(step.busiest, step.received_bytes / costs->receive_rate);
    if (instance->loader == TW_TMA)
        step.busiest = fmax(step.busiest, costs->issue_factor * tw_issue_clocks(it) / fmax(tw_load_turns(it), 1));
    if (it->product.promotes) step.extra += taps * it->sums * costs->promoted_sum_clocks;
    if (step.gather > 0) step.gather += costs->gather_step_clocks;
    if (instance->group_width && !has_patches) step.extra += costs->gather_step_clocks;
    step.busiest = fmax(fmax(step.busiest, multiply), fmax(shared, fmax(step.tma, step.gather)));
    step.extra += costs->shown_shared_share * shared + costs->shown_tma_share * step.tma;
    return step;
}

/* ---- Memory ---- */

/* The output's bytes, weighted by how well memory takes a cluster's part of a line. */
static double written_bytes(const tw_arrangement *it, const tw_target *target, const int64_t *variables) {
    const tw_costs *costs = target->costs;
    const tw_matrix *out = &it->operands->out;
    const tw_schedule_spec *schedule = &it->schedule;
    double bytes = tw_distinct_bytes(out, variables),
           weight = 1 + (out->pitch % CACHE_LINE ? costs->skewed_write_share : 0);
    if (bytes < (double)target->cache_bytes / 4) return bytes * weight * costs->cached_write_share;
    if (bytes < (double)target->cache_bytes) return bytes * weight;
    int64_t line = tw_mode_size(&out->geometry, out->along, variables);
    int span =
        out->along == TW_ROW ? schedule->rows * schedule->row_blocks : schedule->columns * schedule->column_blocks;
    int64_t cuts = tw_ceil_div(line, span);
    double run = (double)(line * out->geometry.planned.element_bytes) / (double)cuts;
    return bytes * (weight +
                    (cuts > 1 && run < long_write_bytes ? costs->short_write_share * (1 - run / long_write_bytes) : 0));
}

/* The inputs' bytes, weighted by how many clusters read them. */
static double read_bytes(const tw_arrangement *it, const tw_costs *costs, const int64_t *variables) {
    const tw_operands *operands = it->operands;
    const tw_geometry *out = &operands->out.geometry;
    const tw_schedule_spec *schedule = &it->schedule;
    int64_t down = tw_ceil_div(tw_mode_size(out, TW_ROW, variables), (int64_t)schedule->rows * schedule->row_blocks);
    int64_t across =
        tw_ceil_div(tw_mode_size(out, TW_COLUMN, variables), (int64_t)schedule->columns * schedule->column_blocks);
    double a = tw_distinct_bytes(&operands->a, variables) * (1 + costs->reread_share * log2((double)across));
    double b = tw_distinct_bytes(&operands->b, variables) * (1 + costs->reread_share * log2((double)down));
    double outputs = tw_distinct_bytes(&operands->out, variables) / out->planned.element_bytes;
    return (a + b) * (1 + costs->shallow_read_share * CACHE_LINE / it->instance->depth_bytes) +
           outputs * (operands->epilogue_bytes + operands->side_bytes);
}

/* ---- Schedules. Each returns the clocks of a whole launch. ---- */

typedef struct launch {
    const tw_arrangement *it;
    const tw_target *target;
    int64_t tiles;
    demand step;
    double sum_bytes, store, shown_store; /* of a tile; what shows of its store before another */
    double entry;                         /* clocks that no tile accounts for */
    double read, memory;                  /* bytes; clocks */
} launch;

static double busy_share(const launch *run, double clusters) {
    const tw_schedule_spec *schedule = &run->it->schedule;
    return fmin(clusters * schedule->row_blocks * schedule->column_blocks / run->target->sms, 1);
}

/* The cache serves each block the slower, the more of them work. */
static double step_clocks(const launch *run, double clusters) {
    const tw_costs *costs = run->target->costs;
    const tw_arrangement *it = run->it;
    if (!it->atom.is_async) return tw_wave_step_clocks(it, run->target);
    double cache = run->step.cached_bytes * sqrt(busy_share(run, clusters)) / costs->cache_rate;
    return fmax(run->step.busiest, cache) + costs->shown_cache_share * cache + run->step.extra;
}

static double tile_clocks(const launch *run, double clusters) {
    const tw_costs *costs = run->target->costs;
    double loop = (double)run->it->steps * step_clocks(run, clusters);
    if (run->it->atom.is_async && !run->it->a.by_tma)
        loop += costs->gather_side_clocks * run->it->a.geometry->slide_count;
    if (run->it->atom.kind) return fmax(loop, run->store);
    if (run->it->ring.crews == 1) return loop + run->shown_store;
    return fmax(loop + run->shown_store, (loop + run->store) / 2);
}

/* The tiles and memory overlap, but not perfectly where they take about as long. */
static double launch_clocks(const launch *run, double clusters, double tiles, double tail) {
    const tw_costs *costs = run->target->costs;
    double busy = busy_share(run, clusters),
           memory = run->memory + run->read / (busy * run->target->sms * costs->block_read_rate);
    tiles += run->entry;
    return sqrt(hypot(tiles * tiles, memory * memory)) + tail;
}

/* Where memory sets the pace, a last round of a few tiles cannot fill the bus, and takes longer than its bytes. */
static double straggle_clocks(const launch *run, double clocks, double rounds) {
    double earlier = (rounds - 1) * run->it->schedule.clusters / (double)run->tiles; /* share of the tiles */
    double last = clocks / rounds;
    double serial = fmax(clocks - last, run->memory * earlier) + fmax(last, run->memory * (1 - earlier));
    return run->target->costs->straggle_share * (serial - fmax(clocks, run->memory));
}

static double whole_clocks(const launch *run) {
    const tw_costs *costs = run->target->costs;
    const tw_ring_budget *ring = &run->it->ring;
    double rounds = (double)tw_ceil_div(run->tiles, run->it->schedule.clusters);
    double clocks = rounds * tile_clocks(run, (double)run->tiles / rounds);
    double straggle = straggle_clocks(run, clocks, rounds);
    if (ring->crews > 1 || run->it->atom.kind)
        return launch_clocks(run, (double)run->tiles, clocks, straggle + costs->last_store_factor * run->store);
    return launch_clocks(run, (double)run->tiles, clocks - run->shown_store,
                         straggle + run->store * (run->it->schedule.stagger ? costs->staggered_store_share : 1));
}

static double whole_rounds_clocks(const launch *run) {
    int64_t clusters = run->it->schedule.clusters, rounds = run->tiles / clusters;
    return rounds ? (double)rounds * tile_clocks(run, (double)clusters) : 0;
}

/* With the last round's tiles cut in parts. */
static double split_clocks(const launch *run, int64_t parts) {
    const tw_costs *costs = run->target->costs;
    int64_t clusters = run->it->schedule.clusters, items = run->tiles % clusters * parts;
    double rounds = (double)tw_ceil_div(items, clusters);
    double loop = (double)tw_ceil_div(run->it->steps, parts) * step_clocks(run, (double)items / rounds);
    double last = rounds > 1 ? rounds * loop * costs->split_step_factor + costs->split_clocks : loop;
    return launch_clocks(run, (double)(run->tiles * parts), whole_rounds_clocks(run) + last,
                         costs->split_clocks + (double)parts * run->sum_bytes / costs->partial_read_rate + run->store);
}

/* Every cluster ends two parts. */
static double stream_clocks(const launch *run) {
    const tw_costs *costs = run->target->costs;
    int64_t clusters = run->it->schedule.clusters, last = run->tiles % clusters;
    if (!last) return whole_clocks(run);
    double steps = (double)tw_ceil_div(last * run->it->steps, clusters), parts = (double)run->it->steps / steps + 1;
    double loop = steps * step_clocks(run, (double)clusters) * costs->split_step_factor;
    return launch_clocks(run, (double)clusters, whole_rounds_clocks(run) + loop + costs->split_clocks,
                         costs->split_clocks + parts * run->sum_bytes / costs->partial_read_rate + run->store);
}

/* INFINITY if the sums that one block receives do not fit in its stages. */
static double joined_clocks(const launch *run, int parts) {
    const tw_costs *costs = run->target->costs;
    const tw_arrangement *it = run->it;
    double received = run->sum_bytes / it->math_waves * (double)tw_ceil_div(it->math_waves, parts) * (parts - 1);
    if (received > it->ring.stages * it->ring.stage_bytes) return INFINITY;
    double rounds = (double)tw_ceil_div(run->tiles, tw_resident_clusters(it->schedule.clusters, parts));
    double blocks = (double)(run->tiles * parts) / rounds;
    double loop = (double)tw_ceil_div(it->steps, parts) * step_clocks(run, blocks);
    return launch_clocks(run, blocks, rounds * loop,
                         rounds * (costs->join_clocks + parts * costs->join_part_clocks + received / costs->join_rate +
                                   costs->joined_store_share * run->store));
}

/* Tries whole tiles, then the parts that fill two rounds, one, and fractions of one. */
static double best_split_clocks(const launch *run, int *best_parts) {
    static const int eighths[] = {16, 8, 6, 4, 3, 2, 1};
    int64_t clusters = run->it->schedule.clusters, last = run->tiles % clusters, tried = 0;
    double best = whole_clocks(run);
    if (!last || run->it->steps > INT32_MAX / MOST_PARTS) return best;
    for (int i = 0; i < TW_COUNT(eighths); i++) {
        int64_t parts = tw_min(clusters * eighths[i] / 8 / last, tw_min(run->it->steps, MOST_PARTS));
        if (parts < 2 || parts == tried) continue;
        double clocks = split_clocks(run, tried = parts);
        if (clocks < best) best = clocks, *best_parts = (int)parts;
    }
    return best;
}

/* Tries every size of cluster; a single block only where nothing else can be. */
static double best_joined_clocks(const launch *run, int *best_parts) {
    int most = (int)tw_min(tw_min(run->it->steps, run->it->schedule.clusters), TW_MOST_CLUSTER_BLOCKS);
    double best = INFINITY;
    for (int parts = (int)tw_min(most, 2); parts <= most; parts++) {
        double clocks = joined_clocks(run, parts);
        if (clocks < best) best = clocks, *best_parts = parts;
    }
    return best;
}

/* As many as fill one round, or fewer if they would be so short that their sums cost more. */
static double best_left_clocks(const launch *run, int *best_parts) {
    const tw_arrangement *it = run->it;
    double best = INFINITY;
    int64_t most = tw_max(1, tw_min(it->schedule.clusters / run->tiles, it->steps));
    for (int64_t parts = most; parts >= 1 && it->steps <= INT32_MAX / most; parts = parts * 3 / 4) {
        double items = (double)(run->tiles * parts), rounds = ceil(items / it->schedule.clusters);
        double loop = (double)tw_ceil_div(it->steps, parts) * step_clocks(run, items);
        double clocks =
            launch_clocks(run, items, rounds * loop, rounds * run->store * run->target->costs->left_store_share) +
            tw_parts_seconds(&it->operands->contraction, parts, run->target) * run->target->clock_hz;
        if (clocks < best) best = clocks, *best_parts = (int)parts;
    }
    return best;
}

static void price_store(launch *run) {
    const tw_costs *costs = run->target->costs;
    const tw_arrangement *it = run->it;
    const tw_tile_spec *out = &it->out;
    double area = (double)it->instance->rows * it->instance->columns;
    double bytes = area * out->geometry->planned.element_bytes;
    double moving = bytes / (out->by_tma ? costs->tma_store_rate : costs->lane_store_rate) +
                    bytes / out->box.slab_bytes * costs->store_line_clocks +
                    area / (out->rows * out->columns * it->ring.math_waves) * costs->subtile_clocks;
    double side_bytes = it->operands->side_bytes * (out->box.is_transposed ? 4.0 : 1); /* in parts of sectors */
    double reading =
        (area * (it->operands->epilogue_bytes + side_bytes) - it->boxes_residual * bytes) / costs->operand_rate;
    double computing = area * tw_expression_cost(it->operands->contraction.epilogue) / 128.0;
    double held = (double)out->deferred * out->rows * out->columns * it->math_waves / area;
    run->sum_bytes = area * (double)tw_dtype_size(it->atom.operands[TW_ATOM_D].dtype);
    run->store = moving + reading + computing;
    run->shown_store = it->ring.crews > 1
                           ? costs->turn_clocks + costs->ping_pong_store_share * (moving + reading)
                           : moving * (1 - held * (1 - costs->deferred_store_share)) + reading +
                                 computing * (out->defers_sums ? fmax(1 - held, costs->deferred_compute_share) : 1);
}

static double entry_clocks(const tw_arrangement *it, const tw_costs *costs, const int64_t *variables) {
    const tw_instance *instance = it->instance;
    const tw_matrix *unshared = it->a.sharers > 1 ? &it->operands->b : &it->operands->a;
    double clocks = costs->cluster_entry_clocks * log2(it->schedule.row_blocks * it->schedule.column_blocks);
    if (it->atom.is_async)
        clocks += it->ring.stage_bytes / costs->first_stage_rate + !it->a.by_tma * costs->gather_entry_clocks;
    if (instance->loader == TW_PATCH) clocks += costs->first_patch_clocks;
    clocks += tw_load_turns(it) * costs->turn_entry_clocks;
    if (instance->splits && !instance->splits_in_cluster) clocks += costs->split_entry_clocks;
    if (instance->filter_stays)
        clocks += it->patching.filters.stage_bytes *
                  (1 / costs->filter_rate + (it->b.by_tma ? 0 : costs->filter_access_clocks / it->operands->b.vector));
    if (it->ring.is_multicast) clocks += tw_distinct_bytes(unshared, variables) / costs->unshared_stall_bytes;
    return clocks;
}

double tw_arrangement_seconds(tw_arrangement *it, const tw_target *target, const int64_t *variables) {
    const tw_costs *costs = target->costs;
    const tw_instance *instance = it->instance;
    launch run = {it, target, .tiles = tw_arrangement_tiles(it, variables)};
    double start_seconds = costs->launch_seconds + costs->ring_seconds;
    if (!run.tiles) return start_seconds;
    if (it->atom.is_async) run.step = demand_of(it, target, variables);
    price_store(&run);
    run.entry = entry_clocks(it, costs, variables);

    run.read = read_bytes(it, costs, variables);
    double moved = run.read / costs->read_speed_share + written_bytes(it, target, variables) / costs->write_speed_share;
    run.memory = moved * target->clock_hz / target->memory_bytes_per_second /
                 (instance->leaves_room ? costs->room_speed_share : 1);

    double clocks = instance->is_stream_k         ? stream_clocks(&run)
                    : instance->splits_in_cluster ? best_joined_clocks(&run, &it->schedule.parts)
                    : instance->leaves_parts      ? best_left_clocks(&run, &it->schedule.parts)
                    : it->schedule.parts          ? best_split_clocks(&run, &it->schedule.parts)
                                                  : whole_clocks(&run);
    return start_seconds + clocks / target->clock_hz;
}
