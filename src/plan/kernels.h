/* The process's table of kernels. Each distinct source is compiled, or read from disk, and loaded once a device. */
#ifndef TW_PLAN_KERNELS_H
#define TW_PLAN_KERNELS_H

#include "device/device.h"
#include "jit/sha256.h"

/* Plans read the fields up to `code`, which do not change once they hold the kernel. */
typedef struct tw_kernel {
    tw_digest key;
    tw_binary binary;
    void *code;

    const tw_device *device;
    const char *source;
    size_t source_length;
    uint64_t hash;
    bool is_from_disk;
    bool has_binary; /* until then, one thread is getting it and others wait */
    _Atomic bool is_loaded;
    int holders;
    tw_arena arena;
    struct tw_kernel *next;
} tw_kernel;

/* Gives every launch its `kernel`, ready to run. Missing binaries are compiled side by side. On failure,
 * none has one. A kernel that is neither loaded nor on disk, unless `may_compile`: TW_NO_COMPILER. */
tw_status tw_kernels_acquire(const tw_device *device, tw_launch **launches, int count, bool may_compile);

/* The kernel stays loaded until tw_device_release_kernels. */
void tw_kernel_drop(tw_launch *launch);

/* For each of the device's kernels that has its binary. The table is locked meanwhile. */
void tw_kernels_visit(const tw_device *device, void (*visit)(void *context, const tw_kernel *kernel), void *context);

#endif
