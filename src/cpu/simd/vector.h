/* One level's vectors: the compiler's vector extension, and the few operations that it lacks. */
#ifndef TW_CPU_SIMD_VECTOR_H
#define TW_CPU_SIMD_VECTOR_H

#ifdef __SANITIZE_ADDRESS__ /* which would take minutes to instrument every variant of the kernels */
#define TW_INLINE static inline __attribute__((unused))
#define TW_UNROLL
#define TW_IS_CONSTANT(value) 1
#else
#define TW_INLINE static inline __attribute__((always_inline, unused))
#define TW_UNROLL _Pragma("GCC unroll 16")
#define TW_IS_CONSTANT(value) __builtin_constant_p(value)
#endif

enum { TW_LANES = TW_VECTOR_BYTES / 4 };

typedef float tw_f32s __attribute__((vector_size(TW_VECTOR_BYTES)));
typedef double tw_f64s __attribute__((vector_size(TW_VECTOR_BYTES)));
typedef int32_t tw_i32s __attribute__((vector_size(TW_VECTOR_BYTES))); /* what comparing tw_f32s gives: 0 or -1 */
typedef uint32_t tw_u32s __attribute__((vector_size(TW_VECTOR_BYTES)));

/* ---- Memory, at any alignment. Cast for other types of lane; a "word" is four bytes. ---- */

TW_INLINE tw_f32s tw_load(const void *from) {
    tw_f32s vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

TW_INLINE void tw_store(void *to, tw_f32s vector) { memcpy(to, &vector, sizeof vector); }

#ifdef TW_CPU_AVX2
TW_INLINE __m256i tw_first_words(int count) { return (__m256i)((tw_i32s){0, 1, 2, 3, 4, 5, 6, 7} < count); }
#endif

/* The first `words`, from none to TW_LANES; the other lanes are zero, and their memory is not touched. */
TW_INLINE tw_f32s tw_load_part(const void *from, int words) {
#if defined(TW_CPU_AVX2)
    return _mm256_maskload_ps(from, tw_first_words(words));
#elif defined(TW_CPU_AVX512)
    return _mm512_maskz_loadu_ps((__mmask16)((1U << words) - 1), from);
#else
    tw_u32s vector = {0};
    TW_UNROLL
    for (int lane = 0; lane < TW_LANES; lane++) {
        uint32_t word = 0;
        if (lane < words) memcpy(&word, (const char *)from + sizeof word * lane, sizeof word);
        vector[lane] = word;
    }
    return (tw_f32s)vector;
#endif
}

TW_INLINE void tw_store_part(void *to, tw_f32s vector, int words) {
#if defined(TW_CPU_AVX512)
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << words) - 1), vector);
#else
    /* By halves, as AVX2's masked store is microcoded on AMD. */
    const char *from = (const char *)&vector;
    size_t done = 0;
    TW_UNROLL
    for (size_t piece = TW_LANES; piece > 0; piece /= 2) {
        if (!(words & piece)) continue;
        memcpy((char *)to + done, from + done, 4 * piece);
        done += 4 * piece;
    }
#endif
}

/* ---- Arithmetic ---- */

/* Subtracting zero changes nothing, not even the sign of a zero. */
TW_INLINE tw_f32s tw_splat(float value) { return value - (tw_f32s){0}; }

/* a * b + c, rounded once at every level but the portable one. */
TW_INLINE tw_f32s tw_fma(tw_f32s a, tw_f32s b, tw_f32s c) {
#if defined(TW_CPU_AVX2)
    return _mm256_fmadd_ps(a, b, c);
#elif defined(TW_CPU_AVX512)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(TW_CPU_NEON)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

TW_INLINE tw_f64s tw_fma_f64(tw_f64s a, tw_f64s b, tw_f64s c) {
#if defined(TW_CPU_AVX2)
    return _mm256_fmadd_pd(a, b, c);
#elif defined(TW_CPU_AVX512)
    return _mm512_fmadd_pd(a, b, c);
#elif defined(TW_CPU_NEON)
    return vfmaq_f64(c, a, b);
#else
    return a * b + c;
#endif
}

TW_INLINE tw_f32s tw_select(tw_i32s condition, tw_f32s if_true, tw_f32s if_false) {
#if defined(TW_CPU_AVX2)
    return _mm256_blendv_ps(if_false, if_true, (__m256)condition);
#else
    return (tw_f32s)(((tw_i32s)if_true & condition) | ((tw_i32s)if_false & ~condition));
#endif
}

TW_INLINE tw_f32s tw_abs(tw_f32s x) { return (tw_f32s)((tw_i32s)x & INT32_MAX); }
TW_INLINE tw_i32s tw_is_nan(tw_f32s x) { return x != x; } // NOLINT(misc-redundant-expression)

/* `magnitude` is not negative. */
TW_INLINE tw_f32s tw_copy_sign(tw_f32s magnitude, tw_f32s sign) {
    return (tw_f32s)((tw_i32s)magnitude | ((tw_i32s)sign & INT32_MIN));
}

/* a if it is greater, and else b, even where either is NaN. */
TW_INLINE tw_f32s tw_greater(tw_f32s a, tw_f32s b) {
#if defined(TW_CPU_AVX2)
    return _mm256_max_ps(a, b);
#elif defined(TW_CPU_AVX512)
    return _mm512_max_ps(a, b);
#else
    return tw_select(a > b, a, b);
#endif
}

/* For x up to 88.73, within 2 ulp. Results under 2^-125.5 are zero. */
TW_INLINE tw_f32s tw_finite_exp(tw_f32s x) {
    const float rounder = 0x1.8p23F; /* adding it leaves an integer in the low bits */
    x = tw_greater(tw_splat(-87), x);
    tw_f32s shifted = tw_fma(x, tw_splat(1.44269504F), tw_splat(rounder)), n = shifted - rounder;
    tw_f32s r = tw_fma(n, tw_splat(2.12194440e-4F), tw_fma(n, tw_splat(-0.693359375F), x)); /* x - n ln 2 */

    /* 2 e^r by its series, times 2^(n - 1): 2^n itself would overflow just before e^x does. */
    static const float terms[] = {2.0F / 720, 2.0F / 120, 2.0F / 24, 2.0F / 6, 1, 2, 2};
    tw_f32s series = tw_splat(2.0F / 5040);
    TW_UNROLL
    for (int i = 0; i < 7; i++) series = tw_fma(series, r, tw_splat(terms[i]));
    return series * (tw_f32s)(((tw_u32s)shifted + 126) << 23);
}

/* For any x. Results under 2^-125 are zero, so that no subnormal slows what follows. */
TW_INLINE tw_f32s tw_exp(tw_f32s x) {
    return tw_select(x > 88.73F, tw_splat(INFINITY), tw_select(x < -86.6F, tw_splat(0), tw_finite_exp(x)));
}

#endif
