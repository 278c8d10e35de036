/* Pooling and its gradient. Each gathers *sources* into *results*: x into out, or dy into x's gradient. */
#ifndef TW_OPS_POOL_H
#define TW_OPS_POOL_H

#include "schema/task.h"

#include <tilewave/pool.h>

extern const tw_schema tw_pool_schema, tw_pool_backward_schema;

enum { TW_POOL_SOURCE, TW_POOL_RESULT, TW_POOL_INDICES }; /* the buffers */

typedef struct tw_pool_axis {
    int64_t size, positions; /* of x, and of its windows */
    int64_t filter, stride, pad, dilation;
} tw_pool_axis;

typedef struct tw_pool {
    bool is_max, is_backward, excludes_pad;
    int first_axis; /* those before it have extent 1 */
    tw_pool_axis axes[3];
    tw_tensor tensors[3]; /* each as (image, z, y, x, channel) */
} tw_pool;

static inline int64_t tw_pool_reach(const tw_pool_axis *axis) { return (axis->filter - 1) * axis->dilation; }

/* The elements that an average counts along the axis, in the window at that position. */
static inline int64_t tw_pool_count(const tw_pool *pool, const tw_pool_axis *axis, int64_t position) {
    const int64_t start = position * axis->stride, margin = pool->excludes_pad ? axis->pad : 0;
    const int64_t end = start + axis->filter, limit = axis->size + 2 * axis->pad - margin;
    return (end < limit ? end : limit) - (start > margin ? start : margin);
}

/* The hooks of tw_operator and tw_schema. */
int tw_pool_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_pool_lower(const tw_task *task, const tw_choice *choice, tw_program *program);
tw_status tw_pool_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);
tw_status tw_pool_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count);

/* ---- For the schemas, which have the same parameters ---- */

/* clang-format off */
enum {
    TW_POOL_OP, TW_POOL_TYPE, TW_POOL_N, TW_POOL_C, TW_POOL_SIZE, TW_POOL_FILTER, TW_POOL_STRIDE, TW_POOL_PAD,
    TW_POOL_DILATION, TW_POOL_CEIL_MODE, TW_POOL_EXCLUDES_PAD, TW_POOL_LAYOUT, TW_POOL_INDEX_TYPE, TW_POOL_OUT_SIZE,
    TW_POOL_PARAMETER_COUNT
};

#define TW_POOL_LIST(problem, field) TW_MEMBER(problem, field), .along = "size", .most = INT32_MAX
#define TW_POOL_PARAMETERS(problem) \
    {.kind = TW_CHOICE, "op", "max or average", .is_required = true, TW_MEMBER(problem, op), .choices = tw_pool_ops}, \
    {.kind = TW_TYPE, "dtype", "of the input and the output", "f16", .types = TW_ACTIVATION_TYPES}, \
    {.kind = TW_AXIS, "n", "images", "1", TW_RANGE(problem, batch, 0)}, \
    {.kind = TW_AXIS, "c", "channels", .is_required = true}, \
    {.kind = TW_AXES, "size", "of an image of x, in 1 to 3 dimensions: 112x112", .is_required = true, \
     .least_rank = 1, .most_rank = TW_MAX_SPATIAL_RANK}, \
    {.kind = TW_LIST, "filter", "the window; here and below, one number serves every axis", .is_required = true, \
     TW_POOL_LIST(problem, filter)}, \
    {.kind = TW_LIST, "stride", "between windows; default: the filter", .like = "filter", \
     TW_POOL_LIST(problem, stride)}, \
    {.kind = TW_LIST, "pad", "at both ends of each axis", "0", TW_POOL_LIST(problem, pad)}, \
    {.kind = TW_LIST, "dilation", "between the taps of max pooling", "1", TW_POOL_LIST(problem, dilation), .least = 1}, \
    {.kind = TW_SWITCH, "ceil_mode", "a last window may overhang", TW_MEMBER(problem, ceil_mode)}, \
    {.kind = TW_SWITCH, "excludes_pad", "an average does not count the padding", TW_MEMBER(problem, excludes_pad)}, \
    {.kind = TW_CHOICE, "layout", "nhwc or nchw, in any dimension", "nhwc", .choices = tw_image_layouts}, \
    {.kind = TW_TYPE, "index_dtype", "of the indices", "i64", .types = TW_INDEX_TYPES}, \
    {.kind = TW_AXES, "out_size", .along = "size"}
/* clang-format on */

extern const char *const tw_pool_ops[];

tw_status tw_pool_derive(tw_statement *statement);
tw_status tw_pool_prepare(tw_task *task, bool is_backward);

#endif
