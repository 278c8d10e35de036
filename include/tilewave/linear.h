/* The linear layers of serving: GEMM on weights that are quantised, gated or an expert's; packing such weights; and
 * quantising activations. docs/quantised.md has the details. */
#ifndef TILEWAVE_LINEAR_H
#define TILEWAVE_LINEAR_H

#include <tilewave.h>
#include <tilewave/inspect.h>

#ifdef __cplusplus
extern "C" {
#endif

/* How weights are held. All but the first are packed, by tw_pack_weights. */
typedef enum tw_weight_format {
    TW_WEIGHTS_PLAIN = 0,
    TW_WEIGHTS_I4 = 1, /* (code - zero) * scale */
    TW_WEIGHTS_I8 = 2,
    TW_WEIGHTS_MXFP4 = 3, /* an e2m1 code times a power of two */
} tw_weight_format;

/* ---- out = epilogue(a @ b) ---- */

/* Batch axes, `group_offsets` and the epilogue are as in tw_gemm_problem. Tensors with no dtype are absent. */
typedef struct tw_linear_problem {
    size_t struct_size;
    tw_tensor a;   /* (*batch, M, K): f16, bf16, f32 or fp8 */
    tw_tensor b;   /* (*batch, K, N) of a's type; or packed, of TW_I32, beside f16 or bf16 */
    tw_tensor out; /* (*batch, M, N) */
    tw_weight_format format;
    int32_t group_size; /* of packed weights, as they were packed; default 128 */

    /* For fp8. Each has a value for each block of its operand's last two axes, which multiplies the block. The blocks'
     * extents are by default the power of two that gives the scales' shape, and else the exact quotient. */
    tw_tensor a_scales, b_scales;
    int64_t a_block[2], b_block[2];

    /* Second weights, of b's form. The epilogue has their product as `gate`, and is by default "silu(gate) * acc". */
    tw_tensor gate, gate_scales;

    tw_tensor group_offsets; /* G + 1 */
    tw_tensor a_rows;        /* (M) indices: row i is a[a_rows[i]] of an a of (tokens, K), or zeros if there is none */
    tw_tensor a_columns;     /* (K) or (G, K): the `order` of weights that were packed with act-order */

    const char *epilogue;
    const tw_operand *operands;
    int32_t operand_count;
    tw_size min_m, min_tokens;
} tw_linear_problem;

typedef struct tw_linear_args {
    size_t struct_size;
    const void *a, *b;
    void *out;
    const void *a_scales, *b_scales, *gate, *gate_scales;
    const void *group_offsets, *a_rows, *a_columns;
    const tw_operand_value *operands;
    void *workspace;
    size_t workspace_size;
    tw_size m, tokens;
} tw_linear_args;

TW_API tw_status tw_linear_plan(tw_device *device, const tw_linear_problem *problem, const tw_plan_options *options,
                                tw_plan **plan);
TW_API tw_status tw_linear_run(const tw_plan *plan, const tw_linear_args *args, void *stream);
TW_API tw_status tw_linear_reference(const tw_linear_problem *problem, const tw_linear_args *args, tw_sample *samples,
                                     size_t count);

/* ---- Packing weights, once and on the host. The result serves every device. ---- */

typedef enum tw_checkpoint_format {
    TW_CHECKPOINT_GPTQ = 0,    /* zeros are stored less one */
    TW_CHECKPOINT_GPTQ_V2 = 1, /* and here as they are */
    TW_CHECKPOINT_AWQ = 2,
    TW_CHECKPOINT_MXFP4 = 3,
} tw_checkpoint_format;

typedef struct tw_host_tensor {
    tw_tensor tensor;
    const void *data;
} tw_host_tensor;

/* One layer's tensors, as a checkpoint stores them. With c = 32 / bits codes to a word, and G groups along K:
 *
 *              codes                    scales            zeros (none: symmetric)    groups (g_idx; optional)
 *     GPTQ     (K / c, N) i32           (G, N) floats     (G, N / c) i32             (K) integers
 *     AWQ      (K, N / 8) i32           (G, N) floats     (G, N / 8) i32
 *     MXFP4    (N, K / 32, 16) bytes    (N, K / 32) bytes
 *
 * Bytes are TW_I8. All may have one more axis in front, of experts, which may also share one `groups`. */
typedef struct tw_checkpoint {
    size_t struct_size;
    tw_checkpoint_format format;
    int32_t bits;   /* 4, the default; GPTQ also has 8 */
    tw_dtype dtype; /* of the activations, TW_F16 or TW_BF16, which scales are rounded to. MXFP4 serves both */
    tw_host_tensor codes, scales, zeros, groups;
    int32_t group_size; /* needed only where the last group is short; by default K / G */
} tw_checkpoint;

/* What tw_linear_problem needs to know of a checkpoint's packed weights. */
typedef struct tw_packed_weights {
    size_t struct_size;
    tw_tensor tensor; /* row-major TW_I32 */
    tw_weight_format format;
    int32_t group_size;
    int64_t k, n;
    bool is_reordered; /* by act-order, so a run needs `a_columns` */
} tw_packed_weights;

/* Checks the checkpoint and describes the result. Unless `packed` is NULL, it then writes the result there, and, if
 * that `is_reordered`, indices of the shape of `groups` to `order`. */
TW_API tw_status tw_pack_weights(const tw_checkpoint *checkpoint, tw_packed_weights *description, void *packed,
                                 int32_t *order);

/* ---- Quantising: out = x / scale, with a scale for each block ---- */

/* scale = max(the block's largest magnitude, 1e-4) / the largest value of out's type. */
typedef struct tw_quantize_problem {
    size_t struct_size;
    tw_tensor x;       /* (*batch, rows, columns): f16, bf16 or f32 */
    tw_tensor out;     /* the same shape, of an fp8 type */
    tw_tensor scales;  /* (*batch, row blocks, column blocks), f32 */
    int64_t block[2];  /* rows and columns; 0 is all of them */
    bool power_of_two; /* rounds each scale up to one */
} tw_quantize_problem;

typedef struct tw_quantize_args {
    size_t struct_size;
    const void *x;
    void *out, *scales;
    void *workspace;
    size_t workspace_size;
} tw_quantize_args;

TW_API tw_status tw_quantize_plan(tw_device *device, const tw_quantize_problem *problem, const tw_plan_options *options,
                                  tw_plan **plan);
TW_API tw_status tw_quantize_run(const tw_plan *plan, const tw_quantize_args *args, void *stream);
TW_API tw_status tw_quantize_reference(const tw_quantize_problem *problem, const tw_quantize_args *args,
                                       const char *result, tw_sample *samples, size_t count);

#ifdef __cplusplus
}
#endif
#endif
