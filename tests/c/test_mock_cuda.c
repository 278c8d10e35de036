/* The CUDA back end, against the mock driver. */
#define _POSIX_C_SOURCE 200809L
#include "device/device.h"
#include "mock/nvidia.h"
#include "mock/toy.h"
#include "support/check.h"

#include <stdlib.h>
#include <string.h>

static const tw_plan_options defaults;
static const toy_problem large = {.min = 1000, .max = 1000};

static tw_device *open_device(const char *name) {
    tw_device *device = NULL;
    if (!CHECK_OK(tw_device_open(name, &device))) exit(check_finish());
    return device;
}

/* These come first: a library that has opened stays open. */
static void test_missing_libraries(void) {
    tw_device *device = NULL;
    setenv("TILEWAVE_CUDA_DRIVER", "no-such-driver.so", 1);
    CHECK_FAILS(tw_device_open("cuda", &device), TW_NO_DEVICE, "no CUDA driver: no-such-driver.so");
    CHECK(open_device("auto") == open_device("cpu"));
    setenv("TILEWAVE_CUDA_DRIVER", "libm.so.6", 1);
    CHECK_FAILS(tw_device_open("cuda", &device), TW_NO_DEVICE, "has no cuInit");
    setenv("TILEWAVE_CUDA_DRIVER", MOCK_LIBRARY, 1);
    mock.failing = "cuInit";
    CHECK_FAILS(tw_device_open("cuda", &device), TW_NO_DEVICE, "does not start: cuInit gave CUDA_ERROR_MOCK");
    mock.failing = NULL;

    tw_plan *plan = NULL;
    setenv("TILEWAVE_NVRTC", "no-such-nvrtc.so", 1);
    CHECK_FAILS(toy_plan("cuda", large, defaults, &plan), TW_NO_COMPILER, "no NVRTC at TILEWAVE_NVRTC");
    setenv("TILEWAVE_NVRTC", MOCK_LIBRARY, 1);
}

static void test_names(void) {
    static const struct {
        const char *name;
        tw_status status;
        const char *mention;
    } refused[] = {
        {"", TW_INVALID_ARGUMENT, "unknown device"},
        {"cudas", TW_INVALID_ARGUMENT, "unknown device"},
        {"cpu:1", TW_INVALID_ARGUMENT, "cpu:1"},
        {"cuda:x", TW_INVALID_ARGUMENT, "not of the form"},
        {"cuda:-1", TW_INVALID_ARGUMENT, "not of the form"},
        {"cuda:0:", TW_INVALID_ARGUMENT, "not of the form"},
        {"cuda:99999999999999999999", TW_INVALID_ARGUMENT, "not of the form"},
        {"cuda:4", TW_NO_DEVICE, "has 4 device"},
        {"cuda:3", TW_UNSUPPORTED, "compute capability 7.5"},
        {"cuda:2:sm90", TW_UNSUPPORTED, "cannot run code for sm90"},
        {"cuda:0:sm1", TW_INVALID_ARGUMENT, "sm90, sm80"},
        {"offline", TW_INVALID_ARGUMENT, "unknown architecture"},
        {"offline:sm90:0", TW_INVALID_ARGUMENT, "SMS >= 1"},
        {"offline:sm90:8:8", TW_INVALID_ARGUMENT, "not of the form"},
        {NULL, TW_INVALID_ARGUMENT, "name is NULL"},
    };
    tw_device *devices[4] = {NULL};
    for (int i = 0; i < TW_COUNT(refused); i++)
        CHECK_FAILS(tw_device_open(refused[i].name, devices), refused[i].status, refused[i].mention);
    CHECK(open_device("auto") == open_device("cuda") && open_device("cuda") == open_device("cuda:0"));
    CHECK(open_device("offline:sm90") == open_device("offline:sm90:132"));
    CHECK(open_device("offline:sm90:78")->target.sms == 78);

    int32_t count = 0;
    CHECK_OK(tw_device_list(devices, 2, &count));
    CHECK(count == 4 && devices[1] == open_device("cuda:1") && !devices[2]); /* three GPUs that will do, and the CPU */
    tw_device_info info = {.struct_size = sizeof info};
    CHECK_OK(tw_device_get_info(devices[1], &info));
    CHECK(strcmp(info.name, "cuda:1") == 0 && strcmp(info.model, "Mock 1") == 0 && strcmp(info.arch, "sm90") == 0);
    CHECK(info.sms == 114 && !info.uses_host_memory && info.memory_bytes == INT64_C(2) << 30);
    CHECK(devices[1]->target.memory_bytes_per_second == 1.92e12);
}

