/* A chunked SSD block's work items, and the states that they start from and leave.
 *
 * An item is a piece (piece.h) of one *tile*: HEADS heads of a group, by CHANNELS of head_dim. Blocks take items in
 * turn. Tiles run fastest, so the blocks that read the same b and c do so at the same time. */
#ifndef TW_SSD_WORK_H
#define TW_SSD_WORK_H

#include "ssd/piece.h"
#include "ssd/recurrence.h"

typedef struct {
    piece tokens;
    int tile, row, head, channel;
} work;

TW_DEVICE int item_count(const tw_args *args) {
    return args->tiles *
           (HAS_CU_SEQLENS ? tw_uniform(((const piece_counts *)args->pieces)->counts[SUMMARIZES]) : args->piece_count);
}

#define FOR_EACH_ITEM(item) for (int item = tw_block(); item < item_count(args); item += tw_blocks())

TW_DEVICE bool is_last_part(piece tokens) { return tokens.part == tokens.parts - 1; }

TW_DEVICE work work_of(const tw_args *args, tw_u32 item) {
    tw_u32 number = item / args->tiles, tile = item % args->tiles;
    work w;
    if (HAS_CU_SEQLENS) {
        w.tokens = listed_pieces(args, SUMMARIZES)[number];
        w.tokens.begin = tw_uniform(w.tokens.begin);
        w.tokens.end = tw_uniform(w.tokens.end);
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

/* ---- States. The sums STATE hold one: their rows are channels, from the work's first; or their columns, if the
 * kernel TURNS_STATE. ---- */

/* Where sum `i` belongs. Along a contiguous row, a thread's addresses differ by constants, and so take no registers. */
TW_DEVICE tw_place state_place(const tw_args *args, tw_view states, tw_index slot, work w, const tw_values *state,
                               int i) {
    tw_cell cell = tw_value_cell(STATE, state, i);
    if (TURNS_STATE) return place_of(args, states, slot, w.head, w.channel + cell.column, cell.row);
    if (states.vector == 1) return place_of(args, states, slot, w.head, w.channel + cell.row, cell.column);
    int ahead = i / STATE.values % STATE.column_atoms * STATE.n +
                tw_atom_cell(STATE.atom, TW_ATOM_D, 0, i % STATE.values).column;
    tw_place place = place_of(args, states, slot, w.head, w.channel + cell.row, tw_value_cell(STATE, state, 0).column);
    place.at += ahead * states.bytes;
    place.valid = place.valid && (STATE_COLUMNS == STATE_SIZE || cell.column < STATE_COLUMNS);
    return place;
}

TW_DEVICE void read_state(const tw_args *args, tw_view states, tw_index slot, work w, tw_values *state) {
    const int run = TURNS_STATE ? 1 : tw_least(STATE.run, states.vector);
    TW_UNROLL
    for (int i = 0; i < tw_value_count(STATE); i += run) {
        tw_bytes data = read_run(states, state_place(args, states, slot, w, state, i), run);
        TW_UNROLL
        for (int j = 0; j < run; j++) state->at[i + j] = tw_unpack(states.dtype, data, j);
    }
}

TW_DEVICE void write_state(const tw_args *args, tw_view states, tw_index slot, work w, const tw_values *state) {
    const int run = TURNS_STATE ? 1 : tw_least(STATE.run, states.vector);
    TW_UNROLL
    for (int i = 0; i < tw_value_count(STATE); i += run) {
        tw_place to = state_place(args, states, slot, w, state, i);
        tw_write_global(to.at, tw_pack(states.dtype, state->at + i, run), run * states.bytes, to.valid);
    }
}

/* A carry is in the threads' own order: a line for every four sums, then one for the decay. `thread` counts among the
 * STATE_THREADS that hold the tile's states. */
enum { CARRY_LINE = 16 * STATE_THREADS };

TW_DEVICE char *carry_of(const tw_args *args, work w, int part, int thread) {
    tw_i64 carry = (tw_i64)(w.tokens.first_carry + part) * args->tiles + w.tile;
    return args->carries + carry * (tw_value_count(STATE) / 4 + 1) * CARRY_LINE + 16 * thread;
}

TW_DEVICE void write_carry(char *carry, const tw_values *state, float decay) {
    TW_UNROLL
    for (int i = 0; i < tw_value_count(STATE); i += 4, carry += CARRY_LINE)
        tw_write_global(carry, tw_pack(TW_F32, state->at + i, 4), 16, true);
    tw_write_global(carry, tw_word(tw_f32_bits(decay)), 4, true);
}

TW_DEVICE void add_carry(const char *carry, tw_values *state) {
    float decay = tw_unpack(TW_F32, tw_read_global(carry + tw_value_count(STATE) / 4 * CARRY_LINE, 4, true), 0);
    TW_UNROLL
    for (int i = 0; i < tw_value_count(STATE); i += 4, carry += CARRY_LINE) {
        tw_bytes data = tw_read_global(carry, 16, true);
        TW_UNROLL
        for (int j = 0; j < 4; j++) state->at[i + j] = tw_fma(state->at[i + j], decay, tw_unpack(TW_F32, data, j));
    }
}

/* The first launch keeps a split sequence's initial state in SAVED_STATES, which lies over its last part's carry. */
TW_DEVICE bool starts_from_copy(piece tokens) { return HAS_INITIAL_STATES && SPLITS && tokens.parts > 1; }
TW_DEVICE int copy_slot(piece tokens) { return tokens.first_carry + tokens.parts - 1; }

TW_DEVICE void open_state(const tw_args *args, work w, int thread, tw_values *state) {
    if (!HAS_INITIAL_STATES || (SUMMARIZES && !is_last_part(w.tokens)))
        TW_EACH(STATE, i) state->at[i] = 0;
    else if (!SUMMARIZES && starts_from_copy(w.tokens))
        read_state(args, SAVED_STATES, copy_slot(w.tokens), w, state);
    else
        read_state(args, INITIAL_STATES, read_slot_of(args, w.tokens.sequence), w, state);
    if (SUMMARIZES || !SPLITS) return;
    TW_NO_UNROLL
    for (int part = 0; part < w.tokens.part; part++) add_carry(carry_of(args, w, part, thread), state);
}

/* `decay` is the piece's total. */
TW_DEVICE void close_state(const tw_args *args, work w, int thread, const tw_values *state, float decay) {
    if (!is_last_part(w.tokens)) {
        if (SUMMARIZES) write_carry(carry_of(args, w, w.tokens.part, thread), state, decay);
    } else if (SUMMARIZES) {
        if (HAS_INITIAL_STATES) write_state(args, SAVED_STATES, copy_slot(w.tokens), w, state);
    } else if (HAS_FINAL_STATES) {
        write_state(args, FINAL_STATES, write_slot_of(args, w.tokens.sequence), w, state);
    }
}

/* ---- Values that are not finite ----
 *
 * A chunk's products multiply its later tokens by zero, which does not remove a NaN or an infinity. Every such value
 * that could reach an earlier token also enters the state, and stays there. So a piece that ends with a state that is
 * not finite is done again, token by token, in place of close_state. */

/* Zero if all the thread's sums are finite, and else NaN. */
TW_DEVICE float poison_in(const tw_values *state) {
    float poison[4] = {0, 0, 0, 0};
    TW_EACH(STATE, i) poison[i % 4] = tw_fma(state->at[i], 0, poison[i % 4]);
    return poison[0] + poison[1] + (poison[2] + poison[3]);
}

/* The wave redoes WAVE_ROWS rows. It starts with the sequence, as the carries may be spoilt too. */
TW_DEVICE void redo_rows(const tw_args *args, work w, int first_row) {
    token_range tokens = tokens_of(args, w.tokens.sequence);
    tokens.end = w.tokens.end;
    state_rows rows =
        starts_from_copy(w.tokens)
            ? read_rows(args, SAVED_STATES, copy_slot(w.tokens), w.head, w.channel + first_row)
            : read_rows(args, INITIAL_STATES, read_slot_of(args, w.tokens.sequence), w.head, w.channel + first_row);
    run_tokens(args, &rows, tokens, w.tokens.begin, gate_unit(args, w.tokens.sequence, w.head));
    if (is_last_part(w.tokens)) write_rows(args, write_slot_of(args, w.tokens.sequence), &rows);
}

#endif
