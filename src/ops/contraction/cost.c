/* The cost model: a block's time is that of its busiest unit, step by step, and the whole is no faster than memory. */
#include "ops/contraction/arrangement.h"

#include "core/integer.h"

#include <math.h>

enum { MOST_PARTS = 32 };

static double bytes_of(const tw_window_spec *window) { return (double)tw_dtype_size(window->geometry->access.dtype); }

static double step_clocks(const tw_arrangement *it, const tw_target *target) {
    if (!it->atom.is_async) return tw_wave_step_clocks(it, target);
    const tw_instance *instance = it->instance;
    double area = (double)instance->rows * instance->columns, depth = instance->depth_bytes;
    double multiply = area * depth / target->matrix_flops_per_clock;
    double shared = (area / it->atom.m / it->atom.n * (it->atom.m + it->atom.n) * depth + it->ring.stage_bytes) / 128;
    double feed = depth * ((double)instance->rows / it->a.sharers + (double)instance->columns / it->b.sharers) / 48;
    if (instance->loader == TW_PATCH) {
        double taps = it->patching.tap_rows * it->patching.tap_columns;
        if (instance->group_width) depth = instance->group_width * bytes_of(&it->a);
        multiply = taps * area * depth / target->matrix_flops_per_clock;
        feed = it->ring.stage_bytes + (instance->filter_stays ? 0 : taps * it->patching.filters.stage_bytes);
        shared = (taps * area / it->atom.m / it->atom.n * (it->atom.m + it->atom.n) * depth + feed) / 128;
        feed /= 48;
        return fmax(multiply, fmax(shared, feed)) + 0.03 * (shared + feed) + 10;
    }
    if (!it->a.by_engine) feed += depth * instance->rows / 4 / (it->operands->a.vector * bytes_of(&it->a));
    if (!it->b.by_engine) feed += depth * instance->columns / 4 / (it->operands->b.vector * bytes_of(&it->b));
    return fmax(multiply, fmax(shared, feed)) + 0.03 * (shared + feed) + 10;
}

double tw_arrangement_seconds(tw_arrangement *it, const tw_target *target, const int64_t *variables) {
    const tw_instance *instance = it->instance;
    double area = (double)instance->rows * instance->columns, step = step_clocks(it, target);
    double store = 400 + area * bytes_of(&it->out) / (it->out.by_engine ? 40 : 16);
    int64_t tiles = tw_arrangement_tiles(it, variables), clusters = it->schedule.clusters;
    double loop = (double)it->steps * step, tile = it->ring.crews > 1 ? fmax(loop, (loop + store) / 2) : loop + store;
    double clocks = (double)tw_ceil_div(tiles, clusters) * tile + (it->ring.crews > 1 ? store : 0) + instance->splits;
    tw_schedule_spec trial = it->schedule;
    for (trial.parts = 2; instance->splits && trial.parts <= tw_min(it->steps, MOST_PARTS); trial.parts++) {
        if (tw_schedule_parts(&trial, tiles % clusters) < trial.parts || it->steps > INT32_MAX / MOST_PARTS) break;
        double part = (double)tw_ceil_div(it->steps, trial.parts) * step + 2000 + area * 4 / 32;
        double split = (double)(tiles / clusters) * tile +
                       (double)tw_ceil_div(tiles % clusters * trial.parts, clusters) * part +
                       trial.parts * area * 4 / 40 + store;
        if (split < clocks) clocks = split, it->schedule.parts = trial.parts;
    }
    return 2e-6 + clocks / target->clock_hz;
}
