/* The instances of kernels/copy.c and kernels/transpose.c, and their costs. */
#include "ops/permute/copy.h"

#include "core/integer.h"
#include "jit/prelude.h"
#include "ops/permute/walk.h"

#include <math.h>

enum { BANKS = 32, SLAB_BYTES = 4 * BANKS, NARROW = 48, MOST_LOADS = 16 };

typedef struct instance {
    const char *name;
    int threads, blocks_per_sm;
    int pieces;        /* of a thread, in a direct copy; twice as many of small ones */
    int rows, columns; /* of a tile; 0 where it takes the whole of a narrow mode */
    int elements;      /* that such a tile has at most */
} instance;

static const instance instances[] = {
    {.name = "direct", .threads = 256, .pieces = 2, .blocks_per_sm = 4},
    {.name = "tile_64x64", .threads = 256, .rows = 64, .columns = 64, .blocks_per_sm = 4},
    {.name = "tile_32x32", .threads = 128, .rows = 32, .columns = 32, .blocks_per_sm = 8},
    {.name = "tile_128x64", .threads = 256, .rows = 128, .columns = 64, .blocks_per_sm = 3},
    {.name = "tile_64x128", .threads = 512, .rows = 64, .columns = 128, .blocks_per_sm = 2},
    {.name = "tile_64x256", .threads = 512, .rows = 64, .columns = 256, .blocks_per_sm = 2},
    {.name = "tile_narrow", .threads = 256, .elements = 8192, .blocks_per_sm = 3},
};

static int bytes_of(const tw_access *access) { return (int)tw_dtype_size(access->dtype); }

static tw_kernel_spec kernel_spec(const char *name, const char *file, const instance *row, const tw_access *from) {
    bool needs_f64 = from->dtype == TW_F64 || from->dtype == TW_I32 || from->dtype == TW_I64;
    return (tw_kernel_spec){.name = name,
                            .file = file,
                            .threads = row->threads,
                            .blocks_per_sm = row->blocks_per_sm,
                            .overlaps_predecessor = true,
                            .sum = needs_f64 ? TW_F64 : TW_F32};
}

/* ---- Direct copies ---- */

static tw_status lower_direct(tw_program *program, const instance *row, const tw_walk *walk) {
    tw_pair pair = tw_walk_pieces(walk);
    const tw_access *from = &pair.sides[TW_INPUT], *to = &pair.sides[TW_OUTPUT];
    int64_t vector = tw_term_planned(tw_extent(to->view, 1));
    int pieces = vector * bytes_of(from) <= 2   ? 4 * row->pieces
                 : vector * bytes_of(from) <= 4 ? 2 * row->pieces
                                                : row->pieces;
    tw_kernel_spec kernel = kernel_spec("copy", "copy.c", row, from);
    tw_prelude prelude;
    tw_prelude_open(&prelude, program, &kernel);
    tw_bind_constant(&prelude, "PIECES", pieces);
    tw_bind_constant(&prelude, "VECTOR", vector);
    tw_bind_constant(&prelude, "READ_VECTOR", tw_access_vector(from, 1));
    tw_bind_view(&prelude, "FROM", from);
    tw_bind_view(&prelude, "TO", to);
    tw_term per_block = tw_term_constant(pair.arena, (int64_t)row->threads * pieces);
    return tw_prelude_close(&prelude, tw_term_ceil_div(pair.arena, tw_extent(to->view, 0), per_block));
}

/* ---- Tiles ---- */

typedef struct tiling {
    int lengths[2], vectors[2]; /* of each side's lines: the rows, then the columns */
    int along;                  /* the side whose lines the tile keeps together */
    const char *refusal;
} tiling;

