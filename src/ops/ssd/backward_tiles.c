/* The crews, tiles and products of kernels/ssd_states.c and kernels/ssd_backward.c. */
#include "core/integer.h"
#include "ops/ssd/backward_gpu.h"

#include <string.h>

enum { MOST_ENTRIES = 16, MOVE_WAVES = 4, TABLE_BYTES = 2048, STORE_BYTES = 16 << 10 };

void tw_ssd_bind_chunks(tw_prelude *prelude, const tw_ssd_backward_fit *fit) {
    const tw_tensor *dd = tw_ssd_tensor(fit->ssd, TW_SSD_DD);
    tw_ssd_bind_inputs(prelude, fit->task);
    tw_bind_constant(prelude, "DTYPE", fit->ssd->dtype);
    tw_bind_chunks(prelude, &fit->chunks);
    tw_bind_constant(prelude, "KEEPS_UNITS", fit->units.view != NULL);
    if (fit->units.view) tw_bind_view(prelude, "UNITS", &fit->units);
    tw_bind_constant(prelude, "DD_VARIES", dd->dtype && dd->rank == 2);
}

static const tw_geometry *geometry_of(const tw_ssd_backward_fit *fit, tw_access access) {
    tw_geometry *geometry = TW_NEW(fit->task->arena, tw_geometry, 1);
    const int batch_axes = tw_rank(access.view) - 2;
    if (batch_axes == 2) access.view = tw_reorder(access.view, (const int[]){0, 2, 1, 3}); /* heads before tokens */
    if (fit->task->arena->status != TW_OK) return NULL;
    tw_geometry_of(fit->task->arena, &access, batch_axes, 1, geometry);
    return geometry;
}

static const tw_geometry *input(const tw_ssd_backward_fit *fit, tw_ssd_buffer buffer) {
    return geometry_of(fit, tw_buffer_access(fit->task, buffer));
}

/* A block for each SM takes the items in turn. */
static tw_status close_persistent(tw_prelude *prelude, const tw_ssd_backward_fit *fit, int64_t first_head,
                                  tw_term items) {
    tw_ssd_bind_chunks(prelude, fit);
    tw_bind_argument(prelude, "first_head", TW_SLOT_I32, first_head);
    tw_bind_argument(prelude, "pass_heads", TW_SLOT_I32, fit->pass_slabs * fit->slab_heads);
    tw_bind_slot(prelude, "items", TW_SLOT_I32, items);
    return tw_prelude_close(prelude,
                            tw_term_min(prelude->arena, items, tw_term_argument(prelude->arena, fit->target->sms)));
}

/* ---- The states ---- */

/* A scan is a chain of short steps, so narrower tiles pay while SMs are idle. */
int tw_ssd_scan_columns(const tw_ssd_backward_fit *fit, int64_t scans) {
    const bool is_wide = fit->ssd->state > 64 && fit->ssd->dtype != TW_F32 && fit->target->shared_bytes > 64 << 10;
    return is_wide && scans * tw_ceil_div(fit->ssd->state, 64) > fit->target->sms ? 128 : 64;
}

