/* AMD's GPUs with waves of 32: RDNA 2, 3 and 4. The prelude's tw_mma holds the matrix instruction. */
#ifndef TW_ARCH_RDNA_H
#define TW_ARCH_RDNA_H

/* The last word of a buffer's descriptor: 32-bit data, and a range check on the raw offset. */
#ifdef __GFX10__
#define TW_BUFFER_FORMAT 0x31014000
#else
#define TW_BUFFER_FORMAT 0x31004000
#endif

#include "arch/amd.h"

/* Has the value made before the next tw_keep_order. ROCm 6 would otherwise put a multiply off until its sums are used,
 * and hold its operands all that while. */
#if TW_SPARES_REGISTERS
#define TW_IN_ORDER(value) __asm__ volatile("" : "+v"(value))
#else
#define TW_IN_ORDER(value)
#endif

#endif
