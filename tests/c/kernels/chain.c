/* Two products in a chain, with every reduction and a shuffle between their distributions, all exact on integers.
 *
 *     p = Q K^T, less each row's maximum
 *     LINES = p + each column's minimum and sum + each row's sum
 *     OUT = 1 + p V^T + the first columns of p */
#include "tile/api.h"

TW_DEVICE void compute(const tw_args *args, tw_ring *ring) {
    const tw_point origin = tw_point_at(0, 0, 0);
    tw_accumulator scores, mixed;
    tw_results lines, p;
    tw_accumulator_init(SCORES, &scores);
    tw_accumulator_init(MIXED, &mixed);
    tw_shared stage = tw_ring_wait(ring);
    tw_multiply(SCORES, &scores, tw_tile_in(Q, stage), tw_tile_in(K, stage), false);
    tw_multiply_finish(SCORES, &scores);

    tw_reduce_rows(SCORES, &scores, TW_REDUCE_MAX, &lines);
    TW_SWEEP(SCORES, i) p.value[i] = scores.sum[i] -= lines.value[i];
    tw_write_tile(SCORES, &scores, &p, P.view.dtype, tw_scratch_tile(P));
    tw_reduce_columns(SCORES, &scores, TW_REDUCE_MIN, &lines);
    TW_SWEEP(SCORES, i) p.value[i] += lines.value[i];
    tw_reduce_columns(SCORES, &scores, TW_REDUCE_SUM, &lines);
    TW_SWEEP(SCORES, i) p.value[i] += lines.value[i];
    tw_reduce_rows(SCORES, &scores, TW_REDUCE_SUM, &lines);
    TW_SWEEP(SCORES, i) p.value[i] += lines.value[i];
    tw_store(args, LINES, SCORES, &scores, &p, origin);

    tw_fill(MIXED, &mixed, 1);
    tw_multiply(MIXED, &mixed, tw_scratch_tile(P), tw_tile_in(V, stage), true);
    tw_multiply_finish(MIXED, &mixed);
    tw_ring_release(ring);

    /* MIXED is no wider than SCORES, and its threads hold other cells of p. */
    tw_read_tile(MIXED, &mixed, &p, P.view.dtype, tw_scratch_tile(P));
    TW_SWEEP(MIXED, i) p.value[i] += mixed.sum[i];
    tw_store(args, OUT, MIXED, &mixed, &p, origin);
    tw_store_finish(LINES);
    tw_store_finish(OUT);
}

TW_KERNEL(chain) {
    tw_ring ring = tw_ring_open(RING);
    tw_block_start();
    if (tw_wave() >= SCORES.first_wave) {
        tw_become_multiplier();
        compute(args, &ring);
    } else if (tw_become_loader(&ring)) {
        tw_ring_acquire(&ring);
        tw_load(args, &ring, Q, tw_point_at(0, 0, 0));
        tw_load(args, &ring, K, tw_point_at(0, 0, 0));
        tw_load(args, &ring, V, tw_point_at(0, 0, 0));
        tw_ring_publish(&ring);
        tw_ring_close(&ring);
    }
}
