#include "plan/kernels.h"

#include "core/memory.h"
#include "core/system.h"
#include "jit/pack.h"

#include <tilewave/inspect.h>

#include <stdatomic.h>
#include <string.h>

enum { BUCKETS = 512 };

/* Guards the table, and each kernel's `has_binary` and `holders`. It is never held over slow work. */
static tw_lock table_lock = TW_LOCK_INITIALIZER;
static tw_kernel *table[BUCKETS];

static struct { _Atomic int64_t compiled, read_from_disk, already_loaded; } counters;

tw_status tw_cache_get_counters(tw_cache_counters *result) {
    tw_cache_counters ours = {0, counters.compiled, counters.read_from_disk, counters.already_loaded};
    return tw_export_struct("counters", &ours, sizeof ours, result);
}

/* Only spreads kernels over the buckets, eight bytes a step: a match compares whole sources. */
static uint64_t hash_source(const tw_launch *launch) {
    uint64_t hash = launch->source_length;
    for (size_t at = 0; at + sizeof hash <= launch->source_length; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, launch->source + at, sizeof word);
        hash = ((hash << 23 | hash >> 41) ^ word) * 0x9e3779b97f4a7c15u;
    }
    return hash >> 32;
}

/* The link that leads to the launch's kernel, or the NULL one that ends its bucket. */
static tw_kernel **find(const tw_device *device, const tw_launch *launch, uint64_t hash) {
    tw_kernel **link = &table[hash % BUCKETS];
    for (; *link; link = &(*link)->next)
        if ((*link)->hash == hash && (*link)->device == device && (*link)->source_length == launch->source_length &&
            memcmp((*link)->source, launch->source, launch->source_length) == 0)
            break;
    return link;
}

static void destroy(tw_kernel *kernel) {
    tw_arena_free(&kernel->arena);
    tw_host_free(kernel);
}

static tw_kernel *create(const tw_device *device, const tw_launch *launch, uint64_t hash) {
    tw_kernel *kernel = tw_host_allocate(sizeof *kernel);
    if (!kernel) return NULL;
    *kernel = (tw_kernel){.device = device, .source_length = launch->source_length, .hash = hash};
    kernel->source = tw_arena_string(&kernel->arena, launch->source);
    if (kernel->arena.status == TW_OK) return kernel;
    destroy(kernel);
    return NULL;
}

/* ---- Binaries ---- */

static tw_status compile(tw_kernel *kernel) {
    const tw_device *device = kernel->device;
    tw_binary binary = {.log = "", .compiler = "", .resources = {-1, -1, -1, -1, 0}};
    kernel->arena.status = TW_OK; /* it may have failed while reading the cache */
    TW_TRY(device->compiler->compile(&device->target, kernel->source, &kernel->arena, &binary));
    TW_TRY(kernel->arena.status);
    kernel->binary = binary;
    kernel->is_from_disk = false;
    counters.compiled++;
    tw_cache_write(device->settings.cache_folder, &kernel->key, &binary);
    return TW_OK;
}

/* A pack for the GPU's family serves too. */
static tw_status find_in_packs(const tw_kernel *kernel, const tw_binary **packed) {
    const tw_device *device = kernel->device;
    *packed = tw_pack_find(device->packs, &kernel->key);
    if (*packed || !device->packs || !device->kin_processor) return TW_OK;
    tw_target kin = device->target;
    tw_digest key;
    kin.processor = device->kin_processor;
    TW_TRY(tw_cache_key(device->compiler, &kin, kernel->source, &key));
    *packed = tw_pack_find(device->packs, &key);
    return TW_OK;
}

