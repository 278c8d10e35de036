/* The file is only ever appended to, a record at a time. A record starts with a line break and ends with its unit, so
 * one that was cut short is passed over and spoils no other. It can only choose among right instances, so unlike the
 * cache it is read whoever may write to it. */
#include "plan/tuning.h"

#include "core/system.h"
#include "jit/pack.h"

#include <string.h>

#define FORMAT "tilewave-tuning-1"
#define UNIT " ns"

enum { VERSION, ARCH, SMS, COMMAND, MODEL, INSTANCE, TIME, FIELD_COUNT };

/* ---- Parsing ---- */

char *tw_plain_text(const char *bytes, size_t size, tw_arena *arena) {
    char *text = TW_NEW(arena, char, size + 1), *end = text;
    for (size_t at = 0; text && at < size; at++) {
        if (size - at >= 3 && memcmp(bytes + at, "\xef\xbb\xbf", 3) == 0)
            at += 2;
        else if (size - at >= 2 && memcmp(bytes + at, "\xc2\xa0", 2) == 0)
            *end++ = ' ', at++;
        else if (!strchr("\"\xfe\xff\x1a", bytes[at]))
            *end++ = bytes[at];
    }
    return text;
}

/* A program with a decimal-comma locale could once record "--dt-min 0,001". */
static void mend_decimal_commas(char *command) {
    for (char *flag = command; (flag = strstr(flag, " --dt-m")); flag++) {
        char *mark = flag + 1 + strcspn(flag + 1, " \t\r\n");
        if (*mark == ' ') mark += 1 + strspn(mark + 1, "-0123456789");
        if (*mark == ',') *mark = '.';
    }
}

/* Appends the record that `at` starts with, and returns its end; or NULL. `cat` may have joined another right to it. */
static const char *take_record(const char *at, tw_text *records) {
    const char *starts[FIELD_COUNT], *ends[FIELD_COUNT];
    for (int i = 0; i < FIELD_COUNT; i++) {
        if (i > 0 && *at++ != '\t') return NULL;
        starts[i] = at += strspn(at, " ");
        ends[i] = at += i == TIME ? strspn(at, "0123456789.,") : strcspn(at, "\t\r\n");
        while (ends[i] > starts[i] && ends[i][-1] == ' ') ends[i]--;
    }
    if (ends[VERSION] - starts[VERSION] != strlen(FORMAT) || strncmp(starts[VERSION], FORMAT, strlen(FORMAT)) != 0 ||
        strncmp(at, UNIT, strlen(UNIT)) != 0)
        return NULL;
    if (ends[SMS] == starts[SMS] || starts[SMS] + strspn(starts[SMS], "0123456789") != ends[SMS]) return NULL;
    for (int i = 0; i < FIELD_COUNT; i++) {
        tw_text_append(records, starts[i], (size_t)(ends[i] - starts[i]));
        tw_print(records, i == TIME ? UNIT "\n" : "\t");
    }
    return at + strlen(UNIT);
}

const char *tw_tuning_parse(const char *bytes, size_t size, tw_arena *arena, int *other_lines) {
    tw_text records = {.arena = arena};
    *other_lines = 0;
    for (const char *at = tw_plain_text(bytes, size, arena); at && *(at += strspn(at, " \t\r\n"));) {
        const char *end = take_record(at, &records);
        *other_lines += !end && *at != '#';
        at = end ? end : at + strcspn(at, "\r\n");
    }
    if (arena->status != TW_OK || !records.bytes) return "";
    mend_decimal_commas(records.bytes);
    return records.bytes;
}

static const char *next_line(const char *line) {
    line += strcspn(line, "\n");
    return line + (*line != 0);
}

static void print_head(tw_text *text, const tw_tuning_key *key) {
    tw_print(text, FORMAT "\t%s\t%d\t%s\t", key->arch, key->sms, key->command);
}

const char *tw_tuning_search(const char *records, const tw_tuning_key *key, tw_arena *arena) {
    tw_text head = {.arena = arena}, instance = {.arena = arena};
    if (!*records) return NULL;
    print_head(&head, key);
    if (key->model) tw_print(&head, "%s\t", key->model);
    for (const char *line = records; *line && arena->status == TW_OK; line = next_line(line)) {
        if (strncmp(line, head.bytes, head.length) != 0) continue;
        const char *name = line + head.length;
        if (!key->model) name += strcspn(name, "\t"), name += *name != 0;
        instance.length = 0;
        tw_text_append(&instance, name, strcspn(name, "\t"));
    }
    return instance.bytes;
}

/* ---- The file ---- */

