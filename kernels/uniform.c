/* The product of wavelet.c without its division of labour: every wave both loads and multiplies, and its loads run a
 * few steps ahead of its multiplies. It is the yardstick for what specialising the waves gains. */
#include "contraction/gaps.h"
#include "contraction/steps.h"

TW_KERNEL(uniform) {
    const int lead = RING.stages - 1;
    tw_cursor filling = tw_producer(RING, MATH), draining = tw_consumer(RING, MATH);
    tw_values values;
    tw_open_undefined(SUMS, &values, tw_wave());
    tw_follow_predecessor();
    TW_EACH_WORK(args, MATH, work) {
        tw_prefetch_epilogue(args, SUMS, &values, work.origin, 0);
        TW_NO_UNROLL
        for (int step = work.first_step - lead; step < work.end_step; step++) {
            if (step + lead < work.end_step) load_step(args, &filling, work, step + lead);
            if (step + lead >= work.end_step) tw_pass(&filling);
            if (step < work.first_step) continue;
            const tw_shared stage = tw_enter(&draining);
            TW_FOR_STAGE(RING, stage)
            tw_multiply(PRODUCT, &values, tw_in(A, stage), tw_in(B, stage), step > work.first_step);
            tw_leave(&draining);
        }
        tw_take(SUMS, &values, 0);
        mend_gaps(args, &values, work.origin);
        tw_store(args, OUT, SUMS, &values, work.origin);
    }
}
