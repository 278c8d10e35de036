/* Adding up the parts of a tile whose depth was split between the blocks of one cluster. Each math wave's share of the
 * tile has an *owner* among them. The other blocks send their sums to its shared memory, and it alone stores the share.
 * That path moves only about 18 bytes a clock, so it pays most on small tiles.
 *
 * The sums land in the ring's stages, so the load waves stay out of those between two tiles. */
#ifndef TW_TILE_CLUSTER_SPLIT_K_H
#define TW_TILE_CLUSTER_SPLIT_K_H

#include "tile/lines.h"
#include "tile/ring.h"
#include "tile/schedule.h"

/* The first barrier says that the stages hold no more sums. Then each math wave has one, which tells an owner that the
 * sums have landed, and the others that they may send theirs. */
TW_DEVICE tw_shared tw_stages_barrier(void) { return tw_shared_base() + TILING.barriers; }
TW_DEVICE tw_shared tw_parts_barrier(int wave) { return tw_stages_barrier() + TW_BARRIER_BYTES * (1 + wave); }

TW_DEVICE void tw_open_cluster_split(int waves) {
    if (tw_thread() == 0) {
        TW_UNROLL
        for (int wave = 0; wave < waves; wave++) tw_barrier_init(tw_parts_barrier(wave), TW_WAVE_ARRIVALS);
        tw_barrier_init(tw_stages_barrier(), waves * TW_WAVE_ARRIVALS);
    }
    tw_cluster_sync();
}

/* True in the wave that now holds the whole sums. The stages become [owned wave][sender][vector][lane] of 16 bytes. */
TW_DEVICE bool tw_add_cluster_parts(tw_sums sums, tw_values *values, const tw_cursor *ring, tw_work work,
                                    tw_divisor32 parts) {
    const int width = 16 / (int)sizeof(tw_sum), vectors = tw_value_count(sums) / width, pitch = 16 * TW_WAVE_SIZE;
    const int senders = work.parts - 1;
    const int waves = sums.crew.waves, owner = values->wave * work.parts / waves;
    const int owned_before = values->wave - tw_quotient(owner * waves + senders, parts);
    const tw_shared inbox = ring->base + ring->ring.offset + owned_before * senders * vectors * pitch + 16 * tw_lane();
    const tw_shared barrier = tw_parts_barrier(values->wave);
    const bool is_owner = work.part == owner;
    tw_sum_vector vector;

    if (is_owner && tw_lane() == 0) tw_barrier_expect(barrier, senders * vectors * pitch);
    tw_crew_sync(sums.crew); /* no wave still multiplies from the stages */
    if (is_owner) tw_wave_arrive_in_cluster(barrier, work.parts);
    tw_barrier_wait(barrier, work.round & 1);

    if (is_owner) {
        TW_NO_UNROLL
        for (int sender = 0; sender < senders; sender++) {
            TW_UNROLL
            for (int v = 0; v < vectors; v++) {
                vector.bytes = tw_read_shared(inbox + (sender * vectors + v) * pitch, 16);
                TW_UNROLL
                for (int i = 0; i < width; i++) values->at[v * width + i] += vector.sum[i];
            }
        }
        tw_fence_async();
    } else {
        const tw_shared to = tw_address_in(owner, inbox + (work.part - (work.part > owner)) * vectors * pitch);
        TW_UNROLL
        for (int v = 0; v < vectors; v++) {
            TW_UNROLL
            for (int i = 0; i < width; i++) vector.sum[i] = values->at[v * width + i];
            tw_send_shared(to + v * pitch, vector.bytes, tw_address_in(owner, barrier));
        }
    }
    tw_wave_arrive(tw_stages_barrier());
    return is_owner;
}

#endif
