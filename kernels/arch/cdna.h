/* AMD's GPUs with waves of 64: CDNA, and GCN before it. The prelude's tw_mma holds the matrix instruction. */
#ifndef TW_ARCH_CDNA_H
#define TW_ARCH_CDNA_H

#define TW_BUFFER_FORMAT 0x00020000 /* the last word of a buffer's descriptor: raw 32-bit data */

#include "arch/amd.h"

/* Has the value in accumulator registers at this point. It emits nothing, so the compiler still sees to the hazards. */
#define TW_IN_AGPRS(value) __asm__("" : "+a"(value))

#endif
