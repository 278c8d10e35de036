/* The hip device, against a stand-in for its runtime. `test_hip installed` opens ROCm's own libraries instead. */
#define _POSIX_C_SOURCE 200809L
#include "core/system.h"
#include "device/device.h"
#include "device/hip_runtime.h"
#include "jit/amdgpu.h"
#include "mock/hip.h"
#include "plan/checks.h"
#include "support/check.h"
#include "support/examples.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Every function must be there, and a machine without a GPU must say so. hipRTC must be the one that compiles. */
static int test_installed(void) {
    const char *hiprtc = tw_environment("TILEWAVE_HIPRTC"), *name = hiprtc ? strrchr(hiprtc, '/') : NULL;
    if (name) { /* the runtime lies beside it */
        char path[4096];
        snprintf(path, sizeof path, "%.*s/libamdhip64%s", (int)(name - hiprtc), hiprtc, strchr(name, '.'));
        setenv("TILEWAVE_HIP_RUNTIME", path, false);
    }
    if (!tw_rocm_library(tw_hip_runtime_releases, "TILEWAVE_HIP_RUNTIME")) return check_skip(tw_last_error());
    tw_device *device = NULL;
    tw_status status = tw_device_open("hip", &device);
    if (status != TW_OK) CHECK_FAILS(status, TW_NO_DEVICE, "finds no AMD GPU");

    unsetenv("TILEWAVE_AMD_CLANG");
    tw_arena arena = {0};
    tw_target target;
    tw_binary binary = {0};
    CHECK_OK(tw_target_find("gfx942", &target));
    CHECK_FAILS(tw_amdgpu_compiler.compile(&target, "#error planted\n", &arena, &binary), TW_COMPILE_FAILED, "hipRTC");
    CHECK(strstr(tw_last_error(), "planted"));

    /* ROCm 6.3 would crash on gfx950, so that goes to clang unless the library says that it is newer. */
    CHECK_OK(tw_target_find("gfx950", &target));
    status = tw_amdgpu_compiler.compile(&target, "typedef int nothing;\n", &arena, &binary);
    CHECK(status == TW_NO_COMPILER || (status == TW_OK && strstr(binary.compiler, "clang version 2")));
    tw_arena_free(&arena);
    return check_finish();
}

static void test_opening(void) {
    tw_device *device = NULL;
    tw_device_info info = {.struct_size = sizeof info};
    if (CHECK_OK(tw_device_open("hip", &device)) && CHECK_OK(tw_device_get_info(device, &info))) {
        CHECK(!strcmp(info.name, "hip:0") && !strcmp(info.arch, "gfx942") && !strcmp(info.model, "Mock Radeon"));
        CHECK(info.sms == 7 && info.memory_bytes == 1 << 30 && !info.uses_host_memory);
    }
    CHECK_FAILS(tw_device_open("hip:2", &device), TW_UNSUPPORTED, "gfx700");
    CHECK_FAILS(tw_device_open("hip:3", &device), TW_NO_DEVICE, "has 3 device");
    CHECK_FAILS(tw_device_open("hip:0:gfx90a", &device), TW_INVALID_ARGUMENT, "hip[:N]");
}

static void test_memory(tw_device *device, void *memory) {
    char back[6] = "";
    void *excess = NULL;
    CHECK_OK(tw_device_write(device, memory, "tiles", sizeof back));
    CHECK_OK(tw_device_read(device, back, memory, sizeof back));
    CHECK(!strcmp(back, "tiles"));
    CHECK_FAILS(tw_device_allocate(device, 1 << 29, &excess), TW_OUT_OF_MEMORY, "hipMalloc gave hipErrorOutOfMemory");
    CHECK(mock_hip.last_error == 0);
}

typedef struct job {
    tw_plan *plan;
    tw_gemm_args args;
} job;

static tw_status queue(void *context, void *stream) {
    const job *gemm = context;
    return tw_gemm_run(gemm->plan, &gemm->args, stream);
}

