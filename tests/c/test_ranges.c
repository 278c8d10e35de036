/* Plans over ranges of N, K and image sizes. Arguments name the devices. The sweeps pair ranges with every feature. */
#include "support/devices.h"
#include "support/trial.h"

#include <string.h>
#include <tilewave/device.h>

#define SIZE(value) ((tw_size){value, true})

static tw_device *cpu;

static tw_gemm_problem gemm(tw_dtype dtype, int64_t m, int64_t n, int64_t k) {
    return (tw_gemm_problem){sizeof(tw_gemm_problem), PACKED(dtype, m, k), PACKED(dtype, k, n),
                             .out = PACKED(dtype, m, n)};
}

static tw_conv_problem with_output(tw_conv_problem problem) {
    int64_t extents[TW_MAX_RANK] = {0};
    problem.struct_size = sizeof problem;
    CHECK_OK(tw_conv_output_extents(&problem, extents));
    problem.out = tw_tensor_channels_last(problem.x.dtype, problem.x.rank, extents);
    return problem;
}

static void refuses(tw_status status, const char *mention) {
    CHECK_THAT(status != TW_OK && strstr(tw_last_error(), mention), "no \"%s\" in: %s", mention, tw_last_error());
}

static void test_a_smaller_image_is_padded_at_its_own_edge(void) {
    _Alignas(16) float x[] = {1, 2, 3, 100, 100, 100}, w[] = {1, 10, 100}, out[] = {-1, -1, -1, -1, -1, -1};
    tw_conv_problem problem = with_output((tw_conv_problem){.x = PACKED(TW_F32, 1, 1, 6),
                                                            .w = PACKED(TW_F32, 1, 1, 3),
                                                            .pad_low = {1},
                                                            .pad_high = {1},
                                                            .min_size = {SIZE(2)}});
    tw_plan *plan = NULL;
    if (!CHECK_OK(tw_conv_plan(cpu, &problem, NULL, &plan))) return;
    tw_conv_args args = {sizeof args, x, w, out, .workspace_size = tw_plan_workspace_size(plan), .size = {SIZE(3)}};
    CHECK_OK(tw_device_allocate(cpu, args.workspace_size, &args.workspace));
    CHECK_OK(tw_conv_run(plan, &args, NULL));
    CHECK(out[0] == 210 && out[1] == 321 && out[2] == 32 && out[3] == -1);

    args.size[0].value = 1;
    refuses(tw_conv_run(plan, &args, NULL), "size[0] is 1, but the plan's range is 2 to 6");
    args.size[0] = args.size[1] = SIZE(3);
    refuses(tw_conv_run(plan, &args, NULL), "size[1] is 3, but a run of this problem cannot choose it");
    CHECK_OK(tw_device_free(cpu, args.workspace));
    tw_plan_destroy(plan);
}

static void test_bad_ranges(void) {
    tw_plan *plan = NULL;
    tw_conv_problem conv = with_output((tw_conv_problem){.x = PACKED(TW_F32, 1, 1, 9), .w = PACKED(TW_F32, 1, 1, 3)});
    conv.min_size[0] = SIZE(2);
    refuses(tw_conv_plan(cpu, &conv, NULL, &plan), "min_size[0] is too small: x has size 2");
    conv.min_size[0] = conv.min_size[1] = SIZE(3);
    refuses(tw_conv_plan(cpu, &conv, NULL, &plan), "min_size[1] is set");

    tw_gemm_problem problem = gemm(TW_F32, 4, 32, 16);
    problem.min_k = SIZE(0);
    refuses(tw_gemm_plan(cpu, &problem, NULL, &plan), "min_k is 0");
    problem.min_k = SIZE(4), problem.k_multiple = 8;
    refuses(tw_gemm_plan(cpu, &problem, NULL, &plan), "k_multiple is 8, but k goes from 4 to 16");
    problem.k_multiple = 4;
    refuses(tw_gemm_plan(cpu, &problem, &(tw_plan_options){sizeof(tw_plan_options), .packed_weights = true}, &plan),
            "n or k is a range");
    if (!CHECK_OK(tw_gemm_plan(cpu, &problem, NULL, &plan))) return;
    refuses(tw_gemm_run(plan, &(tw_gemm_args){sizeof(tw_gemm_args), .k = SIZE(6)}, NULL),
            "k is 6, but the plan is for multiples of 4");
    tw_plan_destroy(plan);
}

