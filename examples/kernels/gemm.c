/* OUT = alpha * A B^T. The crew LOAD fills a ring of stages, and MATH drains it. */
#include "tile/api.h"

TW_DEVICE void load(const tw_args *args) {
    tw_cursor ring = tw_producer(RING, LOAD);
    TW_EACH_WORK(args, LOAD, work) {
        const tw_point tile = work.origin;
        tw_begin_loads(work);
        TW_EACH_STEP(work, step) {
            tw_enter(&ring);
            tw_load(args, &ring, A, tw_point_at(tile.batch, tile.row, step * PRODUCT.depth));
            tw_load(args, &ring, B, tw_point_at(tile.batch, tile.column, step * PRODUCT.depth));
            tw_leave(&ring);
        }
    }
    tw_close(&ring);
}

TW_DEVICE void multiply(const tw_args *args) {
    tw_pipeline pipeline;
    tw_open_pipeline(args, &pipeline);
    TW_EACH_WORK(args, MATH, work) {
        tw_begin_tile(args, &pipeline, work);
        TW_EACH_STEP(work, step) {
            const tw_shared stage = tw_begin_step(&pipeline, step);
            tw_multiply(PRODUCT, &pipeline.values, tw_in(A, stage), tw_in(B, stage), step > work.first_step);
            tw_end_step(args, &pipeline, work, step);
        }
        if (!tw_end_tile(args, &pipeline, work)) continue;
        TW_EACH(SUMS, i) pipeline.values.at[i] *= args->alpha;
        tw_store_tile(args, &pipeline, work);
    }
    tw_close_pipeline(args, &pipeline);
}

TW_KERNEL(gemm) {
    if (tw_become(MATH))
        multiply(args);
    else if (tw_become(LOAD))
        load(args);
}
