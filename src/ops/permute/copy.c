/* The instances of kernels/copy.c, transpose.c and unzip.c, and their costs. */
#include "ops/permute/copy.h"

#include "core/integer.h"
#include "jit/prelude.h"
#include "ops/permute/walk.h"

#include <math.h>

enum { BANKS = 32, SLAB_BYTES = 4 * BANKS, WIDEST_ACCESS = 16 };
enum { NARROW = 48, MOST_LOADS = 16, MOST_THREAD_BYTES = 128 };

typedef struct instance {
    const char *name;
    int threads, blocks_per_sm;
    int pieces;        /* of a thread, in a direct copy; more of small ones */
    int rows, columns; /* of a tile; 0 where it takes the whole of a narrow mode */
    int elements;      /* that such a tile has at most */
    int unzipped;      /* rows at most, of a transpose in registers */
} instance;

static const instance instances[] = {
    {.name = "direct", .threads = 256, .blocks_per_sm = 4, .pieces = 2},
    {.name = "tile_64x64", .threads = 256, .blocks_per_sm = 4, .rows = 64, .columns = 64},
    {.name = "tile_32x32", .threads = 128, .blocks_per_sm = 8, .rows = 32, .columns = 32},
    {.name = "tile_128x64", .threads = 256, .blocks_per_sm = 3, .rows = 128, .columns = 64},
    {.name = "tile_64x128", .threads = 512, .blocks_per_sm = 2, .rows = 64, .columns = 128},
    {.name = "tile_64x256", .threads = 512, .blocks_per_sm = 2, .rows = 64, .columns = 256},
    {.name = "tile_narrow", .threads = 256, .blocks_per_sm = 3, .elements = 8192},
    {.name = "unzip", .threads = 64, .blocks_per_sm = 4, .unzipped = 27},
};

/* A copy, as every instance sees it. Arrays go by side. */
typedef struct survey {
    tw_walk walk;
    bool transposes;
    tw_pair pair;       /* matrices if it transposes, else pieces */
    int64_t extents[2]; /* of the last axis of pieces; of the mode of matrices that each side runs along */
    int vectors[2], bytes[2];
} survey;

static survey survey_of(tw_arena *arena, const tw_access *to, const tw_access *from) {
    survey s = {.walk = tw_walk_of(arena, to, from),
                .bytes = {(int)tw_dtype_size(from->dtype), (int)tw_dtype_size(to->dtype)}};
    s.transposes = s.walk.count > 1 && tw_walk_shared_axes(&s.walk) == 0;
    s.pair = s.transposes ? tw_walk_matrices(&s.walk) : tw_walk_pieces(&s.walk);
    for (int side = 0; side < 2; side++) {
        int axis = s.transposes ? 1 + side : 1;
        s.extents[side] = tw_term_planned(tw_extent(s.pair.sides[side].view, axis));
        s.vectors[side] = (int)tw_min(tw_access_vector(&s.pair.sides[side], axis), WIDEST_ACCESS / s.bytes[TW_INPUT]);
    }
    return s;
}

typedef struct tiling {
    int lengths[2]; /* of each side's lines: the rows, then the columns */
    int along;      /* the side whose lines the tile keeps together */
    const char *refusal;
} tiling;

static tiling tiling_of(const instance *row, const survey *s, const tw_target *target) {
    if (!s->transposes) return (tiling){.refusal = "both sides run along the same axis"};
    tiling t = {.lengths = {row->rows, row->columns}, .along = TW_INPUT};
    int bytes = s->bytes[TW_INPUT];
    if (row->elements) {
        t.along = s->extents[TW_INPUT] < s->extents[TW_OUTPUT] ? TW_OUTPUT : TW_INPUT;
        if (s->extents[!t.along] > NARROW) return (tiling){.refusal = "neither mode is narrow"};
        int most = (int)tw_min(2 * row->elements / tw_max(bytes, 2), MOST_LOADS * row->threads * s->vectors[TW_INPUT]);
        t.lengths[!t.along] = (int)s->extents[!t.along];
        t.lengths[t.along] = row->elements;
        while (t.lengths[0] * t.lengths[1] > most && t.lengths[t.along] * bytes > SLAB_BYTES) t.lengths[t.along] /= 2;
    }
    if (t.lengths[t.along] * bytes < SLAB_BYTES) t.refusal = "its lines would not span the banks";
    if (t.lengths[0] * t.lengths[1] * bytes > tw_min(MOST_THREAD_BYTES * row->threads, target->shared_bytes))
        t.refusal = "its tile would be too large";
    return t;
}

