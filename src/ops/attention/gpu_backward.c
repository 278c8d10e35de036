/* The launches of the gradients: kernels/attention_delta.c and attention_sinks.c, and then either attention_backward.c,
 * or attention_relay.c and those that finish its work. */
#include "core/integer.h"
#include "ops/attention/gpu.h"

enum { THREADS = 256, STATISTICS_WORDS = 4, MOST_LANES = 32, RUN = 8 /* channels in 16 bytes */ };
enum { FEW_SLOTS = (32 << 20) / TW_PARCEL_BYTES };

typedef struct workspace {
    tw_attention_statistics statistics;
    tw_term counts; /* The rest is the relay's: kernels/attention/relay.h */
    tw_address counters, partials;
    tw_access dk, dv; /* (batch, key, head, channel), with a head for each share */
} workspace;

static tw_access gradient_of_keys(const tw_attention_launch *it, tw_attention_role role, tw_program *program) {
    const tw_access whole = tw_attention_access(it->attention, role);
    if (it->shares == 1) return whole;
    const tw_term extents[] = {tw_extent(whole.view, 0), it->attention->kv_length,
                               tw_term_argument(program->arena, it->attention->kv_heads * it->shares),
                               tw_extent(whole.view, 3)};
    return tw_attention_workspace(program, TW_F32, 4, extents);
}

static workspace reserve(const tw_attention_launch *it, tw_program *program) {
    const tw_attention *attention = it->attention;
    tw_arena *arena = program->arena;
    tw_term heads = tw_term_argument(arena, attention->heads), words = tw_term_constant(arena, STATISTICS_WORDS);
    workspace room = {.statistics.words = tw_attention_workspace(
                          program, TW_F32, 4, (tw_term[]){attention->batch, heads, attention->q_length, words})};
    if (attention->dtype == TW_F16)
        room.statistics.units = tw_attention_workspace(
            program, TW_F32, 2, (tw_term[]){attention->sequences, tw_term_argument(arena, attention->kv_heads)});
    room.dk = gradient_of_keys(it, TW_ATTENTION_DK, program);
    room.dv = gradient_of_keys(it, TW_ATTENTION_DV, program);
    if (!it->instance->relays) return room;
    tw_term slots =
        tw_term_mul(arena, tw_term_mul(arena, attention->batch, heads), tw_attention_tiles(it, false, it->step));
    room.counts = tw_term_add(arena, slots, tw_term_constant(arena, 1));
    room.counters = tw_reserve_workspace(program, tw_term_planned(room.counts) * (int64_t)sizeof(uint64_t));
    room.partials = tw_reserve_workspace(program, tw_term_planned(slots) * TW_PARCEL_BYTES);
    return room;
}

void tw_attention_reserve_gradients(const tw_attention_launch *it, tw_program *program) { reserve(it, program); }

/* ---- Each query's statistics ---- */

static void bind_merged(tw_prelude *prelude, const char *name, tw_access access) {
    access.view = tw_merge(access.view, 0, 2);
    tw_bind_view(prelude, name, &access);
}

static void open_small(const tw_attention *attention, const char *name, const char *file, const workspace *room,
                       tw_program *program, tw_prelude *prelude) {
    tw_prelude_open(prelude, program, &(tw_kernel_spec){name, file, .threads = THREADS, .overlaps_predecessor = true});
    tw_bind_slot(prelude, "heads", TW_SLOT_I32, tw_term_argument(program->arena, attention->heads));
    tw_bind_slot(prelude, "q_length", TW_SLOT_I32, attention->q_length);
    tw_bind_slot(prelude, "sequences", TW_SLOT_I32, attention->sequences);
    tw_attention_bind_view(prelude, attention, TW_ATTENTION_CU_SEQLENS_Q, "CU_SEQLENS_Q");
    tw_attention_bind_statistics(prelude, attention, &room->statistics);
}

static tw_status lower_units(const tw_attention *attention, const workspace *room, tw_program *program) {
    const tw_term kv_heads = tw_term_argument(program->arena, attention->kv_heads);
    tw_prelude prelude;
    open_small(attention, "attention_units", "attention_units.c", room, program, &prelude);
    tw_bind_constant(&prelude, "TW_OWN_SHARED", tw_reserve_shared(&prelude, THREADS, 16));
    tw_bind_slot(&prelude, "kv_heads", TW_SLOT_I32, kv_heads);
    tw_bind_slot(&prelude, "group", TW_SLOT_I32,
                 tw_term_argument(program->arena, attention->heads / attention->kv_heads));
    return tw_prelude_close(&prelude, tw_term_mul(program->arena, attention->sequences, kv_heads));
}

