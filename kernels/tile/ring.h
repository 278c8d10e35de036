/* Rings of stages in shared memory. They own all synchronisation between crews. On every leg a crew does the same:
 *
 *     stage = tw_enter(&cursor);    waits until the leg before has left the next stage
 *     ...                           loads it, or multiplies from it
 *     tw_leave(&cursor);            passes on the oldest stage that it holds
 *
 * Each wave keeps its own cursor, and all step through the same stages in the same order. */
#ifndef TW_TILE_RING_H
#define TW_TILE_RING_H

#include "tile/crew.h"
#include "tile/layout.h"

#if TW_TENSOR_COLUMNS
#include "tile/tensor_memory.h"
#endif

typedef struct {
    tw_ring ring;
    int leg;
    bool loads;   /* the crew is the ring's loader */
    bool is_idle; /* and the stage needs only one of its waves, which this is not */
    bool issues;  /* the crew does */
    tw_shared base;
    tw_u32 slot, phase; /* of the next stage to enter; or, for a wave that holds one at a time, of that */
    tw_u32 held;        /* the oldest slot that it has not left */
    tw_u32 waits;       /* where the loader's waves take turns, the stages before this one's next */
} tw_cursor;

TW_DEVICE tw_cursor tw_cursor_on(tw_ring ring, tw_crew crew, int leg) {
    TW_DEMAND(ring.crews[leg] >> crew.id & 1, this_crew_is_not_on_that_leg_of_the_ring);
    const bool loads = leg == 0 && crew.id == ring.loader;
    const tw_u32 wave = loads && ring.load_waves < crew.waves ? (tw_u32)(tw_wave() - crew.first_wave) % crew.waves : 0;
    const tw_u32 from_last = crew.waves - 1 - wave;
    const tw_u32 waits = !loads || !ring.load_turns ? wave : from_last < (tw_u32)ring.load_turns ? from_last : ~0u;
    /* The shuffle keeps the base in a register; the compiler would rather work it out again at every step. */
    const tw_shared base = TW_HAS_MBARRIER && ring.legs == 2 ? tw_shuffle(tw_shared_base(), 0) : tw_shared_base();
    const tw_cursor cursor = {ring, leg, loads, waits != 0, crew.issues, base, 0, 0, 0, waits};
    return cursor;
}

/* For the first leg, and for the crew's later one. The whole wave calls them. */
TW_DEVICE tw_cursor tw_producer(tw_ring ring, tw_crew crew) { return tw_cursor_on(ring, crew, 0); }

TW_DEVICE tw_cursor tw_consumer(tw_ring ring, tw_crew crew) {
    if (ring.crews[1] >> crew.id & 1) return tw_cursor_on(ring, crew, 1);
    return ring.crews[2] >> crew.id & 1 ? tw_cursor_on(ring, crew, 2) : tw_cursor_on(ring, crew, 3);
}

TW_DEVICE tw_shared tw_stage_at(const tw_cursor *cursor) {
    return cursor->base + cursor->ring.offset + cursor->slot * cursor->ring.stage_bytes;
}

TW_DEVICE void tw_advance(tw_cursor *cursor) {
    if (++cursor->slot == (tw_u32)cursor->ring.stages) cursor->slot = 0, cursor->phase ^= 1;
}

#if TW_IN_LOCKSTEP
#include "tile/ring_lockstep.h"
#else

/* Only the consumer of a ring of two legs may hold several stages. */
TW_DEVICE bool tw_holds_one(const tw_cursor *cursor) { return cursor->leg == 0 || cursor->ring.legs > 2; }

/* The number of the oldest stage that the wave holds. */
TW_DEVICE int tw_slot(const tw_cursor *cursor) { return tw_holds_one(cursor) ? cursor->slot : cursor->held; }

/* Its phase ends when that leg has left the slot. */
TW_DEVICE tw_shared tw_leg_barrier(tw_ring ring, tw_shared base, int leg, tw_u32 slot) {
    return base + ring.barriers + TW_BARRIER_BYTES * (leg * ring.stages + slot);
}

/* With cp.async, each thread that gathers arrives twice: for its asynchronous copies, and for its own writes. */
TW_DEVICE bool tw_threads_arrive(tw_ring ring) { return TW_HAS_CP_ASYNC && ring.gathers; }

TW_DEVICE void tw_open_ring(tw_ring ring) {
    TW_UNROLL
    for (int leg = 0; leg < TW_MOST_LEGS; leg++) {
        int arrivals = ring.waves[leg] * TW_WAVE_ARRIVALS;
        if (leg == 0 && tw_threads_arrive(ring)) arrivals += ring.load_waves * (2 * TW_WAVE_SIZE - TW_WAVE_ARRIVALS);
        if (leg == ring.legs - 1 && ring.is_multicast) arrivals *= TW_CLUSTER;
        if (ring.paired_legs >> leg & 1) arrivals *= 2;
        TW_UNROLL
        for (int slot = 0; slot < ring.stages && leg < ring.legs; slot++)
            tw_barrier_init(tw_leg_barrier(ring, tw_shared_base(), leg, slot), arrivals);
    }
}

/* A barrier alone does not order threads' reads before the TMA load that overwrites the stage. The last leg fences
 * them, unless it lacks the registers for the wait, as on a longer way, or the time, as between mma.syncs. */
TW_DEVICE bool tw_loader_fences(tw_ring ring) { return ring.legs > 2 || !TW_HAS_WGMMA; }

