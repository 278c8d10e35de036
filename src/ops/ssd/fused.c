/* The stages, products and registers of kernels/ssd.c, the wave-specialised kernel for Hopper. */
#include "core/integer.h"
#include "ops/ssd/gpu.h"

enum {
    CHUNK = 64,
    TEAM_ROWS = 64,
    TEAM_THREADS = 128,
    WIDEST_ATOM = 128, /* ptxas wants each to fit the registers that a thread starts with */
    LEGS = 4,
    MOST_STAGES = 6,
    MIXING_BYTES = CHUNK * CHUNK * 2,
    TABLES_BYTES = TW_SSD_TABLES * CHUNK * 4,
};

/* Of a thread in each role. */
typedef struct registers {
    int load, mix, scan;
} registers;

/* Two teams leave the other roles what their states do not need. */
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

static int columns_of(const tw_ssd_fit *fit, tw_ssd_buffer buffer) {
    return buffer == TW_SSD_B || buffer == TW_SSD_C ? fit->state_size : TEAM_ROWS;
}

static const char *engine_refusal(const tw_ssd_fit *fit) {
    for (tw_ssd_buffer buffer = 0; buffer < TW_SSD_BUFFERS; buffer++) {
        if (!(TW_SSD_STREAMS >> buffer & 1) || !tw_ssd_has(fit->ssd, buffer)) continue;
        tw_geometry geometry;
        tw_box_shape box = tw_ssd_box(fit, buffer, columns_of(fit, buffer));
        bool is_im2col;
        tw_ssd_geometry(fit->task, buffer, &geometry);
        const char *refusal = tw_map_refusal(&geometry, &box, &is_im2col);
        if (!refusal) continue;
        tw_text text = {.arena = fit->task->arena};
        tw_print(&text, "the copy engine cannot move %s: %s", fit->task->buffers[buffer].name, refusal);
        return tw_text_string(&text);
    }
    return NULL;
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
    return engine_refusal(fit);
}

/* Out has no tile of its own, as it overwrites x's. */
static void bind_stages(tw_prelude *prelude, const tw_ssd_fit *fit, bool summarizes) {
    int teams = teams_of(fit->instance), heads = fit->instance->heads, bytes = 0;
    const int tiles[TW_SSD_BUFFERS] = {
        [TW_SSD_X] = teams,
        [TW_SSD_B] = 1,
        [TW_SSD_C] = !summarizes,
        [TW_SSD_Z] = tw_ssd_has(fit->ssd, TW_SSD_Z) && !summarizes ? teams : 0,
    };
    for (tw_ssd_buffer buffer = 0; buffer < TW_SSD_BUFFERS; buffer++) {
        if (!(TW_SSD_STREAMS >> buffer & 1)) continue;
        tw_ssd_bind_window(prelude, fit, buffer, columns_of(fit, buffer), bytes, true);
        bytes += tiles[buffer] * CHUNK * columns_of(fit, buffer) * 2;
    }
    tw_bind_constant(prelude, "MIXING_OFFSET", bytes);
    bytes += summarizes ? 0 : heads * MIXING_BYTES;
    tw_bind_constant(prelude, "TABLES_OFFSET", bytes);
    bytes += (int)tw_round_up((int64_t)heads * TABLES_BYTES, 1024);

    int stages = (int)tw_min(MOST_STAGES, (fit->target->shared_bytes - TW_BARRIER_BYTES) / bytes);
    tw_bind_ring(prelude, "RING", &(tw_ring_spec){.stages = stages, .stage_bytes = bytes, .load_threads = 1});
    tw_reserve_shared(prelude, 8 * (LEGS - 2) * stages, 8);
}

static void bind_product(tw_prelude *prelude, const tw_ssd_fit *fit, const char *name, int columns, tw_home a_home,
                         bool b_is_transposed) {
    tw_atom atom;
    int atom_columns = (int)tw_min(columns, WIDEST_ATOM);
    tw_wgmma_atom(fit->ssd->dtype, fit->ssd->dtype, atom_columns, a_home, &atom);
    int first_wave = a_home == TW_IN_SHARED ? atom.waves : 2 * atom.waves;
    tw_bind_product(prelude, name,
                    &(tw_product_spec){&atom,
                                       {false, b_is_transposed},
                                       first_wave,
                                       .row_teams = 1,
                                       .column_teams = 1,
                                       .row_atoms = 1,
                                       .column_atoms = columns / atom_columns});
}

static void open_fused(const tw_ssd_fit *fit, bool summarizes, tw_program *program, tw_prelude *prelude) {
    int teams = teams_of(fit->instance);
    tw_prelude_open(
        prelude, program,
        &(tw_kernel_spec){"ssd", "ssd.c", .threads = (2 + teams) * TEAM_THREADS, .overlaps_predecessor = true});
    registers budget = registers_for(teams, fit->state_size);
    tw_bind_constant(prelude, "TEAMS", teams);
    tw_bind_constant(prelude, "LOAD_REGISTERS", budget.load);
    tw_bind_constant(prelude, "MIX_REGISTERS", budget.mix);
    tw_bind_constant(prelude, "SCAN_REGISTERS", budget.scan);
    bind_stages(prelude, fit, summarizes);
    bind_product(prelude, fit, "OVERLAP", CHUNK, TW_IN_SHARED, false);
    bind_product(prelude, fit, "OUTPUT", CHUNK, TW_IN_REGISTERS, false);
    bind_product(prelude, fit, "UPDATE", fit->state_size, TW_IN_REGISTERS, true);
}

const tw_ssd_kernel tw_ssd_fused = {is_offered, fit_fused, open_fused};
