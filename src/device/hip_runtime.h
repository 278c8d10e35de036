/* The part of AMD's HIP runtime that Tilewave calls. tests/python/test_hip.py holds it against the real header. */
#ifndef TW_DEVICE_HIP_RUNTIME_H
#define TW_DEVICE_HIP_RUNTIME_H

#include <stddef.h>

enum { TW_HIP_OUT_OF_MEMORY = 2, TW_HIP_COPY_ANY_WAY = 4, TW_HIP_CAPTURE_RELAXED = 2 };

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

#ifndef TW_VENDOR_TYPES
typedef int hipError_t, hipMemcpyKind, hipStreamCaptureMode;
typedef void *hipModule_t, *hipFunction_t, *hipStream_t, *hipEvent_t;
typedef tw_hip_properties hipDeviceProp_tR0600;
#endif

/* name, result, parameters */
#define TW_HIP_FUNCTIONS(X) \
    X(hipGetErrorName, const char *, (hipError_t)) \
    X(hipGetLastError, hipError_t, (void)) \
    X(hipGetDeviceCount, hipError_t, (int *)) \
    X(hipGetDevicePropertiesR0600, hipError_t, (hipDeviceProp_tR0600 *, int)) \
    X(hipGetDevice, hipError_t, (int *)) \
    X(hipSetDevice, hipError_t, (int)) \
    X(hipDeviceSynchronize, hipError_t, (void)) \
    X(hipModuleLoadData, hipError_t, (hipModule_t *, const void *)) \
    X(hipModuleGetFunction, hipError_t, (hipFunction_t *, hipModule_t, const char *)) \
    X(hipModuleUnload, hipError_t, (hipModule_t)) \
    X(hipModuleLaunchKernel, hipError_t, \
      (hipFunction_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, hipStream_t, void **, \
       void **)) \
    X(hipMalloc, hipError_t, (void **, size_t)) \
    X(hipFree, hipError_t, (void *)) \
    X(hipMemcpy, hipError_t, (void *, const void *, size_t, hipMemcpyKind)) \
    X(hipStreamSynchronize, hipError_t, (hipStream_t)) \
    X(hipThreadExchangeStreamCaptureMode, hipError_t, (hipStreamCaptureMode *)) \
    X(hipEventCreate, hipError_t, (hipEvent_t *)) \
    X(hipEventRecord, hipError_t, (hipEvent_t, hipStream_t)) \
    X(hipEventElapsedTime, hipError_t, (float *, hipEvent_t, hipEvent_t)) \
    X(hipEventDestroy, hipError_t, (hipEvent_t))

#endif