static void declare_states(const tw_ssd_backward_fit *fit, int columns, tw_builder *builder) {
    const int chunk = fit->chunk, channels = TW_SSD_SCAN_CHANNELS;
    tw_add_crew(builder, (tw_kernel_crew){"MOVE", .waves = MOVE_WAVES});
    tw_add_crew(builder, (tw_kernel_crew){"LOAD", MOVE_WAVES / 2, .within = "MOVE"});
    tw_add_crew(builder, (tw_kernel_crew){"STORE", 1, MOVE_WAVES / 2, .alternates = true, .within = "MOVE"});
    tw_add_crew(builder, (tw_kernel_crew){"WEIGH", .waves = MOVE_WAVES});
    tw_add_crew(builder, (tw_kernel_crew){"SCAN", .waves = channels / TW_SSD_WAVE_ROWS});
    tw_add_ring(builder, (tw_kernel_ring){"CHUNKS", .route = "LOAD WEIGH SCAN"});
    tw_add_ring(builder,
                (tw_kernel_ring){"RESULTS", "SCAN STORE", .stages = tw_has(fit->target, TW_HAS_WGMMA) ? 4 : 2});
    tw_add_sums(builder, (tw_kernel_sums){"STATE", "SCAN", channels, .columns = columns});
    tw_add_tile(builder, (tw_kernel_tile){"X_TILE", .ring = "CHUNKS", chunk, channels}, input(fit, TW_SSD_X));
    tw_add_tile(builder, (tw_kernel_tile){"B_TILE", .ring = "CHUNKS", chunk, columns}, input(fit, TW_SSD_B));
    tw_add_tile(builder, (tw_kernel_tile){"DY_TILE", .ring = "CHUNKS", chunk, channels, .reuses = "X_TILE"},
                geometry_of(fit, fit->dy));
    tw_add_tile(builder, (tw_kernel_tile){"C_TILE", .ring = "CHUNKS", chunk, columns, .reuses = "B_TILE"},
                input(fit, TW_SSD_C));
    tw_add_tile(builder, (tw_kernel_tile){"TABLE", .ring = "CHUNKS", 1, chunk, .count = 2},
                geometry_of(fit, fit->decays));
    tw_add_tile(builder, (tw_kernel_tile){"STATES", .ring = "RESULTS", channels, columns, .is_sent = true},
                geometry_of(fit, fit->states))
        ->spec.evicts_first = true;
    tw_add_product(builder, (tw_kernel_product){"UPDATE", "STATE", "X_TILE^T", "B_TILE^T"});
    tw_add_product(builder, (tw_kernel_product){"PULL", "STATE", "DY_TILE^T", "C_TILE^T"});
}

static tw_status lower_states(const tw_ssd_backward_fit *fit, int64_t first_head, int64_t heads, tw_program *program) {
    tw_arena *arena = program->arena;
    const int64_t channel_tiles = tw_ceil_div(fit->ssd->head_dim, TW_SSD_SCAN_CHANNELS);
    const int64_t scans = 2 * fit->pass_slabs * fit->slab_heads * channel_tiles * tw_term_planned(fit->ssd->sequences);
    const int columns = tw_ssd_scan_columns(fit, scans);
    const int64_t state_tiles = tw_ceil_div(fit->ssd->state, columns);
    if (scans == 0) return TW_OK;
    tw_builder *builder = tw_new_builder(program, MOST_ENTRIES);
    if (!builder) return arena->status;
    declare_states(fit, columns, builder);
    tw_prelude prelude;
    TW_TRY(tw_build(builder, (tw_kernel_spec){"ssd_states", "ssd_states.c", .overlaps_predecessor = true}, &prelude));
    tw_bind_buffer(&prelude, fit->task, "D_INITIAL_STATES", TW_SSD_D_INITIAL_STATES);
    tw_bind_constant(&prelude, "CHANNELS", TW_SSD_SCAN_CHANNELS);
    tw_bind_constant(&prelude, "COLUMNS", columns);
    tw_bind_constant(&prelude, "CHANNEL_TILES", channel_tiles);
    tw_bind_constant(&prelude, "STATE_TILES", state_tiles);
    tw_bind_argument(&prelude, "head_count", TW_SLOT_I32, heads);
    const tw_term sequence_items = tw_term_argument(arena, 2 * heads * channel_tiles * state_tiles);
    return close_persistent(&prelude, fit, first_head, tw_term_mul(arena, fit->ssd->sequences, sequence_items));
}

/* ---- The chunks ---- */

int tw_ssd_backward_shared_bytes(const tw_ssd_backward_fit *fit) {
    const int chunk = fit->chunk, channels = fit->channels, columns = fit->columns;
    const int tiles = 2 * (chunk * columns + chunk * channels + channels * columns) + chunk * chunk;
    const int rounded = chunk * (chunk + 2 * channels); /* where operands go through shared memory */
    return (tiles + rounded) * (int)tw_dtype_size(fit->ssd->dtype) + 2 * TABLE_BYTES + TW_BARRIERS_BYTES +
           (tw_has(fit->target, TW_HAS_MBARRIER) ? STORE_BYTES : 0);
}

