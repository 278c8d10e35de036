/* Choosing over ranges, the plan's options, and what a run checks, with a toy operator on the mock driver. */
#include "mock/nvidia.h"
#include "mock/toy.h"
#include "plan/layout.h"
#include "support/check.h"

#include <tilewave/inspect.h>

#include <string.h>

static const tw_plan_options defaults;

static const char *launched_at(const tw_plan *plan, int64_t m) {
    tw_call call = toy_call(m);
    mock_last_launch.name[0] = '\0';
    CHECK_OK(tw_plan_run(plan, &call));
    return mock_last_launch.name;
}

static void test_buckets(void) {
    for (int64_t size = 0; size < 5000; size++) {
        int bucket = tw_bucket_of(size);
        CHECK(size <= tw_bucket_top(bucket) && (bucket == 0 || size > tw_bucket_top(bucket - 1)));
    }
    CHECK(tw_bucket_top(tw_bucket_of(8192)) == 8192 && tw_bucket_top(tw_bucket_of(8193)) == 12288);
    CHECK(tw_bucket_of(INT64_MAX) == 125);
}

static void test_range(void) {
    tw_plan *plan = NULL;
    int before = mock.compiles;
    CHECK_OK(toy_plan("cuda", (toy_problem){.min = 0, .max = 5000, .salt = "range"}, defaults, &plan));
    CHECK(mock.compiles == before + 3 && tw_plan_kernel_count(plan) == 3);
    CHECK(strcmp(tw_plan_instance(plan), "large") == 0 && tw_plan_workspace_size(plan) == 1024);
    for (int64_t m = 0; m <= 5000; m++) { /* large and small each serve below where they are best, within 5% */
        const char *expected = m == 0 ? "" : m <= 6 ? "twin" : m <= 128 ? "small" : "large";
        CHECK_THAT(strcmp(launched_at(plan, m), expected) == 0, "m = %d took %s", (int)m, mock_last_launch.name);
    }
    CHECK(mock.compiles == before + 3);

    char text[2048], cut[8];
    size_t length = tw_plan_explain(plan, text, sizeof text);
    CHECK(length == strlen(text) && tw_plan_explain(plan, cut, sizeof cut) == length && strlen(cut) == 7);
    CHECK(strstr(text, "salt: range") && strstr(text, "m <= 128: small") && strstr(text, "refused: it is a toy"));
    tw_plan_destroy(plan);
}

static void test_inspection(void) {
    static const char *const ranked[] = {"large", "small", "twin", "never"};
    tw_plan *plan = NULL;
    CHECK_OK(toy_plan("cuda", (toy_problem){.min = 1000, .max = 1000}, defaults, &plan));
    tw_candidate candidate = {.struct_size = sizeof candidate};
    CHECK(tw_plan_candidate_count(plan) == TW_COUNT(ranked));
    for (int i = 0; i < TW_COUNT(ranked) && CHECK_OK(tw_plan_candidate(plan, i, &candidate)); i++)
        CHECK(strcmp(candidate.instance, ranked[i]) == 0 && (candidate.refusal != NULL) == (i == 3));
    CHECK_FAILS(tw_plan_candidate(plan, 4, &candidate), TW_INVALID_ARGUMENT, "has 4 candidates");

    tw_kernel_info info = {.struct_size = sizeof info};
    CHECK_OK(tw_plan_kernel(plan, 0, &info));
    CHECK(info.threads == 64 && info.registers == 42 && info.shared_bytes == 90000 && info.spill_bytes == 0);
    CHECK(strlen(info.cache_key) == 64 && strstr(info.source, "TW_THREADS 64") && strstr(info.compiler_log, "ptxas"));
    CHECK_FAILS(tw_plan_kernel(plan, -1, &info), TW_INVALID_ARGUMENT, "index is -1");
    tw_plan_destroy(plan);
}

static void check_choice(toy_problem problem, tw_plan_options options, const char *expected) {
    tw_plan *plan = NULL;
    if (CHECK_OK(toy_plan("cuda", problem, options, &plan)))
        CHECK_THAT(strcmp(launched_at(plan, problem.max), expected) == 0, "%s, not %s", mock_last_launch.name,
                   expected);
    tw_plan_destroy(plan);
}

