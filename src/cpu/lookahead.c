#include "cpu/lookahead.h"

#include "core/integer.h"

static void next_run(tw_lookahead *ahead) {
    ahead->line = 0;
    for (int i = 0; i < TW_LOOKAHEAD_LOOPS; i++) {
        ahead->run += (uintptr_t)ahead->loops[i].step;
        if (++ahead->loops[i].index < ahead->loops[i].extent) return;
        ahead->run -= (uintptr_t)(ahead->loops[i].extent * ahead->loops[i].step);
        ahead->loops[i].index = 0;
    }
}

int64_t tw_lookahead_take(tw_lookahead *ahead) {
    const int64_t count = tw_min(ahead->lines_per_tile, ahead->lines_left);
    ahead->lines_left -= count;
    for (int64_t taken = 0; taken < count;) {
        int64_t length = tw_min(count - taken, ahead->run_lines - ahead->line);
        uintptr_t address = ahead->run + (uintptr_t)ahead->line * TW_CACHE_LINE;
        for (int64_t end = taken + length; taken < end; address += TW_CACHE_LINE)
            ahead->lines[count - ++taken] = address;
        ahead->line += length;
        if (ahead->line == ahead->run_lines) next_run(ahead);
    }
    return count;
}
