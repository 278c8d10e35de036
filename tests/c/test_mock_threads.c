/* Eight threads open devices, plan, run and release at once. `make sanitize` runs this under ThreadSanitizer too. */
#include "mock/nvidia.h"
#include "support/check.h"
#include "support/examples.h"

#include <tilewave/device.h>
#include <tilewave/inspect.h>

#include <stdio.h>

enum { THREADS = 8, ROUNDS = 20, SIDE = 48 };

static tw_plan *shared_plan;

/* One thread each, as ThreadSanitizer cannot see how OpenMP's threads synchronise. */
static tw_status plan_on_cpu(tw_plan **plan) {
    tw_device *device = NULL;
    tw_gemm_problem problem = example_gemm(TW_F32, SIDE, SIDE, SIDE);
    TW_TRY(tw_device_open("cpu", &device));
    return tw_gemm_plan(device, &problem, &(tw_plan_options){sizeof(tw_plan_options), .max_sms = 1}, plan);
}

static void run_on_cpu(const tw_plan *plan, float value) {
    tw_device *device = NULL;
    _Alignas(16) float in[SIDE * SIDE], out[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++) in[i] = value;
    tw_gemm_args args = {sizeof args, in, in, out, .workspace_size = tw_plan_workspace_size(plan)};
    CHECK_OK(tw_device_open("cpu", &device));
    CHECK_OK(tw_device_allocate(device, args.workspace_size, &args.workspace));
    if (CHECK_OK(tw_gemm_run(plan, &args, NULL)))
        for (int i = 0; i < SIDE * SIDE; i++) CHECK(out[i] == value * value * SIDE);
    CHECK_OK(tw_device_free(device, args.workspace));
}

/* The mock touches no memory, so any addresses will do. */
static void plan_and_run_on_gpu(int thread, int round) {
    tw_device *device = NULL;
    tw_plan *plan = NULL;
    tw_gemm_problem problem = example_gemm(round % 2 ? TW_F16 : TW_BF16, 2048, 1024, 1024);
    problem.min_m = (tw_size){1, true};
    CHECK_OK(tw_device_open("cuda", &device));
    CHECK_OK(tw_gemm_plan(device, &problem, NULL, &plan));
    char *far = (char *)0x100000000, expected[32];
    tw_gemm_args args = {
        sizeof args, far, far, far + (1 << 24), NULL, far + (1 << 25), SIZE_MAX, .m = {1 + 100 * round, true}};
    CHECK_OK(tw_gemm_run(plan, &args, NULL));
    CHECK(tw_plan_explain(plan, NULL, 0) > 0);
    args.m.value = 5000 + thread;
    snprintf(expected, sizeof expected, "is %d", 5000 + thread);
    CHECK_FAILS(tw_gemm_run(plan, &args, NULL), TW_INVALID_ARGUMENT, expected);
    tw_plan_destroy(plan);
    if (round > 1 && thread % 2) CHECK_OK(tw_device_release_kernels(device));
}

static void *work(void *argument) {
    int thread = *(const int *)argument;
    for (int round = 0; round < ROUNDS; round++) {
        tw_plan *own = NULL;
        plan_and_run_on_gpu(thread, round);
        if (CHECK_OK(plan_on_cpu(&own))) run_on_cpu(own, (float)round);
        run_on_cpu(shared_plan, (float)thread);
        tw_plan_destroy(own);
    }
    return NULL;
}

int main(void) {
    const char *cache = mock_install();
    pthread_t threads[THREADS];
    int numbers[THREADS], files = 0;
    if (!CHECK_OK(plan_on_cpu(&shared_plan))) return check_finish();
    for (int i = 0; i < THREADS; i++) {
        numbers[i] = i;
        if (!CHECK(pthread_create(&threads[i], NULL, work, &numbers[i]) == 0)) return check_finish();
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    tw_plan_destroy(shared_plan);

    tw_arena arena = {0};
    for (const char **path = tw_files_matching(&arena, cache, "*"); *path; path++) files++;
    tw_arena_free(&arena);
    CHECK_THAT(files > 0 && mock.compiles == files, "%d kernels took %d compiles", files, (int)mock.compiles);
    return check_finish();
}
