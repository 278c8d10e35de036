/* Mamba-2 SSD on Hopper, in one pass over the tokens. For each chunk, with the tables of ssd/work.h:
 *
 *     mixing[i][j] = (C B^T)[i][j] * STEPS[j] * 2^(EXPONENTS[i] - EXPONENTS[j]), for j <= i
 *     Y^T          = S C^T diag(INHERITED) + X^T mixing^T + d X^T
 *     S            = INHERITED[last] S + X^T diag(BEQUEATHED) B
 *
 * Y is computed transposed so that S, the sums of one product, is operand A of another and never leaves its registers.
 * A stage holds one chunk, and passes through four roles:
 *
 *     load    one wave starts the copies of b, c, x and z, and two take turns to make the tables
 *     mix     one team multiplies C B^T, once for all the block's heads, and writes each head's mixing matrix
 *     scan    TEAMS teams each hold 64 rows of a state, and write their Y over their X
 *     store   one wave sends Y out
 *
 * A launch that SUMMARIZES only updates S, so its stages go from load to scan and back. */
#include "ssd/work.h"
#include "tile/fragment.h"
#include "tile/load.h"
#include "tile/relay.h"

enum { COPY_WAVE, STORE_WAVE, FIRST_TABLE_WAVE, TABLE_WAVES = 2 };
enum { TEAM_WAVES = 4, TEAM_THREADS = TEAM_WAVES * TW_WAVE_SIZE, TEAM_ROWS = 64 };
enum { LOAD, MIX, SCAN = SUMMARIZES ? 1 : 2, STORE };
enum { CHUNK_FRAGMENTS = CHUNK / TW_FRAGMENT, STATE_FRAGMENTS = STATE_SIZE / TW_FRAGMENT };

/* Two of the largest states take half the block's registers, and every role must do with few. */
enum { IS_CRAMPED = TEAMS * STATE_SIZE > 256 };

TW_CONSTANT tw_relay_shape RELAY = {SUMMARIZES ? 2 : 4,
                                    {2, SUMMARIZES ? TEAMS *TEAM_WAVES : TEAM_WAVES, TEAMS *TEAM_WAVES, 1}};

/* ---- What a stage holds. Teams have a head each, or else share one and have 64 of its channels each. ---- */

TW_DEVICE work team_work(work w, int team) {
    *(HEADS > 1 ? &w.head : &w.channel) += HEADS > 1 ? team : team * TEAM_ROWS;
    return w;
}

TW_DEVICE tw_window team_window(tw_window window, int team) {
    window.offset += team * tw_layout_bytes(window.layout);
    return window;
}

TW_DEVICE tw_tile mixing_in(tw_shared stage, int head) {
    const tw_layout layout = {CHUNK, CHUNK, 2, 128, false};
    return tw_tile_at(layout, stage + MIXING_OFFSET + head * tw_layout_bytes(layout));
}

TW_DEVICE tw_shared table_in(tw_shared stage, int head, int table) {
    return stage + TABLES_OFFSET + (head * TABLES + table) * TABLE_BYTES;
}

/* The matrix unit goes first at the shared memory, so a read that is issued during a product takes several times as
 * long. Roles therefore read all that they can before they start one. */
TW_DEVICE void read_table(tw_shared table, tw_bytes *entries) {
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++) entries[k] = tw_read_columns(table, k);
}

TW_DEVICE float table_entry(tw_shared table, int token) {
    return tw_unpack(TW_F32, tw_read_shared(tw_column_entry(table, token), 4), 0);
}

/* ---- Load ---- */

TW_DEVICE void copy_chunks(const tw_args *args, tw_ring *ring, work w) {
    for (int token = w.tokens.begin; token < w.tokens.end; token += CHUNK) {
        tw_relay_take(ring, RELAY, LOAD);
        if (tw_elect()) {
            TW_UNROLL
            for (int team = 0; team < TEAMS; team++) {
                tw_point corner = head_corner(args, team_work(w, team), token);
                tw_load(args, ring, team_window(X, team), corner);
                if (HAS_Z && !SUMMARIZES) tw_load(args, ring, team_window(Z, team), corner);
            }
            tw_load(args, ring, B, group_corner(args, w, token));
            if (!SUMMARIZES) tw_load(args, ring, C, group_corner(args, w, token));
        }
        tw_relay_pass(ring, LOAD);
    }
}

