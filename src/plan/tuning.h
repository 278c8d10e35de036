/* Tuning records: which instance was measured to be fastest, by device and problem. docs/tuning.md has the format. */
#ifndef TW_PLAN_TUNING_H
#define TW_PLAN_TUNING_H

#include "core/arena.h"

typedef struct tw_tuning_key {
    const char *arch;
    int sms;
    const char *command;
    const char *model; /* NULL matches any */
} tw_tuning_key;

/* The instance of the last whole record with that key, in `arena`, or NULL. The first reads the user's file. */
const char *tw_tuning_find(const tw_tuning_key *key, tw_arena *arena);
const char *tw_tuning_search(const char *records, size_t size, const tw_tuning_key *key, tw_arena *arena);

tw_status tw_tuning_add(const tw_tuning_key *key, const char *instance, double seconds);

#endif
