/* What a step costs where the waves multiply from registers. Multiplies and copies compete for the same issue slots
 * and shared memory, so their times add. The constants are fitted to an H100. */
#include "ops/contraction/arrangement.h"

enum {
    SCALAR_PRODUCTS_PER_CLOCK = 110,
    OUTER_PRODUCTS_PER_CLOCK = 126,
    GATHERED_BYTES_PER_CLOCK = 88,
    ENGINE_BYTES_PER_CLOCK = 350
};
enum { HANDOVER_CLOCKS = 200, WIDEST_ACCESS = 16 };
static const double share_of_peak = 0.8, uniform_slowdown = 1.15, two_stage_slowdown = 1.05;

static double element_bytes(const tw_window_spec *window) {
    return (double)tw_dtype_size(window->geometry->access.dtype);
}

/* A narrow access costs the load waves as much as a whole one. */
static double load_clocks(const tw_window_spec *window, const tw_matrix *matrix) {
    double elements = (double)window->rows * window->columns;
    if (window->by_engine) return elements * element_bytes(window) / ENGINE_BYTES_PER_CLOCK;
    return elements / matrix->vector * WIDEST_ACCESS / GATHERED_BYTES_PER_CLOCK;
}

double tw_wave_step_clocks(const tw_arrangement *it, const tw_target *target) {
    const tw_instance *instance = it->instance;
    double blocks = instance->blocks_per_sm ? instance->blocks_per_sm : 1, bytes = element_bytes(&it->a);
    double rate = it->atom.is_plain_c || bytes == 8 ? SCALAR_PRODUCTS_PER_CLOCK
                                                    : share_of_peak * target->matrix_flops_per_clock / bytes;
    if (instance->is_outer_product) rate = OUTER_PRODUCTS_PER_CLOCK;
    double multiply = (double)instance->rows * instance->columns * it->a.columns / rate;
    double load = load_clocks(&it->a, &it->operands->a) + load_clocks(&it->b, &it->operands->b);
    return (blocks * (multiply + load) + HANDOVER_CLOCKS) * (it->load_waves ? 1 : uniform_slowdown) *
           (it->ring.stages < 3 ? two_stage_slowdown : 1);
}
