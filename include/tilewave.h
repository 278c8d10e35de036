/* Tilewave's client API: describe a problem, make a plan, ask for its workspace size, run it on your stream.
 *
 * A struct that starts with `struct_size` may grow at its end; set that field to the struct's sizeof. Every other
 * field may be left zero for its default. No function exits, aborts or prints, and all may be called from any thread.
 */
#ifndef TILEWAVE_H
#define TILEWAVE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef _WIN32
#define TW_API
#else
#define TW_API __attribute__((visibility("default")))
#endif

#define TW_VERSION_MAJOR 0
#define TW_VERSION_MINOR 1
#define TW_VERSION_PATCH 0

/* The version of the loaded library, as "major.minor.patch". */
TW_API const char *tw_version(void);

/* ---- Errors ---- */

typedef enum tw_status {
    TW_OK = 0,
    TW_INVALID_ARGUMENT = 1, /* the input breaks a rule */
    TW_UNSUPPORTED = 2,      /* valid, but this device or these options have no instance for it */
    TW_NO_DEVICE = 3,        /* no driver, or no such device */
    TW_NO_COMPILER = 4,      /* a kernel is not in the cache, and the compiler is missing or `no_compile` is set */
    TW_COMPILE_FAILED = 5,
    TW_OUT_OF_MEMORY = 6,
    TW_DEVICE_ERROR = 7,
} tw_status;

TW_API const char *tw_status_name(tw_status status);

/* Why this thread's last failed call failed: the operand, its value and the rule. Valid until its next failure. */
TW_API const char *tw_last_error(void);

/* ---- Tensors ---- */

typedef enum tw_dtype {
    TW_DTYPE_NONE = 0,
    TW_F16 = 1,
    TW_BF16 = 2,
    TW_F32 = 3,
    TW_F64 = 4,
    TW_F8E4M3 = 5,
    TW_F8E5M2 = 6,
    TW_F8E4M3_FNUZ = 7, /* gfx942's fp8: the same bytes as TW_F8E4M3 mean other values */
    TW_I8 = 8,
    TW_I32 = 9,
    TW_I64 = 10,
} tw_dtype;

TW_API const char *tw_dtype_name(tw_dtype dtype);
TW_API size_t tw_dtype_size(tw_dtype dtype);
TW_API tw_status tw_dtype_parse(const char *name, tw_dtype *dtype);

#define TW_MAX_RANK 8

/* Element (i, j, ...) lies i * strides[0] + j * strides[1] + ... elements from the pointer that a run is given.
 * Strides are literal: zero broadcasts, and a negative one walks backwards. Problems embed tensors, so this struct
 * never changes its size. */
typedef struct tw_tensor {
    tw_dtype dtype;
    int32_t rank;
    int64_t extents[TW_MAX_RANK];
    int64_t strides[TW_MAX_RANK];
    int64_t alignment;   /* bytes, a power of two, that a run's pointer is a multiple of; default 16 */
    int64_t reserved[2]; /* zero */
} tw_tensor;

/* A row-major tensor. */
TW_API tw_tensor tw_tensor_packed(tw_dtype dtype, int32_t rank, const int64_t *extents);

/* A tensor with logical axes (N, C, *size) that is stored as (N, *size, C). */
TW_API tw_tensor tw_tensor_channels_last(tw_dtype dtype, int32_t rank, const int64_t *extents);

/* A number for which zero means something. Write {n, true}, or leave it zero for "not set". */
typedef struct tw_size {
    int64_t value;
    bool is_set;
} tw_size;

/* ---- Devices ---- */

typedef struct tw_device tw_device;

/* `name` is "cpu", "cuda[:N]", "hip[:N]", "sim:ARCH", or "auto" for the first GPU if there is one and else the CPU.
 * "offline:ARCH[:SMS]" makes plans that fill the kernel cache but cannot run. A handle lasts as long as the process,
 * and equal names give the same one. tilewave/device.h has more. */
TW_API tw_status tw_device_open(const char *name, tw_device **device);

/* Loaded code outlives its plans, since captured graphs refer to it. This unloads all that no live plan uses. */
TW_API tw_status tw_device_release_kernels(tw_device *device);

/* ---- Plans ---- */

/* Immutable, and holds no pointer to the caller's data or descriptions. Many threads may run one plan at once. */
typedef struct tw_plan tw_plan;