static void test_targets(void) {
    static const struct {
        const char *device, *arch, *processor;
        unsigned overlaps;
    } rows[] = {{"cuda:0", "sm90", "sm_90a", 1}, {"cuda:0:sm80", "sm80", "sm_90", 0}, {"cuda:2", "sm86", "sm_87", 0}};
    for (int i = 0; i < TW_COUNT(rows); i++) {
        tw_plan *plan = NULL;
        tw_call call = toy_call(1000);
        if (!CHECK_OK(toy_plan(rows[i].device, large, defaults, &plan))) continue;
        CHECK(strcmp(open_device(rows[i].device)->target.name, rows[i].arch) == 0);
        CHECK(strcmp(mock_last_architecture, rows[i].processor) == 0);
        CHECK_OK(tw_plan_run(plan, &call));
        const mock_launch *seen = &mock_last_launch;
        CHECK(seen->blocks == 2 && seen->cluster == 2 && seen->threads == 64 && seen->shared_bytes == 90000);
        CHECK(seen->overlaps == rows[i].overlaps);
        tw_plan_destroy(plan);
    }
}

static void test_contexts(void) {
    tw_plan *plan = NULL;
    tw_call call = toy_call(1000);
    CUcontext current = NULL;
    CHECK_OK(toy_plan("cuda:1", large, defaults, &plan));
    CHECK_OK(tw_plan_run(plan, &call));
    CHECK(mock_last_launch.gpu == 1 && tw_cuda.cuCtxGetCurrent(&current) == 0 && !current);
    for (int gpu = 0; gpu < 2; gpu++) {
        mock_context callers = {gpu};
        tw_cuda.cuCtxPushCurrent_v2(&callers);
        CHECK_OK(TW_CUDA(cuStreamCreate, &call.stream, 0));
        CHECK_OK(tw_plan_run(plan, &call));
        CHECK(mock_last_launch.gpu == 1 && (mock_last_launch.context == &callers) == (gpu == 1));
        CHECK(mock_last_launch.stream == call.stream);
        tw_cuda.cuStreamDestroy_v2(call.stream);
        CHECK(tw_cuda.cuCtxPopCurrent_v2(&current) == 0 && current == &callers);
    }
    tw_plan_destroy(plan);
}

static void test_maps(void) {
    tw_device *device = open_device("cuda");
    _Alignas(TW_MAP_BYTES) uint64_t map[TW_MAP_BYTES / 8];
    const mock_map *seen = &mock_last_map;
    bool must_leave = false;
    CHECK_OK(tw_device_enter(device, &must_leave));

    tw_map_layout tiled = {.base = map,
                           .element_bytes = 2,
                           .rank = 2,
                           .swizzle_bytes = 128,
                           .extents = {64, 1024},
                           .stride_bytes = {2, 128},
                           .box = {64, 32}};
    CHECK_OK(device->backend->encode_map(device, &tiled, map));
    CHECK(seen->type == CU_TENSOR_MAP_DATA_TYPE_UINT16 && seen->swizzle == CU_TENSOR_MAP_SWIZZLE_128B);
    CHECK(seen->rank == 2 && seen->base == map && seen->extents[1] == 1024 && seen->strides[0] == 128 &&
          seen->box[1] == 32);
    CHECK(map[1] == UINT64_MAX); /* exactly 128 KiB */
    tiled.extents[1] = 1023;
    CHECK_OK(device->backend->encode_map(device, &tiled, map));
    CHECK(map[1] == ~(UINT64_C(1) << 21));
    tiled.element_bytes = 4, tiled.box[0] = 32, tiled.rounds_to_tf32 = true;
    CHECK_OK(device->backend->encode_map(device, &tiled, map));
    CHECK(seen->type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);

    tw_map_layout windows = {.base = map,
                             .element_bytes = 1,
                             .rank = 4,
                             .swizzle_bytes = 32,
                             .extents = {32, 9, 7, 2},
                             .stride_bytes = {1, 32, 288, 2016},
                             .steps = {1, 2, 3, 1},
                             .box = {32, 500},
                             .is_im2col = true,
                             .lower_corner = {-1, -2},
                             .upper_corner = {0, -3}};
    CHECK_OK(device->backend->encode_map(device, &windows, map));
    CHECK(seen->type == CU_TENSOR_MAP_DATA_TYPE_UINT8 && seen->swizzle == CU_TENSOR_MAP_SWIZZLE_32B);
    CHECK(seen->box[0] == 32 && seen->box[1] == 500 && seen->steps[2] == 3 && seen->strides[2] == 2016);
    CHECK(seen->lower[0] == -1 && seen->lower[1] == -2 && seen->upper[1] == -3 && map[1] != UINT64_MAX);
    windows.stride_bytes[1] = 40;
    CHECK_FAILS(device->backend->encode_map(device, &windows, map), TW_DEVICE_ERROR, "cuTensorMapEncodeIm2col");
    tw_device_leave(device, must_leave);
}

