/* The time of a pass: a soft maximum of memory's, that of issuing instructions, and the lives of the blocks. */
#include "jit/costs.h"
#include "ops/normalize/gpu.h"

#include <math.h>

/* Fitted on Hopper, to drawn problems. */
static const struct {
    double share_of_peak, cache_speedup, cache_share;
    double short_run_bytes, dense_burst_bytes, burst_bytes;
    double parts_read, parts_written, parts_merged;
    double block_bytes_per_clock, instructions_per_clock; /* of one multiprocessor */
    double tile_instructions, vector_instructions, merge_instructions, gradient_instructions, dividing_instructions;
    double chain_clocks;
    double first_trips, step_trips, late_trips, accumulating_trips, merging_trips;
    double shuffle_clocks, meeting_clocks, member_clocks, cluster_clocks, cluster_entry_clocks;
    double handover_seconds; /* from one pass's last store to the next one's first load */
    double early_fold_share, early_apply_share;
    double whole_wave_share, softness, tail_lives, tail_share, block_clocks;
} fitted = {
    .share_of_peak = 0.97,
    .cache_speedup = 4.77,
    .cache_share = 0.326,
    .short_run_bytes = 52.9,
    .dense_burst_bytes = 13.7,
    .burst_bytes = 1.04,
    .parts_read = 0.791,
    .parts_written = 2.15,
    .parts_merged = 0.916,
    .block_bytes_per_clock = 111,
    .instructions_per_clock = 154,
    .tile_instructions = 16.1,
    .vector_instructions = 21.6,
    .merge_instructions = 4.95,
    .gradient_instructions = 1.22,
    .dividing_instructions = 30.6,
    .chain_clocks = 1.76,
    .first_trips = 0.103,
    .step_trips = 0.238,
    .late_trips = 0.0744,
    .accumulating_trips = 0.131,
    .merging_trips = 1.26,
    .shuffle_clocks = 18.4,
    .meeting_clocks = 467,
    .member_clocks = 0.319,
    .cluster_clocks = 1220,
    .cluster_entry_clocks = 0.889,
    .handover_seconds = 4.52e-07,
    .early_fold_share = 1,
    .early_apply_share = 0.321,
    .whole_wave_share = 0.951,
    .softness = 1.69,
    .tail_lives = 0.0861,
    .tail_share = 0.144,
    .block_clocks = 47.1,
};

static double expression_bytes(const tw_array_expression *expression, const tw_pass *pass) {
    double bytes = 0;
    for (int i = 0; expression->program && i < pass->of.operand_count; i++) {
        const tw_array *operand = &expression->operands[i];
        if ((pass->of.is_batch_invariant || tw_moves_along(operand, &pass->lines)) &&
            tw_moves_along(operand, &pass->depth))
            bytes += tw_array_bytes(operand);
    }
    return bytes;
}

/* Memory serves whole sectors, and likes long bursts. A line in short runs shares its sectors with other blocks. */
static double waste_of(const tw_normal_shape *shape, const tw_normal_cover *c, double size) {
    const tw_normal_instance *instance = c->instance;
    const double run = (double)shape->runs[instance->in_rows] * size;
    const double lanes = instance->in_rows ? instance->down : instance->threads / instance->down;
    const double burst = fmin(run, lanes * c->vector * size);
    const bool is_dense = instance->in_rows
                              ? run >= (double)shape->depth * size && tw_lies_in_rows(shape->pass) && shape->runs[1] > 1
                              : burst >= run && shape->runs[0] > 1;
    if (is_dense && burst >= run) return 1;
    return fmax(1, (instance->in_rows && !is_dense ? fitted.short_run_bytes : 32) / burst) *
           (1 + (is_dense ? fitted.dense_burst_bytes : fitted.burst_bytes) / fmax(burst, 32));
}

/* As many as main memory would move in the same time. */
static double count_bytes(const tw_normal_shape *shape, const tw_normal_cover *c, const tw_target *target) {
    const tw_pass *pass = shape->pass;
    const tw_array *arrays = pass->of.arrays;
    const double elements = (double)shape->lines * (double)shape->depth, state = tw_state_bytes(&pass->of);
    if (pass->merges) return elements * state * fitted.parts_merged * waste_of(shape, c, state);
    const double size = tw_array_bytes(&arrays[TW_X]);
    const double in = size + tw_array_bytes(&arrays[TW_DY]) + expression_bytes(&pass->of.prologue, pass);
    const double out = pass->applies ? tw_array_bytes(&arrays[TW_OUT]) + expression_bytes(&pass->of.epilogue, pass) : 0;

    /* A second reading finds in the cache what was read last. */
    const bool rereads = pass->applies && c->instance->hold == TW_NOT_HELD && !tw_has_array(&pass->of, TW_VARIANCE);
    const double at_once = pass->folds ? fmin(1, (double)c->resident / fmax((double)c->blocks, 1)) : 1;
    const double hits = fmin(1, fitted.cache_share * (double)target->cache_bytes / fmax(elements * in * at_once, 1));
    const double readings = (pass->folds || !rereads) + rereads * (1 - hits + hits / fitted.cache_speedup);

    /* Each block reads all the parts of its lines, or writes one for each parameter. */
    const double parts = pass->merges_own * fitted.parts_read * (double)shape->lines * pow((double)c->shares, 2) +
                         fitted.parts_written * (double)pass->accumulators * (double)shape->depth;
    return elements * (in * readings + out) * waste_of(shape, c, size) + parts * state;
}

