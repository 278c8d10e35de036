/* What pooling means. */
#include "ops/pool/pool.h"
#include "ops/sample.h"

#include <float.h>
#include <math.h>

static double load(const tw_pool *pool, const tw_call *call, int buffer, const int64_t *at) {
    const tw_tensor *tensor = &pool->tensors[buffer];
    return tw_dtype_load(tensor->dtype, call->buffers[buffer], tw_offset_at(tensor, at));
}

static double position_of(const tw_pool *pool, const int64_t *at) {
    return (double)((at[1] * pool->axes[1].size + at[2]) * pool->axes[2].size + at[3]);
}

static double divisor_of(const tw_pool *pool, const int64_t *window) {
    double count = 1;
    for (int a = 0; a < 3; a++) count *= (double)tw_pool_count(pool, &pool->axes[a], window[1 + a]);
    return count;
}

/* The source that this tap joins to the result, if there is one. */
static bool find_source(const tw_pool *pool, const int64_t *result, int64_t tap, int64_t *source) {
    bool is_there = true;
    source[0] = result[0], source[4] = result[4];
    for (int a = 2; a >= 0; tap /= pool->axes[a--].filter) {
        const tw_pool_axis *axis = &pool->axes[a];
        const int64_t shift = tap % axis->filter * axis->dilation - axis->pad, at = result[1 + a];
        source[1 + a] = pool->is_backward ? (at - shift) / axis->stride : at * axis->stride + shift;
        is_there &= source[1 + a] >= 0 && source[1 + a] < (pool->is_backward ? axis->positions : axis->size) &&
                    (!pool->is_backward || (at - shift) % axis->stride == 0);
    }
    return is_there;
}

static tw_estimate estimate(const tw_pool *pool, const tw_call *call, int result, const int64_t *at) {
    double sum = 0, magnitudes = 0, terms = 0, greatest = -INFINITY, position = -1;
    for (int64_t tap = 0; tap < pool->axes[0].filter * pool->axes[1].filter * pool->axes[2].filter; tap++) {
        int64_t source[5];
        if (!find_source(pool, at, tap, source)) continue;
        double value = load(pool, call, TW_POOL_SOURCE, source);
        if (value > greatest || isnan(value) || position < 0) greatest = value, position = position_of(pool, source);
        if (!pool->is_max)
            value /= divisor_of(pool, pool->is_backward ? source : at);
        else if (pool->is_backward && load(pool, call, TW_POOL_INDICES, source) != position_of(pool, at))
            continue;
        sum += value, magnitudes += fabs(value), terms++;
    }
    if (pool->is_max && !pool->is_backward) return (tw_estimate){result == TW_POOL_INDICES ? position : greatest, 0};
    return (tw_estimate){sum, isfinite(sum) ? magnitudes * FLT_EPSILON * (terms / 2 + 3) : 0};
}

tw_status tw_pool_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    const tw_pool *pool = task->detail;
    const tw_tensor *out = &task->buffers[result].tensor;
    for (tw_sample *sample = samples; sample < samples + count; sample++) {
        int64_t index[TW_MAX_RANK] = {0};
        tw_index_at(out, sample->index, index);
        int64_t at[5] = {index[0], [4] = index[1]};
        for (int axis = 2; axis < out->rank; axis++) at[axis + 4 - out->rank] = index[axis];
        const tw_estimate found = estimate(pool, call, result, at);
        tw_store_sample(out->dtype, found.value, found.error, sample);
    }
    return TW_OK;
}
