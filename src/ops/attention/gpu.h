/* Attention on a GPU: the instances, and what the launches of both passes share. */
#ifndef TW_OPS_ATTENTION_GPU_H
#define TW_OPS_ATTENTION_GPU_H

#include "builder/builder.h"
#include "ops/attention/attention.h"

typedef struct tw_attention_instance {
    const char *name;
    int copies, waves; /* of the crew MATH. A wave owns 16 rows */
    int step;          /* streamed tokens; backward, the launch that owns keys may take half */
    bool for_wgmma;
    bool packs;  /* the heads of a group share a tile */
    bool splits; /* the keys may be cut in parts */
} tw_attention_instance;

/* One launch of kernels/attention.c or attention_backward.c; attention/work.h there explains the words. */
typedef struct tw_attention_launch {
    const tw_attention *attention;
    const tw_target *target;
    const tw_attention_instance *instance;
    bool of_keys;
    int step, parts;
    bool makes_gradient, makes_gradient_2; /* backward */
    bool is_direct;                        /* results need no buffers in shared memory */
} tw_attention_launch;

enum { TW_ATTENTION_WAVE_ROWS = 16, TW_ATTENTION_MOVE_WAVES = 4, TW_ATTENTION_MOST_ENTRIES = 8 };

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

/* ---- bind.c ---- */

/* Whether logits are more than scores times a positive number. */
bool tw_attention_modifies(const tw_attention *attention);

/* The tensor at a run's sizes, along the header's axes. An absent one has no elements. */
tw_access tw_attention_access(const tw_attention *attention, tw_attention_role role);
void tw_attention_bind_view(tw_prelude *prelude, const tw_attention *attention, tw_attention_role role,
                            const char *name);

/* A packed f32 tensor in the workspace, with room for the largest sizes. */
tw_access tw_attention_workspace(tw_program *program, int rank, const tw_term *extents);

/* Of (..., token, head, channel): as (... and pack, row, channel). NULL if the arena has failed. */
const tw_geometry *tw_heads_geometry(tw_arena *arena, tw_access access, int64_t pack);

/* Whether TMA would load boxes of so many rows of it. */
bool tw_tma_loads(const tw_attention_launch *it, const tw_geometry *geometry, int rows, int channels);

/* Declares the crews. `gathers` says that lanes load some tile, and `cleans` that there is the crew CLEAN. */
void tw_attention_add_crews(tw_builder *builder, const tw_attention_launch *it, bool gathers, bool cleans);

/* Builds the launch, and binds what kernels/attention/work.h and logits.h read. `blocks` gets the grid. */
tw_status tw_attention_build(tw_builder *builder, const tw_attention_launch *it, const char *name, const char *file,
                             tw_prelude *prelude, tw_term *blocks);

/* ---- gpu_forward.c, gpu_backward.c ---- */

tw_status tw_attention_lower_forward(const tw_attention_launch *it, tw_program *program);
tw_status tw_attention_lower_statistics(const tw_attention *attention, tw_program *program, tw_access *statistics);
tw_status tw_attention_lower_gradient(const tw_attention_launch *it, tw_access statistics, tw_program *program);

#endif
