#include "jit/nvrtc.h"

#include "core/system.h"
#include "jit/embedded.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME "NVRTC "

/* Versions read 1209 for 12.9. Release 12.0 rejects st.async. */
enum { OLDEST_VERSION = 1201, OLDEST_MAJOR = 12, NEWEST_MAJOR = 13, MOST_ARCHITECTURES = 64 };

static struct {
    TW_NVRTC_FUNCTIONS(TW_FUNCTION_POINTER)
    int version; /* zero until the library is open */
    char name[32];
    int architectures[MOST_ARCHITECTURES]; /* that it knows, rising: 90 for sm_90. Zeros follow. */
} nvrtc;

static atomic_int driver_major; /* zero until a driver has started */

void tw_nvrtc_serve_driver(int major) { driver_major = major; }

/* ---- Finding the library ---- */

static const char *advice(void) {
#define FOR_12 "`pip install --upgrade nvidia-cuda-nvrtc-cu12`"
#define FOR_13 "`pip install --upgrade nvidia-cuda-nvrtc`"
#define OR_PATH ", or set TILEWAVE_NVRTC to the library's path"
    if (!driver_major) return "run " FOR_13 " for drivers of CUDA 13 or " FOR_12 " for those of CUDA 12" OR_PATH;
    return driver_major == OLDEST_MAJOR ? "for this driver, run " FOR_12 OR_PATH
                                        : "for this driver, run " FOR_13 OR_PATH;
}

static tw_status find_library(tw_arena *arena, void **library) {
    const char *chosen = tw_environment("TILEWAVE_NVRTC");
    if (tw_library_obstacle()) return tw_fail(TW_NO_COMPILER, "no NVRTC: %s", tw_library_obstacle());
    if (chosen) {
        *library = tw_library_open_with_companions(chosen, tw_nvrtc_releases->companions);
        return *library ? TW_OK : tw_fail(TW_NO_COMPILER, "no NVRTC at TILEWAVE_NVRTC: %s", tw_last_error());
    }
    int newest = driver_major == OLDEST_MAJOR ? OLDEST_MAJOR : NEWEST_MAJOR;
    *library = tw_library_find(arena, &tw_nvrtc_releases[NEWEST_MAJOR - newest]);
    if (*library) return TW_OK;
    if (arena->status != TW_OK) return tw_fail(arena->status, "out of host memory while looking for NVRTC");
    return tw_fail(TW_NO_COMPILER, "NVRTC %s was not found: %s", newest == OLDEST_MAJOR ? "12" : "12 or 13", advice());
}

