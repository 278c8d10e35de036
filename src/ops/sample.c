#include "ops/sample.h"

#include "core/tensor.h"

#include <math.h>

tw_status tw_check_samples(const tw_tensor *out, const tw_sample *samples, size_t count) {
    if (count && !samples) return tw_fail(TW_INVALID_ARGUMENT, "samples is NULL");
    int64_t size = tw_tensor_count(out);
    for (size_t i = 0; i < count; i++)
        if (samples[i].index < 0 || samples[i].index >= size)
            return tw_fail(TW_INVALID_ARGUMENT, "samples[%zu].index is %lld, but out has shape %s", i,
                           (long long)samples[i].index, TW_SHAPE(out));
    return TW_OK;
}

/* Rounding is monotonic, so a right result lies between the roundings of the two ends. */
void tw_store_sample(tw_dtype dtype, double value, double error, tw_sample *sample) {
    double low = tw_dtype_decode(dtype, tw_dtype_encode(dtype, value - error));
    double high = tw_dtype_decode(dtype, tw_dtype_encode(dtype, value + error));
    bool is_out_of_range = low == high && fabs(value) > tw_dtype_get(dtype)->largest;
    sample->value = is_out_of_range || (isnan(value) && !isnan(low)) ? low : value;
    sample->tolerance = isfinite(sample->value) ? fmax(fabs(high - sample->value), fabs(sample->value - low)) : 0;
}
