#include "ops/contraction/depthwise_tiles.h"

#include "core/integer.h"

#include <math.h>

enum { SM_REGISTERS = 65536, MOST_REGISTERS = 255, MOST_INPUTS = 62, MOST_UNROLLED = 4096 };

static int64_t sharers_of(tw_depthwise it) { return tw_gcd(it.problem->outputs, it.instance->channels); }

static int64_t input_channels_of(tw_depthwise it) {
    return it.instance->channels / sharers_of(it) * it.problem->members;
}

static int64_t outputs_of(tw_depthwise it) {
    return (int64_t)it.instance->tile[TW_HEIGHT] * it.instance->tile[TW_WIDTH];
}

static int64_t taps_of(tw_depthwise it) { return tw_sliding_taps(it.problem) * it.problem->members; }

/* A bit for each input along a side of the tile that some tap reads. */
static int64_t used_inputs(tw_sliding_side side, int outputs) {
    int64_t used = 0;
    for (int64_t i = 0; i < outputs * side.taps; i++)
        used |= INT64_C(1) << (i / side.taps * side.step + side.first + i % side.taps * side.dilation);
    return used;
}

/* ---- Choosing ---- */

/* With more inputs to a group, a matrix unit is faster for all that it wastes. The kernels add in f32. */
bool tw_read_depthwise(tw_arena *arena, const tw_contraction *contraction, tw_sliding *problem) {
    tw_dtype dtype = contraction->a.dtype;
    return (dtype == TW_F16 || dtype == TW_BF16 || dtype == TW_F32) && tw_read_sliding(arena, contraction, problem) &&
           problem->members <= 4;
}

/* The filter, the tile, a row of inputs, the next ones in flight, and addresses. */
static int64_t registers_of(tw_depthwise it) {
    int64_t row = tw_inputs_of(it.problem->sides[TW_WIDTH], it.instance->tile[TW_WIDTH]);
    return it.instance->channels * (taps_of(it) + outputs_of(it)) + input_channels_of(it) * 2 * tw_min(row, 12) + 44;
}

int tw_depthwise_blocks_per_sm(tw_depthwise it) {
    return (int)tw_max(1, SM_REGISTERS / TW_DEPTHWISE_THREADS / tw_round_up(registers_of(it), 8));
}

int64_t tw_depthwise_vectors(tw_depthwise it) {
    return tw_ceil_div(it.problem->phases * it.problem->groups * it.problem->outputs, it.instance->channels);
}

static int64_t tiles_along(tw_depthwise it, int side, const int64_t *variables) {
    const tw_sliding_side *own = &it.problem->sides[side];
    return tw_ceil_div(own->run_outputs ? tw_term_evaluate(own->run_outputs, variables) : own->outputs,
                       it.instance->tile[side]);
}

int64_t tw_depthwise_tiles(tw_depthwise it, const int64_t *variables) {
    int64_t tiles = tw_term_evaluate(tw_extent(it.problem->x.access.view, 1), variables);
    for (int i = 0; i < TW_SIDES; i++) tiles *= tiles_along(it, i, variables);
    return tiles;
}

const char *tw_depthwise_refusal(tw_depthwise it) {
    const tw_sliding_side *sides = it.problem->sides;
    if (tw_depthwise_vectors(it) > INT32_MAX / 32) return "there are too many channels";
    for (int i = TW_HEIGHT; i < TW_SIDES; i++)
        if (sides[i].taps > MOST_INPUTS || tw_max(sides[i].step, llabs(sides[i].dilation)) > MOST_INPUTS ||
            tw_inputs_of(sides[i], it.instance->tile[i]) > MOST_INPUTS)
            return "a tile's inputs lie too far apart";
    if (sides[TW_DEPTH].taps > MOST_REGISTERS || registers_of(it) > MOST_REGISTERS)
        return "the filter does not fit the registers";
    return taps_of(it) * it.instance->channels * outputs_of(it) > MOST_UNROLLED ? "its code would be too long" : NULL;
}

