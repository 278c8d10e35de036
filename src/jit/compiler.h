/* A compiler turns a prelude, with the embedded files that it includes, into a binary. */
#ifndef TW_JIT_COMPILER_H
#define TW_JIT_COMPILER_H

#include "core/arena.h"
#include "jit/target.h"

/* The compiler's figures; -1 where it gave none. */
typedef struct tw_resources {
    int32_t registers;
    int32_t static_shared_bytes;
    int32_t spill_bytes;
    int32_t stack_bytes;
    int32_t is_serialized; /* 1 if it gave up overlapping the matrix instructions */
} tw_resources;

typedef struct tw_binary {
    const void *bytes;
    size_t size;
    const char *log;
    const char *compiler; /* its name and version */
    tw_resources resources;
} tw_binary;

typedef struct tw_compiler {
    /* All that decides a binary besides its source and the target's processor. It goes into the cache key. */
    const char *options;

    /* Fills `binary`, which arrives with no figures and empty strings, from `arena`. Many threads call it at once.
     * Fails with TW_NO_COMPILER, or with TW_COMPILE_FAILED and the log in its message. */
    tw_status (*compile)(const tw_target *target, const char *source, tw_arena *arena, tw_binary *binary);

    /* Whether the compiler at hand is a later release than the one that built the binary. May be NULL. */
    bool (*supersedes)(const tw_binary *binary);
} tw_compiler;

#endif
