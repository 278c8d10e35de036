/* SSD's instances on a GPU: each is fitted and priced, and the chosen one lowered. */
#include "ops/ssd/gpu.h"

#include "core/integer.h"
#include "core/tensor.h"

#include <math.h>

static const tw_ssd_instance instances[] = {
    {"fused_1x64", &tw_ssd_fused, 1, 64, false},        {"fused_1x64_split", &tw_ssd_fused, 1, 64, true},
    {"fused_2x64", &tw_ssd_fused, 2, 64, false},        {"fused_2x64_split", &tw_ssd_fused, 2, 64, true},
    {"fused_1x128", &tw_ssd_fused, 1, 128, false},      {"fused_1x128_split", &tw_ssd_fused, 1, 128, true},
    {"tensor_64", &tw_ssd_tensor_kernel, 1, 64, false}, {"tensor_64_split", &tw_ssd_tensor_kernel, 1, 64, true},
    {"portable_64", &tw_ssd_portable, 1, 64, false},    {"portable_64_split", &tw_ssd_portable, 1, 64, true},
    {"portable_32", &tw_ssd_portable, 1, 32, false},    {"recurrent", NULL, 0, 0, false},
};

enum {
    LEAST_SPAN = 1536, /* a shorter part does not repay its carry, and would let the workspace near the states' size */
    PIECE_BYTES = 32,  /* of a piece, and of the counts before the lists */
    LARGEST_COUNT = 1 << 30, /* chunked kernels count tokens and items in an int */
};

/* ---- Pieces ---- */

/* How many pieces run at once. */
static int64_t piece_places(const tw_ssd_fit *fit) {
    return (int64_t)fit->target->sms * fit->blocks_per_sm / fit->tiles;
}

/* The longest part. The lengths of packed sequences are unknown here, so all tokens count as one sequence. */
static tw_term span_of(const tw_ssd_fit *fit) {
    tw_arena *arena = fit->task->arena;
    if (!fit->instance->splits) return tw_term_argument(arena, LARGEST_COUNT);
    tw_term parts = tw_term_argument(arena, piece_places(fit)), chunk = tw_term_constant(arena, fit->chunk);
    if (!fit->ssd->is_packed) parts = tw_term_div(arena, parts, fit->ssd->sequences);
    tw_term chunks = tw_term_ceil_div(arena, tw_term_ceil_div(arena, fit->ssd->length, chunk), parts);
    return tw_term_max(arena, tw_term_mul(arena, chunks, chunk), tw_term_constant(arena, LEAST_SPAN));
}

/* Of a sequence that has all the tokens. */
static tw_term parts_of(const tw_ssd_fit *fit) {
    tw_arena *arena = fit->task->arena;
    return tw_term_max(arena, tw_term_ceil_div(arena, fit->ssd->length, span_of(fit)), tw_term_constant(arena, 1));
}

static void count_pieces(tw_ssd_fit *fit) {
    int64_t sequences = tw_term_planned(fit->ssd->sequences), length = tw_term_planned(fit->ssd->length);
    if (fit->instance->splits) /* a packed sequence just past a span has two parts */
        fit->most_carries = fit->ssd->is_packed
                                ? 2 * tw_min(piece_places(fit), length / LEAST_SPAN)
                                : tw_min(piece_places(fit), sequences * tw_ceil_div(length, LEAST_SPAN));
    fit->most_pieces = sequences + fit->most_carries;
}

static int64_t list_bytes(const tw_ssd_fit *fit) {
    return fit->ssd->is_packed ? tw_round_up((1 + fit->most_carries + fit->most_pieces) * PIECE_BYTES, 256) : 0;
}

static int64_t tile_floats(const tw_ssd_fit *fit) {
    return (int64_t)fit->instance->heads * fit->instance->channels * fit->state_size;
}

static int64_t carry_floats(const tw_ssd_fit *fit) {
    return fit->tiles * (tile_floats(fit) + 4 * (int64_t)fit->state_threads);
}

static int64_t carries_bytes(const tw_ssd_fit *fit) { return fit->most_carries * carry_floats(fit) * 4; }

