/* The weighted sum of a token's rows, in the order of its choices. A thread takes VECTOR channels of one token.
 *
 * Y: (row, channel).  PLACES, WEIGHTS: (token, rank).  OUT: (token, channel). */
#include "tile/api.h"

enum { TOGETHER = TOP_K < 8 ? (TOP_K ? TOP_K : 1) : 8 }; /* rows whose reads are in flight at once */

TW_KERNEL(combine) {
    const tw_index token = (tw_u32)tw_block() / args->token_blocks;
    const tw_index channel = (tw_index)((tw_u32)tw_block() % args->token_blocks * TW_THREADS + tw_thread()) * VECTOR;
    float sums[VECTOR] = {0};
    tw_follow_predecessor();
    TW_NO_UNROLL
    for (int first = 0; first < TOP_K; first += TOGETHER) {
        tw_i64 places[TOGETHER];
        float weights[TOGETHER];
        tw_bytes rows[TOGETHER];
        TW_UNROLL
        for (int i = 0; i < TOGETHER; i++) {
            const tw_index at[2] = {token, first + i};
            places[i] = tw_read_integer(args, PLACES, at);
            weights[i] = HAS_WEIGHTS ? tw_read(args, WEIGHTS, at) : 1;
        }
        TW_UNROLL
        for (int i = 0; i < TOGETHER; i++) {
            const bool is_there = first + i < TOP_K && places[i] >= 0 && places[i] < args->y_rows;
            const tw_index at[2] = {is_there ? (tw_index)places[i] : 0, channel};
            const tw_place from = tw_locate(args, Y, at);
            rows[i] = tw_read_global(from.at, VECTOR * Y.bytes, is_there && from.valid);
            if (!is_there) weights[i] = 0;
        }
        TW_UNROLL
        for (int i = 0; i < TOGETHER * VECTOR; i++)
            sums[i % VECTOR] =
                tw_fma(weights[i / VECTOR], tw_unpack(Y.dtype, rows[i / VECTOR], i % VECTOR), sums[i % VECTOR]);
    }
    const tw_index at[2] = {token, channel};
    const tw_place to = tw_locate(args, OUT, at);
    tw_write_global(to.at, tw_pack(OUT.dtype, sums, VECTOR), VECTOR * OUT.bytes, to.valid);
}
