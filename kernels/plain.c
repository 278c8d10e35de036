/* OUT = epilogue(A * B^T) for problems whose time is latency or bytes, in 16-bit types:
 *
 *     A (batch, row, depth)      B (batch, column, depth)      OUT (batch, row, column)
 *
 * There is no ring to open, no tensor map to fetch and no tile in shared memory. A wave reads the operands of
 * mma.m16n8k16 straight from global memory, IN_FLIGHT steps at a time, and stores its sums from where they lie.
 * DEPTH_WAVES waves share a tile's depth. If B_STAYS, the whole depth is in flight, and a wave walks down the rows.
 *
 * The order of a sum's terms is free, and so is that of B's rows. Both are chosen to give a lane whole vectors. */
#include "tile/api.h"

enum { LINES = 8, QUAD = 4 };       /* a wave is eight rows of an operand, with four lanes along each */
enum { STEP = 32, LANE_DEPTH = 8 }; /* elements of depth: two atoms' */
enum { ROW_ATOMS = ROWS / 16, COLUMN_ATOMS = COLUMNS / 8, SUMS = ROW_ATOMS * COLUMN_ATOMS * 4 };

/* A *run* is a lane's neighbouring results in one row. The waves that share a tile finish its runs in turn. */
enum { RUN = COLUMN_ATOMS < 4 ? 2 * COLUMN_ATOMS : 8, RUNS_ACROSS = COLUMNS / (QUAD * RUN), RUNS = SUMS / RUN };
enum { OWN_RUNS = (RUNS + DEPTH_WAVES - 1) / DEPTH_WAVES };

typedef struct {
    tw_bytes line[IN_FLIGHT][(ROWS > COLUMNS ? ROWS : COLUMNS) / LINES];
} fragments;

/* As they came from memory: entry i is the vector that starts at result i. */
typedef struct {
    tw_bytes vectors[OWN_RUNS][RUN];
} operand_runs;

TW_DEVICE int lane_line(void) { return (tw_u32)tw_lane() / QUAD; }
TW_DEVICE int lane_in_quad(void) { return (tw_u32)tw_lane() % QUAD; }

/* ---- The product ---- */

/* Where element `i` of the lane's share of a step lies. A quad reads neighbouring vectors of the wider operand. */
TW_DEVICE tw_place locate_input(const tw_args *args, tw_view view, tw_index batch, tw_index row, int step, int i) {
    const int wide = tw_most(A.vector, B.vector);
    const tw_index at[] = {batch, row, (tw_index)step * STEP + (i / wide * QUAD + lane_in_quad()) * wide + i % wide};
    return tw_locate(args, view, at);
}

TW_DEVICE tw_bytes read_line(const tw_args *args, tw_view view, tw_index batch, tw_index row, int step,
                             bool is_needed) {
    tw_bytes line = {{0, 0, 0, 0}};
    TW_UNROLL
    for (int i = 0; i < LANE_DEPTH; i += view.vector) {
        const tw_place from = locate_input(args, view, batch, row, step, i);
        tw_insert(&line, 2 * i, tw_read_global(from.at, 2 * view.vector, is_needed && from.valid), 2 * view.vector);
    }
    return line;
}

#ifdef TW_PROLOGUE_TENSORS
TW_DEVICE void read_values(const tw_args *args, tw_view view, tw_index batch, tw_index row, int step, float *values) {
    const int vector = tw_least(view.vector, tw_most(A.vector, B.vector));
    TW_UNROLL
    for (int i = 0; i < LANE_DEPTH; i += vector) {
        const tw_place from = locate_input(args, view, batch, row, step, i);
        const tw_bytes data = tw_read_global(from.at, vector * view.bytes, from.valid);
        TW_UNROLL
        for (int j = 0; j < vector; j++) values[i + j] = tw_unpack(view.dtype, data, j);
    }
}

/* Invalid elements stay zero, so padding is untouched. */
TW_DEVICE tw_bytes through_prologue(const tw_args *args, tw_index batch, tw_index row, int step, bool is_needed,
                                    tw_bytes line) {
    float operands[TW_PROLOGUE_TENSORS + 1][LANE_DEPTH], results[LANE_DEPTH];
#define READ_VALUES(t, view) read_values(args, view, batch, row, step, operands[t]);
    TW_EACH_PROLOGUE_TENSOR(READ_VALUES)
    TW_UNROLL
    for (int i = 0; i < LANE_DEPTH; i++) {
#define PROLOGUE_VALUE(t, view) operands[t][i],
        const float tensors[] = {TW_EACH_PROLOGUE_TENSOR(PROLOGUE_VALUE) 0};
        const bool is_valid = is_needed && locate_input(args, A, batch, row, step, i - i % A.vector).valid;
        results[i] = is_valid ? tw_prologue(args, tw_unpack(A.dtype, line, i), tensors) : 0;
    }
    return tw_pack(A.dtype, results, LANE_DEPTH);
}
#endif

