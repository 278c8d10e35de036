/* A number for each CHUNK of each sequence, below args->chunks. */
#ifndef TW_SSD_CHUNKS_H
#define TW_SSD_CHUNKS_H

#include "ssd/sequences.h"

/* It has no tokens if its number is not in use. */
typedef struct {
    int number, row, token, tokens;
} chunk;

/* Packed sequences leave gaps in the numbers, so that each can work out its own. */
TW_DEVICE int first_chunk(const tw_args *args, int sequence) {
    return HAS_CU_SEQLENS ? (int)tokens_of(args, sequence).begin / CHUNK + sequence : sequence * args->row_chunks;
}

TW_DEVICE chunk chunk_in(token_range tokens, int first, int nth) {
    const int token = (int)tokens.begin + nth * CHUNK;
    const chunk c = {first + nth, (int)tokens.row, token, nth < 0 ? 0 : tw_least(CHUNK, (int)tokens.end - token)};
    return c;
}

TW_DEVICE int sequence_of_chunk(const tw_args *args, int number) {
    int sequence = HAS_CU_SEQLENS ? 0 : (tw_u32)number / args->row_chunks;
    for (int last = args->sequences - 1; HAS_CU_SEQLENS && sequence < last;) {
        const int middle = (sequence + last + 1) / 2;
        if (first_chunk(args, middle) <= number)
            sequence = middle;
        else
            last = middle - 1;
    }
    return sequence;
}

TW_DEVICE chunk chunk_numbered(const tw_args *args, int number) {
    const int sequence = sequence_of_chunk(args, number), first = first_chunk(args, sequence);
    return chunk_in(tokens_of(args, sequence), first, number - first);
}

#endif
