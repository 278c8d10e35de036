/* The filter gradient of a convolution with unit strides, from patches that serve every tap of a plane of the filter:
 *
 *     dw[down, k, across, c] = sum over (row, column) of DY[row - down, column, k] * X[row, column + across, c]
 *
 * That is one product with (down, k) for its rows and (across, c) for its columns. A patch lies in shared memory as a
 * line of channels for each pixel, and wgmma takes a transposed operand as slabs of such lines, any distance apart. So
 * a tap is a slab that starts a few pixels on: X has a halo along its rows, and DY one above them.
 *
 *     X (group, plane, row, column, c)      PARTS (part, group, plane, down, k, across, c)
 *     DY (group, row, column, k)            BIAS_PARTS (group, part, k)
 *
 * The rows of all the images follow each other, with their padding between them. Narrow groups come several at a time,
 * and PARTS drops the products of different ones. A block leaves one *part* of its sums for sum_parts.c. */
#include "tile/api.h"

enum { TEAM_WAVES = 4, ATOM_ROWS = 64, SUMS = TAPS_ACROSS * INPUTS / 2, PAIRS = OUTPUTS / 2 };
enum { SIDE = 8 }; /* columns of a patch, without its halo. An atom's depth is two such rows */

/* A tile of RING, with a line for each pixel. */
typedef struct {
    tw_operand tile;
    int columns;
    int tap_lines; /* from one tap's slab to the next */
} patch;

typedef struct {
    int part, group, plane;
    tw_index k, c;
} work;

TW_DEVICE patch x_patch(tw_shared stage) {
    const patch it = {tw_in(X_PATCH, stage), X_COLUMNS, DILATION_ACROSS};
    return it;
}

TW_DEVICE patch dy_patch(tw_shared stage) {
    const patch it = {tw_in(DY_PATCH, stage), SIDE, DILATION_DOWN * SIDE};
    return it;
}

/* Takes the lowest digit off the number. */
TW_DEVICE int next_digit(int *number, tw_divisor32 base) {
    const int whole = *number;
    *number = (int)tw_divide32(whole, base);
    return whole - *number * (int)base.value;
}

/* ---- Load waves ---- */

/* A thread takes one vector of channels along a row, so that it finds the row's image once. `at` is the patch's corner,
 * and `pixel` is where its row lies in that. */
TW_DEVICE void load_patch(const tw_args *args, tw_view view, patch it, tw_index *at, int pixel) {
    const int bytes = 2 * view.vector, vectors = it.tile.layout.columns / view.vector;
    const tw_u32 tasks = it.tile.layout.rows / it.columns * vectors;
    const tw_index top = at[pixel], left = at[pixel + 1], first_channel = at[pixel + 2];
    TW_NO_UNROLL
    for (tw_u32 task = tw_crew_thread(LOAD); task < tasks; task += tw_crew_threads(LOAD)) {
        const int row = task / vectors, channel = task % vectors * view.vector;
        at[pixel] = top + row, at[pixel + 2] = first_channel + channel;
        tw_shared to[X_COLUMNS];
        tw_bytes narrow[X_COLUMNS]; /* cp.async takes no fewer than four bytes */
        TW_UNROLL
        for (int column = 0; column < it.columns; column++) {
            to[column] = tw_element_at(it.tile, row * it.columns + column, channel);
            at[pixel + 1] = left + column;
            const tw_place from = tw_locate(args, view, at);
            if (bytes >= 4) tw_copy_async(to[column], from.at, bytes, from.valid);
            if (bytes < 4) narrow[column] = tw_read_global(from.at, bytes, from.valid);
        }
        TW_UNROLL
        for (int column = 0; bytes < 4 && column < it.columns; column++)
            tw_write_shared(to[column], narrow[column], bytes);
    }
}

TW_DEVICE void load_patches(const tw_args *args, work own) {
    tw_cursor ring = tw_producer(RING, LOAD);
    TW_NO_UNROLL
    for (int tile = own.part; tile < args->tiles; tile += args->parts) {
        int band = tile;
        const tw_index column = (tw_index)next_digit(&band, args->column_tiles) * SIDE, row = (tw_index)band * ROWS;
        tw_index in_x[] = {own.group, own.plane, row, column, own.c}, in_dy[] = {own.group, row, column, own.k};
        const tw_shared stage = tw_enter(&ring);
        load_patch(args, X, x_patch(stage), in_x, 2);
        load_patch(args, DY, dy_patch(stage), in_dy, 1);
        tw_leave(&ring);
    }
}

/* ---- Math waves ---- */

