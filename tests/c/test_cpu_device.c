/* The CPU through the public API: threads, the workspace's bound, and packed weights. */
#define _DEFAULT_SOURCE
#include "core/status.h"
#include "support/check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <tilewave/cpu.h>
#include <tilewave/inspect.h>
#include <unistd.h>

static tw_device *cpu;

static void *allocate(size_t bytes) { return aligned_alloc(256, (bytes / 256 + 1) * 256); }

/* Fractions, so that any change in the order of a sum shows. */
static float *random_floats(int64_t count) {
    float *values = allocate((size_t)count * sizeof *values);
    for (int64_t i = 0; i < count; i++) values[i] = (float)random_between(-1000000, 1000000) / 999983;
    return values;
}

static tw_gemm_problem gemm_of(int64_t m, int64_t n, int64_t k, bool is_b_transposed) {
    tw_gemm_problem problem = {.struct_size = sizeof problem,
                               .a = tw_tensor_packed(TW_F32, 2, (int64_t[]){m, k}),
                               .b = tw_tensor_packed(TW_F32, 2, (int64_t[]){k, n}),
                               .out = tw_tensor_packed(TW_F32, 2, (int64_t[]){m, n})};
    if (is_b_transposed) problem.b.strides[0] = 1, problem.b.strides[1] = k;
    return problem;
}

static tw_status run_gemm(const tw_plan *plan, const void *a, const void *b, void *out, tw_size m) {
    size_t bytes = tw_plan_workspace_size(plan);
    tw_gemm_args args = {sizeof args, a, b, out, .workspace = allocate(bytes), .workspace_size = bytes, .m = m};
    tw_status status = tw_gemm_run(plan, &args, NULL);
    free(args.workspace);
    return status;
}

static void count_and_run(void *pool, int32_t count, void (*work)(void *, int32_t), void *context) {
    *(int32_t *)pool = count;
    for (int32_t i = 0; i < count; i++) work(context, i);
}

static void test_threads_change_no_bit(int64_t m, int64_t n, int64_t k, bool is_b_transposed) {
    tw_gemm_problem problem = gemm_of(m, n, k, is_b_transposed);
    float *a = random_floats(m * k), *b = random_floats(k * n), *first = random_floats(m * n),
          *out = random_floats(m * n);
    for (int32_t threads = 1; threads <= 4; threads++) {
        int32_t pool_workers = 0;
        tw_cpu_set_parallel_for(threads == 3 ? count_and_run : NULL, &pool_workers);
        CHECK_OK(tw_cpu_set_threads(threads));
        CHECK(tw_cpu_threads() == threads);
        tw_plan *plan = NULL;
        CHECK_OK(tw_gemm_plan(cpu, &problem, NULL, &plan));
        CHECK_OK(run_gemm(plan, a, b, threads == 1 ? first : out, (tw_size){0}));
        CHECK(threads == 1 || memcmp((void *)first, (void *)out, (size_t)(m * n) * sizeof *out) == 0);
        CHECK(pool_workers == (threads == 3 ? 3 : 0));
        tw_plan_destroy(plan);
    }
    free(a), free(b), free(first), free(out);
}

/* Each count of threads cuts the image differently, and so into other parts with other valid taps. */
static void test_threads_change_no_bit_of_a_convolution(int64_t channels, int64_t groups, int64_t size) {
    const tw_tensor image = tw_tensor_channels_last(TW_F32, 4, (int64_t[]){1, channels, size, size});
    const tw_conv_problem problem = {
        .struct_size = sizeof problem,
        .x = image,
        .w = tw_tensor_channels_last(TW_F32, 4, (int64_t[]){channels, channels / groups, 3, 3}),
        .out = image,
        .groups = groups,
        .pad_low = {1, 1},
        .pad_high = {1, 1}};
    const int64_t count = channels * size * size;
    float *x = random_floats(count), *w = random_floats(channels * channels * 9), *first = random_floats(count),
          *out = random_floats(count);
    for (int32_t threads = 1; threads <= 4; threads++) {
        CHECK_OK(tw_cpu_set_threads(threads));
        tw_plan *plan = NULL;
        CHECK_OK(tw_conv_plan(cpu, &problem, NULL, &plan));
        size_t bytes = tw_plan_workspace_size(plan);
        tw_conv_args args = {
            sizeof args, x, w, threads == 1 ? first : out, .workspace = allocate(bytes), .workspace_size = bytes};
        CHECK_OK(tw_conv_run(plan, &args, NULL));
        CHECK(threads == 1 || memcmp((void *)first, (void *)out, (size_t)count * sizeof *out) == 0);
        free(args.workspace);
        tw_plan_destroy(plan);
    }
    free(x), free(w), free(first), free(out);
}

