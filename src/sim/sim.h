/* The wave simulator: runs a kernel that the host compiler built, and checks it against the GPU's rules. */
#ifndef TW_SIM_SIM_H
#define TW_SIM_SIM_H

#include "jit/compiler.h"
#include "jit/dispatch.h"

struct tw_sim_calls;

typedef struct tw_sim_kernel {
    void (*attach)(const struct tw_sim_calls *calls);
    void (*entry)(const void *arguments);
    uintptr_t base; /* where it is loaded */
    tw_binary binary;
} tw_sim_kernel;

/* Shared-memory traffic of one instruction of the kernel. A pass serves one 4-byte word from each bank. */
typedef struct tw_bank_count {
    struct tw_bank_count *next;
    uint32_t site;
    int64_t passes, least_passes;
} tw_bank_count;

typedef struct tw_bank_counts {
    tw_arena *arena;
    tw_bank_count *first;
} tw_bank_counts;

typedef struct tw_sim_job {
    const tw_target *target;
    const tw_sim_kernel *kernel;
    const tw_dispatch *dispatch;
    uint64_t seed;
    tw_bank_counts *banks; /* NULL unless they are wanted */
} tw_sim_job;

/* Once, before the kernel's first run. */
void tw_sim_connect(const tw_sim_kernel *kernel);

/* A fault in the kernel gives TW_DEVICE_ERROR, with a message that says who did what, and where. */
tw_status tw_sim_run(const tw_sim_job *job);

/* Refuses what the driver's encoder refuses. */
tw_status tw_sim_encode_map(const void *device, const tw_map_layout *layout, void *encoded);

/* The totals, then a line for each instruction that has conflicts. */
const char *tw_sim_describe_banks(const tw_sim_job *job);

#endif
