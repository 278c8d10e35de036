/* Tiles of sums, and which of them each thread holds. */
#ifndef TW_TILE_SUMS_H
#define TW_TILE_SUMS_H

#include "tile/convert.h"
#include "tile/crew.h"
#include "tile/layout.h"

#if TW_TENSOR_COLUMNS
#include "tile/tensor_memory.h"
#endif

/* A thread's values of one tw_sums, ordered by row atom, then column atom, then the atom's own order. Those that it
 * does not use take no registers. Between a multiply and tw_take, they are the matrix unit's. */
typedef struct {
    tw_sum at[TW_MOST_VALUES];
    int crew_wave;  /* among those of all the crew's copies */
    int wave;       /* in this copy */
    tw_cell corner; /* of the team's part of the tile */
    bool is_taken;  /* kept only for tensor memory, and by the simulator */
    bool is_zero;   /* they were cleared, and tensor memory has not been told */
    int number;     /* of their last multiply, in the crew's ledger */
#if TW_SIMULATED    /* the unit's sums lie apart on every target, so that a missing take or give shows */
    tw_sum unit[TW_MOST_VALUES];
    bool awaits_take;
#endif
} tw_values;

TW_DEVICE int tw_value_count(tw_sums sums) { return sums.row_atoms * sums.column_atoms * sums.values; }
TW_DEVICE int tw_row_count(tw_sums sums) { return sums.row_atoms * sums.rows; }
TW_DEVICE int tw_column_count(tw_sums sums) { return sums.column_atoms * (sums.values / sums.rows); }

/* Of the whole tile. */
TW_DEVICE int tw_rows_of(tw_sums sums) { return sums.row_teams * sums.row_atoms * sums.m; }
TW_DEVICE int tw_columns_of(tw_sums sums) { return sums.column_teams * sums.column_atoms * sums.n; }

/* ---- In tensor memory ---- */

/* As tw_copy, with no shuffle. */
TW_DEVICE int tw_copy_of(tw_sums sums, const tw_values *values) {
    return sums.crew.copies == 1 ? 0 : (int)((tw_u32)values->crew_wave / sums.crew.waves);
}

#if TW_TENSOR_COLUMNS
TW_DEVICE tw_u32 tw_wave_sums(tw_sums sums, const tw_values *values, int buffer) {
    return tw_team_sums(sums, buffer, values->wave) + tw_wave_lanes(sums, values->wave);
}

TW_DEVICE int tw_read_ledger(tw_sums sums, const tw_values *values, int word) {
    return tw_read_shared(tw_ledger_word(sums.crew, tw_copy_of(sums, values), values->wave, word), 4).word[0];
}

TW_DEVICE int tw_multiplies_so_far(tw_sums sums, const tw_values *values) { return tw_read_ledger(sums, values, 0); }

/* A tw_sums has one set of columns, so only one tw_values of it can be the unit's at a time. */
TW_DEVICE void tw_claim(tw_sums sums, const tw_values *values) {
    const tw_shared word = tw_ledger_word(sums.crew, tw_copy_of(sums, values), values->wave, sums.id);
    tw_wave_sync();
    if (tw_lane() == 0) tw_write_shared(word, tw_word(values->number), 4);
    tw_wave_sync();
}

TW_DEVICE void tw_check_claim(tw_sums sums, const tw_values *values) {
    if (tw_read_ledger(sums, values, sums.id) != values->number)
        tw_trap("two tw_values of the same sums were given at once; in tensor memory, each needs sums of its own");
}

TW_DEVICE void tw_await_tensor_sums(tw_sums sums, const tw_values *values, int newer) {
    tw_await_multiply(sums.crew, tw_copy_of(sums, values),
                      tw_multiplies_so_far(sums, values) - tw_least(newer, TW_LEDGER_BARRIERS - 1));
}
#endif

/* Where the unit's sums are, or pass through on their way from and to tensor memory. */
TW_DEVICE tw_sum *tw_unit_of(tw_values *values) {
#if TW_SIMULATED
    return values->unit;
#else
    return values->at;
#endif
}

/* ---- Taking and giving ---- */

