/* The tile API. A kernel includes this, after the prelude that the host generates for it. */
#ifndef TW_TILE_H
#define TW_TILE_H

#include "tile/combine.h"
#include "tile/convert.h"
#include "tile/epilogue.h"
#include "tile/gaps.h"
#include "tile/join.h"
#include "tile/load.h"
#include "tile/multiply.h"
#include "tile/outbox.h"
#include "tile/ring.h"
#include "tile/schedule.h"
#include "tile/store.h"
#include "tile/window.h"

#endif
