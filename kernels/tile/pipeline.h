/* The main loop of a product whose tiles come from the schedule. It hides all that keeps the matrix unit busy from one
 * tile to the next, and the kernel is left with its loads and its multiply:
 *
 *     ping-pong        copies of the crew take alternate tiles, so that one's epilogue hides behind the other's steps
 *     stagger          the other teams wait, a few steps from a tile's end, while the first has the unit to itself; its
 *                      epilogue then overlaps their last steps, and theirs its first steps of the next tile
 *     teams' turns     two teams that scale each step's sums start their multiplies in turn. In step with each other,
 *                      they would both leave the unit idle while they add
 *     deferred stores  results wait in registers, and leave during the next tile's steps (outbox.h)
 *     reading ahead    a wave reads its next operands while it multiplies, from step to step too (slice.h)
 *     split tiles      their parts are added up (split_k.h, cluster_split_k.h), or stored as batches for sum_parts.c
 *
 * The prelude names the ring, the product and the tile that stores its sums: TW_PIPELINE_RING, _PRODUCT and _OUT. */
#ifndef TW_TILE_PIPELINE_H
#define TW_TILE_PIPELINE_H

#include "tile/multiply.h"
#include "tile/outbox.h"
#include "tile/split_k.h"

#if TW_HAS_CLUSTERS
#include "tile/cluster_split_k.h"
#endif

#define TW_PIPELINE_SUMS TW_PIPELINE_PRODUCT.sums
#define TW_PIPELINE_CREW TW_PIPELINE_PRODUCT.sums.crew

TW_DEVICE void tw_open_schedule(void) {
#if TW_HAS_CLUSTERS
    if (TILING.split == TW_CLUSTER_SPLIT_K) tw_open_cluster_split(TW_PIPELINE_CREW.waves);
#endif
}

/* The loader calls it before each tile's loads. */
TW_DEVICE void tw_begin_loads(tw_work work) {
    if (work.round == 0) tw_follow_predecessor();
#if TW_HAS_CLUSTERS
    if (TILING.split == TW_CLUSTER_SPLIT_K) tw_barrier_wait(tw_stages_barrier(), ~work.round & 1);
#endif
}

enum { TW_TURN_BARRIERS = 13, TW_STAGGER_BARRIER = 15 }; /* a kernel whose teams take turns has few crews */

TW_DEVICE int tw_team_of(const tw_values *values) { return values->wave >= TW_PIPELINE_SUMS.team_waves; }

TW_DEVICE void tw_take_team_turn(const tw_values *values) {
#if TW_HAS_NAMED_BARRIERS
    if (TILING.teams_take_turns)
        tw_group_sync(TW_TURN_BARRIERS + tw_team_of(values), tw_crew_threads(TW_PIPELINE_CREW));
#endif
}

TW_DEVICE void tw_pass_team_turn(const tw_values *values) {
#if TW_HAS_NAMED_BARRIERS
    if (TILING.teams_take_turns)
        tw_group_arrive(TW_TURN_BARRIERS + !tw_team_of(values), tw_crew_threads(TW_PIPELINE_CREW));
#endif
}

#ifdef TW_HAS_ISSUER
#include "tile/pipeline_issued.h"
#else

typedef struct {
    tw_values values;
    tw_cursor cursor;
    tw_inbox inbox;
    tw_outbox outbox;
    tw_turn turn;
    tw_slice late; /* of the step before, if the product reads ahead */
    bool leads;    /* in this tile, the others will wait for this team */
    int late_step; /* at which this team waits for the first; or -1 */
} tw_pipeline;

TW_DEVICE void tw_open_pipeline(const tw_args *args, tw_pipeline *pipeline) {
#if __CUDA_ARCH__ >= 1000 && \
    !TW_HAS_TMA /* with the shuffle of tw_wave, ptxas would spill the addresses of the stores */
    tw_open_undefined(TW_PIPELINE_SUMS, &pipeline->values, (tw_u32)tw_thread() / TW_WAVE_SIZE);
#else
    tw_open_undefined(TW_PIPELINE_SUMS, &pipeline->values, tw_wave());
#endif
    pipeline->cursor = tw_consumer(TW_PIPELINE_RING, TW_PIPELINE_CREW);
    tw_open_inbox(&pipeline->values, &pipeline->inbox);
    pipeline->outbox = tw_empty_outbox();
    pipeline->turn = tw_first_turn(TW_PIPELINE_CREW);
    if (tw_team_of(&pipeline->values)) tw_pass_team_turn(&pipeline->values);
    if (tw_copy(TW_PIPELINE_CREW)) tw_skip(&pipeline->cursor, tw_copy(TW_PIPELINE_CREW) * args->schedule.steps);
}

