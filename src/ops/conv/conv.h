/* Grouped convolution in one to three dimensions. docs/convolution.md has the rules. */
#ifndef TW_OPS_CONV_H
#define TW_OPS_CONV_H

#include "ops/contraction/product.h"

#include <tilewave/inspect.h>

/* The axes of x and out. A filter has (K, C / groups) in the first two places. */
enum { TW_AXIS_IMAGE, TW_AXIS_CHANNEL, TW_AXIS_SPATIAL };

/* One spatial axis: output position o and tap t meet at input position o * stride + t * dilation - pad_low. */
typedef struct tw_window {
    int64_t size, filter, positions; /* extents of the input, the filter and the output */
    int64_t stride, dilation, pad_low, pad_high;
} tw_window;

typedef struct tw_conv {
    tw_product product;
    int64_t groups;
    int spatial_rank;
    tw_window windows[TW_MAX_SPATIAL_RANK];
} tw_conv;

extern const tw_operator tw_conv_operator;

/* Checks a caller's problem. */
tw_status tw_conv_check(tw_arena *arena, const tw_conv_problem *problem, tw_conv *conv);

/* A tw_task_builder, for a tw_conv_problem. */
tw_status tw_conv_task(const void *problem, tw_task *task);

tw_status tw_conv_sample(const tw_conv *conv, const tw_product_args *args, tw_sample *samples, size_t count);

#endif