/* The instructions that reading or writing `count` channels of a pixel costs. An access that is not contiguous across
 * the lanes takes a line for each. */
static double access_instructions(tw_depthwise it, const tw_costs *costs, const tw_geometry *tensor, int64_t count) {
    int inner = tensor->first_axis[3] - 1, axis = tw_axis_is_single(tensor, inner) ? 0 : inner;
    bool channels_are_last = tensor->planned.strides[axis] == 1;
    bool is_contiguous = it.instance->is_planar ? tw_mode_is_contiguous(tensor, TW_ROW) : channels_are_last;
    int64_t vector = channels_are_last
                         ? tw_power_of_two_factor(tensor->planned.extents[0] * tensor->planned.extents[inner],
                                                  tw_min(tensor->access.alignment, 16) / tensor->planned.element_bytes)
                         : 1;
    double pieces = (double)count / (double)tw_power_of_two_factor(count, vector);
    return costs->depthwise_access_clocks * pieces * fmin(pieces, it.instance->channels) * (is_contiguous ? 1 : 24) +
           (double)count;
}

/* Instructions issued, against bytes moved. */
double tw_depthwise_seconds(tw_depthwise it, const tw_target *target, const int64_t *variables, double threads,
                            double rounds) {
    const tw_costs *costs = target->costs;
    const tw_sliding *problem = it.problem;
    const tw_geometry *x = &problem->x, *image = &problem->image;
    double inputs = (double)tw_term_evaluate(tw_extent(x->access.view, 1), variables) * (double)problem->members;
    double reads = (double)problem->sides[TW_DEPTH].taps, outputs = (double)outputs_of(it);
    for (int i = 0; i < TW_SIDES; i++) {
        inputs *= i < problem->missing ? 1 : (double)tw_term_evaluate(problem->sides[i].size, variables);
        if (i != TW_DEPTH)
            reads *= __builtin_popcountll((uint64_t)used_inputs(problem->sides[i], it.instance->tile[i]));
    }
    double channels = it.instance->channels, filter = (double)taps_of(it) * channels;
    double epilogue = problem->contraction->is_filter_gradient ? 0 : tw_expression_cost(problem->contraction->epilogue);
    double instructions =
        reads * access_instructions(it, costs, x, input_channels_of(it)) + costs->depthwise_tile_clocks +
        outputs * (filter * costs->depthwise_product_clocks +
                   access_instructions(it, costs, image, it.instance->channels) + channels * epilogue);
    double waves = fmax(1, threads / TW_DEPTHWISE_THREADS); /* that share a scheduler */
    bool is_gradient = problem->contraction->is_filter_gradient, is_one_pass = it.instance->is_small && !is_gradient;
    double alone = instructions * costs->depthwise_stall_factor + reads * costs->depthwise_read_clocks +
                   costs->depthwise_round_clocks;
    double once = (double)taps_of(it) * waves *
                  (is_one_pass   ? rounds * costs->depthwise_small_tap_clocks
                   : is_gradient ? channels * costs->depthwise_sum_clocks
                                 : costs->depthwise_tap_clocks);
    double clocks = rounds * hypot(instructions * waves, alone) + once;
    double written = (double)tw_mode_size(image, TW_ROW, variables) * (double)image->planned.sizes[TW_COLUMN] *
                     (double)problem->groups * image->planned.element_bytes;
    if (!is_gradient && written < (double)target->cache_bytes / 4) written *= costs->cached_write_share;
    double bytes = (double)problem->groups * inputs * x->planned.element_bytes + written;
    double memory = bytes * (1 + costs->depthwise_narrow_share / channels) /
                    (costs->depthwise_speed_share * target->memory_bytes_per_second);
    return (is_one_pass ? costs->depthwise_small_seconds : costs->depthwise_seconds) +
           hypot(clocks / target->clock_hz, memory);
}

