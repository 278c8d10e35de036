/* A program's own threads and allocator. */
#include "support/check.h"
#include "support/examples.h"

#include <tilewave/device.h>
#include <tilewave/embed.h>

#include <stdlib.h>

enum { SIDE = 384 };

static void count_and_run(void *most, int32_t count, void (*work)(void *context, int32_t index), void *context) {
    if (count > *(int *)most) *(int *)most = count;
    for (int32_t i = 0; i < count; i++) work(context, i);
}

static void multiply_ones(tw_device *device) {
    static _Alignas(16) float ones[SIDE * SIDE], out[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++) ones[i] = 1, out[i] = 0;
    tw_gemm_problem problem = example_gemm(TW_F32, SIDE, SIDE, SIDE);
    tw_plan *plan = NULL;
    if (!CHECK_OK(tw_gemm_plan(device, &problem, NULL, &plan))) return;
    tw_gemm_args args = {sizeof args, ones, ones, out, .workspace_size = tw_plan_workspace_size(plan)};
    CHECK_OK(tw_device_allocate(device, args.workspace_size, &args.workspace));
    if (CHECK_OK(tw_gemm_run(plan, &args, NULL))) CHECK(out[0] == SIDE && out[SIDE * SIDE - 1] == SIDE);
    CHECK_OK(tw_device_free(device, args.workspace));
    tw_plan_destroy(plan);
}

static void test_pools_stay_apart(void) {
    int most[3] = {0};
    tw_device *devices[3] = {0};
    CHECK_OK(tw_device_open("cpu", &devices[0]));
    CHECK_OK(tw_cpu_set_threads(2));
    tw_cpu_set_parallel_for(count_and_run, &most[0]);
    for (int i = 1; i < 3; i++) {
        tw_device_options options = {sizeof options, .threads = 2 + i, .parallel_for = count_and_run, .pool = &most[i]};
        CHECK_OK(tw_device_create("cpu", &options, &devices[i]));
    }
    for (int i = 2; i >= 0; i--) {
        tw_device_info info = {.struct_size = sizeof info};
        CHECK(most[i] == 0);
        multiply_ones(devices[i]);
        if (CHECK_OK(tw_device_get_info(devices[i], &info))) CHECK(info.sms == 2 + i && most[i] == 2 + i);
        if (i) CHECK_OK(tw_device_destroy(devices[i]));
    }
    tw_cpu_set_parallel_for(NULL, NULL);
    CHECK_FAILS(tw_device_create("cpu", &(tw_device_options){sizeof(tw_device_options), .threads = -1}, devices),
                TW_INVALID_ARGUMENT, "thread count is -1");
}

typedef struct ledger {
    int given, returned;
} ledger;

/* Its blocks lie at odd addresses. */
static void *give(void *books, size_t bytes) {
    char *block = malloc(bytes + 1);
    ((ledger *)books)->given += block != NULL;
    return block ? block + 1 : NULL;
}

static void take_back(void *books, void *memory) {
    ((ledger *)books)->returned++;
    free((char *)memory - 1);
}

static void test_allocator(void) {
    ledger books = {0};
    const tw_allocator allocator = {give, take_back, &books};
    tw_device *earlier = NULL, *later = NULL;
    CHECK_OK(tw_device_create("cpu", NULL, &earlier));
    CHECK_OK(tw_set_allocator(&allocator));
    CHECK_OK(tw_device_create("cpu", NULL, &later));
    multiply_ones(later);
    CHECK_OK(tw_device_destroy(earlier));
    CHECK(books.given >= 3 && books.returned == books.given - 1);
    CHECK_OK(tw_set_allocator(NULL));
    CHECK_OK(tw_device_destroy(later));
    CHECK(books.returned == books.given);
    CHECK_FAILS(tw_set_allocator(&(tw_allocator){.allocate = give}), TW_INVALID_ARGUMENT, "both");
}

int main(void) {
    test_pools_stay_apart();
    test_allocator();
    return check_finish();
}
