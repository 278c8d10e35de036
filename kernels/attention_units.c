/* The power of two in which f16's dS is rounded. A block takes one key head of one sequence.
 *
 * dS is seldom more than |O| |dO|, and the largest of those comes to 2^10 units. A true bound would have to read V, and
 * what a mask hides there would then set the unit. Where dS does overflow, attention/exact.h makes the rows again. */
#include "attention/queries.h"

enum { IN_FLIGHT = 8 };

TW_KERNEL(attention_units) {
    const tw_index at[2] = {tw_block() / args->kv_heads, tw_block() % args->kv_heads};
    tw_follow_predecessor();
    const tw_index begin = boundary(args, at[0], 0), tokens = boundary(args, at[0] + 1, args->q_length) - begin;
    const tw_index first_head = (HAS_CU_SEQLENS_Q ? 0 : at[0] * args->heads) + at[1] * args->group;
    const tw_index queries = tokens > 0 ? tokens * args->group : 0;
    float largest = 0;
    for (tw_index first = tw_thread(); first < queries; first += IN_FLIGHT * TW_THREADS) {
        TW_UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            const tw_index query = first + i * TW_THREADS < queries ? first + i * TW_THREADS : first;
            const tw_point place = tw_point_at(first_head + query / tokens, begin + query % tokens, 0);
            const float size = tw_bits_f32(read_statistics(args, place).word[SIZE_WORD]);
            largest = size < TW_INFINITY ? tw_maximum(largest, size) : largest;
        }
    }
    largest = tw_lanes_max(gather_waves(tw_lanes_max(largest, TW_WAVE_SIZE)), TW_WAVE_SIZE);
    const tw_u32 root = (tw_f32_bits(largest) + tw_f32_bits(1)) / 2 & 0x7f800000;
    if (tw_thread() == 0) tw_write(args, UNITS, at, tw_bits_f32(root) * 0x1p-10f);
}
