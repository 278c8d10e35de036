/* The largest operands of each chunk, for ssd_units.c. A wave takes one head of one chunk. */
#include "ssd/backward.h"

/* Of one head or group. RUN divides the width. */
TW_DEVICE float largest_of(const tw_args *args, tw_view view, chunk c, int head, int width, bool times_step) {
    const int runs = width / RUN;
    const tw_point steps = decays_corner(args, c, head, STEPS);
    float largest = 0;
    for (tw_u32 i = tw_lane(); i < (tw_u32)(c.tokens * runs); i += TW_WAVE_SIZE) {
        const int token = i / runs;
        const tw_bytes data = read_run(view, place_of(args, view, c.row, c.token + token, head, i % runs * RUN), RUN);
        const float step = times_step ? read_real(args, DECAYS, steps.batch, steps.row, token, 0) : 1;
        TW_UNROLL
        for (int j = 0; j < RUN; j++) largest = finite_larger(largest, tw_unpack(view.dtype, data, j) * step);
    }
    return tw_lanes_max(largest, TW_WAVE_SIZE);
}

/* The largest factor from one token to a later one: over 1 only if a and some step have the same sign. */
TW_DEVICE float growth_in(const tw_args *args, chunk c, int head) {
    const tw_point exponents = decays_corner(args, c, head, EXPONENTS);
    float least = 0, rise = 0;
    TW_UNROLL
    for (int token = 0; token < CHUNK; token++) {
        const float exponent = read_real(args, DECAYS, exponents.batch, exponents.row, token, 0);
        least = tw_minimum(least, exponent), rise = finite_larger(rise, exponent - least);
    }
    return tw_exp2(rise);
}

TW_KERNEL(ssd_sizes) {
    tw_follow_predecessor();
    EACH_WAVE_ITEM(item, args->chunks * args->heads) {
        const chunk c = chunk_numbered(args, (tw_u32)item / args->heads);
        const int head = (tw_u32)item % args->heads, group = (tw_u32)head / args->group_heads;
        const int state =
            head == group * args->group_heads ? args->state : 0; /* a group's first head has its b and c */
        if (c.tokens <= 0) continue;
        const float sizes[SIZE_COUNT] = {largest_of(args, X, c, head, args->head_dim, true),
                                         largest_of(args, DY, c, head, args->head_dim, false),
                                         largest_of(args, B, c, group, state, false),
                                         largest_of(args, C, c, group, state, false), growth_in(args, c, head)};
        TW_UNROLL
        for (int i = 0; i < SIZE_COUNT && tw_lane() == 0; i++) write_real(args, SIZES, c.number, head, i, 0, sizes[i]);
    }
}
