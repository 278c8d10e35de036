/* A chunked SSD block's work items, and the states that they start from and leave.
 *
 * An item is a piece (piece.h) of one *tile*: HEADS heads of a group, by CHANNELS of head_dim. Blocks take items in
 * turn. Tiles run fastest, so the blocks that read the same b and c do so at the same time. */
#ifndef TW_SSD_WORK_H
#define TW_SSD_WORK_H

#include "ssd/piece.h"
#include "tile/accumulator.h"

typedef struct {
    piece tokens;
    int tile, row, head, channel;
} work;

/* Tells the compiler that a value from memory is the same in every lane, so that it can sit in a scalar register. */
TW_DEVICE int uniform(int value) { return (int)tw_shuffle((tw_u32)value, 0); }

TW_DEVICE int item_count(const tw_args *args) {
    return args->tiles *
           (HAS_CU_SEQLENS ? uniform(((const piece_counts *)args->pieces)->counts[SUMMARIZES]) : args->piece_count);
}

#define FOR_EACH_ITEM(item) for (int item = tw_block(); item < item_count(args); item += tw_blocks())

TW_DEVICE bool is_last_part(piece tokens) { return tokens.part == tokens.parts - 1; }

TW_DEVICE work work_of(const tw_args *args, tw_u32 item) {
    tw_u32 number = item / args->tiles, tile = item % args->tiles;
    work w;
    if (HAS_CU_SEQLENS) {
        w.tokens = listed_pieces(args, SUMMARIZES)[number];
        w.tokens.begin = uniform(w.tokens.begin);
        w.tokens.end = uniform(w.tokens.end);
    } else {
        int parts = SPLITS ? parts_of(args, (int)args->length) : 1, sequence = number / parts;
        w.tokens = cut_piece(sequence, tokens_of(args, sequence), number % parts, parts, sequence * parts);
    }
    if (SUMMARIZES && is_last_part(w.tokens)) w.tokens.end = w.tokens.begin;
    w.tile = tile;
    w.row = HAS_CU_SEQLENS ? 0 : w.tokens.sequence;
    w.head = tile / CHANNEL_TILES * HEADS;
    w.channel = tile % CHANNEL_TILES * CHANNELS;
    return w;
}

/* The corners of a chunk's tiles: of b or c, and of x, z or out. */
TW_DEVICE tw_point group_corner(const tw_args *args, work w, int token) {
    return tw_point_at((tw_index)w.row * args->groups + (tw_u32)w.head / args->group_heads, token, 0);
}

TW_DEVICE tw_point head_corner(const tw_args *args, work w, int token) {
    return tw_point_at((tw_index)w.row * args->heads + w.head, token, w.channel);
}

/* The same bytes, with rows and columns exchanged. */
TW_DEVICE tw_tile tw_transposed(tw_tile tile) {
    const tw_layout layout = {tile.layout.columns, tile.layout.rows, tile.layout.bytes, tile.layout.swizzle,
                              !tile.layout.is_transposed};
    return tw_tile_at(layout, tile.at);
}

/* A packed sequence's last chunk runs on into the next sequence, whose NaN a weight of zero would not remove. */
TW_DEVICE void clear_tail(tw_tile tile, int tokens, int thread, int threads) {
    const int line_parts = tw_line_bytes(tile.layout) / 16;
    TW_NO_UNROLL
    for (int part = tokens * line_parts + thread; part < CHUNK * line_parts; part += threads)
        tw_write_shared(tile.at + tw_swizzled(tile.layout, part / line_parts, part % line_parts * 16), tw_word(0), 16);
}

/* ---- States. An accumulator of the product UPDATE holds one: its rows are channels, from the work's first. ---- */

/* Where sum `i` belongs. Along a contiguous row, a thread's addresses differ by constants, and so take no registers. */
TW_DEVICE tw_place state_place(const tw_args *args, tw_view states, tw_index slot, work w, const tw_accumulator *state,
                               int i) {
    tw_cell cell = tw_sum_cell(UPDATE, state, i);
    if (states.vector == 1) return place_of(args, states, slot, w.head, w.channel + cell.row, cell.column);
    int ahead = i / UPDATE.sums % UPDATE.column_atoms * UPDATE.n +
                tw_atom_cell(UPDATE.id, TW_ATOM_D, 0, i % UPDATE.sums).column;
    tw_place place = place_of(args, states, slot, w.head, w.channel + cell.row, tw_sum_cell(UPDATE, state, 0).column);
    place.at += ahead * states.bytes;
    place.valid = place.valid && (STATE_COLUMNS == STATE_SIZE || cell.column < STATE_COLUMNS);
    return place;
}

TW_DEVICE void read_initial_state(const tw_args *args, work w, tw_accumulator *state) {
    const int run = tw_least(UPDATE.run, INITIAL_STATES.vector);
    tw_index slot = read_slot_of(args, w.tokens.sequence);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(UPDATE); i += run) {
        tw_bytes data = read_run(INITIAL_STATES, state_place(args, INITIAL_STATES, slot, w, state, i), run);
        TW_UNROLL
        for (int j = 0; j < run; j++) state->sum[i + j] = tw_unpack(INITIAL_STATES.dtype, data, j);
    }
}

