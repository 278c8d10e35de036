#include "mock/nvidia.h"

#include "jit/nvrtc.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>

/* The definitions below must match Tilewave's declarations, which test_vendor_headers.c holds against the real ones. */
#define DECLARE(name, result, parameters) TW_API result name parameters;
TW_CUDA_FUNCTIONS(DECLARE)
TW_NVRTC_FUNCTIONS(DECLARE)

enum { INVALID_VALUE = 1, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500, UNKNOWN = 999 };
enum { SHARED_BYTES = 232448, DEFAULT_SHARED_BYTES = 48 * 1024, MOST_CAPTURED = 64 };

mock_nvidia mock = {.capabilities = {90, 90, 87, 75}, .driver_version = 13000, .nvrtc_version = 1206};
_Thread_local mock_launch mock_last_launch;
_Thread_local mock_map mock_last_map;
_Thread_local char mock_last_architecture[32];

static _Thread_local mock_context *contexts[8];
static _Thread_local int depth;

#define REQUIRE(condition, error) \
    if (!(condition)) return (error)
#define MAY_FAIL() REQUIRE(!mock.failing || strcmp(mock.failing, __func__) != 0, UNKNOWN)
#define IN_CONTEXT() \
    MAY_FAIL(); \
    REQUIRE(depth > 0, INVALID_CONTEXT)

static CUresult create(void **object, size_t bytes) {
    *object = calloc(1, bytes);
    mock.objects++;
    return 0;
}

static CUresult destroy(void *object) {
    free(object);
    mock.objects--;
    return 0;
}

/* ---- Devices and contexts ---- */

CUresult cuInit(unsigned flags) {
    MAY_FAIL();
    return flags ? INVALID_VALUE : 0;
}

CUresult cuDriverGetVersion(int *version) { return *version = mock.driver_version, 0; }
CUresult cuGetErrorName(CUresult error, const char **name) { return *name = error ? "CUDA_ERROR_MOCK" : "", 0; }
CUresult cuGetErrorString(CUresult error, const char **text) { return *text = error ? "the mock refuses" : "", 0; }
CUresult cuDeviceGetCount(int *count) { return *count = MOCK_GPUS, 0; }
CUresult cuDeviceGet(CUdevice *gpu, int index) { return *gpu = index, index < MOCK_GPUS ? 0 : INVALID_VALUE; }
CUresult cuDeviceGetName(char *name, int size, CUdevice gpu) { return snprintf(name, size, "Mock %d", gpu), 0; }
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice gpu) { return *bytes = (size_t)(1 + gpu) << 30, 0; }

CUresult cuDeviceGetAttribute(int *value, unsigned attribute, CUdevice gpu) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = mock.capabilities[gpu] / 10, 0;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = mock.capabilities[gpu] % 10, 0;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 114, 0;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return *value = SHARED_BYTES, 0;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return *value = 50 << 20, 0;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return *value = 1500000, 0;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return *value = 5120, 0;
    default: return INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice gpu) {
    static mock_context primary[MOCK_GPUS] = {{0}, {1}, {2}, {3}};
    MAY_FAIL();
    return *context = &primary[gpu], 0;
}

CUresult cuCtxGetCurrent(CUcontext *context) { return *context = depth ? contexts[depth - 1] : NULL, 0; }
CUresult cuCtxGetDevice(CUdevice *gpu) { return depth ? *gpu = contexts[depth - 1]->gpu, 0 : INVALID_CONTEXT; }
CUresult cuCtxPushCurrent_v2(CUcontext context) { return contexts[depth++] = context, 0; }
CUresult cuCtxPopCurrent_v2(CUcontext *context) { return depth ? *context = contexts[--depth], 0 : INVALID_CONTEXT; }
CUresult cuCtxSynchronize(void) { return depth ? 0 : INVALID_CONTEXT; }

/* ---- Kernels, streams and graphs. A library is its own kernel and function, and a graph its own executable. ---- */

typedef struct library {
    const char *image;
    char name[64];
    int shared_limits[MOCK_GPUS];
} library;

