/* What the references of all normalizations share: finding a sample, the expressions, and the scales. */
#include "ops/normalize/normalize.h"
#include "ops/sample.h"

#include <float.h>
#include <math.h>

enum { REMEMBERED = 1021 }; /* lines, so that one is not summarized again for each of its samples */

/* The worst case would catch nothing in a long line, so roundings are taken as random. */
double tw_sum_error(double count) { return FLT_EPSILON * (8 + sqrt(count) / 2); }

static tw_estimate through(const tw_array_expression *expression, const tw_spot *at, tw_estimate subject) {
    if (!expression->program) return subject;
    double operands[TW_MAX_OPERANDS];
    for (int i = 0; i < at->normalization->operand_count; i++) {
        const tw_array *array = &expression->operands[i];
        operands[i] = at->call->scalars[i];
        if (array->dtype)
            operands[i] =
                tw_dtype_load(array->dtype, at->call->buffers[array->address.buffer], tw_offset_in(array, at->index));
    }
    return tw_expression_estimate(expression->program, TW_F32, subject, operands);
}

static tw_estimate after_prologue(const tw_spot *at) {
    return through(&at->normalization->prologue, at, (tw_estimate){tw_read_at(at, TW_X, 0), 0});
}

tw_estimate tw_input_at(const tw_spot *at) {
    tw_estimate x = after_prologue(at);
    tw_dtype kept = at->normalization->arrays[TW_KEPT].dtype;
    if (!kept) return x;
    double low = tw_dtype_decode(kept, tw_dtype_encode(kept, x.value - x.error));
    double high = tw_dtype_decode(kept, tw_dtype_encode(kept, x.value + x.error));
    return (tw_estimate){tw_dtype_decode(kept, tw_dtype_encode(kept, x.value)), low == high ? 0 : high - low};
}

typedef struct memory {
    int64_t key; /* one more than the number of the line or the block */
    tw_summary summary;
} memory;

/* Zeroes the spot along `axes`, and finds where what is known of it is remembered. True if that is still there. */
static bool recall(tw_spot *at, uint32_t axes, memory *table, memory **found) {
    int64_t number = 0;
    for (int axis = 0; axis < TW_NORMAL_AXES; axis++) {
        if (axes >> axis & 1) at->index[axis] = 0;
        if (!(axes >> axis & 1)) number = number * at->normalization->extents[axis] + at->index[axis];
    }
    *found = &table[number % REMEMBERED];
    bool is_known = (*found)->key == number + 1;
    (*found)->key = number + 1;
    return is_known;
}

static tw_estimate unscaled(const tw_spot *at, const tw_summary *summary) {
    return through(&at->normalization->epilogue, at, at->normalization->rule->estimate(at, summary, TW_OUT));
}

static tw_estimate scale_at(tw_spot at, const tw_summary *summary, memory *blocks) {
    const tw_normalization *of = at.normalization;
    const uint32_t axes = of->reduced & ~of->arrays[TW_SCALES].axes;
    memory *block;
    if (recall(&at, axes, blocks, &block)) return block->summary.items[0];
    tw_estimate size = {TW_LEAST_SCALED_SIZE, 0};
    for (bool more = tw_volume_of(of, axes, NULL) > 0; more; more = tw_next_spot(&at, axes)) {
        tw_estimate element = unscaled(&at, summary);
        if (fabs(element.value) > size.value || isnan(element.value)) size.value = fabs(element.value);
        size.error = fmax(size.error, element.error);
    }
    double largest = tw_dtype_get(of->arrays[TW_OUT].dtype)->largest;
    return block->summary.items[0] =
               (tw_estimate){size.value / largest, (size.error + 2 * FLT_EPSILON * size.value) / largest};
}

static tw_estimate estimate(const tw_spot *at, int array, memory *lines) {
    const tw_normalization *of = at->normalization;
    if (array == TW_KEPT) return after_prologue(at);
    const uint32_t axes = array == TW_DWEIGHT || array == TW_DBIAS ? ~of->features : of->reduced;
    tw_spot first = *at;
    memory *line;
    if (!recall(&first, axes, lines, &line)) line->summary = of->rule->summarize(first, axes, array);
    if (array == TW_SCALES) return scale_at(*at, &line->summary, lines + REMEMBERED);
    if (array != TW_OUT) return of->rule->estimate(at, &line->summary, array);

    tw_estimate result = unscaled(at, &line->summary);
    if (!tw_has_array(of, TW_SCALES)) return result;
    tw_estimate scale = scale_at(*at, &line->summary, lines + REMEMBERED);
    double value = result.value / scale.value;
    return (tw_estimate){value, (result.error + fabs(value) * scale.error) / fmax(scale.value - scale.error, 0) +
                                    3 * FLT_EPSILON * fabs(value)};
}

tw_status tw_normalize_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    const tw_normalization *of = task->detail;
    memory *lines = TW_NEW(task->arena, memory, 2 * REMEMBERED);
    if (!lines) return task->arena->status;
    int array = 0;
    while (!of->arrays[array].dtype || of->arrays[array].address.buffer != result) array++;
    for (tw_sample *sample = samples; sample < samples + count; sample++) {
        tw_spot at = {of, call, {0}};
        int64_t rest = sample->index;
        for (int axis = TW_NORMAL_AXES - 1; axis >= 0; axis--)
            if (of->arrays[array].axes >> axis & 1)
                at.index[axis] = rest % of->extents[axis], rest /= of->extents[axis];
        tw_estimate found = estimate(&at, array, lines);
        double error = !isfinite(found.value) ? 0 : isnan(found.error) ? INFINITY : found.error;
        tw_store_sample(of->arrays[array].dtype, found.value, error, sample);
    }
    return TW_OK;
}
