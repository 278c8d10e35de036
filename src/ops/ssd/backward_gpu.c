/* SSD's gradients on a GPU: the instances, how one is fitted and priced, and its launches in order. */
#include "ops/ssd/backward_gpu.h"

#include "core/integer.h"
#include "core/tensor.h"

#include <math.h>
#include <string.h>

typedef struct instance {
    const char *name;
    int passes;
} instance;

static const instance instances[] = {
    {"passes_1", 1}, {"passes_2", 2}, {"passes_3", 3}, {"passes_4", 4}, {"passes_8", 8}};

enum {
    THREADS = 256,
    BLOCKS_PER_SM = 16,
    LARGEST_COUNT = 1 << 30, /* kernels count tokens and items in an int */
    LINE_BYTES = 16,
    PARAMETER_TOTALS = 3,
    SIZES = 6,
    UNITS = 6,
    SMALL_WORKSPACE = 32 << 20, /* bytes, which are not worth a second pass */
};

/* ---- Tiles ---- */

static int64_t element_bytes(const tw_ssd_backward_fit *fit) { return (int64_t)tw_dtype_size(fit->ssd->dtype); }

/* The largest that fit the registers, and then the shared memory. */
static void fit_tiles(tw_ssd_backward_fit *fit) {
    const tw_ssd *ssd = fit->ssd;
    const bool has_room = tw_has(fit->target, TW_HAS_WGMMA) && ssd->dtype != TW_F32;
    fit->chunk = 64;
    fit->channel_tiles = tw_max(1, tw_ceil_div(ssd->head_dim, 64));
    fit->channels = (int)tw_round_up(tw_max(1, tw_ceil_div(ssd->head_dim, fit->channel_tiles)), 16);
    fit->columns = has_room && ssd->state > 64 ? 128 : ssd->state > 32 ? 64 : 32;
    if (!has_room && fit->channels > 32) fit->channels = ssd->dtype == TW_F32 ? 32 : 64;
    if (tw_ssd_backward_shared_bytes(fit) > fit->target->shared_bytes) fit->channels = (int)tw_min(fit->channels, 32);
    if (tw_ssd_backward_shared_bytes(fit) > fit->target->shared_bytes) fit->chunk = 32;
    fit->channel_tiles = tw_max(1, tw_ceil_div(ssd->head_dim, fit->channels));
    fit->state_tiles = tw_ceil_div(ssd->state, fit->columns);
    fit->tables = ssd->dtype == TW_F32 ? 5 : 4;
}

/* ---- Cost ---- */

/* Blocks take items in rounds. Each step of one takes its own time, or its share of the memory's. */
static double launch_seconds(const tw_target *target, int64_t items, double steps, double step_clocks,
                             double step_bytes) {
    const double own = step_clocks / target->clock_hz, traffic = step_bytes / (0.85 * target->memory_bytes_per_second);
    const int64_t rounds = items / target->sms, rest = items % target->sms;
    return target->costs->launch_seconds +
           steps * ((double)rounds * fmax(own, traffic * target->sms) + (rest ? fmax(own, traffic * (double)rest) : 0));
}

/* Packed sequences are priced as one long one. An item of ssd_backward.c starts and ends in about two strips' time. */
static double pass_seconds(const tw_ssd_backward_fit *fit, int64_t slabs, const int64_t *variables) {
    const tw_ssd *ssd = fit->ssd;
    const double bytes = (double)element_bytes(fit), slowness = ssd->dtype == TW_F32 ? 8 : 1;
    const int64_t scans = 2 * slabs * fit->slab_heads * tw_ceil_div(ssd->head_dim, TW_SSD_SCAN_CHANNELS) *
                          tw_term_evaluate(fit->rows, variables);
    const int columns = tw_ssd_scan_columns(fit, scans);
    const double scan =
        launch_seconds(fit->target, scans * tw_ceil_div(ssd->state, columns),
                       (double)tw_term_evaluate(fit->chunks.of_row, variables) + 4, slowness * (400 + 4.0 * columns),
                       bytes * TW_SSD_SCAN_CHANNELS * columns * (1 + fit->chunk / (double)ssd->state));
    const double strips = (double)(fit->slab_heads * fit->channel_tiles) + 2 + 3 * (fit->group_slabs > 1);
    return scan + launch_seconds(fit->target, tw_term_evaluate(fit->chunks.count, variables) * slabs,
                                 strips * (double)fit->state_tiles, slowness * 3500,
                                 bytes * fit->channels * (3.0 * fit->chunk + 2.0 * fit->columns));
}

