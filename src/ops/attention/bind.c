/* An attention problem's tensors, crews and schedule, as its kernels see them. */
#include "core/integer.h"
#include "ops/attention/gpu.h"

bool tw_attention_modifies(const tw_attention *attention) {
    return attention->softcap != 0 || !((float)attention->scale > 0) ||
           tw_attention_has(attention, TW_ATTENTION_MASK) || tw_attention_has(attention, TW_ATTENTION_ALIBI_SLOPES) ||
           tw_attention_has(attention, TW_ATTENTION_K_SCALES);
}

/* ---- Views ---- */

tw_access tw_attention_nothing(tw_arena *arena) {
    tw_term zero = tw_term_constant(arena, 0);
    return (tw_access){tw_strided(arena, 1, &zero, &zero), TW_I32, {0, 0}, sizeof(int32_t)};
}

tw_access tw_attention_access(const tw_attention *attention, tw_attention_role role) {
    return tw_attention_has(attention, role) ? tw_task_access(attention->task, attention->buffers[role])
                                             : tw_attention_nothing(attention->task->arena);
}

void tw_attention_bind_view(tw_prelude *prelude, const tw_attention *attention, tw_attention_role role,
                            const char *name) {
    tw_access access = tw_attention_access(attention, role);
    tw_text flag = {.arena = prelude->arena};
    tw_print(&flag, "HAS_%s", name);
    tw_bind_constant(prelude, tw_text_string(&flag), tw_attention_has(attention, role));
    tw_bind_view(prelude, name, &access);
}

static const tw_view *through_table(const tw_attention *attention, const tw_view *pool) {
    tw_arena *arena = attention->task->arena;
    const tw_tensor *table = &attention->tensors[TW_ATTENTION_PAGE_TABLE];
    const tw_term extents[] = {attention->sequences,
                               tw_extent(tw_attention_access(attention, TW_ATTENTION_PAGE_TABLE).view, 1)};
    const tw_term steps[] = {tw_term_argument(arena, table->strides[0]), tw_term_argument(arena, table->strides[1])};
    const int64_t span =
        1 + tw_max(table->extents[0] - 1, 0) * table->strides[0] + tw_max(table->extents[1] - 1, 0) * table->strides[1];
    pool = tw_slice(pool, 1, tw_term_constant(arena, 0), tw_term_constant(arena, attention->page_size));
    pool = tw_lookup(pool, 0, tw_term_argument(arena, span), attention->buffers[TW_ATTENTION_PAGE_TABLE], table->dtype);
    return tw_merge(tw_embed(pool, 0, 2, extents, steps), 1, 2);
}

tw_access tw_attention_tokens(const tw_attention *attention, tw_attention_role role) {
    tw_access access = tw_attention_access(attention, role);
    if (attention->page_size && (role == TW_ATTENTION_K || role == TW_ATTENTION_V))
        access.view = through_table(attention, access.view);
    return access;
}

tw_access tw_attention_workspace(tw_program *program, tw_dtype dtype, int rank, const tw_term *extents) {
    int64_t largest[TW_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) largest[axis] = tw_term_planned(extents[axis]);
    const tw_tensor tensor = tw_tensor_packed(dtype, rank, largest);
    const tw_address address = tw_reserve_workspace(program, tw_dtype_bytes(dtype, tw_tensor_count(&tensor)));
    return (tw_access){tw_tensor_view(program->arena, &tensor, extents), dtype, address, TW_DEFAULT_ALIGNMENT};
}

