/* AMD's instances and atoms on ragged shapes, against the reference.
 *
 * usage: test_amd_runs [DEVICE...]    (default: every target on the simulator, and hip if there is one) */
#define _GNU_SOURCE
#include "device/device.h"
#include "support/amd_cases.h"
#include "support/check.h"
#include "support/examples.h"
#include "support/trial.h"

#include <tilewave/inspect.h>

#include <sys/mman.h>

static void run_on(tw_device *device, trial test, const char *instance) {
    tw_plan_options options = {.struct_size = sizeof options, .max_sms = 3, .instance = instance};
    tw_plan *plan = NULL;
    if (!CHECK_OK(trial_plan(device, &test, &options, &plan)) || !trial_run_plan(device, &test, plan)) {
        fprintf(stderr, "  %s on %s\n", instance, device->name);
        trial_print(stderr, &test);
    }
    tw_plan_destroy(plan);
}

/* Blocks take several tiles, of an odd number of steps, so that a tile starts in either stage. */
static void run_gemm(tw_device *device, const amd_case *it) {
    int64_t depth = (4 * it->instance->depth_bytes + 16) / (int64_t)tw_dtype_size(it->a);
    trial test = {.gemm = example_gemm(it->a, it->instance->rows + 5, it->instance->columns + 8, depth),
                  .integers = it->a != TW_F32}; /* integers would hide an f32 input cut to tf32 */
    test.gemm.b.dtype = it->b;
    test.gemm.out.dtype = it->out;
    run_on(device, test, it->instance->name);
}

static void run_conv(tw_device *device, const char *instance) {
    trial test = {.conv = example_conv(TW_F16, 3, 24, 11),
                  .operands = {{.name = "bias", .tensor = PACKED(TW_F32, 24)},
                               {.name = "residual", .tensor = CHANNELS_LAST(TW_F16, 3, 24, 11, 11)}}};
    test.conv.epilogue = "relu(acc + bias) + residual";
    run_on(device, test, instance);
}

/* B lies along its columns, the output along its rows, and nothing is aligned. */
static void run_transposed(tw_device *device, const char *instance) {
    trial test = {.gemm = example_gemm(TW_F16, 131, 77, 70), .integers = true};
    test.gemm.b = PACKED(TW_F16, 70, 77);
    test.gemm.out.strides[0] = 1, test.gemm.out.strides[1] = 131;
    run_on(device, test, instance);
}

/* Both lie along their rows, in whole chunks, so that the load waves turn them. */
static void run_turned(tw_device *device, tw_dtype dtype, const char *instance) {
    trial test = {.gemm = example_gemm(dtype, 144, 80, 200), .integers = true};
    test.gemm.a.strides[0] = 1, test.gemm.a.strides[1] = 144;
    test.gemm.b = PACKED(dtype, 200, 80);
    test.gemm.out.dtype = tw_dtype_accumulator(dtype);
    run_on(device, test, instance);
}

/* A's rows lie `pitch` elements apart, in address space that is touched only there. Row i holds i + 1, and B ones. */
static void run_far_rows(tw_device *device, int64_t pitch, bool is_buffered) {
    enum { ROWS = 5, SIDE = 16 };
    size_t bytes = sizeof(float) * (size_t)((ROWS - 1) * pitch + SIDE);
    float *a = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (!CHECK(a != MAP_FAILED)) return;
    _Alignas(16) float b[SIDE * SIDE], out[ROWS * SIDE] = {0};
    for (int i = 0; i < SIDE * SIDE; i++) b[i] = 1;
    for (int row = 0; row < ROWS; row++)
        for (int k = 0; k < SIDE; k++) a[row * pitch + k] = (float)row + 1;
    tw_gemm_problem problem = example_gemm(TW_F32, ROWS, SIDE, SIDE);
    problem.a.strides[0] = pitch;
    tw_plan_options options = {.struct_size = sizeof options, .instance = "128x32_4to2"};
    tw_kernel_info kernel = {.struct_size = sizeof kernel};
    tw_plan *plan = NULL;
    if (CHECK_OK(tw_gemm_plan(device, &problem, &options, &plan)) && CHECK_OK(tw_plan_kernel(plan, 0, &kernel))) {
        CHECK((strstr(kernel.source, "args->buffer0") != NULL) == is_buffered);
        CHECK_OK(
            tw_gemm_run(plan, &(tw_gemm_args){.struct_size = sizeof(tw_gemm_args), .a = a, .b = b, .out = out}, NULL));
        for (int i = 0; i < ROWS * SIDE; i++) CHECK((int)out[i] == SIDE * (i / SIDE + 1));
    }
    tw_plan_destroy(plan);
    munmap(a, bytes);
}