/* The CPU has only one instance. */
static tw_plan *plan_on(tw_device *device, trial *test, const char *instance) {
    tw_plan *plan = NULL;
    tw_plan_options options = {sizeof options, .max_sms = 6, .instance = device == cpu ? NULL : instance};
    CHECK_OK(trial_plan(device, test, &options, &plan));
    return plan;
}

static void test_a_split_depth_may_be_shorter_than_its_parts(tw_device *device) {
    const char *const instances[] = {"64x16_d512_swap_split", "64x16_d512_swap_join", "128x256_2x1_stream"};
    for (int i = 0; i < TW_COUNT(instances); i++) {
        trial test = {.gemm = gemm(TW_BF16, 9, 56, 2048), .integers = true};
        test.gemm.min_k = SIZE(1);
        tw_plan *plan = plan_on(device, &test, instances[i]);
        for (int64_t k = 1; plan && k <= 2048; k = 5 * k + 3) test.k = SIZE(k), trial_run_plan(device, &test, plan);
        tw_plan_destroy(plan);
    }
}

/* With a stride of two, the last window ends in the padding at every other size. */
static void test_strided_images_of_either_parity(tw_device *device) {
    trial test = {.conv = with_output((tw_conv_problem){.x = CHANNELS_LAST(TW_F16, 2, 64, 12, 12),
                                                        .w = CHANNELS_LAST(TW_F16, 16, 64, 3, 3),
                                                        .stride = {2, 2},
                                                        .pad_low = {1, 1},
                                                        .pad_high = {1, 1},
                                                        .min_size = {SIZE(1), SIZE(1)}})};
    tw_plan *plan = plan_on(device, &test, "64x128");
    for (int64_t size = 1; plan && size <= 12; size += 3) {
        test.size[0] = SIZE(size), test.size[1] = SIZE(13 - size);
        trial_run_plan(device, &test, plan);
    }
    tw_plan_destroy(plan);
}

static void test_a_filter_gradient_of_no_images_is_zero(tw_device *device) {
    const struct {
        const char *instance;
        int64_t taps;
    } cases[] = {{"128x64_split", 3}, {"64x128_join", 1}, {"patch_gradient_64x64", 3}};
    for (int i = 0; i < TW_COUNT(cases); i++) {
        int64_t taps = cases[i].taps;
        trial test = {.conv = {sizeof(tw_conv_problem), .kind = TW_CONV_FILTER_GRADIENT,
                               .x = CHANNELS_LAST(TW_F16, 3, 64, 6 + taps, 6 + taps),
                               .w = CHANNELS_LAST(TW_F16, 3, 16, 7, 7),
                               .out = CHANNELS_LAST(TW_F16, 16, 64, taps, taps), .min_batch = SIZE(0)},
                      .integers = true};
        tw_plan *plan = plan_on(device, &test, cases[i].instance);
        for (int64_t batch = 0; plan && batch <= 2; batch += 2)
            test.batch = SIZE(batch), trial_run_plan(device, &test, plan);
        tw_plan_destroy(plan);
    }
}

static void test_on(tw_device *device) {
    test_a_filter_gradient_of_no_images_is_zero(device);
    test_a_split_depth_may_be_shorter_than_its_parts(device);
    test_strided_images_of_either_parity(device);
}

int main(int count, char **words) {
    if (!CHECK_OK(tw_device_open("cpu", &cpu))) return check_finish();
    test_a_smaller_image_is_padded_at_its_own_edge();
    test_bad_ranges();
    on_each_device(count, words, test_on);
    return check_finish();
}
