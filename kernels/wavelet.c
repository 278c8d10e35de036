/* The wavelet pipeline: OUT = epilogue(A * B^T) over three views, which make it a GEMM or a convolution.
 *
 *     A (batch, row, depth)      B (batch, column, depth)      OUT (batch, row, column)
 *
 * Load waves turn coordinates into addresses and fill the ring. Math waves see only shared memory until the epilogue.
 * A tile's results then wait in an outbox, as far as registers allow, and leave during the next tile's multiplies.
 * The host also binds RING, PRODUCT, TILING and the schedule. */
#include "tile/tile.h"

enum { PREFETCHED_STEPS = 4 };

TW_DEVICE tw_point corner_of_a(const tw_args *args, tw_work work, tw_index step) {
    int skipped = tw_steps_before_group(PRODUCT, work.origin, args->schedule.steps);
    return tw_point_at(work.origin.batch, work.origin.row, (skipped + step) * A.layout.columns);
}

TW_DEVICE tw_point corner_of_b(tw_work work, tw_index step) {
    return tw_point_at(work.origin.batch, work.origin.column, step * B.layout.columns);
}

/* While the kernel before this one ends. Blocks that prefetch the same lines slow each other, so those that share an
 * operand deal out its first steps among them. */
TW_DEVICE void prefetch_tile(const tw_args *args, tw_work work) {
    const tw_cell tile = tw_cluster_tile(TILING, work.origin);
    const int end = tw_least(work.end_step, work.first_step + PREFETCHED_STEPS);
    TW_NO_UNROLL
    for (int step = work.first_step + tile.column; step < end; step += args->schedule.column_tiles)
        tw_prefetch(args, A, corner_of_a(args, work, step));
    TW_NO_UNROLL
    for (int step = work.first_step + tile.row; step < end; step += args->schedule.row_tiles)
        tw_prefetch(args, B, corner_of_b(work, step));
}

TW_DEVICE void load_tiles(const tw_args *args, tw_ring *ring) {
    tw_cursor cursor = {0, 0};
    for (int item = tw_first_item(); item < args->schedule.items; item += tw_item_stride()) {
        tw_work work = tw_work_of(TILING, &args->schedule, item);
        if (item == tw_first_item()) {
            if (RING.load_threads == 1 && !TW_HAS_SEGMENTS) prefetch_tile(args, work);
            tw_follow_predecessor();
        }
        if (!tw_enter_segment(args, TILING, &cursor, item, &work)) break;
        if (TILING.joins) tw_join_await_stages(ring);
        TW_NO_UNROLL
        for (tw_index step = work.first_step; step < work.end_step; step++) {
            tw_ring_acquire(ring);
            tw_load(args, ring, A, corner_of_a(args, work, step));
            tw_load(args, ring, B, corner_of_b(work, step));
            tw_ring_publish(ring);
        }
    }
    tw_ring_close(ring);
}

/* True in a wave that then holds whole sums. */
TW_DEVICE bool add_parts(const tw_args *args, tw_ring *ring, tw_accumulator *acc, tw_work work) {
    if (TILING.joins) return tw_join(PRODUCT, acc, ring, work, args->schedule.cut);
    return work.parts == 1 || tw_combine(PRODUCT, acc, work, args->partials, args->counters);
}

TW_DEVICE void multiply_tiles(const tw_args *args, tw_ring *ring) {
    const int crew = tw_crew(PRODUCT, RING), lag = tw_multiplies_in_flight(PRODUCT);
    tw_accumulator acc;
    tw_accumulator_init(PRODUCT, &acc);
    const bool leads = acc.wave < PRODUCT.team_waves;
    tw_outbox outbox = tw_empty_outbox();
    if (crew > 0) tw_ring_skip(ring, args->schedule.steps);

    tw_cursor cursor = {0, 0};
    for (int item = tw_first_item() + crew * tw_item_stride(); item < args->schedule.items;
         item += RING.crews * tw_item_stride()) {
        tw_work work = tw_work_of(TILING, &args->schedule, item);
        tw_follow_predecessor();
        if (!tw_enter_segment(args, TILING, &cursor, item, &work)) break;
        const bool is_last = item + tw_item_stride() >= args->schedule.items;
        const bool has_leader = tw_ring_has_leader(ring, is_last, work.end_step - work.first_step);
        const int late_step = has_leader && !leads ? tw_most(work.first_step, work.end_step - RING.lead) : -1;
        tw_prefetch_epilogue(args, PRODUCT, &acc, work.origin);
        tw_ring_take_turn(ring, crew);
        TW_NO_UNROLL
        for (int step = work.first_step; step < work.end_step; step++) {
            if (step == late_step) tw_ring_await_leader(ring);
            tw_shared stage = tw_ring_wait(ring);
            TW_FOR_STAGE(RING, stage)
            tw_multiply(PRODUCT, &acc, tw_tile_in(A, stage), tw_tile_in(B, stage), step > work.first_step);
            tw_multiply_settle(PRODUCT);
            if (step >= work.first_step + lag) tw_ring_release(ring);
            if (tw_store_is_due(OUT, PRODUCT, &acc, step, args->schedule.steps))
                tw_store_next(args, OUT, PRODUCT, &acc, &outbox);
        }
        tw_ring_pass_turn(ring, crew);
        if (has_leader && leads) tw_ring_end_lead(ring);
        tw_store_rest(args, OUT, PRODUCT, &acc, &outbox);
        tw_multiply_finish(PRODUCT, &acc);
        if (lag) tw_ring_release(ring);
        if (RING.crews > 1) tw_ring_skip(ring, args->schedule.steps);

        if (!add_parts(args, ring, &acc, work)) continue;
        tw_mend_gaps(args, PRODUCT, &acc, work.origin);
        tw_post(args, OUT, PRODUCT, &acc, work.origin, &outbox);
    }
    tw_store_rest(args, OUT, PRODUCT, &acc, &outbox);
    tw_store_finish(OUT);
}

TW_KERNEL(wavelet) {
    tw_prepare(args, A);
    tw_prepare(args, B);
    tw_prepare(args, OUT);
    tw_ring ring = tw_ring_open(RING);
    if (TILING.joins) tw_join_open(&ring);
    tw_block_open();
    if (tw_wave() < PRODUCT.first_wave) {
        if (tw_become_loader(&ring)) load_tiles(args, &ring);
    } else {
        tw_become_multiplier();
        multiply_tiles(args, &ring);
    }
}