const tw_geometry *tw_heads_geometry(tw_arena *arena, tw_access access, int64_t pack) {
    const int token = tw_rank(access.view) - 3;
    int order[TW_MAX_VIEW_RANK];
    for (int axis = 0; axis < TW_MAX_VIEW_RANK; axis++) order[axis] = axis + (axis == token) - (axis == token + 1);
    if (pack > 1) {
        const tw_term digits[] = {tw_term_argument(arena, tw_term_planned(tw_extent(access.view, token + 1)) / pack),
                                  tw_term_constant(arena, pack)};
        access.view = tw_unmerge(access.view, token + 1, 2, digits);
    }
    access.view = tw_reorder(access.view, order);
    tw_geometry *geometry = TW_NEW(arena, tw_geometry, 1);
    if (arena->status != TW_OK) return NULL;
    tw_geometry_of(arena, &access, token + 1, 1 + (pack > 1), geometry);
    geometry->is_unused_if_empty = true;
    return geometry;
}

/* ---- Crews and the schedule ---- */

enum { NO_TURNS, TO_MULTIPLY, TO_WEIGH }; /* kernels/attention/crews.h */

static int turns_of(const tw_attention_launch *it) {
    if (it->instance->for_tcgen05) return NO_TURNS;
    const bool is_narrow = tw_tile_channels(it, false) <= 64;
    if (it->attention->is_backward) return !is_narrow ? TO_MULTIPLY : it->instance->relays ? TO_WEIGH : NO_TURNS;
    return is_narrow && it->instance->copies <= 2 ? TO_WEIGH : TO_MULTIPLY;
}

void tw_attention_add_crews(tw_builder *builder, const tw_attention_launch *it, bool gathers) {
    const tw_attention_instance *instance = it->instance;
    const int waves = instance->copies * instance->waves;
    builder->takes_tensor_memory = instance->for_tcgen05;
    const int move = waves <= 4 || !tw_is_async(instance) ? 0
                     : gathers || it->widens              ? 56
                     : instance->relays                   ? 24
                                                          : tw_tma_registers(waves);
    const int math = move ? tw_math_registers(it->target, waves, TW_ATTENTION_MOVE_WAVES, move) : 0;
    tw_add_crew(builder, (tw_kernel_crew){"MOVE", TW_ATTENTION_MOVE_WAVES, .registers = move})->keeps_registers = true;
    const int loaders = instance->relays || it->widens ? 1
                        : it->cleans                   ? TW_ATTENTION_MOVE_WAVES / 2
                                                       : TW_ATTENTION_MOVE_WAVES;
    tw_add_crew(builder, (tw_kernel_crew){"LOAD", loaders, .within = "MOVE"});
    if (it->cleans)
        tw_add_crew(builder, (tw_kernel_crew){"CLEAN", it->widens ? TW_ATTENTION_MOVE_WAVES - 1 : 1, .within = "MOVE"});
    if (instance->relays) tw_add_crew(builder, (tw_kernel_crew){"RELAY", 1, .copies = 2, .within = "MOVE"});
    tw_add_crew(builder, (tw_kernel_crew){"MATH", instance->waves, instance->copies, math,
                                          .takes_turns = turns_of(it) != NO_TURNS});
}

static void bind_integer(tw_prelude *prelude, const char *name, int64_t value) {
    tw_bind_slot(prelude, name, TW_SLOT_I32, tw_term_argument(prelude->arena, value));
}

static bool is_packed(const tw_attention *attention, bool of_keys) {
    return tw_attention_has(attention, of_keys ? TW_ATTENTION_CU_SEQLENS_K : TW_ATTENTION_CU_SEQLENS_Q);
}

tw_term tw_attention_tiles(const tw_attention_launch *it, bool of_keys, int rows) {
    const tw_attention *attention = it->attention;
    tw_arena *arena = attention->task->arena;
    tw_term all = of_keys ? attention->kv_length
                          : tw_term_mul(arena, attention->q_length, tw_term_constant(arena, tw_pack_of(it)));
    tw_term tiles = tw_term_ceil_div(arena, all, tw_term_constant(arena, rows));
    if (!is_packed(attention, of_keys)) return tiles;
    return tw_term_add(arena, tiles, tw_term_add(arena, attention->sequences, tw_term_constant(arena, 2)));
}

