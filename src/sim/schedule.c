/* Runs a grid, cluster by cluster in a seeded order. A wave runs until all its lanes wait, and so gets as far ahead of
 * the others as the kernel lets it. Asynchronous work completes only when nothing else can run. */
#include "core/integer.h"
#include "sim/machine.h"

#include <string.h>

enum {
    POISON = 0xff, /* NaN in every float type but fp8 FNUZ, and -1 as an integer */
    MOST_THREADS = 1024,
    MOST_FRUITLESS_POLLS = 10000,
    REGISTER_FILE = 64 << 10,
};

_Thread_local tw_thread *tw_running_thread;

int tw_machine_random(tw_machine *machine, int bound) {
    machine->random = machine->random * 6364136223846793005U + 1442695040888963407U;
    return (int)((machine->random >> 32) * (uint64_t)bound >> 32);
}

void tw_machine_stop(tw_machine *machine, tw_status status) {
    machine->status = status;
    tw_fiber_leave(&tw_running_thread->fiber, &machine->host);
}

void *tw_cluster_allocate(tw_machine *machine, size_t bytes) {
    void *memory = tw_arena_allocate(&machine->cluster_arena, bytes);
    if (!memory) tw_machine_stop(machine, machine->cluster_arena.status);
    return memory;
}

/* ---- Who runs next ---- */

void tw_wake(tw_thread **list) {
    for (tw_thread *thread = *list; thread; thread = thread->next_waiter)
        thread->wave->runnable |= (uint64_t)1 << thread->lane;
    *list = NULL;
}

static tw_wave *any_runnable_wave(tw_machine *machine) {
    int first = tw_machine_random(machine, machine->wave_count);
    machine->lanes_descend = tw_machine_random(machine, 2);
    for (int i = 0; i < machine->wave_count; i++) {
        tw_wave *wave = &machine->waves[(first + i) % machine->wave_count];
        if (wave->runnable) return wave;
    }
    return NULL;
}

static bool resume_pollers(tw_machine *machine) {
    for (const tw_thread *thread = machine->pollers; thread; thread = thread->next_waiter) {
        if (thread->polls > MOST_FRUITLESS_POLLS) continue;
        tw_wake(&machine->pollers);
        return true;
    }
    return false;
}

static tw_thread *next_thread(tw_machine *machine, tw_wave *wave) {
    while (!wave || !wave->runnable) {
        wave = any_runnable_wave(machine);
        if (!wave && !tw_async_advance(machine) && !resume_pollers(machine)) tw_fault_deadlock(machine);
    }
    int lane = machine->lanes_descend ? 63 - __builtin_clzll(wave->runnable) : __builtin_ctzll(wave->runnable);
    wave->runnable &= ~((uint64_t)1 << lane);
    return &wave->lanes[lane];
}

void tw_sleep(tw_thread *self, tw_thread **list) {
    self->next_waiter = *list;
    *list = self;
    tw_thread *next = next_thread(self->machine, self->wave);
    if (next == self) return;
    tw_running_thread = next;
    tw_fiber_switch(&self->fiber, &next->fiber);
}

void tw_sim_poll(const void *pointer, uint64_t value) {
    tw_thread *self = TW_CALLER();
    self->polls = pointer == self->polled && value == self->polled_value ? self->polls + 1 : 0;
    self->polled = pointer;
    self->polled_value = value;
    if (self->polls) tw_sleep(self, &self->machine->pollers);
}

/* ---- A thread's life ---- */

static void require_drained(tw_queue *queue, const tw_block *block, const char *what) {
    if (!queue->first) return;
    tw_actor actor = queue->first->actor;
    tw_queue_finish(queue); /* a race with it says more than this fault does */
    tw_fault(actor.thread, actor.site, "block %lld exits while this %s is in flight", (long long)block->index, what);
}

static void retire_block(tw_block *block) {
    for (tw_barrier *barrier = block->barriers; barrier; barrier = barrier->next)
        require_drained(&barrier->inbound, block, "TMA load");
    for (int i = 0; i < block->machine->block_threads; i++) {
        tw_thread *thread = &block->threads[i];
        tw_queue_finish(&thread->copies);
        require_drained(&thread->stores, block, "TMA store");
        require_drained(&thread->tensor_queue, block, "multiply or commit");
    }
    tw_require_tensor_memory_freed(block);
}

