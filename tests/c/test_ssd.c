/* SSD on the CPU, the simulator and any GPU: every feature, and the faults that other SSD kernels have had.
 * `test_ssd [DEVICE [PART]]` runs less; the parts are listed at the end. */
#include "core/system.h"
#include "support/check.h"
#include "support/ssd_trial.h"

#include <tilewave/device.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A kind of back end, with the instance that stands for it, and the one that splits sequences. */
typedef struct subject {
    tw_device *device;
    const char *instance, *split_instance;
    bool takes_anything; /* f32, any layout and any size */
} subject;

enum { FEW_SMS = 3, MODEL = SSD_D | SSD_FINAL, SERVER = SSD_D | SSD_IN_PLACE | SSD_SLOTS | SSD_SLICES };

static void run_whole(ssd_trial *test, const char *instance, int max_sms) {
    if (ssd_trial_start(test, instance, max_sms) && ssd_trial_run(test, 0, test->length)) ssd_trial_check(test);
}

static void run_case(const char *name, tw_device *device, const char *instance, int max_sms, const ssd_case *shape) {
    ssd_trial test;
    ssd_trial_create(name, device, shape, &test);
    run_whole(&test, instance, max_sms);
    ssd_trial_destroy(&test);
}

static void test_features(const subject *s) {
    static const struct {
        const char *name;
        ssd_case shape;
    } cases[] = {
        {"a model's call", {TW_BF16, 2, 321, 4, 64, 2, 128, .features = MODEL}},
        {"every option",
         {TW_F16, 2, 70, 2, 80, 1, 64,
          .features =
              SSD_D_PER_CHANNEL | SSD_GATE | SSD_DT_LIMIT | SSD_INITIAL | SSD_FINAL | SSD_NARROW_STATES | SSD_SLICES}},
        {"no option", {TW_BF16, 1, 65, 6, 24, 3, 40, .features = SSD_RAW_DT}},
    };
    for (int i = 0; i < TW_COUNT(cases); i++) run_case(cases[i].name, s->device, s->instance, FEW_SMS, &cases[i].shape);
}

static void test_any_problem(const subject *s) {
    const unsigned everything = SSD_D_PER_CHANNEL | SSD_GATE | SSD_IN_PLACE | SSD_SLOTS | SSD_WILD;
    run_case("f32", s->device, s->instance, FEW_SMS, &(ssd_case){TW_F32, 3, 67, 3, 7, 1, 13, .features = everything});
    run_case("wild", s->device, s->instance, FEW_SMS,
             &(ssd_case){TW_F16, 1, 90, 2, 33, 2, 70, everything, 3, {0, 66, 67, 90}});
}

/* Small integers, steps of one and no decay make every product exact, so one wrong element cannot hide. */
static void test_exact(const subject *s) {
    ssd_trial test;
    ssd_trial_create("exact", s->device,
                     &(ssd_case){TW_F16, 1, 150, 2, 64, 1, 64, .features = SSD_RAW_DT | SSD_IN_PLACE}, &test);
    static const tw_ssd_buffer drawn[] = {TW_SSD_X, TW_SSD_B, TW_SSD_C, TW_SSD_DT, TW_SSD_INITIAL_STATES};
    for (int i = 0; i < TW_COUNT(drawn); i++)
        guarded_randomize(&test.harness.tensors[drawn[i]], &test.harness.tensors[drawn[i]].tensor, 2, true);
    for (int head = 0; head < 2; head++) ssd_trial_set(&test, TW_SSD_A, head, 0);
    test.is_exact = true;
    run_whole(&test, s->instance, FEW_SMS);
    ssd_trial_destroy(&test);
}

/* Boundaries in and at the edges of chunks, empty and one-token sequences, and tokens of no sequence at both ends. */
static const ssd_case packed = {TW_BF16, 1,   300,    2, 64,
                                1,       128, SERVER, 9, {3, 40, 41, 105, 105, 109, 114, 244, 290, 290}};

