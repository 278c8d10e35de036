/* For programs that ship Tilewave inside them: devices of their own, kernel packs, and their own allocator. */
#ifndef TILEWAVE_EMBED_H
#define TILEWAVE_EMBED_H

#include <tilewave.h>
#include <tilewave/cpu.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Devices with their own settings ---- */

/* Gets a line of text with no line break, on the thread that plans. */
typedef void (*tw_log_function)(void *context, const char *line);

/* Paths are UTF-8, and are copied. */
typedef struct tw_device_options {
    size_t struct_size;
    const char *cache_folder; /* "" for none; default: TILEWAVE_CACHE, else the user's */
    const char *tuning_file;  /* "" for none; default: tuning.txt in `cache_folder` if that is set, else the user's */
    tw_log_function log;      /* gets each plan's command; default: as TILEWAVE_LOG says */
    void *log_context;
    int32_t threads;              /* of the CPU; default: TILEWAVE_THREADS, else OpenMP's count, else one */
    tw_parallel_for parallel_for; /* default: OpenMP */
    void *pool;
} tw_device_options;

/* Takes the names that tw_device_open does, but gives a new handle, which shares no kernels, packs or settings with
 * any other. The settings of tilewave/cpu.h do not reach it. `options` may be NULL. */
TW_API tw_status tw_device_create(const char *name, const tw_device_options *options, tw_device **device);

/* Unloads the device's kernels, so destroy its plans, and the graphs that hold their work, first. */
TW_API tw_status tw_device_destroy(tw_device *device);

/* ---- Kernel packs: one read-only file with the kernels of several architectures, and their tuning records ---- */

/* The device's plans then take kernels from the pack before they turn to the cache or a compiler. The pack is checked
 * and copied, and a device may have several. It holds code that gets executed, so load only one that you trust.
 *
 * TW_INVALID_ARGUMENT if it is damaged; TW_UNSUPPORTED if another release wrote it, or it has nothing for this GPU. */
TW_API tw_status tw_device_load_pack(tw_device *device, const char *path);
TW_API tw_status tw_device_load_pack_bytes(tw_device *device, const void *bytes, size_t size);

/* Writes the kernels of all plans that were made on these devices since tw_device_release_kernels. It replaces an
 * older pack in one step, and refuses to replace any other file. */
TW_API tw_status tw_write_pack(tw_device *const *devices, int32_t count, const char *path);

/* Makes sure that those kernels of the device are in its cache's folder, or says why they cannot be. */
TW_API tw_status tw_device_save_kernels(tw_device *device);

/* ---- Host memory ---- */

/* Any thread may call these. `allocate` gives memory of any alignment, or NULL. */
typedef struct tw_allocator {
    void *(*allocate)(void *context, size_t bytes);
    void (*release)(void *context, void *memory);
    void *context;
} tw_allocator;

/* For the whole process; NULL restores malloc. Each block goes back to the allocator that gave it, so this may be
 * called at any time. The struct is not copied, and must outlast its blocks. */
TW_API tw_status tw_set_allocator(const tw_allocator *allocator);

#ifdef __cplusplus
}
#endif
#endif
