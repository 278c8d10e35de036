/* The product of wavelet.c for AMD's CDNA, with no load waves, so that the sums get most of the registers. Each SIMD
 * has one wave of either half of the crew. The second half runs one barrier late, and so one of the two always
 * multiplies while the other moves data (ping-pong):
 *
 *     first half:    move 0 | multiply 0 | move 1     | multiply 1 |
 *     second half:          | move 0     | multiply 0 | move 1     | multiply 1
 *
 * To move step s is to read its slices, write step s + 1 to the other stage, and start to read step s + 2. */
#include "contraction/gaps.h"

enum { MOST_SLICES = 4 };

TW_DEVICE void read_step(const tw_args *args, const tw_aim *aims, tw_work work, int step, tw_cargo *cargo) {
    const tw_index depth = (tw_index)step * PRODUCT.depth;
    tw_read_cargo(args, tw_feed_of(A, MATH), &aims[0], depth, step < work.end_step, &cargo[0]);
    tw_read_cargo(args, tw_feed_of(B, MATH), &aims[1], depth, step < work.end_step, &cargo[1]);
}

TW_DEVICE void write_step(const tw_cargo *cargo, tw_shared stage) {
    tw_write_cargo(tw_feed_of(A, MATH), &cargo[0], stage);
    tw_write_cargo(tw_feed_of(B, MATH), &cargo[1], stage);
}

TW_KERNEL(alternate) {
    const bool is_late = tw_wave() >= MATH.waves / 2;
    const int count = PRODUCT.depth / PRODUCT.k;
    const tw_shared first = tw_shared_base() + RING.offset, second = first + RING.stage_bytes;
    tw_follow_predecessor();
    TW_EACH_WORK(args, MATH, work) {
        tw_values values;
        tw_aim aims[2];
        tw_cargo cargo[2];
        tw_aim_feed(args, tw_feed_of(A, MATH), work.origin.batch, work.origin.row, &aims[0]);
        tw_aim_feed(args, tw_feed_of(B, MATH), work.origin.batch, work.origin.column, &aims[1]);
        read_step(args, aims, work, work.first_step, cargo);
        tw_open_values(SUMS, &values);
        write_step(cargo, first);
        read_step(args, aims, work, work.first_step + 1, cargo);
        if (is_late) tw_stage_sync();
        TW_EACH_STEP(work, step) {
            const tw_shared stage = (step - work.first_step) % 2 ? second : first;
            tw_slice slices[MOST_SLICES];
            tw_stage_sync();
            TW_UNROLL
            for (int i = 0; i < count; i++)
                tw_read_slice(PRODUCT, &values, tw_in(A, stage), tw_in(B, stage), i * PRODUCT.k, &slices[i]);
            write_step(cargo, first + second - stage);
            read_step(args, aims, work, step + 2, cargo);
            tw_stage_sync();
            tw_set_priority(1);
            TW_UNROLL
            for (int i = 0; i < count; i++) tw_multiply_slice(PRODUCT, &values, &slices[i]);
            tw_set_priority(0);
        }
        if (!is_late) tw_stage_sync();
        tw_take(SUMS, &values, 0);
        mend_gaps(args, &values, work.origin);
        tw_store(args, OUT, SUMS, &values, work.origin);
    }
}
