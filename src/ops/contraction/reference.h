/* What the references of GEMM and convolution share: a float64 sum that tracks its tolerance, and the epilogue. */
#ifndef TW_OPS_CONTRACTION_REFERENCE_H
#define TW_OPS_CONTRACTION_REFERENCE_H

#include "ops/contraction/problem.h"

#include <tilewave/inspect.h>

/* One output element's sum of products, as far as it has got. */
typedef struct tw_sum {
    const tw_problem *problem;
    const tw_call *call;
    struct tw_remembered *remembered[2]; /* each input's elements after its prologue, if it has one and they are few */
    double total, lowest, highest;       /* of the running total */
    double magnitudes;                   /* the sum of |a * b| */
    double input_error;                  /* what rounding the inputs may do to the total */
    int64_t count;
    bool has_fractions;
} tw_sum;

/* A run of elements of one side: from `index`, along `axis`. */
typedef struct tw_run {
    int64_t index[TW_MAX_RANK];
    int axis;
} tw_run;

/* Adds the first `count` products of a run of a and a run of b. */
void tw_sum_runs(tw_sum *sum, const tw_run *a, const tw_run *b, int64_t count);

/* Adds all the products of the output element at `index`, or returns false if a run leaves that element alone. A
 * grouped GEMM also fills in the group. */
typedef bool (*tw_summation)(const void *context, int64_t *index, tw_sum *sum);

/* For a schema's `reference` hook. */
tw_status tw_problem_reference(const tw_task *task, const tw_problem *problem, const tw_call *call,
                               tw_summation summation, const void *context, tw_sample *samples, size_t count);

#endif
