/* Blackwell's tensor memory, for tensor_memory.c and tensor_multiply.c. */
#ifndef TW_SIM_TENSOR_MEMORY_H
#define TW_SIM_TENSOR_MEMORY_H

#include "sim/machine.h"

enum { TW_TENSOR_LANES = 128, TW_TENSOR_WIDTH = 512, TW_TENSOR_BAND = 16 /* lanes that share one history */ };

typedef enum tw_tensor_use {
    TW_WAVE_READS,
    TW_ATOM_READS,
    TW_WAVE_WRITES, /* this and all below it write */
    TW_ATOM_WRITES,
    TW_COPY_WRITES,
    TW_WAVE_FREES,
} tw_tensor_use;

/* One instruction's access. Others may touch its columns once it is *released*, and they know of its `time`. */
typedef struct tw_tensor_access {
    struct tw_tensor_access *next; /* among its wave's that are not released */
    tw_thread *thread;             /* of a wave's instruction, the first lane */
    tw_site site;
    tw_tensor_use use;
    bool is_over, is_released;
    tw_time time;
    uint64_t sums; /* of a multiply: their address and shape */

    /* Of a wave's read, until it is over. */
    struct tw_tensor_landing *landing;
} tw_tensor_access;

typedef struct tw_tensor_memory {
    int first_column, columns; /* that are allocated */
    bool is_paired, is_freed, peer_has_freed;
    const tw_thread *owner;
    tw_site site; /* of the allocation */
    uint32_t words[TW_TENSOR_LANES][TW_TENSOR_WIDTH];
    struct {
        const tw_tensor_access *write, *reads[2]; /* the last of a wave, and of an atom */
    } histories[TW_TENSOR_LANES / TW_TENSOR_BAND][TW_TENSOR_WIDTH];
} tw_tensor_memory;

tw_tensor_access *tw_tensor_access_start(tw_thread *thread, tw_tensor_use use);

/* Checks and records an access to these columns of the band that starts at `lane`. */
void tw_tensor_touch(tw_block *block, const tw_tensor_access *access, uint32_t lane, uint32_t column, uint32_t columns);

/* The other block of a pair. */
tw_block *tw_peer_of(const tw_thread *thread);

#endif
