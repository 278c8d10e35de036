/* Matrix atoms, executed from their rows: operands are gathered by their lane layouts or their descriptors, multiplied
 * in double, and added to the sums with one rounding. */
#include "core/dtype.h"
#include "jit/atom.h"
#include "sim/machine.h"

#include <math.h>
#include <string.h>

enum { MOST_TEAM = 4 * 32, MOST_ASYNC_WORDS = 4, RUN = 8 /* every atom's n is a multiple of it */ };

/* An atom, with its layouts spelled out and room to work in. */
typedef struct tw_matrix_unit {
    struct tw_matrix_unit *next;
    const tw_sim_atom *use;
    tw_atom atom;
    double least_input; /* smaller magnitudes count as zero */
    int elements[3];    /* of each operand, in a thread */
    int *cells[3];      /* [thread][element]: where it lies in `values` */
    double *values[3];  /* A is [k][m], B is [k][n], D is [m][n] */
} matrix_unit;

typedef struct request {
    const tw_sim_atom *use;
    void *sums;
    const uint32_t *inputs[2];
    bool accumulates;
} request;

static int rows_of(const tw_atom *atom, int operand) { return operand == TW_ATOM_B ? atom->n : atom->m; }

static void lay_out(tw_machine *machine, matrix_unit *unit, int operand) {
    const tw_atom *atom = &unit->atom;
    const tw_distribution *layout = &atom->operands[operand];
    int threads = atom->waves * machine->wave_size, elements = tw_digits_extent(layout->element);
    int rows = rows_of(atom, operand), columns = operand == TW_ATOM_D ? atom->n : atom->k;
    unit->elements[operand] = elements;
    unit->values[operand] = TW_NEW(&machine->arena, double, rows *columns);
    unit->cells[operand] = TW_NEW(&machine->arena, int, threads *elements);
    if (machine->arena.status != TW_OK) tw_machine_stop(machine, machine->arena.status);
    for (int i = 0, row, column; i < threads * elements; i++) {
        tw_distribution_cell(layout, i / elements, i % elements, &row, &column);
        unit->cells[operand][i] = operand == TW_ATOM_D ? row * columns + column : column * rows + row;
    }
}

static matrix_unit *unit_for(const tw_thread *thread, const tw_sim_atom *use) {
    tw_machine *machine = thread->machine;
    matrix_unit *unit = machine->matrix_units;
    while (unit && unit->use != use) unit = unit->next;
    if (unit) return unit;

    unit = TW_NEW(&machine->arena, matrix_unit, 1);
    if (!unit) tw_machine_stop(machine, machine->arena.status);
    TW_INSIST(tw_atom_find(use->name, &unit->atom) == TW_OK, thread, "%s", tw_last_error());
    for (int operand = TW_ATOM_A; operand <= TW_ATOM_D; operand++) lay_out(machine, unit, operand);
    const tw_dtype_info *input = tw_dtype_get(unit->atom.operands[TW_ATOM_A].dtype);
    if (machine->job->target->flushes_subnormals && input->bits == 16 && !unit->atom.multiplies_in_f32)
        unit->least_input = ldexp(1, 1 - input->exponent_bias);
    unit->use = use;
    unit->next = machine->matrix_units;
    return machine->matrix_units = unit;
}

/* ---- Arithmetic ---- */

static float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The common types are spelled out for speed. An f32 input is tf32: its last 13 bits are ignored. */
double tw_input_value(tw_dtype dtype, const void *array, int index) {
    uint16_t half;
    uint32_t word;
    if (dtype == TW_F32) {
        memcpy(&word, (const uint32_t *)array + index, sizeof word);
        return from_bits(word & 0xffffe000);
    }
    if (dtype != TW_F16 && dtype != TW_BF16) return tw_dtype_load(dtype, array, index);
    memcpy(&half, (const uint16_t *)array + index, sizeof half);
    if (dtype == TW_BF16) return from_bits((uint32_t)half << 16);
    if ((half & 0x7c00) == 0x7c00) return tw_dtype_decode(dtype, half);
    return from_bits((uint32_t)(half & 0x8000) << 16 | (uint32_t)(half & 0x7fff) << 13) * 0x1p112;
}

static void gather_registers(matrix_unit *unit, int operand, int thread, const void *registers) {
    const int *cells = unit->cells[operand] + (ptrdiff_t)thread * unit->elements[operand];
    tw_dtype dtype = unit->atom.operands[operand].dtype;
    bool is_whole = dtype == TW_F32 && unit->atom.multiplies_in_f32;
    for (int i = 0; i < unit->elements[operand]; i++) {
        double value = is_whole ? tw_dtype_load(dtype, registers, i) : tw_input_value(dtype, registers, i);
        unit->values[operand][cells[i]] = fabs(value) < unit->least_input ? 0 : value;
    }
}

