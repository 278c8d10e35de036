/* SSD's gradients within a chunk, given the state S that enters it and the gradient dS of the one that leaves. With the
 * tables of ssd/decay.h, and E[j][i] = 2^(EXPONENTS[i] - EXPONENTS[j]) for a source j up to its sink i:
 *
 *     MIX      W  = B C^T                G  = X dY^T                Z = the sum over heads of diag(STEPS) (G * E)
 *              dX = diag(STEPS) (W * E) dY + diag(BEQUEATHED) B dS^T + dY d
 *     POOL     dB = Z C   + the sum over heads of diag(BEQUEATHED) X dS
 *              dC = Z^T B + the sum over heads of diag(INHERITED) dY S
 *
 * A block takes one chunk of a *slab* of a group's heads, and sums over them in its registers. Those pass as *strips*
 * of CHANNELS. A state of over COLUMNS takes a round of strips for each tile. Both crews also leave the SLOPES. */
#include "ssd/backward.h"

typedef struct {
    chunk c;
    int sequence, slab, group, first_head, strips;
    int state_tile;
} work;

typedef struct {
    int head, channel;
    tw_index slopes; /* its batch in SLOPES */
    float state_unit, gradient_unit, dy_unit;
} strip;

TW_DEVICE work work_of(const tw_args *args, tw_u32 item, int state_tile) {
    work w;
    w.c = chunk_numbered(args, item / args->slab_count);
    w.c.tokens = tw_uniform(w.c.tokens);
    w.sequence = sequence_of_chunk(args, w.c.number);
    w.slab = args->first_slab + item % args->slab_count;
    w.group = (tw_u32)w.slab / args->group_slabs;
    const int first = (tw_u32)w.slab % args->group_slabs * args->slab_heads;
    w.first_head = w.group * args->group_heads + first;
    w.strips = tw_least(args->slab_heads, args->group_heads - first) * CHANNEL_TILES;
    w.state_tile = state_tile;
    return w;
}

/* Rounds go to and fro, so that each starts with the strips that the cache still holds. */
TW_DEVICE strip strip_of(const tw_args *args, work w, tw_u32 nth) {
    if (STATE_TILES > 1 && w.state_tile % 2) nth = w.strips - 1 - nth;
    const int head = w.first_head + nth / CHANNEL_TILES, tile = nth % CHANNEL_TILES;
    const tw_index place = ((tw_index)w.c.number * args->heads + head) * CHANNEL_TILES + tile;
    const strip s = {head,
                     tile * CHANNELS,
                     place * STATE_TILES + w.state_tile,
                     unit_of(args, w.sequence, head, OF_STATE),
                     unit_of(args, w.sequence, head, OF_GRADIENT),
                     dy_unit_of(args, w.sequence, head)};
    return s;
}

/* Of the products of two operands, for a sum over the slab's heads. */
TW_DEVICE float slab_unit(const tw_args *args, work w, int first, int second) {
    if (!HAS_UNITS) return 1;
    float largest = 0;
    for (int head = w.first_head + tw_lane(); head < w.first_head + w.strips / CHANNEL_TILES; head += TW_WAVE_SIZE)
        largest = tw_maximum(largest, unit_of(args, w.sequence, head, first) * unit_of(args, w.sequence, head, second));
    return tw_lanes_max(largest, TW_WAVE_SIZE);
}

/* Z has a term for each channel of each head, whose factors are below 2^14 of their units. */
TW_DEVICE float z_unit(const tw_args *args, work w) {
    return HAS_UNITS ? slab_unit(args, w, OF_X, OF_DY) * unit_for(0x1p28f * w.strips * CHANNELS) : 1;
}

#define EACH_WORK(w) \
    for (int item = tw_block(); item < args->items; item += tw_blocks()) TW_NO_UNROLL \
    for (work w = work_of(args, item, 0); w.c.tokens > 0 && w.state_tile < STATE_TILES; w.state_tile++)

#define EACH_STRIP(w, nth) \
    TW_NO_UNROLL \
    for (int nth = 0; nth < w.strips; nth++)

TW_DEVICE tw_operand table_in(tw_shared stage, int table) { return tw_in(tw_nth(TABLE, table), stage); }
TW_DEVICE tw_operand state_in(tw_shared stage, int direction) { return tw_in(tw_nth(STATES, direction), stage); }

