/* The product of wavelet.c without its division of labour: every wave both loads and multiplies, and its loads run a
 * few steps ahead of its multiplies. It is the yardstick for what specialising the waves gains. */
#include "tile/tile.h"

TW_DEVICE void load_step(const tw_args *args, tw_ring *ring, tw_work work, int step) {
    tw_index depth = (tw_index)step * A.layout.columns;
    tw_ring_acquire(ring);
    tw_load(args, ring, A, tw_point_at(work.origin.batch, work.origin.row, depth));
    tw_load(args, ring, B, tw_point_at(work.origin.batch, work.origin.column, depth));
    tw_ring_publish(ring);
}

TW_KERNEL(uniform) {
    const int lead = RING.stages - 1;
    tw_ring filling = tw_ring_open(RING), draining = filling;
    tw_block_start();
    tw_accumulator acc;
    tw_accumulator_init(PRODUCT, &acc);

    tw_cursor cursor = {0, 0};
    for (int item = tw_first_item(); item < args->schedule.items; item += tw_item_stride()) {
        tw_work work = tw_work_of(TILING, &args->schedule, item);
        if (!tw_enter_segment(args, TILING, &cursor, item, &work)) break;
        tw_prefetch_epilogue(args, PRODUCT, &acc, work.origin);
        TW_NO_UNROLL
        for (int step = work.first_step - lead; step < work.end_step; step++) {
            if (step + lead < work.end_step) load_step(args, &filling, work, step + lead);
            if (step + lead >= work.end_step) tw_ring_pass(&filling);
            if (step < work.first_step) continue;
            tw_shared stage = tw_ring_wait(&draining);
            TW_FOR_STAGE(RING, stage)
            tw_multiply(PRODUCT, &acc, tw_tile_in(A, stage), tw_tile_in(B, stage), step > work.first_step);
            tw_ring_release(&draining);
        }
        tw_mend_gaps(args, PRODUCT, &acc, work.origin);
        tw_store_epilogue(args, OUT, PRODUCT, &acc, work.origin);
    }
    tw_store_finish(OUT);
}
