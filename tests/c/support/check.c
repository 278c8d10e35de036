#include "support/check.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum { MOST_REPORTS = 40, SKIPPED = 77 };

static atomic_long checks, failures;
static _Thread_local uint64_t state;

bool check_that(bool holds, const char *file, int line, const char *format, ...) {
    checks++;
    if (holds) return true;
    if (failures++ >= MOST_REPORTS) return false;
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: failed: ", file, line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return false;
}

bool check_status(tw_status status, tw_status expected, const char *mention, const char *file, int line) {
    const char *message = status == TW_OK ? "" : tw_last_error();
    return check_that(status == expected && strstr(message, mention), file, line, "expected %s \"%s\", got %s \"%s\"",
                      tw_status_name(expected), mention, tw_status_name(status), message);
}

int check_finish(void) {
    printf("%ld checks, %ld failures\n", (long)checks, (long)failures);
    return failures > 0 || checks == 0;
}

int check_skip(const char *reason) {
    printf("skipped: %s\n", reason);
    return failures > 0 ? 1 : SKIPPED;
}

void random_seed(uint64_t seed) { state = seed; }

uint64_t random_bits(void) { /* SplitMix64 */
    uint64_t bits = state += 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return bits ^ bits >> 31;
}

int64_t random_between(int64_t low, int64_t high) {
    return low + (int64_t)(random_bits() % (uint64_t)(high - low + 1));
}
