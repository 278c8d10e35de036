#include "support/unary.h"

#include "device/device.h"
#include "ops/permute/permute.h"
#include "ops/reduce/reduce.h"
#include "support/check.h"
#include "support/harness.h"
#include "support/stress.h"
#include "support/turns.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilewave/device.h>

tw_dtype random_dtype(void) {
    static const tw_dtype common[] = {TW_F16, TW_BF16, TW_F32};
    return random_between(0, 1) ? common[random_between(0, 2)] : (tw_dtype)random_between(TW_F16, TW_I64);
}

void random_extents(int rank, int64_t elements, int64_t *extents) {
    int64_t grain = random_between(0, 1) ? 8 : 1, first = random_between(0, 7);
    for (int i = 0; i < rank; i++) {
        int64_t fair = (int64_t)pow((double)elements, (i == rank - 1 ? 1 : 1.4) / (rank - i));
        int64_t extent = random_between(0, 3) ? random_between(fair / 2 + 1, fair + 1) : random_between(1, 4);
        if (extent > grain) extent -= extent % grain;
        extents[(first + i) % rank] = random_between(0, 99) ? extent : 0;
        elements /= extent;
    }
}

#define PROBLEMS(test) \
    const tw_reduce_problem reduce = {sizeof reduce, (test)->x, (test)->out, (test)->op}; \
    const tw_permute_problem permute = {sizeof permute, (test)->x, (test)->out, (test)->axes}

bool unary_run(tw_device *device, const unary *test, const char *instance) {
    PROBLEMS(test);
    const tw_schema *schema = test->is_reduce ? &tw_reduce_schema : &tw_permute_schema;
    const void *problem = test->is_reduce ? (const void *)&reduce : &permute;
    tw_plan_options options = {.struct_size = sizeof options, .max_sms = test->max_sms, .instance = instance};
    tw_plan *plan = NULL;
    harness run;
    bool passes = harness_open(&run, device, schema, problem) &&
                  CHECK_OK(tw_schema_plan(schema, device, problem, &options, &plan));
    run.expected = test->expected;
    if (passes) test->fill(test, &run.tensors[TW_INPUT]); /* in any case, so that the same numbers are drawn */
    passes = passes && (only_compiles(device) || harness_run(&run, plan, stress_repeats));
    harness_close(&run);
    tw_plan_destroy(plan);
    return passes;
}

static const char *instance_for(const tw_device *device, const unary *test, int turn) {
    PROBLEMS(test);
    return test->is_reduce ? instance_in_turn(device, &tw_reduce_schema, &reduce, test->max_sms, turn)
                           : instance_in_turn(device, &tw_permute_schema, &permute, test->max_sms, turn);
}

/* A simulator that only these tests open, and give waves of 64 lanes. */
static const char wide_waves[] = "sim:sm80:64";

static void sweep_device(const char *name, int count, int seed, unary_draw draw, void (*fixed)(tw_device *device)) {
    tw_device *device;
    tw_status status = tw_device_open(name, &device);
    if (status == TW_NO_DEVICE) printf("skipped %s: %s\n", name, tw_last_error());
    if (status == TW_NO_DEVICE || !CHECK_OK(status)) return;
    if (strcmp(name, wide_waves) == 0) device->target.wave_size = 64;
    stress_begin(device);
    if (fixed) fixed(device);
    random_seed((uint64_t)seed);
    int turn = 0;
    for (int refusals = 0; turn < count && CHECK(refusals < 1000);) {
        unary test = draw(random_between(0, 15) ? 40000 : device->target.is_simulated ? 100000 : 600000);
        const char *instance = device->compiler ? instance_for(device, &test, turn + seed) : NULL;
        refusals = device->compiler && !instance ? refusals + 1 : 0;
        if (refusals) continue;
        if (!unary_run(device, &test, instance)) fprintf(stderr, "  problem %d of seed %d\n", turn, seed);
        turn++;
    }
    printf("%d problems on %s\n", turn, name);
}

void unary_sweep(int argument_count, char **arguments, unary_draw draw, void (*fixed)(tw_device *device)) {
    if (argument_count > 2) {
        int seed = argument_count > 3 ? (int)strtol(arguments[3], NULL, 10) : 1;
        sweep_device(arguments[1], (int)strtol(arguments[2], NULL, 10), seed, draw, NULL);
        return;
    }
    int scale = getenv("TILEWAVE_TEST_FULL") ? 20 : 1;
    sweep_device("cpu", 300 * scale, 1, draw, fixed);
    sweep_device("sim:sm90", 15 * scale, 1, draw, fixed);
    sweep_device(wide_waves, 15 * scale, 3, draw, NULL);
    sweep_device("sim:gfx942", 4 * scale, 3, draw, NULL);
    sweep_device("cuda", 15 * scale, 2, draw, fixed);
    sweep_device("hip", 15 * scale, 2, draw, fixed);
}
