/* What an expression means, in double, and how far a computation in lower precision may stray from that. */
#include "epilogue/operations.h"

#include <float.h>
#include <math.h>

/* What kernels/tile/activation.h and the CPU's functions are held to, in units of the type's epsilon. */
enum { ACTIVATION_EPSILONS = 8 };

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double maximum(double a, double b) { return a > b || isnan(a) ? a : b; }
static double minimum(double a, double b) { return a < b || isnan(a) ? a : b; }

double tw_operation_apply(tw_operation operation, double x, double y, double z) {
    switch (operation) {
    case TW_OP_NEGATE: return -x;
    case TW_OP_ADD: return x + y;
    case TW_OP_SUBTRACT: return x - y;
    case TW_OP_MULTIPLY: return x * y;
    case TW_OP_SCALED: return x == 0 ? 0 : x * y;
    case TW_OP_DIVIDE: return x / y;
    case TW_OP_MIN: return minimum(x, y);
    case TW_OP_MAX: return maximum(x, y);
    case TW_OP_CLAMP: return minimum(maximum(x, y), z);
    case TW_OP_RELU: return maximum(x, 0);
    case TW_OP_LEAKY_RELU: return x > 0 ? x : x * y;
    case TW_OP_GELU: return x * (erfc(-x * sqrt(0.5)) / 2);
    case TW_OP_GELU_TANH: return x * sigmoid(sqrt(8 / acos(-1)) * (x + 0.044715 * x * x * x));
    case TW_OP_SILU: return x * sigmoid(x);
    case TW_OP_SIGMOID: return sigmoid(x);
    case TW_OP_TANH: return tanh(x);
    case TW_OP_EXP: return exp(x);
    case TW_OP_GELU_SLOPE: return erfc(-x * sqrt(0.5)) / 2 + x * exp(-x * x / 2) / sqrt(2 * acos(-1));
    case TW_OP_LESS: return x < y;
    case TW_OP_LESS_EQUAL: return x <= y;
    case TW_OP_WHERE: return x != 0 ? y : z;
    default: return x;
    }
}

static double magnitude(tw_estimate x) { return fabs(x.value) + x.error; }
static double product_error(tw_estimate x, tw_estimate y) { return magnitude(x) * y.error + fabs(y.value) * x.error; }

/* How far the arguments' errors can move the result. The factors are each function's steepest slope. */
static double inherited_error(tw_operation operation, tw_estimate x, tw_estimate y, tw_estimate z, double result) {
    switch (operation) {
    case TW_OP_ADD:
    case TW_OP_SUBTRACT: return x.error + y.error;
    case TW_OP_SCALED: return magnitude(x) == 0 ? 0 : product_error(x, y);
    case TW_OP_MULTIPLY: return product_error(x, y);
    case TW_OP_DIVIDE: return (x.error + fabs(result) * y.error) / fmax(fabs(y.value) - y.error, 0);
    case TW_OP_RELU: return x.value + x.error <= 0 ? 0 : x.error;
    case TW_OP_LEAKY_RELU: return x.value > x.error ? x.error : fmax(x.error, product_error(x, y));
    case TW_OP_GELU:
    case TW_OP_GELU_TANH:
    case TW_OP_SILU: return 1.13 * x.error;
    case TW_OP_SIGMOID: return 0.25 * x.error;
    case TW_OP_EXP: return result * expm1(x.error);
    case TW_OP_GELU_SLOPE: return 0.8 * x.error;
    case TW_OP_LESS:
    case TW_OP_LESS_EQUAL: return x.error + y.error > 0 && fabs(x.value - y.value) <= x.error + y.error;
    case TW_OP_WHERE:
        if (x.error > 0 && fabs(x.value) <= x.error) return fabs(y.value - z.value) + fmax(y.error, z.error);
        return x.value != 0 ? y.error : z.error;
    default: return fmax(x.error, fmax(y.error, z.error));
    }
}

