/* The instances of kernels/patch_gradient.c. */
#include "builder/builder.h"
#include "core/integer.h"
#include "ops/contraction/direct.h"
#include "ops/contraction/parts.h"
#include "ops/contraction/sliding.h"

#include <math.h>

enum {
    TEAM_WAVES = 4,
    TEAM_THREADS = 128,
    MOST_TEAMS = 3,
    ATOM_ROWS = 64,
    MOST_ATOM_COLUMNS = 192,
    SIDE = 8,
    VECTOR = 8
};
enum { MOST_REACH = 8, MOST_STAGES = 6 };
enum { BIAS_BYTES = 8 * MOST_TEAMS * TEAM_THREADS }; /* a pair of sums for each thread */

/* A block's input and output channels. */
typedef struct instance {
    const char *name;
    int inputs, outputs;
} instance;

static const instance instances[] = {
    {"patch_gradient_64x64", 64, 64}, {"patch_gradient_64x32", 64, 32}, {"patch_gradient_64x16", 64, 16},
    {"patch_gradient_32x64", 32, 64}, {"patch_gradient_32x32", 32, 32}, {"patch_gradient_16x32", 16, 32},
    {"patch_gradient_16x16", 16, 16},
};

/* What the kernel makes of the convolution's three sides. */
enum { PLANE, DOWN, ACROSS };

/* A pointwise layer is seen as one image, a patch wide, and has no `sliding`. */
typedef struct problem {
    const tw_contraction *contraction;
    bool is_pointwise;
    tw_sliding sliding;
    int order[TW_SIDES]; /* the side that has each role */
    tw_sliding_side sides[TW_SIDES];
    int64_t images, groups, members, outputs; /* the last two are a group's input and output channels */
    int vectors[2];                           /* of x's channels, and dy's */
} problem;

/* An instance with its problem. */
typedef struct layout {
    int64_t together; /* groups in a block */
    int teams, rows, dy_rows, x_columns;
    int stages;
    int64_t input_tiles, output_tiles, group_tiles, blocks_of_part, parts;
    int64_t column_tiles, tiles;
} layout;

static int64_t reach_of(tw_sliding_side side) { return (side.taps - 1) * side.dilation; }

/* False for a contraction of a kind that the kernel does not serve. The sides that have taps get the halos. */
static bool read_problem(tw_arena *arena, const tw_contraction *contraction, const tw_target *target, problem *it) {
    const tw_access *x = &contraction->a, *dy = &contraction->b;
    if (!contraction->is_filter_gradient || contraction->prologue || tw_dtype_size(x->dtype) != 2 ||
        !tw_has(target, TW_HAS_WGMMA))
        return false;
    int first = contraction->batch_axes, member = first + contraction->row_axes - 1;
    int64_t pixels = tw_planned_size(dy->view, first + 1, contraction->depth_axes);
    *it = (problem){contraction,
                    .is_pointwise = tw_planned_size(x->view, first, member - first) == 1,
                    .order = {PLANE, DOWN, ACROSS},
                    .images = 1,
                    .groups = tw_planned_size(x->view, 0, first),
                    .members = tw_planned_size(x->view, member, 1),
                    .outputs = tw_planned_size(dy->view, first, 1)};
    if (!pixels || !it->members || !it->outputs) return false;
    it->vectors[0] = tw_access_vector(x, member), it->vectors[1] = tw_access_vector(dy, first);
    const int64_t extents[] = {[PLANE] = 1, [DOWN] = tw_ceil_div(pixels, SIDE), [ACROSS] = SIDE};
    for (int role = 0; role < TW_SIDES; role++)
        it->sides[role] = (tw_sliding_side){.outputs = extents[role], .taps = 1, .step = 1, .dilation = 1};
    if (it->is_pointwise) return true;

    if (!tw_read_sliding(arena, contraction, &it->sliding)) return false;
    it->images = it->sliding.x.planned.extents[1];
    for (int has_taps = 0, role = 0; has_taps < 2; has_taps++)
        for (int side = 0; side < TW_SIDES; side++)
            if ((it->sliding.sides[side].taps > 1) == has_taps)
                it->order[role] = side, it->sides[role++] = it->sliding.sides[side];
    return true;
}

