#include "ops/ssd/host.h"

#include <math.h>

double tw_ssd_element(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer buffer, const int64_t *index) {
    return tw_buffer_element(ssd->buffers, (int)buffer, call, index);
}

tw_matrix tw_ssd_matrix(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer buffer, const int64_t *index,
                        int row_axis) {
    return tw_buffer_matrix(ssd->buffers, (int)buffer, call, index, row_axis);
}

static double unlimited_step(const tw_ssd *ssd, const tw_call *call, int64_t row, int64_t token, int64_t head) {
    const int64_t at_token[TW_MAX_RANK] = {row, token, head}, at_head[TW_MAX_RANK] = {head};
    double step = tw_ssd_element(ssd, call, TW_SSD_DT, at_token) + tw_ssd_element(ssd, call, TW_SSD_DT_BIAS, at_head);
    return ssd->dt_softplus && step <= 20 ? log1p(exp(step)) : step;
}

double tw_ssd_step(const tw_ssd *ssd, const tw_call *call, int64_t row, int64_t token, int64_t head) {
    double step = unlimited_step(ssd, call, row, token, head);
    return step < ssd->dt_min ? ssd->dt_min : step > ssd->dt_max ? ssd->dt_max : step; /* NaN stays */
}

/* The sigmoid of softplus's argument is 1 - exp(-its result). */
double tw_ssd_step_slope(const tw_ssd *ssd, const tw_call *call, int64_t row, int64_t token, int64_t head) {
    double step = unlimited_step(ssd, call, row, token, head);
    return step < ssd->dt_min || step > ssd->dt_max ? 0 : ssd->dt_softplus ? -expm1(-step) : 1;
}
