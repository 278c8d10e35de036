/* What a rule's vector code sees on the CPU: a tile, cut into *strands* of vectors. In rows a strand is one line; in
 * columns each of its lanes is a line. */
#ifndef TW_OPS_NORMALIZE_CPU_H
#define TW_OPS_NORMALIZE_CPU_H

#include "cpu/level.h"
#include "ops/normalize/normalize.h"

/* Whole vectors may be read anywhere in it. Steps are in bytes. */
typedef struct tw_plane {
    char *data;
    int64_t row_step;
    bool is_repeated; /* each row is one vector, of equal values */
    int64_t ahead;    /* to the same place in the next tile, which is worth fetching meanwhile */
} tw_plane;

typedef struct tw_cpu_tile {
    const tw_normalization *of;
    int64_t rows, columns;
    bool in_rows, weighs;
    bool is_first, is_whole; /* it starts a worker's fold or apply; it has its whole lines, and will be applied */
    tw_dtype dtype;          /* of the planes of x, dy and out. The others are f32 */
    tw_plane planes[TW_ARRAY_COUNT];
    tw_plane spare;   /* of f32, for what a whole tile's fold leaves for its apply */
    float *states[3]; /* a word of each line's */
    float *sums[2];   /* NULL, or in rows: applying adds each column's part in the weights' gradients */
} tw_cpu_tile;

typedef struct tw_cpu_rule {
    int lanes;
    tw_state nothing;
    tw_state (*merge)(float *const *words, int64_t count); /* of so many parts, and `nothing` to a whole vector */
    void (*fold)(const tw_cpu_tile *tile);                 /* into the states */
    void (*apply)(const tw_cpu_tile *tile);                /* the states, concluded, to give the plane TW_OUT */
} tw_cpu_rule;

#endif