TW_DEVICE tw_shared tw_enter(tw_cursor *cursor) {
    const tw_ring ring = cursor->ring;
    const tw_shared stage = tw_stage_at(cursor);
    const int before = (cursor->leg + ring.legs - 1) % ring.legs;
    if (cursor->is_idle) return stage;
    tw_barrier_wait(tw_leg_barrier(ring, cursor->base, before, cursor->slot), cursor->phase ^ (cursor->leg == 0));
#if TW_TENSOR_COLUMNS
    tw_tensor_fence_after();
#endif
    if (cursor->leg > 0 && ring.gathers) tw_fence_async();
    if (cursor->loads && ring.is_touched && tw_loader_fences(ring)) tw_fence_async();
    if (!tw_holds_one(cursor)) tw_advance(cursor);
    return stage;
}

#if TW_TENSOR_COLUMNS
/* An issuer's arrival is a commit. In a pair only the leader's multiplies: it tells both blocks, and it is told by both
 * blocks' crews; but their loads it counts by the byte. False if the wave has yet to arrive in the ordinary way. */
TW_DEVICE bool tw_leave_tensor_memory(const tw_cursor *cursor, tw_shared barrier, bool is_multicast) {
    if (cursor->issues) {
        if (!tw_elect()) return true;
        TW_UNROLL
        for (int i = 0; i < TW_WAVE_ARRIVALS; i++)
            tw_tensor_commit(barrier, TW_PAIRED || is_multicast ? (1 << TW_CLUSTER) - 1 : 0);
        return true;
    }
    tw_tensor_fence_before();
    if (!(cursor->ring.paired_legs >> cursor->leg & 1)) return !tw_leads_pair();
    tw_wave_sync();
    if (tw_lane() < TW_WAVE_ARRIVALS) tw_barrier_arrive_at(barrier, 0);
    return true;
}
#endif

/* One wave takes 400 clocks to wait for a stage, place two boxes and start them, and a small tile's step takes fewer.
 * So the waves of a loader that only drives TMA may take the stages in turn. */
TW_DEVICE void tw_pass_stage(tw_cursor *cursor) {
    tw_advance(cursor);
    if (!cursor->loads || !cursor->ring.load_turns) return;
    cursor->waits = (cursor->is_idle ? cursor->waits : cursor->ring.load_turns) - 1;
    cursor->is_idle = cursor->waits != 0;
}

/* Such a loader asks before it enters a stage. If that is another wave's, it has now passed it. */
TW_DEVICE bool tw_sits_out(tw_cursor *cursor) {
    if (!cursor->ring.load_turns || !cursor->is_idle) return false;
    tw_pass_stage(cursor);
    return true;
}

TW_DEVICE void tw_leave(tw_cursor *cursor) {
    const tw_ring ring = cursor->ring;
    const bool holds_one = tw_holds_one(cursor), is_multicast = ring.is_multicast && cursor->leg == ring.legs - 1;
    const tw_shared barrier = tw_leg_barrier(ring, cursor->base, cursor->leg, tw_slot(cursor));
    if (cursor->is_idle) return;
    if (holds_one) tw_pass_stage(cursor);
    if (!holds_one && ++cursor->held == (tw_u32)ring.stages) cursor->held = 0;
    if (!holds_one && ring.is_touched && !tw_loader_fences(ring)) tw_fence_async();
#if TW_TENSOR_COLUMNS
    if (tw_leave_tensor_memory(cursor, barrier, is_multicast)) return;
#endif
#if TW_HAS_CP_ASYNC
    if (cursor->loads && tw_threads_arrive(ring)) {
        tw_barrier_arrive_after_copies(barrier);
        tw_barrier_arrive(barrier);
        return;
    }
#endif
#if TW_HAS_CLUSTERS
    if (is_multicast) tw_wave_arrive_in_cluster(barrier, TW_CLUSTER);
#endif
    if (!is_multicast) tw_wave_arrive(barrier);
}

/* Steps over stages that are another copy's. The wave holds none. A phase's parity is ambiguous two laps ahead, so
 * copies that skip a whole lap take turns. */
TW_DEVICE void tw_skip(tw_cursor *cursor, int stages) {
    const tw_u32 ahead = cursor->slot + stages;
    cursor->held = cursor->slot = ahead % cursor->ring.stages;
    cursor->phase ^= ahead / cursor->ring.stages & 1;
}

/* For a crew that both loads and multiplies: stands in for the producer's enter and leave where it loads nothing. */
TW_DEVICE void tw_pass(tw_cursor *cursor) {}

/* Waits until a later crew has left the stage that this wave left last. */
TW_DEVICE void tw_await_crew(const tw_cursor *cursor, tw_crew later) {
    const tw_u32 slot = (cursor->slot ? cursor->slot : cursor->ring.stages) - 1;
    tw_barrier_wait(tw_leg_barrier(cursor->ring, cursor->base, tw_consumer(cursor->ring, later).leg, slot),
                    cursor->phase ^ (cursor->slot == 0));
}

/* The loader's last call. It keeps the block alive while others in its cluster still signal its barriers. */
TW_DEVICE void tw_close(tw_cursor *cursor) {
    for (int i = 0; (TW_PAIRED || cursor->ring.is_multicast) && i < cursor->ring.stages; i++, tw_pass_stage(cursor))
        tw_enter(cursor);
}

/* May precede the statement that reads a stage. It pays only in lockstep. */
#define TW_FOR_STAGE(ring, stage)

#endif
#endif
