/* One chunk of one head on the CPU, on f32 matrices that sit in the cache. */
#ifndef TW_OPS_SSD_CHUNK_H
#define TW_OPS_SSD_CHUNK_H

#include "cpu/level.h"

/* Whole sixes of rows, and whole vectors. Longer chunks scale the state less often, and have a larger triangle. */
enum { TW_SSD_CHUNK = 48 };

typedef struct tw_ssd_chunk {
    int64_t tokens, state_size;
    int64_t width;                                      /* head_dim, rounded up to whole vectors */
    float *b, *c;                                       /* tokens x state_size */
    float *b_transposed;                                /* state_size x TW_SSD_CHUNK */
    float *overlaps;                                    /* tokens x TW_SSD_CHUNK: c times b transposed */
    float *mixing;                                      /* the same shape; scratch */
    float *x;                                           /* tokens x width; overwritten */
    float *z;                                           /* tokens x width, or NULL */
    float *y;                                           /* tokens x width: the result */
    float *d;                                           /* width */
    float *state;                                       /* state_size x width: S transposed; updated */
    float *rest;                                        /* the same shape: what rounding the state has lost */
    float *has_rest;                                    /* one value: zero while `rest` is stale */
    float steps[TW_SSD_CHUNK], exponents[TW_SSD_CHUNK]; /* each token's step, and that times a */
} tw_ssd_chunk;

typedef struct tw_ssd_kernels {
    void (*run_chunk)(const tw_ssd_chunk *chunk);
} tw_ssd_kernels;

TW_DECLARE_LEVELS(tw_ssd_kernels, tw_ssd_kernels);

#endif
