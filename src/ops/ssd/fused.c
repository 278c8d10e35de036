/* The stages, products and registers of kernels/ssd.c, the wave-specialised kernel for Hopper. */
#include "core/integer.h"
#include "ops/ssd/gpu.h"

enum {
    CHUNK = 64,
    TEAM_ROWS = 64,
    TEAM_WAVES = 4,
    TEAM_THREADS = 128,
    WIDEST_ATOM = 128, /* ptxas wants each to fit the registers that a thread starts with */
};

/* Of a thread in each crew. */
typedef struct registers {
    int load, mix, scan;
} registers;

/* Two teams leave the other crews what their states do not need. */
static registers registers_for(int teams, int state_size) {
    if (teams == 1) return (registers){96, 152, 256};
    return state_size == 64    ? (registers){56, 104, 176}
           : state_size == 128 ? (registers){40, 88, 192}
                               : (registers){32, 64, 208};
}

static int teams_of(const tw_ssd_instance *instance) { return instance->heads * instance->channels / TEAM_ROWS; }

static bool is_offered(const tw_ssd *ssd, const tw_target *target) {
    return tw_has(target, TW_HAS_WGMMA | TW_HAS_TMA | TW_HAS_STMATRIX | TW_HAS_SETMAXNREG) && ssd->dtype != TW_F32;
}

static const char *fit_fused(tw_ssd_fit *fit) {
    int teams = teams_of(fit->instance);
    if (fit->ssd->state > 256) return "the state size is over 256";
    if (fit->ssd->state > 128 && fit->instance->heads > 1) return "two heads' tiles of that state size do not fit";
    if (fit->ssd->dt_min < 0) return "a step may be negative";
    fit->chunk = CHUNK;
    fit->state_size = fit->ssd->state <= 64 ? 64 : fit->ssd->state <= 128 ? 128 : 256;
    fit->state_threads = teams * TEAM_THREADS;
    fit->blocks_per_sm = 1;

    /* Fitted on an H100. Two teams overlap each other's waits and share C B^T; a second head has its own mixing. */
    fit->chunk_clocks =
        teams == 1 ? 150 + 11.7 * fit->state_size : 600 * (fit->instance->heads - 1) + 18.2 * fit->state_size;
    fit->summary_clocks = teams == 1 ? 300 + 3.0 * fit->state_size : 400 + 4.0 * fit->state_size;
    return tw_ssd_tma_refusal(fit, TEAM_ROWS);
}

static void declare_crews(const tw_ssd_fit *fit, tw_builder *builder) {
    int teams = teams_of(fit->instance);
    registers budget = registers_for(teams, fit->state_size);
    tw_add_crew(builder, (tw_kernel_crew){"MOVE", TEAM_WAVES, .registers = budget.load});
    tw_add_crew(builder, (tw_kernel_crew){"COPY", 1, .within = "MOVE"});
    tw_add_crew(builder, (tw_kernel_crew){"STORE", 1, .within = "MOVE"});
    tw_add_crew(builder, (tw_kernel_crew){"TABULATE", 1, 2, .alternates = true, .within = "MOVE"});
    tw_add_crew(builder, (tw_kernel_crew){"MIX", TEAM_WAVES, .registers = budget.mix});
    tw_add_crew(builder, (tw_kernel_crew){"SCAN", TEAM_WAVES, teams, .registers = budget.scan});
}

/* Y leaves from a ring of its own, so the inputs' stage is free sooner. */
static void declare_stage(const tw_ssd_fit *fit, bool summarizes, tw_builder *builder) {
    int teams = teams_of(fit->instance), heads = fit->instance->heads;
    const bool is_full =
        teams * fit->state_size > 256 && tw_ssd_has(fit->ssd, TW_SSD_Z); /* with two stages of inputs */
    tw_add_ring(builder,
                (tw_kernel_ring){"CHUNKS", .route = summarizes ? "COPY+TABULATE SCAN" : "COPY+TABULATE MIX SCAN"});
    tw_add_ring(builder, (tw_kernel_ring){"RESULTS", "MIX SCAN STORE", .stages = summarizes || is_full});
    tw_ssd_add_tile(builder, fit, TW_SSD_X,
                    (tw_kernel_tile){"X_TILE", .ring = "CHUNKS", .columns = TEAM_ROWS, .count = teams});
    tw_ssd_add_tile(builder, fit, TW_SSD_B, (tw_kernel_tile){"B_TILE", .ring = "CHUNKS", .columns = fit->state_size});
    const tw_kernel_tile c = {"C_TILE", .ring = "CHUNKS", .columns = fit->state_size};
    const tw_kernel_tile z = {"Z_TILE", .ring = "CHUNKS", .columns = TEAM_ROWS, .count = teams};
    const tw_kernel_tile out = {"OUT_TILE",
                                .count = teams,
                                .ring = "RESULTS",
                                .columns = TEAM_ROWS,
                                .reuses = heads == teams ? "MIXING" : NULL,
                                .is_sent = true,
                                .is_clipped = fit->ssd->is_packed};
    const tw_kernel_tile mixing = {"MIXING", .ring = "RESULTS", CHUNK, CHUNK, fit->ssd->dtype, .count = heads};
    tw_ssd_add_tile(builder, fit, TW_SSD_C, c)->is_absent = summarizes;
    tw_ssd_add_tile(builder, fit, TW_SSD_Z, z)->is_absent = summarizes || !tw_ssd_has(fit->ssd, TW_SSD_Z);
    tw_add_tile(builder, mixing, NULL)->is_absent = summarizes;
    tw_ssd_add_tile(builder, fit, TW_SSD_OUT, out)->is_absent = summarizes;
    tw_add_tile(builder, (tw_kernel_tile){"DECAYS", .ring = "CHUNKS", 1, heads * TW_SSD_TABLES * CHUNK, TW_F32}, NULL);
}

static void add_product(const tw_ssd_fit *fit, tw_builder *builder, tw_kernel_product product, int columns) {
    tw_atom atom;
    tw_wgmma_atom(fit->ssd->dtype, fit->ssd->dtype, (int)tw_min(columns, WIDEST_ATOM), TW_IN_SHARED, &atom);
    tw_ssd_add_product(builder, product, &atom, 1, 1);
}

/* The scan's products take their A from registers: the state, and X^T, which has the shape of Y. */
static tw_kernel_spec declare_fused(const tw_ssd_fit *fit, bool summarizes, tw_builder *builder) {
    declare_crews(fit, builder);
    declare_stage(fit, summarizes, builder);
    tw_add_sums(builder, (tw_kernel_sums){"OVERLAPS", "MIX", .rows = CHUNK, CHUNK});
    tw_add_sums(builder, (tw_kernel_sums){"Y", "SCAN", .rows = TEAM_ROWS, CHUNK});
    tw_add_sums(builder, (tw_kernel_sums){"STATE", "SCAN", .rows = TEAM_ROWS, fit->state_size});
    add_product(fit, builder, (tw_kernel_product){"OVERLAP", "OVERLAPS", "C_TILE", "B_TILE"}, CHUNK);
    add_product(fit, builder, (tw_kernel_product){"OUTPUT", "Y", "STATE", "C_TILE"}, CHUNK);
    add_product(fit, builder, (tw_kernel_product){"UPDATE", "STATE", "Y", "B_TILE^T"}, fit->state_size);
    return (tw_kernel_spec){"ssd", "ssd.c", .overlaps_predecessor = true};
}

const tw_ssd_kernel tw_ssd_fused = {is_offered, fit_fused, .declare = declare_fused};
