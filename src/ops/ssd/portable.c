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
    bool is_rdna = tw_is_amd(target) && target->wave_size == 32; /* whose operands take more registers */
    if (is_rdna && fit->instance->channels > TEAM_COLUMNS && fit->state_size > LEAST_STATE && !fit->instance->splits)
        return "its state does not fit the registers";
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

static tw_kernel_spec declare_portable(const tw_ssd_fit *fit, bool summarizes, tw_builder *builder) {
    (void)summarizes;
    int chunk = fit->chunk, channels = fit->instance->channels, state = fit->state_size;
    tw_dtype dtype = fit->ssd->dtype;
    tw_add_crew(builder, (tw_kernel_crew){"ALL", .waves = fit->state_threads / fit->target->wave_size});
    tw_ssd_add_tile(builder, fit, TW_SSD_X, (tw_kernel_tile){"X_TILE", .columns = channels});
    tw_ssd_add_tile(builder, fit, TW_SSD_B, (tw_kernel_tile){"B_TILE", .columns = state});
    tw_ssd_add_tile(builder, fit, TW_SSD_C, (tw_kernel_tile){"C_TILE", .columns = state});
    tw_add_tile(builder, (tw_kernel_tile){"STATE_TILE", .rows = channels, state, dtype}, NULL);
    tw_add_tile(builder, (tw_kernel_tile){"MIXING", .rows = chunk, chunk, dtype}, NULL);
    tw_add_tile(builder, (tw_kernel_tile){"WEIGHTED", .rows = chunk, channels, dtype}, NULL);
    tw_add_tile(builder, (tw_kernel_tile){"DECAYS", .rows = 1, TW_SSD_TABLES * chunk, TW_F32}, NULL);
    tw_add_sums(builder, (tw_kernel_sums){"OVERLAPS", "ALL", .rows = chunk, chunk});
    tw_add_sums(builder, (tw_kernel_sums){"Y", "ALL", .rows = chunk, channels});
    tw_add_sums(builder, (tw_kernel_sums){"STATE", "ALL", .rows = channels, state});

    static const tw_kernel_product products[] = {
        {"OVERLAP", "OVERLAPS", "C_TILE", "B_TILE"},
        {"READ_OUT", "Y", "C_TILE", "STATE_TILE"},
        {"MIX", "Y", "MIXING", "X_TILE^T"},
        {"UPDATE", "STATE", "WEIGHTED^T", "B_TILE^T"},
    };
    tw_atom atom;
    find_atom(fit->ssd, fit->target, &atom);
    for (int i = 0; i < TW_COUNT(products); i++)
        tw_ssd_add_product(builder, products[i], &atom, ROW_TEAMS, TEAM_COLUMNS / atom.n);
    return (tw_kernel_spec){"ssd_portable", "ssd_portable.c", .blocks_per_sm = fit->blocks_per_sm,
                            .overlaps_predecessor = true};
}

const tw_ssd_kernel tw_ssd_portable = {is_offered, fit_portable, .declare = declare_portable};
