#include "ops/sample.h"

#include "core/tensor.h"

#include <math.h>

/* Rounding is monotonic, so a right result lies between the roundings of the two ends. */
void tw_store_sample(tw_dtype dtype, double value, double error, tw_sample *sample) {
    double low = tw_dtype_decode(dtype, tw_dtype_encode(dtype, value - error));
    double high = tw_dtype_decode(dtype, tw_dtype_encode(dtype, value + error));
    bool is_out_of_range = low == high && fabs(value) > tw_dtype_get(dtype)->largest;
    sample->value = is_out_of_range || (isnan(value) && !isnan(low)) ? low : value;
    sample->tolerance = isfinite(sample->value) ? fmax(fabs(high - sample->value), fabs(sample->value - low)) : 0;
}