static tw_status read_or_compile(tw_kernel *kernel, const char *name, bool may_compile) {
    const tw_device *device = kernel->device;
    const tw_compiler *compiler = device->compiler;
    const tw_binary *packed = NULL;
    TW_TRY(tw_cache_key(compiler, &device->target, kernel->source, &kernel->key));
    TW_TRY(find_in_packs(kernel, &packed));
    if (packed) kernel->binary = *packed;
    kernel->is_from_disk =
        packed || tw_cache_read(device->settings.cache_folder, &kernel->key, &kernel->arena, &kernel->binary);
    if (kernel->is_from_disk) {
        /* If the later compiler fails, the entry still serves. */
        bool is_outdated = !packed && may_compile && compiler->supersedes && compiler->supersedes(&kernel->binary);
        if (!is_outdated || compile(kernel) != TW_OK) counters.read_from_disk++;
        return TW_OK;
    }
    if (may_compile) return compile(kernel);
    TW_TRY(kernel->arena.status);
    return tw_fail(TW_NO_COMPILER, "kernel %s is %s the cache (%s)", name,
                   device->packs ? "neither in a pack nor in" : "not in", tw_last_error());
}

/* The caller has the table's lock. */
static void hold(tw_launch *launch, tw_kernel *kernel) {
    kernel->holders++;
    launch->kernel = kernel;
}

static bool hold_if_present(const tw_device *device, tw_launch *launch) {
    uint64_t hash = hash_source(launch);
    tw_lock_acquire(&table_lock);
    tw_kernel *kernel = *find(device, launch, hash);
    if (kernel && kernel->has_binary) hold(launch, kernel);
    tw_lock_release(&table_lock);
    return launch->kernel != NULL;
}

/* Waits for a thread that is getting the same binary, or enters the kernel in the table and gets it. */
static tw_status hold_with_binary(const tw_device *device, tw_launch *launch, bool may_compile) {
    uint64_t hash = hash_source(launch);
    tw_lock_acquire(&table_lock);
    tw_kernel **link = find(device, launch, hash);
    for (; *link && !(*link)->has_binary; link = find(device, launch, hash)) tw_lock_wait(&table_lock);
    tw_kernel *present = *link, *kernel = present ? present : create(device, launch, hash);
    *link = kernel;
    if (kernel) hold(launch, kernel);
    tw_lock_release(&table_lock);
    if (!kernel) return tw_fail(TW_OUT_OF_MEMORY, "out of host memory");
    counters.already_loaded += present != NULL;
    if (present) return TW_OK;

    tw_status status = read_or_compile(kernel, launch->name, may_compile);
    tw_lock_acquire(&table_lock);
    kernel->has_binary = status == TW_OK;
    if (status != TW_OK) *find(device, launch, hash) = kernel->next;
    tw_wake_all();
    tw_lock_release(&table_lock);
    if (status != TW_OK) {
        launch->kernel = NULL;
        destroy(kernel);
    }
    return status;
}

typedef struct batch {
    const tw_device *device;
    tw_launch **launches;
    bool may_compile;
    _Atomic tw_status status;
    char message[TW_MESSAGE_CAPACITY]; /* of the first failure, which may be another thread's */
} batch;

static void get_binary(void *context, int index) {
    batch *work = context;
    if (work->status != TW_OK || work->launches[index]->kernel) return;
    tw_status status = hold_with_binary(work->device, work->launches[index], work->may_compile), none = TW_OK;
    if (status != TW_OK && atomic_compare_exchange_strong(&work->status, &none, status))
        memcpy(work->message, tw_last_error(), strlen(tw_last_error()) + 1);
}

static tw_status get_binaries(const tw_device *device, tw_launch **launches, int count, bool may_compile) {
    int missing = 0;
    for (int i = 0; i < count; i++) missing += !hold_if_present(device, launches[i]);
    counters.already_loaded += count - missing;
    if (!missing) return TW_OK;
    batch work = {device, launches, may_compile, TW_OK, ""};
    tw_forks_delay();
    tw_run_in_parallel(count, get_binary, &work);
    tw_forks_allow();
    return work.status == TW_OK ? TW_OK : tw_fail(work.status, "%s", work.message);
}

/* ---- Loading, which is left to the caller's thread, as it has the caller's context ---- */

static tw_lock loading = TW_LOCK_INITIALIZER;

