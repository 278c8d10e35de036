/* The host's C compiler, which builds kernels for the simulator as shared libraries. */
#ifndef TW_JIT_HOST_H
#define TW_JIT_HOST_H

#include "jit/compiler.h"

/* Both record lines, and their folder as ".". The second does not optimise, and records variables too. */
extern const tw_compiler tw_host_compiler, tw_host_debug_compiler;

/* Compiles with a program that takes gcc's command line; spaces part the options. TW_NO_COMPILER if it cannot start. */
tw_status tw_run_compiler(const char *program, const char *options, const char *source, tw_arena *arena,
                          tw_binary *binary);

/* Writes `source` as prelude.c, and the embedded files beside it. */
tw_status tw_write_sources(tw_arena *arena, const char *folder, const char *source);

#endif
