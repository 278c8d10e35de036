#include "core/arena.h"

#include "core/memory.h"

#include <string.h>

enum { BLOCK_BYTES = 32 * 1024, ALIGNMENT = 16 };

struct tw_arena_block {
    struct tw_arena_block *previous;
    _Alignas(ALIGNMENT) char bytes[];
};

void *tw_arena_allocate(tw_arena *arena, size_t bytes) {
    size_t padded = bytes / ALIGNMENT * ALIGNMENT + ALIGNMENT;
    if (!arena->blocks || padded > (size_t)(arena->end - arena->next) || padded < bytes) {
        size_t room = padded > BLOCK_BYTES ? padded : BLOCK_BYTES;
        struct tw_arena_block *block =
            bytes < SIZE_MAX / 4 ? tw_host_allocate_aligned(sizeof *block + room, ALIGNMENT) : NULL;
        if (!block) {
            tw_arena_fail(arena, TW_OUT_OF_MEMORY, "out of host memory: %zu bytes were needed", bytes);
            return NULL;
        }
        block->previous = arena->blocks;
        arena->blocks = block;
        arena->next = block->bytes;
        arena->end = block->bytes + room;
    }
    void *memory = memset(arena->next, 0, bytes);
    arena->next += padded;
    return memory;
}

void *tw_arena_grow(tw_arena *arena, void *items, size_t item_size, int count, int *capacity) {
    if (count < *capacity) return items;
    int larger = count < 8 ? 16 : 2 * count;
    void *copy = tw_arena_allocate(arena, item_size * (size_t)larger);
    if (!copy) return NULL;
    if (items) memcpy(copy, items, item_size * (size_t)*capacity);
    *capacity = larger;
    return copy;
}

const char *tw_arena_string(tw_arena *arena, const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = tw_arena_allocate(arena, bytes);
    return copy ? memcpy(copy, text, bytes) : "";
}

void tw_arena_free(tw_arena *arena) {
    struct tw_arena_block *block = arena->blocks;
    *arena = (tw_arena){0}; /* first, as an arena may live in one of its own blocks */
    while (block) {
        struct tw_arena_block *previous = block->previous;
        tw_host_free(block);
        block = previous;
    }
}
