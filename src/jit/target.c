#include "jit/target.h"

#include "core/integer.h"

#include <stdio.h>
#include <string.h>

#define MIB (INT64_C(1) << 20)

enum {
    AMPERE = TW_HAS_MBARRIER | TW_HAS_NAMED_BARRIERS | TW_HAS_CP_ASYNC | TW_HAS_LDMATRIX,
    HOPPER = AMPERE | TW_HAS_STMATRIX | TW_HAS_TMA | TW_HAS_CLUSTERS | TW_HAS_WGMMA | TW_HAS_SETMAXNREG |
             TW_HAS_DEPENDENT_LAUNCH,
    AMD = TW_HAS_BUFFER_LOADS,
};

/* The cost models' figures are those of an H100 SXM, A100, A10, L40S, B200 and RTX 5090. On the last two, they are
 * rough rates for mma.sync, which is all that the portable tier uses. */
static const tw_target targets[] = {
    /* name, processor, family, capabilities, wave, shared, simulated, SMs, clock, memory, matrix, cache */
    {"sm90", "sm_90a", TW_SM90, HOPPER, 32, 232448, false, 132, 1.75e9, 3.35e12, 4096, 50 * MIB},
    {"sm80", "sm_80", TW_SM80, AMPERE, 32, 166912, false, 108, 1.41e9, 2.04e12, 2048, 40 * MIB},
    {"sm86", "sm_86", TW_SM80, AMPERE, 32, 101376, false, 72, 1.70e9, 0.60e12, 1024, 6 * MIB},
    {"sm89", "sm_89", TW_SM80, AMPERE, 32, 101376, false, 142, 2.52e9, 0.86e12, 1024, 96 * MIB},
    {"sm100", "sm_100", TW_SM80, AMPERE, 32, 232448, false, 148, 1.85e9, 7.70e12, 2048, 126 * MIB},
    {"sm120", "sm_120", TW_SM80, AMPERE, 32, 101376, false, 170, 2.41e9, 1.79e12, 512, 96 * MIB},
    /* From the data sheets of an MI100, MI210, MI300X, MI355X, RX 580, RX 6800 XT, RX 7900 XTX, Radeon 8060S and
     * RX 9070 XT. On RDNA, an SM is a pair of compute units, as HIP counts them. */
    {"gfx908", "gfx908", TW_CDNA, AMD, 64, 65536, false, 120, 1.50e9, 1.23e12, 1024, 8 * MIB},
    {"gfx90a", "gfx90a", TW_CDNA, AMD, 64, 65536, false, 104, 1.70e9, 1.64e12, 1024, 8 * MIB},
    {"gfx942", "gfx942", TW_CDNA, AMD, 64, 65536, false, 304, 2.10e9, 5.30e12, 2048, 256 * MIB},
    {"gfx950", "gfx950", TW_CDNA, AMD, 64, 163840, false, 256, 2.40e9, 8.00e12, 4096, 256 * MIB},
    {"gfx803", "gfx803", TW_CDNA, AMD, 64, 65536, false, 36, 1.34e9, 0.26e12, 128, 2 * MIB},
    {"gfx1030", "gfx1030", TW_RDNA, AMD, 32, 65536, false, 36, 2.25e9, 0.51e12, 256, 128 * MIB},
    {"gfx1100", "gfx1100", TW_RDNA, AMD, 32, 65536, false, 48, 2.50e9, 0.96e12, 1024, 96 * MIB},
    {"gfx1151", "gfx1151", TW_RDNA, AMD, 32, 65536, false, 20, 2.90e9, 0.26e12, 1024, 32 * MIB},
    {"gfx1201", "gfx1201", TW_RDNA, AMD, 32, 65536, false, 32, 2.97e9, 0.64e12, 2048, 64 * MIB},
};

/* A cluster lies within one section of the chip, and their sizes differ, so the larger ones leave some of it idle. */
int tw_resident_clusters(int sms, int blocks) {
    static const int on_h100[TW_MOST_CLUSTER_BLOCKS + 1] = {0, 132, 66, 39, 30, 22, 17, 15, 15};
    return (int)tw_max(1, (int64_t)sms * on_h100[blocks] / on_h100[1]);
}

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

void tw_print_target(tw_text *text, const tw_target *target) {
    static const char *const families[] = {
        [TW_SM90] = "TW_SM90", [TW_SM80] = "TW_SM80", [TW_CDNA] = "TW_CDNA", [TW_RDNA] = "TW_RDNA"};
    tw_print(text, "#define TW_FAMILY %s\n#define TW_SIMULATED %d\n#define TW_WAVE_SIZE %d\n", families[target->family],
             target->is_simulated, target->wave_size);
#define PRINT_CAPABILITY(name) tw_print(text, "#define " #name " %d\n", tw_has(target, name));
    TW_CAPABILITIES(PRINT_CAPABILITY)
}