static tw_status lower_sinks(const tw_attention *attention, const workspace *room, tw_program *program) {
    tw_prelude prelude;
    open_small(attention, "attention_sinks", "attention_sinks.c", room, program, &prelude);
    tw_bind_constant(&prelude, "TW_OWN_SHARED", tw_reserve_shared(&prelude, THREADS, 16));
    tw_bind_slot(&prelude, "batch", TW_SLOT_I32, attention->batch);
    tw_attention_bind_view(&prelude, attention, TW_ATTENTION_SINKS, "SINKS");
    tw_attention_bind_view(&prelude, attention, TW_ATTENTION_DSINKS, "DSINKS");
    return tw_prelude_close(&prelude, tw_term_argument(program->arena, attention->heads));
}

static tw_status lower_statistics(const tw_attention_launch *it, const workspace *room, tw_program *program) {
    const tw_attention *attention = it->attention;
    tw_arena *arena = program->arena;
    tw_term heads = tw_term_argument(arena, attention->heads);
    tw_access out = tw_attention_access(attention, TW_ATTENTION_OUT),
              dout = tw_attention_access(attention, TW_ATTENTION_DOUT);
    out.view = tw_reorder(out.view, (const int[]){0, 2, 1, 3});
    dout.view = tw_reorder(dout.view, (const int[]){0, 2, 1, 3});
    const int vector = (int)tw_min(tw_access_vector(&out, 3), tw_access_vector(&dout, 3));
    int lanes = 1; /* each reads about two vectors */
    while (lanes < MOST_LANES && 2 * lanes * vector < attention->v_head_dim) lanes *= 2;

    tw_prelude prelude;
    open_small(attention, "attention_delta", "attention_delta.c", room, program, &prelude);
    tw_bind_constant(&prelude, "VECTOR", vector);
    tw_bind_constant(&prelude, "LANES", lanes);
    tw_bind_constant(&prelude, "CHANNELS", attention->v_head_dim);
    tw_bind_constant(&prelude, "HAS_DROPOUT", attention->dropout > 0);
    bind_merged(&prelude, "OUT", out);
    bind_merged(&prelude, "DOUT", dout);
    bind_merged(&prelude, "LSE", tw_attention_access(attention, TW_ATTENTION_LSE));
    tw_attention_bind_view(&prelude, attention, TW_ATTENTION_SEED, "SEED");
    tw_term queries = tw_term_mul(arena, tw_term_mul(arena, attention->batch, heads), attention->q_length);
    tw_term blocks = tw_term_ceil_div(arena, queries, tw_term_constant(arena, THREADS / lanes));
    tw_bind_constant(&prelude, "RELAYS", it->instance->relays);
    if (it->instance->relays) {
        tw_bind_pointer(&prelude, "counters", room->counters);
        tw_bind_slot(&prelude, "counts", TW_SLOT_I64, room->counts);
        blocks = tw_term_max(arena, blocks, tw_term_constant(arena, 1));
    }
    TW_TRY(tw_prelude_close(&prelude, blocks));
    if (room->statistics.units.view) TW_TRY(lower_units(attention, room, program));
    return tw_attention_has(attention, TW_ATTENTION_DSINKS) ? lower_sinks(attention, room, program) : TW_OK;
}

/* ---- The gradients ---- */

enum { OWNED, OWNED_2, STREAMED, STREAMED_2, GRADIENT, GRADIENT_2, TENSORS };

static const tw_geometry *tensor_of(const tw_attention_launch *it, const workspace *room, int tensor) {
    static const tw_attention_role roles[2][TENSORS] = {
        {TW_ATTENTION_Q, TW_ATTENTION_DOUT, TW_ATTENTION_K, TW_ATTENTION_V, TW_ATTENTION_DQ, TW_ATTENTION_DQ},
        {TW_ATTENTION_K, TW_ATTENTION_V, TW_ATTENTION_Q, TW_ATTENTION_DOUT},
    };
    const tw_access access = !it->of_keys || tensor < GRADIENT
                                 ? tw_attention_access(it->attention, roles[it->of_keys][tensor])
                             : tensor == GRADIENT ? room->dk
                                                  : room->dv;
    return tw_heads_geometry(it->attention->task->arena, access, 1);
}

