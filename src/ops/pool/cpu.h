/* What pooling's vector code sees on the CPU: boxes of f32, as (z, y, x, channel). */
#ifndef TW_OPS_POOL_CPU_H
#define TW_OPS_POOL_CPU_H

#include "cpu/level.h"
#include "ops/pool/pool.h"

typedef struct tw_pool_box {
    int64_t first[3], extents[3], steps[3];
    float *values;
} tw_pool_box;

typedef struct tw_pool_tile {
    const tw_pool *pool;
    tw_pool_box x, windows;
    int32_t *indices;        /* for each window in turn, `pitch` apart; NULL for none */
    int64_t channels, pitch; /* whole vectors fit the second */
} tw_pool_tile;

typedef struct tw_pool_kernels {
    void (*forward)(const tw_pool_tile *tile), (*backward)(const tw_pool_tile *tile);
} tw_pool_kernels;

TW_DECLARE_LEVELS(tw_pool_kernels, tw_pool_kernels);

#endif