/* The input as (batch, column and row). */
static tw_access zipped_input(const survey *s) {
    tw_access from = s->pair.sides[TW_INPUT];
    from.view = tw_merge(tw_reorder(from.view, (const int[]){0, 2, 1}), 1, 2);
    return from;
}

static const char *refuse_unzip(const instance *row, const survey *s) {
    if (!s->transposes) return "both sides run along the same axis";
    const tw_access *sides = s->pair.sides;
    if (s->extents[TW_INPUT] > row->unzipped || tw_term_varies(tw_extent(sides[TW_INPUT].view, 1)))
        return "the input's lines are not short";
    if (sides[TW_INPUT].dtype != sides[TW_OUTPUT].dtype) return "it does not convert";
    if (tw_term_planned(tw_extent(sides[TW_OUTPUT].view, 0)) * s->extents[TW_OUTPUT] > INT32_MAX / 2)
        return "it is too large";
    tw_access from = zipped_input(s);
    int vector = WIDEST_ACCESS / s->bytes[TW_INPUT];
    bool has_vectors =
        s->pair.arena->status == TW_OK && s->vectors[TW_OUTPUT] == vector && tw_access_vector(&from, 1) == vector;
    return has_vectors ? NULL : "the sides do not lie in whole vectors";
}

/* ---- Launches ---- */

static void open_prelude(tw_prelude *prelude, tw_program *program, const instance *row, const tw_pair *pair) {
    tw_dtype from = pair->sides[TW_INPUT].dtype;
    tw_prelude_open(prelude, program,
                    &(tw_kernel_spec){
                        .name = row->pieces     ? "copy"
                                : row->unzipped ? "unzip"
                                                : "transpose",
                        .file = row->pieces     ? "copy.c"
                                : row->unzipped ? "unzip.c"
                                                : "transpose.c",
                        .threads = row->threads,
                        .blocks_per_sm = row->blocks_per_sm,
                        .overlaps_predecessor = true,
                        .sum = from == TW_F64 || from == TW_I32 || from == TW_I64 ? TW_F64 : TW_F32,
                    });
    tw_bind_view(prelude, "FROM", &pair->sides[TW_INPUT]);
    tw_bind_view(prelude, "TO", &pair->sides[TW_OUTPUT]);
}

static tw_status lower_direct(tw_program *program, const instance *row, const survey *s) {
    tw_pair pair = s->transposes ? tw_walk_pieces(&s->walk) : s->pair;
    const tw_view *view = pair.sides[TW_OUTPUT].view;
    int64_t vector = tw_term_planned(tw_extent(view, 1)), bytes = vector * s->bytes[TW_INPUT];
    int64_t pieces = row->pieces * (bytes <= 2 ? 4 : bytes <= 4 ? 2 : 1);
    tw_prelude prelude;
    open_prelude(&prelude, program, row, &pair);
    tw_bind_constant(&prelude, "PIECES", pieces);
    tw_bind_constant(&prelude, "VECTOR", vector);
    tw_bind_constant(&prelude, "READ_VECTOR", tw_access_vector(&pair.sides[TW_INPUT], 1));
    return tw_prelude_close(&prelude, tw_term_ceil_div(pair.arena, tw_extent(view, 0),
                                                       tw_term_constant(pair.arena, row->threads * pieces)));
}

