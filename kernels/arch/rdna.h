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

#endif