static double passes_seconds(const tw_ssd_backward_fit *fit, const int64_t *variables) {
    const int64_t slabs = fit->ssd->groups * fit->group_slabs, rest = slabs % fit->pass_slabs;
    const int64_t whole = slabs / fit->pass_slabs;
    return (double)whole * pass_seconds(fit, fit->pass_slabs, variables) +
           (rest ? pass_seconds(fit, rest, variables) : 0);
}

/* Of the cuts that need as many passes, the fastest at the largest size. */
static bool fit_slabs(tw_ssd_backward_fit *fit, int passes) {
    enum { MOST_SLABS = 256 };
    const int64_t group_heads = fit->ssd->heads / fit->ssd->groups;
    tw_ssd_backward_fit cut = *fit;
    double least = INFINITY;
    for (int64_t count = 1; count <= tw_min(tw_max(group_heads, 1), MOST_SLABS); count++) {
        cut.group_slabs = count;
        cut.slab_heads = tw_ceil_div(group_heads, count);
        cut.pass_slabs = tw_ceil_div(fit->ssd->groups * count, passes);
        if (count > 1 && (count - 1) * cut.slab_heads >= group_heads) continue;
        if (tw_ceil_div(fit->ssd->groups * count, cut.pass_slabs) != passes) continue;
        const double seconds = passes_seconds(&cut, NULL);
        if (seconds < least) least = seconds, *fit = cut;
    }
    return isfinite(least);
}

/* ---- The workspace ---- */

static tw_access reserve(tw_program *program, tw_dtype dtype, int rank, const int64_t *extents) {
    const tw_tensor tensor = tw_tensor_packed(dtype, rank, extents);
    const tw_address address = tw_reserve_workspace(program, tw_tensor_count(&tensor) * (int64_t)tw_dtype_size(dtype));
    return (tw_access){tw_tensor_view(program->arena, &tensor, NULL), dtype, address, TW_DEFAULT_ALIGNMENT};
}

/* It ends where a run's tokens do, so that a tile's further rows are zeros. */
static tw_access reserve_tokens(tw_program *program, const tw_ssd *ssd, tw_dtype dtype) {
    const tw_buffer *x = &ssd->buffers[TW_SSD_X];
    const tw_tensor tensor = tw_tensor_packed(dtype, 4, x->tensor.extents);
    tw_access access = reserve(program, dtype, 4, tensor.extents);
    access.view = tw_tensor_view(program->arena, &tensor, x->variables);
    return access;
}

/* What POOL's waves leave of the gradient of d. */
static int64_t skips_of(const tw_ssd_backward_fit *fit) {
    const tw_tensor *dd = tw_ssd_tensor(fit->ssd, TW_SSD_DD);
    return !dd->dtype ? 0 : dd->rank == 2 ? fit->ssd->head_dim : fit->channel_tiles * fit->chunk / TW_SSD_WAVE_ROWS;
}

