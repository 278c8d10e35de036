/* SSD's backward pass where the output is gated. DY is the gradient that the rest works from. The forward pass makes dz
 * with SLOPE for its gate, so y is never rounded; that lies where dx will. A wave takes one head of one chunk. */
#include "ssd/gate.h"

TW_DEVICE void write_run(tw_place to, float *values, float unit) {
    TW_UNROLL
    for (int i = 0; i < RUN; i++) values[i] = in_unit(values[i], unit);
    tw_write_global(to.at, tw_pack(DTYPE, values, RUN), RUN * DY.bytes, to.valid);
}

TW_KERNEL(ssd_gate) {
    tw_follow_predecessor();
    EACH_WAVE_ITEM(item, args->chunks * args->heads) {
        const chunk c = chunk_numbered(args, (tw_u32)item / args->heads);
        const int head = (tw_u32)item % args->heads, sequence = sequence_of_chunk(args, c.number);
        if (c.tokens <= 0) continue;
        const float dy_unit = dy_unit_of(args, sequence, head), slope_unit = unit_of(args, sequence, head, OF_SLOPE);
        EACH_RUN(nth, c, HEAD_DIM) {
            float dy[RUN], slope[RUN];
            undo_gate(args, c, head, nth, dy, slope);
            write_run(place_of_run(args, DY, c, head, HEAD_DIM, nth), dy, dy_unit);
            if (HAS_DZ) write_run(place_of_run(args, SLOPE, c, head, HEAD_DIM, nth), slope, slope_unit);
        }
    }
}
