/* Bounds and alignment of shared and global accesses. */
#include "sim/machine.h"

void *tw_shared_access(tw_block *block, uint32_t address, uint32_t bytes, const tw_actor *actor) {
    int64_t offset = (int64_t)(int32_t)address - TW_SIM_SHARED_BASE;
    if (offset < 0 || offset + bytes > block->machine->shared_bytes)
        tw_fault(actor->thread, actor->site, "out of range: %u bytes at shared byte %lld, and the block has %d", bytes,
                 (long long)offset, block->machine->shared_bytes);
    if (address & (bytes - 1))
        tw_fault(actor->thread, actor->site, "misaligned: %u bytes at shared byte %lld", bytes, (long long)offset);
    if (!block->live)
        tw_fault(actor->thread, actor->site, "block %lld has exited, and its shared memory is gone",
                 (long long)block->index);
    tw_record_access(block, (uint32_t)offset, bytes, actor);
    return block->shared + offset;
}

void *tw_sim_shared(uint32_t address, uint32_t bytes, int writes) {
    tw_thread *self = TW_CALLER();
    tw_actor actor = tw_actor_now(self, writes ? TW_WRITE : TW_READ);
    if (self->machine->job->banks) tw_banks_note_lane(self, address, bytes, writes);
    return tw_shared_access(self->block, address, bytes, &actor);
}

void tw_sim_await_predecessor(void) {
    tw_thread *self = TW_CALLER();
    self->follows_predecessor = true;
    tw_publish(self, self->machine->predecessor_awaited);
}

/* A thread need not wait for the previous launch itself, if a barrier tells it that another has. */
static void require_predecessor_over(const tw_actor *actor) {
    tw_thread *thread = actor->thread;
    const tw_time *awaited = thread->machine->predecessor_awaited;
    for (int i = 0; i < thread->machine->thread_count; i++)
        if (awaited[i] && awaited[i] <= actor->clock[i]) thread->follows_predecessor = true;
    if (!thread->follows_predecessor)
        tw_fault(thread, actor->site,
                 "race: a global access before tw_await_predecessor, in a launch that starts early");
}

static uintptr_t distance(const tw_region *region, uintptr_t address) {
    if (address < region->begin) return region->begin - address;
    return address < region->end ? 0 : address - region->end + 1;
}

void tw_check_global(const tw_actor *actor, const void *pointer, size_t bytes, bool writes) {
    const tw_dispatch *dispatch = actor->thread->machine->job->dispatch;
    const tw_region *regions = dispatch->regions, *end = regions + dispatch->region_count, *nearest = NULL;
    uintptr_t address = (uintptr_t)pointer;
    if (!actor->thread->follows_predecessor && (writes || !dispatch->launch->reads_early))
        require_predecessor_over(actor);
    for (const tw_region *region = regions; region < end; region++)
        if (address >= region->begin && address < region->end && bytes <= region->end - address &&
            (region->is_writable || !writes))
            return;

    for (const tw_region *region = regions; region < end; region++)
        if (region->begin < region->end && (!nearest || distance(region, address) < distance(nearest, address)))
            nearest = region;
    const char *verb = writes ? "write" : "read";
    if (!nearest) tw_fault(actor->thread, actor->site, "out of range: a %s at %p, with no buffers", verb, pointer);
    tw_fault(actor->thread, actor->site, "out of range: a %s of %zu bytes at byte %lld of %s, which has %zu%s", verb,
             bytes, (long long)(address - nearest->begin), nearest->name, (size_t)(nearest->end - nearest->begin),
             writes && !nearest->is_writable ? " and is read-only" : "");
}

void tw_sim_global(const void *pointer, uint32_t bytes, int writes) {
    tw_thread *self = TW_CALLER();
    tw_actor actor = tw_actor_now(self, TW_READ);
    tw_check_global(&actor, pointer, bytes, writes);
    TW_INSIST((uintptr_t)pointer % bytes == 0, self, "misaligned: %u bytes at global address %p", bytes, pointer);
}
