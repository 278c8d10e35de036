/* Tensor memory: its allocation, the waves' reads and writes, and what must lie between two accesses to a column. */
#include "sim/tensor_memory.h"

#include <stdlib.h>
#include <string.h>

enum { QUARTER = 32, FEWEST_COLUMNS = 32, MOST_WORDS = 16, POISON = 0xff };

/* ---- Order ---- */

static const char *const use_names[] = {
    [TW_WAVE_READS] = "read",      [TW_ATOM_READS] = "multiply's read", [TW_WAVE_WRITES] = "write",
    [TW_ATOM_WRITES] = "multiply", [TW_COPY_WRITES] = "copy",           [TW_WAVE_FREES] = "freeing",
};

static bool is_by_wave(tw_tensor_use use) {
    return use == TW_WAVE_READS || use == TW_WAVE_WRITES || use == TW_WAVE_FREES;
}

/* One thread's multiplies into the same sums follow each other, and its copies. */
static bool is_pipelined(const tw_tensor_access *past, const tw_tensor_access *now) {
    return past->thread == now->thread &&
           ((past->use == TW_ATOM_WRITES && now->use == TW_ATOM_WRITES && past->sums == now->sums) ||
            (past->use == TW_COPY_WRITES && now->use == TW_ATOM_READS));
}

/* What is missing between the two, or NULL. */
static const char *fault_between(const tw_tensor_access *past, const tw_tensor_access *now) {
    const tw_thread *self = now->thread;
    if (is_pipelined(past, now)) return NULL;
    if (!past->is_over) return is_by_wave(past->use) ? "missing wait" : "before the commit";
    if (is_by_wave(past->use) && is_by_wave(now->use) && past->thread == self) return NULL;
    if (!past->is_released) return "missing fence before the handover";
    if (past->time > self->clock[past->thread->id]) return "race";
    return self->tensor_clock && past->time <= self->tensor_clock[past->thread->id]
               ? NULL
               : "missing fence after the handover";
}

static void require_order(const tw_block *block, const tw_tensor_access *past, const tw_tensor_access *now,
                          uint32_t lane, uint32_t column) {
    const char *fault = past ? fault_between(past, now) : NULL;
    if (!fault) return;
    tw_text other = {.arena = &block->machine->arena};
    tw_print_thread(&other, past->thread);
    tw_print(&other, ", at ");
    tw_print_site(&other, block->machine->job->kernel, past->site);
    tw_fault(now->thread, now->site,
             "%s: this %s of tensor memory, at lane %u and column %u of block %lld, is not ordered with the %s by %s",
             fault, use_names[now->use], lane, column, (long long)block->index, use_names[past->use],
             tw_text_string(&other));
}

tw_tensor_access *tw_tensor_access_start(tw_thread *thread, tw_tensor_use use) {
    tw_tensor_access *access = tw_cluster_allocate(thread->machine, sizeof *access);
    *access = (tw_tensor_access){.thread = thread, .site = thread->site, .use = use};
    return access;
}

void tw_tensor_touch(tw_block *block, const tw_tensor_access *access, uint32_t lane, uint32_t column,
                     uint32_t columns) {
    tw_tensor_memory *memory = block->tensor_memory;
    const bool frees = access->use == TW_WAVE_FREES;
    if (!memory || (memory->is_freed && !frees) || column < (uint32_t)memory->first_column ||
        column + columns > (uint32_t)(memory->first_column + memory->columns))
        tw_fault(access->thread, access->site, "not allocated: columns %u to %u of the tensor memory of block %lld",
                 column, column + columns - 1, (long long)block->index);
    if (memory->peer_has_freed && !frees)
        tw_fault(access->thread, access->site,
                 "wrong order in a pair: block %lld uses tensor memory that its peer has freed",
                 (long long)block->index);
    const tw_tensor_access *checked[3] = {NULL, NULL, NULL};
    for (uint32_t at = column; at < column + columns; at++) {
        __typeof__(memory->histories[0][0]) *history = &memory->histories[lane / TW_TENSOR_BAND][at];
        const tw_tensor_access *const earlier[] = {history->write, history->reads[0], history->reads[1]};
        for (int i = 0; i < (access->use >= TW_WAVE_WRITES ? 3 : 1); i++)
            if (earlier[i] != checked[i]) require_order(block, checked[i] = earlier[i], access, lane, at);
        if (access->use < TW_WAVE_WRITES)
            history->reads[access->use] = access;
        else if (!frees)
            history->write = access, history->reads[0] = history->reads[1] = NULL;
    }
}

