/* Seeded random SSD problems against the reference. A *structure* fixes what kernels are specialised on, and takes the
 * next instance in turn; its sizes share that compile.
 *
 * usage: test_ssd_sweep [DEVICE COUNT [SEED]]    (default: a few on the CPU, the simulator and any GPU) */
#include "device/device.h"
#include "support/check.h"
#include "support/ssd_trial.h"
#include "support/stress.h"
#include "support/turns.h"

#include <stdio.h>
#include <stdlib.h>

enum { SIZES = 5, MOST_SEQUENCES = 7, MOST_REFUSALS = 2000 };
enum { MOST_WORK = 24 << 20 }; /* of one problem: tokens times the elements of all heads' states */

static ssd_case draw_structure(void) {
    ssd_case shape = {.dtype = ONE_OF(tw_dtype, TW_BF16, TW_BF16, TW_F16, TW_F32), .groups = random_between(1, 2)};
    shape.heads = shape.groups * random_between(1, 3);
    shape.head_dim = ONE_OF(int64_t, 16, 32, 64, 64, 80, 128, 8 * random_between(1, 16), random_between(1, 130));
    shape.state = ONE_OF(int64_t, 16, 32, 64, 128, 256, 8 * random_between(1, 32), random_between(1, 256));
    shape.features = ONE_OF(unsigned, 0, SSD_D, SSD_D_PER_CHANNEL);
    shape.features |= ONE_OF(unsigned, 0, SSD_GATE);
    shape.features |= ONE_OF(unsigned, 0, 0, SSD_DT_LIMIT);
    shape.features |= ONE_OF(unsigned, 0, 0, SSD_SLICES, SSD_SLICES, SSD_WILD);
    shape.features |= ONE_OF(unsigned, 0, 0, SSD_NARROW_STATES);
    shape.features |=
        ONE_OF(unsigned, 0, SSD_INITIAL, SSD_FINAL, SSD_INITIAL | SSD_FINAL, SSD_IN_PLACE, SSD_IN_PLACE | SSD_SLOTS);
    shape.sequences = random_between(0, 2) == 0;
    return shape;
}

/* Packed sequences may be empty, and may leave tokens over at both ends. */
static void draw_size(ssd_case *shape, bool is_long) {
    int64_t most = MOST_WORK / (shape->heads * shape->head_dim * shape->state);
    shape->batch = shape->sequences || is_long ? 1 : random_between(1, 3);
    shape->length = is_long ? random_between(1500, 3500)
                            : ONE_OF(int64_t, 1, 64, 128, random_between(2, 400), random_between(2, 400));
    if (shape->length > most / shape->batch) shape->length = most / shape->batch;
    if (!shape->sequences) return;
    shape->sequences = (int)random_between(1, MOST_SEQUENCES);
    for (int64_t i = 0, at = 0; i <= shape->sequences; i++) {
        at += ONE_OF(int64_t, 0, 1, random_between(0, 2 * shape->length / shape->sequences),
                     shape->length / shape->sequences) /
              (i ? 1 : 8);
        shape->offsets[i] = at < shape->length ? at : shape->length;
    }
}

/* False, with nothing run, if the instance refuses the first size. Later sizes that it refuses get the default one. */
static bool run_size(tw_device *device, const ssd_case *shape, int max_sms, int turn, bool is_first, const char *name) {
    ssd_trial test;
    ssd_trial_create(name, device, shape, &test);
    const char *instance =
        device->compiler ? instance_in_turn(device, &tw_ssd_schema, &test.problem, max_sms, turn) : NULL;
    bool runs = instance || !device->compiler || !is_first;
    if (runs && ssd_trial_start(&test, instance, max_sms) && !only_compiles(device) &&
        ssd_trial_run(&test, 0, test.length) && ssd_trial_check(&test))
        ssd_trial_repeat(&test, stress_repeats);
    ssd_trial_destroy(&test);
    return runs;
}

static void sweep(const char *device_name, int count, int seed) {
    tw_device *device;
    tw_status status = tw_device_open(device_name, &device);
    if (status == TW_NO_DEVICE) printf("skipped %s: %s\n", device_name, tw_last_error());
    if (status == TW_NO_DEVICE || !CHECK_OK(status)) return;
    stress_begin(device);
    random_seed((uint64_t)seed);
    int done = 0;
    for (int turn = seed, refusals = 0; done < count && CHECK(refusals < MOST_REFUSALS);) {
        ssd_case shape = draw_structure();
        int max_sms = ONE_OF(int, 0, 1, 3, 4, 7), size = 0;
        for (; size < SIZES && done < count; size++, done++) {
            char name[64];
            snprintf(name, sizeof name, "problem %d of seed %d", done, seed);
            draw_size(&shape, random_between(0, 3) == 0);
            if (!run_size(device, &shape, max_sms, turn, size == 0, name)) break;
        }
        refusals = size ? 0 : refusals + 1;
        turn += size > 0;
    }
    printf("%d problems on %s\n", done, device_name);
}

int main(int count, char **words) {
    if (count > 2) {
        sweep(words[1], (int)strtol(words[2], NULL, 10), count > 3 ? (int)strtol(words[3], NULL, 10) : 1);
        return check_finish();
    }
    sweep("cpu", 15, 1);
    sweep("sim:sm90", 3, 1);
    sweep("cuda", 50, 1);
    return check_finish();
}
