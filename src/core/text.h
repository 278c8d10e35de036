/* A string that grows in an arena. */
#ifndef TW_CORE_TEXT_H
#define TW_CORE_TEXT_H

#include "core/arena.h"

/* Start with {.arena = arena}. Running out of memory fails the arena and stops the growth. */
typedef struct tw_text {
    tw_arena *arena;
    char *bytes;
    size_t length, capacity;
} tw_text;

void tw_text_append(tw_text *text, const char *bytes, size_t length);

/* Appends as printf would in the C locale, so a number has a point. Every plan writes a prelude, so plain %s, %d, %ld
 * and %lld bypass the C library. */
void tw_print(tw_text *text, const char *format, ...) TW_PRINTF(2);

static inline const char *tw_text_string(const tw_text *text) { return text->bytes ? text->bytes : ""; }

#endif
