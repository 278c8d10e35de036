/* The barriers that count threads: a block's named ones, and the cluster's. */
#include "sim/machine.h"

enum { ALL_LIVE_THREADS = 0 };

static bool open_if_full(tw_meeting *barrier, int live) {
    if (!barrier->arrived || barrier->arrived < (barrier->expected ? barrier->expected : live)) return false;
    barrier->arrived = 0;
    for (tw_thread *thread = barrier->waiters; thread; thread = thread->next_waiter) tw_acquire(thread, barrier->clock);
    tw_wake(&barrier->waiters);
    return true;
}

static void arrive(tw_thread *self, tw_meeting *barrier, int live, bool waits) {
    if (!barrier->clock) barrier->clock = tw_clock_create(self->machine);
    tw_release(self, barrier->clock);
    barrier->arrived++;
    if (open_if_full(barrier, live)) {
        if (waits) tw_acquire(self, barrier->clock);
    } else if (waits) {
        self->awaited_meeting = barrier;
        tw_sleep(self, &barrier->waiters);
        self->awaited_meeting = NULL;
    }
}

static void converge(tw_thread *lanes, int count) { (void)lanes, (void)count; }

void tw_sim_named_barrier(int number, int threads, int waits) {
    tw_thread *self = TW_CALLER();
    tw_machine *machine = self->machine;
    TW_INSIST(number >= 0 && number < TW_SIM_NAMED_BARRIERS, self, "barrier %d; a block has %d", number,
              TW_SIM_NAMED_BARRIERS);
    TW_INSIST(threads >= 0 && threads % machine->wave_size == 0, self,
              "a barrier for %d threads, which is not a whole number of waves", threads);
    tw_wave_meet(self, "a barrier, for the rest of its wave", converge, NULL);

    tw_meeting *barrier = &self->block->named[number];
    TW_INSIST(!barrier->arrived || barrier->expected == threads, self,
              "this thread counts %d threads at barrier %d, and those before it counted %d", threads, number,
              barrier->expected);
    barrier->name = "a barrier of the block";
    barrier->expected = threads;
    /* The hardware counts waves, so the first live lane stands in for those that are gone. */
    if (threads != ALL_LIVE_THREADS && self->lane == __builtin_ctzll(self->wave->live))
        barrier->arrived += machine->wave_size - __builtin_popcountll(self->wave->live);
    arrive(self, barrier, self->block->live, waits);
}

void tw_sim_cluster_sync(void) {
    tw_thread *self = TW_CALLER();
    tw_wave_meet(self, "a barrier, for the rest of its wave", converge, NULL);
    arrive(self, &self->machine->cluster_barrier, self->machine->live, true);
}

void tw_barriers_settle(tw_block *block) {
    for (int i = 0; i < TW_SIM_NAMED_BARRIERS; i++) open_if_full(&block->named[i], block->live);
    open_if_full(&block->machine->cluster_barrier, block->machine->live);
}