static tw_status lower_tiles(tw_program *program, const instance *row, const survey *s) {
    static const char *const names[2][3] = {{"ROWS", "READ_VECTOR", "READ_SPAN"},
                                            {"COLUMNS", "WRITE_VECTOR", "WRITE_SPAN"}};
    tiling t = tiling_of(row, s, program->target);
    tw_pair tiles = tw_pair_tiles(s->pair, t.lengths[TW_INPUT], t.lengths[TW_OUTPUT]);
    int bytes = s->bytes[TW_INPUT], spans[2];
    tw_prelude prelude;
    open_prelude(&prelude, program, row, &tiles);
    for (int side = 0; side < 2; side++) {
        bool has_slabs = t.lengths[side] * bytes % SLAB_BYTES == 0;
        spans[side] =
            has_slabs ? (int)tw_min(SLAB_BYTES / bytes / s->vectors[side], BANKS) : t.lengths[side] / s->vectors[side];
        tw_bind_constant(&prelude, names[side][0], t.lengths[side]);
        tw_bind_constant(&prelude, names[side][1], s->vectors[side]);
        tw_bind_constant(&prelude, names[side][2], spans[side]);
    }
    /* The lanes that go across the tile together each get a grain of the slab. */
    int grain = SLAB_BYTES;
    while (grain > tw_max(bytes, 4) && grain * spans[!t.along] > SLAB_BYTES) grain /= 2;
    bool is_unaligned = s->vectors[TW_OUTPUT] * s->bytes[TW_OUTPUT] <= 4;
    tw_bind_constant(&prelude, "GRAIN", grain);
    tw_bind_constant(&prelude, "ROTATES", is_unaligned && row->columns && s->extents[TW_OUTPUT] > row->columns);
    tw_bind_constant(&prelude, "LIES_ALONG_READS", t.along == TW_INPUT);
    tw_reserve_shared(&prelude, t.lengths[0] * t.lengths[1] * bytes, SLAB_BYTES);
    return tw_prelude_close(&prelude, tw_extent(tiles.sides[TW_OUTPUT].view, 0));
}

static tw_status lower_unzip(tw_program *program, const instance *row, const survey *s) {
    tw_arena *arena = program->arena;
    tw_pair pair = s->pair;
    const tw_view *to = pair.sides[TW_OUTPUT].view;
    pair.sides[TW_INPUT] = zipped_input(s);
    tw_term vectors = tw_term_ceil_div(arena, tw_extent(to, 2), tw_term_constant(arena, s->vectors[TW_OUTPUT]));
    tw_prelude prelude;
    open_prelude(&prelude, program, row, &pair);
    tw_bind_constant(&prelude, "ROWS", s->extents[TW_INPUT]);
    tw_bind_slot(&prelude, "vectors", TW_SLOT_DIVISOR32, vectors);
    return tw_prelude_close(&prelude, tw_term_ceil_div(arena, tw_term_mul(arena, tw_extent(to, 0), vectors),
                                                       tw_term_constant(arena, row->threads)));
}

static tw_status lower(tw_program *program, const instance *row, const survey *s) {
    const tw_view *view = s->pair.sides[TW_OUTPUT].view;
    TW_TRY(program->arena->status);
    for (int axis = 0; axis < tw_rank(view); axis++)
        if (tw_term_planned(tw_extent(view, axis)) == 0) return TW_OK;
    return (row->pieces ? lower_direct : row->unzipped ? lower_unzip : lower_tiles)(program, row, s);
}

/* ---- Costs: memory's time for the bytes, or the multiprocessors' for the accesses, whichever is longer ---- */

static const double entry_seconds = 0.7e-6; /* until the first reads return */
static const double share_of_peak = 0.92;
static const double clocks_per_access = 3.2, clocks_per_line = 0.6; /* of a wave, with its index arithmetic */

static double extent_at(const tw_pair *pair, int axis, const int64_t *variables) {
    return (double)tw_term_evaluate(tw_extent(pair->sides[TW_OUTPUT].view, axis), variables);
}

static double seconds_for(const tw_target *target, double bytes, double lane_clocks) {
    double memory = bytes / (share_of_peak * target->memory_bytes_per_second);
    double issue = lane_clocks / (32 * target->clock_hz * target->sms);
    return target->costs->launch_seconds + entry_seconds + fmax(memory, issue) + 0.1 * fmin(memory, issue);
}

