/* Reductions over any set of axes of a strided tensor. docs/reduce.md has the details. */
#ifndef TILEWAVE_REDUCE_H
#define TILEWAVE_REDUCE_H

#include <tilewave.h>
#include <tilewave/inspect.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As in NumPy: a NaN wins every comparison, the first of equals wins a tie, and min, max, amax, argmin and argmax
 * refuse to reduce no elements. */
typedef enum tw_reduce_op {
    TW_REDUCE_SUM = 0,
    TW_REDUCE_MEAN = 1,
    TW_REDUCE_PROD = 2,
    TW_REDUCE_MIN = 3,
    TW_REDUCE_MAX = 4,
    TW_REDUCE_AMAX = 5,   /* the greatest magnitude */
    TW_REDUCE_NORM1 = 6,  /* the sum of magnitudes */
    TW_REDUCE_NORM2 = 7,  /* the root of the sum of squares */
    TW_REDUCE_ARGMIN = 8, /* a position, in row-major order of the reduced axes */
    TW_REDUCE_ARGMAX = 9,
} tw_reduce_op;

/* The names are "sum", "mean", "prod" and so on. */
TW_API const char *tw_reduce_op_name(tw_reduce_op op);
TW_API tw_status tw_reduce_op_parse(const char *name, tw_reduce_op *op);

/* `out` has x's rank. An axis is reduced where `out` has extent 1, and must have x's extent elsewhere.
 * argmin and argmax give TW_I64 or TW_I32. The other results are cast to out's type, which may be any. */
typedef struct tw_reduce_problem {
    size_t struct_size;
    tw_tensor x;
    tw_tensor out;
    tw_reduce_op op;
} tw_reduce_problem;

typedef struct tw_reduce_args {
    size_t struct_size;
    const void *x;
    void *out;
    void *workspace;
    size_t workspace_size;
} tw_reduce_args;

TW_API tw_status tw_reduce_plan(tw_device *device, const tw_reduce_problem *problem, const tw_plan_options *options,
                                tw_plan **plan);
TW_API tw_status tw_reduce_run(const tw_plan *plan, const tw_reduce_args *args, void *stream);

/* `args` points at host memory; its output and workspace are not touched. */
TW_API tw_status tw_reduce_reference(const tw_reduce_problem *problem, const tw_reduce_args *args, tw_sample *samples,
                                     size_t count);

#ifdef __cplusplus
}
#endif
#endif
