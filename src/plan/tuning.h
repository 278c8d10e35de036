/* Tuning records: which instance was measured to be fastest, by device and problem. docs/tuning.md has the format. */
#ifndef TW_PLAN_TUNING_H
#define TW_PLAN_TUNING_H

#include "device/device.h"

typedef struct tw_tuning_key {
    const char *arch;
    int sms;
    const char *command;
    const char *model; /* NULL matches any */
} tw_tuning_key;

/* The instance of the last record with that key in the device's file, else in its packs, else NULL. */
const char *tw_tuning_find(const tw_device *device, const tw_tuning_key *key, tw_arena *arena);

tw_status tw_tuning_add(const tw_device *device, const tw_tuning_key *key, const char *instance, double seconds);

/* Appends the records in the device's file that are for its architecture, a line each. */
void tw_tuning_export(const tw_device *device, tw_text *records);

/* Appends a line if the device's file, or a part of it, is passed over. */
void tw_tuning_explain(const tw_device *device, tw_text *text);

/* The whole records among a file's bytes, a line each, in `arena`. Counts the lines that are something else. */
const char *tw_tuning_parse(const char *bytes, size_t size, tw_arena *arena, int *other_lines);
const char *tw_tuning_search(const char *records, const tw_tuning_key *key, tw_arena *arena);

/* ---- What the check records share ---- */

/* NULL, with the reason as the thread's message, if the device has no file. */
const char *tw_tuning_path(const tw_device *device, tw_arena *arena);

/* Drops what editors, spreadsheets and PowerShell's `cat` add: quotes, byte-order marks and the zeros of UTF-16.
 * No-break spaces become spaces. */
char *tw_plain_text(const char *bytes, size_t size, tw_arena *arena);

/* Makes the file's folder too. A NULL path fails, with the thread's message as the reason. */
tw_status tw_append_record(const char *path, const tw_text *record, const char *kind);

#endif