/* Here STEPS holds EXPONENTS[j] - log2(step), so that one exponential gives an element's whole weight. */
TW_DEVICE void write_tables(tw_shared stage, int head, float entries[TABLES][LANE_TOKENS]) {
    TW_UNROLL
    for (int i = 0; i < LANE_TOKENS; i++) entries[STEPS][i] = entries[EXPONENTS][i] - tw_log2(entries[STEPS][i]);
    TW_UNROLL
    for (int table = 0; table < TABLES; table++)
        tw_write_shared(tw_column_entry(table_in(stage, head, table), LANE_TOKENS * tw_lane()),
                        table == BEQUEATHED ? tw_pack_factors(DTYPE, entries[table])
                                            : tw_pack(TW_F32, entries[table], LANE_TOKENS),
                        4 * LANE_TOKENS);
}

/* dt comes through registers. Taking turns gives each wave two chunks' time to wait for it. */
TW_DEVICE void tabulate_chunks(const tw_args *args, tw_ring *ring, work w, int *turn) {
    float a[HEADS], bias[HEADS], dt[HEADS][LANE_TOKENS];
    TW_UNROLL
    for (int head = 0; head < HEADS; head++) {
        a[head] = read_real(args, A, w.head + head, 0, 0, 0);
        bias[head] = read_real(args, DT_BIAS, w.head + head, 0, 0, 0);
    }
    for (int token = w.tokens.begin; token < w.tokens.end; token += CHUNK) {
        if (++*turn % TABLE_WAVES) {
            tw_ring_advance(ring);
            continue;
        }
        TW_UNROLL
        for (int head = 0; head < HEADS; head++) read_dt(args, w, token, w.head + head, dt[head]);
        float entries[HEADS][TABLES][LANE_TOKENS];
        TW_UNROLL
        for (int head = 0; head < HEADS; head++)
            tabulate_decays(args, dt[head], bias[head], a[head], w.tokens.end - token, entries[head]);
        tw_shared stage = tw_relay_take(ring, RELAY, LOAD);
        TW_UNROLL
        for (int head = 0; head < HEADS; head++) write_tables(stage, head, entries[head]);
        tw_relay_pass(ring, LOAD);
    }
}

/* ---- Mix ---- */

/* Clears what lies above the diagonal in fragment `k`, by masks, as it may be infinite. The thread's first cell lies
 * `below` rows below the diagonal. */
TW_DEVICE tw_bytes lower_triangle(tw_bytes fragment, int below, int k) {
    TW_UNROLL
    for (int pair = 0; pair < 4; pair++) {
        tw_cell step = tw_atom_cell(OVERLAP.id, TW_ATOM_D, 0, k * TW_FRAGMENT_VALUES + 2 * pair);
        int rise = step.column - step.row;
        fragment.word[pair] &= below > rise ? 0xffffffffu : below == rise ? 0xffffu : 0;
    }
    return fragment;
}

/* Of the thread's cells of one head's mixing matrix. */
typedef struct {
    float rows[2];
    tw_bytes columns[CHUNK_FRAGMENTS];
} exponents;

TW_DEVICE void read_exponents(tw_shared stage, int head, tw_cell first, exponents *e) {
    TW_UNROLL
    for (int i = 0; i < 2; i++) e->rows[i] = table_entry(table_in(stage, head, EXPONENTS), first.row + 8 * i);
    if (!IS_CRAMPED) read_table(table_in(stage, head, STEPS), e->columns);
}

TW_DEVICE float weight_of(const exponents *e, int i) {
    return tw_exp2(e->rows[tw_fragment_row(i)] - tw_of_column(e->columns[i / TW_FRAGMENT_VALUES], i));
}

/* How many of the first head's weights there are registers to find while C B^T is under way. */
enum { EARLY_WEIGHTS = TEAMS == 1 ? CHUNK / 2 : IS_CRAMPED || HEADS > 1 ? 0 : 16 };

TW_DEVICE void mix_chunk(tw_shared stage) {
    tw_accumulator overlaps;
    tw_accumulator_init(OVERLAP, &overlaps);
    const tw_cell first = tw_sum_cell(OVERLAP, &overlaps, 0);
    exponents e[HEADS];
    TW_UNROLL
    for (int head = 0; head < HEADS; head++) read_exponents(stage, head, first, &e[head]);
    tw_multiply(OVERLAP, &overlaps, tw_tile_in(C, stage), tw_tile_in(B, stage), false);
    float early[CHUNK / 2];
    TW_UNROLL
    for (int i = 0; i < EARLY_WEIGHTS; i++) early[i] = weight_of(&e[0], i), tw_pin(&early[i]);
    tw_multiply_finish(OVERLAP, &overlaps);

    TW_UNROLL
    for (int part = 0; part < HEADS * CHUNK_FRAGMENTS; part++) {
        int head = part / CHUNK_FRAGMENTS, k = part % CHUNK_FRAGMENTS;
        if (IS_CRAMPED) e[head].columns[k] = tw_read_columns(table_in(stage, head, STEPS), k);
        float values[TW_FRAGMENT_VALUES];
        TW_UNROLL
        for (int j = 0; j < TW_FRAGMENT_VALUES; j++) {
            int i = k * TW_FRAGMENT_VALUES + j;
            values[j] = overlaps.sum[i] * (head == 0 && i < EARLY_WEIGHTS ? early[i] : weight_of(&e[head], i));
        }
        tw_write_fragment(mixing_in(stage, head), overlaps.wave * TW_FRAGMENT, k * TW_FRAGMENT,
                          lower_triangle(tw_pack(DTYPE, values, TW_FRAGMENT_VALUES), first.row - first.column, k));
    }
    tw_fence_engines();
}

