/* Two products in a chain, with every reduction and a shuffle between their distributions, all exact on integers.
 *
 *     p = Q K^T, less each row's maximum
 *     LINES = p + each column's minimum and sum + each row's sum
 *     OUT = 1 + p V^T + the first columns of p, added twice, in halves */
#include "tile/api.h"

TW_DEVICE void reduce_rows(const tw_values *scores, int how, tw_sum first, tw_line *line) {
    TW_EACH_ROW(SCORES, r) line->at[r] = first;
    tw_fold_rows(SCORES, scores, how, line);
    tw_join_rows(SCORES, scores, how, line);
}

TW_DEVICE void reduce_columns(const tw_values *scores, int how, tw_sum first, tw_line *line) {
    TW_EACH_COLUMN(SCORES, c) line->at[c] = first;
    tw_fold_columns(SCORES, scores, how, line);
    tw_join_columns(SCORES, scores, how, line);
}

TW_DEVICE void compute(const tw_args *args) {
    const tw_point origin = tw_point_at(0, 0, 0);
    tw_cursor ring = tw_consumer(RING, MATH);
    tw_values scores, mixed, first_columns;
    tw_line rows, least, columns;
    tw_fragments p;
    tw_open_values(SCORES, &scores);
    tw_open_values(MIXED, &mixed);
    tw_open_values(MIXED, &first_columns);
    const tw_shared stage = tw_enter(&ring);
    tw_multiply(SCORE, &scores, tw_in(Q, stage), tw_in(K, stage), false);
    tw_take(SCORES, &scores, 0);

    reduce_rows(&scores, TW_MAX, -TW_INFINITY, &rows);
    TW_EACH(SCORES, i) scores.at[i] -= rows.at[tw_row_of(SCORES, i)];
    tw_round(MIX, SCORES, &scores, &p);
    tw_put(SCORES, &scores, tw_resident(P));

    /* The columns' minima and the rows' sums come back through tables. */
    reduce_columns(&scores, TW_MIN, TW_INFINITY, &columns);
    tw_put_columns(SCORES, &scores, &columns, tw_resident(BY_COLUMN));
    reduce_rows(&scores, TW_SUM, 0, &rows);
    tw_put_rows(SCORES, &scores, &rows, tw_resident(BY_ROW));
    reduce_columns(&scores, TW_SUM, 0, &columns);
    tw_share_tiles(MATH);
    tw_get_columns(SCORES, &scores, &least, tw_resident(BY_COLUMN));
    tw_get_rows(SCORES, &scores, &rows, tw_resident(BY_ROW));
    TW_EACH(SCORES, i) {
        const int c = tw_column_of(SCORES, i);
        scores.at[i] += least.at[c] + columns.at[c] + rows.at[tw_row_of(SCORES, i)];
    }
    tw_store(args, LINES, SCORES, &scores, origin);

    tw_take(MIXED, &mixed, 0);
    TW_EACH(MIXED, i) mixed.at[i] = 1;
    tw_give(MIXED, &mixed);
    tw_multiply_rounded(MIX, &mixed, &p, tw_in(V, stage), true);
    tw_take(MIXED, &mixed, 0);
    tw_leave(&ring);

    tw_get(MIXED, &first_columns, tw_resident(P));
    TW_EACH(MIXED, i) mixed.at[i] = (mixed.at[i] + first_columns.at[i]) / 2;
    tw_store(args, OUT, MIXED, &mixed, origin);
    tw_store(args, OUT, MIXED, &mixed, origin);
}

TW_KERNEL(chain) {
    if (tw_become(MATH)) {
        compute(args);
    } else if (tw_become(LOAD)) {
        tw_cursor ring = tw_producer(RING, LOAD);
        tw_enter(&ring);
        tw_load(args, &ring, Q, tw_point_at(0, 0, 0));
        tw_load(args, &ring, K, tw_point_at(0, 0, 0));
        tw_load(args, &ring, V, tw_point_at(0, 0, 0));
        tw_leave(&ring);
    }
}