typedef struct tw_plan_options {
    size_t struct_size;
    bool no_compile;         /* use only kernels that are loaded or in the disk cache */
    int32_t max_sms;         /* multiprocessors (on the CPU, threads) to occupy at most; default all */
    tw_size max_workspace;   /* bytes; default no limit */
    const char *instance;    /* use this instance instead of choosing one */
    bool packed_weights;     /* runs take b or w as tw_plan_pack_weights wrote it; so far only on the CPU */
    int64_t batch_invariant; /* if not zero, a row's or a sequence's bits do not depend on what it is batched with */
} tw_plan_options;

/* Bytes that every run of the plan needs: 256-byte aligned, of any content, and not shared with a run in flight. */
TW_API size_t tw_plan_workspace_size(const tw_plan *plan);

/* Packed weights are opaque, and serve every plan with the same problem and device in this process. */
typedef struct tw_pack_args {
    size_t struct_size;
    const void *weights; /* b or w, as the problem describes it */
    void *packed;        /* 256-byte aligned */
    size_t packed_size;
} tw_pack_args;

/* For a plan with `packed_weights`. Packing is queued on `stream`, as a run is. */
TW_API size_t tw_plan_packed_size(const tw_plan *plan);
TW_API tw_status tw_plan_pack_weights(const tw_plan *plan, const tw_pack_args *args, void *stream);

/* Work that was queued or captured with the plan stays valid. */
TW_API void tw_plan_destroy(tw_plan *plan);

/* ---- Epilogues and prologues ----
 *
 * An epilogue is an expression over `acc` and named operands, such as "silu(acc * scale + bias) + residual".
 * It is evaluated in f32 (f64 where docs/epilogues.md says) and rounded once. A prologue is such an expression over an
 * input's own name, such as "x * scale + shift"; its result, rounded to the input's type, stands in for that input. All
 * of a problem's expressions share its operands. docs/epilogues.md has the grammar. */

#define TW_MAX_OPERANDS 64

/* A tensor is broadcast against the output (in a prologue, the input) as in NumPy, except that a convolution's rank-1
 * tensor is per channel. With no dtype, the operand is a scalar that each run supplies. */
typedef struct tw_operand {
    const char *name;
    tw_tensor tensor;
} tw_operand;

/* A tensor that only the epilogue reads may be the output itself, with the same pointer and strides. One that it
 * assigns is written through `data`. */
typedef union tw_operand_value {
    const void *data;
    double scalar;
} tw_operand_value;

typedef enum tw_precision {
    TW_PRECISION_DEFAULT = 0, /* products are exact, and are summed in f32, f64 or int32 */
    TW_PRECISION_TF32 = 1,    /* f32 inputs may be rounded to 10 bits of fraction */
} tw_precision;

/* ---- GEMM: out = epilogue(a @ b) ---- */

/* With a field such as `min_m` set, the tensors describe the largest problem, and a run may name any size from that
 * minimum up. `min_batch` is for the first batch axis. Strides stay as planned, as leading dimensions do. */
typedef struct tw_gemm_problem {
    size_t struct_size;
    tw_tensor a;   /* (*batch, M, K); batch axes broadcast as in NumPy */
    tw_tensor b;   /* (*batch, K, N) */
    tw_tensor out; /* (*batch, M, N) */
    const char *epilogue;
    const tw_operand *operands;
    int32_t operand_count;
    tw_precision precision;
    tw_size min_m;
    tw_size min_batch;
    const char *prologue_a;
    const char *prologue_b;

    /* Set for a grouped GEMM: G + 1 rising, contiguous TW_I32 or TW_I64. a is then (M, K), b (G, K, N) and out (M, N),
     * and rows offsets[g] to offsets[g + 1] - 1 are multiplied by b[g]. Rows of no group are left as they are. */
    tw_tensor group_offsets;

    tw_size min_n;
    tw_size min_k;      /* at least 1 */
    int32_t n_multiple; /* divides every run's N. Rows that end at multiples of 16 bytes are the fastest on a GPU */
    int32_t k_multiple;
} tw_gemm_problem;

typedef struct tw_gemm_args {
    size_t struct_size;
    const void *a;
    const void *b;
    void *out;
    const tw_operand_value *operands; /* in the problem's order */
    void *workspace;
    size_t workspace_size;
    tw_size m;     /* default: as planned */
    tw_size batch; /* default: as planned */
    const void *group_offsets;
    tw_size n, k; /* default: as planned */
} tw_gemm_args;