static void reserve_all(tw_ssd_backward_fit *fit, tw_program *program) {
    const tw_ssd *ssd = fit->ssd;
    const int64_t chunks = tw_term_planned(fit->chunks.count), rows = tw_term_planned(fit->rows);
    const int64_t length = tw_term_planned(ssd->length), tiles = fit->channel_tiles * fit->state_tiles;
    const int64_t slabs[] = {rows * ssd->groups * fit->group_slabs, length, ssd->state};
    const int64_t states[] = {2 * chunks * fit->pass_slabs * fit->slab_heads, ssd->head_dim,
                              tw_round_up(ssd->state, LINE_BYTES / element_bytes(fit))};
    fit->states = reserve(program, ssd->dtype, 3, states);
    fit->decays = reserve(program, TW_F32, 3, (int64_t[]){chunks * ssd->heads, fit->tables, fit->chunk});
    fit->slopes = reserve(program, TW_F32, 3, (int64_t[]){chunks * ssd->heads * tiles, TW_SSD_SLOPES, fit->chunk});
    fit->totals = reserve(program, TW_F32, 3, (int64_t[]){chunks, ssd->heads, PARAMETER_TOTALS + skips_of(fit)});
    if (ssd->dtype == TW_F16) {
        fit->sizes = reserve(program, TW_F32, 3, (int64_t[]){chunks, ssd->heads, SIZES});
        fit->units = reserve(program, TW_F32, 3, (int64_t[]){tw_term_planned(ssd->sequences), ssd->heads, UNITS});
    }
    fit->dy =
        tw_ssd_has(ssd, TW_SSD_Z) ? reserve_tokens(program, ssd, ssd->dtype) : tw_buffer_access(fit->task, TW_SSD_DOUT);
    /* One more rounding is lost among the operands' own. */
    const bool rounds_little = fit->state_tiles <= 2 || ssd->dtype == TW_F32;
    fit->dx_so_far = rounds_little ? tw_buffer_access(fit->task, TW_SSD_DX) : reserve_tokens(program, ssd, TW_F32);
    fit->db_slabs = fit->group_slabs > 1 ? reserve(program, TW_F32, 3, slabs) : tw_buffer_access(fit->task, TW_SSD_DB);
    fit->dc_slabs = fit->group_slabs > 1 ? reserve(program, TW_F32, 3, slabs) : tw_buffer_access(fit->task, TW_SSD_DC);
}

static const char *fit_instance(const tw_task *task, const tw_target *target, const instance *it,
                                tw_ssd_backward_fit *fit) {
    const tw_ssd *ssd = task->detail;
    *fit = (tw_ssd_backward_fit){.task = task, .ssd = ssd, .target = target};
    fit_tiles(fit);
    fit->rows = ssd->is_packed ? tw_term_constant(task->arena, 1) : ssd->sequences;
    fit->chunks = tw_number_chunks(task->arena, ssd->is_packed, ssd->sequences, ssd->length, fit->chunk);
    const double units = (double)(tw_term_planned(fit->chunks.count) + tw_term_planned(ssd->sequences));
    if (tw_term_planned(ssd->length) > LARGEST_COUNT) return "the length is over 2^30";
    if (2 * units * (double)tw_max(ssd->heads, ssd->groups) * (double)fit->channel_tiles * (double)fit->state_tiles >
        LARGEST_COUNT)
        return "there are too many chunks";
    return fit_slabs(fit, it->passes) ? NULL : "there are too few heads for so many passes";
}

/* ---- dz: the forward pass, with no final states, and for its gate the slope that kernels/ssd_gate.c leaves ---- */

