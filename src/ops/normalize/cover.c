/* How an instance covers a pass: its steps, its registers and its time. */
#include "core/integer.h"
#include "jit/prelude.h"
#include "ops/normalize/gpu.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_UNROLL = 16, MOST_VALUES = 64, MOST_SM_THREADS = 2048, MOST_REGISTERS = 208 };

static int64_t run_along(const tw_normalization *of, const tw_axis_list *list) {
    int64_t run = 1;
    for (int i = list->count - 1; i >= 0 && llabs(of->arrays[TW_X].strides[list->axes[i]]) == run; i--)
        run *= of->extents[list->axes[i]];
    return tw_max(run, 1);
}

/* Neighbours along the list that share a value of the array; 0 if all do. */
static int64_t flat_run(const tw_normalization *of, const tw_array *array, const tw_axis_list *list) {
    int64_t run = 1;
    for (int i = list->count - 1; i >= 0; run *= of->extents[list->axes[i--]])
        if (array->strides[list->axes[i]]) return run;
    return 0;
}

bool tw_is_flat(const tw_array *array, const tw_pass *pass, const tw_normal_cover *cover) {
    return flat_run(&pass->of, array, cover->instance->in_rows ? &pass->depth : &pass->lines) % cover->vector == 0;
}

tw_normal_shape tw_normal_shape_of(const tw_task *task, const tw_pass *pass, const int64_t *variables) {
    const tw_normalization *of = &pass->of;
    const tw_axis_list *const lists[] = {&pass->lines, &pass->depth};
    tw_normal_shape shape = {pass, tw_list_volume(of, &pass->lines, variables),
                             tw_list_volume(of, &pass->depth, variables), .vectors = {1, 1}, .runs = {1, 1}};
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

        /* A vector within one of a group's channels has one weight. Across channels, each element must find its own. */
        const int64_t channel = flat_run(of, &of->arrays[TW_WEIGHT], inner);
        if (in_rows && channel % 2 == 0) shape.vectors[1] = (int)tw_power_of_two_factor(channel, shape.vectors[1]);
        if (in_rows) shape.seeks_weights = channel > 1 && channel % 2;
    }
    return shape;
}

int tw_join_table_bytes(const tw_normalization *of, int threads, int count, int members, int spacing, int wave_size) {
    int groups = members / (int)tw_min(members, tw_max(1, wave_size / spacing));
    return members == 1 ? 0 : (groups + 1) * count * (threads / members) * tw_state_bytes(of);
}

/* ---- Registers ---- */

/* That a step of it takes, as loaded. */
static int words_of(const tw_array *array, const tw_pass *pass, const tw_normal_cover *c) {
    return (tw_moves_along(array, &pass->depth) ? c->unroll : 1) *
           (int)tw_ceil_div((int64_t)tw_array_bytes(array) * (tw_is_flat(array, pass, c) ? 1 : c->vector), 4);
}

static int expression_words(const tw_array_expression *expression, const tw_pass *pass, const tw_normal_cover *c) {
    int words = 0;
    for (int i = 0; expression->program && i < pass->of.operand_count; i++)
        words += words_of(&expression->operands[i], pass, c);
    return words;
}

static int count_registers(const tw_normal_shape *shape, const tw_normal_cover *c, bool accumulates) {
    const tw_pass *pass = shape->pass;
    const tw_normalization *of = &pass->of;
    const int values = c->unroll * c->vector, lines = c->instance->in_rows ? 1 : c->vector;
    const bool weights_wait = c->loads_early || c->instance->hold != TW_HELD_IN_REGISTERS;
    if (pass->merges) return 64;
    int words =
        20 + (1 + weights_wait) * c->unroll + lines * of->state_words + (1 + accumulates * of->state_words) * values;
    if (accumulates && c->instance->down < c->instance->threads) words += c->vector * of->state_words; /* to join */
    if (shape->seeks_weights && c->instance->in_rows) words += 2 * values;
    for (int i = TW_WEIGHT; i <= TW_BIAS && weights_wait; i++) words += words_of(&of->arrays[i], pass, c);
    for (int i = TW_MEAN; i <= TW_VARIANCE && (tw_has_array(of, TW_DY) || !pass->folds); i++)
        words += words_of(&of->arrays[i], pass, c);
    return words + words_of(&of->arrays[TW_DY], pass, c) + expression_words(&of->prologue, pass, c) +
           expression_words(&of->epilogue, pass, c);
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
    const int size = pass->merges ? 4 : c->vector * tw_array_bytes(&pass->of.arrays[TW_X]);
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
    const int registers = (int)tw_round_up(count_registers(shape, &c, accumulates), 8);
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
                       ((int64_t)tw_dtype_size(c.held_dtype) + tw_array_bytes(&of->arrays[TW_DY]));
        const int64_t bytes = c.held_bytes + 256 + 16 * (int64_t)instance->cluster * lines * across +
                              tw_join_table_bytes(of, instance->threads, lines, instance->down,
                                                  instance->in_rows ? 1 : across, target->wave_size);
        if (bytes > target->shared_bytes) return c.refusal = "a line is too long for shared memory", c;
        c.resident = tw_min(c.blocks_per_sm, (target->shared_bytes + 1024) / (bytes + 1024)) * target->sms;
    }
    if (instance->cluster > 1)
        c.resident =
            c.resident / target->sms * instance->cluster * tw_resident_clusters(target->sms, instance->cluster);
    c.seconds = tw_normal_seconds(shape, &c, accumulates, target);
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
