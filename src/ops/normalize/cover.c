/* How an instance covers a pass: its steps, its registers and its time. */
#include "core/integer.h"
#include "jit/prelude.h"
#include "ops/normalize/gpu.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_UNROLL = 16, MOST_VALUES = 64, MOST_SM_THREADS = 2048, MOST_REGISTERS = 208 };

static int bytes_of(const tw_array *array) { return array->dtype ? (int)tw_dtype_size(array->dtype) : 0; }

static int64_t run_along(const tw_normalization *of, const tw_axis_list *list) {
    int64_t run = 1;
    for (int i = list->count - 1; i >= 0 && llabs(of->arrays[TW_X].strides[list->axes[i]]) == run; i--)
        run *= of->extents[list->axes[i]];
    return tw_max(run, 1);
}

tw_normal_shape tw_normal_shape_of(const tw_task *task, const tw_pass *pass, const int64_t *variables) {
    const tw_normalization *of = &pass->of;
    const tw_axis_list *const lists[] = {&pass->lines, &pass->depth};
    tw_normal_shape shape = {
        pass, tw_list_volume(of, &pass->lines, variables), tw_list_volume(of, &pass->depth, variables), {1, 1}, {1, 1}};
    for (int in_rows = 0; in_rows < 2; in_rows++) {
        const tw_axis_list *inner = lists[in_rows];
        if (pass->merges) {
            bool is_next = inner->count && pass->parts.strides[inner->axes[inner->count - 1]] * 4 == tw_state_bytes(of);
            if (is_next && (in_rows || !of->is_batch_invariant))
                shape.runs[in_rows] = of->extents[inner->axes[inner->count - 1]];
            continue;
        }
        tw_access x = tw_array_access(task, of, &of->arrays[TW_X], lists[!in_rows], inner);
        shape.vectors[in_rows] = tw_access_vector(&x, 2);
        shape.runs[in_rows] = run_along(of, inner);
    }
    return shape;
}

int tw_join_table_bytes(const tw_normalization *of, int threads, int count, int members, int spacing, int wave_size) {
    int groups = members / (int)tw_min(members, tw_max(1, wave_size / spacing));
    return members == 1 ? 0 : (groups + 1) * count * (threads / members) * tw_state_bytes(of);
}

/* ---- Registers ---- */

static bool moves_along(const tw_array *array, const tw_axis_list *list) {
    for (int i = 0; i < list->count; i++)
        if (array->strides[list->axes[i]]) return true;
    return false;
}

/* That a step of it takes, as loaded. */
static int words_of(const tw_array *array, const tw_pass *pass, const tw_normal_cover *c) {
    bool is_vector = moves_along(array, c->instance->in_rows ? &pass->depth : &pass->lines);
    return (moves_along(array, &pass->depth) ? c->unroll : 1) *
           (int)tw_ceil_div((int64_t)bytes_of(array) * (is_vector ? c->vector : 1), 4);
}

static int expression_words(const tw_array_expression *expression, const tw_pass *pass, const tw_normal_cover *c) {
    int words = 0;
    for (int i = 0; expression->program && i < pass->of.operand_count; i++)
        words += words_of(&expression->operands[i], pass, c);
    return words;
}

static int count_registers(const tw_pass *pass, const tw_normal_cover *c, bool accumulates) {
    const tw_normalization *of = &pass->of;
    const int values = c->unroll * c->vector, lines = c->instance->in_rows ? 1 : c->vector;
    const bool weights_wait = c->loads_early || c->instance->hold != TW_HELD_IN_REGISTERS;
    if (pass->merges) return 64;
    int words =
        20 + (1 + weights_wait) * c->unroll + lines * of->state_words + (1 + accumulates * of->state_words) * values;
    if (accumulates && c->instance->down < c->instance->threads) words += c->vector * of->state_words; /* to join */
    for (int i = TW_WEIGHT; i <= TW_BIAS && weights_wait; i++) words += words_of(&of->arrays[i], pass, c);
    for (int i = TW_MEAN; i <= TW_VARIANCE && (tw_has_array(of, TW_DY) || !pass->folds); i++)
        words += words_of(&of->arrays[i], pass, c);
    return words + words_of(&of->arrays[TW_DY], pass, c) + expression_words(&of->prologue, pass, c) +
           expression_words(&of->epilogue, pass, c);
}

