/* What a rule's vector code sees on the CPU: a tile, as f32 in the cache, cut into *strands* of vectors. In rows a
 * strand is one line; in columns each of its lanes is a line. */
#ifndef TW_OPS_NORMALIZE_CPU_H
#define TW_OPS_NORMALIZE_CPU_H

#include "cpu/level.h"
#include "ops/normalize/normalize.h"

/* Whole vectors may be read anywhere in it. */
typedef struct tw_plane {
    float *data;
    int64_t row_step;
    bool is_repeated; /* each row is one vector, of equal values */
} tw_plane;

typedef struct tw_cpu_tile {
    const tw_normalization *of;
    int64_t rows, columns;
    bool in_rows, weighs;
    tw_plane planes[TW_ARRAY_COUNT];
    float *states[3]; /* a word of each line's */
} tw_cpu_tile;

typedef struct tw_cpu_rule {
    tw_state nothing;
    void (*merge)(tw_state *into, const tw_state *part);
    void (*fold)(const tw_cpu_tile *tile);  /* into the states */
    void (*apply)(const tw_cpu_tile *tile); /* the states, concluded, to give the plane TW_OUT */
} tw_cpu_rule;

#endif
