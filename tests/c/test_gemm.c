/* GEMM through the public API. Arguments name the devices. test_sweep.c covers sizes, layouts and types. */
#include "support/devices.h"
#include "support/trial.h"

#include <string.h>
#include <tilewave/device.h>
#include <tilewave/inspect.h>

static tw_gemm_problem plain(tw_dtype dtype, int64_t m, int64_t n, int64_t k) {
    return (tw_gemm_problem){.struct_size = sizeof(tw_gemm_problem),
                             .a = PACKED(dtype, m, k),
                             .b = PACKED(dtype, k, n),
                             .out = PACKED(dtype, m, n)};
}

static tw_device *open_device(const char *name) {
    tw_device *device = NULL;
    CHECK_OK(tw_device_open(name, &device));
    return device;
}

/* ---- The reference, against values worked out by hand ---- */

static void test_reference(void) {
    const float a[] = {1, 2, 3, 4, 5, 6}, b[] = {1, 0, -1, 2, 0.5F, 1}, bias[] = {10, -20};
    tw_gemm_problem problem = plain(TW_F32, 2, 2, 3);
    problem.epilogue = "relu(acc * s + bias)";
    problem.operands = (tw_operand[]){{"bias", PACKED(TW_F32, 2)}, {.name = "s"}};
    problem.operand_count = 2;
    tw_gemm_args args = {
        .struct_size = sizeof args, .a = a, .b = b, .operands = (tw_operand_value[]){{bias}, {.scalar = 2}}};
    tw_sample samples[] = {{.index = 0}, {.index = 1}, {.index = 2}, {.index = 3}};
    CHECK_OK(tw_gemm_reference(&problem, &args, samples, 4));
    CHECK(samples[0].value == 11 && samples[1].value == 0 && samples[2].value == 14 && samples[3].value == 12);
    CHECK(samples[0].tolerance > 0 && samples[0].tolerance < 1e-5);
    CHECK(samples[3].tolerance == 0); /* integers throughout */

    problem.prologue_a = "a * a";
    CHECK_OK(tw_gemm_reference(&problem, &args, samples, 4));
    CHECK(samples[0].value == 13 && samples[3].value == 152);
    samples[1].index = 4;
    CHECK_FAILS(tw_gemm_reference(&problem, &args, samples, 2), TW_INVALID_ARGUMENT, "samples[1].index is 4");
    args.b = NULL;
    CHECK_FAILS(tw_gemm_reference(&problem, &args, samples, 1), TW_INVALID_ARGUMENT, "b is NULL");
}

/* A tolerance must not hide the loss of one ordinary product, even from a long sum. */
static void test_tolerance_is_tight(void) {
    enum { DEPTH = 8192 };
    static float a[DEPTH], b[DEPTH];
    for (int i = 0; i < DEPTH; i++)
        a[i] = (float)random_between(-999, 999) / 1000, b[i] = (float)random_between(-999, 999) / 1000;
    tw_gemm_problem problem = plain(TW_F32, 1, 1, DEPTH);
    tw_sample sample = {0};
    CHECK_OK(
        tw_gemm_reference(&problem, &(tw_gemm_args){.struct_size = sizeof(tw_gemm_args), .a = a, .b = b}, &sample, 1));
    CHECK_THAT(sample.tolerance < 0.25, "%g", sample.tolerance);
}

/* ---- Bad input ---- */

static void refuses(const tw_gemm_problem *problem, const char *mention, int line) {
    tw_plan *plan = NULL;
    check_status(tw_gemm_plan(open_device("cpu"), problem, NULL, &plan), TW_INVALID_ARGUMENT, mention, __FILE__, line);
    tw_plan_destroy(plan);
}

#define REFUSES(change, mention) \
    do { \
        tw_gemm_problem p = plain(TW_F16, 4, 5, 6); \
        (change); \
        refuses(&p, mention, __LINE__); \
    } while (0)

