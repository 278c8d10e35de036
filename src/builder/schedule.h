/* The host's half of the persistent schedule of kernels/tile/schedule.h. */
#ifndef TW_BUILDER_SCHEDULE_H
#define TW_BUILDER_SCHEDULE_H

#include "jit/prelude.h"

typedef struct tw_schedule_spec {
    int rows, columns;             /* of a tile */
    int row_blocks, column_blocks; /* of a cluster */
    int clusters;                  /* that run at once */
    int parts;                     /* to cut the last round's tiles in; 0 leaves the code for that out */
    bool is_stream_k;              /* with parts: deal out the last round's steps evenly instead */
    bool splits_in_cluster;        /* with parts: cut every tile, between the blocks of a cluster */
    bool leaves_parts;             /* with parts: the output has a batch for each, and nothing adds them up */
    int stagger, barriers;         /* as in tw_tiling */
    bool always_staggers, teams_take_turns;
    int grain; /* as in tw_tiling; it needs one block along the rows */
    bool batch_is_inner;
    bool keeps_columns; /* needs batch_is_inner, and clusters a multiple of the batch times the column tiles */
} tw_schedule_spec;

/* That the workspace holds: two rounds. */
int64_t tw_schedule_most_parts(const tw_schedule_spec *schedule);

/* Comes first, where batch g has only the rows offsets[g] to offsets[g + 1] - 1. Changes the output's extents to those
 * of one batch that has as many tiles as the segments can have. */
void tw_bind_segments(tw_prelude *prelude, const tw_schedule_spec *schedule, const tw_access *offsets,
                      tw_term *extents);

/* Binds TILING and args->schedule for an output of (batch, row, column) `extents`. Returns the blocks to launch. */
tw_term tw_bind_schedule(tw_prelude *prelude, const tw_schedule_spec *schedule, const tw_term *extents, tw_term steps);

#endif