/* A patch has as many rows as give each load thread one vector of the wider tensor. */
static const char *lay_out(const problem *it, const instance *row, const tw_target *target, layout *own) {
    tw_sliding_side down = it->sides[DOWN], across = it->sides[ACROSS];
    for (int role = 0; role < TW_SIDES; role++)
        if (it->sides[role].size && tw_term_varies(it->sides[role].size)) return "patches need images of one size";
    if (down.step > 1 || across.step > 1) return "patches need unit strides";
    if (down.taps * row->outputs > MOST_TEAMS * ATOM_ROWS || across.taps * row->inputs > MOST_ATOM_COLUMNS)
        return "the filter's sums do not fit the registers";
    if (reach_of(down) > MOST_REACH || reach_of(across) > MOST_REACH) return "the filter's taps lie too far apart";
    int64_t together = tw_min(row->inputs / it->members, row->outputs / it->outputs);
    *own = (layout){.together = tw_max(1, tw_min(together, it->groups))};
    own->teams = (int)tw_ceil_div(down.taps * row->outputs, ATOM_ROWS);
    int halo = (own->teams * ATOM_ROWS / row->outputs - 1) * (int)down.dilation; /* an atom may have spare taps */
    int x_rows = TEAM_THREADS * VECTOR / row->inputs, dy_rows = TEAM_THREADS * VECTOR / row->outputs;
    own->rows = (int)tw_min(x_rows, dy_rows - halo) / 2 * 2;
    own->dy_rows = own->rows + halo, own->x_columns = SIDE + (int)reach_of(across);
    int64_t stage_bytes = tw_round_up(2LL * own->rows * own->x_columns * row->inputs, TW_TILE_ALIGNMENT) +
                          tw_round_up(2LL * own->dy_rows * SIDE * row->outputs, TW_TILE_ALIGNMENT);
    own->stages = (int)tw_min((target->shared_bytes - BIAS_BYTES - TW_BARRIERS_BYTES) / stage_bytes, MOST_STAGES);

    own->input_tiles = tw_ceil_div(it->members, row->inputs);
    own->output_tiles = tw_ceil_div(it->outputs, row->outputs);
    own->group_tiles = tw_ceil_div(it->groups, own->together);
    own->column_tiles = tw_ceil_div(across.outputs, SIDE);
    double bands = ceil((double)it->images * (double)it->sides[PLANE].outputs *
                        (double)(down.outputs + reach_of(down)) / own->rows);
    own->blocks_of_part = own->input_tiles * own->output_tiles * own->group_tiles * it->sides[PLANE].taps;
    if (fmax(bands * (double)own->column_tiles, (double)own->blocks_of_part) > INT32_MAX / 2.0)
        return "the problem has too many tiles";
    own->tiles = (int64_t)bands * own->column_tiles;
    own->parts = tw_ceil_div(own->tiles, tw_ceil_div(own->tiles, tw_max(1, target->sms / own->blocks_of_part)));
    return NULL;
}

