/* Fitting each instance to a linear layer. */
#include "ops/linear/gpu.h"

enum { LOAD_WAVES = 4, MOST_STAGES = 12, SYSTEM_SHARED_BYTES = 1024, LEAST_SCALED_DEPTH = 32, COUNTER_BYTES = 8 };
enum { GRAIN = 16 };
enum { LOOP_REGISTERS = 24, DECODE_REGISTERS = 40, GATHER_REGISTERS = 56 };

static int or_one(int value) { return value ? value : 1; }

static unsigned unit_of(const tw_target *target) {
    return tw_has(target, TW_HAS_WGMMA) ? TW_FOR_WGMMA : tw_is_amd(target) ? TW_FOR_AMD : TW_FOR_MMA;
}

static bool is_grouped(const tw_linear_fit *it) { return tw_linear_has(it->views->linear, TW_LINEAR_OFFSETS); }
static bool is_gated(const tw_linear_fit *it) { return tw_linear_has(it->views->linear, TW_LINEAR_GATE); }
static int depth_bytes(const tw_linear_fit *it) { return it->depth * it->views->x.planned.element_bytes; }

/* No step may cross from one block of scales to the next. */
static const char *fit_scales(tw_linear_fit *it) {
    const tw_linear *linear = it->views->linear;
    it->channels_share_scale = true;
    for (int i = TW_LINEAR_A_SCALES; i <= TW_LINEAR_B_SCALES; i++) {
        const int64_t *block = linear->stacks[i].block;
        if (!tw_linear_has(linear, i)) continue;
        if (block[1] < linear->k) it->depth = (int)tw_power_of_two_factor(block[1], it->depth);
        if (i == TW_LINEAR_B_SCALES && block[0] < linear->n)
            it->channels_share_scale = block[0] % it->instance->width == 0;
    }
    return it->depth < LEAST_SCALED_DEPTH ? "on a GPU, a block of scales must be a multiple of 32 deep" : NULL;
}

static const char *fit_atom(tw_linear_fit *it, const tw_target *target) {
    const tw_linear_instance *instance = it->instance;
    const bool is_packed = it->views->weights == TW_PACKED, is_swapped = instance->is_swapped;
    const tw_dtype x = it->views->x.access.dtype, w = is_packed ? x : it->views->w[0].access.dtype;
    const tw_dtype a = is_swapped ? w : x, b = is_swapped ? x : w;
    const int columns = is_swapped ? instance->tokens : instance->width;
    it->column_teams = instance->units == TW_FOR_MMA && !is_swapped ? 2 : 1;
    const bool is_found = instance->units == TW_FOR_WGMMA && x != TW_F32
                              ? tw_wgmma_atom(a, b, columns, is_packed ? TW_IN_REGISTERS : TW_IN_SHARED, &it->atom)
                              : instance->units != TW_FOR_WGMMA &&
                                    (tw_amd_atom(target, a, b, 16, TW_FORM_SWAPPED, it->depth, &it->atom) ||
                                     tw_wave_atom(target, a, b, TW_PRECISION_DEFAULT, &it->atom));
    if (!is_found || it->depth % it->atom.k) return "it has no atom for these types";
    it->row_teams = instance->waves / it->atom.waves / it->column_teams;
    const int rows = is_swapped ? instance->width : instance->tokens;
    const bool divides = rows % (it->row_teams * it->atom.m) == 0 && columns % (it->column_teams * it->atom.n) == 0;
    return divides ? NULL : "its atom for these types does not divide its tile";
}

/* As the builder will find. */
static bool tma_loads(const tw_linear_fit *it, const tw_geometry *geometry, int rows, int line_bytes) {
    const int bytes = geometry->planned.element_bytes;
    const bool is_transposed = tw_line_mode(geometry) == TW_ROW;
    const tw_box_shape box = {is_transposed, tw_swizzle_for(is_transposed ? rows * bytes : line_bytes),
                              .lines = is_transposed ? it->depth : rows};
    bool is_im2col = false;
    return (!is_transposed || bytes == 2) && !tw_map_refusal(geometry, &box, &is_im2col) && !is_im2col;
}

