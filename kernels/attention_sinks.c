/* The gradient of each head's sink: minus the sum, over its queries, of the sink's weight times DELTA. A block takes a
 * head, and adds in a fixed order. attention_delta.c has written STATISTICS. */
#include "tile/api.h"

/* Packed tokens of no sequence do not count. */
TW_DEVICE tw_index boundary(const tw_args *args, tw_index sequence, tw_index otherwise) {
    const tw_i64 token = HAS_CU_SEQLENS_Q ? tw_read_integer(args, CU_SEQLENS_Q, &sequence) : otherwise;
    return (tw_index)(token < 0 ? 0 : token > args->q_length ? args->q_length : token);
}

TW_KERNEL(attention_sinks) {
    const tw_index head = tw_block();
    tw_follow_predecessor();
    const float sink = tw_read(args, SINKS, &head);
    const tw_index begin = boundary(args, 0, 0), end = boundary(args, args->sequences, args->q_length);
    float sum = 0;
    for (tw_index row = 0; row < args->batch; row++) {
        for (tw_index token = begin + tw_thread(); token < end; token += TW_THREADS) {
            float words[2]; /* LSE and DELTA */
            tw_read_values(args, STATISTICS, tw_point_at(row * args->heads + head, token, 0), 2, words);
            sum -= tw_exp2(MODIFIES ? (sink - words[0]) * 1.44269504f : sink * 1.44269504f - words[0]) * words[1];
        }
    }
    sum = tw_lanes_sum(sum, TW_WAVE_SIZE);
    if (tw_lane() == 0) tw_write_real(tw_own_shared() + tw_thread() / TW_WAVE_SIZE * 4, sum);
    tw_block_sync();
    if (tw_thread() > 0) return;
    for (int wave = 1; wave < TW_THREADS / TW_WAVE_SIZE; wave++) sum += tw_read_real(tw_own_shared() + 4 * wave);
    tw_write(args, DSINKS, &head, sum);
}
