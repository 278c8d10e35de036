/* A classifier's head in one kernel: PROBABILITIES = softmax(X W^T) along each row, and its LOG_SUM of exponentials.
 * A tile spans all the classes, so the logits never leave the registers. Each block takes one tile. */
#include "tile/api.h"

TW_DEVICE void finish(const tw_args *args, tw_accumulator *acc, tw_point origin) {
    tw_results largest, total, results;
    TW_SWEEP(LOGITS, i) if (tw_sum_cell(LOGITS, acc, i).column >= CLASSES) acc->sum[i] = -TW_INFINITY;
    tw_reduce_rows(LOGITS, acc, TW_REDUCE_MAX, &largest);
    TW_SWEEP(LOGITS, i) acc->sum[i] = tw_exp(acc->sum[i] - largest.value[i]);
    tw_reduce_rows(LOGITS, acc, TW_REDUCE_SUM, &total);

    TW_SWEEP(LOGITS, i) {
        results.value[i] = acc->sum[i] * tw_reciprocal(total.value[i]);
        tw_cell cell = tw_sum_cell(LOGITS, acc, i);
        const tw_index row = origin.row + cell.row;
        if (cell.column == 0) tw_write(args, LOG_SUM, &row, largest.value[i] + 0.69314718f * tw_log2(total.value[i]));
    }
    tw_store(args, PROBABILITIES, LOGITS, acc, &results, origin);
    tw_store_finish(PROBABILITIES);
}

TW_KERNEL(softmax) {
    const tw_point origin = tw_point_at(0, (tw_index)tw_block() * X.layout.rows, 0);
    tw_ring ring = tw_ring_open(RING);
    tw_block_start();
    if (tw_wave() < LOGITS.first_wave) {
        if (!tw_become_loader(&ring)) return;
        for (int depth = 0; depth < args->features; depth += X.layout.columns) {
            tw_ring_acquire(&ring);
            tw_load(args, &ring, X, tw_moved(origin, 0, depth));
            tw_load(args, &ring, W, tw_point_at(0, 0, depth));
            tw_ring_publish(&ring);
        }
        tw_ring_close(&ring);
        return;
    }
    tw_become_multiplier();
    tw_accumulator acc;
    tw_accumulator_init(LOGITS, &acc);
    for (int depth = 0; depth < args->features; depth += X.layout.columns) {
        tw_shared stage = tw_ring_wait(&ring);
        tw_multiply(LOGITS, &acc, tw_tile_in(X, stage), tw_tile_in(W, stage), depth > 0);
        tw_multiply_finish(LOGITS, &acc);
        tw_ring_release(&ring);
    }
    finish(args, &acc, origin);
}
