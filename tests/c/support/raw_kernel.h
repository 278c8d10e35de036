/* Kernels of tests/c/kernels/, written straight against kernels/arch/ and launched with no plan. */
#ifndef TESTS_RAW_KERNEL_H
#define TESTS_RAW_KERNEL_H

#include "device/device.h"
#include "jit/atom.h"

/* What such a kernel sees as `args`. */
typedef struct raw_arguments {
    _Alignas(TW_MAP_BYTES) char maps[2][TW_MAP_BYTES];
    void *in, *out;
    int option[16];
    char fault[32]; /* planted("NAME") is true if this is NAME */
} raw_arguments;

typedef struct raw_atom {
    const char *name;
    tw_atom_use use;
} raw_atom;

/* Set `device`, and the launch's name (its file's too), threads, cluster and shared bytes. */
typedef struct raw_kernel {
    tw_device *device;
    tw_launch launch;
    raw_atom atoms[8];   /* of tw_mma(0, ...) and on, up to the first without a name */
    const char *defines; /* precede the machine's header; may be NULL */
    tw_arena arena;
    const char *text;
    tw_region regions[2];
} raw_kernel;

/* Reports failure as a failed check. */
bool raw_kernel_load(raw_kernel *kernel);
void raw_kernel_unload(raw_kernel *kernel);

/* `in` is read-only. */
tw_dispatch raw_kernel_dispatch(raw_kernel *kernel, raw_arguments *arguments, int blocks, size_t in_bytes,
                                size_t out_bytes);
tw_status raw_kernel_run(raw_kernel *kernel, raw_arguments *arguments, int blocks, size_t in_bytes, size_t out_bytes);

/* "NAME.c:LINE" for the first line that contains `code`. */
const char *raw_kernel_place(raw_kernel *kernel, const char *code);

#endif
