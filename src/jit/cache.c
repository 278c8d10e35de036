#include "jit/cache.h"

#include "core/system.h"
#include "core/text.h"
#include "jit/embedded.h"

#include <stdlib.h>
#include <string.h>

#define FORMAT "tilewave kernel 1"
#define SUFFIX ".kernel"

enum { DEFAULT_CAP_MEGABYTES = 1024 };

/* An entry is this, then the binary, the compiler's version and its log. Each string ends in a zero. */
typedef struct entry_header {
    char checksum[64]; /* of all that follows it */
    char key[64];
    uint32_t binary_bytes, compiler_bytes, log_bytes;
    tw_resources resources;
} entry_header;

_Static_assert(sizeof(entry_header) % 16 == 0, "the binary is aligned for its loader");

tw_status tw_cache_key(const tw_compiler *compiler, const tw_target *target, const char *source, tw_digest *key) {
    tw_arena arena = {0};
    tw_text text = {.arena = &arena};
    tw_print(&text, FORMAT "\n%s\n%s\n%s\n%s", tw_embedded_digest, compiler->options, target->processor, source);
    *key = tw_sha256(tw_text_string(&text), text.length);
    tw_status status = arena.status;
    tw_arena_free(&arena);
    return status;
}

const char *tw_cache_folder(tw_arena *arena, bool create) {
    static const struct {
        const char *variable, *below;
    } places[] = {{"TILEWAVE_CACHE", ""}, {"XDG_CACHE_HOME", "/tilewave"}, {"HOME", "/.cache/tilewave"}};
    for (int i = 0; i < TW_COUNT(places); i++) {
        const char *root = tw_environment(places[i].variable);
        if (!root) continue;
        tw_text folder = {.arena = arena};
        tw_print(&folder, "%s%s", root, places[i].below);
        tw_file_info info;
        if (arena->status != TW_OK || (create && !tw_folder_create(folder.bytes))) return NULL;
        if (!tw_file_get_info(folder.bytes, &info)) return NULL;
        if (info.is_trusted) return folder.bytes;
        tw_set_error("other users can write to %s", folder.bytes);
        return NULL;
    }
    tw_set_error("none of TILEWAVE_CACHE, XDG_CACHE_HOME and HOME is set");
    return NULL;
}

static const char *entry_path(tw_arena *arena, const char *folder, const tw_digest *key) {
    if (!folder) return NULL;
    tw_text path = {.arena = arena};
    tw_print(&path, "%s/%s" SUFFIX, folder, key->hex);
    return arena->status == TW_OK ? path.bytes : NULL;
}

static tw_digest checksum_of(const char *entry, size_t size) {
    return tw_sha256(entry + offsetof(entry_header, key), size - offsetof(entry_header, key));
}

static bool decode(const char *entry, size_t size, const tw_digest *key, tw_binary *binary) {
    entry_header header;
    if (size < sizeof header) return false;
    memcpy(&header, entry, sizeof header);
    if (size != sizeof header + header.binary_bytes + header.compiler_bytes + header.log_bytes) return false;
    tw_digest checksum = checksum_of(entry, size);
    if (memcmp(header.checksum, checksum.hex, sizeof header.checksum) != 0) return false;
    if (memcmp(header.key, key->hex, sizeof header.key) != 0) return false;
    const char *bytes = entry + sizeof header, *compiler = bytes + header.binary_bytes;
    *binary = (tw_binary){bytes, header.binary_bytes, compiler + header.compiler_bytes, compiler, header.resources};
    return true;
}

bool tw_cache_read(const tw_digest *key, tw_arena *arena, tw_binary *binary) {
    const char *path = entry_path(arena, tw_cache_folder(arena, false), key);
    size_t size = 0;
    const char *entry = path ? tw_file_read(arena, path, &size) : NULL;
    if (!entry) return false;
    if (!decode(entry, size, key, binary)) {
        tw_set_error("%s is damaged", path);
        return false;
    }
    tw_file_touch(path);
    return true;
}

typedef struct stored_file {
    const char *path;
    tw_file_info info;
} stored_file;

static int newest_first(const void *a, const void *b) {
    double first = ((const stored_file *)a)->info.modified, second = ((const stored_file *)b)->info.modified;
    return (first < second) - (first > second);
}

static double cap_bytes(void) {
    const char *setting = tw_environment("TILEWAVE_CACHE_MB");
    char *end = NULL;
    double megabytes = setting ? strtod(setting, &end) : 0;
    return 0x1p20 * (end && !*end && megabytes >= 0 ? megabytes : DEFAULT_CAP_MEGABYTES);
}

/* The pattern also takes in the drafts of writers that were killed. */
static void evict(tw_arena *arena, const char *folder) {
    const char **paths = tw_files_matching(arena, folder, "*" SUFFIX "{,.??????}");
    size_t count = 0;
    while (paths[count]) count++;
    stored_file *files = TW_NEW(arena, stored_file, count);
    if (!files) return;
    for (size_t i = 0; i < count; i++) {
        files[i].path = paths[i];
        tw_file_get_info(paths[i], &files[i].info);
    }
    qsort(files, count, sizeof *files, newest_first);
    double room = cap_bytes();
    for (size_t i = 0; i < count; i++) {
        room -= (double)files[i].info.bytes;
        if (room < 0) tw_file_remove(files[i].path);
    }
}

void tw_cache_write(const tw_digest *key, const tw_binary *binary) {
    entry_header header = {.binary_bytes = (uint32_t)binary->size,
                           .compiler_bytes = (uint32_t)strlen(binary->compiler) + 1,
                           .log_bytes = (uint32_t)strlen(binary->log) + 1,
                           .resources = binary->resources};
    memcpy(header.key, key->hex, sizeof header.key);
    tw_arena arena = {0};
    tw_text entry = {.arena = &arena};
    tw_text_append(&entry, (const char *)&header, sizeof header);
    tw_text_append(&entry, binary->bytes, header.binary_bytes);
    tw_text_append(&entry, binary->compiler, header.compiler_bytes);
    tw_text_append(&entry, binary->log, header.log_bytes);
    const char *folder = tw_cache_folder(&arena, true), *path = entry_path(&arena, folder, key);
    if (path) {
        tw_digest checksum = checksum_of(entry.bytes, entry.length);
        memcpy(entry.bytes, checksum.hex, sizeof header.checksum);
        tw_file_replace(path, entry.bytes, entry.length);
        evict(&arena, folder);
    }
    tw_arena_free(&arena);
}