typedef struct graph {
    uint64_t number;
    CUgraphNode last_node;
    int launch_count;
    const library *kernels[MOST_CAPTURED];
} graph;

typedef struct stream {
    graph *capture;
} stream;

CUresult cuLibraryLoadData(CUlibrary *result, const void *image, unsigned *options, void **values, unsigned count,
                           unsigned *library_options, void **library_values, unsigned library_count) {
    MAY_FAIL();
    REQUIRE(!options && !values && !count && !library_options && !library_values && !library_count, INVALID_VALUE);
    REQUIRE(!atomic_exchange(&mock.refuses_next_load, false), INVALID_IMAGE);
    library *loaded = calloc(1, sizeof *loaded);
    loaded->image = image;
    mock.libraries++;
    return *result = loaded, 0;
}

CUresult cuLibraryUnload(CUlibrary loaded) {
    mock.libraries--;
    free(loaded);
    return 0;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary handle, const char *name) {
    MAY_FAIL();
    library *loaded = handle;
    snprintf(loaded->name, sizeof loaded->name, "%s", name);
    return *kernel = loaded, *loaded->image ? 0 : NOT_FOUND;
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    IN_CONTEXT();
    return *function = kernel, 0;
}

CUresult cuFuncGetAttribute(int *value, unsigned attribute, CUfunction function) {
    IN_CONTEXT();
    REQUIRE(function && attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, INVALID_VALUE);
    return *value = 0, 0;
}

CUresult cuKernelSetAttribute(unsigned attribute, int value, CUkernel kernel, CUdevice gpu) {
    MAY_FAIL();
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= SHARED_BYTES, INVALID_VALUE);
    return ((library *)kernel)->shared_limits[gpu] = value, 0;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    IN_CONTEXT();
    const library *kernel = function;
    const mock_context *context = contexts[depth - 1];
    mock_launch launch = {context->gpu,   context, config->grid[0], config->block[0], config->shared_bytes, 1, 0,
                          config->stream, ""};
    memcpy(launch.name, kernel->name, sizeof launch.name);
    for (unsigned i = 0; i < config->attribute_count; i++) {
        const tw_cuda_attribute *attribute = &config->attributes[i];
        bool is_cluster = attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        REQUIRE(is_cluster ? attribute->values[1] == 1 && attribute->values[2] == 1
                           : attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                INVALID_VALUE);
        *(is_cluster ? &launch.cluster : &launch.overlaps) = attribute->values[0];
    }
    REQUIRE(parameters && parameters[0] && !extra, INVALID_VALUE);
    REQUIRE(config->grid[1] * config->grid[2] * config->block[1] * config->block[2] == 1, INVALID_VALUE);
    REQUIRE(launch.blocks && launch.blocks % launch.cluster == 0 && launch.threads - 1 < 1024, INVALID_VALUE);
    REQUIRE(launch.shared_bytes <= DEFAULT_SHARED_BYTES ||
                (int)launch.shared_bytes <= kernel->shared_limits[launch.gpu],
            INVALID_VALUE);
    mock_last_launch = launch;
    graph *capture = config->stream ? ((stream *)config->stream)->capture : NULL;
    if (capture) {
        capture->last_node = (void *)&capture->kernels[capture->launch_count];
        capture->kernels[capture->launch_count++] = kernel;
    } else {
        mock.launches++;
    }
    return 0;
}

CUresult cuStreamCreate(CUstream *result, unsigned flags) {
    IN_CONTEXT();
    return flags <= CU_STREAM_NON_BLOCKING ? create(result, sizeof(stream)) : INVALID_VALUE;
}

CUresult cuStreamSynchronize(CUstream handle) {
    IN_CONTEXT();
    return handle && ((stream *)handle)->capture ? INVALID_VALUE : 0;
}

