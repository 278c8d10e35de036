/* Counts bank conflicts. Lanes run one after another, so each wave logs their accesses, and a lane's nth access from
 * one site is taken to be part of the wave's nth instruction there. */
#include "core/integer.h"
#include "sim/machine.h"

enum { BANKS = 32, MOST_BANKS = 64, BANK_BYTES = 4, INACTIVE = 0 };

typedef struct instruction {
    uint32_t addresses[TW_SIM_LANES];
} instruction;

typedef struct tw_site_log {
    struct tw_site_log *next;
    tw_site site;
    uint32_t bytes;
    bool writes;
    int visits[TW_SIM_LANES];
    instruction *instructions;
    int count, capacity;
} site_log;

void tw_banks_note_lane(tw_thread *thread, uint32_t address, uint32_t bytes, bool writes) {
    tw_machine *machine = thread->machine;
    site_log *log = thread->wave->bank_logs;
    while (log && log->site != thread->site) log = log->next;
    if (!log) {
        log = tw_cluster_allocate(machine, sizeof *log);
        *log = (site_log){.next = thread->wave->bank_logs, .site = thread->site, .bytes = bytes, .writes = writes};
        thread->wave->bank_logs = log;
    }
    int visit = log->visits[thread->lane]++;
    if (!log->instructions || visit == log->count) {
        log->instructions =
            tw_arena_grow(&machine->cluster_arena, log->instructions, sizeof(instruction), log->count, &log->capacity);
        if (!log->instructions) tw_machine_stop(machine, machine->cluster_arena.status);
        log->instructions[log->count++] = (instruction){{INACTIVE}};
    }
    log->instructions[visit].addresses[thread->lane] = address;
}

/* The most different words that the lanes want from one bank. Accesses are aligned to their size, so those of several
 * words collide in all of them or in none, and the first word tells. */
static int passes_for(const uint32_t *addresses, int lanes, int banks) {
    int words[MOST_BANKS] = {0}, most = 0;
    for (int lane = 0; lane < lanes; lane++) {
        bool is_new = addresses[lane] != INACTIVE;
        for (int other = 0; is_new && other < lane; other++)
            is_new = addresses[other] / BANK_BYTES != addresses[lane] / BANK_BYTES;
        if (is_new) most = (int)tw_max(most, ++words[addresses[lane] / BANK_BYTES % (uint32_t)banks]);
    }
    return most;
}

/* Where a target interleaves wide reads, the lane that it serves in this place. Composable Kernel's manual gives the
 * groups of 8 lanes for 32 banks, and the HipKittens paper those of 16 for 64. This one order yields both. */
static int interleaved_lane(int place) {
    static const int fours[] = {0, 5, 3, 6, 1, 4, 2, 7};
    return place / 32 * 32 + fours[place % 32 / 4] * 4 + place % 4;
}

void tw_banks_count(tw_machine *machine, tw_site site, const uint32_t *addresses, int lanes, uint32_t bytes,
                    bool writes) {
    tw_bank_counts *counts = machine->job->banks;
    tw_bank_count **count = &counts->first;
    while (*count && (*count)->site != site) count = &(*count)->next;
    if (!*count) *count = TW_NEW(counts->arena, tw_bank_count, 1);
    if (!*count) tw_machine_stop(machine, counts->arena->status);
    (*count)->site = site;

    const tw_target *target = machine->job->target;
    bool is_interleaved = target->interleaves_wide_reads && !writes && bytes == 16;
    uint32_t served[TW_SIM_LANES] = {INACTIVE};
    for (int i = 0; i < lanes; i++) served[i] = addresses[is_interleaved ? interleaved_lane(i) : i];

    int banks = target->has_64_read_banks && !writes && bytes >= 8 ? MOST_BANKS : BANKS;
    int together = banks * BANK_BYTES / (int)tw_max(bytes, BANK_BYTES); /* lanes that one pass can serve */
    for (int first = 0; first < lanes; first += together) {
        int passes = passes_for(served + first, together, banks);
        (*count)->passes += passes;
        (*count)->least_passes += passes > 0;
    }
}

void tw_banks_count_logs(tw_machine *machine) {
    for (int wave = 0; wave < machine->wave_count; wave++)
        for (const site_log *log = machine->waves[wave].bank_logs; log; log = log->next)
            for (int i = 0; i < log->count; i++)
                tw_banks_count(machine, log->site, log->instructions[i].addresses, machine->wave_size, log->bytes,
                               log->writes);
}

const char *tw_sim_describe_banks(const tw_sim_job *job) {
    tw_text lines = {.arena = job->banks->arena}, text = {.arena = job->banks->arena};
    long long passes = 0, conflicts = 0;
    for (const tw_bank_count *count = job->banks->first; count; count = count->next) {
        passes += count->passes;
        conflicts += count->passes - count->least_passes;
        if (count->passes == count->least_passes) continue;
        tw_print(&lines, "  %lld passes where %lld would do, at ", (long long)count->passes,
                 (long long)count->least_passes);
        tw_print_site(&lines, job->kernel, count->site);
        tw_print(&lines, "\n");
    }
    tw_print(&text, "%s: %lld bank conflicts in %lld passes over shared memory\n%s", job->dispatch->launch->name,
             conflicts, passes, tw_text_string(&lines));
    return tw_text_string(&text);
}
