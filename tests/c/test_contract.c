/* The promises of the C API, with real compilers and checked results: on the GPU, or else on the simulator. */
#include "device/cuda_driver.h"
#include "support/check.h"
#include "support/examples.h"
#include "support/trial.h"

#include <tilewave/device.h>
#include <tilewave/inspect.h>

#include <string.h>

static tw_device *device;
static bool is_gpu;

/* However the cache stands, each distinct kernel counts once. */
static int64_t kernels_fetched(void) {
    tw_cache_counters counters = {.struct_size = sizeof counters};
    CHECK_OK(tw_cache_get_counters(&counters));
    return counters.compiled + counters.read_from_disk;
}

static void test_sizes_share_a_kernel(void) {
    const tw_plan_options options = {.struct_size = sizeof options, .instance = "128x96"};
    int64_t before = kernels_fetched();
    for (int i = 0; i < 100; i++) {
        trial test = {.gemm = example_gemm(TW_F16, 2 + 37 * i, 8 * (2 + i % 19), 8 * (2 + i % 13)), .integers = true};
        tw_plan *plan = NULL;
        if (CHECK_OK(trial_plan(device, &test, &options, &plan)) && i < (is_gpu ? 25 : 6))
            trial_run_plan(device, &test, plan);
        tw_plan_destroy(plan);
    }
    CHECK_THAT(kernels_fetched() == before + 1, "100 sizes took %d kernels", (int)(kernels_fetched() - before));
}

static void test_one_plan_serves_a_range(void) {
    static const int64_t sizes[] = {1, 2, 7, 64, 65, 129, 1000, 3073, 8192};
    trial test = {.gemm = example_gemm(TW_BF16, 8192, 64, 64), .integers = true};
    test.gemm.min_m = (tw_size){1, true};
    tw_plan *plan = NULL;
    if (!CHECK_OK(trial_plan(device, &test, NULL, &plan))) return;
    int64_t before = kernels_fetched();
    for (int i = 0; i < TW_COUNT(sizes); i++) {
        test.m = (tw_size){sizes[i], true};
        CHECK_THAT(trial_run_plan(device, &test, plan), "m = %d", (int)sizes[i]);
    }
    CHECK(kernels_fetched() == before);
    tw_plan_destroy(plan);
}

enum { SIDE = 128, ELEMENTS = SIDE * SIDE, BYTES = 2 * ELEMENTS };

static void fill(void *memory, double value) {
    static uint16_t halves[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) tw_convert_from_f64(TW_F16, &value, &halves[i], 1);
    CHECK_OK(tw_device_write(device, memory, halves, BYTES));
}

static bool is_filled_with(const void *memory, double value) {
    static uint16_t halves[ELEMENTS];
    double first = 0;
    CHECK_OK(tw_device_read(device, halves, memory, BYTES));
    CHECK_OK(tw_convert_to_f64(TW_F16, halves, &first, 1));
    return first == value && memcmp(halves, halves + 1, BYTES - 2) == 0;
}

static tw_status queue_gemm(char *memory, CUstream stream) {
    tw_gemm_problem problem = example_gemm(TW_F16, SIDE, SIDE, SIDE);
    tw_plan_options options = {.struct_size = sizeof options, .max_workspace = {0, true}};
    tw_gemm_args args = {sizeof args, memory, memory + BYTES, .out = memory + 2 * BYTES};
    tw_plan *plan = NULL;
    TW_TRY(tw_gemm_plan(device, &problem, &options, &plan));
    tw_status status = tw_gemm_run(plan, &args, stream);
    tw_plan_destroy(plan);
    return status;
}

/* The plan is even made while the stream is capturing, in the strictest mode, as a framework's first call would be. */
static void test_graph_outlives_its_plan(void) {
    CUcontext context = NULL;
    CUstream stream = NULL;
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    void *memory = NULL;
    CHECK_OK(tw_device_release_kernels(device));
    CHECK_OK(tw_device_allocate(device, 3 * BYTES, &memory));
    CHECK_OK(TW_CUDA(cuDevicePrimaryCtxRetain, &context, 0));
    CHECK_OK(TW_CUDA(cuCtxPushCurrent_v2, context));
    CHECK_OK(TW_CUDA(cuStreamCreate, &stream, 0));
    CHECK_OK(TW_CUDA(cuStreamBeginCapture_v2, stream, 0));
    CHECK_OK(queue_gemm(memory, stream));
    CHECK_OK(TW_CUDA(cuStreamEndCapture, stream, &graph));
    if (!CHECK_OK(TW_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0))) return;
    for (int value = 1; value <= 3; value++) {
        fill(memory, value);
        fill((char *)memory + BYTES, 2);
        CHECK_OK(TW_CUDA(cuGraphLaunch, executable, stream));
        CHECK_OK(tw_device_synchronize(device, stream));
        CHECK(is_filled_with((char *)memory + 2 * BYTES, 2 * value * SIDE));
    }
    tw_cuda.cuGraphExecDestroy(executable);
    tw_cuda.cuGraphDestroy(graph);
    tw_cuda.cuStreamDestroy_v2(stream);
    tw_cuda.cuCtxPopCurrent_v2(&context);
    CHECK_OK(tw_device_free(device, memory));
}

static void test_bad_runs_write_nothing(void) {
    tw_gemm_problem problem = example_gemm(TW_F16, SIDE, SIDE, SIDE);
    tw_plan_options options = {.struct_size = sizeof options, .instance = "128x96"};
    tw_plan *plan = NULL;
    void *memory = NULL;
    if (!CHECK_OK(tw_gemm_plan(device, &problem, &options, &plan))) return;
    CHECK_OK(tw_device_allocate(device, 2 * BYTES, &memory));
    char *in = memory, *out = in + BYTES;
    fill(in, 1);
    fill(out, 7);
    const struct {
        tw_gemm_args args;
        const char *mention;
    } runs[] = {
        {{sizeof(tw_gemm_args), in, NULL, .out = out}, "b is NULL"},
        {{sizeof(tw_gemm_args), in + 2, in, .out = out}, "aligned to 16"},
        {{sizeof(tw_gemm_args), in, out, .out = out}, "out overlaps b"},
        {{sizeof(tw_gemm_args), in, in, out, .m = {SIDE + 1, true}}, "129"},
        {{0, in, in, .out = out}, "struct_size"},
    };
    for (int i = 0; i < TW_COUNT(runs); i++)
        CHECK_FAILS(tw_gemm_run(plan, &runs[i].args, NULL), TW_INVALID_ARGUMENT, runs[i].mention);
    CHECK(is_filled_with(out, 7));
    CHECK_OK(tw_gemm_run(plan, &(tw_gemm_args){sizeof(tw_gemm_args), in, in, .out = out}, NULL));
    CHECK(is_filled_with(out, SIDE));
    CHECK_OK(tw_device_free(device, memory));
    tw_plan_destroy(plan);
}

int main(void) {
    tw_device_info info = {.struct_size = sizeof info};
    is_gpu = tw_device_open("cuda", &device) == TW_OK && tw_device_get_info(device, &info) == TW_OK &&
             strcmp(info.arch, "sm90") == 0;
    if (!is_gpu && !CHECK_OK(tw_device_open("sim:sm90", &device))) return check_finish();
    test_sizes_share_a_kernel();
    test_one_plan_serves_a_range();
    test_bad_runs_write_nothing();
    if (is_gpu)
        test_graph_outlives_its_plan();
    else
        puts("no sm90 GPU: simulated, and the graph test is skipped");
    return check_finish();
}
