/* Convolution from patches. Rows come in blocks of 8x8 output pixels, or in one dimension of 64. A block's input patch,
 * with its halo, is loaded once and serves every tap of a filter plane: the matrix instruction just starts reading a
 * few lines further on.
 *
 *     A (group, pixel, depth)     B (group, channel, depth)     depth = (block of channels, plane, tap, channel)
 *
 * A step is one plane of one block of channels. The filter comes through a ring of its own, a tap to a stage, or, where
 * it fits and a block only ever needs the one (FILTER_STAYS), is loaded once. */
#include "contraction/gaps.h"
#include "contraction/steps.h"

enum { TAPS = TAP_ROWS * TAP_COLUMNS };

TW_DEVICE void load_filter(const tw_args *args, tw_cursor *filters, tw_work work) {
    tw_enter(filters);
    TW_NO_UNROLL
    for (int tap = 0; tap < work.end_step * TAPS; tap++) tw_load(args, filters, tw_nth(B, tap), corner_of_b(work, tap));
    tw_leave(filters);
}

TW_DEVICE void load_patches(const tw_args *args) {
    tw_cursor patches = tw_producer(PATCHES, LOAD), filters = tw_producer(FILTERS, LOAD);
    TW_EACH_WORK(args, LOAD, work) {
        if (FILTER_STAYS && work.round == 0) load_filter(args, &filters, work);
        if (patches.is_idle) return;
        TW_EACH_STEP(work, step) {
            const tw_index depth = (tw_index)(steps_before_group(args, work) + step) * TAPS * A.layout.columns;
            tw_enter(&patches);
            tw_load(args, &patches, A, tw_point_at(work.origin.batch, work.origin.row, depth));
            tw_leave(&patches);
            TW_NO_UNROLL
            for (int tap = 0; tap < TAPS && !FILTER_STAYS; tap++) {
                tw_enter(&filters);
                tw_load(args, &filters, B, corner_of_b(work, (tw_index)step * TAPS + tap));
                tw_leave(&filters);
            }
        }
    }
}

TW_DEVICE void skip_tile(const tw_args *args, tw_cursor *patches, tw_cursor *filters) {
    tw_skip(patches, args->schedule.steps);
    if (!FILTER_STAYS) tw_skip(filters, args->schedule.steps * TAPS);
}

TW_DEVICE void multiply_patches(const tw_args *args) {
    tw_cursor patches = tw_consumer(PATCHES, MATH), filters = tw_consumer(FILTERS, MATH);
    tw_turn turn = tw_first_turn(MATH);
    tw_values values;
    tw_open_undefined(SUMS, &values, tw_wave());
    tw_inbox inbox;
    tw_open_inbox(&values, &inbox);
    const tw_shared whole_filter = FILTER_STAYS ? tw_enter(&filters) : 0;
    if (tw_copy(MATH)) skip_tile(args, &patches, &filters);

    TW_EACH_WORK(args, MATH, work) {
        tw_prefetch_epilogue(args, SUMS, &values, work.origin, &inbox);
        tw_fetch_boxed(args, SUMS, &values, work.origin);
        tw_take_turn(MATH, &turn);
        TW_EACH_STEP(work, step) {
            tw_operand patch = tw_in(A, tw_enter(&patches));
            TW_UNROLL
            for (int tap = 0; tap < TAPS; tap++) {
                const tw_operand filter =
                    FILTER_STAYS ? tw_in(tw_nth(B, step * TAPS + tap), whole_filter) : tw_in(B, tw_enter(&filters));
                patch.first_line = FIRST_TAP + tap / TAP_COLUMNS * TAP_DOWN + tap % TAP_COLUMNS * TAP_RIGHT;
                tw_multiply(PRODUCT, &values, patch, filter, step > 0 || tap > 0);
                if (!FILTER_STAYS || tap == 0) tw_settle(PRODUCT);
                if (!FILTER_STAYS && (step > 0 || tap > 0)) tw_leave(&filters);
                if (step > 0 && tap == 0) tw_leave(&patches);
            }
        }
        tw_pass_turn(MATH, &turn);
        tw_take(SUMS, &values, 0);
        tw_leave(&patches);
        if (!FILTER_STAYS) tw_leave(&filters);
        if (MATH.copies > 1) skip_tile(args, &patches, &filters);
        mend_gaps(args, &values, work.origin);
        tw_await_boxed(&values, &inbox);
        tw_store_with(args, OUT, SUMS, &values, work.origin, &inbox);
    }
}

TW_KERNEL(patch) {
    tw_follow_predecessor();
    if (tw_become(LOAD))
        load_patches(args);
    else if (tw_become(MATH))
        multiply_patches(args);
}
