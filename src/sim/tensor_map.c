/* TMA: the limits of its maps, and loads and stores of their boxes. */
#include "core/integer.h"
#include "sim/machine.h"

#include <string.h>

enum { MAGIC = 0x70614d54, SHARED_ALIGNMENT = 128, MAP_ALIGNMENT = 64, MOST_BOX = 256, MOST_PIXELS = 1024 };

/* A tw_map_layout in the room that a real map takes. */
typedef struct map {
    char *base;
    int64_t stride_bytes[TW_MAP_RANK];
    uint32_t last[TW_MAP_RANK]; /* extent - 1 */
    uint32_t magic;
    int16_t box[TW_MAP_RANK], lower_corner[TW_MAP_RANK - 2], upper_corner[TW_MAP_RANK - 2];
    uint8_t steps[TW_MAP_RANK];
    uint8_t rank, element_bytes, swizzle_bytes;
    bool is_im2col, rounds_to_tf32;
} map;
_Static_assert(sizeof(map) <= TW_MAP_BYTES, "a map must fit its argument");

/* ---- Encoding ---- */

static tw_status check_range(const char *what, int axis, int64_t value, int64_t low, int64_t high, int64_t multiple) {
    if (value >= low && value <= high && value % multiple == 0) return TW_OK;
    return tw_fail(TW_DEVICE_ERROR, "tensor map: %s of axis %d is %lld; it must be from %lld to %lld, in steps of %lld",
                   what, axis, (long long)value, (long long)low, (long long)high, (long long)multiple);
}

/* The bits that an im2col map has for each corner and each filter offset. */
static int window_bits(int rank) { return 16 / (rank - 2); }

static tw_status check_window(const tw_map_layout *layout) {
    if (layout->rank < 3) return tw_fail(TW_DEVICE_ERROR, "tensor map: im2col needs rank 3 to 5, not %d", layout->rank);
    TW_TRY(check_range("the pixel count", 1, layout->box[1], 1, MOST_PIXELS, 1));
    int64_t limit = 1 << (window_bits(layout->rank) - 1);
    for (int axis = 1; axis < layout->rank - 1; axis++) {
        int lower = layout->lower_corner[axis - 1], upper = layout->upper_corner[axis - 1];
        TW_TRY(check_range("the lower corner", axis, lower, -limit, limit - 1, 1));
        TW_TRY(check_range("the upper corner", axis, upper, -limit, limit - 1, 1));
        TW_TRY(
            check_range("the span between the corners", axis, layout->extents[axis] + upper - lower, 1, INT64_MAX, 1));
    }
    return TW_OK;
}

static tw_status check_layout(const tw_map_layout *layout) {
    int size = layout->element_bytes, swizzle = layout->swizzle_bytes;
    if (layout->rank < 1 || layout->rank > TW_MAP_RANK)
        return tw_fail(TW_DEVICE_ERROR, "tensor map: the rank is %d; it must be 1 to %d", layout->rank, TW_MAP_RANK);
    if (size != 1 && size != 2 && size != 4 && size != 8)
        return tw_fail(TW_DEVICE_ERROR, "tensor map: elements have %d bytes; they must have 1, 2, 4 or 8", size);
    if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128)
        return tw_fail(TW_DEVICE_ERROR, "tensor map: the swizzle is %d bytes; it must be 0, 32, 64 or 128", swizzle);
    if (!layout->base || (uintptr_t)layout->base % 16)
        return tw_fail(TW_DEVICE_ERROR, "tensor map: the base is %p; it must be 16-byte aligned", layout->base);

    for (int axis = 0; axis < layout->rank; axis++) {
        TW_TRY(check_range("the extent", axis, layout->extents[axis], 1, (int64_t)1 << 32, 1));
        TW_TRY(check_range("the step", axis, layout->steps[axis], 1, axis ? 8 : 1, 1));
        if (axis) TW_TRY(check_range("the stride", axis, layout->stride_bytes[axis], 0, ((int64_t)1 << 40) - 16, 16));
        if (!axis || !layout->is_im2col) TW_TRY(check_range("the box", axis, layout->box[axis], 1, MOST_BOX, 1));
    }
    /* The driver also takes rows narrower than the swizzle, but where they land is not documented. */
    TW_TRY(check_range("the box's width in bytes", 0, (int64_t)layout->box[0] * size, swizzle ? swizzle : 16,
                       swizzle ? swizzle : MOST_BOX * size, 16));
    return layout->is_im2col ? check_window(layout) : TW_OK;
}