/* Deferred sums leave no registers to hold tensors in. */
TW_DEVICE tw_inbox *tw_inbox_of(tw_pipeline *pipeline) { return TW_PIPELINE_OUT.defers_sums ? 0 : &pipeline->inbox; }

/* After which the epilogue's boxed tensor is fetched, by when the last results have left; or -1 for before the first.
 */
TW_DEVICE int tw_fetching_step(tw_work work) {
    const int steps = work.end_step - work.first_step;
    return TW_PIPELINE_CREW.copies > 1 || steps < 8 ? -1 : work.first_step + tw_least(steps / 2, 8);
}

/* Unless epilogues are long, only the last tile is staggered, having no multiplies after it. The first team may not end
 * two tiles before the others have seen the first, which a tile that fills the ring ensures. */
TW_DEVICE void tw_begin_tile(const tw_args *args, tw_pipeline *pipeline, tw_work work) {
    const bool is_first_team = !tw_team_of(&pipeline->values);
    const bool staggers = TILING.always_staggers ? work.end_step - work.first_step >= TW_PIPELINE_RING.stages
                                                 : work.item + tw_item_stride() >= args->schedule.items;
    pipeline->leads = staggers && is_first_team;
    pipeline->late_step = staggers && !is_first_team ? tw_most(work.first_step, work.end_step - TILING.stagger) : -1;
    tw_follow_predecessor();
    tw_prefetch_epilogue(args, TW_PIPELINE_SUMS, &pipeline->values, work.origin, tw_inbox_of(pipeline));
    if (tw_fetching_step(work) < 0) tw_fetch_boxed(args, TW_PIPELINE_SUMS, &pipeline->values, work.origin);
    if (TW_PIPELINE_PRODUCT.reads_ahead) tw_start_ahead(TW_PIPELINE_PRODUCT, &pipeline->values, &pipeline->late);
    /* Sums that left unconverted are copied for the next tile, which ptxas would do among its wgmma, and wait. */
    if (TW_PIPELINE_OUT.view.bytes == 4) tw_pin_values(TW_PIPELINE_SUMS, pipeline->values.at);
    tw_take_turn(TW_PIPELINE_CREW, &pipeline->turn);
}

/* Returns the step's stage. */
TW_DEVICE tw_shared tw_begin_step(tw_pipeline *pipeline, int step) {
#if TW_HAS_NAMED_BARRIERS
    if (TILING.stagger && step == pipeline->late_step)
        tw_group_sync(TW_STAGGER_BARRIER, tw_crew_threads(TW_PIPELINE_CREW));
#endif
    return tw_enter(&pipeline->cursor);
}

/* The step's multiply. */
TW_DEVICE void tw_multiply_step(tw_pipeline *pipeline, tw_operand a, tw_operand b, bool accumulate) {
    if (TW_PIPELINE_PRODUCT.reads_ahead)
        tw_multiply_ahead(TW_PIPELINE_PRODUCT, &pipeline->values, a, b, accumulate, &pipeline->late);
    else
        tw_multiply(TW_PIPELINE_PRODUCT, &pipeline->values, a, b, accumulate);
}

TW_DEVICE void tw_store_deferred(const tw_args *args, tw_pipeline *pipeline, bool all) {
    tw_store_waiting(args, TW_PIPELINE_OUT, TW_PIPELINE_SUMS, &pipeline->values, &pipeline->outbox, all);
}

/* Where there is time, deferred stores keep a few steps apart, which leaves more of the cache's bandwidth to the loads;
 * but a product that promotes its sums is slower for it. Teams take turns at epilogues, so that one always multiplies.
 */