/* ---- Views ---- */

/* Merges the last `count` axes. Those of one element go first, so that no kernel divides by one. */
static const tw_view *merge_last(tw_arena *arena, const tw_view *view, int count) {
    int first = tw_rank(view) - count;
    for (int axis = first + count - 1; axis >= first && count > 1; axis--)
        if (tw_term_planned(tw_extent(view, axis)) == 1)
            view = tw_freeze(view, axis, tw_term_constant(arena, 0)), count--;
    return count > 1 ? tw_merge(view, first, count) : view;
}

/* (image, depth, height, width, channel), each side cut in (tile, within), to (tile, *within, channel). Depth is the
 * innermost digit of a tile's number, so that the cache holds the planes that neighbours share, unless lanes take
 * neighbouring tiles. */
static const tw_view *gather_tiles(const tw_view *view, tw_depthwise it) {
    static const int orders[2][8] = {{0, 3, 5, 1, 2, 4, 6, 7}, {0, 1, 3, 5, 2, 4, 6, 7}};
    return tw_merge(tw_reorder(view, orders[it.instance->is_planar]), 0, 4);
}

static tw_term tiles_term(tw_arena *arena, tw_depthwise it, int side) {
    tw_term outputs = it.problem->sides[side].run_outputs;
    if (outputs) return tw_term_ceil_div(arena, outputs, tw_term_constant(arena, it.instance->tile[side]));
    return side < it.problem->missing ? tw_term_constant(arena, 1)
                                      : tw_term_argument(arena, tiles_along(it, side, NULL));
}

/* (image, depth, height, width, channel), where a group's inputs repeat for each thread that has outputs in it. */
static const tw_view *whole_input(tw_arena *arena, tw_depthwise it) {
    const tw_sliding *problem = it.problem;
    const tw_geometry *x = &problem->x;
    int member = x->first_axis[3] - 1;
    tw_term zero = tw_term_constant(arena, 0), one = tw_term_constant(arena, 1);
    tw_term extents[] = {tw_extent(x->access.view, 1),
                         one,
                         one,
                         one,
                         tw_extent(x->access.view, 0),
                         tw_term_constant(arena, problem->members)};
    tw_term strides[] = {x->strides[1],     zero, zero, zero, x->planned.strides[0] == 1 ? one : x->strides[0],
                         x->strides[member]};
    for (int i = problem->missing; i < TW_SIDES; i++)
        extents[1 + i] = problem->sides[i].size, strides[1 + i] = problem->sides[i].stride;
    const tw_view *view = tw_strided(arena, TW_COUNT(extents), extents, strides);
    view = tw_insert(view, 5, tw_term_argument(arena, problem->outputs / sharers_of(it)));
    return merge_last(arena, tw_insert(view, 4, tw_term_constant(arena, problem->phases)), 4);
}

static tw_access input_access(tw_arena *arena, tw_depthwise it) {
    tw_access access = it.problem->x.access;
    access.view = whole_input(arena, it);
    for (int i = TW_SIDES - 1; i >= 0; i--) {
        tw_sliding_side side = it.problem->sides[i];
        int64_t inputs = tw_inputs_of(side, it.instance->tile[i]), pitch = it.instance->tile[i] * side.step;
        int64_t overrun =
            (tiles_along(it, i, NULL) - 1) * pitch + inputs - side.pad - tw_term_planned(tw_extent(access.view, 1 + i));
        if (i >= it.problem->missing || inputs > 1)
            access.view = tw_pad(access.view, 1 + i, tw_term_constant(arena, side.pad),
                                 tw_term_argument(arena, tw_max(overrun, 0)));
        access.view = tw_embed(access.view, 1 + i, 2,
                               (const tw_term[]){tiles_term(arena, it, i), tw_term_constant(arena, inputs)},
                               (const tw_term[]){tw_term_constant(arena, pitch), tw_term_constant(arena, 1)});
    }
    access.view = gather_tiles(access.view, it);
    return access;
}

