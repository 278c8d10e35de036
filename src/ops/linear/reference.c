/* What a linear layer means. */
#include "ops/linear/linear.h"
#include "ops/sample.h"

#include <float.h>
#include <math.h>

int64_t tw_linear_index(const tw_linear *linear, const tw_call *call, int buffer, int64_t i, int64_t limit) {
    const tw_dtype dtype = linear->task->buffers[buffer].tensor.dtype;
    const double index = dtype ? tw_dtype_load(dtype, call->buffers[buffer], i) : (double)i;
    return index >= 0 && index < (double)limit ? (int64_t)index : -1;
}

void tw_linear_rows(const tw_linear *linear, const tw_call *call, int64_t batch, int64_t *first, int64_t *end) {
    const tw_dtype dtype = linear->task->buffers[TW_LINEAR_OFFSETS].tensor.dtype;
    const int64_t rows = tw_stack_rows(&linear->stacks[TW_LINEAR_OUT], call->variables);
    *first = 0, *end = rows;
    for (int i = 0; i < 2 && dtype; i++)
        *(i ? end : first) =
            (int64_t)fmin(fmax(tw_dtype_load(dtype, call->buffers[TW_LINEAR_OFFSETS], batch + i), 0), (double)rows);
}

int64_t tw_linear_batch_of(const tw_linear *linear, const tw_call *call, int64_t batch, int64_t row) {
    for (int64_t first, end; batch < linear->batches; batch++) {
        tw_linear_rows(linear, call, batch, &first, &end);
        if (row >= first && row < end) return batch;
    }
    return -1;
}

static double element(const tw_linear *linear, const tw_call *call, int buffer, int64_t batch, int64_t row,
                      int64_t column) {
    const tw_stack *stack = &linear->stacks[buffer];
    return tw_dtype_load(stack->tensor.dtype, call->buffers[buffer], tw_stack_offset(stack, batch, row, column));
}

double tw_linear_scale(const tw_linear *linear, const tw_call *call, int buffer, int64_t batch, int64_t row,
                       int64_t depth) {
    const int64_t *block = linear->stacks[buffer].block;
    return tw_linear_has(linear, buffer) ? element(linear, call, buffer, batch, row / block[0], depth / block[1]) : 1;
}

static double packed_weight(const tw_linear *linear, const tw_call *call, int buffer, int64_t batch, int64_t channel,
                            int64_t depth) {
    static const double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    const tw_packing packing = linear->packing;
    uint32_t bits[2];
    for (int i = 0; i < 2; i++) {
        const tw_bit_field field =
            (i ? tw_scale_field : tw_code_field)(packing, (int)(channel % TW_PANEL), (int)(depth % TW_BRICK_DEPTH));
        const int64_t word = depth / TW_BRICK_DEPTH * packing.brick_words + field.word;
        bits[i] = (uint32_t)(int32_t)element(linear, call, buffer, batch, channel / TW_PANEL, word) >> field.shift;
    }
    const uint32_t code = bits[0] % (1U << packing.bits), power = bits[1] & 0xff;
    if (packing.format == TW_WEIGHTS_MXFP4)
        return power == 0xff ? NAN : ldexp(code & 8 ? -e2m1[code & 7] : e2m1[code], (int)power - 127);
    return ((double)code - (bits[1] >> 16)) *
           tw_dtype_decode(linear->stacks[TW_LINEAR_A].tensor.dtype, bits[1] & 0xffff);
}

/* A device may round a packed weight to a's type, and sums fp8 products in runs with 13 bits of fraction. Additions
 * truncate at worst, and are bounded as GEMM's are. */
static tw_estimate product(const tw_linear *linear, const tw_call *call, int piece, int64_t batch, int64_t row,
                           int64_t channel) {
    const tw_stack *a = &linear->stacks[TW_LINEAR_A];
    const int64_t token = tw_linear_index(linear, call, TW_LINEAR_ROWS, row, tw_stack_rows(a, call->variables));
    double total = 0, lowest = 0, highest = 0, magnitudes = 0, rounding = 0;
    for (int64_t depth = 0; depth < linear->k; depth++) {
        const int64_t column =
            tw_linear_index(linear, call, TW_LINEAR_COLUMNS, batch * linear->order_step + depth, linear->k);
        const double x = token < 0 || column < 0
                             ? 0
                             : element(linear, call, TW_LINEAR_A, batch, token, column) *
                                   tw_linear_scale(linear, call, TW_LINEAR_A_SCALES, batch, token, depth);
        const double w = (linear->packing.format ? packed_weight : element)(linear, call, TW_LINEAR_B + piece, batch,
                                                                            channel, depth) *
                         tw_linear_scale(linear, call, TW_LINEAR_B_SCALES + piece, batch, channel, depth);
        total += x * w, magnitudes += fabs(x * w);
        lowest = fmin(lowest, total), highest = fmax(highest, total);
        if (linear->packing.format)
            rounding += x * (tw_dtype_decode(a->tensor.dtype, tw_dtype_encode(a->tensor.dtype, w)) - w);
    }
    if (!isfinite(total)) return (tw_estimate){total, 0};
    const double count = (double)linear->k, largest = (magnitudes + fabs(total)) / 2;
    double error = fabs(rounding) + count * FLT_MIN +
                   FLT_EPSILON * ((count + 4) * (highest - lowest) + 8 * sqrt(count + 4) * largest);
    if (tw_dtype_is_fp8(a->tensor.dtype)) error += 0x1p-13 * fmin(count, 32) * largest;
    return (tw_estimate){total, error};
}

/* The gate's error moves the result as far as the ends of its interval do. */
static tw_estimate result_at(const tw_linear *linear, const tw_call *call, int64_t batch, int64_t row,
                             int64_t channel) {
    const bool is_gated = tw_linear_has(linear, TW_LINEAR_GATE);
    const tw_estimate acc = product(linear, call, 0, batch, row, channel);
    const tw_estimate gate = is_gated ? product(linear, call, 1, batch, row, channel) : (tw_estimate){0, 0};
    double operands[TW_MAX_OPERANDS + 1];
    for (int i = 0; i < linear->operand_count; i++)
        operands[i] = linear->stacks[TW_LINEAR_TENSORS + i].tensor.dtype
                          ? element(linear, call, TW_LINEAR_TENSORS + i, batch, row, channel)
                          : call->scalars[i];
    operands[linear->operand_count] = gate.value;
    tw_estimate result = tw_expression_estimate(linear->epilogue, TW_F32, acc, operands);
    for (int side = -1; side <= 1 && is_gated; side += 2) {
        operands[linear->operand_count] = gate.value + side * gate.error;
        const tw_estimate end = tw_expression_estimate(linear->epilogue, TW_F32, acc, operands);
        result.error = fmax(result.error, fabs(end.value - result.value) + end.error);
    }
    return result;
}

tw_status tw_linear_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    const tw_linear *linear = task->detail;
    const int64_t rows = tw_stack_rows(&linear->stacks[result], call->variables);
    for (tw_sample *sample = samples; sample < samples + count; sample++) {
        const int64_t channel = sample->index % linear->n, row = sample->index / linear->n % rows;
        const int64_t batch = tw_linear_batch_of(linear, call, sample->index / linear->n / rows, row);
        if (batch >= 0) {
            const tw_estimate value = result_at(linear, call, batch, row, channel);
            tw_store_sample(linear->stacks[result].tensor.dtype, value.value, value.error, sample);
            continue;
        }
        sample->value = call->buffers[result] ? element(linear, call, result, 0, row, channel) : NAN;
        sample->tolerance = 0;
    }
    return TW_OK;
}
