/* A stable counting sort of the choices. Each block is one expert's, and the last is for those that name none. Its
 * waves count, each in its stretch of the choices, those that come before the expert and those that are its own; then
 * they go over them again and number its own. No block waits for another, and the cache serves all but the first.
 *
 * CHOICES, PLACES: (token and rank).  ROWS: (row).  OFFSETS: (expert). */
#include "tile/api.h"

enum { WAVES = TW_THREADS / TW_WAVE_SIZE, TOGETHER = 8 /* reads in flight */ };

/* Past the last choice, more than any block's number. */
TW_DEVICE void read_experts(const tw_args *args, tw_index first, tw_index end, int *experts) {
    const int none = tw_blocks() - 1;
    TW_UNROLL
    for (int i = 0; i < TOGETHER; i++) {
        const tw_index choice = first + i * TW_WAVE_SIZE + tw_lane();
        const tw_i64 expert = tw_read_integer(args, CHOICES, &choice);
        experts[i] = choice >= end ? none + 1 : expert < 0 || expert > none ? none : (int)expert;
    }
}

TW_DEVICE int wave_total(int count) { return (int)tw_shuffle(tw_running_count(count), TW_WAVE_SIZE - 1); }

TW_KERNEL(sort_choices) {
    const int wave = tw_wave();
    const tw_index expert = tw_block(), begin = wave * args->stretch,
                   end = tw_least(begin + args->stretch, args->choices);
    int experts[TOGETHER], before = 0, own = 0;
    tw_follow_predecessor();
    for (tw_index first = begin; first < end; first += TOGETHER * TW_WAVE_SIZE) {
        read_experts(args, first, end, experts);
        TW_UNROLL
        for (int i = 0; i < TOGETHER; i++) before += experts[i] < expert, own += experts[i] == expert;
    }
    const tw_bytes counts = {{(tw_u32)wave_total(before), (tw_u32)wave_total(own), 0, 0}};
    if (tw_lane() == 0) tw_write_shared(tw_shared_base() + 8 * wave, counts, 8);
    tw_block_sync();
    const tw_bytes theirs = tw_read_shared(tw_shared_base() + 8 * (tw_lane() % WAVES), 8);
    int next = wave_total((tw_lane() < WAVES ? theirs.word[0] : 0) + (tw_lane() < wave ? theirs.word[1] : 0));
    if (tw_thread() == 0) tw_write(args, OFFSETS, &expert, next);

    const bool is_dropped = expert == tw_blocks() - 1;
    for (tw_index first = begin; first < end && counts.word[1]; first += TOGETHER * TW_WAVE_SIZE) {
        read_experts(args, first, end, experts);
        TW_UNROLL
        for (int i = 0; i < TOGETHER; i++) {
            if (!tw_wave_any(experts[i] == expert)) continue;
            const int count = tw_running_count(experts[i] == expert);
            const tw_index choice = first + i * TW_WAVE_SIZE + tw_lane(), row = next + count - 1;
            if (experts[i] == expert) {
                tw_write(args, PLACES, &choice, is_dropped ? -1 : row);
                tw_write(args, ROWS, &row, is_dropped ? -1 : choice / TOP_K);
            }
            next += (int)tw_shuffle(count, TW_WAVE_SIZE - 1);
        }
    }
}
