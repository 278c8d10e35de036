/* The instances of kernels/plain.c. */
#include "core/integer.h"
#include "ops/contraction/arrangement.h"
#include "ops/contraction/direct.h"

#include <math.h>

enum { STEP = 32, LANE_DEPTH = 8, LEAST_WAVES = 4, WAVE_SIZE = 32 };
enum { SCHEDULERS = 4, SM_WAVES = 64, SM_REGISTERS = 65536, MOST_REGISTERS_OF_THREAD = 255 };

typedef struct instance {
    const char *name;
    int rows, columns; /* of a wave's tile */
    int depth_waves;   /* that share it */
    int in_flight;     /* steps */
    bool b_stays;
} instance;

/* A name gives a wave's tile, and the waves that share its depth or the depth that stays. */
static const instance instances[] = {
    {"plain_16x8_w8", 16, 8, 8, 4, false},         {"plain_16x8_w16", 16, 8, 16, 4, false},
    {"plain_16x16", 16, 16, 1, 4, false},          {"plain_16x16_w2", 16, 16, 2, 4, false},
    {"plain_16x16_w4", 16, 16, 4, 4, false},       {"plain_16x16_w8", 16, 16, 8, 4, false},
    {"plain_16x16_w16", 16, 16, 16, 4, false},     {"plain_16x16_w4_d32", 16, 16, 4, 1, false},
    {"plain_16x32", 16, 32, 1, 2, false},          {"plain_16x32_w8", 16, 32, 8, 4, false},
    {"plain_32x16_w8", 32, 16, 8, 4, false},       {"plain_32x32_d32", 32, 32, 1, 1, false},
    {"plain_32x32_w2", 32, 32, 2, 2, false},       {"plain_32x32_w4", 32, 32, 4, 2, false},
    {"plain_32x32_w8", 32, 32, 8, 4, false},       {"plain_32x64", 32, 64, 1, 2, false},
    {"plain_32x16_d32_stay", 32, 16, 1, 1, true},  {"plain_32x32_d32_stay", 32, 32, 1, 1, true},
    {"plain_16x64_d32_stay", 16, 64, 1, 1, true},  {"plain_32x32_d64_stay", 32, 32, 1, 2, true},
    {"plain_16x64_d64_stay", 16, 64, 1, 2, true},  {"plain_16x32_d96_stay", 16, 32, 1, 3, true},
    {"plain_16x32_d160_stay", 16, 32, 1, 5, true},
};

typedef struct problem {
    tw_operands operands;
    tw_atom atom;
    int vectors[3]; /* of a, b and out: the elements that one access may take */
    int prologue_tensors;
    int64_t steps;
} problem;

/* False for a contraction of a kind that the kernel does not serve. */
static bool read_problem(tw_arena *arena, const tw_contraction *contraction, const tw_target *target, problem *it) {
    if (tw_dtype_size(contraction->a.dtype) != 2 || !(target->matrix_sets & TW_MMA) ||
        contraction->is_filter_gradient || contraction->skips_padding || contraction->segments.view ||
        !tw_wave_atom(target, contraction->a.dtype, contraction->b.dtype, contraction->precision, &it->atom))
        return false;
    tw_operands_of(arena, contraction, false, &it->operands);
    if (arena->status != TW_OK) return false;
    const tw_matrix *matrices[] = {&it->operands.a, &it->operands.b, &it->operands.out};
    for (int i = 0; i < TW_COUNT(matrices); i++) {
        if (matrices[i]->geometry.planned.is_empty) return false;
        it->vectors[i] = matrices[i]->along == TW_COLUMN ? matrices[i]->vector : 1;
    }
    it->prologue_tensors = 0;
    for (int i = 0; contraction->prologue && i < contraction->operand_count; i++)
        it->prologue_tensors += contraction->prologue_operands[i].view && tw_expression_uses(contraction->prologue, i);
    it->steps = tw_ceil_div(it->operands.a.geometry.planned.sizes[TW_COLUMN], STEP);
    return true;
}

