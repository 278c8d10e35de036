/* Compiling for AMD's GPUs: with hipRTC where it is installed and knows the target, and otherwise with clang. */
#ifndef TW_JIT_AMDGPU_H
#define TW_JIT_AMDGPU_H

#include "core/system.h"
#include "jit/compiler.h"

extern const tw_compiler tw_amdgpu_compiler;

/* One of ROCm's libraries: the file that `variable` names, or else the newest release found. NULL,
 * with the thread's message set, if there is none. */
void *tw_rocm_library(const tw_library_search *releases, const char *variable);

#endif