/* A patch takes as long as its multiplies or its loads, and the first also shows its latency. */
static double seconds_of(const problem *it, const instance *row, const layout *own, const tw_target *target) {
    const tw_costs *costs = target->costs;
    double tiles = ceil((double)own->tiles / (double)own->parts);
    double columns = (double)it->sides[ACROSS].taps * row->inputs;
    double multiply = own->rows / 2.0 * own->teams * fmax(columns / 2, (columns + ATOM_ROWS) / 4);
    double copies = ceil((double)own->rows * row->inputs / it->vectors[0] / TEAM_THREADS) * own->x_columns *
                        (it->vectors[0] > 1 ? 1 : costs->patch_unaligned_factor) +
                    ceil((double)own->dy_rows * row->outputs / it->vectors[1] / TEAM_THREADS) * SIDE *
                        (it->vectors[1] > 1 ? 1 : costs->patch_unaligned_factor);
    double lines = own->rows * own->x_columns + own->dy_rows * SIDE;
    double load = copies * costs->patch_copy_clocks + lines * costs->patch_line_clocks;
    double tile = cbrt(pow(multiply * costs->patch_multiply_factor, 3) + pow(load, 3));
    double rounds = ceil((double)(own->parts * own->blocks_of_part) / target->sms);
    double clocks =
        rounds * (tiles * tile + load + costs->patch_entry_clocks + own->teams * columns * costs->patch_sum_clocks);
    double pixels =
        (double)it->images * (double)(it->sides[PLANE].outputs * it->sides[DOWN].outputs * it->sides[ACROSS].outputs);
    double bytes = 2 * pixels * (double)(it->groups * (it->members + it->outputs));
    double memory = bytes / (costs->patch_speed_share * target->memory_bytes_per_second);
    return costs->launch_seconds + cbrt(pow(clocks / target->clock_hz, 3) + pow(memory, 3)) +
           tw_parts_seconds(it->contraction, own->parts, target);
}

static int assess(tw_arena *arena, const tw_contraction *contraction, const tw_target *target, const int64_t *variables,
                  tw_choice *choices) {
    (void)variables; /* every run takes the tiles of the largest */
    problem it;
    if (!read_problem(arena, contraction, target, &it)) return 0;
    for (int i = 0; i < TW_COUNT(instances); i++) {
        const instance *row = &instances[i];
        layout own = {0};
        choices[i] = (tw_choice){.name = row->name, .refusal = lay_out(&it, row, target, &own), .instance = row};
        if (choices[i].refusal) continue;
        choices[i].seconds = seconds_of(&it, row, &own, target);
        choices[i].workspace_bytes = (size_t)tw_parts_bytes(contraction, own.parts);
    }
    return TW_COUNT(instances);
}

/* ---- Views ---- */

/* (group, ..., channel) to (block of groups, ..., the block's channel). */
static const tw_view *join_groups(tw_arena *arena, const tw_view *view, int64_t together) {
    tw_term groups = tw_extent(view, 0), count = tw_term_constant(arena, together);
    const tw_term digits[] = {tw_term_ceil_div(arena, groups, count), count};
    if (together == 1) return view;
    view =
        tw_pad(view, 0, tw_term_constant(arena, 0), tw_term_sub(arena, tw_term_mul(arena, digits[0], count), groups));
    return tw_groups_by_channels(tw_unmerge(view, 0, 2, digits));
}

/* Either input of a pointwise layer as (group, row, column, channel). */
static tw_access pointwise_access(tw_arena *arena, const problem *it, tw_access access, int64_t together) {
    int pixel_axes = it->contraction->depth_axes;
    const tw_view *view = tw_with_group_axis(arena, it->contraction, access).view;
    view = tw_merge(tw_merge(view, 1, tw_rank(view) - 1 - pixel_axes), 2, pixel_axes);
    tw_term pixels = tw_extent(view, 2), side = tw_term_constant(arena, SIDE);
    const tw_term digits[] = {tw_term_ceil_div(arena, pixels, side), side};
    view = tw_pad(view, 2, tw_term_constant(arena, 0), tw_term_sub(arena, tw_term_mul(arena, digits[0], side), pixels));
    access.view = join_groups(arena, tw_reorder(tw_unmerge(view, 2, 2, digits), (const int[]){0, 2, 3, 1}), together);
    return access;
}

