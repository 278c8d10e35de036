/* The launches of kernels/attention.c and attention_merge.c. */
#include "core/dtype.h"
#include "core/integer.h"
#include "ops/attention/gpu.h"

enum { MERGE_THREADS = 128, MERGE_VECTOR = 4, FEWEST_STRIP_ROWS = 8 };

/* ---- Keys and values ---- */

typedef struct stream {
    const tw_geometry *geometry;
    tw_kernel_tile tile;
    bool by_tma;
} stream;

/* TMA loads pages in strips, from a view of the whole pool. That needs their tokens evenly spaced, so that a page past
 * the last is out of its bounds. */
static stream stream_of(const tw_attention_launch *it, tw_attention_role role, tw_kernel_tile tile) {
    const tw_attention *attention = it->attention;
    tw_arena *arena = attention->task->arena;
    tile.rows = it->step;
    tile.columns = tw_padded_channels(role == TW_ATTENTION_K ? attention->head_dim : attention->v_head_dim);
    if (attention->page_size) {
        tw_access pool = tw_attention_access(attention, role);
        tw_geometry *geometry = TW_NEW(arena, tw_geometry, 1);
        tw_kernel_tile in_strips = tile;
        in_strips.strip_rows = (int)tw_power_of_two_factor(it->step, attention->page_size);
        pool.view = tw_reorder(pool.view, (const int[]){2, 0, 1, 3});
        if (arena->status != TW_OK) return (stream){.tile = tile};
        tw_geometry_of(arena, &pool, 1, 2, geometry);
        if (in_strips.strip_rows >= FEWEST_STRIP_ROWS && geometry->is_flat[TW_ROW] &&
            tw_loads_by_tma(it->target, in_strips, geometry))
            return (stream){geometry, in_strips, true};
    }
    const tw_geometry *geometry = tw_heads_geometry(arena, tw_attention_tokens(attention, role), 1);
    return (stream){geometry, tile, tw_loads_by_tma(it->target, tile, geometry)};
}

/* An fp8 cache, as it is stored. */
static stream codes_of(const tw_attention_launch *it, tw_attention_role role, tw_kernel_tile tile) {
    const tw_tensor *cache = &it->attention->tensors[role];
    tile.dtype = cache->dtype;
    return tw_dtype_is_fp8(cache->dtype) && cache->strides[3] == 1 && tw_is_async(it->instance)
               ? stream_of(it, role, tile)
               : (stream){0};
}

static void declare(tw_attention_launch *it, const tw_geometry *out, tw_builder *builder) {
    const tw_attention *attention = it->attention;
    tw_arena *arena = attention->task->arena;
    const int rows = tw_copy_rows(it->instance);
    const bool is_packed = tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_Q);
    const bool is_ragged = tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_K) ||
                           tw_attention_has(attention, TW_ATTENTION_KV_LENGTHS) || attention->page_size;
    const stream k = stream_of(it, TW_ATTENTION_K, (tw_kernel_tile){"K", .ring = "KEYS", .dtype = attention->dtype});
    const stream v =
        stream_of(it, TW_ATTENTION_V,
                  (tw_kernel_tile){"V", .ring = "VALUES", .dtype = attention->dtype, .is_clipped = is_ragged});
    const stream k_codes = codes_of(it, TW_ATTENTION_K, (tw_kernel_tile){"K_LOADED", .ring = "KEYS"});
    const stream v_codes = codes_of(it, TW_ATTENTION_V, (tw_kernel_tile){"V_LOADED", .ring = "VALUES"});
    const tw_geometry *q = tw_heads_geometry(arena, tw_attention_access(attention, TW_ATTENTION_Q), tw_pack_of(it));
    const tw_kernel_tile queries = {"Q", .ring = "QUERIES", rows, k.tile.columns, .count = it->instance->copies};
    const bool widens = it->widens = k_codes.by_tma && v_codes.by_tma && tw_loads_by_tma(it->target, queries, q);
    const bool cleans = it->cleans = widens || (is_ragged && v.by_tma);
    tw_attention_add_crews(builder, it, !k.by_tma || !v.by_tma || !tw_loads_by_tma(it->target, queries, q));
    tw_add_ring(builder, (tw_kernel_ring){"QUERIES", "LOAD MATH", .stages = it->owned_stages})->is_untouched =
        tw_is_async(it->instance);
    tw_add_ring(builder, (tw_kernel_ring){"KEYS", .route = widens ? "LOAD CLEAN MATH" : "LOAD MATH"})->is_untouched =
        tw_is_async(it->instance) && !widens;
    tw_add_ring(builder, (tw_kernel_ring){"VALUES", .route = cleans ? "LOAD CLEAN MATH" : "LOAD MATH"})->is_untouched =
        tw_is_async(it->instance) && !cleans;

    tw_add_sums(builder, (tw_kernel_sums){"S", "MATH", rows, it->step, .joins_rows = true});
    tw_add_sums(builder, (tw_kernel_sums){"O", "MATH", rows, .columns = v.tile.columns});
    const bool is_read_once =
        it->instance->packs && tw_term_planned(tw_attention_tiles(it, false, tw_owned_rows(it->instance))) == 1;
    tw_add_tile(builder, queries, q);
    for (int i = 0; i < 2; i++) {
        const stream wide = i ? v : k, loaded = !widens ? wide : i ? v_codes : k_codes;
        const tw_kernel_tile scratch = {wide.tile.name, .ring = wide.tile.ring, it->step, wide.tile.columns,
                                        attention->dtype};
        tw_add_tile(builder, loaded.tile, loaded.geometry)->spec.evicts_first = is_read_once;
        if (widens) tw_add_tile(builder, scratch, NULL);
    }
    tw_add_tile(builder, (tw_kernel_tile){"OUT", .sums = "O", .is_clipped = is_packed, .is_direct = it->is_direct},
                out);
    tw_add_product(builder, (tw_kernel_product){"SCORE", "S", "Q", "K"});
    tw_add_product(builder, (tw_kernel_product){"MIX", "O", "S", "V^T"});
}

