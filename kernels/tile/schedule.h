/* A persistent schedule: each cluster takes every n-th item of work until none is left. An item is a tile, or, in the
 * last round, where whole tiles would leave multiprocessors idle, one part of a tile's depth. */
#ifndef TW_TILE_SCHEDULE_H
#define TW_TILE_SCHEDULE_H

#include "tile/window.h"

typedef struct {
    tw_point origin; /* of this block's tile */
    int first_step, end_step;
    int part, parts;
    int split_tile; /* counts the blocks' tiles that are cut in parts */
} tw_work;

TW_DEVICE int tw_first_item(void) { return (tw_u32)tw_block() / TW_CLUSTER; }
TW_DEVICE int tw_item_stride(void) { return (tw_u32)tw_blocks() / TW_CLUSTER; }

TW_DEVICE int tw_quotient(int number, tw_divisor32 divisor) { return (int)tw_divide32((tw_u32)number, divisor); }

/* Tiles are taken in bands of rows, column by column, so that those in flight share operands in the cache. Odd bands
 * run backwards, to start on the columns that the band before ended with. */
TW_DEVICE tw_point tw_tile_origin(tw_tiling tiling, const tw_schedule *schedule, int tile) {
    int batch = 0;
    if (tiling.batch_is_inner) {
        int in_batch = tw_quotient(tile, schedule->by_batches);
        batch = tile - in_batch * schedule->batches, tile = in_batch;
    } else {
        batch = tw_quotient(tile, schedule->by_batch_tiles);
        tile -= batch * schedule->row_tiles * schedule->column_tiles;
    }
    int band = tw_quotient(tile, schedule->by_band_tiles), first_row = band * schedule->band_rows;
    int in_band = tile - first_row * schedule->column_tiles;
    bool is_last = first_row + schedule->band_rows >= schedule->row_tiles;
    int column = tw_quotient(in_band, is_last ? schedule->by_last_band_rows : schedule->by_band_rows);
    int row = first_row + in_band - column * (is_last ? schedule->last_band_rows : schedule->band_rows);
    if (band & 1) column = schedule->column_tiles - 1 - column;

    tw_u32 rank = (tw_u32)tw_block() % TW_CLUSTER;
    return tw_point_at(batch, ((tw_index)row * tiling.row_blocks + (int)(rank % tiling.row_blocks)) * tiling.rows,
                       ((tw_index)column * tiling.column_blocks + (int)(rank / tiling.row_blocks)) * tiling.columns);
}

TW_DEVICE tw_work tw_work_of(tw_tiling tiling, const tw_schedule *schedule, int item) {
    tw_work work = {{0, 0, 0}, 0, schedule->steps, 0, 1, 0};
    if (tiling.splits && item >= schedule->whole_tiles) {
        int split = tw_quotient(item - schedule->whole_tiles, schedule->by_parts);
        work.parts = schedule->parts;
        work.part = item - schedule->whole_tiles - split * work.parts;
        work.first_step = tw_quotient(work.part * schedule->steps, schedule->by_parts);
        work.end_step = tw_quotient((work.part + 1) * schedule->steps, schedule->by_parts);
        work.split_tile = split * TW_CLUSTER + (int)((tw_u32)tw_block() % TW_CLUSTER);
        item = schedule->whole_tiles + split;
    }
    work.origin = tw_tile_origin(tiling, schedule, item);
    return work;
}

#endif
