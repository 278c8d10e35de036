/* The machine, as the tile API sees it. Every header in this folder implements the same names for one family;
 * nvidia.h and sm90.h say what each means. Arguments that select an instruction (bytes, rank, pending) must be
 * constants once the caller is inlined.
 *
 * The prelude defines TW_FAMILY, TW_SIMULATED, TW_WAVE_SIZE, TW_THREADS, TW_BLOCKS_PER_SM and TW_CLUSTER, and for AMD
 * TW_SHARED_BYTES. It also defines each capability of src/jit/target.h, as 0 or 1, and the names that come with it are:
 *
 *     TW_HAS_MBARRIER        tw_barrier_* in hardware           TW_HAS_TMA         tw_box_*, tw_elect
 *     TW_HAS_NAMED_BARRIERS  tw_group_sync, tw_group_arrive      TW_HAS_CLUSTERS    tw_cluster_sync, tw_send_shared
 *     TW_HAS_CP_ASYNC        tw_copy_async, tw_copies_wait       TW_HAS_WGMMA       tw_mma_begin, _commit, _wait
 *     TW_HAS_LDMATRIX        tw_read_matrices                    TW_HAS_STMATRIX    tw_write_matrices
 *     TW_HAS_BUFFER_LOADS    tw_read_buffer                      TW_HAS_SETMAXNREG  TW_SHRINK_, TW_GROW_REGISTERS
 *     TW_HAS_TCGEN05         tw_tensor_*, of sm100.h
 *     TW_HAS_DIRECT_LOADS    tw_copy_buffer, tw_await_buffer_copies */
#ifndef TW_ARCH_H
#define TW_ARCH_H

#define TW_SM90 0
#define TW_SM80 1
#define TW_CDNA 2
#define TW_RDNA 3

/* What the builder defines for a kernel that uses tensor memory. */
#ifndef TW_TENSOR_COLUMNS
#define TW_TENSOR_COLUMNS 0
#define TW_PAIRED 0
#endif

#define TW_IS_AMD (TW_FAMILY == TW_CDNA || TW_FAMILY == TW_RDNA)

/* RDNA's narrow waves hold twice the sums in each lane, and a large block has fewer registers for each. Where such
 * waves keep many sums, or several tiles of them as kernels out of lockstep do, a compiler left alone would also read
 * operands far ahead, and keep every address from one lap of a loop to the next, and so spill. */
#if TW_IS_AMD && (TW_WAVE_SIZE == 32 || TW_THREADS > 512) && TW_HAS_TILES && (!TW_IN_LOCKSTEP || TW_MOST_VALUES >= 128)
#define TW_SPARES_REGISTERS 1
#else
#define TW_SPARES_REGISTERS 0
#endif

/* Some unit reaches shared memory through another proxy than the threads' own: tw_proxy_fence. */
#define TW_HAS_ASYNC_PROXY (TW_HAS_TMA || TW_HAS_WGMMA)

#define TW_BUFFER_BYTES 0x80000000u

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

#if TW_HAS_TCGEN05
#include "arch/tensor_atom.h"
#endif

#if TW_SIMULATED
#include "arch/sim.h"
#elif TW_HAS_TCGEN05
#include "arch/sm100.h"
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
