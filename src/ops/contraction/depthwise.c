/* The instances of kernels/depthwise.c. */
#include "core/integer.h"
#include "ops/contraction/depthwise_tiles.h"
#include "ops/contraction/direct.h"

#include <math.h>

enum { THREADS = TW_DEPTHWISE_THREADS };

/* A name gives a thread's rows, columns and channels. */
static const tw_depthwise_instance instances[] = {
    {"depthwise_2x4x4", 4, .tile = {1, 2, 4}},
    {"depthwise_4x4x2", 2, .tile = {1, 4, 4}},
    {"depthwise_2x7x2", 2, .tile = {1, 2, 7}},
    {"depthwise_4x7x1", 1, .tile = {1, 4, 7}},
    {"depthwise_2x2x4", 4, .tile = {1, 2, 2}},
    {"depthwise_2x2x2", 2, .tile = {1, 2, 2}},
    {"depthwise_2x2x1", 1, .tile = {1, 2, 2}},
    {"depthwise_1x16x2", 2, .tile = {1, 1, 16}},
    {"depthwise_1x8x1", 1, .tile = {1, 1, 8}},
    {"depthwise_7x2x1_planar", 1, .tile = {1, 7, 2}, .is_planar = true},
    {"depthwise_8x1x1_planar", 1, .tile = {1, 8, 1}, .is_planar = true},
    {"depthwise_1x4x1_planar", 1, .tile = {1, 1, 4}, .is_planar = true},
    {"depthwise_2x2x4_small", 4, .tile = {1, 2, 2}, .is_small = true},
    {"depthwise_2x4x2_small", 2, .tile = {1, 2, 4}, .is_small = true},
    {"depthwise_2x2x2_small", 2, .tile = {1, 2, 2}, .is_small = true},
    {"depthwise_1x2x2_small", 2, .tile = {1, 1, 2}, .is_small = true},
    {"depthwise_2x2x1_small", 1, .tile = {1, 2, 2}, .is_small = true},
    {"depthwise_4x1x1_planar_small", 1, .tile = {1, 4, 1}, .is_planar = true, .is_small = true},
};

static int assess(tw_arena *arena, const tw_contraction *contraction, const tw_target *target, const int64_t *variables,
                  tw_choice *choices) {
    tw_sliding problem;
    if (contraction->is_filter_gradient || !tw_read_depthwise(arena, contraction, &problem)) return 0;
    for (int i = 0; i < TW_COUNT(instances); i++) {
        const tw_depthwise it = {&problem, &instances[i]};
        choices[i] =
            (tw_choice){.name = it.instance->name, .refusal = tw_depthwise_refusal(it), .instance = it.instance};
        if (choices[i].refusal) continue;
        double vectors = (double)tw_depthwise_vectors(it), tiles = (double)tw_depthwise_tiles(it, variables);
        double resident = (double)target->sms * tw_depthwise_blocks_per_sm(it) * THREADS;
        double rounds = ceil(tiles / fmax(1, floor(resident / vectors))) * ceil(vectors / resident);
        choices[i].seconds =
            tw_depthwise_seconds(it, target, variables, fmin(tiles * vectors, resident) / target->sms, rounds);
        if (it.instance->is_small && (double)tw_depthwise_tiles(it, NULL) * vectors > INT32_MAX / 2.0)
            choices[i].refusal = "the problem has too many tiles";
    }
    return TW_COUNT(instances);
}

/* (group, *column, *tap, member) as (member, depth, height, width, channel). */
static tw_access filter_access(tw_arena *arena, const tw_sliding *problem) {
    const tw_contraction *contraction = problem->contraction;
    tw_access w = tw_with_group_axis(arena, contraction, contraction->b);
    int columns = contraction->column_axes, sides = contraction->depth_axes - 1;
    int order[TW_MAX_VIEW_RANK] = {0, 1 + columns + sides};
    for (int i = 0; i < sides + columns; i++) order[2 + i] = 1 + (i + columns) % (sides + columns);
    w.view = tw_channel_last(arena, problem, tw_reorder(w.view, order));
    return w;
}

static tw_status lower(const tw_contraction *contraction, const void *instance, tw_program *program) {
    tw_arena *arena = program->arena;
    tw_sliding problem;
    const tw_depthwise it = {&problem, instance};
    if (!tw_read_depthwise(arena, contraction, &problem)) return tw_direct_mismatch(program, it.instance->name);
    int blocks = tw_depthwise_blocks_per_sm(it);
    tw_prelude prelude;
    tw_prelude_open(&prelude, program,
                    &(tw_kernel_spec){.name = "depthwise",
                                      .file = "depthwise.c",
                                      .threads = THREADS,
                                      .blocks_per_sm = it.instance->is_small ? 1 : blocks,
                                      .overlaps_predecessor = true});
    tw_bind_constant(&prelude, "TW_OWN_SHARED", 0);
    tw_bind_constant(&prelude, "SKIPS_PADDING", contraction->skips_padding);
    tw_bind_constant(&prelude, "HAS_ONE_TILE", it.instance->is_small);
    tw_term tiles = tw_bind_depthwise(&prelude, it);
    tw_access w = filter_access(arena, &problem), out = tw_cut_in_tiles(arena, it, problem.image.access);
    tw_access operands[TW_MAX_OPERANDS];
    for (int i = 0; i < contraction->operand_count; i++)
        operands[i] = tw_cut_in_tiles(arena, it, tw_with_group_axis(arena, contraction, contraction->operands[i]));
    TW_TRY(arena->status);
    tw_bind_view(&prelude, "W", &w);
    tw_bind_view(&prelude, "OUT", &out);
    tw_bind_epilogue(&prelude, contraction->epilogue, operands, contraction->operand_count);

    /* A walker is one thread for each vector of channels. As many as are resident share the tiles evenly. */
    int64_t vectors = tw_depthwise_vectors(it), resident = (int64_t)program->target->sms * blocks * THREADS;
    tw_term width = tw_term_argument(arena, vectors);
    tw_term rounds = tw_term_ceil_div(arena, tiles, tw_term_argument(arena, tw_max(1, resident / vectors)));
    tw_term walkers = it.instance->is_small ? tiles : tw_term_ceil_div(arena, tiles, rounds);
    tw_bind_slot(&prelude, "walkers", TW_SLOT_I32, walkers);
    tw_bind_slot(&prelude, "neighbours", TW_SLOT_DIVISOR32, it.instance->is_planar ? walkers : width);
    return tw_prelude_close(
        &prelude, tw_term_ceil_div(arena, tw_term_mul(arena, walkers, width), tw_term_constant(arena, THREADS)));
}

const tw_direct_kernel tw_depthwise_kernel = {assess, lower};
