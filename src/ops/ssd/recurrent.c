/* The launch of kernels/ssd_recurrent.c. */
#include "core/integer.h"
#include "ops/ssd/gpu.h"

enum {
    THREADS = 128,
    LANE_COLUMNS = 8,  /* fewer would need more shuffles for each row, and more would read b and c more often */
    LANE_VALUES = 32,  /* of the state, which is enough loads in flight to fill the memory pipe */
    STEP_VALUES = 16,  /* a step has no loop to hide its arithmetic behind, and needs more waves instead */
    MOST_STATE = 2048, /* a row must fit one wave's registers */
    SHORT_SUM = 32,    /* tokens, whose roundings need no compensation */
    MOST_BLOCKS_PER_SM = 1024,
};

typedef struct layout {
    int run, runs, row_lanes, rows;
    int64_t row_tiles;
} layout;

static layout layout_of(const tw_ssd *ssd, const tw_target *target) {
    bool is_wide = tw_ssd_tensor(ssd, TW_SSD_INITIAL_STATES)->dtype == TW_F32 ||
                   tw_ssd_tensor(ssd, TW_SSD_FINAL_STATES)->dtype == TW_F32;
    layout l = {.run = is_wide ? 4 : 8, .row_lanes = 1};
    while (l.row_lanes < target->wave_size && (int64_t)l.row_lanes * LANE_COLUMNS < ssd->state) l.row_lanes *= 2;
    l.runs = (int)tw_ceil_div(ssd->state, (int64_t)l.row_lanes * l.run);
    int row_stride = target->wave_size / l.row_lanes, values = ssd->is_step ? STEP_VALUES : LANE_VALUES;
    l.rows = (int)tw_max(1, tw_min(values / (l.runs * l.run), tw_ceil_div(ssd->head_dim, row_stride)));
    l.row_tiles = tw_max(1, tw_ceil_div(ssd->head_dim, (int64_t)l.rows * row_stride));
    return l;
}

static void bind_layout(tw_prelude *prelude, layout l, bool compensates) {
    tw_bind_constant(prelude, "RUN", l.run);
    tw_bind_constant(prelude, "RUNS", l.runs);
    tw_bind_constant(prelude, "ROW_LANES", l.row_lanes);
    tw_bind_constant(prelude, "ROWS", l.rows);
    tw_bind_constant(prelude, "COMPENSATES", compensates);
}

/* Two rows for each lane fit beside the chunked kernel's own registers, and a wave's rows divide sixteen. */
void tw_ssd_bind_redo(tw_prelude *prelude, const tw_ssd_fit *fit) {
    bind_layout(prelude, (layout){.run = LANE_COLUMNS / 2, .runs = 2, fit->state_size / LANE_COLUMNS, .rows = 2}, true);
}

const char *tw_ssd_recurrent_refusal(const tw_ssd *ssd, const tw_target *target) {
    if (ssd->state > MOST_STATE) return "the state size is over 2048";
    double rows = (double)tw_max(1, tw_term_planned(ssd->sequences)) * (double)tw_max(1, ssd->heads);
    if (rows * (double)layout_of(ssd, target).row_tiles > 1 << 30 || ssd->head_dim > 1 << 30)
        return "the states have too many rows";
    return NULL;
}

tw_status tw_ssd_lower_recurrent(const tw_task *task, int64_t most_tokens, tw_program *program) {
    const tw_ssd *ssd = task->detail;
    const tw_target *target = program->target;
    tw_arena *arena = program->arena;
    layout l = layout_of(ssd, target);
    tw_prelude prelude;
    tw_prelude_open(
        &prelude, program,
        &(tw_kernel_spec){"ssd_recurrent", "ssd_recurrent.c", .threads = THREADS, .overlaps_predecessor = true});
    bind_layout(&prelude, l, tw_min(most_tokens, tw_term_planned(ssd->length)) > SHORT_SUM);
    tw_bind_constant(&prelude, "IS_STEP", ssd->is_step && most_tokens > 0);
    tw_bind_constant(&prelude, "ROW_TILES", l.row_tiles);
    tw_bind_slot(&prelude, "most_recurrent", TW_SLOT_I64, tw_term_argument(arena, most_tokens));
    tw_ssd_bind_inputs(&prelude, task);

    tw_term items = tw_term_mul(arena, ssd->sequences, tw_term_argument(arena, ssd->heads * l.row_tiles));
    tw_term blocks = tw_term_ceil_div(arena, items, tw_term_constant(arena, THREADS / target->wave_size));
    tw_term most_blocks = tw_term_argument(arena, (int64_t)MOST_BLOCKS_PER_SM * target->sms);
    if (ssd->is_packed) {
        blocks = tw_term_max(arena, blocks, tw_term_argument(arena, target->sms)); /* for the zeros */
    } else {
        tw_term is_too_long = tw_term_div(arena, ssd->length, tw_term_argument(arena, most_tokens + 1));
        tw_term one = tw_term_constant(arena, 1);
        blocks = tw_term_mul(arena, blocks, tw_term_sub(arena, one, tw_term_min(arena, is_too_long, one)));
    }
    return tw_prelude_close(&prelude, tw_term_min(arena, blocks, most_blocks));
}
