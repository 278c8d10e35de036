/* The steps of ring.h with no barrier but the whole block's. There are two stages, and the producer's leave and the
 * consumer's enter are the same barrier: past it, the math waves have stage i, and have left stage i - 1 for the load
 * waves to fill. So a math wave holds one stage, until it next enters, and each crew must take every step.
 *
 *     load waves:   fill 0 | fill 1     | fill 0     |
 *     math waves:          | multiply 0 | multiply 1 | multiply 0
 *
 * Waves that do both fill stage i + 1 and then multiply stage i, so their one barrier a step is where they enter to
 * fill. With a single stage the crews take turns, and the consumer's leave meets the next enter at a second barrier.
 * Only feed_ring.h has a use for more than two. */
#ifndef TW_TILE_RING_LOCKSTEP_H
#define TW_TILE_RING_LOCKSTEP_H

TW_DEVICE bool tw_has_roles(tw_ring ring) { return ring.crews[0] != ring.crews[1]; }

/* tw_advance's comparison would make the slot a truth value, which the compiler keeps in a vector register. */
TW_DEVICE void tw_flip(tw_cursor *cursor) { cursor->slot = (cursor->slot + 1) % cursor->ring.stages; }

TW_DEVICE void tw_open_ring(tw_ring ring) {}

TW_DEVICE tw_shared tw_enter(tw_cursor *cursor) {
    const tw_shared stage = tw_stage_at(cursor);
    if (cursor->leg == 0) {
        if (!tw_has_roles(cursor->ring) || (cursor->ring.stages == 1 && cursor->held)) tw_stage_sync();
        cursor->held = true;
    } else {
        if (tw_has_roles(cursor->ring)) tw_stage_sync();
        tw_flip(cursor);
    }
    return stage;
}

TW_DEVICE void tw_leave(tw_cursor *cursor) {
    if (cursor->leg == 0) {
        tw_schedule_reads_first();
        if (tw_has_roles(cursor->ring)) tw_stage_sync();
        tw_flip(cursor);
    } else if (cursor->ring.stages == 1) {
        tw_stage_sync();
    }
}

TW_DEVICE void tw_skip(tw_cursor *cursor, int stages) {} /* no crew has copies */

TW_DEVICE bool tw_sits_out(tw_cursor *cursor) { return false; } /* and all the loader's waves take every stage */

TW_DEVICE void tw_pass(tw_cursor *cursor) { tw_enter(cursor); }

TW_DEVICE void tw_close(tw_cursor *cursor) {
    if (cursor->ring.stages == 1) tw_enter(cursor);
}

/* Compiles the next statement once for each stage, and runs the copy for `stage`, in which that is a constant. Each of
 * a lane's addresses in it is then a register that never changes, plus an offset in the instruction. */
#define TW_FOR_STAGE(ring, stage) \
    TW_UNROLL \
    for (tw_shared tw_first = tw_shared_base() + ring.offset, tw_due = (stage - tw_first) / ring.stage_bytes, \
                   tw_slot = 0, stage = tw_first; \
         tw_slot < (tw_u32)ring.stages; tw_slot++, stage += ring.stage_bytes) \
        if (tw_slot == tw_due)

#endif
