/* Finds races on shared memory with vector clocks. Two accesses to a byte race if one writes and no chain of barriers
 * leads from the end of one to the start of the other, whichever order this run happened to give them. */
#include "sim/machine.h"

#include <stdlib.h>
#include <string.h>

/* A chunk remembers this many accesses. Forgetting one can hide a race, but never invents one. */
enum { REMEMBERED = 4 };

typedef struct past_access {
    tw_time time;
    tw_site site;
    uint16_t thread;
    uint16_t bytes; /* a bit for each; none in a free entry */
    uint8_t kind;
} past_access;

struct tw_history {
    past_access accesses[REMEMBERED];
};

static const char *const access_names[] = {
    [TW_READ] = "read",
    [TW_BARRIER_USE] = "barrier operation",
    [TW_TMA_READ] = "TMA store's read",
    [TW_MATRIX_READ] = "multiply's read",
    [TW_WRITE] = "write",
    [TW_BARRIER_INIT] = "barrier initialisation",
    [TW_COPY_WRITE] = "asynchronous copy's write",
    [TW_TMA_WRITE] = "TMA load's write",
};

/* ---- Clocks ---- */

tw_time *tw_clock_create(tw_machine *machine) {
    return tw_cluster_allocate(machine, (size_t)machine->clock_length * sizeof(tw_time));
}

/* A fixed length, so that compilers vectorise it at -O2. */
TW_UNCHECKED static void merge_run(tw_time *restrict into, const tw_time *restrict from) {
    for (int i = 0; i < TW_SIM_LANES; i++) into[i] = from[i] > into[i] ? from[i] : into[i];
}

void tw_clock_merge(const tw_machine *machine, tw_time *into, const tw_time *from) {
    for (int i = 0; i < machine->clock_length; i += TW_SIM_LANES) merge_run(into + i, from + i);
}

tw_snapshot *tw_snapshot_take(tw_thread *thread) {
    if (!thread->snapshot) {
        size_t bytes = (size_t)thread->machine->clock_length * sizeof(tw_time);
        thread->snapshot = malloc(sizeof(tw_snapshot) + 2 * bytes);
        if (!thread->snapshot) tw_machine_stop(thread->machine, tw_fail(TW_OUT_OF_MEMORY, "no memory to simulate in"));
        thread->snapshot->references = 1;
        memcpy(thread->snapshot->clock, thread->clock, bytes);
        memcpy(thread->snapshot->clock + thread->machine->clock_length, thread->machine->fenced, bytes);
    }
    thread->snapshot->references++;
    return thread->snapshot;
}

void tw_snapshot_drop(tw_snapshot *snapshot) {
    if (snapshot && --snapshot->references == 0) free(snapshot);
}

static void outdate_snapshot(tw_thread *thread) {
    tw_snapshot_drop(thread->snapshot);
    thread->snapshot = NULL;
}

void tw_release(tw_thread *thread, tw_time *clock) {
    tw_clock_merge(thread->machine, clock, thread->clock);
    thread->clock[thread->id]++;
}

void tw_acquire(tw_thread *thread, const tw_time *clock) {
    tw_clock_merge(thread->machine, thread->clock, clock);
    outdate_snapshot(thread);
}

void tw_publish(tw_thread *author, tw_time *clock) { clock[author->id] = author->clock[author->id]++; }

void tw_publish_to_threads(tw_thread *author, tw_thread *threads, int count) {
    tw_time now = author->clock[author->id];
    for (int i = 0; i < count; i++) {
        threads[i].clock[author->id] = now;
        outdate_snapshot(&threads[i]);
    }
    author->clock[author->id]++;
}

void tw_sim_proxy_fence(void) {
    tw_thread *self = TW_CALLER();
    tw_release(self, self->machine->fenced);
    outdate_snapshot(self);
}

/* ---- Histories ---- */

struct tw_history *tw_histories_create(tw_machine *machine) {
    return TW_NEW(&machine->cluster_arena, struct tw_history, machine->shared_bytes / TW_SIM_CHUNK + 1);
}

static _Noreturn void report(const tw_block *block, uint32_t offset, const tw_actor *actor, const past_access *past,
                             const char *fault, const char *relation) {
    tw_machine *machine = block->machine;
    tw_text other = {.arena = &machine->arena};
    tw_print_thread(&other, &machine->threads[past->thread]);
    tw_print(&other, ", at ");
    tw_print_site(&other, machine->job->kernel, past->site);
    tw_fault(actor->thread, actor->site, "%s: this %s of shared byte %u of block %lld %s the %s by %s", fault,
             access_names[actor->kind], offset, (long long)block->index, relation, access_names[past->kind],
             tw_text_string(&other));
}

static bool is_write(int kind) { return kind >= TW_WRITE; }

static bool is_async_proxy(int kind) { return kind == TW_TMA_READ || kind == TW_MATRIX_READ || kind == TW_TMA_WRITE; }

/* TMA and wgmma reach shared memory through another proxy than threads do. Barriers alone do not order their accesses
 * after a thread's plain read or write: a proxy fence must lie between. */
static bool crosses_proxies(const past_access *past, const tw_actor *actor) {
    return is_async_proxy(actor->kind) && (past->kind == TW_READ || past->kind == TW_WRITE) &&
           past->time > actor->fenced[past->thread];
}

void tw_record_access(tw_block *block, uint32_t offset, uint32_t bytes, const tw_actor *actor) {
    past_access *accesses = block->histories[offset / TW_SIM_CHUNK].accesses, *vacancy = NULL;
    int id = actor->thread->id;
    past_access now = {actor->thread->clock[id], actor->site, (uint16_t)id,
                       (uint16_t)(((1U << bytes) - 1) << offset % TW_SIM_CHUNK), (uint8_t)actor->kind};

    for (past_access *past = accesses; past < accesses + REMEMBERED; past++) {
        if (past->bytes & now.bytes) {
            bool is_ordered = past->time <= (past->thread == id ? actor->started : actor->clock[past->thread]);
            bool conflicts = is_write(now.kind) || is_write(past->kind), lacks_fence = crosses_proxies(past, actor);
            if (conflicts && !is_ordered) report(block, offset, actor, past, "race", "is not ordered with");
            if (conflicts && lacks_fence)
                report(block, offset, actor, past, "missing fence", "has no proxy fence after");
            /* Whatever would race with a superseded access races with this one too. */
            if (is_write(now.kind) || (!conflicts && !lacks_fence && (is_ordered || past->thread == id)))
                past->bytes &= (uint16_t)~now.bytes;
        }
        if (past->bytes && past->thread == id && past->time == now.time && past->site == now.site &&
            past->kind == now.kind) {
            now.bytes |= past->bytes;
            past->bytes = 0;
        }
        if (!past->bytes) vacancy = past;
    }
    if (!vacancy) { /* forget a read, if there is one */
        int first = tw_machine_random(block->machine, REMEMBERED);
        for (int i = 0; i < REMEMBERED && (!vacancy || is_write(vacancy->kind)); i++)
            vacancy = &accesses[(first + i) % REMEMBERED];
    }
    *vacancy = now;
}