static void declare_crews(const tw_ssd_backward_fit *fit, tw_builder *builder) {
    const int waves = fit->chunk / TW_SSD_WAVE_ROWS, move = waves % MOVE_WAVES ? 0 : tw_tma_registers(2 * waves);
    const int math = move ? tw_math_registers(fit->target, 2 * waves, MOVE_WAVES, move) : 0;
    const char *route = fit->ssd->is_packed ? "LOAD CLEAN MIX+POOL" : "LOAD MIX+POOL";
    const bool cleans = fit->ssd->is_packed;
    tw_add_crew(builder, (tw_kernel_crew){"MOVE", MOVE_WAVES, .registers = move})->keeps_registers = true;
    tw_add_crew(builder, (tw_kernel_crew){"LOAD", cleans ? MOVE_WAVES / 2 : MOVE_WAVES, .within = "MOVE"});
    if (cleans) tw_add_crew(builder, (tw_kernel_crew){"CLEAN", 1, .within = "MOVE"});
    tw_add_crew(builder, (tw_kernel_crew){"MIX", waves, .registers = math});
    tw_add_crew(builder, (tw_kernel_crew){"POOL", waves, .registers = math});
    tw_add_ring(builder, (tw_kernel_ring){"GROUPS", route, .stages = 1});
    tw_add_ring(builder, (tw_kernel_ring){"STRIPS", .route = route});
    tw_add_ring(builder, (tw_kernel_ring){"HANDOVER", "MIX POOL", .stages = 1});
}

static void declare_chunks(const tw_ssd_backward_fit *fit, tw_builder *builder) {
    const int chunk = fit->chunk, channels = fit->channels, columns = fit->columns;
    const bool is_packed = fit->ssd->is_packed;
    declare_crews(fit, builder);
    tw_add_sums(builder, (tw_kernel_sums){"PAIRS", "MIX", chunk, chunk, .joins_rows = true, .joins_columns = true});
    tw_add_sums(builder, (tw_kernel_sums){"U", "MIX", chunk, .columns = channels});
    tw_add_sums(builder, (tw_kernel_sums){"Y", "POOL", chunk, channels, .joins_rows = true, .joins_columns = true});
    tw_add_sums(builder, (tw_kernel_sums){"DB", "POOL", chunk, .columns = columns});
    const struct {
        tw_kernel_tile tile;
        const tw_geometry *tensor;
    } tiles[] = {
        {{"B_TILE", .ring = "GROUPS", chunk, columns}, input(fit, TW_SSD_B)},
        {{"C_TILE", .ring = "GROUPS", chunk, columns}, input(fit, TW_SSD_C)},
        {{"X_TILE", .ring = "STRIPS", chunk, channels}, input(fit, TW_SSD_X)},
        {{"DY_TILE", .ring = "STRIPS", chunk, channels}, geometry_of(fit, fit->dy)},
        {{"STATES", .ring = "STRIPS", channels, columns, .count = 2}, geometry_of(fit, fit->states)},
        {{"TABLE", .ring = "STRIPS", 1, chunk, .count = fit->tables}, geometry_of(fit, fit->decays)},
        {{"Z_TILE", .ring = "HANDOVER", chunk, chunk, fit->ssd->dtype}, NULL},
        {{"DX_TILE", .sums = "U", .is_clipped = is_packed}, input(fit, TW_SSD_DX)},
        {{"DX_SO_FAR_TILE", .sums = "U", .is_clipped = is_packed, .is_direct = true}, geometry_of(fit, fit->dx_so_far)},
        {{"DB_TILE", .sums = "DB", .is_clipped = is_packed, .is_direct = true}, geometry_of(fit, fit->db_slabs)},
        {{"DC_TILE", .sums = "DB", .is_clipped = is_packed, .is_direct = true}, geometry_of(fit, fit->dc_slabs)},
    };
    static const tw_kernel_product products[] = {
        {"OVERLAP", "PAIRS", "B_TILE", "C_TILE"},
        {"PAIR", "PAIRS", "X_TILE", "DY_TILE"},
        {"PULL", "U", "B_TILE", "STATES"},
        {"SPREAD", "U", "PAIRS", "DY_TILE^T"},
        {"READ_OUT", "Y", "C_TILE", "STATES"},
        {"INTO_B", "DB", "Y", "STATES^T"},
        {"INTO_C", "DB", "Y", "STATES^T"},
        {"PAIRS_INTO_B", "DB", "Z_TILE", "C_TILE^T"},
        {"PAIRS_INTO_C", "DB", "Z_TILE^T", "B_TILE^T"},
    };
    for (int i = 0; i < TW_COUNT(tiles); i++)
        tw_add_tile(builder, tiles[i].tile, tiles[i].tensor)->spec.evicts_first =
            strcmp(tiles[i].tile.name, "STATES") == 0;
    for (int i = 0; i < TW_COUNT(products); i++) tw_add_product(builder, products[i]);
}

