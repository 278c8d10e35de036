/* Programs: the kernel launches that carry out one instance, and how a run turns each into kernel arguments.
 * jit/prelude.h builds them. */
#ifndef TW_JIT_LAUNCH_H
#define TW_JIT_LAUNCH_H

#include "jit/target.h"
#include "view/access.h"

enum {
    TW_MAX_LAUNCHES = 32,
    TW_MAX_ARGUMENT_BYTES = 4096,
    TW_MAP_RANK = 5,
    TW_MAP_BYTES = 128, /* also its alignment */
};

/* A tensor map for TMA. Axes run from the innermost, which is contiguous. */
typedef struct tw_map_layout {
    void *base;
    int element_bytes;
    int rank;
    int swizzle_bytes; /* 0, 32, 64 or 128 */
    int64_t extents[TW_MAP_RANK];
    int64_t stride_bytes[TW_MAP_RANK];
    int steps[TW_MAP_RANK]; /* every how many elements TMA takes one */
    int box[TW_MAP_RANK];   /* for im2col: channels, then pixels */
    bool rounds_to_tf32;    /* as it loads; the matrix unit would only truncate */
    bool is_im2col;
    int lower_corner[TW_MAP_RANK - 2], upper_corner[TW_MAP_RANK - 2]; /* width first */
} tw_map_layout;

typedef tw_status (*tw_map_encoder)(const void *device, const tw_map_layout *layout, void *map);

/* Every kernel takes one struct by value. */
typedef struct tw_launch {
    const char *name;   /* of the kernel's function */
    const char *source; /* the prelude; with the embedded files and the target, it decides the binary */
    size_t source_length;
    int threads;
    int cluster; /* blocks; 1 without clusters */
    int shared_bytes;
    bool overlaps_predecessor; /* it calls tw_await_predecessor, so it may start early (dependent launch) */
    bool reads_early; /* it reads before that call: its predecessor is of the same run, and writes none of it */
    tw_term blocks;   /* a launch of none is skipped */
    size_t argument_bytes;
    const struct tw_field *fields;
    int field_count;
    struct tw_kernel *kernel; /* set by the plan */
} tw_launch;

typedef struct tw_program {
    tw_arena *arena;
    const tw_target *target;
    tw_launch *launches[TW_MAX_LAUNCHES];
    int launch_count;
    size_t workspace_bytes;
} tw_program;

/* Writes `argument_bytes` to `arguments`, which is aligned to TW_MAP_BYTES. */
tw_status tw_launch_pack(const tw_launch *launch, const tw_call *call, tw_map_encoder encode, const void *device,
                         void *arguments);

#endif