TW_DEVICE void mix_chunks(tw_ring *ring, work w) {
    for (int left = w.tokens.end - w.tokens.begin; left > 0; left -= CHUNK) {
        tw_shared stage = tw_relay_take(ring, RELAY, MIX);
        if (HAS_CU_SEQLENS && left < CHUNK) {
            int thread = tw_thread() - OVERLAP.first_wave * TW_WAVE_SIZE;
            clear_tail(tw_tile_in(B, stage), left, thread, TEAM_THREADS);
            for (int team = 0; team < TEAMS; team++)
                clear_tail(tw_tile_in(team_window(X, team), stage), left, thread, TEAM_THREADS);
            tw_fence_engines();
            tw_group_sync(1, TEAM_THREADS);
        }
        mix_chunk(stage);
        tw_relay_pass(ring, MIX);
    }
}

/* ---- Scan ---- */

typedef struct {
    int team, head; /* in the block */
    int first_row;  /* of the wave, among the team's */
    float d[2];     /* for the thread's two rows */
    float decay;    /* of the piece so far */
    tw_accumulator state;
} scanner;

TW_DEVICE tw_tile channels_by_tokens(tw_window window, tw_shared stage, const scanner *s) {
    return tw_transposed(tw_tile_in(team_window(window, s->team), stage));
}

TW_DEVICE void read_fragments(tw_window window, tw_shared stage, const scanner *s, tw_bytes *fragments) {
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++)
        fragments[k] = tw_read_fragment(channels_by_tokens(window, stage, s), s->first_row, k * TW_FRAGMENT);
}

/* Starts y = S C^T. A rounded copy of all of the largest state would not fit the registers, so that takes turns. */
enum { ROUNDED_FRAGMENTS = IS_CRAMPED ? 2 : STATE_FRAGMENTS < 8 ? STATE_FRAGMENTS : 8 };

TW_DEVICE void read_out_state(tw_shared stage, const scanner *s, tw_bytes *rounded, tw_accumulator *y) {
    TW_UNROLL
    for (int first = 0; first < STATE_FRAGMENTS; first += ROUNDED_FRAGMENTS) {
        if (first > 0) tw_multiply_finish(OUTPUT, y);
        TW_UNROLL
        for (int k = 0; k < ROUNDED_FRAGMENTS; k++)
            rounded[k] = tw_pack(DTYPE, s->state.sum + (first + k) * TW_FRAGMENT_VALUES, TW_FRAGMENT_VALUES);
        tw_multiply_fragments(OUTPUT, y, rounded, first, ROUNDED_FRAGMENTS, tw_tile_in(C, stage), first > 0);
    }
}

/* Turns the table BEQUEATHED into X^T diag(BEQUEATHED). */
TW_DEVICE void weigh_tokens(const tw_bytes *x, tw_bytes *weighted) {
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++) weighted[k] = tw_scale_columns(DTYPE, x[k], weighted[k]);
}

/* Starts S = decay S + weighted B. */
TW_DEVICE void update_state(tw_shared stage, scanner *s, float decay, tw_bytes *weighted) {
    s->decay *= decay;
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(UPDATE); i++) s->state.sum[i] *= decay;
    tw_multiply_fragments(UPDATE, &s->state, weighted, 0, CHUNK_FRAGMENTS, tw_transposed(tw_tile_in(B, stage)), true);
}