tw_status tw_sim_encode_map(const void *device, const tw_map_layout *layout, void *encoded) {
    (void)device;
    TW_TRY(check_layout(layout));
    map result = {
        .base = layout->base,
        .magic = MAGIC,
        .rank = (uint8_t)layout->rank,
        .element_bytes = (uint8_t)layout->element_bytes,
        .swizzle_bytes = (uint8_t)layout->swizzle_bytes,
        .is_im2col = layout->is_im2col,
        .rounds_to_tf32 = layout->rounds_to_tf32,
    };
    for (int axis = 0; axis < layout->rank; axis++) {
        result.stride_bytes[axis] = layout->stride_bytes[axis];
        result.last[axis] = (uint32_t)(layout->extents[axis] - 1);
        result.box[axis] = (int16_t)layout->box[axis];
        result.steps[axis] = (uint8_t)layout->steps[axis];
    }
    for (int axis = 0; layout->is_im2col && axis < layout->rank - 2; axis++) {
        result.lower_corner[axis] = (int16_t)layout->lower_corner[axis];
        result.upper_corner[axis] = (int16_t)layout->upper_corner[axis];
    }
    memset(encoded, 0, TW_MAP_BYTES);
    memcpy(encoded, &result, sizeof result);
    return TW_OK;
}

/* ---- Moving a box ---- */

typedef struct transfer {
    tw_async operation;
    map map;
    tw_block *block;
    uint32_t address;
    int64_t origin[TW_MAP_RANK];
    int64_t offsets[TW_MAP_RANK]; /* im2col's filter tap */
} transfer;

static int64_t row_count(const map *from) {
    if (from->is_im2col) return from->box[1];
    int64_t rows = 1;
    for (int axis = 1; axis < from->rank; axis++) rows *= tw_ceil_div(from->box[axis], from->steps[axis]);
    return rows;
}

/* A tiled box wraps at its own edges. An im2col column wraps at the corners, and runs on through the images. */
static void step_to_next_row(const transfer *move, int64_t *at) {
    const map *of = &move->map;
    for (int axis = 1; axis < of->rank; axis++) {
        at[axis] += of->steps[axis];
        if (axis == of->rank - 1) return;
        int64_t first = of->is_im2col ? of->lower_corner[axis - 1] : move->origin[axis];
        int64_t last = of->is_im2col ? (int64_t)of->last[axis] + of->upper_corner[axis - 1] : first + of->box[axis] - 1;
        if (at[axis] <= last) return;
        at[axis] = first;
    }
}

/* NULL if the row lies outside the tensor. */
static char *row_start(const transfer *move, const int64_t *at) {
    int64_t bytes = 0;
    for (int axis = 1; axis < move->map.rank; axis++) {
        int64_t coordinate = at[axis] + move->offsets[axis];
        if (coordinate < 0 || coordinate > move->map.last[axis]) return NULL;
        bytes += coordinate * move->map.stride_bytes[axis];
    }
    return move->map.base + bytes;
}

/* To nearest. Infinities and NaNs stay as they are. */
static void round_to_tf32(char *chunk) {
    uint32_t words[TW_SIM_CHUNK / 4];
    memcpy(words, chunk, sizeof words);
    for (int i = 0; i < TW_COUNT(words); i++)
        if ((words[i] & 0x7f800000) != 0x7f800000) words[i] = (words[i] + 0x1000) & ~0x1fffu;
    memcpy(chunk, words, sizeof words);
}

static void complete_transfer(tw_async *operation) {
    const transfer *move = (const transfer *)operation;
    const map *of = &move->map;
    bool loads = operation->actor.kind == TW_TMA_WRITE;
    int64_t begin = move->origin[0] * of->element_bytes, end = begin + (int64_t)of->box[0] * of->element_bytes;
    int64_t tensor_end = ((int64_t)of->last[0] + 1) * of->element_bytes, at[TW_MAP_RANK];
    memcpy(at, move->origin, sizeof at);

    uint32_t address = move->address;
    for (int64_t rows = row_count(of); rows > 0; rows--, step_to_next_row(move, at)) {
        char *row = row_start(move, at);
        for (int64_t byte = begin; byte < end; byte += TW_SIM_CHUNK, address += TW_SIM_CHUNK) {
            char *chunk =
                tw_shared_access(move->block, tw_swizzled(address, of->swizzle_bytes), TW_SIM_CHUNK, &operation->actor);
            if (loads) memset(chunk, 0, TW_SIM_CHUNK);
            if (!row || byte < 0 || byte >= tensor_end) continue;
            size_t inside = (size_t)tw_min(TW_SIM_CHUNK, tensor_end - byte);
            tw_check_global(&operation->actor, row + byte, inside, !loads);
            memcpy(loads ? chunk : row + byte, loads ? row + byte : chunk, inside);
            if (loads && of->rounds_to_tf32) round_to_tf32(chunk);
        }
    }
    if (!loads) return;
    tw_publish(operation->actor.thread, operation->barrier->gathered);
    tw_barrier_signal(operation->barrier, &operation->actor, 0, address - move->address);
}

