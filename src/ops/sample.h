/* What the references share: checking a caller's samples, and allowing for the output's rounding. */
#ifndef TW_OPS_SAMPLE_H
#define TW_OPS_SAMPLE_H

#include <tilewave/inspect.h>

/* Refuses NULL, and an index outside the output. */
tw_status tw_check_samples(const tw_tensor *out, const tw_sample *samples, size_t count);

/* Fills a sample whose result, before it is rounded to `dtype`, lies within `error` of `value`. */
void tw_store_sample(tw_dtype dtype, double value, double error, tw_sample *sample);

#endif