static int waves_of(const instance *row) { return (int)tw_max(row->depth_waves, LEAST_WAVES); }

/* The fragments, the sums, the epilogue's tensors, and addresses. */
static int registers_of(const problem *it, const instance *row) {
    int sums = row->rows * row->columns / WAVE_SIZE, fragments = row->in_flight * (row->rows + row->columns) / 2;
    int tensors = (it->operands.epilogue_bytes * sums + 2 * it->operands.epilogue_tensors * row->columns) / 4;
    int addresses = row->in_flight * LANE_DEPTH / it->vectors[0] * (1 + it->operands.a.geometry.slide_count);
    int prologue = it->prologue_tensors * row->in_flight * row->rows / 2;
    return fragments + sums + prologue + tensors / row->depth_waves + row->b_stays * addresses + 32;
}

static int blocks_per_sm(const problem *it, const instance *row) {
    int waves = SM_REGISTERS / WAVE_SIZE / (int)tw_round_up(registers_of(it, row), 8);
    return (int)tw_min(waves, SM_WAVES) / waves_of(row);
}

static int64_t tiles_along(const problem *it, tw_mode mode, int tile, const int64_t *variables) {
    return tw_ceil_div(tw_mode_size(&it->operands.out.geometry, mode, variables), tile);
}

static const char *refusal_of(const problem *it, const instance *row) {
    if (row->b_stays && it->steps > row->in_flight) return "b is too deep to stay in registers";
    if (registers_of(it, row) > MOST_REGISTERS_OF_THREAD || !blocks_per_sm(it, row))
        return "its fragments and the epilogue's tensors do not fit the registers";
    double tiles = (double)tiles_along(it, TW_BATCH, 1, NULL) * (double)tiles_along(it, TW_ROW, row->rows, NULL) *
                   (double)tiles_along(it, TW_COLUMN, row->columns, NULL);
    return tiles > INT32_MAX / 2.0 || it->steps > INT32_MAX / 2 / STEP ? "the problem has too many tiles" : NULL;
}

/* ---- Costs ---- */

/* What a wave asks of its multiprocessor, over all the tiles that it walks. */
typedef struct demand {
    double rounds; /* of reads, for each of which it waits */
    double issue_clocks, lines, cached_bytes;
} demand;

static demand demand_of(const problem *it, const instance *row, const tw_costs *costs, const int64_t *variables,
                        double walks) {
    const tw_matrix *a = &it->operands.a;
    const tw_geometry *out = &it->operands.out.geometry;
    double m = (double)tw_mode_size(out, TW_ROW, variables), n = (double)out->planned.sizes[TW_COLUMN];
    double rows = walks * m / fmax(ceil(m / row->rows), 1), columns = n / ceil(n / row->columns); /* that exist */
    double depth = (double)a->geometry.planned.sizes[TW_COLUMN] / row->depth_waves;
    double rounds = ceil(ceil(depth / STEP) / row->in_flight), steps = rounds * row->in_flight;
    double a_reads = walks * steps * row->rows / it->vectors[0], b_reads = steps * row->columns / it->vectors[1];
    double sums = walks * row->rows * row->columns / WAVE_SIZE, results = sums / row->depth_waves;
    double stores = results / it->vectors[2];
    double a_lines = rows / it->vectors[0] / (it->vectors[0] < LANE_DEPTH ? costs->plain_narrow_lines_factor : 1);
    const tw_expression *prologue = it->operands.contraction.prologue;
    double prologue_clocks = prologue ? it->prologue_tensors + 3 + tw_expression_cost(prologue) : 0; /* an element's */
    a_reads *= 1 + it->prologue_tensors;
    return (demand){
        .rounds = walks * rounds,
        .issue_clocks = (a_reads + b_reads) * costs->plain_read_clocks +
                        a_reads * a->geometry.slide_count * costs->plain_side_clocks +
                        steps * sums * costs->plain_multiply_clocks +
                        (row->depth_waves > 1) * sums * costs->plain_share_clocks +
                        results * tw_expression_cost(it->operands.contraction.epilogue) +
                        walks * steps * row->rows * prologue_clocks + stores * costs->plain_store_clocks +
                        walks * costs->plain_tile_clocks,
        .lines = depth / STEP * LANE_DEPTH * (a_lines + columns / it->vectors[1]) + stores * costs->plain_store_lines,
        .cached_bytes = 2 * depth * (rows / pow(a->reuse, costs->plain_reuse_power) + columns),
    };
}