CUresult cuStreamBeginCapture_v2(CUstream handle, unsigned mode) {
    IN_CONTEXT();
    REQUIRE(handle && mode <= 2, INVALID_VALUE);
    static _Atomic uint64_t captures;
    create((void **)&((stream *)handle)->capture, sizeof(graph));
    return ((stream *)handle)->capture->number = ++captures, 0;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream handle, unsigned *status, uint64_t *number, CUgraph *captured,
                                   const CUgraphNode **nodes, size_t *count) {
    IN_CONTEXT();
    REQUIRE(!captured, INVALID_VALUE);
    const graph *capture = handle ? ((stream *)handle)->capture : NULL;
    *status = capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : 0;
    if (capture) *number = capture->number, *nodes = &capture->last_node, *count = capture->last_node != NULL;
    return 0;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *result) {
    *result = ((stream *)handle)->capture;
    ((stream *)handle)->capture = NULL;
    return *result ? 0 : INVALID_VALUE;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *result, CUgraph captured, unsigned long long flags) {
    IN_CONTEXT();
    REQUIRE(!flags, INVALID_VALUE);
    create(result, sizeof(graph));
    return memcpy(*result, captured, sizeof(graph)), 0;
}

/* Reading each kernel lets a memory checker catch one that was unloaded. */
CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    IN_CONTEXT();
    (void)handle;
    const graph *captured = executable;
    for (int i = 0; i < captured->launch_count; i++) mock.launches += *captured->kernels[i]->image != '\0';
    return 0;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    IN_CONTEXT();
    return flags ? INVALID_VALUE : create(event, sizeof(bool));
}

/* Without the flag, a captured event only orders work, and has no time. */
CUresult cuEventRecordWithFlags(CUevent event, CUstream handle, unsigned flags) {
    IN_CONTEXT();
    graph *capture = ((stream *)handle)->capture;
    if (capture && flags == CU_EVENT_RECORD_EXTERNAL) capture->last_node = event;
    return *(bool *)event = (flags == CU_EVENT_RECORD_EXTERNAL) == (capture != NULL), 0;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    IN_CONTEXT();
    return *milliseconds = 0.25f, *(bool *)start && *(bool *)end ? 0 : INVALID_VALUE;
}

CUresult cuStreamDestroy_v2(CUstream handle) { return destroy(handle); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy(executable); }
CUresult cuGraphDestroy(CUgraph captured) { return destroy(captured); }
CUresult cuEventDestroy_v2(CUevent event) { return destroy(event); }

/* ---- Memory ---- */

static void *to_pointer(CUdeviceptr address) { return (void *)(uintptr_t)address; }

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    IN_CONTEXT();
    REQUIRE(bytes, INVALID_VALUE);
    REQUIRE(bytes < 1 << 29, CUDA_ERROR_OUT_OF_MEMORY);
    mock.objects++;
    return *address = (uintptr_t)aligned_alloc(256, (bytes + 255) / 256 * 256), 0;
}

CUresult cuMemFree_v2(CUdeviceptr address) { return depth ? destroy(to_pointer(address)) : INVALID_CONTEXT; }

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    IN_CONTEXT();
    return memcpy(to_pointer(to), to_pointer(from), bytes), 0;
}

/* ---- Tensor maps, by the rules in cuda.h. An encoded map is all ones. ---- */