static tw_access input_access(tw_arena *arena, const problem *it, int64_t together) {
    if (it->is_pointwise) {
        tw_access access = pointwise_access(arena, it, it->contraction->a, together);
        access.view = tw_insert(access.view, 1, tw_term_constant(arena, 1));
        return access;
    }
    const tw_geometry *x = &it->sliding.x;
    int member = x->first_axis[3] - 1;
    tw_term zero = tw_term_constant(arena, 0), one = tw_term_constant(arena, 1);
    tw_term extents[] = {tw_extent(x->access.view, 0),     tw_extent(x->access.view, 1), one, one, one,
                         tw_extent(x->access.view, member)};
    tw_term strides[] = {x->strides[0], x->strides[1], zero, zero, zero, x->strides[member]};
    for (int role = 0; role < TW_SIDES; role++)
        if (it->sides[role].size) extents[2 + role] = it->sides[role].size, strides[2 + role] = it->sides[role].stride;
    const tw_view *view = tw_strided(arena, TW_COUNT(extents), extents, strides);
    for (int role = 0; role < TW_SIDES; role++) {
        tw_sliding_side side = it->sides[role];
        int64_t overrun = tw_inputs_of(side, side.outputs) - side.pad - tw_term_planned(extents[2 + role]);
        if (side.size)
            view =
                tw_pad(view, 2 + role, tw_term_constant(arena, side.pad), tw_term_argument(arena, tw_max(overrun, 0)));
    }
    tw_sliding_side plane = it->sides[PLANE];
    const tw_term window[] = {tw_term_constant(arena, plane.taps),
                              plane.size ? tw_term_argument(arena, plane.outputs) : one};
    view = tw_embed(view, 2, 2, window,
                    (const tw_term[]){tw_term_constant(arena, plane.dilation), tw_term_constant(arena, plane.step)});
    view = tw_merge(tw_reorder(view, (const int[]){0, 2, 1, 3, 4, 5, 6}), 2, 3);
    tw_access access = x->access;
    access.view = join_groups(arena, view, together);
    return access;
}

static tw_access gradient_access(tw_arena *arena, const problem *it, int64_t together) {
    if (it->is_pointwise) return pointwise_access(arena, it, it->contraction->b, together);
    tw_access access = it->sliding.image.access;
    tw_term zero = tw_term_constant(arena, 0), reach = tw_term_constant(arena, reach_of(it->sides[DOWN]));
    const tw_view *view = access.view;
    for (int i = 0; i < it->sliding.missing; i++) view = tw_insert(view, 2, tw_term_constant(arena, 1));
    view = tw_reorder(view, (const int[]){0, 1, 2 + it->order[PLANE], 2 + it->order[DOWN], 2 + it->order[ACROSS], 5});
    view = tw_pad(tw_merge(tw_pad(view, 2 + DOWN, zero, reach), 1, 3), 1, reach, zero);
    access.view = join_groups(arena, view, together);
    return access;
}

/* A later slab of DY lies further down, and so meets an earlier tap. */
static tw_access parts_access(tw_arena *arena, const problem *it, int64_t together, tw_access access) {
    tw_term digits[TW_SIDES + 1] = {[TW_SIDES] = tw_term_argument(arena, it->members)};
    for (int role = 0; role < TW_SIDES; role++) digits[it->order[role]] = tw_term_constant(arena, it->sides[role].taps);
    const tw_view *view = tw_unmerge(access.view, 3, TW_COUNT(digits), digits);
    view =
        tw_reorder(view, (const int[]){1, 0, 3 + it->order[PLANE], 3 + it->order[DOWN], 3 + it->order[ACROSS], 6, 2});
    view = tw_reverse(view, 3); /* (group, part, plane, down, across, c, k) */
    if (together > 1) view = tw_groups_by_channels(tw_blocks_of_groups(arena, view, together, 5, true));
    access.view = tw_reorder(view, (const int[]){1, 0, 2, 3, 6, 4, 5});
    return access;
}