static tw_status load_once(const tw_launch *launch, bool may_compile) {
    tw_kernel *kernel = launch->kernel;
    const tw_device *device = kernel->device;
    tw_status status = TW_OK;
    tw_lock_acquire(&loading);
    if (!kernel->is_loaded) {
        status = device->backend->load(device, launch, &kernel->binary, &kernel->code);
        /* A cache may come from a compiler that is newer than the driver. */
        if (status == TW_DEVICE_ERROR && kernel->is_from_disk && may_compile && compile(kernel) == TW_OK)
            status = device->backend->load(device, launch, &kernel->binary, &kernel->code);
        kernel->is_loaded = status == TW_OK;
    }
    tw_lock_release(&loading);
    if (status == TW_OK) return TW_OK;
    return tw_fail(status, "cannot load kernel %s, built by %s: %s", launch->name, kernel->binary.compiler,
                   tw_last_error());
}

static tw_status make_ready(const tw_device *device, tw_launch **launches, int count, bool may_compile) {
    const tw_backend *backend = device->backend;
    bool must_leave = false;
    tw_status status = tw_device_enter(device, &must_leave);
    for (int i = 0; i < count && status == TW_OK; i++) {
        tw_kernel *kernel = launches[i]->kernel;
        if (backend->load && !kernel->is_loaded) status = load_once(launches[i], may_compile);
        if (backend->prepare && status == TW_OK) status = backend->prepare(device, launches[i], kernel->code);
    }
    tw_device_leave(device, must_leave);
    return status;
}

tw_status tw_kernels_acquire(const tw_device *device, tw_launch **launches, int count, bool may_compile) {
    tw_status status = get_binaries(device, launches, count, may_compile);
    if (status == TW_OK) status = make_ready(device, launches, count, may_compile);
    for (int i = 0; i < count && status != TW_OK; i++) tw_kernel_drop(launches[i]);
    return status;
}

void tw_kernel_drop(tw_launch *launch) {
    if (!launch->kernel) return;
    tw_lock_acquire(&table_lock);
    launch->kernel->holders--;
    tw_lock_release(&table_lock);
    launch->kernel = NULL;
}

void tw_kernels_visit(const tw_device *device, void (*visit)(void *context, const tw_kernel *kernel), void *context) {
    tw_lock_acquire(&loading); /* which may compile a kernel again */
    tw_lock_acquire(&table_lock);
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (const tw_kernel *kernel = table[bucket]; kernel; kernel = kernel->next)
            if (kernel->device == device && kernel->has_binary) visit(context, kernel);
    tw_lock_release(&table_lock);
    tw_lock_release(&loading);
}

static tw_kernel *take_idle_kernels(const tw_device *device) {
    tw_kernel *idle = NULL;
    tw_lock_acquire(&table_lock);
    for (int bucket = 0; bucket < BUCKETS; bucket++) {
        for (tw_kernel **link = &table[bucket]; *link;) {
            tw_kernel *kernel = *link;
            if (kernel->device != device || kernel->holders > 0) {
                link = &kernel->next;
                continue;
            }
            *link = kernel->next;
            kernel->next = idle;
            idle = kernel;
        }
    }
    tw_lock_release(&table_lock);
    return idle;
}

tw_status tw_device_release_kernels(tw_device *device) {
    TW_REQUIRE(device);
    bool must_leave = false;
    TW_TRY(tw_device_enter(device, &must_leave));
    for (tw_kernel *kernel = take_idle_kernels(device), *next = NULL; kernel; kernel = next) {
        next = kernel->next;
        if (kernel->is_loaded && device->backend->unload) device->backend->unload(device, kernel->code);
        destroy(kernel);
    }
    tw_device_leave(device, must_leave);
    return TW_OK;
}

static void count_kernel(void *count, const tw_kernel *kernel) { *(int *)count += kernel->holders > 0; }

tw_status tw_device_destroy(tw_device *device) {
    if (!device) return TW_OK;
    if (!device->is_private)
        return tw_fail(TW_INVALID_ARGUMENT, "%s is from tw_device_open, so it lasts as long as the process",
                       device->name);
    int held = 0;
    tw_kernels_visit(device, count_kernel, &held);
    if (held) return tw_fail(TW_INVALID_ARGUMENT, "%s still has plans; destroy them first", device->name);
    TW_TRY(tw_device_release_kernels(device));
    tw_device_discard(device);
    return TW_OK;
}
