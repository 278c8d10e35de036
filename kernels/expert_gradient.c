/* OUT[g] = A[rows of g]^T * B[rows of g]: the wavelet pipeline, with a depth that only the device knows.
 *
 *     A (1, row, k)      B (1, row, n)      OUT (group, k, n)      OFFSETS (group)
 *
 * Lanes load zeros past a group's end. TMA brings the next group's rows, which MATH then clears. */
#include "tile/api.h"

typedef struct {
    tw_index begin, end;
} rows;

/* Sets the work's steps. A group with no rows takes one, of zeros. */
TW_DEVICE rows find_rows(const tw_args *args, tw_work *work) {
    tw_index ends[2];
    tw_follow_predecessor();
    TW_UNROLL
    for (int i = 0; i < 2; i++) {
        const tw_index group = work->origin.batch + i;
        const tw_i64 row = tw_read_integer(args, OFFSETS, &group);
        ends[i] = (tw_index)(row < 0 ? 0 : row > args->m ? args->m : row);
    }
    const rows own = {ends[0], ends[1] > ends[0] ? ends[1] : ends[0]};
    work->end_step = tw_uniform(tw_most((int)((own.end - own.begin + PRODUCT.depth - 1) / PRODUCT.depth), 1));
    return own;
}

TW_DEVICE void load_tiles(const tw_args *args) {
    tw_cursor ring = tw_producer(RING, LOAD);
    TW_EACH_WORK(args, LOAD, work) {
        const rows own = find_rows(args, &work);
        TW_EACH_STEP(work, step) {
            const tw_index row = own.begin + (tw_index)step * PRODUCT.depth;
            tw_enter(&ring);
            tw_load(args, &ring, tw_until_row(A, own.end), tw_point_at(0, row, work.origin.row));
            tw_load(args, &ring, tw_until_row(B, own.end), tw_point_at(0, row, work.origin.column));
            tw_leave(&ring);
        }
    }
    tw_close(&ring);
}

TW_DEVICE void multiply_tiles(const tw_args *args) {
    tw_pipeline pipeline;
    tw_open_pipeline(args, &pipeline);
    TW_EACH_WORK(args, MATH, work) {
        const rows own = find_rows(args, &work);
        const int last_rows = tw_uniform((int)(own.end - own.begin - (tw_index)(work.end_step - 1) * PRODUCT.depth));
        tw_begin_tile(args, &pipeline, work);
        TW_EACH_STEP(work, step) {
            const tw_shared stage = tw_begin_step(&pipeline, step);
            if (TW_HAS_TMA && step == work.end_step - 1 && last_rows < PRODUCT.depth) {
                tw_clear_rows(MATH, tw_in(A, stage), last_rows);
                tw_clear_rows(MATH, tw_in(B, stage), last_rows);
                tw_share_tiles(MATH);
            }
            TW_FOR_STAGE(RING, stage)
            tw_multiply_step(&pipeline, tw_transposed(tw_in(A, stage)), tw_transposed(tw_in(B, stage)), step > 0);
            tw_end_step(args, &pipeline, work, step);
        }
        tw_end_tile(args, &pipeline, work);
        tw_store_tile(args, &pipeline, work);
    }
    tw_close_pipeline(args, &pipeline);
}

TW_KERNEL(expert_gradient) {
    if (tw_become(LOAD))
        load_tiles(args);
    else if (tw_become(MATH))
        multiply_tiles(args);
}
