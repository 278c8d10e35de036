/* Keeping what lies past a sequence's end out of the streamed tiles. It may be NaN, which a weight of zero would not
 * remove. Lanes leave it out as they load; what TMA has loaded, the crew CLEAN zeroes on its way to MATH. */
#ifndef TW_ATTENTION_STREAM_H
#define TW_ATTENTION_STREAM_H

#include "attention/work.h"

TW_DEVICE tw_tile within_sequence(tw_tile tile, token_range tokens) {
    return tile.is_clipped ? tw_until_row(tile, tokens.begin + tokens.count) : tile;
}

#if CLEANS
TW_DEVICE void clean_tile(tw_tile tile, tw_shared stage, work w, int step) {
    if (w.streamed - step >= STEP) return;
    tw_clear_rows(CLEAN, tw_in(tile, stage), tw_most(w.streamed - step, 0));
    tw_fence_async();
}
#endif

#endif
