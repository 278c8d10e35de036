#include "jit/amdgpu.h"

#include "core/system.h"
#include "core/text.h"
#include "jit/embedded.h"
#include "jit/host.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

void *tw_rocm_library(const tw_library_search *releases, const char *variable) {
    const char *chosen = tw_environment(variable);
    if (chosen) return tw_library_open_with_companions(chosen, releases->companions);

    /* A framework's own copy must be the one: its streams mean nothing to another. */
    for (const tw_library_search *release = releases; release->file; release++)
        if (tw_library_is_loaded(release->file)) return tw_library_open(release->file);
    tw_arena arena = {0};
    void *library = tw_library_find(&arena, releases);
    tw_arena_free(&arena);
    if (!library)
        tw_set_error("neither %s nor another of ROCm 6 or later was found; %s can name it", releases->file, variable);
    return library;
}

/* ---- A code object's figures ---- */

static const void *find_bytes(const void *bytes, size_t size, const char *wanted, size_t length) {
    for (const char *at = bytes; length <= size; at++, size--)
        if (*at == *wanted && memcmp(at, wanted, length) == 0) return at;
    return NULL;
}

/* Its note is a MessagePack map, in which a small number is one byte, and a larger one a tag and 1, 2 or 4 bytes. */
static int32_t figure(const tw_binary *binary, const char *key) {
    enum { FIRST_TAG = 0xcc, LAST_TAG = 0xce, LONGEST = 5 };
    const unsigned char *at =
        binary->size > LONGEST ? find_bytes(binary->bytes, binary->size - LONGEST, key, strlen(key)) : NULL;
    if (!at) return -1;
    at += strlen(key);
    if (*at < FIRST_TAG || *at > LAST_TAG) return *at < 0x80 ? *at : -1;
    uint32_t value = 0;
    for (int i = 1; i <= 1 << (*at - FIRST_TAG); i++) value = value << 8 | at[i];
    return (int32_t)value;
}

/* The code object's shared memory is the launch's own, so none is counted besides. */
static tw_resources resources_of(const tw_binary *binary) {
    int32_t spills = figure(binary, ".vgpr_spill_count");
    return (tw_resources){.registers = figure(binary, ".vgpr_count"),
                          .spill_bytes = spills < 0 ? -1 : 4 * spills,
                          .stack_bytes = figure(binary, ".private_segment_fixed_size")};
}

/* The code object's comment says which clang built it, as in "AMD clang version 20.0.0git (...)". */
static const char *name_compiler(tw_arena *arena, const char *through, const tw_binary *binary) {
    static const char mark[] = "clang version ";
    const char *at = find_bytes(binary->bytes, binary->size, mark, strlen(mark));
    tw_text name = {.arena = arena};
    tw_print(&name, "%s", through);
    if (at) tw_print(&name, " (%.*s)", (int)((const char *)binary->bytes + binary->size - at), at);
    return tw_text_string(&name);
}

/* ---- hipRTC ---- */

/* name, result, parameters */
#define HIPRTC_FUNCTIONS(X) \
    X(hiprtcGetErrorString, const char *, (int)) \
    X(hiprtcCreateProgram, int, (void **, const char *, const char *, int, const char **, const char **)) \
    X(hiprtcCompileProgram, int, (void *, int, const char **)) \
    X(hiprtcGetProgramLogSize, int, (void *, size_t *)) \
    X(hiprtcGetProgramLog, int, (void *, char *)) \
    X(hiprtcGetCodeSize, int, (void *, size_t *)) \
    X(hiprtcGetCode, int, (void *, char *)) \
    X(hiprtcDestroyProgram, int, (void **))

static struct {
    HIPRTC_FUNCTIONS(TW_FUNCTION_POINTER)
    bool is_open;
} hiprtc;

