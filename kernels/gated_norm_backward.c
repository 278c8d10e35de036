/* The gradients of the gated RMS norm, in one pass. With u the norm's input, n = u * rstd, and g the gradient of
 * n * weight:
 *
 *     du = rstd * (weight * g - n * mean(weight * g * n))        dweight += g * n
 *
 * If it GATES_FIRST, u = x * silu(z), and else g = dout * silu(z). LINE_THREADS hold a line in their registers, as RUNS
 * runs of RUN channels. They take one group of every args->parts-th row, and leave their sums for the weight in PARTS.
 */
#include "tile/api.h"

enum { WAVES = TW_THREADS / TW_WAVE_SIZE, VALUES = RUNS * RUN };

#define EACH_RUN(r) \
    TW_UNROLL \
    for (int r = 0; r < RUNS; r++)

TW_DEVICE int channel_of(int run) { return (run * LINE_THREADS + (tw_u32)tw_thread() % LINE_THREADS) * RUN; }

TW_DEVICE tw_place run_place(const tw_args *args, tw_view view, tw_i64 row, int group, int run) {
    const tw_index at[] = {(tw_index)(row < args->rows ? row : args->rows), group, channel_of(run)};
    return tw_locate(args, view, at);
}

TW_DEVICE void read_line(const tw_args *args, tw_view view, tw_i64 row, int group, tw_bytes *runs) {
    EACH_RUN(r) {
        const tw_place from = run_place(args, view, row, group, r);
        const tw_place next = run_place(args, view, row + args->parts, group, r);
        runs[r] = tw_read_global(from.at, RUN * view.bytes, from.valid);
        tw_prefetch_global(next.at, next.valid);
    }
}

TW_DEVICE void write_run(const tw_args *args, tw_view view, tw_i64 row, int group, int run, const float *values) {
    const tw_place to = run_place(args, view, row, group, run);
    tw_write_global(to.at, tw_pack(view.dtype, values, RUN), RUN * view.bytes, to.valid);
}

/* Of both values over the line. Rounds take turns with two places in shared memory, so one barrier is enough. */
TW_DEVICE void sum_line(float *sums, int round) {
    TW_UNROLL
    for (int i = 0; i < 2; i++) sums[i] = tw_lanes_sum(sums[i], tw_least(LINE_THREADS, TW_WAVE_SIZE));
    if (LINE_THREADS <= TW_WAVE_SIZE) return;
    const tw_shared table = tw_own_shared() + round % 2 * WAVES * 8;
    if (tw_lane() == 0) tw_write_shared(table + tw_thread() / TW_WAVE_SIZE * 8, tw_pack(TW_F32, sums, 2), 8);
    tw_block_sync();
    sums[0] = sums[1] = 0;
    TW_UNROLL
    for (int wave = 0; wave < WAVES; wave++) {
        const tw_bytes other = tw_read_shared(table + wave * 8, 8);
        sums[0] += tw_unpack(TW_F32, other, 0), sums[1] += tw_unpack(TW_F32, other, 1);
    }
}

TW_DEVICE void differentiate(const tw_args *args, tw_i64 row, int group, int round, const tw_bytes *weights,
                             float *dweight) {
    tw_bytes xs[RUNS], zs[RUNS], douts[RUNS];
    float open[VALUES], sums[2] = {0, 0};
    read_line(args, X, row, group, xs), read_line(args, Z, row, group, zs), read_line(args, DOUT, row, group, douts);
    TW_UNROLL
    for (int i = 0; i < VALUES; i++) {
        const int r = i / RUN, j = i % RUN;
        const float x = tw_unpack(X.dtype, xs[r], j), z = tw_unpack(Z.dtype, zs[r], j);
        open[i] = tw_sigmoid(z);
        const float gated = x * z * open[i], u = GATES_FIRST ? gated : x;
        sums[0] = tw_fma(u, u, sums[0]);
        sums[1] = tw_fma(tw_unpack(WEIGHT.dtype, weights[r], j) * tw_unpack(DOUT.dtype, douts[r], j), gated, sums[1]);
    }
    sum_line(sums, round);
    const float rstd = tw_rsqrt(sums[0] / (float)args->size + args->eps), mean = sums[1] / (float)args->size * rstd;
    EACH_RUN(r) {
        float dx[RUN], dz[RUN], out[RUN];
        TW_UNROLL
        for (int j = 0; j < RUN; j++) {
            const float x = tw_unpack(X.dtype, xs[r], j), z = tw_unpack(Z.dtype, zs[r], j), sigmoid = open[r * RUN + j];
            const float dout = tw_unpack(DOUT.dtype, douts[r], j), weight = tw_unpack(WEIGHT.dtype, weights[r], j);
            const float before = GATES_FIRST ? z * sigmoid : 1, g = GATES_FIRST ? dout : dout * z * sigmoid;
            const float n = x * before * rstd, du = rstd * (weight * g - n * mean);
            if (row < args->rows) dweight[r * RUN + j] = tw_fma(g, n, dweight[r * RUN + j]);
            out[j] = n * weight * (GATES_FIRST ? 1 : z * sigmoid);
            dx[j] = du * before;
            dz[j] = (GATES_FIRST ? du * x : dout * weight * n) * sigmoid * tw_fma(z, 1 - sigmoid, 1);
        }
        write_run(args, DX, row, group, r, dx);
        write_run(args, DZ, row, group, r, dz);
        if (HAS_OUT) write_run(args, OUT, row, group, r, out);
    }
}

TW_KERNEL(gated_norm_backward) {
    tw_follow_predecessor();
    const tw_u32 line = (tw_u32)tw_block() * (TW_THREADS / LINE_THREADS) + (tw_u32)tw_thread() / LINE_THREADS;
    const int group = line % args->groups, part = line / args->groups;
    tw_bytes weights[RUNS];
    float dweight[VALUES] = {0};
    EACH_RUN(r) {
        const tw_index at[] = {group, channel_of(r)};
        const tw_place from = tw_locate(args, WEIGHT, at);
        weights[r] = tw_read_global(from.at, RUN * WEIGHT.bytes, from.valid);
    }
    int round = 0;
    TW_NO_UNROLL
    for (tw_i64 first = 0; first < args->rows; first += args->parts)
        differentiate(args, part < args->parts ? first + part : args->rows, group, round++, weights, dweight);
    TW_UNROLL
    for (int i = 0; i < VALUES; i++) {
        const int channel = channel_of(i / RUN) + i % RUN;
        const tw_index at[] = {part, (tw_index)group * args->size + channel};
        if (channel < args->size) tw_write(args, PARTS, at, dweight[i]);
    }
}