static const char *fit_instance(const tw_task *task, const tw_target *target, const tw_ssd_instance *instance,
                                tw_ssd_fit *fit) {
    const tw_ssd *ssd = task->detail;
    *fit = (tw_ssd_fit){.task = task,
                        .ssd = ssd,
                        .target = target,
                        .instance = instance,
                        .channel_tiles = tw_ceil_div(ssd->head_dim, instance->channels)};
    if (ssd->heads / ssd->groups % instance->heads) return "a group has an odd number of heads";
    fit->tiles = ssd->heads / instance->heads * fit->channel_tiles;
    if (fit->tiles == 0 || tw_term_planned(ssd->length) == 0) return "the problem is empty";
    if (tw_term_planned(ssd->length) > LARGEST_COUNT) return "the length is over 2^30";
    const char *refusal = instance->kernel->fit(fit);
    if (refusal) return refusal;
    if (instance->splits && (piece_places(fit) < 2 || tw_term_planned(ssd->length) <= LEAST_SPAN))
        return "there is nothing to gain from a split";
    count_pieces(fit);
    return fit->most_pieces > LARGEST_COUNT / fit->tiles ? "there are too many sequences" : NULL;
}

/* ---- Cost ---- */

static const double memory_efficiency = 0.85;

/* A launch, and the trips to memory that find a block's work and its first state. */
static double start_seconds(const tw_target *target) { return target->costs->launch_seconds + 2.2e-6; }

static double memory_seconds(const tw_target *target, double bytes) {
    return bytes / (memory_efficiency * target->memory_bytes_per_second);
}

static double state_bytes(const tw_ssd *ssd, int64_t sequences) {
    size_t element_bytes = tw_dtype_size(tw_ssd_tensor(ssd, TW_SSD_INITIAL_STATES)->dtype) +
                           tw_dtype_size(tw_ssd_tensor(ssd, TW_SSD_FINAL_STATES)->dtype);
    return (double)sequences * (double)ssd->heads * (double)ssd->head_dim * (double)ssd->state * (double)element_bytes;
}

/* The longer of two times that overlap, and a little more where they are close. */
static double overlapped(double a, double b) { return pow(pow(a, 4) + pow(b, 4), 0.25); }

/* Blocks take items in rounds, and those of a round share the memory's bandwidth. */
static double pass_seconds(const tw_ssd_fit *fit, int64_t items, double item_clocks, double bytes) {
    int64_t blocks = (int64_t)fit->target->sms * fit->blocks_per_sm, rounds = items / blocks, rest = items % blocks;
    double item_seconds = item_clocks / fit->target->clock_hz;
    double item_traffic = memory_seconds(fit->target, bytes / (double)tw_max(items, 1));
    return start_seconds(fit->target) + (double)rounds * overlapped(item_seconds, item_traffic * (double)blocks) +
           (rest ? overlapped(item_seconds, item_traffic * (double)rest) : 0);
}

/* Packed sequences are priced as one long one, which is the hardest to spread. */
static double chunked_seconds(const tw_ssd_fit *fit, const int64_t *variables) {
    const tw_ssd *ssd = fit->ssd;
    int64_t rows = ssd->is_packed ? 1 : variables[TW_SEQUENCES], length = variables[TW_LENGTH];
    int64_t parts = tw_term_evaluate(parts_of(fit), variables);
    double chunks = (double)tw_ceil_div(tw_ceil_div(length, fit->chunk), parts);
    double token_bytes = (double)rows * (double)length * (double)tw_dtype_size(ssd->dtype);
    double x_bytes = token_bytes * (double)ssd->heads * (double)ssd->head_dim;
    double b_bytes = token_bytes * (double)ssd->groups * (double)ssd->state;
    double bytes = (2 + tw_ssd_has(ssd, TW_SSD_Z)) * x_bytes + 2 * b_bytes + state_bytes(ssd, rows);
    double seconds = pass_seconds(fit, rows * parts * fit->tiles, (chunks + 2) * fit->chunk_clocks, bytes);
    if (parts > 1)
        seconds += pass_seconds(fit, rows * (parts - 1) * fit->tiles, (chunks + 2) * fit->summary_clocks,
                                (x_bytes + b_bytes) * (double)(parts - 1) / (double)parts);
    if (ssd->is_packed)
        seconds += 2 * start_seconds(fit->target) + memory_seconds(fit->target, state_bytes(ssd, variables[0] - 1));
    return seconds;
}

