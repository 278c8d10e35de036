/* The files of kernels/, which the build embeds in the library. */
#ifndef TW_JIT_EMBEDDED_H
#define TW_JIT_EMBEDDED_H

typedef struct tw_embedded_file {
    const char *name; /* relative to kernels/, as an #include spells it: "tile/ring.h" */
    const char *text;
} tw_embedded_file;

extern const tw_embedded_file tw_embedded_files[];
extern const int tw_embedded_file_count;

/* SHA-256 of them all, in hexadecimal. */
extern const char tw_embedded_digest[];

#endif
