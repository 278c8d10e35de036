/* Blackwell's data-centre GPUs: Hopper without wgmma, and in its place tensor memory and the tcgen05 instructions.
 *
 * Tensor memory has 128 lanes of 512 words. An address is lane << 16 | column, and wave w of a block reaches only the
 * 32 lanes from 32 * (w % 4) on. With TW_PAIRED, the two blocks of a cluster work as one, and the first *leads*. */
#ifndef TW_ARCH_SM100_H
#define TW_ARCH_SM100_H

#include "arch/sm90.h"

#if TW_PAIRED
#define TW_GROUP ".cta_group::2"
#else
#define TW_GROUP ".cta_group::1"
#endif

/* Ends the launch with an error. Only the simulator can give the reason. */
#define tw_trap(reason) __trap()

/* ---- Allocation. One whole wave calls both, in each block of a pair. `columns` is a power of two from 32 on. ---- */

/* Waits until they are free, and writes their address to `result`. The block may allocate no more. */
TW_DEVICE void tw_tensor_allocate(tw_shared result, int columns) {
    asm volatile("tcgen05.alloc" TW_GROUP ".sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(result), "r"(columns)
                 : "memory");
    asm volatile("tcgen05.relinquish_alloc_permit" TW_GROUP ".sync.aligned;" ::: "memory");
}

TW_DEVICE void tw_tensor_free(tw_u32 at, int columns) {
    asm volatile("tcgen05.dealloc" TW_GROUP ".sync.aligned.b32 %0, %1;" ::"r"(at), "r"(columns) : "memory");
}

/* ---- Order. To hand columns over, a thread waits for its reads and writes, fences, and signals; the other waits for
 * the signal, and fences. A commit stands in for the first three. ---- */

TW_DEVICE void tw_tensor_reads_wait(void) { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }
TW_DEVICE void tw_tensor_writes_wait(void) { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); }
TW_DEVICE void tw_tensor_fence_before(void) { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
TW_DEVICE void tw_tensor_fence_after(void) { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

/* One arrival, once this thread's multiplies and copies so far are over. With a mask of ranks in `multicast`, it is
 * made in each of those blocks. */
TW_DEVICE void tw_tensor_commit(tw_shared barrier, int multicast) {
#define TW_COMMIT "tcgen05.commit" TW_GROUP ".mbarrier::arrive::one.shared::cluster"
    if (!multicast) asm volatile(TW_COMMIT ".b64 [%0];" ::"r"(barrier) : "memory");
    if (multicast)
        asm volatile(TW_COMMIT ".multicast::cluster.b64 [%0], %1;" ::"r"(barrier), "h"((unsigned short)multicast)
                     : "memory");
}

/* ---- Reads and writes of 16 lanes, by a whole wave. `count` is 4 or 16 words to a thread. ---- */

#define TW_FOUR(constraint, i) \
    constraint(words[i]), constraint(words[i + 1]), constraint(words[i + 2]), constraint(words[i + 3])
#define TW_SIXTEEN(constraint) \
    TW_FOUR(constraint, 0), TW_FOUR(constraint, 4), TW_FOUR(constraint, 8), TW_FOUR(constraint, 12)
#define TW_LIST_4 "{%0, %1, %2, %3}"
#define TW_LIST_16 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}"

/* Of 2 * count columns, in the order of wgmma's sums. The words are there after tw_tensor_reads_wait. */
TW_DEVICE void tw_tensor_read(tw_u32 at, tw_u32 *words, int count) {
#define TW_READ_AS(form) "tcgen05.ld.sync.aligned.16x256b." form
    if (count == 4) asm volatile(TW_READ_AS("x1.b32 " TW_LIST_4 ", [%4];") : TW_FOUR("=r", 0) : "r"(at) : "memory");
    if (count == 16) asm volatile(TW_READ_AS("x4.b32 " TW_LIST_16 ", [%16];") : TW_SIXTEEN("=r") : "r"(at) : "memory");
}

/* The inverse; or, for an operand, the same columns in the order of the registers of wgmma's A. */
TW_DEVICE void tw_tensor_write(tw_u32 at, const tw_u32 *words, int count, bool is_operand) {
#define TW_WRITE_AS(shape, address, list, ...) \
    asm volatile("tcgen05.st.sync.aligned." shape ".b32 [" address "], " list ";" ::__VA_ARGS__, "r"(at) : "memory")
    if (count == 4 && !is_operand) TW_WRITE_AS("16x256b.x1", "%4", TW_LIST_4, TW_FOUR("r", 0));
    if (count == 16 && !is_operand) TW_WRITE_AS("16x256b.x4", "%16", TW_LIST_16, TW_SIXTEEN("r"));
    if (count == 4 && is_operand) TW_WRITE_AS("16x128b.x2", "%4", TW_LIST_4, TW_FOUR("r", 0));
    if (count == 16 && is_operand) TW_WRITE_AS("16x128b.x8", "%16", TW_LIST_16, TW_SIXTEEN("r"));
}

/* ---- Multiplies, by one thread of the leading block. They are in order only if their sums and shapes are alike. ----
 */

/* Starts to copy 32 lines of 16 bytes, which `from` describes, to four columns of each quarter of the lanes: the block
 * scales of 128 rows. Later multiplies of this thread see them. */
TW_DEVICE void tw_tensor_copy_scales(tw_u32 to, const tw_u32 *from) {
    asm volatile("tcgen05.cp" TW_GROUP ".32x128b.warpx4 [%0], %1;" ::"r"(to), "l"(tw_descriptor(from)) : "memory");
}

TW_DEVICE void tw_tensor_multiply(tw_tensor_atom it, bool accumulate) {
#define TW_MULTIPLY_AS(spelling, a_operand, scale_operands) \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; tcgen05.mma" TW_GROUP ".kind::" spelling " [%0], " a_operand \
                 ", %3, %4, " scale_operands "p; }" ::"r"(it.d), \
                 "l"(tw_descriptor(it.a)), "r"(it.a[0]), "l"(tw_descriptor(it.b)), "r"(it.instruction), \
                 "r"((int)accumulate), "r"(it.scales[0]), "r"(it.scales[1]) \
                 : "memory")
#define TW_MULTIPLY(number, spelling) \
    if (it.kind == number && !it.holds_a) TW_MULTIPLY_AS(spelling, "%1", ""); \
    if (it.kind == number && it.holds_a) TW_MULTIPLY_AS(spelling, "[%2]", "")
    TW_MULTIPLY(TW_KIND_F16, "f16");
    TW_MULTIPLY(TW_KIND_TF32, "tf32");
    TW_MULTIPLY(TW_KIND_F8, "f8f6f4");
    TW_MULTIPLY(TW_KIND_I8, "i8");
    if (it.kind == TW_KIND_MXF8) TW_MULTIPLY_AS("mxf8f6f4.block_scale", "%1", "[%6], [%7], ");
    if (it.kind == TW_KIND_MXF4) TW_MULTIPLY_AS("mxf4.block_scale.scale_vec::2X", "%1", "[%6], [%7], ");
    if (it.kind == TW_KIND_NVF4) TW_MULTIPLY_AS("mxf4nvf4.block_scale.scale_vec::4X", "%1", "[%6], [%7], ");
}

#endif
