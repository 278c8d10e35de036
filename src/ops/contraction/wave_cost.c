/* What a step costs where the waves multiply from registers. The constants are fitted to an H100. */
#include "ops/contraction/arrangement.h"

#include <math.h>

enum { SCHEDULERS = 4, SHARED_BYTES_PER_CLOCK = 128, CACHE_BYTES_PER_CLOCK = 40, PRODUCTS_PER_CLOCK = 128 };

static double element_bytes(const tw_window_spec *window) {
    return (double)tw_dtype_size(window->geometry->access.dtype);
}

/* For each line of a stage that the load waves gather: they issue an instruction and its address for each access. */
static double gather_clocks(const tw_window_spec *window, const tw_matrix *matrix) {
    return window->by_engine ? 0 : (double)window->rows * window->columns / matrix->vector / 8;
}

double tw_wave_step_clocks(const tw_arrangement *it, const tw_target *target) {
    const tw_instance *instance = it->instance;
    double blocks = instance->blocks_per_sm ? instance->blocks_per_sm : 1, bytes = element_bytes(&it->a);
    double rate =
        it->atom.is_plain_c || bytes == 8 ? PRODUCTS_PER_CLOCK : 0.62 * target->matrix_flops_per_clock / bytes;
    double busy_schedulers = fmin(1, blocks * it->math_waves / SCHEDULERS);
    double multiply = (double)instance->rows * instance->columns * it->a.columns / rate / busy_schedulers;
    double lines_read = instance->rows * instance->column_teams + instance->columns * instance->row_teams;
    double shared = (lines_read * instance->depth_bytes + it->ring.stage_bytes) / SHARED_BYTES_PER_CLOCK;
    double feed = fmax((double)it->ring.stage_bytes / CACHE_BYTES_PER_CLOCK,
                       gather_clocks(&it->a, &it->operands->a) + gather_clocks(&it->b, &it->operands->b));
    double busiest =
        it->load_waves ? fmax(multiply, fmax(shared, feed)) : fmax(multiply + 0.3 * feed, fmax(shared, feed));
    return blocks * (busiest + 0.1 * (shared + feed)) * (it->ring.stages < 3 ? 1.2 : 1) + 100;
}
