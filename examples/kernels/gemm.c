/* OUT = alpha * A B^T as a wavelet pipeline: load waves fill a ring of stages, and math waves drain it. */
#include "tile/api.h"

TW_DEVICE void load(const tw_args *args, tw_ring *ring) {
    for (int item = tw_first_item(); item < args->schedule.items; item += tw_item_stride()) {
        tw_point tile = tw_scheduled_tile(args, item);
        tw_point a = tw_point_at(tile.batch, tile.row, 0), b = tw_point_at(tile.batch, tile.column, 0);
        TW_NO_UNROLL
        for (int step = 0; step < args->schedule.steps; step++) {
            tw_ring_acquire(ring);
            tw_load(args, ring, A, tw_moved(a, 0, step * A.layout.columns));
            tw_load(args, ring, B, tw_moved(b, 0, step * B.layout.columns));
            tw_ring_publish(ring);
        }
    }
    tw_ring_close(ring);
}

TW_DEVICE void multiply(const tw_args *args, tw_ring *ring) {
    /* Where multiplies are asynchronous, a stage is still being read one step later. */
    const int lag = tw_multiplies_in_flight(PRODUCT);
    tw_accumulator acc;
    tw_accumulator_init(PRODUCT, &acc);
    for (int item = tw_first_item(); item < args->schedule.items; item += tw_item_stride()) {
        TW_NO_UNROLL
        for (int step = 0; step < args->schedule.steps; step++) {
            tw_shared stage = tw_ring_wait(ring);
            tw_multiply(PRODUCT, &acc, tw_tile_in(A, stage), tw_tile_in(B, stage), step > 0);
            tw_multiply_settle(PRODUCT);
            if (step >= lag) tw_ring_release(ring);
        }
        tw_multiply_finish(PRODUCT, &acc);
        if (lag) tw_ring_release(ring);

        tw_results results;
        TW_SWEEP(PRODUCT, i) results.value[i] = acc.sum[i] *= args->alpha; /* in place: a copy would spill */
        tw_store(args, OUT, PRODUCT, &acc, &results, tw_scheduled_tile(args, item));
    }
    tw_store_finish(OUT);
}

TW_KERNEL(gemm) {
    tw_ring ring = tw_ring_open(RING);
    tw_block_start();
    if (tw_wave() < PRODUCT.first_wave) {
        if (tw_become_loader(&ring)) load(args, &ring);
    } else {
        tw_become_multiplier();
        multiply(args, &ring);
    }
}