const char *tw_attention_refuse_relay(const tw_attention_launch *it) {
    static const tw_attention_role roles[] = {TW_ATTENTION_Q,  TW_ATTENTION_K,  TW_ATTENTION_V, TW_ATTENTION_DOUT,
                                              TW_ATTENTION_DQ, TW_ATTENTION_DK, TW_ATTENTION_DV};
    const tw_attention *attention = it->attention;
    const tw_kernel_tile block = {.rows = TW_RELAY_BLOCK, .columns = TW_RELAY_BLOCK};
    if (attention->head_dim > tw_tile_channels(it, false)) return "its heads are wider than a parcel";
    if (tw_attention_has(attention, TW_ATTENTION_DMASK)) return "it does not write dmask";
    const int64_t tiles = tw_term_planned(tw_attention_tiles(it, false, it->step));
    const double slots = (double)tiles * (double)tw_term_planned(attention->batch) * (double)attention->heads;
    if (slots > FEW_SLOTS && tiles * it->step > 4 * tw_term_planned(attention->q_length))
        return "its sequences are so short that its workspace would be mostly padding";
    for (int i = 0; i < TW_COUNT(roles); i++) {
        const tw_access access = tw_attention_access(attention, roles[i]);
        if (tw_access_vector(&access, 3) < RUN ||
            (roles[i] <= TW_ATTENTION_DOUT &&
             !tw_loads_by_tma(it->target, block, tw_heads_geometry(attention->task->arena, access, 1))))
            return "TMA must load its tensors, whose channels must lie in aligned runs of 16 bytes";
    }
    return NULL;
}

/* The blocks are parts of DS and of the keys, which lie side by side in those tiles' slabs. */
static void declare_relay(const tw_attention_launch *it, tw_builder *builder) {
    const tw_dtype dtype = it->attention->dtype;
    const int block = TW_RELAY_BLOCK;
    tw_add_ring(builder,
                (tw_kernel_ring){"TICKETS", it->cleans ? "LOAD MATH+RELAY+CLEAN" : "LOAD MATH+RELAY", .stages = 1});
    tw_add_ring(builder, (tw_kernel_ring){"SCORES", "MATH MATH", .stages = 1});
    tw_add_ring(builder, (tw_kernel_ring){"PARCELS", "MATH RELAY", .stages = 2});
    tw_add_tile(builder, (tw_kernel_tile){"TICKET", .ring = "TICKETS", 1, 4, .dtype = TW_I32}, NULL);
    tw_add_tile(builder, (tw_kernel_tile){"PARCEL", .ring = "PARCELS", block, block, TW_F32, .count = 2}, NULL);
    tw_add_tile(builder, (tw_kernel_tile){"DS", .ring = "SCORES", block, it->step, dtype, .count = 2}, NULL);
    tw_add_tile(builder, (tw_kernel_tile){"DS_BLOCK", .ring = "SCORES", block, block, dtype, .reuses = "DS"}, NULL);
    tw_add_tile(builder, (tw_kernel_tile){"K_BLOCK", .ring = "TILES", block, block, dtype, .reuses = "OWNED"}, NULL);
    tw_add_sums(builder, (tw_kernel_sums){"DQ", "MATH", block, .columns = block});
    tw_add_product(builder, (tw_kernel_product){"SHARE", "DQ", "DS_BLOCK^T", "K_BLOCK^T"});
}

