/* The operations of an epilogue, over arrays of f32. NaN goes through all of them. */

TW_INLINE tw_f32s minimum(tw_f32s a, tw_f32s b) { return tw_select((a < b) | tw_is_nan(a), a, b); }
TW_INLINE tw_f32s maximum(tw_f32s a, tw_f32s b) { return tw_select((a > b) | tw_is_nan(a), a, b); }

/* Coefficients run from the highest power. */
TW_INLINE tw_f32s polynomial(tw_f32s x, const float *coefficients, const int count) {
    tw_f32s value = tw_splat(coefficients[0]);
    TW_UNROLL
    for (int i = 1; i < count; i++) value = tw_fma(value, x, tw_splat(coefficients[i]));
    return value;
}

TW_INLINE tw_f32s times_sigmoid(tw_f32s factor, tw_f32s x) { return factor / (1 + tw_exp(-x)); }

/* Near zero the closed form cancels, so the series takes over. */
TW_INLINE tw_f32s hyperbolic_tangent(tw_f32s x) {
    static const float series[] = {62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1};
    tw_f32s large = tw_copy_sign(1 - 2 / (tw_exp(2 * tw_abs(x)) + 1), x);
    return tw_select(tw_abs(x) < 0.3F, x * polynomial(x * x, series, 5), large);
}

/* The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun, within 1e-7. */
TW_INLINE tw_f32s gelu(tw_f32s x) {
    static const float fit[] = {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F};
    tw_f32s t = 1 / tw_fma(tw_abs(x), tw_splat(0.3275911F * 0.70710678F), tw_splat(1));
    tw_f32s tail = 0.5F * t * polynomial(t, fit, 5) * tw_exp(-0.5F * x * x);
    return x * tw_select(x > 0, 1 - tail, tail);
}

/* x (1 + tanh u) / 2 is x sigmoid(2 u). */
TW_INLINE tw_f32s gelu_tanh(tw_f32s x) {
    return times_sigmoid(x, x * tw_fma(x * x, tw_splat(1.59576912F * 0.044715F), tw_splat(1.59576912F)));
}

#define A tw_load(a.data + i * a.step)
#define B tw_load(b.data + i * b.step)
#define C tw_load(c.data + i * c.step)
#define EACH(value) \
    for (int64_t i = 0; i < count; i += TW_LANES) tw_store(to + i, value); \
    break

static void apply(tw_operation operation, int64_t count, float *to, const tw_argument *arguments) {
    const tw_argument a = arguments[0], b = arguments[1], c = arguments[2];
    const tw_f32s zero = {0};
    switch (operation) {
    case TW_OP_SUBJECT:
    case TW_OP_OPERAND:
    case TW_OP_NUMBER: EACH(A);
    case TW_OP_NEGATE: EACH(-A);
    case TW_OP_ADD: EACH(A + B);
    case TW_OP_SUBTRACT: EACH(A - B);
    case TW_OP_MULTIPLY: EACH(A * B);
    case TW_OP_DIVIDE: EACH(A / B);
    case TW_OP_MIN: EACH(minimum(A, B));
    case TW_OP_MAX: EACH(maximum(A, B));
    case TW_OP_CLAMP: EACH(minimum(maximum(A, B), C));
    case TW_OP_RELU: EACH(tw_select(A < 0, zero, A));
    case TW_OP_LEAKY_RELU: EACH(tw_select(A > 0, A, A * B));
    case TW_OP_GELU: EACH(gelu(A));
    case TW_OP_GELU_TANH: EACH(gelu_tanh(A));
    case TW_OP_SILU: EACH(times_sigmoid(A, A));
    case TW_OP_SIGMOID: EACH(times_sigmoid(tw_splat(1), A));
    case TW_OP_TANH: EACH(hyperbolic_tangent(A));
    case TW_OP_SCALED: EACH(tw_select(A == 0, zero, A * B));
    }
}

#undef A
#undef B
#undef C
#undef EACH
