/* The tables of ssd/decay.h, for SSD's backward pass. A wave takes one head of one chunk. */
#include "ssd/backward.h"

TW_KERNEL(ssd_decays) {
    tw_follow_predecessor();
    EACH_WAVE_ITEM(item, args->chunks * args->heads) {
        const chunk c = chunk_numbered(args, (tw_u32)item / args->heads);
        const int head = (tw_u32)item % args->heads, token = LANE_TOKENS * tw_lane();
        if (c.tokens <= 0) continue;
        float dt[LANE_TOKENS], entries[TABLES][LANE_TOKENS];
        read_dt(args, c.row, c.token, head, dt);
        tabulate_decays(args, dt, read_real(args, DT_BIAS, head, 0, 0, 0), read_real(args, A, head, 0, 0, 0), c.tokens,
                        entries);
        TW_UNROLL
        for (int i = 0; i < LANE_TOKENS && !KEEPS_REMAINDERS; i++) entries[EXPONENTS][i] += entries[REMAINDERS][i];
        TW_UNROLL
        for (int table = 0; table < KEPT_TABLES; table++) {
            const tw_place to = tw_locate_point(args, DECAYS, tw_moved(decays_corner(args, c, head, table), 0, token));
            tw_write_global(to.at, tw_pack(TW_F32, entries[table], LANE_TOKENS), 4 * LANE_TOKENS, to.valid);
        }
    }
}
