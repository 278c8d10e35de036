/* A B200 takes its tensor-memory kernels only where `tilewave check` has passed. The mock driver plays the card. */
#define _POSIX_C_SOURCE 200809L
#include "mock/nvidia.h"
#include "plan/checks.h"
#include "support/check.h"
#include "support/examples.h"

#include <tilewave/inspect.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool has(const char *text, const char *part) { return text && strstr(text, part); }

/* `advice` is a part of what the plan's explanation says, or NULL if that must not mention the check. */
static void check_gemm(tw_device *device, bool takes_tensor_memory, const char *advice) {
    static char text[1 << 16];
    const tw_gemm_problem problem = example_gemm(TW_BF16, 4096, 4096, 4096);
    tw_plan *plan = NULL;
    if (!CHECK_OK(tw_gemm_plan(device, &problem, NULL, &plan))) return;
    CHECK_THAT(has(tw_plan_instance(plan), "tensor_") == takes_tensor_memory, "it took %s", tw_plan_instance(plan));
    tw_plan_explain(plan, text, sizeof text);
    CHECK(advice ? has(text, advice) : !has(text, "tilewave check"));
    tw_plan_destroy(plan);
}

int main(void) {
    char tuning[512];
    snprintf(tuning, sizeof tuning, "%s/tuning.txt", mock_install());
    setenv("TILEWAVE_TUNING", tuning, 1);
    mock.capabilities[1] = 100, mock.capabilities[2] = 120, mock.nvrtc_version = 1208;
    tw_device *hopper, *card, *forced, *geforce;
    if (!CHECK_OK(tw_device_open("cuda:0", &hopper)) || !CHECK_OK(tw_device_open("cuda:1", &card)) ||
        !CHECK_OK(tw_device_open("cuda:1:sm100", &forced)) || !CHECK_OK(tw_device_open("cuda:2", &geforce)))
        return check_finish();
    CHECK(!*tw_device_advice(hopper) && !*tw_device_advice(forced) && !*tw_device_advice(geforce));
    check_gemm(forced, true, NULL);
    check_gemm(geforce, false, NULL);

    CHECK_OK(tw_check_add(hopper, "gemm", true));
    CHECK_OK(tw_check_add(card, "conv", true));
    check_gemm(card, false, "run `tilewave check`");
    CHECK_OK(tw_check_add(forced, "gemm", true)); /* as the command's children do */
    check_gemm(card, true, NULL);
    CHECK(has(tw_device_advice(card), "run `tilewave check`"));
    CHECK_OK(tw_check_add(card, "gemm", false));
    check_gemm(card, false, "failed their check");

    static const char *const families[] = {"gemm", "attention", "attention_backward", "ssd"};
    for (int i = 0; i < TW_COUNT(families); i++) CHECK_OK(tw_check_add(card, families[i], true));
    CHECK(!*tw_device_advice(card));
    return check_finish();
}
