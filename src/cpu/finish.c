/* The epilogue. Its tensors are copied beside the sums, in the same layout; then the expression runs a step at a time
 * over runs that stay in the first-level cache. */
#include "cpu/contract.h"

#include "core/integer.h"

#include <string.h>

/* The block of an operand that is shaped as the output is, dense in a buffer. */
static void begin_dense(tw_transfer *transfer, const tw_schedule *schedule, const tw_cpu_operand *operand,
                        const tw_call *call, const tw_box *box, void *buffer, tw_dtype dtype) {
    tw_transfer_begin(transfer, operand, call, box->begin, buffer, dtype);
    int64_t stride = 1;
    for (int mode = TW_MODE_COLUMN; mode >= TW_MODE_BATCH; mode--) {
        for (int i = schedule->modes[mode].count - 1; i >= 0; i--) {
            int axis = schedule->modes[mode].axes[i];
            tw_transfer_add(transfer, box->extents[axis], stride, operand->axes[axis]);
            stride *= box->extents[axis];
        }
    }
}

/* Where an expression finds its leaves. */
typedef struct inputs {
    void *sums;
    const void *tensors[TW_MAX_OPERANDS]; /* NULL for a scalar */
    const double *scalars;
    void *stack; /* a run for each of the stack's values */
} inputs;

static void evaluate_f32(const tw_expression *expression, const inputs *leaves, int64_t first, int64_t count) {
    const tw_cpu_kernels *kernels = TW_FOR_LEVEL(tw_cpu_kernels);
    float *sums = (float *)leaves->sums + first;
    tw_argument values[TW_MAX_EXPRESSION_STACK + 2];
    int depth = 0;
    for (int i = 0; i < expression->step_count; i++) {
        const tw_step *step = &expression->steps[i];
        int arity = tw_operation_arity(step->operation);
        bool is_last = i == expression->step_count - 1;
        depth -= arity;
        float *slot = (float *)leaves->stack + (int64_t)depth * TW_EPILOGUE_RUN;
        if (step->operation == TW_OP_SUBJECT) {
            values[depth] = (tw_argument){sums, 1};
        } else if (step->operation == TW_OP_OPERAND && leaves->tensors[step->operand]) {
            values[depth] = (tw_argument){(const float *)leaves->tensors[step->operand] + first, 1};
        } else if (arity == 0) {
            /* At the slot's end, which a result overwrites last. */
            float *vector = slot + TW_EPILOGUE_RUN - kernels->vector_bytes / 4;
            float value = (float)(step->operation == TW_OP_NUMBER ? step->number : leaves->scalars[step->operand]);
            for (int lane = 0; lane < kernels->vector_bytes / 4; lane++) vector[lane] = value;
            values[depth] = (tw_argument){vector, 0};
        }
        if (arity > 0 || is_last) {
            for (int unused = (int)tw_max(arity, 1); unused < 3; unused++) values[depth + unused] = values[depth];
            kernels->apply(step->operation, count, is_last ? sums : slot, &values[depth]);
            values[depth] = (tw_argument){slot, 1};
        }
        depth++;
    }
}

/* The arguments are neighbouring runs of the stack, and the result replaces the first. BLAS's steps have own loops. */
static void apply_f64(tw_operation operation, int64_t count, double *x) {
    int arity = tw_operation_arity(operation);
    const double *y = arity > 1 ? x + TW_EPILOGUE_RUN : x, *z = arity > 2 ? y + TW_EPILOGUE_RUN : x;
    if (operation == TW_OP_ADD)
        for (int64_t i = 0; i < count; i++) x[i] += y[i];
    else if (operation == TW_OP_MULTIPLY)
        for (int64_t i = 0; i < count; i++) x[i] *= y[i];
    else
        for (int64_t i = 0; i < count; i++) x[i] = tw_operation_apply(operation, x[i], y[i], z[i]);
}

