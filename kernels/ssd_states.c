/* The two scans of SSD's backward pass, which leave a state for each chunk in STATES. With the tables of ssd/decay.h:
 *
 *     FORWARD     S  = INHERITED[last] S  + X^T  diag(BEQUEATHED) B      from the initial state
 *     BACKWARD    dS = INHERITED[last] dS + dY^T diag(INHERITED)  C      from the final state's gradient, last to first
 *
 * A block takes one tile of one state through a whole sequence, in f32 registers. That is a chain of short steps, so
 * other crews do all that they can: WEIGH applies the diagonal in place, and two waves of STORE take turns to send.
 *
 * In f16 the registers count in the unit of X or dY, and STATES in the state's own. */
#include "ssd/backward.h"

typedef struct {
    token_range tokens;
    int sequence, first_chunk, chunks;
    int direction, head, channel, column;
    float unit, state_unit, tile_unit; /* the last is what X_TILE or DY_TILE already counts in */
} scan;

/* Heads run before directions, so the blocks that read the same b or c do so at the same time. */
TW_DEVICE scan scan_of(const tw_args *args, tw_u32 item) {
    scan s;
    s.column = item % STATE_TILES * COLUMNS, item /= STATE_TILES;
    s.channel = item % CHANNEL_TILES * CHANNELS, item /= CHANNEL_TILES;
    s.head = args->first_head + item % args->head_count, item /= args->head_count;
    s.direction = item % DIRECTIONS;
    s.sequence = item / DIRECTIONS;
    s.tokens = tokens_of(args, s.sequence);
    s.first_chunk = first_chunk(args, s.sequence);
    s.chunks = tw_uniform((int)(s.tokens.end - s.tokens.begin + CHUNK - 1) / CHUNK);
    s.unit = unit_of(args, s.sequence, s.head, OF_X + s.direction);
    s.state_unit = unit_of(args, s.sequence, s.head, OF_STATE + s.direction);
    s.tile_unit = s.direction == BACKWARD ? dy_unit_of(args, s.sequence, s.head) : 1;
    return s;
}

TW_DEVICE chunk chunk_at_step(scan s, int step) {
    return chunk_in(s.tokens, s.first_chunk, s.direction == FORWARD ? step : s.chunks - 1 - step);
}

#define EACH_SCAN(item) for (int item = tw_block(); item < args->items; item += tw_blocks())

TW_DEVICE void load_chunks(const tw_args *args, tw_cursor *ring, scan s, tw_tile of_head, tw_tile of_group, int table) {
    const int group = (tw_u32)s.head / args->group_heads;
    for (int step = 0; step < s.chunks; step++) {
        const chunk c = chunk_at_step(s, step);
        tw_enter(ring);
        tw_load(args, ring, of_head, token_corner(c, args->heads, s.head, s.channel));
        tw_load(args, ring, of_group, token_corner(c, args->groups, group, s.column));
        tw_load(args, ring, tw_nth(TABLE, 0), decays_corner(args, c, s.head, table));
        tw_load(args, ring, tw_nth(TABLE, 1), decays_corner(args, c, s.head, INHERITED));
        tw_leave(ring);
    }
}

TW_DEVICE void load(const tw_args *args) {
    tw_cursor ring = tw_producer(CHUNKS, LOAD);
    EACH_SCAN(item) {
        const scan s = scan_of(args, item);
        if (s.direction == FORWARD) load_chunks(args, &ring, s, X_TILE, B_TILE, BEQUEATHED);
        if (s.direction == BACKWARD) load_chunks(args, &ring, s, DY_TILE, C_TILE, INHERITED);
    }
}

TW_DEVICE void weigh_chunks(tw_cursor *ring, scan s, tw_tile of_head, tw_tile of_group) {
    const int run = of_head.layout.is_transposed ? 1 : 16 / of_head.layout.bytes, row_runs = CHANNELS / run;
    const int threads = tw_crew_threads(WEIGH), together = tw_least(CHUNK * row_runs / threads, 4);
    for (int step = 0; step < s.chunks; step++) {
        const tw_shared stage = tw_enter(ring);
        const int tokens = chunk_at_step(s, step).tokens;
        if (HAS_CU_SEQLENS && tokens < CHUNK) {
            tw_clear_rows(WEIGH, tw_in(of_head, stage), tokens);
            tw_clear_rows(WEIGH, tw_in(of_group, stage), tokens);
            tw_crew_sync(WEIGH);
        }
        TW_NO_UNROLL
        for (int first = 0; first < CHUNK * row_runs; first += together * threads) {
            tw_shared at[4];
            tw_bytes runs[4];
            float weights[4], values[8];
            TW_UNROLL
            for (int i = 0; i < together; i++) {
                const tw_u32 place = first + i * threads + tw_crew_thread(WEIGH), row = place / row_runs;
                at[i] = tw_element_at(tw_in(of_head, stage), row, place % row_runs * run);
                runs[i] = tw_read_shared(at[i], run * of_head.layout.bytes);
                weights[i] = tw_read_real(tw_element_at(tw_in(TABLE, stage), 0, row)) * in_unit(s.tile_unit, s.unit);
            }
            TW_UNROLL
            for (int i = 0; i < together; i++) {
                TW_UNROLL
                for (int j = 0; j < run; j++) values[j] = tw_unpack(DTYPE, runs[i], j) * weights[i];
                tw_write_shared(at[i], tw_pack(DTYPE, values, run), run * of_head.layout.bytes);
            }
        }
        tw_fence_async();
        tw_leave(ring);
    }
}

