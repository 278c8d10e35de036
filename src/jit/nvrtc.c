#include "jit/nvrtc.h"

#include "core/system.h"
#include "core/text.h"
#include "jit/embedded.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };

static struct {
    TW_NVRTC_FUNCTIONS(TW_FUNCTION_POINTER)
    int version; /* 1209 for 12.9; zero until the library is open */
    char name[32];
} nvrtc;

static atomic_int preferred_major = NEWEST_MAJOR;

void tw_nvrtc_prefer(int major) { preferred_major = major > OLDEST_MAJOR ? NEWEST_MAJOR : OLDEST_MAJOR; }

/* ---- Finding the library ---- */

#define PIP_FOLDERS "nvidia/{cu13,cuda_nvrtc}/lib"
#define PYTHON_FOLDERS "lib/python3*/{site,dist}-packages/" PIP_FOLDERS

static void *open_below(tw_arena *arena, const char *root, const char *folders, const char *file) {
    if (!root) return NULL;
    for (const char **folder = tw_files_matching(arena, root, folders); *folder; folder++) {
        const char *path = tw_files_matching(arena, *folder, file)[0];
        void *library = path ? tw_library_open(path) : NULL;
        if (!library) continue;
        /* NVRTC opens its other half by name alone, which finds it outside the loader's path only if it is loaded. */
        for (const char **half = tw_files_matching(arena, *folder, "libnvrtc-builtins.so.*"); *half; half++)
            tw_library_open(*half);
        return library;
    }
    return NULL;
}

static void *open_release(tw_arena *arena, int major) {
    const struct {
        const char *root, *folders;
    } places[] = {
        {tw_own_folder(arena), "{..,../..}/" PIP_FOLDERS},
        {tw_environment("VIRTUAL_ENV"), PYTHON_FOLDERS},
        {tw_environment("CONDA_PREFIX"), "{lib," PYTHON_FOLDERS "}"},
        {tw_environment("CUDA_HOME"), "lib{64,}"},
        {tw_environment("CUDA_PATH"), "lib{64,}"},
        {"", "{usr/local,opt}/cuda*/lib{64,}"},
        {tw_environment("HOME"), ".local/" PYTHON_FOLDERS},
        {"", "usr/local/" PYTHON_FOLDERS},
    };
    char file[32];
    snprintf(file, sizeof file, "libnvrtc.so.%d", major);
    void *library = tw_library_open(file);
    for (int i = 0; !library && i < TW_COUNT(places); i++)
        library = open_below(arena, places[i].root, places[i].folders, file);
    return library;
}

static tw_status find_library(void **library) {
    const char *chosen = tw_environment("TILEWAVE_NVRTC");
    if (chosen) {
        *library = tw_library_open(chosen);
        return *library ? TW_OK : tw_fail(TW_NO_COMPILER, "no NVRTC at TILEWAVE_NVRTC: %s", tw_last_error());
    }
    tw_arena arena = {0};
    int first = preferred_major;
    *library = open_release(&arena, first);
    if (!*library) *library = open_release(&arena, OLDEST_MAJOR + NEWEST_MAJOR - first);
    tw_status status = arena.status;
    tw_arena_free(&arena);
    if (*library) return TW_OK;
    if (status != TW_OK) return tw_fail(status, "out of host memory while looking for NVRTC");
    return tw_fail(TW_NO_COMPILER, "NVRTC 12 or 13 was not found: install it (pip install nvidia-cuda-nvrtc), or set "
                                   "TILEWAVE_NVRTC to the path of libnvrtc.so");
}

