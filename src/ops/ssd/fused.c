/* The stages, products and registers of kernels/ssd.c, the wave-specialised kernel for Hopper. */
#include "core/integer.h"
#include "ops/ssd/gpu.h"

enum {
    CHUNK = 64,
    SLAB_BYTES = 128,
    TEAM_THREADS = 128,
    LEGS = 4,
    MOST_STAGES = 6,
    MIXING_BYTES = CHUNK * CHUNK * 2,
    TABLES_BYTES = 4 * CHUNK * 4,
};

/* The registers of a thread in each role, by the number of teams that scan. */
static const struct { int load, mix, scan; } registers[] = {[1] = {96, 152, 256}, [2] = {56, 88, 184}};

static int teams_of(const tw_ssd_instance *instance) { return instance->heads * instance->channels / TW_SSD_TEAM_ROWS; }

static bool is_offered(const tw_ssd *ssd, const tw_target *target) {
    return target->family == TW_SM90 && ssd->dtype != TW_F32;
}

static tw_box_shape box_of(tw_ssd_buffer buffer) {
    return (tw_box_shape){.slab_bytes = SLAB_BYTES, .lines = CHUNK, .is_store = buffer == TW_SSD_OUT};
}

static const char *engine_refusal(const tw_task *task) {
    static const tw_ssd_buffer streams[] = {TW_SSD_X, TW_SSD_B, TW_SSD_C, TW_SSD_Z, TW_SSD_OUT};
    for (int i = 0; i < TW_COUNT(streams); i++) {
        if (!tw_ssd_has(task->detail, streams[i])) continue;
        tw_geometry geometry;
        tw_box_shape box = box_of(streams[i]);
        bool is_im2col;
        tw_ssd_geometry(task, streams[i], &geometry);
        const char *refusal = tw_map_refusal(&geometry, &box, &is_im2col);
        if (!refusal) continue;
        tw_text text = {.arena = task->arena};
        tw_print(&text, "the copy engine cannot move %s: %s", task->buffers[streams[i]].name, refusal);
        return tw_text_string(&text);
    }
    return NULL;
}

static const char *fit_fused(tw_ssd_fit *fit) {
    int teams = teams_of(fit->instance);
    if (fit->ssd->state > 256) return "the state size is over 256";
    if (fit->ssd->state > 128 && teams > 1) return "two states of that size do not fit the registers";
    fit->chunk = CHUNK;
    fit->state_size = fit->ssd->state <= 64 ? 64 : fit->ssd->state <= 128 ? 128 : 256;
    fit->state_threads = teams * TEAM_THREADS;
    fit->blocks_per_sm = 1;

    /* One team waits on its own products; two overlap, and share C B^T. */
    fit->chunk_clocks = teams == 1 ? 450 + 6.0 * fit->state_size : 750 + 9.5 * fit->state_size;
    fit->summary_clocks = teams == 1 ? 300 + 3.0 * fit->state_size : 400 + 4.0 * fit->state_size;
    return engine_refusal(fit->task);
}

/* Binds `count` tiles that follow each other in the stage, from `*stage_bytes` on. */
static void bind_tiles(tw_prelude *prelude, const tw_ssd_fit *fit, const char *name, tw_ssd_buffer buffer, int count,
                       int *stage_bytes) {
    tw_geometry *geometry = TW_NEW(prelude->arena, tw_geometry, 1);
    if (!geometry) return;
    tw_ssd_geometry(fit->task, buffer, geometry);
    tw_window_spec window = {
        .geometry = geometry,
        .view = tw_merge_modes(geometry),
        .rows = CHUNK,
        .columns = buffer == TW_SSD_B || buffer == TW_SSD_C ? fit->state_size : TW_SSD_TEAM_ROWS,
        .box = box_of(buffer),
        .by_engine = true,
        .offset = *stage_bytes,
    };
    tw_bind_window(prelude, name, &window);
    *stage_bytes += count * tw_window_bytes(&window);
    if (buffer != TW_SSD_OUT) return;
    tw_access by_lanes = geometry->access;
    by_lanes.view = window.view;
    tw_bind_view(prelude, "OUT_BY_LANES", &by_lanes);
}

static void bind_stages(tw_prelude *prelude, const tw_ssd_fit *fit, bool summarizes) {
    int teams = teams_of(fit->instance), heads = fit->instance->heads, bytes = 0;
    bool has_z = tw_ssd_has(fit->ssd, TW_SSD_Z);
    bind_tiles(prelude, fit, "X", TW_SSD_X, teams, &bytes);
    bind_tiles(prelude, fit, "B", TW_SSD_B, 1, &bytes);
    bind_tiles(prelude, fit, "C", TW_SSD_C, summarizes ? 0 : 1, &bytes);
    bind_tiles(prelude, fit, "Z", has_z ? TW_SSD_Z : TW_SSD_X, has_z && !summarizes ? teams : 0, &bytes);
    bind_tiles(prelude, fit, "OUT", TW_SSD_OUT, 0, &bytes);
    tw_bind_constant(prelude, "MIXING_OFFSET", bytes);
    bytes += summarizes ? 0 : heads * MIXING_BYTES;
    tw_bind_constant(prelude, "TABLES_OFFSET", bytes);
    bytes += heads * TABLES_BYTES;

    int stages = (int)tw_min(MOST_STAGES, (fit->target->shared_bytes - TW_BARRIER_BYTES) / bytes);
    tw_bind_ring(prelude, "RING", &(tw_ring_spec){.stages = stages, .stage_bytes = bytes, .load_threads = 1});
    tw_reserve_shared(prelude, 8 * (LEGS - 2) * stages, 8);
}

static void bind_product(tw_prelude *prelude, const tw_ssd_fit *fit, const char *name, int columns, tw_home a_home,
                         bool b_is_transposed) {
    tw_atom atom;
    tw_wgmma_atom(fit->ssd->dtype, fit->ssd->dtype, columns, a_home, &atom);
    int first_wave = a_home == TW_IN_SHARED ? atom.waves : 2 * atom.waves;
    tw_bind_product(prelude, name,
                    &(tw_product_spec){&atom, {false, b_is_transposed}, first_wave, 1, 1, 1, 1, false, false});
}

static void open_fused(const tw_ssd_fit *fit, bool summarizes, tw_program *program, tw_prelude *prelude) {
    int teams = teams_of(fit->instance);
    tw_prelude_open(
        prelude, program,
        &(tw_kernel_spec){"ssd", "ssd.c", .threads = (2 + teams) * TEAM_THREADS, .overlaps_predecessor = true});
    tw_bind_constant(prelude, "TEAMS", teams);
    tw_bind_constant(prelude, "LOAD_REGISTERS", registers[teams].load);
    tw_bind_constant(prelude, "MIX_REGISTERS", registers[teams].mix);
    tw_bind_constant(prelude, "SCAN_REGISTERS", registers[teams].scan);
    bind_stages(prelude, fit, summarizes);
    bind_product(prelude, fit, "OVERLAP", CHUNK, TW_IN_SHARED, false);
    bind_product(prelude, fit, "OUTPUT", CHUNK, TW_IN_REGISTERS, false);
    bind_product(prelude, fit, "UPDATE", fit->state_size, TW_IN_REGISTERS, true);
}

const tw_ssd_kernel tw_ssd_fused = {is_offered, fit_fused, open_fused};