TW_DEVICE void read_a(const tw_args *args, tw_point corner, int first, int end, fragments *a) {
    TW_UNROLL
    for (int i = 0; i < IN_FLIGHT * ROWS / LINES; i++) {
        const int step = i % IN_FLIGHT, line = i / IN_FLIGHT;
        const tw_index row = corner.row + line * LINES + lane_line();
        a->line[step][line] = read_line(args, A, corner.batch, row, first + step, B_STAYS || first + step < end);
    }
#ifdef TW_PROLOGUE_TENSORS
    TW_UNROLL
    for (int i = 0; i < IN_FLIGHT * ROWS / LINES; i++) {
        const int step = i % IN_FLIGHT, line = i / IN_FLIGHT;
        a->line[step][line] = through_prologue(args, corner.batch, corner.row + line * LINES + lane_line(),
                                               first + step, B_STAYS || first + step < end, a->line[step][line]);
    }
#endif
}

/* A lane gets two columns of each atom. With B's rows in this order, those of neighbouring atoms form its run. */
TW_DEVICE void read_b(const tw_args *args, tw_point corner, int first, int end, fragments *b) {
    TW_UNROLL
    for (int i = 0; i < IN_FLIGHT * COLUMN_ATOMS; i++) {
        const int step = i % IN_FLIGHT, atom = i / IN_FLIGHT;
        const int column = (2 * atom / RUN * QUAD + lane_line() / 2) * RUN + 2 * atom % RUN + lane_line() % 2;
        b->line[step][atom] =
            read_line(args, B, corner.batch, corner.column + column, first + step, B_STAYS || first + step < end);
    }
}

TW_DEVICE void multiply(float *sums, const fragments *a, const fragments *b) {
    TW_UNROLL
    for (int half = 0; half < 2 * IN_FLIGHT; half++) {
        TW_UNROLL
        for (int atom = 0; atom < ROW_ATOMS * COLUMN_ATOMS; atom++) {
            const tw_bytes *rows = &a->line[half / 2][atom / COLUMN_ATOMS * 2];
            const int w = half % 2 * 2;
            const tw_u32 words[] = {rows[0].word[w], rows[1].word[w], rows[0].word[w + 1], rows[1].word[w + 1]};
            tw_mma(ATOM, sums + 4 * atom, words, &b->line[half / 2][atom % COLUMN_ATOMS].word[w], true);
        }
    }
}

/* ---- Results ---- */

TW_DEVICE float sum_in_run(const float *sums, int run, int i) {
    const int line = run / RUNS_ACROSS, atom = line / 2 * COLUMN_ATOMS + (run % RUNS_ACROSS * RUN + i) / 2;
    return sums[4 * atom + line % 2 * 2 + i % 2];
}

TW_DEVICE tw_place locate_result(const tw_args *args, tw_view view, tw_point corner, tw_u32 run, int i) {
    const tw_index at[] = {corner.batch, corner.row + (int)(run / RUNS_ACROSS) * LINES + lane_line(),
                           corner.column + ((int)(run % RUNS_ACROSS) * QUAD + lane_in_quad()) * RUN + i};
    tw_place place = tw_locate(args, view, at);
    place.valid = place.valid && run < RUNS;
    return place;
}

/* A tensor that is broadcast along the rows is read for the first of them alone. */
TW_DEVICE void read_operand(const tw_args *args, tw_view view, bool is_needed, tw_point corner, int turn,
                            operand_runs *runs) {
    TW_UNROLL
    for (int i = 0; i < OWN_RUNS * RUN; i += tw_least(view.vector, RUN)) {
        const int own = i / RUN, bytes = tw_least(view.vector, RUN) * view.bytes;
        const tw_place from = locate_result(args, view, corner, own * DEPTH_WAVES + turn, i % RUN);
        runs->vectors[own][i % RUN] = view.ignores_rows && own >= RUNS_ACROSS
                                          ? runs->vectors[own - RUNS_ACROSS][i % RUN]
                                          : tw_read_global(from.at, bytes, is_needed && from.valid);
    }
}

TW_DEVICE void write_run(const tw_args *args, tw_view view, tw_point corner, int number, const float *run) {
    const int vector = tw_least(view.vector, RUN);
    TW_UNROLL
    for (int i = 0; i < RUN; i += vector) {
        const tw_place to = locate_result(args, view, corner, number, i);
        tw_write_global(to.at, tw_pack(view.dtype, run + i, vector), vector * view.bytes, to.valid);
    }
}

