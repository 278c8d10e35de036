/* Compiles TW_CPU_SOURCE for one level, as cpu/level.h describes, or to nothing on another architecture. */
#include "core/integer.h"
#include "cpu/level.h"

#include <math.h>
#include <string.h>

#if defined(TW_CPU_AVX2) && defined(__x86_64__)
#define TW_AT_LEVEL(name) name##_avx2
#define TW_CPU_FEATURES "avx2,fma,f16c"
#define TW_VECTOR_BYTES 32
#define TW_VECTOR_REGISTERS 16
#elif defined(TW_CPU_AVX512) && defined(__x86_64__)
#define TW_AT_LEVEL(name) name##_avx512
#define TW_CPU_FEATURES "avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512dq"
#define TW_VECTOR_BYTES 64
#define TW_VECTOR_REGISTERS 32
#elif defined(TW_CPU_NEON) && defined(__aarch64__)
#include <arm_neon.h>
#define TW_AT_LEVEL(name) name##_neon
#define TW_VECTOR_BYTES 16
#define TW_VECTOR_REGISTERS 32
#elif defined(TW_CPU_PORTABLE)
#define TW_AT_LEVEL(name) name##_portable
#define TW_VECTOR_BYTES 16
#define TW_VECTOR_REGISTERS 16
#endif

#define TW_PRAGMA_TEXT(text) _Pragma(#text)
#define TW_PRAGMA(text) TW_PRAGMA_TEXT(text)

#ifdef TW_CPU_FEATURES
#include <immintrin.h>
#ifdef __clang__
TW_PRAGMA(clang attribute push(__attribute__((target(TW_CPU_FEATURES))), apply_to = function))
#else
TW_PRAGMA(GCC target(TW_CPU_FEATURES))
#endif
#endif

#ifdef TW_AT_LEVEL
#include "cpu/simd/vector.h"

#include TW_CPU_SOURCE
#endif

#if defined(TW_CPU_FEATURES) && defined(__clang__)
#pragma clang attribute pop
#endif
