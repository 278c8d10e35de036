/* The launches of kernels/attention_delta.c, attention_sinks.c and attention_backward.c. */
#include "core/integer.h"
#include "ops/attention/gpu.h"

enum { THREADS = 256, STATISTICS_WORDS = 4, MOST_LANES = 32 };

/* ---- Each query's statistics: (batch, head, token, word) ---- */

static void bind_merged(tw_prelude *prelude, const char *name, tw_access access) {
    access.view = tw_merge(access.view, 0, 2);
    tw_bind_view(prelude, name, &access);
}

static void open_small(const tw_attention *attention, const char *name, const char *file, tw_access statistics,
                       tw_program *program, tw_prelude *prelude) {
    tw_prelude_open(prelude, program, &(tw_kernel_spec){name, file, .threads = THREADS, .overlaps_predecessor = true});
    tw_bind_constant(prelude, "MODIFIES", tw_attention_modifies(attention));
    tw_bind_slot(prelude, "heads", TW_SLOT_I32, tw_term_argument(program->arena, attention->heads));
    tw_bind_slot(prelude, "q_length", TW_SLOT_I32, attention->q_length);
    tw_bind_slot(prelude, "sequences", TW_SLOT_I32, attention->sequences);
    tw_attention_bind_view(prelude, attention, TW_ATTENTION_CU_SEQLENS_Q, "CU_SEQLENS_Q");
    bind_merged(prelude, "STATISTICS", statistics);
}

static tw_status lower_sinks(const tw_attention *attention, tw_access statistics, tw_program *program) {
    tw_prelude prelude;
    open_small(attention, "attention_sinks", "attention_sinks.c", statistics, program, &prelude);
    tw_bind_constant(&prelude, "TW_OWN_SHARED", tw_reserve_shared(&prelude, THREADS, 16));
    tw_bind_slot(&prelude, "batch", TW_SLOT_I32, attention->batch);
    tw_attention_bind_view(&prelude, attention, TW_ATTENTION_SINKS, "SINKS");
    tw_attention_bind_view(&prelude, attention, TW_ATTENTION_DSINKS, "DSINKS");
    return tw_prelude_close(&prelude, tw_term_argument(program->arena, attention->heads));
}

tw_status tw_attention_lower_statistics(const tw_attention *attention, tw_program *program, tw_access *statistics) {
    tw_arena *arena = program->arena;
    tw_term heads = tw_term_argument(arena, attention->heads), words = tw_term_constant(arena, STATISTICS_WORDS);
    *statistics = tw_attention_workspace(program, 4, (tw_term[]){attention->batch, heads, attention->q_length, words});
    tw_access out = tw_attention_access(attention, TW_ATTENTION_OUT),
              dout = tw_attention_access(attention, TW_ATTENTION_DOUT);
    out.view = tw_reorder(out.view, (const int[]){0, 2, 1, 3});
    dout.view = tw_reorder(dout.view, (const int[]){0, 2, 1, 3});
    const int vector = (int)tw_min(tw_access_vector(&out, 3), tw_access_vector(&dout, 3));
    int lanes = 1; /* each reads about two vectors */
    while (lanes < MOST_LANES && 2 * lanes * vector < attention->v_head_dim) lanes *= 2;

    tw_prelude prelude;
    open_small(attention, "attention_delta", "attention_delta.c", *statistics, program, &prelude);
    tw_bind_constant(&prelude, "VECTOR", vector);
    tw_bind_constant(&prelude, "LANES", lanes);
    tw_bind_constant(&prelude, "CHANNELS", attention->v_head_dim);
    tw_bind_constant(&prelude, "HAS_DROPOUT", attention->dropout > 0);
    bind_merged(&prelude, "OUT", out);
    bind_merged(&prelude, "DOUT", dout);
    bind_merged(&prelude, "LSE", tw_attention_access(attention, TW_ATTENTION_LSE));
    tw_attention_bind_view(&prelude, attention, TW_ATTENTION_SEED, "SEED");
    tw_term queries = tw_term_mul(arena, tw_term_mul(arena, attention->batch, heads), attention->q_length);
    TW_TRY(tw_prelude_close(&prelude, tw_term_ceil_div(arena, queries, tw_term_constant(arena, THREADS / lanes))));
    return tw_attention_has(attention, TW_ATTENTION_DSINKS) ? lower_sinks(attention, *statistics, program) : TW_OK;
}

/* ---- The gradients ---- */

enum { OWNED, OWNED_2, STREAMED, STREAMED_2, GRADIENT, GRADIENT_2, TENSORS };

