/* Finding devices by name, and the functions of tilewave/device.h. */
#include "device/device.h"

#include "core/integer.h"
#include "core/memory.h"
#include "core/system.h"
#include "cpu/threads.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In the order of tw_device_list. */
static const tw_backend *const backends[] = {
    &tw_cuda_backend, &tw_hip_backend, &tw_cpu_backend, &tw_offline_backend, &tw_sim_backend,
};

static tw_lock lock = TW_LOCK_INITIALIZER;
static tw_device *open_devices;

const char *tw_parse_count(const char *text, int *count) {
    char *end = NULL;
    long value = strtol(text, &end, 10);
    if (!isdigit((unsigned char)*text) || value > INT16_MAX || (*end && (*end != ':' || !end[1]))) return NULL;
    *count = (int)value;
    return *end ? end + 1 : end;
}

tw_status tw_parse_profile(const char *text, tw_device *device, int *sms) {
    const char *colon = strchr(text, ':'), *kind = device->backend->name;
    char arch[16];
    snprintf(arch, sizeof arch, "%.*s", (int)strcspn(text, ":"), text);
    TW_TRY(tw_target_find(arch, &device->target));
    const char *excess = colon ? tw_parse_count(colon + 1, sms) : "";
    if (excess && !*excess && *sms >= 1) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "device \"%s:%s\" is not of the form %s:ARCH[:SMS], with SMS >= 1", kind, text,
                   kind);
}

/* The open device of that name. If there is none, `newcomer` takes the place. */
static tw_device *find_or_add(const char *name, tw_device *newcomer) {
    tw_lock_acquire(&lock);
    tw_device *device = open_devices;
    while (device && strcmp(device->name, name) != 0) device = device->next;
    if (!device && newcomer) {
        newcomer->next = open_devices;
        device = open_devices = newcomer;
    }
    tw_lock_release(&lock);
    return device;
}

void tw_device_discard(tw_device *device) {
    for (const tw_pack *pack = device->packs, *next; pack; pack = next) {
        next = pack->next;
        tw_arena_free(&((tw_loaded_pack *)pack)->arena);
    }
    tw_arena_free(&device->arena);
    tw_host_free(device);
}

static tw_status make_device(const tw_backend *backend, const char *rest, tw_device **device) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, tw_stay_loaded);
    tw_device *made = tw_host_allocate(sizeof *made);
    if (!made) return TW_OUT_OF_MEMORY;
    made->backend = backend;
    tw_status status = backend->open(rest, made);
    if (!made->memory_bytes) made->memory_bytes = tw_host_memory_bytes();
    if (status == TW_OK)
        *device = made;
    else
        tw_device_discard(made);
    return status;
}

static tw_status open_with(const tw_backend *backend, const char *rest, tw_device **device) {
    tw_device *made = NULL;
    TW_TRY(make_device(backend, rest, &made));
    *device = find_or_add(made->name, made);
    if (*device != made) tw_device_discard(made);
    return TW_OK;
}

static tw_status parse_name(const char *name, const tw_backend **backend, const char **rest) {
    size_t length = strcspn(name, ":");
    *rest = name[length] ? name + length + 1 : "";
    for (int i = 0; i < TW_COUNT(backends); i++) {
        *backend = backends[i];
        if (strlen(backends[i]->name) == length && strncmp(backends[i]->name, name, length) == 0) return TW_OK;
    }
    return tw_fail(
        TW_INVALID_ARGUMENT,
        "unknown device \"%s\"; the names are auto, cpu, cuda[:N[:ARCH]], hip[:N], sim:ARCH and offline:ARCH[:SMS]",
        name);
}

tw_status tw_device_list(tw_device **devices, int32_t capacity, int32_t *count) {
    TW_REQUIRE(count);
    if (capacity > 0) TW_REQUIRE(devices);
    *count = 0;
    for (int i = 0; i < TW_COUNT(backends); i++) {
        int present = backends[i]->count ? backends[i]->count() : 0;
        for (int index = 0; index < present; index++) {
            char number[16];
            snprintf(number, sizeof number, "%d", index);
            tw_device *device = NULL;
            tw_status status = open_with(backends[i], number, &device);
            if (status == TW_UNSUPPORTED) continue; /* a GPU that is too old */
            TW_TRY(status);
            if (*count < capacity) devices[*count] = device;
            ++*count;
        }
    }
    return TW_OK;
}

tw_status tw_device_open(const char *name, tw_device **device) {
    TW_REQUIRE(device);
    *device = NULL;
    TW_REQUIRE(name);
    *device = find_or_add(name, NULL);
    if (*device) return TW_OK;
    int32_t count = 0;
    if (strcmp(name, "auto") == 0) return tw_device_list(device, 1, &count);
    const tw_backend *backend = NULL;
    TW_TRY(parse_name(name, &backend, &name));
    return open_with(backend, name, device);
}

