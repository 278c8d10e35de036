/* A ring whose stages pass through more hands than two. Each role does one *leg*: it takes a stage once the leg before
 * has passed it on, and the last leg passes it back to the first.
 * Straight after the ring, the host reserves a barrier for each stage of each leg past the second.
 *
 * Every thread keeps its own cursor, and advances it over every stage, whether it works on that stage or not. */
#ifndef TW_TILE_RELAY_H
#define TW_TILE_RELAY_H

#include "tile/ring.h"

enum { TW_MOST_LEGS = 4 };

typedef struct {
    int legs;
    int waves[TW_MOST_LEGS]; /* that pass each stage on from each leg */
} tw_relay_shape;

/* Leg 0 loads, and its barriers are the ring's `full` ones, so tw_load serves it. */
TW_DEVICE tw_shared tw_relay_barrier(const tw_ring *ring, int leg, tw_u32 slot) {
    return tw_ring_full(ring, leg * ring->shape.stages + slot);
}

/* Every thread opens it, then calls tw_block_start. */
TW_DEVICE tw_ring tw_relay_open(tw_ring_shape shape, tw_relay_shape relay) {
    tw_ring ring = {shape, tw_shared_base(), 0, 0, 0, 0};
    TW_UNROLL
    for (int leg = 0; leg < TW_MOST_LEGS; leg++)
        if (leg < relay.legs && tw_thread() < shape.stages)
            tw_barrier_init(tw_relay_barrier(&ring, leg, tw_thread()), relay.waves[leg] * TW_WAVE_ARRIVALS);
    return ring;
}

TW_DEVICE tw_shared tw_relay_take(const tw_ring *ring, tw_relay_shape relay, int leg) {
    int before = (leg + relay.legs - 1) % relay.legs;
    tw_barrier_wait(tw_relay_barrier(ring, before, ring->slot), ring->phase ^ (leg == 0));
    if (leg == 0) tw_fence_engines(); /* between the other legs' reads and writes, and the TMA loads that follow */
    return tw_ring_stage(ring);
}

/* The whole wave calls it. It moves the cursor to the next stage. */
TW_DEVICE void tw_relay_pass(tw_ring *ring, int leg) {
    tw_wave_arrive(tw_relay_barrier(ring, leg, ring->slot));
    tw_ring_advance(ring);
}

/* Waits until a later leg has passed on the stage that this wave passed last. */
TW_DEVICE void tw_relay_await(const tw_ring *ring, int leg) {
    tw_u32 slot = (ring->slot ? ring->slot : ring->shape.stages) - 1;
    tw_barrier_wait(tw_relay_barrier(ring, leg, slot), ring->phase ^ (ring->slot == 0));
}

#endif
