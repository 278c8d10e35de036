/* Attention on a GPU: the instances, and what the launches of both passes share. */
#ifndef TW_OPS_ATTENTION_GPU_H
#define TW_OPS_ATTENTION_GPU_H

#include "builder/builder.h"
#include "core/integer.h"
#include "ops/attention/attention.h"

typedef struct tw_attention_instance {
    const char *name;
    int copies, waves; /* of the crew MATH. A wave owns 16 rows */
    int step;          /* streamed tokens; backward, the launch that owns keys may take half */
    bool for_wgmma, for_tcgen05;
    bool packs;   /* the heads of a group share a tile */
    bool splits;  /* the keys may be cut in parts */
    bool is_lean; /* backward, the two streamed tiles pass through one place in turn */
    bool relays;  /* the gradients take five products: kernels/attention_relay.c */
} tw_attention_instance;

/* kernels/attention/survey.h. The views are NULL if there is none. */
typedef struct tw_attention_survey {
    tw_access cells, hulls, hull;
} tw_attention_survey;

/* One launch of kernels/attention.c, attention_backward.c or attention_relay.c; attention/work.h there explains the
 * words. */
typedef struct tw_attention_launch {
    const tw_attention *attention;
    const tw_target *target;
    const tw_attention_instance *instance;
    bool of_keys;
    int step, parts;
    int shares;                            /* that the heads of a group are cut in, if it owns keys */
    bool makes_gradient, makes_gradient_2; /* backward */
    bool is_direct;                        /* results need no buffers in shared memory */
    int owned_stages;                      /* with two, the next item's tiles arrive during this one */
    bool cleans;                           /* there is the crew CLEAN */
    bool widens;                           /* which turns an fp8 cache into the type of q */
    const tw_attention_survey *survey;     /* once it is lowered */
} tw_attention_launch;

enum { TW_ATTENTION_WAVE_ROWS = 16, TW_ATTENTION_MOVE_WAVES = 4, TW_ATTENTION_MOST_ENTRIES = 16 };
enum { TW_RELAY_BLOCK = 64, TW_PARCEL_BYTES = 2 * TW_RELAY_BLOCK * TW_RELAY_BLOCK * 4 }; /* kernels/attention/relay.h */

/* Its multiplies read shared memory themselves. */
static inline bool tw_is_async(const tw_attention_instance *instance) {
    return instance->for_wgmma || instance->for_tcgen05;
}

static inline int tw_copy_rows(const tw_attention_instance *instance) {
    return instance->waves * TW_ATTENTION_WAVE_ROWS;
}
static inline int tw_owned_rows(const tw_attention_instance *instance) {
    return instance->copies * tw_copy_rows(instance);
}

static inline int64_t tw_pack_of(const tw_attention_launch *it) {
    return it->instance->packs ? it->attention->heads / it->attention->kv_heads : 1;
}

/* A head's channels in a tile. */
static inline int tw_padded_channels(int64_t channels) { return channels <= 32 ? 32 : (int)(channels + 31) / 32 * 32; }

static inline int64_t tw_owned_heads(const tw_attention_launch *it) {
    return it->of_keys ? it->attention->kv_heads * it->shares : it->attention->heads / tw_pack_of(it);
}

/* Of the tiles of q and k, or else of v. A parcel is as wide as the first, and lean tiles are alike. */
static inline int tw_tile_channels(const tw_attention_launch *it, bool of_values) {
    const int64_t keys = it->attention->head_dim, values = it->attention->v_head_dim;
    if (it->instance->relays && !of_values) return TW_PARCEL_BYTES / 4 / it->step;
    return tw_padded_channels(it->instance->is_lean ? tw_max(keys, values) : of_values ? values : keys);
}

static inline int tw_result_channels(const tw_attention_launch *it) {
    if (!it->attention->is_backward) return tw_tile_channels(it, true);
    return it->makes_gradient * tw_tile_channels(it, false) + it->makes_gradient_2 * tw_tile_channels(it, true);
}

/* ---- cost.c ---- */