TW_DEVICE void write_final_state(const tw_args *args, work w, const tw_accumulator *state) {
    const int run = tw_least(UPDATE.run, FINAL_STATES.vector);
    tw_index slot = write_slot_of(args, w.tokens.sequence);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(UPDATE); i += run) {
        tw_place to = state_place(args, FINAL_STATES, slot, w, state, i);
        tw_write_global(to.at, tw_pack(FINAL_STATES.dtype, state->sum + i, run), run * FINAL_STATES.bytes, to.valid);
    }
}

/* A carry is in the threads' own order: a line for every four sums, then one for the decay. `thread` counts among the
 * STATE_THREADS that hold the tile's states. */
enum { CARRY_LINE = 16 * STATE_THREADS };

TW_DEVICE char *carry_of(const tw_args *args, work w, int part, int thread) {
    tw_i64 carry = (tw_i64)(w.tokens.first_carry + part) * args->tiles + w.tile;
    return args->carries + carry * (tw_sum_count(UPDATE) / 4 + 1) * CARRY_LINE + 16 * thread;
}

TW_DEVICE void write_carry(char *carry, const tw_accumulator *state, float decay) {
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(UPDATE); i += 4, carry += CARRY_LINE)
        tw_write_global(carry, tw_pack(TW_F32, state->sum + i, 4), 16, true);
    tw_write_global(carry, tw_word(tw_f32_bits(decay)), 4, true);
}

TW_DEVICE void add_carry(const char *carry, tw_accumulator *state) {
    float decay = tw_unpack(TW_F32, tw_read_global(carry + tw_sum_count(UPDATE) / 4 * CARRY_LINE, 4, true), 0);
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(UPDATE); i += 4, carry += CARRY_LINE) {
        tw_bytes data = tw_read_global(carry, 16, true);
        TW_UNROLL
        for (int j = 0; j < 4; j++) state->sum[i + j] = tw_fma(state->sum[i + j], decay, tw_unpack(TW_F32, data, j));
    }
}

TW_DEVICE void open_state(const tw_args *args, work w, int thread, tw_accumulator *state) {
    if (HAS_INITIAL_STATES && (SUMMARIZES ? is_last_part(w.tokens) : !SPLITS || w.tokens.parts == 1)) {
        read_initial_state(args, w, state);
        return;
    }
    tw_fill(UPDATE, state, 0);
    if (SUMMARIZES || !SPLITS || w.tokens.parts == 1) return;
    TW_NO_UNROLL
    for (int part = HAS_INITIAL_STATES ? -1 : 0; part < w.tokens.part; part++)
        add_carry(carry_of(args, w, part < 0 ? w.tokens.parts - 1 : part, thread), state);
}

/* `decay` is the piece's total. */
TW_DEVICE void close_state(const tw_args *args, work w, int thread, const tw_accumulator *state, float decay) {
    if (SUMMARIZES) write_carry(carry_of(args, w, w.tokens.part, thread), state, decay);
    if (!SUMMARIZES && HAS_FINAL_STATES && is_last_part(w.tokens)) write_final_state(args, w, state);
}

/* ---- A chunk's decays ---- */

/* With s the steps and e the running sum of s * a * log2(e), a chunk has four tables with a float for each token. */
enum {
    EXPONENTS,  /* e[j] */
    STEPS,      /* s[j] */
    INHERITED,  /* 2^e[j]: what is left of the incoming state at token j */
    BEQUEATHED, /* s[j] * 2^(e[last] - e[j]): token j's share of the outgoing state */
    TABLES,
    TABLE_BYTES = 4 * CHUNK,
    LANE_TOKENS = (CHUNK + TW_WAVE_SIZE - 1) / TW_WAVE_SIZE,
};

/* A wave reads one head's dt for the chunk at `token`, each lane for LANE_TOKENS neighbours. */
TW_DEVICE void read_dt(const tw_args *args, work w, int token, int head, float *dt) {
    TW_UNROLL
    for (int i = 0; i < LANE_TOKENS; i++)
        dt[i] = read_real(args, DT, w.row, token + LANE_TOKENS * tw_lane() + i, head, 0);
}

/* Gives the lane's entries of each table. Tokens from `tokens` on take no step. One token's exponent is cut where its
 * decay is zero anyway, so that it cannot swamp the later ones in the running sum. */
TW_DEVICE void tabulate_decays(const tw_args *args, const float *dt, float bias, float a, int tokens,
                               float entries[TABLES][LANE_TOKENS]) {
    float *exponents = entries[EXPONENTS], *steps = entries[STEPS], own = 0;
    TW_UNROLL
    for (int i = 0; i < LANE_TOKENS; i++) {
        tw_u32 mask = LANE_TOKENS * tw_lane() + i < tokens ? ~0u : 0; /* a branch would run the tokens one by one */
        float step = step_of(args, dt[i] + bias);
        steps[i] = tw_bits_f32(tw_f32_bits(step) & mask);
        own += tw_bits_f32(tw_f32_bits(tw_maximum(step * a * LOG2_E, -128.0f)) & mask);
        exponents[i] = own;
    }
    float through = tw_running_sum(own), last = tw_from_lane(through, TW_WAVE_SIZE - 1);
    TW_UNROLL
    for (int i = 0; i < LANE_TOKENS; i++) {
        exponents[i] = through - (own - exponents[i]);
        entries[INHERITED][i] = tw_exp2(exponents[i]);
        entries[BEQUEATHED][i] = steps[i] * tw_exp2(last - exponents[i]);
    }
}

#endif
