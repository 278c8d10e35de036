/* Results on their way out. The last `deferred` subtiles of a tile wait in registers, and leave during the next tile's
 * multiplies. That hides their store, and spreads a burst that every block would make at once.
 *
 * They wait packed, or, if the tile `defers_sums`, as they were summed. Fewer fit so, but their epilogue hides too. */
#ifndef TW_TILE_OUTBOX_H
#define TW_TILE_OUTBOX_H

#include "tile/epilogue.h"

typedef struct {
    tw_bytes runs[TW_MOST_VALUES]; /* entry i is the run that starts at value i */
    tw_sum sums[TW_MOST_VALUES];
    tw_point origin; /* of the tile */
    int waiting;     /* subtiles */
} tw_outbox;

TW_DEVICE tw_outbox tw_empty_outbox(void) {
    tw_outbox outbox = {{{{0}}}};
    return outbox;
}

/* As tw_store_with, but for the subtiles that wait. The outbox must be empty. */
TW_DEVICE void tw_store_deferring(const tw_args *args, tw_tile out, tw_sums sums, const tw_values *values,
                                  tw_point origin, const tw_inbox *inbox, tw_outbox *outbox) {
    const int deferred_sums = out.defers_sums ? out.deferred * tw_subtile_values(out.layout) : 0;
    const int first_deferred = tw_value_count(sums) - deferred_sums;
    tw_store_range(args, out, sums, values, values->at, inbox, origin, 0, first_deferred, outbox->runs);
    TW_UNROLL
    for (int i = 0; i < deferred_sums; i++) outbox->sums[first_deferred + i] = values->at[first_deferred + i];
    outbox->origin = origin;
    outbox->waiting = out.deferred;
}

/* Stores the next subtile that waits, if any; or `all` of them. */
TW_DEVICE void tw_store_waiting(const tw_args *args, tw_tile out, tw_sums sums, const tw_values *values,
                                tw_outbox *outbox, bool all) {
    const int count = tw_subtile_values(out.layout);
    if (!out.deferred || (!all && !outbox->waiting)) return;
    TW_UNROLL
    for (int left = out.deferred; left > 0; left--) {
        const int subtile = tw_subtiles(out, sums) - left;
        if (all ? outbox->waiting < left : outbox->waiting != left) continue;
        if (TW_USES_DEFERRED_SUMS && out.defers_sums)
            tw_store_range(args, out, sums, values, outbox->sums, 0, outbox->origin, subtile * count, count, 0);
        else
            tw_store_subtile(args, out, sums, values, outbox->origin, outbox->runs, subtile);
    }
    outbox->waiting--;
    if (all) *outbox = tw_empty_outbox(); /* which tells the compiler that its registers are free */
}

#endif
