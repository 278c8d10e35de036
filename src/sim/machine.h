/* The simulated machine: one cluster of blocks at a time, each thread a fiber. For the files of src/sim/ alone. */
#ifndef TW_SIM_MACHINE_H
#define TW_SIM_MACHINE_H

#include "../../kernels/arch/sim_calls.h"
#include "core/text.h"
#include "sim/fiber.h"
#include "sim/sim.h"

enum {
    TW_SIM_LANES = 64, /* at most, in a wave */
    TW_SIM_GROUP_WAVES = 4,
    TW_SIM_NAMED_BARRIERS = 16,
    TW_SIM_CHUNK = 16, /* bytes that a swizzle moves as one, and that share one history */
};

/* For the inner loops that would otherwise be most of a sanitised run. */
#define TW_UNCHECKED __attribute__((no_sanitize("address", "undefined")))

typedef struct tw_machine tw_machine;
typedef struct tw_block tw_block;
typedef struct tw_wave tw_wave;
typedef struct tw_thread tw_thread;
typedef struct tw_async tw_async;

/* A place in the kernel: a return address, less the address at which the kernel is loaded. */
typedef uint32_t tw_site;

/* One thread's count of its own synchronisations. A clock has, for each thread of the cluster, the latest time of
 * that thread's that is known to be past. */
typedef int32_t tw_time;

/* A copy of a thread's clock, shared by the asynchronous operations that it started while the clock stood still. A copy
 * of the machine's `fenced` follows it, so that a fence after an operation's start does not count for it. */
typedef struct tw_snapshot {
    int references;
    tw_time clock[];
} tw_snapshot;

typedef enum tw_access_kind {
    TW_READ,
    TW_BARRIER_USE,
    TW_TMA_READ,
    TW_MATRIX_READ,
    TW_WRITE, /* this and all below it write */
    TW_BARRIER_INIT,
    TW_COPY_WRITE,
    TW_TMA_WRITE,
} tw_access_kind;

/* Who touches shared memory, and what they knew to be past when they started. */
typedef struct tw_actor {
    tw_thread *thread;
    const tw_time *clock, *fenced;
    tw_time started; /* stands in for the thread's own entry of `clock` */
    tw_site site;
    tw_access_kind kind;
} tw_actor;

/* Asynchronous operations in the order of their issue. Each is in one queue until it completes. */
typedef struct tw_queue {
    tw_async *first, *last;
    int commits;
} tw_queue;

/* The start of each kind's own struct. */
struct tw_async {
    tw_async *next;
    void (*complete)(tw_async *operation);
    tw_actor actor;
    tw_snapshot *snapshot;
    int batch; /* the commit that covers it */
    struct tw_barrier *barrier;
};

/* What the last thread to reach a collective instruction does for all. Each member's operands are its `request`. */
typedef void (*tw_collective)(tw_thread *members, int count);

typedef struct tw_meeting {
    tw_thread *waiters;
    int arrived;
    int expected; /* named barriers only */
    const char *name;
    tw_collective finish;
    tw_time *clock; /* barriers only */
} tw_meeting;

/* An mbarrier. Its state lies here, and its eight bytes of shared memory stay poisoned. */
typedef struct tw_barrier {
    struct tw_barrier *next;
    tw_block *block;
    uint32_t address;
    int count, missing_arrivals;
    int64_t missing_bytes;
    int phase;
    tw_thread *waiters;
    tw_queue inbound;      /* loads by TMA */
    int deferred_arrivals; /* that wait in threads' queues of copies, or of multiplies */
    tw_time *gathered, *released;
} tw_barrier;

struct tw_thread {
    tw_fiber fiber;
    tw_machine *machine;
    tw_block *block;
    tw_wave *wave;
    int id; /* in the cluster */
    int index, lane;
    bool has_exited;
    tw_site site; /* of its latest call */
    tw_time *clock;
    tw_snapshot *snapshot;
    void *request;
    tw_queue copies, stores;
    tw_queue tensor_queue; /* of tcgen05's multiplies, copies and commits */
    tw_time *tensor_clock; /* what it knew at its last fence after a handover */