/* Keeps the compiler from moving a use of the values across the statement beside it. */
TW_DEVICE void tw_pin_values(tw_sums sums, tw_sum *values) {
#if TW_HAS_WGMMA
    TW_UNROLL
    for (int i = 0; i < tw_value_count(sums) && sums.is_async; i++) tw_pin(&values[i]);
#endif
}

/* Waits until the values can be read and changed, though that many multiplies that started later may still run. */
TW_DEVICE void tw_take(tw_sums sums, tw_values *values, int newer) {
#if TW_HAS_WGMMA
    if (sums.is_async) tw_mma_wait(newer);
#elif TW_TENSOR_COLUMNS
    if (sums.is_async) tw_await_tensor_sums(sums, values, newer);
    if (sums.is_async && values->is_zero) {
        TW_UNROLL
        for (int i = 0; i < tw_value_count(sums); i++) values->at[i] = 0;
    } else if (sums.is_async && !values->is_taken) {
        tw_check_claim(sums, values);
        tw_read_tensor_sums(tw_wave_sums(sums, values, tw_copy_of(sums, values)), tw_unit_of(values),
                            tw_value_count(sums));
    }
#endif
#if TW_SIMULATED
    if (!values->is_taken) __builtin_memcpy(values->at, values->unit, tw_value_count(sums) * sizeof(tw_sum));
    values->awaits_take = false;
#endif
    values->is_taken = true, values->is_zero = false;
    tw_pin_values(sums, values->at);
}

/* Precedes a use of the values. */
TW_DEVICE void tw_check_taken(const tw_values *values) {
#if TW_SIMULATED
    if (values->awaits_take) tw_trap("sums are used after a multiply, and were not taken");
#endif
}

/* Precedes a multiply that adds to values that were taken. */
TW_DEVICE void tw_give(tw_sums sums, tw_values *values) {
    tw_check_taken(values);
#if TW_SIMULATED
    if (values->is_taken) __builtin_memcpy(values->unit, values->at, tw_value_count(sums) * sizeof(tw_sum));
#endif
#if TW_TENSOR_COLUMNS
    if (sums.is_async && values->is_taken) {
        tw_write_tensor_sums(tw_wave_sums(sums, values, tw_copy_of(sums, values)), values->at, tw_value_count(sums));
        tw_claim(sums, values);
    }
#endif
    values->is_taken = false;
    tw_pin_values(sums, values->at);
}

/* The sums that a multiply works on. */
TW_DEVICE tw_sum *tw_unit_sums(tw_sums sums, tw_values *values, bool accumulate) {
#if TW_SIMULATED
    if (accumulate && values->is_taken) tw_trap("a multiply adds to sums that were taken, and not given back");
    if (accumulate && !values->awaits_take &&
        __builtin_memcmp(values->at, values->unit, tw_value_count(sums) * sizeof(tw_sum)))
        tw_trap("a multiply adds to sums that were changed, and not taken first");
    values->is_taken = false, values->awaits_take = true;
    __builtin_memset(values->at, 0xff, tw_value_count(sums) * sizeof(tw_sum));
#endif
    return tw_unit_of(values);
}

/* Makes the values zeros, as if they had been given. */
TW_DEVICE void tw_clear(tw_sums sums, tw_values *values) {
    TW_UNROLL
    for (int i = 0; i < tw_value_count(sums); i++) values->at[i] = 0;
#if TW_SIMULATED
    __builtin_memset(values->unit, 0, tw_value_count(sums) * sizeof(tw_sum));
    values->awaits_take = false;
#endif
    values->is_taken = false, values->is_zero = true;
}

/* Says where the values lie, and leaves them as they are. A kernel that is short of registers may say it again. */
TW_DEVICE void tw_place_values(tw_sums sums, tw_values *values, int wave) {
    values->crew_wave = wave - sums.crew.first_wave;
    values->wave = (tw_u32)values->crew_wave % sums.crew.waves;
#if TW_TENSOR_COLUMNS
    if (sums.is_async) values->wave = tw_wave_by_rows(sums, values->wave, wave);
#endif
    const tw_u32 team = (tw_u32)values->wave / sums.team_waves;
    values->corner.row = team / sums.column_teams * sums.row_atoms * sums.m;
    values->corner.column = team % sums.column_teams * sums.column_atoms * sums.n;
}

