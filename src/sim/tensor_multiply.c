/* tcgen05's multiplies, copies and commits. A multiply runs from its real descriptors alone, and not from an atom's
 * row. Its columns are checked as it is issued; it reads and writes when a commit that follows it is awaited. */
#include "sim/tensor_memory.h"

#include "../../kernels/arch/tensor_atom.h"
#include "core/dtype.h"

#include <math.h>
#include <string.h>

enum { DEPTH_BYTES = 32, MOST_DEPTH = 64, MOST_ROWS = 128, MOST_COLUMNS = 256, QUARTER = 32 };
static const tw_dtype e2m1 = TW_DTYPE_NONE; /* which has four bits */

typedef struct multiply {
    tw_async operation;
    tw_tensor_atom atom;
    tw_tensor_access *accesses[2]; /* of what it reads in tensor memory, and of its sums */
    bool accumulates;

    /* Decoded. Rows are one block's. */
    int blocks, rows, columns, depth;
    tw_dtype inputs[2];
    bool is_transposed[2];
    int scaled_terms, scale_bytes[2]; /* that share a scale, or 0; the first byte of a word that each operand takes */
    bool scales_are_powers;
} multiply;

static uint32_t field(uint64_t descriptor, int first_bit, int bits) {
    return (uint32_t)(descriptor >> first_bit) & ((1u << bits) - 1);
}

/* ---- Decoding ---- */

static tw_dtype input_type(const tw_thread *self, int kind, uint32_t format) {
    if (kind == TW_KIND_F16 && format <= 1) return format ? TW_BF16 : TW_F16;
    if (kind == TW_KIND_TF32 && format == 2) return TW_F32;
    if ((kind == TW_KIND_F8 || kind == TW_KIND_MXF8) && format <= 1) return format ? TW_F8E5M2 : TW_F8E4M3;
    if (kind == TW_KIND_I8 && format == 1) return TW_I8;
    TW_INSIST(kind >= TW_KIND_MXF4 && format == 1, self,
              "instruction descriptor: its kind has no format %u that is simulated", format);
    return e2m1;
}

static void decode_scales(const tw_thread *self, multiply *it) {
    const uint32_t word = it->atom.instruction;
    const int kind = it->atom.kind;
    it->scaled_terms = kind == TW_KIND_NVF4 ? 16 : 32;
    it->scale_bytes[0] = (int)field(word, 29, 2), it->scale_bytes[1] = (int)field(word, 4, 2);
    it->scales_are_powers = field(word, 23, 1);
    const int scales = it->depth / it->scaled_terms;
    TW_INSIST(it->scale_bytes[0] % scales == 0 && it->scale_bytes[1] % scales == 0 && it->rows == MOST_ROWS &&
                  (it->scales_are_powers || kind == TW_KIND_NVF4) && !it->atom.holds_a,
              self, "instruction descriptor: %#x does not suit a multiply with block scales", word);
}

static void decode(const tw_thread *self, multiply *it) {
    const uint32_t word = it->atom.instruction;
    const int kind = it->atom.kind;
    const bool is_scaled = kind >= TW_KIND_MXF8;
    TW_INSIST(!(word & (is_scaled ? 0x8000604fu : 0xe080604fu)), self,
              "instruction descriptor: %#x sets a bit that is reserved, or not simulated", word);
    TW_INSIST(is_scaled || field(word, 4, 2) == (kind == TW_KIND_I8 ? 2u : 1u), self,
              "instruction descriptor: the sums of %#x are not f32, or for int8 s32", word);
    it->rows = (int)field(word, 24, 5) * 16 / it->blocks, it->columns = (int)field(word, 17, 6) * 8;
    for (int i = 0; i < 2; i++) {
        it->inputs[i] = input_type(self, kind, field(word, 7 + 3 * i, 3));
        it->is_transposed[i] = field(word, 15 + i, 1);
        TW_INSIST(!it->is_transposed[i] || (kind == TW_KIND_F16 && (i || !it->atom.holds_a)), self,
                  "instruction descriptor: only 16-bit operands in shared memory are simulated transposed");
    }
    it->depth = it->inputs[0] == e2m1 ? MOST_DEPTH : DEPTH_BYTES / (int)tw_dtype_size(it->inputs[0]);
    const int step = 8 * it->blocks *
                     (1 + ((it->atom.holds_a && it->rows == MOST_ROWS) || (kind == TW_KIND_I8 && it->columns > 32)));
    TW_INSIST((it->rows == MOST_ROWS || (it->rows == 64 && it->blocks == 1)) && it->columns &&
                  it->columns <= MOST_COLUMNS && it->columns % step == 0,
              self, "instruction descriptor: %d block(s) do not multiply %dx%d", it->blocks, it->rows * it->blocks,
              it->columns);
    if (is_scaled) decode_scales(self, it);
}