TW_DEVICE tw_tile within_chunk(tw_tile tile, chunk c) {
    return HAS_CU_SEQLENS ? tw_until_row(tile, c.token + c.tokens) : tile;
}

TW_DEVICE void write_slope(const tw_args *args, strip s, int slope, int token, float value) {
    tw_write_global(tw_locate_point(args, SLOPES, tw_point_at(s.slopes, slope, token)).at, tw_pack(TW_F32, &value, 1),
                    4, true);
}

/* ---- Load ---- */

TW_DEVICE void load(const tw_args *args) {
    tw_cursor shared = tw_producer(GROUPS, LOAD), strips = tw_producer(STRIPS, LOAD);
    EACH_WORK(w) {
        const int column = w.state_tile * COLUMNS;
        tw_enter(&shared);
        tw_load(args, &shared, B_TILE, token_corner(w.c, args->groups, w.group, column));
        tw_load(args, &shared, C_TILE, token_corner(w.c, args->groups, w.group, column));
        tw_leave(&shared);
        EACH_STRIP(w, nth) {
            const strip s = strip_of(args, w, nth);
            tw_enter(&strips);
            tw_load(args, &strips, X_TILE, token_corner(w.c, args->heads, s.head, s.channel));
            tw_load(args, &strips, DY_TILE, token_corner(w.c, args->heads, s.head, s.channel));
            TW_UNROLL
            for (int way = 0; way < DIRECTIONS; way++)
                tw_load(args, &strips, tw_nth(STATES, way), state_corner(args, w.c, s.head, way, s.channel, column));
            TW_UNROLL
            for (int table = 0; table < KEPT_TABLES; table++)
                tw_load(args, &strips, tw_nth(TABLE, table), decays_corner(args, w.c, s.head, table));
            tw_leave(&strips);
        }
    }
}

/* A packed sequence's last chunk runs on into the next one, or into padding, where a NaN would outlast a weight of
 * zero. */
#if HAS_CU_SEQLENS
TW_DEVICE void clean_tile(tw_tile tile, tw_shared stage, chunk c) {
    if (c.tokens == CHUNK) return;
    tw_clear_rows(CLEAN, tw_in(tile, stage), c.tokens);
    tw_fence_async();
}

TW_DEVICE void clean(const tw_args *args) {
    tw_cursor shared = tw_consumer(GROUPS, CLEAN), strips = tw_consumer(STRIPS, CLEAN);
    EACH_WORK(w) {
        const tw_shared tiles = tw_enter(&shared);
        clean_tile(B_TILE, tiles, w.c), clean_tile(C_TILE, tiles, w.c);
        tw_leave(&shared);
        EACH_STRIP(w, nth) {
            const tw_shared stage = tw_enter(&strips);
            clean_tile(X_TILE, stage, w.c), clean_tile(DY_TILE, stage, w.c);
            tw_leave(&strips);
        }
    }
}
#endif

/* ---- Mix. Rows are sources, and columns sinks. ---- */

/* Of the terms within the chunk: by source and over its step, with and without the diagonal; and by sink. The diagonal
 * passes no decay, and would swamp the others where they have decayed. */
typedef struct {
    tw_line same, later, arriving;
} term_sums;

