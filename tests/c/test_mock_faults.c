/* Every allocation fails in turn: the call reports it or does without, and nothing leaks or crashes.
 * The linker sends the library's calls of the allocator here. */
#include "mock/nvidia.h"
#include "support/check.h"
#include "support/examples.h"

#include <tilewave/device.h>
#include <tilewave/inspect.h>

#include <stdio.h>
#include <string.h>

static _Atomic long allocations, failing = -1, outstanding;

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_aligned_alloc(size_t alignment, size_t bytes);
void __real_free(void *memory);

static bool admit(void) {
    if (allocations++ == failing) return false;
    outstanding++;
    return true;
}

TW_API void *__wrap_malloc(size_t bytes) { return admit() ? __real_malloc(bytes) : NULL; }
TW_API void *__wrap_calloc(size_t count, size_t bytes) { return admit() ? __real_calloc(count, bytes) : NULL; }
TW_API void *__wrap_aligned_alloc(size_t unit, size_t bytes) {
    return admit() ? __real_aligned_alloc(unit, bytes) : NULL;
}

TW_API void __wrap_free(void *memory) {
    outstanding -= memory != NULL;
    __real_free(memory);
}

typedef struct scenario {
    const char *device;
    tw_status (*plan)(tw_device *device, tw_plan **plan);
    bool is_cold;
} scenario;

static tw_status plan_gemm(tw_device *device, tw_plan **plan) {
    tw_operand operands[] = {{"bias", {TW_F32, 1, {512}, .strides = {1}}}, {.name = "scale"}};
    tw_gemm_problem problem = example_gemm(TW_BF16, 1024, 512, 2048);
    problem.epilogue = "gelu(acc * scale + bias)";
    problem.operands = operands;
    problem.operand_count = TW_COUNT(operands);
    problem.min_m = (tw_size){1, true};
    return tw_gemm_plan(device, &problem, NULL, plan);
}

static tw_status plan_conv(tw_device *device, tw_plan **plan) {
    tw_conv_problem problem = example_conv(TW_F16, 4, 100, 20);
    return tw_conv_plan(device, &problem, NULL, plan);
}

/* `summary` gets all that the plan says of itself, so that one that is silently cut short shows. */
static tw_status play(const scenario *scene, const char *cache, long failure, char *summary, size_t capacity) {
    tw_device *device = NULL;
    tw_plan *plan = NULL;
    CHECK_OK(tw_device_open(scene->device, &device));
    if (scene->is_cold) tw_folder_remove(cache);
    long before = outstanding;
    allocations = 0;
    failing = failure;
    tw_status status = scene->plan(device, &plan);
    failing = -1;
    long made = allocations;
    CHECK((status == TW_OK) == (plan != NULL));
    if (plan) tw_plan_explain(plan, summary, capacity);
    tw_plan_destroy(plan);
    CHECK_OK(tw_device_release_kernels(device));
    CHECK_THAT(outstanding == before && !mock.libraries && !mock.objects, "a leak when allocation %ld fails", failure);
    allocations = made;
    return status;
}

static void fail_each_allocation(const scenario *scene, const char *cache) {
    static char expected[1 << 16], summary[1 << 16];
    CHECK_OK(play(scene, cache, -1, expected, sizeof expected));
    CHECK_OK(play(scene, cache, -1, expected, sizeof expected));
    long count = allocations, refused = 0;
    for (long failure = 0; failure < count; failure++) {
        tw_status status = play(scene, cache, failure, summary, sizeof summary);
        if (status == TW_OK)
            CHECK_THAT(strcmp(summary, expected) == 0, "another plan when allocation %ld fails", failure);
        else
            refused += CHECK_FAILS(status, TW_OUT_OF_MEMORY, "memory");
    }
    CHECK(refused > 0);
    printf("%s: %ld allocations, %ld of them needed\n", scene->device, count, refused);
}

static void test_device_calls(void) {
    tw_device *device = NULL;
    void *memory = NULL;
    allocations = failing = 0;
    CHECK_FAILS(tw_device_open("cpu", &device), TW_OUT_OF_MEMORY, "memory");
    CHECK_OK(tw_device_open("cpu", &device));
    allocations = 0;
    CHECK_FAILS(tw_device_allocate(device, 1, &memory), TW_OUT_OF_MEMORY, "memory");
    failing = -1;
}

/* The mock touches no memory, so any addresses will do. */
static void test_runs_do_not_allocate(void) {
    tw_device *device = NULL;
    tw_plan *plan = NULL;
    CHECK_OK(tw_device_open("cuda", &device));
    CHECK_OK(plan_gemm(device, &plan));
    char *far = (char *)0x100000000;
    tw_operand_value values[] = {{.data = far}, {.scalar = 2}};
    tw_gemm_args args = {sizeof args, far, far, far + (1 << 24), values, far + (1 << 25), .workspace_size = SIZE_MAX};
    int compiles = mock.compiles, launches = mock.launches;
    allocations = 0;
    for (args.m = (tw_size){1, true}; args.m.value <= 1024; args.m.value++) CHECK_OK(tw_gemm_run(plan, &args, NULL));
    CHECK(allocations == 0 && mock.compiles == compiles && mock.launches >= launches + 1024);
    tw_plan_destroy(plan);
}

int main(void) {
    static const scenario scenes[] = {{"cpu", plan_gemm, false},
                                      {"cpu", plan_conv, false},
                                      {"cuda", plan_gemm, false},
                                      {"cuda", plan_conv, false},
                                      {"cuda", plan_gemm, true}};
    const char *cache = mock_install();
    test_device_calls();
    for (int i = 0; i < TW_COUNT(scenes); i++) fail_each_allocation(&scenes[i], cache);
    test_runs_do_not_allocate();
    return check_finish();
}