void tw_attention_declare_forward(tw_attention_launch *it, tw_builder *builder) {
    const tw_access out = tw_attention_access(it->attention, TW_ATTENTION_OUT);
    declare(it, tw_heads_geometry(it->attention->task->arena, out, tw_pack_of(it)), builder);
}

/* `out` is (batch, token, head, channel), with a part before those if there are several; `lse` always has one. */
static tw_status lower_attention(tw_attention_launch *it, tw_access out, const tw_access *lse, tw_program *program) {
    const tw_attention *attention = it->attention;
    tw_builder *builder = tw_new_builder(program, TW_ATTENTION_MOST_ENTRIES);
    if (!builder) return program->arena->status;
    const tw_geometry *result = tw_heads_geometry(program->arena, out, tw_pack_of(it));
    declare(it, result, builder);
    tw_prelude prelude;
    TW_TRY(tw_build(builder, (tw_kernel_spec){"attention", "attention.c", .overlaps_predecessor = true}, &prelude));
    tw_term items =
        tw_attention_bind(&prelude, it, tw_owned_rows(it->instance), (const tw_geometry *[]){result, result}, NULL);
    tw_bind_constant(&prelude, "HAS_LSE", it->parts > 1 || tw_attention_has(attention, TW_ATTENTION_LSE));
    tw_bind_constant(&prelude, "WIDENS", it->widens);
    tw_bind_view(&prelude, "LSE", lse);
    tw_attention_bind_view(&prelude, attention, TW_ATTENTION_PAGE_TABLE, "PAGE_TABLE");
    tw_bind_constant(&prelude, "PAGE_SIZE", tw_max(attention->page_size, 1));
    tw_bind_slot(&prelude, "pages", TW_SLOT_I64,
                 tw_term_argument(program->arena, attention->tensors[TW_ATTENTION_K].extents[0]));
    return tw_prelude_close(&prelude,
                            tw_term_min(program->arena, items, tw_term_argument(program->arena, it->target->sms)));
}

/* ---- Split keys ---- */

/* (..., batch, head, token) as (..., query). */
static tw_access by_query(tw_access lse, int first) {
    int order[] = {0, 1, 2, 3};
    order[first + 1] = first + 2, order[first + 2] = first + 1;
    lse.view = tw_merge(tw_reorder(lse.view, order), first, 3);
    return lse;
}

static tw_status lower_merge(const tw_attention_launch *it, tw_access parts, tw_access part_lses, tw_program *program) {
    const tw_attention *attention = it->attention;
    tw_arena *arena = program->arena;
    tw_access out = tw_attention_access(attention, TW_ATTENTION_OUT),
              lse = tw_attention_access(attention, TW_ATTENTION_LSE);
    out.view = tw_merge(out.view, 0, 3);
    parts.view = tw_merge(parts.view, 1, 3);
    part_lses = by_query(part_lses, 1);
    if (tw_attention_has(attention, TW_ATTENTION_LSE)) lse = by_query(lse, 0);
    const int vector = (int)tw_min(tw_access_vector(&out, 1), MERGE_VECTOR);
    const int64_t vectors = tw_max(tw_ceil_div(attention->v_head_dim, vector), 1);
    tw_prelude prelude;
    tw_prelude_open(&prelude, program,
                    &(tw_kernel_spec){"attention_merge", "attention_merge.c", .threads = MERGE_THREADS,
                                      .overlaps_predecessor = true});
    tw_bind_constant(&prelude, "VECTOR", vector);
    tw_bind_constant(&prelude, "VECTORS", vectors);
    tw_bind_constant(&prelude, "HAS_LSE", tw_attention_has(attention, TW_ATTENTION_LSE));
    tw_bind_slot(&prelude, "parts", TW_SLOT_I32, tw_term_argument(arena, it->parts));
    tw_bind_view(&prelude, "PARTS", &parts);
    tw_bind_view(&prelude, "PART_LSES", &part_lses);
    tw_bind_view(&prelude, "OUT", &out);
    tw_bind_view(&prelude, "LSE", &lse);
    tw_term threads = tw_term_mul(arena, tw_extent(out.view, 0), tw_term_constant(arena, vectors));
    return tw_prelude_close(&prelude, tw_term_ceil_div(arena, threads, tw_term_constant(arena, MERGE_THREADS)));
}

tw_status tw_attention_lower_forward(tw_attention_launch *it, tw_program *program) {
    const tw_attention *attention = it->attention;
    tw_arena *arena = program->arena;
    tw_term parts = tw_term_argument(arena, it->parts), heads = tw_term_argument(arena, attention->heads);
    if (it->parts == 1) {
        tw_access lse = tw_attention_access(attention, TW_ATTENTION_LSE);
        lse.view = tw_insert(lse.view, 0, parts);
        return lower_attention(it, tw_attention_access(attention, TW_ATTENTION_OUT), &lse, program);
    }
    tw_term channels = tw_term_constant(arena, attention->v_head_dim);
    const tw_access outs = tw_attention_workspace(
        program, TW_F32, 5, (tw_term[]){parts, attention->batch, attention->q_length, heads, channels});
    const tw_access lses =
        tw_attention_workspace(program, TW_F32, 4, (tw_term[]){parts, attention->batch, heads, attention->q_length});
    TW_TRY(lower_attention(it, outs, &lses, program));
    return lower_merge(it, outs, lses, program);
}
