#include "ops/ssd/host.h"

#include "core/dtype.h"
#include "core/integer.h"
#include "ops/sample.h"

#include <math.h>

double tw_ssd_element(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer buffer, const int64_t *index) {
    const tw_tensor *tensor = tw_ssd_tensor(ssd, buffer);
    return tw_ssd_has(ssd, buffer) ? tw_dtype_load(tensor->dtype, call->buffers[buffer], tw_offset_at(tensor, index))
                                   : 0;
}

tw_matrix tw_ssd_matrix(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer buffer, const int64_t *index,
                        int row_axis) {
    const tw_tensor *tensor = tw_ssd_tensor(ssd, buffer);
    char *first = (char *)call->buffers[buffer] + tw_offset_at(tensor, index) * (int64_t)tw_dtype_size(tensor->dtype);
    return (tw_matrix){first, tensor->dtype, tensor->strides[row_axis], tensor->strides[tensor->rank - 1]};
}

/* An entry of an integer table, cut to a range before it leaves floating point, as it may be anything. */
static int64_t entry(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer table, int64_t at, int64_t low,
                     int64_t high) {
    const int64_t index[TW_MAX_RANK] = {at};
    return (int64_t)fmin(fmax(tw_ssd_element(ssd, call, table, index), (double)low), (double)high);
}

int64_t tw_ssd_boundary(const tw_ssd *ssd, const tw_call *call, int64_t index) {
    return entry(ssd, call, TW_SSD_CU_SEQLENS, index, 0, call->variables[TW_SSD_LENGTH]);
}

static int64_t find_slot(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer states, tw_ssd_buffer slots,
                         int64_t sequence) {
    if (!tw_ssd_has(ssd, states)) return -1;
    if (!tw_ssd_has(ssd, slots)) return sequence;
    int64_t count = tw_ssd_tensor(ssd, states)->extents[0], slot = entry(ssd, call, slots, sequence, -1, count);
    return slot < count ? slot : -1;
}

tw_ssd_sequence tw_ssd_find_sequence(const tw_ssd *ssd, const tw_call *call, int64_t sequence) {
    tw_ssd_sequence found = {
        .row = sequence,
        .end = call->variables[TW_SSD_LENGTH],
        .read_slot = find_slot(ssd, call, TW_SSD_INITIAL_STATES, TW_SSD_READ_SLOTS, sequence),
        .write_slot = find_slot(ssd, call, TW_SSD_FINAL_STATES, TW_SSD_WRITE_SLOTS, sequence),
    };
    if (ssd->is_packed) {
        found.row = 0;
        found.begin = tw_ssd_boundary(ssd, call, sequence);
        found.end = tw_max(found.begin, tw_ssd_boundary(ssd, call, sequence + 1));
    }
    return found;
}

void tw_ssd_zero_unused_tokens(const tw_ssd *ssd, const tw_call *call, tw_ssd_buffer result) {
    if (!ssd->is_packed || !tw_ssd_has(ssd, result)) return;
    const int64_t begins[] = {0, tw_ssd_boundary(ssd, call, call->variables[TW_SSD_SEQUENCES])};
    const int64_t ends[] = {tw_ssd_boundary(ssd, call, 0), call->variables[TW_SSD_LENGTH]};
    const int64_t width = tw_ssd_tensor(ssd, result)->rank == 4 ? ssd->head_dim : 1;
    float zero = 0;
    for (int64_t i = 0; i < 2 * ssd->heads; i++) {
        const int64_t corner[] = {0, begins[i % 2], i / 2, 0}, tokens = ends[i % 2] - begins[i % 2];
        if (tokens > 0 && width > 0)
            tw_matrix_copy(tokens, width, tw_ssd_matrix(ssd, call, result, corner, 1), (tw_matrix){&zero, TW_F32, 0, 0});
    }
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
