/* A persistent schedule: each cluster takes every n-th item of work until none is left. An item is a tile, or, in the
 * last round, where whole tiles would leave multiprocessors idle, one part of a tile's depth. Those tiles are either
 * cut in equal parts (split-K), or their steps are dealt out evenly to all clusters (stream-K). In cluster split-K,
 * every tile is cut, and neighbouring blocks take its parts. The prelude defines TILING and args->schedule. */
#ifndef TW_TILE_SCHEDULE_H
#define TW_TILE_SCHEDULE_H

#include "tile/block.h"
#include "tile/wave.h"

typedef struct {
    tw_point origin; /* of this block's tile */
    int first_step, end_step;
    int part, parts;
    int first_part;          /* of this tile, among those of all tiles */
    int item, round;         /* the round counts the items that this wave has had before */
    int segment, first_item; /* how far the wave has got through the segments */
    tw_index end_row;        /* of a segment's tile */
} tw_work;

TW_DEVICE int tw_item_stride(void) { return (tw_u32)tw_blocks() / TW_CLUSTER; }

/* Chiplets, which have an L2 cache each, are dealt the blocks in turn. Each one's blocks take neighbouring items. */
TW_DEVICE int tw_first_item(void) {
    const tw_u32 cluster = (tw_u32)tw_block() / TW_CLUSTER, chiplets = TILING.chiplets;
    if (!chiplets) return cluster;
    const tw_u32 chiplet = cluster % chiplets, clusters = tw_item_stride();
    return chiplet * (clusters / chiplets) + tw_least(chiplet, clusters % chiplets) + cluster / chiplets;
}

TW_DEVICE int tw_quotient(int number, tw_divisor32 divisor) { return (int)tw_divide32((tw_u32)number, divisor); }

/* Returns the quotient, and leaves the remainder in `number`. */
TW_DEVICE int tw_divide_out(int *number, tw_divisor32 divisor) {
    int quotient = tw_quotient(*number, divisor);
    *number -= quotient * (int)divisor.value;
    return quotient;
}

/* This block's share of a cluster's tile. */
TW_DEVICE tw_point tw_block_origin(int batch, int row_tile, int column_tile) {
    tw_u32 rank = (tw_u32)tw_block() % TW_CLUSTER;
    tw_index row = (tw_index)row_tile * TILING.row_blocks + (int)(rank % TILING.row_blocks);
    tw_index column = (tw_index)column_tile * TILING.column_blocks + (int)(rank / TILING.row_blocks);
    return tw_point_at(batch, row * TILING.rows, column * TILING.columns);
}

/* Tiles are taken in bands of rows, column by column, so that those in flight share operands in the cache. Odd bands
 * run backwards, to start on the columns that the band before ended with. */
TW_DEVICE tw_point tw_tile_origin(const tw_schedule *schedule, int tile) {
    int batch = tile;
    if (TILING.batch_is_inner) tile = tw_divide_out(&batch, schedule->batches);
    if (!TILING.batch_is_inner) batch = tw_divide_out(&tile, schedule->batch_tiles);
    int band = tw_divide_out(&tile, schedule->band_tiles), first_row = band * (int)schedule->band_rows.value;
    bool is_last = first_row + (int)schedule->band_rows.value >= schedule->row_tiles;
    int column = is_last ? tw_divide_out(&tile, schedule->last_band_rows) : tw_divide_out(&tile, schedule->band_rows);
    if (band & 1 && !TILING.keeps_columns) column = schedule->column_tiles - 1 - column;
    return tw_block_origin(batch, first_row + tile, column);
}

/* Each of these takes the number of an item of the last round, and returns that of its tile there. */
TW_DEVICE int tw_split_evenly(const tw_schedule *schedule, int item, tw_work *work) {
    work->part = item;
    int tile = tw_divide_out(&work->part, schedule->cut);
    work->parts = (int)schedule->cut.value;
    work->first_part = item - work->part;
    work->first_step = tw_quotient(work->part * schedule->steps, schedule->cut);
    work->end_step = tw_quotient((work->part + 1) * schedule->steps, schedule->cut);
    return tile;
}

/* A cluster's steps lie in two tiles at most, so it has two items. Either may be empty, and then so is the rest. */
TW_DEVICE int tw_stream(const tw_schedule *schedule, int item, tw_work *work) {
    const int cluster = tw_first_item(), steps = schedule->steps, begin = cluster * (int)schedule->cut.value;
    const int end = tw_least(begin + (int)schedule->cut.value, schedule->streamed_steps);
    const int tile = begin / steps + (item != cluster), first = tw_quotient(tile * steps, schedule->cut);
    work->part = cluster - first;
    work->parts = tw_quotient((tile + 1) * steps - 1, schedule->cut) - first + 1;
    work->first_part = first + tile;
    work->first_step = tw_most(begin - tile * steps, 0);
    work->end_step = tw_least(end - tile * steps, steps);
    return tile;
}

