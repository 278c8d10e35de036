/* Hopper: clusters, TMA and warpgroup matrix instructions (wgmma). Later GPUs have all but the last. */
#ifndef TW_ARCH_SM90_H
#define TW_ARCH_SM90_H

#include "arch/nvidia.h"

/* Four waves together give registers to the block's pool, or wait to take some. `count` is a literal multiple of 8. */
#ifdef TW_KEEPS_REGISTERS /* the compiler is too old to know that this GPU can */
#define TW_SHRINK_REGISTERS(count) (void)0
#define TW_GROW_REGISTERS(count) (void)0
#else
#define TW_SHRINK_REGISTERS(count) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count))
#define TW_GROW_REGISTERS(count) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count))
#endif

/* True in one lane of the wave, all of which calls it. The compiler then keeps that lane's work in scalar registers. */
TW_DEVICE bool tw_elect(void) {
    tw_u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

/* TMA and wgmma see ordinary writes to shared memory, and new barriers, only across this fence. It must
 * also lie between ordinary accesses and a TMA load that overwrites them. */
TW_DEVICE void tw_proxy_fence(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/* The inverse of tw_read_matrices. */
TW_DEVICE void tw_write_matrices(tw_shared row, tw_bytes data, bool transpose) {
#define TW_WRITE_MATRICES(form) \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" form ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), \
                 "r"(data.word[0]), "r"(data.word[1]), "r"(data.word[2]), "r"(data.word[3]) \
                 : "memory")
    if (transpose) TW_WRITE_MATRICES(".trans");
    if (!transpose) TW_WRITE_MATRICES("");
}

/* ---- Clusters: consecutive blocks, ranked in order. They are TW_CLUSTER, except in cluster split-K. ---- */

/* Every thread of the cluster calls it. It also publishes new barriers to the other blocks. */
TW_DEVICE void tw_cluster_sync(void) {
    asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned;"
                 "barrier.cluster.wait.aligned;" ::
                     : "memory");
    __syncthreads();
}

/* Arrives at the barrier of the same address in block `rank`, which must not have exited. */
TW_DEVICE void tw_barrier_arrive_at(tw_shared barrier, int rank) {
    asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}

/* The address, for tw_send_shared, of this place in the shared memory of block `rank`. */
TW_DEVICE tw_shared tw_address_in(int rank, tw_shared at) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(at) : "r"(rank));
    return at;
}

/* Writes 16 bytes to another block. They count on a barrier there, as a box's do. */
TW_DEVICE void tw_send_shared(tw_shared to, tw_bytes data, tw_shared barrier) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
        "r"(data.word[0]), "r"(data.word[1]), "r"(data.word[2]), "r"(data.word[3]), "r"(barrier)
        : "memory");
}

/* ---- TMA. One thread moves a box; coordinates run from the innermost axis. ---- */

/* Adds to the bytes that the barrier's phase waits for. It is not an arrival. */
TW_DEVICE void tw_barrier_expect(tw_shared barrier, int bytes) {
    asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

TW_DEVICE void tw_map_prefetch(const tw_map *map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map)); }

/* A box that `evicts_first` is the first to leave the cache. The other policy is that of an access without one; what
 * createpolicy calls normal takes up to half as long again, where many blocks read the same lines. */
TW_DEVICE tw_u64 tw_cache_policy(bool evicts_first) {
    return evicts_first ? 0x12f0000000000000ull : 0x1000000000000000ull;
}

/* A pair's boxes all count on the leader's barrier, whose address differs in one bit. On sm120, a load that might reach
 * another block is a call, which also stops setmaxnreg. */
#define TW_BOX_BARRIER (TW_PAIRED ? ~(1u << 24) : ~0u)
#if TW_PAIRED
#define TW_BOX_SPACE ".cta_group::2.shared::cluster"
#elif __CUDA_ARCH__ >= 1200 && !TW_HAS_CLUSTERS
#define TW_BOX_SPACE ".shared::cta"
#else
#define TW_BOX_SPACE ".shared::cluster"
#endif

#define TW_AT_1 "{%3}"
#define TW_AT_2 "{%3, %4}"
#define TW_AT_3 "{%3, %4, %5}"
#define TW_AT_4 "{%3, %4, %5, %6}"
#define TW_AT_5 "{%3, %4, %5, %6, %7}"

#define TW_BOX_LOAD_AS(rank, mode, cast, tail) \
    asm volatile("cp.async.bulk.tensor." #rank "d" TW_BOX_SPACE ".global" mode ".mbarrier::complete_tx::bytes" cast \
                 ".L2::cache_hint [%0], [%1, " TW_AT_##rank "], [%2]" tail ", %12;" ::"r"(to), \
                 "l"(map), "r"(barrier & TW_BOX_BARRIER), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), \
                 "h"((unsigned short)tap[0]), "h"((unsigned short)tap[1]), "h"((unsigned short)tap[2]), \
                 "h"((unsigned short)multicast), "l"(tw_cache_policy(evicts_first)) \
                 : "memory")
#define TW_BOX_LOAD(axes, mode, tail) \
    if (rank == axes && !multicast) TW_BOX_LOAD_AS(axes, mode, "", tail); \
    if (rank == axes && multicast) TW_BOX_LOAD_AS(axes, mode, ".multicast::cluster", tail ", %11")

