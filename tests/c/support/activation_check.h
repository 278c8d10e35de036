/* The body of test_activation_f32.c and test_activation_f64.c: the device functions, built for the host, must lie
 * within the error that the references allow them. The primitives are made as inexact as the hardware's. */
#include "core/dtype.h"
#include "epilogue/epilogue.h"
#include "support/check.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#define TW_DEVICE static inline

typedef union {
    double value;
    uint64_t bits;
} f64_bits;

TW_DEVICE float roughly(double exact) {
    float value = (float)(exact * (1 + FLT_EPSILON * (double)random_between(-1, 1)));
    return value < FLT_MIN ? 0 : value;
}

TW_DEVICE float tw_exp2(float x) { return roughly(exp2(x)); }
TW_DEVICE float tw_reciprocal(float x) { return roughly(1.0 / x); }
TW_DEVICE float tw_abs(float x) { return fabsf(x); }
TW_DEVICE float tw_fma(float a, float b, float c) { return fmaf(a, b, c); }
TW_DEVICE float tw_maximum(float a, float b) { return a > b || isnan(a) ? a : b; }
TW_DEVICE float tw_minimum(float a, float b) { return a < b || isnan(a) ? a : b; }
TW_DEVICE uint64_t tw_f64_bits(double x) { return (f64_bits){.value = x}.bits; }
TW_DEVICE double tw_bits_f64(uint64_t bits) { return (f64_bits){.bits = bits}.value; }

#include "../../../kernels/tile/activation.h"

static tw_real leaky_relu(tw_real x) { return tw_leaky_relu(x, 0.25); }
static tw_real clamp(tw_real x) { return tw_clamp(x, -1, 2); }
static tw_real step(tw_real x) { return tw_real_where(tw_real_less_equal(x, 0), tw_real_less(x, -1), x); }
static tw_real scaled(tw_real x) { return tw_scaled(3, x); }

static tw_real draw_argument(int i) {
    static const double special[] = {0, -0.0, NAN, INFINITY, -INFINITY, 1e30, -1e30, -87, -89, 89, -709, -711, 711};
    if (i < TW_COUNT(special)) return (tw_real)special[i];
    double unit = (double)(int64_t)random_bits() * 0x1p-63;
    return (tw_real)(i % 2 ? 8 * unit : ldexp(unit, (int)random_between(-60, 12)));
}

static void check_function(const char *source, tw_real (*function)(tw_real)) {
    tw_arena arena = {0};
    const tw_expression *expression = NULL;
    if (!CHECK_OK(tw_expression_parse(&arena, source, "x", NULL, 0, &expression))) return;
    double worst = 0, epsilon = TW_REAL_IS_F64 ? DBL_EPSILON : FLT_EPSILON;
    for (int i = 0; i < 200000; i++) {
        double x = draw_argument(i), found = function((tw_real)x);
        tw_estimate exact =
            tw_expression_estimate(expression, TW_REAL_IS_F64 ? TW_F64 : TW_F32, (tw_estimate){x, 0}, NULL);
        double error = fabs(found - exact.value);
        CHECK_THAT(found == exact.value || error <= exact.error || (isnan(found) && isnan(exact.value)),
                   "%s at %.17g is %.17g, not %.17g", source, x, found, exact.value);
        worst = fmax(worst, error / (epsilon * fmax(fabs(x), fabs(exact.value))));
    }
    printf("%s: at most %.1f epsilons of max(|x|, |result|)\n", source, worst);
    tw_arena_free(&arena);
}

int main(void) {
    check_function("relu(x)", tw_relu);
    check_function("leaky_relu(x, 0.25)", leaky_relu);
    check_function("clamp(x, -1, 2)", clamp);
    check_function("3 * x", scaled);
    check_function("sigmoid(x)", tw_sigmoid);
    check_function("silu(x)", tw_silu);
    check_function("tanh(x)", tw_tanh);
    check_function("gelu(x)", tw_gelu);
    check_function("gelu_tanh(x)", tw_gelu_tanh);
    check_function("exp(x)", tw_real_exp);
    check_function("gelu_slope(x)", tw_gelu_slope);
    check_function("where(less_equal(x, 0), less(x, -1), x)", step);
    CHECK(tw_scaled(0, NAN) == 0 && isnan(tw_clamp(0, NAN, 1)) && isnan(tw_clamp(0, -1, NAN)));
    return check_finish();
}