#ifdef TW_SEGMENTS
/* Batch g has only the rows SEGMENTS[g] to SEGMENTS[g + 1] - 1, which only the device knows. */
TW_DEVICE tw_index tw_segment_start(const tw_args *args, tw_index batch) {
    const tw_i64 row = tw_read_integer(args, SEGMENTS, &batch);
    return (tw_index)(row < 0 ? 0 : row > args->segment_rows ? args->segment_rows : row);
}

TW_DEVICE int tw_segment_row_tiles(const tw_args *args, tw_index batch) {
    const tw_index rows = tw_segment_start(args, batch + 1) - tw_segment_start(args, batch);
    return batch < args->segment_count && rows > 0 ? (int)((rows - 1) / (TILING.rows * TILING.row_blocks)) + 1 : 0;
}

/* With a grain, a segment's rows are dealt out evenly to its tiles, in multiples of that. */
TW_DEVICE void tw_place_in_segment(const tw_args *args, tw_work *work, int row_tile, int row_tiles) {
    const tw_index begin = tw_segment_start(args, work->origin.batch);
    tw_index rows = tw_segment_start(args, work->origin.batch + 1) - begin;
    if (TILING.grain) {
        const tw_index grains = (rows - 1) / tw_most(TILING.grain, 1) + 1, each = grains / row_tiles;
        const int longer = (int)(grains - each * row_tiles);
        work->origin.row = (each * row_tile + tw_least(row_tile, longer)) * TILING.grain;
        if (row_tile + 1 < row_tiles) rows = work->origin.row + (each + (row_tile < longer)) * TILING.grain;
    }
    work->origin.row += begin, work->end_row = begin + rows;
}

/* The schedule's items are then an upper bound, and this moves the work to the item's true tile, if it has one. Each
 * lane counts a segment's tiles, so that empty ones cost little. A crowded one is taken in bands of rows. */
TW_DEVICE bool tw_enter_segment(const tw_args *args, tw_work *work) {
    enum { BAND = 16, LAST = TW_WAVE_SIZE - 1 };
    const int column_tiles = args->schedule.column_tiles;
    tw_follow_predecessor();
    TW_NO_UNROLL
    for (; work->segment < args->segment_count; work->segment += TW_WAVE_SIZE) {
        const int own = tw_segment_row_tiles(args, work->segment + tw_lane()), through = tw_running_count(own);
        int tile = work->item - work->first_item;
        const int lane = (int)tw_shuffle(tw_running_count(through * column_tiles <= tile), LAST);
        if (lane > LAST) {
            work->first_item += (int)tw_shuffle(through, LAST) * column_tiles;
            continue;
        }
        tile -= (int)tw_shuffle(through - own, lane) * column_tiles;
        const int row_tiles = (int)tw_shuffle(own, lane);
        const int first = tile / (BAND * column_tiles) * BAND, band = tw_least(BAND, row_tiles - first);
        tile -= first * column_tiles;
        work->origin = tw_block_origin(work->segment + lane, first + tile % band, tile / band);
        tw_place_in_segment(args, work, first + tile % band, row_tiles);
        return true;
    }
    return false;
}
#endif

/* Fills in the work of its item. False once that is past the last. */
TW_DEVICE bool tw_find_work(const tw_args *args, tw_work *work) {
    const tw_schedule *schedule = &args->schedule;
    const int late = work->item - schedule->whole_tiles;
    int tile = work->item;
    if (tile >= schedule->items) return false;
    work->first_step = work->part = work->first_part = 0, work->end_step = schedule->steps, work->parts = 1;
    if (TILING.split != TW_WHOLE_TILES && late >= 0)
        tile = schedule->whole_tiles +
               (TILING.split == TW_STREAM_K ? tw_stream(schedule, late, work) : tw_split_evenly(schedule, late, work));
    work->origin = tw_tile_origin(schedule, tile);
#ifdef TW_SEGMENTS
    return tw_enter_segment(args, work);
#else
    return TILING.split != TW_STREAM_K || work->first_step < work->end_step;
#endif
}

/* Copies of a crew that alternates take a block's items in turn. */
TW_DEVICE int tw_takers(tw_crew crew) { return crew.alternates ? crew.copies : 1; }

TW_DEVICE tw_work tw_first_work(tw_crew crew) {
    tw_work work = {{0, 0, 0}};
    work.item = tw_first_item() + (crew.alternates ? tw_copy(crew) * tw_item_stride() : 0);
    return work;
}

/* Each runs the statement after it: for each of the crew's items, and for each step of one. */
#define TW_EACH_WORK(args, crew, work) \
    for (tw_work work = tw_first_work(crew); tw_find_work(args, &work); \
         work.item += tw_takers(crew) * tw_item_stride(), work.round++)
#define TW_EACH_STEP(work, step) \
    TW_NO_UNROLL \
    for (int step = work.first_step; step < work.end_step; step++)

#endif
