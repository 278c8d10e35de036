/* Fetching the next block from memory while this one is multiplied: a few cache lines before each register tile. */
#ifndef TW_CPU_LOOKAHEAD_H
#define TW_CPU_LOOKAHEAD_H

#include <stdint.h>

enum { TW_CACHE_LINE = 64, TW_LOOKAHEAD_LOOPS = 4 };

/* Runs of lines, in nested loops. Addresses are only hints, so they may stray outside the tensor. Zero is idle. */
typedef struct tw_lookahead {
    int64_t lines_left, lines_per_tile;
    uintptr_t run;           /* the address of the current one */
    int64_t line, run_lines; /* within it */
    struct {
        int64_t index, extent, step; /* bytes */
    } loops[TW_LOOKAHEAD_LOOPS];
} tw_lookahead;

static inline void tw_lookahead_advance(tw_lookahead *ahead) {
    if (ahead->lines_left <= 0) return;
    ahead->lines_left -= ahead->lines_per_tile;
    int64_t line = ahead->line;
    for (int64_t count = ahead->lines_per_tile; count > 0; count--) {
        __builtin_prefetch((const void *)(ahead->run + (uintptr_t)line * TW_CACHE_LINE), 0,
                           2); // NOLINT(performance-no-int-to-ptr)
        if (++line < ahead->run_lines) continue;
        line = 0;
        for (int i = 0; i < TW_LOOKAHEAD_LOOPS; i++) {
            ahead->run += (uintptr_t)ahead->loops[i].step;
            if (++ahead->loops[i].index < ahead->loops[i].extent) break;
            ahead->run -= (uintptr_t)(ahead->loops[i].extent * ahead->loops[i].step);
            ahead->loops[i].index = 0;
        }
    }
    ahead->line = line;
}

#endif