static void declare(tw_attention_launch *it, const workspace *room, tw_builder *builder) {
    const tw_attention *attention = it->attention;
    const int rows = tw_copy_rows(it->instance), copies = it->instance->copies;
    const int channels[] = {tw_tile_channels(it, false), tw_tile_channels(it, true)};
    const bool packs_queries = tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_Q);
    const bool packs_keys = tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_K);
    const bool is_ragged =
        it->of_keys ? packs_queries : packs_keys || tw_attention_has(attention, TW_ATTENTION_KV_LENGTHS);
    const bool is_clipped = it->of_keys ? packs_keys : packs_queries;
    const tw_kernel_tile tiles[TENSORS] = {
        {"OWNED", .ring = "TILES", rows, channels[0], .count = copies},
        {"OWNED_2", .ring = "TILES", rows, channels[1], .count = copies},
        {"STREAMED", .ring = "STEPS", it->step, channels[0], .is_clipped = is_ragged},
        {"STREAMED_2", .ring = "STEPS", it->step, channels[1], .reuses = it->instance->is_lean ? "STREAMED" : NULL,
         .is_clipped = is_ragged},
        {"GRADIENT", .sums = "G", .is_clipped = is_clipped, .is_direct = it->is_direct},
        {"GRADIENT_2", .sums = "G_2", .is_clipped = is_clipped, .is_direct = it->is_direct},
    };
    const bool is_absent[TENSORS] = {
        [OWNED_2] = !it->makes_gradient,
        [GRADIENT] = !it->makes_gradient || it->instance->relays, /* which lends them buffers */
        [GRADIENT_2] = !it->makes_gradient_2 || it->instance->relays,
    };
    const tw_geometry *tensors[TENSORS];
    bool gathers = false;
    it->cleans = false;
    for (int i = 0; i < TENSORS; i++) {
        tensors[i] = tensor_of(it, room, i);
        if (i >= GRADIENT) continue;
        const bool by_tma = tw_loads_by_tma(it->target, tiles[i], tensors[i]);
        gathers |= !by_tma, it->cleans |= by_tma && is_ragged && i >= STREAMED;
    }
    tw_attention_add_crews(builder, it, gathers);
    tw_add_ring(builder, (tw_kernel_ring){"TILES", "LOAD MATH", .stages = it->owned_stages})->is_untouched =
        tw_is_async(it->instance);
    tw_add_ring(builder, (tw_kernel_ring){"STEPS", .route = it->cleans ? "LOAD CLEAN MATH" : "LOAD MATH"})
        ->is_untouched = tw_is_async(it->instance) && !it->cleans &&
                         (!it->of_keys || it->instance->relays); /* which fences its reads itself */

    tw_add_sums(builder, (tw_kernel_sums){"S", "MATH", rows, .columns = it->step});
    tw_add_sums(builder, (tw_kernel_sums){"DP", "MATH", rows, .columns = it->step});
    tw_add_sums(builder, (tw_kernel_sums){"G", "MATH", rows, .columns = channels[0]})->is_unused = !it->makes_gradient;
    tw_add_sums(builder, (tw_kernel_sums){"G_2", "MATH", rows, .columns = channels[1]})->is_unused =
        !it->makes_gradient_2;
    for (int i = 0; i < TENSORS; i++) tw_add_tile(builder, tiles[i], tensors[i])->is_absent = is_absent[i];
    tw_geometry *statistics = TW_NEW(attention->task->arena, tw_geometry, 1);
    if (statistics) tw_geometry_of(attention->task->arena, &room->statistics.words, 2, 1, statistics);
    if (statistics) statistics->is_unused_if_empty = true;
    const tw_kernel_tile streamed_statistics = {"STREAMED_STATISTICS", .ring = "STEPS", it->step, STATISTICS_WORDS};
    tw_add_tile(builder, streamed_statistics, statistics)->is_absent = !it->of_keys;
    tw_add_product(builder, (tw_kernel_product){"SCORE", "S", "OWNED", "STREAMED"});
    tw_add_product(builder, (tw_kernel_product){"PULL", "DP", "OWNED_2", "STREAMED_2"});
    tw_add_product(builder, (tw_kernel_product){"MIX", "G", "DP", "STREAMED^T"});
    tw_add_product(builder, (tw_kernel_product){"MIX_2", "G_2", "S", "STREAMED_2^T"});
    if (it->instance->relays) declare_relay(it, builder);
}

void tw_attention_declare_gradient(tw_attention_launch *it, tw_builder *builder) {
    const workspace room = reserve(it, &(tw_program){it->attention->task->arena, .target = it->target});
    declare(it, &room, builder);
}

static tw_term bind(tw_prelude *prelude, const tw_attention_launch *it, int rows, const workspace *room) {
    const tw_geometry *const results[] = {tensor_of(it, room, GRADIENT), tensor_of(it, room, GRADIENT_2)};
    if (it->instance->relays) {
        tw_bind_constant(prelude, "RELAY_ROWS", it->step);
        tw_bind_pointer(prelude, "counters", room->counters);
        tw_bind_pointer(prelude, "partials", room->partials);
        tw_bind_slot(prelude, "slots", TW_SLOT_I32, tw_attention_tiles(it, false, it->step));
    }
    return tw_attention_bind(prelude, it, rows, results, &room->statistics);
}

