/* What the depthwise kernels share. A thread has a few output channels, and walks over small tiles of the image; each
 * input that it reads serves every output and tap of the tile that meet there.
 *
 *     X (tile, plane, y, x, input channel)
 *
 * Output y and tap t meet at X's y * STRIDE_Y + FIRST_Y + t * DILATION_Y, and likewise along x. A group has FAN_IN
 * input channels, its *members*, and SHARERS of the thread's output channels lie in one group. */
#ifndef TW_DEPTHWISE_TILES_H
#define TW_DEPTHWISE_TILES_H

#include "tile/api.h"

enum { TAPS = PLANES * TAPS_Y * TAPS_X * FAN_IN, INPUT_CHANNELS = CHANNELS / SHARERS * FAN_IN };

typedef struct {
    float channel[CHANNELS];
} channels;

/* The input channels of the thread's groups. */
typedef struct {
    float channel[INPUT_CHANNELS];
} pixel;

TW_DEVICE float input_for(const pixel *input, int channel, int member) {
    return input->channel[channel / SHARERS * FAN_IN + member];
}

/* Taps are numbered as (plane, y, x, member). */
typedef struct {
    int plane, y, x, member;
} tap;

TW_DEVICE tap tap_at(int number) {
    const tap it = {number / (TAPS_Y * TAPS_X * FAN_IN), number / (TAPS_X * FAN_IN) % TAPS_Y, number / FAN_IN % TAPS_X,
                    number % FAN_IN};
    return it;
}

/* The first tap of the filter's row through which a row of inputs meets a row of outputs, or -1. */
TW_DEVICE int first_tap_between(int plane, int input, int output) {
    const int distance = input - output * STRIDE_Y - FIRST_Y, y = distance / DILATION_Y;
    return distance % DILATION_Y == 0 && y >= 0 && y < TAPS_Y ? (plane * TAPS_Y + y) * TAPS_X * FAN_IN : -1;
}

TW_DEVICE int input_column(int output, int tap) { return output * STRIDE_X + FIRST_X + tap * DILATION_X; }

/* `count` neighbours along the last axis, from a multiple of `count` on. */
TW_DEVICE void read_run(const tw_args *args, tw_view view, tw_index *at, int last, int count, bool is_needed,
                        float *values) {
    const int vector = tw_least(view.vector, count & -count);
    TW_UNROLL
    for (int i = 0; i < count; i += vector, at[last] += vector) {
        const tw_place from = tw_locate(args, view, at);
        const tw_bytes data = tw_read_global(from.at, vector * view.bytes, is_needed && from.valid);
        TW_UNROLL
        for (int j = 0; j < vector; j++) values[i + j] = tw_unpack(view.dtype, data, j);
    }
}

/* From a view of (tile, y, x, channel). */
TW_DEVICE channels read_output(const tw_args *args, tw_view view, tw_index tile, int y, int x, tw_index channel,
                               bool is_needed) {
    tw_index at[] = {tile, y, x, channel};
    channels values;
    read_run(args, view, at, 3, CHANNELS, is_needed, values.channel);
    return values;
}

/* Those of a row's INPUTS_X pixels that some tap uses. */
TW_DEVICE void read_row(const tw_args *args, tw_index tile, int plane, int y, tw_index channel, pixel *row) {
    TW_UNROLL
    for (int x = 0; x < INPUTS_X; x++) {
        tw_index at[] = {tile, FIRST_PLANE + plane * PLANE_STEP, y, x, channel / SHARERS * FAN_IN};
        if ((tw_i64)USED_Y >> y & 1 && (tw_i64)USED_X >> x & 1)
            read_run(args, X, at, 4, INPUT_CHANNELS, true, row[x].channel);
    }
}

#endif