static void test_packed(const subject *s) {
    ssd_trial test;
    ssd_trial_create("packed", s->device, &packed, &test);
    run_whole(&test, s->instance, FEW_SMS);

    /* Sequence 1 and the tokens after the last are NaN, within the last chunks of sequences 0 and 7. */
    test.name = "NaN beside a sequence";
    static const tw_ssd_buffer streams[] = {TW_SSD_X, TW_SSD_DT, TW_SSD_B, TW_SSD_C};
    for (int i = 0; i < TW_COUNT(streams); i++) {
        int64_t token_size = tw_tensor_count(&test.harness.tensors[streams[i]].tensor) / packed.length;
        for (int64_t at = 0; at < packed.length * token_size; at++)
            if (at / token_size == 40 || at / token_size >= 290) ssd_trial_set(&test, streams[i], at, NAN);
    }
    run_whole(&test, s->instance, FEW_SMS);

    /* Sequences overlap, so the results are not defined. The guards and the simulator still watch every access. */
    test.name = "invalid offsets and slots";
    static const double offsets[] = {-5, 1e9, 0, 300, -2e9, 299, 7, 301, 0, 2147483647};
    for (int i = 0; i < TW_COUNT(offsets); i++) ssd_trial_set(&test, TW_SSD_CU_SEQLENS, i, offsets[i]);
    ssd_trial_set(&test, TW_SSD_READ_SLOTS, 0, 11);
    ssd_trial_set(&test, TW_SSD_WRITE_SLOTS, 0, 0x1p32);
    if (ssd_trial_start(&test, s->instance, 1)) ssd_trial_run(&test, 0, test.length);
    ssd_trial_destroy(&test);
}

/* Steps of 1e4 with a = -1e4, among ordinary ones: the history vanishes, and what follows is still accurate. */
static void test_large_decay(const subject *s) {
    ssd_trial test;
    ssd_trial_create("large decay", s->device, &(ssd_case){TW_BF16, 2, 100, 4, 64, 2, 128, .features = MODEL}, &test);
    ssd_trial_set(&test, TW_SSD_A, 0, -1e4);
    ssd_trial_set(&test, TW_SSD_A, 1, -3e38);
    for (int64_t at = 0; at < 800; at += 37) ssd_trial_set(&test, TW_SSD_DT, at, 1e4);
    run_whole(&test, s->instance, FEW_SMS);
    ssd_trial_destroy(&test);
}

/* Thousands of equal steps that barely decay: an error in their factor would add up. */
static void test_slow_decay(const subject *s) {
    ssd_trial test;
    ssd_trial_create("slow decay", s->device,
                     &(ssd_case){TW_F32, 1, 3000, 2, 2, 1, 8, .features = SSD_RAW_DT | SSD_FINAL}, &test);
    for (int head = 0; head < 2; head++) ssd_trial_set(&test, TW_SSD_A, head, -0.02 - 0.003 * head);
    for (int64_t at = 0; at < 6000; at++) ssd_trial_set(&test, TW_SSD_DT, at, 0.03);
    run_whole(&test, s->instance, FEW_SMS);
    ssd_trial_destroy(&test);
}

/* One plan, by default, serves a prompt in pieces and then decodes. The reference sees the whole. */
static void test_pieces(tw_device *device) {
    ssd_trial test;
    ssd_trial_create("pieces, then decode", device,
                     &(ssd_case){TW_BF16, 2, 140, 8, 16, 1, 64, .features = SSD_D | SSD_IN_PLACE | SSD_ANY_SIZE},
                     &test);
    static const int64_t pieces[] = {70, 0, 67, 1, 1, 1};
    bool is_right = ssd_trial_start(&test, NULL, FEW_SMS);
    for (int64_t i = 0, first = 0; i < TW_COUNT(pieces) && is_right; first += pieces[i++])
        is_right = ssd_trial_run(&test, first, pieces[i]);
    if (is_right) ssd_trial_check(&test);
    ssd_trial_destroy(&test);
}

