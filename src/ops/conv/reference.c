/* What each kind of convolution means. It uses no views, so that it can judge them. */
#include "ops/contraction/reference.h"
#include "ops/conv/channel_sums.h"

/* The element of the image that a position and a tap meet at, or -1 if that is a zero of the padding. */
static int64_t source_of(const tw_conv *conv, const tw_conv_window *window, int64_t position, int64_t tap) {
    int64_t at = position * window->stride + tap * window->dilation - window->pad_low, last = window->size - 1;
    if (at >= 0 && at <= last) return at;
    switch (conv->padding_mode) {
    case TW_PADDING_REPLICATE: return at < 0 ? 0 : last;
    case TW_PADDING_REFLECT: return at < 0 ? -at : 2 * last - at;
    case TW_PADDING_CIRCULAR: return at < 0 ? at + window->size : at - window->size;
    default: return -1;
    }
}

/* The position from which a tap meets element `at`, or -1. */
static int64_t position_of(const tw_conv_window *window, int64_t at, int64_t tap) {
    int64_t travel = at + window->pad_low - tap * window->dilation;
    return travel >= 0 && travel % window->stride == 0 && travel / window->stride < window->positions
               ? travel / window->stride
               : -1;
}

/* One output element's terms: a run of x by a run of w, for each index along w's spatial axes. */
typedef struct terms {
    const int64_t *out;
    tw_run x, w;
    int64_t run_length;
} terms;

static void sum_from(const tw_conv *conv, terms *each, int axis, tw_sum *sum) {
    if (axis == TW_AXIS_SPATIAL + conv->spatial_rank) {
        tw_sum_runs(sum, &each->x, &each->w, each->run_length);
        return;
    }
    const tw_conv_window *window = &conv->windows[axis - TW_AXIS_SPATIAL];
    int64_t extent = conv->kind == TW_CONV_FILTER_GRADIENT ? window->positions : window->filter;
    for (int64_t i = 0, out = each->out[axis]; i < extent; i++) {
        each->w.index[axis] = i;
        each->x.index[axis] = conv->kind == TW_CONV_FORWARD      ? source_of(conv, window, out, i)
                              : conv->kind == TW_CONV_TRANSPOSED ? position_of(window, out, i)
                                                                 : source_of(conv, window, i, out);
        if (each->x.index[axis] >= 0) sum_from(conv, each, axis + 1, sum);
    }
}

static bool sum_element(const void *context, int64_t *out, tw_sum *sum) {
    const tw_conv *conv = context;
    const int64_t *filter = conv->problem.sides[tw_filter_side(conv->kind)].tensor.extents;
    int64_t k_per_group = filter[0] / conv->groups, c_per_group = filter[1];
    terms each = {.out = out};
    if (conv->kind == TW_CONV_FORWARD) { /* out[n, k] sums x[n, c] * w[k, c] over the group's c */
        each.x = (tw_run){{out[0], out[1] / k_per_group * c_per_group}, 1};
        each.w = (tw_run){{out[1], 0}, 1};
        each.run_length = c_per_group;
    } else if (conv->kind == TW_CONV_TRANSPOSED) { /* out[n, c] sums x[n, k] * w[k, c] over the group's k */
        int64_t first_k = out[1] / c_per_group * k_per_group;
        each.x = (tw_run){{out[0], first_k}, 1};
        each.w = (tw_run){{first_k, out[1] % c_per_group}, 0};
        each.run_length = k_per_group;
    } else { /* out[k, c] sums x[n, c] * w[n, k] over n */
        each.x = (tw_run){{0, out[0] / k_per_group * c_per_group + out[1]}, 0};
        each.w = (tw_run){{0, out[0]}, 0};
        each.run_length = sum->call->variables[TW_VARIABLE_BATCH];
    }
    sum_from(conv, &each, TW_AXIS_SPATIAL, sum);
    return true;
}

tw_status tw_conv_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    if (result == TW_CONV_BIAS_GRADIENT) return tw_conv_sample_bias(task, call, samples, count);
    if (result == TW_CONV_MOMENTS) return tw_conv_sample_moments(task, call, samples, count);
    tw_conv conv = ((const tw_conv_detail *)task->detail)->conv;
    for (tw_conv_window *window = conv.windows; window < conv.windows + conv.spatial_rank; window++) {
        if (window->run_size) window->size = tw_term_evaluate(window->run_size, call->variables);
        if (window->run_positions) window->positions = tw_term_evaluate(window->run_positions, call->variables);
    }
    return tw_problem_reference(task, &conv.problem, call, sum_element, &conv, samples, count);
}
