/* The files of kernels/, which the build embeds in the library. */
#ifndef TW_JIT_EMBEDDED_H
#define TW_JIT_EMBEDDED_H

#include "core/arena.h"

typedef struct tw_embedded_file {
    const char *name; /* relative to kernels/, as an #include spells it: "tile/ring.h" */
    const char *text;
} tw_embedded_file;

extern const tw_embedded_file tw_embedded_files[];
extern const int tw_embedded_file_count;

/* SHA-256 of them all, in hexadecimal. */
extern const char tw_embedded_digest[];

/* The same, as the run-time compilers take them. */
static inline tw_status tw_embedded_lists(tw_arena *arena, const char ***names, const char ***texts) {
    *names = TW_NEW(arena, const char *, tw_embedded_file_count);
    *texts = TW_NEW(arena, const char *, tw_embedded_file_count);
    for (int i = 0; *names && *texts && i < tw_embedded_file_count; i++)
        (*names)[i] = tw_embedded_files[i].name, (*texts)[i] = tw_embedded_files[i].text;
    return arena->status;
}

#endif
