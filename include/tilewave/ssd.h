/* Mamba-2's state-space duality (SSD) operator: prefill of any length, and with length 1 the decode step.
 *
 * Each sequence has, per head, a head_dim x state matrix S. For each of its tokens, in order:
 *
 *     step = clamp(softplus(dt + dt_bias), dt_min, dt_max)
 *     S    = exp(step * a) * S + step * outer(x, b)
 *     out  = (S @ c + d * x) * silu(z)
 *
 * Head h reads group h / (heads / groups) of b and c. docs/ssd.md has the details. */
#ifndef TILEWAVE_SSD_H
#define TILEWAVE_SSD_H

#include <tilewave.h>
#include <tilewave/inspect.h>

#ifdef __cplusplus
extern "C" {
#endif

/* x, b, c, z and out share one type: TW_BF16, TW_F16 or TW_F32. Each other floating tensor has any of the three.
 * With a minimum set, the tensors describe the largest problem, and a run may name any size from that minimum up. */
typedef struct tw_ssd_problem {
    size_t struct_size;
    tw_tensor x;   /* (batch, length, heads, head_dim) */
    tw_tensor dt;  /* (batch, length, heads) */
    tw_tensor a;   /* (heads); not positive */
    tw_tensor b;   /* (batch, length, groups, state) */
    tw_tensor c;   /* as b */
    tw_tensor out; /* as x */

    /* The other tensors are optional: one without a dtype is absent. */
    tw_tensor d;       /* (heads) or (heads, head_dim) */
    tw_tensor z;       /* as x */
    tw_tensor dt_bias; /* (heads) */

    /* (sequences + 1), TW_I32 or TW_I64, with batch 1: sequence i is tokens cu_seqlens[i] to cu_seqlens[i + 1] - 1,
     * and tokens of no sequence give zeros. Without it, each batch row is a sequence. */
    tw_tensor cu_seqlens;

    /* (sequences, heads, head_dim, state), or with slots any number of states. Without initial states S starts at
     * zero. To update a pool in place, give it as both, with the same pointer and strides. */
    tw_tensor initial_states;
    tw_tensor final_states;

    /* (sequences), TW_I32 or TW_I64: which initial and which final state is each sequence's. With a slot that is
     * negative or past the pool, S starts at zero, or is not stored. What one sequence writes, no other may use. */
    tw_tensor read_slots;
    tw_tensor write_slots;

    bool dt_softplus;
    bool has_dt_limit; /* without it, the limits are 0 and infinity */
    double dt_min, dt_max;

    tw_size min_batch;
    tw_size min_length;
    tw_size min_sequences; /* with cu_seqlens */
} tw_ssd_problem;

typedef struct tw_ssd_args {
    size_t struct_size;
    const void *x;
    const void *dt;
    const void *a;
    const void *b;
    const void *c;
    void *out;
    const void *d;
    const void *z;
    const void *dt_bias;
    const void *cu_seqlens;
    const void *initial_states;
    void *final_states;
    const void *read_slots;
    const void *write_slots;
    void *workspace;
    size_t workspace_size;
    tw_size batch; /* each defaults to the planned size */
    tw_size length;
    tw_size sequences;
} tw_ssd_args;

TW_API tw_status tw_ssd_plan(tw_device *device, const tw_ssd_problem *problem, const tw_plan_options *options,
                             tw_plan **plan);
TW_API tw_status tw_ssd_run(const tw_plan *plan, const tw_ssd_args *args, void *stream);

/* The recurrence in float64, token by token, at samples of `out` and of `final_states`; either count may be zero.
 * `args` points at host memory as it is before the run, and nothing there is written. A final state that no sequence
 * stores keeps the value that it has. */
TW_API tw_status tw_ssd_reference(const tw_ssd_problem *problem, const tw_ssd_args *args, tw_sample *out_samples,
                                  size_t out_count, tw_sample *state_samples, size_t state_count);

/* ---- The gradients ---- */

/* The inputs and settings are the forward pass's, and nothing else of that need be kept. Each gradient has the shape of
 * its input. dout, dx, db, dc and dz have the type of x, and the others any of the three. */
typedef struct tw_ssd_backward_problem {
    size_t struct_size;
    tw_tensor x, dt, a, b, c;
    tw_tensor dout;
    tw_tensor dx, ddt, da, db, dc;

    /* The others are optional. */
    tw_tensor d, z, dt_bias;
    tw_tensor cu_seqlens; /* tokens of no sequence get zeros */
    tw_tensor initial_states;
    tw_tensor d_final_states; /* as final_states; without it, zeros */
    tw_tensor read_slots;
    tw_tensor write_slots; /* into d_final_states */
    tw_tensor dd, dz, ddt_bias;
    tw_tensor d_initial_states; /* (sequences, heads, head_dim, state): one for each sequence, also with slots */

    bool dt_softplus;
    bool has_dt_limit;
    double dt_min, dt_max;

    tw_size min_batch;
    tw_size min_length;
    tw_size min_sequences;
} tw_ssd_backward_problem;

typedef struct tw_ssd_backward_args {
    size_t struct_size;
    const void *x, *dt, *a, *b, *c;
    const void *dout;
    void *dx, *ddt, *da, *db, *dc;
    const void *d, *z, *dt_bias;
    const void *cu_seqlens;
    const void *initial_states;
    const void *d_final_states;
    const void *read_slots;
    const void *write_slots;
    void *dd, *dz, *ddt_bias;
    void *d_initial_states;
    void *workspace;
    size_t workspace_size;
    tw_size batch;
    tw_size length;
    tw_size sequences;
} tw_ssd_backward_args;

TW_API tw_status tw_ssd_backward_plan(tw_device *device, const tw_ssd_backward_problem *problem,
                                      const tw_plan_options *options, tw_plan **plan);
TW_API tw_status tw_ssd_backward_run(const tw_plan *plan, const tw_ssd_backward_args *args, void *stream);

/* In float64, at samples of the result with that name, such as "dx". */
TW_API tw_status tw_ssd_backward_reference(const tw_ssd_backward_problem *problem, const tw_ssd_backward_args *args,
                                           const char *result, tw_sample *samples, size_t count);

#ifdef __cplusplus
}
#endif
#endif