static tiling tiling_of(const instance *row, const tw_pair *matrices, const tw_target *target) {
    tiling t = {.lengths = {row->rows, row->columns}, .along = TW_INPUT};
    int bytes = bytes_of(&matrices->sides[TW_INPUT]);
    int64_t extents[2];
    for (int side = 0; side < 2; side++) {
        extents[side] = tw_term_planned(tw_extent(matrices->sides[side].view, 1 + side));
        t.vectors[side] = (int)tw_min(tw_access_vector(&matrices->sides[side], 1 + side), 16 / bytes);
    }
    if (row->elements) {
        t.along = extents[TW_INPUT] < extents[TW_OUTPUT] ? TW_OUTPUT : TW_INPUT;
        if (extents[!t.along] > NARROW) return (tiling){.refusal = "neither mode is narrow"};
        t.lengths[!t.along] = (int)extents[!t.along];
        int64_t most =
            tw_min(2 * row->elements / tw_max(bytes, 2), (int64_t)MOST_LOADS * row->threads * t.vectors[TW_INPUT]);
        t.lengths[t.along] = row->elements;
        while (t.lengths[t.along] * extents[!t.along] > most) t.lengths[t.along] /= 2;
        t.lengths[t.along] = (int)tw_max(t.lengths[t.along], SLAB_BYTES / bytes);
    }
    int64_t tile_bytes = (int64_t)t.lengths[0] * t.lengths[1] * bytes;
    if (t.lengths[t.along] * bytes < SLAB_BYTES) t.refusal = "its lines would not span the banks";
    if (tile_bytes > tw_min(128 * (int64_t)row->threads, target->shared_bytes))
        t.refusal = "its tile would be too large";
    return t;
}

static tw_status lower_tiles(tw_program *program, const instance *row, const tw_walk *walk) {
    static const char *const names[2][4] = {[TW_INPUT] = {"FROM", "ROWS", "READ_VECTOR", "READ_SPAN"},
                                            [TW_OUTPUT] = {"TO", "COLUMNS", "WRITE_VECTOR", "WRITE_SPAN"}};
    tw_pair matrices = tw_walk_matrices(walk);
    tiling t = tiling_of(row, &matrices, program->target);
    tw_pair tiles = tw_pair_tiles(matrices, t.lengths[TW_INPUT], t.lengths[TW_OUTPUT]);
    int bytes = bytes_of(&tiles.sides[TW_INPUT]), spans[2];

    tw_kernel_spec kernel = kernel_spec("transpose", "transpose.c", row, &tiles.sides[TW_INPUT]);
    tw_prelude prelude;
    tw_prelude_open(&prelude, program, &kernel);
    for (int side = 0; side < 2; side++) {
        spans[side] = t.lengths[side] / t.vectors[side];
        if (t.lengths[side] * bytes % SLAB_BYTES == 0)
            spans[side] = (int)tw_min(SLAB_BYTES / bytes / t.vectors[side], BANKS);
        tw_bind_view(&prelude, names[side][0], &tiles.sides[side]);
        tw_bind_constant(&prelude, names[side][1], t.lengths[side]);
        tw_bind_constant(&prelude, names[side][2], t.vectors[side]);
        tw_bind_constant(&prelude, names[side][3], spans[side]);
    }
    /* The lanes that go across the tile together each get a grain of the slab. */
    int grain = SLAB_BYTES;
    while (grain > tw_max(bytes, 4) && grain * spans[!t.along] > SLAB_BYTES) grain /= 2;
    int store_bytes = t.vectors[TW_OUTPUT] * bytes_of(&tiles.sides[TW_OUTPUT]);
    tw_bind_constant(&prelude, "ROTATES",
                     row->columns && store_bytes <= 4 &&
                         tw_term_planned(tw_extent(matrices.sides[TW_OUTPUT].view, 2)) > row->columns);
    tw_bind_constant(&prelude, "GRAIN", grain);
    tw_bind_constant(&prelude, "LIES_ALONG_READS", t.along == TW_INPUT);
    tw_reserve_shared(&prelude, t.lengths[0] * t.lengths[1] * bytes, SLAB_BYTES);
    return tw_prelude_close(&prelude, tw_extent(tiles.sides[TW_OUTPUT].view, 0));
}

/* ---- Costs: memory's time for the bytes, or the multiprocessors' for the accesses, whichever is longer ---- */

static const double launch_seconds = 1.5e-6, share_of_peak = 0.92;
static const double clocks_per_access = 3.2, clocks_per_line = 0.6; /* of a wave, with its index arithmetic */

static double extent_at(const tw_access *access, int axis, const int64_t *variables) {
    return (double)tw_term_evaluate(tw_extent(access->view, axis), variables);
}

static double seconds_for(const tw_target *target, double bytes, double lane_clocks) {
    double memory = bytes / (share_of_peak * target->memory_bytes_per_second);
    double issue = lane_clocks / (32 * target->clock_hz * target->sms);
    return launch_seconds + fmax(memory, issue) + 0.1 * fmin(memory, issue);
}