static void test_bad_problems(void) {
    refuses(NULL, "problem is NULL", __LINE__);
    REFUSES(p.struct_size = 0, "struct_size");
    REFUSES(p.b = PACKED(TW_F16, 7, 5), "k = 6, n)");
    REFUSES(p.out = PACKED(TW_F16, 5, 4), "out has shape (5, 4), but must be (*batch = (), m = 4, n = 5)");
    REFUSES(p.b = PACKED(TW_F16, 6), "b has shape (6)");
    REFUSES((p.a = PACKED(TW_F16, 2, 4, 6), p.b = PACKED(TW_F16, 3, 6, 5)), "*batch = (2) or what broadcasts");
    REFUSES(p = plain(TW_F16, 1LL << 40, 1, 1LL << 40), "a has extents");
    REFUSES(p.b.dtype = TW_BF16, "a is f16 and b is bf16");
    REFUSES(p.out.dtype = TW_I32, "out is i32");
    REFUSES(p = plain(TW_I32, 1, 1, 1), "a has dtype i32");
    REFUSES(p.precision = TW_PRECISION_TF32, "tf32 needs f32");
    REFUSES(p.out.strides[0] = 4, "overlaps itself");
    REFUSES(p.epilogue = "acc + bias", "epilogue: column 7: unknown name \"bias\"");
    REFUSES(p.prologue_b = "2 * a", "prologue_b: column 5: unknown name \"a\"");
    REFUSES(p.operand_count = 1, "operands is NULL");
    REFUSES(p.operand_count = 65, "operand_count is 65");
    REFUSES((p.epilogue = "acc + t", p.operand_count = 1, p.operands = &(tw_operand){"t", PACKED(TW_F32, 4)}),
            "t has shape (4), which does not broadcast to out's (4, 5)");
    REFUSES(p.min_m = ((tw_size){5, true}), "min_m is 5");
    REFUSES(p.min_m.value = 1, "is_set is false");
    REFUSES(p.min_batch = ((tw_size){1, true}), "no batch axis");
    REFUSES(p.group_offsets = PACKED(TW_I32, 3), "must be (groups, k = 6, n)");
    REFUSES((p.b = PACKED(TW_F16, 2, 6, 5), p.group_offsets = PACKED(TW_F32, 3)), "group_offsets has dtype f32");
    REFUSES((p.b = PACKED(TW_F16, 2, 6, 5), p.group_offsets = PACKED(TW_I32, 2)), "groups+1 = 3");
}

static void test_bad_runs(void) {
    _Alignas(256) static float memory[1 << 18];
    tw_gemm_problem problem = plain(TW_F32, 4, 4, 4);
    problem.epilogue = "acc + c";
    problem.operands = &(tw_operand){"c", problem.out};
    problem.operand_count = 1;
    tw_plan *plan = NULL;
    if (!CHECK_OK(tw_gemm_plan(open_device("cpu"), &problem, NULL, &plan))) return;
    for (int i = 0; i < 64; i++) memory[i] = 1;
    const tw_gemm_args good = {.struct_size = sizeof good,
                               .a = memory,
                               .b = memory + 16,
                               .out = memory + 32,
                               .operands = &(tw_operand_value){memory + 32},
                               .workspace = memory + 64,
                               .workspace_size = sizeof memory - 256};
    tw_gemm_args bad[] = {good, good, good, good, good, good};
    bad[0].a = NULL;
    bad[1].b = memory + 1;
    bad[2].out = memory + 28;
    bad[3].operands = NULL;
    bad[4].operands = &(tw_operand_value){memory + 36};
    bad[5].m = (tw_size){3, true};
    const char *const mentions[] = {"a is NULL",        "aligned to 16", "out overlaps b",
                                    "operands is NULL", "in place",      "m is 3"};
    for (int i = 0; i < 6; i++) CHECK_FAILS(tw_gemm_run(plan, &bad[i], NULL), TW_INVALID_ARGUMENT, mentions[i]);
    for (int i = 0; i < 64; i++) CHECK(memory[i] == 1);
    CHECK_OK(tw_gemm_run(plan, &good, NULL));
    CHECK(memory[32] == 5 && memory[47] == 5 && memory[48] == 1);
    tw_plan_destroy(plan);
}

/* ---- The contraction that a problem becomes ---- */

static void contracts_as(tw_gemm_problem problem, const char *modes) {
    tw_plan *plan = NULL;
    char text[4096] = "";
    if (CHECK_OK(tw_gemm_plan(open_device("cpu"), &problem, NULL, &plan))) tw_plan_explain(plan, text, sizeof text);
    CHECK_THAT(strstr(text, modes), "no \"%s\" in:\n%s", modes, text);
    tw_plan_destroy(plan);
}

static void test_batches_coalesce(void) {
    tw_gemm_problem problem = plain(TW_F32, 4, 5, 6);
    problem.a = PACKED(TW_F32, 2, 1, 3, 4, 6);
    problem.out = PACKED(TW_F32, 2, 1, 3, 4, 5);
    contracts_as(problem, "batch 1, rows 24, columns 5, depth 6");
    problem.min_m = (tw_size){1, true};
    contracts_as(problem, "batch 6, rows 4,");
    problem.b = PACKED(TW_F32, 2, 1, 1, 6, 5);
    contracts_as(problem, "batch 2 x 3, rows 4,");
    problem.min_m = (tw_size){0};
    contracts_as(problem, "batch 2, rows 12,");
}

