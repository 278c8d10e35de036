/* The file is only ever appended to, a record at a time. A record starts with a line break and ends with its unit, so
 * one that was cut short is passed over and spoils no other. */
#include "plan/tuning.h"

#include "core/system.h"
#include "core/text.h"
#include "jit/cache.h"

#include <string.h>

#define FORMAT "tilewave-tuning-1"
#define UNIT " ns"

enum { MODEL, INSTANCE, TAIL_FIELDS }; /* those between the command and the time */

typedef struct field {
    const char *start;
    size_t length;
} field;

static const char *records_path(tw_arena *arena, bool create) {
    const char *chosen = tw_environment("TILEWAVE_TUNING");
    if (chosen) return chosen;
    const char *folder = tw_cache_folder(arena, create);
    tw_text path = {.arena = arena};
    if (folder) tw_print(&path, "%s/tuning.txt", folder);
    return arena->status == TW_OK ? path.bytes : NULL;
}

static void print_head(tw_text *text, const tw_tuning_key *key) {
    tw_print(text, FORMAT "\t%s\t%d\t%s\t", key->arch, key->sms, key->command);
}

static bool split_tail(const char *at, const char *end, field *fields) {
    for (int i = 0; i < TAIL_FIELDS; i++) {
        const char *tab = memchr(at, '\t', (size_t)(end - at));
        if (!tab) return false;
        fields[i] = (field){at, (size_t)(tab - at)};
        at = tab + 1;
    }
    if (end > at && end[-1] == '\r') end--;
    return (size_t)(end - at) > strlen(UNIT) && memcmp(end - strlen(UNIT), UNIT, strlen(UNIT)) == 0;
}

const char *tw_tuning_search(const char *records, size_t size, const tw_tuning_key *key, tw_arena *arena) {
    tw_text head = {.arena = arena}, instance = {.arena = arena};
    print_head(&head, key);
    for (size_t start = 0, length; start < size && arena->status == TW_OK; start += length + 1) {
        const char *line = records + start, *end = memchr(line, '\n', size - start);
        length = end ? (size_t)(end - line) : size - start;
        field tail[TAIL_FIELDS];
        if (length < head.length || memcmp(line, head.bytes, head.length) != 0) continue;
        if (!split_tail(line + head.length, line + length, tail)) continue;
        if (key->model && (strlen(key->model) != tail[MODEL].length ||
                           memcmp(key->model, tail[MODEL].start, tail[MODEL].length) != 0))
            continue;
        instance.length = 0;
        tw_text_append(&instance, tail[INSTANCE].start, tail[INSTANCE].length);
    }
    return instance.bytes;
}

/* The file as it was last read. */
static struct {
    tw_lock lock;
    tw_arena arena;
    const char *path, *records;
    size_t size;
    tw_file_info info;
} loaded = {.lock = TW_LOCK_INITIALIZER};

const char *tw_tuning_find(const tw_tuning_key *key, tw_arena *arena) {
    const char *path = records_path(arena, false);
    tw_file_info info;
    if (!path || !tw_file_get_info(path, &info)) return NULL;
    tw_lock_acquire(&loaded.lock);
    if (!loaded.records || strcmp(path, loaded.path) != 0 || info.bytes != loaded.info.bytes ||
        info.modified != loaded.info.modified) {
        tw_arena_free(&loaded.arena);
        loaded.arena = (tw_arena){0};
        loaded.info = info;
        loaded.path = tw_arena_string(&loaded.arena, path);
        loaded.records = tw_file_read(&loaded.arena, path, &loaded.size);
    }
    const char *instance = loaded.records ? tw_tuning_search(loaded.records, loaded.size, key, arena) : NULL;
    tw_lock_release(&loaded.lock);
    return instance;
}

tw_status tw_tuning_add(const tw_tuning_key *key, const char *instance, double seconds) {
    tw_arena arena = {0};
    tw_text record = {.arena = &arena};
    tw_print(&record, "\n");
    print_head(&record, key);
    tw_print(&record, "%s\t%s\t%.0f" UNIT, key->model ? key->model : "", instance, seconds * 1e9);
    const char *path = records_path(&arena, true);
    tw_status status = arena.status;
    tw_file_info info;
    if (status == TW_OK && path && tw_file_get_info(path, &info) && !info.is_trusted)
        status = tw_fail(TW_INVALID_ARGUMENT, "other users can write to %s, so plans do not read it", path);
    if (status == TW_OK && (!path || !tw_file_append(path, record.bytes, record.length)))
        status = tw_fail(TW_INVALID_ARGUMENT, "the tuning record cannot be kept: %s", tw_last_error());
    tw_arena_free(&arena);
    return status;
}
