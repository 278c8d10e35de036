/* Depthwise convolution, whose sums over channels are too short to give a matrix unit. A thread keeps the filters of
 * its channels in registers. Neighbouring threads take neighbouring channels, or, where the channels are planes
 * (IS_PLANAR), neighbouring tiles.
 *
 *     W (member, plane, y, x, channel)     OUT (tile, y, x, channel)     and X, of depthwise/tiles.h */
#include "depthwise/tiles.h"

TW_DEVICE channels read_tap(const tw_args *args, tap it, tw_index channel) {
    tw_index at[] = {it.member, it.plane, it.y, it.x, channel};
    channels values;
    read_run(args, W, at, 4, CHANNELS, true, values.channel);
    return values;
}

TW_DEVICE void add_row(channels *sums, const pixel *inputs, const channels *filter) {
    TW_UNROLL
    for (int i = 0; i < TAPS_X * FAN_IN * TILE_X * CHANNELS; i++) {
        const int t = i / (TILE_X * CHANNELS), x = i / CHANNELS % TILE_X, c = i % CHANNELS;
        const float input = input_for(&inputs[input_column(x, t / FAN_IN)], c, t % FAN_IN);
        sums[x].channel[c] = tw_fma(input, filter[t].channel[c], sums[x].channel[c]);
    }
}

TW_DEVICE void write_pixel(const tw_args *args, tw_view view, tw_index tile, int y, int x, tw_index channel,
                           channels values, bool is_right) {
    const int vector = tw_least(view.vector, CHANNELS);
    TW_UNROLL
    for (int c = 0; c < CHANNELS; c += vector) {
        const tw_index at[] = {tile, y, x, channel + c};
        tw_place to = tw_locate(args, view, at);
        tw_write_global(to.at, tw_pack(view.dtype, values.channel + c, vector), vector * view.bytes,
                        is_right && to.valid);
    }
}

TW_DEVICE void store_output(const tw_args *args, tw_index tile, int y, int x, tw_index channel, channels sums,
                            bool is_right) {
    float sides[TW_SIDE_RESULTS + 1];
    channels side_pixels[TW_SIDE_RESULTS + 1];
#define READ_OPERAND(t, view) read_output(args, view, tile, y, x, channel, tw_epilogue_needs(args, t)),
    const channels operands[] = {TW_EACH_TENSOR(READ_OPERAND) sums};
    TW_UNROLL
    for (int c = 0; c < CHANNELS; c++) {
#define OPERAND_VALUE(t, view) operands[t].channel[c],
        const float tensors[] = {TW_EACH_TENSOR(OPERAND_VALUE) 0};
        sums.channel[c] = tw_epilogue(args, operands[TW_EPILOGUE_TENSORS].channel[c], tensors, sides);
#define KEEP_SIDE(s, view) side_pixels[s].channel[c] = sides[s];
        TW_EACH_SIDE_RESULT(KEEP_SIDE)
    }
    write_pixel(args, OUT, tile, y, x, channel, sums, is_right);
#define WRITE_SIDE(s, view) write_pixel(args, view, tile, y, x, channel, side_pixels[s], is_right);
    TW_EACH_SIDE_RESULT(WRITE_SIDE)
}

TW_DEVICE void convolve_tile(const tw_args *args, tw_index tile, tw_index channel, const channels *filter,
                             bool is_right) {
    channels sums[TILE_Y][TILE_X] = {{{{0}}}};
    TW_UNROLL
    for (int row = 0; row < PLANES * INPUTS_Y; row++) {
        pixel inputs[INPUTS_X];
        read_row(args, tile, row / INPUTS_Y, row % INPUTS_Y, channel, inputs);
        TW_UNROLL
        for (int y = 0; y < TILE_Y; y++) {
            const int first = first_tap_between(row / INPUTS_Y, row % INPUTS_Y, y);
            if (first >= 0) add_row(sums[y], inputs, &filter[first]);
        }
    }
    TW_UNROLL
    for (int i = 0; i < TILE_Y * TILE_X; i++)
        store_output(args, tile, i / TILE_X, i % TILE_X, channel, sums[i / TILE_X][i % TILE_X], is_right);
}

/* ---- The border of a transposed convolution's input is no part of the sum, and its zeros would turn an infinite tap
 * into NaN. A thread whose filter has one takes a slow path, which leaves them out. ---- */

TW_DEVICE bool is_finite(const channels *filter) {
    float total = 0;
    TW_UNROLL
    for (int i = 0; i < TAPS * CHANNELS; i++) total = tw_fma(filter[i / CHANNELS].channel[i % CHANNELS], 0, total);
    return total == 0;
}

TW_DEVICE void convolve_without_padding(const tw_args *args, tw_index tile, int y, int x, tw_index channel) {
    channels sums = {{0}};
    TW_NO_UNROLL
    for (int i = 0; i < TAPS; i++) {
        const tap it = tap_at(i);
        const channels weights = read_tap(args, it, channel);
        TW_UNROLL
        for (int c = 0; c < CHANNELS; c++) {
            const tw_index at[] = {tile, FIRST_PLANE + it.plane * PLANE_STEP,
                                   y * STRIDE_Y + FIRST_Y + it.y * DILATION_Y, input_column(x, it.x),
                                   (channel + c) / SHARERS * FAN_IN + it.member};
            if (tw_locate(args, X, at).valid) sums.channel[c] += tw_read(args, X, at) * weights.channel[c];
        }
    }
    store_output(args, tile, y, x, channel, sums, true);
}

TW_KERNEL(depthwise) {
    const int thread = tw_block() * TW_THREADS + tw_thread();
    const int outer = (int)tw_divide32(thread, args->neighbours), inner = thread - outer * (int)args->neighbours.value;
    const int walker = IS_PLANAR ? inner : outer;
    const tw_index channel = (tw_index)(IS_PLANAR ? outer : inner) * CHANNELS;
    tw_await_predecessor();
    tw_admit_successor();
    if (walker >= args->walkers) return;

    channels filter[TAPS];
    TW_UNROLL
    for (int i = 0; i < TAPS; i++) filter[i] = read_tap(args, tap_at(i), channel);
    const bool is_right = !SKIPS_PADDING || is_finite(filter);

    /* Without a loop, the inputs are fetched while the filter is still on its way. */
    if (HAS_ONE_TILE) convolve_tile(args, walker, channel, filter, is_right);
    TW_NO_UNROLL
    for (tw_index tile = walker; !HAS_ONE_TILE && is_right && tile < args->tiles; tile += args->walkers)
        convolve_tile(args, tile, channel, filter, true);

    for (tw_index tile = walker; !is_right && tile < args->tiles; tile += args->walkers) {
        TW_NO_UNROLL
        for (int i = 0; i < TILE_Y * TILE_X; i++) convolve_without_padding(args, tile, i / TILE_X, i % TILE_X, channel);
    }
}
