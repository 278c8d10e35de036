/* What the program needs from the operating system. system/ has a file for each. Text is UTF-8. */
#ifndef CLI_SYSTEM_H
#define CLI_SYSTEM_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Readies the standard streams, and gives the program's arguments. */
const char **start_program(int *count, char **arguments);

FILE *open_file(const char *path, const char *mode);

/* Converts UTF-8, or UTF-16 that starts with a byte-order mark. `text` has room for twice the bytes, and gets all that
 * come before the first that is not valid. Returns its length, and sets `is_whole` if there was no such byte. */
size_t decode_text(const char *bytes, size_t size, bool is_utf16, char *text, bool *is_whole);

/* In the pattern, * stands for any text. */
bool matches_pattern(const char *pattern, const char *name);

int processor_count(void);
int64_t host_memory_bytes(void);

/* For large buffers: 256-byte aligned, or NULL. */
void *allocate_pages(size_t bytes);
void free_pages(void *block);

#ifdef _WIN32
char *strsep(char **rest, const char *separators);
char *stpcpy(char *to, const char *from);
#endif

#endif