static tw_status bind_library(void) {
    void *library = NULL;
    tw_arena arena = {0};
    tw_status status = find_library(&arena, &library);
    tw_arena_free(&arena);
    TW_TRY(status);
#define BIND(name, result, parameters) \
    if (!tw_library_function(library, #name, (void *)&nvrtc.name)) \
        return tw_fail(TW_NO_COMPILER, "the NVRTC library has no " #name);
    TW_NVRTC_FUNCTIONS(BIND)
    int major = 0, minor = 0, count = 0;
    nvrtc.nvrtcVersion(&major, &minor);
    if (100 * major + minor < OLDEST_VERSION)
        return tw_fail(TW_NO_COMPILER, "NVRTC is version %d.%d, and 12.1 or later is needed: %s", major, minor,
                       advice());
    nvrtc.nvrtcGetNumSupportedArchs(&count);
    if (count < MOST_ARCHITECTURES) nvrtc.nvrtcGetSupportedArchs(nvrtc.architectures);
    snprintf(nvrtc.name, sizeof nvrtc.name, NAME "%d.%d", major, minor);
    nvrtc.version = 100 * major + minor;
    return TW_OK;
}

static tw_status open_library(void) {
    static tw_lock lock = TW_LOCK_INITIALIZER;
    tw_lock_acquire(&lock);
    tw_status status = nvrtc.version ? TW_OK : bind_library();
    tw_lock_release(&lock);
    if (status != TW_OK || !driver_major || nvrtc.version / 100 <= driver_major) return status;
    return tw_fail(TW_NO_COMPILER, "a driver of CUDA %d cannot load the code of %s: %s", (int)driver_major, nvrtc.name,
                   advice());
}

static bool supersedes(const tw_binary *binary) {
    if (strncmp(binary->compiler, NAME, strlen(NAME)) != 0 || open_library() != TW_OK) return false;
    char *point = NULL;
    long major = strtol(binary->compiler + strlen(NAME), &point, 10);
    return nvrtc.version > 100 * major + (*point ? strtol(point + 1, NULL, 10) : 0);
}

/* ---- Choosing an architecture ---- */

typedef struct architecture {
    char option[32];
    bool is_virtual;      /* it gives PTX, which the driver finishes */
    bool keeps_registers; /* it lacks setmaxnreg, which the source would use */
} architecture;

/* A GPU that this NVRTC does not know takes the latest architecture before it. Within a family, such as 10.0 and 10.3,
 * the binary runs as it is. But wgmma and tcgen05 need the suffix "a", for one GPU alone, and have no stand-in.
 * setmaxnreg takes that or "f", for a family; without either the kernel is only slower. */
static tw_status choose_architecture(const char *processor, const char *source, architecture *chosen) {
    char *end = NULL;
    int wanted = (int)strtol(processor + strlen("sm_"), &end, 10), known = 0;
    for (const int *each = nvrtc.architectures; *each && *each <= wanted; each++) known = *each;
    const char *suffix = strstr(source, "#define TW_HAS_TCGEN05 1") ? "a" : end;
    if (known != wanted && *suffix)
        return tw_fail(TW_NO_COMPILER, "%s does not know sm_%d%s: %s", nvrtc.name, wanted, suffix, advice());
    chosen->is_virtual = known / 10 != wanted / 10;
    bool moves_registers = !*suffix && strstr(source, "#define TW_HAS_SETMAXNREG 1");
    if (moves_registers && !chosen->is_virtual)
        suffix = known >= 100 && nvrtc.version >= 1209 ? "f" : known == wanted ? "a" : "";
    chosen->keeps_registers = moves_registers && !*suffix;
    snprintf(chosen->option, sizeof chosen->option, "-arch=%s_%d%s", chosen->is_virtual ? "compute" : "sm", known,
             suffix);
    return TW_OK;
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

static tw_status compile_program(nvrtcProgram program, architecture chosen, tw_arena *arena, tw_binary *binary) {
    const char *options[7] = {chosen.option, "-std=c++20", "-default-device", "--ptxas-options=-v"};
    int count = 4;
    if (chosen.keeps_registers) options[count++] = "-DTW_KEEPS_REGISTERS";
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
    TW_TRY(check((chosen.is_virtual ? nvrtc.nvrtcGetPTXSize : nvrtc.nvrtcGetCUBINSize)(program, &size)));
    char *code = tw_arena_allocate(arena, size);
    if (!code) return arena->status;
    *binary = (tw_binary){code, size, log, nvrtc.name, tw_ptxas_resources(log)};
    return check((chosen.is_virtual ? nvrtc.nvrtcGetPTX : nvrtc.nvrtcGetCUBIN)(program, code));
}

static tw_status compile(const tw_target *target, const char *source, tw_arena *arena, tw_binary *binary) {
    TW_TRY(open_library());
    architecture chosen;
    TW_TRY(choose_architecture(target->processor, source, &chosen));
    const char **names = NULL, **texts = NULL;
    TW_TRY(tw_embedded_lists(arena, &names, &texts));
    nvrtcProgram program = NULL;
    TW_TRY(check(nvrtc.nvrtcCreateProgram(&program, source, "prelude.c", tw_embedded_file_count, texts, names)));
    tw_status status = compile_program(program, chosen, arena, binary);
    nvrtc.nvrtcDestroyProgram(&program);
    return status;
}

const tw_compiler tw_nvrtc = {"nvrtc -std=c++20 -default-device", compile, supersedes};