/* What lies past the run's sizes is NaN, or poison that must stay. */
static void test_smaller_sizes(const subject *s) {
    ssd_trial test;
    ssd_trial_create("smaller sizes", s->device,
                     &(ssd_case){TW_BF16, 2, 140, 8, 16, 1, 64, .features = SSD_D | SSD_IN_PLACE | SSD_ANY_SIZE},
                     &test);
    for (int64_t at = INT64_C(70) * 64; at < INT64_C(140) * 64; at++) ssd_trial_set(&test, TW_SSD_B, at, NAN);
    static const int64_t sizes[][2] = {{1, 70}, {2, 0}, {0, 5}};
    for (int i = 0; i < TW_COUNT(sizes); i++) {
        test.sequences = sizes[i][0];
        test.length = sizes[i][1];
        run_whole(&test, s->instance, FEW_SMS);
    }
    ssd_trial_destroy(&test);
}

static void test_split(const subject *s) {
    run_case("split", s->device, s->split_instance, 4,
             &(ssd_case){TW_BF16, 1, 3200, 2, 16, 1, 32, .features = SSD_IN_PLACE});
    ssd_trial test;
    ssd_trial_create("split and packed", s->device,
                     &(ssd_case){TW_F16, 1, 3300, 2, 16, 1, 32, SERVER, 4, {0, 1700, 1701, 1730, 3290}}, &test);
    run_whole(&test, s->split_instance, 4);

    /* Overlapping sequences have more parts than the workspace has carries. */
    test.name = "split with invalid offsets";
    for (int i = 0; i <= 4; i++) ssd_trial_set(&test, TW_SSD_CU_SEQLENS, i, i % 2 ? 3300 : 0);
    ssd_trial_set(&test, TW_SSD_WRITE_SLOTS, 0, -1);
    if (ssd_trial_start(&test, s->split_instance, 4)) ssd_trial_run(&test, 0, test.length);
    ssd_trial_destroy(&test);
}

static void test_decode(tw_device *device) {
    run_case("decode", device, NULL, 0,
             &(ssd_case){TW_BF16, 5, 1, 4, 64, 2, 128, .features = SERVER | SSD_GATE | SSD_DT_LIMIT});
    run_case("decode with narrow states", device, NULL, 0,
             &(ssd_case){TW_F16, 4, 1, 2, 80, 1, 256, .features = SERVER | SSD_NARROW_STATES});
    run_case("no heads", device, NULL, 0, &(ssd_case){TW_BF16, 2, 9, 0, 64, 1, 16, .features = MODEL});
}

static void test_subject(const subject *s) {
    test_features(s);
    test_exact(s);
    test_packed(s);
    test_large_decay(s);
    test_smaller_sizes(s);
    if (s->takes_anything) test_any_problem(s);
    if (s->takes_anything) test_slow_decay(s);
    if (s->split_instance) test_split(s);
}

static void test_default(tw_device *device) {
    test_pieces(device);
    test_decode(device);
}

static void test_cpu(tw_device *device) { test_subject(&(subject){device, NULL, NULL, true}); }
static void test_recurrent(tw_device *device) { test_subject(&(subject){device, "recurrent", NULL, true}); }
static void test_fused(tw_device *device) { test_subject(&(subject){device, "fused_2x64", "fused_2x64_split", false}); }

static void test_portable(tw_device *device) {
    test_subject(&(subject){device, "portable_64", "portable_64_split", true});
    run_case("f32 and the largest state", device, "portable_32", 1,
             &(ssd_case){TW_F32, 1, 40, 1, 40, 1, 256, .features = MODEL});
}