/* Phases lie outside the groups, so that neighbouring channels are neighbours in memory. */
const tw_view *tw_channel_last(tw_arena *arena, const tw_sliding *problem, const tw_view *view) {
    for (int i = 0; i < problem->missing; i++) view = tw_insert(view, 2, tw_term_constant(arena, 1));
    int order[TW_MAX_VIEW_RANK], last = tw_rank(view) - 1;
    for (int axis = 0; axis <= last; axis++) order[axis] = axis == last ? last : axis == last - 1 ? 0 : axis + 1;
    return merge_last(arena, tw_reorder(view, order), last - TW_SIDES);
}

tw_access tw_cut_in_tiles(tw_arena *arena, tw_depthwise it, tw_access access) {
    if (!access.view) return access;
    tw_term zero = tw_term_constant(arena, 0);
    const tw_view *view = tw_channel_last(arena, it.problem, access.view);
    for (int i = TW_SIDES - 1; i >= 0; i--) {
        const tw_term digits[] = {tiles_term(arena, it, i), tw_term_constant(arena, it.instance->tile[i])};
        tw_term padding = tw_term_sub(arena, tw_term_mul(arena, digits[0], digits[1]), tw_extent(view, 1 + i));
        view = tw_unmerge(tw_pad(view, 1 + i, zero, padding), 1 + i, 2, digits);
    }
    access.view = tw_freeze(gather_tiles(view, it), 1, zero);
    return access;
}

static void bind_side(tw_prelude *prelude, tw_sliding_side side, int outputs, const char *const *names) {
    const int64_t values[] = {outputs,
                              side.taps,
                              side.step,
                              side.dilation,
                              side.first,
                              tw_inputs_of(side, outputs),
                              used_inputs(side, outputs)};
    for (int i = 0; i < TW_COUNT(values); i++) tw_bind_constant(prelude, names[i], values[i]);
}

tw_term tw_bind_depthwise(tw_prelude *prelude, tw_depthwise it) {
    const tw_sliding_side *sides = it.problem->sides;
    tw_bind_constant(prelude, "CHANNELS", it.instance->channels);
    tw_bind_constant(prelude, "SHARERS", sharers_of(it));
    tw_bind_constant(prelude, "FAN_IN", it.problem->members);
    tw_bind_constant(prelude, "IS_PLANAR", it.instance->is_planar);
    tw_bind_constant(prelude, "PLANES", sides[TW_DEPTH].taps);
    tw_bind_constant(prelude, "FIRST_PLANE", sides[TW_DEPTH].first);
    tw_bind_constant(prelude, "PLANE_STEP", sides[TW_DEPTH].dilation);
    bind_side(prelude, sides[TW_HEIGHT], it.instance->tile[TW_HEIGHT],
              (const char *const[]){"TILE_Y", "TAPS_Y", "STRIDE_Y", "DILATION_Y", "FIRST_Y", "INPUTS_Y", "USED_Y"});
    bind_side(prelude, sides[TW_WIDTH], it.instance->tile[TW_WIDTH],
              (const char *const[]){"TILE_X", "TAPS_X", "STRIDE_X", "DILATION_X", "FIRST_X", "INPUTS_X", "USED_X"});
    tw_access x = input_access(prelude->arena, it);
    if (prelude->arena->status != TW_OK) return tw_term_constant(prelude->arena, 0);
    tw_bind_view(prelude, "X", &x);
    tw_term tiles = tw_extent(x.view, 0);
    tw_bind_slot(prelude, "tiles", tw_term_planned(tiles) > INT32_MAX ? TW_SLOT_I64 : TW_SLOT_I32, tiles);
    prelude->has_wide_index |= tw_term_planned(tiles) > INT32_MAX / 2;
    return tiles;
}
