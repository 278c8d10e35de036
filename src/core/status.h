/* Failing with a message, and reading structs that may have grown. */
#ifndef TW_CORE_STATUS_H
#define TW_CORE_STATUS_H

#include <tilewave.h>

#if defined(__MINGW32__) && !defined(__clang__)
#define TW_PRINTF_STYLE gnu_printf /* plain printf is Microsoft's there */
#else
#define TW_PRINTF_STYLE printf
#endif
#define TW_PRINTF(format_index) __attribute__((format(TW_PRINTF_STYLE, format_index, (format_index) + 1)))
#define TW_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { TW_MESSAGE_CAPACITY = 4096 };

/* Sets this thread's message. The arguments may include tw_last_error(), to add context to it. */
void tw_set_error(const char *format, ...) TW_PRINTF(1);

/* A macro, so that compilers and analysers see which status comes back. */
#define tw_fail(status, ...) (tw_set_error(__VA_ARGS__), (status))

#define TW_TRY(call) \
    do { \
        tw_status tried = (call); \
        if (tried != TW_OK) return tried; \
    } while (0)

/* Refuses an argument that is NULL, by its name. */
#define TW_REQUIRE(pointer) TW_TRY((pointer) ? TW_OK : tw_fail(TW_INVALID_ARGUMENT, #pointer " is NULL"))

/* Copies a caller's struct, which starts with its size, into this release's, and zeroes the fields that it lacks.
 * Refuses NULL, a struct shorter than `least_size`, and a longer one that sets fields this release does not know. */
tw_status tw_import_struct(const char *name, void *ours, size_t our_size, size_t least_size, const void *theirs);

/* Fills as much of the caller's struct as both sides know, and keeps its size field. */
tw_status tw_export_struct(const char *name, const void *ours, size_t our_size, void *theirs);

/* The size of a struct up to and including `field`: `least_size`, given the last field of its first release. */
#define TW_SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

#endif