static tw_status bind_hiprtc(void) {
    void *library = tw_rocm_library(tw_hiprtc_releases, "TILEWAVE_HIPRTC");
    if (!library) return tw_fail(TW_NO_COMPILER, "no hipRTC: %s", tw_last_error());
#define BIND(name, result, parameters) \
    if (!tw_library_function(library, #name, (void *)&hiprtc.name)) \
        return tw_fail(TW_NO_COMPILER, "the hipRTC library has no " #name);
    HIPRTC_FUNCTIONS(BIND)
    hiprtc.is_open = true;
    return TW_OK;
}

static tw_status open_hiprtc(void) {
    static tw_lock lock = TW_LOCK_INITIALIZER;
    tw_lock_acquire(&lock);
    tw_status status = hiprtc.is_open ? TW_OK : bind_hiprtc();
    tw_lock_release(&lock);
    return status;
}

static tw_status check(int result) {
    return result ? tw_fail(TW_COMPILE_FAILED, "hipRTC: %s", hiprtc.hiprtcGetErrorString(result)) : TW_OK;
}

static tw_status compile_program(void *program, const tw_target *target, tw_arena *arena, tw_binary *binary) {
    char architecture[48];
    snprintf(architecture, sizeof architecture, "--offload-arch=%s", target->processor);
    const char *options[] = {architecture, "-std=c++20", "-O3", "-fno-strict-aliasing", "-fwrapv", "-w"};
    int result = hiprtc.hiprtcCompileProgram(program, TW_COUNT(options), options);

    size_t log_bytes = 0, size = 0;
    TW_TRY(check(hiprtc.hiprtcGetProgramLogSize(program, &log_bytes)));
    char *log = tw_arena_allocate(arena, log_bytes + 1);
    if (!log) return arena->status;
    if (log_bytes) TW_TRY(check(hiprtc.hiprtcGetProgramLog(program, log)));
    if (check(result) != TW_OK) return tw_fail(TW_COMPILE_FAILED, "%s\n%s", tw_last_error(), log);

    TW_TRY(check(hiprtc.hiprtcGetCodeSize(program, &size)));
    char *code = tw_arena_allocate(arena, size);
    if (!code) return arena->status;
    *binary = (tw_binary){.bytes = code, .size = size, .log = log};
    return check(hiprtc.hiprtcGetCode(program, code));
}

static tw_status compile_with_hiprtc(const tw_target *target, const char *source, tw_arena *arena, tw_binary *binary) {
    const char **names = NULL, **texts = NULL;
    TW_TRY(tw_embedded_lists(arena, &names, &texts));
    void *program = NULL;
    TW_TRY(check(hiprtc.hiprtcCreateProgram(&program, source, "prelude.hip", tw_embedded_file_count, texts, names)));
    tw_status status = compile_program(program, target, arena, binary);
    hiprtc.hiprtcDestroyProgram(&program);
    return status;
}

/* hipRTC crashes on a processor that is too new for it, and its file's name need not tell its release. So it is asked,
 * by compiling a test of its version for a processor that every release knows. */
static bool hiprtc_knows(const tw_target *target) {
    static _Atomic int known_llvm, unknown_llvm = INT_MAX;
    if (target->oldest_llvm > known_llvm && target->oldest_llvm < unknown_llvm) {
        char question[64];
        snprintf(question, sizeof question, "static_assert(__clang_major__ >= %d);", target->oldest_llvm);
        tw_arena arena = {0};
        tw_status status = compile_with_hiprtc(&(tw_target){.processor = "gfx90a"}, question, &arena, &(tw_binary){0});
        tw_arena_free(&arena);
        if (status == TW_OK) known_llvm = target->oldest_llvm;
        if (status == TW_COMPILE_FAILED) unknown_llvm = target->oldest_llvm;
    }
    return target->oldest_llvm <= known_llvm;
}

/* ---- clang ---- */

#define CLANG_OPTIONS \
    "-std=c11 --target=amdgcn-amd-amdhsa -mcode-object-version=5 -nogpulib -O3 -fno-strict-aliasing -fwrapv " \
    "-fconvergent-functions -Wno-pass-failed -Werror=implicit-function-declaration"

static tw_status compile_with_clang(const tw_target *target, const char *source, tw_arena *arena, tw_binary *binary) {
    static const char *const usual[] = {"clang-22", "clang-21", "clang-20", "amdclang", "/opt/rocm/bin/amdclang"};
    const char *chosen = tw_environment("TILEWAVE_AMD_CLANG");
    char options[sizeof CLANG_OPTIONS + 32];
    snprintf(options, sizeof options, CLANG_OPTIONS " -mcpu=%s", target->processor);
    tw_status status = TW_NO_COMPILER;
    for (int i = 0; status == TW_NO_COMPILER && i < (chosen ? 1 : TW_COUNT(usual)); i++)
        status = tw_run_compiler(chosen ? chosen : usual[i], options, source, arena, binary);
    if (status != TW_NO_COMPILER) return status;
    if (chosen) return tw_fail(status, "no clang at TILEWAVE_AMD_CLANG: %s", tw_last_error());
    return tw_fail(
        status,
        "no compiler for %s: install a hipRTC that knows it, or clang-22 and lld-22, or set TILEWAVE_HIPRTC or "
        "TILEWAVE_AMD_CLANG",
        target->name);
}

static tw_status compile(const tw_target *target, const char *source, tw_arena *arena, tw_binary *binary) {
    tw_status opened = tw_environment("TILEWAVE_AMD_CLANG") ? TW_UNSUPPORTED : open_hiprtc();
    if (opened == TW_NO_COMPILER && tw_environment("TILEWAVE_HIPRTC")) return opened;
    bool uses_hiprtc = opened == TW_OK && hiprtc_knows(target);
    TW_TRY((uses_hiprtc ? compile_with_hiprtc : compile_with_clang)(target, source, arena, binary));
    binary->compiler = name_compiler(arena, uses_hiprtc ? "hipRTC" : "clang", binary);
    binary->resources = resources_of(binary);
    return TW_OK;
}

const tw_compiler tw_amdgpu_compiler = {"amdgpu " CLANG_OPTIONS, compile, NULL};
