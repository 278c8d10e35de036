/* The functions of epilogue expressions, over tw_real. All are branch-free. docs/epilogues.md has their bounds, and
 * what they make of NaN.
 *
 * The includer defines tw_real, TW_REAL_IS_F64 and the primitives of arch/. */
#ifndef TW_TILE_ACTIVATION_H
#define TW_TILE_ACTIVATION_H

/* Each precision supplies the same seven functions. tw_normal_tail(t) is erfc(t / sqrt 2) / 2, for t >= 0. */
#if !TW_REAL_IS_F64

TW_DEVICE float tw_real_min(float a, float b) { return tw_minimum(a, b); }
TW_DEVICE float tw_real_max(float a, float b) { return tw_maximum(a, b); }
TW_DEVICE float tw_real_abs(float x) { return tw_abs(x); }
TW_DEVICE float tw_real_exp(float x) { return tw_exp2(1.44269504f * x); }

/* sigmoid(scale * x). A constant scale folds into the change of base. */
TW_DEVICE float tw_logistic(float scale, float x) { return tw_reciprocal(1.0f + tw_exp2(-1.44269504f * scale * x)); }

/* A minimax fit of the tail's logarithm, weighted for an absolute error of 3e-7. It falls for all t, so needs no clamp.
 */
TW_DEVICE float tw_normal_tail(float t) {
    float sum = tw_fma(-0.000520448738f, t, 0.00739746474f);
    sum = tw_fma(sum, t, -0.052561167f);
    sum = tw_fma(sum, t, -0.459254722f);
    sum = tw_fma(sum, t, -1.15109135f);
    return tw_exp2(tw_fma(sum, t, -1.0f));
}

/* 2 sigmoid(2x) - 1 cancels near zero, where a minimax polynomial takes over. */
TW_DEVICE float tw_tanh(float x) {
    float square = x * x;
    float sum = tw_fma(0.0164586118f, square, -0.0526840697f);
    sum = tw_fma(sum, square, 0.133209408f);
    sum = tw_fma(sum, square, -0.333329575f);
    float near_zero = x * tw_fma(sum, square, 1.0f), elsewhere = tw_fma(2.0f, tw_logistic(2.0f, x), -1.0f);
    return square < 0.3f ? near_zero : elsewhere;
}

#else

TW_DEVICE double tw_real_min(double a, double b) { return a < b || a != a ? a : b; }
TW_DEVICE double tw_real_max(double a, double b) { return a > b || a != a ? a : b; }
TW_DEVICE double tw_real_abs(double x) { return tw_bits_f64(tw_f64_bits(x) << 1 >> 1); }

/* exp(x) = power * (1 + rest), in two parts so that exp(x) - 1 does not cancel. */
typedef struct {
    double power, rest;
} tw_exponential;

TW_DEVICE tw_exponential tw_split_exp(double x) {
    const double rounder = 6755399441055744.0;      /* 1.5 * 2^52: adding it leaves a whole number in the low bits */
    x = tw_real_min(tw_real_max(x, -709.0), 709.7); /* there the power is zero and infinity */
    double shifted = x * 1.4426950408889634 + rounder, twos = shifted - rounder;
    double r = (x - twos * 0.6931471803691238) - twos * 1.9082149292705877e-10; /* ln 2, in two parts */

    /* Taylor's series to r^13, as |r| < 0.35. */
    double sum = ((1.0 / 6227020800 * r + 1.0 / 479001600) * r + 1.0 / 39916800) * r + 1.0 / 3628800;
    sum = (((sum * r + 1.0 / 362880) * r + 1.0 / 40320) * r + 1.0 / 5040) * r + 1.0 / 720;
    sum = (((sum * r + 1.0 / 120) * r + 1.0 / 24) * r + 1.0 / 6) * r + 1.0 / 2;
    tw_exponential parts = {tw_bits_f64((tw_f64_bits(shifted) + 1023) << 52), sum * r * r + r};
    return parts;
}

TW_DEVICE double tw_real_exp(double x) {
    tw_exponential parts = tw_split_exp(x);
    return parts.power * (1 + parts.rest);
}

TW_DEVICE double tw_logistic(double scale, double x) { return 1 / (1 + tw_real_exp(-scale * x)); }

/* The bell curve times a least-squares fit in s, weighted for an absolute error of 6e-17. */
TW_DEVICE double tw_normal_tail(double t) {
    double s = 4 / (4 + t);
    double sum = (-0.005259475582926381 * s + 0.056380903741661575) * s - 0.2686279802404519;
    sum = ((sum * s + 0.7413814289842313) * s - 1.301082181594529) * s + 1.5308937748684315;
    sum = ((sum * s - 1.3007119241843317) * s + 0.8461100972832956) * s - 0.3411391135847818;
    sum = ((sum * s + 0.19571208371820856) * s + 0.04844253119068171) * s + 0.09895864391098252;
    sum = (sum * s + 0.09917962473738116) * s + 0.09976158675214669;
    return sum * s * tw_real_exp(-0.5 * t * t);
}

TW_DEVICE double tw_tanh(double x) {
    tw_exponential parts = tw_split_exp(-2 * tw_real_abs(x));
    double less_one = parts.power * parts.rest + (parts.power - 1), magnitude = (0 - less_one) / (2 + less_one);
    return x < 0 ? -magnitude : magnitude;
}

#endif

TW_DEVICE tw_real tw_scaled(tw_real factor, tw_real x) { return factor == 0 ? 0 : factor * x; }
TW_DEVICE tw_real tw_real_less(tw_real a, tw_real b) { return a < b ? 1 : 0; }
TW_DEVICE tw_real tw_real_less_equal(tw_real a, tw_real b) { return a <= b ? 1 : 0; }
TW_DEVICE tw_real tw_real_where(tw_real condition, tw_real a, tw_real b) { return condition != 0 ? a : b; }
TW_DEVICE tw_real tw_clamp(tw_real x, tw_real low, tw_real high) { return tw_real_min(tw_real_max(x, low), high); }
TW_DEVICE tw_real tw_relu(tw_real x) { return tw_real_max(x, 0); }
TW_DEVICE tw_real tw_leaky_relu(tw_real x, tw_real slope) { return x > 0 ? x : x * slope; }
TW_DEVICE tw_real tw_sigmoid(tw_real x) { return tw_logistic(1, x); }
TW_DEVICE tw_real tw_silu(tw_real x) { return x * tw_logistic(1, x); }

TW_DEVICE tw_real tw_gelu(tw_real x) {
    tw_real tail = tw_normal_tail(tw_real_abs(x));
    return x * (x > 0 ? 1 - tail : tail);
}

/* The normal distribution up to x, plus x times its density. */
TW_DEVICE tw_real tw_gelu_slope(tw_real x) {
    tw_real tail = tw_normal_tail(tw_real_abs(x));
    return (x > 0 ? 1 - tail : tail) + (tw_real)0.3989422804014327 * x * tw_real_exp((tw_real)-0.5 * x * x);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u). */
TW_DEVICE tw_real tw_gelu_tanh(tw_real x) {
    return x * tw_logistic((tw_real)1.5957691216057308, x * ((tw_real)0.044715 * (x * x) + 1));
}

#endif