static void test_memory(void) {
    tw_device *device = open_device("cuda");
    void *memory = NULL;
    char text[6] = "";
    CHECK_OK(tw_device_allocate(device, 0, &memory));
    CHECK_OK(tw_device_write(device, memory, "hello", sizeof text));
    CHECK_OK(tw_device_read(device, text, memory, sizeof text));
    CHECK(strcmp(text, "hello") == 0);
    CHECK_OK(tw_device_free(device, memory));
    CHECK_FAILS(tw_device_allocate(device, 1 << 29, &memory), TW_OUT_OF_MEMORY, "cuMemAlloc");
    CHECK_FAILS(tw_device_allocate(device, SIZE_MAX, &memory), TW_OUT_OF_MEMORY, "which has 1073741824");
}

static tw_status queue_plan(void *plan, void *stream) {
    tw_call call = toy_call(1000);
    call.stream = stream;
    return tw_plan_run(plan, &call);
}

static tw_status plan_and_time(double *seconds) {
    tw_plan *plan = NULL;
    TW_TRY(toy_plan("cuda", large, defaults, &plan));
    tw_status status = tw_device_time(open_device("cuda"), queue_plan, plan, 3, seconds);
    tw_plan_destroy(plan);
    return status;
}

/* Each of the driver's calls fails in turn. The error names it, and nothing is left behind. */
static void test_driver_failures(void) {
    static const char *const calls[] = {"cuLibraryLoadData",   "cuLibraryGetKernel",          "cuKernelGetFunction",
                                        "cuFuncGetAttribute",  "cuKernelSetAttribute",        "cuStreamCreate",
                                        "cuEventCreate",       "cuStreamBeginCapture_v2",     "cuEventRecordWithFlags",
                                        "cuLaunchKernelEx",    "cuGraphInstantiateWithFlags", "cuGraphLaunch",
                                        "cuStreamSynchronize", "cuEventElapsedTime"};
    tw_device *device = open_device("cuda");
    double seconds[3] = {0};
    CUcontext current = NULL;
    CHECK_OK(tw_device_release_kernels(device));
    int libraries = mock.libraries;
    for (int i = 0; i < TW_COUNT(calls); i++) {
        mock.failing = calls[i];
        CHECK_FAILS(plan_and_time(seconds), TW_DEVICE_ERROR, calls[i]);
        mock.failing = NULL;
        CHECK_OK(tw_device_release_kernels(device));
        CHECK(mock.objects == 0 && mock.libraries == libraries && tw_cuda.cuCtxGetCurrent(&current) == 0 && !current);
    }
    int launches = mock.launches;
    CHECK_OK(plan_and_time(seconds));
    CHECK(mock.launches == launches + 4 && seconds[0] == 0.25e-3 && seconds[2] == 0.25e-3 && mock.objects == 0);
}

/* The first launch follows the timing's event. */
static tw_status queue_twice(void *plan, void *stream) {
    for (unsigned launch = 0; launch < 2; launch++) {
        TW_TRY(queue_plan(plan, stream));
        CHECK(mock_last_launch.overlaps == launch);
    }
    return TW_OK;
}

static void test_a_captured_kernel_overlaps_only_ours(void) {
    tw_plan *plan = NULL;
    double seconds = 0;
    CHECK_OK(toy_plan("cuda", large, defaults, &plan));
    for (int capture = 0; capture < 2; capture++)
        CHECK_OK(tw_device_time(open_device("cuda"), queue_twice, plan, 1, &seconds));
    CHECK_OK(queue_plan(plan, NULL));
    CHECK(mock_last_launch.overlaps);
    tw_plan_destroy(plan);
}

static void test_release(void) {
    tw_device *device = open_device("cuda");
    tw_plan *live = NULL, *dead = NULL;
    CHECK_OK(tw_device_release_kernels(device));
    int libraries = mock.libraries;
    CHECK_OK(toy_plan("cuda", large, defaults, &live));
    CHECK_OK(toy_plan("cuda", (toy_problem){.min = 50, .max = 50}, defaults, &dead));
    tw_plan_destroy(dead);
    CHECK(mock.libraries == libraries + 2);
    CHECK_OK(tw_device_release_kernels(device));
    CHECK(mock.libraries == libraries + 1);
    CHECK_OK(queue_plan(live, NULL));
    tw_plan_destroy(live);
}

int main(void) {
    mock_install();
    test_missing_libraries();
    test_names();
    test_targets();
    test_contexts();
    test_maps();
    test_memory();
    test_driver_failures();
    test_a_captured_kernel_overlaps_only_ours();
    test_release();
    return check_finish();
}
