/* Y = (X W^T) * SCALE on a ring of three legs, for the rows before args->end. Each tile of rows has its own row of
 * SCALE. W stays in shared memory, and Y is written over X. */
#include "tile/api.h"

#define EACH_TILE(row) for (int row = tw_block() * 64; row < args->rows; row += tw_blocks() * 64)

TW_DEVICE void load(const tw_args *args) {
    tw_cursor ring = tw_producer(RING, LOAD);
    EACH_TILE(row) {
        tw_enter(&ring);
        tw_load(args, &ring, X, tw_point_at(0, row, 0));
        tw_load(args, &ring, SCALE, tw_point_at(0, row / 64, 0));
        tw_leave(&ring);
    }
}

TW_DEVICE void compute(const tw_args *args) {
    tw_cursor ring = tw_consumer(RING, MATH);
    tw_values values;
    tw_line scale;
    tw_open_values(SUMS, &values);
    tw_fetch(args, MATH, W, tw_point_at(0, 0, 0));
    tw_share_tiles(MATH);
    EACH_TILE(row) {
        const tw_shared stage = tw_enter(&ring);
        tw_multiply(PRODUCT, &values, tw_in(X, stage), tw_resident(W), false);
        tw_take(SUMS, &values, 0);
        tw_get_columns(SUMS, &values, &scale, tw_in(SCALE, stage));
        TW_EACH(SUMS, i) values.at[i] *= scale.at[tw_column_of(SUMS, i)];
        tw_crew_sync(MATH);
        tw_put(SUMS, &values, tw_in(Y, stage));
        tw_leave(&ring);
    }
}

TW_DEVICE void store(const tw_args *args) {
    tw_cursor ring = tw_consumer(RING, STORE);
    EACH_TILE(row) {
        tw_send(args, tw_until_row(Y, (tw_index)args->end), tw_point_at(0, row, 0), tw_in(Y, tw_enter(&ring)).at);
        tw_await_sends(Y, 0);
        tw_leave(&ring);
    }
}

TW_KERNEL(relay) {
    if (tw_become(MATH))
        compute(args);
    else if (tw_become(LOAD))
        load(args);
    else if (tw_become(STORE))
        store(args);
}
