/* The first launch of attention/survey.h. A block takes CELL queries of a sequence, and a thread one cell of those at a
 * time. It leaves their hull in HULLS (sequence, query, bound). MASK: (sequence, query, key). */
#include "attention/survey.h"

/* Of the entries of a row that have some property: the first, and the last plus one. */
typedef struct {
    int first, end;
} run;

TW_DEVICE void extend(run *it, int column, bool holds) {
    if (holds) it->first = tw_least(it->first, column), it->end = column + 1;
}

TW_DEVICE void raise(int *bounds, int above, int below, int of_key) {
    bounds[ABOVE] = tw_most(bounds[ABOVE], above), bounds[BELOW] = tw_most(bounds[BELOW], below);
    bounds[OF_KEY] = tw_most(bounds[OF_KEY], of_key);
}

TW_DEVICE void survey_row(const tw_args *args, tw_point corner, int row, int *hull, int *cell) {
    const int query = corner.row + row, key = corner.column;
    float entries[CELL];
    run seen = {CELL, 0}, marked = {CELL, 0};
    tw_read_values(args, MASK, tw_moved(corner, row, 0), CELL, entries);
    TW_UNROLL
    for (int i = 0; i < CELL; i++) {
        const bool is_inside = query < args->q_length && key + i < args->kv_length;
        const bool is_hidden = entries[i] == (MASK.dtype == TW_I8 ? 0 : -TW_INFINITY);
        extend(&seen, i, is_inside && !is_hidden);
        extend(&marked, i, is_inside && (MASK.dtype == TW_I8 ? is_hidden : entries[i] != 0));
    }
    if (seen.end) raise(hull, key + seen.end - 1 - query, query - key - seen.first, key + seen.end);
    if (marked.end) raise(cell, CELL + marked.end - 1 - row, CELL + row - marked.first, CELL - marked.first);
}

/* Rows whose reads are in flight at once. */
enum { TOGETHER = 4 };

TW_KERNEL(attention_survey) {
    const tw_index sequence = tw_block() / args->bands, band = tw_block() % args->bands;
    int hull[BOUNDS] = {-NO_BOUND, -NO_BOUND, 0};
    tw_follow_predecessor();
    for (int key = tw_thread() * CELL; key < args->kv_length; key += TW_THREADS * CELL) {
        int cell[BOUNDS] = {0, 0, 0};
        TW_NO_UNROLL
        for (int row = 0; row < CELL && band * CELL + row < args->q_length; row += TOGETHER) {
            TW_UNROLL
            for (int i = 0; i < TOGETHER; i++)
                survey_row(args, tw_point_at(sequence, band * CELL, key), row + i, hull, cell);
        }
        const tw_index at[3] = {sequence, band, key / CELL};
        tw_write(args, CELLS, at, cell[ABOVE] | cell[BELOW] << 8 | cell[OF_KEY] << 16);
    }
    if (QUERIES_ARE_ALIKE) hull[ABOVE] = hull[BELOW] = NO_BOUND; /* one band stands for all */

    const int waves = TW_THREADS / TW_WAVE_SIZE, wave = tw_wave();
    TW_UNROLL
    for (int bound = 0; bound < BOUNDS; bound++) {
        const tw_bytes word = tw_word(wave_greatest(hull[bound]));
        if (tw_lane() == 0) tw_write_shared(tw_own_shared() + 4 * (bound * waves + wave), word, 4);
    }
    tw_block_sync();
    if (wave >= BOUNDS) return;
    const int bound =
        wave_greatest(tw_read_shared(tw_own_shared() + 4 * (wave * waves + tw_lane() % waves), 4).word[0]);
    const tw_index at[3] = {sequence, band, wave};
    if (tw_lane() == 0) tw_write(args, HULLS, at, bound);
}
