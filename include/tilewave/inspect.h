/* What a plan chose and why, and the plain float64 loops that define each operator. */
#ifndef TILEWAVE_INSPECT_H
#define TILEWAVE_INSPECT_H

#include <tilewave.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Plans. Strings last as long as the plan. With a size range, all describe the largest size. ---- */

TW_API const char *tw_plan_instance(const tw_plan *plan);

typedef struct tw_candidate {
    size_t struct_size;
    const char *instance;
    const char *refusal; /* why it cannot serve the problem, or NULL */
    double estimated_seconds;
} tw_candidate;

/* Every instance that the plan considered: those that can serve, a tuned one and then the cheapest first, and after
 * them the refused. */
TW_API int32_t tw_plan_candidate_count(const tw_plan *plan);
TW_API tw_status tw_plan_candidate(const tw_plan *plan, int32_t index, tw_candidate *candidate);

/* Resources are the compiler's figures; -1 where it gave none. */
typedef struct tw_kernel_info {
    size_t struct_size;
    const char *name;
    const char *source; /* the generated prelude, which includes the kernel's file */
    const char *cache_key;
    const char *compiler_log;
    int32_t threads;
    int32_t registers;
    int32_t shared_bytes;
    int32_t spill_bytes;
    int32_t stack_bytes;
    bool is_serialized; /* the compiler gave up overlapping the matrix instructions */
} tw_kernel_info;

/* Every kernel that the plan may launch, over its whole range. */
TW_API int32_t tw_plan_kernel_count(const tw_plan *plan);
TW_API tw_status tw_plan_kernel(const tw_plan *plan, int32_t index, tw_kernel_info *info);

/* Text for people: the views, the choice and each refusal. Works as snprintf does, and returns the whole length. */
TW_API size_t tw_plan_explain(const tw_plan *plan, char *buffer, size_t capacity);

/* Records that the plan's instance, which takes `seconds` a run, is the best for its problem on this kind of device.
 * Later plans, in any process, prefer it. A plan with a range is refused. docs/tuning.md has the details. */
TW_API tw_status tw_plan_record(const tw_plan *plan, double seconds);

/* For people: what would let the device run faster kernels, such as `tilewave check`; or "". It is never freed. */
TW_API const char *tw_device_advice(const tw_device *device);

/* Where this process's plans have found their kernels. */
typedef struct tw_cache_counters {
    size_t struct_size;
    int64_t compiled;
    int64_t read_from_disk;
    int64_t already_loaded;
} tw_cache_counters;

TW_API tw_status tw_cache_get_counters(tw_cache_counters *counters);

/* ---- References ---- */

/* Conversions between host arrays and doubles. Narrowing rounds to nearest even; integers and fp8 saturate. */
TW_API tw_status tw_convert_to_f64(tw_dtype dtype, const void *from, double *to, size_t count);
TW_API tw_status tw_convert_from_f64(tw_dtype dtype, const double *from, void *to, size_t count);

/* One element of an output. The caller sets `index`, its position in row-major order of the output's extents. */
typedef struct tw_sample {
    int64_t index;
    double value;     /* not rounded to the output's type */
    double tolerance; /* how far a right result may lie from `value`: summation, epilogue and final rounding */
} tw_sample;

/* `args` points at host memory as it is before the run, and nothing there is written. `out` may be NULL: it is read
 * only for the rows of no group of a grouped GEMM. A value that is not finite has no tolerance, and must be matched. */
TW_API tw_status tw_gemm_reference(const tw_gemm_problem *problem, const tw_gemm_args *args, tw_sample *samples,
                                   size_t count);
TW_API tw_status tw_conv_reference(const tw_conv_problem *problem, const tw_conv_args *args, tw_sample *samples,
                                   size_t count);

#ifdef __cplusplus
}
#endif
#endif
