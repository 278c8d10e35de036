/* Between a vector of f32 and its lanes in memory, as any type of up to four bytes. */
#include "core/dtype.h"

typedef uint8_t u8_lanes __attribute__((vector_size(TW_LANES)));
typedef int8_t i8_lanes __attribute__((vector_size(TW_LANES)));
typedef uint16_t u16_lanes __attribute__((vector_size(2 * TW_LANES)));

/* ---- Lanes that are narrower in memory ---- */

TW_INLINE tw_i32s load_i8(const void *from) {
#if defined(TW_CPU_AVX2)
    return (tw_i32s)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
#elif defined(TW_CPU_AVX512)
    return (tw_i32s)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
#else
    i8_lanes lanes;
    memcpy(&lanes, from, sizeof lanes);
    return __builtin_convertvector(lanes, tw_i32s);
#endif
}

TW_INLINE tw_u32s load_u16(const void *from) {
#if defined(TW_CPU_AVX2)
    return (tw_u32s)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
#elif defined(TW_CPU_AVX512)
    return (tw_u32s)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
#else
    u16_lanes lanes;
    memcpy(&lanes, from, sizeof lanes);
    return __builtin_convertvector(lanes, tw_u32s);
#endif
}

TW_INLINE void store_u8(void *to, tw_u32s bits) {
    u8_lanes lanes = __builtin_convertvector(__builtin_convertvector(bits, u16_lanes), u8_lanes);
    memcpy(to, &lanes, sizeof lanes);
}

TW_INLINE void store_u16(void *to, tw_u32s bits) {
    u16_lanes lanes = __builtin_convertvector(bits, u16_lanes);
    memcpy(to, &lanes, sizeof lanes);
}

TW_INLINE tw_u32s select_bits(tw_i32s condition, tw_u32s if_true, tw_u32s if_false) {
    return (tw_u32s)tw_select(condition, (tw_f32s)if_true, (tw_f32s)if_false);
}

TW_INLINE tw_u32s splat_bits(uint64_t bits) { return (uint32_t)bits + (tw_u32s){0}; }
TW_INLINE tw_f32s power_of_two(int exponent) { return (tw_f32s)splat_bits((uint64_t)(127 + exponent) << 23); }

/* ---- Floats with a shorter exponent than f32's, from their row of the dtype table ---- */

TW_INLINE tw_f32s decode(tw_u32s bits, tw_dtype_info type) {
    int sign_bit = type.bits - 1;
    tw_u32s magnitude = bits & ((1U << sign_bit) - 1);
    tw_f32s normal = (tw_f32s)((magnitude << (23 - type.fraction_bits)) + ((uint32_t)(127 - type.exponent_bias) << 23));
    tw_f32s subnormal = __builtin_convertvector((tw_i32s)magnitude, tw_f32s) *
                        power_of_two(1 - type.exponent_bias - type.fraction_bits);
    tw_f32s value = tw_select(magnitude >> type.fraction_bits == 0, subnormal, normal);
    value = tw_select((value > (float)type.largest) | (bits == (uint32_t)type.nan), tw_splat(NAN), value);
    if (type.infinity) value = tw_select(magnitude == (uint32_t)type.infinity, tw_splat(INFINITY), value);
    return (tw_f32s)((tw_u32s)value | bits >> sign_bit << 31);
}

