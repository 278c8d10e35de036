/* The wavelet pipeline: OUT = epilogue(A * B^T) over three views, which make it a GEMM or a convolution.
 *
 *     A (batch, row, depth)      B (batch, column, depth)      OUT (batch, row, column)
 *
 * Load waves turn coordinates into addresses and fill the ring. Math waves see only shared memory until the epilogue.
 * The host also binds RING, PRODUCT, TILING and the schedule. */
#include "tile/tile.h"

TW_DEVICE void load_tiles(const tw_args *args, tw_ring *ring) {
    tw_cursor cursor = {0, 0};
    for (int item = tw_first_item(); item < args->schedule.items; item += tw_item_stride()) {
        tw_work work = tw_work_of(TILING, &args->schedule, item);
        if (!tw_enter_segment(args, TILING, &cursor, item, &work)) break;
        int skipped = tw_steps_before_group(PRODUCT, work.origin, args->schedule.steps);
        TW_NO_UNROLL
        for (tw_index step = work.first_step; step < work.end_step; step++) {
            tw_ring_acquire(ring);
            tw_load(args, ring, A,
                    tw_point_at(work.origin.batch, work.origin.row, (skipped + step) * A.layout.columns));
            tw_load(args, ring, B, tw_point_at(work.origin.batch, work.origin.column, step * B.layout.columns));
            tw_ring_publish(ring);
        }
    }
    tw_ring_close(ring);
}

TW_DEVICE void multiply_tiles(const tw_args *args, tw_ring *ring) {
    const int crew = tw_crew(PRODUCT, RING), lag = tw_multiplies_in_flight(PRODUCT);
    tw_accumulator acc;
    tw_accumulator_init(PRODUCT, &acc);
    if (crew > 0) tw_ring_skip(ring, args->schedule.steps);

    tw_cursor cursor = {0, 0};
    for (int item = tw_first_item() + crew * tw_item_stride(); item < args->schedule.items;
         item += RING.crews * tw_item_stride()) {
        tw_work work = tw_work_of(TILING, &args->schedule, item);
        if (!tw_enter_segment(args, TILING, &cursor, item, &work)) break;
        tw_prefetch_epilogue(args, PRODUCT, &acc, work.origin);
        tw_ring_take_turn(ring, crew);
        TW_NO_UNROLL
        for (int step = work.first_step; step < work.end_step; step++) {
            tw_shared stage = tw_ring_wait(ring);
            TW_FOR_STAGE(RING, stage)
            tw_multiply(PRODUCT, &acc, tw_tile_in(A, stage), tw_tile_in(B, stage), step > work.first_step);
            tw_multiply_settle(PRODUCT);
            if (step >= work.first_step + lag) tw_ring_release(ring);
        }
        tw_ring_pass_turn(ring, crew);
        tw_multiply_finish(PRODUCT, &acc);
        if (lag) tw_ring_release(ring);
        if (RING.crews > 1) tw_ring_skip(ring, args->schedule.steps);

        if (work.parts > 1 && !tw_combine(PRODUCT, &acc, work, args->partials, args->counters)) continue;
        tw_store_epilogue(args, OUT, PRODUCT, &acc, work.origin);
    }
    tw_store_finish(OUT);
}

TW_KERNEL(wavelet) {
    tw_prepare(args, A);
    tw_prepare(args, B);
    tw_prepare(args, OUT);
    tw_ring ring = tw_ring_open(RING);
    tw_block_start();
    if (tw_wave() < PRODUCT.first_wave) {
        if (tw_become_loader(&ring)) load_tiles(args, &ring);
    } else {
        tw_become_multiplier();
        multiply_tiles(args, &ring);
    }
}