static double direct_seconds(const survey *s, const tw_target *target, const int64_t *variables) {
    double elements = extent_at(&s->pair, 0, variables) * extent_at(&s->pair, 1, variables);
    double vector = s->vectors[TW_OUTPUT], loads = vector / s->vectors[TW_INPUT];
    if (s->transposes) {
        elements *= extent_at(&s->pair, 2, variables);
        if (s->extents[TW_OUTPUT] <= NARROW) vector = WIDEST_ACCESS / fmax(s->bytes[0], s->bytes[1]); /* spans rows */
        loads = vector;
    }
    /* A load takes longer for each cache line that its lanes touch. */
    double lines = 32 * vector * s->bytes[TW_INPUT] / SLAB_BYTES;
    if (s->transposes)
        lines = fmin(lines * (double)s->extents[TW_INPUT], lines + (double)s->extents[TW_OUTPUT]);
    else if (tw_walk_shared_axes(&s->walk) < s->walk.count)
        lines += 32 * vector / (double)tw_walk_shared_run(&s->walk);
    double clocks = loads * fmax(clocks_per_access, clocks_per_line * fmin(lines, 32)) + clocks_per_access;
    return seconds_for(target, elements * (s->bytes[0] + s->bytes[1]), elements / vector * clocks);
}

static double tile_seconds(const tiling *t, const survey *s, const tw_target *target, const int64_t *variables) {
    double elements = extent_at(&s->pair, 0, variables), padded = elements, clocks = 1, bytes = 0;
    for (int side = 0; side < 2; side++) {
        double extent = extent_at(&s->pair, 1 + side, variables), length = fmax(t->lengths[side], 1);
        elements *= extent;
        padded *= ceil(extent / length) * length;
        clocks += clocks_per_access / s->vectors[side];
        bytes += s->bytes[side];
        if (s->vectors[side] * s->bytes[side] < WIDEST_ACCESS && extent > length) /* a line shares its end sectors */
            bytes += (side == TW_OUTPUT ? 64 : 8) / length;
    }
    return seconds_for(target, elements * bytes, padded * clocks);
}

/* Each of a wave's reads touches a cache line for every lane. */
static double unzip_seconds(const survey *s, const tw_target *target, const int64_t *variables) {
    double elements =
        extent_at(&s->pair, 0, variables) * extent_at(&s->pair, 1, variables) * extent_at(&s->pair, 2, variables);
    double lines = fmin(32.0 * (double)s->extents[TW_INPUT] * WIDEST_ACCESS / SLAB_BYTES, 32);
    return seconds_for(target, 2 * elements * s->bytes[0],
                       elements / s->vectors[TW_OUTPUT] * (clocks_per_line * lines + clocks_per_access));
}

static tw_choice choice_of(const instance *row, const survey *s, const tw_target *target, const int64_t *variables) {
    tw_choice choice = {.name = row->name, .instance = row};
    if (row->unzipped) {
        choice.refusal = refuse_unzip(row, s);
        if (!choice.refusal) choice.seconds = unzip_seconds(s, target, variables);
        return choice;
    }
    tiling t = row->pieces ? (tiling){0} : tiling_of(row, s, target);
    choice.refusal = t.refusal;
    if (!t.refusal)
        choice.seconds = row->pieces ? direct_seconds(s, target, variables) : tile_seconds(&t, s, target, variables);
    return choice;
}

static tw_choice cheapest(const survey *s, const tw_target *target, const int64_t *variables) {
    tw_choice best = choice_of(&instances[0], s, target, variables);
    for (int i = 1; i < TW_COUNT(instances); i++) {
        tw_choice choice = choice_of(&instances[i], s, target, variables);
        if (!choice.refusal && choice.seconds < best.seconds) best = choice;
    }
    return best;
}

/* ---- Entry points ---- */

int tw_copy_assess(tw_arena *arena, const tw_target *target, const tw_access *to, const tw_access *from,
                   const int64_t *variables, tw_choice *choices) {
    survey s = survey_of(arena, to, from);
    for (int i = 0; i < TW_COUNT(instances); i++) choices[i] = choice_of(&instances[i], &s, target, variables);
    return TW_COUNT(instances);
}

tw_status tw_copy_lower(tw_program *program, const tw_choice *choice, const tw_access *to, const tw_access *from) {
    survey s = survey_of(program->arena, to, from);
    return lower(program, choice->instance, &s);
}

tw_status tw_add_copy(tw_program *program, const tw_access *to, const tw_access *from) {
    survey s = survey_of(program->arena, to, from);
    return lower(program, cheapest(&s, program->target, NULL).instance, &s);
}

double tw_copy_seconds(tw_arena *arena, const tw_target *target, const tw_access *to, const tw_access *from,
                       const int64_t *variables) {
    survey s = survey_of(arena, to, from);
    return cheapest(&s, target, variables).seconds;
}