static const char *fit_loaders(tw_linear_fit *it, const tw_target *target) {
    const tw_linear_views *views = it->views;
    const tw_linear_instance *instance = it->instance;
    const bool is_packed = views->weights == TW_PACKED;
    bool by_tma = tw_has(target, TW_HAS_TMA) && tma_loads(it, &views->x, instance->tokens, depth_bytes(it));
    for (int i = 0; i <= is_gated(it); i++)
        by_tma =
            by_tma && tma_loads(it, &views->w[i], instance->width, is_packed ? 4 * TW_LINE_WORDS : depth_bytes(it));
    if (!by_tma && it->schedule.row_blocks * it->schedule.column_blocks > 1) return "only TMA shares loads";
    it->load_waves = by_tma && it->atom.is_async ? 1 : LOAD_WAVES;

    const int values = instance->tokens * instance->width / (instance->waves * target->wave_size);
    int needed = values * it->pieces + (is_packed ? DECODE_REGISTERS * (1 + it->pieces) / 2 : 0) + LOOP_REGISTERS;
    if (views->weights == TW_SCALED)
        needed += values + (it->channels_share_scale && !instance->is_swapped ? 0 : values / 2);
    const int blocks = or_one(instance->blocks_per_sm);
    it->math_registers = tw_math_registers(target, instance->waves * blocks, LOAD_WAVES * blocks, 0);
    if (tw_has(target, TW_HAS_SETMAXNREG) && blocks == 1 && instance->waves > LOAD_WAVES && instance->waves < 16) {
        it->load_registers = by_tma ? tw_tma_registers(instance->waves) : GATHER_REGISTERS;
        if (views->weights == TW_SCALED && by_tma) it->load_registers = instance->waves > 8 ? GATHER_REGISTERS : 40;
        it->math_registers = tw_math_registers(target, instance->waves, LOAD_WAVES, it->load_registers);
    }
    if (instance->units == TW_FOR_AMD) return NULL;
    if (needed > it->math_registers) return "its sums do not fit the registers";
    const int subtile_registers = it->out.rows * it->out.columns / target->wave_size;
    if (it->out.by_tma && it->pieces == 1 && blocks == 1 && instance->split != TW_JOIN && !is_grouped(it))
        it->out.deferred =
            (int)tw_min(values, tw_max(it->math_registers - needed - LOOP_REGISTERS, 0)) / subtile_registers;
    return NULL;
}

static int tile_bytes(int lines, int line_bytes) {
    return (int)tw_round_up(tw_round_up(lines, 8) * line_bytes, TW_TILE_ALIGNMENT);
}

/* Of one piece's weights in a stage. */
static int weight_bytes(const tw_linear_fit *it) {
    if (it->views->weights != TW_PACKED) return tile_bytes(it->instance->width, depth_bytes(it));
    const int lines = it->depth / TW_BRICK_DEPTH * it->views->linear->packing.brick_words / TW_LINE_WORDS;
    return it->instance->width / TW_PANEL * tile_bytes(lines, 4 * TW_LINE_WORDS);
}

static const char *fit_shared_memory(tw_linear_fit *it, const tw_target *target) {
    const tw_linear_instance *instance = it->instance;
    const bool is_amd = instance->units == TW_FOR_AMD;
    it->weight_bytes = weight_bytes(it);
    it->stage_bytes = tile_bytes(instance->tokens, depth_bytes(it)) + it->pieces * it->weight_bytes;
    if (it->views->weights == TW_SCALED) {
        const int entries = it->channels_share_scale ? TW_SHORTEST_TABLE : instance->width;
        it->stage_bytes +=
            tile_bytes(8, (int)(tw_round_up(instance->tokens, 32) + it->pieces * tw_round_up(entries, 32)) / 2);
    }
    int room = (target->shared_bytes + SYSTEM_SHARED_BYTES) / or_one(instance->blocks_per_sm) - SYSTEM_SHARED_BYTES -
               TW_BARRIERS_BYTES;
    if (is_amd && it->views->weights == TW_PACKED) room -= tile_bytes(instance->width, depth_bytes(it));
    const int buffer =
        is_amd ? 0 : (int)tw_round_up((int64_t)instance->waves * tw_layout_bytes(&it->out), TW_TILE_ALIGNMENT);
    it->stages = (int)tw_min((room - buffer) / it->stage_bytes, is_amd ? TW_LOCKSTEP_STAGES : MOST_STAGES);
    it->out.buffers = it->out.by_tma && it->stages * it->stage_bytes + 2 * buffer <= room ? 2 : 1;
    if (instance->waves > 4 && it->atom.is_async && !it->schedule.splits_in_cluster && !instance->takes_turns)
        it->schedule.stagger = (int)tw_min(384 / depth_bytes(it), it->stages - 2);
    return it->stages < 2 ? "two stages do not fit in shared memory" : NULL;
}