/* Starts y = y diag(inherited) + d X^T + X^T mixing^T. */
TW_DEVICE void add_chunk(tw_shared stage, const scanner *s, tw_bytes *x, const tw_bytes *inherited, tw_accumulator *y) {
    TW_UNROLL
    for (int i = 0; i < tw_sum_count(OUTPUT); i++) {
        int k = i / TW_FRAGMENT_VALUES;
        y->sum[i] *= tw_of_column(inherited[k], i);
        if (HAS_D)
            y->sum[i] = tw_fma(s->d[tw_fragment_row(i)], tw_unpack(DTYPE, x[k], i % TW_FRAGMENT_VALUES), y->sum[i]);
    }
    tw_multiply_fragments(OUTPUT, y, x, 0, CHUNK_FRAGMENTS, mixing_in(stage, s->head), true);
}

TW_DEVICE void write_output(tw_shared stage, const scanner *s, const tw_bytes *z, tw_accumulator *y) {
    TW_UNROLL
    for (int k = 0; k < CHUNK_FRAGMENTS; k++) {
        float *values = y->sum + k * TW_FRAGMENT_VALUES;
        TW_UNROLL
        for (int i = 0; i < TW_FRAGMENT_VALUES && HAS_Z; i++) values[i] *= tw_silu(tw_unpack(DTYPE, z[k], i));
        tw_write_fragment(channels_by_tokens(X, stage, s), s->first_row, k * TW_FRAGMENT,
                          tw_pack(DTYPE, values, TW_FRAGMENT_VALUES));
    }
}

TW_DEVICE float chunk_decay(tw_shared stage, const scanner *s) {
    return table_entry(table_in(stage, s->head, INHERITED), CHUNK - 1);
}

TW_DEVICE void summarize_chunk(tw_shared stage, scanner *s) {
    tw_bytes x[CHUNK_FRAGMENTS], weighted[CHUNK_FRAGMENTS];
    float decay = chunk_decay(stage, s);
    read_fragments(X, stage, s, x);
    read_table(table_in(stage, s->head, BEQUEATHED), weighted);
    weigh_tokens(x, weighted);
    update_state(stage, s, decay, weighted);
    tw_multiply_finish(UPDATE, &s->state);
}

/* Each product runs while the threads prepare the next one's operands. */
TW_DEVICE void scan_chunk(tw_shared stage, scanner *s) {
    tw_bytes x[CHUNK_FRAGMENTS], weighted[CHUNK_FRAGMENTS], inherited[CHUNK_FRAGMENTS], z[CHUNK_FRAGMENTS];
    tw_bytes rounded[ROUNDED_FRAGMENTS];
    tw_accumulator y;
    const bool has_room = TEAMS * STATE_SIZE <= 128; /* for `inherited` beside `rounded` */
    tw_multiply_finish(UPDATE, &s->state);           /* it has; but unless told, ptxas waits before S is scaled */
    float decay = chunk_decay(stage, s);
    read_fragments(X, stage, s, x);
    read_table(table_in(stage, s->head, BEQUEATHED), weighted);
    if (has_room) read_table(table_in(stage, s->head, INHERITED), inherited);
    read_out_state(stage, s, rounded, &y);

    weigh_tokens(x, weighted);
    update_state(stage, s, decay, weighted);
    tw_multiply_finish_older(OUTPUT, &y);

    if (!has_room) read_table(table_in(stage, s->head, INHERITED), inherited);
    add_chunk(stage, s, x, inherited, &y);
    if (HAS_Z) read_fragments(Z, stage, s, z);
    tw_multiply_finish(OUTPUT, &y);
    tw_multiply_finish(UPDATE, &s->state);
    write_output(stage, s, z, &y);
}

/* Two of the largest states leave registers for one operand at a time. The other team fills the gaps. */
TW_DEVICE void scan_chunk_in_turns(tw_shared stage, scanner *s) {
    tw_bytes operand[CHUNK_FRAGMENTS], table[CHUNK_FRAGMENTS];
    tw_accumulator y;
    tw_multiply_finish(UPDATE, &s->state);
    read_out_state(stage, s, operand, &y);
    tw_multiply_finish(OUTPUT, &y);

    read_fragments(X, stage, s, operand);
    read_table(table_in(stage, s->head, INHERITED), table);
    add_chunk(stage, s, operand, table, &y);
    tw_multiply_finish(OUTPUT, &y);

    read_table(table_in(stage, s->head, BEQUEATHED), table);
    weigh_tokens(operand, table);
    update_state(stage, s, chunk_decay(stage, s), table);
    if (HAS_Z) read_fragments(Z, stage, s, operand);
    write_output(stage, s, operand, &y);
    tw_multiply_finish(UPDATE, &s->state);
}

