/* The units of SSD's backward pass in f16, from the SIZES of the chunks. A wave takes one head of one sequence.
 *
 * They hold bounds, as if nothing cancelled. That costs range, of which f16 has 2^27 below them, and no digits. */
#include "ssd/backward.h"

typedef struct {
    int head, first_chunk, chunks;
} scan;

TW_DEVICE float largest_size(const tw_args *args, scan s, int head, int which) {
    float largest = 0;
    for (int nth = tw_lane(); nth < s.chunks; nth += TW_WAVE_SIZE)
        largest = tw_maximum(largest, read_real(args, SIZES, s.first_chunk + nth, head, which, 0));
    return tw_lanes_max(largest, TW_WAVE_SIZE);
}

TW_DEVICE float largest_in_state(const tw_args *args, tw_view states, tw_index slot, int head) {
    float largest = 0;
    for (tw_u32 i = tw_lane(); i < (tw_u32)(args->head_dim * args->state); i += TW_WAVE_SIZE)
        largest = finite_larger(largest, read_real(args, states, slot, head, i / args->state, i % args->state));
    return tw_lanes_max(largest, TW_WAVE_SIZE);
}

/* The scan of ssd_states.c, on one number: each chunk fades it, and each token adds `inflow`. */
TW_DEVICE float bound_states(const tw_args *args, scan s, int direction, float state, float inflow) {
    float largest = state;
    for (int first = 0; first < s.chunks; first += TW_WAVE_SIZE) {
        const int step = tw_least(first + tw_lane(), s.chunks - 1);
        const chunk c = {s.first_chunk + (direction == FORWARD ? step : s.chunks - 1 - step)};
        const tw_point table = decays_corner(args, c, s.head, INHERITED);
        const float decay = read_real(args, DECAYS, table.batch, table.row, CHUNK - 1, 0);
        for (int lane = 0; lane < tw_least(s.chunks - 1 - first, TW_WAVE_SIZE); lane++) {
            state = tw_fma(tw_from_lane(decay, lane), state, CHUNK * inflow);
            largest = finite_larger(largest, state);
        }
    }
    return largest;
}

TW_KERNEL(ssd_units) {
    tw_follow_predecessor();
    EACH_WAVE_ITEM(item, args->sequences * args->heads) {
        const int sequence = (tw_u32)item / args->heads, head = (tw_u32)item % args->heads;
        const int leader = head - head % args->group_heads;
        const token_range tokens = tokens_of(args, sequence);
        const scan s = {head, first_chunk(args, sequence), (int)(tokens.end - tokens.begin + CHUNK - 1) / CHUNK};
        const float growth = largest_size(args, s, head, OF_GROWTH);
        const float x = growth * largest_size(args, s, head, OF_X), b = largest_size(args, s, leader, OF_B);
        const float dy = growth * largest_size(args, s, head, OF_DY), c = largest_size(args, s, leader, OF_C);
        const float first =
            HAS_INITIAL_STATES ? largest_in_state(args, INITIAL_STATES, read_slot_of(args, sequence), head) : 0;
        const float last =
            HAS_FINAL_STATES ? largest_in_state(args, FINAL_STATES, write_slot_of(args, sequence), head) : 0;
        const float bounds[UNIT_COUNT] = {largest_size(args, s, head, OF_SLOPE),
                                          x,
                                          dy,
                                          bound_states(args, s, FORWARD, first, x * b),
                                          bound_states(args, s, BACKWARD, last, dy * c),
                                          growth * args->state * b * c};
        TW_UNROLL
        for (int i = 0; i < UNIT_COUNT && tw_lane() == 0; i++)
            write_real(args, UNITS, sequence, head, i, 0, tw_maximum(unit_for(bounds[i]), LEAST_UNIT));
    }
}