/* ---- Time: a soft maximum of memory's, that of issuing instructions, and the lives of the blocks ---- */

static const double share_of_peak = 0.93, cache_speedup = 2.2;
static const double block_bytes_per_clock = 40, instructions_per_clock = 100; /* of one multiprocessor */
static const double handover_seconds = 1.6e-6; /* from one pass's last store to the next one's first load */
static const double step_trips = 1.2, cluster_clocks = 1300;

static double expression_bytes(const tw_array_expression *expression, const tw_pass *pass) {
    double bytes = 0;
    for (int i = 0; expression->program && i < pass->of.operand_count; i++) {
        const tw_array *operand = &expression->operands[i];
        if ((pass->of.is_batch_invariant || moves_along(operand, &pass->lines)) && moves_along(operand, &pass->depth))
            bytes += bytes_of(operand);
    }
    return bytes;
}

static double memory_seconds(const tw_normal_shape *shape, const tw_normal_cover *c, const tw_target *target) {
    const tw_pass *pass = shape->pass;
    const tw_normal_instance *instance = c->instance;
    const tw_array *arrays = pass->of.arrays;
    const double elements = (double)shape->lines * (double)shape->depth;
    const double size = pass->merges ? tw_state_bytes(&pass->of) : bytes_of(&arrays[TW_X]);
    const double in =
        pass->merges ? size : size + bytes_of(&arrays[TW_DY]) + expression_bytes(&pass->of.prologue, pass);
    const double out = pass->applies ? bytes_of(&arrays[TW_OUT]) + expression_bytes(&pass->of.epilogue, pass) : 0;

    /* Memory serves whole sectors, and likes long bursts. A line in short runs shares its sectors with other blocks. */
    const double run = (double)shape->runs[instance->in_rows] * size;
    const double lanes = instance->in_rows ? instance->down : instance->threads / instance->down;
    const double burst = fmin(run, lanes * c->vector * size);
    const bool is_dense = instance->in_rows
                              ? run >= (double)shape->depth * size && tw_lies_in_rows(pass) && shape->runs[1] > 1
                              : burst >= run && shape->runs[0] > 1;
    const double waste = is_dense && burst >= run ? 1
                                                  : fmax(1, (instance->in_rows && !is_dense ? 64 : 32) / burst) *
                                                        (1 + (is_dense ? 2 : 6) / fmax(burst, 32));

    /* A second reading finds in the cache what was read last. */
    const bool rereads = pass->applies && instance->hold == TW_NOT_HELD && !tw_has_array(&pass->of, TW_VARIANCE);
    const double at_once = pass->folds ? fmin(1, (double)c->resident / fmax((double)c->blocks, 1)) : 1;
    const double hits = fmin(1, 0.4 * (double)target->cache_bytes / fmax(elements * in * at_once, 1));
    const double first = pass->merges ? in / cache_speedup : pass->folds || !rereads ? in : 0;
    const double second = rereads ? in * (1 - hits + hits / cache_speedup) : 0;
    return elements * (first + second + out) * waste / (share_of_peak * target->memory_bytes_per_second);
}

/* Of one thread, for one tile. */
static double count_instructions(const tw_pass *pass, const tw_normal_cover *c) {
    const double lines = c->instance->in_rows ? 1 : c->vector, merge = lines * 4 * pass->of.state_words;
    const double visits = c->instance->hold == TW_HELD_IN_REGISTERS ? 1 : pass->folds + pass->applies;
    const double element = pass->of.rule->instructions * (pass->folds + pass->applies) / 2.0 +
                           tw_expression_cost(pass->of.prologue.program) +
                           tw_expression_cost(pass->of.epilogue.program);
    return 40 + (pass->folds || pass->merges_own) * merge * fmin(log2(c->instance->down), 6) +
           (double)c->rounds * (c->unroll * (c->vector * element + 14 * visits) + (visits > 1) * merge);
}

