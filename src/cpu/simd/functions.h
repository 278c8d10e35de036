/* The functions whose approximation depends on the type. Coefficients run from the highest power. */

/* ---- f32 ---- */

TW_INLINE tw_f32s polynomial_f32(tw_f32s x, const float *coefficients, const int count) {
    tw_f32s value = tw_splat(coefficients[0]);
    TW_UNROLL
    for (int i = 1; i < count; i++) value = tw_fma(value, x, tw_splat(coefficients[i]));
    return value;
}

TW_INLINE tw_f32s exponential_f32(tw_f32s x) { return tw_exp(x); }

/* Near zero the closed form cancels, so the series takes over. */
TW_INLINE tw_f32s hyperbolic_tangent_f32(tw_f32s x) {
    static const float series[] = {62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1};
    tw_f32s large = tw_copy_sign(1 - 2 / (tw_exp(2 * tw_abs(x)) + 1), x);
    return tw_select(tw_abs(x) < 0.3F, x * polynomial_f32(x * x, series, 5), large);
}

/* The normal distribution's mass above x >= 0: formula 7.1.26 of Abramowitz and Stegun, within 1e-7. */
TW_INLINE tw_f32s normal_tail_f32(tw_f32s x) {
    static const float fit[] = {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F};
    tw_f32s t = 1 / tw_fma(x, tw_splat(0.3275911F * 0.70710678F), tw_splat(1));
    return 0.5F * t * polynomial_f32(t, fit, 5) * tw_exp(-0.5F * x * x);
}

/* ---- f64 ---- */

typedef uint64_t u64s __attribute__((vector_size(TW_VECTOR_BYTES)));

TW_INLINE tw_f64s splat_f64(double value) { return value - (tw_f64s){0}; }

TW_INLINE tw_f64s select_f64(u64s condition, tw_f64s if_true, tw_f64s if_false) {
    return (tw_f64s)tw_select((tw_i32s)condition, (tw_f32s)if_true, (tw_f32s)if_false);
}

TW_INLINE tw_f64s polynomial_f64(tw_f64s x, const double *coefficients, const int count) {
    tw_f64s value = splat_f64(coefficients[0]);
    TW_UNROLL
    for (int i = 1; i < count; i++) value = tw_fma_f64(value, x, splat_f64(coefficients[i]));
    return value;
}

/* e^x is 2^n (1 + r), for x from -708 to 710. Returns r, and sets `half_power` to 2^(n - 1), which never overflows. */
TW_INLINE tw_f64s split_exponential(tw_f64s x, tw_f64s *half_power) {
    static const double series[] = {1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800,
                                    1.0 / 362880,     1.0 / 40320,     1.0 / 5040,     1.0 / 720,
                                    1.0 / 120,        1.0 / 24,        1.0 / 6,        1.0 / 2};
    const double rounder = 0x1.8p52; /* adding it leaves an integer in the low bits */
    const double ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
    tw_f64s shifted = tw_fma_f64(x, splat_f64(1.4426950408889634), splat_f64(rounder)), n = shifted - rounder;
    tw_f64s rest = tw_fma_f64(n, splat_f64(-ln2_low), tw_fma_f64(n, splat_f64(-ln2_high), x));
    *half_power = (tw_f64s)(((u64s)shifted + 1022) << 52);
    return tw_fma_f64(rest * rest, polynomial_f64(rest, series, 12), rest);
}

/* Results under 2^-1021 are zero. */
TW_INLINE tw_f64s exponential_f64(tw_f64s x) {
    x = select_f64((u64s)(x < -708), splat_f64(-708), select_f64((u64s)(x > 710), splat_f64(710), x));
    tw_f64s half_power, r = split_exponential(x, &half_power);
    return (2 * r + 2) * select_f64((u64s)(x < -707.7), splat_f64(0), half_power);
}

/* With m = e^(2 |x|) - 1, which does not cancel near zero, it is m / (m + 2). */
TW_INLINE tw_f64s hyperbolic_tangent_f64(tw_f64s x) {
    u64s sign = (u64s)x & UINT64_C(1) << 63;
    tw_f64s twice = 2 * (tw_f64s)((u64s)x ^ sign);
    tw_f64s half_power, r = split_exponential(select_f64((u64s)(twice > 50), splat_f64(50), twice), &half_power);
    tw_f64s m = tw_fma_f64(r, 2 * half_power, 2 * half_power - 1);
    return (tw_f64s)((u64s)(m / (m + 2)) | sign);
}

/* It is t p(2 t - 1) e^(-x^2 / 2), with t = 4 / (4 + x). p is a Chebyshev fit for x up to 40, within 3e-17. */
TW_INLINE tw_f64s normal_tail_f64(tw_f64s x) {
    static const double fit[] = {
        -5.277312792866027e-10, 2.890749493186339e-09,  -1.8469027882951767e-09, -1.8710865880730205e-08,
        3.584335306466121e-08,  6.615978979879574e-08,  -2.5263829790524516e-07, -1.5680116739838694e-07,
        1.4785142176555249e-06, 1.7910055071280622e-07, -8.785644296052543e-06,  -4.770918060319838e-07,
        5.777362065177786e-05,  3.333608915850936e-05,  -0.00040770459981863535, -0.0008699230934816021,
        0.0018850472406463324,  0.015099143722840297,   0.04663046448994822,     0.09678435018555114,
        0.1519741604929727,     0.18882128260393788};
    tw_f64s t = 4 / (4 + x);
    return t * polynomial_f64(2 * t - 1, fit, 22) * exponential_f64(-0.5 * x * x);
}