/* As wgmma's, once the version is checked. */
static uint64_t shared_descriptor(const tw_thread *self, const uint32_t *words) {
    static const uint64_t fields = 0xc0003fff3fff3fff, version = UINT64_C(1) << 46;
    const uint64_t descriptor = (uint64_t)words[1] << 32 | words[0];
    TW_INSIST((descriptor & ~fields) == version, self,
              "matrix descriptor: %#llx lacks bit 46, or sets one that is reserved, or not simulated",
              (unsigned long long)descriptor);
    return descriptor & fields;
}

/* ---- Multiplying ---- */

/* With 64 rows, they lie in the first half of each quarter of the lanes. */
static uint32_t lane_of(const multiply *it, int row) {
    return (uint32_t)(it->rows == MOST_ROWS ? row : row / TW_TENSOR_BAND * QUARTER + row % TW_TENSOR_BAND);
}

static double element_of(tw_dtype dtype, const void *bytes, int index) {
    static const double sizes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    if (dtype != e2m1) return tw_input_value(dtype, bytes, index);
    const int bits = ((const unsigned char *)bytes)[index / 2] >> index % 2 * 4;
    return bits & 8 ? -sizes[bits & 7] : sizes[bits & 7];
}

/* `values` is [row][k]. */
static void gather_shared(const multiply *it, tw_block *block, int operand, int rows, double *values) {
    const tw_actor *actor = &it->operation.actor;
    const uint64_t descriptor = shared_descriptor(actor->thread, operand ? it->atom.b : it->atom.a);
    const bool is_transposed = it->is_transposed[operand];
    const int run = it->depth * TW_SIM_CHUNK / DEPTH_BYTES;
    for (int row = 0; row < rows; row += is_transposed ? run : 1) {
        for (int k = 0; k < it->depth; k += is_transposed ? 1 : run) {
            const int line = is_transposed ? k : row, byte = (is_transposed ? row : k) / run * TW_SIM_CHUNK;
            const uint32_t address = tw_described_chunk(descriptor, is_transposed, (uint32_t)line, (uint32_t)byte);
            const void *chunk = tw_shared_access(block, address, TW_SIM_CHUNK, actor);
            for (int i = 0; i < run; i++)
                values[row * it->depth + k + i * (is_transposed ? it->depth : 1)] =
                    element_of(it->inputs[operand], chunk, i);
        }
    }
}

/* A row's scales lie in its lane of 32, a column for each 32 rows. Every quarter has them; this takes the first. */
static void apply_scales(const multiply *it, const tw_tensor_memory *memory, int operand, int rows, double *values) {
    for (int i = 0; it->scaled_terms && i < rows * it->depth; i++) {
        const int row = i / it->depth, byte = it->scale_bytes[operand] + i % it->depth / it->scaled_terms;
        const uint32_t bits =
            field(memory->words[row % QUARTER][it->atom.scales[operand] + (uint32_t)row / QUARTER], 8 * byte, 8);
        values[i] *= !it->scales_are_powers ? tw_dtype_decode(TW_F8E4M3, bits & 0x7f)
                     : bits == 0xff         ? NAN
                                            : ldexp(1, (int)bits - 127);
    }
}