/* ---- On each device ---- */

static void test_beta_of_zero_reads_nothing(tw_device *device) {
    trial test = {.gemm = plain(TW_BF16, 70, 72, 40), .scalars = {1.5, 0}, .leaves_output_poisoned = true};
    test.gemm.epilogue = "alpha * acc + beta * c";
    test.operands[0].name = "alpha";
    test.operands[1].name = "beta";
    test.operands[2] = (tw_operand){"c", test.gemm.out};
    trial_run(device, &test);
}

static void test_empty_depth_gives_the_epilogue(tw_device *device) {
    trial test = {.gemm = plain(TW_BF16, 8, 8, 0), .operands = {{"bias", PACKED(TW_F32, 8)}}};
    test.gemm.epilogue = "acc + bias";
    trial_run(device, &test);
}

static void test_many_operands(tw_device *device) {
    trial test = {.gemm = plain(TW_F16, 33, 40, 24), .integers = true};
    test.gemm.epilogue = "(acc + p * q - r) * s + t + u";
    const char *const names[] = {"p", "q", "r", "s", "t", "u", "unused"};
    const tw_tensor tensors[] = {PACKED(TW_F16, 33, 40), PACKED(TW_I8, 40),        PACKED(TW_F64, 33, 1),
                                 PACKED(TW_I32, 1),      PACKED(TW_F8E4M3, 1, 40), PACKED(TW_I64, 33, 40),
                                 PACKED(TW_F32, 7)};
    for (int i = 0; i < 7; i++) test.operands[i] = (tw_operand){names[i], tensors[i]};
    trial_run(device, &test);
}

static void test_groups_with_their_own_bias(tw_device *device) {
    trial test = {.gemm = plain(TW_BF16, 300, 72, 40), .group_offsets = {2, 2, 150, 151, 290}, .integers = true};
    test.gemm.b = PACKED(TW_BF16, 4, 40, 72);
    test.gemm.group_offsets = PACKED(TW_I32, 5);
    test.gemm.epilogue = "acc + bias";
    test.operands[0] = (tw_operand){"bias", PACKED(TW_F32, 4, 1, 72)};
    trial_run(device, &test);
    test.gemm.a.strides[0] = 1, test.gemm.a.strides[1] = 304; /* groups start within its vectors */
    trial_run(device, &test);
}

/* With no workspace to stage it in, the load waves apply the prologue. */
static void test_prologue_in_the_load_waves(tw_device *device) {
    trial test = {.gemm = plain(TW_F16, 150, 72, 200), .operands = {{"gain", PACKED(TW_F32, 200)}}};
    test.gemm.prologue_a = "silu(a * gain + 1)";
    tw_device_info info = {.struct_size = sizeof info};
    if (!CHECK_OK(tw_device_get_info(device, &info)) || strcmp(info.name, "cpu") == 0) return;
    tw_plan *plan = NULL;
    tw_plan_options options = {.struct_size = sizeof options, .max_workspace = {0, true}};
    if (CHECK_OK(trial_plan(device, &test, &options, &plan))) trial_run_plan(device, &test, plan);
    tw_plan_destroy(plan);
}

/* The sweeps' problems are too small to be staged this way. M is a range, and the staged a's inner axis. */
static void test_f32_is_staged_along_m_and_n(tw_device *device) {
    trial test = {.gemm = plain(TW_F32, 521, 515, 37), .m = {333, true}, .integers = true};
    test.gemm.min_m = (tw_size){300, true};
    tw_device_info info = {.struct_size = sizeof info};
    if (!CHECK_OK(tw_device_get_info(device, &info)) || strcmp(info.arch, "sm90") != 0) return;
    tw_plan *plan = NULL;
    tw_plan_options options = {.struct_size = sizeof options, .instance = "256x128_outer_engine_4to8+staged"};
    if (CHECK_OK(trial_plan(device, &test, &options, &plan))) trial_run_plan(device, &test, plan);
    tw_plan_destroy(plan);
}

static void test_on(tw_device *device) {
    test_beta_of_zero_reads_nothing(device);
    test_empty_depth_gives_the_epilogue(device);
    test_many_operands(device);
    test_groups_with_their_own_bias(device);
    test_prologue_in_the_load_waves(device);
    test_f32_is_staged_along_m_and_n(device);
}

int main(int count, char **words) {
    test_reference();
    test_tolerance_is_tight();
    test_bad_problems();
    test_bad_runs();
    test_batches_coalesce();
    on_each_device(count, words, test_on);
    return check_finish();
}