TW_DEVICE void scan_chunks(const tw_args *args, tw_ring *ring, int item) {
    const int thread = tw_thread() - UPDATE.first_wave * TW_WAVE_SIZE;
    scanner s;
    s.team = TEAMS > 1 ? (tw_u32)(tw_wave() - UPDATE.first_wave) / TEAM_WAVES : 0;
    s.head = HEADS > 1 ? s.team : 0;
    s.decay = 1;
    tw_accumulator_init(UPDATE, &s.state);
    s.first_row = s.state.wave * TW_FRAGMENT;
    work w = team_work(work_of(args, item), s.team);
    TW_UNROLL
    for (int i = 0; i < 2; i++)
        s.d[i] = read_real(args, D, w.head, w.channel + tw_sum_cell(UPDATE, &s.state, 2 * i).row, 0, 0);

    open_state(args, w, thread, &s.state);
    tw_pin_sums(UPDATE, s.state.sum); /* or the loop carries a second copy, as integers */
    TW_NO_UNROLL
    for (int left = w.tokens.end - w.tokens.begin; left > 0; left -= CHUNK) {
        tw_shared stage = tw_relay_take(ring, RELAY, SCAN);
        if (SUMMARIZES)
            summarize_chunk(stage, &s);
        else if (IS_CRAMPED)
            scan_chunk_in_turns(stage, &s);
        else
            scan_chunk(stage, &s);
        tw_relay_pass(ring, SCAN);
    }
    tw_accumulator_init(UPDATE, &s.state); /* again, as is the work: there are no registers to keep them in */
    tw_pin(&item);
    close_state(args, team_work(work_of(args, item), s.team), thread, &s.state, s.decay);
}

/* ---- Store ---- */

/* The copy engine stops only at the tensor's end, so lanes store the last chunk of a packed sequence. */
TW_DEVICE void store_tail(const tw_args *args, tw_tile y, tw_point corner, int tokens) {
    const int line_parts = tw_line_bytes(y.layout) / 16;
    TW_NO_UNROLL
    for (int part = tw_lane(); part < tokens * line_parts; part += TW_WAVE_SIZE) {
        int line = part / line_parts, byte = part % line_parts * 16;
        tw_place to = tw_locate_point(args, OUT_BY_LANES, tw_along(y.layout, corner, line, byte));
        tw_write_global(to.at, tw_read_shared(y.at + tw_swizzled(y.layout, line, byte), 16), 16, to.valid);
    }
}

TW_DEVICE void store_chunks(const tw_args *args, tw_ring *ring, work w) {
    for (int token = w.tokens.begin; token < w.tokens.end; token += CHUNK) {
        tw_shared stage = tw_relay_take(ring, RELAY, STORE);
        tw_fence_engines();
        TW_UNROLL
        for (int team = 0; team < TEAMS; team++) {
            tw_tile y = tw_tile_in(team_window(X, team), stage);
            tw_point corner = head_corner(args, team_work(w, team), token);
            if (HAS_CU_SEQLENS && w.tokens.end - token < CHUNK) {
                store_tail(args, y, corner, w.tokens.end - token);
            } else if (tw_lane() == 0) {
                tw_box box = tw_locate_box(args, OUT.view, corner);
                tw_box_store(y.at, box.map, OUT.map_rank, box.at);
            }
        }
        if (tw_lane() == 0) {
            tw_box_stores_commit();
            tw_box_stores_wait(0);
        }
        tw_relay_pass(ring, STORE);
    }
}

TW_KERNEL(ssd) {
    tw_prepare(args, X);
    tw_prepare(args, B);
    tw_prepare(args, C);
    tw_prepare(args, OUT);
    tw_ring ring = tw_relay_open(RING, RELAY);
    tw_block_start();
    const int wave = tw_wave();
    if (wave >= UPDATE.first_wave) {
        TW_GROW_REGISTERS(SCAN_REGISTERS);
        FOR_EACH_ITEM(item) scan_chunks(args, &ring, item);
    } else if (wave >= OVERLAP.first_wave) {
        TW_SHRINK_REGISTERS(MIX_REGISTERS);
        if (SUMMARIZES) return;
        FOR_EACH_ITEM(item) mix_chunks(&ring, work_of(args, item));
    } else {
        TW_SHRINK_REGISTERS(LOAD_REGISTERS);
        int turn = wave;
        if (wave == COPY_WAVE) {
            FOR_EACH_ITEM(item) copy_chunks(args, &ring, work_of(args, item));
        } else if (wave >= FIRST_TABLE_WAVE) {
            FOR_EACH_ITEM(item) tabulate_chunks(args, &ring, work_of(args, item), &turn);
        } else if (!SUMMARIZES) {
            FOR_EACH_ITEM(item) store_chunks(args, &ring, work_of(args, item));
        }
    }
}
