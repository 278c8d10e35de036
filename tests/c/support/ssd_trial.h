/* An SSD problem on random data, for the harness. */
#ifndef TESTS_SSD_TRIAL_H
#define TESTS_SSD_TRIAL_H

#include "ops/ssd/ssd.h"
#include "support/harness.h"

enum {
    SSD_D = 1 << 0,
    SSD_D_PER_CHANNEL = 1 << 1,
    SSD_GATE = 1 << 2,
    SSD_RAW_DT = 1 << 3, /* no bias and no softplus */
    SSD_DT_LIMIT = 1 << 4,
    SSD_INITIAL = 1 << 5,
    SSD_FINAL = 1 << 6,
    SSD_IN_PLACE = 1 << 7, /* both, as one tensor */
    SSD_SLOTS = 1 << 8,    /* a larger pool, in reverse order; sequence 1 reads no slot, and sequence 2 writes none */
    SSD_NARROW_STATES = 1 << 9,
    SSD_SLICES = 1 << 10,   /* tokens lie apart, as in slices of a wider projection */
    SSD_WILD = 1 << 11,     /* any layout */
    SSD_ANY_SIZE = 1 << 12, /* the plan's ranges start at zero */
    SSD_MOST_OFFSETS = 48,
};

typedef struct ssd_case {
    tw_dtype dtype;
    int64_t batch, length, heads, head_dim, groups, state;
    unsigned features;
    int sequences; /* if not zero, they are packed */
    int64_t offsets[SSD_MOST_OFFSETS];
} ssd_case;

typedef struct ssd_trial {
    const char *name;
    tw_ssd_problem problem;
    harness harness;
    tw_plan *plan;
    int64_t sequences, length; /* of the next run, and of its check */
    bool is_exact;             /* the results must equal the reference's, rounded */
} ssd_trial;

/* Fills the host's tensors, which a test may then change. */
void ssd_trial_create(const char *name, tw_device *device, const ssd_case *shape, ssd_trial *test);
void ssd_trial_destroy(ssd_trial *test);

/* Element `place`, in row-major order, of the host's tensor. */
double ssd_trial_get(const ssd_trial *test, tw_ssd_buffer buffer, int64_t place);
void ssd_trial_set(ssd_trial *test, tw_ssd_buffer buffer, int64_t place, double value);

tw_ssd_args ssd_trial_host_args(ssd_trial *test);

/* Makes the plan, with that instance or NULL for the default, and uploads the tensors. */
bool ssd_trial_start(ssd_trial *test, const char *instance, int max_sms);

/* Runs `count` tokens from `first` on. */
bool ssd_trial_run(ssd_trial *test, int64_t first, int64_t count);

/* Holds the outputs against the reference, by element and by norm, and checks that nothing else was written. Where
 * the reference is NaN, a result may be anything. */
bool ssd_trial_check(ssd_trial *test);

/* After a run of the whole length: runs it again that many times, which must give the same bits. */
bool ssd_trial_repeat(ssd_trial *test, int repeats);

#endif
