/* The part of AMD's HIP runtime that Tilewave calls. Modules, functions, streams and events are opaque pointers. */
#ifndef TW_DEVICE_HIP_RUNTIME_H
#define TW_DEVICE_HIP_RUNTIME_H

#include <stddef.h>

enum { TW_HIP_OUT_OF_MEMORY = 2, TW_HIP_COPY_ANY_WAY = 4 };

/* hipDeviceProp_tR0600, whose layout the function's name fixes. */
typedef struct tw_hip_properties {
    char name[256];
    char unread_identity[32];
    size_t memory_bytes;
    char unread_limits[92];
    int multiprocessors;
    char unread_features[768];
    char architecture[256];
    char unread_rest[56];
} tw_hip_properties;

/* name, result, parameters */
#define TW_HIP_FUNCTIONS(X) \
    X(hipGetErrorName, const char *, (int)) \
    X(hipGetLastError, int, (void)) \
    X(hipGetDeviceCount, int, (int *)) \
    X(hipGetDevicePropertiesR0600, int, (tw_hip_properties *, int)) \
    X(hipGetDevice, int, (int *)) \
    X(hipSetDevice, int, (int)) \
    X(hipDeviceSynchronize, int, (void)) \
    X(hipModuleLoadData, int, (void **, const void *)) \
    X(hipModuleGetFunction, int, (void **, void *, const char *)) \
    X(hipModuleUnload, int, (void *)) \
    X(hipModuleLaunchKernel, int, \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **)) \
    X(hipMalloc, int, (void **, size_t)) \
    X(hipFree, int, (void *)) \
    X(hipMemcpy, int, (void *, const void *, size_t, int)) \
    X(hipStreamSynchronize, int, (void *)) \
    X(hipEventCreate, int, (void **)) \
    X(hipEventRecord, int, (void *, void *)) \
    X(hipEventElapsedTime, int, (float *, void *, void *)) \
    X(hipEventDestroy, int, (void *))

#endif
