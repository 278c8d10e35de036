/* All that is specific to the operating system. Paths and other text are UTF-8. */
#ifndef TW_CORE_SYSTEM_H
#define TW_CORE_SYSTEM_H

#include "core/arena.h"

#include <pthread.h>
#include <stdarg.h>

/* ---- Threads and time ---- */

typedef pthread_mutex_t tw_lock;
#define TW_LOCK_INITIALIZER PTHREAD_MUTEX_INITIALIZER

void tw_lock_acquire(tw_lock *lock);
void tw_lock_release(tw_lock *lock);

/* Sleeps, without the lock, until some thread calls tw_wake_all. It may also wake for no reason. */
void tw_lock_wait(tw_lock *lock);
void tw_wake_all(void);

/* A child would inherit locks that nobody releases, ours or a compiler's. So between these, which nest and which every
 * tw_lock calls, another thread's fork waits. */
void tw_forks_delay(void);
void tw_forks_allow(void);

/* Whether this process is a fork that has not gone on to run another program. */
bool tw_is_forked(void);

/* Calls `work` once for each index below `count`, on up to one thread a processor. For long jobs: it starts threads. */
void tw_run_in_parallel(int count, void (*work)(void *context, int index), void *context);

/* A steady clock. */
double tw_seconds(void);

/* ---- The host ---- */

int tw_host_processors(void); /* that this process may use */
int64_t tw_host_memory_bytes(void);
int64_t tw_host_cache_bytes(int level); /* of data; 0 if unknown */
void tw_host_model(char *name, size_t capacity);

/* NULL if the variable is unset or empty, or the process runs with raised privileges. */
const char *tw_environment(const char *name);

/* vsnprintf in the C locale, whichever the program has set: logs, tuning records and kernels all need a point. */
int tw_format(char *buffer, size_t capacity, const char *format, va_list arguments);

/* ---- Shared libraries. Opening gives NULL, and sets the thread's message, if it fails. ---- */

const char *tw_library_obstacle(void); /* why this program can load none, or NULL */
void *tw_library_open(const char *path);
void *tw_library_open_bytes(const void *bytes, size_t size); /* for the simulator, so on Linux only */
void tw_library_close(void *library);
bool tw_library_is_loaded(const char *name); /* by this process, already */

/* Sets the function pointer at `function`. False if the library has no such symbol. */
bool tw_library_function(void *library, const char *name, void *function);

/* Declares a field for each row of a table of a library's functions. */
#define TW_FUNCTION_POINTER(name, result, parameters) result(*name) parameters; // NOLINT(bugprone-macro-parentheses)

/* The folder of the file that holds Tilewave, or "". */
const char *tw_own_folder(tw_arena *arena);

/* From now on, unloading the file that holds Tilewave does nothing: OpenMP's threads and our devices outlive it. */
void tw_stay_loaded(void);

/* ---- The vendors' libraries ---- */

typedef struct tw_place {
    const char *variable; /* holds the root; NULL for Tilewave's own folder, and "" for that of the file system */
    const char *folders;  /* a pattern below it; NULL ends a list */
} tw_place;

typedef struct tw_library_search {
    const char *file; /* a pattern; NULL ends a list */
    const tw_place *places;
    const char *companions; /* files beside it that it opens by name alone, which works only once they are loaded */
    bool skips_loaders_path;
} tw_library_search;

/* The newest first. NVRTC's are 13 and 12. */
extern const tw_library_search tw_nvrtc_releases[], tw_hip_runtime_releases[], tw_hiprtc_releases[];
extern const char tw_cuda_driver_file[];

/* For each release, tries the loader's own path and then each place. */
void *tw_library_find(tw_arena *arena, const tw_library_search *releases);
void *tw_library_open_with_companions(const char *path, const char *companions);

/* ---- Files. Those that give false or NULL set the thread's message. ---- */

/* The whole file, followed by a zero byte. */
char *tw_file_read(tw_arena *arena, const char *path, size_t *size);

/* Readers see the old file or the whole new one, whenever the writer dies. Who may read its folder may read it. */
bool tw_file_replace(const char *path, const void *bytes, size_t size);

/* Adds the bytes in one piece, which other writers cannot split. */
bool tw_file_append(const char *path, const void *bytes, size_t size);

/* Everyone may read it, and nobody write. */
bool tw_file_make_public(const char *path);

void tw_file_touch(const char *path);
void tw_file_remove(const char *path);

typedef struct tw_file_info {
    int64_t bytes;
    double modified; /* seconds since 1970 */
    bool is_trusted; /* it is this user's or root's, and nobody else may write to it */
} tw_file_info;

bool tw_file_get_info(const char *path, tw_file_info *info);

/* The paths that match a shell pattern, which may have {a,b}, then NULL. `folder` is taken literally. */
const char **tw_files_matching(tw_arena *arena, const char *folder, const char *pattern);

/* The bytes of the path before its last separator; 0 if it has none. */
size_t tw_folder_length(const char *path);

/* Where the system keeps a user's caches: the folder below the first of these variables that is set. */
extern const tw_place tw_cache_places[];

/* Makes the folder and its missing parents, for their owner alone. */
bool tw_folder_create(const char *path);

/* A new private folder for temporary files. */
const char *tw_folder_create_temporary(tw_arena *arena);
void tw_folder_remove(const char *path); /* with all that it holds */

/* ---- Programs ---- */

/* Runs the program that PATH finds for arguments[0], with no shell; NULL ends the list. `output` gets what it wrote
 * to both streams. Returns its exit status, or -1, with the thread's message set, if it could not start or was killed.
 */
int tw_program_run(tw_arena *arena, const char *const *arguments, const char **output);

#endif
