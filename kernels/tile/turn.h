/* Loading a tile that *turns*: its tensor is contiguous across the tile's lines, and not along them. Where no read of
 * shared memory transposes, that lets the math waves read 16 bytes of depth at once, whatever the tensor's layout.
 *
 * A lane reads a small *block*, one piece across the lines for each of a few places along them, transposes it in its
 * registers, and writes one run to each line. Four neighbouring lanes read neighbouring pieces, which memory serves
 * together. The next take the next runs of the same lines, up to 32 bytes, and the swizzle spreads the four. */
#ifndef TW_TILE_TURN_H
#define TW_TILE_TURN_H

#include "tile/layout.h"

typedef struct {
    int lines, run;  /* of a block, in elements */
    int down, along; /* blocks of the tile */
} tw_turning;

/* The largest power of two from `least` to `most` that is not above `wanted`, or else `least`. */
TW_DEVICE int tw_power_within(int wanted, int least, int most) {
    return tw_most(least, tw_least(most, 1 << (31 - __builtin_clz(wanted | 1))));
}

/* A block is a lane's whole share, if it can be. Wide reads come first, and a write is a word at least. */
TW_DEVICE tw_turning tw_turning_of(tw_layout layout, int threads) {
    const int word = 4 / layout.bytes, chunk = TW_CHUNK / layout.bytes, share = layout.rows * layout.columns / threads;
    const int run = tw_power_within(share / chunk, word, 4), lines = tw_power_within(share / run, word, chunk);
    const tw_turning turning = {lines, run, tw_lines(layout) / lines, tw_line_bytes(layout) / layout.bytes / run};
    return turning;
}

/* The first line of a block, as `row`, and its first byte along that, as `column`. */
TW_DEVICE tw_cell tw_block_corner(tw_layout layout, tw_turning turning, tw_u32 block) {
    const tw_u32 near_down = tw_least(turning.down & -turning.down, 4), far_down = turning.down / near_down;
    const tw_u32 near_along = tw_least(turning.along & -turning.along, 32 / (turning.run * layout.bytes));
    const tw_u32 near = block % (near_down * near_along), far = block / (near_down * near_along);
    const tw_cell corner = {(int)(far % far_down * near_down + near % near_down) * turning.lines,
                            (int)(far / far_down * near_along + near / near_down) * turning.run * layout.bytes};
    return corner;
}

/* Element `line` of each of the pieces that fill a word. */
TW_DEVICE tw_u32 tw_word_across(const tw_bytes *pieces, int line, int bytes) {
    const int word = line * bytes / 4;
    tw_u32 low = pieces[0].word[word], high = pieces[1].word[word];
    if (bytes == 1) { /* first to pairs, of this line and its neighbour */
        const tw_u32 interleaved = line & 2 ? 0x07030602 : 0x05010400;
        low = tw_pick_bytes(low, high, interleaved);
        high = tw_pick_bytes(pieces[2].word[word], pieces[3].word[word], interleaved);
    }
    return tw_pick_bytes(low, high, line & 1 ? 0x07060302 : 0x05040100);
}

/* The corner's bits and a line's have none in common, so their swizzles combine by xor. */
TW_DEVICE void tw_write_turned(tw_layout layout, tw_turning turning, tw_cell corner, const tw_bytes *pieces,
                               tw_shared to) {
    const tw_u32 first = tw_swizzled(layout, corner.row, corner.column);
    TW_UNROLL
    for (int line = 0; line < turning.lines; line++) {
        tw_bytes run = {{0, 0, 0, 0}};
        TW_UNROLL
        for (int i = 0; i < turning.run * layout.bytes / 4; i++)
            run.word[i] = tw_word_across(pieces + 4 / layout.bytes * i, line, layout.bytes);
        tw_write_shared(to + tw_swizzled_on(layout, first, tw_swizzled(layout, line, 0)), run,
                        turning.run * layout.bytes);
    }
}

#endif
