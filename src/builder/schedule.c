#include "builder/schedule.h"

#include "core/integer.h"

int64_t tw_schedule_most_parts(const tw_schedule_spec *schedule) { return 2 * (int64_t)schedule->clusters; }

/* The tiles in flight under one cache read the fewest bytes when they cover a square. */
static int band_rows(const tw_schedule_spec *schedule, int chiplets) {
    int clusters = chiplets ? schedule->clusters / chiplets : schedule->clusters;
    int rows = 1, height = schedule->rows * schedule->row_blocks, width = schedule->columns * schedule->column_blocks;
    while (!schedule->keeps_columns && 2 * rows * rows * height < clusters * width) rows *= 2;
    return rows;
}

/* 1 or 0. */
static tw_term exceeds(tw_arena *arena, tw_term a, tw_term b) {
    const tw_term excess = tw_term_max(arena, tw_term_sub(arena, a, b), tw_term_constant(arena, 0));
    return tw_term_min(arena, excess, tw_term_constant(arena, 1));
}

static void print_tiling(tw_text *text, const tw_schedule_spec *schedule, int chiplets) {
    const char *split = schedule->splits_in_cluster ? "TW_CLUSTER_SPLIT_K"
                        : schedule->leaves_parts    ? "TW_LEAVE_PARTS"
                        : schedule->is_stream_k     ? "TW_STREAM_K"
                        : schedule->parts           ? "TW_SPLIT_K"
                                                    : "TW_WHOLE_TILES";
    TW_PRINT_FIELDS(text, "TW_CONSTANT tw_tiling TILING = {", "", {"rows", schedule->rows},
                    {"columns", schedule->columns}, {"row_blocks", schedule->row_blocks},
                    {"column_blocks", schedule->column_blocks});
    tw_print(text, ", .split = %s", split);
    TW_PRINT_FIELDS(text, ", ", "", {"batch_is_inner", schedule->batch_is_inner},
                    {"keeps_columns", schedule->keeps_columns}, {"stagger", schedule->stagger},
                    {"always_staggers", schedule->always_staggers}, {"teams_take_turns", schedule->teams_take_turns},
                    {"barriers", schedule->barriers}, {"grain", schedule->grain}, {"chiplets", chiplets});
    tw_print(text, "};\n");
}

void tw_bind_segments(tw_prelude *prelude, const tw_schedule_spec *schedule, const tw_access *offsets,
                      tw_term *extents) {
    tw_arena *arena = prelude->arena;
    tw_bind_constant(prelude, "TW_SEGMENTS", 1);
    tw_bind_view(prelude, "SEGMENTS", offsets);
    tw_bind_slot(prelude, "segment_count", TW_SLOT_I32, extents[TW_BATCH]);
    tw_bind_slot(prelude, "segment_rows", TW_SLOT_I64, extents[TW_ROW]);
    tw_term slack = tw_term_constant(arena, (int64_t)schedule->rows * schedule->row_blocks - 1);
    tw_term occupied = tw_term_min(arena, extents[TW_BATCH], extents[TW_ROW]);
    extents[TW_ROW] = tw_term_add(arena, extents[TW_ROW], tw_term_mul(arena, occupied, slack));
    extents[TW_BATCH] = tw_term_constant(arena, 1);
}

tw_term tw_bind_schedule(tw_prelude *prelude, const tw_schedule_spec *schedule, const tw_term *extents, tw_term steps) {
    tw_arena *arena = prelude->arena;
    int chiplets = prelude->program->target->chiplets;
    tw_term one = tw_term_constant(arena, 1), clusters = tw_term_argument(arena, schedule->clusters);
    tw_term batches = extents[TW_BATCH];
    tw_term row_tiles = tw_term_ceil_div(arena, extents[TW_ROW],
                                         tw_term_constant(arena, (int64_t)schedule->rows * schedule->row_blocks));
    tw_term column_tiles = tw_term_ceil_div(
        arena, extents[TW_COLUMN], tw_term_constant(arena, (int64_t)schedule->columns * schedule->column_blocks));
    tw_term batch_tiles = tw_term_mul(arena, row_tiles, column_tiles), tiles = tw_term_mul(arena, batches, batch_tiles);

    tw_term band =
        tw_term_max(arena, one, tw_term_min(arena, row_tiles, tw_term_argument(arena, band_rows(schedule, chiplets))));
    /* If a whole band is in flight anyway, neighbouring blocks should share the larger operand: a tall product goes row
     * by row. */
    tw_term is_tall = exceeds(arena, extents[TW_ROW], extents[TW_COLUMN]);
    tw_term fits = exceeds(arena, tw_term_add(arena, clusters, one), tw_term_mul(arena, band, column_tiles));
    band =
        tw_term_max(arena, one, tw_term_mul(arena, band, tw_term_sub(arena, one, tw_term_mul(arena, is_tall, fits))));
    tw_term last_row = tw_term_sub(arena, tw_term_max(arena, row_tiles, one), one);
    tw_term last_band = tw_term_add(arena, tw_term_mod(arena, last_row, band), one);

    tw_term late = schedule->parts ? tw_term_mod(arena, tiles, clusters) : tw_term_constant(arena, 0);
    if (schedule->splits_in_cluster) late = tiles;
    tw_term whole = tw_term_sub(arena, tiles, late), streamed = one, cut = one, items = whole;
    tw_term most_parts = tw_term_argument(arena, tw_schedule_most_parts(schedule));
    if (schedule->is_stream_k) {
        streamed = tw_term_mul(arena, late, steps);
        cut = tw_term_ceil_div(arena, streamed, clusters);
        items = tw_term_add(arena, whole, tw_term_mul(arena, tw_term_min(arena, late, one), most_parts));
    } else if (schedule->splits_in_cluster) {
        cut = tw_term_argument(arena, schedule->parts);
        items = tw_term_mul(arena, tiles, cut);
        clusters = tw_term_argument(arena, (int64_t)tw_resident_clusters(schedule->clusters, schedule->parts) *
                                               schedule->parts);
    } else if (schedule->parts) {
        cut = tw_term_min(arena, tw_term_div(arena, most_parts, late), tw_term_argument(arena, schedule->parts));
        items = tw_term_add(arena, whole, tw_term_mul(arena, late, cut));
    }
    tw_term launched = tw_term_min(arena, items, clusters);

    const tw_slot members[] = {
        {TW_SLOT_I32, items, 0},
        {TW_SLOT_I32, whole, 0},
        {TW_SLOT_I32, steps, 0},
        {TW_SLOT_I32, streamed, 0},
        {TW_SLOT_I32, row_tiles, 0},
        {TW_SLOT_I32, column_tiles, 0},
        {TW_SLOT_DIVISOR32, cut, 0},
        {TW_SLOT_DIVISOR32, batches, 0},
        {TW_SLOT_DIVISOR32, batch_tiles, 0},
        {TW_SLOT_DIVISOR32, tw_term_mul(arena, band, column_tiles), 0},
        {TW_SLOT_DIVISOR32, band, 0},
        {TW_SLOT_DIVISOR32, last_band, 0},
    };
    tw_bind_record(prelude, "tw_schedule", "schedule", members, TW_COUNT(members));
    tw_bind_constant(prelude, "TW_HAS_SCHEDULE", 1);
    print_tiling(&prelude->descriptors, schedule, chiplets);
    return tw_term_mul(arena, launched,
                       tw_term_constant(arena, (int64_t)schedule->row_blocks * schedule->column_blocks));
}
