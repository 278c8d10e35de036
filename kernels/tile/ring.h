/* A ring of shared-memory stages that load waves fill and math waves drain. It owns all their synchronisation.
 *
 *     load waves:  acquire, tw_load..., publish        math waves:  wait, tw_multiply..., release
 *
 * Each thread keeps its own cursor, and both roles step through the same stages in the same order. */
#ifndef TW_TILE_RING_H
#define TW_TILE_RING_H

#include "tile/block.h"
#include "tile/window.h"

typedef struct {
    tw_ring_shape shape;
    tw_shared base;
    tw_u32 slot, phase; /* of the next stage to fill, or to wait for */
    tw_u32 held;        /* the oldest slot that this math wave has not released */
    tw_u32 turn_phase;
} tw_ring;

TW_DEVICE tw_shared tw_ring_stage(const tw_ring *ring) {
    return ring->base + ring->shape.offset + ring->slot * ring->shape.stage_bytes;
}

TW_DEVICE void tw_ring_advance(tw_ring *ring) {
    if (++ring->slot == (tw_u32)ring->shape.stages) ring->slot = 0, ring->phase ^= 1;
}

/* ---- Roles. Where registers can move, the load waves hand theirs to the math waves. ---- */

#if TW_HAS_TMA
/* The one thread that drives the copy engine. Whole waves call it. */
TW_DEVICE bool tw_is_elected(void) { return tw_wave() == 0 && tw_elect(); }
#endif

/* False for the threads that have nothing to load. */
TW_DEVICE bool tw_become_loader(const tw_ring *ring) {
#if TW_HAS_SETMAXNREG && defined(TW_LOAD_REGISTERS)
    TW_SHRINK_REGISTERS(TW_LOAD_REGISTERS);
#endif
#if TW_HAS_TMA
    if (ring->shape.load_threads == 1) return tw_is_elected();
#endif
    return TW_IN_LOCKSTEP || tw_thread() < ring->shape.load_threads;
}

TW_DEVICE void tw_become_multiplier(void) {
#if TW_HAS_SETMAXNREG && defined(TW_MATH_REGISTERS)
    TW_GROW_REGISTERS(TW_MATH_REGISTERS);
#endif
}

/* ---- Leading. The other teams wait, `lead` steps from a tile's end, while the first has the matrix unit to itself.
 * Its epilogue then overlaps their last steps, and theirs its first steps of the next tile. ---- */

enum { TW_LEAD_BARRIER = 15 };

/* Unless epilogues are long, only the last tile needs it, having no multiplies after it. The leader may not end two
 * tiles before the others have seen the first, which a tile that fills the ring ensures. */
TW_DEVICE bool tw_ring_has_leader(const tw_ring *ring, bool is_last, int steps) {
    return ring->shape.always_leads ? steps >= ring->shape.stages : is_last;
}

TW_DEVICE void tw_ring_await_leader(const tw_ring *ring) {
#if TW_HAS_NAMED_BARRIERS
    if (ring->shape.lead) tw_group_sync(TW_LEAD_BARRIER, ring->shape.math_waves * TW_WAVE_SIZE);
#endif
}

TW_DEVICE void tw_ring_end_lead(const tw_ring *ring) {
#if TW_HAS_NAMED_BARRIERS
    if (ring->shape.lead) tw_group_arrive(TW_LEAD_BARRIER, ring->shape.math_waves * TW_WAVE_SIZE);
#endif
}

#if TW_IN_LOCKSTEP
#include "tile/ring_lockstep.h"
#else

/* One lane arrives at a barrier for its wave. compute-sanitizer's racecheck does not see that this orders the other
 * lanes' accesses too, so for it they can all be made to arrive. */
#ifdef TW_RACECHECK
enum { TW_WAVE_ARRIVALS = TW_WAVE_SIZE };
#else
enum { TW_WAVE_ARRIVALS = 1 };
#endif

TW_DEVICE void tw_wave_arrive(tw_shared barrier) {
    tw_wave_sync();
    if (tw_lane() < TW_WAVE_ARRIVALS) tw_barrier_arrive(barrier);
}

#if TW_HAS_CLUSTERS
enum { TW_MOST_CLUSTER_BLOCKS = 8 };

/* At that barrier in each of the cluster's `blocks`. */
TW_DEVICE void tw_wave_arrive_in_cluster(tw_shared barrier, int blocks) {
    tw_wave_sync();
    TW_UNROLL
    for (int first = 0; first < TW_MOST_CLUSTER_BLOCKS * TW_WAVE_ARRIVALS; first += TW_WAVE_SIZE) {
        const int arrival = first + tw_lane();
        if (arrival < blocks * TW_WAVE_ARRIVALS) tw_barrier_arrive_at(barrier, arrival / TW_WAVE_ARRIVALS);
    }
}
#endif

