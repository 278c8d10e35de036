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

/* This block's share of a cluster's tile. */
TW_DEVICE tw_point tw_block_origin(tw_tiling tiling, int batch, int row_tile, int column_tile) {
    tw_u32 rank = (tw_u32)tw_block() % TW_CLUSTER;
    tw_index row = (tw_index)row_tile * tiling.row_blocks + (int)(rank % tiling.row_blocks);
    tw_index column = (tw_index)column_tile * tiling.column_blocks + (int)(rank / tiling.row_blocks);
    return tw_point_at(batch, row * tiling.rows, column * tiling.columns);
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
    return tw_block_origin(tiling, batch, first_row + tile, column);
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

/* ---- Segments: batch g has only the rows SEGMENTS[g] to SEGMENTS[g + 1] - 1, which only the device knows. ---- */

/* How far a wave has got through them. It starts at zero. */
typedef struct {
    int batch, first_item;
} tw_cursor;

#ifdef TW_SEGMENTS
TW_DEVICE tw_index tw_segment_start(const tw_args *args, tw_index batch) {
    const tw_place place = tw_locate(args, SEGMENTS, &batch);
    const tw_bytes entry = tw_read_global(place.at, SEGMENTS.bytes, true);
    const tw_i64 row = SEGMENTS.bytes == 4 ? (int)entry.word[0] : (tw_i64)((tw_u64)entry.word[1] << 32 | entry.word[0]);
    return (tw_index)(row < 0 ? 0 : row > args->segment_rows ? args->segment_rows : row);
}
#endif

/* Where there are segments, the schedule's items are an upper bound, and this moves the work to the item's true tile.
 * Items must come in rising order. False once they are past the last. */
TW_DEVICE bool tw_enter_segment(const tw_args *args, tw_tiling tiling, tw_cursor *cursor, int item, tw_work *work) {
#ifdef TW_SEGMENTS
    const int height = tiling.rows * tiling.row_blocks, column_tiles = args->schedule.column_tiles;
    tw_index begin = tw_segment_start(args, cursor->batch);
    TW_NO_UNROLL
    for (; cursor->batch < args->segment_count; cursor->batch++) {
        const tw_index end = tw_segment_start(args, cursor->batch + 1);
        const int row_tiles = end > begin ? (int)((end - begin - 1) / height) + 1 : 0, tile = item - cursor->first_item;
        if (tile < row_tiles * column_tiles) {
            work->origin = tw_block_origin(tiling, cursor->batch, tile % row_tiles, tile / row_tiles);
            work->origin.row += begin;
            return true;
        }
        cursor->first_item += row_tiles * column_tiles;
        begin = end;
    }
    return false;
#else
    return true;
#endif
}

#endif
