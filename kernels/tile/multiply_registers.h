/* Multiplying with atoms that take their operands from registers. Each lane reads from the tiles what the atom's row
 * says that it holds, so nothing here knows an instruction or a wave size. */
#ifndef TW_TILE_MULTIPLY_REGISTERS_H
#define TW_TILE_MULTIPLY_REGISTERS_H

#include "tile/sums.h"

enum { TW_MATRIX_WORDS = 4, TW_MOST_INPUT_WORDS = 8 }; /* of one tw_read_matrices, and of one atom's operand */

/* One operand's tile, as one lane reads it. */
typedef struct {
    tw_operand tile;
    tw_atom_input input;
    int atom, operand;
    int atom_rows, atoms; /* of the team */
    tw_cell first;        /* the lane's first element, or the line that it names for tw_read_matrices */
} tw_reader;

TW_DEVICE int tw_atom_words(tw_atom_input input) { return input.elements * input.bytes / 4; }
TW_DEVICE int tw_input_words(tw_reader reader) { return tw_atom_words(reader.input); }

/* The atoms whose operands one read gives. */
TW_DEVICE int tw_atoms_per_read(tw_reader reader) {
    return reader.input.by_matrices ? TW_MATRIX_WORDS / tw_input_words(reader) : 1;
}

TW_DEVICE tw_reader tw_open_reader(tw_product product, const tw_values *values, int operand, tw_operand tile) {
    const bool is_a = operand == TW_ATOM_A;
    tw_reader reader = {tile,
                        is_a ? product.a : product.b,
                        product.atom,
                        operand,
                        is_a ? product.sums.m : product.sums.n,
                        is_a ? product.sums.row_atoms : product.sums.column_atoms,
                        tw_atom_cell(product.atom, operand, tw_lane(), 0)};
    if (reader.input.by_matrices) { /* each word is a matrix of eight lines, which eight lanes name */
        const tw_u32 word = (tw_u32)tw_lane() / 8, line = (tw_u32)tw_lane() % 8, words = tw_input_words(reader);
        reader.first = tw_atom_cell(product.atom, operand, 0, word % words * (4 / tile.layout.bytes));
        reader.first.row += word / words * reader.atom_rows + (tile.layout.is_transposed ? 0 : line);
        reader.first.column += tile.layout.is_transposed ? line : 0;
    }
    reader.first.row += is_a ? values->corner.row : values->corner.column;
    return reader;
}

/* The address that lies (rows, depth) on from the lane's first. */
TW_DEVICE tw_shared tw_reader_at(tw_reader reader, int rows, int depth) {
    const tw_layout layout = reader.tile.layout;
    const tw_operand at_zero = tw_operand_at(layout, 0);
    const tw_u32 team_rows = reader.atoms * reader.atom_rows;
    const bool rows_carry =
        team_rows & (team_rows - 1) && (layout.is_transposed || team_rows % tw_swizzle_lines(layout));
    if (rows_carry) return tw_element_at(reader.tile, reader.first.row + rows, reader.first.column + depth);
    /* In lockstep the tile's own address is a constant too (TW_FOR_STAGE), so it joins the instruction's offset. */
    const tw_u32 first = tw_element_at(TW_IN_LOCKSTEP ? at_zero : reader.tile, reader.first.row, reader.first.column);
    return tw_swizzled_on(layout, first, tw_element_at(at_zero, rows, depth)) + (TW_IN_LOCKSTEP ? reader.tile.at : 0);
}

#if TW_IS_AMD
/* Whether neighbouring lanes hold neighbouring rows of a transposed 16-bit tile, and each a run of the depth. */
TW_DEVICE bool tw_reads_pairs(tw_reader reader) {
    const tw_cell lane = tw_atom_cell(reader.atom, reader.operand, 1, 0);
    return reader.input.is_transposed && reader.input.bytes == 2 && reader.input.vector == 1 && lane.row == 1 &&
           lane.column == 0 && tw_atom_cell(reader.atom, reader.operand, 0, 1).column == 1;
}

/* For a tile that could not be turned. Two lanes each read both their rows, at alternate depths, and trade halves. */
TW_DEVICE void tw_read_pairs(tw_reader reader, int rows, int depth, tw_u32 *words) {
    const int is_odd = tw_lane() & 1;
    reader.first.row -= is_odd, reader.first.column += is_odd;
    TW_UNROLL
    for (int i = 0; i < tw_input_words(reader); i++) {
        const int ahead = tw_atom_cell(reader.atom, reader.operand, 0, 2 * i).column;
        const tw_u32 own = tw_read_shared(tw_reader_at(reader, rows, depth + ahead), 4).word[0];
        words[i] = tw_pick_bytes(own, tw_shuffle_xor(own, 1), is_odd ? 0x03020706 : 0x05040100);
    }
}
#endif