void tw_sim_tensor_fence(int is_after) {
    tw_thread *self = TW_CALLER();
    if (is_after) {
        if (!self->tensor_clock) self->tensor_clock = tw_clock_create(self->machine);
        memcpy(self->tensor_clock, self->clock, (size_t)self->machine->clock_length * sizeof(tw_time));
        return;
    }
    for (tw_tensor_access **link = &self->wave->tensor_accesses; self->lane == 0 && *link;) {
        tw_tensor_access *access = *link;
        if (access->is_over) access->is_released = true, access->time = self->clock[self->id], *link = access->next;
        if (!access->is_over) link = &access->next;
    }
}

/* ---- Allocation ---- */

tw_block *tw_peer_of(const tw_thread *thread) {
    TW_INSIST(thread->machine->block_count % 2 == 0, thread, "a pair needs a cluster of an even number of blocks");
    return &thread->machine->blocks[thread->block->rank ^ 1];
}

typedef struct allocation {
    uint32_t address;
    int columns;
    bool is_paired;
} allocation;

/* The columns are the last, so that a kernel cannot count on the first. */
static void allocate(tw_thread *lanes, int count) {
    const allocation *asked = lanes->request;
    tw_block *block = lanes->block;
    tw_require_whole_wave(lanes, "an allocation of tensor memory");
    TW_INSIST(asked->columns >= FEWEST_COLUMNS && asked->columns <= TW_TENSOR_WIDTH &&
                  !(asked->columns & (asked->columns - 1)),
              lanes, "%d columns of tensor memory; it takes a power of two from 32 to 512", asked->columns);
    TW_INSIST(!block->tensor_memory, lanes, "a second allocation of tensor memory, after the block gave up its permit");
    tw_tensor_memory *memory = block->tensor_memory = tw_cluster_allocate(lanes->machine, sizeof *memory);
    memory->first_column = TW_TENSOR_WIDTH - asked->columns, memory->columns = asked->columns;
    memory->is_paired = asked->is_paired, memory->owner = lanes, memory->site = lanes->site;
    memset(memory->words, POISON, sizeof memory->words);
    const tw_actor actor = tw_actor_now(lanes, TW_WRITE);
    memcpy(tw_shared_access(block, asked->address, 4, &actor), &memory->first_column, 4);
    tw_publish_to_threads(lanes, lanes, count);
}

void tw_sim_tensor_allocate(uint32_t result, int columns, int is_paired) {
    tw_wave_meet(TW_CALLER(), "an allocation of tensor memory", allocate, &(allocation){result, columns, is_paired});
}

static void release(tw_thread *lanes, int count) {
    (void)count;
    const allocation *asked = lanes->request;
    tw_tensor_memory *memory = lanes->block->tensor_memory;
    tw_require_whole_wave(lanes, "freeing tensor memory");
    TW_INSIST(memory && !memory->is_freed && asked->address == (uint32_t)memory->first_column &&
                  asked->columns == memory->columns,
              lanes, "not allocated: %d columns of tensor memory from %u, which this frees", asked->columns,
              asked->address);
    const tw_tensor_access *access = tw_tensor_access_start(lanes, TW_WAVE_FREES);
    tw_block *peer = memory->is_paired ? tw_peer_of(lanes) : NULL;
    for (uint32_t lane = 0; lane < TW_TENSOR_LANES; lane += TW_TENSOR_BAND) {
        tw_tensor_touch(lanes->block, access, lane, asked->address, (uint32_t)asked->columns);
        if (peer) tw_tensor_touch(peer, access, lane, asked->address, (uint32_t)asked->columns);
    }
    memory->is_freed = true;
    if (peer) peer->tensor_memory->peer_has_freed = true;
}

