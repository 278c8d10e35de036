#include "support/unary.h"

#include "device/device.h"
#include "ops/permute/permute.h"
#include "ops/reduce/reduce.h"
#include "support/check.h"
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

static bool compare(const unary *test, const guarded_tensor *x, const void *out) {
    PROBLEMS(test);
    for (int64_t place = 0, count = tw_tensor_count(&test->out); place < count;) {
        tw_sample samples[256];
        size_t batch = 0;
        for (; batch < 256 && place < count; place++)
            samples[batch++] = (tw_sample){.index = place, .value = test->expected ? test->expected[place] : 0};
        tw_reduce_args reduce_args = {.struct_size = sizeof reduce_args, .x = guarded_host(x)};
        tw_permute_args permute_args = {.struct_size = sizeof permute_args, .x = guarded_host(x)};
        if (!test->expected &&
            !CHECK_OK(test->is_reduce ? tw_reduce_reference(&reduce, &reduce_args, samples, batch)
                                      : tw_permute_reference(&permute, &permute_args, samples, batch)))
            return false;
        for (const tw_sample *s = samples; s < samples + batch; s++) {
            double found = tw_dtype_load(test->out.dtype, out, element_offset(&test->out, s->index));
            if (found == s->value || fabs(found - s->value) <= s->tolerance || (isnan(found) && isnan(s->value)))
                continue;
            return CHECK_THAT(false, "element %lld is %.17g, not %.17g within %g", (long long)s->index, found, s->value,
                              s->tolerance);
        }
    }
    return true;
}

static char *run_once(const unary *test, const tw_plan *plan, guarded_tensor *buffers) {
    const void *x = guarded_pointer(&buffers[0]);
    void *out = guarded_pointer(&buffers[1]), *workspace = guarded_pointer(&buffers[2]);
    size_t size = tw_plan_workspace_size(plan);
    tw_status status =
        test->is_reduce
            ? tw_reduce_run(plan, &(tw_reduce_args){sizeof(tw_reduce_args), x, out, workspace, size}, NULL)
            : tw_permute_run(plan, &(tw_permute_args){sizeof(tw_permute_args), x, out, workspace, size}, NULL);
    return CHECK_OK(status) ? guarded_download(&buffers[1]) : NULL;
}

static bool run_plan(tw_device *device, const unary *test, const tw_plan *plan) {
    tw_tensor workspace = {.dtype = TW_F8E4M3,
                           .rank = 1,
                           .extents = {(int64_t)tw_plan_workspace_size(plan)},
                           .strides = {1},
                           .alignment = 256};
    guarded_tensor buffers[3] = {0};
    bool passes = guarded_create(device, &test->x, &buffers[0]) && guarded_create(device, &test->out, &buffers[1]) &&
                  guarded_create(device, &workspace, &buffers[2]);
    if (passes) test->fill(test, &buffers[0]);
    for (int i = 0; i < 3; i++) passes = passes && guarded_upload(&buffers[i]);
    bool is_done = passes && only_compiles(device); /* only now, so that the same random numbers are drawn */
    char *first = passes && !is_done ? run_once(test, plan, buffers) : NULL;
    passes = first && compare(test, &buffers[0], first + buffers[1].origin) &&
             guarded_is_intact(&buffers[1], "out", first, &test->out);
    for (int repeat = 1; repeat <= stress_repeats && passes; repeat++) {
        char *again = guarded_upload(&buffers[1]) ? run_once(test, plan, buffers) : NULL;
        passes = again && CHECK_THAT(memcmp(first, again, buffers[1].bytes) == 0, "repeat %d gave other bits", repeat);
        free(again);
    }
    char *scratch = passes ? guarded_download(&buffers[2]) : NULL;
    passes = scratch && guarded_is_intact(&buffers[2], "workspace", scratch, &workspace);
    free(first);
    free(scratch);
    for (int i = 0; i < 3; i++) guarded_destroy(&buffers[i]);
    return passes || is_done;
}

bool unary_run(tw_device *device, const unary *test, const char *instance) {
    PROBLEMS(test);
    tw_plan_options options = {.struct_size = sizeof options, .max_sms = test->max_sms, .instance = instance};
    tw_plan *plan = NULL;
    bool passes = CHECK_OK(test->is_reduce ? tw_reduce_plan(device, &reduce, &options, &plan)
                                           : tw_permute_plan(device, &permute, &options, &plan)) &&
                  run_plan(device, test, plan);
    if (!passes) {
        fprintf(stderr, "  %s on %s, %s\n", test->is_reduce ? tw_reduce_op_name(test->op) : "permute", device->name,
                plan ? tw_plan_instance(plan) : "");
        for (const tw_tensor *t = &test->x; t; t = t == &test->x ? &test->out : NULL)
            fprintf(stderr, "  %s %s by %s\n", tw_dtype_name(t->dtype), TW_SHAPE(t), TW_STRIDES(t));
    }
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