/* One of these precedes all else. The first makes zeros, and the whole wave calls it. */
TW_DEVICE void tw_open_values(tw_sums sums, tw_values *values) {
    tw_place_values(sums, values, tw_wave());
    values->number = 0;
    tw_clear(sums, values);
}

/* For values that a multiply overwrites first. NVRTC 12 would serialise wgmma if they started undefined. */
TW_DEVICE void tw_open_undefined(tw_sums sums, tw_values *values, int wave) {
    tw_place_values(sums, values, wave);
    values->number = 0, values->is_taken = false, values->is_zero = true;
#if TW_SIMULATED || (TW_HAS_WGMMA && __CUDACC_VER_MAJOR__ < 13)
    tw_clear(sums, values);
#endif
}

/* ---- Cells ---- */

/* How far a thread's value `i` lies from its first: the same in every thread. */
TW_DEVICE tw_cell tw_value_offset(tw_sums sums, int i) {
    int atom = i / sums.values;
    tw_cell cell = tw_atom_cell(sums.atom, TW_ATOM_D, 0, i % sums.values);
    cell.row += atom / sums.column_atoms * sums.m;
    cell.column += atom % sums.column_atoms * sums.n;
    return cell;
}

/* Where in the tile this thread's value `i` lies. */
TW_DEVICE tw_cell tw_value_cell(tw_sums sums, const tw_values *values, int i) {
    const int thread = (tw_u32)values->wave % sums.team_waves * TW_WAVE_SIZE + tw_lane();
    tw_cell cell = tw_atom_cell(sums.atom, TW_ATOM_D, thread, 0), ahead = tw_value_offset(sums, i);
    cell.row += values->corner.row + ahead.row;
    cell.column += values->corner.column + ahead.column;
    return cell;
}

/* Which of the thread's rows, and of its columns, value `i` lies in. */
TW_DEVICE int tw_row_of(tw_sums sums, int i) {
    return i / sums.values / sums.column_atoms * sums.rows +
           tw_atom_cell(sums.atom, TW_ATOM_LINE_OF, 0, i % sums.values).row;
}

TW_DEVICE int tw_column_of(tw_sums sums, int i) {
    return i / sums.values % sums.column_atoms * (sums.values / sums.rows) +
           tw_atom_cell(sums.atom, TW_ATOM_LINE_OF, 0, i % sums.values).column;
}

/* Where in the tile the thread's row `r`, or column `c`, lies. */
TW_DEVICE int tw_row_at(tw_sums sums, const tw_values *values, int r) {
    return tw_value_cell(sums, values, 0).row + r / sums.rows * sums.m +
           tw_atom_cell(sums.atom, TW_ATOM_LINES, 0, r % sums.rows).row;
}

TW_DEVICE int tw_column_at(tw_sums sums, const tw_values *values, int c) {
    const int columns = sums.values / sums.rows;
    return tw_value_cell(sums, values, 0).column + c / columns * sums.n +
           tw_atom_cell(sums.atom, TW_ATOM_LINES, 0, c % columns).column;
}

/* Each runs the statement after it for every value, row or column of this thread. */
#define TW_EACH(sums, i) \
    TW_UNROLL \
    for (int i = 0; i < tw_value_count(sums); i++)
#define TW_EACH_ROW(sums, r) \
    TW_UNROLL \
    for (int r = 0; r < tw_row_count(sums); r++)
#define TW_EACH_COLUMN(sums, c) \
    TW_UNROLL \
    for (int c = 0; c < tw_column_count(sums); c++)

enum { TW_FAR = 1 << 29 };

/* Fills the values outside the band low <= column - row <= high. Nothing is done for a tile that lies inside. */
TW_DEVICE void tw_mask(tw_sums sums, tw_values *values, int low, int high, tw_sum fill) {
    if (low <= 1 - tw_rows_of(sums) && high >= tw_columns_of(sums) - 1) return;
    const tw_cell first = tw_value_cell(sums, values, 0);
    const int least = low - (first.column - first.row), most = high - (first.column - first.row);
    TW_EACH(sums, i) {
        const tw_cell ahead = tw_value_offset(sums, i);
        if ((low > -TW_FAR && ahead.column - ahead.row < least) || ahead.column - ahead.row > most)
            values->at[i] = fill;
    }
}

