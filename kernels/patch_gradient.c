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

enum { TEAM_THREADS = 4 * TW_WAVE_SIZE, ATOM_ROWS = 64, SUMS = TAPS_ACROSS * INPUTS / 2 };
enum { MATH_THREADS = TW_THREADS - TEAM_THREADS, PAIRS = OUTPUTS / 2 };
enum { SIDE = 8 }; /* columns of a patch, without its halo. An atom's depth is two such rows */

typedef struct {
    int offset; /* in a stage */
    int rows, columns, line_bytes;
    int tap_lines; /* from one tap's slab to the next */
} patch;

TW_CONSTANT patch X_PATCH = {0, ROWS, X_COLUMNS, 2 * INPUTS, DILATION_ACROSS};
TW_CONSTANT patch DY_PATCH = {DY_OFFSET, DY_ROWS, SIDE, 2 * OUTPUTS, DILATION_DOWN *SIDE};

typedef struct {
    int part, group, plane;
    tw_index k, c;
} work;

TW_DEVICE tw_shared stage_at(int slot) { return tw_own_shared() + slot * STAGE_BYTES; }
TW_DEVICE tw_shared full_barrier(int slot) { return stage_at(STAGES) + 8 * slot; }
TW_DEVICE tw_shared empty_barrier(int slot) { return full_barrier(STAGES + slot); }