TW_UNCHECKED static void add_row(const multiply *it, const double *a, const double *b, uint32_t *sums) {
    for (int column = 0; column < it->columns; column++, b += it->depth) {
        double parts[4] = {0};
        for (int k = 0; k < it->depth; k += 4)
            for (int i = 0; i < 4; i++) parts[i] += a[k + i] * b[k + i];
        const double product = parts[0] + parts[1] + (parts[2] + parts[3]);
        float sum = 0;
        if (!it->accumulates) sums[column] = 0;
        if (it->atom.kind == TW_KIND_I8) {
            sums[column] += (uint32_t)(int32_t)product;
            continue;
        }
        memcpy(&sum, &sums[column], sizeof sum);
        sum = (float)(sum + product);
        memcpy(&sums[column], &sum, sizeof sum);
    }
}

static void finish(tw_tensor_access *access) {
    access->is_over = access->is_released = true;
    access->time = access->thread->clock[access->thread->id];
}

static void complete_multiply(tw_async *operation) {
    const multiply *it = (const multiply *)operation;
    tw_machine *machine = operation->actor.thread->machine;
    tw_block *blocks = operation->actor.thread->block;
    if (!machine->tensor_operands)
        machine->tensor_operands =
            tw_cluster_allocate(machine, sizeof(double) * (MOST_ROWS + MOST_COLUMNS) * MOST_DEPTH);
    double *a = machine->tensor_operands, *b = a + (ptrdiff_t)MOST_ROWS * MOST_DEPTH;
    const int share = it->columns / it->blocks;
    for (tw_block *block = blocks; block < blocks + it->blocks; block++) {
        tw_tensor_memory *memory = block->tensor_memory;
        for (int half = 0; half < it->blocks; half++)
            gather_shared(it, blocks + half, 1, share, b + (ptrdiff_t)half * share * it->depth);
        if (!it->atom.holds_a) gather_shared(it, block, 0, it->rows, a);
        for (int i = 0; it->atom.holds_a && i < it->rows * it->depth; i++)
            a[i] = element_of(it->inputs[0], &memory->words[lane_of(it, i / it->depth)][it->atom.a[0]], i % it->depth);
        apply_scales(it, memory, 0, it->rows, a);
        apply_scales(it, memory, 1, it->columns, b);
        for (int row = 0; row < it->rows; row++)
            add_row(it, a + (ptrdiff_t)row * it->depth, b, &memory->words[lane_of(it, row)][it->atom.d]);
    }
    finish(it->accesses[0]);
    finish(it->accesses[1]);
}

/* How many blocks the thread's instructions reach. */
static int group_of(const tw_thread *self) {
    const tw_tensor_memory *memory = self->block->tensor_memory;
    TW_INSIST(memory, self, "not allocated: the block has no tensor memory");
    TW_INSIST(!memory->is_paired || tw_peer_of(self) > self->block, self,
              "wrong order in a pair: block %lld issues this, and does not lead", (long long)self->block->index);
    return 1 + memory->is_paired;
}

static void touch_all_lanes(const multiply *it, const tw_tensor_access *access, uint32_t address, int columns) {
    TW_INSIST(address >> 16 == 0, access->thread, "an operand in tensor memory starts at lane %u, not 0",
              address >> 16);
    for (int block = 0; block < it->blocks; block++)
        for (int row = 0; row < it->rows; row += TW_TENSOR_BAND)
            tw_tensor_touch(access->thread->block + block, access, lane_of(it, row), address, (uint32_t)columns);
}

