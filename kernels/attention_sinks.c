/* The gradient of each head's sink: minus the sum, over its queries, of the sink's weight times DELTA. A block takes a
 * head, and adds in a fixed order. Packed tokens of no sequence do not count. */
#include "attention/queries.h"

TW_KERNEL(attention_sinks) {
    const tw_index head = tw_block();
    tw_follow_predecessor();
    const float sink = tw_read(args, SINKS, &head);
    const tw_index begin = boundary(args, 0, 0), end = boundary(args, args->sequences, args->q_length);
    float sum = 0;
    for (tw_index row = 0; row < args->batch; row++) {
        for (tw_index token = begin + tw_thread(); token < end; token += TW_THREADS) {
            const tw_bytes query = read_statistics(args, tw_point_at(row * args->heads + head, token, 0));
            sum -= weight_of(sink, 1, query) * tw_bits_f32(query.word[DELTA_WORD]);
        }
    }
    sum = tw_lanes_sum(gather_waves(tw_lanes_sum(sum, TW_WAVE_SIZE)), TW_WAVE_SIZE);
    if (tw_thread() == 0) tw_write(args, DSINKS, &head, sum * WEIGHT_UNIT);
}
