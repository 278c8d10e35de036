/* Adding up the parts of a tile whose depth was split between blocks. Every wave leaves its sums in the workspace, and
 * whichever comes last adds them all in the order of the parts. So nobody waits, and the bits never vary. */
#ifndef TW_TILE_SPLIT_K_H
#define TW_TILE_SPLIT_K_H

#include "tile/lines.h"
#include "tile/schedule.h"

/* The workspace may hold anything, and clearing it would cost a launch. So a count n is stored as ZERO + n * UNIT, and
 * any other word means "nobody has come yet". UNIT is odd and dense: a word that is garbage, even in part, passes for
 * a count with a chance of 2^-58. The last wave leaves ZERO, which makes the next run's counting one atomic. */
#define TW_COUNT_ZERO 0x6a09e667f3bcc908ull
#define TW_COUNT_UNIT 0x9e3779b97f4a7c15ull
#define TW_COUNT_UNIT_INVERSE 0xf1de83e19937733dull

TW_DEVICE tw_u64 tw_decode_count(tw_u64 word) { return (word - TW_COUNT_ZERO) * TW_COUNT_UNIT_INVERSE; }

TW_DEVICE bool tw_arrives_last(tw_u64 *counter, int parts) {
    tw_u64 seen = tw_atomic_add(counter, TW_COUNT_UNIT);
    for (tw_u64 garbage = seen + TW_COUNT_UNIT; tw_decode_count(seen) >= (tw_u64)parts; garbage = seen) {
        seen = tw_compare_swap(counter, garbage, TW_COUNT_ZERO + TW_COUNT_UNIT);
        if (seen == garbage) return false;
        if (tw_decode_count(seen) < (tw_u64)parts) seen = tw_atomic_add(counter, TW_COUNT_UNIT);
    }
    if (tw_decode_count(seen) + 1 < (tw_u64)parts) return false;
    tw_atomic_add(counter, 0 - parts * TW_COUNT_UNIT);
    return true;
}

/* True in the wave that now holds the whole sums. A tile's `partials` are [wave][part][vector][lane] of 16 bytes, and
 * its `counters` [wave], counting the waves of the whole cluster. */
TW_DEVICE bool tw_add_split_parts(tw_sums sums, tw_values *values, tw_work work, char *partials, char *counters) {
    const int width = 16 / (int)sizeof(tw_sum), vectors = tw_value_count(sums) / width;
    const int pitch = 16 * TW_WAVE_SIZE, together = tw_most(1, tw_least(4, 16 / vectors)); /* parts read at once */
    const int before = work.first_part * TW_CLUSTER * sums.crew.waves;
    const int wave = (int)((tw_u32)tw_block() % TW_CLUSTER) * sums.crew.waves + values->wave;
    char *mine = partials + (tw_i64)(before + wave * work.parts) * vectors * pitch + 16 * tw_lane();
    tw_sum_vector vector;

    TW_UNROLL
    for (int v = 0; v < vectors; v++) {
        TW_UNROLL
        for (int i = 0; i < width; i++) vector.sum[i] = values->at[v * width + i];
        tw_write_global(mine + (work.part * vectors + v) * pitch, vector.bytes, 16, true);
    }
    tw_wave_sync();
    bool is_last = false;
    if (tw_lane() == 0) {
        tw_fence_device();
        is_last = tw_arrives_last((tw_u64 *)counters + before + wave, work.parts);
        if (is_last) tw_fence_device();
    }
    tw_wave_sync();
    if (!tw_shuffle(is_last, 0)) return false;

    TW_EACH(sums, i) values->at[i] = 0;
    TW_NO_UNROLL
    for (int first = 0; first < work.parts; first += together) {
        TW_UNROLL
        for (int read = 0; read < together * vectors; read++) {
            int part = first + read / vectors, v = read % vectors;
            vector.bytes = tw_read_coherent(mine + (tw_least(part, work.parts - 1) * vectors + v) * pitch, 16);
            TW_UNROLL
            for (int i = 0; i < width; i++)
                values->at[v * width + i] += together == 1 || part < work.parts ? vector.sum[i] : 0;
        }
    }
    return true;
}

#endif
