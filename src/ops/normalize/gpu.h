/* How blocks cover the passes of a normalization. kernels/normalize/ has the same words. */
#ifndef TW_OPS_NORMALIZE_GPU_H
#define TW_OPS_NORMALIZE_GPU_H

#include "ops/normalize/normalize.h"

typedef enum tw_hold { TW_HELD_IN_REGISTERS, TW_HELD_IN_SHARED, TW_NOT_HELD } tw_hold;

typedef struct tw_normal_instance {
    const char *name;
    bool in_rows;
    int threads, down;
    tw_hold hold;
    int cluster;
    bool is_split;
} tw_normal_instance;

/* What a pass's tensors allow, in columns and in rows. */
typedef struct tw_normal_shape {
    const tw_pass *pass;
    int64_t lines, depth;
    int vectors[2];
    int64_t runs[2];    /* x's elements that are neighbours in memory */
    bool seeks_weights; /* in rows, each element of a vector locates its own */
} tw_normal_shape;

typedef struct tw_normal_cover {
    const tw_normal_instance *instance;
    const char *refusal;
    int vector, unroll;
    bool loads_early;
    int64_t tiles, steps, shares, rounds, blocks;
    int scale_threads, scale_vectors;
    tw_dtype held_dtype;
    int64_t held_bytes;
    int blocks_per_sm; /* that registers allow */
    int64_t resident;  /* blocks, on the whole device */
    double seconds;
} tw_normal_cover;

/* An array as a view (1, outer, inner). */
tw_access tw_array_access(const tw_task *task, const tw_normalization *of, const tw_array *array,
                          const tw_axis_list *outer, const tw_axis_list *inner);

tw_normal_shape tw_normal_shape_of(const tw_task *task, const tw_pass *pass, const int64_t *variables);

/* A split instance takes the pass's splits, or with none as many as fill the device. So it is with accumulators. */
tw_normal_cover tw_normal_cover_of(const tw_normal_instance *instance, const tw_normal_shape *shape, bool accumulates,
                                   const tw_target *target);

double tw_normal_seconds(const tw_normal_shape *shape, const tw_normal_cover *cover, bool accumulates,
                         const tw_target *target);

static inline int tw_array_bytes(const tw_array *array) { return array->dtype ? (int)tw_dtype_size(array->dtype) : 0; }

static inline bool tw_moves_along(const tw_array *array, const tw_axis_list *list) {
    for (int i = 0; i < list->count; i++)
        if (array->strides[list->axes[i]]) return true;
    return false;
}

/* Whether the array has one value for each of the cover's vectors. */
bool tw_is_flat(const tw_array *array, const tw_pass *pass, const tw_normal_cover *cover);

/* For tw_join of kernels/normalize/join.h. */
int tw_join_table_bytes(const tw_normalization *of, int threads, int count, int members, int spacing, int wave_size);

tw_status tw_normal_launch(const tw_task *task, const tw_pass *pass, const tw_normal_cover *cover, tw_program *program);

#endif
