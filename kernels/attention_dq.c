/* Scales and rounds the sums that attention_relay.c has left in its slots. A block takes a slot, the newest first,
 * since the cache may still hold those. A lane takes eight channels of two queries, which four threads of wgmma held.
 */
#include "attention/exact.h"
#include "attention/relay.h"

enum { RUN = 8, RUNS = (BLOCKS_ARE_STACKED ? 1 : 2) * BLOCK / RUN, PASSES = WAVE_ROWS / 2 * RUNS / TW_WAVE_SIZE };

TW_KERNEL(attention_dq) {
    work w;
    tw_follow_predecessor();
    if (!find_work(args, tw_blocks() - 1 - tw_block(), &w)) return;
    const tw_i64 slot = slot_of(args, w, w.head, w.first_row);
    const bool has_sum = tw_read_global((const char *)count_of(args, slot), 4, true).word[0];
    const int first_row = tw_wave() * WAVE_ROWS, run = tw_lane() % RUNS;
    const tw_point to = query_corner(args, w, w.head, 0);

    tw_bytes quads[PASSES][4];
    TW_UNROLL
    for (int i = 0; i < 4 * PASSES; i++) {
        const int row = (i / 4 * TW_WAVE_SIZE + tw_lane()) / RUNS;
        const int at = quad_offset(BLOCKS_ARE_STACKED ? first_row / BLOCK : run / BLOCK_QUADS, run % BLOCK_QUADS,
                                   2 * (first_row % BLOCK) + 4 * row + i % 4);
        quads[i / 4][i % 4] = tw_read_global(sum_of(args, slot) + at, QUAD_BYTES, has_sum);
    }
    const float scale = args->scale * ds_unit(args, w);
    float probe = 0;
    TW_UNROLL
    for (int i = 0; i < 2 * PASSES; i++) {
        const int row = w.first_row + first_row + (i / 2 * TW_WAVE_SIZE + tw_lane()) / RUNS + i % 2 * WAVE_ROWS / 2;
        float values[RUN];
        TW_UNROLL
        for (int c = 0; c < RUN; c++)
            probe += values[c] = scale * tw_bits_f32(quads[i / 2][c / 2].word[i % 2 * 2 + c % 2]);
        const tw_place at = tw_locate_point(args, EXACT_RESULT, tw_moved(to, row, run * RUN));
        tw_write_global(at.at, tw_pack(EXACT_RESULT.dtype, values, RUN), 2 * RUN, at.valid && row < w.rows);
    }
    if (!(HIDES || may_overflow(Q_GRADIENT)) || !tw_wave_any(!is_finite(probe))) return;
    tw_wave_sync();
    redo_rows(args, w, Q_GRADIENT, w.first_row + first_row, to);
}