/* Rows lie 2^31 elements apart, in address space that is never backed but for the pages in use. */
static void test_offsets_past_32_bits(void) {
    const int64_t pitch = (int64_t)1 << 31;
    size_t bytes = (size_t)(2 * pitch + 64) * sizeof(float);
    float *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (!CHECK(memory != MAP_FAILED)) return;
    float *a = memory, *b = memory + 16, *out = memory + 32;
    for (int i = 0; i < 9; i++) a[i / 3 * pitch + i % 3] = b[i / 3 * pitch + i % 3] = (float)i;
    tw_gemm_problem problem = gemm_of(3, 3, 3, false);
    problem.a.strides[0] = problem.b.strides[0] = problem.out.strides[0] = pitch;
    for (int doubles = 0; doubles < 2; doubles++) {
        problem.epilogue = doubles ? "2 * acc" : NULL;
        tw_plan *plan = NULL;
        CHECK_OK(tw_gemm_plan(cpu, &problem, NULL, &plan));
        CHECK_OK(run_gemm(plan, a, b, out, (tw_size){0}));
        CHECK(out[0] == (doubles ? 30 : 15) && out[2 * pitch + 2] == (doubles ? 222 : 111));
        tw_plan_destroy(plan);
    }
    munmap(memory, bytes);
}

/* As a Python program that uses multiprocessing does. */
static void test_child_of_fork_runs(void) {
    tw_gemm_problem problem = gemm_of(128, 128, 128, false);
    float *a = random_floats(128L * 128), *out = random_floats(128L * 128);
    tw_plan *plan = NULL;
    CHECK_OK(tw_gemm_plan(cpu, &problem, NULL, &plan));
    CHECK_OK(run_gemm(plan, a, a, out, (tw_size){0}));
    pid_t child = fork();
    if (child == 0) alarm(20), _exit(run_gemm(plan, a, a, out, (tw_size){0}) != TW_OK);
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    tw_plan_destroy(plan);
    free(a), free(out);
}

static size_t conv_workspace(tw_conv_problem problem, int64_t batch, int64_t size) {
    const tw_tensor image = tw_tensor_channels_last(TW_BF16, 4, (int64_t[]){batch, 256, size, size});
    const tw_tensor filter = tw_tensor_channels_last(TW_BF16, 4, (int64_t[]){256, 256, 3, 3});
    const tw_operand gate = {"gate", image};
    bool is_gradient = problem.kind == TW_CONV_FILTER_GRADIENT;
    problem.struct_size = sizeof problem;
    problem.x = image, problem.w = is_gradient ? image : filter, problem.out = is_gradient ? filter : image;
    problem.pad_low[0] = problem.pad_low[1] = problem.pad_high[0] = problem.pad_high[1] = 1;
    problem.operands = &gate, problem.operand_count = 1;
    tw_plan *plan = NULL;
    CHECK_OK(tw_conv_plan(cpu, &problem, &(tw_plan_options){sizeof(tw_plan_options), .max_sms = 1}, &plan));
    size_t bytes = tw_plan_workspace_size(plan);
    tw_plan_destroy(plan);
    return bytes;
}

static size_t gemm_workspace(int64_t size) {
    tw_gemm_problem problem = gemm_of(size, size, size, false);
    problem.prologue_a = "relu(a)", problem.prologue_b = "2 * b", problem.epilogue = "gelu(acc)";
    tw_plan *plan = NULL;
    CHECK_OK(tw_gemm_plan(cpu, &problem, &(tw_plan_options){sizeof(tw_plan_options), .max_sms = 1}, &plan));
    size_t bytes = tw_plan_workspace_size(plan);
    tw_plan_destroy(plan);
    return bytes;
}

static void check_bounded(size_t moderate, size_t huge) {
    CHECK_THAT(huge <= moderate + moderate / 10 && huge <= 10 << 20, "%zu bytes grew to %zu", moderate, huge);
}

static void test_workspace_is_bounded(void) {
    const tw_conv_problem problems[] = {
        {.kind = TW_CONV_FORWARD},
        {.padding_mode = TW_PADDING_REFLECT},
        {.padding_mode = TW_PADDING_REPLICATE, .prologue_x = "x * gate", .epilogue = "acc + gate"},
        {.padding_mode = TW_PADDING_CIRCULAR, .prologue_w = "2 * w"},
        {.kind = TW_CONV_TRANSPOSED, .prologue_x = "silu(x)"},
        {.kind = TW_CONV_FILTER_GRADIENT, .padding_mode = TW_PADDING_REFLECT, .prologue_w = "w * gate"},
    };
    for (int i = 0; i < TW_COUNT(problems); i++)
        check_bounded(conv_workspace(problems[i], 64, 128), conv_workspace(problems[i], 4096, 16384));
    check_bounded(gemm_workspace(1 << 14), gemm_workspace(1 << 20));
}

