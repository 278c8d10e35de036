#include "cpu/threads.h"

#include "core/integer.h"
#include "core/status.h"
#include "core/system.h"

#include <stdatomic.h>
#include <stdlib.h>

#ifdef _OPENMP
#include <omp.h>
#endif

enum { MAX_THREADS = 4096 };

typedef struct thread_pool {
    tw_parallel_for parallel_for;
    void *pool;
} thread_pool;

static atomic_int chosen_threads, configured_threads; /* zero if not set */
static thread_pool callers_pool;
static tw_lock callers_pool_lock = TW_LOCK_INITIALIZER;
static _Thread_local const tw_device_options *settings_in_force;

tw_status tw_cpu_configure_threads(void) {
    const char *text = tw_environment("TILEWAVE_THREADS");
    if (!text) return TW_OK;
    char *end = NULL;
    long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > MAX_THREADS)
        return tw_fail(TW_INVALID_ARGUMENT, "TILEWAVE_THREADS is \"%s\", but must be from 1 to %d", text, MAX_THREADS);
    configured_threads = (int)count;
    return TW_OK;
}

tw_status tw_cpu_check_threads(int count) {
    if (count >= 0 && count <= MAX_THREADS) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "the thread count is %d, but must be from 0 to %d", count, MAX_THREADS);
}

tw_status tw_cpu_set_threads(int32_t count) {
    TW_TRY(tw_cpu_check_threads(count));
    chosen_threads = count;
    return TW_OK;
}

int32_t tw_cpu_threads(void) { return tw_cpu_thread_count(NULL); }

int tw_cpu_thread_count(const tw_device_options *settings) {
    int chosen = settings ? settings->threads : chosen_threads;
    if (chosen) return chosen;
    if (configured_threads) return configured_threads;
#ifdef _OPENMP
    return (int32_t)tw_min(omp_get_max_threads(), MAX_THREADS);
#else
    return 1;
#endif
}

void tw_cpu_set_parallel_for(tw_parallel_for parallel_for, void *pool) {
    tw_lock_acquire(&callers_pool_lock);
    callers_pool = (thread_pool){parallel_for, pool};
    tw_lock_release(&callers_pool_lock);
}

const tw_device_options *tw_cpu_use_threads(const tw_device_options *settings) {
    const tw_device_options *earlier = settings_in_force;
    settings_in_force = settings;
    return earlier;
}

int tw_cpu_workers(int max_workers) {
    return (int)tw_max(1, tw_min(max_workers, tw_cpu_thread_count(settings_in_force)));
}

static thread_pool pool_in_force(void) {
    if (settings_in_force) return (thread_pool){settings_in_force->parallel_for, settings_in_force->pool};
    tw_lock_acquire(&callers_pool_lock);
    thread_pool threads = callers_pool;
    tw_lock_release(&callers_pool_lock);
    return threads;
}

typedef struct queue {
    tw_cpu_work work;
    void *context;
    int64_t count;
    _Atomic int64_t next;
} queue;

static void drain(void *context, int32_t worker) {
    queue *items = context;
    for (int64_t item = items->next++; item < items->count; item = items->next++)
        items->work(items->context, item, worker);
}

#ifdef _OPENMP
/* GNU OpenMP hangs in the child of a process that has used it, so a child works alone. */
static void drain_with_openmp(queue *items, int workers) {
    if (tw_is_forked()) {
        drain(items, 0);
        return;
    }
#pragma omp parallel num_threads(workers)
    drain(items, omp_get_thread_num());
}
#else
static void drain_with_openmp(queue *items, int workers) {
    (void)workers;
    drain(items, 0);
}
#endif

void tw_cpu_parallel_for(int64_t count, int max_workers, tw_cpu_work work, void *context) {
    queue items = {work, context, count, 0};
    int workers = (int)tw_min(count, tw_cpu_workers(max_workers));
    if (workers <= 1) {
        drain(&items, 0);
        return;
    }
    thread_pool threads = pool_in_force();
    if (threads.parallel_for)
        threads.parallel_for(threads.pool, workers, drain, &items);
    else
        drain_with_openmp(&items, workers);
}