static void run_thread(void) {
    tw_thread *self = tw_running_thread;
    tw_machine *machine = self->machine;
    machine->job->kernel->entry(machine->job->dispatch->arguments);

    const tw_async *multiply = self->wave->multiplies.first;
    if (multiply) tw_fault(self, multiply->actor.site, "the thread exits while this multiply is in flight");
    self->has_exited = true;
    self->wave->live &= ~((uint64_t)1 << self->lane);
    if (self->block->live == 1) retire_block(self->block);
    self->block->live--;
    if (--machine->live == 0) {
        tw_banks_count_logs(machine);
        tw_machine_stop(machine, TW_OK);
    }
    tw_wave_settle(self->wave);
    tw_barriers_settle(self->block);
    tw_running_thread = next_thread(machine, self->wave);
    tw_fiber_leave(&self->fiber, &tw_running_thread->fiber);
}

/* ---- A cluster's life ---- */

static void start_wave(tw_block *block, tw_wave *wave, int first_index) {
    tw_machine *machine = block->machine;
    wave->lanes = &block->threads[first_index];
    wave->lane_count = (int)tw_min(machine->wave_size, machine->block_threads - first_index);
    wave->live = wave->runnable = UINT64_MAX >> (64 - wave->lane_count);
    wave->registers = (int)tw_min(REGISTER_FILE / machine->block_threads, 255) / 8 * 8;
    for (int lane = 0; lane < wave->lane_count; lane++) {
        tw_thread *thread = &wave->lanes[lane];
        int id = (int)(thread - machine->threads);
        *thread = (tw_thread){
            .machine = machine, .block = block, .wave = wave, .id = id, .index = first_index + lane, .lane = lane};
        thread->follows_predecessor = !machine->job->dispatch->launch->overlaps_predecessor;
        thread->clock = TW_NEW(&machine->cluster_arena, tw_time, machine->clock_length);
        if (thread->clock) thread->clock[id] = 1;
        tw_fiber_prepare(&thread->fiber, &machine->stacks, id, run_thread);
    }
}

static tw_status start_cluster(tw_machine *machine, int64_t cluster) {
    tw_arena *arena = &machine->cluster_arena;
    machine->blocks = TW_NEW(arena, tw_block, machine->block_count);
    machine->waves = TW_NEW(arena, tw_wave, machine->wave_count);
    machine->threads = TW_NEW(arena, tw_thread, machine->thread_count);
    machine->scratch_clock = TW_NEW(arena, tw_time, machine->clock_length);
    machine->fenced = TW_NEW(arena, tw_time, machine->clock_length);
    machine->predecessor_awaited = TW_NEW(arena, tw_time, machine->clock_length);
    machine->cluster_barrier = (tw_meeting){.name = "the cluster's barrier"};
    machine->live = machine->thread_count;
    machine->tensor_operands = NULL;
    TW_TRY(arena->status);

    tw_wave *wave = machine->waves;
    for (int rank = 0; rank < machine->block_count; rank++) {
        tw_block *block = &machine->blocks[rank];
        *block = (tw_block){
            .machine = machine,
            .index = cluster * machine->block_count + rank,
            .rank = rank,
            .threads = &machine->threads[(ptrdiff_t)rank * machine->block_threads],
            .live = machine->block_threads,
            .shared = tw_arena_allocate(arena, (size_t)machine->shared_bytes + 1),
            .histories = tw_histories_create(machine),
            .register_pool = {.name = "registers that no wave has given up"},
        };
        for (int first = 0; first < machine->block_threads; first += machine->wave_size)
            start_wave(block, wave++, first);
        TW_TRY(arena->status);
        memset(block->shared, POISON, (size_t)machine->shared_bytes);
    }
    return TW_OK;
}