TW_DEVICE tw_shared swizzled(patch shape, tw_shared stage, tw_u32 byte) {
    return stage + shape.offset + (byte ^ (byte >> 3 & (shape.line_bytes - 16)));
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
TW_DEVICE void load_patch(const tw_args *args, tw_view view, patch shape, tw_shared stage, tw_index *at, int pixel) {
    const int bytes = 2 * view.vector, vectors = shape.line_bytes / bytes;
    const tw_index top = at[pixel], left = at[pixel + 1], channel = at[pixel + 2];
    TW_NO_UNROLL
    for (tw_u32 task = tw_thread(); task < (tw_u32)(shape.rows * vectors); task += TEAM_THREADS) {
        const int row = task / vectors, byte = task % vectors * bytes;
        at[pixel] = top + row, at[pixel + 2] = channel + byte / 2;
        tw_shared to[X_COLUMNS];
        tw_bytes narrow[X_COLUMNS]; /* cp.async takes no fewer than four bytes */
        TW_UNROLL
        for (int column = 0; column < shape.columns; column++) {
            to[column] = swizzled(shape, stage, (row * shape.columns + column) * shape.line_bytes + byte);
            at[pixel + 1] = left + column;
            const tw_place from = tw_locate(args, view, at);
            if (bytes >= 4) tw_copy_async(to[column], from.at, bytes, from.valid);
            if (bytes < 4) narrow[column] = tw_read_global(from.at, bytes, from.valid);
        }
        TW_UNROLL
        for (int column = 0; bytes < 4 && column < shape.columns; column++)
            tw_write_shared(to[column], narrow[column], bytes);
    }
}

TW_DEVICE void load_patches(const tw_args *args, work own) {
    tw_u32 count = 0;
    TW_NO_UNROLL
    for (int tile = own.part; tile < args->tiles; tile += args->parts, count++) {
        const int slot = count % STAGES;
        int band = tile;
        const tw_index column = (tw_index)next_digit(&band, args->column_tiles) * SIDE, row = (tw_index)band * ROWS;
        tw_index in_x[] = {own.group, own.plane, row, column, own.c}, in_dy[] = {own.group, row, column, own.k};
        tw_barrier_wait(empty_barrier(slot), (count / STAGES & 1) ^ 1);
        load_patch(args, X, X_PATCH, stage_at(slot), in_x, 2);
        load_patch(args, DY, DY_PATCH, stage_at(slot), in_dy, 1);
        tw_barrier_arrive_after_copies(full_barrier(slot));
        tw_barrier_arrive(full_barrier(slot));
    }
    tw_copies_wait();
}

/* ---- Math waves ---- */

TW_DEVICE int math_thread(void) { return tw_thread() - TEAM_THREADS; }

/* wgmma's descriptor of two rows of the patch, from a tap on. */
TW_DEVICE void describe(patch shape, tw_shared stage, int row, int tap, tw_u32 *words) {
    const tw_u32 line = shape.line_bytes / 16, swizzle = shape.line_bytes == 128 ? 1 : shape.line_bytes == 64 ? 2 : 3;
    words[0] = ((stage & 0x3ffff) + shape.offset) / 16 + (row * shape.columns + tap * shape.tap_lines) * line +
               (shape.tap_lines * line << 16);
    words[1] = shape.columns * line | swizzle << 30;
}

/* While the atoms run, each thread adds up one pair of DY's channels over some of the pixels. */
TW_DEVICE void add_to_bias(tw_shared stage, float *pair) {
    TW_UNROLL
    for (int first = 0; first < ROWS * SIDE * PAIRS; first += MATH_THREADS) {
        if (first + math_thread() >= ROWS * SIDE * PAIRS) break;
        const tw_bytes data = tw_read_shared(swizzled(DY_PATCH, stage, 4 * (first + math_thread())), 4);
        pair[0] += tw_unpack(DY.dtype, data, 0), pair[1] += tw_unpack(DY.dtype, data, 1);
    }
}

TW_DEVICE void store_bias(const tw_args *args, work own, const float *pair) {
#if HAS_BIAS
    const tw_shared pairs = empty_barrier(STAGES);
    tw_write_shared(pairs + 8 * math_thread(), tw_pack(TW_F32, pair, 2), 8);
    tw_group_sync(1, MATH_THREADS);
    if (math_thread() >= OUTPUTS) return;
    float sum = 0;
    for (int i = math_thread(); i < 2 * MATH_THREADS; i += OUTPUTS) sum += tw_read_real(pairs + 4 * i);
    const tw_index at[] = {own.group, own.part, own.k + math_thread()};
    tw_write(args, BIAS_PARTS, at, sum);
#endif
}

TW_DEVICE void multiply_patches(const tw_args *args, work own, int team, float *sums) {
    const bool sums_bias = HAS_BIAS && own.c == 0 && own.plane == 0;
    float bias[2] = {0, 0};
    tw_u32 count = 0;
    TW_NO_UNROLL
    for (int tile = own.part; tile < args->tiles; tile += args->parts, count++) {
        const int slot = count % STAGES;
        tw_barrier_wait(full_barrier(slot), count / STAGES & 1);
        tw_fence_async();
        tw_mma_begin();
        TW_UNROLL
        for (int row = 0; row < ROWS; row += 2) {
            tw_u32 dy[2], x[2];
            describe(DY_PATCH, stage_at(slot), row, team * (ATOM_ROWS / OUTPUTS), dy);
            describe(X_PATCH, stage_at(slot), row, 0, x);
            tw_mma(ATOM, sums, dy, x, count > 0 || row > 0);
        }
        tw_mma_commit();
        if (sums_bias) add_to_bias(stage_at(slot), bias);
        tw_mma_wait(1);
        if (count > 0) tw_wave_arrive(empty_barrier((count - 1) % STAGES));
    }
    tw_mma_wait(0);
    TW_UNROLL
    for (int i = 0; i < SUMS; i++) tw_pin(&sums[i]);
    if (sums_bias) store_bias(args, own, bias);
}

TW_DEVICE void store_part(const tw_args *args, work own, int team, const float *sums) {
    const int vector = tw_least(PARTS.vector, 2);
    const tw_u32 first_row = team * ATOM_ROWS + tw_thread() % TEAM_THREADS / TW_WAVE_SIZE * 16 + tw_lane() / 4;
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
    TW_UNROLL
    for (int slot = 0; tw_thread() == 0 && slot < STAGES; slot++) {
        tw_barrier_init(full_barrier(slot), 2 * TEAM_THREADS);
        tw_barrier_init(empty_barrier(slot), MATH_THREADS / TW_WAVE_SIZE * TW_WAVE_ARRIVALS);
    }
    tw_block_sync();
    tw_await_predecessor();
    tw_admit_successor();

    const int team = tw_wave() / 4 - 1;
    if (team < 0) {
        load_patches(args, own);
    } else {
        float sums[SUMS];
        multiply_patches(args, own, team, sums);
        store_part(args, own, team, sums);
    }
}
