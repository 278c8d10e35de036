#include "mock/hip.h"

#include "device/hip_runtime.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DECLARE(name, result, parameters) __attribute__((visibility("default"))) result name parameters;
TW_HIP_FUNCTIONS(DECLARE)

enum { INVALID_VALUE = 1, INVALID_IMAGE = 200, NOT_FOUND = 500, MOST_BYTES = 1 << 24 };

mock_hip_state mock_hip;

static const struct {
    const char *architecture;
    unsigned machine; /* in the flags of its code objects */
} gpus[MOCK_HIP_GPUS] = {{"gfx942:sramecc+:xnack-", 0x4c}, {"gfx1102", 0x47}, {"gfx700", 0x22}};

static int answer(int error) { return error ? mock_hip.last_error = error : 0; }

const char *hipGetErrorName(int error) {
    return error == TW_HIP_OUT_OF_MEMORY ? "hipErrorOutOfMemory" : "hipErrorMock";
}

int hipGetLastError(void) {
    int error = mock_hip.last_error;
    mock_hip.last_error = 0;
    return error;
}

int hipGetDeviceCount(int *count) { return *count = MOCK_HIP_GPUS, 0; }
int hipGetDevice(int *device) { return *device = mock_hip.current_device, 0; }
int hipSetDevice(int device) { return mock_hip.current_device = device, 0; }
int hipDeviceSynchronize(void) { return 0; }
int hipStreamSynchronize(void *stream) { return (void)stream, 0; }

int hipThreadExchangeStreamCaptureMode(int *mode) {
    int before = mock_hip.capture_mode;
    return mock_hip.capture_mode = *mode, *mode = before, 0;
}

int hipGetDevicePropertiesR0600(tw_hip_properties *properties, int device) {
    *properties = (tw_hip_properties){.name = "Mock Radeon", .memory_bytes = 1 << 30, .multiprocessors = 7};
    snprintf(properties->architecture, sizeof properties->architecture, "%s", gpus[device].architecture);
    return 0;
}

int hipModuleLoadData(void **module, const void *image) {
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    if (header.e_type != ET_DYN || header.e_machine != EM_AMDGPU ||
        (header.e_flags & 0xff) != gpus[mock_hip.current_device].machine)
        return answer(INVALID_IMAGE);
    *module = (void *)image;
    mock_hip.modules++;
    return 0;
}

/* The runtime finds a kernel by its descriptor's symbol. */
int hipModuleGetFunction(void **function, void *module, const char *name) {
    Elf64_Ehdr header;
    memcpy(&header, module, sizeof header);
    char symbol[64];
    size_t length = (size_t)snprintf(symbol, sizeof symbol, "%s.kd", name);
    for (size_t at = 0; at + length < header.e_shoff; at++)
        if (memcmp((const char *)module + at, symbol, length + 1) == 0) return *function = module, 0;
    return answer(NOT_FOUND);
}

int hipModuleUnload(void *module) { return (void)module, mock_hip.modules--, 0; }

int hipModuleLaunchKernel(void *function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **parameters,
                          void **extra) {
    if (!function || grid_y * grid_z * block_y * block_z != 1 || shared_bytes || extra) return answer(INVALID_VALUE);
    mock_hip.launches++;
    mock_hip.launch_device = mock_hip.current_device, mock_hip.launch_capture_mode = mock_hip.capture_mode;
    mock_hip.blocks = blocks, mock_hip.threads = threads, mock_hip.stream = stream;
    memcpy((void *)&mock_hip.first_argument, parameters[0], sizeof mock_hip.first_argument);
    return answer(mock_hip.launch_error);
}

int hipMalloc(void **memory, size_t bytes) {
    *memory = bytes <= MOST_BYTES ? aligned_alloc(256, (bytes + 255) / 256 * 256) : NULL;
    mock_hip.allocations += *memory != NULL;
    return answer(*memory ? 0 : TW_HIP_OUT_OF_MEMORY);
}

int hipFree(void *memory) { return mock_hip.allocations--, free(memory), 0; }

int hipMemcpy(void *to, const void *from, size_t bytes, int kind) {
    memcpy(to, from, bytes);
    return answer(kind == TW_HIP_COPY_ANY_WAY ? 0 : INVALID_VALUE);
}

/* An event holds the count of launches, and each launch takes a millisecond. */
int hipEventCreate(void **event) { return mock_hip.events++, *event = malloc(sizeof(int)), 0; }
int hipEventDestroy(void *event) { return mock_hip.events--, free(event), 0; }
int hipEventRecord(void *event, void *stream) { return (void)stream, *(int *)event = mock_hip.launches, 0; }

int hipEventElapsedTime(float *milliseconds, void *start, void *end) {
    *milliseconds = (float)(*(int *)end - *(int *)start);
    return 0;
}
