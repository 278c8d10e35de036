/* The filter gradient of a depthwise convolution. A thread keeps a sum for each tap of its channels in registers. A
 * block is rows of `lanes` threads: lanes take neighbouring channels, and rows neighbouring tiles. It adds up its rows,
 * and leaves one *part* of the gradient for sum_parts.c. Where the channels are planes (IS_PLANAR), there is one lane.
 *
 *     DY (tile, y, x, channel)     PARTS (part, channel, tap)     BIAS_PARTS (part, channel)
 *
 * and X, of depthwise/tiles.h. */
#include "depthwise/tiles.h"

enum { SUMS = (TAPS + HAS_BIAS) * CHANNELS }; /* (tap, channel), with the bias as a last tap */

TW_DEVICE void add_row(float *sums, const pixel *inputs, const channels *gradients) {
    TW_UNROLL
    for (int i = 0; i < TILE_X * TAPS_X * FAN_IN * CHANNELS; i++) {
        const int x = i / (TAPS_X * FAN_IN * CHANNELS), t = i / CHANNELS % (TAPS_X * FAN_IN), c = i % CHANNELS;
        const float input = input_for(&inputs[input_column(x, t / FAN_IN)], c, t % FAN_IN);
        sums[t * CHANNELS + c] = tw_fma(input, gradients[x].channel[c], sums[t * CHANNELS + c]);
    }
}

TW_DEVICE void add_tile(const tw_args *args, tw_index tile, tw_index channel, float *sums) {
    channels gradients[TILE_Y * TILE_X];
    TW_UNROLL
    for (int i = 0; i < TILE_Y * TILE_X; i++)
        gradients[i] = read_output(args, DY, tile, i / TILE_X, i % TILE_X, channel, true);
    TW_UNROLL
    for (int row = 0; row < PLANES * INPUTS_Y; row++) {
        pixel inputs[INPUTS_X];
        read_row(args, tile, row / INPUTS_Y, row % INPUTS_Y, channel, inputs);
        TW_UNROLL
        for (int y = 0; y < TILE_Y; y++) {
            const int first = first_tap_between(row / INPUTS_Y, row % INPUTS_Y, y);
            if (first >= 0) add_row(&sums[first * CHANNELS], inputs, &gradients[y * TILE_X]);
        }
    }
    TW_UNROLL
    for (int i = 0; i < HAS_BIAS * TILE_Y * TILE_X * CHANNELS; i++)
        sums[TAPS * CHANNELS + i % CHANNELS] += gradients[i / CHANNELS].channel[i % CHANNELS];
}

TW_DEVICE void store_sum(const tw_args *args, int part, tw_index channel, int number, float sum) {
    const tw_index at[] = {part, channel + number % CHANNELS, number / CHANNELS};
    tw_write(args, PARTS, at, sum);
#if HAS_BIAS
    if (number / CHANNELS == TAPS) tw_write(args, BIAS_PARTS, at, sum);
#endif
}

/* The sums pass through shared memory, BATCH of each thread at a time, as (sum, row, lane). */
TW_DEVICE void store_part(const tw_args *args, int part, tw_index first_channel, const float *sums) {
    const int lanes = (int)args->lanes.value, rows = IS_PLANAR ? TW_THREADS / TW_WAVE_SIZE : args->rows;
    const int pitch = 4 * (TW_THREADS + 1), mine = IS_PLANAR ? tw_thread() / TW_WAVE_SIZE : tw_thread();
    TW_UNROLL
    for (int first = 0; first < SUMS; first += BATCH) {
        const int count = tw_least(BATCH, SUMS - first);
        if (first > 0) tw_block_sync();
        TW_UNROLL
        for (int i = 0; i < count; i++) {
            const float sum = IS_PLANAR ? tw_lanes_sum(sums[first + i], TW_WAVE_SIZE) : sums[first + i];
            if (!IS_PLANAR || tw_lane() == 0) tw_write_real(tw_own_shared() + i * pitch + 4 * mine, sum);
        }
        tw_block_sync();
        TW_NO_UNROLL
        for (int task = tw_thread(); task < count * lanes; task += TW_THREADS) {
            const int i = task % count, lane = task / count;
            float total = 0;
            for (int row = 0; row < rows; row++)
                total += tw_read_real(tw_own_shared() + i * pitch + 4 * (row * lanes + lane));
            store_sum(args, part, first_channel + lane * CHANNELS, first + i, total);
        }
    }
}

TW_KERNEL(depthwise_gradient) {
    const int lanes = (int)args->lanes.value, row = (int)tw_divide32(tw_thread(), args->lanes);
    const int part = (int)tw_divide32(tw_block(), args->blocks_of_part);
    const tw_index first_channel = (tw_index)(tw_block() - part * (int)args->blocks_of_part.value) * lanes * CHANNELS;
    const tw_index channel = first_channel + (tw_thread() - row * lanes) * CHANNELS;
    tw_await_predecessor();
    tw_admit_successor();

    float sums[SUMS] = {0};
    TW_NO_UNROLL
    for (tw_index tile = part * args->rows + row; row < args->rows && tile < args->tiles; tile += args->walkers)
        add_tile(args, tile, channel, sums);
    store_part(args, part, first_channel, sums);
}