static const char *choose_forward(const tw_task *task, const tw_target *target, tw_access units, tw_task *forward,
                                  tw_choice *best) {
    tw_buffer *buffers = TW_NEW(task->arena, tw_buffer, TW_SSD_BACKWARD_BUFFERS);
    tw_ssd *ssd = TW_NEW(task->arena, tw_ssd, 1);
    if (!buffers || !ssd) return "memory ran out";
    memcpy(buffers, task->buffers, TW_SSD_BACKWARD_BUFFERS * sizeof *buffers);
    buffers[TW_SSD_FINAL_STATES].tensor = buffers[TW_SSD_WRITE_SLOTS].tensor = (tw_tensor){0};
    *ssd = *(const tw_ssd *)task->detail, ssd->buffers = buffers;
    ssd->gate_is_linear = true, ssd->gate_units = units;
    *forward = *task, forward->buffers = buffers, forward->detail = ssd;

    tw_choice choices[TW_MAX_CHOICES];
    const int64_t largest[TW_MAX_VARIABLES] = {tw_term_planned(ssd->sequences), tw_term_planned(ssd->length)};
    const int count = tw_ssd_assess(forward, target, largest, choices);
    *best = choices[count - 1];
    for (int i = 0; i < count; i++)
        if (!choices[i].refusal && (best->refusal || choices[i].seconds < best->seconds)) *best = choices[i];
    return best->refusal;
}

/* ---- Choosing ---- */

/* What mamba_ssm holds at its peak, beside the gradients, for chunks of 256 tokens. Before it has dx, that is the
 * states and their gradients, both in f32 and in x's type. Later it is two of those in f32, with C B^T and two forms of
 * its gradient. */
static double peers_bytes(const tw_ssd *ssd) {
    enum { CHUNK = 256 };
    const double elements = (double)tw_tensor_count(tw_ssd_tensor(ssd, TW_SSD_X));
    const double bytes = (double)tw_dtype_size(ssd->dtype), states = elements * (double)ssd->state / CHUNK;
    const double overlaps = (double)tw_tensor_count(tw_ssd_tensor(ssd, TW_SSD_B)) / fmax((double)ssd->state, 1) * CHUNK;
    const double early = 2 * states * (sizeof(float) + bytes) - elements * bytes;
    const double late = (2 * states + 3 * overlaps) * sizeof(float);
    return fmax(early, late) + (tw_ssd_has(ssd, TW_SSD_Z) ? elements * bytes : 0);
}

/* Training must take no more memory than that, so fewer passes than it allows are refused, if more can serve. */
static void limit_workspace(const tw_ssd *ssd, tw_choice *choices) {
    const double limit = fmax(peers_bytes(ssd), SMALL_WORKSPACE);
    size_t least = SIZE_MAX;
    for (int i = 0; i < TW_COUNT(instances); i++)
        if (!choices[i].refusal && choices[i].workspace_bytes < least) least = choices[i].workspace_bytes;
    for (int i = 0; i < TW_COUNT(instances); i++)
        if (!choices[i].refusal && (double)choices[i].workspace_bytes > fmax(limit, (double)least))
            choices[i].refusal = "its workspace is too large";
}

int tw_ssd_backward_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    const tw_ssd *ssd = task->detail;
    tw_task forward;
    tw_choice again = {0};
    const char *refusal =
        tw_ssd_has(ssd, TW_SSD_DZ) ? choose_forward(task, target, (tw_access){0}, &forward, &again) : NULL;
    for (int i = 0; i < TW_COUNT(instances); i++) {
        tw_ssd_backward_fit fit;
        tw_choice *choice = &choices[i];
        *choice = (tw_choice){instances[i].name, refusal, .instance = &instances[i]};
        if (!refusal) choice->refusal = fit_instance(task, target, &instances[i], &fit);
        if (choice->refusal) continue;
        tw_program sizes = {task->arena, .target = target};
        reserve_all(&fit, &sizes);
        choice->workspace_bytes = sizes.workspace_bytes + (size_t)tw_round_up((int64_t)again.workspace_bytes, 256);
        choice->seconds = 3 * target->costs->launch_seconds + 2 * again.seconds + passes_seconds(&fit, variables);
    }
    limit_workspace(ssd, choices);
    return TW_COUNT(instances);
}

/* ---- Launches ---- */

static void open_small(const tw_ssd_backward_fit *fit, const char *name, const char *file, tw_program *program,
                       tw_prelude *prelude) {
    tw_prelude_open(prelude, program, &(tw_kernel_spec){name, file, .threads = THREADS, .overlaps_predecessor = true});
    tw_ssd_bind_chunks(prelude, fit);
}

