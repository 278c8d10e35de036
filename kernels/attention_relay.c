/* Attention's gradients in five products, on sm90. A block owns a tile of keys, as the transposes of
 * attention/gradient.h have it, and each step also makes these keys' share of dQ:
 *
 *     LOAD     draws the block's items, and loads their tiles
 *     MATH     its two copies put their rows of dS^T in shared memory, and each multiplies a block of dQ from both
 *     RELAY    adds that parcel to its slot (attention/relay.h), once the tiles of earlier keys have added theirs
 *
 * That order gives the same bits on every run. Items are drawn in the same order, so a block waits only for blocks that
 * have started. All go from the last queries to the first: under any band, earlier keys then reach a slot no later.
 * attention_dq.c rounds the sums, and attention_shares.c adds up dK and dV where a group's heads are shared out. */
#include "attention/gradient.h"
#include "attention/relay.h"

/* ---- Items ---- */

TW_DEVICE int draw_item(const tw_args *args, tw_cursor *tickets) {
    const int item = tw_uniform(tw_lane() == 0 ? (int)tw_atomic_add(count_of(args, -1), 1) : 0);
    const tw_shared ticket = tw_in(TICKET, tw_enter(tickets)).at;
    if (tw_lane() == 0) tw_write_shared(ticket, tw_word(item), 4);
    tw_leave(tickets);
    return item;
}

TW_DEVICE int read_item(const tw_args *args, tw_cursor *tickets) {
    const int item = tw_uniform(tw_read_shared(tw_in(TICKET, tw_enter(tickets)).at, 4).word[0]);
    tw_leave(tickets);
    return item;
}

#define EACH_DRAWN_WORK(next_item, tickets, w) \
    work w; \
    TW_NO_UNROLL \
    for (int item; (item = next_item(args, &tickets)) < args->items;) \
        if (find_work(args, item, &w))

TW_DEVICE void load(const tw_args *args) {
    tw_cursor tickets = tw_producer(TICKETS, LOAD), owned = tw_producer(TILES, LOAD),
              streamed = tw_producer(STEPS, LOAD);
    EACH_DRAWN_WORK(draw_item, tickets, w) load_item(args, w, &owned, &streamed);
}

#if CLEANS
TW_DEVICE void clean(const tw_args *args) {
    tw_cursor tickets = tw_consumer(TICKETS, CLEAN), streamed = tw_consumer(STEPS, CLEAN);
    EACH_DRAWN_WORK(read_item, tickets, w) clean_item(args, w, &streamed);
}
#endif

/* ---- RELAY ---- */

/* The tiles of earlier keys that meet this step. */
TW_DEVICE int parcels_before(work w, int step) {
    return (tw_u32)w.first_row / ROWS - (HAS_HIGH ? (tw_u32)tw_most(step - w.high, 0) / ROWS : 0);
}

/* The compiler would remove a loop of plain reads. */
TW_DEVICE void await_count(tw_u64 *count, int parcels) {
    while (tw_atomic_add(count, 0) < (tw_u64)parcels) continue;
    tw_fence_device();
}

/* A parcel takes about a step to land, so the copies send in turn. The first of a slot overwrites it. */
TW_DEVICE void relay(const tw_args *args) {
    tw_cursor tickets = tw_consumer(TICKETS, RELAY), parcels = tw_consumer(PARCELS, RELAY);
    tw_u32 turn = tw_copy(RELAY);
    EACH_DRAWN_WORK(read_item, tickets, w) {
        const bool is_whole = !OWNS_PACKED || has_first_tile(args, w.sequence);
        EACH_STEP(w, head, step) {
            const bool sends = turn++ % RELAY.copies == 0 && tw_lane() == 0;
            const tw_i64 slot = slot_of(args, w, head, step);
            const int before = parcels_before(w, step);
            if (sends && before && is_whole) await_count(count_of(args, slot), before);
            tw_wave_sync();
            const tw_shared parcel = tw_in(PARCEL, tw_enter(&parcels)).at;
            if (sends) {
                tw_bulk_store(sum_of(args, slot), parcel, PARCEL_BYTES, before > 0);
                tw_box_stores_commit();
                tw_box_stores_wait(0);
            }
            tw_leave(&parcels);
            if (!sends) continue;
            tw_box_stores_finish();
            tw_fence_device();
            tw_atomic_add(count_of(args, slot), 1);
        }
        tw_wave_sync();
        tw_enter(&parcels); /* dK and dV have left through it */
        tw_leave(&parcels);
    }
}

/* ---- MATH ---- */

typedef struct {
    tw_cursor owned, streamed, own_scores, scores, parcels;
    tw_turn turn;
    int wave, copy;
    float gain;
    tw_values dk, dv;
} differentiator;

/* Keys past the sequence's end must add nothing to dQ, even if NaN. */
TW_DEVICE int own_keys(work w, const differentiator *it) { return w.keys.count - own_first_row(w, &it->dk); }

TW_DEVICE void clean_keys(work w, const differentiator *it, tw_shared tiles) {
    if (!(HAS_CU_SEQLENS_K || CUTS_KEYS) || own_keys(w, it) >= BLOCK) return;
    tw_clear_rows(MATH, tw_in(tw_nth(OWNED, it->copy), tiles), tw_most(own_keys(w, it), 0));
    tw_share_tiles(MATH);
}

TW_DEVICE void share_scores(work w, differentiator *it, tw_values *ds) {
    const int keys = own_keys(w, it);
    if (keys < BLOCK) TW_EACH(DP, i) if (tw_value_cell(DP, ds, i).row >= keys) ds->at[i] = 0;
    tw_put(DP, ds, tw_in(tw_nth(DS, it->copy), tw_enter(&it->own_scores)));
    tw_fence_async();
    tw_leave(&it->own_scores);
}

