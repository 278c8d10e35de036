/* Adding up the parts of a tile whose depth was split between the blocks of one cluster. Each math wave's share of the
 * tile has an *owner* among them. The other blocks send their sums to its shared memory, and it alone stores the share.
 *
 * The sums land in the ring's stages, so the load waves stay out of those between two tiles. */
#ifndef TW_TILE_JOIN_H
#define TW_TILE_JOIN_H

#include "tile/combine.h"
#include "tile/ring.h"
#include "tile/sweep.h"

#if TW_HAS_CLUSTERS
/* One for each math wave. It tells an owner that the sums have landed, and the others that they may send theirs. */
TW_DEVICE tw_shared tw_join_barrier(const tw_ring *ring, int wave) { return tw_ring_turn(ring, 1 + wave); }

/* Every thread calls it, between tw_ring_open and tw_block_open. */
TW_DEVICE void tw_join_open(const tw_ring *ring) {
    const int waves = ring->shape.math_waves;
    if (tw_thread() < waves) tw_barrier_init(tw_join_barrier(ring, tw_thread()), TW_WAVE_ARRIVALS);
    if (tw_thread() == waves) tw_barrier_init(tw_ring_turn(ring, 0), waves * TW_WAVE_ARRIVALS);
    tw_cluster_sync();
}

/* For the load waves, before each tile: returns when the stages hold no more sums. */
TW_DEVICE void tw_join_await_stages(tw_ring *ring) {
    tw_barrier_wait(tw_ring_turn(ring, 0), ring->turn_phase ^ 1);
    ring->turn_phase ^= 1;
}

/* True in the wave that now holds the whole sums. The stages become [owned wave][sender][vector][lane] of 16 bytes. */
TW_DEVICE bool tw_join(tw_product product, tw_accumulator *acc, tw_ring *ring, tw_work work, tw_divisor32 parts) {
    const int width = 16 / (int)sizeof(tw_sum), vectors = tw_sum_count(product) / width, pitch = 16 * TW_WAVE_SIZE;
    const int senders = work.parts - 1;
    const int waves = tw_product_waves(product), owner = acc->wave * work.parts / waves;
    const int owned_before = acc->wave - tw_quotient(owner * waves + senders, parts);
    const tw_shared inbox = ring->base + ring->shape.offset + owned_before * senders * vectors * pitch + 16 * tw_lane();
    const tw_shared barrier = tw_join_barrier(ring, acc->wave);
    const bool is_owner = work.part == owner;
    tw_sum_vector vector;

    if (is_owner && tw_lane() == 0) tw_barrier_expect(barrier, senders * vectors * pitch);
    tw_product_sync(product); /* no wave still multiplies from the stages */
    if (is_owner) tw_wave_arrive_in_cluster(barrier, work.parts);
    tw_barrier_wait(barrier, ring->turn_phase);
    ring->turn_phase ^= 1;

    if (is_owner) {
        TW_NO_UNROLL
        for (int sender = 0; sender < senders; sender++) {
            TW_UNROLL
            for (int v = 0; v < vectors; v++) {
                vector.bytes = tw_read_shared(inbox + (sender * vectors + v) * pitch, 16);
                TW_UNROLL
                for (int i = 0; i < width; i++) acc->sum[v * width + i] += vector.sum[i];
            }
        }
        tw_fence_engines();
    } else {
        const tw_shared to = tw_address_in(owner, inbox + (work.part - (work.part > owner)) * vectors * pitch);
        TW_UNROLL
        for (int v = 0; v < vectors; v++) {
            TW_UNROLL
            for (int i = 0; i < width; i++) vector.sum[i] = acc->sum[v * width + i];
            tw_send_shared(to + v * pitch, vector.bytes, tw_address_in(owner, barrier));
        }
    }
    tw_wave_arrive(tw_ring_turn(ring, 0));
    return is_owner;
}
#else /* no clusters, so no tiling joins */
TW_DEVICE void tw_join_open(const tw_ring *ring) {}
TW_DEVICE void tw_join_await_stages(tw_ring *ring) {}
TW_DEVICE bool tw_join(tw_product product, tw_accumulator *acc, tw_ring *ring, tw_work work, tw_divisor32 parts) {
    return false;
}
#endif

#endif