/* Each of the items is for one wave. */
static tw_status close_small(tw_prelude *prelude, const tw_ssd_backward_fit *fit, tw_term items) {
    tw_arena *arena = prelude->arena;
    const tw_term blocks = tw_term_ceil_div(arena, items, tw_term_constant(arena, THREADS / fit->target->wave_size));
    const tw_term most_blocks = tw_term_argument(arena, (int64_t)BLOCKS_PER_SM * fit->target->sms);
    return tw_prelude_close(prelude, tw_term_min(arena, blocks, most_blocks));
}

static tw_term times(const tw_ssd_backward_fit *fit, tw_term term, int64_t factor) {
    return tw_term_mul(fit->task->arena, term, tw_term_argument(fit->task->arena, factor));
}

/* What kernels/ssd/gate.h reads. A run is the neighbours that one access may take, of dout, z and these. */
static void bind_runs(tw_prelude *prelude, const tw_ssd_backward_fit *fit, int streams) {
    streams |= 1 << TW_SSD_DOUT | 1 << TW_SSD_Z;
    int64_t run = tw_access_vector(&fit->dy, 3);
    for (tw_ssd_buffer buffer = 0; buffer < TW_SSD_BACKWARD_BUFFERS; buffer++) {
        const tw_access access = tw_buffer_access(fit->task, buffer);
        if (streams >> buffer & 1 && tw_ssd_has(fit->ssd, buffer)) run = tw_min(run, tw_access_vector(&access, 3));
    }
    tw_bind_buffer(prelude, fit->task, "DOUT", TW_SSD_DOUT);
    tw_bind_constant(prelude, "RUN", run);
    tw_bind_constant(prelude, "HEAD_DIM", fit->ssd->head_dim);
}

static tw_status lower_gate(const tw_ssd_backward_fit *fit, tw_program *program) {
    tw_prelude prelude;
    open_small(fit, "ssd_gate", "ssd_gate.c", program, &prelude);
    bind_runs(&prelude, fit, 1 << TW_SSD_DX);
    tw_bind_view(&prelude, "DY", &fit->dy);
    tw_bind_buffer(&prelude, fit->task, "SLOPE", TW_SSD_DX);
    tw_bind_constant(&prelude, "HAS_DZ", tw_ssd_has(fit->ssd, TW_SSD_DZ));
    return close_small(&prelude, fit, times(fit, fit->chunks.count, fit->ssd->heads));
}

static tw_status lower_decays(const tw_ssd_backward_fit *fit, tw_program *program) {
    tw_prelude prelude;
    open_small(fit, "ssd_decays", "ssd_decays.c", program, &prelude);
    tw_bind_view(&prelude, "DECAYS", &fit->decays);
    return close_small(&prelude, fit, times(fit, fit->chunks.count, fit->ssd->heads));
}

static tw_status lower_units(const tw_ssd_backward_fit *fit, tw_program *program) {
    const tw_ssd *ssd = fit->ssd;
    tw_prelude prelude;
    open_small(fit, "ssd_sizes", "ssd_sizes.c", program, &prelude);
    bind_runs(&prelude, fit, 1 << TW_SSD_X | 1 << TW_SSD_B | 1 << TW_SSD_C);
    tw_bind_view(&prelude, "DECAYS", &fit->decays);
    tw_bind_view(&prelude, "SIZES", &fit->sizes);
    tw_bind_constant(&prelude, "STATE_COLUMNS", ssd->state);
    TW_TRY(close_small(&prelude, fit, times(fit, fit->chunks.count, ssd->heads)));

    open_small(fit, "ssd_units", "ssd_units.c", program, &prelude);
    tw_bind_view(&prelude, "DECAYS", &fit->decays);
    tw_bind_view(&prelude, "SIZES", &fit->sizes);
    tw_bind_argument(&prelude, "state", TW_SLOT_I32, ssd->state);
    return close_small(&prelude, fit, times(fit, ssd->sequences, ssd->heads));
}

