/* The threads of the CPU back end. Results never depend on them.
 *
 * These settings hold for the whole process, but for devices from tw_device_create, which have their own. */
#ifndef TILEWAVE_CPU_H
#define TILEWAVE_CPU_H

#include <tilewave.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A run uses at most this many threads, and no more than the count was when its plan was made, since each thread has
 * its part of the workspace. Zero restores the default: TILEWAVE_THREADS, else OpenMP's count, else one. */
TW_API tw_status tw_cpu_set_threads(int32_t count);
TW_API int32_t tw_cpu_threads(void);

/* Calls `work(context, index)` once for each index below `count`, and returns when all have returned. The calls never
 * wait for each other, so they may run in any order, on any threads or all on one. */
typedef void (*tw_parallel_for)(void *pool, int32_t count, void (*work)(void *context, int32_t index), void *context);

/* Runs use `parallel_for`, which is handed `pool`, instead of OpenMP. NULL restores OpenMP. */
TW_API void tw_cpu_set_parallel_for(tw_parallel_for parallel_for, void *pool);

#ifdef __cplusplus
}
#endif
#endif
