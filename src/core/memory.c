#include "core/memory.h"

#include "core/status.h"

#include <tilewave/embed.h>

#include <stdlib.h>
#include <string.h>

/* Lies right before each block, so that the block goes back to the allocator that gave it. */
typedef struct origin {
    const tw_allocator *allocator; /* NULL for the C library's */
    void *start;
} origin;

static const tw_allocator *_Atomic programs_allocator;

tw_status tw_set_allocator(const tw_allocator *allocator) {
    if (allocator && !(allocator->allocate && allocator->release))
        return tw_fail(TW_INVALID_ARGUMENT, "an allocator needs both allocate and release");
    programs_allocator = allocator;
    return TW_OK;
}

void *tw_host_allocate_aligned(size_t bytes, size_t alignment) {
    const tw_allocator *allocator = programs_allocator;
    size_t whole = bytes + sizeof(origin) + alignment - 1;
    char *start = bytes > SIZE_MAX / 4 ? NULL
                  : allocator          ? allocator->allocate(allocator->context, whole)
                                       : malloc(whole);
    if (!start) return tw_set_error("out of host memory: %zu bytes were needed", bytes), NULL;
    char *memory = start + sizeof(origin) + (0 - (uintptr_t)(start + sizeof(origin))) % alignment;
    ((origin *)memory)[-1] = (origin){allocator, start};
    return memory;
}

void *tw_host_allocate(size_t bytes) {
    void *memory = tw_host_allocate_aligned(bytes, 16);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void tw_host_free(void *memory) {
    if (!memory) return;
    origin from = ((const origin *)memory)[-1];
    if (from.allocator)
        from.allocator->release(from.allocator->context, from.start);
    else
        free(from.start);
}