static void check_window_start(const tw_thread *self, const transfer *move) {
    const map *of = &move->map;
    for (int axis = 1; axis < of->rank - 1; axis++) {
        long long first = of->lower_corner[axis - 1], last = (long long)of->last[axis] + of->upper_corner[axis - 1];
        TW_INSIST(move->origin[axis] >= first && move->origin[axis] <= last, self,
                  "an im2col column starts at %lld on axis %d, outside its corners, %lld and %lld",
                  (long long)move->origin[axis], axis, first, last);
        TW_INSIST(move->offsets[axis] >= 0 && move->offsets[axis] < 1 << window_bits(of->rank), self,
                  "the filter offset on axis %d is %lld; at rank %d it has %d bits", axis,
                  (long long)move->offsets[axis], of->rank, window_bits(of->rank));
    }
}

static transfer describe(const tw_thread *self, const tw_sim_box *box) {
    transfer move = {.block = self->block, .address = box->address};
    TW_INSIST((uintptr_t)box->map % MAP_ALIGNMENT == 0, self, "misaligned: a tensor map at %p", box->map);
    memcpy(&move.map, box->map, sizeof move.map);
    TW_INSIST(move.map.magic == MAGIC, self, "there is no tensor map at %p", box->map);
    TW_INSIST(move.map.rank == box->rank && move.map.is_im2col == (box->offsets != NULL), self,
              "a rank-%d %s instruction is given a rank-%d %s map", box->rank, box->offsets ? "im2col" : "tiled",
              move.map.rank, move.map.is_im2col ? "im2col" : "tiled");
    TW_INSIST(box->address % SHARED_ALIGNMENT == 0, self, "misaligned: a box at shared byte %d; it needs %d bytes",
              (int)box->address - TW_SIM_SHARED_BASE, SHARED_ALIGNMENT);
    for (int axis = 0; axis < box->rank; axis++) move.origin[axis] = box->origin[axis];
    TW_INSIST(move.origin[0] * move.map.element_bytes % TW_SIM_CHUNK == 0, self,
              "misaligned: a box starts at element %d of its rows, which is not on a 16-byte boundary", box->origin[0]);
    if (!box->offsets) return move;
    for (int axis = 1; axis < box->rank - 1; axis++) move.offsets[axis] = box->offsets[axis - 1];
    check_window_start(self, &move);
    return move;
}

static tw_async *start(tw_thread *self, tw_queue *queue, transfer move, tw_access_kind kind) {
    transfer *started = tw_async_start(self, queue, sizeof move, kind, complete_transfer);
    move.operation = started->operation;
    *started = move;
    return &started->operation;
}

void tw_sim_box_load(const tw_sim_box *box, uint32_t barrier_address, uint32_t block_mask) {
    tw_thread *self = TW_CALLER();
    tw_machine *machine = self->machine;
    TW_INSIST(block_mask >> machine->block_count == 0, self, "a multicast to mask %#x in a cluster of %d", block_mask,
              machine->block_count);
    transfer move = describe(self, box);
    for (int rank = 0; rank < machine->block_count; rank++) {
        if (block_mask ? !(block_mask >> rank & 1) : rank != self->block->rank) continue;
        move.block = &machine->blocks[rank];
        tw_barrier *barrier = tw_barrier_find(self, move.block - (box->is_paired && rank % 2), barrier_address);
        start(self, &barrier->inbound, move, TW_TMA_WRITE)->barrier = barrier;
    }
}

void tw_sim_box_store(const tw_sim_box *box) {
    tw_thread *self = TW_CALLER();
    transfer move = describe(self, box);
    for (int axis = 0; axis < box->rank; axis++)
        TW_INSIST(box->origin[axis] >= 0, self, "a TMA store starts at %d on axis %d; only loads may start below 0",
                  box->origin[axis], axis);
    start(self, &self->stores, move, TW_TMA_READ);
}

void tw_sim_stores_commit(void) { TW_CALLER()->stores.commits++; }
void tw_sim_stores_wait(int pending) { tw_queue_wait(&TW_CALLER()->stores, pending); }