/* This copy's block of dQ, over the keys of both. */
TW_DEVICE void start_dq(differentiator *it, tw_shared tiles, tw_values *dq) {
    const tw_shared scores = tw_enter(&it->scores);
    TW_UNROLL
    for (int keys = 0; keys < MATH.copies; keys++) {
        const int own = 2 * keys + it->copy;
        tw_multiply(SHARE, dq, tw_transposed(tw_in(tw_nth(DS_BLOCK, BLOCKS_ARE_STACKED ? own : keys), scores)),
                    tw_transposed(tw_in(tw_nth(K_BLOCK, BLOCKS_ARE_STACKED ? keys : own), tiles)), keys > 0);
    }
}

TW_DEVICE void pack_parcel(differentiator *it, const tw_values *dq) {
    const tw_shared parcel = tw_in(PARCEL, tw_enter(&it->parcels)).at;
    TW_UNROLL
    for (int quad = 0; quad < BLOCK_QUADS; quad++)
        tw_write_shared(parcel + quad_offset(it->copy, quad, tw_crew_thread(MATH)),
                        tw_pack(TW_F32, dq->at + 4 * quad, 4), QUAD_BYTES);
}

/* The fence takes a while, so it waits until the next step's multiplies run. */
TW_DEVICE void post_parcel(differentiator *it) {
    tw_fence_async();
    tw_leave(&it->parcels);
}

TW_DEVICE void take_step(const tw_args *args, work w, int head, int step, tw_shared tiles, bool has_parcel,
                         differentiator *it) {
    tw_values s, dp, dq;
    tw_fragments p, ds;
    tw_open_undefined(S, &s, it->wave), tw_open_undefined(DP, &dp, it->wave);
    const tw_u32 cell = read_cell(args, w, &s, step);
    const tw_shared stage = tw_enter(&it->streamed);
    take_turn(TO_MULTIPLY, &it->turn);
    tw_multiply(SCORE, &s, tw_in(tw_nth(OWNED, it->copy), tiles), tw_in(STREAMED, stage), false);
    tw_multiply(PULL, &dp, tw_in(tw_nth(OWNED_2, it->copy), tiles), tw_in(STREAMED_2, stage), false);
    pass_turn(TO_MULTIPLY, &it->turn);
    if (has_parcel) post_parcel(it);

    take_turn(TO_WEIGH, &it->turn);
    tw_take(S, &s, 0), tw_take(DP, &dp, 0);
    differentiate(args, w, head, step, cell, stage, 0, it->gain, &s, &dp);
    pass_turn(TO_WEIGH, &it->turn);
    share_scores(w, it, &dp);
    tw_round(MIX_2, S, &s, &p), tw_round(MIX, DP, &dp, &ds);

    take_turn(TO_MULTIPLY, &it->turn);
    tw_multiply_rounded(MIX_2, &it->dv, &p, tw_transposed(tw_in(STREAMED_2, stage)), true);
    tw_multiply_rounded(MIX, &it->dk, &ds, tw_transposed(tw_in(STREAMED, stage)), true);
    tw_open_undefined(DQ, &dq, it->wave);
    start_dq(it, tiles, &dq);
    pass_turn(TO_MULTIPLY, &it->turn);
    await_sums(G_2, &it->dv, MATH.copies), await_sums(G, &it->dk, MATH.copies);
    tw_leave(&it->streamed);
    tw_take(DQ, &dq, 0);
    tw_leave(&it->scores);
    pack_parcel(it, &dq);
}

/* For its buffers, each wave borrows its part of a stage of the parcels. */
TW_DEVICE void store_through(const tw_args *args, work w, int result, tw_tile tile, tw_sums sums, tw_values *values,
                             tw_shared stage) {
    const int room = PARCEL_BYTES / (MATH.copies * MATH.waves), used = tile.buffers * tw_layout_bytes(tile.layout);
    tile.offset = stage - tw_shared_base() + values->crew_wave * (room - used);
    store_gradient(args, w, result, tile, sums, values, gradient_corner(args, w));
    tw_await_sends(tile, 0);
}

TW_DEVICE void store_gradients(const tw_args *args, work w, differentiator *it) {
    const tw_shared stage = tw_enter(&it->parcels);
    store_through(args, w, K_GRADIENT, GRADIENT, G, &it->dk, stage);
    store_through(args, w, V_GRADIENT, GRADIENT_2, G_2, &it->dv, stage);
    tw_leave(&it->parcels);
    tw_wave_sync(); /* as in store_result */
}

TW_DEVICE void compute(const tw_args *args) {
    differentiator it;
    tw_cursor tickets = tw_consumer(TICKETS, MATH);
    it.owned = tw_consumer(TILES, MATH), it.streamed = tw_consumer(STEPS, MATH),
    it.parcels = tw_producer(PARCELS, MATH);
    it.own_scores = tw_producer(SCORES, MATH), it.scores = tw_consumer(SCORES, MATH);
    it.turn = tw_first_turn(MATH);
    it.wave = tw_wave(), it.copy = tw_copy(MATH);
    EACH_DRAWN_WORK(read_item, tickets, w) {
        tw_open_values(G, &it.dk), tw_open_values(G_2, &it.dv);
        if (w.begin < w.end) {
            it.gain = ds_gain(args, w);
            const tw_shared tiles = tw_enter(&it.owned);
            clean_keys(w, &it, tiles);
            bool has_parcel = false;
            EACH_STEP(w, head, step) take_step(args, w, head, step, tiles, has_parcel, &it), has_parcel = true;
            tw_leave(&it.owned);
            post_parcel(&it);
        }
        store_gradients(args, w, &it);
    }
}

TW_KERNEL(attention_relay) { run_crews(args); }
