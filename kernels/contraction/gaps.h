/* Sums over operands with *gaps*: invalid elements that are no term of the sum at all, such as the other groups' part
 * of a block-diagonal filter, or the border of a transposed convolution's input. Tiles hold zeros there, and zero times
 * an infinity or a NaN would spoil a sum that should not contain it. Such sums are found and added again, term by term.
 *
 * Where either operand has gaps, the host binds GAPS_IN_A, GAPS_IN_B, the product's extents, and the views
 * WHOLE_A and WHOLE_B, since a tile that TMA loads has no addresses. */
#ifndef TW_CONTRACTION_GAPS_H
#define TW_CONTRACTION_GAPS_H

#include "tile/api.h"

#ifdef GAPS_IN_A
/* A value of B that is not finite shows in every row of its column, and one of A in every column of its atom. So a few
 * of the thread's sums speak for all: those within `room` of its first. Huge finite sums may raise a false alarm. */
TW_DEVICE bool may_be_spoilt(const tw_values *values, tw_cell room) {
    tw_sum total = 0, factor = 0;
    int probes = 0;
    TW_UNROLL
    for (int i = 0; i < tw_value_count(SUMS); i++) {
        const tw_cell cell = tw_value_offset(SUMS, i);
        if (!(GAPS_IN_A && cell.row == 0) && !(GAPS_IN_B && cell.column % SUMS.n == 0)) continue;
        const tw_sum probe = cell.row < room.row && cell.column < room.column ? values->at[i] : 0;
        if (probes++ % 2) total += factor * probe; /* one instruction tests two */
        factor = probe;
    }
    return (total + factor) * 0 != 0;
}

TW_DEVICE tw_real value_at(tw_view view, tw_place place) {
    return tw_unpack(view.dtype, tw_read_global(place.at, view.bytes, place.valid), 0);
}

/* An element of A as the load waves leave it in a tile. */
TW_DEVICE tw_real loaded_value(const tw_args *args, tw_point at) {
    const tw_place place = tw_locate_point(args, WHOLE_A, at);
#ifdef TW_PROLOGUE_TENSORS
#define TW_PROLOGUE_ELEMENT(t, tensor) value_at(tensor, tw_locate_point(args, tensor, at)),
    const tw_real tensors[] = {TW_EACH_PROLOGUE_TENSOR(TW_PROLOGUE_ELEMENT) 0};
    const tw_real result = tw_prologue(args, value_at(WHOLE_A, place), tensors);
    return place.valid ? tw_unpack(WHOLE_A.dtype, tw_pack(WHOLE_A.dtype, &result, 1), 0) : 0;
#else
    return value_at(WHOLE_A, place);
#endif
}

/* The output at `at`. Of merged groups, B's depth is (tap, channel of the atom), and A's (tile, tap, channel). */
TW_DEVICE tw_sum exact_sum(const tw_args *args, tw_point at) {
    const int width = SUMS.n, atoms = SUMS.column_atoms;
    const tw_index atom = at.column / width, depth = args->b_depth;
    tw_sum sum = 0;
    TW_NO_UNROLL
    for (tw_index k = 0; k < depth && sum == sum; k++) {
        const tw_index of_group = (atom / atoms * depth + k - k % width) * atoms + atom % atoms * width + k % width;
        const tw_point in_a = tw_point_at(at.batch, at.row, PRODUCT.is_grouped ? of_group : k);
        const tw_place in_b = tw_locate_point(args, WHOLE_B, tw_point_at(at.batch, at.column, k));
        if ((GAPS_IN_B && !in_b.valid) || (GAPS_IN_A && !tw_locate_point(args, WHOLE_A, in_a).valid)) continue;
        sum += loaded_value(args, in_a) * value_at(WHOLE_B, in_b);
    }
    return sum;
}
#endif

/* The whole wave calls it once its sums are whole, and before their epilogue, which might hide a NaN. `origin` is the
 * tile's corner. */
TW_DEVICE void mend_gaps(const tw_args *args, tw_values *values, tw_point origin) {
#ifdef GAPS_IN_A
    enum { WHOLE_TILE = 1024 };
    const tw_cell everywhere = {WHOLE_TILE, WHOLE_TILE};
    if (may_be_spoilt(values, everywhere)) {
        /* Past the output's edges, a tile may hold anything. */
        const tw_cell corner = tw_value_cell(SUMS, values, 0);
        const tw_point first = tw_moved(origin, corner.row, corner.column);
        const tw_index rows = args->output_rows - first.row, columns = args->output_columns - first.column;
        const tw_cell room = {rows < WHOLE_TILE ? (int)rows : WHOLE_TILE,
                              columns < WHOLE_TILE ? (int)columns : WHOLE_TILE};
        const int count = tw_value_count(SUMS);
        TW_NO_UNROLL
        for (int i = may_be_spoilt(values, room) ? 0 : count; i < count; i++) {
            const tw_cell cell = tw_value_offset(SUMS, i);
            tw_sum sum = values->at[0];
            if (sum != sum && cell.row < room.row && cell.column < room.column)
                sum = exact_sum(args, tw_moved(first, cell.row, cell.column));
            TW_UNROLL
            for (int j = 1; j < count; j++)
                values->at[j - 1] = values->at[j]; /* registers have no index, so they rotate */
            values->at[count - 1] = sum;
        }
    }
    tw_wave_sync();
#endif
}

#endif
