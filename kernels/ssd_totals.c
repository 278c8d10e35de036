/* The last sums of SSD's backward pass, each in a fixed order: the parameters' gradients over the chunks, and those of
 * b and c over a group's slabs. Tokens of no sequence get zeros. */
#include "ssd/backward.h"

TW_DEVICE void sum_chunks(const tw_args *args, int head, int total) {
    float sum = 0;
    for (int first = 0; first < args->chunks; first += 4 * TW_WAVE_SIZE) {
        TW_UNROLL
        for (int i = 0; i < 4; i++) {
            const int number = first + i * TW_WAVE_SIZE + tw_lane();
            const tw_place from = place_of(args, TOTALS, number, head, total, 0);
            sum += tw_unpack(TW_F32, tw_read_global(from.at, 4, number < args->chunks), 0);
        }
    }
    sum = tw_lanes_sum(sum, TW_WAVE_SIZE);
    if (tw_lane() > 0) return;
    if (total == OF_A) write_real(args, DA, head, 0, 0, 0, sum);
    if (total == OF_DT_BIAS) write_real(args, DDT_BIAS, head, 0, 0, 0, sum);
    if (total == OF_D && !DD_VARIES) write_real(args, DD, head, 0, 0, 0, sum);
    if (total >= OF_D_CHANNELS) write_real(args, DD, head, total - OF_D_CHANNELS, 0, 0, sum);
}

TW_DEVICE void sum_slabs(const tw_args *args, tw_view slabs, tw_view out, int row, int token, int group) {
    const int run = tw_least(slabs.vector, out.vector);
    const tw_index first = ((tw_index)row * args->groups + group) * args->group_slabs;
    for (int column = tw_lane() * run; column < args->state; column += TW_WAVE_SIZE * run) {
        float sums[4] = {0, 0, 0, 0};
        for (int slab = 0; slab < args->group_slabs; slab++) {
            const tw_bytes data = read_run(slabs, place_of(args, slabs, first + slab, token, column, 0), run);
            TW_UNROLL
            for (int i = 0; i < run; i++) sums[i] += tw_unpack(TW_F32, data, i);
        }
        tw_write_global(place_of(args, out, row, token, group, column).at, tw_pack(out.dtype, sums, run),
                        run * out.bytes, true);
    }
}

TW_DEVICE void zero_token(const tw_args *args, int token, int group) {
    for (int column = tw_lane(); column < args->state; column += TW_WAVE_SIZE)
        write_real(args, DB, 0, token, group, column, 0), write_real(args, DC, 0, token, group, column, 0);
    for (int head = group * args->group_heads; head < (group + 1) * args->group_heads; head++) {
        if (tw_lane() == 0) write_real(args, DDT, 0, token, head, 0, 0);
        for (int channel = tw_lane(); channel < args->head_dim; channel += TW_WAVE_SIZE)
            write_real(args, DX, 0, token, head, channel, 0);
    }
}

TW_KERNEL(ssd_totals) {
    tw_follow_predecessor();
    const int totals = OF_D_CHANNELS + (DD_VARIES ? args->head_dim : 0);
    EACH_WAVE_ITEM(item, (tw_i64)args->heads * totals) sum_chunks(args, (int)(item / totals), (int)(item % totals));

    const token_range used = used_tokens(args);
    EACH_WAVE_ITEM(item, args->token_groups) {
        const int group = (int)(item % args->groups), row = (int)(item / args->groups / args->length);
        const int token = (int)(item / args->groups % args->length);
        if (token < used.begin || token >= used.end) {
            zero_token(args, token, group);
        } else if (HAS_SLABS) {
            sum_slabs(args, DB_SLABS, DB, row, token, group);
            sum_slabs(args, DC_SLABS, DC, row, token, group);
        }
    }
}
