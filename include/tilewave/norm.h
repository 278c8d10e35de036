/* Layer, RMS, group and batch norm, and their gradients. docs/norm.md has the details. */
#ifndef TILEWAVE_NORM_H
#define TILEWAVE_NORM_H

#include <tilewave.h>
#include <tilewave/inspect.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tw_norm_op {
    /*                      x               weights         statistics */
    TW_NORM_LAYER = 0,   /* any             x's `axes`      x's shape, with 1 on those */
    TW_NORM_RMS = 1,     /* the same, with a mean of zero */
    TW_NORM_GROUP = 2,   /* (N, C, *size)   (C)             (N, groups) */
    TW_NORM_BATCH = 3,   /* (N, C, *size)   (C)             (C) */
    TW_NORM_SOFTMAX = 4, /* tilewave/softmax.h's, for its expressions: no weights or statistics, and forward only */
} tw_norm_op;

/* One of a set of axes; -1 is the last. */
#define TW_AXIS_BIT(axis) ((uint32_t)1 << ((axis) + 32) % 32)

/* out = epilogue((prologue(x) - mean) / sqrt(variance + eps) * weight + bias)
 *
 * All tensors but x and out are optional. Each is f16, bf16 or f32, except as noted, and out may also be fp8. */
typedef struct tw_norm_problem {
    size_t struct_size;
    tw_norm_op op;
    uint32_t axes;  /* of layer and RMS norm, as TW_AXIS_BITs; default: the last */
    int64_t groups; /* of group norm; default 1 */
    double eps;
    tw_tensor x, weight, bias, out;

    /* Of batch norm. The first two stand in for the batch's own. The others each move by `momentum` of the way to the
     * batch's mean and unbiased variance. */
    tw_tensor mean, variance, running_mean, running_variance;
    double momentum;

    tw_tensor saved_mean, saved_rstd; /* f32 results, for the backward pass: rstd is 1 / sqrt(variance + eps) */
    tw_tensor kept;                   /* the prologue's result, which is then normalized as it is stored */

    /* An f32 result of layer or RMS norm along the last axis, with one value for every `scale_block` elements of it, or
     * with zero for all. `out`, which is fp8, is divided by it, so that the greatest magnitude is the type's. */
    tw_tensor scales;
    int64_t scale_block;

    const char *prologue, *epilogue; /* over "x", and over "acc" */
    const tw_operand *operands;
    int32_t operand_count;
    tw_size min_batch; /* if set, each run chooses the extent of axis 0, from this up */
} tw_norm_problem;

/* `out` and `kept` may each be x, or an operand of the prologue. */
typedef struct tw_norm_args {
    size_t struct_size;
    const void *x, *weight, *bias;
    void *out;
    const void *mean, *variance;
    void *running_mean, *running_variance, *saved_mean, *saved_rstd, *kept, *scales;
    const tw_operand_value *operands;
    void *workspace;
    size_t workspace_size;
    tw_size batch;
} tw_norm_args;

TW_API tw_status tw_norm_plan(tw_device *device, const tw_norm_problem *problem, const tw_plan_options *options,
                              tw_plan **plan);
TW_API tw_status tw_norm_run(const tw_plan *plan, const tw_norm_args *args, void *stream);

/* Samples of the result with that name, such as "out". `args` points at host memory, and nothing in it is written. */
TW_API tw_status tw_norm_reference(const tw_norm_problem *problem, const tw_norm_args *args, const char *result,
                                   tw_sample *samples, size_t count);

/* `out` is the gradient for x, which is as the prologue left it. `weight`, `dweight` and `dbias` are optional.
 *
 * `mean` and `rstd` are what the forward pass saved; RMS norm has no mean. If batch norm was given its statistics, pass
 * those as `mean` and `variance`, with `eps`. */
typedef struct tw_norm_backward_problem {
    size_t struct_size;
    tw_norm_op op;
    uint32_t axes;
    int64_t groups;
    double eps;
    tw_tensor dy, x, weight, mean, rstd, variance, out, dweight, dbias;
    tw_size min_batch;
} tw_norm_backward_problem;

/* `out` may be dy or x. */
typedef struct tw_norm_backward_args {
    size_t struct_size;
    const void *dy, *x, *weight, *mean, *rstd, *variance;
    void *out, *dweight, *dbias;
    void *workspace;
    size_t workspace_size;
    tw_size batch;
} tw_norm_backward_args;

TW_API tw_status tw_norm_backward_plan(tw_device *device, const tw_norm_backward_problem *problem,
                                       const tw_plan_options *options, tw_plan **plan);
TW_API tw_status tw_norm_backward_run(const tw_plan *plan, const tw_norm_backward_args *args, void *stream);
TW_API tw_status tw_norm_backward_reference(const tw_norm_backward_problem *problem, const tw_norm_backward_args *args,
                                            const char *result, tw_sample *samples, size_t count);

#ifdef __cplusplus
}
#endif
#endif
