/* The part of the CUDA driver that Tilewave calls. tests/c/test_vendor_headers.c holds it against cuda.h. */
#ifndef TW_DEVICE_CUDA_DRIVER_H
#define TW_DEVICE_CUDA_DRIVER_H

#include "core/system.h"

#define TW_CUDA_CONSTANTS(X) \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2) \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
    X(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 36) \
    X(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 37) \
    X(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
    X(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1) \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
    X(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4) \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6) \
    X(CU_STREAM_NON_BLOCKING, 1) \
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1) \
    X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1) \
    X(CU_EVENT_RECORD_EXTERNAL, 1) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT32, 2) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT64, 4) \
    X(CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 11) \
    X(CU_TENSOR_MAP_INTERLEAVE_NONE, 0) \
    X(CU_TENSOR_MAP_SWIZZLE_NONE, 0) \
    X(CU_TENSOR_MAP_SWIZZLE_32B, 1) \
    X(CU_TENSOR_MAP_SWIZZLE_64B, 2) \
    X(CU_TENSOR_MAP_SWIZZLE_128B, 3) \
    X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2) \
    X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

typedef struct tw_cuda_attribute {
    unsigned id;
    _Alignas(8) unsigned values[16];
} tw_cuda_attribute;

typedef struct tw_cuda_launch {
    unsigned grid[3], block[3];
    unsigned shared_bytes;
    void *stream;
    tw_cuda_attribute *attributes;
    unsigned attribute_count;
} tw_cuda_launch;

#ifndef TW_VENDOR_TYPES
#define TW_ENUMERATOR(name, value) name = (value),
enum { TW_CUDA_CONSTANTS(TW_ENUMERATOR) };

typedef unsigned CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef void *CUcontext, *CUlibrary, *CUkernel, *CUfunction, *CUstream, *CUevent, *CUgraph, *CUgraphNode, *CUgraphExec;
typedef void CUtensorMap;
typedef tw_cuda_launch CUlaunchConfig;
#endif

/* symbol, result, parameters. The driver's enums are unsigned. */
#define TW_CUDA_FUNCTIONS(X) \
    X(cuInit, CUresult, (unsigned)) \
    X(cuDriverGetVersion, CUresult, (int *)) \
    X(cuGetErrorName, CUresult, (CUresult, const char **)) \
    X(cuGetErrorString, CUresult, (CUresult, const char **)) \
    X(cuDeviceGetCount, CUresult, (int *)) \
    X(cuDeviceGet, CUresult, (CUdevice *, int)) \
    X(cuDeviceGetName, CUresult, (char *, int, CUdevice)) \
    X(cuDeviceGetAttribute, CUresult, (int *, unsigned, CUdevice)) \
    X(cuDeviceTotalMem_v2, CUresult, (size_t *, CUdevice)) \
    X(cuDevicePrimaryCtxRetain, CUresult, (CUcontext *, CUdevice)) \
    X(cuCtxGetCurrent, CUresult, (CUcontext *)) \
    X(cuCtxGetDevice, CUresult, (CUdevice *)) \
    X(cuCtxPushCurrent_v2, CUresult, (CUcontext)) \
    X(cuCtxPopCurrent_v2, CUresult, (CUcontext *)) \
    X(cuCtxSynchronize, CUresult, (void)) \
    X(cuLibraryLoadData, CUresult, \
      (CUlibrary *, const void *, unsigned *, void **, unsigned, unsigned *, void **, unsigned)) \
    X(cuLibraryGetKernel, CUresult, (CUkernel *, CUlibrary, const char *)) \
    X(cuLibraryUnload, CUresult, (CUlibrary)) \
    X(cuKernelGetFunction, CUresult, (CUfunction *, CUkernel)) \
    X(cuKernelSetAttribute, CUresult, (unsigned, int, CUkernel, CUdevice)) \
    X(cuFuncGetAttribute, CUresult, (int *, unsigned, CUfunction)) \
    X(cuLaunchKernelEx, CUresult, (const CUlaunchConfig *, CUfunction, void **, void **)) \
    X(cuTensorMapEncodeTiled, CUresult, \
      (CUtensorMap *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *, const uint32_t *, \
       const uint32_t *, unsigned, unsigned, unsigned, unsigned)) \
    X(cuTensorMapEncodeIm2col, CUresult, \
      (CUtensorMap *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *, const int *, const int *, \
       uint32_t, uint32_t, const uint32_t *, unsigned, unsigned, unsigned, unsigned)) \
    X(cuMemAlloc_v2, CUresult, (CUdeviceptr *, size_t)) \
    X(cuMemFree_v2, CUresult, (CUdeviceptr)) \
    X(cuMemcpy, CUresult, (CUdeviceptr, CUdeviceptr, size_t)) \
    X(cuStreamCreate, CUresult, (CUstream *, unsigned)) \
    X(cuStreamDestroy_v2, CUresult, (CUstream)) \
    X(cuStreamSynchronize, CUresult, (CUstream)) \
    X(cuStreamBeginCapture_v2, CUresult, (CUstream, unsigned)) \
    X(cuStreamGetCaptureInfo_v2, CUresult, \
      (CUstream, unsigned *, uint64_t *, CUgraph *, const CUgraphNode **, size_t *)) \
    X(cuStreamEndCapture, CUresult, (CUstream, CUgraph *)) \
    X(cuGraphInstantiateWithFlags, CUresult, (CUgraphExec *, CUgraph, unsigned long long)) \
    X(cuGraphLaunch, CUresult, (CUgraphExec, CUstream)) \
    X(cuGraphExecDestroy, CUresult, (CUgraphExec)) \
    X(cuGraphDestroy, CUresult, (CUgraph)) \
    X(cuEventCreate, CUresult, (CUevent *, unsigned)) \
    X(cuEventRecordWithFlags, CUresult, (CUevent, CUstream, unsigned)) \
    X(cuEventElapsedTime, CUresult, (float *, CUevent, CUevent)) \
    X(cuEventDestroy_v2, CUresult, (CUevent))

typedef struct tw_cuda_driver {
    TW_CUDA_FUNCTIONS(TW_FUNCTION_POINTER)
    int version; /* 12040 for 12.4; zero until the driver is open */
} tw_cuda_driver;

extern tw_cuda_driver tw_cuda;

/* Finds and starts the driver, unless that is done. */
tw_status tw_cuda_open(void);

/* The status for a driver's result, with a message that names the call and the error. */
tw_status tw_cuda_check(const char *function, CUresult result);

#define TW_CUDA(function, ...) tw_cuda_check(#function, tw_cuda.function(__VA_ARGS__))

#endif
