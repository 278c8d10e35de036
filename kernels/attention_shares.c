/* Adds up, in order, the dK and dV that each share of a group's heads has made in f32. A thread takes RUN channels.
 *
 * K_SHARES, V_SHARES: (share, key and key head, channel).     DK, DV: (key and key head, channel). */
#include "tile/api.h"

enum { TOGETHER = 4 }; /* shares whose reads are in flight at once */

TW_DEVICE void add_shares(const tw_args *args, tw_view shares, tw_view whole, tw_index key, tw_index channel) {
    float sums[RUN] = {0};
    TW_NO_UNROLL
    for (int first = 0; first < args->shares; first += TOGETHER) {
        float values[TOGETHER][RUN];
        TW_UNROLL
        for (int i = 0; i < TOGETHER; i++)
            tw_read_values(args, shares, tw_point_at(first + i, key, channel), RUN, values[i]);
        TW_UNROLL
        for (int i = 0; i < TOGETHER * RUN; i++) sums[i % RUN] += values[i / RUN][i % RUN];
    }
    const tw_index at[2] = {key, channel};
    const tw_place to = tw_locate(args, whole, at);
    tw_write_global(to.at, tw_pack(whole.dtype, sums, RUN), RUN * whole.bytes, to.valid);
}

TW_KERNEL(attention_shares) {
    const tw_i64 thread = (tw_i64)tw_block() * TW_THREADS + tw_thread();
    const tw_index key = (tw_index)(thread / RUNS), channel = (tw_index)(thread % RUNS * RUN);
    tw_follow_predecessor();
    add_shares(args, K_SHARES, DK, key, channel);
    add_shares(args, V_SHARES, DV, key, channel);
}