static tw_term bind_schedule(tw_prelude *prelude, const tw_attention_launch *it, int rows) {
    const tw_attention *attention = it->attention;
    tw_arena *arena = prelude->arena;
    const int64_t heads = tw_owned_heads(it);
    tw_term tiles = tw_attention_tiles(it, it->of_keys, rows), all_heads = tw_term_argument(arena, heads);
    if (!is_packed(attention, it->of_keys)) all_heads = tw_term_mul(arena, all_heads, attention->sequences);
    tw_term items = tw_term_mul(arena, tw_term_mul(arena, all_heads, tiles), tw_term_argument(arena, it->parts));
    tw_bind_slot(prelude, "items", TW_SLOT_I32, items);
    tw_bind_slot(prelude, "tiles", TW_SLOT_I32, tiles);
    tw_bind_slot(prelude, "all_heads", TW_SLOT_I32, all_heads);
    const tw_attention_sections sections = tw_attention_even_sections(it, tw_term_planned(all_heads));
    tw_term section = tw_term_argument(arena, sections.heads);
    tw_term before_last = tw_term_max(
        arena, tw_term_sub(arena, all_heads, tw_term_argument(arena, sections.last_heads)), tw_term_constant(arena, 0));
    tw_bind_slot(prelude, "section_heads", TW_SLOT_I32, section);
    tw_bind_slot(prelude, "last_section", TW_SLOT_I32,
                 tw_term_mul(arena, tw_term_div(arena, before_last, section), section));
    bind_integer(prelude, "owned_heads", heads);
    bind_integer(prelude, "share_heads", attention->heads / heads);
    bind_integer(prelude, "parts", it->parts);
    return items;
}

static void bind_settings(tw_prelude *prelude, const tw_attention *attention) {
    tw_bind_slot(prelude, "batch", TW_SLOT_I32, attention->batch);
    tw_bind_slot(prelude, "sequences", TW_SLOT_I32, attention->sequences);
    tw_bind_slot(prelude, "q_length", TW_SLOT_I32, attention->q_length);
    tw_bind_slot(prelude, "kv_length", TW_SLOT_I32, attention->kv_length);
    bind_integer(prelude, "heads", attention->heads);
    bind_integer(prelude, "kv_heads", attention->kv_heads);
    bind_integer(prelude, "group", attention->heads / attention->kv_heads);
    bind_integer(prelude, "left", attention->left);
    bind_integer(prelude, "right", attention->right);
    bind_integer(prelude, "dropout_threshold", (int32_t)tw_dropout_threshold(attention));
    tw_bind_real(prelude, "scale", attention->scale);
    tw_bind_real(prelude, "softcap", attention->softcap);
    tw_bind_real(prelude, "inverse_softcap", attention->softcap != 0 ? 1 / attention->softcap : 0);
    tw_bind_real(prelude, "kept_scale", 1 / (1 - attention->dropout));
    tw_bind_constant(prelude, "IS_TOP_LEFT", attention->is_top_left);
    tw_bind_constant(prelude, "HAS_LEFT", attention->left < TW_ATTENTION_FAR);
    tw_bind_constant(prelude, "HAS_RIGHT", attention->right < TW_ATTENTION_FAR);
    tw_bind_constant(prelude, "HAS_SOFTCAP", attention->softcap != 0);
    tw_bind_constant(prelude, "HAS_DROPOUT", attention->dropout > 0);
    tw_attention_bind_view(prelude, attention, TW_ATTENTION_MASK, "MASK");
    tw_attention_bind_view(prelude, attention, TW_ATTENTION_ALIBI_SLOPES, "ALIBI_SLOPES");
    tw_attention_bind_view(prelude, attention, TW_ATTENTION_SEED, "SEED");
    tw_attention_bind_view(prelude, attention, TW_ATTENTION_CU_SEQLENS_Q, "CU_SEQLENS_Q");
    tw_attention_bind_view(prelude, attention, TW_ATTENTION_CU_SEQLENS_K, "CU_SEQLENS_K");
    tw_attention_bind_view(prelude, attention, TW_ATTENTION_KV_LENGTHS, "KV_LENGTHS");
    tw_attention_bind_view(prelude, attention, TW_ATTENTION_SINKS, "SINKS");
    tw_attention_bind_view(prelude, attention, TW_ATTENTION_K_SCALES, "K_SCALES");
    tw_attention_bind_view(prelude, attention, TW_ATTENTION_V_SCALES, "V_SCALES");
}

