/* What the kernels of SSD and of the causal convolution read in the same way: single elements, sequences and slots.
 *
 * The host binds a view for each tensor, and HAS_ and its name for each that is optional. An absent one has a view
 * with no valid element, so it reads as zeros. */
#ifndef TW_SSD_SEQUENCES_H
#define TW_SSD_SEQUENCES_H

#include "tile/api.h"

TW_DEVICE tw_place place_of(const tw_args *args, tw_view view, tw_index i, tw_index j, tw_index k, tw_index l) {
    const tw_index at[4] = {i, j, k, l};
    return tw_locate(args, view, at);
}

/* `count` neighbours along the last axis, which the view's vector must allow. */
TW_DEVICE tw_bytes read_run(tw_view view, tw_place from, int count) {
    return tw_read_global(from.at, count * view.bytes, from.valid);
}

TW_DEVICE float read_real(const tw_args *args, tw_view view, tw_index i, tw_index j, tw_index k, tw_index l) {
    return tw_unpack(view.dtype, read_run(view, place_of(args, view, i, j, k, l), 1), 0);
}

TW_DEVICE void write_real(const tw_args *args, tw_view view, tw_index i, tw_index j, tw_index k, tw_index l,
                          float value) {
    tw_place to = place_of(args, view, i, j, k, l);
    tw_write_global(to.at, tw_pack(view.dtype, &value, 1), view.bytes, to.valid);
}

/* An entry of an integer table, which may hold anything, cut to a range. */
TW_DEVICE tw_index read_entry(const tw_args *args, tw_view table, tw_index at, tw_i64 low, tw_i64 high) {
    const tw_bytes data = read_run(table, place_of(args, table, at, 0, 0, 0), 1);
    const tw_i64 entry = tw_unpack_integer(table.dtype, data, 0);
    return (tw_index)(entry < low ? low : entry > high ? high : entry);
}

/* ---- Sequences ---- */

/* Tokens `begin` to `end` - 1 of the batch row. */
typedef struct {
    tw_index row, begin, end;
} token_range;

TW_DEVICE token_range tokens_of(const tw_args *args, tw_index sequence) {
    token_range tokens = {sequence, 0, (tw_index)args->length};
    if (HAS_CU_SEQLENS) {
        tokens.row = 0;
        tokens.begin = read_entry(args, CU_SEQLENS, sequence, 0, args->length);
        tokens.end = read_entry(args, CU_SEQLENS, sequence + 1, tokens.begin, args->length);
    }
    return tokens;
}

/* In each row, those that belong to a sequence. */
TW_DEVICE token_range used_tokens(const tw_args *args) {
    token_range tokens = tokens_of(args, 0);
    if (HAS_CU_SEQLENS) tokens.end = read_entry(args, CU_SEQLENS, args->sequences, 0, args->length);
    return tokens;
}

/* Where a slot is negative or too large, these give `pool`, at which the view of the states is not valid. */
TW_DEVICE tw_index slot_in(const tw_args *args, tw_view slots, tw_index sequence, tw_i64 pool) {
    tw_index slot = read_entry(args, slots, sequence, -1, pool);
    return slot < 0 ? (tw_index)pool : slot;
}

TW_DEVICE tw_index read_slot_of(const tw_args *args, tw_index sequence) {
    return HAS_READ_SLOTS ? slot_in(args, READ_SLOTS, sequence, args->initial_pool) : sequence;
}

TW_DEVICE tw_index write_slot_of(const tw_args *args, tw_index sequence) {
    return HAS_WRITE_SLOTS ? slot_in(args, WRITE_SLOTS, sequence, args->final_pool) : sequence;
}

#endif