TW_UNCHECKED static void multiply_values(matrix_unit *unit) {
    const double *a = unit->values[TW_ATOM_A], *b = unit->values[TW_ATOM_B];
    ptrdiff_t m = unit->atom.m, n = unit->atom.n;
    for (ptrdiff_t column = 0; column < n; column += RUN) {
        for (ptrdiff_t row = 0; row < m; row++) {
            double sums[RUN] = {0};
            for (ptrdiff_t k = 0; k < unit->atom.k; k++) {
#pragma GCC unroll 8
                for (int i = 0; i < RUN; i++) sums[i] += a[k * m + row] * b[k * n + column + i];
            }
            memcpy(unit->values[TW_ATOM_D] + row * n + column, sums, sizeof sums);
        }
    }
}

static void add_to_sums(const matrix_unit *unit, int thread, void *sums, bool accumulates) {
    int count = unit->elements[TW_ATOM_D];
    const int *cells = unit->cells[TW_ATOM_D] + (ptrdiff_t)thread * count;
    const double *products = unit->values[TW_ATOM_D];
    tw_dtype dtype = unit->atom.operands[TW_ATOM_D].dtype;
    if (!accumulates) memset(sums, 0, (size_t)count * tw_dtype_size(dtype));
    for (int i = 0; i < count; i++) {
        double product = products[cells[i]];
        if (dtype == TW_F32) ((float *)sums)[i] = (float)(((float *)sums)[i] + product);
        if (dtype == TW_F64) ((double *)sums)[i] += product;
        if (dtype == TW_I32) ((uint32_t *)sums)[i] += (uint32_t)(int32_t)product;
    }
}

/* ---- Atoms that finish at once, from registers ---- */

static void multiply_now(tw_thread *lanes, int count) {
    tw_require_whole_wave(lanes, "a matrix instruction");
    matrix_unit *unit = unit_for(lanes, ((const request *)lanes->request)->use);
    for (int i = 0; i < count; i++)
        for (int operand = TW_ATOM_A; operand <= TW_ATOM_B; operand++)
            gather_registers(unit, operand, i, ((const request *)lanes[i].request)->inputs[operand]);
    multiply_values(unit);
    for (int i = 0; i < count; i++) add_to_sums(unit, i, ((const request *)lanes[i].request)->sums, true);
}

/* ---- wgmma. Each wave reads its own rows of A, so an instruction is four operations; the last also multiplies. ----
 */

typedef struct wave_share {
    tw_async operation;
    matrix_unit *unit;
    int wave;
    uint64_t descriptors[2];
    uint32_t registers[MOST_TEAM / TW_SIM_GROUP_WAVES][MOST_ASYNC_WORDS];
    bool is_last, accumulates;
    void *sums[]; /* each thread's, in the last share */
} wave_share;

/* Eight lines form a core; a slab is as wide as the swizzle, or one chunk without. */
uint32_t tw_described_chunk(uint64_t descriptor, bool is_transposed, uint32_t line, uint32_t byte) {
    static const int swizzles[] = {0, 128, 64, 32};
    int swizzle = swizzles[descriptor >> 62];
    uint32_t start = (uint32_t)(descriptor & 0x3fff) << 4, width = swizzle ? (uint32_t)swizzle : TW_SIM_CHUNK;
    uint32_t leading = (uint32_t)(descriptor >> 16 & 0x3fff) << 4, stride = (uint32_t)(descriptor >> 32 & 0x3fff) << 4;
    bool swaps = is_transposed && !swizzle;
    uint32_t core_step = swaps ? leading : stride, slab_step = swaps ? stride : leading;
    return tw_swizzled(start + line / 8 * core_step + line % 8 * width + byte / width * slab_step + byte % width,
                       swizzle);
}

static void gather_shared(const wave_share *share, int operand, int first_row, int rows) {
    matrix_unit *unit = share->unit;
    const tw_actor *actor = &share->operation.actor;
    tw_dtype dtype = unit->atom.operands[operand].dtype;
    bool is_transposed = unit->use->is_transposed[operand];
    int size = (int)tw_dtype_size(dtype), run = TW_SIM_CHUNK / size, pitch = rows_of(&unit->atom, operand);
    for (int row = first_row; row < first_row + rows; row += is_transposed ? run : 1) {
        for (int k = 0; k < unit->atom.k; k += is_transposed ? 1 : run) {
            uint32_t line = (uint32_t)(is_transposed ? k : row), byte = (uint32_t)((is_transposed ? row : k) * size);
            uint32_t address = tw_described_chunk(share->descriptors[operand], is_transposed, line, byte);
            const void *chunk = tw_shared_access(actor->thread->block, address, TW_SIM_CHUNK, actor);
            double *values = &unit->values[operand][k * pitch + row];
            for (int i = 0; i < run; i++) values[is_transposed ? i : i * pitch] = tw_input_value(dtype, chunk, i);
        }
    }
}