static void bind_geometry(tw_prelude *prelude, const char *name, const tw_geometry *geometry) {
    if (!geometry) return; /* the arena has failed */
    tw_access access = geometry->access;
    access.view = tw_merge_modes(geometry);
    tw_bind_view(prelude, name, &access);
}

static void bind_exact(tw_prelude *prelude, const tw_attention *attention, const tw_geometry *const results[2]) {
    static const char *const names[] = {"EXACT_Q", "EXACT_K", "EXACT_V", "EXACT_DOUT"};
    const tw_attention_role roles[] = {TW_ATTENTION_Q, TW_ATTENTION_K, TW_ATTENTION_V,
                                       attention->is_backward ? TW_ATTENTION_DOUT : TW_ATTENTION_Q};
    for (int i = 0; i < TW_COUNT(names); i++)
        bind_geometry(prelude, names[i],
                      tw_heads_geometry(prelude->arena, tw_attention_tokens(attention, roles[i]), 1));
    bind_geometry(prelude, "EXACT_RESULT", results[0]);
    bind_geometry(prelude, "EXACT_RESULT_2", results[1]);
    tw_bind_constant(prelude, "MOST_CHANNELS", tw_padded_channels(tw_max(attention->head_dim, attention->v_head_dim)));
}

void tw_attention_bind_statistics(tw_prelude *prelude, const tw_attention *attention,
                                  const tw_attention_statistics *statistics) {
    tw_access words = statistics ? statistics->words : tw_attention_nothing(prelude->arena);
    if (statistics) words.view = tw_merge(words.view, 0, 2);
    tw_bind_constant(prelude, "MODIFIES", tw_attention_modifies(attention));
    tw_bind_constant(prelude, "HAS_UNITS", attention->dtype == TW_F16);
    tw_bind_view(prelude, "STATISTICS", &words);
    tw_bind_view(prelude, "UNITS", statistics && statistics->units.view ? &statistics->units : &words);
}

tw_term tw_attention_bind(tw_prelude *prelude, const tw_attention_launch *it, int rows,
                          const tw_geometry *const results[2], const tw_attention_statistics *statistics) {
    tw_bind_constant(prelude, "OF_KEYS", it->of_keys);
    tw_bind_constant(prelude, "ROWS", rows);
    tw_bind_constant(prelude, "STEP", it->step);
    tw_bind_constant(prelude, "REACH", it->instance->relays && !it->of_keys ? tw_owned_rows(it->instance) : 0);
    tw_bind_constant(prelude, "PACK", tw_pack_of(it));
    tw_bind_constant(prelude, "SPLITS", it->parts > 1);
    tw_bind_constant(prelude, "TURNS", turns_of(it));
    tw_bind_constant(prelude, "CLEANS", it->cleans);
    tw_bind_constant(prelude, "RELAYS", it->instance->relays);
    tw_bind_constant(prelude, "WRITES_DMASK", !it->of_keys && tw_attention_has(it->attention, TW_ATTENTION_DMASK));
    bind_settings(prelude, it->attention);
    tw_attention_bind_survey(prelude, it->attention, it->survey);
    bind_exact(prelude, it->attention, results);
    tw_attention_bind_statistics(prelude, it->attention, statistics);
    return bind_schedule(prelude, it, rows);
}
