/* How a block starts, which may be while the kernel before it still runs. */
#ifndef TW_TILE_BLOCK_H
#define TW_TILE_BLOCK_H

#include "tile/types.h"

/* Every thread calls it. It shows the block's barriers to all that will use them. */
TW_DEVICE void tw_block_open(void) {
#if TW_HAS_ASYNC_PROXY
    tw_fence_engines();
#endif
#if TW_HAS_CLUSTERS
    if (TW_CLUSTER > 1) tw_cluster_sync();
#endif
#ifdef TW_SYNC_COUNTER
    const tw_bytes zero = {{0, 0, 0, 0}};
    if (tw_thread() == 0) tw_write_shared(tw_shared_base() + TW_SYNC_COUNTER, zero, 4);
#endif
    if (TW_CLUSTER == 1) tw_block_sync();
}

/* Up to here a thread overlaps the kernel before it; from here on it may touch global memory. */
TW_DEVICE void tw_follow_predecessor(void) {
    tw_await_predecessor();
    tw_admit_successor();
}

/* Both, for a kernel that has nothing to do between them. */
TW_DEVICE void tw_block_start(void) {
    tw_block_open();
    tw_follow_predecessor();
}

#endif
