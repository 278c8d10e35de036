#include "ops/contraction/reference.h"

#include "core/integer.h"
#include "ops/sample.h"

#include <float.h>
#include <math.h>

enum { CHUNK = 64, MOST_REMEMBERED = 1 << 20 };

struct tw_remembered {
    tw_estimate element;
    bool is_known;
};

/* Hopper sums fp8 products with 13 bits of fraction, and kernels move that sum to f32 after at most 256. */
static const double FP8_EPSILON = 0x1p-13, FP8_RUN = 256, TF32_EPSILON = 0x1p-10;

static tw_estimate apply_expression(const tw_sum *sum, int side, const int64_t *index, tw_estimate subject) {
    const tw_problem *problem = sum->problem;
    double operands[TW_MAX_OPERANDS];
    for (int i = 0; i < problem->operand_count; i++) {
        const tw_tensor *tensor = &problem->sides[side].operands[i];
        const void *data = sum->call->buffers[problem->first_operand + i];
        if (tw_expression_assigns(problem->sides[side].expression, i)) continue;
        operands[i] =
            tensor->dtype ? tw_dtype_load(tensor->dtype, data, tw_offset_at(tensor, index)) : sum->call->scalars[i];
    }
    tw_dtype real = tw_epilogue_real(tw_dtype_accumulator(problem->sides[TW_SIDE_A].tensor.dtype),
                                     problem->sides[side].tensor.dtype);
    return tw_expression_estimate(problem->sides[side].expression, real, subject, operands);
}

static double rounded(tw_dtype dtype, double value) { return tw_dtype_decode(dtype, tw_dtype_encode(dtype, value)); }

/* Mostly every right result rounds to the same input, which is then exact. */
static tw_estimate apply_prologue(const tw_sum *sum, int side, const int64_t *index, double value) {
    const tw_tensor *tensor = &sum->problem->sides[side].tensor;
    int64_t place = 0;
    for (int axis = 0; axis < tensor->rank; axis++) place = place * tensor->extents[axis] + index[axis];
    struct tw_remembered fresh = {0}, *slot = sum->remembered[side] ? &sum->remembered[side][place] : &fresh;
    if (!slot->is_known) {
        tw_estimate result = apply_expression(sum, side, index, (tw_estimate){value, 0});
        double nearest = rounded(tensor->dtype, result.value);
        double spread =
            rounded(tensor->dtype, result.value + result.error) - rounded(tensor->dtype, result.value - result.error);
        *slot = (struct tw_remembered){{nearest, isfinite(nearest) ? spread : 0}, true};
    }
    return slot->element;
}

static double tf32_error(tw_estimate x) {
    enum { DROPPED_BITS = (1 << 13) - 1 };
    bool is_exact = x.error == 0 && !(tw_dtype_encode(TW_F32, x.value) & DROPPED_BITS);
    return is_exact ? 0 : TF32_EPSILON * (fabs(x.value) + x.error);
}

static bool has_inexact_inputs(const tw_problem *problem) {
    return problem->precision == TW_PRECISION_TF32 || tw_problem_has_prologue(problem);
}

/* Elements of an input as they are multiplied, and how far a device's may lie from them. */
typedef struct chunk {
    double values[CHUNK], errors[CHUNK];
} chunk;

static void load_chunk(const tw_sum *sum, int side, tw_run run, int64_t first, int count, chunk *loaded) {
    const tw_side *input = &sum->problem->sides[side];
    run.index[run.axis] += first;
    tw_dtype_load_run(input->tensor.dtype, sum->call->buffers[side], tw_offset_at(&input->tensor, run.index),
                      input->tensor.strides[run.axis], count, loaded->values);
    for (int i = 0; i < count && has_inexact_inputs(sum->problem); i++, run.index[run.axis]++) {
        tw_estimate element = {loaded->values[i], 0};
        if (input->expression) element = apply_prologue(sum, side, run.index, element.value);
        if (sum->problem->precision == TW_PRECISION_TF32) element.error += tf32_error(element);
        loaded->values[i] = element.value;
        loaded->errors[i] = element.error;
    }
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
        chunk a, b;
        int length = (int)tw_min(CHUNK, count - first);
        load_chunk(sum, TW_SIDE_A, *a_run, first, length, &a);
        load_chunk(sum, TW_SIDE_B, *b_run, first, length, &b);
        add_products(sum, a.values, b.values, length);
        for (int i = 0; i < length && has_inexact_inputs(sum->problem); i++)
            sum->input_error += (fabs(a.values[i]) + a.errors[i]) * b.errors[i] + fabs(b.values[i]) * a.errors[i];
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
    tw_dtype input = sum->problem->sides[TW_SIDE_A].tensor.dtype, accumulator = tw_dtype_accumulator(input);
    if (accumulator == TW_I32) return (tw_estimate){(int32_t)(uint32_t)(int64_t)sum->total, sum->input_error};
    if (!isfinite(sum->total)) return (tw_estimate){sum->total, 0};
    double count = (double)sum->count;
    double error = addition_error(sum, count, accumulator == TW_F64 ? DBL_EPSILON : FLT_EPSILON);
    if (error > 0) error += count * (accumulator == TW_F64 ? DBL_MIN : FLT_MIN);
    if (tw_dtype_is_fp8(input)) error += addition_error(sum, fmin(count, FP8_RUN), FP8_EPSILON);
    return (tw_estimate){sum->total, error + sum->input_error};
}

static void finish_sample(const tw_sum *sum, const int64_t *index, tw_sample *sample) {
    const tw_side *out = &sum->problem->sides[TW_SIDE_OUT];
    tw_dtype dtype = out->tensor.dtype, accumulator = tw_dtype_accumulator(sum->problem->sides[TW_SIDE_A].tensor.dtype);
    tw_estimate result = accumulated(sum);
    if (!tw_expression_is_identity(out->expression) || dtype != accumulator)
        result = apply_expression(sum, TW_SIDE_OUT, index, result);
    tw_store_sample(dtype, result.value, result.error, sample);
}

tw_status tw_problem_reference(const tw_task *task, const tw_problem *problem, const tw_call *call,
                               tw_summation summation, const void *context, tw_sample *samples, size_t count) {
    tw_tensor out = tw_buffer_tensor(&task->buffers[TW_SIDE_OUT], call->variables);
    tw_sum empty = {.problem = problem, .call = call};
    for (int side = TW_SIDE_A; side <= TW_SIDE_B; side++) {
        int64_t elements = tw_tensor_count(&problem->sides[side].tensor);
        if (problem->sides[side].expression && elements <= MOST_REMEMBERED)
            empty.remembered[side] = TW_NEW(problem->arena, struct tw_remembered, elements);
    }
    TW_TRY(problem->arena->status);
    for (size_t i = 0; i < count; i++) {
        int64_t index[TW_MAX_RANK] = {0}, *own = index + problem->sides[TW_SIDE_OUT].tensor.rank - out.rank;
        tw_index_at(&out, samples[i].index, own);
        tw_sum sum = empty;
        if (summation(context, index, &sum)) {
            finish_sample(&sum, index, &samples[i]);
            continue;
        }
        const void *before = call->buffers[TW_SIDE_OUT];
        samples[i].value = before ? tw_dtype_load(out.dtype, before, tw_offset_at(&out, own)) : NAN;
        samples[i].tolerance = 0;
    }
    return TW_OK;
}