static tw_status lower_steps(const tw_ssd_backward_fit *fit, tw_program *program) {
    tw_prelude prelude;
    open_small(fit, "ssd_steps", "ssd_steps.c", program, &prelude);
    tw_bind_view(&prelude, "DECAYS", &fit->decays);
    tw_bind_view(&prelude, "SLOPES", &fit->slopes);
    tw_bind_view(&prelude, "TOTALS", &fit->totals);
    tw_bind_buffer(&prelude, fit->task, "DDT", TW_SSD_DDT);
    tw_bind_constant(&prelude, "TILES", fit->channel_tiles * fit->state_tiles);
    tw_bind_constant(&prelude, "POOL_WAVES", fit->chunk / TW_SSD_WAVE_ROWS);
    tw_bind_argument(&prelude, "skips", TW_SLOT_I32, skips_of(fit));
    return close_small(&prelude, fit, times(fit, fit->chunks.count, fit->ssd->heads));
}

static tw_status lower_totals(const tw_ssd_backward_fit *fit, tw_program *program) {
    static const char *const names[] = {"DX", "DDT", "DA", "DB", "DC", "DD", "DDT_BIAS"};
    tw_arena *arena = program->arena;
    const tw_ssd *ssd = fit->ssd;
    const tw_term token_groups = times(fit, tw_term_mul(arena, fit->rows, ssd->length),
                                       fit->group_slabs > 1 || ssd->is_packed ? ssd->groups : 0);
    tw_prelude prelude;
    open_small(fit, "ssd_totals", "ssd_totals.c", program, &prelude);
    for (int i = 0; i < TW_COUNT(names); i++) tw_bind_buffer(&prelude, fit->task, names[i], TW_SSD_DX + i);
    tw_bind_view(&prelude, "TOTALS", &fit->totals);
    tw_bind_view(&prelude, "DB_SLABS", &fit->db_slabs);
    tw_bind_view(&prelude, "DC_SLABS", &fit->dc_slabs);
    tw_bind_constant(&prelude, "HAS_SLABS", fit->group_slabs > 1);
    tw_bind_slot(&prelude, "token_groups", TW_SLOT_I64, token_groups);
    tw_bind_argument(&prelude, "group_slabs", TW_SLOT_I32, fit->group_slabs);
    tw_bind_argument(&prelude, "state", TW_SLOT_I32, ssd->state);
    const tw_term totals = tw_term_argument(arena, ssd->heads * (PARAMETER_TOTALS + skips_of(fit)));
    return close_small(&prelude, fit, tw_term_max(arena, token_groups, totals));
}

tw_status tw_ssd_backward_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    tw_ssd_backward_fit fit;
    const char *refusal = fit_instance(task, program->target, choice->instance, &fit);
    if (refusal) return tw_fail(TW_UNSUPPORTED, "instance %s: %s", choice->name, refusal);
    reserve_all(&fit, program);
    TW_TRY(lower_decays(&fit, program));
    if (fit.units.view) TW_TRY(lower_units(&fit, program));
    if (tw_ssd_has(fit.ssd, TW_SSD_Z)) TW_TRY(lower_gate(&fit, program));
    if (tw_ssd_has(fit.ssd, TW_SSD_DZ)) {
        tw_task forward;
        tw_choice again;
        refusal = choose_forward(task, program->target, fit.units, &forward, &again);
        TW_TRY(refusal ? tw_fail(TW_UNSUPPORTED, "%s", refusal) : tw_ssd_lower(&forward, &again, program));
    }
    for (int64_t slab = 0; slab < fit.ssd->groups * fit.group_slabs; slab += fit.pass_slabs)
        TW_TRY(tw_ssd_lower_pass(&fit, slab, program));
    TW_TRY(lower_steps(&fit, program));
    return lower_totals(&fit, program);
}
