/* A copy that goes straight through registers. Each thread gathers PIECES pieces and stores each with one access.
 *
 * FROM, TO: (piece, element of VECTOR), in the order in which TO lies in memory.
 * READ_VECTOR: the elements of a piece that one load may take. */
#include "tile/api.h"

TW_KERNEL(copy) {
    const tw_index first = (tw_index)tw_block() * (TW_THREADS * PIECES) + tw_thread();
    tw_bytes pieces[PIECES];
    tw_await_predecessor();

    TW_UNROLL
    for (int i = 0; i < PIECES; i++) {
        pieces[i] = tw_word(0);
        TW_UNROLL
        for (int element = 0; element < VECTOR; element += READ_VECTOR) {
            const tw_index at[2] = {first + i * TW_THREADS, element};
            const tw_place place = tw_locate(args, FROM, at);
            const int bytes = READ_VECTOR * FROM.bytes;
            tw_insert(&pieces[i], element * FROM.bytes, tw_read_global(place.at, bytes, place.valid), bytes);
        }
    }
    tw_admit_successor();

    TW_UNROLL
    for (int i = 0; i < PIECES; i++) {
        const tw_index at[2] = {first + i * TW_THREADS, 0};
        const tw_place place = tw_locate(args, TO, at);
        tw_write_global(place.at, tw_cast(TO.dtype, FROM.dtype, pieces[i], VECTOR), VECTOR * TO.bytes, place.valid);
    }
}