static double direct_seconds(const tw_walk *walk, const tw_target *target, const int64_t *variables) {
    tw_pair pair = tw_walk_pieces(walk);
    const tw_access *from = &pair.sides[TW_INPUT], *to = &pair.sides[TW_OUTPUT];
    double pieces = extent_at(to, 0, variables), vector = extent_at(to, 1, NULL),
           loads = vector / tw_access_vector(from, 1);

    /* A load takes longer for each cache line that its lanes touch. */
    double lines = 32 * vector * bytes_of(from) / SLAB_BYTES, run = (double)tw_walk_shared_run(walk), inner[2];
    if (tw_walk_shared_axes(walk) < walk->count) {
        for (int side = 0; side < 2; side++)
            inner[side] = extent_at(&walk->pair.sides[side], walk->orders[side][0], NULL);
        lines = fmin(32, run > 1 ? lines + 32 * vector / run : fmin(lines * inner[TW_INPUT], lines + inner[TW_OUTPUT]));
    }
    double clocks = loads * fmax(clocks_per_access, clocks_per_line * lines) + clocks_per_access;
    return seconds_for(target, pieces * vector * (bytes_of(from) + bytes_of(to)), pieces * clocks);
}

static double tile_seconds(const tiling *t, const tw_pair *matrices, const tw_target *target,
                           const int64_t *variables) {
    const tw_access *from = &matrices->sides[TW_INPUT], *to = &matrices->sides[TW_OUTPUT];
    double elements = extent_at(to, 0, variables), padded = elements, clocks = 1, bytes = 0;
    for (int side = 0; side < 2; side++) {
        double extent = extent_at(to, 1 + side, variables), size = bytes_of(side == TW_INPUT ? from : to);
        elements *= extent;
        padded *= ceil(extent / t->lengths[side]) * t->lengths[side];
        clocks += clocks_per_access / t->vectors[side];
        bytes += size;
        if (t->vectors[side] * size < 16 && extent > t->lengths[side]) /* a line shares the sectors at its ends */
            bytes += (side == TW_OUTPUT ? 64.0 : 8.0) / t->lengths[side];
    }
    return seconds_for(target, elements * bytes, padded * clocks);
}

int tw_copy_assess(tw_arena *arena, const tw_target *target, const tw_access *to, const tw_access *from,
                   const int64_t *variables, tw_choice *choices) {
    tw_walk walk = tw_walk_of(arena, to, from);
    bool transposes = walk.count > 1 && tw_walk_shared_axes(&walk) == 0;
    tw_pair matrices = transposes ? tw_walk_matrices(&walk) : walk.pair;
    for (int i = 0; i < TW_COUNT(instances); i++) {
        tw_choice *choice = &choices[i];
        *choice = (tw_choice){.name = instances[i].name, .instance = &instances[i]};
        if (instances[i].pieces) {
            choice->seconds = direct_seconds(&walk, target, variables);
        } else if (!transposes) {
            choice->refusal = "both sides run along the same axis";
        } else {
            tiling t = tiling_of(&instances[i], &matrices, target);
            choice->refusal = t.refusal;
            if (!t.refusal) choice->seconds = tile_seconds(&t, &matrices, target, variables);
        }
    }
    return TW_COUNT(instances);
}

tw_status tw_copy_lower(tw_program *program, const tw_choice *choice, const tw_access *to, const tw_access *from) {
    const instance *row = choice->instance;
    for (int axis = 0; axis < tw_rank(to->view); axis++)
        if (tw_term_planned(tw_extent(to->view, axis)) == 0) return TW_OK;
    tw_walk walk = tw_walk_of(program->arena, to, from);
    return (row->pieces ? lower_direct : lower_tiles)(program, row, &walk);
}

static tw_choice cheapest(tw_arena *arena, const tw_target *target, const tw_access *to, const tw_access *from,
                          const int64_t *variables) {
    tw_choice choices[TW_COUNT(instances)];
    int count = tw_copy_assess(arena, target, to, from, variables, choices), best = 0;
    for (int i = 1; i < count; i++)
        if (!choices[i].refusal && choices[i].seconds < choices[best].seconds) best = i;
    return choices[best];
}

tw_status tw_add_copy(tw_program *program, const tw_access *to, const tw_access *from) {
    tw_choice choice = cheapest(program->arena, program->target, to, from, NULL);
    return tw_copy_lower(program, &choice, to, from);
}

double tw_copy_seconds(tw_arena *arena, const tw_target *target, const tw_access *to, const tw_access *from,
                       const int64_t *variables) {
    return cheapest(arena, target, to, from, variables).seconds;
}