    tw_thread *next_waiter;
    const tw_meeting *awaited_meeting;
    const tw_barrier *awaited_barrier;
    const void *polled; /* the global address that it last polled, and what it found there how often */
    uint64_t polled_value;
    int polls;
    bool follows_predecessor; /* the launch before this one is known to be over */
};

struct tw_wave {
    tw_thread *lanes;
    int lane_count;
    uint64_t live, runnable;
    tw_meeting meeting;
    int registers; /* a thread */

    /* In the first wave of each group of four. */
    tw_meeting group_meeting;
    tw_queue multiplies;
    bool has_begun_multiplies;

    struct tw_tensor_access *tensor_accesses;
    struct tw_site_log *bank_logs;
};

struct tw_block {
    tw_machine *machine;
    int64_t index;
    int rank;
    tw_thread *threads;
    int live;
    unsigned char *shared;
    struct tw_history *histories; /* one a chunk */
    tw_barrier *barriers;
    tw_meeting named[TW_SIM_NAMED_BARRIERS];
    int free_registers;
    tw_meeting register_pool;
    struct tw_tensor_memory *tensor_memory; /* once it is allocated */
};

struct tw_machine {
    const tw_sim_job *job;
    tw_arena arena;         /* for the launch */
    tw_arena cluster_arena; /* for the cluster that is running */
    tw_stacks stacks;
    tw_fiber host;
    tw_status status;
    uint64_t random;

    int wave_size, block_threads, shared_bytes;
    int block_count, wave_count, thread_count, live; /* of the cluster */
    int clock_length;
    tw_block *blocks;
    tw_wave *waves;
    tw_thread *threads;
    bool lanes_descend;
    tw_meeting cluster_barrier;
    tw_thread *pollers;
    tw_time *scratch_clock;
    tw_time *fenced;              /* each thread's accesses that a proxy fence has covered */
    tw_time *predecessor_awaited; /* when each thread did, or 0 */
    struct tw_matrix_unit *matrix_units;
    double *tensor_operands; /* room for those of one tcgen05 multiply, while the cluster runs */
};

/* What kernels call: tw_sim_NAME for each row of the table. */
#define TW_SIM_DECLARE(result, name, parameters) result tw_sim_##name parameters;
TW_SIM_CALLS(TW_SIM_DECLARE)

/* ---- schedule.c ---- */

extern _Thread_local tw_thread *tw_running_thread;

static inline tw_thread *tw_thread_at(const void *return_address) {
    tw_thread *self = tw_running_thread;
    self->site = (tw_site)((uintptr_t)return_address - self->machine->job->kernel->base);
    return self;
}

/* The first line of each call from a kernel. */
#define TW_CALLER() tw_thread_at(__builtin_return_address(0))

/* Joins the list, and returns after tw_wake has been called on it. */
void tw_sleep(tw_thread *self, tw_thread **list);
void tw_wake(tw_thread **list);

/* Ends the launch. The thread's message is set already. */
_Noreturn void tw_machine_stop(tw_machine *machine, tw_status status);

int tw_machine_random(tw_machine *machine, int bound);

/* Zeroed memory that lasts as long as the running cluster. */
void *tw_cluster_allocate(tw_machine *machine, size_t bytes);

/* ---- report.c. Those that do not return end the launch. ---- */

void tw_print_thread(tw_text *text, const tw_thread *thread);
void tw_print_site(tw_text *text, const tw_sim_kernel *kernel, tw_site site);
_Noreturn void tw_fault(const tw_thread *thread, tw_site site, const char *format, ...) TW_PRINTF(3);
_Noreturn void tw_fault_deadlock(tw_machine *machine);

#define TW_INSIST(holds, thread, ...) ((holds) ? (void)0 : tw_fault(thread, (thread)->site, __VA_ARGS__))

/* ---- order.c: what happens before what ---- */

tw_time *tw_clock_create(tw_machine *machine);
void tw_clock_merge(const tw_machine *machine, tw_time *into, const tw_time *from);
void tw_release(tw_thread *thread, tw_time *clock);
void tw_acquire(tw_thread *thread, const tw_time *clock);