TW_DEVICE bool tw_store_is_due(const tw_pipeline *pipeline, int step, int steps) {
    const tw_tile out = TW_PIPELINE_OUT;
    if (TW_PIPELINE_PRODUCT.promoted_depth) return true;
    if (out.defers_sums) step -= 1 + pipeline->values.wave / TW_PIPELINE_SUMS.team_waves * 2;
    return (step & (steps >= 4 * out.deferred ? 3 : steps >= 2 * out.deferred ? 1 : 0)) == 0;
}

/* Whose multiplies may still run when the next step starts. A ring of one stage has room for none. */
TW_DEVICE int tw_steps_in_flight(void) {
    return TW_PIPELINE_RING.stages > 1 ? tw_multiplies_in_flight(TW_PIPELINE_PRODUCT) : 0;
}

/* Follows the step's multiply. It leaves each stage once the multiplies have read it. */
TW_DEVICE void tw_end_step(const tw_args *args, tw_pipeline *pipeline, tw_work work, int step) {
    tw_settle(TW_PIPELINE_PRODUCT);
    if (tw_steps_in_flight() < tw_multiplies_in_flight(TW_PIPELINE_PRODUCT)) {
        tw_take(TW_PIPELINE_SUMS, &pipeline->values, 0);
        tw_give(TW_PIPELINE_SUMS, &pipeline->values);
    }
    if (step >= work.first_step + tw_steps_in_flight()) tw_leave(&pipeline->cursor);
    if (tw_store_is_due(pipeline, step, args->schedule.steps)) tw_store_deferred(args, pipeline, false);
    if (step == tw_fetching_step(work)) tw_fetch_boxed(args, TW_PIPELINE_SUMS, &pipeline->values, work.origin);
}

/* Takes the values. False in a wave that has handed its part of a split tile to another. */
TW_DEVICE bool tw_end_tile(const tw_args *args, tw_pipeline *pipeline, tw_work work) {
    const tw_crew crew = TW_PIPELINE_CREW;
    if (TW_PIPELINE_PRODUCT.reads_ahead) tw_multiply_slice(TW_PIPELINE_PRODUCT, &pipeline->values, &pipeline->late);
    tw_pass_turn(crew, &pipeline->turn);
#if TW_HAS_NAMED_BARRIERS
    if (TILING.stagger && pipeline->leads) tw_group_arrive(TW_STAGGER_BARRIER, tw_crew_threads(crew));
#endif
    tw_store_deferred(args, pipeline, true);
    tw_take(TW_PIPELINE_SUMS, &pipeline->values, 0);
    if (tw_steps_in_flight()) tw_leave(&pipeline->cursor);
    if (crew.copies > 1) tw_skip(&pipeline->cursor, (crew.copies - 1) * args->schedule.steps);
    tw_await_boxed(&pipeline->values, &pipeline->inbox);
#if TW_HAS_CLUSTERS
    if (TILING.split == TW_CLUSTER_SPLIT_K)
        return tw_add_cluster_parts(TW_PIPELINE_SUMS, &pipeline->values, &pipeline->cursor, work, args->schedule.cut);
#endif
    return TILING.split == TW_WHOLE_TILES || TILING.split == TW_LEAVE_PARTS || work.parts == 1 ||
           tw_add_split_parts(TW_PIPELINE_SUMS, &pipeline->values, work, args->partials, args->counters);
}

/* Stores the values, now or during the next tile. */
TW_DEVICE void tw_store_tile(const tw_args *args, tw_pipeline *pipeline, tw_work work) {
    if (TILING.split == TW_LEAVE_PARTS) work.origin.batch += work.part * (int)args->schedule.batches.value;
    tw_store_deferring(args, TW_PIPELINE_OUT, TW_PIPELINE_SUMS, &pipeline->values, work.origin, tw_inbox_of(pipeline),
                       &pipeline->outbox);
}

TW_DEVICE void tw_close_pipeline(const tw_args *args, tw_pipeline *pipeline) {
    if (!tw_team_of(&pipeline->values)) tw_take_team_turn(&pipeline->values); /* the last, which would stay open */
    tw_store_deferred(args, pipeline, true);
}

#endif
#endif