/* Sets the best count of parts, or of shares, and returns the seconds that the launch and its helpers then take. */
double tw_attention_tune(tw_attention_launch *it, const int64_t *variables);

/* The workspace that those take. */
double tw_attention_cut_bytes(const tw_attention_launch *it);

/* ---- bind.c ---- */

/* Whether logits are more than scores times a positive number. */
bool tw_attention_modifies(const tw_attention *attention);

/* For a view that a kernel names and does not use. It has no elements. */
tw_access tw_attention_nothing(tw_arena *arena);

/* The tensor at a run's sizes, along the header's axes, or nothing if it is absent. */
tw_access tw_attention_access(const tw_attention *attention, tw_attention_role role);
void tw_attention_bind_view(tw_prelude *prelude, const tw_attention *attention, tw_attention_role role,
                            const char *name);

/* A pool of (page, token, head, channel) is seen through its table, as (sequence, key, head, channel). */
tw_access tw_attention_tokens(const tw_attention *attention, tw_attention_role role);

/* A packed tensor in the workspace, with room for the largest sizes. */
tw_access tw_attention_workspace(tw_program *program, tw_dtype dtype, int rank, const tw_term *extents);

/* Of (..., token, head, channel): as (... and pack, row, channel). NULL if the arena has failed. */
const tw_geometry *tw_heads_geometry(tw_arena *arena, tw_access access, int64_t pack);

/* Declares the crews. `gathers` says that lanes load some tile. */
void tw_attention_add_crews(tw_builder *builder, const tw_attention_launch *it, bool gathers);

/* Tiles of so many rows that each head of a batch row has, of the queries or of the keys. */
tw_term tw_attention_tiles(const tw_attention_launch *it, bool of_keys, int rows);

/* The gradients' workspace that kernels/attention/statistics.h describes. */
typedef struct tw_attention_statistics {
    tw_access words; /* (batch, head, token, word) */
    tw_access units; /* (sequence, key head), only in f16 */
} tw_attention_statistics;

void tw_attention_bind_statistics(tw_prelude *prelude, const tw_attention *attention,
                                  const tw_attention_statistics *statistics);

/* Binds what kernels/attention/work.h, logits.h and exact.h read, for items of `rows`. `results` are what it writes,
 * and `statistics` is NULL in the forward pass. Returns the count of items. */
tw_term tw_attention_bind(tw_prelude *prelude, const tw_attention_launch *it, int rows,
                          const tw_geometry *const results[2], const tw_attention_statistics *statistics);

/* ---- survey.c ---- */

bool tw_attention_surveys(const tw_attention *attention);
tw_attention_survey tw_attention_reserve_survey(const tw_attention *attention, tw_program *program);
tw_status tw_attention_lower_survey(const tw_attention *attention, const tw_attention_survey *it, tw_program *program);
void tw_attention_bind_survey(tw_prelude *prelude, const tw_attention *attention, const tw_attention_survey *it);

/* ---- sections.c ---- */

/* Items of so many heads run together, and at the end those of at least so many. */
typedef struct tw_attention_sections {
    int64_t heads, last_heads;
} tw_attention_sections;

/* The largest that the cache holds; and, of so many heads in all, those that give the blocks the most even shares. */
tw_attention_sections tw_attention_cached_sections(const tw_attention_launch *it);
tw_attention_sections tw_attention_even_sections(const tw_attention_launch *it, int64_t heads);

/* ---- gpu_forward.c, gpu_backward.c ---- */

/* Each declares a launch's parts, and sets `cleans` and `widens`. */
void tw_attention_declare_forward(tw_attention_launch *it, tw_builder *builder);
void tw_attention_declare_gradient(tw_attention_launch *it, tw_builder *builder);

/* NULL if attention_relay.c can serve. */
const char *tw_attention_refuse_relay(const tw_attention_launch *it);

/* With one share. */
void tw_attention_reserve_gradients(const tw_attention_launch *it, tw_program *program);

tw_status tw_attention_lower_forward(tw_attention_launch *it, tw_program *program);
tw_status tw_attention_lower_gradients(tw_attention_launch *launches, int count, tw_program *program);

#endif
