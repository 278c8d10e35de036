/* Writes attention/statistics.h's STATISTICS. LANES lanes share a query. It also clears the counters of a kernel that
 * RELAYS.
 *
 * OUT, DOUT: (batch and head, token, channel). LSE and STATISTICS have the same first two axes. */
#include "attention/dropout.h"
#include "attention/statistics.h"

/* Packed queries count from the start of their sequence: the last that starts at or before them. */
TW_DEVICE tw_u32 hash_at(const tw_args *args, tw_point at) {
    const tw_index first = 0;
    tw_index sequence = at.batch / args->heads, query = at.row;
    for (tw_index last = args->sequences - 1; HAS_CU_SEQLENS_Q && sequence < last;) {
        const tw_index middle = last - (last - sequence) / 2;
        if (tw_read_integer(args, CU_SEQLENS_Q, &middle) <= at.row)
            sequence = middle;
        else
            last = middle - 1;
    }
    const tw_i64 begin = HAS_CU_SEQLENS_Q ? tw_read_integer(args, CU_SEQLENS_Q, &sequence) : 0;
    if (begin > 0) query -= (tw_index)begin;
    return hash_of_query((tw_u64)tw_read_integer(args, SEED, &first),
                         (tw_u32)(sequence * args->heads + at.batch % args->heads), (tw_u32)query);
}

TW_KERNEL(attention_delta) {
    /* Heads run fastest, as they usually do in memory. */
    const tw_index number = (tw_index)tw_block() * (TW_THREADS / LANES) + tw_thread() / LANES,
                   token = number / args->heads;
    const tw_point at =
        tw_point_at(token / args->q_length * args->heads + number % args->heads, token % args->q_length, 0);
    float delta = 0, out_squares = 0, dout_squares = 0;
    tw_follow_predecessor();
#if RELAYS
    for (tw_i64 i = (tw_i64)tw_block() * TW_THREADS + tw_thread(); i < args->counts;
         i += (tw_i64)tw_blocks() * TW_THREADS)
        tw_write_global(args->counters + 8 * i, tw_word(0), 8, true);
#endif
    TW_UNROLL
    for (int first = 0; first < CHANNELS; first += LANES * VECTOR) {
        const tw_point run = tw_moved(at, 0, first + tw_thread() % LANES * VECTOR);
        float out[VECTOR], dout[VECTOR];
        tw_read_values(args, OUT, run, VECTOR, out);
        tw_read_values(args, DOUT, run, VECTOR, dout);
        TW_UNROLL
        for (int c = 0; c < VECTOR; c++) {
            delta = tw_fma(out[c], dout[c], delta);
            out_squares = tw_fma(out[c], out[c], out_squares), dout_squares = tw_fma(dout[c], dout[c], dout_squares);
        }
    }
    delta = tw_lanes_sum(delta, LANES);
    const float size = HAS_UNITS ? tw_lanes_sum(out_squares, LANES) * tw_lanes_sum(dout_squares, LANES) : 0;
    if (tw_thread() % LANES) return;

    const tw_index query[2] = {at.batch, at.row};
    const float lse = lse_word(tw_read(args, LSE, query));
    const tw_bytes words = {
        {tw_f32_bits(lse), tw_f32_bits(delta), HAS_DROPOUT ? hash_at(args, at) : 0, tw_f32_bits(size)}};
    const tw_place to = tw_locate_point(args, STATISTICS, at);
    tw_write_global(to.at, words, 16, to.valid);
}
