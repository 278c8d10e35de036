/* A kernel pack: cache entries and tuning records in one file, which docs/embedding.md lays out. */
#ifndef TW_JIT_PACK_H
#define TW_JIT_PACK_H

#include "jit/cache.h"

typedef struct tw_packed_kernel {
    tw_digest key;
    tw_binary binary;
} tw_packed_kernel;

typedef struct tw_pack {
    const char *processors; /* that its kernels are for, each after a space */
    const char *tuning_records;
    tw_packed_kernel *kernels; /* in the order of their keys, once it is encoded or decoded */
    int count;
    const struct tw_pack *next;
} tw_pack;

bool tw_is_pack(const char *bytes, size_t size);

/* Sorts the kernels, and appends the file's bytes to an empty text. */
void tw_pack_encode(tw_pack *pack, tw_text *file);

/* The pack points into `bytes`, which are 16-byte aligned. A failure's message goes on from the pack's name. */
tw_status tw_pack_decode(const char *bytes, size_t size, tw_arena *arena, tw_pack *pack);

/* Searches the pack and those that follow it. NULL if none has the kernel. */
const tw_binary *tw_pack_find(const tw_pack *pack, const tw_digest *key);

#endif