/* Adds to Z, and turns G into W * E, in the unit. */
TW_DEVICE void weigh_pairs(tw_shared stage, strip s, const tw_values *w, const tw_line *steps, float unit, tw_values *g,
                           tw_values *z, term_sums *terms) {
    tw_line from, to, from_rest, to_rest;
    tw_get_rows(PAIRS, g, &from, table_in(stage, EXPONENTS));
    tw_get_columns(PAIRS, g, &to, table_in(stage, EXPONENTS));
    if (KEEPS_REMAINDERS) tw_get_rows(PAIRS, g, &from_rest, table_in(stage, REMAINDERS));
    if (KEEPS_REMAINDERS) tw_get_columns(PAIRS, g, &to_rest, table_in(stage, REMAINDERS));
    TW_EACH_ROW(PAIRS, r) terms->same.at[r] = terms->later.at[r] = 0;
    TW_EACH_COLUMN(PAIRS, c) terms->arriving.at[c] = 0;
    const tw_cell first = tw_value_cell(PAIRS, g, 0);
    tw_take(PAIRS, g, 1);
    TW_EACH(PAIRS, i) {
        const int r = tw_row_of(PAIRS, i), c = tw_column_of(PAIRS, i);
        const int ahead = tw_value_offset(PAIRS, i).column - tw_value_offset(PAIRS, i).row;
        const int behind = first.row - first.column;
        float exponent = to.at[c] - from.at[r];
        if (KEEPS_REMAINDERS) exponent += to_rest.at[c] - from_rest.at[r];
        const float e = ahead >= behind ? tw_exp2(exponent) : 0, pair = g->at[i] * s.dy_unit * e,
                    term = pair * w->at[i];
        z->at[i] = tw_fma(pair, steps->at[r], z->at[i]);
        g->at[i] = in_unit(w->at[i] * e, unit);
        if (ahead == behind) terms->same.at[r] = term;
        if (ahead > behind) {
            terms->later.at[r] += term;
            terms->arriving.at[c] = tw_fma(term, steps->at[r], terms->arriving.at[c]);
        }
    }
}

/* Fades U = B dS^T from each source to the chunk's end, and adds the terms that end in the state. It leaves U in the
 * unit. */
TW_DEVICE void fade_to_state(tw_shared stage, strip s, float unit, tw_values *u, term_sums *terms) {
    tw_line fades, rest;
    tw_values x = *u;
    tw_get_rows(U, u, &fades, table_in(stage, EXPONENTS));
    if (KEEPS_REMAINDERS) tw_get_rows(U, u, &rest, table_in(stage, REMAINDERS));
    TW_EACH_ROW(U, r) {
        float exponent = tw_read_real(tw_element_at(table_in(stage, EXPONENTS), 0, CHUNK - 1)) - fades.at[r];
        if (KEEPS_REMAINDERS)
            exponent += tw_read_real(tw_element_at(table_in(stage, REMAINDERS), 0, CHUNK - 1)) - rest.at[r];
        fades.at[r] = tw_exp2(exponent) * s.gradient_unit;
    }
    tw_get(U, &x, tw_in(X_TILE, stage));
    TW_EACH(U, i) {
        const int r = tw_row_of(U, i);
        u->at[i] *= fades.at[r];
        terms->later.at[r] = tw_fma(u->at[i], x.at[i], terms->later.at[r]);
        u->at[i] = in_unit(u->at[i], unit);
    }
}

TW_DEVICE void write_terms(const tw_args *args, strip s, const tw_values *g, const tw_line *steps, term_sums *terms) {
    tw_join_rows(PAIRS, g, TW_SUM, &terms->same);
    tw_join_rows(PAIRS, g, TW_SUM, &terms->later);
    tw_join_columns(PAIRS, g, TW_SUM, &terms->arriving);
    TW_EACH_ROW(PAIRS, r) {
        if (!tw_leads_rows(PAIRS, g)) break;
        write_slope(args, s, OWN, tw_row_at(PAIRS, g, r), terms->same.at[r] + terms->later.at[r]);
        write_slope(args, s, LEAVING, tw_row_at(PAIRS, g, r), steps->at[r] * terms->later.at[r]);
    }
    TW_EACH_COLUMN(PAIRS, c) {
        if (!tw_leads_columns(PAIRS, g)) break;
        write_slope(args, s, ARRIVING, tw_column_at(PAIRS, g, c), terms->arriving.at[c]);
    }
}

/* dX sums over the state's tiles in DX_SO_FAR, where each wave meets only its own rows. Entry i is the run that starts
 * at value i. */
TW_DEVICE int run_so_far(void) { return tw_least(U.run, DX_SO_FAR.vector); }

TW_DEVICE void read_so_far(const tw_args *args, work w, strip s, const tw_values *dx, tw_bytes *earlier) {
    TW_UNROLL
    for (int i = 0; i < tw_value_count(U) && STATE_TILES > 1; i += run_so_far()) {
        const tw_cell cell = tw_value_cell(U, dx, i);
        const tw_place at = place_of(args, DX_SO_FAR, w.c.row, w.c.token + cell.row, s.head, s.channel + cell.column);
        earlier[i] = tw_read_global(at.at, run_so_far() * DX_SO_FAR.bytes,
                                    at.valid && cell.row < w.c.tokens && w.state_tile > 0);
    }
}

