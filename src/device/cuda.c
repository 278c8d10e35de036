/* NVIDIA GPUs: "cuda[:N[:ARCH]]". ARCH forces that row's tier, compiled for the GPU that is there. */
#include "core/integer.h"
#include "core/memory.h"
#include "device/cuda_driver.h"
#include "device/device.h"
#include "jit/nvrtc.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_GPUS = 64 };

/* ---- Opening ---- */

static int count_gpus(void) {
    int count = 0;
    return tw_cuda_open() == TW_OK && TW_CUDA(cuDeviceGetCount, &count) == TW_OK ? (int)tw_min(count, MOST_GPUS) : 0;
}

static int capability_of(const tw_target *row) { return (int)strtol(row->name + strlen("sm"), NULL, 10); }

/* A GPU with no row of its own takes that of the nearest earlier one but Hopper, less what it may not have: of its own
 * family, tcgen05's int8; and of another, all but the portable tier. */
static tw_target own_target(int capability) {
    tw_target target = {0}, portable;
    for (int row = capability; !target.name; row--) {
        char name[16];
        snprintf(name, sizeof name, "sm%d", row);
        if (tw_target_find(name, &target) == TW_OK && row != capability && tw_has(&target, TW_HAS_WGMMA))
            target.name = NULL;
    }
    if (capability_of(&target) != capability) target.capabilities &= ~(unsigned)TW_HAS_TCGEN05_I8;
    if (capability_of(&target) / 10 != capability / 10 && tw_target_find("sm80", &portable) == TW_OK)
        target.family = portable.family, target.capabilities = portable.capabilities;
    return target;
}

/* A forced tier goes without the unproven capabilities that the GPU lacks, as it does on its own GPU before a check. */
static tw_status choose_target(tw_device *device, int capability, const char *forced) {
    if (capability < 80)
        return tw_fail(TW_UNSUPPORTED, "%s has compute capability %d.%d; 8.0 or later is needed", device->model,
                       capability / 10, capability % 10);
    const tw_target own = own_target(capability);
    tw_target *target = &device->target;
    *target = own;
    if (*forced && strcmp(forced, own.name) != 0) {
        TW_TRY(tw_target_find(forced, target));
        target->capabilities &= own.capabilities | ~target->unproven;
        if (tw_is_amd(target) || !tw_has(&own, target->capabilities))
            return tw_fail(TW_UNSUPPORTED, "%s cannot run code for %s", device->model, forced);
        target->clock_hz = own.clock_hz;
        target->matrix_flops_per_clock = own.matrix_flops_per_clock / (tw_has(&own, TW_HAS_WGMMA) ? 1.5 : 1);
        target->f32_products_per_clock = own.f32_products_per_clock;
        target->f64_products_per_clock = own.f64_products_per_clock;
    }
    target->unproven &= target->capabilities;
    if (tw_has(target, TW_HAS_WGMMA)) return TW_OK;
    if (capability_of(target) / 10 == capability / 10) device->kin_processor = target->processor;
    snprintf(device->processor, sizeof device->processor, "sm_%d", capability);
    target->processor = device->processor;
    return TW_OK;
}

