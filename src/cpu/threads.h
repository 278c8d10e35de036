/* Sharing a run's work among threads. */
#ifndef TW_CPU_THREADS_H
#define TW_CPU_THREADS_H

#include <tilewave/embed.h>

typedef void (*tw_cpu_work)(void *context, int64_t item, int worker);

/* Obeys TILEWAVE_THREADS, or says what is wrong with it. */
tw_status tw_cpu_configure_threads(void);

tw_status tw_cpu_check_threads(int count);

/* `settings` are a private device's, or NULL for the process's. */
int tw_cpu_thread_count(const tw_device_options *settings);

/* Puts the settings in force for the two functions below, on this thread. Returns those that were. */
const tw_device_options *tw_cpu_use_threads(const tw_device_options *settings);

/* How many workers a run would have now, if its plan allows `max_workers`. */
int tw_cpu_workers(int max_workers);

/* Calls `work` once for each item below `count`. Workers take items in order as they come free. `worker` is below
 * `max_workers`, and no two calls in flight share it, so it can pick a part of the workspace. */
void tw_cpu_parallel_for(int64_t count, int max_workers, tw_cpu_work work, void *context);

#endif
