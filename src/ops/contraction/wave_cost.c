/* What a step costs where the waves multiply from registers. */
#include "ops/contraction/arrangement.h"

#include <math.h>

enum { WIDEST_ACCESS = 16 };

/* Fitted to sm120's instances on Hopper. */
static const double short_two_stage_factor = 1.3, shortest_tma_step = 620;

static double element_bytes(const tw_tile_spec *window) {
    return (double)tw_dtype_size(window->geometry->access.dtype);
}

/* A narrow access costs the load waves as much as a whole one. */
static double load_clocks(const tw_tile_spec *window, const tw_matrix *matrix, const tw_costs *costs) {
    double elements = (double)window->rows * window->columns;
    if (window->by_tma) return elements * element_bytes(window) / costs->tma_rate;
    return elements / matrix->vector * WIDEST_ACCESS / costs->gather_rate;
}

/* Multiply-adds of one multiprocessor in a clock. */
static double product_rate(const tw_arrangement *it, const tw_target *target) {
    const tw_costs *costs = target->costs;
    double bytes = element_bytes(&it->a);
    if (it->instance->is_outer_product) return costs->outer_peak_share * target->f32_products_per_clock;
    if (bytes == 8) return costs->scalar_peak_share * target->f64_products_per_clock;
    if (it->atom.is_plain_c || it->atom.multiplies_in_f32)
        return costs->scalar_peak_share * target->f32_products_per_clock;
    return costs->matrix_peak_share * target->matrix_flops_per_clock / bytes;
}

/* A stage is written once, a tile that turns in words, which take twice as long. Each team reads its rows of A and its
 * columns of B. */
static double shared_clocks(const tw_arrangement *it, const tw_costs *costs) {
    const tw_instance *instance = it->instance;
    double lines = instance->rows * (1 + it->a.turns + instance->column_teams) +
                   instance->columns * (1 + it->b.turns + instance->row_teams);
    return lines * instance->depth_bytes / costs->shared_rate;
}

/* As kernels/tile/feed_ring.h keeps them, for the tiles that it can feed. */
static int steps_in_flight(const tw_arrangement *it, const tw_target *target) {
    enum { MOST_STEPS = 3, LANE_BYTES = 18 * WIDEST_ACCESS };
    const tw_operands *operands = it->operands;
    double narrowest = fmin(operands->a.vector * element_bytes(&it->a), operands->b.vector * element_bytes(&it->b));
    if (!it->load_waves || operands->contraction.prologue || narrowest < 4) return 1;
    if (it->ring.stages > 2) return it->ring.stages - 1;
    return MOST_STEPS * it->ring.stage_bytes <= LANE_BYTES * it->load_waves * target->wave_size ? MOST_STEPS : 2;
}

/* AMD issues matrix, LDS and memory instructions of different waves side by side, so the busiest unit decides. Halves
 * that alternate meet twice a step, and start each tile with nothing in flight. */
static double lockstep_clocks(const tw_arrangement *it, const tw_target *target, double multiply, double load) {
    enum { SIMDS = 4 }; /* each has its own share of the matrix unit, which only its waves can use */
    const tw_costs *costs = target->costs;
    multiply *= fmax(1, (double)SIMDS / it->math_waves);
    double memory =
        fmax(it->ring.stage_bytes / costs->cache_rate, costs->stage_latency_clocks / steps_in_flight(it, target));
    double clocks = fmax(fmax(multiply, shared_clocks(it, costs)), fmax(load, memory)) + costs->handover_clocks;
    if (it->instance->alternates)
        return clocks + costs->handover_clocks + (costs->stage_latency_clocks + clocks / 2) / (double)it->steps;
    return clocks * (it->load_waves ? 1 : costs->uniform_factor);
}

double tw_wave_step_clocks(const tw_arrangement *it, const tw_target *target) {
    const tw_instance *instance = it->instance;
    const tw_costs *costs = target->costs;
    double blocks = instance->blocks_per_sm ? instance->blocks_per_sm : 1;
    double multiply = (double)instance->rows * instance->columns * it->a.columns / product_rate(it, target);
    double load = load_clocks(&it->a, &it->operands->a, costs) + load_clocks(&it->b, &it->operands->b, costs);
    double without_load_waves = it->load_waves ? 1 : costs->uniform_factor;

    if (!tw_has(target, TW_HAS_MBARRIER)) return lockstep_clocks(it, target, multiply, load);

    /* On NVIDIA's GPUs, multiplies and copies compete for the same issue slots, so their times add. */
    double clocks = (blocks * (multiply + load) + costs->handover_clocks) * without_load_waves;
    if (it->a.by_tma && element_bytes(&it->a) < 4) /* the steps are short beside TMA's latency */
        return fmax(clocks * (it->ring.stages < 3 ? short_two_stage_factor : 1), shortest_tma_step);
    return clocks * (it->ring.stages < 3 ? costs->two_stage_factor : 1);
}