static void test_fused_tiles(tw_device *device) {
    test_packed(&(subject){device, "fused_1x64", NULL, false});
    run_case("the largest state", device, "fused_1x64", 1,
             &(ssd_case){TW_BF16, 1, 130, 1, 80, 1, 256, .features = MODEL | SSD_GATE});
    run_case("two of the largest states", device, "fused_1x128", 1,
             &(ssd_case){TW_BF16, 1, 130, 2, 128, 1, 256, .features = MODEL});
    run_case("wide heads", device, "fused_1x128", 1,
             &(ssd_case){TW_BF16, 1, 200, 3, 80, 1, 128, SERVER, 3, {0, 70, 150, 200}});
}

static void test_tensor(tw_device *device) { test_subject(&(subject){device, "tensor_64", "tensor_64_split", false}); }

/* Each size of state has other atoms and crews. */
static void test_tensor_states(tw_device *device) {
    run_case("a middling state", device, "tensor_64", 1,
             &(ssd_case){TW_F16, 1, 270, 2, 80, 1, 128, SERVER, 3, {0, 140, 200, 270}});
    run_case("the largest state", device, "tensor_64", 1,
             &(ssd_case){TW_BF16, 1, 130, 1, 80, 1, 256, .features = MODEL | SSD_GATE});
}

/* Other atoms, and on CDNA a wave of 64. */
static void test_amd(tw_device *device) { run_case("packed", device, NULL, FEW_SMS, &packed); }

/* Each runs on the simulator that it names, and on a GPU that can run that. */
static const struct {
    const char *name, *device;
    void (*run)(tw_device *device);
    bool is_long; /* it is left to make test-full */
} parts[] = {
    {"default", "cpu", .run = test_default},
    {"chunked", "cpu", .run = test_cpu},
    {"default", "sim:sm90", .run = test_default},
    {"fused", "sim:sm90", .run = test_fused},
    {"fused_tiles", "sim:sm90", .run = test_fused_tiles},
    {"tensor_states", "sim:sm100", .run = test_tensor_states},
    {"tensor", "sim:sm100", test_tensor, .is_long = true},
    {"portable", "sim:sm80", .run = test_portable},
    {"recurrent", "sim:sm80", .run = test_recurrent},
    {"amd", "sim:gfx942", .run = test_amd},
    {"amd", "sim:gfx1100", .run = test_amd},
};

static void run_parts(const char *device_name, const char *only) {
    tw_device *device;
    tw_device_info info = {.struct_size = sizeof info};
    if (!CHECK_OK(tw_device_open(device_name, &device)) || !CHECK_OK(tw_device_get_info(device, &info))) return;
    for (int i = 0; i < TW_COUNT(parts); i++) {
        bool is_portable = strcmp(parts[i].device, "sim:sm80") == 0,
             is_hopper = strcmp(parts[i].device, "sim:sm90") == 0;
        bool applies = info.uses_host_memory ? strcmp(parts[i].device, device_name) == 0
                                             : is_portable || (is_hopper && strcmp(info.arch, "sm90") == 0);
        if (!info.uses_host_memory && strncmp(info.arch, "gfx", 3) == 0) /* the portable part outgrows 64 KiB */
            applies = parts[i].run == test_amd || parts[i].run == test_recurrent;
        random_seed(i);
        if (applies && (!only || strcmp(only, parts[i].name) == 0)) parts[i].run(device);
    }
}

int main(int count, char **arguments) {
    if (count > 1) {
        run_parts(arguments[1], arguments[2]);
        return check_finish();
    }
    for (int i = 0; i < TW_COUNT(parts); i++)
        if (!parts[i].is_long || tw_environment("TILEWAVE_TEST_FULL")) run_parts(parts[i].device, parts[i].name);
    const char *const gpus[] = {"cuda", "hip"};
    for (int i = 0; i < TW_COUNT(gpus); i++) {
        tw_device *gpu;
        if (tw_device_open(gpus[i], &gpu) == TW_OK)
            run_parts(gpus[i], NULL);
        else
            printf("skipped %s: %s\n", gpus[i], tw_last_error());
    }
    return check_finish();
}
