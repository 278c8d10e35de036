/* Allocating a workload's buffers, and filling its inputs. */
#include "ops/sample.h"
#include "profile/profile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PALETTE_SIZE = 4096, FILL_CHUNK = 1 << 20 /* elements */, CACHES_TO_ROTATE_PAST = 3 };

/* Random elements are drawn from a palette that is converted to their type once, so filling runs at memory speed. */
typedef struct filling {
    uint64_t palette[PALETTE_SIZE];
    char *elements;
    int64_t count;
    size_t size;
    uint64_t seed;
} filling;

static inline void fill_range(const filling *fill, int64_t first, int64_t end, size_t size) {
    uint64_t bits = 0;
    for (int64_t i = first; i < end; i++, bits >>= 16) {
        if (i % 4 == 0) bits = scrambled(fill->seed + (uint64_t)i);
        memcpy(fill->elements + i * size, (const char *)fill->palette + bits % PALETTE_SIZE * size, size);
    }
}

static void fill_chunk(void *context, int64_t chunk) {
    const filling *fill = context;
    int64_t first = chunk * FILL_CHUNK, end = smaller(first + FILL_CHUNK, fill->count);
    switch (fill->size) { /* a constant size makes each copy one move */
    case 1: fill_range(fill, first, end, 1); break;
    case 2: fill_range(fill, first, end, 2); break;
    case 4: fill_range(fill, first, end, 4); break;
    default: fill_range(fill, first, end, 8);
    }
}

static double random_fraction(uint64_t counter) { return ((double)(scrambled(counter) >> 12) + 0.5) * 0x1p-52; }

static tw_status fill_input(const cli_buffer *buffer, int slot, char *pointer) {
    tw_dtype dtype = buffer->tensor.dtype;
    if (buffer->fill.contents) {
        for (int64_t i = 0, index[TW_MAX_RANK]; i < element_count(&buffer->tensor); i++) {
            tw_index_at(&buffer->tensor, i, index);
            tw_dtype_store(dtype, pointer, tw_offset_at(&buffer->tensor, index),
                           buffer->fill.contents[buffer->fill.period ? i % buffer->fill.period : i]);
        }
        return TW_OK;
    }
    cli_span reached = span_of(&buffer->tensor);
    tw_fill shape = buffer->fill;
    if (is_integer(dtype)) shape.spread *= 40; /* reaches the ends of i8 */
    filling fill = {.elements = pointer - reached.before, .size = tw_dtype_size(dtype), .seed = scrambled(slot)};
    fill.count = reached.bytes / (int64_t)fill.size;
    double values[PALETTE_SIZE];
    for (uint64_t i = 0; i < PALETTE_SIZE; i++) {
        double u = random_fraction(fill.seed - 2 * i - 1), v = random_fraction(fill.seed - 2 * i - 2);
        values[i] =
            shape.center + shape.spread * (shape.is_uniform ? 2 * u - 1 : sqrt(-2 * log(u)) * cos(2 * M_PI * v));
    }
    TRY(tw_convert_from_f64(dtype, values, fill.palette, PALETTE_SIZE));
    in_parallel(ceil_div(fill.count, FILL_CHUNK), fill_chunk, &fill);
    return TW_OK;
}

/* Where a tensor's pointer lies in its block, which is 256-byte aligned: it has the stated alignment, and no more. */
static int64_t pointer_offset(const tw_tensor *tensor) {
    return GUARD_BYTES + ceil_div(span_of(tensor).before, 256) * 256 + tensor->alignment % 256;
}

static int64_t block_bytes(const tw_tensor *tensor) {
    cli_span reached = span_of(tensor);
    return ceil_div(pointer_offset(tensor) - reached.before + reached.bytes + GUARD_BYTES, 256) * 256;
}

/* Where the device uses the host's memory, the reference can read an input that runs leave alone from its first set. */
static bool needs_host_copy(const cli_setup *setup, const cli_buffer *buffer) {
    return buffer->fill.is_read && (buffer->is_output || !setup->info.uses_host_memory);
}

