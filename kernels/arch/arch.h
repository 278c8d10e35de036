/* The machine, as the tile API sees it. Every header in this folder implements the same names for one family;
 * nvidia.h and sm90.h say what each means. Arguments that select an instruction (bytes, rank, pending) must be
 * constants once the caller is inlined.
 *
 * The prelude defines TW_FAMILY, TW_SIMULATED, TW_WAVE_SIZE, TW_THREADS, TW_BLOCKS_PER_SM and TW_CLUSTER, and
 * for AMD TW_SHARED_BYTES. */
#ifndef TW_ARCH_H
#define TW_ARCH_H

#define TW_SM90 0
#define TW_SM80 1
#define TW_CDNA 2
#define TW_RDNA 3

/* Barriers in shared memory that some waves arrive at and others wait on, and copies that complete on them. */
#define TW_HAS_STAGE_BARRIERS (TW_FAMILY == TW_SM90 || TW_FAMILY == TW_SM80)

/* Without them, there is only the whole block's barrier, and tiles are loaded through registers: tw_stage_sync,
 * tw_counted_sync, tw_read_buffer and tw_schedule_reads_first, of amd.h. */
#define TW_IN_LOCKSTEP (!TW_HAS_STAGE_BARRIERS)
#define TW_BUFFER_BYTES 0x80000000u

/* tw_read_matrices (ldmatrix). */
#define TW_HAS_MATRIX_READS (TW_FAMILY == TW_SM90 || TW_FAMILY == TW_SM80)

/* The copy engine (TMA), clusters, stmatrix, asynchronous matrix instructions and movable registers. */
#define TW_HAS_COPY_ENGINE (TW_FAMILY == TW_SM90)

typedef unsigned int tw_u32;
typedef long long tw_i64;
typedef unsigned long long tw_u64;

/* A byte address in the block's shared memory. */
typedef tw_u32 tw_shared;

/* Up to 16 bytes in registers, lowest first. A load of fewer zeroes the rest. */
typedef struct {
    tw_u32 word[4];
} tw_bytes;

/* An encoded tensor map. */
typedef struct __attribute__((aligned(128))) {
    tw_u64 opaque[16];
} tw_map;

#if TW_SIMULATED
#include "arch/sim.h"
#elif TW_FAMILY == TW_SM90
#include "arch/sm90.h"
#elif TW_FAMILY == TW_SM80
#include "arch/sm80.h"
#elif TW_FAMILY == TW_CDNA
#include "arch/cdna.h"
#else
#include "arch/rdna.h"
#endif

#endif
