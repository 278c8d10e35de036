/* Puts the activations in the order of weights that were packed with act-order: TO[row, k] = FROM[row, ORDER[g, k]],
 * where g is the row's group. A block takes a stretch of one row.
 *
 * FROM, TO: (batch, row, depth).  ORDER: (group, depth).  OFFSETS: (group). */
#include "tile/api.h"

TW_KERNEL(reorder_columns) {
    const tw_index line = tw_block() / args->stretches, depth = tw_block() % args->stretches * TW_THREADS + tw_thread();
    const tw_index batch = (tw_index)(line / args->m), row = (tw_index)(line % args->m);
    tw_index entry[2] = {0, depth};
    tw_follow_predecessor();
    for (tw_index last = args->orders - 1; entry[0] < last;) {
        const tw_index middle = last - (last - entry[0]) / 2;
        if (tw_read_integer(args, OFFSETS, &middle) <= row)
            entry[0] = middle;
        else
            last = middle - 1;
    }
    const tw_i64 column = tw_read_integer(args, ORDER, entry);
    const bool is_there = column >= 0 && column < args->k;
    const tw_place from = tw_locate_point(args, FROM, tw_point_at(batch, row, is_there ? (tw_index)column : 0));
    const tw_place to = tw_locate_point(args, TO, tw_point_at(batch, row, depth));
    tw_write_global(to.at, tw_read_global(from.at, FROM.bytes, is_there && from.valid), TO.bytes, to.valid);
}
