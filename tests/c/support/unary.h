/* Permutes and reductions, for the harness. */
#ifndef TESTS_UNARY_H
#define TESTS_UNARY_H

#include "support/guarded.h"

#include <tilewave/permute.h>
#include <tilewave/reduce.h>

typedef struct unary {
    bool is_reduce;
    tw_tensor x, out;
    int32_t axes[TW_MAX_RANK];
    tw_reduce_op op;
    void (*fill)(const struct unary *test, guarded_tensor *x);
    const double *expected; /* of every output, in place of the reference; or NULL */
    int max_sms;
} unary;

/* `instance` may be NULL. Reports what goes wrong as failed checks. */
bool unary_run(tw_device *device, const unary *test, const char *instance);

/* Draws a problem of about that many elements at most. */
typedef unary (*unary_draw)(int64_t elements);

/* With no arguments, sweeps the CPU, the simulator and any GPU, briefly. With DEVICE COUNT [SEED], sweeps that device.
 * Problems take the instances in turn. `fixed` runs a test's own cases on each device. */
void unary_sweep(int argument_count, char **arguments, unary_draw draw, void (*fixed)(tw_device *device));

tw_dtype random_dtype(void);

/* Mostly a few long axes among short ones; at times whole vectors, at times an empty one. */
void random_extents(int rank, int64_t elements, int64_t *extents);

#endif