TW_DEVICE void store_dx(const tw_args *args, work w, strip s, const tw_bytes *earlier, tw_values *dx) {
    const tw_point corner = token_corner(w.c, args->heads, s.head, s.channel);
    TW_EACH(U, i)
    if (STATE_TILES > 1) dx->at[i] += tw_unpack(DX_SO_FAR.dtype, earlier[i - i % run_so_far()], i % run_so_far());
    if (SUMS_IN_DX || w.state_tile == STATE_TILES - 1)
        tw_store(args, within_chunk(DX_TILE, w.c), U, dx, corner);
    else
        tw_store(args, within_chunk(DX_SO_FAR_TILE, w.c), U, dx, corner);
}

TW_DEVICE void mix_strip(const tw_args *args, tw_cursor *strips, tw_shared tiles, work w, strip s,
                         const tw_values *overlaps, tw_values *z) {
    tw_values g, u, dy;
    tw_fragments weights;
    tw_bytes earlier[TW_MOST_VALUES];
    tw_line steps, d;
    term_sums terms;
    tw_open_undefined(PAIRS, &g, MIX.first_wave + z->crew_wave);
    tw_open_undefined(U, &u, MIX.first_wave + z->crew_wave);
    tw_open_undefined(U, &dy, MIX.first_wave + z->crew_wave);
    const float unit = unit_of(args, w.sequence, s.head, OF_OVERLAPS);
    if (HAS_D && !D_VARIES) d.at[0] = read_real(args, D, s.head, 0, 0, 0);

    const tw_shared stage = tw_enter(strips);
    tw_get_rows(PAIRS, &g, &steps, table_in(stage, STEPS));
    tw_multiply(PAIR, &g, tw_in(X_TILE, stage), tw_in(DY_TILE, stage), false);
    tw_multiply(PULL, &u, tw_in(B_TILE, tiles), state_in(stage, BACKWARD), false);
    weigh_pairs(stage, s, overlaps, &steps, unit, &g, z, &terms);
    tw_take(U, &u, 0);
    tw_round(SPREAD, PAIRS, &g, &weights);
    fade_to_state(stage, s, unit * s.dy_unit, &u, &terms);
    tw_give(U, &u);
    tw_multiply_rounded(SPREAD, &u, &weights, tw_transposed(tw_in(DY_TILE, stage)), true);
    read_so_far(args, w, s, &dy, earlier);
    write_terms(args, s, &g, &steps, &terms);

    TW_EACH_COLUMN(U, c) if (D_VARIES) d.at[c] = read_real(args, D, s.head, s.channel + tw_column_at(U, &dy, c), 0, 0);
    if (HAS_D) tw_get(U, &dy, tw_in(DY_TILE, stage));
    tw_take(U, &u, 0);
    tw_leave(strips);
    TW_EACH(U, i) {
        u.at[i] *= steps.at[tw_row_of(U, i)] * (unit * s.dy_unit);
        if (HAS_D && w.state_tile == 0)
            u.at[i] = tw_fma(d.at[D_VARIES ? tw_column_of(U, i) : 0] * s.dy_unit, dy.at[i], u.at[i]);
    }
    store_dx(args, w, s, earlier, &u);
}

TW_DEVICE void mix(const tw_args *args) {
    tw_cursor shared = tw_consumer(GROUPS, MIX), strips = tw_consumer(STRIPS, MIX), sums = tw_producer(HANDOVER, MIX);
    EACH_WORK(w) {
        tw_values overlaps, z;
        tw_open_values(PAIRS, &overlaps);
        tw_open_values(PAIRS, &z);
        const tw_shared tiles = tw_enter(&shared);
        tw_multiply(OVERLAP, &overlaps, tw_in(B_TILE, tiles), tw_in(C_TILE, tiles), false);
        tw_take(PAIRS, &overlaps, 0);
        EACH_STRIP(w, nth) mix_strip(args, &strips, tiles, w, strip_of(args, w, nth), &overlaps, &z);
        tw_leave(&shared);
        const float unit = z_unit(args, w);
        TW_EACH(PAIRS, i) z.at[i] = in_unit(z.at[i], unit);
        tw_put(PAIRS, &z, tw_in(Z_TILE, tw_enter(&sums)));
        tw_fence_async();
        tw_leave(&sums);
        if (w.state_tile < STATE_TILES - 1) tw_finish_sends(DX_TILE);
    }
    tw_await_sends(DX_TILE, 0);
}