/* The barriers: `full` and `empty` for each stage, then `turn` for each crew. */
TW_DEVICE tw_shared tw_ring_full(const tw_ring *ring, tw_u32 slot) {
    return ring->base + ring->shape.barriers + 8 * slot;
}
TW_DEVICE tw_shared tw_ring_empty(const tw_ring *ring, tw_u32 slot) {
    return tw_ring_full(ring, ring->shape.stages + slot);
}
TW_DEVICE tw_shared tw_ring_turn(const tw_ring *ring, int crew) {
    return tw_ring_empty(ring, ring->shape.stages + crew);
}

/* Every thread opens each ring, then calls tw_block_start. */
TW_DEVICE tw_ring tw_ring_open(tw_ring_shape shape) {
    /* The shuffle keeps the base in a register; the compiler would rather work it out again at every step. */
    tw_ring ring = {shape, tw_shuffle(tw_shared_base(), 0), 0, 0, 0, 0};
    const int slot = tw_thread(), readers = shape.math_waves * TW_WAVE_ARRIVALS;
    if (slot < shape.stages) {
        tw_barrier_init(tw_ring_full(&ring, slot), shape.load_threads == 1 ? 1 : 2 * shape.load_threads);
        tw_barrier_init(tw_ring_empty(&ring, slot), readers * (shape.is_shared ? TW_CLUSTER : 1));
    }
    if (shape.crews > 1 && slot < shape.crews) tw_barrier_init(tw_ring_turn(&ring, slot), readers);
    return ring;
}

/* ---- Load waves ---- */

TW_DEVICE void tw_ring_acquire(tw_ring *ring) { tw_barrier_wait(tw_ring_empty(ring, ring->slot), ring->phase ^ 1); }

/* The math waves get the stage once all that was loaded into it has landed. Threads that gather arrive twice: for their
 * asynchronous copies, and for their own writes. */
TW_DEVICE void tw_ring_publish(tw_ring *ring) {
    if (ring->shape.load_threads > 1) tw_barrier_arrive_after_copies(tw_ring_full(ring, ring->slot));
    tw_barrier_arrive(tw_ring_full(ring, ring->slot));
    tw_ring_advance(ring);
}

/* For waves that both load and multiply: stands in for acquire and publish in a step that loads nothing. */
TW_DEVICE void tw_ring_pass(tw_ring *ring) {}

/* Keeps the block alive while others still signal its barriers, and the thread while its copies fly. */
TW_DEVICE void tw_ring_close(tw_ring *ring) {
    if (ring->shape.load_threads > 1) tw_copies_wait();
    if (!ring->shape.is_shared) return;
    for (int i = 0; i < ring->shape.stages; i++, tw_ring_advance(ring)) tw_ring_acquire(ring);
}

/* ---- Math waves ---- */

TW_DEVICE tw_shared tw_ring_wait(tw_ring *ring) {
    tw_shared stage = tw_ring_stage(ring);
    tw_barrier_wait(tw_ring_full(ring, ring->slot), ring->phase);
#if TW_HAS_ASYNC_PROXY
    if (ring->shape.load_threads > 1) tw_fence_engines();
#endif
    tw_ring_advance(ring);
    return stage;
}

/* May precede the statement that reads a stage. It pays only in lockstep. */
#define TW_FOR_STAGE(shape, stage)

/* Gives back the oldest stage that this wave holds. A barrier alone does not order threads' reads before the TMA load
 * that overwrites the stage, since TMA writes through another proxy. wgmma reads through the same one as TMA. */
TW_DEVICE void tw_ring_release(tw_ring *ring) {
    tw_shared empty = tw_ring_empty(ring, ring->held);
    if (++ring->held == (tw_u32)ring->shape.stages) ring->held = 0;
#if TW_HAS_TMA
    if (ring->shape.fences_reads) tw_fence_engines();
#endif
#if TW_HAS_CLUSTERS
    if (ring->shape.is_shared) tw_wave_arrive_in_cluster(empty, TW_CLUSTER);
#endif
    if (!ring->shape.is_shared) tw_wave_arrive(empty);
}

/* ---- Crews. Two take alternate tiles, so that one's epilogue hides behind the other's multiplies (ping-pong). ---- */

/* Steps over the other crew's stages. The wave holds none. */
TW_DEVICE void tw_ring_skip(tw_ring *ring, int stages) {
    tw_u32 ahead = ring->slot + stages;
    ring->held = ring->slot = ahead % ring->shape.stages;
    ring->phase ^= ahead / ring->shape.stages & 1;
}

/* A phase's parity is ambiguous two laps ahead, so a crew waits for stages only in its turn. Crew 0 has the first. */
TW_DEVICE void tw_ring_take_turn(tw_ring *ring, int crew) {
    if (ring->shape.crews == 1) return;
    tw_barrier_wait(tw_ring_turn(ring, crew), ring->turn_phase ^ (crew == 0));
    ring->turn_phase ^= 1;
}

TW_DEVICE void tw_ring_pass_turn(tw_ring *ring, int crew) {
    if (ring->shape.crews > 1) tw_wave_arrive(tw_ring_turn(ring, crew ^ 1));
}

#endif
#endif
