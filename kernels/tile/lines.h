/* A value for each row, or each column, of a tile of sums. Reductions fold a thread's own values, then join the lanes,
 * and then the waves through shared memory, in a fixed order. */
#ifndef TW_TILE_LINES_H
#define TW_TILE_LINES_H

#include "tile/sums.h"
#include "tile/wave.h"

/* Entry r is for the thread's row r. All of a crew's sums that have as many rows agree on it; so it is with columns. */
typedef struct {
    tw_sum at[TW_MOST_VALUES];
} tw_line;

enum { TW_SUM, TW_MAX, TW_MIN };

TW_DEVICE tw_sum tw_fold(int how, tw_sum a, tw_sum b) {
    if (how == TW_SUM) return a + b;
    if (TW_SUM_IS_INTEGER) return (how == TW_MAX) == (a > b) ? a : b;
    return (tw_sum)(how == TW_MAX ? tw_real_max((tw_real)a, (tw_real)b) : tw_real_min((tw_real)a, (tw_real)b));
}

/* Folds the thread's own values into what the line holds. */
TW_DEVICE void tw_fold_rows(tw_sums sums, const tw_values *values, int how, tw_line *line) {
    tw_check_taken(values);
    TW_EACH(sums, i) line->at[tw_row_of(sums, i)] = tw_fold(how, line->at[tw_row_of(sums, i)], values->at[i]);
}

TW_DEVICE void tw_fold_columns(tw_sums sums, const tw_values *values, int how, tw_line *line) {
    tw_check_taken(values);
    TW_EACH(sums, i) line->at[tw_column_of(sums, i)] = tw_fold(how, line->at[tw_column_of(sums, i)], values->at[i]);
}

/* As tw_take, but the values stay the unit's: the operands are free, and tw_scale_rows may follow. */
TW_DEVICE void tw_await(tw_sums sums, tw_values *values, int newer) {
#if TW_TENSOR_COLUMNS
    if (sums.is_async) {
        tw_await_tensor_sums(sums, values, newer);
        return;
    }
#endif
    tw_take(sums, values, newer);
}

/* Follows tw_await. If the wave `must`, it multiplies each row by its factor. The values then count as given. Tensor
 * memory passes through a few registers at a time, and only if it must. */
TW_DEVICE void tw_scale_rows(tw_sums sums, tw_values *values, const tw_line *factors, bool must) {
#if TW_TENSOR_COLUMNS
    enum { PART = 2 * TW_TENSOR_RUN };
    if (sums.is_async) {
        if (!must || values->is_zero) return;
        const tw_u32 at = tw_wave_sums(sums, values, tw_copy_of(sums, values));
        TW_UNROLL
        for (int first = 0; first < tw_value_count(sums); first += PART) {
            const int count = tw_least(PART, tw_value_count(sums) - first);
            tw_sum part[PART];
            tw_read_tensor_sums(at + 2 * first, part, count);
            TW_UNROLL
            for (int i = 0; i < count; i++) part[i] *= factors->at[tw_row_of(sums, first + i)];
            tw_write_tensor_sums(at + 2 * first, part, count);
        }
        return;
    }
#endif
    if (must) TW_EACH(sums, i) values->at[i] *= factors->at[tw_row_of(sums, i)];
    tw_give(sums, values);
}

typedef union {
    tw_bytes bytes;
    tw_sum sum[16 / sizeof(tw_sum)];
} tw_sum_vector;

TW_DEVICE int tw_line_at(tw_sums sums, const tw_values *values, bool rows, int n) {
    return rows ? tw_row_at(sums, values, n) : tw_column_at(sums, values, n);
}

/* The bits of a lane's number that do not change its rows, or its columns. */
TW_DEVICE int tw_lanes_along(tw_sums sums, bool rows) {
    int lanes = 0;
    TW_UNROLL
    for (int bit = 1; bit < TW_WAVE_SIZE; bit *= 2) {
        const tw_cell step = tw_atom_cell(sums.atom, TW_ATOM_D, bit, 0);
        if ((rows ? step.row : step.column) == 0) lanes |= bit;
    }
    return lanes;
}

