/* The gradients of the gated RMS norm of Mamba-2 and its relatives, whose forward pass is tilewave/norm.h's with a
 * prologue or an epilogue. Each group of each row is normalized by itself:
 *
 *     out = rms_norm(x * silu(z)) * weight          or, with norm_before_gate,          rms_norm(x) * weight * silu(z)
 *
 * docs/norm.md has the details. */
#ifndef TILEWAVE_GATED_NORM_H
#define TILEWAVE_GATED_NORM_H

#include <tilewave.h>
#include <tilewave/inspect.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each tensor is TW_BF16, TW_F16 or TW_F32. */
typedef struct tw_gated_norm_backward_problem {
    size_t struct_size;
    tw_tensor dout, x, z; /* (rows, groups, size) */
    tw_tensor weight;     /* (groups, size) */
    tw_tensor dx, dz, dweight;
    tw_tensor out; /* optional: the forward result again, for a caller that did not keep it */
    double eps;
    bool norm_before_gate;
    tw_size min_rows;
} tw_gated_norm_backward_problem;

typedef struct tw_gated_norm_backward_args {
    size_t struct_size;
    const void *dout, *x, *z, *weight;
    void *dx, *dz, *dweight, *out;
    void *workspace;
    size_t workspace_size;
    tw_size rows;
} tw_gated_norm_backward_args;

TW_API tw_status tw_gated_norm_backward_plan(tw_device *device, const tw_gated_norm_backward_problem *problem,
                                             const tw_plan_options *options, tw_plan **plan);
TW_API tw_status tw_gated_norm_backward_run(const tw_plan *plan, const tw_gated_norm_backward_args *args, void *stream);

/* In float64, at samples of the result with that name. */
TW_API tw_status tw_gated_norm_backward_reference(const tw_gated_norm_backward_problem *problem,
                                                  const tw_gated_norm_backward_args *args, const char *result,
                                                  tw_sample *samples, size_t count);

#ifdef __cplusplus
}
#endif
#endif