static void complete_share(tw_async *operation) {
    const wave_share *share = (const wave_share *)operation;
    matrix_unit *unit = share->unit;
    int lanes = operation->actor.thread->machine->wave_size, rows = unit->atom.m / TW_SIM_GROUP_WAVES;
    if (unit->atom.operands[TW_ATOM_A].home == TW_IN_SHARED) {
        gather_shared(share, TW_ATOM_A, share->wave * rows, rows);
    } else {
        for (int lane = 0; lane < lanes; lane++)
            gather_registers(unit, TW_ATOM_A, share->wave * lanes + lane, share->registers[lane]);
    }
    if (!share->is_last) return;
    gather_shared(share, TW_ATOM_B, 0, unit->atom.n);
    multiply_values(unit);
    for (int i = 0; i < TW_SIM_GROUP_WAVES * lanes; i++) add_to_sums(unit, i, share->sums[i], share->accumulates);
}

static uint64_t agreed_descriptor(const tw_thread *members, int count, const matrix_unit *unit, int operand) {
    static const uint64_t fields = 0xc0003fff3fff3fff;
    if (unit->atom.operands[operand].home != TW_IN_SHARED) return 0;
    const uint32_t *words = ((const request *)members->request)->inputs[operand];
    for (int i = 1; i < count; i++)
        TW_INSIST(memcmp(((const request *)members[i].request)->inputs[operand], words, 2 * sizeof *words) == 0,
                  &members[i], "its descriptor of %c differs from that of the group's first thread", "AB"[operand]);
    uint64_t descriptor = (uint64_t)words[1] << 32 | words[0];
    TW_INSIST(!(descriptor & ~fields), members, "the descriptor of %c, %#llx, has a base offset or a reserved bit set",
              "AB"[operand], (unsigned long long)descriptor);
    TW_INSIST(!unit->use->is_transposed[operand] || tw_dtype_size(unit->atom.operands[operand].dtype) == 2, members,
              "%s cannot transpose %c: only 16-bit operands may be", unit->atom.name, "AB"[operand]);
    return descriptor;
}

static void issue(tw_thread *members, int count) {
    const request *first = members->request;
    matrix_unit *unit = unit_for(members, first->use);
    TW_INSIST(members->wave->has_begun_multiplies, members, "%s comes before any tw_mma_begin", unit->atom.name);
    uint64_t a = agreed_descriptor(members, count, unit, TW_ATOM_A);
    uint64_t b = agreed_descriptor(members, count, unit, TW_ATOM_B);

    /* B's reads are checked against what the last wave knows, so each wave takes turns at being last. */
    int lanes = count / TW_SIM_GROUP_WAVES, turn = tw_machine_random(members->machine, TW_SIM_GROUP_WAVES);
    for (int i = 0; i < TW_SIM_GROUP_WAVES; i++) {
        int wave = (turn + i) % TW_SIM_GROUP_WAVES;
        tw_thread *leader = &members[(ptrdiff_t)wave * lanes];
        bool is_last = i == TW_SIM_GROUP_WAVES - 1;
        size_t bytes = sizeof(wave_share) + (is_last ? (size_t)count * sizeof(void *) : 0);
        wave_share *share = tw_async_start(leader, &members->wave->multiplies, bytes, TW_MATRIX_READ, complete_share);
        *share = (wave_share){share->operation, unit, wave, {a, b}, {{0}}, is_last, first->accumulates};
        for (int lane = 0; unit->atom.operands[TW_ATOM_A].home != TW_IN_SHARED && lane < lanes; lane++)
            memcpy(share->registers[lane], ((const request *)leader[lane].request)->inputs[TW_ATOM_A],
                   sizeof share->registers[lane]);
        for (int thread = 0; is_last && thread < count; thread++)
            share->sums[thread] = ((const request *)members[thread].request)->sums;
    }
}

void tw_sim_multiply(const tw_sim_atom *atom, void *d, const uint32_t *a, const uint32_t *b, int accumulates) {
    tw_thread *self = TW_CALLER();
    request mine = {atom, d, {a, b}, accumulates};
    if (unit_for(self, atom)->atom.is_async) {
        tw_group_meet(self, "a matrix instruction", issue, &mine);
    } else {
        tw_wave_meet(self, "a matrix instruction", multiply_now, &mine);
    }
}

static void begin(tw_thread *members, int count) {
    (void)count;
    members->wave->has_begun_multiplies = true;
}

static void commit(tw_thread *members, int count) {
    (void)count;
    members->wave->multiplies.commits++;
}

static void await(tw_thread *members, int count) {
    tw_queue_wait(&members->wave->multiplies, *(const int *)members->request);
    for (int i = 0; i < count; i += members->machine->wave_size) tw_publish_to_threads(&members[i], members, count);
}

void tw_sim_multiplies_begin(void) { tw_group_meet(TW_CALLER(), "tw_mma_begin", begin, NULL); }
void tw_sim_multiplies_commit(void) { tw_group_meet(TW_CALLER(), "tw_mma_commit", commit, NULL); }
void tw_sim_multiplies_wait(int pending) { tw_group_meet(TW_CALLER(), "tw_mma_wait", await, &pending); }