/* On a full device, whatever the batch. Invariant plans all take the instance that is fastest so. */
static double token_seconds(const tw_ssd_fit *fit) {
    return (double)fit->tiles * fit->chunk_clocks / fit->chunk / fit->blocks_per_sm / fit->target->sms /
           fit->target->clock_hz;
}

/* A token takes a trip to memory, and an SM updates a few elements of the states in a clock. */
static double recurrent_seconds(const tw_ssd *ssd, const tw_target *target, const int64_t *variables) {
    const double token_clocks = 900, elements_per_clock = 6.3;
    int64_t sequences = variables[TW_SEQUENCES];
    double chain = (double)tw_max(0, variables[TW_LENGTH] - (ssd->is_packed ? sequences - 1 : 0));
    double tokens = (double)variables[TW_LENGTH] * (double)(ssd->is_packed ? 1 : sequences);
    double elements = tokens * (double)ssd->heads * (double)ssd->head_dim * (double)ssd->state;
    double clocks = fmax(chain * token_clocks, elements / elements_per_clock / target->sms);
    return start_seconds(target) + fmax(clocks / target->clock_hz, memory_seconds(target, state_bytes(ssd, sequences)));
}

int tw_ssd_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    const tw_ssd *ssd = task->detail;
    int count = 0;
    for (const tw_ssd_instance *instance = instances; instance < instances + TW_COUNT(instances); instance++) {
        if (instance->kernel && !instance->kernel->is_offered(ssd, target)) continue;
        tw_choice *choice = &choices[count++];
        *choice = (tw_choice){instance->name, tw_ssd_recurrent_refusal(ssd, target), .instance = instance};
        if (choice->refusal) continue;
        if (!instance->kernel) {
            choice->seconds = task->is_batch_invariant ? 1 : recurrent_seconds(ssd, target, variables);
            continue;
        }
        tw_ssd_fit fit;
        choice->refusal = fit_instance(task, target, instance, &fit);
        if (task->is_batch_invariant && instance->splits) choice->refusal = "it splits, and batch_invariant is set";
        if (choice->refusal) continue;
        choice->seconds = task->is_batch_invariant ? token_seconds(&fit) : chunked_seconds(&fit, variables);
        choice->workspace_bytes = (size_t)(list_bytes(&fit) + carries_bytes(&fit));
    }
    return count;
}

/* ---- Launches ---- */

/* What kernels/ssd/piece.h reads. */
static void bind_pieces(tw_prelude *prelude, const tw_ssd_fit *fit) {
    tw_bind_constant(prelude, "CHUNK", fit->chunk);
    tw_bind_pointer(prelude, "pieces", fit->pieces);
    tw_bind_slot(prelude, "span", TW_SLOT_I32, span_of(fit));
    tw_bind_slot(prelude, "most_carries", TW_SLOT_I32, tw_term_argument(prelude->arena, fit->most_carries));
}

static tw_status lower_schedule(const tw_ssd_fit *fit, tw_program *program) {
    tw_arena *arena = program->arena;
    tw_prelude prelude;
    tw_prelude_open(&prelude, program,
                    &(tw_kernel_spec){"ssd_schedule", "ssd_schedule.c", .threads = fit->target->wave_size,
                                      .overlaps_predecessor = true});
    tw_ssd_bind_inputs(&prelude, fit->task);
    bind_pieces(&prelude, fit);
    tw_bind_slot(&prelude, "most_pieces", TW_SLOT_I32, tw_term_argument(arena, fit->most_pieces));
    tw_bind_slot(&prelude, "most_recurrent", TW_SLOT_I32, tw_term_constant(arena, TW_SSD_MOST_RECURRENT));
    return tw_prelude_close(&prelude, tw_term_constant(arena, 1));
}

/* For packed sequences, a bound. Sequences of a few tokens are none, and none to summarize unless some are split. */
static tw_term piece_count(const tw_ssd_fit *fit, bool summarizes) {
    tw_arena *arena = fit->task->arena;
    tw_term one = tw_term_constant(arena, 1), parts = parts_of(fit);
    tw_term count = fit->ssd->is_packed
                        ? tw_term_add(arena, fit->ssd->sequences, tw_term_argument(arena, fit->most_carries))
                        : tw_term_mul(arena, fit->ssd->sequences, parts);
    tw_term needed = summarizes
                         ? tw_term_sub(arena, parts, one)
                         : tw_term_div(arena, fit->ssd->length,
                                       tw_term_constant(arena, fit->ssd->is_packed ? 1 : TW_SSD_MOST_RECURRENT + 1));
    return tw_term_mul(arena, count, tw_term_min(arena, needed, one));
}