static double seconds_of(const tw_normal_shape *shape, const tw_normal_cover *c, bool accumulates,
                         const tw_target *target) {
    const tw_pass *pass = shape->pass;
    const tw_normal_instance *instance = c->instance;
    const double blocks = fmax((double)c->blocks, 1), in_turn = ceil((double)c->tiles * (double)c->shares / blocks);
    const double memory = memory_seconds(shape, c, target), instructions = count_instructions(pass, c);
    const double issue_clocks = instance->threads * instructions / instructions_per_clock;
    const double issue = ceil(blocks / target->sms) * in_turn * issue_clocks / target->clock_hz;

    /* A block's phases follow each other, and only other blocks overlap them. */
    const int apart = instance->in_rows ? 1 : instance->threads / instance->down;
    const bool joins = pass->folds || pass->merges_own, meets = joins && instance->down * apart > target->wave_size;
    const double visits = instance->hold == TW_NOT_HELD ? pass->folds + pass->applies : 1;
    const double trips = (double)c->rounds * visits * (accumulates ? 0.5 : step_trips) + 0.5 + pass->merges_own;
    const double moving_clocks = memory * target->memory_bytes_per_second / (blocks * in_turn * block_bytes_per_clock);
    const double clocks = 40 * log2(instance->down) * joins + meets * (100 + instance->down / 2.0) +
                          cluster_clocks * (instance->cluster > 1) + fmax(issue_clocks, 2 * instructions) +
                          moving_clocks;
    const double waves = blocks / (double)c->resident;
    const double waiting = (waves < 4 ? ceil(waves) : waves) * in_turn *
                           (trips * target->costs->latency_seconds + clocks / target->clock_hz);
    const double tail = 0.5 * issue_clocks / fmax((double)c->rounds, 1) / target->clock_hz; /* which nothing overlaps */
    return target->costs->launch_seconds + !(pass->is_main && pass->folds) * handover_seconds + tail +
           pow(pow(memory, 4) + pow(issue, 4) + pow(waiting, 4), 0.25);
}

/* ---- Geometry ---- */

static const char *cover_scales(const tw_normal_shape *shape, tw_normal_cover *c) {
    const tw_normalization *of = &shape->pass->of;
    const tw_normal_instance *instance = c->instance;
    c->scale_threads = c->scale_vectors = 1;
    if (!tw_has_array(of, TW_SCALES) || shape->pass->merges) return NULL;
    if (!instance->in_rows) return "scales need lanes that lie along the line";
    const int64_t block = tw_volume_of(of, of->reduced & ~of->arrays[TW_SCALES].axes, NULL);
    if (block == shape->depth && instance->hold == TW_HELD_IN_REGISTERS && instance->cluster == 1) {
        c->scale_threads = instance->down, c->scale_vectors = c->unroll;
        return NULL;
    }
    if (block & (block - 1) || block < c->vector || block > (int64_t)c->vector * instance->down)
        return "a scale's elements must be in the registers of one block";
    c->scale_threads = (int)(block / c->vector);
    return NULL;
}

static const char *cover_depth(const tw_normal_shape *shape, tw_normal_cover *c) {
    const tw_normal_instance *instance = c->instance;
    const tw_pass *pass = shape->pass;
    const int64_t vectors = tw_ceil_div(shape->depth, (int64_t)instance->down * (instance->in_rows ? c->vector : 1));
    const int64_t own = tw_max(1, tw_ceil_div(vectors, instance->cluster));
    if (instance->hold == TW_HELD_IN_REGISTERS && (own > MOST_UNROLL || own * c->vector > MOST_VALUES))
        return "a line is too long for its registers";
    const int size = pass->merges ? 4 : c->vector * bytes_of(&pass->of.arrays[TW_X]);
    const int usual = size < 8 ? 8 : 4;
    c->unroll = (int)(instance->hold == TW_HELD_IN_REGISTERS ? own : usual);
    c->steps = tw_ceil_div(vectors, c->unroll);
    c->loads_early = c->unroll <= 2 || tw_has_array(&pass->of, TW_DY);
    return NULL;
}

