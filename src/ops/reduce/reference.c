/* What each reduction means. It uses neither views, joined axes nor the table of rules, so that it can judge them. */
#include "core/tensor.h"
#include "ops/reduce/reduce.h"
#include "ops/sample.h"

#include <float.h>
#include <math.h>

/* All that any op needs to know of one output's elements. */
typedef struct summary {
    int64_t count, first_least, first_most;
    double least, most, most_magnitude;
    long double sum, magnitudes, squares, product;
    long double rise, fall; /* the products of the magnitudes above one, and of those between zero and one */
    uint64_t wrapped_sum, wrapped_magnitudes, wrapped_product;
    int64_t least_integer, most_integer;
    bool has_fractions;
} summary;

static void note_real(summary *s, double x) {
    if (s->count == 0 || (!isnan(s->least) && !(x >= s->least))) s->least = x, s->first_least = s->count;
    if (s->count == 0 || (!isnan(s->most) && !(x <= s->most))) s->most = x, s->first_most = s->count;
    if (!isnan(s->most_magnitude) && !(fabs(x) <= s->most_magnitude)) s->most_magnitude = fabs(x);
    s->sum += x;
    s->magnitudes += fabs(x);
    s->squares += (long double)x * x;
    s->has_fractions |= x != floor(x);
}

static void note_factor(summary *s, double x) {
    s->product *= x;
    if (x != 0 && isfinite(x)) *(fabs(x) > 1 ? &s->rise : &s->fall) *= fabs(x);
}

/* A double does not tell neighbours beyond 2^53 apart. */
static void note_integer(summary *s, int64_t x) {
    uint64_t magnitude = x < 0 ? 0 - (uint64_t)x : (uint64_t)x;
    if (s->count == 0 || x < s->least_integer) s->least_integer = x, s->first_least = s->count;
    if (s->count == 0 || x > s->most_integer) s->most_integer = x, s->first_most = s->count;
    s->least = (double)s->least_integer;
    s->most = (double)s->most_integer;
    s->most_magnitude = s->count ? fmax(s->most_magnitude, (double)(int64_t)magnitude) : (double)(int64_t)magnitude;
    s->sum = (int64_t)(s->wrapped_sum += (uint64_t)x);
    s->magnitudes = (int64_t)(s->wrapped_magnitudes += magnitude);
    s->product = (int64_t)(s->wrapped_product *= (uint64_t)x);
}

static summary summarise(const tw_reduce *reduce, const void *data, int64_t output) {
    const tw_tensor *x = &reduce->x, *out = &reduce->out;
    summary s = {.product = 1, .rise = 1, .fall = 1, .wrapped_product = 1};
    int64_t offset = 0, index[TW_MAX_RANK] = {0};
    for (int axis = x->rank - 1; axis >= 0; output /= out->extents[axis--])
        offset += output % out->extents[axis] * x->strides[axis];
    for (; s.count < reduce->depth; s.count++) {
        double value = tw_dtype_load(x->dtype, data, offset);
        if (reduce->number == TW_I64)
            note_integer(&s, x->dtype == TW_I64 ? ((const int64_t *)data)[offset] : (int64_t)value);
        else
            (reduce->op == TW_REDUCE_PROD ? note_factor : note_real)(&s, value);
        for (int axis = x->rank - 1; axis >= 0; axis--) {
            if (out->extents[axis] != 1) continue;
            offset += x->strides[axis];
            if (++index[axis] < x->extents[axis]) break;
            offset -= index[axis] * x->strides[axis];
            index[axis] = 0;
        }
    }
    return s;
}

typedef struct estimate {
    double value, error;
} estimate;

/* Each addition rounds a partial sum, which is at most `magnitudes`. The worst case is too wide to catch anything in a
 * long sum, so there the roundings are taken as random, to eight deviations, in chains of at most 2^16. */
static estimate summed(const summary *s, long double sum, long double magnitudes, double unit) {
    bool is_exact = !isfinite((double)sum) || (!s->has_fractions && magnitudes * unit < 1);
    double count = fmin((double)s->count, 0x1p16), roundings = fmin(count, 8 * sqrt(count / 3));
    return (estimate){(double)sum, is_exact ? 0 : roundings * unit * (double)(magnitudes + fabsl(sum)) / 2};
}

/* Where some order of the factors leaves the type's range on the way, that result is right too. */
static estimate multiplied(const summary *s, double unit, bool is_f64) {
    double value = (double)s->product, error = fabs(value) * expm1((double)s->count * unit);
    if (s->rise > (is_f64 ? DBL_MAX : FLT_MAX)) return (estimate){value, INFINITY};
    if (s->fall < (is_f64 ? DBL_MIN : FLT_MIN))
        error += (double)s->count * (is_f64 ? DBL_TRUE_MIN : FLT_TRUE_MIN) * (double)s->rise;
    return (estimate){value, isfinite(value) ? error : 0};
}

static estimate result_of(const tw_reduce *reduce, const summary *s) {
    double unit = reduce->number == TW_F32 ? FLT_EPSILON / 2 : reduce->number == TW_F64 ? DBL_EPSILON / 2 : 0;
    switch (reduce->op) {
    case TW_REDUCE_SUM: return summed(s, s->sum, s->magnitudes, unit);
    case TW_REDUCE_NORM1: return summed(s, s->magnitudes, s->magnitudes, unit);
    case TW_REDUCE_MEAN: {
        estimate sum = summed(s, s->sum, s->magnitudes, unit);
        double count = (double)s->count, mean = sum.value / count;
        return (estimate){mean, isfinite(mean) ? sum.error / count + 3 * unit * fabs(mean) : 0};
    }
    case TW_REDUCE_NORM2: {
        estimate squares = summed(s, s->squares, s->squares, unit);
        double root = sqrt(squares.value);
        return (estimate){root, root > 0 && isfinite(root) ? squares.error / root + 3 * unit * root : 0};
    }
    case TW_REDUCE_PROD: return multiplied(s, unit, reduce->number == TW_F64);
    case TW_REDUCE_MIN: return (estimate){s->least, 0};
    case TW_REDUCE_MAX: return (estimate){s->most, 0};
    case TW_REDUCE_AMAX: return (estimate){s->most_magnitude, 0};
    case TW_REDUCE_ARGMIN: return (estimate){(double)s->first_least, 0};
    default: return (estimate){(double)s->first_most, 0};
    }
}

tw_status tw_reduce_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    const tw_reduce *reduce = task->detail;
    for (size_t i = 0; i < count; i++) {
        summary s = summarise(reduce, call->buffers[TW_INPUT], samples[i].index);
        estimate found = result_of(reduce, &s);
        tw_store_sample(task->buffers[result].tensor.dtype, found.value, found.error, &samples[i]);
    }
    return TW_OK;
}
