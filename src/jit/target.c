#include "jit/target.h"

#include "core/integer.h"

#include <stdio.h>
#include <string.h>

#define MIB (INT64_C(1) << 20)

enum {
    AMPERE = TW_HAS_MBARRIER | TW_HAS_NAMED_BARRIERS | TW_HAS_CP_ASYNC | TW_HAS_LDMATRIX,
    WITH_TMA = AMPERE | TW_HAS_STMATRIX | TW_HAS_TMA | TW_HAS_SETMAXNREG | TW_HAS_DEPENDENT_LAUNCH,
    HOPPER = WITH_TMA | TW_HAS_CLUSTERS | TW_HAS_WGMMA,
    TENSOR_MEMORY = TW_HAS_TCGEN05 | TW_HAS_TCGEN05_I8,
    BLACKWELL = WITH_TMA | TW_HAS_CLUSTERS | TENSOR_MEMORY,
    AMD = TW_HAS_BUFFER_LOADS,
};

/* A row has what every chip of the architecture has, then the data sheet of the card that is named above it. On RDNA,
 * an SM is a pair of compute units, as HIP counts them. */
#define CHIP(header, can, matrix, wave, registers, shared) \
    .family = (header), .capabilities = (can), .matrix_sets = (matrix), .wave_size = (wave), \
    .lane_registers = (registers), .shared_bytes = (shared)
#define CARD(count, gigahertz, terabytes_per_second, cache_mib, matrix_flops, f32_products, f64_products, constants) \
    .sms = (count), .clock_hz = gigahertz##e9, .memory_bytes_per_second = terabytes_per_second##e12, \
    .cache_bytes = (cache_mib)*MIB, .matrix_flops_per_clock = (matrix_flops), \
    .f32_products_per_clock = (f32_products), .f64_products_per_clock = (f64_products), .costs = &(constants)