static tw_normal_cover cover(const tw_normal_instance *instance, const tw_normal_shape *shape, bool accumulates,
                             const tw_target *target) {
    const tw_pass *pass = shape->pass;
    const tw_normalization *of = &pass->of;
    const int across = instance->threads / instance->down;
    tw_normal_cover c = {instance, .vector = shape->vectors[instance->in_rows], .seconds = INFINITY};
    if (instance->cluster > 1 && !tw_has(target, TW_HAS_CLUSTERS)) c.refusal = "the target has no clusters";
    if (instance->hold != TW_NOT_HELD && !pass->folds) c.refusal = "the statistics are given, so nothing has to wait";
    if (c.refusal || (c.refusal = cover_depth(shape, &c)) || (c.refusal = cover_scales(shape, &c))) return c;

    const int file = 4 * target->lane_registers * target->wave_size;
    const int registers = (int)tw_round_up(count_registers(pass, &c, accumulates), 8);
    if (registers > tw_min(MOST_REGISTERS, file / instance->threads)) {
        if (instance->hold != TW_NOT_HELD) return c.refusal = "it would need too many registers", c;
        c.steps *= c.unroll, c.unroll = 1;
    }
    c.blocks_per_sm = (int)tw_max(1, tw_min(file / registers, MOST_SM_THREADS) / instance->threads);
    c.tiles = tw_ceil_div(shape->lines, (int64_t)across * (instance->in_rows ? 1 : c.vector));
    c.resident = (int64_t)c.blocks_per_sm * target->sms;

    const int64_t filling = tw_max(1, tw_min(c.steps, c.resident / tw_max(c.tiles, 1)));
    c.shares = !instance->is_split ? instance->cluster : pass->splits ? pass->splits : filling;
    c.rounds = tw_ceil_div(c.steps, c.shares);
    if (c.rounds > INT32_MAX) return c.refusal = "a line is too long for one block", c;
    c.blocks = !accumulates ? c.tiles * c.shares : tw_max(1, tw_min(c.tiles, c.resident));

    c.held_dtype = tw_has_array(of, TW_KEPT) ? of->arrays[TW_KEPT].dtype
                   : of->prologue.program    ? TW_F32
                                             : of->arrays[TW_X].dtype;
    if (instance->hold == TW_HELD_IN_SHARED) {
        const int lines = instance->in_rows ? 1 : c.vector;
        c.held_bytes = c.rounds * instance->threads * c.unroll * c.vector *
                       ((int64_t)tw_dtype_size(c.held_dtype) + bytes_of(&of->arrays[TW_DY]));
        const int64_t bytes = c.held_bytes + 256 + 16 * (int64_t)instance->cluster * lines * across +
                              tw_join_table_bytes(of, instance->threads, lines, instance->down,
                                                  instance->in_rows ? 1 : across, target->wave_size);
        if (bytes > target->shared_bytes) return c.refusal = "a line is too long for shared memory", c;
        c.resident = tw_min(c.blocks_per_sm, (target->shared_bytes + 1024) / (bytes + 1024)) * target->sms;
    }
    if (instance->cluster > 1)
        c.resident =
            c.resident / target->sms * instance->cluster * tw_resident_clusters(target->sms, instance->cluster);
    c.seconds = seconds_of(shape, &c, accumulates, target);
    return c;
}

/* To be invariant, a pass is priced and cut as if it had a usual number of elements. */
tw_normal_cover tw_normal_cover_of(const tw_normal_instance *instance, const tw_normal_shape *shape, bool accumulates,
                                   const tw_target *target) {
    enum { USUAL_ELEMENTS = 1 << 22, FEWEST_LINES = 32 };
    if (!shape->pass->of.is_batch_invariant) return cover(instance, shape, accumulates, target);
    tw_pass pass = *shape->pass;
    tw_normal_shape usual = *shape;
    usual.lines = tw_max(USUAL_ELEMENTS / tw_max(shape->depth, 1), FEWEST_LINES);
    const tw_normal_cover priced = cover(instance, &usual, accumulates, target);
    if (instance->is_split) pass.splits = priced.shares;
    usual.pass = &pass, usual.lines = shape->lines;
    tw_normal_cover own = cover(instance, &usual, accumulates, target);
    own.seconds = priced.seconds;
    return own;
}