static void bind_sizes(tw_prelude *prelude, const problem *it, const instance *row, const layout *own) {
    const struct {
        const char *name;
        int64_t value;
    } constants[] = {{"INPUTS", row->inputs},
                     {"OUTPUTS", row->outputs},
                     {"TAPS_ACROSS", it->sides[ACROSS].taps},
                     {"DILATION_ACROSS", it->sides[ACROSS].dilation},
                     {"DILATION_DOWN", it->sides[DOWN].dilation},
                     {"ROWS", own->rows},
                     {"X_COLUMNS", own->x_columns}},
      divisors[] = {{"input_tiles", own->input_tiles},
                    {"output_tiles", own->output_tiles},
                    {"groups", own->group_tiles},
                    {"planes", it->sides[PLANE].taps},
                    {"column_tiles", own->column_tiles}};
    for (int i = 0; i < TW_COUNT(constants); i++) tw_bind_constant(prelude, constants[i].name, constants[i].value);
    for (int i = 0; i < TW_COUNT(divisors); i++)
        tw_bind_slot(prelude, divisors[i].name, TW_SLOT_DIVISOR32, tw_term_argument(prelude->arena, divisors[i].value));
    tw_bind_slot(prelude, "tiles", TW_SLOT_I32, tw_term_argument(prelude->arena, own->tiles));
    tw_bind_slot(prelude, "parts", TW_SLOT_I32, tw_term_argument(prelude->arena, own->parts));
}

/* The kernel fills the tiles itself, so that they have no tensors. */
static tw_status build(tw_program *program, const instance *row, const layout *own, tw_dtype dtype,
                       tw_prelude *prelude) {
    tw_builder *builder = tw_new_builder(program, 2);
    if (!builder) return program->arena->status;
    builder->own_shared_bytes = BIAS_BYTES;
    tw_add_crew(builder, (tw_kernel_crew){"LOAD", .waves = TEAM_WAVES});
    tw_add_crew(builder, (tw_kernel_crew){"MATH", .waves = own->teams * TEAM_WAVES});
    tw_add_ring(builder, (tw_kernel_ring){"RING", "LOAD MATH", .stages = own->stages})->gathers = true;
    const tw_kernel_tile x = {"X_PATCH", .ring = "RING", .dtype = dtype, .rows = own->rows * own->x_columns,
                              .columns = row->inputs};
    const tw_kernel_tile dy = {"DY_PATCH", .ring = "RING", .dtype = dtype, .rows = own->dy_rows * SIDE,
                               .columns = row->outputs};
    tw_add_tile(builder, x, NULL);
    tw_add_tile(builder, dy, NULL);
    return tw_build(builder, (tw_kernel_spec){"patch_gradient", "patch_gradient.c", .overlaps_predecessor = true},
                    prelude);
}

static tw_status lower(const tw_contraction *contraction, const void *chosen, tw_program *program) {
    const instance *row = chosen;
    tw_arena *arena = program->arena;
    problem it;
    layout own = {0};
    tw_atom atom;
    if (!read_problem(arena, contraction, program->target, &it) || lay_out(&it, row, program->target, &own) ||
        !tw_wgmma_atom(contraction->b.dtype, contraction->a.dtype, (int)it.sides[ACROSS].taps * row->inputs,
                       TW_IN_SHARED, &atom))
        return tw_direct_mismatch(program, row->name);
    tw_parts parts = tw_reserve_parts(program, contraction, own.parts);
    tw_access x = input_access(arena, &it, own.together), dy = gradient_access(arena, &it, own.together);
    tw_access sums = parts_access(arena, &it, own.together, parts.sums), bias = parts.bias;
    if (bias.view) bias.view = join_groups(arena, tw_reorder(bias.view, (const int[]){1, 0, 2}), own.together);
    TW_TRY(arena->status);

    tw_prelude prelude;
    TW_TRY(build(program, row, &own, x.dtype, &prelude));
    bind_sizes(&prelude, &it, row, &own);
    tw_bind_constant(&prelude, "ATOM", tw_bind_atom(&prelude, &atom, (tw_atom_use){true, true}));
    tw_bind_view(&prelude, "X", &x);
    tw_bind_view(&prelude, "DY", &dy);
    tw_bind_view(&prelude, "PARTS", &sums);
    tw_bind_constant(&prelude, "HAS_BIAS", bias.view != NULL);
    if (bias.view) tw_bind_view(&prelude, "BIAS_PARTS", &bias);
    TW_TRY(tw_prelude_close(&prelude, tw_term_argument(arena, own.parts * own.blocks_of_part)));
    return tw_add_sum_of_parts(program, contraction, &parts);
}

const tw_direct_kernel tw_patch_gradient_kernel = {assess, lower};
