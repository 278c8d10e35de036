/* How chunked SSD kernels share out the work. A *piece* is a run of one sequence's tokens: all of them, or, where there
 * are too few sequences to fill the GPU, one *part* of at most `span`.
 *
 * Split sequences take two launches, and no block ever waits for another. The first (SUMMARIZES) leaves a *carry* for
 * each part: the state that its tokens give from zero, and its total decay. The last part's is not needed, so that
 * carry keeps a copy of the initial state, which the second launch may overwrite before all parts have started. */
#ifndef TW_SSD_PIECE_H
#define TW_SSD_PIECE_H

#include "ssd/inputs.h"

typedef struct {
    int sequence, begin, end;
    int part, parts;
    int first_carry; /* of the sequence */
    int unused[2];   /* to 32 bytes, which the host counts on */
} piece;

/* For packed sequences, ssd_schedule.c lists the pieces: two counts, then the pieces that have a carry, then all. */
typedef struct {
    int counts[8]; /* of all, and of those with a carry */
} piece_counts;

TW_DEVICE piece *listed_pieces(const tw_args *args, bool with_carries) {
    return (piece *)(args->pieces + sizeof(piece_counts)) + (with_carries ? 0 : args->most_carries);
}

TW_DEVICE int parts_of(const tw_args *args, int tokens) { return (int)((tw_u32)(tokens - 1) / args->span) + 1; }

/* Parts are as equal as whole chunks allow. */
TW_DEVICE piece cut_piece(int sequence, token_range tokens, int part, int parts, int first_carry) {
    int size = (int)((tw_u32)(tokens.end - tokens.begin + parts * CHUNK - 1) / parts / CHUNK) * CHUNK;
    int begin = (int)tokens.begin + part * size;
    piece cut = {sequence, begin, begin + tw_least(size, (int)tokens.end - begin), part, parts, first_carry, {0, 0}};
    return cut;
}

#endif
