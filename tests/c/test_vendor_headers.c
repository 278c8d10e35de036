/* Our declarations of the CUDA driver and NVRTC, held against NVIDIA's headers. */
#include "support/check.h"

#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>)
#include <cuda.h>
#include <nvrtc.h>

#if CUDA_VERSION >= 13000 /* which declares only its successor, though drivers keep both */
CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *, const CUgraphNode **,
                                   size_t *);
#endif

#define TW_VENDOR_TYPES
#include "device/cuda_driver.h"
#include "jit/nvrtc.h"

#define CHECK_CONSTANT(name, value) CHECK_THAT((name) == (value), #name " is %d", (int)(name));
#define CHECK_FUNCTION(name, result, parameters) \
    CHECK_THAT(__builtin_types_compatible_p(__typeof__(name), result parameters), #name " has another type");
#define CHECK_OFFSET(ours, our_field, theirs, their_field) \
    CHECK(offsetof(ours, our_field) == offsetof(theirs, their_field))

int main(void) {
    TW_CUDA_CONSTANTS(CHECK_CONSTANT)
    TW_CUDA_FUNCTIONS(CHECK_FUNCTION)
    TW_NVRTC_FUNCTIONS(CHECK_FUNCTION)
    CHECK(sizeof(CUresult) == sizeof(unsigned) && sizeof(nvrtcResult) == sizeof(int) &&
          sizeof(CUdevice) == sizeof(int));
    CHECK(sizeof(CUdeviceptr) == sizeof(unsigned long long) && sizeof(CUtensorMap) == 128);
    CHECK(sizeof(tw_cuda_attribute) == sizeof(CUlaunchAttribute) && sizeof(tw_cuda_launch) == sizeof(CUlaunchConfig));
    CHECK_OFFSET(tw_cuda_attribute, values[0], CUlaunchAttribute, value.programmaticStreamSerializationAllowed);
    CHECK_OFFSET(tw_cuda_attribute, values[0], CUlaunchAttribute, value.clusterDim.x);
    CHECK_OFFSET(tw_cuda_attribute, values[2], CUlaunchAttribute, value.clusterDim.z);
    CHECK_OFFSET(tw_cuda_launch, grid[2], CUlaunchConfig, gridDimZ);
    CHECK_OFFSET(tw_cuda_launch, block[0], CUlaunchConfig, blockDimX);
    CHECK_OFFSET(tw_cuda_launch, shared_bytes, CUlaunchConfig, sharedMemBytes);
    CHECK_OFFSET(tw_cuda_launch, stream, CUlaunchConfig, hStream);
    CHECK_OFFSET(tw_cuda_launch, attributes, CUlaunchConfig, attrs);
    CHECK_OFFSET(tw_cuda_launch, attribute_count, CUlaunchConfig, numAttrs);
    return check_finish();
}
#else
int main(void) { return check_skip("cuda.h and nvrtc.h are not installed"); }
#endif
