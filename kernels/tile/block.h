/* How a block starts and ends. The prelude defines TW_EACH_CREW, TW_EACH_RING and TW_EACH_TILE(X) as X(name) for each.
 */
#ifndef TW_TILE_BLOCK_H
#define TW_TILE_BLOCK_H

#include "tile/ring.h"

/* A kernel that starts early overlaps the one before it up to here, and from here on may touch global memory. */
TW_DEVICE void tw_follow_predecessor(void) {
    tw_await_predecessor();
    tw_admit_successor();
}

#ifdef TW_OWN_SHARED
/* The kernel's own `shared_bytes`, aligned to 1024. */
TW_DEVICE tw_shared tw_own_shared(void) { return tw_shared_base() + TW_OWN_SHARED; }
#endif

TW_DEVICE void tw_open_crew(tw_crew crew) {
    const tw_bytes zero = {{0, 0, 0, 0}};
    TW_UNROLL
    for (int copy = 0; copy < crew.copies; copy++) {
        if (crew.turns >= 0)
            tw_barrier_init(tw_shared_base() + crew.turns + TW_BARRIER_BYTES * copy, crew.waves * TW_WAVE_ARRIVALS);
#if TW_TENSOR_COLUMNS
        if (crew.teams) tw_open_ledger(crew, copy);
#endif
        if (!TW_HAS_NAMED_BARRIERS && crew.barrier >= 0)
            tw_write_shared(tw_shared_base() + crew.barrier + 4 * copy, zero, 4);
    }
}

/* Starts to fetch the tile's tensor map. */
TW_DEVICE void tw_open_tile(const tw_args *args, tw_tile tile) {
#if TW_HAS_TMA
    if (tile.mover == TW_BY_LANES || tw_thread() != TW_WAVE_SIZE % TW_THREADS) return;
    const tw_map *map = tw_locate_box(args, tile.view, tw_point_at(0, 0, 0)).map;
    tw_map_prefetch(map);
    if (tile.trims && !tile.layout.is_transposed) tw_map_prefetch(map + 1);
#endif
}

#ifdef TW_PIPELINE_PRODUCT
TW_DEVICE void tw_open_schedule(void);
#endif

/* Makes the barriers, and shows them to all that will use them. */
TW_DEVICE void tw_open_block(const tw_args *args) {
#define TW_OPEN_TILE(tile) tw_open_tile(args, tile);
#define TW_OPEN_RING(ring) tw_open_ring(ring);
#define TW_OPEN_CREW(crew) tw_open_crew(crew);
    TW_EACH_TILE(TW_OPEN_TILE)
    if (tw_thread() == 0) { /* lanes would take turns, 95 clocks a stage, where one thread's barriers overlap */
        TW_EACH_RING(TW_OPEN_RING)
        TW_EACH_CREW(TW_OPEN_CREW)
    }
#ifdef TW_PIPELINE_PRODUCT
    tw_open_schedule();
#endif
#if TW_TENSOR_COLUMNS
    tw_open_tensor_memory();
#endif
    if (TW_HAS_BARRIERS) tw_fence_async();
#if TW_HAS_CLUSTERS
    if (TW_CLUSTER > 1) tw_cluster_sync();
#endif
    if (TW_HAS_BARRIERS && TW_CLUSTER == 1) tw_block_sync();
#if TW_TENSOR_COLUMNS
    tw_tensor_fence_after();
#endif
}

/* A thread outlives its copies, and a block the stores that read its shared memory. */
TW_DEVICE void tw_close_block(void) {
#define TW_GATHERS(ring) || ring.gathers
#define TW_SENDS(tile) || (tile.mover == TW_BY_BOX && tile.stores)
#if TW_HAS_CP_ASYNC
    if (false TW_EACH_RING(TW_GATHERS)) tw_copies_wait();
#endif
#if TW_HAS_TMA
    if ((false TW_EACH_TILE(TW_SENDS)) && tw_lane() == 0) tw_box_stores_wait(0);
#endif
#if TW_TENSOR_COLUMNS
    tw_close_tensor_memory();
#endif
}

/* Opens the definition of a kernel, whose body sees `const tw_args *args`. */
#define TW_KERNEL(name) \
    TW_DEVICE void name##_crews(const tw_args *args); \
    TW_ENTRY_POINT(name) { \
        tw_open_block(args); \
        name##_crews(args); \
        tw_close_block(); \
    } \
    TW_DEVICE void name##_crews(const tw_args *args)

#endif
