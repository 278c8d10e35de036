/* SHA-256 (FIPS 180-4), which names and guards the entries of the disk cache. */
#ifndef TW_JIT_SHA256_H
#define TW_JIT_SHA256_H

#include <stddef.h>

typedef struct tw_digest {
    char hex[65];
} tw_digest;

tw_digest tw_sha256(const void *bytes, size_t size);

#endif