/* The error that the operation adds, in epsilons. Arithmetic gets a whole one, as the reference rounds too. */
static double own_error(tw_operation operation, tw_estimate x, tw_estimate result) {
    switch (operation) {
    case TW_OP_NEGATE:
    case TW_OP_MIN:
    case TW_OP_MAX:
    case TW_OP_CLAMP:
    case TW_OP_LESS:
    case TW_OP_LESS_EQUAL:
    case TW_OP_WHERE:
    case TW_OP_RELU: return 0;
    case TW_OP_GELU:
    case TW_OP_GELU_TANH:
    case TW_OP_SILU: return ACTIVATION_EPSILONS * magnitude(x);
    case TW_OP_SIGMOID: return ACTIVATION_EPSILONS * fmin(1, (1 + magnitude(x)) * magnitude(result));
    case TW_OP_TANH: return ACTIVATION_EPSILONS * magnitude(result);
    case TW_OP_EXP: return (ACTIVATION_EPSILONS + magnitude(x)) * magnitude(result);
    case TW_OP_GELU_SLOPE: return ACTIVATION_EPSILONS;
    case TW_OP_DIVIDE: return 3 * magnitude(result); /* AMD's division is not correctly rounded */
    default: return magnitude(result);
    }
}

static bool is_exact_integer(tw_estimate x, double epsilon) {
    return x.error == 0 && x.value == rint(x.value) && fabs(x.value) * epsilon < 2;
}

static tw_estimate estimate_step(tw_operation operation, const tw_estimate *arguments, tw_dtype real) {
    int arity = tw_operation_arity(operation);
    tw_estimate none = {0, 0}, x = arguments[0], y = arity > 1 ? arguments[1] : none,
                z = arity > 2 ? arguments[2] : none;
    double epsilon = real == TW_F64 ? DBL_EPSILON : FLT_EPSILON, underflow = 16 * (real == TW_F64 ? DBL_MIN : FLT_MIN);

    tw_estimate result = {tw_operation_apply(operation, x.value, y.value, z.value), 0};
    if (!isfinite(result.value)) return result;
    result.error = inherited_error(operation, x, y, z, result.value);
    bool is_exact = operation != TW_OP_DIVIDE && arity == 2 && is_exact_integer(x, epsilon) &&
                    is_exact_integer(y, epsilon) && is_exact_integer(result, epsilon);
    double own = is_exact ? 0 : own_error(operation, x, result);
    if (own > 0) result.error += own * epsilon + underflow;
    if (isnan(result.error) || (real != TW_F64 && fabs(result.value) > FLT_MAX)) result.error = INFINITY;
    return result;
}

static tw_estimate narrowed(tw_estimate x, tw_dtype real) {
    if (real != TW_F64 && isfinite(x.value)) x.error += fabs((float)x.value - x.value);
    return x;
}

tw_estimate tw_expression_estimate(const tw_expression *expression, tw_dtype real, tw_estimate subject,
                                   const double *operands) {
    tw_estimate stack[TW_MAX_EXPRESSION_STACK] = {{0}}, *top = stack;
    const tw_estimate *assigned[TW_MAX_OPERANDS] = {0};
    for (const tw_step *step = expression->steps; step < expression->steps + expression->step_count; step++) {
        top -= tw_operation_arity(step->operation);
        switch (step->operation) {
        case TW_OP_SUBJECT: *top = narrowed(subject, real); break;
        case TW_OP_OPERAND: *top = narrowed((tw_estimate){operands[step->operand], 0}, real); break;
        case TW_OP_NUMBER: *top = narrowed((tw_estimate){step->number, 0}, real); break;
        case TW_OP_ASSIGN: assigned[step->operand] = top; break;
        case TW_OP_RECALL: *top = *assigned[step->operand]; break;
        default: *top = estimate_step(step->operation, top, real); break;
        }
        top++;
    }
    return top > stack ? top[-1] : subject;
}

double tw_expression_evaluate(const tw_expression *expression, double subject, const double *operands) {
    return tw_expression_estimate(expression, TW_F64, (tw_estimate){subject, 0}, operands).value;
}