/* ---- Pool ---- */

TW_DEVICE void write_skips(const tw_args *args, work w, strip s, const tw_values *x, const tw_values *dy) {
    tw_line skips;
    TW_EACH_COLUMN(Y, c) skips.at[c] = 0;
    TW_EACH(Y, i) {
        const int c = DD_VARIES ? tw_column_of(Y, i) : 0;
        skips.at[c] = tw_fma(x->at[i], dy->at[i], skips.at[c]);
    }
    if (!DD_VARIES) {
        const float sum = tw_lanes_sum(skips.at[0], TW_WAVE_SIZE);
        const int entry = s.channel / CHANNELS * POOL.waves + x->wave;
        if (tw_lane() == 0) write_real(args, TOTALS, w.c.number, s.head, OF_D_CHANNELS + entry, 0, sum * s.dy_unit);
        return;
    }
    tw_join_columns(Y, x, TW_SUM, &skips);
    TW_EACH_COLUMN(Y, c) {
        if (!tw_leads_columns(Y, x)) break;
        write_real(args, TOTALS, w.c.number, s.head, OF_D_CHANNELS + s.channel + tw_column_at(Y, x, c), 0,
                   skips.at[c] * s.dy_unit);
    }
}

/* Starts sums += factor diag(weights) tokens state. */
TW_DEVICE void add_weighted(tw_product product, tw_values *sums, tw_values *tokens, float factor, tw_operand weights,
                            tw_operand state, tw_fragments *rounded) {
    tw_line line;
    tw_get_rows(Y, tokens, &line, weights);
    TW_EACH(Y, i) tokens->at[i] *= line.at[tw_row_of(Y, i)] * factor;
    tw_round(product, Y, tokens, rounded);
    tw_multiply_rounded(product, sums, rounded, tw_transposed(state), true);
}

/* The wave's share of the dot product of S and dS. */
TW_DEVICE float passing_terms(tw_shared stage) {
    enum { RUN = 16 / (DTYPE == TW_F32 ? 4 : 2), ROW_RUNS = COLUMNS / RUN };
    float sums[2] = {0, 0};
    TW_UNROLL
    for (int first = 0; first < CHANNELS * ROW_RUNS; first += tw_crew_threads(POOL)) {
        const tw_u32 i = first + tw_crew_thread(POOL);
        if (CHANNELS * ROW_RUNS % tw_crew_threads(POOL) && i >= CHANNELS * ROW_RUNS) break;
        const int row = i / ROW_RUNS, column = i % ROW_RUNS * RUN;
        const tw_bytes state = tw_read_shared(tw_element_at(state_in(stage, FORWARD), row, column), 16);
        const tw_bytes gradient = tw_read_shared(tw_element_at(state_in(stage, BACKWARD), row, column), 16);
        TW_UNROLL
        for (int j = 0; j < RUN; j++)
            sums[j % 2] = tw_fma(tw_unpack(DTYPE, state, j), tw_unpack(DTYPE, gradient, j), sums[j % 2]);
    }
    return tw_lanes_sum(sums[0] + sums[1], TW_WAVE_SIZE);
}