static void test_launches(tw_device *device, job *gemm) {
    double seconds[2] = {0};
    CHECK_OK(queue(gemm, seconds));
    CHECK(mock_hip.launches == 1 && mock_hip.blocks == 4 && mock_hip.threads == 512 && mock_hip.stream == seconds);
    CHECK(mock_hip.first_argument == gemm->args.a);
    CHECK(mock_hip.launch_device == 1 && mock_hip.current_device == 2);
    CHECK_OK(tw_device_time(device, queue, gemm, 2, seconds));
    CHECK(seconds[0] == 1e-3 && seconds[1] == 1e-3 && mock_hip.events == 0 && mock_hip.current_device == 2);
    mock_hip.launch_error = 719;
    CHECK_FAILS(tw_device_time(device, queue, gemm, 2, seconds), TW_DEVICE_ERROR, "hipModuleLaunchKernel");
    CHECK(mock_hip.events == 0 && mock_hip.current_device == 2);
}

/* The stand-in runs nothing, so a first use fails. The test then vouches for the family, in the record of that. */
static tw_status plan_after_failure(tw_device *device, const tw_gemm_problem *problem, tw_plan **plan) {
    tw_plan_options options = {.struct_size = sizeof options, .instance = "128x128_8to8"};
    tw_status status = tw_gemm_plan(device, problem, &options, plan);
    if (status == TW_NO_COMPILER) return status;
    CHECK_FAILS(status, TW_DEVICE_ERROR, "clang version");
    CHECK(!*plan && mock_hip.launches == 1 && mock_hip.launch_capture_mode == TW_HIP_CAPTURE_RELAXED);
    CHECK(mock_hip.capture_mode == 0 && mock_hip.allocations == 1);
    mock_hip.launches = 0;

    tw_arena arena = {0};
    size_t size = 0, length = strlen("failed");
    const char *path = tw_checks_path(device, &arena);
    char *records = (char *)tw_file_read(&arena, path, &size), *verdict = records ? strstr(records, "failed") : NULL;
    CHECK(verdict && memcpy(verdict, "passed", length) && tw_file_replace(path, records, size));
    tw_arena_free(&arena);
    return tw_gemm_plan(device, problem, &options, plan);
}

int main(int count, char **words) {
    if (count > 1 && !strcmp(words[1], "installed")) return test_installed();
    setenv("TILEWAVE_HIP_RUNTIME", MOCK_HIP_LIBRARY, 1);
    test_opening();

    /* This one has no row of its own, and is not the thread's current device. */
    enum { SIDE = 256, BYTES = 2 * SIDE * SIDE };
    tw_device *device = NULL;
    char *memory = NULL;
    mock_hip.current_device = 2;
    if (!CHECK_OK(tw_device_open("hip:1", &device)) ||
        !CHECK_OK(tw_device_allocate(device, 2 * (size_t)BYTES, (void **)&memory)))
        return check_finish();
    test_memory(device, memory);

    tw_gemm_problem problem = example_gemm(TW_F16, SIDE, SIDE, SIDE);
    job gemm = {.args = {.struct_size = sizeof gemm.args, .a = memory, .b = memory, .out = memory + BYTES}};
    tw_arena arena = {0};
    tw_text records = {.arena = &arena};
    const char *folder = tw_folder_create_temporary(&arena);
    tw_print(&records, "%s/tuning.txt", folder);
    setenv("TILEWAVE_TUNING", tw_text_string(&records), 1);
    tw_status status = plan_after_failure(device, &problem, &gemm.plan);
    tw_folder_remove(folder);
    tw_arena_free(&arena);
    if (status != TW_NO_COMPILER && CHECK_OK(status)) test_launches(device, &gemm);
    tw_plan_destroy(gemm.plan);
    CHECK_OK(tw_device_release_kernels(device));
    CHECK_OK(tw_device_free(device, memory));
    CHECK(mock_hip.modules == 0);
    int failed = check_finish();
    return !failed && status == TW_NO_COMPILER ? check_skip("no compiler for AMD is installed, so nothing was launched")
                                               : failed;
}
