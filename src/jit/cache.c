#include "jit/cache.h"

#include "core/system.h"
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

/* ---- Entries ---- */

static tw_digest checksum_of(const char *entry, size_t size) {
    return tw_sha256(entry + offsetof(entry_header, key), size - offsetof(entry_header, key));
}

void tw_cache_encode(const tw_digest *key, const tw_binary *binary, tw_text *text) {
    entry_header header = {.binary_bytes = (uint32_t)binary->size,
                           .compiler_bytes = (uint32_t)strlen(binary->compiler) + 1,
                           .log_bytes = (uint32_t)strlen(binary->log) + 1,
                           .resources = binary->resources};
    memcpy(header.key, key->hex, sizeof header.key);
    tw_text_append(text, (const char *)&header, sizeof header);
    tw_text_append(text, binary->bytes, header.binary_bytes);
    tw_text_append(text, binary->compiler, header.compiler_bytes);
    tw_text_append(text, binary->log, header.log_bytes);
}

size_t tw_cache_decode(const char *bytes, size_t size, tw_digest *key, tw_binary *binary) {
    entry_header header;
    if (size < sizeof header) return 0;
    memcpy(&header, bytes, sizeof header);
    size_t compiler = sizeof header + header.binary_bytes, log = compiler + header.compiler_bytes;
    size_t end = log + header.log_bytes;
    if (end > size || !header.compiler_bytes || !header.log_bytes || bytes[log - 1] || bytes[end - 1]) return 0;
    *key = (tw_digest){0};
    memcpy(key->hex, header.key, sizeof header.key);
    *binary = (tw_binary){bytes + sizeof header, header.binary_bytes, bytes + log, bytes + compiler, header.resources};
    return end;
}

static bool is_sound(const char *entry, size_t size, const tw_digest *key, tw_binary *binary) {
    tw_digest own_key;
    if (!size || tw_cache_decode(entry, size, &own_key, binary) != size) return false;
    tw_digest checksum = checksum_of(entry, size);
    return strcmp(own_key.hex, key->hex) == 0 && memcmp(entry, checksum.hex, offsetof(entry_header, key)) == 0;
}

/* ---- The folder ---- */

const char *tw_cache_folder(const char *setting, tw_arena *arena) {
    if (!setting) setting = tw_environment("TILEWAVE_CACHE");
    if (setting) return *setting ? setting : (tw_set_error("the device has no cache"), NULL);
    for (const tw_place *place = tw_cache_places; place->folders; place++) {
        if (!tw_environment(place->variable)) continue;
        tw_text folder = {.arena = arena};
        tw_print(&folder, "%s/%s", tw_environment(place->variable), place->folders);
        return arena->status == TW_OK ? folder.bytes : NULL;
    }
    tw_set_error("the user has no folder for caches, and TILEWAVE_CACHE is not set");
    return NULL;
}

/* What the cache holds gets executed. */
static bool is_trusted(const char *path) {
    tw_file_info info;
    if (!tw_file_get_info(path, &info)) return false;
    if (!info.is_trusted)
        tw_set_error("other users can write to %s; it must be yours or root's, after chmod go-w", path);
    return info.is_trusted;
}

static const char *entry_path(tw_arena *arena, const char *folder, const tw_digest *key) {
    if (!folder || !is_trusted(folder)) return NULL;
    tw_text path = {.arena = arena};
    tw_print(&path, "%s/%s" SUFFIX, folder, key->hex);
    return arena->status == TW_OK ? path.bytes : NULL;
}

bool tw_cache_has(const char *setting, const tw_digest *key) {
    tw_arena arena = {0};
    const char *path = entry_path(&arena, tw_cache_folder(setting, &arena), key);
    bool is_there = path && is_trusted(path);
    tw_arena_free(&arena);
    return is_there;
}

bool tw_cache_read(const char *setting, const tw_digest *key, tw_arena *arena, tw_binary *binary) {
    const char *path = entry_path(arena, tw_cache_folder(setting, arena), key);
    size_t size = 0;
    const char *entry = path && is_trusted(path) ? tw_file_read(arena, path, &size) : NULL;
    if (!entry) return false;
    if (!is_sound(entry, size, key, binary)) {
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

/* Not by strtod, whose decimal point is the locale's. */
static double cap_bytes(void) {
    const char *setting = tw_environment("TILEWAVE_CACHE_MB");
    char *end = NULL;
    double megabytes = setting ? (double)strtoll(setting, &end, 10) : 0, unit = 1;
    if (end && *end == '.')
        while (*++end >= '0' && *end <= '9') megabytes += (*end - '0') * (unit /= 10);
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

bool tw_cache_write(const char *setting, const tw_digest *key, const tw_binary *binary) {
    tw_arena arena = {0};
    tw_text entry = {.arena = &arena};
    tw_cache_encode(key, binary, &entry);
    const char *folder = tw_cache_folder(setting, &arena);
    const char *path = folder && tw_folder_create(folder) ? entry_path(&arena, folder, key) : NULL;
    bool is_written = false;
    if (path) {
        tw_digest checksum = checksum_of(entry.bytes, entry.length);
        memcpy(entry.bytes, checksum.hex, offsetof(entry_header, key));
        is_written = tw_file_replace(path, entry.bytes, entry.length);
        evict(&arena, folder);
    }
    tw_arena_free(&arena);
    return is_written;
}
