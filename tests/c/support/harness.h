/* The one way in which tests run an operator: through its schema, in guarded memory, with every element of every result
 * held against the reference. All of these report what goes wrong as failed checks. */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include "schema/task.h"
#include "support/guarded.h"

typedef struct harness {
    tw_device *device;
    const tw_schema *schema;
    const void *problem; /* the caller's, which must outlive it */
    tw_arena arena;
    tw_task task;
    guarded_tensor tensors[TW_MAX_BUFFERS], workspace; /* numbered as the task's buffers, and all poison at first */
    int holders[TW_MAX_BUFFERS];                       /* whose memory each is in */
    tw_call call;                                      /* of which a test sets the scalars and the variables */

    /* Optional. */
    const double *expected;                 /* of every element of the first result, in place of the reference */
    bool is_exact;                          /* results must equal the reference's, rounded */
    bool excuses_nan;                       /* where the reference is NaN, a result may be anything */
    int64_t sample_stride;                  /* only every so many elements of a large result are checked */
    double relative_errors[TW_MAX_TENSORS]; /* set by the check: of each result, in the 2-norm */
} harness;

/* Close it even if this fails. The sizes are the greatest. */
bool harness_open(harness *test, tw_device *device, const tw_schema *schema, const void *problem);
void harness_close(harness *test);

/* After the problem has changed. Tensors that exist are kept. */
bool harness_reopen(harness *test);

/* Puts one buffer in another's memory. */
void harness_share(harness *test, int buffer, int holder);

static inline guarded_tensor *harness_tensor(harness *test, int buffer) {
    return &test->tensors[test->holders[buffer]];
}

/* Chooses the size of the range with that name, if `size` is set. */
void harness_set_size(harness *test, const char *range, tw_size size);

/* The corner of a buffer's memory that a run at the chosen sizes uses. */
tw_tensor harness_part(harness *test, int buffer);

/* Sets the host's copy of that corner as the fill says. */
void harness_fill(harness *test, int buffer, const tw_fill *fill);

/* The args for the device's memory, or for the host's copies. */
void harness_args(harness *test, bool on_host, tw_any_args *args);

/* Uploads every tensor, and makes the plan's workspace. */
bool harness_upload(harness *test, const tw_plan *plan);
bool harness_launch(harness *test, const tw_plan *plan, const void *args);

/* Holds the results against the reference, and checks that nothing else was written. */
bool harness_check(harness *test);

/* Runs again that many times, which must give the same bits. Each finds in the workspace what the last left. */
bool harness_repeat(harness *test, const tw_plan *plan, int repeats);

/* All four in turn. On a failure it prints the command that states the problem. */
bool harness_run(harness *test, const tw_plan *plan, int repeats);

#endif
