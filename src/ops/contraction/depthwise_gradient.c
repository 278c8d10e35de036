/* The instances of kernels/depthwise_gradient.c. */
#include "core/integer.h"
#include "ops/contraction/depthwise_tiles.h"
#include "ops/contraction/direct.h"
#include "ops/contraction/parts.h"

#include <math.h>

enum { MOST_THREADS = 512, MOST_LANES = 48, MOST_SMALL_LANES = 16, BATCH = 16 };

/* A name gives a thread's rows, columns and channels. */
static const tw_depthwise_instance instances[] = {
    {"depthwise_gradient_2x4x4", 4, .tile = {1, 2, 4}},
    {"depthwise_gradient_2x2x4", 4, .tile = {1, 2, 2}},
    {"depthwise_gradient_4x4x2", 2, .tile = {1, 4, 4}},
    {"depthwise_gradient_2x7x2", 2, .tile = {1, 2, 7}},
    {"depthwise_gradient_2x2x2", 2, .tile = {1, 2, 2}},
    {"depthwise_gradient_4x7x1", 1, .tile = {1, 4, 7}},
    {"depthwise_gradient_2x2x1", 1, .tile = {1, 2, 2}},
    {"depthwise_gradient_1x16x2", 2, .tile = {1, 1, 16}},
    {"depthwise_gradient_1x8x1", 1, .tile = {1, 1, 8}},
    {"depthwise_gradient_7x2x1_planar", 1, .tile = {1, 7, 2}, .is_planar = true},
    {"depthwise_gradient_8x1x1_planar", 1, .tile = {1, 8, 1}, .is_planar = true},
    {"depthwise_gradient_1x4x1_planar", 1, .tile = {1, 1, 4}, .is_planar = true},
    {"depthwise_gradient_2x4x2_small", 2, .tile = {1, 2, 4}, .is_small = true},
    {"depthwise_gradient_2x2x1_small", 1, .tile = {1, 2, 2}, .is_small = true},
    {"depthwise_gradient_7x2x1_planar_small", 1, .tile = {1, 7, 2}, .is_planar = true, .is_small = true},
};

/* Each block leaves its sums in the workspace, so unless the problem is small, one block fills a multiprocessor. */
typedef struct grid {
    int threads, blocks_per_sm;
    int64_t lanes, rows, blocks_of_part, parts;
} grid;

static grid grid_of(tw_depthwise it, const tw_target *target) {
    int resident = tw_depthwise_blocks_per_sm(it) * TW_DEPTHWISE_THREADS;
    grid own = {.threads = it.instance->is_small ? TW_DEPTHWISE_THREADS : (int)tw_min(resident, MOST_THREADS)};
    own.blocks_per_sm = (int)tw_min(resident, MOST_THREADS) / own.threads;
    int64_t vectors = tw_depthwise_vectors(it);
    own.blocks_of_part = tw_ceil_div(vectors, it.instance->is_planar  ? 1
                                              : it.instance->is_small ? MOST_SMALL_LANES
                                                                      : MOST_LANES);
    own.lanes = tw_ceil_div(vectors, own.blocks_of_part);
    own.rows = own.threads / own.lanes;
    int64_t rows_of_tiles = tw_ceil_div(tw_depthwise_tiles(it, NULL), own.rows);
    int64_t most_parts = tw_max(1, (int64_t)target->sms * own.blocks_per_sm / own.blocks_of_part);
    own.parts = tw_ceil_div(rows_of_tiles, tw_ceil_div(rows_of_tiles, most_parts));
    return own;
}

static int assess(tw_arena *arena, const tw_contraction *contraction, const tw_target *target, const int64_t *variables,
                  tw_choice *choices) {
    tw_sliding problem;
    if (!contraction->is_filter_gradient || !tw_read_depthwise(arena, contraction, &problem)) return 0;
    for (int i = 0; i < TW_COUNT(instances); i++) {
        const tw_depthwise it = {&problem, &instances[i]};
        choices[i] =
            (tw_choice){.name = it.instance->name, .refusal = tw_depthwise_refusal(it), .instance = it.instance};
        if (choices[i].refusal) continue;
        grid own = grid_of(it, target);
        double blocks = ceil((double)(own.parts * own.blocks_of_part) / target->sms); /* of a multiprocessor */
        double rounds = ceil((double)tw_depthwise_tiles(it, variables) / (double)(own.parts * own.rows));
        double threads = own.threads * fmin(blocks, own.blocks_per_sm), turns = ceil(blocks / own.blocks_per_sm);
        choices[i].seconds = tw_depthwise_seconds(it, target, variables, threads, (rounds + (turns > 1)) * turns) +
                             tw_parts_seconds(contraction, own.parts, target);
        choices[i].workspace_bytes = (size_t)tw_parts_bytes(contraction, own.parts);
    }
    return TW_COUNT(instances);
}

static tw_status lower(const tw_contraction *contraction, const void *instance, tw_program *program) {
    tw_arena *arena = program->arena;
    tw_sliding problem;
    const tw_depthwise it = {&problem, instance};
    if (!tw_read_depthwise(arena, contraction, &problem)) return tw_direct_mismatch(program, it.instance->name);
    grid own = grid_of(it, program->target);
    tw_parts parts = tw_reserve_parts(program, contraction, own.parts);
    tw_prelude prelude;
    tw_prelude_open(&prelude, program,
                    &(tw_kernel_spec){.name = "depthwise_gradient",
                                      .file = "depthwise_gradient.c",
                                      .threads = own.threads,
                                      .blocks_per_sm = own.blocks_per_sm,
                                      .overlaps_predecessor = true});
    tw_bind_constant(&prelude, "BATCH", BATCH);
    tw_bind_constant(&prelude, "TW_OWN_SHARED",
                     tw_reserve_shared(&prelude, BATCH * (own.threads + 1) * (int)sizeof(float), 1024));
    tw_bind_depthwise(&prelude, it);
    tw_access dy = tw_cut_in_tiles(arena, it, problem.image.access), sums = parts.sums, bias = parts.bias;
    sums.view = tw_merge(sums.view, 1, 2);
    if (bias.view) bias.view = tw_merge(bias.view, 1, 2);
    TW_TRY(arena->status);
    tw_bind_view(&prelude, "DY", &dy);
    tw_bind_view(&prelude, "PARTS", &sums);
    tw_bind_constant(&prelude, "HAS_BIAS", bias.view != NULL);
    if (bias.view) tw_bind_view(&prelude, "BIAS_PARTS", &bias);
    tw_bind_slot(&prelude, "rows", TW_SLOT_I32, tw_term_argument(arena, own.rows));
    tw_bind_slot(&prelude, "walkers", TW_SLOT_I32, tw_term_argument(arena, own.parts * own.rows));
    tw_bind_slot(&prelude, "lanes", TW_SLOT_DIVISOR32, tw_term_argument(arena, own.lanes));
    tw_bind_slot(&prelude, "blocks_of_part", TW_SLOT_DIVISOR32, tw_term_argument(arena, own.blocks_of_part));
    TW_TRY(tw_prelude_close(&prelude, tw_term_argument(arena, own.parts * own.blocks_of_part)));
    return tw_add_sum_of_parts(program, contraction, &parts);
}

const tw_direct_kernel tw_depthwise_gradient_kernel = {assess, lower};
