/* Fetching the next blocks from memory while this one is multiplied. Each register tile takes a few cache lines, and
 * spreads them over its depth: a burst would occupy the buffers through which its own operands arrive. */
#ifndef TW_CPU_LOOKAHEAD_H
#define TW_CPU_LOOKAHEAD_H

#include <stdint.h>

enum { TW_CACHE_LINE = 64, TW_LOOKAHEAD_LOOPS = 4, TW_LOOKAHEAD_LINES = 256 /* the most for one tile */ };

enum { TW_LINES_PER_RUN = 8 }; /* before each run of a tile's depth; the first also takes any surplus */

/* Runs of lines, in nested loops. Addresses are only hints, so they may stray outside the tensor. */
typedef struct tw_lookahead {
    int64_t lines_left, lines_per_tile;
    uintptr_t run;           /* the address of the current one */
    int64_t line, run_lines; /* within it */
    struct tw_lookahead_loop {
        int64_t index, extent, step; /* bytes */
    } loops[TW_LOOKAHEAD_LOOPS];
    uintptr_t lines[TW_LOOKAHEAD_LINES]; /* the current tile's, in reverse */
} tw_lookahead;

/* Fills `lines`, and returns how many there are. */
int64_t tw_lookahead_take(tw_lookahead *ahead);

static inline void tw_prefetch_line(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

#endif