static CUresult encode(void *map, mock_map *seen, const uint64_t *extents, const uint64_t *strides,
                       const uint32_t *steps) {
    static const unsigned element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4};
    REQUIRE((uintptr_t)map % 64 == 0 && (uintptr_t)seen->base % 16 == 0 && seen->type < TW_COUNT(element_bytes),
            INVALID_VALUE);
    for (unsigned i = 0; i < seen->rank; i++) {
        REQUIRE(extents[i] - 1 < UINT64_C(1) << 32 && steps[i] - 1 < 8, INVALID_VALUE);
        REQUIRE(i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] < UINT64_C(1) << 40), INVALID_VALUE);
        seen->extents[i] = extents[i];
        seen->steps[i] = steps[i];
        if (i) seen->strides[i - 1] = strides[i - 1];
    }
    unsigned line_bytes = seen->box[0] * element_bytes[seen->type];
    REQUIRE(line_bytes % 16 == 0 && (!seen->swizzle || line_bytes <= 16u << seen->swizzle), INVALID_VALUE);
    mock_last_map = *seen;
    return memset(map, 0xff, 128), 0;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, unsigned type, uint32_t rank, void *base, const uint64_t *extents,
                                const uint64_t *strides, const uint32_t *box, const uint32_t *steps,
                                unsigned interleave, unsigned swizzle, unsigned promotion, unsigned fill) {
    IN_CONTEXT();
    REQUIRE(rank - 1 < 5 && !interleave && !fill, INVALID_VALUE);
    mock_map seen = {type, rank, swizzle, promotion, .base = base};
    for (unsigned i = 0; i < rank; i++) {
        REQUIRE(box[i] - 1 < 256, INVALID_VALUE);
        seen.box[i] = box[i];
    }
    return encode(map, &seen, extents, strides, steps);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, unsigned type, uint32_t rank, void *base, const uint64_t *extents,
                                 const uint64_t *strides, const int *lower, const int *upper, uint32_t channels,
                                 uint32_t pixels, const uint32_t *steps, unsigned interleave, unsigned swizzle,
                                 unsigned promotion, unsigned fill) {
    IN_CONTEXT();
    REQUIRE(rank - 3 < 3 && !interleave && !fill && channels - 1 < 256 && pixels - 1 < 1024, INVALID_VALUE);
    mock_map seen = {type, rank, swizzle, promotion, base, .box = {channels, pixels}};
    int limit = (int[]){32768, 128, 16}[rank - 3];
    for (unsigned i = 0; i + 2 < rank; i++) {
        REQUIRE(lower[i] >= -limit && lower[i] < limit && upper[i] >= -limit && upper[i] < limit, INVALID_VALUE);
        REQUIRE((int64_t)extents[i + 1] + upper[i] > lower[i], INVALID_VALUE);
        seen.lower[i] = lower[i];
        seen.upper[i] = upper[i];
    }
    return encode(map, &seen, extents, strides, steps);
}

/* ---- NVRTC. A source with "#error" in it fails, and one with "slow" takes 0.1 s. ---- */

struct nvrtc_program {
    const char *source, *log;
};

nvrtcResult nvrtcVersion(int *major, int *minor) {
    return *major = mock.nvrtc_version / 100, *minor = mock.nvrtc_version % 100, 0;
}

static const int architectures[] = {75, 80, 86, 87, 89, 90, 100, 120};
nvrtcResult nvrtcGetNumSupportedArchs(int *count) { return *count = TW_COUNT(architectures), 0; }
nvrtcResult nvrtcGetSupportedArchs(int *known) { return memcpy(known, architectures, sizeof architectures), 0; }

const char *nvrtcGetErrorString(nvrtcResult result) { return result ? "NVRTC_ERROR_MOCK" : ""; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name, int count,
                               const char *const *texts, const char *const *names) {
    REQUIRE(name && count > 0 && texts[count - 1] && names[count - 1], INVALID_VALUE);
    create((void **)program, sizeof **program);
    return (*program)->source = source, 0;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
    program->log = "an option is unknown to this version";
    for (int i = 0; i < count; i++) {
        REQUIRE(strcmp(options[i], "--no-cache") != 0, INVALID_VALUE);
        sscanf(options[i], "-arch=%31s", mock_last_architecture);
    }
    program->log = "the source has an #error";
    REQUIRE(!strstr(program->source, "#error"), INVALID_VALUE);
    program->log = "0 bytes stack frame, 0 bytes spill stores\nptxas info : Used 42 registers";
    if (strstr(program->source, "slow")) {
        mock.slow_compiles_begun++;
        thrd_sleep(&(struct timespec){0, 100000000}, NULL);
    }
    mock.compiles++;
    return 0;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) { return *size = strlen(program->log) + 1, 0; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) { return sprintf(log, "%s", program->log), 0; }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *size) { return *size = strlen(program->source) + 1, 0; }
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *ptx) { return sprintf(ptx, "%s", program->source), 0; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) { return nvrtcGetPTX(program, cubin); }

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) {
    REQUIRE(!strstr(mock_last_architecture, "compute"), INVALID_VALUE);
    return nvrtcGetPTXSize(program, size);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) { return (nvrtcResult)destroy(*program); }
