/* Depthwise convolution, which has no sum over channels to give a matrix unit. A thread keeps the filters of a few
 * channels in registers, and walks over small tiles of the output; each input that it reads serves every output and tap
 * of the tile that meet there. Neighbouring threads take neighbouring channels, or, where
 * the channels are planes (IS_PLANAR), neighbouring tiles.
 *
 *     X (tile, plane, y, x, channel)     W (plane, y, x, channel)     OUT (tile, y, x, channel)
 *
 * Output y and tap t meet at X's y * STRIDE_Y + FIRST_Y + t * DILATION_Y, and likewise along x. */
#include "tile/tile.h"

enum { TAPS = PLANES * TAPS_Y * TAPS_X };

typedef struct {
    float channel[CHANNELS];
} channels;

TW_DEVICE channels read_channels(const tw_args *args, tw_view view, tw_index *at, int last, bool is_needed) {
    const int vector = tw_least(view.vector, CHANNELS);
    channels values;
    TW_UNROLL
    for (int i = 0; i < CHANNELS; i += vector, at[last] += vector) {
        tw_place from = tw_locate(args, view, at);
        tw_bytes data = tw_read_global(from.at, vector * view.bytes, is_needed && from.valid);
        TW_UNROLL
        for (int j = 0; j < vector; j++) values.channel[i + j] = tw_unpack(view.dtype, data, j);
    }
    return values;
}

TW_DEVICE channels read_at(const tw_args *args, tw_view view, tw_index first, int y, int x, tw_index channel,
                           bool is_needed) {
    tw_index at[] = {first, y, x, channel};
    return read_channels(args, view, at, 3, is_needed);
}

/* The tap through which an input meets an output, or -1. */
TW_DEVICE int tap_between(int input, int output, int stride, int first, int dilation, int taps) {
    const int distance = input - output * stride - first, tap = distance / dilation;
    return distance % dilation == 0 && tap >= 0 && tap < taps ? tap : -1;
}

TW_DEVICE void add_row(channels *sums, const channels *inputs, const channels *filter) {
    TW_UNROLL
    for (int i = 0; i < TAPS_X * TILE_X * CHANNELS; i++) {
        const int tap = i / (TILE_X * CHANNELS), x = i / CHANNELS % TILE_X, c = i % CHANNELS;
        const channels *input = &inputs[x * STRIDE_X + FIRST_X + tap * DILATION_X];
        sums[x].channel[c] = tw_fma(input->channel[c], filter[tap].channel[c], sums[x].channel[c]);
    }
}

TW_DEVICE void store_output(const tw_args *args, tw_index tile, int y, int x, tw_index channel, channels sums) {
    const int vector = tw_least(OUT.vector, CHANNELS);
#define READ_OPERAND(t, view) read_at(args, view, tile, y, x, channel, tw_epilogue_needs(args, t)),
    const channels operands[] = {TW_EACH_TENSOR(READ_OPERAND) sums};
    TW_UNROLL
    for (int c = 0; c < CHANNELS; c++) {
#define OPERAND_VALUE(t, view) operands[t].channel[c],
        const float tensors[] = {TW_EACH_TENSOR(OPERAND_VALUE) 0};
        sums.channel[c] = tw_epilogue(args, operands[TW_EPILOGUE_TENSORS].channel[c], tensors);
    }
    TW_UNROLL
    for (int c = 0; c < CHANNELS; c += vector) {
        const tw_index at[] = {tile, y, x, channel + c};
        tw_place to = tw_locate(args, OUT, at);
        tw_write_global(to.at, tw_pack(OUT.dtype, sums.channel + c, vector), vector * OUT.bytes, to.valid);
    }
}

TW_DEVICE bool is_finite(const channels *filter) {
    float total = 0;
    TW_UNROLL
    for (int i = 0; i < TAPS * CHANNELS; i++) total = tw_fma(filter[i / CHANNELS].channel[i % CHANNELS], 0, total);
    return total == 0;
}

/* The border of a transposed convolution's input is no part of the sum, and its zeros would turn an infinite tap into
 * NaN. This slow path leaves them out. */
TW_DEVICE void convolve_without_padding(const tw_args *args, tw_index tile, int y, int x, tw_index channel) {
    channels sums = {{0}};
    TW_NO_UNROLL
    for (int i = 0; i < TAPS; i++) {
        const int plane = i / (TAPS_Y * TAPS_X), down = i / TAPS_X % TAPS_Y, right = i % TAPS_X;
        tw_index at[] = {tile, FIRST_PLANE + plane * PLANE_STEP, y * STRIDE_Y + FIRST_Y + down * DILATION_Y,
                         x * STRIDE_X + FIRST_X + right * DILATION_X, channel};
        if (!tw_locate(args, X, at).valid) continue;
        const channels input = read_channels(args, X, at, 4, true);
        const channels tap = read_at(args, W, plane, down, right, channel, true);
        TW_UNROLL
        for (int c = 0; c < CHANNELS; c++) sums.channel[c] += input.channel[c] * tap.channel[c];
    }
    store_output(args, tile, y, x, channel, sums);
}

TW_KERNEL(depthwise) {
    int inner = tw_block() * TW_THREADS + tw_thread();
    const int outer = tw_divide_out(&inner, args->neighbours);
    const int walker = IS_PLANAR ? inner : outer, vector = IS_PLANAR ? outer : inner;
    const tw_index channel = (tw_index)vector * CHANNELS;
    tw_await_predecessor();
    tw_admit_successor();
    if (walker >= args->walkers) return;

    channels filter[TAPS];
    TW_UNROLL
    for (int i = 0; i < TAPS; i++)
        filter[i] = read_at(args, W, i / (TAPS_Y * TAPS_X), i / TAPS_X % TAPS_Y, i % TAPS_X, channel, true);

    if (SKIPS_PADDING && !is_finite(filter)) {
        for (tw_index tile = walker; tile < args->tiles; tile += args->walkers) {
            TW_NO_UNROLL
            for (int i = 0; i < TILE_Y * TILE_X; i++)
                convolve_without_padding(args, tile, i / TILE_X, i % TILE_X, channel);
        }
        return;
    }

    TW_NO_UNROLL
    for (tw_index tile = walker; tile < args->tiles; tile += args->walkers) {
        channels sums[TILE_Y][TILE_X] = {{{{0}}}};
        TW_UNROLL
        for (int row = 0; row < PLANES * INPUTS_Y; row++) {
            const int plane = row / INPUTS_Y, y = row % INPUTS_Y;
            channels inputs[INPUTS_X];
            TW_UNROLL
            for (int x = 0; x < INPUTS_X; x++) {
                tw_index at[] = {tile, FIRST_PLANE + plane * PLANE_STEP, y, x, channel};
                if ((tw_i64)USED_Y >> y & 1 && (tw_i64)USED_X >> x & 1) inputs[x] = read_channels(args, X, at, 4, true);
            }
            TW_UNROLL
            for (int output = 0; output < TILE_Y; output++) {
                const int tap = tap_between(y, output, STRIDE_Y, FIRST_Y, DILATION_Y, TAPS_Y);
                if (tap >= 0) add_row(sums[output], inputs, &filter[(plane * TAPS_Y + tap) * TAPS_X]);
            }
        }
        TW_UNROLL
        for (int i = 0; i < TILE_Y * TILE_X; i++)
            store_output(args, tile, i / TILE_X, i % TILE_X, channel, sums[i / TILE_X][i % TILE_X]);
    }
}
