#include "support/stress.h"

#include "core/system.h"
#include "device/cuda_driver.h"
#include "device/device.h"
#include "support/check.h"
#include "support/guarded.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 2048, QUEUED = 8 };

int stress_repeats = 1;

static struct {
    tw_device *device;
    tw_plan *plan;
    tw_gemm_args args;
    CUstream stream;
    pthread_t thread;
    _Atomic bool must_stop;
    long runs;
} rival;

static void *keep_busy(void *unused) {
    for (tw_status status = TW_OK; !rival.must_stop; rival.runs += QUEUED) {
        for (int i = 0; i < QUEUED && status == TW_OK; i++) status = tw_gemm_run(rival.plan, &rival.args, rival.stream);
        if (status == TW_OK) status = tw_device_synchronize(rival.device, rival.stream);
        if (status == TW_OK) continue;
        fprintf(stderr, "the busy stream failed: %s\n", tw_last_error());
        _Exit(1);
    }
    return unused;
}

static void stop_rival(void) {
    rival.must_stop = true;
    pthread_join(rival.thread, NULL);
    printf("another stream ran %ld GEMMs meanwhile\n", rival.runs);
}

/* It takes most of the multiprocessors, so that a test's blocks start late, and in no fixed order. */
static void start_rival(tw_device *device) {
    const tw_tensor matrix = tw_tensor_packed(TW_F16, 2, (int64_t[]){SIDE, SIDE});
    const tw_gemm_problem problem = {.struct_size = sizeof problem, .a = matrix, .b = matrix, .out = matrix};
    const tw_plan_options options = {.struct_size = sizeof options, .max_sms = device->target.sms * 7 / 8};
    void *input = NULL;
    bool must_leave = false;
    rival.device = device;
    rival.args.struct_size = sizeof rival.args;
    if (!CHECK_OK(tw_gemm_plan(device, &problem, &options, &rival.plan))) return;
    rival.args.workspace_size = tw_plan_workspace_size(rival.plan) + 1;
    if (!CHECK_OK(tw_device_allocate(device, sizeof(uint16_t[SIDE][SIDE]), &input)) ||
        !CHECK_OK(tw_device_allocate(device, sizeof(uint16_t[SIDE][SIDE]), &rival.args.out)) ||
        !CHECK_OK(tw_device_allocate(device, rival.args.workspace_size, &rival.args.workspace)) ||
        !CHECK_OK(tw_device_enter(device, &must_leave)))
        return;
    rival.args.a = rival.args.b = input;
    bool has_stream = CHECK_OK(TW_CUDA(cuStreamCreate, &rival.stream, CU_STREAM_NON_BLOCKING));
    tw_device_leave(device, must_leave);
    if (has_stream && CHECK(pthread_create(&rival.thread, NULL, keep_busy, NULL) == 0)) atexit(stop_rival);
}

void stress_begin(tw_device *device) {
    const char *repeats = tw_environment("TILEWAVE_TEST_REPEATS"), *guard = tw_environment("TILEWAVE_TEST_GUARD");
    if (repeats) stress_repeats = (int)strtol(repeats, NULL, 10);
    if (guard) guard_bytes = strtoul(guard, NULL, 10);
    if (tw_environment("TILEWAVE_TEST_BUSY") && device->backend == &tw_cuda_backend && !rival.device)
        start_rival(device);
}

bool only_compiles(const tw_device *device) { return device->backend == &tw_offline_backend; }
