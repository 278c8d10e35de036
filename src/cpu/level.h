/* Instruction-set levels. Vector code is written once, against cpu/simd/vector.h, and compiled for each level by a
 * file of three lines:
 *
 *     #define TW_CPU_AVX2                          (or TW_CPU_AVX512, TW_CPU_NEON, TW_CPU_PORTABLE)
 *     #define TW_CPU_SOURCE "path/to/body.h"
 *     #include "cpu/simd/instantiate.h"
 *
 * The body's functions are static, and it ends with one table of them: `const TYPE TW_AT_LEVEL(NAME) = {...}`.
 * Callers say TW_DECLARE_LEVELS(TYPE, NAME), and get a pointer to the table in use from TW_FOR_LEVEL(NAME). */
#ifndef TW_CPU_LEVEL_H
#define TW_CPU_LEVEL_H

#include <tilewave.h>

#if defined(__x86_64__)
#define TW_EACH_LEVEL(before, name) before name##_portable, before name##_avx2, before name##_avx512
#elif defined(__aarch64__)
#define TW_EACH_LEVEL(before, name) before name##_portable, before name##_neon
#else
#define TW_EACH_LEVEL(before, name) before name##_portable
#endif

#define TW_DECLARE_LEVELS(type, name) extern const type TW_EACH_LEVEL(, name)
#define TW_OF_LEVEL(name, level) ((const __typeof__(name##_portable) *[]){TW_EACH_LEVEL(&, name)}[level])
#define TW_FOR_LEVEL(name) TW_OF_LEVEL(name, tw_cpu_level())

/* The level in use, counted from the portable one: the best that the processor has, unless another was chosen. */
int tw_cpu_level(void);

/* NULL past the processor's best level. */
const char *tw_cpu_level_name(int level);

/* Refuses a name that is unknown, or that this processor lacks. No plan may be alive. */
tw_status tw_cpu_choose_level(const char *name);

/* Obeys TILEWAVE_CPU and TILEWAVE_THREADS, or says what is wrong with them. Opening the CPU device calls it. */
tw_status tw_cpu_configure(void);

#endif