tw_status tw_device_create(const char *name, const tw_device_options *options, tw_device **device) {
    TW_REQUIRE(device);
    *device = NULL;
    TW_REQUIRE(name);
    tw_device_options settings = {0};
    if (options)
        TW_TRY(
            tw_import_struct("options", &settings, sizeof settings, TW_SIZE_THROUGH(tw_device_options, pool), options));
    TW_TRY(tw_cpu_check_threads(settings.threads));
    tw_device *made = NULL;
    const tw_backend *backend = NULL;
    if (strcmp(name, "auto") == 0) {
        TW_TRY(tw_device_open(name, &made));
        name = made->name;
    }
    TW_TRY(parse_name(name, &backend, &name));
    TW_TRY(make_device(backend, name, &made));
    if (settings.cache_folder) settings.cache_folder = tw_arena_string(&made->arena, settings.cache_folder);
    if (settings.tuning_file) settings.tuning_file = tw_arena_string(&made->arena, settings.tuning_file);
    made->settings = settings;
    made->is_private = true;
    tw_status status = made->arena.status;
    if (status == TW_OK)
        *device = made;
    else
        tw_device_discard(made);
    return status;
}

void tw_device_log(const tw_device *device, const char *command, const char *instance, tw_arena *arena) {
    const char *setting = tw_environment("TILEWAVE_LOG");
    if (!device->settings.log && (!setting || strcmp(setting, "commands") != 0)) return;
    tw_text line = {.arena = arena};
    tw_print(&line, "tilewave %s%s%s --device %s", command, instance ? " --instance " : "", instance ? instance : "",
             device->name);
    if (arena->status != TW_OK) return;
    if (device->settings.log)
        device->settings.log(device->settings.log_context, line.bytes);
    else
        fprintf(stderr, "%s\n", line.bytes);
}

tw_target tw_device_target(const tw_device *device) {
    tw_target target = device->target;
    if (device->backend->refresh) device->backend->refresh(&target);
    if (!device->compiler) target.sms = tw_cpu_thread_count(tw_device_threads(device));
    return target;
}

tw_status tw_device_get_info(const tw_device *device, tw_device_info *info) {
    TW_REQUIRE(device);
    tw_target target = tw_device_target(device);
    tw_device_info ours = {.name = device->name,
                           .model = device->model,
                           .arch = target.name,
                           .sms = target.sms,
                           .uses_host_memory = !device->backend->allocate,
                           .memory_bytes = device->memory_bytes,
                           .cache_bytes = target.cache_bytes};
    return tw_export_struct("info", &ours, sizeof ours, info);
}

tw_status tw_device_enter(const tw_device *device, bool *must_leave) {
    *must_leave = false;
    return device->backend->enter ? device->backend->enter(device, must_leave) : TW_OK;
}

void tw_device_leave(const tw_device *device, bool must_leave) {
    if (must_leave) device->backend->leave(device);
}

/* Returns the status of one of the backend's functions, called with the device current. */
#define RETURN_FROM_BACKEND(function, ...) \
    do { \
        bool must_leave = false; \
        TW_TRY(tw_device_enter(device, &must_leave)); \
        tw_status status = device->backend->function(device, __VA_ARGS__); \
        tw_device_leave(device, must_leave); \
        return status; \
    } while (0)

tw_status tw_device_allocate(tw_device *device, size_t bytes, void **memory) {
    TW_REQUIRE(memory);
    *memory = NULL;
    TW_REQUIRE(device);
    if (bytes > (size_t)device->memory_bytes)
        return tw_fail(TW_OUT_OF_MEMORY, "%zu bytes were asked of %s, which has %lld", bytes, device->name,
                       (long long)device->memory_bytes);
    size_t padded = (size_t)tw_round_up(tw_max((int64_t)bytes, 1), TW_MEMORY_ALIGNMENT);
    if (device->backend->allocate) RETURN_FROM_BACKEND(allocate, bytes ? bytes : padded, memory);
    *memory = tw_host_allocate_aligned(padded, TW_MEMORY_ALIGNMENT);
    return *memory ? TW_OK : TW_OUT_OF_MEMORY;
}

tw_status tw_device_free(tw_device *device, void *memory) {
    TW_REQUIRE(device);
    if (!memory) return TW_OK;
    if (device->backend->free) RETURN_FROM_BACKEND(free, memory);
    tw_host_free(memory);
    return TW_OK;
}

static tw_status copy(const tw_device *device, void *to, const void *from, size_t bytes) {
    TW_REQUIRE(device);
    if (!bytes) return TW_OK;
    TW_REQUIRE(to);
    TW_REQUIRE(from);
    if (device->backend->copy) RETURN_FROM_BACKEND(copy, to, from, bytes);
    memmove(to, from, bytes);
    return TW_OK;
}

tw_status tw_device_write(tw_device *device, void *to, const void *from_host, size_t bytes) {
    return copy(device, to, from_host, bytes);
}

tw_status tw_device_read(tw_device *device, void *to_host, const void *from, size_t bytes) {
    return copy(device, to_host, from, bytes);
}

tw_status tw_device_synchronize(tw_device *device, void *stream) {
    TW_REQUIRE(device);
    if (device->backend->synchronize) RETURN_FROM_BACKEND(synchronize, stream);
    return TW_OK;
}

tw_status tw_device_time(tw_device *device, tw_queue_function queue, void *context, int32_t repeats, double *seconds) {
    TW_REQUIRE(device);
    TW_REQUIRE(queue);
    TW_REQUIRE(seconds);
    if (repeats < 1) return tw_fail(TW_INVALID_ARGUMENT, "repeats is %d; it must be at least 1", repeats);
    if (device->backend->time) RETURN_FROM_BACKEND(time, queue, context, repeats, seconds);
    TW_TRY(queue(context, NULL));
    for (int i = 0; i < repeats; i++) {
        double start = tw_seconds();
        TW_TRY(queue(context, NULL));
        seconds[i] = tw_seconds() - start;
    }
    return TW_OK;
}
