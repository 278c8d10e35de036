/* Taking a device's kernels to another machine: in a pack, or in the cache's folder. */
#include "core/system.h"
#include "jit/pack.h"
#include "plan/kernels.h"
#include "plan/tuning.h"

#include <stdatomic.h>
#include <string.h>

/* ---- Loading ---- */

static bool lists(const char *processors, const char *processor) {
    size_t length = strlen(processor);
    for (const char *at = processors; (at = strstr(at, processor)); at++)
        if (at > processors && at[-1] == ' ' && (at[length] == ' ' || !at[length])) return true;
    return false;
}

static tw_status check_fit(const tw_device *device, const tw_pack *pack) {
    if (!device->compiler || lists(pack->processors, device->target.processor)) return TW_OK;
    if (device->kin_processor && lists(pack->processors, device->kin_processor)) return TW_OK;
    return tw_fail(TW_UNSUPPORTED, "has kernels for%s, but %s needs %s",
                   *pack->processors ? pack->processors : " no GPU", device->name, device->target.processor);
}

/* `bytes` lie in the arena, which becomes the device's or is freed. */
static tw_status adopt(tw_device *device, const char *name, const char *bytes, size_t size, tw_arena *arena) {
    tw_loaded_pack *loaded = TW_NEW(arena, tw_loaded_pack, 1);
    tw_status status = arena->status;
    if (status == TW_OK) {
        status = tw_pack_decode(bytes, size, arena, &loaded->pack);
        if (status == TW_OK) status = check_fit(device, &loaded->pack);
        if (status != TW_OK) tw_set_error("%s %s", name, tw_last_error());
    }
    if (status != TW_OK || !device->compiler) { /* the CPU needs no kernels */
        tw_arena_free(arena);
        return status;
    }
    loaded->arena = *arena;
    loaded->pack.next = device->packs;
    while (!atomic_compare_exchange_weak(&device->packs, &loaded->pack.next, &loaded->pack)) continue;
    return TW_OK;
}

tw_status tw_device_load_pack(tw_device *device, const char *path) {
    TW_REQUIRE(device);
    TW_REQUIRE(path);
    tw_arena arena = {0};
    size_t size = 0;
    const char *bytes = tw_file_read(&arena, path, &size);
    if (!bytes && arena.status == TW_OK) arena.status = TW_INVALID_ARGUMENT;
    return adopt(device, path, bytes, size, &arena);
}

tw_status tw_device_load_pack_bytes(tw_device *device, const void *bytes, size_t size) {
    TW_REQUIRE(device);
    TW_REQUIRE(bytes);
    tw_arena arena = {0};
    char *copy = tw_arena_allocate(&arena, size);
    return adopt(device, "the pack in memory", copy ? memcpy(copy, bytes, size) : NULL, size, &arena);
}

/* ---- Writing ---- */

typedef struct collection {
    tw_arena arena;
    tw_pack pack;
    int capacity;
} collection;

/* With a copy of its binary, as another thread may release the kernel. */
static void collect(void *context, const tw_kernel *kernel) {
    collection *all = context;
    tw_text entry = {.arena = &all->arena};
    tw_cache_encode(&kernel->key, &kernel->binary, &entry);
    tw_packed_kernel *kernels =
        tw_arena_grow(&all->arena, all->pack.kernels, sizeof *kernels, all->pack.count, &all->capacity);
    if (all->arena.status != TW_OK) return;
    all->pack.kernels = kernels;
    tw_packed_kernel *added = &kernels[all->pack.count++];
    tw_cache_decode(entry.bytes, entry.length, &added->key, &added->binary);
}

static tw_status write_file(const char *path, const tw_text *file) {
    tw_file_info info;
    size_t size = 0;
    if (tw_file_get_info(path, &info)) {
        const char *older = tw_file_read(file->arena, path, &size);
        if (!older) return tw_fail(TW_INVALID_ARGUMENT, "%s", tw_last_error());
        if (size && !tw_is_pack(older, size))
            return tw_fail(TW_INVALID_ARGUMENT, "%s is not a kernel pack, so it is not replaced", path);
    }
    return tw_file_replace(path, file->bytes, file->length) && tw_file_make_public(path) ? TW_OK : TW_INVALID_ARGUMENT;
}

tw_status tw_write_pack(tw_device *const *devices, int32_t count, const char *path) {
    TW_REQUIRE(devices);
    TW_REQUIRE(path);
    for (int i = 0; i < count; i++) TW_REQUIRE(devices[i]);
    collection all = {0};
    tw_text processors = {.arena = &all.arena}, records = processors, file = processors;
    for (int i = 0; i < count; i++) {
        if (!devices[i]->compiler) continue;
        const char *processor = devices[i]->target.processor;
        if (!lists(tw_text_string(&processors), processor)) tw_print(&processors, " %s", processor);
        tw_kernels_visit(devices[i], collect, &all);
        tw_tuning_export(devices[i], &records);
    }
    all.pack.processors = tw_text_string(&processors);
    all.pack.tuning_records = tw_text_string(&records);
    tw_pack_encode(&all.pack, &file);
    tw_status status = all.arena.status == TW_OK ? write_file(path, &file) : all.arena.status;
    tw_arena_free(&all.arena);
    return status;
}

static tw_status save_all(const char *folder, const tw_pack *pack) {
    for (const tw_packed_kernel *kernel = pack->kernels; kernel < pack->kernels + pack->count; kernel++)
        if (!tw_cache_has(folder, &kernel->key) && !tw_cache_write(folder, &kernel->key, &kernel->binary))
            return tw_fail(TW_INVALID_ARGUMENT, "the kernels cannot be saved: %s", tw_last_error());
    for (int i = 0; i < pack->count; i++)
        if (!tw_cache_has(folder, &pack->kernels[i].key))
            return tw_fail(TW_INVALID_ARGUMENT, "the kernels do not all fit in the cache; raise TILEWAVE_CACHE_MB");
    return TW_OK;
}

tw_status tw_device_save_kernels(tw_device *device) {
    TW_REQUIRE(device);
    collection all = {0};
    tw_kernels_visit(device, collect, &all);
    tw_status status = all.arena.status;
    if (status == TW_OK && all.pack.count) status = save_all(device->settings.cache_folder, &all.pack);
    tw_arena_free(&all.arena);
    return status;
}
