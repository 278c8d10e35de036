/* Crews: the roles of a block's waves, and the barriers between the waves of one. */
#ifndef TW_TILE_CREW_H
#define TW_TILE_CREW_H

#include "tile/view.h"

/* One lane arrives at a barrier for its wave. compute-sanitizer's racecheck does not see that this orders the other
 * lanes' accesses too, so for it they can all be made to arrive. */
#ifdef TW_RACECHECK
enum { TW_WAVE_ARRIVALS = TW_WAVE_SIZE };
#else
enum { TW_WAVE_ARRIVALS = 1 };
#endif

enum { TW_BARRIER_BYTES = 8 };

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

/* Shows this thread's accesses of shared memory to TMA and wgmma, which reach it through another proxy. */
TW_DEVICE void tw_fence_async(void) {
#if TW_HAS_ASYNC_PROXY
    tw_proxy_fence();
#endif
}

TW_DEVICE bool tw_is_among(tw_crew crew, int waves) { return (tw_u32)(tw_wave() - crew.first_wave) < (tw_u32)waves; }

/* False in the spare waves. */
TW_DEVICE bool tw_move_registers(tw_crew crew) {
#if TW_HAS_SETMAXNREG
#define TW_MOVE_REGISTERS(count) \
    if (crew.registers == count && crew.gains_registers) TW_GROW_REGISTERS(count); \
    if (crew.registers == count && !crew.gains_registers) TW_SHRINK_REGISTERS(count);
    TW_EACH_REGISTER_COUNT(TW_MOVE_REGISTERS)
#endif
    return !crew.spare_waves || tw_is_among(crew, crew.waves * crew.copies);
}

/* True in the crew's waves, which then have the crew's registers. Every wave asks until it has found its crew. It is a
 * macro since ptxas grants the registers only to code that no path reaches without them. */
#define tw_become(crew) \
    (tw_is_among(crew, crew.waves * crew.copies + crew.spare_waves + crew.issuer_waves) && tw_move_registers(crew))

/* Which copy of the crew this wave is in. The whole wave calls it. */
TW_DEVICE int tw_copy(tw_crew crew) {
    return crew.copies == 1 ? 0 : (int)((tw_u32)(tw_wave() - crew.first_wave) / crew.waves);
}

/* Of one copy. */
TW_DEVICE int tw_crew_threads(tw_crew crew) { return crew.waves * TW_WAVE_SIZE; }

TW_DEVICE int tw_crew_thread(tw_crew crew) {
    return (int)((tw_u32)(tw_thread() - crew.first_wave * TW_WAVE_SIZE) % tw_crew_threads(crew));
}

/* A barrier for one copy of the crew. */
TW_DEVICE void tw_crew_sync(tw_crew crew) {
    if (tw_crew_threads(crew) == TW_THREADS) {
        tw_block_sync();
    } else if (crew.waves == 1) {
        tw_wave_sync();
    } else {
#if TW_HAS_NAMED_BARRIERS
        tw_group_sync(crew.barrier + tw_copy(crew), tw_crew_threads(crew));
#else
        TW_DEMAND(crew.barrier >= 0, tw_crew_sync_needs_a_kernel_that_is_not_in_lockstep);
        tw_counted_sync(tw_shared_base() + crew.barrier + 4 * tw_copy(crew), crew.waves);
#endif
    }
}

/* ---- Turns. Copies that take them run a stretch of code one after the other, the first copy first. One's multiplies
 * then hide the others' arithmetic and stores (ping-pong). ---- */

typedef struct {
    tw_shared own, next;
    tw_u32 phase;
} tw_turn;

TW_DEVICE tw_turn tw_first_turn(tw_crew crew) {
    const int copy = tw_copy(crew), next = copy + 1 < crew.copies ? copy + 1 : 0;
    const tw_shared turns = tw_shared_base() + crew.turns;
    const tw_turn turn = {turns + TW_BARRIER_BYTES * copy, turns + TW_BARRIER_BYTES * next, copy == 0};
    return turn;
}

TW_DEVICE void tw_take_turn(tw_crew crew, tw_turn *turn) {
    if (crew.copies == 1) return;
    TW_DEMAND(crew.turns >= 0, tw_take_turn_needs_a_crew_that_takes_turns);
    tw_barrier_wait(turn->own, turn->phase);
    turn->phase ^= 1;
}

TW_DEVICE void tw_pass_turn(tw_crew crew, const tw_turn *turn) {
    if (crew.copies > 1) tw_wave_arrive(turn->next);
}

#endif