static double memory_clocks(const tw_operands *operands, const tw_target *target, const int64_t *variables) {
    const tw_costs *costs = target->costs;
    double written = tw_distinct_bytes(&operands->out, variables);
    double read =
        tw_distinct_bytes(&operands->a, variables) + tw_distinct_bytes(&operands->b, variables) +
        written / operands->out.geometry.planned.element_bytes * (operands->epilogue_bytes + operands->side_bytes);
    if (written < (double)target->cache_bytes / 4) written *= costs->cached_write_share;
    return (read / costs->plain_read_speed_share + written / costs->plain_write_speed_share) * target->clock_hz /
           target->memory_bytes_per_second;
}

/* A wave's own latency, the units that a multiprocessor's waves share, and memory all overlap in part. */
static double seconds_of(const problem *it, const instance *row, const tw_target *target, const int64_t *variables) {
    const tw_costs *costs = target->costs;
    double down = (double)tiles_along(it, TW_ROW, row->rows, variables), resident = blocks_per_sm(it, row), walks = 1;
    double across = (double)(tiles_along(it, TW_BATCH, 1, variables) * tiles_along(it, TW_COLUMN, row->columns, NULL));
    if (row->b_stays) walks = fmax(1, ceil(down / fmax(1, floor(resident * target->sms * waves_of(row) / across))));
    double blocks = ceil(ceil(down / walks) * across * row->depth_waves / waves_of(row) / target->sms);

    demand wave = demand_of(it, row, costs, variables, walks);
    double latency = ceil(blocks / resident) *
                     (wave.rounds * costs->plain_round_clocks + wave.issue_clocks * costs->plain_stall_factor +
                      log2(row->depth_waves) * costs->plain_meeting_clocks);
    double busy = blocks * waves_of(row) *
                  hypot(hypot(wave.issue_clocks / SCHEDULERS, wave.lines * costs->plain_line_clocks),
                        wave.cached_bytes / costs->plain_cache_rate);
    double memory = memory_clocks(&it->operands, target, variables);
    double clocks = hypot(hypot(latency, busy), memory) + costs->plain_shown_share * (busy + memory);
    /* With no ring, the matrix unit idles part of the time. That shows where it is slow, as on GeForce cards. */
    double flops = 2 * down * across * row->rows * row->columns * (double)it->steps * STEP / target->sms;
    clocks = fmax(clocks, 1.5 * flops / (costs->matrix_peak_share * target->matrix_flops_per_clock));
    return costs->plain_entry_seconds + clocks / target->clock_hz;
}

static int assess(tw_arena *arena, const tw_contraction *contraction, const tw_target *target, const int64_t *variables,
                  tw_choice *choices) {
    problem it;
    if (!read_problem(arena, contraction, target, &it)) return 0;
    for (int i = 0; i < TW_COUNT(instances); i++) {
        const instance *row = &instances[i];
        choices[i] = (tw_choice){.name = row->name, .refusal = refusal_of(&it, row), .instance = row};
        if (!choices[i].refusal) choices[i].seconds = seconds_of(&it, row, target, variables);
    }
    return TW_COUNT(instances);
}

/* ---- Lowering ---- */

static tw_access merged(const tw_geometry *like, tw_access access) {
    tw_geometry modes = *like;
    modes.access = access;
    if (access.view) access.view = tw_merge_modes(&modes);
    return access;
}

