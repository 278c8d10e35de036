/* Copies between any two strided layouts, with an optional cast. docs/permute.md has the details. */
#ifndef TILEWAVE_PERMUTE_H
#define TILEWAVE_PERMUTE_H

#include <tilewave.h>
#include <tilewave/inspect.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Equal types are copied bit for bit. A cast rounds to nearest even; integers and fp8 saturate, and an integer takes
 * NaN as 0. */
typedef struct tw_permute_problem {
    size_t struct_size;
    tw_tensor x;
    tw_tensor out;
    const int32_t *axes; /* x.rank numbers: axis i of `out` is axis axes[i] of `x`; default 0, 1, 2, ... */
} tw_permute_problem;

typedef struct tw_permute_args {
    size_t struct_size;
    const void *x;
    void *out;
    void *workspace;
    size_t workspace_size;
} tw_permute_args;

TW_API tw_status tw_permute_plan(tw_device *device, const tw_permute_problem *problem, const tw_plan_options *options,
                                 tw_plan **plan);
TW_API tw_status tw_permute_run(const tw_plan *plan, const tw_permute_args *args, void *stream);

/* `args` points at host memory; its output and workspace are not touched. */
TW_API tw_status tw_permute_reference(const tw_permute_problem *problem, const tw_permute_args *args,
                                      tw_sample *samples, size_t count);

#ifdef __cplusplus
}
#endif
#endif
