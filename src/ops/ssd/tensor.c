/* The rings, products and registers of kernels/ssd_tensor.c, the wave-specialised kernel for Blackwell. */
#include "core/integer.h"
#include "ops/ssd/gpu.h"

enum { CHANNELS = 64, WAVE_ROWS = 16, ATOM_ROWS = 128, MOVE_WAVES = 4, INPUT_STAGES = 2, MOST_CARRY_WAVES = 8 };

static bool is_offered(const tw_ssd *ssd, const tw_target *target) {
    return tw_has(target, TW_HAS_TCGEN05) && ssd->dtype != TW_F32;
}

static int waves_for(int rows) { return (int)tw_min(rows, ATOM_ROWS) / WAVE_ROWS; }

/* The largest state leaves tensor memory, and shared memory, room for half a chunk. */
static const char *fit_tensor(tw_ssd_fit *fit) {
    if (fit->ssd->state > 256) return "the state size is over 256";
    fit->state_size = fit->ssd->state <= 64 ? 64 : fit->ssd->state <= 128 ? 128 : 256;
    fit->chunk = fit->state_size > ATOM_ROWS ? 64 : ATOM_ROWS;
    fit->state_threads = waves_for(fit->state_size) * fit->target->wave_size;
    fit->blocks_per_sm = 1;

    /* Counted, not measured: instructions for each element of the mixing matrix and of B, on four schedulers, and
     * waits. */
    fit->summary_clocks = 500 + 4.0 * fit->chunk * fit->state_size / 128;
    fit->chunk_clocks = fit->summary_clocks + 600 + 4.0 * fit->chunk * fit->chunk / 128;
    return tw_ssd_tma_refusal(fit, CHANNELS);
}

/* Of a thread in each crew. */
typedef struct registers {
    int move, mix, carry;
} registers;

/* With a state of 128, both crews have eight waves. */
static registers registers_for(int state_size) {
    return state_size == 64    ? (registers){64, 144, 160}
           : state_size == 128 ? (registers){48, 104, 112}
                               : (registers){64, 104, 168};
}

static void declare_crews(const tw_ssd_fit *fit, tw_builder *builder) {
    const int mix_waves = waves_for(fit->chunk), carry_waves = waves_for(fit->state_size);
    const registers budget = registers_for(fit->state_size);
    tw_add_crew(builder, (tw_kernel_crew){"MOVE", MOVE_WAVES, .registers = budget.move});
    tw_add_crew(builder, (tw_kernel_crew){"LOAD_X", 1, .within = "MOVE"});
    tw_add_crew(builder, (tw_kernel_crew){"LOAD_BC", 1, .within = "MOVE"});
    tw_add_crew(builder, (tw_kernel_crew){"WITHIN", 1, .within = "MOVE"})->issues = true;
    tw_add_crew(builder, (tw_kernel_crew){"BETWEEN", 1, .within = "MOVE"})->issues = true;
    tw_add_crew(builder, (tw_kernel_crew){"MIX", mix_waves, .registers = budget.mix});
    tw_add_crew(builder, (tw_kernel_crew){"CARRY", carry_waves, .registers = budget.carry});
}

static void declare_rings(const tw_ssd_fit *fit, bool summarizes, tw_builder *builder) {
    const tw_kernel_ring rings[] = {
        {"HEADS_IN", summarizes ? "LOAD_X BETWEEN+CARRY" : "LOAD_X WITHIN+BETWEEN+MIX+CARRY", .stages = INPUT_STAGES},
        {"GROUPS_IN", summarizes ? "LOAD_BC CARRY" : "LOAD_BC WITHIN+BETWEEN+CARRY", .stages = INPUT_STAGES},
        {"OVERLAPPED", "WITHIN MIX", .stages = 1},
        {"MIXED", "MIX WITHIN", .stages = 1},
        {"PARTS", "WITHIN+BETWEEN MIX", .stages = 1},
        {"STATES", fit->ssd->dtype == TW_F16 ? "CARRY BETWEEN+MIX" : "CARRY BETWEEN", .stages = 1},
        {"SCALED", fit->ssd->is_packed && !summarizes ? "CARRY BETWEEN+WITHIN" : "CARRY BETWEEN", .stages = 1},
        {"UPDATES", "BETWEEN CARRY", .stages = 1},
    };
    for (int i = 0; i < TW_COUNT(rings); i++) tw_add_ring(builder, rings[i]);
}

