/* Binaries on disk. The cache is only ever a short cut: whatever is wrong with it costs a compile. */
#ifndef TW_JIT_CACHE_H
#define TW_JIT_CACHE_H

#include "jit/compiler.h"
#include "jit/sha256.h"

/* Covers all that decides a binary but the compiler's version, so that entries serve where there is no compiler. */
tw_status tw_cache_key(const tw_compiler *compiler, const tw_target *target, const char *source, tw_digest *key);

/* False, with the reason as the thread's message, unless there is a sound entry. */
bool tw_cache_read(const tw_digest *key, tw_arena *arena, tw_binary *binary);

/* Also evicts the least recently used entries, if the cache has outgrown its cap. */
void tw_cache_write(const tw_digest *key, const tw_binary *binary);

/* The cache's folder. NULL, with the reason as the thread's message, if there is none that can be trusted. */
const char *tw_cache_folder(tw_arena *arena, bool create);

#endif
