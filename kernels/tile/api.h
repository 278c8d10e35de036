/* The tile API of docs/tile-api.md: all that a kernel includes, after the prelude that the host writes for it. */
#ifndef TW_TILE_API_H
#define TW_TILE_API_H

#include "tile/block.h"
#include "tile/gather.h"
#include "tile/wave.h"

/* Plain kernels are spared the time to compile the rest. */
#if TW_HAS_TILES
#include "tile/epilogue.h"
#include "tile/fragment.h"
#include "tile/lines.h"
#include "tile/load.h"
#endif

#ifdef TW_HAS_SCHEDULE
#include "tile/schedule.h"
#endif
#if defined TW_HAS_SCHEDULE && TW_IN_LOCKSTEP
#include "tile/feed_ring.h"
#endif
#ifdef TW_PIPELINE_PRODUCT
#include "tile/pipeline.h"
#endif

#endif