/* Y takes the place of z, with or without one, and each wave sends its own rows. */
static void declare_tiles(const tw_ssd_fit *fit, bool summarizes, tw_builder *builder) {
    const int state = fit->state_size;
    tw_ssd_add_tile(builder, fit, TW_SSD_X, (tw_kernel_tile){"X_TILE", .ring = "HEADS_IN", .columns = CHANNELS});
    tw_ssd_add_tile(builder, fit, TW_SSD_Z, (tw_kernel_tile){"Z_TILE", .ring = "HEADS_IN", .columns = CHANNELS});
    const tw_kernel_tile out = {"OUT_TILE",         .ring = "HEADS_IN", .columns = CHANNELS,
                                .reuses = "Z_TILE", .is_sent = true,    .is_clipped = fit->ssd->is_packed};
    tw_tile_entry *sent = tw_ssd_add_tile(builder, fit, TW_SSD_OUT, out);
    sent->spec.rows = sent->spec.box.lines = WAVE_ROWS, sent->is_absent = summarizes;
    tw_add_tile(builder, (tw_kernel_tile){"DECAYS", .ring = "HEADS_IN", 1, TW_SSD_TABLES * fit->chunk, TW_F32}, NULL);
    tw_ssd_add_tile(builder, fit, TW_SSD_B, (tw_kernel_tile){"B_TILE", .ring = "GROUPS_IN", .columns = state});
    tw_ssd_add_tile(builder, fit, TW_SSD_C, (tw_kernel_tile){"C_TILE", .ring = "GROUPS_IN", .columns = state})
        ->is_absent = summarizes;
    tw_add_tile(builder, (tw_kernel_tile){"STATE_TILE", .ring = "STATES", state, CHANNELS, fit->ssd->dtype}, NULL);
    tw_add_tile(builder, (tw_kernel_tile){"LARGEST", .ring = "STATES", 1, MOST_CARRY_WAVES, TW_F32}, NULL);
    tw_add_tile(builder, (tw_kernel_tile){"VOTES", .rows = 1, MOST_CARRY_WAVES, TW_F32}, NULL);
}

static void add_product(const tw_ssd_fit *fit, tw_builder *builder, tw_kernel_sums sums, tw_kernel_product product,
                        tw_home a_home) {
    const tw_tcgen05_shape shape = {(int)tw_min(sums.rows, ATOM_ROWS), sums.columns, false};
    tw_atom atom;
    tw_tcgen05_atom(fit->ssd->dtype, fit->ssd->dtype, shape, a_home, &atom);
    tw_add_sums(builder, sums);
    tw_ssd_add_product(builder, product, &atom, 1, 1)->holds_a = a_home == TW_IN_TENSOR_MEMORY;
}

static tw_kernel_spec declare_tensor(const tw_ssd_fit *fit, bool summarizes, tw_builder *builder) {
    const int chunk = fit->chunk;
    declare_crews(fit, builder);
    declare_rings(fit, summarizes, builder);
    declare_tiles(fit, summarizes, builder);
    add_product(fit, builder, (tw_kernel_sums){"OVERLAPS", "MIX", .rows = chunk, chunk},
                (tw_kernel_product){"OVERLAP", "OVERLAPS", "C_TILE", "B_TILE"}, TW_IN_SHARED);
    add_product(fit, builder, (tw_kernel_sums){"Y_WITHIN", "MIX", .rows = chunk, CHANNELS},
                (tw_kernel_product){"MIX_IN", "Y_WITHIN", "OVERLAPS", "X_TILE^T"}, TW_IN_TENSOR_MEMORY);
    add_product(fit, builder, (tw_kernel_sums){"Y_BETWEEN", "MIX", .rows = chunk, CHANNELS},
                (tw_kernel_product){"READ_OUT", "Y_BETWEEN", "C_TILE", "STATE_TILE^T"}, TW_IN_SHARED);
    add_product(fit, builder, (tw_kernel_sums){"STATE", "CARRY", .rows = fit->state_size, CHANNELS},
                (tw_kernel_product){"UPDATE", "STATE", "B_TILE^T", "X_TILE^T"}, TW_IN_TENSOR_MEMORY);
    return (tw_kernel_spec){"ssd_tensor", "ssd_tensor.c", .overlaps_predecessor = true};
}

const tw_ssd_kernel tw_ssd_tensor_kernel = {is_offered, fit_tensor, declare_tensor, .turns_state = true};
