#include "jit/host.h"

#include "core/system.h"
#include "core/text.h"
#include "jit/embedded.h"

#include <string.h>

/* What C++ refuses is an error here too. Calls must stay calls, and apart, so that a return address names a line.
 * arch/sim.h has the handlers for the two checks, so the sanitiser's library stays out. */
#define OPTIONS \
    "-std=c11 -gdwarf-4 -fPIC -shared -pipe -fvisibility=hidden -fno-strict-aliasing -fwrapv -ffp-contract=off " \
    "-fno-math-errno -fno-optimize-sibling-calls -Werror=implicit-function-declaration -Werror=int-conversion " \
    "-Werror=incompatible-pointer-types -Wno-psabi -Wl,--no-undefined " \
    "-fsanitize=bounds,integer-divide-by-zero -nodefaultlibs -lm -lc -lgcc"

enum { MOST_ARGUMENTS = 40 };

static const char *joined(tw_arena *arena, const char *first, const char *second, const char *third) {
    tw_text text = {.arena = arena};
    tw_print(&text, "%s%s%s", first, second, third);
    return tw_text_string(&text);
}

static tw_status write_source(tw_arena *arena, const char *folder, const char *name, const char *text) {
    const char *path = joined(arena, folder, "/", name);
    TW_TRY(arena->status);
    tw_text parent = {.arena = arena};
    tw_text_append(&parent, path, (size_t)(strrchr(path, '/') - path));
    if (tw_folder_create(tw_text_string(&parent)) && tw_file_replace(path, text, strlen(text))) return TW_OK;
    return tw_fail(TW_COMPILE_FAILED, "a kernel's source cannot be written: %s", tw_last_error());
}

tw_status tw_write_sources(tw_arena *arena, const char *folder, const char *source) {
    for (int i = 0; i < tw_embedded_file_count; i++)
        TW_TRY(write_source(arena, folder, tw_embedded_files[i].name, tw_embedded_files[i].text));
    return write_source(arena, folder, "prelude.c", source);
}

/* The log, with paths as a kernel's #include spells them. */
static const char *without_folder(tw_arena *arena, const char *log, const char *folder) {
    const char *prefix = joined(arena, folder, "/", "");
    tw_text text = {.arena = arena};
    for (const char *found; *prefix && (found = strstr(log, prefix)); log = found + strlen(prefix))
        tw_text_append(&text, log, (size_t)(found - log));
    tw_print(&text, "%s", log);
    return tw_text_string(&text);
}

static tw_status compile_in(const char *folder, const char *program, const char *options, tw_arena *arena,
                            tw_binary *binary) {
    const char *output = joined(arena, folder, "/", "kernel.so");
    const char *arguments[MOST_ARGUMENTS] = {
        program,
        joined(arena, folder, "/", "prelude.c"),
        joined(arena, "-I", folder, ""),
        joined(arena, "-fdebug-prefix-map=", folder, "=."),
        joined(arena, "-o", output, ""),
    };
    int count = 0;
    while (arguments[count]) count++;
    for (size_t length; (length = strcspn(options, " ")); options += length + (options[length] != 0)) {
        tw_text word = {.arena = arena};
        tw_text_append(&word, options, length);
        arguments[count++] = tw_text_string(&word);
    }
    TW_TRY(arena->status);

    const char *log = "";
    int status = tw_program_run(arena, arguments, &log);
    if (status < 0) return TW_NO_COMPILER;
    binary->log = without_folder(arena, log, folder);
    binary->compiler = tw_arena_string(arena, arguments[0]);
    if (status > 0) return tw_fail(TW_COMPILE_FAILED, "%s failed:\n%s", arguments[0], binary->log);
    binary->bytes = tw_file_read(arena, output, &binary->size);
    return binary->bytes ? arena->status : TW_COMPILE_FAILED;
}

tw_status tw_run_compiler(const char *program, const char *options, const char *source, tw_arena *arena,
                          tw_binary *binary) {
    const char *folder = tw_folder_create_temporary(arena);
    if (!folder) return tw_fail(TW_COMPILE_FAILED, "there is nowhere to compile: %s", tw_last_error());
    tw_status status = tw_write_sources(arena, folder, source);
    if (status == TW_OK) status = compile_in(folder, program, options, arena, binary);
    tw_folder_remove(folder);
    return status;
}

static tw_status compile_with(const char *options, const char *source, tw_arena *arena, tw_binary *binary) {
    const char *chosen = tw_environment("TILEWAVE_CC");
    tw_status status = tw_run_compiler(chosen ? chosen : "cc", options, source, arena, binary);
    if (status != TW_NO_COMPILER) return status;
    return tw_fail(status, "the simulator needs gcc or clang, as cc or in TILEWAVE_CC: %s", tw_last_error());
}

static tw_status compile(const tw_target *target, const char *source, tw_arena *arena, tw_binary *binary) {
    (void)target;
    return compile_with(tw_host_compiler.options, source, arena, binary);
}

static tw_status compile_for_debugger(const tw_target *target, const char *source, tw_arena *arena, tw_binary *binary) {
    (void)target;
    return compile_with(tw_host_debug_compiler.options, source, arena, binary);
}

/* The host is part of the cache key, as machines of both kinds may share a home folder. */
#ifdef __x86_64__
#define HOST " -DTW_HOST_X86_64"
#else
#define HOST " -DTW_HOST_ARM64"
#endif

const tw_compiler tw_host_compiler = {OPTIONS HOST " -O1 -g1", compile, NULL};
const tw_compiler tw_host_debug_compiler = {OPTIONS HOST " -O0 -g3", compile_for_debugger, NULL};
