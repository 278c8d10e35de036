/* The host's half of kernels/depthwise/tiles.h: what a tile costs, and the views that cut images into tiles. */
#ifndef TW_OPS_CONTRACTION_DEPTHWISE_TILES_H
#define TW_OPS_CONTRACTION_DEPTHWISE_TILES_H

#include "jit/prelude.h"
#include "ops/contraction/sliding.h"

enum { TW_DEPTHWISE_THREADS = 128 };

/* A thread's outputs. */
typedef struct tw_depthwise_instance {
    const char *name;
    int channels, tile[TW_SIDES];
    bool is_planar; /* for channels-first tensors */
    bool is_small;  /* for problems whose time is latency: many short threads */
} tw_depthwise_instance;

/* An instance with its problem. */
typedef struct tw_depthwise {
    const tw_sliding *problem;
    const tw_depthwise_instance *instance;
} tw_depthwise;

/* False for a contraction that these kernels do not serve. */
bool tw_read_depthwise(tw_arena *arena, const tw_contraction *contraction, tw_sliding *problem);

const char *tw_depthwise_refusal(tw_depthwise it);

/* Of TW_DEPTHWISE_THREADS, as registers allow. */
int tw_depthwise_blocks_per_sm(tw_depthwise it);

/* The threads that it takes to cover the channels. */
int64_t tw_depthwise_vectors(tw_depthwise it);

/* At these sizes; NULL for the largest. */
int64_t tw_depthwise_tiles(tw_depthwise it, const int64_t *variables);

/* Of a launch in which each multiprocessor has `threads` threads, and they take `rounds` tiles each. */
double tw_depthwise_seconds(tw_depthwise it, const tw_target *target, const int64_t *variables, double threads,
                            double rounds);

/* Binds X and the constants of kernels/depthwise/tiles.h. Returns the count of tiles, which it binds too. */
tw_term tw_bind_depthwise(tw_prelude *prelude, tw_depthwise it);

/* (group, first, *sides, *phase, output) as (first, depth, height, width, channel). */
const tw_view *tw_channel_last(tw_arena *arena, const tw_sliding *problem, const tw_view *view);

/* A view like the problem's image as (tile, y, x, channel). */
tw_access tw_cut_in_tiles(tw_arena *arena, tw_depthwise it, tw_access access);

#endif