static tw_status bind_library(void) {
    void *library = NULL;
    TW_TRY(find_library(&library));
#define BIND(name, result, parameters) \
    if (!tw_library_function(library, #name, (void *)&nvrtc.name)) \
        return tw_fail(TW_NO_COMPILER, "the NVRTC library has no " #name);
    TW_NVRTC_FUNCTIONS(BIND)
    int major = 0, minor = 0;
    nvrtc.nvrtcVersion(&major, &minor);
    if (major < OLDEST_MAJOR)
        return tw_fail(TW_NO_COMPILER, "NVRTC is version %d.%d; %d or later is needed", major, minor, OLDEST_MAJOR);
    snprintf(nvrtc.name, sizeof nvrtc.name, "NVRTC %d.%d", major, minor);
    nvrtc.version = 100 * major + minor;
    return TW_OK;
}

static tw_status open_library(void) {
    static tw_lock lock = TW_LOCK_INITIALIZER;
    tw_lock_acquire(&lock);
    tw_status status = nvrtc.version ? TW_OK : bind_library();
    tw_lock_release(&lock);
    return status;
}

/* ---- Compiling ---- */

/* The largest number that stands right before `unit` in the log, or `otherwise`. */
static int32_t figure(const char *log, const char *unit, int32_t otherwise) {
    int32_t largest = otherwise;
    for (const char *end = strstr(log, unit); end; end = strstr(end + 1, unit)) {
        const char *digits = end;
        while (digits > log && isdigit((unsigned char)digits[-1])) digits--;
        int32_t value = digits < end ? (int32_t)strtol(digits, NULL, 10) : otherwise;
        if (value > largest) largest = value;
    }
    return largest;
}

tw_resources tw_ptxas_resources(const char *log) {
    int32_t registers = figure(log, " registers", -1);
    return (tw_resources){.registers = registers,
                          .static_shared_bytes = figure(log, " bytes smem", registers < 0 ? -1 : 0),
                          .spill_bytes = figure(log, " bytes spill stores", -1),
                          .stack_bytes = figure(log, " bytes stack frame", -1),
                          .is_serialized = strstr(log, "Potential Performance Loss") != NULL};
}

static tw_status check(nvrtcResult result) {
    return result ? tw_fail(TW_COMPILE_FAILED, "%s: %s", nvrtc.name, nvrtc.nvrtcGetErrorString(result)) : TW_OK;
}

static tw_status compile_program(nvrtcProgram program, const tw_target *target, tw_arena *arena, tw_binary *binary) {
    char architecture[48];
    snprintf(architecture, sizeof architecture, "-arch=%s", target->processor);
    const char *options[6] = {architecture, "-std=c++20", "-default-device", "--ptxas-options=-v"};
    int count = 4;
    if (nvrtc.version >= 1204) options[count++] = "--minimal";  /* parses fewer built-in declarations */
    if (nvrtc.version >= 1209) options[count++] = "--no-cache"; /* its own cache starts the driver and drops the log */
    nvrtcResult result = nvrtc.nvrtcCompileProgram(program, count, options);

    size_t log_bytes = 0;
    TW_TRY(check(nvrtc.nvrtcGetProgramLogSize(program, &log_bytes)));
    char *log = tw_arena_allocate(arena, log_bytes + 1);
    if (!log) return arena->status;
    TW_TRY(check(nvrtc.nvrtcGetProgramLog(program, log)));
    if (check(result) != TW_OK) return tw_fail(TW_COMPILE_FAILED, "%s\n%s", tw_last_error(), log);

    size_t size = 0;
    TW_TRY(check(nvrtc.nvrtcGetCUBINSize(program, &size)));
    char *cubin = tw_arena_allocate(arena, size);
    if (!cubin) return arena->status;
    *binary = (tw_binary){cubin, size, log, nvrtc.name, tw_ptxas_resources(log)};
    return check(nvrtc.nvrtcGetCUBIN(program, cubin));
}

static tw_status compile(const tw_target *target, const char *source, tw_arena *arena, tw_binary *binary) {
    TW_TRY(open_library());
    const char **names = NULL, **texts = NULL;
    TW_TRY(tw_embedded_lists(arena, &names, &texts));
    nvrtcProgram program = NULL;
    TW_TRY(check(nvrtc.nvrtcCreateProgram(&program, source, "prelude.c", tw_embedded_file_count, texts, names)));
    tw_status status = compile_program(program, target, arena, binary);
    nvrtc.nvrtcDestroyProgram(&program);
    return status;
}

const tw_compiler tw_nvrtc = {"nvrtc -std=c++20 -default-device", compile};
