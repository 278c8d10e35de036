/* Where dQ is added up. Each tile of RELAY_ROWS queries of a head has a *slot* in the workspace: a count of the
 * *parcels* that it has received, and their sum in f32. A parcel is two blocks of 64x64 sums, one from each copy of
 * MATH, in the order of wgmma's registers: [block][quad of values][thread]. So it is written without bank conflicts,
 * and sent whole. */
#ifndef TW_ATTENTION_RELAY_H
#define TW_ATTENTION_RELAY_H

#include "attention/work.h"

enum { BLOCK = 64, BLOCK_THREADS = 128, BLOCK_QUADS = 8, QUAD_BYTES = 16 };
enum { PARCEL_BYTES = 2 * BLOCK_QUADS * BLOCK_THREADS * QUAD_BYTES };
enum { BLOCKS_ARE_STACKED = RELAY_ROWS == 2 * BLOCK }; /* else they lie side by side */

TW_DEVICE int quad_offset(int block, int quad, int thread) {
    return ((block * BLOCK_QUADS + quad) * BLOCK_THREADS + thread) * QUAD_BYTES;
}

/* Packed queries are numbered as work.h numbers their tiles. */
TW_DEVICE tw_i64 slot_of(const tw_args *args, work w, int head, int query) {
    const int first = HAS_CU_SEQLENS_Q ? (tw_u32)w.queries.begin / RELAY_ROWS + w.sequence + 1 : 0;
    return ((tw_i64)w.queries.row * args->heads + head) * args->slots + first + (tw_u32)query / RELAY_ROWS;
}

/* Counter 0 deals out the items. attention_delta.c has cleared them all. */
TW_DEVICE tw_u64 *count_of(const tw_args *args, tw_i64 slot) { return (tw_u64 *)args->counters + 1 + slot; }

TW_DEVICE char *sum_of(const tw_args *args, tw_i64 slot) { return args->partials + slot * PARCEL_BYTES; }

#endif