/* Drops the low bits of each lane, rounding to nearest even. */
TW_INLINE tw_u32s round_off(tw_u32s bits, int dropped) {
    return (bits + ((1U << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped;
}

TW_INLINE tw_u32s encode(tw_f32s value, tw_dtype_info type) {
    int sign_bit = type.bits - 1;
    tw_f32s limit = type.saturates ? tw_splat((float)type.largest) : power_of_two(type.exponent_bias + 1);
    tw_f32s magnitude = tw_select(tw_abs(value) < limit, tw_abs(value), limit);
    tw_u32s normal =
        round_off((tw_u32s)magnitude - ((uint32_t)(127 - type.exponent_bias) << 23), 23 - type.fraction_bits);
    tw_f32s rounder = power_of_two(24 - type.exponent_bias - type.fraction_bits); /* its ulp is the least subnormal */
    tw_u32s subnormal = (tw_u32s)(magnitude + rounder) - (tw_u32s)rounder;
    tw_u32s bits = select_bits(magnitude < power_of_two(1 - type.exponent_bias), subnormal, normal);
    bits |= (tw_u32s)value >> 31 << sign_bit;
    bits &= (tw_u32s)(bits != (uint32_t)type.nan); /* where NaN takes the place of the negative zero */
    return select_bits(tw_is_nan(value), splat_bits(type.nan), bits);
}

TW_INLINE tw_u32s round_to_integer(tw_f32s value, tw_dtype_info type) {
    tw_f32s end = tw_splat((float)(type.largest + 1));
    tw_f32s rounder = tw_copy_sign(tw_splat(0x1p23F), value);
    tw_f32s rounded = tw_select(tw_abs(value) < 0x1p23F, (value + rounder) - rounder, value);
    tw_i32s integer = __builtin_convertvector(tw_select(tw_abs(rounded) < end, rounded, tw_splat(0)), tw_i32s);
    tw_u32s largest = splat_bits((uint64_t)type.largest);
    return select_bits(rounded >= end, largest, select_bits(rounded <= -end, ~largest, (tw_u32s)integer));
}

/* ---- One vector ---- */

TW_INLINE tw_f32s widen(const void *from, tw_dtype dtype, tw_dtype_info type) {
    switch (dtype) {
    case TW_F32: return tw_load(from);
    case TW_BF16: return (tw_f32s)(load_u16(from) << 16);
    case TW_I8: return __builtin_convertvector(load_i8(from), tw_f32s);
    case TW_I32: return __builtin_convertvector((tw_i32s)tw_load(from), tw_f32s);
#if defined(TW_CPU_AVX2)
    case TW_F16: return _mm256_cvtph_ps(_mm_loadu_si128(from));
#elif defined(TW_CPU_AVX512)
    case TW_F16: return _mm512_cvtph_ps(_mm256_loadu_si256(from));
#elif defined(TW_CPU_NEON)
    case TW_F16: return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
#else
    case TW_F16: return decode(load_u16(from), type);
#endif
    default: return decode((tw_u32s)load_i8(from) & 0xff, type);
    }
}

/* The first `count` floats of two bytes; the other lanes are zero, and their memory is not touched. */
TW_INLINE tw_f32s widen_halves(const void *from, tw_dtype dtype, int count) {
    u16_lanes part = {0};
    if (count < TW_LANES) from = memcpy(&part, from, 2 * (size_t)count);
#ifdef TW_CPU_PORTABLE
    return widen(from, dtype, *tw_dtype_get(dtype));
#else
    return widen(from, dtype, (tw_dtype_info){0}); /* the processor knows both types */
#endif
}

TW_INLINE void narrow(void *to, tw_f32s value, tw_dtype dtype, tw_dtype_info type) {
    switch (dtype) {
    case TW_F32: tw_store(to, value); break;
    case TW_BF16:
        store_u16(to, select_bits(tw_is_nan(value), splat_bits(type.nan), round_off((tw_u32s)value, 16)));
        break;
    case TW_I8: store_u8(to, round_to_integer(value, type)); break;
    case TW_I32: tw_store(to, (tw_f32s)round_to_integer(value, type)); break;
#if defined(TW_CPU_AVX2)
    case TW_F16: _mm_storeu_si128(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT)); break;
#elif defined(TW_CPU_AVX512)
    case TW_F16: _mm256_storeu_si256(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT)); break;
#elif defined(TW_CPU_NEON)
    case TW_F16: vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(value))); break;
#else
    case TW_F16: store_u16(to, encode(value, type)); break;
#endif
    default: store_u8(to, encode(value, type)); break;
    }
}
