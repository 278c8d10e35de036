/* What a user's kernel includes: the tile API of docs/tile-api.md. */
#ifndef TW_TILE_API_H
#define TW_TILE_API_H

#include "tile/element.h"
#include "tile/sweep.h"
#include "tile/tile.h"
#include "tile/wave.h"

/* The problem's `shared_bytes`, aligned to 1024. */
TW_DEVICE tw_shared tw_own_shared(void) { return tw_shared_base() + TW_OWN_SHARED; }

#ifdef TW_HAS_SCHEDULE
/* The corner of the schedule's tile number `item`. */
TW_DEVICE tw_point tw_scheduled_tile(const tw_args *args, int item) {
    return tw_tile_origin(TILING, &args->schedule, item);
}
#endif

#endif