static tw_status lower_gradient(tw_attention_launch *it, const workspace *room, tw_program *program) {
    tw_builder *builder = tw_new_builder(program, TW_ATTENTION_MOST_ENTRIES);
    if (!builder) return program->arena->status;
    declare(it, room, builder);
    tw_kernel_spec kernel = {"attention_backward", "attention_backward.c", .overlaps_predecessor = true};
    if (it->instance->relays) kernel.name = "attention_relay", kernel.file = "attention_relay.c";
    tw_prelude prelude;
    TW_TRY(tw_build(builder, kernel, &prelude));
    tw_term items = bind(&prelude, it, tw_owned_rows(it->instance), room);
    tw_bind_constant(&prelude, "IS_LEAN", it->instance->is_lean);
    tw_bind_constant(&prelude, "MAKES_GRADIENT", it->makes_gradient);
    tw_bind_constant(&prelude, "MAKES_GRADIENT_2", it->makes_gradient_2);
    tw_attention_bind_view(&prelude, it->attention, TW_ATTENTION_DMASK, "DMASK");
    return tw_prelude_close(&prelude,
                            tw_term_min(program->arena, items, tw_term_argument(program->arena, it->target->sms)));
}

/* ---- After the relay ---- */

static tw_status lower_dq(tw_attention_launch it, const workspace *room, tw_program *program) {
    const int threads = it.step / TW_ATTENTION_WAVE_ROWS * it.target->wave_size;
    tw_prelude prelude;
    tw_prelude_open(
        &prelude, program,
        &(tw_kernel_spec){"attention_dq", "attention_dq.c", .threads = threads, .overlaps_predecessor = true});
    it.of_keys = false;
    return tw_prelude_close(&prelude, bind(&prelude, &it, it.step, room));
}

/* Returns the keys of all key heads. */
static tw_term bind_shares(tw_prelude *prelude, const tw_attention_launch *it, const char *parts_name, tw_access parts,
                           const char *name, tw_attention_role role) {
    const tw_attention *attention = it->attention;
    tw_access whole = tw_attention_access(attention, role);
    const tw_term digits[] = {tw_term_argument(prelude->arena, attention->kv_heads),
                              tw_term_argument(prelude->arena, it->shares)};
    parts.view = tw_merge(tw_reorder(tw_unmerge(parts.view, 2, 2, digits), (const int[]){3, 0, 1, 2, 4}), 1, 3);
    whole.view = tw_merge(whole.view, 0, 3);
    tw_bind_view(prelude, parts_name, &parts);
    tw_bind_view(prelude, name, &whole);
    return tw_extent(whole.view, 0);
}

static tw_status lower_shares(const tw_attention_launch *it, const workspace *room, tw_program *program) {
    tw_arena *arena = program->arena;
    const tw_access dk = tw_attention_access(it->attention, TW_ATTENTION_DK),
                    dv = tw_attention_access(it->attention, TW_ATTENTION_DV);
    const int64_t run = tw_min(tw_min(tw_access_vector(&dk, 3), tw_access_vector(&dv, 3)), 4);
    const int64_t runs = tw_max(it->attention->head_dim, it->attention->v_head_dim) / run;
    tw_prelude prelude;
    tw_prelude_open(
        &prelude, program,
        &(tw_kernel_spec){"attention_shares", "attention_shares.c", .threads = THREADS, .overlaps_predecessor = true});
    tw_bind_constant(&prelude, "RUN", run);
    tw_bind_constant(&prelude, "RUNS", runs);
    tw_bind_slot(&prelude, "shares", TW_SLOT_I32, tw_term_argument(arena, it->shares));
    bind_shares(&prelude, it, "K_SHARES", room->dk, "DK", TW_ATTENTION_DK);
    tw_term keys = bind_shares(&prelude, it, "V_SHARES", room->dv, "DV", TW_ATTENTION_DV);
    tw_term threads = tw_term_mul(arena, keys, tw_term_constant(arena, runs));
    return tw_prelude_close(&prelude, tw_term_ceil_div(arena, threads, tw_term_constant(arena, THREADS)));
}

tw_status tw_attention_lower_gradients(tw_attention_launch *launches, int count, tw_program *program) {
    const workspace room = reserve(launches, program);
    TW_TRY(lower_statistics(launches, &room, program));
    for (int i = 0; i < count; i++) TW_TRY(lower_gradient(&launches[i], &room, program));
    if (launches->instance->relays) TW_TRY(lower_dq(*launches, &room, program));
    return launches->shares > 1 ? lower_shares(launches, &room, program) : TW_OK;
}