TW_DEVICE void weigh(const tw_args *args) {
    tw_cursor ring = tw_consumer(CHUNKS, WEIGH);
    EACH_SCAN(item) {
        const scan s = scan_of(args, item);
        if (s.direction == FORWARD) weigh_chunks(&ring, s, X_TILE, B_TILE);
        if (s.direction == BACKWARD) weigh_chunks(&ring, s, DY_TILE, C_TILE);
    }
}

TW_DEVICE void open_state(const tw_args *args, scan s, tw_view states, tw_index slot, tw_values *state) {
    tw_open_values(STATE, state);
    tw_take(STATE, state, 0);
    TW_EACH(STATE, i) {
        const tw_cell cell = tw_value_cell(STATE, state, i);
        state->at[i] =
            in_unit(read_real(args, states, slot, s.head, s.channel + cell.row, s.column + cell.column), s.unit);
    }
    tw_pin_values(STATE, state->at);
}

/* It leaves the values in the state's unit. */
TW_DEVICE void pass_on(tw_cursor *outgoing, scan s, tw_values *state) {
    TW_EACH(STATE, i) state->at[i] *= in_unit(s.unit, s.state_unit);
    tw_put(STATE, state, tw_in(STATES, tw_enter(outgoing)));
    tw_leave(outgoing);
}

TW_DEVICE void scan_chunks(tw_cursor *ring, tw_cursor *outgoing, scan s, tw_product update, tw_tile of_head,
                           tw_tile of_group, tw_values *state) {
    TW_NO_UNROLL
    for (int step = 0; step < s.chunks; step++) {
        const tw_shared stage = tw_enter(ring);
        const float decay = tw_read_real(tw_element_at(tw_in(tw_nth(TABLE, 1), stage), 0, CHUNK - 1));
        tw_values entering = *state;
        if (!STATE.is_async) pass_on(outgoing, s, state);
        TW_EACH(STATE, i) state->at[i] *= STATE.is_async ? decay : decay * in_unit(s.state_unit, s.unit);
        tw_give(STATE, state);
        tw_multiply(update, state, tw_transposed(tw_in(of_head, stage)), tw_transposed(tw_in(of_group, stage)), true);
        if (STATE.is_async) pass_on(outgoing, s, &entering);
        tw_take(STATE, state, 0);
        tw_leave(ring);
    }
}

TW_DEVICE void compute(const tw_args *args) {
    tw_cursor ring = tw_consumer(CHUNKS, SCAN), outgoing = tw_producer(RESULTS, SCAN);
    EACH_SCAN(item) {
        const scan s = scan_of(args, item);
        tw_values state;
        if (s.direction == FORWARD) {
            open_state(args, s, INITIAL_STATES, read_slot_of(args, s.sequence), &state);
            scan_chunks(&ring, &outgoing, s, UPDATE, X_TILE, B_TILE, &state);
            continue;
        }
        open_state(args, s, FINAL_STATES, write_slot_of(args, s.sequence), &state);
        scan_chunks(&ring, &outgoing, s, PULL, DY_TILE, C_TILE, &state);
        TW_EACH(STATE, i) {
            const tw_cell cell = tw_value_cell(STATE, &state, i);
            write_real(args, D_INITIAL_STATES, s.sequence, s.head, s.channel + cell.row, s.column + cell.column,
                       state.at[i] * s.unit);
        }
    }
}

TW_DEVICE void store(const tw_args *args) {
    tw_cursor ring = tw_consumer(RESULTS, STORE);
    tw_u32 turn = tw_copy(STORE);
    EACH_SCAN(item) {
        const scan s = scan_of(args, item);
        for (int step = 0; step < s.chunks; step++) {
            if (turn++ % STORE.copies) {
                tw_skip(&ring, 1);
                continue;
            }
            const tw_point to = state_corner(args, chunk_at_step(s, step), s.head, s.direction, s.channel, s.column);
            tw_send(args, STATES, to, tw_in(STATES, tw_enter(&ring)).at);
            tw_await_sends(STATES, 0);
            tw_leave(&ring);
        }
    }
}

TW_KERNEL(ssd_states) {
    tw_follow_predecessor();
    if (tw_become(SCAN)) {
        compute(args);
    } else if (tw_become(WEIGH)) {
        weigh(args);
    } else if (tw_become(MOVE)) {
        if (tw_become(LOAD)) load(args);
        if (tw_become(STORE)) store(args);
    }
}
