/* Instructions that the lanes of a wave, or the four waves of a group, execute together. */
#include "sim/machine.h"

#include <string.h>

static void conclude(tw_meeting *meeting, tw_thread *members, int count) {
    meeting->arrived = 0;
    meeting->finish(members, count);
    tw_wake(&meeting->waiters);
}

/* True for the last thread to come. The others return when it has concluded the meeting. */
static bool attend(tw_thread *self, tw_meeting *meeting, int expected, const char *name, tw_collective finish) {
    TW_INSIST(!meeting->arrived || meeting->finish == finish, self,
              "divergence: this thread reaches %s while others wait for it at %s", name, meeting->name);
    meeting->name = name;
    meeting->finish = finish;
    if (++meeting->arrived == expected) return true;
    self->awaited_meeting = meeting;
    tw_sleep(self, &meeting->waiters);
    self->awaited_meeting = NULL;
    return false;
}

static int live_lanes(const tw_wave *wave) {
    return wave->live == UINT64_MAX >> (64 - wave->lane_count) ? wave->lane_count : __builtin_popcountll(wave->live);
}

void tw_wave_meet(tw_thread *self, const char *name, tw_collective finish, void *request) {
    tw_wave *wave = self->wave;
    self->request = request;
    if (attend(self, &wave->meeting, live_lanes(wave), name, finish))
        conclude(&wave->meeting, wave->lanes, wave->lane_count);
}

void tw_wave_settle(tw_wave *wave) {
    if (wave->meeting.arrived && wave->meeting.arrived == live_lanes(wave))
        conclude(&wave->meeting, wave->lanes, wave->lane_count);
}

void tw_group_meet(tw_thread *self, const char *name, tw_collective finish, void *request) {
    int count = TW_SIM_GROUP_WAVES * self->machine->wave_size, first = self->index / count * count;
    TW_INSIST(first + count <= self->machine->block_threads, self, "%s needs a whole group of %d threads", name, count);
    tw_thread *members = &self->block->threads[first];
    self->request = request;
    if (attend(self, &members->wave->group_meeting, count, name, finish))
        conclude(&members->wave->group_meeting, members, count);
}

void tw_require_whole_wave(const tw_thread *lanes, const char *name) {
    const tw_thread *first = &lanes[__builtin_ctzll(lanes->wave->live)];
    TW_INSIST(live_lanes(lanes->wave) == lanes->machine->wave_size, first, "%s needs all %d lanes, and %d are live",
              name, lanes->machine->wave_size, live_lanes(lanes->wave));
}

/* ---- Synchronising, shuffling and voting ---- */

static void synchronize(tw_thread *lanes, int count) {
    tw_machine *machine = lanes->machine;
    memset(machine->scratch_clock, 0, (size_t)machine->clock_length * sizeof(tw_time));
    for (int i = 0; i < count; i++) tw_release(&lanes[i], machine->scratch_clock);
    for (int i = 0; i < count; i++) tw_acquire(&lanes[i], machine->scratch_clock);
}

void tw_sim_wave_sync(void) { tw_wave_meet(TW_CALLER(), "a wave's synchronisation", synchronize, NULL); }

typedef struct exchange {
    uint64_t value, result;
    int source;
} exchange;

static void shuffle(tw_thread *lanes, int count) {
    for (int i = 0; i < count; i++) {
        if (lanes[i].has_exited) continue;
        exchange *request = lanes[i].request;
        int source = request->source & (lanes->machine->wave_size - 1);
        bool is_defined = source < count && !lanes[source].has_exited;
        request->result = is_defined ? ((const exchange *)lanes[source].request)->value : UINT64_MAX;
    }
}

uint64_t tw_sim_shuffle(uint64_t value, int source_lane) {
    exchange request = {.value = value, .source = source_lane};
    tw_wave_meet(TW_CALLER(), "a shuffle", shuffle, &request);
    return request.result;
}

