#include "ops/contraction/reference.h"

#include "core/integer.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum { CHUNK = 64 };

/* Hopper sums fp8 products with 13 bits of fraction, and kernels move that sum to f32 after at most 128. */
static const double FP8_EPSILON = 0x1p-13, FP8_RUN = 128, TF32_EPSILON = 0x1p-10;

static int64_t offset_of(const tw_tensor *tensor, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++) offset += index[axis] * tensor->strides[axis];
    return offset;
}

static void load_run(const tw_sum *sum, int side, const tw_run *run, int64_t first, int count, double *values) {
    const tw_tensor *tensor = &sum->product->sides[side].tensor;
    int64_t stride = tensor->strides[run->axis], offset = offset_of(tensor, run->index) + first * stride;
    tw_dtype_load_run(tensor->dtype, sum->call->buffers[side], offset, stride, count, values);
}

static double tf32_error(double x) {
    enum { DROPPED_BITS = (1 << 13) - 1 };
    return tw_dtype_encode(TW_F32, x) & DROPPED_BITS ? TF32_EPSILON * fabs(x) : 0;
}

static void add_products(tw_sum *sum, const double *a, const double *b, int count) {
    const double rounder = 0x1.8p52;
    tw_sum running = *sum;
    for (int i = 0; i < count; i++) {
        double term = a[i] * b[i];
        running.total += term;
        running.magnitudes += fabs(term);
        running.lowest = running.total < running.lowest ? running.total : running.lowest;
        running.highest = running.total > running.highest ? running.total : running.highest;
        running.has_fractions |= (a[i] + rounder - rounder != a[i]) | (b[i] + rounder - rounder != b[i]);
    }
    running.count += count;
    *sum = running;
}

void tw_sum_runs(tw_sum *sum, const tw_run *a_run, const tw_run *b_run, int64_t count) {
    for (int64_t first = 0; first < count; first += CHUNK) {
        double a[CHUNK], b[CHUNK];
        int length = (int)tw_min(CHUNK, count - first);
        load_run(sum, TW_SIDE_A, a_run, first, length, a);
        load_run(sum, TW_SIDE_B, b_run, first, length, b);
        add_products(sum, a, b, length);
        if (sum->product->precision != TW_PRECISION_TF32) continue;
        for (int i = 0; i < length; i++) {
            double a_error = tf32_error(a[i]), b_error = tf32_error(b[i]);
            sum->input_error += (fabs(a[i]) + a_error) * b_error + fabs(b[i]) * a_error;
        }
    }
}

/* The error of `count` additions that each lose up to `epsilon` of their result, as matrix units, which truncate, do.
 * In any order, no partial sum exceeds `largest`. That bound is too wide to catch anything in a long sum, so there the
 * worst case is taken over sums of neighbouring terms, and other orders get eight deviations of random rounding. */
static double addition_error(const tw_sum *sum, double count, double epsilon) {
    double largest = (sum->magnitudes + fabs(sum->total)) / 2, growth = expm1((count + 1) * epsilon);
    if (!sum->has_fractions && sum->input_error == 0 && largest * epsilon < 1) return 0;
    return fmin(growth * largest, growth * (sum->highest - sum->lowest) + 8 * sqrt(count) * epsilon * largest);
}

static tw_estimate accumulated(const tw_sum *sum) {
    tw_dtype input = sum->product->sides[TW_SIDE_A].tensor.dtype, accumulator = tw_dtype_accumulator(input);
    if (accumulator == TW_I32) return (tw_estimate){(int32_t)(uint32_t)(int64_t)sum->total, sum->input_error};
    if (!isfinite(sum->total)) return (tw_estimate){sum->total, 0};
    double count = (double)sum->count;
    double error = addition_error(sum, count, accumulator == TW_F64 ? DBL_EPSILON : FLT_EPSILON);
    if (error > 0) error += count * (accumulator == TW_F64 ? DBL_MIN : FLT_MIN);
    if (tw_dtype_is_fp8(input)) error += addition_error(sum, fmin(count, FP8_RUN), FP8_EPSILON);
    return (tw_estimate){sum->total, error + sum->input_error};
}

