/* Host time of planning and launching, from C: latency [DEVICE]
 *
 * It uses an empty cache of its own. The first plan is timed once, with the compiler's loading; the others are medians.
 */
#define _POSIX_C_SOURCE 200809L
#include <tilewave/device.h>
#include <tilewave/inspect.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { DISK_PLANS = 9, LOADED_PLANS = 501, BURSTS = 21, BURST = 100 /* few enough not to fill the launch queue */ };

static tw_device *device;
static char cache[] = "/tmp/tilewave-latency-XXXXXX";
static void *input, *output, *workspace;

static void require(tw_status status) {
    if (status == TW_OK) return;
    fprintf(stderr, "latency: %s\n", tw_last_error());
    exit(1);
}

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times, size_t count) {
    qsort(times, count, sizeof *times, ascending);
    return times[count / 2];
}

static tw_status plan_gemm(tw_plan **plan) {
    tw_tensor square = tw_tensor_packed(TW_BF16, 2, (int64_t[]){2048, 2048});
    return tw_gemm_plan(device, &(tw_gemm_problem){sizeof(tw_gemm_problem), .a = square, .b = square, .out = square},
                        NULL, plan);
}

static tw_status run_gemm(const tw_plan *plan) {
    tw_gemm_args args = {
        sizeof args, input, input, output, NULL, workspace, .workspace_size = tw_plan_workspace_size(plan)};
    return tw_gemm_run(plan, &args, NULL);
}

static tw_status plan_conv(tw_plan **plan) {
    tw_tensor image = tw_tensor_channels_last(TW_BF16, 4, (int64_t[]){8, 256, 28, 28});
    tw_tensor filter = tw_tensor_channels_last(TW_BF16, 4, (int64_t[]){256, 256, 3, 3});
    tw_conv_problem problem = {sizeof problem, image, filter, image, .pad_low = {1, 1}, .pad_high = {1, 1}};
    return tw_conv_plan(device, &problem, NULL, plan);
}

static tw_status run_conv(const tw_plan *plan) {
    tw_conv_args args = {
        sizeof args, input, input, output, NULL, workspace, .workspace_size = tw_plan_workspace_size(plan)};
    return tw_conv_run(plan, &args, NULL);
}

static double time_plans(tw_status (*make)(tw_plan **), size_t count, bool unload) {
    double times[LOADED_PLANS];
    for (size_t i = 0; i < count; i++) {
        tw_plan *plan = NULL;
        if (unload) require(tw_device_release_kernels(device));
        double start = microseconds();
        require(make(&plan));
        tw_plan_destroy(plan);
        times[i] = microseconds() - start;
    }
    return median(times, count);
}

static double time_runs(tw_status (*run)(const tw_plan *), const tw_plan *plan) {
    double times[BURSTS];
    require(tw_device_allocate(device, tw_plan_workspace_size(plan), &workspace));
    for (int i = 0; i < BURSTS; i++) {
        double start = microseconds();
        for (int j = 0; j < BURST; j++) require(run(plan));
        times[i] = (microseconds() - start) / BURST;
        require(tw_device_synchronize(device, NULL));
    }
    require(tw_device_free(device, workspace));
    return median(times, BURSTS);
}

static void remove_entries(const tw_plan *plan) {
    tw_kernel_info kernel = {.struct_size = sizeof kernel};
    for (int i = 0; tw_plan_kernel(plan, i, &kernel) == TW_OK; i++) {
        char path[sizeof cache + 80];
        snprintf(path, sizeof path, "%s/%s.kernel", cache, kernel.cache_key);
        unlink(path);
    }
}

static void measure(const char *name, tw_status (*make)(tw_plan **), tw_status (*run)(const tw_plan *)) {
    double first = time_plans(make, 1, true), disk = time_plans(make, DISK_PLANS, true);
    double loaded = time_plans(make, LOADED_PLANS, false);
    tw_plan *plan = NULL;
    require(make(&plan));
    printf("%s: first plan %.2f s, from disk %.2f ms, loaded %.1f us, run %.2f us (%s, %d kernel(s))\n", name,
           1e-6 * first, 1e-3 * disk, loaded, time_runs(run, plan), tw_plan_instance(plan), tw_plan_kernel_count(plan));
    remove_entries(plan);
    tw_plan_destroy(plan);
}

int main(int count, char **words) {
    if (!mkdtemp(cache) || setenv("TILEWAVE_CACHE", cache, 1) != 0) {
        perror(cache);
        return 1;
    }
    require(tw_device_open(count > 1 ? words[1] : "cuda", &device));
    require(tw_device_allocate(device, 8 << 20, &input)); /* this also creates the context */
    require(tw_device_allocate(device, 8 << 20, &output));
    measure("gemm 2048x2048x2048", plan_gemm, run_gemm);
    measure("conv 8x256x28x28 3x3", plan_conv, run_conv);
    require(tw_device_free(device, input));
    require(tw_device_free(device, output));
    rmdir(cache);
    return 0;
}
