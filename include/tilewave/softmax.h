/* Softmax and its logarithm along one axis, and their gradients. docs/softmax.md has the details. */
#ifndef TILEWAVE_SOFTMAX_H
#define TILEWAVE_SOFTMAX_H

#include <tilewave.h>
#include <tilewave/inspect.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Both tensors have one shape, and each is f16, bf16 or f32. `out` may be x itself. */
typedef struct tw_softmax_problem {
    size_t struct_size;
    tw_tensor x, out;
    int32_t axis; /* -1 is the last */
    bool log;
    tw_size min_batch; /* if set, each run chooses the extent of axis 0, from this up */
} tw_softmax_problem;

typedef struct tw_softmax_args {
    size_t struct_size;
    const void *x;
    void *out;
    void *workspace;
    size_t workspace_size;
    tw_size batch;
} tw_softmax_args;

TW_API tw_status tw_softmax_plan(tw_device *device, const tw_softmax_problem *problem, const tw_plan_options *options,
                                 tw_plan **plan);
TW_API tw_status tw_softmax_run(const tw_plan *plan, const tw_softmax_args *args, void *stream);

/* `args` points at host memory; its output and workspace are not touched. */
TW_API tw_status tw_softmax_reference(const tw_softmax_problem *problem, const tw_softmax_args *args,
                                      tw_sample *samples, size_t count);

/* From the forward result `y` and its gradient `dy`, `out` is x's gradient. It may be either of those itself. */
typedef struct tw_softmax_backward_problem {
    size_t struct_size;
    tw_tensor dy, y, out;
    int32_t axis;
    bool log;
    tw_size min_batch;
} tw_softmax_backward_problem;

typedef struct tw_softmax_backward_args {
    size_t struct_size;
    const void *dy, *y;
    void *out;
    void *workspace;
    size_t workspace_size;
    tw_size batch;
} tw_softmax_backward_args;

TW_API tw_status tw_softmax_backward_plan(tw_device *device, const tw_softmax_backward_problem *problem,
                                          const tw_plan_options *options, tw_plan **plan);
TW_API tw_status tw_softmax_backward_run(const tw_plan *plan, const tw_softmax_backward_args *args, void *stream);
TW_API tw_status tw_softmax_backward_reference(const tw_softmax_backward_problem *problem,
                                               const tw_softmax_backward_args *args, tw_sample *samples, size_t count);

#ifdef __cplusplus
}
#endif
#endif
