#include "device/cuda_driver.h"

#include "jit/nvrtc.h"

tw_cuda_driver tw_cuda;

tw_status tw_cuda_check(const char *function, CUresult result) {
    if (!result) return TW_OK;
    const char *name = NULL, *meaning = NULL;
    tw_cuda.cuGetErrorName(result, &name);
    tw_cuda.cuGetErrorString(result, &meaning);
    return tw_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? TW_OUT_OF_MEMORY : TW_DEVICE_ERROR, "%s gave %s (%u): %s",
                   function, name ? name : "an error", result, meaning ? meaning : "the driver does not know it");
}

static tw_status start_driver(void) {
    const char *chosen = tw_environment("TILEWAVE_CUDA_DRIVER");
    void *library = tw_library_open(chosen ? chosen : tw_cuda_driver_file);
    if (!library) return tw_fail(TW_NO_DEVICE, "no CUDA driver: %s", tw_last_error());
#define BIND(name, result, parameters) \
    if (!tw_library_function(library, #name, (void *)&tw_cuda.name)) \
        return tw_fail(TW_NO_DEVICE, "the CUDA driver has no " #name "; one for CUDA 12.0 or later is needed");
    TW_CUDA_FUNCTIONS(BIND)
    int version = 0;
    if (TW_CUDA(cuInit, 0) != TW_OK || TW_CUDA(cuDriverGetVersion, &version) != TW_OK)
        return tw_fail(TW_NO_DEVICE, "the CUDA driver does not start: %s", tw_last_error());
    tw_nvrtc_serve_driver(version / 1000);
    tw_cuda.version = version;
    return TW_OK;
}

tw_status tw_cuda_open(void) {
    static tw_lock lock = TW_LOCK_INITIALIZER;
    tw_lock_acquire(&lock);
    tw_status status = tw_cuda.version ? TW_OK : start_driver();
    tw_lock_release(&lock);
    return status;
}