TW_DEVICE void store_run(const tw_args *args, tw_point corner, int turn, int own, const operand_runs *operands,
                         float *run) {
    float sides[TW_SIDE_RESULTS + 1], side_runs[TW_SIDE_RESULTS + 1][RUN];
    TW_UNROLL
    for (int i = 0; i < RUN; i++) {
#define OPERAND_VALUE(t, view) tw_unpack(view.dtype, operands[t].vectors[own][i - i % view.vector], i % view.vector),
        const float tensors[] = {TW_EACH_TENSOR(OPERAND_VALUE) 0};
        run[i] = tw_epilogue(args, run[i], tensors, sides);
#define KEEP_SIDE(s, view) side_runs[s][i] = sides[s];
        TW_EACH_SIDE_RESULT(KEEP_SIDE)
    }
    write_run(args, OUT, corner, own * DEPTH_WAVES + turn, run);
#define WRITE_SIDE(s, view) write_run(args, view, corner, own *DEPTH_WAVES + turn, side_runs[s]);
    TW_EACH_SIDE_RESULT(WRITE_SIDE)
}

/* Sums pass through shared memory as (wave, run, piece of the run, lane). */
enum { PIECE = RUN < 4 ? RUN : 4 };

TW_DEVICE tw_shared piece_at(int wave, int run, int i) {
    return tw_shared_base() + 4 * ((wave * SUMS + run * RUN + i) * TW_WAVE_SIZE + tw_lane() * PIECE);
}

TW_DEVICE void share_sums(const float *sums, int wave) {
    TW_UNROLL
    for (int first = 0; first < SUMS; first += PIECE) {
        tw_bytes piece = {{0, 0, 0, 0}};
        TW_UNROLL
        for (int i = 0; i < PIECE; i++) piece.word[i] = tw_f32_bits(sum_in_run(sums, first / RUN, first % RUN + i));
        tw_write_shared(piece_at(wave, first / RUN, first % RUN), piece, 4 * PIECE);
    }
    tw_block_sync();
}

TW_DEVICE void add_shared_sums(int first_wave, int number, float *run) {
    TW_UNROLL
    for (int first = 0; first < DEPTH_WAVES * RUN; first += PIECE) {
        const tw_bytes piece = tw_read_shared(piece_at(first_wave + first / RUN, number, first % RUN), 4 * PIECE);
        TW_UNROLL
        for (int i = 0; i < PIECE; i++) run[first % RUN + i] += tw_bits_f32(piece.word[i]);
    }
}

/* The epilogue's tensors are asked for first, so that their latency is the inputs' too. */
TW_DEVICE void finish_tile(const tw_args *args, tw_point corner, int wave, fragments *b) {
    const int turn = (tw_u32)wave % DEPTH_WAVES, begin = turn * args->share, end = begin + args->share;
    operand_runs operands[TW_EPILOGUE_TENSORS + 1];
#define READ_OPERAND(t, view) read_operand(args, view, tw_epilogue_needs(args, t), corner, turn, &operands[t]);
    TW_EACH_TENSOR(READ_OPERAND)

    float sums[SUMS] = {0};
    int first = begin;
    TW_NO_UNROLL
    do {
        fragments a;
        if (!B_STAYS) read_b(args, corner, first, end, b);
        read_a(args, corner, first, end, &a);
        multiply(sums, &a, b);
    } while (!B_STAYS && (first += IN_FLIGHT) < end);

    if (DEPTH_WAVES > 1) share_sums(sums, wave);
    TW_UNROLL
    for (int own = 0; own < OWN_RUNS; own++) {
        if (own * DEPTH_WAVES + turn >= RUNS) return;
        float run[RUN];
        TW_UNROLL
        for (int i = 0; i < RUN; i++) run[i] = DEPTH_WAVES > 1 ? 0 : sum_in_run(sums, own, i);
        if (DEPTH_WAVES > 1) add_shared_sums(wave - turn, own * DEPTH_WAVES + turn, run);
        store_run(args, corner, turn, own, operands, run);
    }
}

/* Tiles are numbered as (row, batch, column), so that neighbours share pixels even in a grouped convolution. */
TW_KERNEL(plain) {
    const int wave = tw_wave(),
              tile = tw_block() * (TW_THREADS / TW_WAVE_SIZE / DEPTH_WAVES) + (tw_u32)wave / DEPTH_WAVES;
    const int outer = (int)tw_divide32(tile, args->column_tiles), row_tile = (int)tw_divide32(outer, args->batches);
    tw_point corner = {outer - row_tile * (int)args->batches.value, (tw_index)row_tile * ROWS,
                       (tw_index)(tile - outer * (int)args->column_tiles.value) * COLUMNS};
    tw_await_predecessor();
    tw_admit_successor();

    fragments b;
    if (!B_STAYS) {
        finish_tile(args, corner, wave, &b);
    } else if (row_tile < args->walkers) {
        read_b(args, corner, 0, 0, &b);
        TW_NO_UNROLL
        for (int walked = row_tile; walked < args->row_tiles; walked += args->walkers) {
            corner.row = (tw_index)walked * ROWS;
            finish_tile(args, corner, wave, &b);
        }
    }
}