/* clang-format off */
static const tw_target targets[] = {
    /* H100 SXM */
    {"sm90", "sm_90a", CHIP(TW_SM90, HOPPER, TW_MMA | TW_MMA_F64_16_ROWS, 32, 512, 232448),
     CARD(132, 1.75, 3.35, 50, 4096, 128, 128, tw_h100_costs)},
    /* A100 */
    {"sm80", "sm_80", CHIP(TW_SM80, AMPERE, TW_MMA | TW_MMA_F64_8_ROWS, 32, 512, 166912),
     CARD(108, 1.41, 2.04, 40, 2048, 64, 64, tw_h100_costs)},
    /* A10 */
    {"sm86", "sm_86", CHIP(TW_SM80, AMPERE, TW_MMA, 32, 512, 101376),
     CARD(72, 1.70, 0.60, 6, 1024, 128, 2, tw_h100_costs)},
    /* L40S */
    {"sm89", "sm_89", CHIP(TW_SM80, AMPERE, TW_MMA | TW_MMA_FP8, 32, 512, 101376),
     CARD(142, 2.52, 0.86, 96, 1024, 128, 2, tw_h100_costs)},
    /* B200, with a rough rate for mma.sync */
    {"sm100", "sm_100", CHIP(TW_SM90, BLACKWELL, TW_MMA | TW_MMA_FP8 | TW_MMA_F64_16_ROWS, 32, 512, 232448),
     CARD(148, 1.85, 7.70, 126, 2048, 128, 64, tw_h100_costs), .tensor_flops_per_clock = 8192,
     .unproven = TENSOR_MEMORY},
    /* RTX 5090, likewise */
    {"sm120", "sm_120", CHIP(TW_SM90, WITH_TMA, TW_MMA | TW_MMA_FP8, 32, 512, 101376),
     CARD(170, 2.41, 1.79, 96, 512, 128, 2, tw_h100_costs)},
    /* MI100, which has as many registers again that hold only sums */
    {"gfx908", "gfx908", CHIP(TW_CDNA, AMD, TW_MFMA_CDNA1, 64, 256, 65536),
     CARD(120, 1.50, 1.23, 8, 1024, 128, 32, tw_cdna1_costs), .interleaves_wide_reads = true},
    /* MI210 */
    {"gfx90a", "gfx90a", CHIP(TW_CDNA, AMD, TW_MFMA_CDNA2, 64, 512, 65536),
     CARD(104, 1.70, 1.64, 8, 1024, 128, 128, tw_cdna2_costs), .interleaves_wide_reads = true,
     .flushes_subnormals = true},
    /* MI300X */
    {"gfx942", "gfx942", CHIP(TW_CDNA, AMD, TW_MFMA_CDNA3, 64, 512, 65536),
     CARD(304, 2.10, 5.30, 256, 2048, 128, 128, tw_cdna3_costs), .interleaves_wide_reads = true, .chiplets = 8},
    /* MI355X */
    {"gfx950", "gfx950", CHIP(TW_CDNA, AMD | TW_HAS_DIRECT_LOADS, TW_MFMA_CDNA4, 64, 512, 163840),
     CARD(256, 2.40, 8.00, 256, 4096, 128, 64, tw_cdna4_costs), .interleaves_wide_reads = true, .chiplets = 8,
     .has_64_read_banks = true, .oldest_llvm = 20},
    /* RX 580 */
    {"gfx803", "gfx803", CHIP(TW_CDNA, AMD, 0, 64, 256, 65536),
     CARD(36, 1.34, 0.26, 2, 128, 64, 4, tw_cdna1_costs), .kin = {"gfx900", "gfx906"}},
    /* RX 6800 XT */
    {"gfx1030", "gfx1030", CHIP(TW_RDNA, AMD, 0, 32, 1024, 65536),
     CARD(36, 2.25, 0.51, 128, 256, 128, 8, tw_rdna_costs), .kin = {"gfx103"}},
    /* RX 7900 XTX */
    {"gfx1100", "gfx1100", CHIP(TW_RDNA, AMD, TW_WMMA_RDNA3, 32, 1536, 65536),
     CARD(48, 2.50, 0.96, 96, 1024, 256, 4, tw_rdna_costs), .kin = {"gfx110"}},
    /* Radeon 8060S */
    {"gfx1151", "gfx1151", CHIP(TW_RDNA, AMD, TW_WMMA_RDNA3, 32, 1536, 65536),
     CARD(20, 2.90, 0.26, 32, 1024, 256, 4, tw_rdna_costs), .kin = {"gfx115"}},
    /* RX 9070 XT */
    {"gfx1201", "gfx1201", CHIP(TW_RDNA, AMD, TW_WMMA_RDNA4, 32, 1536, 65536),
     CARD(32, 2.97, 0.64, 64, 2048, 256, 4, tw_rdna_costs), .kin = {"gfx120"}},
};
/* clang-format on */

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

static bool serves(const tw_target *row, const char *processor) {
    for (int i = 0; i < TW_MOST_KIN && row->kin[i]; i++)
        if (strncmp(processor, row->kin[i], strlen(row->kin[i])) == 0) return true;
    return strcmp(row->processor, processor) == 0;
}

bool tw_target_for_amd(const char *processor, tw_target *target) {
    for (const tw_target *row = targets; row < targets + TW_COUNT(targets); row++) {
        if (!tw_is_amd(row) || !serves(row, processor)) continue;
        *target = *row;
        return true;
    }
    return false;
}

void tw_print_target(tw_text *text, const tw_target *target) {
    static const char *const families[] = {
        [TW_SM90] = "TW_SM90", [TW_SM80] = "TW_SM80", [TW_CDNA] = "TW_CDNA", [TW_RDNA] = "TW_RDNA"};
    tw_print(text, "#define TW_FAMILY %s\n#define TW_SIMULATED %d\n#define TW_WAVE_SIZE %d\n", families[target->family],
             target->is_simulated, target->wave_size);
    if (target->trial_of) tw_print(text, "// A trial of %s.\n", target->trial_of);
#define PRINT_CAPABILITY(name) tw_print(text, "#define " #name " %d\n", tw_has(target, name));
    TW_CAPABILITIES(PRINT_CAPABILITY)
}
