/* One library that stands in for both the CUDA driver and NVRTC. It runs nothing, but holds its callers to the
 * documented rules, and records what they ask. Its "binary" is the source. */
#ifndef TESTS_MOCK_NVIDIA_H
#define TESTS_MOCK_NVIDIA_H

#include "device/cuda_driver.h"

enum { MOCK_GPUS = 4 };

typedef struct mock_context {
    int gpu;
} mock_context;

typedef struct mock_launch {
    int gpu;
    const mock_context *context;
    unsigned blocks, threads, shared_bytes, cluster, overlaps;
    void *stream;
    char name[64];
} mock_launch;

/* The arguments of the last tensor map. */
typedef struct mock_map {
    unsigned type, rank, swizzle, promotion;
    void *base;
    uint64_t extents[5], strides[4];
    uint32_t box[5], steps[5];
    int lower[3], upper[3];
} mock_map;

typedef struct mock_nvidia {
    int capabilities[MOCK_GPUS];
    int driver_version, nvrtc_version; /* 13000 for 13.0, and 1206 for 12.6 */
    const char *failing;               /* the function that fails, or NULL */
    _Atomic int slow_compiles_begun;
    _Atomic bool refuses_next_load;
    _Atomic int compiles, launches, libraries, objects; /* the last two: that exist now */
} mock_nvidia;

TW_API extern mock_nvidia mock;
TW_API extern _Thread_local mock_launch mock_last_launch;
TW_API extern _Thread_local mock_map mock_last_map;
TW_API extern _Thread_local char mock_last_architecture[32];

/* Points Tilewave at the mock, and at an empty cache, whose folder it returns. That is removed on exit. */
const char *mock_install(void);

#endif
