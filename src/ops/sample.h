/* What the references share: finding a sample's element, and allowing for the output's rounding. */
#ifndef TW_OPS_SAMPLE_H
#define TW_OPS_SAMPLE_H

#include <tilewave/inspect.h>

/* The index of the element at that place in row-major order. */
static inline void tw_index_at(const tw_tensor *tensor, int64_t place, int64_t *index) {
    for (int axis = tensor->rank - 1; axis >= 0; place /= tensor->extents[axis--])
        index[axis] = place % tensor->extents[axis];
}

static inline int64_t tw_offset_at(const tw_tensor *tensor, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++) offset += index[axis] * tensor->strides[axis];
    return offset;
}

enum { TW_LONGEST_PERIOD = 1 << 20 }; /* of the indices that a workload makes up */

/* Bits that look random, for a workload's contents. */
static inline uint32_t tw_noise(int64_t counter) {
    const uint64_t bits = ((uint64_t)counter + 1) * 0x9e3779b97f4a7c15;
    return (uint32_t)((bits ^ bits >> 29) * 0xbf58476d1ce4e5b9 >> 32);
}

/* Fills a sample whose result, before it is rounded to `dtype`, lies within `error` of `value`. */
void tw_store_sample(tw_dtype dtype, double value, double error, tw_sample *sample);

#endif