static void clear_cluster(tw_machine *machine) {
    for (int i = 0; machine->threads && i < machine->thread_count; i++) {
        tw_queue_discard(&machine->threads[i].copies);
        tw_queue_discard(&machine->threads[i].stores);
        tw_queue_discard(&machine->threads[i].tensor_queue);
        tw_snapshot_drop(machine->threads[i].snapshot);
    }
    for (int i = 0; machine->waves && i < machine->wave_count; i++) tw_queue_discard(&machine->waves[i].multiplies);
    for (int i = 0; machine->blocks && i < machine->block_count; i++)
        for (tw_barrier *barrier = machine->blocks[i].barriers; barrier; barrier = barrier->next)
            tw_queue_discard(&barrier->inbound);
    tw_arena_free(&machine->cluster_arena);
    machine->cluster_arena = (tw_arena){0};
}

static tw_status run_cluster(tw_machine *machine, int64_t cluster) {
    machine->status = start_cluster(machine, cluster);
    if (machine->status == TW_OK) {
        tw_running_thread = next_thread(machine, NULL);
        tw_fiber_switch(&machine->host, &tw_running_thread->fiber);
        tw_running_thread = NULL;
    }
    clear_cluster(machine);
    return machine->status;
}

/* ---- A launch ---- */

static tw_status check_launch(const tw_target *target, const tw_launch *launch) {
    int most_blocks = tw_has(target, TW_HAS_CLUSTERS) ? TW_MOST_CLUSTER_BLOCKS : 1;
    if (launch->threads < 1 || launch->threads > MOST_THREADS)
        return tw_fail(TW_DEVICE_ERROR, "%s has %d threads a block; %s allows 1 to %d", launch->name, launch->threads,
                       target->name, MOST_THREADS);
    if (launch->shared_bytes > target->shared_bytes)
        return tw_fail(TW_DEVICE_ERROR, "%s needs %d bytes of shared memory; %s has %d", launch->name,
                       launch->shared_bytes, target->name, target->shared_bytes);
    if (launch->cluster < 1 || launch->cluster > most_blocks)
        return tw_fail(TW_DEVICE_ERROR, "%s has clusters of %d blocks; %s allows 1 to %d", launch->name,
                       launch->cluster, target->name, most_blocks);
    return TW_OK;
}

/* Forwards or backwards from a seeded cluster, so that no block can count on another having started. */
static tw_status run_grid(tw_machine *machine) {
    int64_t clusters = machine->job->dispatch->blocks / machine->block_count;
    int64_t first = tw_machine_random(machine, (int)tw_min(clusters, INT32_MAX));
    int64_t step = tw_machine_random(machine, 2) ? 1 : clusters - 1;
    for (int64_t i = 0, cluster = first; i < clusters; i++, cluster = (cluster + step) % clusters)
        TW_TRY(run_cluster(machine, cluster));
    return TW_OK;
}

tw_status tw_sim_run(const tw_sim_job *job) {
    const tw_launch *launch = job->dispatch->launch;
    TW_TRY(check_launch(job->target, launch));
    tw_machine machine = {
        .job = job,
        .random = (job->seed + 1) * 0x9e3779b97f4a7c15U,
        .wave_size = job->target->wave_size,
        .block_threads = launch->threads,
        .shared_bytes = launch->shared_bytes,
        .block_count = launch->cluster,
        .wave_count = launch->cluster * (int)tw_ceil_div(launch->threads, job->target->wave_size),
        .thread_count = launch->cluster * launch->threads,
        .clock_length = (int)tw_round_up((int64_t)launch->cluster * launch->threads, TW_SIM_LANES),
    };
    TW_TRY(tw_stacks_create(machine.thread_count, &machine.stacks));
    tw_status status = run_grid(&machine);
    tw_stacks_destroy(&machine.stacks);
    tw_arena_free(&machine.arena);
    return status;
}

tw_sim_place tw_sim_locate(void) {
    const tw_thread *self = tw_running_thread;
    return (tw_sim_place){self->index, (int)self->block->index, (int)self->machine->job->dispatch->blocks};
}

void tw_sim_trap(const void *return_address, const char *reason) {
    tw_thread *self = tw_thread_at(return_address);
    tw_fault(self, self->site, "%s", reason);
}

void tw_sim_connect(const tw_sim_kernel *kernel) {
#define ROW(result, name, parameters) tw_sim_##name,
    static const tw_sim_calls calls = {TW_SIM_CALLS(ROW)};
    kernel->attach(&calls);
}
