/* Which thread holds which element. A product's order is that of kernels/tile/accumulator.h. */
#include "jit/atom.h"

#include <tilewave/kernel.h>

#include <stdio.h>

enum { MOST_REPEATS = 32, WIDEST_WGMMA = 256 };

static bool atom_at(int index, tw_atom *atom) {
    for (tw_dtype a = TW_F16; a <= TW_I8; a++)
        for (tw_dtype b = TW_F16; b <= TW_I8; b++)
            if ((tw_wgmma_atom(a, b, WIDEST_WGMMA, TW_IN_SHARED, atom) && index-- == 0) ||
                (tw_wgmma_atom(a, b, WIDEST_WGMMA, TW_IN_REGISTERS, atom) && index-- == 0))
                return true;
    const tw_tcgen05_shape widest = {128, WIDEST_WGMMA, false};
    for (tw_dtype a = TW_F16; a <= TW_I8; a++)
        for (tw_dtype b = TW_F16; b <= TW_I8; b++)
            if ((tw_tcgen05_atom(a, b, widest, TW_IN_SHARED, atom) && index-- == 0) ||
                (tw_tcgen05_atom(a, b, widest, TW_IN_TENSOR_MEMORY, atom) && index-- == 0))
                return true;
    for (int i = 0; tw_wave_atom_at(i, atom); i++)
        if (index-- == 0) return true;
    return tw_amd_atom_at(index, atom);
}

bool tw_atom_name(int32_t index, char *buffer, size_t capacity) {
    tw_atom atom;
    if (index < 0 || !atom_at(index, &atom)) return false;
    if (buffer) snprintf(buffer, capacity, "%s", atom.name);
    return true;
}

static tw_status import_query(const tw_distribution_query *theirs, tw_distribution_query *query) {
    TW_TRY(
        tw_import_struct("query", query, sizeof *query, TW_SIZE_THROUGH(tw_distribution_query, column_atoms), theirs));
    TW_REQUIRE(query->atom);
    if (!query->operand) query->operand = 'D';
    if (query->operand != 'A' && query->operand != 'B' && query->operand != 'D')
        return tw_fail(TW_INVALID_ARGUMENT, "operand is '%c'; it must be 'A', 'B' or 'D'", query->operand);
    int32_t *const counts[] = {&query->row_teams, &query->column_teams, &query->row_atoms, &query->column_atoms};
    for (int i = 0; i < TW_COUNT(counts); i++) {
        int most = query->operand == 'D' ? MOST_REPEATS : 1;
        if (*counts[i] < 0 || *counts[i] > most)
            return tw_fail(TW_INVALID_ARGUMENT,
                           "a count of teams or atoms is %d; for operand %c it must be from 1 to %d", *counts[i],
                           query->operand, most);
        if (!*counts[i]) *counts[i] = 1;
    }
    return TW_OK;
}

tw_status tw_distribution_describe(const tw_distribution_query *theirs, tw_distribution_info *info,
                                   tw_position *positions, size_t capacity) {
    tw_distribution_query query;
    tw_atom atom;
    TW_TRY(import_query(theirs, &query));
    TW_TRY(tw_atom_find(query.atom, &atom));
    if (capacity) TW_REQUIRE(positions);
    const tw_distribution *own = &atom.operands[query.operand == 'A'   ? TW_ATOM_A
                                                : query.operand == 'B' ? TW_ATOM_B
                                                                       : TW_ATOM_D];
    int rows = query.operand == 'B' ? atom.n : atom.m, columns = query.operand == 'D' ? atom.n : atom.k;
    int threads = tw_digits_extent(atom.operands[TW_ATOM_D].thread);
    int elements = own->home == TW_IN_SHARED ? 0 : tw_digits_extent(own->element);
    tw_distribution_info whole = {.dtype = own->dtype,
                                  .rows = rows * query.row_atoms * query.row_teams,
                                  .columns = columns * query.column_atoms * query.column_teams,
                                  .threads = threads * query.row_teams * query.column_teams,
                                  .wave_size = threads / atom.waves,
                                  .elements = elements * query.row_atoms * query.column_atoms};
    snprintf(whole.instruction, sizeof whole.instruction, "%s", atom.instruction);
    TW_TRY(tw_export_struct("info", &whole, sizeof whole, info));

    for (size_t at = 0; elements && at < capacity && at < (size_t)whole.threads * (size_t)whole.elements; at++) {
        int thread = (int)(at / (size_t)whole.elements), element = (int)(at % (size_t)whole.elements);
        int team = thread / threads, repeat = element / elements;
        tw_position *position = &positions[at];
        tw_distribution_cell(own, thread % threads, element % elements, &position->row, &position->column);
        position->row += (team / query.column_teams * query.row_atoms + repeat / query.column_atoms) * rows;
        position->column += (team % query.column_teams * query.column_atoms + repeat % query.column_atoms) * columns;
    }
    return TW_OK;
}