void tw_sim_tensor_multiply(const struct tw_tensor_atom *atom, int accumulates) {
    tw_thread *self = TW_CALLER();
    multiply *it = tw_async_start(self, &self->tensor_queue, sizeof *it, TW_MATRIX_READ, complete_multiply);
    it->atom = *atom, it->accumulates = accumulates, it->blocks = group_of(self);
    decode(self, it);
    if (!atom->holds_a) shared_descriptor(self, atom->a);
    shared_descriptor(self, atom->b);
    it->accesses[0] = tw_tensor_access_start(self, TW_ATOM_READS);
    it->accesses[1] = tw_tensor_access_start(self, TW_ATOM_WRITES);
    it->accesses[1]->sums = (uint64_t)atom->d << 32 | (uint32_t)(it->rows << 16 | it->columns << 4 | atom->kind);
    if (atom->holds_a) touch_all_lanes(it, it->accesses[0], atom->a[0], DEPTH_BYTES / 4);
    for (int i = 0; i < 2 && it->scaled_terms; i++)
        touch_all_lanes(it, it->accesses[0], atom->scales[i], ((i ? it->columns : it->rows) + QUARTER - 1) / QUARTER);
    touch_all_lanes(it, it->accesses[1], atom->d, it->columns);
}

/* ---- Copies of scales, and commits ---- */

static void complete_copy(tw_async *operation) {
    const multiply *it = (const multiply *)operation;
    const uint64_t descriptor = shared_descriptor(operation->actor.thread, it->atom.a);
    for (tw_block *block = operation->actor.thread->block, *end = block + it->blocks; block < end; block++) {
        for (uint32_t lane = 0; lane < TW_TENSOR_LANES; lane++) {
            const uint32_t address = tw_described_chunk(descriptor, false, lane % QUARTER, 0);
            memcpy(&block->tensor_memory->words[lane][it->atom.d],
                   tw_shared_access(block, address, TW_SIM_CHUNK, &operation->actor), TW_SIM_CHUNK);
        }
    }
    finish(it->accesses[1]);
}

void tw_sim_tensor_copy(uint32_t to, const uint32_t *descriptor) {
    tw_thread *self = TW_CALLER();
    multiply *it = tw_async_start(self, &self->tensor_queue, sizeof *it, TW_MATRIX_READ, complete_copy);
    it->atom = (tw_tensor_atom){.d = to, .a = {descriptor[0], descriptor[1]}};
    it->blocks = group_of(self), it->rows = MOST_ROWS;
    it->accesses[1] = tw_tensor_access_start(self, TW_COPY_WRITES);
    touch_all_lanes(it, it->accesses[1], to, TW_SIM_CHUNK / 4);
}

/* It passes on what the thread knew at the commit, and all that its instructions have done since. */
static void complete_commit(tw_async *operation) {
    tw_barrier *barrier = operation->barrier;
    const tw_actor *actor = &operation->actor;
    if (!barrier->missing_arrivals || !barrier->block->live)
        tw_fault(actor->thread, actor->site,
                 "this commit reaches a barrier that awaits no arrival, or a block that has exited");
    barrier->deferred_arrivals--;
    tw_clock_merge(barrier->block->machine, barrier->gathered, actor->clock);
    tw_publish(actor->thread, barrier->gathered);
    tw_barrier_signal(barrier, actor, 1, 0);
}

void tw_sim_tensor_commit(uint32_t address, uint32_t block_mask) {
    tw_thread *self = TW_CALLER();
    tw_machine *machine = self->machine;
    group_of(self);
    TW_INSIST(block_mask >> machine->block_count == 0, self, "a commit to mask %#x in a cluster of %d", block_mask,
              machine->block_count);
    for (int rank = 0; rank < machine->block_count; rank++) {
        if (block_mask ? !(block_mask >> rank & 1) : rank != self->block->rank) continue;
        tw_barrier *barrier = tw_barrier_find(self, &machine->blocks[rank], address);
        tw_async *arrival = tw_async_start(self, &self->tensor_queue, sizeof *arrival, TW_BARRIER_USE, complete_commit);
        arrival->barrier = barrier;
        barrier->deferred_arrivals++;
    }
}
