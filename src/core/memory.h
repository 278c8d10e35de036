/* Host memory, from the program's allocator if it has set one. Most of the library asks an arena instead. */
#ifndef TW_CORE_MEMORY_H
#define TW_CORE_MEMORY_H

#include <stddef.h>

/* Not zeroed. NULL, with the thread's message set, if there is none. `alignment` is a power of two, at least 16. */
void *tw_host_allocate_aligned(size_t bytes, size_t alignment);

/* Zeroed, and 16-byte aligned. */
void *tw_host_allocate(size_t bytes);

void tw_host_free(void *memory);

#endif
