/* A linear layer: OUT = epilogue(X * W^T), for weights that may have block scales, be packed, have a gate, or be an
 * expert's. It is the wavelet pipeline, with a step of its own for each kind of weights.
 *
 *     X (batch, token, depth)      W0, W1 (batch, channel, depth)      OUT (batch, token, channel)
 *
 * A tile has one or two PIECES of WIDTH channels, each with its own sums. The second is the next channels, or, if
 * IS_GATED, the same ones of the gate. If IS_SWAPPED, channels are the product's rows and OUT's, so that few tokens
 * cost only a narrow instruction, and decoded weights can stay in registers. */
#include "linear/packed.h"
#include "linear/scaled.h"

TW_DEVICE void load_piece(int piece, const tw_args *args, tw_cursor *ring, tw_point origin, int step) {
    const tw_index channel = origin.column + (IS_GATED ? 0 : piece * WIDTH);
#if IS_PACKED
    load_bricks(args, ring, weights_of(piece), origin.batch, channel, step);
#else
    tw_load(args, ring, weights_of(piece), tw_point_at(origin.batch, channel, step * PRODUCT.depth));
#endif
#if IS_SCALED
    if (CHANNELS_HAVE_SCALES) tw_load(args, ring, scales_of(piece), tw_point_at(origin.batch, step, channel));
#endif
}

TW_DEVICE void load_tiles(const tw_args *args) {
    tw_cursor ring = tw_producer(RING, LOAD);
    TW_EACH_WORK(args, LOAD, work) {
        tw_begin_loads(work);
        TW_EACH_STEP(work, step) {
            tw_enter(&ring);
            if (PRODUCT.holds_a) tw_fence_async(); /* here, MATH does not wait for it */
            FOR_PIECES(load_piece, args, &ring, work.origin, step);
            tw_load(args, &ring, X, tw_point_at(work.origin.batch, work.origin.row, step * PRODUCT.depth));
#if IS_SCALED
            if (TOKENS_HAVE_SCALES)
                tw_load(args, &ring, X_SCALES, tw_point_at(work.origin.batch, step, work.origin.row));
#endif
            tw_leave(&ring);
        }
    }
    tw_close(&ring);
}

TW_DEVICE void multiply_step(const tw_args *args, pieces sums, tw_shared stage, int tokens, bool accumulate) {
#if IS_PACKED
    multiply_packed(args, sums, stage, accumulate);
#elif IS_SCALED
    multiply_scaled(sums, stage);
#else
    FOR_PIECES(multiply_piece, sums, stage, tokens, accumulate);
#endif
}

TW_DEVICE void clear_piece(int piece, pieces sums) {
    tw_clear(SUMS, sums.of[piece]);
    tw_take(SUMS, sums.of[piece], 0);
}

TW_DEVICE tw_tile output_of(tw_work work) {
    return !IS_GROUPED ? OUT : IS_SWAPPED ? tw_until_column(OUT, work.end_row) : tw_until_row(OUT, work.end_row);
}

/* An expert's tokens are dealt out evenly to its tiles. Where the instruction may have any multiple of GRAIN, each such
 * width has its own loop, so that next to nothing is multiplied in vain. */
TW_DEVICE void multiply_tiles(const tw_args *args) {
    tw_pipeline pipeline;
    tw_values second;
    const pieces sums = {{&pipeline.values, &second}};
    tw_open_pipeline(args, &pipeline);
    if (X.mover != TW_BY_LANES && W0.mover != TW_BY_LANES && W1.mover != TW_BY_LANES)
        pipeline.cursor.ring.gathers = false; /* wgmma reads no scales, so they need no fence */
    if (PIECES > 1) tw_open_undefined(SUMS, &second, tw_wave());
    TW_EACH_WORK(args, MATH, work) {
        const int grains = GRAIN < TILING.rows ? tw_uniform((int)(work.end_row - work.origin.row - 1) / GRAIN + 1) : 1;
        if (IS_SWAPPED) work.origin = tw_point_at(work.origin.batch, work.origin.column, work.origin.row);
        tw_begin_tile(args, &pipeline, work);
        if (IS_SCALED) FOR_PIECES(clear_piece, sums);
        TW_UNROLL
        for (int tokens = TILING.rows; tokens > 0; tokens -= GRAIN) {
            if (GRAIN < TILING.rows && grains != tokens / GRAIN) continue;
            TW_EACH_STEP(work, step) {
                const tw_shared stage = tw_begin_step(&pipeline, step);
                TW_FOR_STAGE(RING, stage)
                multiply_step(args, sums, stage, tokens, step > work.first_step);
                tw_end_step(args, &pipeline, work, step);
            }
        }
        if (!tw_end_tile(args, &pipeline, work)) continue;
        if (PIECES > 1) tw_take(SUMS, &second, 0);
        TW_EACH(SUMS, i) if (IS_GATED) pipeline.values.at[tw_value_count(SUMS) + i] = second.at[i];
        if (!IS_GROUPED) tw_store_tile(args, &pipeline, work);
        if (IS_GROUPED) tw_store(args, output_of(work), SUMS, &pipeline.values, work.origin);
        if (PIECES > 1 && !IS_GATED)
            tw_store(args, output_of(work), SUMS, &second,
                     tw_moved(work.origin, IS_SWAPPED * WIDTH, !IS_SWAPPED * WIDTH));
    }
    tw_close_pipeline(args, &pipeline);
}

TW_KERNEL(linear) {
    if (tw_become(LOAD))
        load_tiles(args);
    else if (tw_become(MATH))
        multiply_tiles(args);
}