static void test_packed_weights(void) {
    enum { M = 40, N = 75, K = 1100 };
    tw_gemm_problem problem = gemm_of(M, N, K, true);
    problem.min_m = (tw_size){1, true};
    tw_plan_options options = {sizeof options, .packed_weights = true};
    tw_plan *packer = NULL, *plan = NULL, *plain = NULL;
    CHECK_OK(tw_gemm_plan(cpu, &problem, &options, &packer));
    options.max_sms = 1;
    CHECK_OK(tw_gemm_plan(cpu, &problem, &options, &plan));
    CHECK_OK(tw_gemm_plan(cpu, &problem, NULL, &plain));

    float *a = random_floats((int64_t)M * K), *b = random_floats((int64_t)K * N), *out = random_floats((int64_t)M * N);
    size_t bytes = tw_plan_packed_size(packer);
    char *packed = allocate(bytes);
    tw_pack_args args = {sizeof args, b, packed, bytes};
    CHECK_OK(tw_plan_pack_weights(packer, &args, NULL));
    static tw_sample samples[M * N];
    for (int i = 0; i < M * N; i++) samples[i].index = i;
    CHECK_OK(
        tw_gemm_reference(&problem, &(tw_gemm_args){sizeof(tw_gemm_args), .a = a, .b = b}, samples, (size_t)M * N));
    for (int m = 1; m <= M; m += 13) {
        memset(out, 0xff, sizeof *out * M * N);
        CHECK_OK(run_gemm(plan, a, packed, out, (tw_size){m, true}));
        int right = 0;
        for (int i = 0; i < m * N; i++) right += fabs(out[i] - samples[i].value) <= samples[i].tolerance;
        CHECK(right == m * N);
    }

    CHECK(tw_plan_packed_size(plain) == 0);
    CHECK_FAILS(tw_plan_pack_weights(plain, &args, NULL), TW_INVALID_ARGUMENT, "packed_weights");
    CHECK_FAILS(tw_plan_pack_weights(plan, &(tw_pack_args){sizeof args, b, packed, bytes - 1}, NULL),
                TW_INVALID_ARGUMENT, "packed_size");
    CHECK_FAILS(tw_plan_pack_weights(plan, &(tw_pack_args){sizeof args, NULL, packed, bytes}, NULL),
                TW_INVALID_ARGUMENT, "weights is NULL");
    CHECK_FAILS(tw_plan_pack_weights(plan, &(tw_pack_args){sizeof args, b, packed + 16, bytes}, NULL),
                TW_INVALID_ARGUMENT, "aligned");
    CHECK_FAILS(tw_plan_pack_weights(plan, &(tw_pack_args){sizeof args, packed, packed, bytes}, NULL),
                TW_INVALID_ARGUMENT, "overlaps");
    CHECK_FAILS(run_gemm(plan, a, packed, packed + bytes / 512 * 256, (tw_size){0}), TW_INVALID_ARGUMENT, "overlaps");
    tw_plan_destroy(packer), tw_plan_destroy(plan), tw_plan_destroy(plain);
    free(a), free(b), free(out), free(packed);
}

static void test_bad_settings(void) {
    CHECK_FAILS(tw_cpu_set_threads(-1), TW_INVALID_ARGUMENT, "thread count is -1");
    static const char *const settings[][2] = {{"TILEWAVE_CPU", "avx3"}, {"TILEWAVE_THREADS", "2x"}};
    for (int i = 0; i < 2; i++) {
        setenv(settings[i][0], settings[i][1], 1);
        CHECK_FAILS(tw_device_open("cpu", &cpu), TW_INVALID_ARGUMENT, settings[i][0]);
        unsetenv(settings[i][0]);
    }
}

int main(void) {
    test_bad_settings();
    if (!CHECK_OK(tw_device_open("cpu", &cpu))) return check_finish();
    test_threads_change_no_bit(100, 200, 1100, false);
    test_threads_change_no_bit(700, 20, 300, false);
    test_threads_change_no_bit(1, 900, 1300, true);
    test_threads_change_no_bit(3, 900, 1300, false);
    test_threads_change_no_bit(1, 900, 1300, false);
    test_threads_change_no_bit_of_a_convolution(136, 1, 13);
    test_threads_change_no_bit_of_a_convolution(40, 40, 50);
    test_offsets_past_32_bits();
    test_child_of_fork_runs();
    test_workspace_is_bounded();
    test_packed_weights();
    return check_finish();
}
