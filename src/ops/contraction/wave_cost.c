/* What a step costs where the waves multiply from registers. */
#include "ops/contraction/arrangement.h"

#include <math.h>

enum { WIDEST_ACCESS = 16 };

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

/* A stage is written once. Each team reads its rows of A and its columns of B. */
static double shared_clocks(const tw_arrangement *it, const tw_costs *costs) {
    const tw_instance *instance = it->instance;
    double lines = instance->rows * (1 + instance->column_teams) + instance->columns * (1 + instance->row_teams);
    return lines * instance->depth_bytes / costs->shared_rate;
}

double tw_wave_step_clocks(const tw_arrangement *it, const tw_target *target) {
    const tw_instance *instance = it->instance;
    const tw_costs *costs = target->costs;
    double blocks = instance->blocks_per_sm ? instance->blocks_per_sm : 1;
    double multiply = (double)instance->rows * instance->columns * it->a.columns / product_rate(it, target);
    double load = load_clocks(&it->a, &it->operands->a, costs) + load_clocks(&it->b, &it->operands->b, costs);
    double without_load_waves = it->load_waves ? 1 : costs->uniform_factor;

    /* AMD issues matrix, LDS and memory instructions of different waves side by side, so the busiest unit decides. */
    if (!tw_has(target, TW_HAS_MBARRIER)) {
        double busiest = blocks * fmax(multiply, fmax(load, shared_clocks(it, costs)));
        return (fmax(busiest, costs->stage_latency_clocks) + costs->handover_clocks) * without_load_waves;
    }
    /* On NVIDIA's GPUs, multiplies and copies compete for the same issue slots, so their times add. */
    return (blocks * (multiply + load) + costs->handover_clocks) * without_load_waves *
           (it->ring.stages < 3 ? costs->two_stage_factor : 1);
}