/* The operands of tw_atoms_per_read atoms, from `atom` on. */
TW_DEVICE void tw_read_words(tw_reader reader, int atom, int depth, tw_u32 *words) {
    const tw_atom_input input = reader.input;
    const int bytes = input.bytes, rows = atom * reader.atom_rows;
#if TW_HAS_LDMATRIX
    if (input.by_matrices) {
        tw_bytes data = tw_read_matrices(tw_reader_at(reader, rows, depth), reader.tile.layout.is_transposed);
        TW_UNROLL
        for (int i = 0; i < TW_MATRIX_WORDS; i++) words[i] = data.word[i];
        return;
    }
#elif TW_IS_AMD
    if (tw_reads_pairs(reader)) {
        tw_read_pairs(reader, rows, depth, words);
        return;
    }
#endif
    TW_UNROLL
    for (int start = 0; start < input.elements; start++) {
        if (start / input.vector_step % input.vector) continue;
        const tw_cell cell = tw_atom_cell(reader.atom, reader.operand, 0, start);
        tw_bytes data =
            tw_read_shared(tw_reader_at(reader, rows + cell.row, depth + cell.column), input.vector * bytes);
        const bool is_packed = input.vector_step == 1; /* in the registers as in memory */
        const int part = is_packed ? input.vector * bytes : bytes;
        TW_UNROLL
        for (int from = 0; from < input.vector * bytes; from += tw_least(part, 4)) {
            const int to = start * bytes + from / part * input.vector_step * bytes + from % part;
            const tw_u32 mask = part < 4 && !is_packed ? (1u << 8 * part) - 1 : ~0u;
            const tw_u32 bits = (data.word[from / 4] >> from % 4 * 8 & mask) << to % 4 * 8;
            words[to / 4] = to % 4 ? words[to / 4] | bits : bits;
        }
    }
}

TW_DEVICE void tw_read_input(tw_reader reader, int atom, int depth, tw_u32 *words) {
    tw_read_words(reader, atom, depth, words);
    TW_UNROLL
    for (int i = 0; i < tw_atoms_per_read(reader) * tw_input_words(reader) && reader.input.rounds_to_tf32; i++)
        words[i] = tw_round_to_tf32(words[i]);
}

/* One atom's depth of the product, given A's operand for every row atom. B streams past, so that few of its registers
 * are live at once. */
TW_DEVICE void tw_multiply_rows(tw_product product, tw_sum *sums, const tw_u32 *a, int a_words, tw_reader b,
                                int depth) {
    TW_UNROLL
    for (int first = 0; first < product.sums.column_atoms; first += tw_atoms_per_read(b)) {
        tw_u32 words[TW_MOST_INPUT_WORDS];
        tw_read_input(b, first, depth, words);
        TW_UNROLL
        for (int atom = 0; atom < tw_atoms_per_read(b) * product.sums.row_atoms; atom++) {
            const int i = atom % product.sums.row_atoms, j = atom / product.sums.row_atoms;
            tw_mma(product.atom, sums + (i * product.sums.column_atoms + first + j) * product.sums.values,
                   a + i * a_words, words + j * tw_input_words(b), true);
        }
    }
    if (TW_SPARES_REGISTERS) tw_keep_order();
}

/* For atoms that always add. */
TW_DEVICE tw_sum *tw_start_sums(tw_sums sums, tw_values *values, bool accumulate) {
    if (!accumulate) {
        tw_clear(sums, values);
        tw_wave_sync(); /* keeps this a branch; else every step would pay a select for each sum */
    }
    return tw_unit_sums(sums, values, true);
}

TW_DEVICE void tw_multiply_registers(tw_product product, tw_values *values, tw_operand a_tile, tw_operand b_tile,
                                     bool accumulate) {
    const tw_reader a = tw_open_reader(product, values, TW_ATOM_A, a_tile);
    const tw_reader b = tw_open_reader(product, values, TW_ATOM_B, b_tile);
    const int depth = b_tile.layout.columns;
    const int unrolled = product.unrolled_depth && depth % product.unrolled_depth == 0 ? product.unrolled_depth : depth;
    tw_sum *sums = tw_start_sums(product.sums, values, accumulate);
    TW_NO_UNROLL
    for (int first = 0; first < depth; first += unrolled) {
        tw_reader a_part = a, b_part = b;
        a_part.first.column += first;
        b_part.first.column += first;
        TW_UNROLL
        for (int k = 0; k < unrolled; k += product.k) {
            tw_u32 words[2 * TW_MOST_VALUES]; /* no atom's A has over twice as many words as it has sums */
            TW_UNROLL
            for (int i = 0; i < product.sums.row_atoms; i += tw_atoms_per_read(a))
                tw_read_input(a_part, i, k, words + i * tw_input_words(a));
            tw_multiply_rows(product, sums, words, tw_input_words(a), b_part, k);
        }
    }
}

#endif
