/* Memory that is freed all at once. A plan keeps everything that it builds in one arena. */
#ifndef TW_CORE_ARENA_H
#define TW_CORE_ARENA_H

#include "core/status.h"

/* Zero is an empty arena. A failure sticks, so that a builder can make many calls and check `status` once. */
typedef struct tw_arena {
    struct tw_arena_block *blocks;
    char *next, *end;
    tw_status status;
} tw_arena;

/* Zeroed and 16-byte aligned. NULL, with `status` set, when memory runs out. */
void *tw_arena_allocate(tw_arena *arena, size_t bytes);
#define TW_NEW(arena, type, count) ((type *)tw_arena_allocate(arena, sizeof(type) * (size_t)(count)))

/* An array with room for item number `count`: `items` itself, or a larger copy. Start with NULL and no capacity. */
void *tw_arena_grow(tw_arena *arena, void *items, size_t item_size, int count, int *capacity);

/* "" when memory runs out. */
const char *tw_arena_string(tw_arena *arena, const char *text);

/* Keeps the first failure and its message. */
#define tw_arena_fail(arena, code, ...) \
    ((arena)->status == TW_OK ? (void)((arena)->status = tw_fail(code, __VA_ARGS__)) : (void)0)

void tw_arena_free(tw_arena *arena);

#endif
