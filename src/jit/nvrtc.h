/* The part of NVIDIA's run-time compiler that Tilewave calls. tests/c/test_vendor_headers.c holds it against nvrtc.h.
 */
#ifndef TW_JIT_NVRTC_H
#define TW_JIT_NVRTC_H

#include "jit/compiler.h"

#ifndef TW_VENDOR_TYPES
typedef int nvrtcResult;
typedef struct nvrtc_program *nvrtcProgram;
#endif

/* name, result, parameters */
#define TW_NVRTC_FUNCTIONS(X) \
    X(nvrtcVersion, nvrtcResult, (int *, int *)) \
    X(nvrtcGetNumSupportedArchs, nvrtcResult, (int *)) \
    X(nvrtcGetSupportedArchs, nvrtcResult, (int *)) \
    X(nvrtcGetErrorString, const char *, (nvrtcResult)) \
    X(nvrtcCreateProgram, nvrtcResult, \
      (nvrtcProgram *, const char *, const char *, int, const char *const *, const char *const *)) \
    X(nvrtcCompileProgram, nvrtcResult, (nvrtcProgram, int, const char *const *)) \
    X(nvrtcGetProgramLogSize, nvrtcResult, (nvrtcProgram, size_t *)) \
    X(nvrtcGetProgramLog, nvrtcResult, (nvrtcProgram, char *)) \
    X(nvrtcGetCUBINSize, nvrtcResult, (nvrtcProgram, size_t *)) \
    X(nvrtcGetCUBIN, nvrtcResult, (nvrtcProgram, char *)) \
    X(nvrtcGetPTXSize, nvrtcResult, (nvrtcProgram, size_t *)) \
    X(nvrtcGetPTX, nvrtcResult, (nvrtcProgram, char *)) \
    X(nvrtcDestroyProgram, nvrtcResult, (nvrtcProgram *))

extern const tw_compiler tw_nvrtc;

/* A driver cannot load the code of a later major release, so its own decides which NVRTC is taken. */
void tw_nvrtc_serve_driver(int major);

/* Reads the figures that `ptxas -v` prints. */
tw_resources tw_ptxas_resources(const char *log);

#endif
