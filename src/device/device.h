/* Every kind of device, behind one table of functions. */
#ifndef TW_DEVICE_DEVICE_H
#define TW_DEVICE_DEVICE_H

#include "jit/compiler.h"
#include "jit/dispatch.h"
#include "jit/pack.h"

#include <tilewave/device.h>
#include <tilewave/embed.h>

enum { TW_MEMORY_ALIGNMENT = 256 };

/* Any function but `open` may be NULL: the step is then skipped, or done in host memory, or timed by the host's clock.
 * Without `launch`, plans compile but cannot run. Those after `leave` are called between `enter` and `leave`,
 * from many threads at once. */
typedef struct tw_backend {
    const char *name; /* what a device's name starts with */

    /* How many tw_device_list reports, as "NAME:0" and on. */
    int (*count)(void);

    /* `rest` follows the first colon of the name, or is "". Fills `device`, which arrives zeroed but for `backend`.
     * If a device of the resulting name is open already, this one is dropped, so `state` must not own anything. */
    tw_status (*open)(const char *rest, tw_device *device);

    /* Updates the figures that a program can change while the device is open. */
    void (*refresh)(tw_target *target);

    /* Makes the device current for this thread. `leave` is called only if `must_leave` was set. */
    tw_status (*enter)(const tw_device *device, bool *must_leave);
    void (*leave)(const tw_device *device);

    /* Once for each distinct kernel. `binary` lasts until `unload`, but `launch` may not. */
    tw_status (*load)(const tw_device *device, const tw_launch *launch, const tw_binary *binary, void **code);
    void (*unload)(const tw_device *device, void *code);

    /* Once for each plan that uses the kernel: does whatever would otherwise slow its first launch. */
    tw_status (*prepare)(const tw_device *device, const tw_launch *launch, void *code);

    tw_map_encoder encode_map; /* its first argument is the tw_device */
    tw_status (*launch)(const tw_device *device, const tw_dispatch *dispatch);

    tw_status (*allocate)(const tw_device *device, size_t bytes, void **memory);
    tw_status (*free)(const tw_device *device, void *memory);
    tw_status (*copy)(const tw_device *device, void *to, const void *from, size_t bytes);
    tw_status (*synchronize)(const tw_device *device, void *stream);
    tw_status (*time)(const tw_device *device, tw_queue_function queue, void *context, int repeats, double *seconds);

    /* A back end that has it verifies its kernels at their first use (schema/first_use.h). It calls `work`, which may
     * allocate, copy and wait even while the thread captures a graph. The device has not been entered. */
    void (*run_aside)(void (*work)(void *context), void *context);
} tw_backend;

/* A device's packs are of this kind. */
typedef struct tw_loaded_pack {
    tw_pack pack;
    tw_arena arena; /* which holds this too */
} tw_loaded_pack;

struct tw_device {
    const tw_backend *backend;
    const tw_compiler *compiler; /* NULL for the CPU, which runs no kernels */
    char name[48];               /* the one spelling of all that mean this device: "cuda:0" */
    char model[96];
    tw_target target;          /* of the CPU's, only `name`, `sms` and `cache_bytes` are set */
    int64_t memory_bytes;      /* default: the host's */
    char processor[16];        /* room for `target.processor`, where it is not a row's */
    const char *kin_processor; /* an earlier one whose binaries run here too, or NULL */
    bool is_forced;            /* its name gave the tier */
    int ordinal;
    void *state;

    bool is_private;            /* from tw_device_create */
    tw_device_options settings; /* zero unless it is private */
    tw_arena arena;             /* holds their paths */
    const tw_pack *_Atomic packs;
    struct tw_device *next;
};

/* device.c lists them all. */
extern const tw_backend tw_cpu_backend, tw_cuda_backend, tw_hip_backend, tw_offline_backend, tw_sim_backend;

/* The device's target as it stands now. */
tw_target tw_device_target(const tw_device *device);

/* Reads a field of a name that is a small number. Returns what follows its colon, or "", or NULL if it is no number. */
const char *tw_parse_count(const char *text, int *count);

/* Reads "ARCH[:SMS]": sets the device's target to that row, and then `sms` if the text has it. */
tw_status tw_parse_profile(const char *text, tw_device *device, int *sms);

/* What tw_cpu_use_threads takes for the device. */
static inline const tw_device_options *tw_device_threads(const tw_device *device) {
    return device->is_private ? &device->settings : NULL;
}

/* Frees a device that has no kernels, and is in no list. */
void tw_device_discard(tw_device *device);

/* Passes on the line that reproduces a plan, if anyone wants it. `instance` may be NULL. */
void tw_device_log(const tw_device *device, const char *command, const char *instance, tw_arena *arena);

/* Brackets calls to the backend. */
tw_status tw_device_enter(const tw_device *device, bool *must_leave);
void tw_device_leave(const tw_device *device, bool must_leave);

#endif