const char *tw_tuning_path(const tw_device *device, tw_arena *arena) {
    const char *chosen = device->settings.tuning_file, *folder = device->settings.cache_folder;
    if (!chosen && !folder) chosen = tw_environment("TILEWAVE_TUNING");
    if (chosen && (!*chosen || strcmp(chosen, "/dev/null") == 0)) return tw_set_error("records are turned off"), NULL;
    if (chosen) return chosen;
    tw_text path = {.arena = arena};
    folder = tw_cache_folder(folder, arena);
    if (folder) tw_print(&path, "%s/tuning.txt", folder);
    return arena->status == TW_OK ? path.bytes : NULL;
}

/* The file that was last read. */
static struct {
    tw_lock lock;
    tw_arena arena;
    const char *path, *records; /* no records if it could not be read */
    int other_lines;
    tw_file_info info;
} loaded = {.lock = TW_LOCK_INITIALIZER};

/* The caller has the lock. NULL, with the reason as the thread's message, if the file cannot be read. */
static const char *read_records(const char *path) {
    tw_file_info info;
    if (!tw_file_get_info(path, &info)) return NULL;
    if (loaded.records && strcmp(path, loaded.path) == 0 && info.bytes == loaded.info.bytes &&
        info.modified == loaded.info.modified)
        return loaded.records;
    tw_arena_free(&loaded.arena);
    loaded.info = info;
    loaded.path = tw_arena_string(&loaded.arena, path);
    size_t size = 0;
    const char *bytes = tw_file_read(&loaded.arena, path, &size);
    const char *records = bytes ? tw_tuning_parse(bytes, size, &loaded.arena, &loaded.other_lines) : NULL;
    return loaded.records = loaded.arena.status == TW_OK ? records : NULL;
}

const char *tw_tuning_find(const tw_device *device, const tw_tuning_key *key, tw_arena *arena) {
    const char *path = tw_tuning_path(device, arena);
    tw_lock_acquire(&loaded.lock);
    const char *records = path ? read_records(path) : NULL;
    const char *instance = records ? tw_tuning_search(records, key, arena) : NULL;
    tw_lock_release(&loaded.lock);
    tw_tuning_key any_model = {key->arch, key->sms, key->command, NULL}; /* as when the pack was compiled */
    for (const tw_pack *pack = device->packs; pack && !instance; pack = pack->next)
        instance = tw_tuning_search(pack->tuning_records, &any_model, arena);
    return instance;
}

void tw_tuning_export(const tw_device *device, tw_text *records) {
    const char *path = tw_tuning_path(device, records->arena);
    tw_text head = {.arena = records->arena};
    tw_print(&head, FORMAT "\t%s\t%d\t", device->target.name, device->target.sms);
    tw_lock_acquire(&loaded.lock);
    for (const char *line = path ? read_records(path) : NULL; line && *line; line = next_line(line))
        if (strncmp(line, tw_text_string(&head), head.length) == 0)
            tw_text_append(records, line, (size_t)(next_line(line) - line));
    tw_lock_release(&loaded.lock);
}

void tw_tuning_explain(const tw_device *device, tw_text *text) {
    const char *path = device->compiler ? tw_tuning_path(device, text->arena) : NULL;
    bool is_named = device->settings.tuning_file || tw_environment("TILEWAVE_TUNING");
    if (!path || (!is_named && !tw_file_get_info(path, &(tw_file_info){0}))) return;
    tw_lock_acquire(&loaded.lock);
    if (!read_records(path))
        tw_print(text, "no tuning records are read: %s\n", tw_last_error());
    else if (loaded.other_lines)
        tw_print(text, "%d line(s) of %s are not tuning records\n", loaded.other_lines, path);
    tw_lock_release(&loaded.lock);
}

tw_status tw_append_record(const char *path, const tw_text *record, const char *kind) {
    tw_text folder = {.arena = record->arena};
    if (path) tw_text_append(&folder, path, tw_folder_length(path));
    TW_TRY(record->arena->status);
    if (path && (!folder.length || tw_folder_create(folder.bytes)) &&
        tw_file_append(path, record->bytes, record->length))
        return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "the %s record cannot be kept: %s", kind, tw_last_error());
}

tw_status tw_tuning_add(const tw_device *device, const tw_tuning_key *key, const char *instance, double seconds) {
    tw_arena arena = {0};
    tw_text record = {.arena = &arena};
    tw_print(&record, "\n");
    print_head(&record, key);
    tw_print(&record, "%s\t%s\t%.0f" UNIT, key->model ? key->model : "", instance, seconds * 1e9);
    tw_status status = tw_append_record(tw_tuning_path(device, &arena), &record, "tuning");
    tw_arena_free(&arena);
    return status;
}