/* Returns the blocks. Where B stays, as many waves as are resident share the rows evenly. */
static tw_term bind_tiles(tw_prelude *prelude, const problem *it, const instance *row, const tw_view *out) {
    tw_arena *arena = prelude->arena;
    tw_term rows = tw_term_ceil_div(arena, tw_extent(out, TW_ROW), tw_term_constant(arena, row->rows));
    tw_term columns = tw_term_ceil_div(arena, tw_extent(out, TW_COLUMN), tw_term_constant(arena, row->columns));
    tw_term across = tw_term_mul(arena, tw_extent(out, TW_BATCH), columns), walkers = rows;
    if (row->b_stays) {
        int64_t resident = (int64_t)prelude->program->target->sms * blocks_per_sm(it, row) * waves_of(row);
        tw_term most = tw_term_argument(arena, tw_max(1, resident / tw_term_planned(across)));
        walkers = tw_term_ceil_div(arena, rows, tw_term_ceil_div(arena, rows, most));
    }
    tw_bind_slot(prelude, "share", TW_SLOT_I32, tw_term_argument(arena, tw_ceil_div(it->steps, row->depth_waves)));
    tw_bind_slot(prelude, "row_tiles", TW_SLOT_I32, rows);
    tw_bind_slot(prelude, "walkers", TW_SLOT_I32, walkers);
    tw_bind_slot(prelude, "column_tiles", TW_SLOT_DIVISOR32, columns);
    tw_bind_slot(prelude, "batches", TW_SLOT_DIVISOR32, tw_extent(out, TW_BATCH));
    return tw_term_ceil_div(arena, tw_term_mul(arena, walkers, across),
                            tw_term_constant(arena, waves_of(row) / row->depth_waves));
}

static tw_status lower(const tw_contraction *contraction, const void *chosen, tw_program *program) {
    const instance *row = chosen;
    problem it;
    if (!read_problem(program->arena, contraction, program->target, &it)) return tw_direct_mismatch(program, row->name);
    const tw_geometry *result = &it.operands.out.geometry;
    tw_access a = merged(&it.operands.a.geometry, contraction->a), b = merged(&it.operands.b.geometry, contraction->b);
    tw_access out = merged(result, contraction->out), operands[TW_MAX_OPERANDS], of_prologue[TW_MAX_OPERANDS];
    for (int i = 0; i < contraction->operand_count; i++) {
        operands[i] = merged(result, contraction->operands[i]);
        if (contraction->prologue) of_prologue[i] = merged(&it.operands.a.geometry, contraction->prologue_operands[i]);
    }
    TW_TRY(program->arena->status);

    tw_prelude prelude;
    tw_prelude_open(&prelude, program,
                    &(tw_kernel_spec){.name = "plain",
                                      .file = "plain.c",
                                      .threads = waves_of(row) * WAVE_SIZE,
                                      .blocks_per_sm = row->b_stays ? blocks_per_sm(&it, row) : 1,
                                      .overlaps_predecessor = true});
    int sum_bytes = row->depth_waves > 1 ? waves_of(row) * row->rows * row->columns * (int)sizeof(float) : 0;
    tw_reserve_shared(&prelude, sum_bytes, 16);
    tw_bind_constant(&prelude, "ROWS", row->rows);
    tw_bind_constant(&prelude, "COLUMNS", row->columns);
    tw_bind_constant(&prelude, "DEPTH_WAVES", row->depth_waves);
    tw_bind_constant(&prelude, "IN_FLIGHT", row->in_flight);
    tw_bind_constant(&prelude, "B_STAYS", row->b_stays);
    tw_bind_constant(&prelude, "ATOM", tw_bind_atom(&prelude, &it.atom, (tw_atom_use){0}));
    tw_bind_view(&prelude, "A", &a);
    tw_bind_view(&prelude, "B", &b);
    tw_bind_view(&prelude, "OUT", &out);
    tw_bind_epilogue(&prelude, contraction->epilogue, operands, contraction->operand_count);
    if (contraction->prologue)
        tw_bind_prologue(&prelude, contraction->prologue, of_prologue, contraction->operand_count);
    return tw_prelude_close(&prelude, bind_tiles(&prelude, &it, row, out.view));
}

const tw_direct_kernel tw_plain_kernel = {assess, lower};
