/* Attention, for prompts and for decoding, and its gradient. For each query of each head:
 *
 *     logits = softcap(scale * k @ q) + alibi + mask, over the keys that it sees
 *     out    = dropout(softmax(logits)) @ v
 *
 * Head h reads head h / (heads / kv_heads) of k and v. docs/attention.md has the details. */
#ifndef TILEWAVE_ATTENTION_H
#define TILEWAVE_ATTENTION_H

#include <tilewave.h>
#include <tilewave/inspect.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Query i lies on the *diagonal* with key i + keys - queries of its sequence; or, from the top left, with key i. */
typedef enum tw_causal { TW_CAUSAL_NONE, TW_CAUSAL_BOTTOM_RIGHT, TW_CAUSAL_TOP_LEFT } tw_causal;

/* What a pass and its gradient must agree on. */
typedef struct tw_attention_settings {
    double scale; /* zero for 1 / sqrt(head_dim) */
    tw_causal causal;
    tw_size window_left, window_right; /* if set, a query sees only so many keys before, and after, its diagonal */
    double softcap;                    /* if not zero, logits become softcap * tanh(logit / softcap) */
    double dropout;                    /* the share of weights to drop, below 1; it needs `seed` */
} tw_attention_settings;

/* q, k, v and out share one type, TW_BF16, TW_F16 or TW_F32, but k and v may be fp8 beside 16 bits. Head sizes go up to
 * 256. With a minimum set, the tensors describe the largest problem, and a run may name any size from that minimum up.
 */
typedef struct tw_attention_problem {
    size_t struct_size;
    tw_tensor q;   /* (batch, q_length, heads, head_dim) */
    tw_tensor k;   /* (batch, kv_length, kv_heads, head_dim) */
    tw_tensor v;   /* (batch, kv_length, kv_heads, v_head_dim) */
    tw_tensor out; /* (batch, q_length, heads, v_head_dim). A query that sees no key gives zeros */

    /* The other tensors are optional: one without a dtype is absent. */
    tw_tensor lse; /* (batch, heads, q_length), TW_F32: the natural logarithm of each sum of exponentials */
    tw_tensor
        mask; /* broadcasts to (batch, heads, q_length, kv_length). TW_I8 keeps where not zero; floats are added */
    tw_tensor alibi_slopes; /* (heads) or (sequences, heads): logits lose slope * their distance from the diagonal */
    tw_tensor sinks;        /* (heads): one more logit for each query, which has no value */
    tw_tensor seed;         /* (1), TW_I64 */

    /* These hold TW_I32 or TW_I64, are read only on the device, and are cut to the tensors' sizes.
     *
     * With cu_seqlens_q, (sequences + 1), batch is 1, and sequence i has the queries cu_seqlens_q[i] to
     * cu_seqlens_q[i + 1] - 1. Its keys are packed likewise if there is cu_seqlens_k, and else are row i of k and v.
     * Without cu_seqlens_q, each batch row is a sequence. */
    tw_tensor cu_seqlens_q, cu_seqlens_k;
    tw_tensor kv_lengths; /* (sequences): each sees only its first so many keys */

    /* (sequences, pages of a sequence). k and v are then (pages, page_size, kv_heads, ...), and the page size is a
     * power of two. A page that is not in the pool holds zeros. */
    tw_tensor page_table;
    tw_tensor k_scales, v_scales; /* (kv_heads), or one for all: what the elements of k and v are multiplied by */

    tw_attention_settings settings;
    tw_size min_batch, min_q_length, min_kv_length, min_sequences;
} tw_attention_problem;

typedef struct tw_attention_args {
    size_t struct_size;
    const void *q, *k, *v;
    void *out, *lse;
    const void *mask, *alibi_slopes, *sinks, *seed;
    const void *cu_seqlens_q, *cu_seqlens_k, *kv_lengths, *page_table;
    const void *k_scales, *v_scales;
    void *workspace;
    size_t workspace_size;
    tw_size batch, q_length, kv_length, sequences; /* each defaults to the planned size */
} tw_attention_args;

TW_API tw_status tw_attention_plan(tw_device *device, const tw_attention_problem *problem,
                                   const tw_plan_options *options, tw_plan **plan);
TW_API tw_status tw_attention_run(const tw_plan *plan, const tw_attention_args *args, void *stream);

/* In float64, at samples of `out`. `args` points at host memory, and nothing there is written. */
TW_API tw_status tw_attention_reference(const tw_attention_problem *problem, const tw_attention_args *args,
                                        tw_sample *samples, size_t count);

/* From the gradient `dout` and all that the forward pass read and wrote, the gradients of its inputs. Each has its
 * input's shape, but for `dmask`. Keys that no query sees get zeros. */
typedef struct tw_attention_backward_problem {
    size_t struct_size;
    tw_tensor dout, q, k, v, out, lse;
    tw_tensor dq, dk, dv;

    tw_tensor mask, alibi_slopes, sinks, seed; /* optional, as are the rest */
    tw_tensor cu_seqlens_q, cu_seqlens_k, kv_lengths;
    tw_tensor dmask; /* (batch, heads, q_length, kv_length): sum it over the axes that the mask broadcasts along */
    tw_tensor dsinks;

    tw_attention_settings settings;
    tw_size min_batch, min_q_length, min_kv_length, min_sequences;
} tw_attention_backward_problem;

typedef struct tw_attention_backward_args {
    size_t struct_size;
    const void *dout, *q, *k, *v, *out, *lse;
    void *dq, *dk, *dv;
    const void *mask, *alibi_slopes, *sinks, *seed;
    const void *cu_seqlens_q, *cu_seqlens_k, *kv_lengths;
    void *dmask, *dsinks;
    void *workspace;
    size_t workspace_size;
    tw_size batch, q_length, kv_length, sequences;
} tw_attention_backward_args;

TW_API tw_status tw_attention_backward_plan(tw_device *device, const tw_attention_backward_problem *problem,
                                            const tw_plan_options *options, tw_plan **plan);
TW_API tw_status tw_attention_backward_run(const tw_plan *plan, const tw_attention_backward_args *args, void *stream);

/* At samples of `dq`. */
TW_API tw_status tw_attention_backward_reference(const tw_attention_backward_problem *problem,
                                                 const tw_attention_backward_args *args, tw_sample *samples,
                                                 size_t count);

#ifdef __cplusplus
}
#endif
#endif
