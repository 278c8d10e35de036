/* A ring of shared-memory stages that load waves fill and math waves drain. It owns all their synchronisation.
 *
 *     load waves:  acquire, tw_load..., publish        math waves:  wait, tw_multiply..., release
 *
 * Each thread keeps its own cursor, and both roles step through the same stages in the same order. */
#ifndef TW_TILE_RING_H
#define TW_TILE_RING_H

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

/* Up to here a block overlaps the kernel before it; from here on it may touch global memory. */
TW_DEVICE void tw_block_start(void) {
#if TW_HAS_COPY_ENGINE
    tw_fence_engines();
    if (TW_CLUSTER > 1) tw_cluster_sync();
#endif
#ifdef TW_SYNC_COUNTER
    const tw_bytes zero = {{0, 0, 0, 0}};
    if (tw_thread() == 0) tw_write_shared(tw_shared_base() + TW_SYNC_COUNTER, zero, 4);
#endif
    if (TW_CLUSTER == 1) tw_block_sync();
    tw_await_predecessor();
    tw_admit_successor();
}

/* ---- Roles. Where registers can move, the load waves hand theirs to the math waves. ---- */

#if TW_HAS_COPY_ENGINE
/* The one thread that drives the copy engine. Whole waves call it. */
TW_DEVICE bool tw_is_elected(void) { return tw_wave() == 0 && tw_elect(); }
#endif

/* False for the threads that have nothing to load. */
TW_DEVICE bool tw_become_loader(const tw_ring *ring) {
#if TW_HAS_COPY_ENGINE
#ifdef TW_LOAD_REGISTERS
    TW_SHRINK_REGISTERS(TW_LOAD_REGISTERS);
#endif
    if (ring->shape.load_threads == 1) return tw_is_elected();
#endif
    return TW_IN_LOCKSTEP || tw_thread() < ring->shape.load_threads;
}

TW_DEVICE void tw_become_multiplier(void) {
#ifdef TW_MATH_REGISTERS
    TW_GROW_REGISTERS(TW_MATH_REGISTERS);
#endif
}

#if TW_IN_LOCKSTEP
#include "tile/ring_lockstep.h"
#else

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
    int slot = tw_thread();
    if (slot < shape.stages) {
        tw_barrier_init(tw_ring_full(&ring, slot), shape.load_threads);
        tw_barrier_init(tw_ring_empty(&ring, slot), shape.math_waves * (shape.is_shared ? TW_CLUSTER : 1));
    }
    if (shape.crews > 1 && slot < shape.crews) tw_barrier_init(tw_ring_turn(&ring, slot), shape.math_waves);
    return ring;
}

/* ---- Load waves ---- */

TW_DEVICE void tw_ring_acquire(tw_ring *ring) { tw_barrier_wait(tw_ring_empty(ring, ring->slot), ring->phase ^ 1); }

/* The math waves get the stage once all that was loaded into it has landed. */
TW_DEVICE void tw_ring_publish(tw_ring *ring) {
    if (ring->shape.load_threads > 1) tw_barrier_track_copies(tw_ring_full(ring, ring->slot));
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
#if TW_HAS_COPY_ENGINE
    if (ring->shape.load_threads > 1) tw_fence_engines();
#endif
    tw_ring_advance(ring);
    return stage;
}

/* May precede the statement that reads a stage. It pays only in lockstep. */
#define TW_FOR_STAGE(shape, stage)

/* Gives back the oldest stage that this wave holds. */
TW_DEVICE void tw_ring_release(tw_ring *ring) {
    tw_shared empty = tw_ring_empty(ring, ring->held);
    if (++ring->held == (tw_u32)ring->shape.stages) ring->held = 0;
    tw_wave_sync();
#if TW_HAS_COPY_ENGINE
    if (ring->shape.is_shared && tw_lane() < TW_CLUSTER) tw_barrier_arrive_at(empty, tw_lane());
#endif
    if (!ring->shape.is_shared && tw_lane() == 0) tw_barrier_arrive(empty);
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
    if (ring->shape.crews == 1) return;
    tw_wave_sync();
    if (tw_lane() == 0) tw_barrier_arrive(tw_ring_turn(ring, crew ^ 1));
}

#endif
#endif