static tw_status describe_gpu(tw_device *device, const char *forced) {
    int major = 0, minor = 0, sms = 0, shared_bytes = 0, cache_bytes = 0, memory_kilohertz = 0, bus_bits = 0;
    const struct {
        int *value;
        unsigned attribute;
    } queries[] = {
        {&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
        {&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
        {&sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
        {&shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
        {&cache_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
        {&memory_kilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
        {&bus_bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
    };
    for (int i = 0; i < TW_COUNT(queries); i++)
        TW_TRY(TW_CUDA(cuDeviceGetAttribute, queries[i].value, queries[i].attribute, device->ordinal));
    size_t memory_bytes = 0;
    TW_TRY(TW_CUDA(cuDeviceTotalMem_v2, &memory_bytes, device->ordinal));
    TW_TRY(TW_CUDA(cuDeviceGetName, device->model, sizeof device->model, device->ordinal));
    TW_TRY(choose_target(device, 10 * major + minor, forced));

    /* The row's clock stays: the driver reports a peak that matrix work does not sustain. */
    tw_target *target = &device->target;
    target->sms = sms;
    target->shared_bytes = (int)tw_min(target->shared_bytes, shared_bytes);
    target->cache_bytes = cache_bytes;
    if (memory_kilohertz && bus_bits) target->memory_bytes_per_second = 2e3 * memory_kilohertz * bus_bits / 8;
    device->memory_bytes = (int64_t)memory_bytes;
    return TW_OK;
}

static tw_status open_gpu(const char *rest, tw_device *device) {
    int index = 0;
    const char *forced = *rest ? tw_parse_count(rest, &index) : "";
    if (!forced) return tw_fail(TW_INVALID_ARGUMENT, "device \"cuda:%s\" is not of the form cuda[:N[:ARCH]]", rest);
    TW_TRY(tw_cuda_open());
    int count = count_gpus();
    if (index >= count) return tw_fail(TW_NO_DEVICE, "there is no cuda:%d: the driver has %d device(s)", index, count);
    TW_TRY(TW_CUDA(cuDeviceGet, &device->ordinal, index));
    TW_TRY(describe_gpu(device, forced));
    static _Atomic(CUcontext) primary_contexts[MOST_GPUS];
    device->state = (void *)&primary_contexts[index];
    device->compiler = &tw_nvrtc;
    device->is_forced = *forced;
    snprintf(device->name, sizeof device->name, "cuda:%d%s%s", index, *forced ? ":" : "", forced);
    return TW_OK;
}

/* ---- Contexts: the caller's if it is on this GPU, else the GPU's primary one, which is then held for good ---- */

static tw_status enter(const tw_device *device, bool *must_leave) {
    CUcontext context = NULL;
    CUdevice current = -1;
    TW_TRY(TW_CUDA(cuCtxGetCurrent, &context));
    if (context) TW_TRY(TW_CUDA(cuCtxGetDevice, &current));
    if (current == device->ordinal) return TW_OK;
    _Atomic(CUcontext) *primary = device->state;
    context = *primary;
    if (!context) {
        TW_TRY(TW_CUDA(cuDevicePrimaryCtxRetain, &context, device->ordinal));
        *primary = context;
    }
    TW_TRY(TW_CUDA(cuCtxPushCurrent_v2, context));
    *must_leave = true;
    return TW_OK;
}

static void leave(const tw_device *device) {
    (void)device;
    CUcontext context = NULL;
    tw_cuda.cuCtxPopCurrent_v2(&context);
}

/* ---- Kernels. A library belongs to no context, so one load serves all of the caller's. ---- */

typedef struct loaded_library {
    CUlibrary library;
    CUkernel kernel;
} loaded_library;

static tw_status find_kernel(const tw_device *device, const char *name, loaded_library *loaded) {
    CUfunction function = NULL;
    int static_bytes = 0;
    TW_TRY(TW_CUDA(cuLibraryGetKernel, &loaded->kernel, loaded->library, name));
    TW_TRY(TW_CUDA(cuKernelGetFunction, &function, loaded->kernel));
    TW_TRY(TW_CUDA(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function));
    return TW_CUDA(cuKernelSetAttribute, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                   device->target.shared_bytes - static_bytes, loaded->kernel, device->ordinal);
}

static void unload(const tw_device *device, void *code) {
    (void)device;
    loaded_library *loaded = code;
    tw_cuda.cuCtxSynchronize(); /* the work of a destroyed plan may still be queued */
    tw_cuda.cuLibraryUnload(loaded->library);
    tw_host_free(loaded);
}

static tw_status load(const tw_device *device, const tw_launch *launch, const tw_binary *binary, void **code) {
    loaded_library loaded = {0};
    TW_TRY(TW_CUDA(cuLibraryLoadData, &loaded.library, binary->bytes, NULL, NULL, 0, NULL, NULL, 0));
    tw_status status = find_kernel(device, launch->name, &loaded);
    *code = status == TW_OK ? tw_host_allocate(sizeof loaded) : NULL;
    if (*code) {
        memcpy(*code, &loaded, sizeof loaded);
        return TW_OK;
    }
    tw_cuda.cuLibraryUnload(loaded.library);
    return status != TW_OK ? status : tw_fail(TW_OUT_OF_MEMORY, "out of host memory");
}

/* Asking for the function brings the code into the current context, which the first launch would otherwise wait for. */
static tw_status prepare(const tw_device *device, const tw_launch *launch, void *code) {
    (void)device, (void)launch;
    CUfunction function = NULL;
    return TW_CUDA(cuKernelGetFunction, &function, ((const loaded_library *)code)->kernel);
}

/* Where a stream's capture has got to. */
typedef struct capture_point {
    bool is_capturing;
    uint64_t capture;
    CUgraphNode node; /* NULL unless the next one will follow exactly one */
} capture_point;

static capture_point capture_point_of(CUstream stream) {
    capture_point point = {0};
    unsigned status = 0;
    const CUgraphNode *nodes = NULL;
    size_t count = 0;
    if (tw_cuda.cuStreamGetCaptureInfo_v2(stream, &status, &point.capture, NULL, &nodes, &count)) return point;
    point.is_capturing = status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    point.node = point.is_capturing && count == 1 ? nodes[0] : NULL;
    return point;
}

/* In a graph, a dependent launch gains about a microsecond behind a kernel that admits it early, as ours do, and loses
 * half of one behind any other. Outside a capture there is no telling which came before. */
static tw_status launch_kernel(const tw_device *device, const tw_dispatch *dispatch) {
    static _Thread_local capture_point ours; /* after this thread's last kernel that admits a successor */
    const tw_launch *launch = dispatch->launch;
    bool may_overlap = launch->overlaps_predecessor && tw_has(&device->target, TW_HAS_DEPENDENT_LAUNCH);
    capture_point before = may_overlap ? capture_point_of(dispatch->stream) : (capture_point){0};
    bool follows_ours = before.node && before.node == ours.node && before.capture == ours.capture;
    tw_cuda_attribute attributes[2];
    unsigned count = 0;
    if (launch->cluster > 1)
        attributes[count++] = (tw_cuda_attribute){CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {launch->cluster, 1, 1}};
    if (may_overlap && (follows_ours || !before.is_capturing))
        attributes[count++] = (tw_cuda_attribute){CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    tw_cuda_launch configuration = {.grid = {(unsigned)dispatch->blocks, 1, 1},
                                    .block = {launch->threads, 1, 1},
                                    .shared_bytes = launch->shared_bytes,
                                    .stream = dispatch->stream,
                                    .attributes = attributes,
                                    .attribute_count = count};
    void *parameters[] = {dispatch->arguments};
    TW_TRY(
        TW_CUDA(cuLaunchKernelEx, &configuration, ((const loaded_library *)dispatch->code)->kernel, parameters, NULL));
    if (before.is_capturing) ours = capture_point_of(dispatch->stream);
    return TW_OK;
}

/* ---- Tensor maps ---- */

/* For a tensor that spans under 128 KiB, drivers up to 13.1 set a bit that must be clear. CUTLASS clears it too. */
static void mend_small_tensor(const tw_map_layout *layout, void *map) {
    int64_t span = layout->extents[0] * layout->element_bytes;
    for (int axis = 1; axis < layout->rank; axis++) span += (layout->extents[axis] - 1) * layout->stride_bytes[axis];
    if (tw_cuda.version <= 13010 && span < 131072) ((uint64_t *)map)[1] &= ~(UINT64_C(1) << 21);
}

static tw_status encode_map(const void *device, const tw_map_layout *layout, void *map) {
    (void)device;
    static const unsigned types[] = {[1] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
                                     [2] = CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                     [4] = CU_TENSOR_MAP_DATA_TYPE_UINT32,
                                     [8] = CU_TENSOR_MAP_DATA_TYPE_UINT64};
    static const unsigned swizzles[] = {[0] = CU_TENSOR_MAP_SWIZZLE_NONE,
                                        [1] = CU_TENSOR_MAP_SWIZZLE_32B,
                                        [2] = CU_TENSOR_MAP_SWIZZLE_64B,
                                        [4] = CU_TENSOR_MAP_SWIZZLE_128B};
    unsigned type = layout->rounds_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : types[layout->element_bytes];
    unsigned swizzle = swizzles[layout->swizzle_bytes / 32];
    uint64_t extents[TW_MAP_RANK], strides[TW_MAP_RANK];
    uint32_t box[TW_MAP_RANK], steps[TW_MAP_RANK];
    for (int axis = 0; axis < TW_MAP_RANK; axis++) {
        extents[axis] = (uint64_t)layout->extents[axis];
        strides[axis] = (uint64_t)layout->stride_bytes[axis];
        box[axis] = (uint32_t)layout->box[axis];
        steps[axis] = (uint32_t)tw_max(layout->steps[axis], 1);
    }
    TW_TRY(layout->is_im2col ? TW_CUDA(cuTensorMapEncodeIm2col, map, type, layout->rank, layout->base, extents,
                                       strides + 1, layout->lower_corner, layout->upper_corner, box[0], box[1], steps,
                                       CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                       CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
                             : TW_CUDA(cuTensorMapEncodeTiled, map, type, layout->rank, layout->base, extents,
                                       strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                       CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    mend_small_tensor(layout, map);
    return TW_OK;
}

/* ---- Memory ---- */

static tw_status allocate(const tw_device *device, size_t bytes, void **memory) {
    (void)device;
    CUdeviceptr address = 0;
    TW_TRY(TW_CUDA(cuMemAlloc_v2, &address, bytes));
    memcpy((void *)memory, &address, sizeof *memory);
    return TW_OK;
}

static tw_status free_memory(const tw_device *device, void *memory) {
    (void)device;
    return TW_CUDA(cuMemFree_v2, (uintptr_t)memory);
}

static tw_status synchronize(const tw_device *device, void *stream) {
    (void)device;
    return TW_CUDA(cuStreamSynchronize, stream);
}

static tw_status copy(const tw_device *device, void *to, const void *from, size_t bytes) {
    TW_TRY(TW_CUDA(cuMemcpy, (uintptr_t)to, (uintptr_t)from, bytes));
    return synchronize(device, NULL); /* a copy from pageable memory returns once it is staged */
}

/* ---- Timing: the two events are nodes of the graph, so the time that it takes to launch is left out ---- */

typedef struct timed_graph {
    CUstream stream;
    CUevent start, end;
    CUgraph graph;
    CUgraphExec executable;
} timed_graph;

static tw_status queue_between_events(const timed_graph *timed, tw_queue_function queue, void *context) {
    TW_TRY(TW_CUDA(cuEventRecordWithFlags, timed->start, timed->stream, CU_EVENT_RECORD_EXTERNAL));
    TW_TRY(queue(context, timed->stream));
    return TW_CUDA(cuEventRecordWithFlags, timed->end, timed->stream, CU_EVENT_RECORD_EXTERNAL);
}

static tw_status capture(timed_graph *timed, tw_queue_function queue, void *context) {
    TW_TRY(TW_CUDA(cuStreamSynchronize, NULL));
    TW_TRY(TW_CUDA(cuStreamCreate, &timed->stream, CU_STREAM_NON_BLOCKING));
    TW_TRY(TW_CUDA(cuEventCreate, &timed->start, 0));
    TW_TRY(TW_CUDA(cuEventCreate, &timed->end, 0));
    TW_TRY(TW_CUDA(cuStreamBeginCapture_v2, timed->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    tw_status queued = queue_between_events(timed, queue, context);
    CUresult ended = tw_cuda.cuStreamEndCapture(timed->stream, &timed->graph);
    TW_TRY(queued);
    TW_TRY(tw_cuda_check("cuStreamEndCapture", ended));
    return TW_CUDA(cuGraphInstantiateWithFlags, &timed->executable, timed->graph, 0);
}

static tw_status replay(const timed_graph *timed, double *seconds) {
    float milliseconds = 0;
    TW_TRY(TW_CUDA(cuGraphLaunch, timed->executable, timed->stream));
    TW_TRY(TW_CUDA(cuStreamSynchronize, timed->stream));
    TW_TRY(TW_CUDA(cuEventElapsedTime, &milliseconds, timed->start, timed->end));
    *seconds = 1e-3 * milliseconds;
    return TW_OK;
}

static tw_status time_graph(const tw_device *device, tw_queue_function queue, void *context, int repeats,
                            double *seconds) {
    (void)device;
    timed_graph timed = {0};
    double warm_up = 0;
    tw_status status = capture(&timed, queue, context);
    if (status == TW_OK) status = replay(&timed, &warm_up);
    for (int i = 0; status == TW_OK && i < repeats; i++) status = replay(&timed, &seconds[i]);
    if (timed.executable) tw_cuda.cuGraphExecDestroy(timed.executable);
    if (timed.graph) tw_cuda.cuGraphDestroy(timed.graph);
    if (timed.end) tw_cuda.cuEventDestroy_v2(timed.end);
    if (timed.start) tw_cuda.cuEventDestroy_v2(timed.start);
    if (timed.stream) tw_cuda.cuStreamDestroy_v2(timed.stream);
    return status;
}

const tw_backend tw_cuda_backend = {
    .name = "cuda",
    .count = count_gpus,
    .open = open_gpu,
    .enter = enter,
    .leave = leave,
    .load = load,
    .unload = unload,
    .prepare = prepare,
    .encode_map = encode_map,
    .launch = launch_kernel,
    .allocate = allocate,
    .free = free_memory,
    .copy = copy,
    .synchronize = synchronize,
    .time = time_graph,
};