/* Of one thread, for one tile. */
static double count_instructions(const tw_normal_shape *shape, const tw_normal_cover *c) {
    const tw_pass *pass = shape->pass;
    const double lines = c->instance->in_rows ? 1 : c->vector, merge = fitted.merge_instructions * pass->of.state_words;
    const double visits = c->instance->hold == TW_HELD_IN_REGISTERS ? 1 : pass->folds + pass->applies;
    const double element = pass->of.rule->instructions * (pass->folds + pass->applies) / 2.0 +
                           tw_expression_cost(pass->of.prologue.program) +
                           tw_expression_cost(pass->of.epilogue.program) +
                           (pass->accumulators || tw_has_array(&pass->of, TW_SCALES)) * fitted.gradient_instructions;
    const double joins = (pass->folds || pass->merges_own) * (lines - 1 + fmin(log2(c->instance->down), 6));
    const bool divides = pass->depth.count > 1 && tw_moves_along(&pass->of.arrays[TW_WEIGHT], &pass->depth);
    const double divisions = shape->seeks_weights && c->instance->in_rows ? c->vector : divides;
    const double locating = fitted.vector_instructions + divisions * fitted.dividing_instructions;
    const double step = c->unroll * (c->vector * element + locating * visits);
    return fitted.tile_instructions + joins * merge + (double)c->rounds * (step + (visits > 1) * lines * merge);
}

/* To memory and back, one after another, for one tile. */
static double count_trips(const tw_pass *pass, const tw_normal_cover *c, bool accumulates) {
    const tw_normal_instance *instance = c->instance;
    const double visits = instance->hold == TW_NOT_HELD ? pass->folds + pass->applies : 1;
    const bool loads_late = instance->hold != TW_NOT_HELD && !c->loads_early && tw_has_array(&pass->of, TW_WEIGHT);
    const double weights = (1 + tw_has_array(&pass->of, TW_BIAS)) * (c->instance->in_rows ? c->unroll : 1);
    return fitted.first_trips + loads_late * weights * fitted.late_trips +
           (double)c->rounds * visits * (accumulates ? fitted.accumulating_trips : fitted.step_trips) +
           pass->merges_own * fitted.merging_trips * ceil((double)c->shares / instance->down);
}

static double joining_clocks(const tw_pass *pass, const tw_normal_cover *c, const tw_target *target) {
    const tw_normal_instance *instance = c->instance;
    const int across = instance->threads / instance->down, apart = instance->in_rows ? 1 : across;
    const double entries = (double)instance->cluster * across * (instance->in_rows ? 1 : c->vector);
    if (!pass->folds && !pass->merges_own) return 0;
    return fitted.shuffle_clocks * log2(instance->down) +
           (instance->down * apart > target->wave_size) *
               (fitted.meeting_clocks + fitted.member_clocks * instance->down) +
           (instance->cluster > 1) * (fitted.cluster_clocks + fitted.cluster_entry_clocks * entries);
}

double tw_normal_seconds(const tw_normal_shape *shape, const tw_normal_cover *c, bool accumulates,
                         const tw_target *target) {
    const tw_pass *pass = shape->pass;
    const double blocks = fmax((double)c->blocks, 1), in_turn = ceil((double)c->tiles * (double)c->shares / blocks);
    const double bytes = count_bytes(shape, c, target), instructions = count_instructions(shape, c);
    const double memory = bytes / (fitted.share_of_peak * target->memory_bytes_per_second);
    const double issue_clocks = c->instance->threads * instructions / fitted.instructions_per_clock;
    const double issue = ceil(blocks / target->sms) * (in_turn * issue_clocks + fitted.block_clocks) / target->clock_hz;

    /* A block's phases follow each other, and only other blocks overlap them. */
    const double clocks = joining_clocks(pass, c, target) + fmax(issue_clocks, fitted.chain_clocks * instructions) +
                          bytes / (blocks * in_turn * fitted.block_bytes_per_clock);
    const double life = count_trips(pass, c, accumulates) * target->costs->latency_seconds + clocks / target->clock_hz;
    const double waves = blocks / (double)c->resident, whole = waves < 4 ? fmin(fitted.whole_wave_share, 1) : 0;
    const double waiting = fmax(1, waves + whole * (ceil(waves) - waves)) * in_turn * life;
    const double tail =
        (fitted.tail_share * issue_clocks / target->clock_hz + fitted.tail_lives * life) / fmax((double)c->rounds, 1);

    /* A pass that reads early starts behind the one before. */
    const double start = target->costs->launch_seconds + !(pass->is_main && pass->folds) * fitted.handover_seconds;
    const double share = pass->folds ? fitted.early_fold_share : fitted.early_apply_share;
    const double hidden = pass->reads_early * fmin(share, 1) * (start + fmin(life, 2 * fitted.handover_seconds));
    const double power = fitted.softness;
    return start - hidden + tail + pow(pow(memory, power) + pow(issue, power) + pow(waiting, power), 1 / power);
}
