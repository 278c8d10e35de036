/* What an instance of a linear layer costs, in clocks of one multiprocessor. The constants are an H100's. */
#include "ops/linear/gpu.h"

#include <math.h>

enum { LAUNCH_CLOCKS = 5000, TILE_CLOCKS = 600, JOIN_CLOCKS = 900, STREAM_CLOCKS = 3500 };
static const double loaded_bytes_per_clock = 48, decoded_per_clock = 32, stored_per_clock = 24,
                    sent_bytes_per_clock = 18;

/* The longer of two times that overlap, and a little more where they are close. */
static double overlapped(double a, double b) { return pow(pow(a, 4) + pow(b, 4), 0.25); }

/* How the rows lie: in so many tiles, of so many batches that have any. */
typedef struct dealing {
    double rows, tiles, batches;
} dealing;

static dealing dealt_at_random(double rows, double groups, double height) {
    const double mean = rows / groups, deviation = sqrt(mean * (1 - 1 / groups)) + 1e-9;
    const double sure = fmax(floor((mean - 4 * deviation) / height), 0);
    double tiles = sure + 1 - exp(-mean);
    for (int i = 1; i <= 16; i++) tiles += erfc(((sure + i) * height + 0.5 - mean) / deviation / sqrt(2)) / 2;
    return (dealing){rows, groups * tiles, groups * (1 - exp(-mean))};
}

/* Of a block that has a multiprocessor to itself; `latency` is what another block could hide. */
static double step_clocks(const tw_linear_fit *it, const tw_target *target, double tokens, double *latency) {
    const tw_linear_instance *instance = it->instance;
    const bool is_packed = it->views->weights == TW_PACKED;
    const double weights = (double)it->pieces * instance->width * it->depth, bytes = it->views->x.planned.element_bytes;
    const double rate =
        it->atom.is_plain_c ? 2 * target->f32_products_per_clock : target->matrix_flops_per_clock * 2 / bytes;
    const double columns = instance->is_swapped ? tokens : instance->width;
    double math = 2 * weights * tokens / rate * (1.05 + (is_packed ? 8 : 20) / columns);
    if (is_packed) math = hypot(math, weights / decoded_per_clock);
    const double loaded = (double)it->pieces * it->weight_bytes / it->schedule.row_blocks +
                          instance->tokens * it->depth * bytes / it->schedule.column_blocks;
    *latency = is_packed                         ? weights / decoded_per_clock * 6 / (instance->waves * instance->waves)
               : it->views->weights == TW_SCALED ? math * (instance->takes_turns ? 0.1 : 2.0 / instance->waves)
                                                 : 0;
    return overlapped(math, loaded / loaded_bytes_per_clock);
}

static double launch_clocks(const tw_linear_fit *it, const tw_target *target, dealing dealt, int parts) {
    const tw_linear *linear = it->views->linear;
    const tw_schedule_spec *schedule = &it->schedule;
    const int blocks = (int)tw_max(it->instance->blocks_per_sm, 1), slots = schedule->clusters / blocks;
    const double n = (double)linear->n, k = (double)linear->k, values = (double)schedule->rows * schedule->columns;
    const double tokens =
        schedule->grain ? (dealt.rows + dealt.batches * schedule->grain / 2) / fmax(dealt.tiles, 1) : schedule->rows;
    double latency, step = step_clocks(it, target, fmin(fmax(tokens, 1), schedule->rows), &latency);

    const double tiles = ceil(dealt.tiles * ceil(n / schedule->columns / schedule->column_blocks));
    const double places = parts == 1 ? slots : tw_resident_clusters(slots, parts);
    const double rounds = schedule->is_stream_k ? tiles / places : ceil(tiles / places);
    double tile = ceil((double)it->steps / parts) * (step + latency / fmax(fmin(blocks, rounds), 1));
    tile +=
        (TILE_CLOCKS + values / stored_per_clock + (parts > 1) * (JOIN_CLOCKS + 4 * values / sent_bytes_per_clock)) /
        blocks;

    const double weights = dealt.batches * n * k * (1 + tw_linear_has(linear, TW_LINEAR_GATE));
    const double bytes = weights * it->weight_bytes / (it->instance->width * it->depth) + dealt.rows * (k + n) * 2;
    return overlapped(rounds * tile, bytes / target->memory_bytes_per_second * target->clock_hz) +
           (schedule->is_stream_k ? STREAM_CLOCKS + values / 2 : 0);
}

/* An owner's stages must hold what the other blocks send it. */
static bool can_join(const tw_linear_fit *it, const tw_target *target, int parts) {
    const int waves = it->instance->waves, wave_bytes = 4 * it->schedule.rows * it->schedule.columns / waves;
    return it->schedule.splits_in_cluster && parts <= it->steps && parts <= target->sms &&
           tw_ceil_div(waves, parts) * (parts - 1) * wave_bytes <= (int64_t)it->stages * it->stage_bytes;
}

/* Only the device knows the groups' sizes. They are taken as dealt at random, and now and then all to one expert. */
double tw_linear_seconds(tw_linear_fit *it, const tw_target *target, const int64_t *variables) {
    const tw_linear *linear = it->views->linear;
    const double rows = (double)tw_stack_rows(&linear->stacks[TW_LINEAR_OUT], variables), crowded_share = 0.1;
    const double height = it->schedule.rows * it->schedule.row_blocks, batches = (double)linear->batches;
    if (tw_linear_has(linear, TW_LINEAR_OFFSETS)) {
        const double usual = launch_clocks(it, target, dealt_at_random(rows, batches, height), 1);
        const double crowded = launch_clocks(it, target, (dealing){rows, ceil(rows / height), 1}, 1);
        return (LAUNCH_CLOCKS + usual + crowded_share * (crowded - usual)) / target->clock_hz;
    }
    const dealing whole = {batches * rows, batches * ceil(rows / height), batches};
    double best = launch_clocks(it, target, whole, 1);
    for (int parts = 2; parts <= TW_MOST_CLUSTER_BLOCKS; parts++) {
        const double clocks = can_join(it, target, parts) ? launch_clocks(it, target, whole, parts) : INFINITY;
        if (clocks < best) best = clocks, it->schedule.parts = parts;
    }
    return (LAUNCH_CLOCKS + best) / target->clock_hz;
}
