/* What convolution means. It uses no views, so that it can judge them. */
#include "ops/contraction/reference.h"
#include "ops/conv/conv.h"

/* Adds the products of every tap along this spatial axis and the later ones. The runs go along the input channels. */
static void sum_taps(const tw_conv *conv, const int64_t *out, int axis, tw_run *x, tw_run *w, tw_sum *sum) {
    if (axis == TW_AXIS_SPATIAL + conv->spatial_rank) {
        tw_sum_runs(sum, x, w, conv->product.sides[TW_SIDE_B].tensor.extents[w->axis]);
        return;
    }
    const tw_window *window = &conv->windows[axis - TW_AXIS_SPATIAL];
    for (int64_t tap = 0; tap < window->filter; tap++) {
        w->index[axis] = tap;
        x->index[axis] = out[axis] * window->stride + tap * window->dilation - window->pad_low;
        if (x->index[axis] >= 0 && x->index[axis] < window->size) sum_taps(conv, out, axis + 1, x, w, sum);
    }
}

static void sum_element(const void *context, const int64_t *out, tw_sum *sum) {
    const tw_conv *conv = context;
    const int64_t *filters = conv->product.sides[TW_SIDE_B].tensor.extents;
    int64_t group = out[TW_AXIS_CHANNEL] / (filters[0] / conv->groups);
    tw_run x = {{out[TW_AXIS_IMAGE], group * filters[1]}, TW_AXIS_CHANNEL};
    tw_run w = {{out[TW_AXIS_CHANNEL], 0}, TW_AXIS_CHANNEL};
    sum_taps(conv, out, TW_AXIS_SPATIAL, &x, &w, sum);
}

tw_status tw_conv_sample(const tw_conv *conv, const tw_product_args *args, tw_sample *samples, size_t count) {
    return tw_product_reference(&conv->product, args, sum_element, conv, samples, count);
}