/* Tells `clock`, or each of the threads, of all that `author` itself has done, its completed operations included. */
void tw_publish(tw_thread *author, tw_time *clock);
void tw_publish_to_threads(tw_thread *author, tw_thread *threads, int count);

tw_snapshot *tw_snapshot_take(tw_thread *thread);
void tw_snapshot_drop(tw_snapshot *snapshot);

static inline tw_actor tw_actor_now(tw_thread *thread, tw_access_kind kind) {
    return (tw_actor){thread, thread->clock, thread->machine->fenced, thread->clock[thread->id], thread->site, kind};
}

struct tw_history *tw_histories_create(tw_machine *machine);

/* Notes an access within one chunk, and faults if it races with an earlier one. */
void tw_record_access(tw_block *block, uint32_t offset, uint32_t bytes, const tw_actor *actor);

/* ---- memory.c ---- */

/* A checked and recorded access of up to a chunk, aligned to its size. */
void *tw_shared_access(tw_block *block, uint32_t address, uint32_t bytes, const tw_actor *actor);

void tw_check_global(const tw_actor *actor, const void *pointer, size_t bytes, bool writes);

/* Where a swizzle of that width, or of none (0), puts an address. */
static inline uint32_t tw_swizzled(uint32_t address, int swizzle_bytes) {
    return swizzle_bytes ? address ^ (address >> 3 & (uint32_t)(swizzle_bytes - TW_SIM_CHUNK)) : address;
}

/* ---- wave.c ---- */

/* Returns once every live lane of the wave, or every thread of the group, has called it and `finish` has run. */
void tw_wave_meet(tw_thread *self, const char *name, tw_collective finish, void *request);
void tw_group_meet(tw_thread *self, const char *name, tw_collective finish, void *request);

/* Ends the wave's meeting if it waited only for a lane that has now exited. */
void tw_wave_settle(tw_wave *wave);

void tw_require_whole_wave(const tw_thread *lanes, const char *name);

/* ---- barrier.c, mbarrier.c ---- */

/* Opens the barriers that waited only for threads that have now exited. */
void tw_barriers_settle(tw_block *block);

tw_barrier *tw_barrier_find(tw_thread *thread, tw_block *block, uint32_t address);

/* Counts arrivals and bytes that have come; bytes that are expected count as negative. */
void tw_barrier_signal(tw_barrier *barrier, const tw_actor *actor, int arrivals, int64_t bytes);

/* ---- async.c ---- */

/* Queues `bytes` of zeroed memory that start with a tw_async. */
void *tw_async_start(tw_thread *thread, tw_queue *queue, size_t bytes, tw_access_kind kind,
                     void (*complete)(tw_async *operation));

/* Completes all but the newest `pending` commits. */
void tw_queue_wait(tw_queue *queue, int pending);
void tw_queue_finish(tw_queue *queue);
void tw_queue_discard(tw_queue *queue);

/* Completes some of what one barrier is owed: an awaited barrier if there is any. False if none is owed anything. */
bool tw_async_advance(tw_machine *machine);

/* ---- matrix.c, tensor_memory.c ---- */

/* An element as the matrix unit sees it. */
double tw_input_value(tw_dtype dtype, const void *array, int index);

/* Where a descriptor puts the chunk that starts `byte` along `line`. A line is a row of a K-major operand, and one k of
 * a transposed one. */
uint32_t tw_described_chunk(uint64_t descriptor, bool is_transposed, uint32_t line, uint32_t byte);

void tw_require_tensor_memory_freed(const tw_block *block);

/* ---- banks.c ---- */

void tw_banks_note_lane(tw_thread *thread, uint32_t address, uint32_t bytes, bool writes);

/* One instruction whose lanes, in order, each touch `bytes` at their address. */
void tw_banks_count(tw_machine *machine, tw_site site, const uint32_t *addresses, int lanes, uint32_t bytes,
                    bool writes);
void tw_banks_count_logs(tw_machine *machine);

#endif