static void declare(const tw_attention_launch *it, const tw_geometry *statistics, tw_builder *builder) {
    static const tw_attention_role roles[2][TENSORS] = {
        {TW_ATTENTION_Q, TW_ATTENTION_DOUT, TW_ATTENTION_K, TW_ATTENTION_V, TW_ATTENTION_DQ, TW_ATTENTION_DQ},
        {TW_ATTENTION_K, TW_ATTENTION_V, TW_ATTENTION_Q, TW_ATTENTION_DOUT, TW_ATTENTION_DK, TW_ATTENTION_DV},
    };
    const tw_attention *attention = it->attention;
    const int rows = tw_copy_rows(it->instance), copies = it->instance->copies;
    const int channels[] = {tw_padded_channels(attention->head_dim), tw_padded_channels(attention->v_head_dim)};
    const bool packs_queries = tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_Q);
    const bool packs_keys = tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_K);
    const bool is_ragged =
        it->of_keys ? packs_queries : packs_keys || tw_attention_has(attention, TW_ATTENTION_KV_LENGTHS);
    const tw_geometry *tensors[TENSORS];
    bool gathers = false, cleans = false;
    for (int i = 0; i < TENSORS; i++) {
        tensors[i] =
            tw_heads_geometry(attention->task->arena, tw_attention_access(attention, roles[it->of_keys][i]), 1);
        if (i >= GRADIENT) continue;
        const bool by_tma = tw_tma_loads(it, tensors[i], i < STREAMED ? rows : it->step, channels[i % 2]);
        gathers |= !by_tma, cleans |= by_tma && is_ragged && i >= STREAMED;
    }
    tw_attention_add_crews(builder, it, gathers, cleans);
    tw_add_ring(builder, (tw_kernel_ring){"TILES", "LOAD MATH", .stages = 1})->is_untouched = it->instance->for_wgmma;
    tw_add_ring(builder, (tw_kernel_ring){"STEPS", .route = cleans ? "LOAD CLEAN MATH" : "LOAD MATH"})->is_untouched =
        it->instance->for_wgmma && !cleans && !it->of_keys;

    tw_add_sums(builder, (tw_kernel_sums){"S", "MATH", rows, .columns = it->step});
    tw_add_sums(builder, (tw_kernel_sums){"DP", "MATH", rows, .columns = it->step});
    tw_add_sums(builder, (tw_kernel_sums){"G", "MATH", rows, .columns = channels[0]});
    tw_add_sums(builder, (tw_kernel_sums){"G_2", "MATH", rows, .columns = channels[1]});
    const bool is_clipped = it->of_keys ? packs_keys : packs_queries;
    const tw_kernel_tile tiles[TENSORS] = {
        {"OWNED", .ring = "TILES", rows, channels[0], .count = copies},
        {"OWNED_2", .ring = "TILES", rows, channels[1], .count = copies},
        {"STREAMED", .ring = "STEPS", it->step, channels[0], .is_clipped = is_ragged},
        {"STREAMED_2", .ring = "STEPS", it->step, channels[1], .is_clipped = is_ragged},
        {"GRADIENT", .sums = "G", .is_clipped = is_clipped, .is_direct = it->is_direct},
        {"GRADIENT_2", .sums = "G_2", .is_clipped = is_clipped, .is_direct = it->is_direct},
    };
    for (int i = 0; i < TENSORS; i++)
        tw_add_tile(builder, tiles[i], tensors[i])->is_absent =
            i == GRADIENT_2 ? !it->makes_gradient_2 : (i == GRADIENT || i == OWNED_2) && !it->makes_gradient;
    const tw_kernel_tile streamed_statistics = {"STREAMED_STATISTICS", .ring = "STEPS", it->step, STATISTICS_WORDS};
    tw_add_tile(builder, streamed_statistics, statistics)->is_absent = !it->of_keys;
    tw_add_product(builder, (tw_kernel_product){"SCORE", "S", "OWNED", "STREAMED"});
    tw_add_product(builder, (tw_kernel_product){"PULL", "DP", "OWNED_2", "STREAMED_2"});
    tw_add_product(builder, (tw_kernel_product){"MIX", "G", "DP", "STREAMED^T"});
    tw_add_product(builder, (tw_kernel_product){"MIX_2", "G_2", "S", "STREAMED_2^T"});
}

tw_status tw_attention_lower_gradient(const tw_attention_launch *it, tw_access statistics, tw_program *program) {
    tw_builder *builder = tw_new_builder(program, TW_ATTENTION_MOST_ENTRIES);
    if (!builder) return program->arena->status;
    tw_geometry geometry;
    tw_geometry_of(program->arena, &statistics, 2, 1, &geometry);
    declare(it, &geometry, builder);
    tw_prelude prelude;
    tw_term blocks;
    TW_TRY(tw_attention_build(builder, it, "attention_backward", "attention_backward.c", &prelude, &blocks));
    tw_bind_constant(&prelude, "MAKES_GRADIENT", it->makes_gradient);
    tw_bind_constant(&prelude, "MAKES_GRADIENT_2", it->makes_gradient_2);
    bind_merged(&prelude, "STATISTICS", statistics);
    tw_attention_bind_view(&prelude, it->attention, TW_ATTENTION_DMASK, "DMASK");
    return tw_prelude_close(&prelude, blocks);
}
