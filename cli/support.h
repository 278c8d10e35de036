/* What every part of the program uses: failures, memory, text and threads. */
#ifndef CLI_SUPPORT_H
#define CLI_SUPPORT_H

#include "core/arena.h"
#include "core/status.h"
#include "system.h"

#define PRINTF TW_PRINTF
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { EXIT_RIGHT = 0, EXIT_WRONG = 1, EXIT_BAD_INPUT = 2 };

/* ---- Failures: the library's statuses, and two more for the program's own ---- */

#define BAD_INPUT ((tw_status)255)
#define NO_COUNTERPART ((tw_status)254)

/* The arguments may include the message that this one replaces. */
void set_failure(const char *format, ...) PRINTF(1);
#define fail(...) (set_failure(__VA_ARGS__), BAD_INPUT)

/* The message of this thread's last failure, which had this status. */
const char *failure_message(tw_status status);
int exit_status_of(tw_status status);

#define TRY(call) \
    do { \
        tw_status tried = (call); \
        if (tried != TW_OK) return tried; \
    } while (0)

/* ---- Memory: zeroed, and the program ends if there is none ---- */

void *allocate(size_t count, size_t size);

/* For small things: lasts until release_kept. */
void *keep(size_t count, size_t size);
char *keep_text(const char *format, ...) PRINTF(1);
tw_arena *kept_arena(void); /* for the main thread alone */
void release_kept(void);

/* Makes room for one more in a kept array of `count` items that only this function has grown. */
void *grow(void *items, int count, size_t size);

/* ---- Text ---- */

/* Whether `word` is one of "a|b|c". Letter case does not count, and '-', '_' and ' ' are alike. */
bool is_spelling_of(const char *word, const char *spellings);

/* Cuts white space off both ends, in place. */
char *trim(char *text);

/* With "\x1b" and the like for the control characters that are not in `allowed`, which a terminal would obey. */
const char *printable(const char *text, const char *allowed);

/* The bytes of the control character that `text` starts with, or 0. Its code is the last of them. */
int control_length(const char *text);

/* A printable line on standard error, after the program's name. */
void print_note(const char *format, ...) PRINTF(1);

/* ---- Numbers and threads ---- */

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }

/* INT64_MAX if the product does not fit. */
int64_t saturating_product(int64_t a, int64_t b);

/* Random bits that depend on nothing but the counter (SplitMix64). */
static inline uint64_t scrambled(uint64_t counter) {
    uint64_t bits = (counter + 1) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
    return bits ^ (bits >> 31);
}

/* Calls `work` once for each index below `count`, on up to one thread a processor. */
void in_parallel(int64_t count, void (*work)(void *context, int64_t index), void *context);

#endif