const char *tw_linear_fit_instance(const tw_linear_views *views, const tw_linear_instance *instance,
                                   const tw_target *target, tw_linear_fit *it) {
    *it = (tw_linear_fit){views, instance, .depth = instance->depth_bytes / views->x.planned.element_bytes};
    it->pieces = is_gated(it) ? 2 : instance->pieces;
    const int cluster = or_one(instance->token_blocks) * or_one(instance->channel_blocks);
    const bool splits =
        instance->split && it->pieces == 1 && !is_grouped(it) && !views->linear->task->is_batch_invariant;
    if (cluster > target->sms) return "its cluster needs more multiprocessors";
    it->schedule = (tw_schedule_spec){
        .rows = instance->tokens,
        .columns = instance->width * (is_gated(it) ? 1 : it->pieces),
        .row_blocks = or_one(instance->token_blocks),
        .column_blocks = or_one(instance->channel_blocks),
        .clusters = tw_resident_clusters(target->sms, cluster) * or_one(instance->blocks_per_sm),
        .parts = splits,
        .teams_take_turns = instance->takes_turns,
        .is_stream_k = splits && instance->split == TW_STREAM,
        .splits_in_cluster = splits && instance->split == TW_JOIN,
    };
    const char *refusal = views->weights == TW_SCALED ? fit_scales(it) : NULL;
    if (!refusal) refusal = fit_atom(it, target);
    if (refusal) return refusal;
    it->steps = tw_max(tw_ceil_div(views->linear->k, it->depth), 1);
    const tw_geometry *out = &views->out[instance->is_swapped];
    const int columns = (instance->is_swapped ? instance->tokens : instance->width) / it->column_teams;
    if (instance->units != TW_FOR_AMD)
        refusal =
            tw_shape_subtile(target, out, tw_line_mode(out) == TW_ROW, &it->atom, columns / it->atom.n, NULL, &it->out);
    if (is_grouped(it) && instance->is_swapped) it->out.by_tma = false;
    if (is_grouped(it) && instance->is_swapped && it->atom.is_async && views->weights == TW_PLAIN &&
        depth_bytes(it) == 128 && instance->tokens > 4 * GRAIN && tw_line_mode(&views->x) == TW_COLUMN)
        it->schedule.grain = GRAIN;
    if (!refusal) refusal = fit_loaders(it, target);
    return refusal ? refusal : fit_shared_memory(it, target);
}

static int64_t partial_tiles(const tw_linear_fit *it) {
    return it->schedule.is_stream_k ? tw_schedule_most_parts(&it->schedule) : 0;
}

int64_t tw_linear_partials_bytes(const tw_linear_fit *it) {
    return partial_tiles(it) * it->schedule.rows * it->schedule.columns * (int64_t)sizeof(float);
}

int64_t tw_linear_counters_bytes(const tw_linear_fit *it) {
    return tw_round_up(partial_tiles(it) * it->instance->waves * COUNTER_BYTES, 256);
}

int tw_linear_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    const tw_linear *linear = task->detail;
    tw_linear_views views;
    tw_linear_view(linear, (tw_address){TW_WORKSPACE, 0}, &views);
    int count = 0;
    bool is_served = false;
    for (int i = 0; i < tw_linear_instance_count && task->arena->status == TW_OK; i++) {
        const tw_linear_instance *instance = &tw_linear_instances[i];
        const bool needs_waves = unit_of(target) == TW_FOR_WGMMA && views.x.access.dtype == TW_F32;
        if (instance->units != (needs_waves ? TW_FOR_MMA : unit_of(target)) || !(instance->weights & views.weights))
            continue;
        tw_linear_fit it;
        tw_choice *choice = &choices[count++];
        *choice =
            (tw_choice){instance->name, tw_linear_fit_instance(&views, instance, target, &it), .instance = instance};
        if (!choice->refusal && task->is_batch_invariant && instance->units == TW_FOR_AMD && is_served)
            choice->refusal = "its atom may be another, and batch_invariant is set";
        if (choice->refusal) continue;
        is_served = true;
        const double tiles = (double)linear->batches * ((double)linear->m / it.schedule.rows + 1) *
                             ((double)linear->n / it.schedule.columns + 1);
        if (tiles * TW_MOST_CLUSTER_BLOCKS > INT32_MAX || (double)it.steps * 2 * it.schedule.clusters > INT32_MAX)
            choice->refusal = "the problem has too many tiles";
        choice->seconds = tw_linear_seconds(&it, target, variables);
        choice->variant = it.schedule.parts;
        choice->workspace_bytes =
            (size_t)(tw_linear_staged_bytes(linear) + tw_linear_partials_bytes(&it) + tw_linear_counters_bytes(&it));
    }
    return count;
}
