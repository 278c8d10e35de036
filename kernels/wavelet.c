/* The wavelet pipeline: OUT = epilogue(A * B^T) over three views, which make it a GEMM or a convolution.
 *
 *     A (batch, row, depth)      B (batch, column, depth)      OUT (batch, row, column)
 *
 * The crew LOAD turns coordinates into addresses and fills RING. MATH sees only shared memory until the epilogue. */
#include "contraction/gaps.h"
#include "contraction/steps.h"

/* An operand that streams from memory starts to, while the kernel before this one ends. */
TW_DEVICE void prefetch_first_steps(const tw_args *args, tw_work work) {
    const int end = tw_least(work.end_step, work.first_step + PREFETCHED_STEPS);
    TW_NO_UNROLL
    for (int step = work.first_step; step < end; step++) {
        if (args->streams_a) tw_prefetch(args, A, corner_of_a(args, work, step));
        if (args->streams_b) tw_prefetch(args, B, corner_of_b(work, step));
    }
}

TW_DEVICE void load_tiles(const tw_args *args) {
#if TW_IN_LOCKSTEP
    if (tw_can_feed(A, tw_crew_threads(LOAD)) && tw_can_feed(B, tw_crew_threads(LOAD))) {
        tw_feed_ring(args, RING, LOAD, A, B);
        return;
    }
#endif
    tw_cursor ring = tw_producer(RING, LOAD);
    TW_EACH_WORK(args, LOAD, work) {
        if (PREFETCHED_STEPS && work.round == 0 && tw_crew_thread(LOAD) < TW_WAVE_SIZE)
            prefetch_first_steps(args, work);
        tw_begin_loads(work);
        /* A wave with no step in this tile could otherwise miss its end. */
        if (RING.load_turns && TILING.split == TW_CLUSTER_SPLIT_K) tw_crew_sync(LOAD);
        TW_EACH_STEP(work, step) load_step(args, &ring, work, step);
    }
    tw_close(&ring);
}

TW_DEVICE void multiply_tiles(const tw_args *args) {
    tw_pipeline pipeline;
    tw_open_pipeline(args, &pipeline);
    TW_EACH_WORK(args, MATH, work) {
        tw_begin_tile(args, &pipeline, work);
        TW_EACH_STEP(work, step) {
            const tw_shared stage = tw_begin_step(&pipeline, step);
            TW_FOR_STAGE(RING, stage)
            tw_multiply_step(&pipeline, tw_in(A, stage), tw_in(B, stage), step > work.first_step);
            tw_end_step(args, &pipeline, work, step);
        }
        if (!tw_end_tile(args, &pipeline, work)) continue;
        mend_gaps(args, &pipeline.values, work.origin);
        tw_store_tile(args, &pipeline, work);
    }
    tw_close_pipeline(args, &pipeline);
}

/* The loader's code comes first, so that it starts sooner; but on the portable tier ptxas then spills. */
TW_KERNEL(wavelet) {
#if TW_HAS_CP_ASYNC && !TW_HAS_SETMAXNREG
    if (tw_become(MATH))
        multiply_tiles(args);
    else if (tw_become(LOAD))
        load_tiles(args);
#else
    if (tw_become(LOAD))
        load_tiles(args);
    else if (tw_become(MATH))
        multiply_tiles(args);
#endif
}