static tw_status count_sets(const cli_setup *setup, const cli_workload *work, size_t workspace_size, int *sets) {
    int64_t on_device = 0, on_host = 0, host_has = host_memory_bytes();
    for (const cli_buffer *buffer = work->buffers; buffer < work->buffers + TW_MAX_BUFFERS; buffer++) {
        if (buffer->tensor.dtype) on_device += block_bytes(&buffer->tensor);
        if (needs_host_copy(setup, buffer)) on_host += block_bytes(&buffer->tensor);
    }
    double needed = (double)on_device + (double)workspace_size + (setup->info.uses_host_memory ? (double)on_host : 0);
    if (needed > (double)setup->info.memory_bytes)
        return fail("the problem needs %.4g GB, and %s has %.4g GB", needed / 1e9, setup->info.name,
                    (double)setup->info.memory_bytes / 1e9);
    if (on_host > host_has)
        return fail("the inputs need %.4g GB on the host, which has %.4g GB", (double)on_host / 1e9,
                    (double)host_has / 1e9);
    int64_t past_cache = ceil_div(CACHES_TO_ROTATE_PAST * setup->info.cache_bytes, larger(on_device, 1));
    *sets = setup->is_timed ? (int)larger(1, smaller(past_cache, MAX_SETS)) : 1;
    return TW_OK;
}

static tw_status prepare_buffer(const cli_setup *setup, const cli_buffer *buffer, int slot, cli_memory *memory) {
    int64_t bytes = block_bytes(&buffer->tensor), offset = pointer_offset(&buffer->tensor);
    TRY(tw_device_allocate(setup->device, bytes * memory->set_count, &memory->device_blocks[slot]));
    for (int set = 0; set < memory->set_count; set++)
        memory->sets[set].buffers[slot] = (char *)memory->device_blocks[slot] + set * bytes + offset;
    if (!buffer->fill.is_read) return TW_OK;

    char *source = memory->sets[0].buffers[slot];
    if (needs_host_copy(setup, buffer)) {
        if (!(memory->host_blocks[slot] = allocate_pages((size_t)bytes)))
            return fail("the host has no memory for %s", buffer->name);
        source = (char *)memory->host_blocks[slot] + offset;
    }
    memory->host.buffers[slot] = source;
    cli_span reached = span_of(&buffer->tensor);
    TRY(fill_input(buffer, slot, source));
    for (int set = 0; set < memory->set_count; set++) {
        char *copy = memory->sets[set].buffers[slot];
        if (copy != source)
            TRY(tw_device_write(setup->device, copy - reached.before, source - reached.before, reached.bytes));
    }
    return TW_OK;
}

tw_status prepare_memory(const cli_setup *setup, const cli_workload *work, size_t workspace_size, cli_memory *memory) {
    memset(memory, 0, sizeof *memory);
    TRY(count_sets(setup, work, workspace_size, &memory->set_count));
    for (int slot = 0; slot < TW_MAX_BUFFERS; slot++)
        if (work->buffers[slot].tensor.dtype) TRY(prepare_buffer(setup, &work->buffers[slot], slot, memory));
    if (workspace_size) TRY(tw_device_allocate(setup->device, workspace_size, &memory->sets[0].workspace));
    for (int set = 0; set < memory->set_count; set++) {
        memory->sets[set].workspace = memory->sets[0].workspace;
        memory->sets[set].workspace_size = workspace_size;
    }
    return TW_OK;
}

tw_status pack_weights(const cli_setup *setup, const tw_schema *schema, const tw_plan *plan, cli_memory *memory) {
    const tw_task *task = NULL;
    TRY(tw_plan_task(plan, schema->op, &task));
    int64_t bytes = larger(ceil_div((int64_t)tw_plan_packed_size(plan), 256), 1) * 256;
    TRY(tw_device_allocate(setup->device, bytes * memory->set_count, &memory->packed_block));
    for (int set = 0; set < memory->set_count; set++) {
        void **weights = &memory->sets[set].buffers[task->weights - task->buffers];
        const tw_pack_args args = {sizeof args, *weights, (char *)memory->packed_block + set * bytes, bytes};
        TRY(tw_plan_pack_weights(plan, &args, NULL));
        *weights = args.packed;
    }
    return TW_OK;
}

void release_memory(const cli_setup *setup, cli_memory *memory) {
    if (memory->packed_block) tw_device_free(setup->device, memory->packed_block);
    for (int slot = 0; slot < TW_MAX_BUFFERS; slot++) {
        free_pages(memory->host_blocks[slot]);
        if (memory->device_blocks[slot]) tw_device_free(setup->device, memory->device_blocks[slot]);
    }
    if (memory->sets[0].workspace) tw_device_free(setup->device, memory->sets[0].workspace);
}