void tw_sim_tensor_free(uint32_t address, int columns) {
    tw_wave_meet(TW_CALLER(), "freeing tensor memory", release, &(allocation){address, columns, false});
}

void tw_require_tensor_memory_freed(const tw_block *block) {
    const tw_tensor_memory *memory = block->tensor_memory;
    if (memory && !memory->is_freed)
        tw_fault(memory->owner, memory->site, "not freed: block %lld exits with these %d columns of tensor memory",
                 (long long)block->index, memory->columns);
}

/* ---- A wave's reads and writes ---- */

typedef struct move {
    uint32_t address, *words;
    int count, bits;
    bool writes;
} move;

/* Until the wait, the registers hold poison. */
typedef struct tw_tensor_landing {
    uint32_t address;
    int count, bits;
    uint32_t *registers[QUARTER];
} landing;

/* The word that register i of a lane names, in the shapes 16x256b and 16x128b. */
static uint32_t *word_of(tw_tensor_memory *memory, uint32_t address, int bits, int lane, int i) {
    const int run = bits / 128, row = lane / 4 + i / run % 2 * 8;
    return &memory->words[(address >> 16) + (uint32_t)row]
                         [(address & 0xffff) + (uint32_t)((i / run / 2 * 4 + lane % 4) * run + i % run)];
}

static void move_words(tw_thread *lanes, int count) {
    const move *first = lanes->request;
    const uint32_t lane = first->address >> 16, quarter = (uint32_t)(lanes->index / count % 4 * QUARTER);
    tw_require_whole_wave(lanes, "an access to tensor memory");
    TW_INSIST(first->count == 4 || first->count == MOST_WORDS, lanes, "%d words of tensor memory; it takes 4 or 16",
              first->count);
    TW_INSIST(lane == quarter || lane == quarter + TW_TENSOR_BAND, lanes,
              "outside its quarter: this wave reaches lanes %u to %u of tensor memory, and names 16 from %u", quarter,
              quarter + QUARTER - 1, lane);
    tw_tensor_access *access = tw_tensor_access_start(lanes, first->writes ? TW_WAVE_WRITES : TW_WAVE_READS);
    tw_tensor_touch(lanes->block, access, lane, first->address & 0xffff, 2 * (uint32_t)first->count);
    access->next = lanes->wave->tensor_accesses, lanes->wave->tensor_accesses = access;
    if (!first->writes) {
        access->landing = tw_cluster_allocate(lanes->machine, sizeof(landing));
        *access->landing = (landing){first->address, first->count, first->bits, {NULL}};
    }
    for (int at = 0; at < count; at++) {
        const move *own = lanes[at].request;
        TW_INSIST(own->address == first->address, &lanes[at],
                  "its address in tensor memory differs from its wave's first");
        if (!first->writes) access->landing->registers[at] = memset(own->words, POISON, 4 * (size_t)first->count);
        for (int i = 0; first->writes && i < first->count; i++)
            *word_of(lanes->block->tensor_memory, first->address, first->bits, at, i) = own->words[i];
    }
}

void tw_sim_tensor_move(uint32_t address, uint32_t *words, int count, int bits, int writes) {
    tw_wave_meet(TW_CALLER(), "an access to tensor memory", move_words, &(move){address, words, count, bits, writes});
}

static void await_moves(tw_thread *lanes, int count) {
    const tw_tensor_use use = *(const tw_tensor_use *)lanes->request;
    for (tw_tensor_access *access = lanes->wave->tensor_accesses; access; access = access->next) {
        if (access->use != use || access->is_over) continue;
        const landing *to = access->landing;
        access->is_over = true;
        for (int i = 0; to && i < count * to->count; i++)
            to->registers[i / to->count][i % to->count] =
                *word_of(lanes->block->tensor_memory, to->address, to->bits, i / to->count, i % to->count);
    }
}

void tw_sim_tensor_wait(int for_writes) {
    tw_tensor_use use = for_writes ? TW_WAVE_WRITES : TW_WAVE_READS;
    tw_wave_meet(TW_CALLER(), "a wait for tensor memory", await_moves, &use);
}
