/* Binaries on disk. The cache is only ever a short cut: whatever is wrong with it costs a compile.
 *
 * `setting` is a device's cache_folder: NULL for the user's, and "" for none. Functions that give false or NULL set
 * the thread's message. */
#ifndef TW_JIT_CACHE_H
#define TW_JIT_CACHE_H

#include "core/text.h"
#include "jit/compiler.h"
#include "jit/sha256.h"

/* Covers all that decides a binary but the compiler's version, so that entries serve where there is no compiler. */
tw_status tw_cache_key(const tw_compiler *compiler, const tw_target *target, const char *source, tw_digest *key);

/* The folder's path, whether or not it exists. */
const char *tw_cache_folder(const char *setting, tw_arena *arena);

bool tw_cache_read(const char *setting, const tw_digest *key, tw_arena *arena, tw_binary *binary);

/* Whether there is an entry that could be read, though it may be damaged. */
bool tw_cache_has(const char *setting, const tw_digest *key);

/* Also evicts the least recently used entries, if the cache has outgrown its cap. */
bool tw_cache_write(const char *setting, const tw_digest *key, const tw_binary *binary);

/* Appends an entry's bytes. */
void tw_cache_encode(const tw_digest *key, const tw_binary *binary, tw_text *text);

/* The length of the entry that `bytes` start with, or 0 if they are too few. It leaves the checksum to the caller. */
size_t tw_cache_decode(const char *bytes, size_t size, tw_digest *key, tw_binary *binary);

#endif
