/* A transpose of few ROWS that the input interleaves, as a stored filter does its taps. A thread reads whole vectors
 * that hold all the rows of a few columns, and sorts them in its registers into one vector for each row.
 *
 * FROM: (batch, column and row)      TO: (batch, row, column) */
#include "tile/api.h"

TW_KERNEL(unzip) {
    const int vector = 16 / FROM.bytes;
    const tw_u32 item = (tw_u32)tw_block() * TW_THREADS + tw_thread(), batch = tw_divide32(item, args->vectors);
    const tw_index column = (tw_index)(item - batch * args->vectors.value) * vector;
    tw_bytes zipped[ROWS];
    tw_follow_predecessor();

    TW_UNROLL
    for (int i = 0; i < ROWS; i++) {
        const tw_index at[] = {(tw_index)batch, column * ROWS + i * vector};
        const tw_place from = tw_locate(args, FROM, at);
        zipped[i] = tw_read_global(from.at, 16, from.valid);
    }

    TW_UNROLL
    for (int row = 0; row < ROWS; row++) {
        tw_bytes line = tw_word(0);
        TW_UNROLL
        for (int i = 0; i < vector; i++) {
            const int byte = (i * ROWS + row) * FROM.bytes;
            tw_insert(&line, i * FROM.bytes, tw_extract(zipped[byte / 16], byte % 16, FROM.bytes), FROM.bytes);
        }
        const tw_place to = tw_locate_point(args, TO, tw_point_at(batch, row, column));
        tw_write_global(to.at, line, 16, to.valid);
    }
}