/* `at` has five entries, of which `rank` count. What lies outside the tensor arrives as zeros. With a mask of ranks
 * in `multicast`, the box lands at `to`, and counts on `barrier`, in each of those blocks. */
TW_DEVICE void tw_box_load(tw_shared to, const tw_map *map, tw_shared barrier, int rank, const int *at, int multicast,
                           bool evicts_first) {
    const int tap[3] = {0, 0, 0};
    TW_BOX_LOAD(1, "", "");
    TW_BOX_LOAD(2, "", "");
    TW_BOX_LOAD(3, "", "");
    TW_BOX_LOAD(4, "", "");
    TW_BOX_LOAD(5, "", "");
}

/* The pixels that follow `at`, each shifted by `tap`, which has three entries, width first. */
TW_DEVICE void tw_box_load_im2col(tw_shared to, const tw_map *map, tw_shared barrier, int rank, const int *at,
                                  const int *tap, int multicast) {
    const bool evicts_first = false;
    TW_BOX_LOAD(3, ".im2col", ", {%8}");
    TW_BOX_LOAD(4, ".im2col", ", {%8, %9}");
    TW_BOX_LOAD(5, ".im2col", ", {%8, %9, %10}");
}

/* Into the last-level cache, which is safe before tw_await_predecessor. */
TW_DEVICE void tw_box_prefetch(const tw_map *map, int rank, const int *at, bool evicts_first) {
#define TW_BOX_PREFETCH(axes) \
    if (rank == axes) \
    asm volatile( \
        "cp.async.bulk.prefetch.tensor." #axes "d.L2.global.L2::cache_hint [%1, " TW_AT_##axes "], %2;" ::"r"(0), \
        "l"(map), "l"(tw_cache_policy(evicts_first)), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]))
    TW_BOX_PREFETCH(1);
    TW_BOX_PREFETCH(2);
    TW_BOX_PREFETCH(3);
    TW_BOX_PREFETCH(4);
    TW_BOX_PREFETCH(5);
}

/* What lies outside the tensor is dropped. */
TW_DEVICE void tw_box_store(tw_shared from, const tw_map *map, int rank, const int *at, bool evicts_first) {
#define TW_BOX_STORE(axes) \
    if (rank == axes) \
    asm volatile("cp.async.bulk.tensor." #axes "d.global.shared::cta.bulk_group.L2::cache_hint [%1, " TW_AT_##axes \
                 "], [%0], %2;" ::"r"(from), \
                 "l"(map), "l"(tw_cache_policy(evicts_first)), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), \
                 "r"(at[4]) \
                 : "memory")
    TW_BOX_STORE(1);
    TW_BOX_STORE(2);
    TW_BOX_STORE(3);
    TW_BOX_STORE(4);
    TW_BOX_STORE(5);
}

/* Stores contiguous bytes, a multiple of 16, or adds them as f32. It follows the global accesses that this thread has
 * seen, and joins its group of stores. */
TW_DEVICE void tw_bulk_store(char *to, tw_shared from, int bytes, bool adds) {
#define TW_BULK_STORE(form) \
    asm volatile("fence.proxy.async.global; " form " [%0], [%1], %2;" ::"l"(to), "r"(from), "r"(bytes) : "memory")
    if (adds) TW_BULK_STORE("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32");
    if (!adds) TW_BULK_STORE("cp.async.bulk.global.shared::cta.bulk_group");
}

#define TW_WAIT_GROUP(instruction, pending) \
    if (pending == 0) asm volatile(instruction " 0;" ::: "memory"); \
    if (pending == 1) asm volatile(instruction " 1;" ::: "memory"); \
    if (pending == 2) asm volatile(instruction " 2;" ::: "memory"); \
    if (pending >= 3) asm volatile(instruction " 3;" ::: "memory")

/* Closes this thread's group of stores. Waiting lets the newest `pending` groups, at most 3, still be reading shared
 * memory. A block waits for all before it exits. */
TW_DEVICE void tw_box_stores_commit(void) { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
TW_DEVICE void tw_box_stores_wait(int pending) { TW_WAIT_GROUP("cp.async.bulk.wait_group.read", pending); }

/* Returns when all of them have reached global memory, so that a later store to the same place wins. */
TW_DEVICE void tw_box_stores_finish(void) { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

/* ---- wgmma: begin, issue the prelude's tw_mma any number of times, commit, wait. Four waves do each together. ---- */

TW_DEVICE void tw_mma_begin(void) { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TW_DEVICE void tw_mma_commit(void) { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
TW_DEVICE void tw_mma_wait(int pending) { TW_WAIT_GROUP("wgmma.wait_group.sync.aligned", pending); }

/* For the prelude's tw_mma. */
#define TW_SUMS(constraint, i) constraint(d[i]), constraint(d[i + 1]), constraint(d[i + 2]), constraint(d[i + 3])
TW_DEVICE tw_u64 tw_descriptor(const tw_u32 *words) { return (tw_u64)words[1] << 32 | words[0]; }

/* Keeps the compiler from moving a use of a register that wgmma owns across the begin or the wait beside it. */
TW_DEVICE void tw_pin(float *value) { asm volatile("" : "+f"(*value)::"memory"); }
TW_DEVICE void tw_pin(int *value) { asm volatile("" : "+r"(*value)::"memory"); }
TW_DEVICE void tw_pin(tw_u32 *value) { asm volatile("" : "+r"(*value)::"memory"); }
TW_DEVICE void tw_pin(double *) {}

#endif