TW_DEVICE void pool_strip(const tw_args *args, tw_shared tiles, tw_shared stage, work w, strip s, tw_values *db,
                          float db_unit, tw_values *dc, float dc_unit) {
    tw_values x, dy, y;
    tw_fragments x_rounded, dy_rounded;
    tw_line inheriting, inherited;
    tw_open_undefined(Y, &x, POOL.first_wave + db->crew_wave);
    tw_open_undefined(Y, &dy, POOL.first_wave + db->crew_wave);
    tw_open_undefined(Y, &y, POOL.first_wave + db->crew_wave);
    tw_get(Y, &x, tw_in(X_TILE, stage));
    tw_get(Y, &dy, tw_in(DY_TILE, stage));
    if (HAS_DD) write_skips(args, w, s, &x, &dy);
    add_weighted(INTO_B, db, &x, in_unit(s.gradient_unit, db_unit), table_in(stage, BEQUEATHED),
                 state_in(stage, BACKWARD), &x_rounded);
    add_weighted(INTO_C, dc, &dy, in_unit(s.state_unit * s.dy_unit, dc_unit), table_in(stage, INHERITED),
                 state_in(stage, FORWARD), &dy_rounded);
    tw_multiply(READ_OUT, &y, tw_in(C_TILE, tiles), state_in(stage, FORWARD), false);
    const float passing = passing_terms(stage) * s.state_unit * s.gradient_unit;
    if (tw_lane() == 0) write_slope(args, s, PASSING, db->wave, passing);

    tw_take(Y, &y, 0);
    tw_take(DB, db, 0), tw_give(DB, db);
    tw_take(DB, dc, 0), tw_give(DB, dc);
    tw_get(Y, &dy, tw_in(DY_TILE, stage));
    tw_get_rows(Y, &y, &inherited, table_in(stage, INHERITED));
    TW_EACH_ROW(Y, r) inheriting.at[r] = 0;
    TW_EACH(Y, i) inheriting.at[tw_row_of(Y, i)] = tw_fma(y.at[i], dy.at[i], inheriting.at[tw_row_of(Y, i)]);
    tw_join_rows(Y, &y, TW_SUM, &inheriting);
    TW_EACH_ROW(Y, r) {
        if (!tw_leads_rows(Y, &y)) break;
        write_slope(args, s, INHERITING, tw_row_at(Y, &y, r),
                    inherited.at[r] * inheriting.at[r] * (s.state_unit * s.dy_unit));
    }
}

TW_DEVICE void change_unit(tw_values *sums, float from, float to) {
    if (!HAS_UNITS) return;
    tw_take(DB, sums, 0);
    TW_EACH(DB, i) sums->at[i] *= in_unit(from, to);
    tw_give(DB, sums);
}

TW_DEVICE void pool(const tw_args *args) {
    tw_cursor shared = tw_consumer(GROUPS, POOL), strips = tw_consumer(STRIPS, POOL);
    tw_cursor sums = tw_consumer(HANDOVER, POOL);
    EACH_WORK(w) {
        tw_values db, dc;
        tw_open_values(DB, &db);
        tw_open_values(DB, &dc);
        const float db_unit = slab_unit(args, w, OF_X, OF_GRADIENT), dc_unit = slab_unit(args, w, OF_DY, OF_STATE);
        const tw_shared tiles = tw_enter(&shared);
        EACH_STRIP(w, nth) {
            pool_strip(args, tiles, tw_enter(&strips), w, strip_of(args, w, nth), &db, db_unit, &dc, dc_unit);
            tw_leave(&strips);
        }
        const float unit = z_unit(args, w);
        change_unit(&db, db_unit, unit), change_unit(&dc, dc_unit, unit);
        const tw_operand z = tw_in(Z_TILE, tw_enter(&sums));
        tw_multiply(PAIRS_INTO_B, &db, z, tw_transposed(tw_in(C_TILE, tiles)), true);
        tw_multiply(PAIRS_INTO_C, &dc, tw_transposed(z), tw_transposed(tw_in(B_TILE, tiles)), true);
        tw_take(DB, &db, 0);
        tw_take(DB, &dc, 0);
        TW_EACH(DB, i) db.at[i] *= unit, dc.at[i] *= unit;
        tw_leave(&sums);
        tw_leave(&shared);
        const tw_point corner = token_corner(w.c, args->groups * args->group_slabs, w.slab, w.state_tile * COLUMNS);
        tw_store(args, within_chunk(DB_TILE, w.c), DB, &db, corner);
        tw_store(args, within_chunk(DC_TILE, w.c), DB, &dc, corner);
    }
}

TW_KERNEL(ssd_backward) {
    tw_follow_predecessor();
    if (tw_become(MIX)) {
        mix(args);
    } else if (tw_become(POOL)) {
        pool(args);
    } else if (tw_become(MOVE)) {
        if (tw_become(LOAD)) load(args);
#if HAS_CU_SEQLENS
        if (tw_become(CLEAN)) clean(args);
#endif
    }
}