/* Validates, chooses an instance and compiles it. `options` may be NULL. */
TW_API tw_status tw_gemm_plan(tw_device *device, const tw_gemm_problem *problem, const tw_plan_options *options,
                              tw_plan **plan);

/* Queues the work on `stream` (a CUstream or hipStream_t; NULL is the default one). It never compiles, allocates or
 * waits, so it can be captured in a graph. On the CPU and the simulator it returns when the work is done. */
TW_API tw_status tw_gemm_run(const tw_plan *plan, const tw_gemm_args *args, void *stream);

/* ---- Convolution: out = epilogue(cross-correlation of x with w), in one to three dimensions ---- */

#define TW_MAX_SPATIAL_RANK 3

/* What lies beyond the ends of an axis that holds a b c. */
typedef enum tw_padding_mode {
    TW_PADDING_ZEROS = 0,     /* 0 0 | a b c | 0 0 */
    TW_PADDING_REPLICATE = 1, /* a a | a b c | c c */
    TW_PADDING_REFLECT = 2,   /* c b | a b c | b a */
    TW_PADDING_CIRCULAR = 3,  /* b c | a b c | a b */
} tw_padding_mode;

/* Each kind's tensors, where C and K count the channels of all groups:
 *
 *                       x                    w                          out
 *     forward           (N, C, *size)        (K, C / groups, *filter)   (N, K, *positions)
 *     transposed        (N, K, *positions)   (K, C / groups, *filter)   (N, C, *size)
 *     filter gradient   (N, C, *size)        (N, K, *positions)         (K, C / groups, *filter)
 *
 * Given the gradient of a forward convolution's output, and its settings, the other two give those of its x and w. */
typedef enum tw_conv_kind {
    TW_CONV_FORWARD = 0,
    TW_CONV_TRANSPOSED = 1,
    TW_CONV_FILTER_GRADIENT = 2,
} tw_conv_kind;

/* Per-axis arrays follow the tensors' spatial axes, from index 0. As in GEMM, `min_batch` makes N a range, and
 * `min_size` x's spatial extents. Those of the other image follow from them, and all strides stay as planned. */
typedef struct tw_conv_problem {
    size_t struct_size;
    tw_tensor x;
    tw_tensor w;
    tw_tensor out;
    int64_t groups;
    int64_t stride[TW_MAX_SPATIAL_RANK];
    int64_t dilation[TW_MAX_SPATIAL_RANK];
    int64_t pad_low[TW_MAX_SPATIAL_RANK];
    int64_t pad_high[TW_MAX_SPATIAL_RANK];
    const char *epilogue;
    const tw_operand *operands;
    int32_t operand_count;
    tw_precision precision;
    tw_size min_batch;
    tw_conv_kind kind;
    tw_padding_mode padding_mode;                /* a transposed convolution has only zeros */
    int64_t output_padding[TW_MAX_SPATIAL_RANK]; /* of a transposed one: further outputs at the high end */
    const char *prologue_x;                      /* padding with zeros comes after it */
    const char *prologue_w;
    tw_size min_size[TW_MAX_SPATIAL_RANK];
    tw_tensor bias_gradient; /* optional, (K): a filter gradient also writes the sum of w over its other axes */
    tw_tensor moments;       /* optional, f32 (2, K): each channel's sum of `out` as stored, and that of its squares */
} tw_conv_problem;

typedef struct tw_conv_args {
    size_t struct_size;
    const void *x;
    const void *w;
    void *out;
    const tw_operand_value *operands;
    void *workspace;
    size_t workspace_size;
    tw_size batch;
    tw_size size[TW_MAX_SPATIAL_RANK]; /* of x; default: as planned */
    void *bias_gradient;
    void *moments;
} tw_conv_args;

/* Writes the output's x.rank extents. Reads neither `out` nor the expressions. The filter gradient's are not
 * decided by its inputs, so it is refused. */
TW_API tw_status tw_conv_output_extents(const tw_conv_problem *problem, int64_t *extents);

TW_API tw_status tw_conv_plan(tw_device *device, const tw_conv_problem *problem, const tw_plan_options *options,
                              tw_plan **plan);
TW_API tw_status tw_conv_run(const tw_plan *plan, const tw_conv_args *args, void *stream);

#ifdef __cplusplus
}
#endif
#endif
