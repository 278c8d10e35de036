/* OUT = A B^T, with a tile of rows for each copy of MATH. All copies share each stage, and take turns to multiply. */
#include "tile/api.h"

#define EACH_STEP(depth) for (int depth = 0; depth < args->depth; depth += PRODUCT.depth)

TW_DEVICE void load(const tw_args *args) {
    tw_cursor ring = tw_producer(RING, LOAD);
    EACH_STEP(depth) {
        tw_enter(&ring);
        for (int copy = 0; copy < MATH.copies; copy++)
            tw_load(args, &ring, tw_nth(A, copy), tw_point_at(tw_block(), copy * tw_rows_of(SUMS), depth));
        tw_load(args, &ring, B, tw_point_at(tw_block(), 0, depth));
        tw_leave(&ring);
    }
}

TW_DEVICE void compute(const tw_args *args) {
    tw_cursor ring = tw_consumer(RING, MATH);
    tw_turn turn = tw_first_turn(MATH);
    tw_values values;
    tw_open_values(SUMS, &values);
    EACH_STEP(depth) {
        const tw_shared stage = tw_enter(&ring);
        tw_take_turn(MATH, &turn);
        tw_give(SUMS, &values);
        tw_multiply(PRODUCT, &values, tw_in(tw_nth(A, tw_copy(MATH)), stage), tw_in(B, stage), true);
        tw_pass_turn(MATH, &turn);
        tw_take(SUMS, &values, 0);
        tw_leave(&ring);
    }
    tw_store(args, OUT, SUMS, &values, tw_point_at(tw_block(), tw_copy(MATH) * tw_rows_of(SUMS), 0));
}

TW_KERNEL(turns) {
    TW_DEMAND(!TW_HAS_TMA || (A.mover == TW_BY_BOX && B.mover == TW_BY_BOX && OUT.mover == TW_BY_BOX), tiles_keep_tma);
    if (tw_become(MATH))
        compute(args);
    else if (tw_become(LOAD))
        load(args);
}
