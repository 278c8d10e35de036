/* The load waves of a product whose ring is in lockstep. They keep several steps in flight, from one tile into the
 * next, so memory has that many steps' time to answer:
 *
 *     load waves:   read 0, 1; write 0 | read 2, write 1 | read 3, write 2 |
 *     math waves:                      | multiply 0      | multiply 1      | multiply 2 */
#ifndef TW_TILE_FEED_RING_H
#define TW_TILE_FEED_RING_H

#include "tile/feed.h"
#include "tile/schedule.h"

enum { TW_MOST_AHEAD = 3, TW_AHEAD_CHUNKS = 18 }; /* steps in flight, and a lane's registers for them, in fours */

TW_DEVICE void tw_aim_feeds(const tw_args *args, tw_feed a, tw_feed b, tw_work work, tw_aim *aims) {
    tw_aim_feed(args, a, work.origin.batch, work.origin.row, &aims[0]);
    tw_aim_feed(args, b, work.origin.batch, work.origin.column, &aims[1]);
}

TW_DEVICE void tw_fill_stage(tw_cursor *ring, tw_feed a, tw_feed b, const tw_cargo *cargo) {
    const tw_shared stage = tw_enter(ring);
    tw_write_cargo(a, &cargo[0], stage);
    tw_write_cargo(b, &cargo[1], stage);
    tw_leave(ring);
}

/* Registers have no index, so the loop is unrolled over the sets of cargo. The reads that a tile's last lap does not
 * want are issued all the same: a wait can only name how many newer reads it leaves, so every path has as many. */
TW_DEVICE void tw_feed_through_registers(const tw_args *args, tw_cursor *ring, tw_crew crew, tw_feed a, tw_feed b) {
    const int chunks = (tw_layout_bytes(a.tile.layout) + tw_layout_bytes(b.tile.layout)) / TW_CHUNK / a.threads;
    const int ahead = TW_MOST_AHEAD * chunks <= TW_AHEAD_CHUNKS ? TW_MOST_AHEAD : 2, depth = a.tile.layout.columns;
    tw_cargo cargo[TW_MOST_AHEAD][2];
    int loaded = 0; /* sets of the lap before */
    TW_EACH_WORK(args, crew, work) {
        tw_aim aims[2];
        tw_aim_feeds(args, a, b, work, aims);
        int step = work.first_step;
        TW_NO_UNROLL
        do { /* if it could be skipped, ROCm 6 would copy the cargo at each tile, and so wait for it */
            TW_UNROLL
            for (int set = 0; set < ahead; set++) {
                const bool is_wanted = step + set < work.end_step;
                tw_read_cargo(args, a, &aims[0], (tw_index)(step + set) * depth, is_wanted, &cargo[set][0]);
                tw_read_cargo(args, b, &aims[1], (tw_index)(step + set) * depth, is_wanted, &cargo[set][1]);
                const int oldest = (set + 1) % ahead;
                if (oldest == 0 || oldest < loaded) tw_fill_stage(ring, a, b, cargo[oldest]);
            }
            loaded = work.end_step - step;
        } while ((step += ahead) < work.end_step);
    }
    TW_UNROLL
    for (int set = 1; set < ahead; set++)
        if (set < loaded) tw_fill_stage(ring, a, b, cargo[set]);
}

#if TW_HAS_DIRECT_LOADS
/* Here the stages themselves hold what is in flight: all but the math waves' own. A barrier announces the oldest. */
TW_DEVICE void tw_feed_directly(const tw_args *args, tw_cursor *ring, tw_crew crew, tw_feed a, tw_feed b) {
    const int lag = ring->ring.stages - 2, pieces = tw_pieces(a.tile, a.threads) + tw_pieces(b.tile, b.threads);
    int unannounced = 0;
    a.is_direct = b.is_direct = true;
    TW_EACH_WORK(args, crew, work) {
        tw_aim aims[2];
        tw_aim_feeds(args, a, b, work, aims);
        TW_EACH_STEP(work, step) {
            tw_load_directly(args, a, &aims[0], (tw_index)step * a.tile.layout.columns, tw_stage_at(ring));
            tw_load_directly(args, b, &aims[1], (tw_index)step * b.tile.layout.columns, tw_stage_at(ring));
            tw_flip(ring);
            tw_await_buffer_copies(lag * pieces);
            if (unannounced == lag) tw_stage_sync();
            if (unannounced < lag) unannounced++;
        }
    }
    tw_await_buffer_copies(0);
    TW_NO_UNROLL
    for (; unannounced > 0; unannounced--) tw_stage_sync();
}
#endif

/* All that the ring's loader does, for tiles that it can feed. */
TW_DEVICE void tw_feed_ring(const tw_args *args, tw_ring ring, tw_crew crew, tw_tile a, tw_tile b) {
    tw_cursor cursor = tw_producer(ring, crew);
    tw_follow_predecessor();
#if TW_HAS_DIRECT_LOADS
    if (ring.stages > 2 && tw_can_load_directly(a) && tw_can_load_directly(b)) {
        tw_feed_directly(args, &cursor, crew, tw_feed_of(a, crew), tw_feed_of(b, crew));
        return;
    }
#endif
    tw_feed_through_registers(args, &cursor, crew, tw_feed_of(a, crew), tw_feed_of(b, crew));
    tw_close(&cursor);
}

#endif
