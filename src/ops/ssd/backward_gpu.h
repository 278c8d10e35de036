/* SSD's gradients on a GPU. kernels/ssd/backward.h and kernels/ssd_backward.c explain the words. */
#ifndef TW_OPS_SSD_BACKWARD_GPU_H
#define TW_OPS_SSD_BACKWARD_GPU_H

#include "ops/ssd/gpu.h"

enum { TW_SSD_WAVE_ROWS = 16, TW_SSD_SCAN_CHANNELS = 64, TW_SSD_SLOPES = 5 };

/* The states of all chunks would take four times the bytes of x. So the slabs go in *passes*, each with a launch of
 * ssd_states.c and one of ssd_backward.c, which share the room. */
typedef struct tw_ssd_backward_fit {
    const tw_task *task;
    const tw_ssd *ssd;
    const tw_target *target;
    int chunk, channels, columns; /* of a strip's tiles */
    int tables;
    int64_t channel_tiles, state_tiles;
    int64_t slab_heads, group_slabs, pass_slabs;
    tw_term rows;
    tw_chunks chunks;

    /* These lie in the workspace, unless the run's own tensors serve. */
    tw_access decays, states, slopes, totals, sizes, units, dy, dx_so_far, db_slabs, dc_slabs;
} tw_ssd_backward_fit;

/* ---- backward_tiles.c ---- */

/* What kernels/ssd/backward.h reads. */
void tw_ssd_bind_chunks(tw_prelude *prelude, const tw_ssd_backward_fit *fit);

/* With one stage in each ring. */
int tw_ssd_backward_shared_bytes(const tw_ssd_backward_fit *fit);

/* Of the tiles of ssd_states.c, for a pass of so many scans. */
int tw_ssd_scan_columns(const tw_ssd_backward_fit *fit, int64_t scans);

tw_status tw_ssd_lower_pass(const tw_ssd_backward_fit *fit, int64_t first_slab, tw_program *program);

#endif
