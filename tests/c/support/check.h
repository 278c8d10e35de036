/* Assertions and seeded randomness for the C tests. A failed check is reported, and the test goes on. */
#ifndef TESTS_CHECK_H
#define TESTS_CHECK_H

#include "core/status.h"

#include <tilewave.h>

bool check_that(bool holds, const char *file, int line, const char *format, ...) TW_PRINTF(4);
bool check_status(tw_status status, tw_status expected, const char *mention, const char *file, int line);

#define CHECK(condition) check_that(condition, __FILE__, __LINE__, "%s", #condition)
#define CHECK_THAT(condition, ...) check_that(condition, __FILE__, __LINE__, __VA_ARGS__)
#define CHECK_OK(call) check_status(call, TW_OK, "", __FILE__, __LINE__)

/* The call fails with that status, and its message contains `mention`. */
#define CHECK_FAILS(call, status, mention) check_status(call, status, mention, __FILE__, __LINE__)

/* What main returns. */
int check_finish(void);
int check_skip(const char *reason);

void random_seed(uint64_t seed);
uint64_t random_bits(void);
int64_t random_between(int64_t low, int64_t high); /* both included */

#define PICK(array) ((array)[random_between(0, TW_COUNT(array) - 1)])
#define ONE_OF(type, ...) PICK(((const type[]){__VA_ARGS__}))

#endif