static tw_estimate apply_epilogue(const tw_sum *sum, const int64_t *index) {
    const tw_product *product = sum->product;
    const tw_side *out = &product->sides[TW_SIDE_OUT];
    tw_dtype input = product->sides[TW_SIDE_A].tensor.dtype;
    if (tw_expression_is_identity(out->expression) && out->tensor.dtype == tw_dtype_accumulator(input))
        return accumulated(sum);
    double operands[TW_MAX_OPERANDS];
    for (int i = 0; i < product->operand_count; i++) {
        const tw_tensor *tensor = &out->operands[i];
        const void *data = sum->call->buffers[TW_FIRST_OPERAND + i];
        operands[i] = data ? tw_dtype_load(tensor->dtype, data, offset_of(tensor, index)) : sum->call->scalars[i];
    }
    return tw_expression_estimate(out->expression, input == TW_F64 ? TW_F64 : TW_F32, accumulated(sum), operands);
}

/* Rounding is monotonic, so a right result lies between the roundings of the estimate's two ends. */
static void store_sample(tw_dtype dtype, tw_estimate result, tw_sample *sample) {
    double low = tw_dtype_decode(dtype, tw_dtype_encode(dtype, result.value - result.error));
    double high = tw_dtype_decode(dtype, tw_dtype_encode(dtype, result.value + result.error));
    bool is_out_of_range = low == high && fabs(result.value) > tw_dtype_get(dtype)->largest;
    sample->value = is_out_of_range || (isnan(result.value) && !isnan(low)) ? low : result.value;
    sample->tolerance = isfinite(sample->value) ? fmax(fabs(high - sample->value), fabs(sample->value - low)) : 0;
}

static tw_status check_call(const tw_task *task, const tw_call *call, tw_tensor *out) {
    for (int i = 0; i < TW_MAX_VARIABLES; i++) {
        const tw_variable *range = &task->variables[i];
        if (call->variables[i] < range->min || call->variables[i] > range->max)
            return tw_fail(TW_INVALID_ARGUMENT, "%s is %" PRId64 ", but the problem allows %" PRId64 " to %" PRId64,
                           range->name, call->variables[i], range->min, range->max);
    }
    const tw_buffer *output = &task->buffers[TW_SIDE_OUT];
    *out = output->tensor;
    for (int axis = 0; axis < out->rank; axis++)
        if (output->variables[axis]) out->extents[axis] = tw_term_evaluate(output->variables[axis], call->variables);
    for (int i = 0; i < task->buffer_count && tw_tensor_count(out); i++) {
        const tw_buffer *buffer = &task->buffers[i];
        if (!call->buffers[i] && !buffer->is_output && buffer->tensor.dtype && tw_tensor_count(&buffer->tensor))
            return tw_fail(TW_INVALID_ARGUMENT, "%s is NULL", buffer->name);
    }
    return TW_OK;
}

tw_status tw_product_reference(const tw_product *product, const tw_product_args *args, tw_summation summation,
                               const void *context, tw_sample *samples, size_t count) {
    tw_task task = {.arena = product->arena};
    tw_call call;
    tw_tensor out;
    TW_TRY(tw_product_declare(product, &task));
    TW_TRY(tw_product_call(&task, args, &call));
    TW_TRY(check_call(&task, &call, &out));
    if (count && !samples) return tw_fail(TW_INVALID_ARGUMENT, "samples is NULL");
    for (size_t i = 0; i < count; i++)
        if (samples[i].index < 0 || samples[i].index >= tw_tensor_count(&out))
            return tw_fail(TW_INVALID_ARGUMENT, "samples[%zu].index is %" PRId64 ", but out has shape %s", i,
                           samples[i].index, TW_SHAPE(&out));

    for (tw_sample *sample = samples; count--; sample++) {
        int64_t index[TW_MAX_RANK], rest = sample->index;
        for (int axis = out.rank - 1; axis >= 0; rest /= out.extents[axis--]) index[axis] = rest % out.extents[axis];
        tw_sum sum = {.product = product, .call = &call};
        summation(context, index, &sum);
        store_sample(out.dtype, apply_epilogue(&sum, index), sample);
    }
    return TW_OK;
}