/* wgmma's descriptor of two rows of the patch, from a tap on. */
TW_DEVICE void describe(patch it, int row, int tap, tw_u32 *words) {
    const tw_u32 line = it.tile.layout.swizzle / 16, mode = line == 8 ? 1 : line == 4 ? 2 : 3;
    words[0] =
        (it.tile.at & 0x3ffff) / 16 + (row * it.columns + tap * it.tap_lines) * line + (it.tap_lines * line << 16);
    words[1] = it.columns * line | mode << 30;
}

/* While the atoms run, each thread adds up one pair of DY's channels over some of the pixels. */
TW_DEVICE void add_to_bias(tw_operand dy, float *pair) {
    TW_UNROLL
    for (int first = 0; first < ROWS * SIDE * PAIRS; first += tw_crew_threads(MATH)) {
        const tw_u32 i = first + tw_crew_thread(MATH);
        if (i >= ROWS * SIDE * PAIRS) break;
        const tw_bytes data = tw_read_shared(tw_element_at(dy, i / PAIRS, i % PAIRS * 2), 4);
        pair[0] += tw_unpack(DY.dtype, data, 0), pair[1] += tw_unpack(DY.dtype, data, 1);
    }
}

TW_DEVICE void store_bias(const tw_args *args, work own, const float *pair) {
#if HAS_BIAS
    const int thread = tw_crew_thread(MATH);
    tw_write_shared(tw_own_shared() + 8 * thread, tw_pack(TW_F32, pair, 2), 8);
    tw_crew_sync(MATH);
    if (thread >= OUTPUTS) return;
    float sum = 0;
    for (int i = thread; i < 2 * tw_crew_threads(MATH); i += OUTPUTS) sum += tw_read_real(tw_own_shared() + 4 * i);
    const tw_index at[] = {own.group, own.part, own.k + thread};
    tw_write(args, BIAS_PARTS, at, sum);
#endif
}

TW_DEVICE void multiply_patches(const tw_args *args, work own, int team, float *sums) {
    const bool sums_bias = HAS_BIAS && own.c == 0 && own.plane == 0;
    tw_cursor ring = tw_consumer(RING, MATH);
    float bias[2] = {0, 0};
    TW_NO_UNROLL
    for (int tile = own.part; tile < args->tiles; tile += args->parts) {
        const tw_shared stage = tw_enter(&ring);
        tw_mma_begin();
        TW_UNROLL
        for (int row = 0; row < ROWS; row += 2) {
            tw_u32 dy[2], x[2];
            describe(dy_patch(stage), row, team * (ATOM_ROWS / OUTPUTS), dy);
            describe(x_patch(stage), row, 0, x);
            tw_mma(ATOM, sums, dy, x, tile > own.part || row > 0);
        }
        tw_mma_commit();
        if (sums_bias) add_to_bias(tw_in(DY_PATCH, stage), bias);
        tw_mma_wait(1);
        if (tile > own.part) tw_leave(&ring);
    }
    tw_mma_wait(0);
    TW_UNROLL
    for (int i = 0; i < SUMS; i++) tw_pin(&sums[i]);
    if (sums_bias) store_bias(args, own, bias);
}

TW_DEVICE void store_part(const tw_args *args, work own, const float *sums) {
    const int vector = tw_least(PARTS.vector, 2);
    const tw_u32 first_row = (tw_u32)tw_crew_thread(MATH) / TW_WAVE_SIZE * 16 + tw_lane() / 4;
    TW_UNROLL
    for (int i = 0; i < SUMS; i += vector) {
        const tw_u32 row = first_row + i / 2 % 2 * 8, column = i / 4 * 8 + i % 2;
        const tw_index at[] = {own.part,
                               own.group,
                               own.plane,
                               (int)(row / OUTPUTS),
                               own.k + (int)(row % OUTPUTS),
                               (int)(column / INPUTS),
                               own.c + (int)(column % INPUTS) + tw_lane() % 4 * 2};
        const tw_place to = tw_locate(args, PARTS, at);
        tw_write_global(to.at, tw_pack(TW_F32, sums + i, vector), 4 * vector, to.valid);
    }
}

TW_KERNEL(patch_gradient) {
    work own = {tw_block(), 0, 0, 0, 0};
    own.c = (tw_index)next_digit(&own.part, args->input_tiles) * INPUTS;
    own.k = (tw_index)next_digit(&own.part, args->output_tiles) * OUTPUTS;
    own.group = next_digit(&own.part, args->groups);
    own.plane = next_digit(&own.part, args->planes);
    tw_follow_predecessor();

    if (tw_become(LOAD)) {
        load_patches(args, own);
    } else if (tw_become(MATH)) {
        float sums[SUMS];
        multiply_patches(args, own, (tw_wave() - LOAD.waves) / TEAM_WAVES, sums);
        store_part(args, own, sums);
    }
}
