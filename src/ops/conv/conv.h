/* Grouped convolution in one to three dimensions. docs/convolution.md has the rules. */
#ifndef TW_OPS_CONV_H
#define TW_OPS_CONV_H

#include "ops/contraction/recipe.h"

/* The axes of x and out. A filter has (K, C / groups) in the first two places. */
enum { TW_AXIS_IMAGE, TW_AXIS_CHANNEL, TW_AXIS_SPATIAL };

/* The buffers that follow the three sides. */
enum { TW_CONV_BIAS_GRADIENT = TW_SIDE_COUNT, TW_CONV_MOMENTS };

/* One spatial axis of the forward convolution, of which the other kinds are gradients: position o and tap t meet at
 * element o * stride + t * dilation - pad_low of the image. */
typedef struct tw_conv_window {
    int64_t size, filter, positions;
    int64_t stride, dilation, pad_low, pad_high;
    tw_term run_size, run_positions; /* each NULL unless it differs between runs; the numbers are then the largest */
} tw_conv_window;

typedef struct tw_conv {
    tw_problem problem;
    tw_conv_kind kind;
    tw_padding_mode padding_mode; /* zeros, if there is no padding */
    int64_t groups;
    int spatial_rank;
    tw_conv_window windows[TW_MAX_SPATIAL_RANK];
    tw_tensor bias_gradient, moments; /* no dtype if absent */

    /* Where staging has made a row of taps the channels of x, a filter gradient is seen likewise: each of the `taps`
     * takes `pitch` of the channels. */
    struct {
        int64_t taps, pitch;
    } fold;
} tw_conv;

/* The side that is the filter; the other two are images. */
static inline int tw_filter_side(tw_conv_kind kind) {
    return kind == TW_CONV_FILTER_GRADIENT ? TW_SIDE_OUT : TW_SIDE_B;
}

/* A reduction over each channel's pixels, and where its input and its output lie. */
typedef struct tw_channel_sum {
    const tw_task *reduction;
    tw_address addresses[2];
} tw_channel_sum;

/* A task's detail. */
typedef struct tw_conv_detail {
    tw_recipes recipes;
    tw_conv conv;
    tw_channel_sum sums[TW_MOMENTS + 1]; /* one without a reduction ends them */
} tw_conv_detail;

extern const tw_schema tw_conv_schema;
extern const tw_operator tw_conv_operator;

void tw_conv_recipes(tw_conv conv, tw_recipes *recipes);

tw_status tw_conv_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count);

#endif