/* Fills the columns from `end` on. */
TW_DEVICE void tw_mask_columns(tw_sums sums, tw_values *values, int end, tw_sum fill) {
    if (end >= tw_columns_of(sums)) return;
    end -= tw_value_cell(sums, values, 0).column;
    TW_EACH(sums, i) if (tw_value_offset(sums, i).column >= end) values->at[i] = fill;
}

/* ---- To and from a tile of the same shape, or larger, in shared memory ---- */

TW_DEVICE bool tw_covers(tw_operand operand, tw_sums sums) {
    return operand.layout.rows >= tw_rows_of(sums) && operand.layout.columns >= tw_columns_of(sums);
}

/* Eight values are then a wave's 16x16 block, which ldmatrix and stmatrix move. */
TW_DEVICE bool tw_moves_by_matrices(tw_sums sums, tw_layout layout) {
    return sums.is_async && layout.bytes == 2 && sums.values % 8 == 0;
}

/* The values that one access takes. */
TW_DEVICE int tw_run_in(tw_sums sums, tw_layout layout) {
    return layout.is_transposed ? 1 : tw_least(sums.run, TW_CHUNK / layout.bytes);
}

/* The 16 bytes that this lane names of the 16x16 block whose corner is (row, column). */
TW_DEVICE tw_shared tw_matrix_line(tw_operand operand, int row, int column) {
    int lane = tw_lane();
    *(operand.layout.is_transposed ? &column : &row) += lane & 7;
    return tw_element_at(operand, row + (lane & 8), column + (lane >> 4 << 3));
}

TW_DEVICE tw_shared tw_run_address(tw_sums sums, const tw_values *values, tw_operand operand, int i) {
    const tw_cell cell = tw_value_cell(sums, values, i), ahead = tw_value_offset(sums, i);
    if (!tw_moves_by_matrices(sums, operand.layout)) return tw_element_at(operand, cell.row, cell.column);
    return tw_matrix_line(operand, values->corner.row + (tw_u32)values->wave % sums.team_waves * 16 + ahead.row,
                          values->corner.column + ahead.column);
}

/* Rounds the values to the tile's type. tw_share_tiles then shows them to other waves. */
TW_DEVICE void tw_put(tw_sums sums, const tw_values *values, tw_operand operand) {
    TW_DEMAND(tw_covers(operand, sums), tw_put_needs_a_tile_as_large_as_the_sums);
    tw_check_taken(values);
    const tw_layout layout = operand.layout;
    const int run = tw_moves_by_matrices(sums, layout) ? 8 : tw_run_in(sums, layout);
    TW_UNROLL
    for (int i = 0; i < tw_value_count(sums); i += run) {
        const tw_bytes data = tw_pack_sums(layout.dtype, values->at + i, run);
        const tw_shared to = tw_run_address(sums, values, operand, i);
#if TW_HAS_STMATRIX
        if (tw_moves_by_matrices(sums, layout)) tw_write_matrices(to, data, layout.is_transposed);
#endif
        if (!tw_moves_by_matrices(sums, layout)) tw_write_shared(to, data, run * layout.bytes);
    }
}

TW_DEVICE void tw_get(tw_sums sums, tw_values *values, tw_operand operand) {
    TW_DEMAND(tw_covers(operand, sums), tw_get_needs_a_tile_as_large_as_the_sums);
    const tw_layout layout = operand.layout;
    const int run = tw_moves_by_matrices(sums, layout) ? 8 : tw_run_in(sums, layout);
    TW_UNROLL
    for (int i = 0; i < tw_value_count(sums); i += run) {
        const tw_shared from = tw_run_address(sums, values, operand, i);
        tw_bytes data = {{0, 0, 0, 0}};
#if TW_HAS_LDMATRIX
        if (tw_moves_by_matrices(sums, layout)) data = tw_read_matrices(from, layout.is_transposed);
#endif
        if (!tw_moves_by_matrices(sums, layout)) data = tw_read_shared(from, run * layout.bytes);
        TW_UNROLL
        for (int j = 0; j < run; j++)
            values->at[i + j] = TW_SUM_IS_INTEGER && tw_is_integer(layout.dtype)
                                    ? (tw_sum)tw_unpack_integer(layout.dtype, data, j)
                                    : (tw_sum)tw_unpack(layout.dtype, data, j);
    }
}

#endif