/* A line's *holders* are the waves that have a part of it. */
TW_DEVICE void tw_join_lines(tw_sums sums, const tw_values *values, int how, bool rows, tw_line *line) {
    const int count = rows ? tw_row_count(sums) : tw_column_count(sums), lanes = tw_lanes_along(sums, rows);
    const int holders = rows ? sums.column_teams : sums.row_teams * sums.team_waves, bytes = sizeof(tw_sum);
    const int extent = rows ? tw_rows_of(sums) : tw_columns_of(sums), team = values->wave / sums.team_waves;
    tw_sum_vector one = {{{0, 0, 0, 0}}};
    TW_UNROLL
    for (int n = 0; n < count; n++) {
        TW_UNROLL
        for (int bit = 1; bit < TW_WAVE_SIZE; bit *= 2) {
            if (!(lanes & bit)) continue;
            one.sum[0] = line->at[n];
            TW_UNROLL
            for (int word = 0; word < bytes / 4; word++)
                one.bytes.word[word] = tw_shuffle_xor(one.bytes.word[word], bit);
            line->at[n] = tw_fold(how, line->at[n], one.sum[0]);
        }
    }
    if (holders == 1) return;

    const int holder =
        rows ? team % sums.column_teams : team / sums.column_teams * sums.team_waves + values->wave % sums.team_waves;
    const tw_shared table = tw_shared_base() + sums.exchange + tw_copy(sums.crew) * sums.exchange_bytes;
    tw_crew_sync(sums.crew);
    TW_UNROLL
    for (int n = 0; n < count; n++) {
        one.sum[0] = line->at[n];
        if (!(tw_lane() & lanes))
            tw_write_shared(table + bytes * (holder * extent + tw_line_at(sums, values, rows, n)), one.bytes, bytes);
    }
    tw_crew_sync(sums.crew);
    TW_UNROLL
    for (int step = 0; step < count * holders; step++) {
        const int n = step / holders, other = step % holders;
        one.bytes = tw_read_shared(table + bytes * (other * extent + tw_line_at(sums, values, rows, n)), bytes);
        line->at[n] = other ? tw_fold(how, line->at[n], one.sum[0]) : one.sum[0];
    }
}

/* Folds the entries of all threads that share a row, or a column, and leaves the result in each. The crew calls it. */
TW_DEVICE void tw_join_rows(tw_sums sums, const tw_values *values, int how, tw_line *line) {
    TW_DEMAND(sums.joins_rows, tw_join_rows_needs_sums_with_joins_rows);
    tw_join_lines(sums, values, how, true, line);
}

TW_DEVICE void tw_join_columns(tw_sums sums, const tw_values *values, int how, tw_line *line) {
    TW_DEMAND(sums.joins_columns, tw_join_columns_needs_sums_with_joins_columns);
    tw_join_lines(sums, values, how, false, line);
}

/* True in one of the threads that share this one's rows, or columns. */
TW_DEVICE bool tw_leads_rows(tw_sums sums, const tw_values *values) {
    return tw_value_cell(sums, values, 0).column == 0;
}
TW_DEVICE bool tw_leads_columns(tw_sums sums, const tw_values *values) {
    return tw_value_cell(sums, values, 0).row == 0;
}

/* ---- From and to a table: a tile of one row, with an entry for each row, or column, of the sums ---- */

TW_DEVICE void tw_get_rows(tw_sums sums, const tw_values *values, tw_line *line, tw_operand table) {
    TW_EACH_ROW(sums, r) {
        const tw_bytes entry = tw_read_shared(tw_element_at(table, 0, tw_row_at(sums, values, r)), table.layout.bytes);
        line->at[r] = (tw_sum)tw_unpack(table.layout.dtype, entry, 0);
    }
}

TW_DEVICE void tw_get_columns(tw_sums sums, const tw_values *values, tw_line *line, tw_operand table) {
    const int run = tw_run_in(sums, table.layout);
    TW_UNROLL
    for (int c = 0; c < tw_column_count(sums); c += run) {
        const tw_bytes entries =
            tw_read_shared(tw_element_at(table, 0, tw_column_at(sums, values, c)), run * table.layout.bytes);
        TW_UNROLL
        for (int j = 0; j < run; j++) line->at[c + j] = (tw_sum)tw_unpack(table.layout.dtype, entries, j);
    }
}

TW_DEVICE void tw_put_entry(tw_operand table, int entry, tw_sum value) {
    tw_write_shared(tw_element_at(table, 0, entry), tw_pack_sums(table.layout.dtype, &value, 1), table.layout.bytes);
}

TW_DEVICE void tw_put_rows(tw_sums sums, const tw_values *values, const tw_line *line, tw_operand table) {
    TW_EACH_ROW(sums, r) if (tw_leads_rows(sums, values)) tw_put_entry(table, tw_row_at(sums, values, r), line->at[r]);
}

TW_DEVICE void tw_put_columns(tw_sums sums, const tw_values *values, const tw_line *line, tw_operand table) {
    TW_EACH_COLUMN(sums, c)
    if (tw_leads_columns(sums, values)) tw_put_entry(table, tw_column_at(sums, values, c), line->at[c]);
}

#endif
