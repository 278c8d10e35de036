/* The paths of Hopper's kernel that depend on how many tiles and steps a block gets. Arguments name the devices. */
#include "plan/layout.h"
#include "support/devices.h"
#include "support/stress.h"
#include "support/trial.h"

#include <string.h>

static trial product(int64_t m, int64_t n, int64_t k) {
    trial test = {.gemm = {.struct_size = sizeof(tw_gemm_problem),
                           .a = PACKED(TW_F16, m, k),
                           .b = PACKED(TW_F16, k, n),
                           .out = PACKED(TW_F16, m, n)},
                  .repeats = stress_repeats};
    test.gemm.b.strides[0] = 1, test.gemm.b.strides[1] = k;
    return test;
}

/* Returns the blocks in a cluster. */
static int run(tw_device *device, trial *test, const char *instance, int max_sms) {
    tw_plan_options options = {.struct_size = sizeof options, .instance = instance, .max_sms = max_sms};
    tw_plan *plan = NULL;
    if (!CHECK_OK(trial_plan(device, test, &options, &plan))) return 0;
    CHECK_THAT(only_compiles(device) || trial_run_plan(device, test, plan), "%s on %d multiprocessors", instance,
               max_sms);
    CHECK(tw_plan_workspace_size(plan) == 0);
    int blocks = plan->kernels[0]->cluster;
    tw_plan_destroy(plan);
    return blocks;
}

/* One deep tile takes all the blocks that it may. They own four math waves, or eight, unevenly or not at all. */
static void test_every_size_of_cluster_joins(tw_device *device) {
    for (int blocks = 2; blocks <= TW_MOST_CLUSTER_BLOCKS; blocks++) {
        bool is_tall = blocks == 3 || blocks == 5;
        trial test = product(is_tall ? 125 : 3, 56, 256 * blocks * blocks + 8);
        test.integers = true;
        int joined = run(device, &test, is_tall ? "128x64_join" : "64x16_d512_swap_join", blocks);
        CHECK_THAT(joined == blocks, "%d of %d blocks", joined, blocks);
    }
}

static void test_a_cluster_joins_tile_after_tile(tw_device *device) {
    trial test = product(300, 72, 200);
    CHECK(run(device, &test, "128x64_join", 2) == 2);
    test.gemm.min_m = (tw_size){1, true}, test.m = (tw_size){129, true};
    run(device, &test, "128x64_join", 3);
}

static void test_one_step_is_not_cut(tw_device *device) {
    trial test = product(300, 72, 40);
    CHECK(run(device, &test, "128x64_join", 2) == 1);
}

/* Too few steps to send every piece, too few for a team to lead, and enough to space the pieces. */
static void test_long_epilogues_wait_for_the_next_tile(tw_device *device) {
    static const int steps[] = {1, 3, 9};
    for (int i = 0; i < TW_COUNT(steps); i++) {
        trial test = product(136, 520, 64 * steps[i]);
        test.gemm.epilogue = "gelu_tanh(acc + bias)";
        test.operands[0] = (tw_operand){"bias", PACKED(TW_F16, 520)};
        run(device, &test, "128x256_2x1", 2);
    }
}

/* It shares the output's buffers with the tile before, and is fetched before a shallow tile but during a deep one. */
static void test_a_residual_arrives_for_each_tile(tw_device *device) {
    const char *const instances[] = {"128x128_pingpong", "128x256_2x1"};
    for (int i = 0; i < 2 * TW_COUNT(instances); i++) {
        trial test = product(136, 520, i % 2 ? 520 : 64);
        test.integers = true;
        test.gemm.epilogue = "acc * scale + bias + c";
        test.operands[0] = (tw_operand){"scale", PACKED(TW_F32, 136, 1)};
        test.operands[1] = (tw_operand){"bias", PACKED(TW_F16, 520)};
        test.operands[2] = (tw_operand){"c", test.gemm.out};
        run(device, &test, instances[i / 2], 2);
    }
}

static void test_on(tw_device *device) {
    tw_device_info info = {.struct_size = sizeof info};
    if (!CHECK_OK(tw_device_get_info(device, &info)) || strcmp(info.arch, "sm90") != 0) return;
    if (strcmp(info.name, "sim:sm90") == 0 && !CHECK_OK(tw_device_open("sim:sm90:8", &device))) return;
    stress_begin(device);
    test_every_size_of_cluster_joins(device);
    test_a_cluster_joins_tile_after_tile(device);
    test_one_step_is_not_cut(device);
    test_long_epilogues_wait_for_the_next_tile(device);
    test_a_residual_arrives_for_each_tile(device);
}

int main(int count, char **words) {
    on_each_device(count, words, test_on);
    return check_finish();
}
