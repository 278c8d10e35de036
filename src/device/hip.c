/* AMD GPUs: "hip[:N]", through the HIP runtime's module API. */
#include "core/integer.h"
#include "core/memory.h"
#include "core/system.h"
#include "device/device.h"
#include "device/hip_runtime.h"
#include "jit/amdgpu.h"

#include <stdio.h>
#include <string.h>

enum { MOST_GPUS = 64 };

/* ---- The runtime ---- */

static struct {
    TW_HIP_FUNCTIONS(TW_FUNCTION_POINTER)
    bool is_open;
} hip;

static tw_status check(const char *function, int result) {
    if (!result) return TW_OK;
    hip.hipGetLastError(); /* else the caller's framework would find it, and take it for its own */
    return tw_fail(result == TW_HIP_OUT_OF_MEMORY ? TW_OUT_OF_MEMORY : TW_DEVICE_ERROR, "%s gave %s (%d)", function,
                   hip.hipGetErrorName(result), result);
}

#define HIP(function, ...) check(#function, hip.function(__VA_ARGS__))

static tw_status bind_runtime(void) {
    void *library = tw_rocm_library(tw_hip_runtime_releases, "TILEWAVE_HIP_RUNTIME");
    if (!library) return tw_fail(TW_NO_DEVICE, "no HIP runtime: %s", tw_last_error());
#define BIND(name, result, parameters) \
    if (!tw_library_function(library, #name, (void *)&hip.name)) \
        return tw_fail(TW_NO_DEVICE, "the HIP runtime has no " #name "; one of ROCm 6 or later is needed");
    TW_HIP_FUNCTIONS(BIND)
    hip.is_open = true;
    return TW_OK;
}

static tw_status find_gpus(int *count) {
    static tw_lock lock = TW_LOCK_INITIALIZER;
    tw_lock_acquire(&lock);
    tw_status status = hip.is_open ? TW_OK : bind_runtime();
    tw_lock_release(&lock);
    TW_TRY(status);
    if (HIP(hipGetDeviceCount, count) != TW_OK)
        return tw_fail(TW_NO_DEVICE, "the HIP runtime finds no AMD GPU: %s", tw_last_error());
    *count = (int)tw_min(*count, MOST_GPUS);
    return TW_OK;
}

/* ---- Opening ---- */

static int count_gpus(void) {
    int count = 0;
    return find_gpus(&count) == TW_OK ? count : 0;
}

/* A code object runs on one processor only, but a card with no row may share the instructions of one that has. */
static tw_status choose_target(tw_device *device, const char *architecture) {
    /* Features follow, as in "gfx942:sramecc+:xnack-". Code that names none runs with any. */
    snprintf(device->processor, sizeof device->processor, "%.*s", (int)strcspn(architecture, ":"), architecture);
    if (!tw_target_for_amd(device->processor, &device->target))
        return tw_fail(TW_UNSUPPORTED, "%s is a %s, for which there are no kernels", device->model, device->processor);
    device->target.processor = device->processor;
    return TW_OK;
}

static tw_status open_gpu(const char *rest, tw_device *device) {
    const char *excess = *rest ? tw_parse_count(rest, &device->ordinal) : "";
    if (!excess || *excess) return tw_fail(TW_INVALID_ARGUMENT, "device \"hip:%s\" is not of the form hip[:N]", rest);
    int count = 0;
    TW_TRY(find_gpus(&count));
    if (device->ordinal >= count)
        return tw_fail(TW_NO_DEVICE, "there is no hip:%d: the runtime has %d device(s)", device->ordinal, count);
    tw_hip_properties properties = {0};
    TW_TRY(HIP(hipGetDevicePropertiesR0600, &properties, device->ordinal));
    snprintf(device->model, sizeof device->model, "%.*s", (int)sizeof device->model - 1, properties.name);
    TW_TRY(choose_target(device, properties.architecture));
    device->target.sms = properties.multiprocessors;
    device->memory_bytes = (int64_t)properties.memory_bytes;
    device->compiler = &tw_amdgpu_compiler;
    snprintf(device->name, sizeof device->name, "hip:%d", device->ordinal);
    return TW_OK;
}

/* ---- The current device is the thread's, and goes back to what it was ---- */

static _Thread_local uint64_t earlier_devices; /* a stack, in base MOST_GPUS: a timed callback may enter again */

static tw_status enter(const tw_device *device, bool *must_leave) {
    int current = 0;
    TW_TRY(HIP(hipGetDevice, &current));
    if (current == device->ordinal) return TW_OK;
    TW_TRY(HIP(hipSetDevice, device->ordinal));
    earlier_devices = earlier_devices * MOST_GPUS + (uint64_t)current;
    *must_leave = true;
    return TW_OK;
}

static void leave(const tw_device *device) {
    (void)device;
    hip.hipSetDevice((int)(earlier_devices % MOST_GPUS));
    earlier_devices /= MOST_GPUS;
}

/* ---- Kernels ---- */

typedef struct loaded_module {
    void *module, *function;
} loaded_module;

static void unload(const tw_device *device, void *code) {
    (void)device;
    loaded_module *loaded = code;
    hip.hipDeviceSynchronize(); /* the work of a destroyed plan may still be queued */
    if (loaded->module) hip.hipModuleUnload(loaded->module);
    tw_host_free(loaded);
}

static tw_status load(const tw_device *device, const tw_launch *launch, const tw_binary *binary, void **code) {
    loaded_module *loaded = tw_host_allocate(sizeof *loaded);
    if (!loaded) return tw_fail(TW_OUT_OF_MEMORY, "out of host memory while loading %s", launch->name);
    tw_status status = HIP(hipModuleLoadData, &loaded->module, binary->bytes);
    if (status == TW_OK) status = HIP(hipModuleGetFunction, &loaded->function, loaded->module, launch->name);
    if (status == TW_OK) *code = loaded;
    if (status != TW_OK) unload(device, loaded);
    return status;
}

/* A kernel's shared memory is static, so the launch asks for none. */
static tw_status launch_kernel(const tw_device *device, const tw_dispatch *dispatch) {
    const tw_launch *launch = dispatch->launch;
    if (dispatch->blocks > UINT32_MAX / (uint32_t)launch->threads)
        return tw_fail(TW_UNSUPPORTED, "kernel %s needs %lld blocks of %d threads, and %s launches under 2^32 threads",
                       launch->name, (long long)dispatch->blocks, launch->threads, device->name);
    void *parameters[] = {dispatch->arguments};
    return HIP(hipModuleLaunchKernel, ((const loaded_module *)dispatch->code)->function, (unsigned)dispatch->blocks, 1,
               1, (unsigned)launch->threads, 1, 1, 0, dispatch->stream, parameters, NULL);
}

/* ---- Memory ---- */

static tw_status allocate(const tw_device *device, size_t bytes, void **memory) {
    (void)device;
    return HIP(hipMalloc, memory, bytes);
}

static tw_status free_memory(const tw_device *device, void *memory) {
    (void)device;
    return HIP(hipFree, memory);
}

static tw_status synchronize(const tw_device *device, void *stream) {
    (void)device;
    return HIP(hipStreamSynchronize, stream);
}

static tw_status copy(const tw_device *device, void *to, const void *from, size_t bytes) {
    TW_TRY(HIP(hipMemcpy, to, from, bytes, TW_HIP_COPY_ANY_WAY));
    return synchronize(device, NULL);
}

/* ---- Timing: between two events on the default stream ---- */

static tw_status time_once(void *start, void *end, tw_queue_function queue, void *context, double *seconds) {
    float milliseconds = 0;
    TW_TRY(HIP(hipEventRecord, start, NULL));
    TW_TRY(queue(context, NULL));
    TW_TRY(HIP(hipEventRecord, end, NULL));
    TW_TRY(HIP(hipStreamSynchronize, NULL));
    TW_TRY(HIP(hipEventElapsedTime, &milliseconds, start, end));
    *seconds = 1e-3 * milliseconds;
    return TW_OK;
}

static tw_status time_events(const tw_device *device, tw_queue_function queue, void *context, int repeats,
                             double *seconds) {
    (void)device;
    void *start = NULL, *end = NULL;
    double warm_up = 0;
    tw_status status = HIP(hipEventCreate, &start);
    if (status == TW_OK) status = HIP(hipEventCreate, &end);
    if (status == TW_OK) status = time_once(start, end, queue, context, &warm_up);
    for (int i = 0; status == TW_OK && i < repeats; i++) status = time_once(start, end, queue, context, &seconds[i]);
    if (end) hip.hipEventDestroy(end);
    if (start) hip.hipEventDestroy(start);
    return status;
}

static void run_aside(void (*work)(void *context), void *context) {
    hipStreamCaptureMode mode = TW_HIP_CAPTURE_RELAXED;
    hip.hipThreadExchangeStreamCaptureMode(&mode);
    work(context);
    hip.hipThreadExchangeStreamCaptureMode(&mode);
}

const tw_backend tw_hip_backend = {
    .name = "hip",
    .count = count_gpus,
    .open = open_gpu,
    .enter = enter,
    .leave = leave,
    .load = load,
    .unload = unload,
    .launch = launch_kernel,
    .allocate = allocate,
    .free = free_memory,
    .copy = copy,
    .synchronize = synchronize,
    .time = time_events,
    .run_aside = run_aside,
};
