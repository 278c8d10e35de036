/* Asynchronous operations, which move their data as late as the rules allow, and the simplest of them: cp.async. */
#include "sim/machine.h"

#include <stdlib.h>
#include <string.h>

void *tw_async_start(tw_thread *thread, tw_queue *queue, size_t bytes, tw_access_kind kind,
                     void (*complete)(tw_async *operation)) {
    tw_async *operation = calloc(1, bytes);
    if (!operation) tw_machine_stop(thread->machine, tw_fail(TW_OUT_OF_MEMORY, "no memory to simulate in"));
    *(queue->first ? &queue->last->next : &queue->first) = operation;
    queue->last = operation;
    operation->complete = complete;
    operation->batch = queue->commits;
    operation->snapshot = tw_snapshot_take(thread);
    operation->actor = tw_actor_now(thread, kind);
    operation->actor.clock = operation->snapshot->clock;
    operation->actor.fenced = operation->snapshot->clock + thread->machine->clock_length;
    thread->clock[thread->id]++;
    return operation;
}

static void remove_first(tw_queue *queue) {
    tw_async *operation = queue->first;
    queue->first = operation->next;
    tw_snapshot_drop(operation->snapshot);
    free(operation);
}

static void complete_first(tw_queue *queue) {
    queue->first->complete(queue->first);
    remove_first(queue);
}

void tw_queue_wait(tw_queue *queue, int pending) {
    while (queue->first && queue->first->batch < queue->commits - pending) complete_first(queue);
}

void tw_queue_finish(tw_queue *queue) {
    while (queue->first) complete_first(queue);
}

void tw_queue_discard(tw_queue *queue) {
    while (queue->first) remove_first(queue);
}

/* Completes a queue up to its first deferred arrival at the barrier, if it has one. */
static void complete_through_arrival(tw_queue *queue, const tw_barrier *barrier) {
    int count = 1;
    const tw_async *operation = queue->first;
    for (; operation && operation->barrier != barrier; operation = operation->next) count++;
    for (int i = operation ? count : 0; i > 0; i--) complete_first(queue);
}

/* A commit may come from another block. */
static void advance_phase(tw_barrier *barrier) {
    tw_machine *machine = barrier->block->machine;
    int phase = barrier->phase, threads = machine->block_threads, first = tw_machine_random(machine, threads);
    for (int i = 0; i < threads && barrier->deferred_arrivals && barrier->phase == phase; i++)
        complete_through_arrival(&barrier->block->threads[(first + i) % threads].copies, barrier);
    for (int i = 0; i < machine->thread_count && barrier->deferred_arrivals && barrier->phase == phase; i++)
        complete_through_arrival(&machine->threads[(first + i) % machine->thread_count].tensor_queue, barrier);
    while (barrier->inbound.first && barrier->phase == phase) complete_first(&barrier->inbound);
}

bool tw_async_advance(tw_machine *machine) {
    tw_barrier *awaited = NULL, *other = NULL;
    int candidates = 0;
    for (int rank = 0; rank < machine->block_count; rank++) {
        for (tw_barrier *barrier = machine->blocks[rank].barriers; barrier; barrier = barrier->next) {
            if (!barrier->inbound.first && !barrier->deferred_arrivals) continue;
            if (!barrier->waiters) other = barrier;
            if (barrier->waiters && tw_machine_random(machine, ++candidates) == 0) awaited = barrier;
        }
    }
    if (awaited || other) advance_phase(awaited ? awaited : other);
    return awaited || other;
}

/* ---- cp.async ---- */

typedef struct copy {
    tw_async operation;
    uint32_t to, bytes;
    const void *from; /* NULL for zeros */
} copy;

static void complete_copy(tw_async *operation) {
    const copy *self = (const copy *)operation;
    char *to = tw_shared_access(operation->actor.thread->block, self->to, self->bytes, &operation->actor);
    memset(to, 0, self->bytes);
    if (self->from) memcpy(to, self->from, self->bytes);
}

void tw_sim_copy(uint32_t to, const void *from, uint32_t bytes, int is_valid) {
    tw_thread *self = TW_CALLER();
    TW_INSIST(bytes == 4 || bytes == 8 || bytes == 16, self, "a copy of %u bytes; it takes 4, 8 or 16", bytes);
    copy *started = tw_async_start(self, &self->copies, sizeof *started, TW_COPY_WRITE, complete_copy);
    *started = (copy){started->operation, to, bytes, is_valid ? from : NULL};
    if (self->machine->job->banks) tw_banks_note_lane(self, to, bytes, true);
    if (!is_valid) return;
    tw_check_global(&started->operation.actor, from, bytes, false);
    TW_INSIST((uintptr_t)from % bytes == 0, self, "misaligned: a copy of %u bytes from %p", bytes, from);
}

void tw_sim_copies_wait(int pending) {
    tw_queue *copies = &TW_CALLER()->copies;
    int count = 0;
    for (const tw_async *operation = copies->first; operation; operation = operation->next) count++;
    for (; copies->first && count > pending; count--) complete_first(copies);
}

static void complete_arrival(tw_async *operation) {
    operation->barrier->deferred_arrivals--;
    tw_publish(operation->actor.thread, operation->barrier->gathered);
    tw_barrier_signal(operation->barrier, &operation->actor, 1, 0);
}

void tw_sim_arrive_after_copies(uint32_t address) {
    tw_thread *self = TW_CALLER();
    tw_barrier *barrier = tw_barrier_find(self, self->block, address);
    tw_async *arrival = tw_async_start(self, &self->copies, sizeof *arrival, TW_BARRIER_USE, complete_arrival);
    arrival->barrier = barrier;
    barrier->deferred_arrivals++;
}

/* ---- Bulk stores ---- */

typedef struct bulk_store {
    tw_async operation;
    float *to;
    uint32_t from, bytes;
    bool adds;
} bulk_store;

static void complete_bulk_store(tw_async *operation) {
    const bulk_store *self = (const bulk_store *)operation;
    float *to = self->to, chunk[TW_SIM_CHUNK / sizeof(float)];
    for (uint32_t at = self->from; at < self->from + self->bytes; at += sizeof chunk, to += TW_COUNT(chunk)) {
        memcpy(chunk, tw_shared_access(operation->actor.thread->block, at, sizeof chunk, &operation->actor),
               sizeof chunk);
        for (int i = 0; i < TW_COUNT(chunk) && self->adds; i++) chunk[i] += to[i];
        memcpy(to, chunk, sizeof chunk);
    }
}

void tw_sim_bulk_store(void *to, uint32_t from, uint32_t bytes, int adds) {
    tw_thread *self = TW_CALLER();
    TW_INSIST(((uintptr_t)to | bytes) % TW_SIM_CHUNK == 0, self, "misaligned: a bulk store of %u bytes to %p", bytes,
              to);
    bulk_store *started = tw_async_start(self, &self->stores, sizeof *started, TW_TMA_READ, complete_bulk_store);
    *started = (bulk_store){started->operation, to, from, bytes, adds};
    tw_check_global(&started->operation.actor, to, bytes, true);
}
