/* Convolution from patches. Rows come in blocks of 8x8 output pixels. A block's input patch, with its halo, is loaded
 * once and serves every tap of a filter plane: the matrix instruction just starts reading a few lines further on.
 *
 *     A (group, pixel, depth)     B (group, channel, depth)     depth = (block of channels, plane, tap, channel)
 *
 * A step is one plane of one block of channels. The filter comes through a ring of its own, a tap to a stage, or, where
 * it fits and a block only ever needs the one (FILTER_STAYS), is loaded once. */
#include "tile/tile.h"

enum { TAPS = TAP_ROWS * TAP_COLUMNS };

TW_DEVICE tw_index depth_of(int step, int tap) { return ((tw_index)step * TAPS + tap) * B.layout.columns; }

TW_DEVICE void load_filter(const tw_args *args, tw_ring *filters) {
    tw_point origin = tw_work_of(TILING, &args->schedule, tw_first_item()).origin;
    tw_window slice = B;
    tw_ring_acquire(filters);
    TW_NO_UNROLL
    for (int tap = 0; tap < args->schedule.steps * TAPS; tap++, slice.offset += tw_layout_bytes(B.layout))
        tw_load(args, filters, slice, tw_point_at(origin.batch, origin.column, depth_of(0, tap)));
    tw_ring_publish(filters);
}

TW_DEVICE void load_patches(const tw_args *args, tw_ring *patches, tw_ring *filters) {
    for (int item = tw_first_item(); item < args->schedule.items; item += tw_item_stride()) {
        tw_work work = tw_work_of(TILING, &args->schedule, item);
        int skipped = tw_steps_before_group(PRODUCT, work.origin, args->schedule.steps);
        TW_NO_UNROLL
        for (int step = 0; step < work.end_step; step++) {
            tw_index depth = (tw_index)(skipped + step) * TAPS * A.layout.columns;
            tw_ring_acquire(patches);
            tw_load(args, patches, A, tw_point_at(work.origin.batch, work.origin.row, depth));
            tw_ring_publish(patches);
            TW_NO_UNROLL
            for (int tap = 0; tap < TAPS && !FILTER_STAYS; tap++) {
                tw_ring_acquire(filters);
                tw_load(args, filters, B, tw_point_at(work.origin.batch, work.origin.column, depth_of(step, tap)));
                tw_ring_publish(filters);
            }
        }
    }
}

TW_DEVICE void skip_tile(const tw_args *args, tw_ring *patches, tw_ring *filters) {
    tw_ring_skip(patches, args->schedule.steps);
    if (!FILTER_STAYS) tw_ring_skip(filters, args->schedule.steps * TAPS);
}

TW_DEVICE void multiply_patches(const tw_args *args, tw_ring *patches, tw_ring *filters) {
    const int crew = tw_crew(PRODUCT, PATCHES), slice_bytes = tw_layout_bytes(B.layout);
    const tw_shared whole_filter = FILTER_STAYS ? tw_ring_wait(filters) : 0;
    tw_accumulator acc;
    tw_accumulator_init(PRODUCT, &acc);
    if (crew > 0) skip_tile(args, patches, filters);

    for (int item = tw_first_item() + crew * tw_item_stride(); item < args->schedule.items;
         item += PATCHES.crews * tw_item_stride()) {
        tw_work work = tw_work_of(TILING, &args->schedule, item);
        tw_prefetch_epilogue(args, PRODUCT, &acc, work.origin);
        tw_ring_take_turn(patches, crew);
        TW_NO_UNROLL
        for (int step = 0; step < work.end_step; step++) {
            tw_tile patch = tw_tile_in(A, tw_ring_wait(patches));
            TW_UNROLL
            for (int tap = 0; tap < TAPS; tap++) {
                tw_shared slice =
                    FILTER_STAYS ? whole_filter + (step * TAPS + tap) * slice_bytes : tw_ring_wait(filters);
                patch.first_line = FIRST_TAP + tap / TAP_COLUMNS * TAP_DOWN + tap % TAP_COLUMNS * TAP_RIGHT;
                tw_multiply(PRODUCT, &acc, patch, tw_tile_in(B, slice), step > 0 || tap > 0);
                if (!FILTER_STAYS || tap == 0) tw_multiply_settle(PRODUCT);
                if (!FILTER_STAYS && (step > 0 || tap > 0)) tw_ring_release(filters);
                if (step > 0 && tap == 0) tw_ring_release(patches);
            }
        }
        tw_ring_pass_turn(patches, crew);
        tw_multiply_finish(PRODUCT, &acc);
        tw_ring_release(patches);
        if (!FILTER_STAYS) tw_ring_release(filters);
        if (PATCHES.crews > 1) skip_tile(args, patches, filters);
        tw_mend_gaps(args, PRODUCT, &acc, work.origin);
        tw_store_epilogue(args, OUT, PRODUCT, &acc, work.origin);
    }
    tw_store_finish(OUT);
}

TW_KERNEL(patch) {
    tw_prepare(args, A);
    tw_prepare(args, B);
    tw_prepare(args, OUT);
    tw_ring patches = tw_ring_open(PATCHES), filters = tw_ring_open(FILTERS);
    tw_block_start();
    if (tw_wave() < PRODUCT.first_wave) {
        if (!tw_become_loader(&filters)) return;
        if (FILTER_STAYS) load_filter(args, &filters);
        if (FILTERS.load_threads == 1 || tw_is_elected()) load_patches(args, &patches, &filters);
        tw_ring_close(&filters);
    } else {
        tw_become_multiplier();
        multiply_patches(args, &patches, &filters);
    }
}
