/* The short causal convolution of Mamba and its relatives, channel by channel: prefill of any length, with length 1 the
 * decode step, and the gradients. For each token t of a sequence:
 *
 *     out[t] = silu(bias + the sum over k of weight[k] * x[t - (width - 1) + k])
 *
 * Before a sequence's first token lie its initial state's, or zeros. Its final state is the last `kept` of them all.
 * docs/causal-conv.md has the details. */
#ifndef TILEWAVE_CAUSAL_CONV_H
#define TILEWAVE_CAUSAL_CONV_H

#include <tilewave.h>
#include <tilewave/inspect.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each floating tensor is TW_BF16, TW_F16 or TW_F32, and out has the type of x. */
typedef struct tw_causal_conv_problem {
    size_t struct_size;
    tw_tensor x;      /* (batch, length, channels) */
    tw_tensor weight; /* (channels, width) */
    tw_tensor out;    /* as x */

    /* The others are optional. Sequences, slots and sizes are as in tilewave/ssd.h. */
    tw_tensor bias; /* (channels) */
    tw_tensor cu_seqlens;
    tw_tensor initial_states; /* (sequences or slots, channels, kept), oldest first; kept is width - 1 or more */
    tw_tensor final_states;   /* which may be the initial ones */
    tw_tensor read_slots, write_slots;

    bool silu;
    tw_size min_batch, min_length, min_sequences;
} tw_causal_conv_problem;

typedef struct tw_causal_conv_args {
    size_t struct_size;
    const void *x, *weight;
    void *out;
    const void *bias, *cu_seqlens, *initial_states;
    void *final_states;
    const void *read_slots, *write_slots;
    void *workspace;
    size_t workspace_size;
    tw_size batch, length, sequences;
} tw_causal_conv_args;

/* Each gradient has the shape of its input. dout and dx have the type of x. */
typedef struct tw_causal_conv_backward_problem {
    size_t struct_size;
    tw_tensor x, weight, dout;
    tw_tensor dx, dweight;

    /* The others are optional. */
    tw_tensor bias, cu_seqlens, initial_states;
    tw_tensor d_final_states; /* as final_states; without it, zeros */
    tw_tensor read_slots, write_slots;
    tw_tensor dbias;
    tw_tensor d_initial_states; /* (sequences, channels, kept): one for each sequence, also with slots */

    bool silu;
    tw_size min_batch, min_length, min_sequences;
} tw_causal_conv_backward_problem;

typedef struct tw_causal_conv_backward_args {
    size_t struct_size;
    const void *x, *weight, *dout;
    void *dx, *dweight;
    const void *bias, *cu_seqlens, *initial_states, *d_final_states, *read_slots, *write_slots;
    void *dbias, *d_initial_states;
    void *workspace;
    size_t workspace_size;
    tw_size batch, length, sequences;
} tw_causal_conv_backward_args;

TW_API tw_status tw_causal_conv_plan(tw_device *device, const tw_causal_conv_problem *problem,
                                     const tw_plan_options *options, tw_plan **plan);
TW_API tw_status tw_causal_conv_run(const tw_plan *plan, const tw_causal_conv_args *args, void *stream);

TW_API tw_status tw_causal_conv_backward_plan(tw_device *device, const tw_causal_conv_backward_problem *problem,
                                              const tw_plan_options *options, tw_plan **plan);
TW_API tw_status tw_causal_conv_backward_run(const tw_plan *plan, const tw_causal_conv_backward_args *args,
                                             void *stream);

/* In float64, at samples of the result with that name. `args` points at host memory as it is before the run. */
TW_API tw_status tw_causal_conv_reference(const tw_causal_conv_problem *problem, const tw_causal_conv_args *args,
                                          const char *result, tw_sample *samples, size_t count);
TW_API tw_status tw_causal_conv_backward_reference(const tw_causal_conv_backward_problem *problem,
                                                   const tw_causal_conv_backward_args *args, const char *result,
                                                   tw_sample *samples, size_t count);

#ifdef __cplusplus
}
#endif
#endif
