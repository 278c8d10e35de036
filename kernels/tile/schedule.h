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

/* Returns the quotient, and leaves the remainder in `number`. */
TW_DEVICE int tw_divide_out(int *number, tw_divisor32 divisor) {
    int quotient = tw_quotient(*number, divisor);
    *number -= quotient * (int)divisor.value;
    return quotient;
}

/* Tiles are taken in bands of rows, column by column, so that those in flight share operands in the cache. Odd bands
 * run backwards, to start on the columns that the band before ended with. */
TW_DEVICE tw_point tw_tile_origin(tw_tiling tiling, const tw_schedule *schedule, int tile) {
    int batch = tile;
    if (tiling.batch_is_inner) tile = tw_divide_out(&batch, schedule->batches);
    if (!tiling.batch_is_inner) batch = tw_divide_out(&tile, schedule->batch_tiles);
    int band = tw_divide_out(&tile, schedule->band_tiles), first_row = band * (int)schedule->band_rows.value;
    bool is_last = first_row + (int)schedule->band_rows.value >= schedule->row_tiles;
    int column = is_last ? tw_divide_out(&tile, schedule->last_band_rows) : tw_divide_out(&tile, schedule->band_rows);
    if (band & 1 && !tiling.keeps_columns) column = schedule->column_tiles - 1 - column;

    tw_u32 rank = (tw_u32)tw_block() % TW_CLUSTER;
    tw_index row = (tw_index)(first_row + tile) * tiling.row_blocks + (int)(rank % tiling.row_blocks);
    return tw_point_at(batch, row * tiling.rows,
                       ((tw_index)column * tiling.column_blocks + (int)(rank / tiling.row_blocks)) * tiling.columns);
}

TW_DEVICE tw_work tw_work_of(tw_tiling tiling, const tw_schedule *schedule, int item) {
    tw_work work = {{0, 0, 0}, 0, schedule->steps, 0, 1, 0};
    if (tiling.splits && item >= schedule->whole_tiles) {
        work.part = item - schedule->whole_tiles;
        int split = tw_divide_out(&work.part, schedule->parts);
        work.parts = (int)schedule->parts.value;
        work.first_step = tw_quotient(work.part * schedule->steps, schedule->parts);
        work.end_step = tw_quotient((work.part + 1) * schedule->steps, schedule->parts);
        work.split_tile = split * TW_CLUSTER + (int)((tw_u32)tw_block() % TW_CLUSTER);
        item = schedule->whole_tiles + split;
    }
    work.origin = tw_tile_origin(tiling, schedule, item);
    return work;
}

#endif
