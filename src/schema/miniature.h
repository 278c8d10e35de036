/* A problem made small enough to hold against the reference, and otherwise as it was: types, layout and options. */
#ifndef TW_SCHEMA_MINIATURE_H
#define TW_SCHEMA_MINIATURE_H

#include "schema/task.h"

typedef struct tw_miniature {
    tw_statement statement;
    tw_workload work;
} tw_miniature;

/* One that the instance serves. It has no expressions, and its tensors are packed. False if there is none. */
bool tw_miniature_of(tw_arena *arena, const tw_statement *statement, const tw_target *target, const char *instance,
                     tw_miniature *small);

#endif
