#include "cpu/expression.h"

#include "core/integer.h"
#include "cpu/kernels.h"
#include "cpu/strided.h"

#include <stdlib.h>
#include <string.h>

/* Where an expression finds its leaves. */
typedef struct inputs {
    int64_t bytes; /* of an element */
    char *subject;
    char *tensors[TW_MAX_OPERANDS]; /* NULL for a scalar */
    const double *scalars;
    char *stack; /* a run for each of the stack's values */
} inputs;

static void fill_vector(void *vector, int64_t bytes, double value) {
    if (bytes == sizeof(double))
        for (size_t i = 0; i < TW_MAX_VECTOR_BYTES / sizeof(double); i++) ((double *)vector)[i] = value;
    else
        for (size_t i = 0; i < TW_MAX_VECTOR_BYTES / sizeof(float); i++) ((float *)vector)[i] = (float)value;
}

static void evaluate_run(const tw_expression *program, const inputs *leaves, int64_t first, int64_t count) {
    const tw_cpu_kernels *kernels = TW_FOR_LEVEL(tw_cpu_kernels);
    const tw_applier apply = leaves->bytes == sizeof(double) ? kernels->apply_f64 : kernels->apply_f32;
    const int64_t run_bytes = TW_EXPRESSION_RUN * leaves->bytes;
    char *subject = leaves->subject + first * leaves->bytes;
    tw_argument values[TW_MAX_EXPRESSION_STACK + 2];
    int depth = 0;
    for (int i = 0; i < program->step_count; i++) {
        const tw_step *step = &program->steps[i];
        int arity = tw_operation_arity(step->operation);
        bool is_last = i == program->step_count - 1;
        depth -= arity;
        char *slot = leaves->stack + depth * run_bytes;
        if (step->operation == TW_OP_ASSIGN) slot = leaves->tensors[step->operand] + first * leaves->bytes;
        if (step->operation == TW_OP_SUBJECT) {
            values[depth] = (tw_argument){subject, 1};
        } else if ((step->operation == TW_OP_OPERAND || step->operation == TW_OP_RECALL) &&
                   leaves->tensors[step->operand]) {
            values[depth] = (tw_argument){leaves->tensors[step->operand] + first * leaves->bytes, 1};
        } else if (arity == 0) {
            char *vector = slot + run_bytes - kernels->vector_bytes; /* which a result overwrites last */
            fill_vector(slot + run_bytes - TW_MAX_VECTOR_BYTES, leaves->bytes,
                        step->operation == TW_OP_NUMBER ? step->number : leaves->scalars[step->operand]);
            values[depth] = (tw_argument){vector, 0};
        }
        if (arity > 0 || is_last) {
            for (int unused = (int)tw_max(arity, 1); unused < 3; unused++) values[depth + unused] = values[depth];
            apply(step->operation, count, is_last ? subject : slot, &values[depth]);
            values[depth] = (tw_argument){slot, 1};
        }
        depth++;
    }
}

static int64_t array_bytes(tw_dtype real, int64_t count) {
    return tw_round_up(count * (int64_t)tw_dtype_size(real), TW_MAX_VECTOR_BYTES);
}

int64_t tw_expression_scratch_bytes(const tw_cpu_expression *expression, tw_dtype real, int64_t count) {
    return expression->program->stack_size * array_bytes(real, TW_EXPRESSION_RUN) +
           expression->tensor_count * array_bytes(real, count);
}

void tw_cpu_evaluate(const tw_cpu_expression *expression, const tw_call *call, tw_dtype real, void *subject,
                     int64_t count, char *scratch, tw_tensor_mover read, tw_tensor_mover write, const void *context) {
    inputs leaves = {(int64_t)tw_dtype_size(real), subject, .scalars = call->scalars, .stack = scratch};
    char *next = scratch + expression->program->stack_size * array_bytes(real, TW_EXPRESSION_RUN);

    /* The last vector reaches past the end, where garbage could raise floating-point flags. */
    size_t used = (size_t)(count * leaves.bytes), spare = (size_t)array_bytes(real, count) - used;
    memset(leaves.subject + used, 0, spare);
    for (int i = 0, found = 0; found < expression->tensor_count; i++) {
        if (!expression->tensors[i]) continue;
        memset(next + used, 0, spare);
        if (!tw_expression_assigns(expression->program, i)) read(context, expression->tensors[i], next, real);
        leaves.tensors[i] = next;
        next += used + spare, found++;
    }
    for (int64_t first = 0; first < count; first += TW_EXPRESSION_RUN)
        evaluate_run(expression->program, &leaves, first, tw_min(TW_EXPRESSION_RUN, count - first));
    for (const tw_step *step = expression->program->steps;
         write && step < expression->program->steps + expression->program->step_count; step++)
        if (step->operation == TW_OP_ASSIGN)
            write(context, expression->tensors[step->operand], leaves.tensors[step->operand], real);
}

/* ---- Prologues. The scratch holds the values, the same once rounded, and then the expression's own. ---- */

static tw_dtype real_type(const tw_cpu_operand *operand) { return operand->dtype == TW_F64 ? TW_F64 : TW_F32; }

int64_t tw_prologue_scratch_bytes(const tw_cpu_operand *operand) {
    if (!operand->prologue) return 0;
    return 2 * array_bytes(real_type(operand), TW_PROLOGUE_PIECE) +
           tw_expression_scratch_bytes(operand->prologue, real_type(operand), TW_PROLOGUE_PIECE);
}

static void read_alike(const void *model, const tw_cpu_operand *tensor, void *buffer, tw_dtype real) {
    tw_transfer transfer = *(const tw_transfer *)model;
    transfer.operand = tensor;
    transfer.buffer = buffer;
    transfer.dtype = real;
    tw_transfer_read(&transfer);
}

/* Gives the piece dense strides in the order of the operand's own. Returns its size. */
static int64_t make_dense(tw_transfer *piece) {
    int64_t count = 1;
    for (int i = 0; i < piece->rank; i++) {
        int64_t distance = llabs(tw_transfer_stride(piece, i));
        piece->axes[i].buffer_stride = 1;
        for (int j = 0; j < piece->rank; j++) {
            int64_t other = llabs(tw_transfer_stride(piece, j));
            if (other < distance || (other == distance && j < i)) piece->axes[i].buffer_stride *= piece->axes[j].extent;
        }
        count *= piece->axes[i].extent;
    }
    return count;
}

void tw_prologue_read(const tw_transfer *transfer) {
    tw_cpu_operand bare = *transfer->operand;
    bare.prologue = NULL;
    const tw_dtype real = real_type(&bare);
    const int64_t piece_bytes = array_bytes(real, TW_PROLOGUE_PIECE);
    char *values = transfer->scratch, *rounded = bare.dtype == real ? values : values + piece_bytes;

    tw_transfer piece = *transfer;
    int64_t count = make_dense(&piece);
    read_alike(&piece, &bare, values, real);
    tw_cpu_evaluate(transfer->operand->prologue, transfer->call, real, values, count, values + 2 * piece_bytes,
                    read_alike, NULL, &piece);
    if (rounded != values)
        tw_matrix_copy(1, count, (tw_matrix){rounded, bare.dtype, 0, 1}, (tw_matrix){values, real, 0, 1});

    tw_loop loops[TW_MAX_LOOPS];
    for (int i = 0; i < piece.rank; i++)
        loops[i] = (tw_loop){piece.axes[i].extent, transfer->axes[i].buffer_stride, piece.axes[i].buffer_stride};
    tw_copy_strided(loops, piece.rank, transfer->buffer, transfer->dtype, rounded, bare.dtype);
}