static void evaluate_f64(const tw_expression *expression, const inputs *leaves, int64_t first, int64_t count) {
    double *sums = (double *)leaves->sums + first;
    int depth = 0;
    for (const tw_step *step = expression->steps; step != expression->steps + expression->step_count; step++) {
        int arity = tw_operation_arity(step->operation);
        depth -= arity;
        double *slot = (double *)leaves->stack + (int64_t)depth++ * TW_EPILOGUE_RUN;
        if (arity > 0) {
            apply_f64(step->operation, count, slot);
        } else if (step->operation == TW_OP_SUBJECT) {
            memcpy(slot, sums, (size_t)count * sizeof *slot);
        } else if (step->operation == TW_OP_OPERAND && leaves->tensors[step->operand]) {
            memcpy(slot, (const double *)leaves->tensors[step->operand] + first, (size_t)count * sizeof *slot);
        } else {
            double value = step->operation == TW_OP_NUMBER ? step->number : leaves->scalars[step->operand];
            for (int64_t i = 0; i < count; i++) slot[i] = value;
        }
    }
    memcpy(sums, leaves->stack, (size_t)count * sizeof *sums);
}

static void run_epilogue(const tw_schedule *schedule, const tw_call *call, const tw_box *box, int64_t count,
                         tw_dtype real, inputs *leaves) {
    const tw_cpu_contraction *problem = schedule->problem;
    char *next =
        (char *)leaves->stack + (int64_t)problem->epilogue->stack_size * TW_EPILOGUE_RUN * schedule->element_bytes;
    /* The last vector reaches past the end, where garbage could raise floating-point flags. */
    size_t used = (size_t)(count * schedule->element_bytes), spare = (0 - used) % TW_MAX_VECTOR_BYTES;
    memset((char *)leaves->sums + used, 0, spare);
    for (int i = 0; i < TW_MAX_OPERANDS; i++) {
        if (!problem->operands[i]) continue;
        memset(next + used, 0, spare);
        tw_transfer transfer;
        begin_dense(&transfer, schedule, problem->operands[i], call, box, next, real);
        tw_transfer_read(&transfer);
        leaves->tensors[i] = next;
        next += schedule->sum_elements * schedule->element_bytes;
    }
    for (int64_t first = 0; first < count; first += TW_EPILOGUE_RUN)
        (real == TW_F64 ? evaluate_f64 : evaluate_f32)(problem->epilogue, leaves, first,
                                                       tw_min(TW_EPILOGUE_RUN, count - first));
}

/* Integer sums become floats where they lie. */
static void convert_to_f32(void *sums, int64_t count) {
    float run[TW_EPILOGUE_RUN];
    for (int64_t first = 0; first < count; first += TW_EPILOGUE_RUN) {
        int64_t length = tw_min(TW_EPILOGUE_RUN, count - first);
        tw_matrix_copy(1, length, (tw_matrix){run, TW_F32, 0, 1}, (tw_matrix){(int32_t *)sums + first, TW_I32, 0, 1});
        memcpy((float *)sums + first, run, (size_t)length * sizeof *run);
    }
}

void tw_cpu_finish(const tw_schedule *schedule, const tw_call *call, const tw_box *box, void *sums, void *scratch) {
    const tw_cpu_contraction *problem = schedule->problem;
    int64_t count = 1;
    for (int mode = TW_MODE_BATCH; mode <= TW_MODE_COLUMN; mode++)
        count *= tw_axes_size(&schedule->modes[mode], box->extents);

    tw_dtype dtype = problem->accumulator;
    bool is_identity = tw_expression_is_identity(problem->epilogue);
    if (dtype == TW_I32 && !(is_identity && problem->out.dtype == TW_I32)) {
        convert_to_f32(sums, count);
        dtype = TW_F32;
    }
    if (!is_identity)
        run_epilogue(schedule, call, box, count, dtype,
                     &(inputs){.sums = sums, .scalars = call->scalars, .stack = scratch});

    tw_transfer transfer;
    begin_dense(&transfer, schedule, &problem->out, call, box, sums, dtype);
    tw_transfer_write(&transfer);
}
