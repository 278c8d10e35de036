/* Elementwise expressions: parsed into a tree, then evaluated, printed or emitted. The user's text goes no further. */
#ifndef TW_EPILOGUE_EPILOGUE_H
#define TW_EPILOGUE_EPILOGUE_H

#include "core/text.h"

enum {
    TW_MAX_EXPRESSION_LENGTH = 4096, /* bytes of text */
    TW_MAX_EXPRESSION_STEPS = 512,   /* names, numbers, operators and calls */
    TW_MAX_EXPRESSION_NESTING = 32,  /* parentheses, calls and signs inside one another */
    TW_MAX_SIDE_RESULTS = 4,
    TW_MAX_EXPRESSION_STACK = 4 * (TW_MAX_EXPRESSION_NESTING + 1) + TW_MAX_SIDE_RESULTS,
    TW_MAX_NAME_LENGTH = 63,
};

/* Each pops its arguments, of which the last is on top, and pushes its result. */
typedef enum tw_operation {
    TW_OP_SUBJECT,
    TW_OP_OPERAND,
    TW_OP_NUMBER,
    TW_OP_RECALL, /* what an operand has been assigned */
    TW_OP_ASSIGN, /* ends a statement. Its value, a side result, stays on the stack */
    TW_OP_NEGATE,
    TW_OP_ADD,
    TW_OP_SUBTRACT,
    TW_OP_MULTIPLY,
    TW_OP_DIVIDE,
    TW_OP_MIN,
    TW_OP_MAX,
    TW_OP_CLAMP, /* (x, low, high) */
    TW_OP_RELU,
    TW_OP_LEAKY_RELU, /* (x, slope) */
    TW_OP_GELU,
    TW_OP_GELU_TANH,
    TW_OP_SILU,
    TW_OP_SIGMOID,
    TW_OP_TANH,
    TW_OP_EXP,
    TW_OP_GELU_SLOPE,
    TW_OP_LESS,
    TW_OP_LESS_EQUAL,
    TW_OP_WHERE,  /* (condition, if not zero, if zero) */
    TW_OP_SCALED, /* (scalar, tensor): the product, but zero if the scalar is, as with BLAS's beta */
} tw_operation;

typedef struct tw_step {
    tw_operation operation;
    int operand;      /* of TW_OP_OPERAND, TW_OP_RECALL and TW_OP_ASSIGN */
    const char *name; /* of that, or of the subject */
    double number;    /* of TW_OP_NUMBER */
} tw_step;

/* Each statement's tree, and then the result's, in postfix order: a program for a stack of `stack_size` values. */
typedef struct tw_expression {
    const tw_step *steps;
    int step_count;
    int stack_size;
} tw_expression;

int tw_operation_arity(tw_operation operation);

/* `subject` names the value that is transformed: "acc". NULL or blank `source` is that value alone. */
tw_status tw_expression_parse(tw_arena *arena, const char *source, const char *subject, const tw_operand *operands,
                              int operand_count, const tw_expression **expression);

/* The type that an epilogue is evaluated in. f32 would drop an integer sum's low bits, which i32 and f64 results show.
 */
static inline tw_dtype tw_epilogue_real(tw_dtype sum, tw_dtype out) {
    return sum == TW_F64 || (sum == TW_I32 && (out == TW_I32 || out == TW_F64)) ? TW_F64 : TW_F32;
}

bool tw_expression_is_identity(const tw_expression *expression);

/* An operand is read, or assigned, or neither. NULL assigns none. */
bool tw_expression_uses(const tw_expression *expression, int operand);
bool tw_expression_assigns(const tw_expression *expression, int operand);
int tw_side_result_count(const tw_expression *expression);

/* The scalar that multiplies every use of a tensor operand, or -1. Where it is zero, the tensor need not be read. */
int tw_expression_gate(const tw_expression *expression, int operand);

/* Roughly the multiply-adds that one element costs on a GPU, where exponentials and reciprocals are several each.
 * NULL costs nothing. */
int tw_expression_cost(const tw_expression *expression);

/* With the C library's functions, in double. An operation ignores the arguments past its arity. */
double tw_operation_apply(tw_operation operation, double x, double y, double z);
double tw_expression_evaluate(const tw_expression *expression, double subject, const double *operands);

/* A value, and how far a right computation of it may lie from it. */
typedef struct tw_estimate {
    double value, error;
} tw_estimate;

/* The same value, and a bound for computing it in `real` (TW_F32 or TW_F64) from an inexact subject. */
tw_estimate tw_expression_estimate(const tw_expression *expression, tw_dtype real, tw_estimate subject,
                                   const double *operands);

void tw_expression_print(tw_text *text, const tw_expression *expression);

/* Writes one C expression of type tw_real over `value` and `operand[i]`, calling kernels/tile/activation.h.
 * Statements become assignments to `operand[i]`, each before a comma. */
void tw_expression_emit(tw_text *text, const tw_expression *expression);

#endif
