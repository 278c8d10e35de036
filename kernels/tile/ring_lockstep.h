/* The steps of ring.h where the only barrier is the whole block's. There are two stages, and publish and wait are the
 * same barrier: past it, the math waves have stage i, and have left stage i - 1 for the load waves to fill. So a math
 * wave holds one stage, until its next wait, and each role must take every step. Stores are a wave's own affair.
 *
 *     load waves:   fill 0 | fill 1     | fill 0     |
 *     math waves:          | multiply 0 | multiply 1 | multiply 0
 *
 * Waves that do both fill stage i + 1 and then multiply stage i, so their one barrier a step is at acquire. With a
 * single stage the roles take turns, and release meets the next acquire at a second barrier. */
#ifndef TW_TILE_RING_LOCKSTEP_H
#define TW_TILE_RING_LOCKSTEP_H

TW_DEVICE bool tw_ring_has_roles(const tw_ring *ring) { return ring->shape.load_threads < TW_THREADS; }

TW_DEVICE tw_ring tw_ring_open(tw_ring_shape shape) {
    tw_ring ring = {shape, tw_shared_base(), 0, 0, 0, 0};
    return ring;
}

TW_DEVICE void tw_ring_acquire(tw_ring *ring) {
    if (!tw_ring_has_roles(ring) || (ring->shape.stages == 1 && ring->held)) tw_stage_sync();
    ring->held = true;
}

TW_DEVICE void tw_ring_pass(tw_ring *ring) { tw_ring_acquire(ring); }

TW_DEVICE void tw_ring_publish(tw_ring *ring) {
    tw_schedule_reads_first();
    if (tw_ring_has_roles(ring)) tw_stage_sync();
    tw_ring_advance(ring);
}

TW_DEVICE tw_shared tw_ring_wait(tw_ring *ring) {
    tw_shared stage = tw_ring_stage(ring);
    if (tw_ring_has_roles(ring)) tw_stage_sync();
    tw_ring_advance(ring);
    return stage;
}

/* Compiles the next statement once for each stage, and runs the copy for `stage`, in which that is a constant. Each of
 * a lane's addresses in it is then a register that never changes, plus an offset in the instruction. */
#define TW_FOR_STAGE(shape, stage) \
    TW_UNROLL \
    for (tw_shared tw_first = tw_shared_base() + shape.offset, tw_due = stage != tw_first, tw_slot = 0, \
                   stage = tw_first; \
         tw_slot < (tw_u32)shape.stages; tw_slot++, stage += shape.stage_bytes) \
        if (tw_slot == tw_due)

TW_DEVICE void tw_ring_release(tw_ring *ring) {
    if (ring->shape.stages == 1) tw_stage_sync();
}

TW_DEVICE void tw_ring_close(tw_ring *ring) {
    if (ring->shape.stages == 1) tw_ring_acquire(ring);
}

/* There is one crew. */
TW_DEVICE void tw_ring_skip(tw_ring *ring, int stages) {}
TW_DEVICE void tw_ring_take_turn(tw_ring *ring, int crew) {}
TW_DEVICE void tw_ring_pass_turn(tw_ring *ring, int crew) {}

#endif
