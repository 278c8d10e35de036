#include "jit/target.h"

#include <stdio.h>
#include <string.h>

#define MIB (INT64_C(1) << 20)

/* The cost models' figures are those of an H100 SXM, A100, A10, L40S, B200 and RTX 5090. On the last two, they are
 * rough rates for mma.sync, which is all that the portable tier uses. */
static const tw_target targets[] = {
    /* name, processor, family, wave, shared, simulated, SMs, clock, memory, matrix, cache */
    {"sm90", "sm_90a", TW_SM90, 32, 232448, false, 132, 1.75e9, 3.35e12, 4096, 50 * MIB},
    {"sm80", "sm_80", TW_SM80, 32, 166912, false, 108, 1.41e9, 2.04e12, 2048, 40 * MIB},
    {"sm86", "sm_86", TW_SM80, 32, 101376, false, 72, 1.70e9, 0.60e12, 1024, 6 * MIB},
    {"sm89", "sm_89", TW_SM80, 32, 101376, false, 142, 2.52e9, 0.86e12, 1024, 96 * MIB},
    {"sm100", "sm_100", TW_SM80, 32, 232448, false, 148, 1.85e9, 7.70e12, 2048, 126 * MIB},
    {"sm120", "sm_120", TW_SM80, 32, 101376, false, 170, 2.41e9, 1.79e12, 512, 96 * MIB},
};

tw_status tw_target_find(const char *name, tw_target *target) {
    for (int i = 0; i < TW_COUNT(targets); i++) {
        if (strcmp(targets[i].name, name) != 0) continue;
        *target = targets[i];
        return TW_OK;
    }
    char known[16 * TW_COUNT(targets)];
    size_t length = 0;
    for (int i = 0; i < TW_COUNT(targets); i++)
        length += (size_t)snprintf(known + length, sizeof known - length, "%s%s", i ? ", " : "", targets[i].name);
    return tw_fail(TW_INVALID_ARGUMENT, "unknown architecture \"%s\"; the known ones are %s", name, known);
}
