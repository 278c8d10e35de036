#include "cpu/level.h"

#include "core/status.h"
#include "core/system.h"
#include "cpu/threads.h"

#include <stdatomic.h>
#include <string.h>

#if defined(__x86_64__)
static const char *const names[] = {"portable", "avx2", "avx512"};

/* Every processor with AVX2 and FMA has F16C. */
static int best_level(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    return has_avx512 ? 2 : 1;
}
#elif defined(__aarch64__)
static const char *const names[] = {"portable", "neon"};
static int best_level(void) { return 1; }
#else
static const char *const names[] = {"portable"};
static int best_level(void) { return 0; }
#endif

static atomic_int level_in_use = -1;

int tw_cpu_level(void) {
    if (level_in_use < 0) level_in_use = best_level();
    return level_in_use;
}

const char *tw_cpu_level_name(int level) { return level <= best_level() ? names[level] : NULL; }

tw_status tw_cpu_choose_level(const char *name) {
    for (int level = 0; level <= best_level(); level++) {
        if (strcmp(name, names[level]) != 0) continue;
        level_in_use = level;
        return TW_OK;
    }
    return tw_fail(TW_INVALID_ARGUMENT, "this processor has the levels from \"portable\" to \"%s\", but not \"%s\"",
                   names[best_level()], name);
}

tw_status tw_cpu_configure(void) {
    const char *name = tw_environment("TILEWAVE_CPU");
    if (name && tw_cpu_choose_level(name) != TW_OK)
        return tw_fail(TW_INVALID_ARGUMENT, "TILEWAVE_CPU: %s", tw_last_error());
    return tw_cpu_configure_threads();
}
