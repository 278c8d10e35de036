/* Mamba-2 SSD token by token, for any sizes and strides. With one token it is the decode step, whose cost is reading
 * and writing the states; so a thread asks for all its share of a state before it uses any.
 *
 * An item is the rows that one wave holds. Sequences of more than `most_recurrent` tokens are left to a chunked
 * kernel. */
#include "ssd/recurrence.h"

enum { BLOCK_WAVES = TW_THREADS / TW_WAVE_SIZE };

TW_DEVICE void run_rows(const tw_args *args, tw_index sequence, int head, int first_channel) {
    token_range tokens = tokens_of(args, sequence);
    if (IS_STEP) tokens.end = 1; /* with no loop, the token's reads need not wait until the state is unpacked */
    tw_index read_slot = read_slot_of(args, sequence), write_slot = write_slot_of(args, sequence);
    if (tokens.end - tokens.begin > args->most_recurrent) return;
    state_rows rows = read_rows(args, INITIAL_STATES, read_slot, head, first_channel);
    run_tokens(args, &rows, tokens, tokens.begin, gate_unit(args, sequence, head));
    write_rows(args, write_slot, &rows);
}

TW_DEVICE void zero_tokens(const tw_args *args, tw_i64 begin, tw_i64 end) {
    for (tw_i64 token = begin + tw_block(); token < end; token += tw_blocks())
        for (int head = tw_thread() / TW_WAVE_SIZE; head < args->heads; head += BLOCK_WAVES)
            for (int channel = tw_lane(); channel < args->head_dim; channel += TW_WAVE_SIZE)
                write_real(args, OUT, 0, (tw_index)token, head, channel, 0);
}

TW_KERNEL(ssd_recurrent) {
    tw_follow_predecessor();
    const tw_u32 items = (tw_u32)args->sequences * args->heads * ROW_TILES;
    for (tw_u32 item = tw_block() * BLOCK_WAVES + tw_wave(); item < items; item += tw_blocks() * BLOCK_WAVES)
        run_rows(args, item / ROW_TILES / args->heads, item / ROW_TILES % args->heads, item % ROW_TILES * WAVE_ROWS);
    if (!HAS_CU_SEQLENS) return;
    zero_tokens(args, 0, used_tokens(args).begin);
    zero_tokens(args, used_tokens(args).end, args->length);
}