/* Every element of one operand is subnormal in f16, as small gradients are. Returns the sum of 64 products. */
static double sum_of_subnormals(tw_device *device, const char *instance, bool is_in_a) {
    enum { SIDE = 64 };
    static _Alignas(16) uint16_t small[SIDE * SIDE], large[SIDE * SIDE];
    static _Alignas(16) float out[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        tw_dtype_store(TW_F16, small, i, 1023 * 0x1p-24), tw_dtype_store(TW_F16, large, i, 3);
    tw_gemm_problem problem = example_gemm(TW_F16, SIDE, SIDE, SIDE);
    problem.out.dtype = TW_F32;
    tw_plan_options options = {.struct_size = sizeof options, .instance = instance};
    tw_gemm_args args = {sizeof args, .a = is_in_a ? small : large, .b = is_in_a ? large : small, .out = out};
    tw_plan *plan = NULL;
    out[SIDE + 1] = -1;
    if (CHECK_OK(tw_gemm_plan(device, &problem, &options, &plan))) CHECK_OK(tw_gemm_run(plan, &args, NULL));
    tw_plan_destroy(plan);
    return out[SIDE + 1];
}

static void test_subnormals(void) {
    tw_device *device = NULL;
    if (!CHECK_OK(tw_device_open("sim:gfx90a", &device))) return;
    for (int i = 0; i < 4; i++)
        CHECK(sum_of_subnormals(device, i < 2 ? "128x32_4to2" : "128x64_4to2", i % 2) == 64 * 3 * 1023 * 0x1p-24);

    static tw_device planted; /* given the f16 instructions, the same card loses them all */
    planted = *device;
    planted.target.matrix_sets = TW_MFMA_CDNA3;
    CHECK(sum_of_subnormals(&planted, "128x32_4to2", true) == 0);
}

/* Stands for a compiler that makes every tile of 256 rows spill. */
static tw_status spill_tall_tiles(const tw_target *target, const char *source, tw_arena *arena, tw_binary *binary) {
    (void)target, (void)arena;
    binary->bytes = "code", binary->size = 4;
    binary->resources = (tw_resources){.spill_bytes = strstr(source, "TILING = {.rows = 256") ? 4 : 0};
    return TW_OK;
}

static void test_spills_give_way(void) {
    static const tw_compiler compiler = {"spills tall tiles", spill_tall_tiles, NULL};
    const tw_device_options uncached = {sizeof uncached, .cache_folder = ""};
    const tw_gemm_problem problem = example_gemm(TW_BF16, 8192, 8192, 8192);
    tw_device *device = NULL;
    if (!CHECK_OK(tw_device_create("offline:gfx942", &uncached, &device))) return;
    device->compiler = &compiler;
    for (int is_named = 0; is_named <= 1; is_named++) {
        const tw_plan_options options = {sizeof options, .instance = is_named ? "256x128_4to4" : NULL};
        tw_plan *plan = NULL;
        if (CHECK_OK(tw_gemm_plan(device, &problem, &options, &plan)))
            CHECK_THAT((strncmp(tw_plan_instance(plan), "256", 3) == 0) == is_named, "%s", tw_plan_instance(plan));
        tw_plan_destroy(plan);
    }
    CHECK_OK(tw_device_destroy(device));
}

/* To the simulator, targets with the same atom and instance are alike. */
static bool is_new(const amd_case *it) {
    static amd_case seen[TW_COUNT(amd_targets) * MOST_AMD_CASES];
    static int count;
    for (int i = 0; i < count; i++)
        if (seen[i].instance == it->instance && !strcmp(seen[i].atom.name, it->atom.name)) return false;
    seen[count++] = *it;
    return true;
}

static void run_cases(tw_device *device) {
    amd_case cases[MOST_AMD_CASES];
    int count = list_amd_cases(&device->target, cases);
    CHECK_THAT(count > 0, "%s is no AMD GPU", device->name);
    for (int i = 0; i < count; i++) {
        if (device->target.is_simulated && !is_new(&cases[i])) continue;
        const char *instance = cases[i].instance->name;
        /* Most run as a GEMM, and one in three as a convolution; a GPU, which is quick, runs both. */
        bool is_half = cases[i].a == TW_F16,
             runs_all = !device->target.is_simulated || tw_environment("TILEWAVE_TEST_FULL");
        if (!is_half || runs_all || i % 3 != 2) run_gemm(device, &cases[i]);
        if (is_half && (runs_all || i % 3 == 2)) run_conv(device, instance);
        if (is_half && !cases[i].instance->stores_directly && strstr(instance, "64x64"))
            run_transposed(device, instance);
    }
}

int main(int count, char **words) {
    tw_device *device = NULL;
    test_subnormals();
    test_spills_give_way();
    for (int i = 1; i < count; i++)
        if (CHECK_OK(tw_device_open(words[i], &device))) run_cases(device);
    if (count > 1) return check_finish();

    for (int i = 0; i < amd_target_count(4); i++) {
        char name[32];
        snprintf(name, sizeof name, "sim:%s", amd_targets[i]);
        if (CHECK_OK(tw_device_open(name, &device))) run_cases(device);
    }
    if (CHECK_OK(tw_device_open("sim:gfx942", &device))) {
        run_transposed(device, "128x128_4to4_form4_direct");
        run_turned(device, TW_I8, "128x128_4to4");
        run_turned(device, TW_BF16, "256x256_pingpong");
        run_far_rows(device, 1 << 22, true);
        run_far_rows(device, 3 << 26, false); /* 3 GiB, which an int still counts in elements */
        run_far_rows(device, 1 << 29, false); /* 8 GiB */
        tw_plan *plan = NULL;
        tw_gemm_problem ocp = example_gemm(TW_F8E4M3, 64, 64, 64);
        ocp.out.dtype = TW_F32;
        CHECK_FAILS(tw_gemm_plan(device, &ocp, NULL, &plan), TW_UNSUPPORTED, "types");
    }
    if (CHECK_OK(tw_device_open("sim:gfx950", &device))) run_conv(device, "128x64_4to4"); /* straight to LDS */
    if (tw_device_open("hip", &device) == TW_OK)
        run_cases(device);
    else
        printf("not run on hip: %s\n", tw_last_error());
    return check_finish();
}
