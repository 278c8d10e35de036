/* "sim:ARCH[:SMS]": a GPU's kernels, compiled for the host and run by the simulator on host memory. */
#define _GNU_SOURCE
#include "sim/sim.h"

#include "core/system.h"
#include "core/text.h"
#include "device/device.h"
#include "jit/host.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* Few, so that small problems take persistent kernels round their loops. */
enum { DEFAULT_SMS = 4 };

typedef struct loaded_kernel {
    tw_sim_kernel kernel;
    void *library;
} loaded_kernel;

static const char *debug_folder(void) { return tw_environment("TILEWAVE_SIM_DEBUG"); }

static tw_status open_sim(const char *rest, tw_device *device) {
    tw_target *target = &device->target;
    int sms = DEFAULT_SMS;
    TW_TRY(tw_parse_profile(rest, device, &sms));

    /* A slice of the real card, so that the cost models strike the same balance. */
    target->memory_bytes_per_second *= (double)sms / target->sms;
    target->sms = sms;
    target->is_simulated = true;
    device->compiler = debug_folder() ? &tw_host_debug_compiler : &tw_host_compiler;
    snprintf(device->name, sizeof device->name, sms == DEFAULT_SMS ? "sim:%s" : "sim:%s:%d", target->name, sms);
    snprintf(device->model, sizeof device->model, "simulated %s with %d SMs", target->name, sms);
    return TW_OK;
}

/* A debugger needs the library and its sources to stay on disk. */
static void *open_for_debugger(const char *folder, const tw_launch *launch, const tw_binary *binary) {
    static atomic_int serial;
    tw_arena arena = {0};
    tw_text path = {.arena = &arena};
    tw_print(&path, "%s/%s.%d.so", folder, launch->name, serial++);
    bool is_written = tw_write_sources(&arena, folder, launch->source) == TW_OK &&
                      tw_file_replace(tw_text_string(&path), binary->bytes, binary->size);
    void *library = is_written ? tw_library_open(tw_text_string(&path)) : NULL;
    tw_arena_free(&arena);
    return library;
}

static void unload(const tw_device *device, void *code) {
    (void)device;
    tw_library_close(((loaded_kernel *)code)->library);
    free(code);
}

static tw_status load(const tw_device *device, const tw_launch *launch, const tw_binary *binary, void **code) {
    loaded_kernel *loaded = calloc(1, sizeof *loaded);
    if (!loaded) return tw_fail(TW_OUT_OF_MEMORY, "out of host memory while loading %s", launch->name);
    const char *folder = debug_folder();
    loaded->library =
        folder ? open_for_debugger(folder, launch, binary) : tw_library_open_bytes(binary->bytes, binary->size);
    if (!loaded->library) {
        free(loaded);
        return tw_fail(TW_DEVICE_ERROR, "the simulator cannot load %s: %s", launch->name, tw_last_error());
    }

    tw_sim_kernel *kernel = &loaded->kernel;
    Dl_info place;
    if (!tw_library_function(loaded->library, launch->name, (void *)&kernel->entry) ||
        !tw_library_function(loaded->library, "tw_sim_attach", (void *)&kernel->attach) ||
        !dladdr(dlsym(loaded->library, "tw_sim_attach"), &place)) {
        unload(device, loaded);
        return tw_fail(TW_COMPILE_FAILED, "the source defines no TW_KERNEL(%s)", launch->name);
    }
    kernel->base = (uintptr_t)place.dli_fbase;
    kernel->binary = *binary;
    tw_sim_connect(kernel);
    *code = loaded;
    return TW_OK;
}

static tw_status read_seed(uint64_t *seed) {
    const char *text = tw_environment("TILEWAVE_SIM_SEED");
    int value = 0;
    const char *excess = text ? tw_parse_count(text, &value) : "";
    *seed = (uint64_t)value;
    if (excess && !*excess) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "TILEWAVE_SIM_SEED is \"%s\"; it must be a whole number", text);
}

static tw_status launch(const tw_device *device, const tw_dispatch *dispatch) {
    tw_arena arena = {0};
    tw_bank_counts banks = {.arena = &arena};
    tw_sim_job job = {.target = &device->target, .kernel = dispatch->code, .dispatch = dispatch};
    TW_TRY(read_seed(&job.seed));
    if (tw_environment("TILEWAVE_SIM_BANKS")) job.banks = &banks;
    tw_status status = tw_sim_run(&job);
    if (status == TW_OK && job.banks) fputs(tw_sim_describe_banks(&job), stderr);
    tw_arena_free(&arena);
    return status;
}

const tw_backend tw_sim_backend = {
    .name = "sim", .open = open_sim, .load = load, .unload = unload, .encode_map = tw_sim_encode_map, .launch = launch};