static void vote(tw_thread *lanes, int count) {
    uint64_t ayes = 0;
    for (int i = 0; i < count; i++)
        if (!lanes[i].has_exited) ayes |= ((const exchange *)lanes[i].request)->value << i;
    for (int i = 0; i < count; i++)
        if (!lanes[i].has_exited) ((exchange *)lanes[i].request)->result = ayes;
}

uint64_t tw_sim_ballot(int holds) {
    exchange request = {.value = holds != 0};
    tw_wave_meet(TW_CALLER(), "a vote", vote, &request);
    return request.result;
}

/* ---- ldmatrix and stmatrix: lane 8i + r gives the address of row r of 8x8 matrix i, whose elements are 16 bits.
 * Register i of lane l holds elements 2(l % 4) and the next, of row l / 4 of that matrix or of its transpose. ---- */

typedef struct matrix_move {
    uint32_t address;
    uint32_t *registers;
    int count;
    bool transposes, stores;
} matrix_move;

static void move_matrices(tw_thread *lanes, int count) {
    tw_require_whole_wave(lanes, "ldmatrix or stmatrix");
    const matrix_move *move = lanes->request;
    tw_actor actor = tw_actor_now(lanes, move->stores ? TW_WRITE : TW_READ);
    uint32_t addresses[TW_SIM_LANES];
    for (int row = 0; row < 8 * move->count; row++) {
        addresses[row] = ((const matrix_move *)lanes[row].request)->address;
        char *elements = tw_shared_access(lanes->block, addresses[row], TW_SIM_CHUNK, &actor);
        for (int column = 0; column < 8; column++) {
            int lane = move->transposes ? 4 * column + row % 8 / 2 : row % 8 * 4 + column / 2;
            ptrdiff_t half = move->transposes ? row % 2 : column % 2;
            char *held = (char *)&((const matrix_move *)lanes[lane].request)->registers[row / 8] + 2 * half;
            char *stored = elements + 2 * (ptrdiff_t)column;
            memcpy(move->stores ? stored : held, move->stores ? held : stored, 2);
        }
    }
    tw_publish_to_threads(lanes, lanes, count);
    if (lanes->machine->job->banks)
        tw_banks_count(lanes->machine, actor.site, addresses, 8 * move->count, TW_SIM_CHUNK, move->stores);
}

void tw_sim_move_matrices(uint32_t address, void *registers, int count, int transposes, int stores) {
    matrix_move request = {address, registers, count, transposes, stores};
    tw_wave_meet(TW_CALLER(), "ldmatrix or stmatrix", move_matrices, &request);
}

/* ---- setmaxnreg: a block's waves share the registers that it was launched with ---- */

static void require_same_budget(tw_thread *members, int count) {
    for (int i = 1; i < count; i++)
        TW_INSIST(*(int *)members[i].request == *(int *)members->request, &members[i],
                  "the threads of a group ask for different numbers of registers");
}

void tw_sim_set_registers(int registers, int raises) {
    tw_thread *self = TW_CALLER();
    tw_block *block = self->block;
    tw_wave *wave = self->wave;
    TW_INSIST(registers >= 24 && registers <= 256 && registers % 8 == 0, self,
              "%d registers; the count must be a multiple of 8 from 24 to 256", registers);
    TW_INSIST(raises ? registers >= wave->registers : registers <= wave->registers, self,
              "cannot %s a thread's registers from %d to %d", raises ? "raise" : "lower", wave->registers, registers);
    tw_group_meet(self, "a change of registers", require_same_budget, &registers);

    self->awaited_meeting = &block->register_pool;
    while (registers - wave->registers > block->free_registers) tw_sleep(self, &block->register_pool.waiters);
    self->awaited_meeting = NULL;
    if (registers == wave->registers) return;
    block->free_registers -= registers - wave->registers;
    wave->registers = registers;
    tw_wake(&block->register_pool.waiters);
}