static void test_options(void) {
    toy_problem problem = {.min = 1000, .max = 1000, .salt = "options"};
    tw_plan *plan = NULL;
    CHECK_FAILS(toy_plan("cuda", problem, (tw_plan_options){.no_compile = true}, &plan), TW_NO_COMPILER, "no_compile");
    check_choice(problem, (tw_plan_options){.instance = "twin"}, "twin");
    check_choice(problem, (tw_plan_options){.no_compile = true}, "twin");
    check_choice(problem, (tw_plan_options){.max_workspace = {1023, true}}, "small");
    check_choice(problem, (tw_plan_options){.no_compile = true}, "small");
    check_choice(problem, (tw_plan_options){.max_workspace = {1024, true}}, "large");

    CHECK_FAILS(toy_plan("cuda", problem, (tw_plan_options){.instance = "never"}, &plan), TW_UNSUPPORTED, "is a toy");
    CHECK_FAILS(toy_plan("cuda", problem, (tw_plan_options){.instance = "big"}, &plan), TW_INVALID_ARGUMENT,
                "large, small");
    CHECK_FAILS(toy_plan("cuda", problem, (tw_plan_options){.instance = "large", .max_workspace = {0, true}}, &plan),
                TW_UNSUPPORTED, "1024 bytes of workspace");
    CHECK_FAILS(toy_plan("cuda", problem, (tw_plan_options){.max_sms = -1}, &plan), TW_INVALID_ARGUMENT, "max_sms");
    CHECK_FAILS(toy_plan("cuda", problem, (tw_plan_options){.max_workspace = {-1, true}}, &plan), TW_INVALID_ARGUMENT,
                "max_workspace");
    CHECK_FAILS(toy_plan("cpu", problem, defaults, &plan), TW_UNSUPPORTED, "the CPU cannot run");
    CHECK_FAILS(toy_plan("cuda", (toy_problem){.min = 1, .max = 1000, .salt = "#error"}, defaults, &plan),
                TW_COMPILE_FAILED, "has an #error");
    CHECK(plan == NULL);
}

/* x and y have every other float. The change is made to a sound call of m = 100. */
#define CHECK_RUN(plan, change, status, mention) \
    do { \
        tw_call call = toy_call(100); \
        char *x = call.buffers[0]; \
        (void)x, (void)(change); \
        int launches = mock.launches; \
        CHECK_FAILS(tw_plan_run(plan, &call), status, mention); \
        CHECK((status) == TW_OK || mock.launches == launches); \
    } while (0)

static void test_run_checks(void) {
    tw_plan *plan = NULL, *in_place = NULL, *offline = NULL;
    CHECK_OK(toy_plan("cuda", (toy_problem){.min = 0, .max = 1000}, defaults, &plan));
    CHECK_RUN(plan, call.variables[0] = 1001, TW_INVALID_ARGUMENT, "m is 1001, but the plan's range is 0 to 1000");
    CHECK_RUN(plan, call.variables[0] = -1, TW_INVALID_ARGUMENT, "m is -1");
    CHECK_RUN(plan, call.buffers[1] = NULL, TW_INVALID_ARGUMENT, "y is NULL");
    CHECK_RUN(plan, (call.buffers[0] = call.buffers[1] = NULL, call.variables[0] = 0), TW_OK, "");
    CHECK_RUN(plan, call.buffers[0] = x + 2, TW_INVALID_ARGUMENT, "aligned to 4 bytes");
    CHECK_RUN(plan, call.workspace_size = 1023, TW_INVALID_ARGUMENT, "needs 1024 bytes");
    CHECK_RUN(plan, call.workspace = NULL, TW_INVALID_ARGUMENT, "workspace is NULL");
    CHECK_RUN(plan, call.workspace = x + 4096 + 128, TW_INVALID_ARGUMENT, "aligned to 256");
    CHECK_RUN(plan, call.workspace = x + 768, TW_INVALID_ARGUMENT, "workspace overlaps x");
    CHECK_RUN(plan, call.workspace = x + 1024, TW_OK, ""); /* within x as planned, but past this run's */
    CHECK_RUN(plan, call.workspace = call.buffers[1], TW_INVALID_ARGUMENT, "y overlaps workspace");
    CHECK_RUN(plan, call.buffers[1] = x, TW_INVALID_ARGUMENT, "y overlaps x");
    CHECK_RUN(plan, call.buffers[1] = x + 792, TW_INVALID_ARGUMENT, "y overlaps x");
    CHECK_RUN(plan, call.buffers[1] = x + 800, TW_OK, "");
    CHECK_RUN(plan, call.buffers[1] = x + 4, TW_OK, ""); /* interleaved */

    CHECK_OK(toy_plan("cuda", (toy_problem){.min = 0, .max = 1000, .in_place = true}, defaults, &in_place));
    CHECK_RUN(in_place, call.buffers[1] = x, TW_OK, "");
    CHECK_RUN(in_place, call.buffers[1] = x + 8, TW_INVALID_ARGUMENT, "same pointer and strides");

    CHECK_OK(toy_plan("offline:sm90", (toy_problem){.min = 100, .max = 100}, defaults, &offline));
    CHECK_RUN(offline, 0, TW_NO_DEVICE, "cannot run");
    CHECK_FAILS(tw_gemm_run(plan, &(tw_gemm_args){.struct_size = sizeof(tw_gemm_args)}, NULL), TW_INVALID_ARGUMENT,
                "is for a toy");
    tw_plan_destroy(plan);
    tw_plan_destroy(in_place);
    tw_plan_destroy(offline);
}

int main(void) {
    mock_install();
    test_buckets();
    test_range();
    test_inspection();
    test_options();
    test_run_checks();
    return check_finish();
}
