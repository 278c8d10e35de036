/* A classifier's head in one kernel: PROBABILITIES = softmax(X W^T) along each row, and its LOG_SUM of exponentials.
 * A tile spans all the classes, so the logits never leave the registers. Each block takes one tile. */
#include "tile/api.h"

TW_DEVICE void load(const tw_args *args, tw_point origin) {
    tw_cursor ring = tw_producer(RING, LOAD);
    for (int depth = 0; depth < args->features; depth += SCORE.depth) {
        tw_enter(&ring);
        tw_load(args, &ring, X, tw_moved(origin, 0, depth));
        tw_load(args, &ring, W, tw_point_at(0, 0, depth));
        tw_leave(&ring);
    }
}

TW_DEVICE void classify(const tw_args *args, tw_point origin) {
    tw_cursor ring = tw_consumer(RING, MATH);
    tw_values logits;
    tw_open_values(LOGITS, &logits);
    for (int depth = 0; depth < args->features; depth += SCORE.depth) {
        const tw_shared stage = tw_enter(&ring);
        tw_give(LOGITS, &logits);
        tw_multiply(SCORE, &logits, tw_in(X, stage), tw_in(W, stage), true);
        tw_take(LOGITS, &logits, 0);
        tw_leave(&ring);
    }

    tw_line largest, total;
    TW_EACH_ROW(LOGITS, r) largest.at[r] = -TW_INFINITY, total.at[r] = 0;
    tw_mask_columns(LOGITS, &logits, CLASSES, -TW_INFINITY);
    tw_fold_rows(LOGITS, &logits, TW_MAX, &largest);
    tw_join_rows(LOGITS, &logits, TW_MAX, &largest);
    TW_EACH(LOGITS, i) logits.at[i] = tw_exp(logits.at[i] - largest.at[tw_row_of(LOGITS, i)]);
    tw_fold_rows(LOGITS, &logits, TW_SUM, &total);
    tw_join_rows(LOGITS, &logits, TW_SUM, &total);
    TW_EACH(LOGITS, i) logits.at[i] *= tw_reciprocal(total.at[tw_row_of(LOGITS, i)]);
    tw_store(args, PROBABILITIES, LOGITS, &logits, origin);

    TW_EACH_ROW(LOGITS, r) {
        const tw_index row = origin.row + tw_row_at(LOGITS, &logits, r);
        if (tw_leads_rows(LOGITS, &logits))
            tw_write(args, LOG_SUM, &row, largest.at[r] + 0.69314718f * tw_log2(total.at[r]));
    }
}

TW_KERNEL(softmax) {
    const tw_point origin = tw_point_at(0, (tw_index)tw_block() * tw_rows_of(LOGITS), 0);
    if (tw_become(MATH))
        classify(args, origin);
    else if (tw_become(LOAD))
        load(args, origin);
}
