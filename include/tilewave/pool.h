/* Max and average pooling in one to three dimensions, and their gradients. docs/pool.md has the details. */
#ifndef TILEWAVE_POOL_H
#define TILEWAVE_POOL_H

#include <tilewave.h>
#include <tilewave/inspect.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tw_pool_op { TW_POOL_MAX = 0, TW_POOL_AVERAGE = 1 } tw_pool_op;

/* x is (N, C, *size) and out (N, C, *out_size), both f16, both bf16 or both f32. The lists have an entry for each
 * spatial axis, and mean what they do in PyTorch. */
typedef struct tw_pool_problem {
    size_t struct_size;
    tw_pool_op op;
    tw_tensor x, out;
    tw_tensor indices; /* an optional result of max pooling, i32 or i64: places in row-major order of `size` */
    int64_t filter[TW_MAX_SPATIAL_RANK];
    int64_t stride[TW_MAX_SPATIAL_RANK];   /* default: the filter's extent */
    int64_t pad[TW_MAX_SPATIAL_RANK];      /* at both ends; at most half of what the filter spans */
    int64_t dilation[TW_MAX_SPATIAL_RANK]; /* of max pooling; default 1 */
    bool ceil_mode;                        /* a last window may overhang */
    bool excludes_pad;                     /* an average does not count the padding */
    tw_size min_batch;                     /* if set, each run chooses N, from this up */
} tw_pool_problem;

typedef struct tw_pool_args {
    size_t struct_size;
    const void *x;
    void *out, *indices;
    void *workspace;
    size_t workspace_size;
    tw_size batch;
} tw_pool_args;

TW_API tw_status tw_pool_plan(tw_device *device, const tw_pool_problem *problem, const tw_plan_options *options,
                              tw_plan **plan);
TW_API tw_status tw_pool_run(const tw_plan *plan, const tw_pool_args *args, void *stream);

/* Samples of "out" or "indices". `args` points at host memory, and nothing in it is written. */
TW_API tw_status tw_pool_reference(const tw_pool_problem *problem, const tw_pool_args *args, const char *result,
                                   tw_sample *samples, size_t count);

/* `out` is the gradient for x, and has its shape. Max pooling needs the forward pass's `indices`. */
typedef struct tw_pool_backward_problem {
    size_t struct_size;
    tw_pool_op op;
    tw_tensor dy, indices, out;
    int64_t filter[TW_MAX_SPATIAL_RANK], stride[TW_MAX_SPATIAL_RANK];
    int64_t pad[TW_MAX_SPATIAL_RANK], dilation[TW_MAX_SPATIAL_RANK];
    bool ceil_mode, excludes_pad;
    tw_size min_batch;
} tw_pool_backward_problem;

typedef struct tw_pool_backward_args {
    size_t struct_size;
    const void *dy, *indices;
    void *out;
    void *workspace;
    size_t workspace_size;
    tw_size batch;
} tw_pool_backward_args;

TW_API tw_status tw_pool_backward_plan(tw_device *device, const tw_pool_backward_problem *problem,
                                       const tw_plan_options *options, tw_plan **plan);
TW_API tw_status tw_pool_backward_run(const tw_plan *plan, const tw_pool_backward_args *args, void *stream);
TW_API tw_status tw_pool_backward_reference(const tw_pool_backward_problem *problem, const tw_pool_backward_args *args,
                                            tw_sample *samples, size_t count);

#ifdef __cplusplus
}
#endif
#endif
