/* The tiles and products of kernels/ssd_portable.c. */
#include "core/integer.h"
#include "ops/ssd/gpu.h"

enum {
    ROW_TEAMS = 2,
    TEAM_COLUMNS = 32, /* that the teams cover with one atom each */
    LEAST_STATE = 64,
    MOST_STATE = 256,
    BLOCK_RESERVE = 1024, /* shared bytes that the driver keeps for each block */
    MOST_BLOCKS_PER_SM = 2,
};

static bool find_atom(const tw_ssd *ssd, const tw_target *target, tw_atom *atom) {
    return tw_wave_atom(target, ssd->dtype, ssd->dtype, TW_PRECISION_DEFAULT, atom);
}

static bool is_offered(const tw_ssd *ssd, const tw_target *target) {
    tw_atom atom;
    return find_atom(ssd, target, &atom);
}

static int element_bytes(const tw_ssd_fit *fit) { return (int)tw_dtype_size(fit->ssd->dtype); }

/* b and c, x and its weighted copy, the mixing matrix, the state, and the tables. */
static int shared_bytes(const tw_ssd_fit *fit) {
    int channels = fit->instance->channels, chunk = fit->chunk;
    int elements = chunk * (2 * fit->state_size + 2 * channels + chunk) + channels * fit->state_size;
    return elements * element_bytes(fit) + TW_SSD_TABLES * chunk * (int)sizeof(float);
}

static const char *fit_portable(tw_ssd_fit *fit) {
    const tw_target *target = fit->target;
    if (fit->ssd->state > MOST_STATE) return "the state size is over 256";
    for (fit->state_size = LEAST_STATE; fit->state_size < fit->ssd->state;) fit->state_size *= 2;
    fit->chunk = 64;
    if (shared_bytes(fit) > target->shared_bytes / 2) fit->chunk = 32;
    if (shared_bytes(fit) > target->shared_bytes) return "its tiles do not fit the shared memory";
    tw_atom atom;
    find_atom(fit->ssd, target, &atom);
    int least_side = (int)tw_min(fit->chunk, fit->instance->channels);
    if (least_side % (ROW_TEAMS * atom.m) || least_side % TEAM_COLUMNS) return "the matrix atom is too large";
    fit->state_threads = ROW_TEAMS * (TEAM_COLUMNS / atom.n) * target->wave_size;
    fit->blocks_per_sm =
        (int)tw_min(MOST_BLOCKS_PER_SM, (target->shared_bytes + BLOCK_RESERVE) / (shared_bytes(fit) + BLOCK_RESERVE));

    const double load_clocks = 2500, clocks_per_flop = atom.is_plain_c || atom.multiplies_in_f32
                                                           ? 1.0 / 180
                                                           : 4 / target->matrix_flops_per_clock;
    double update_flops = 2.0 * fit->chunk * fit->instance->channels * fit->state_size;
    double mixing_flops = 2.0 * fit->chunk * fit->chunk * (fit->state_size + fit->instance->channels);
    fit->summary_clocks = load_clocks + fit->blocks_per_sm * clocks_per_flop * update_flops;
    fit->chunk_clocks = load_clocks + fit->blocks_per_sm * clocks_per_flop * (2 * update_flops + mixing_flops);
    return NULL;
}

static int reserve_tile(tw_prelude *prelude, const tw_ssd_fit *fit, int rows, int columns) {
    return tw_reserve_shared(prelude, rows * columns * element_bytes(fit), 1024);
}

static void bind_tiles(tw_prelude *prelude, const tw_ssd_fit *fit) {
    int chunk = fit->chunk, channels = fit->instance->channels, state = fit->state_size;
    tw_ssd_bind_window(prelude, fit, TW_SSD_X, channels, reserve_tile(prelude, fit, chunk, channels), false);
    tw_ssd_bind_window(prelude, fit, TW_SSD_B, state, reserve_tile(prelude, fit, chunk, state), false);
    tw_ssd_bind_window(prelude, fit, TW_SSD_C, state, reserve_tile(prelude, fit, chunk, state), false);
    tw_bind_constant(prelude, "STATE_OFFSET", reserve_tile(prelude, fit, channels, state));
    tw_bind_constant(prelude, "MIXING_OFFSET", reserve_tile(prelude, fit, chunk, chunk));
    tw_bind_constant(prelude, "WEIGHTED_OFFSET", reserve_tile(prelude, fit, chunk, channels));
    tw_bind_constant(prelude, "TABLES_OFFSET",
                     tw_reserve_shared(prelude, TW_SSD_TABLES * chunk * (int)sizeof(float), 16));
}

static void open_portable(const tw_ssd_fit *fit, bool summarizes, tw_program *program, tw_prelude *prelude) {
    (void)summarizes;
    tw_prelude_open(prelude, program,
                    &(tw_kernel_spec){"ssd_portable", "ssd_portable.c", .threads = fit->state_threads,
                                      .blocks_per_sm = fit->blocks_per_sm, .overlaps_predecessor = true});
    bind_tiles(prelude, fit);

    int channels = fit->instance->channels;
    const struct {
        const char *name;
        int rows, columns;
        tw_atom_use use;
    } products[] = {
        {"OVERLAP", fit->chunk, fit->chunk, {false, false}},
        {"READ_OUT", fit->chunk, channels, {false, false}},
        {"MIX", fit->chunk, channels, {false, true}},
        {"UPDATE", channels, fit->state_size, {true, true}},
    };
    tw_atom atom;
    find_atom(fit->ssd, fit->target, &atom);
    for (int i = 0; i < TW_COUNT(products); i++)
        tw_bind_product(prelude, products[i].name,
                        &(tw_product_spec){&atom, products[i].use, .row_teams = ROW_TEAMS,
                                           .column_teams = TEAM_COLUMNS / atom.n,
                                           .row_atoms = products[i].rows / ROW_TEAMS / atom.m,
                                           .column_atoms = products[i].columns / TEAM_COLUMNS});
}

const tw_ssd_kernel tw_ssd_portable = {is_offered, fit_portable, open_portable};