/* The carries, as a pool of states. */
static void bind_saved_states(tw_prelude *prelude, const tw_ssd_fit *fit) {
    const tw_ssd *ssd = fit->ssd;
    tw_tensor states =
        tw_tensor_packed(TW_F32, 4, (int64_t[]){fit->most_carries, ssd->heads, ssd->head_dim, ssd->state});
    states.strides[0] = carry_floats(fit);
    const tw_term extents[TW_MAX_RANK] = {[3] = tw_term_constant(prelude->arena, ssd->state)};
    tw_bind_view(prelude, "SAVED_STATES",
                 &(tw_access){tw_tensor_view(prelude->arena, &states, extents), TW_F32, fit->carries, 16});
}

static tw_status lower_chunked(const tw_ssd_fit *fit, bool summarizes, tw_program *program) {
    tw_arena *arena = program->arena;
    tw_term pieces = piece_count(fit, summarizes), tiles = tw_term_argument(arena, fit->tiles);
    tw_prelude prelude;
    tw_builder *builder = tw_new_builder(program, TW_SSD_MOST_ENTRIES);
    if (!builder) return arena->status;
    TW_TRY(tw_build(builder, fit->instance->kernel->declare(fit, summarizes, builder), &prelude));
    bind_pieces(&prelude, fit);
    tw_ssd_bind_inputs(&prelude, fit->task);
    tw_ssd_bind_redo(&prelude, fit);
    bind_saved_states(&prelude, fit);
    tw_bind_constant(&prelude, "DTYPE", fit->ssd->dtype);
    tw_bind_constant(&prelude, "HEADS", fit->instance->heads);
    tw_bind_constant(&prelude, "CHANNELS", fit->instance->channels);
    tw_bind_constant(&prelude, "CHANNEL_TILES", fit->channel_tiles);
    tw_bind_constant(&prelude, "STATE_COLUMNS", fit->ssd->state);
    tw_bind_constant(&prelude, "STATE_SIZE", fit->state_size);
    tw_bind_constant(&prelude, "STATE_THREADS", fit->state_threads);
    tw_bind_constant(&prelude, "TURNS_STATE", fit->instance->kernel->turns_state);
    tw_bind_constant(&prelude, "SPLITS", fit->instance->splits);
    tw_bind_constant(&prelude, "SUMMARIZES", summarizes);
    tw_bind_pointer(&prelude, "carries", fit->carries);
    tw_bind_slot(&prelude, "tiles", TW_SLOT_I32, tiles);
    tw_bind_slot(&prelude, "piece_count", TW_SLOT_I32, pieces);
    tw_term most_blocks = tw_term_argument(arena, (int64_t)fit->target->sms * fit->blocks_per_sm);
    return tw_prelude_close(&prelude, tw_term_min(arena, tw_term_mul(arena, pieces, tiles), most_blocks));
}

tw_status tw_ssd_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    const tw_ssd_instance *instance = choice->instance;
    if (!instance->kernel) return tw_ssd_lower_recurrent(task, TW_MAX_SIZE, program);
    tw_ssd_fit fit;
    const char *refusal = fit_instance(task, program->target, instance, &fit);
    if (refusal) return tw_fail(TW_UNSUPPORTED, "instance %s: %s", instance->name, refusal);
    fit.pieces = tw_reserve_workspace(program, list_bytes(&fit));
    fit.carries = tw_reserve_workspace(program, carries_bytes(&fit));
    if (fit.ssd->is_packed) {
        TW_TRY(tw_ssd_lower_recurrent(task, TW_SSD_MOST_RECURRENT, program));
        TW_TRY(lower_schedule(&fit, program));
    } else if (task->variables[TW_LENGTH].min <= TW_SSD_MOST_RECURRENT) {
        TW_TRY(tw_ssd_lower_recurrent(task, TW_SSD_MOST_RECURRENT, program));
    }
    if (instance->splits) TW_TRY(lower_chunked(&fit, true, program));
    return lower_chunked(&fit, false, program);
}