static int64_t first_head_of(const tw_ssd_backward_fit *fit, int64_t slab) {
    return slab / fit->group_slabs * (fit->ssd->heads / fit->ssd->groups) + slab % fit->group_slabs * fit->slab_heads;
}

tw_status tw_ssd_lower_pass(const tw_ssd_backward_fit *fit, int64_t first_slab, tw_program *program) {
    tw_arena *arena = program->arena;
    const tw_ssd *ssd = fit->ssd;
    const int64_t slabs = tw_min(fit->pass_slabs, ssd->groups * fit->group_slabs - first_slab);
    const int64_t first_head = first_head_of(fit, first_slab);
    TW_TRY(lower_states(fit, first_head, first_head_of(fit, first_slab + slabs) - first_head, program));

    tw_builder *builder = tw_new_builder(program, MOST_ENTRIES);
    if (!builder) return arena->status;
    declare_chunks(fit, builder);
    tw_prelude prelude;
    TW_TRY(
        tw_build(builder, (tw_kernel_spec){"ssd_backward", "ssd_backward.c", .overlaps_predecessor = true}, &prelude));
    tw_bind_view(&prelude, "SLOPES", &fit->slopes);
    tw_bind_view(&prelude, "TOTALS", &fit->totals);
    tw_bind_view(&prelude, "DX_SO_FAR", &fit->dx_so_far);
    tw_bind_constant(&prelude, "CHANNELS", fit->channels);
    tw_bind_constant(&prelude, "COLUMNS", fit->columns);
    tw_bind_constant(&prelude, "CHANNEL_TILES", fit->channel_tiles);
    tw_bind_constant(&prelude, "STATE_TILES", fit->state_tiles);
    tw_bind_constant(&prelude, "SUMS_IN_DX", fit->dx_so_far.address.buffer == TW_SSD_DX);
    tw_bind_constant(&prelude, "HAS_DD", tw_ssd_has(ssd, TW_SSD_DD));
    tw_bind_constant(&prelude, "D_VARIES", tw_ssd_has(ssd, TW_SSD_D) && tw_ssd_tensor(ssd, TW_SSD_D)->strides[1]);
    tw_bind_argument(&prelude, "first_slab", TW_SLOT_I32, first_slab);
    tw_bind_argument(&prelude, "slab_count", TW_SLOT_I32, slabs);
    tw_bind_argument(&prelude, "slab_heads", TW_SLOT_I32, fit->slab_heads);
    tw_bind_argument(&prelude, "group_slabs", TW_SLOT_I32, fit->group_slabs);
    return close_persistent(&prelude, fit, first_head,
                            tw_term_mul(arena, fit->chunks.count, tw_term_argument(arena, slabs)));
}
