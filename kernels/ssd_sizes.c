/* The largest operands of each chunk, for ssd_units.c. A wave takes one head of one chunk. */
#include "ssd/gate.h"

/* The lane's, of one head or group. RUN divides the width. */
TW_DEVICE float largest_of(const tw_args *args, tw_view view, chunk c, int head, int width, bool times_step) {
    const tw_point steps = decays_corner(args, c, head, STEPS);
    float largest = 0;
    EACH_RUN(nth, c, width) {
        const tw_bytes data = read_run(view, place_of_run(args, view, c, head, width, nth), RUN);
        const float step = times_step ? read_real(args, DECAYS, steps.batch, steps.row, nth / (width / RUN), 0) : 1;
        TW_UNROLL
        for (int j = 0; j < RUN; j++) largest = finite_larger(largest, tw_unpack(view.dtype, data, j) * step);
    }
    return largest;
}

TW_DEVICE void size_gradients(const tw_args *args, chunk c, int head, float *sizes) {
    EACH_RUN(nth, c, HEAD_DIM) {
        float dy[RUN], slope[RUN];
        undo_gate(args, c, head, nth, dy, slope);
        TW_UNROLL
        for (int j = 0; j < RUN; j++)
            sizes[OF_DY] = finite_larger(sizes[OF_DY], dy[j]),
            sizes[OF_SLOPE] = finite_larger(sizes[OF_SLOPE], slope[j]);
    }
}

TW_DEVICE float exponent_at(const tw_args *args, tw_point table, int token) {
    return token < 0 ? 0 : read_real(args, DECAYS, table.batch, table.row, token, 0);
}

/* The largest factor from one token to a later one: over 1 only if a and some step have the same sign. */
TW_DEVICE float growth_in(const tw_args *args, chunk c, int head) {
    const tw_point exponents = decays_corner(args, c, head, EXPONENTS);
    const int own = tw_lane() * LANE_TOKENS;
    float least = 0, rise = 0;
    bool rises = false;
    TW_UNROLL
    for (int token = own; token < own + LANE_TOKENS; token++)
        rises |= token < CHUNK && exponent_at(args, exponents, token) > exponent_at(args, exponents, token - 1);
    if (!tw_wave_any(rises)) return 1;
    TW_NO_UNROLL
    for (int token = 0; token < CHUNK; token++) {
        const float exponent = exponent_at(args, exponents, token);
        least = tw_minimum(least, exponent), rise = finite_larger(rise, exponent - least);
    }
    return tw_exp2(rise);
}

TW_KERNEL(ssd_sizes) {
    tw_follow_predecessor();
    EACH_WAVE_ITEM(item, args->chunks * args->heads) {
        const chunk c = chunk_numbered(args, (tw_u32)item / args->heads);
        const int head = (tw_u32)item % args->heads, group = (tw_u32)head / args->group_heads;
        if (c.tokens <= 0) continue;
        float sizes[SIZE_COUNT] = {0};
        sizes[OF_X] = largest_of(args, X, c, head, HEAD_DIM, true), sizes[OF_GROWTH] = growth_in(args, c, head);
        size_gradients(args, c, head, sizes);
        if (head == group * args->group_heads) { /* a group's first head has its b and c */
            sizes[OF_B] = largest_of(args, B, c, group, STATE_COLUMNS, false);
            sizes[OF_C] = largest_of(args, C, c, group, STATE_COLUMNS, false);
        }
        TW_UNROLL
        for (int i = 0; i < SIZE_COUNT; i++) {
            const float size = tw_lanes_max(sizes[i], TW_WAVE_SIZE);
            if (tw_lane() == 0) write_real(args, SIZES, c.number, head, i, 0, size);
        }
    }
}
